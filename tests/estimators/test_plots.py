import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import longclust as lc
from longclust.plot.estimators import memberships, posteriors


@pytest.fixture
def ax():
    return Figure().subplots()


def get_legend_texts(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_membership_bars_are_sorted_and_labelled(ax):
    values = [[0.3, 0.7], [0.6, 0.4], [np.nan, np.nan], [0.9, 0.1]]
    table = xr.DataArray(values, {"cluster": ["$^$", "_b"]}, ("subject", "cluster"))
    assert memberships(table, ax=ax) is ax
    first_stairs, second_stairs = (patch.get_data() for patch in ax.patches)
    assert_allclose(
        [first_stairs.values, first_stairs.baseline], [[0.9, 0.6, 1], [0, 0, 0.7]], atol=1e-12
    )
    assert_allclose(
        [second_stairs.values, second_stairs.baseline], [[1, 1, 0.7], [0.9, 0.6, 0]], atol=1e-12
    )
    assert get_legend_texts(ax) == [r"\$^\$ (n = 2)", "_b (n = 1)"]


def test_downsampling_preserves_cluster_areas(ax):
    model = lc.FuzzyCMeans(n_init=1).fit(np.random.default_rng(0).exponential(size=(5000, 2)))
    stairs = [patch.get_data() for patch in memberships(model, ax=ax).patches]
    assert len(stairs[0].values) < 1010
    areas = [(steps.values - steps.baseline) @ np.diff(steps.edges) for steps in stairs]
    assert_allclose(areas, model.memberships_.sum(axis=0))


def test_posterior_curves_pass_through_the_predictions(ax, graded_trajectories):
    X, y = graded_trajectories.values[:, 1], graded_trajectories["grade"].values
    model = lc.OrdinalLDA().fit(X, y)
    assert posteriors(model, X, y, ax=ax) is ax
    plotted = [np.interp(model.transform(X)[:, 0], *curve.get_data()) for curve in ax.lines]
    assert_allclose(np.transpose(plotted), model.predict_proba(X), atol=1e-3)
    assert get_legend_texts(ax) == ["0", "1", "2"]


def test_unconstrained_or_unfitted_models_raise(iris):
    with pytest.raises(lc.InputError, match="positions='free'"):
        posteriors(lc.OrdinalLDA("frequency", "unconstrained").fit(*iris))
    with pytest.raises(lc.InputError, match="fitted"):
        memberships(lc.FuzzyCMeans())
