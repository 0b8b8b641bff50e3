import numpy as np
import pytest
from scipy import stats

import longclust as lc
from longclust.analysis.model_comparison import compare_models

LINEAR = {"means": "polynomial", "degree": 1, "correlation": "independence", "n_init": 1}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    years = 4 + rng.exponential(3, 40)
    coords = {"years": years.clip(max=9), "died": years < 9, "weight": rng.uniform(1, 2, 40)}
    counts = lc.as_trajectories(rng.poisson(5, (40, 4)).astype(float))
    return counts.assign_coords({name: ("subject", x) for name, x in coords.items()})


def fit(data, k=1, **options):
    return lc.cluster(data, k, **LINEAR | {"family": "normal"} | options)


@pytest.mark.filterwarnings("error")
def test_bic_equals_that_of_least_squares(data):
    reordered = data[::-1].assign_coords(time=data["time"] * 12)
    table = compare_models({"line": fit(data, [1, 2]), "flat": fit(reordered, degree=0)})
    assert table.index.tolist() == [("line", 1), ("line", 2), ("flat", 1)]
    times, values = np.tile(np.arange(4), 40), data.values.ravel()
    for name, degree in (("line", 1), ("flat", 0)):
        residuals = values - np.polyval(np.polyfit(times, values, degree), times)
        log_likelihood = stats.norm.logpdf(residuals, scale=residuals.std()).sum()
        expected = -2 * log_likelihood + (degree + 2) * np.log(40)
        assert table.loc[(name, 1), "bic"] == pytest.approx(expected, abs=0.01)
    np.testing.assert_allclose(table["delta_bic"], table["bic"] - table["bic"].min())


@pytest.mark.parametrize(
    ("change", "options", "note"),
    [
        (lambda data: data[1:], {}, "other subjects"),
        (lambda data: data.copy(data=data.values + 1), {}, "other values"),
        (lambda data: data, {"family": "poisson"}, "discrete"),
        (lambda data: data, {"event": lc.Event("years", "died")}, "joint event"),
        (lambda data: data, {"weights": "weight"}, "other weights"),
    ],
)
def test_incomparable_likelihoods_are_flagged(data, change, options, note):
    with pytest.warns(UserWarning, match=f"b is not comparable with that of a: .*{note}"):
        table = compare_models({"a": fit(data), "b": fit(change(data), **options)})
    assert table["comparison_set"].tolist() == [1, 2] and table["delta_bic"].tolist() == [0, 0]


def test_results_without_subjects_or_likelihood(data, tmp_path):
    result = fit(data)
    lc.save(result, tmp_path / "model.nc", data=False)
    kmeans = lc.cluster(data, 2, correlation=None, criterion="calinski_harabasz", n_init=1)
    table = compare_models({"a": result, "b": lc.load(tmp_path / "model.nc"), "c": kmeans})
    assert "not checked" in table["note"]["b", 1] and np.isnan(table["bic"]["c", 2])


@pytest.mark.parametrize("models", [{}, [], {"a": 1}])
def test_invalid_models_raise(models):
    with pytest.raises(lc.InputError, match="models"):
        compare_models(models)


def test_too_many_models_are_refused():
    with pytest.raises(lc.InputError, match="201 results, and the limit is 200"):
        lc.compare_models(dict.fromkeys(range(201)))
