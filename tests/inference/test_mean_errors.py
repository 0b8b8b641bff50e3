"""The means' standard errors, against textbook formulas and against repeated studies."""

from functools import partial

import intervals
import numpy as np
import pytest
from scipy import stats

import longclust as lc

pytestmark = pytest.mark.usefixtures("single_subsample")


def fit_standard_errors(data, k, **options):
    return lc.cluster(data, k, n_init=2, **options).by_cluster("standard_errors").values[..., 0]


def simulate_study(seed, **design):
    return intervals.simulate_normal(np.random.default_rng(seed), **design)[0]


@pytest.mark.parametrize(
    "options", [{"correlation": None}, {"method": "kmeans"}, {"means": "free"}]
)
def test_known_groups_with_complete_data_have_textbook_errors(options):
    result = lc.cluster(simulate_study(0, distance=25), 2, n_init=2, **options)
    expected = result.by_cluster("observed_sd") / np.sqrt(result.by_cluster("counts"))
    np.testing.assert_allclose(result.by_cluster("standard_errors"), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ({"distance": 2.5}, {"correlation": None}),
        ({"distance": 2.5}, {"method": "mixture", "correlation": "growth"}),
        ({"k": 1, "dropout": True}, {"correlation": "growth"}),
        ({"k": 1, "sampling": "weights"}, {"weights": "w", "correlation": None}),
        ({"k": 1, "sampling": "units"}, {"sampling_unit": "family", "correlation": "growth"}),
    ],
)
def test_errors_match_the_sd_over_repeated_studies(design, options):
    means, standard_errors = [], []
    for data in map(partial(simulate_study, **design), range(40)):
        result = lc.cluster(data, design.get("k", 2), n_init=2, continuum=0, **options)
        order = result.means.mean(["time", "variable"]).values.argsort()
        means.append(result.means.values[order])
        standard_errors.append(result.by_cluster("standard_errors").values[order])
    empirical_sd = stats.iqr(means, axis=0, scale="normal")  # robust to occasional local optima
    assert np.median(standard_errors, axis=0).mean() == pytest.approx(empirical_sd.mean(), rel=0.17)


@pytest.mark.parametrize("options", [{"correlation": None}, {"method": "kmeans"}])
def test_duplicates_within_a_sampling_unit_do_not_change_errors(options):
    data = simulate_study(0, n=150, distance=25)
    copies = data[np.arange(150).repeat(30)].assign_coords(
        subject=np.arange(4500), family=("subject", np.arange(150).repeat(30))
    )
    expected, actual = (
        fit_standard_errors(data, 2, **options),
        fit_standard_errors(copies, 2, sampling_unit="family", **options),
    )
    np.testing.assert_allclose(actual, expected, rtol=0.04)


def test_subsampling_a_large_study_gives_accurate_errors():
    data = simulate_study(0, n=20_000, k=1)
    np.testing.assert_allclose(
        fit_standard_errors(data, 1)[0], data.std("subject")[:, 0] / 20_000**0.5, rtol=0.06
    )


def test_errors_are_in_the_original_units():
    data = simulate_study(0, dropout=True, distance=4)
    np.testing.assert_allclose(
        fit_standard_errors(1000 * data + 5, 2), 1000 * fit_standard_errors(data, 2), rtol=1e-3
    )


def test_a_visit_missing_in_a_cluster_has_no_error():
    values = simulate_study(0, distance=25).values.copy()
    values[values[:, 3, 0] > 8, 7] = np.nan
    assert np.isnan(fit_standard_errors(values, 2, correlation=None)).sum() == 1


@pytest.mark.parametrize("family", ["binary", "poisson"])
def test_means_at_the_end_of_the_scale_have_standard_errors(family):
    """A parabola fits three visits exactly, so each mean has the error of a sample mean."""
    values = np.zeros((60, 3))
    values[:18, 1] = 1
    result = lc.cluster(values, 1, family=family, means="polynomial", correlation="independence")
    variance = {"binary": 0.3 * 0.7, "poisson": 0.3}[family]
    np.testing.assert_allclose(
        result.by_cluster("standard_errors").values.ravel(),
        [0, np.sqrt(variance / 60), 0],
        atol=2e-3,
    )
