"""Binary, ordinal and count outcomes are drawn as shares and rates."""

import numpy as np
import pytest
from matplotlib.collections import LineCollection

import longclust as lc


def simulate_ordinal_data(n_levels):
    latent = lc.simulate([60, 40], means=[-2, 2], time=range(5), missing=0.1)
    thresholds = np.linspace(-2, 2, n_levels + 1)[1:-1]
    return latent.copy(data=np.digitize(latent, thresholds)).where(latent.notnull())


def get_observed_means(ax):
    return np.array([line.get_ydata() for line in ax.lines if line.get_gid() == "observed"])


def test_binary_means_show_observed_proportions():
    data = simulate_ordinal_data(2)
    result = lc.cluster(data, 2, method="kmeans")
    ax = lc.plot.means(result)
    expected = [data[result.labels == j].mean("subject")[:, 0] for j in range(2)]
    np.testing.assert_allclose(get_observed_means(ax), expected)
    assert not any(isinstance(collection, LineCollection) for collection in ax.collections)
    bands = np.concatenate([p.vertices[:, 1] for c in ax.collections for p in c.get_paths()])
    assert bands.min() >= 0 and bands.max() <= 1 and "share" in ax.get_ylabel()


@pytest.mark.parametrize("n_levels", [2, 4])
def test_bar_heights_equal_category_proportions(n_levels):
    data = simulate_ordinal_data(n_levels)
    result = lc.cluster(data, 2, method="kmeans")
    for j, ax in enumerate(lc.plot.trajectories(result)):
        members = data[result.labels == j][..., 0]
        heights = [[np.ptp(p.vertices[:, 1]) for p in c.get_paths()] for c in ax.collections]
        expected = [
            (members == c).sum("subject") / members.count("subject") for c in range(n_levels)
        ]
        np.testing.assert_allclose(heights, expected, atol=1e-12)


def test_empty_visit_is_not_counted_as_dropout():
    data = lc.simulate(10, time=range(4))
    data[:, -1] = np.nan
    result = lc.cluster(data, 2, correlation=None)
    for ax in lc.plot.missingness(result):
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), [1, 1, 1, np.nan])
    assert lc.tables(result)["missing"]["Values missing"].sum() == 0
