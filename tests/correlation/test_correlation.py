import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

import longclust as lc
from longclust._kernels.gaussian.structures import STRUCTURES
from longclust.correlation.estimate import impute_conditional_means

TIMES = np.array([0, 1, 2.5, 4, 7, 9])


def simulate_correlated(rng, n=60, n_variables=1, missing_rate=0.2):
    time_cov = 0.4 + 0.6 * np.exp(-np.abs(TIMES - TIMES[:, None]) / 3) + 0.1 * np.eye(6)
    variable_cov = (0.5 + 0.5 * np.eye(n_variables)) * np.outer(
        *[10.0 ** np.arange(n_variables)] * 2
    )
    values = rng.multivariate_normal(np.zeros(6 * n_variables), np.kron(time_cov, variable_cov), n)
    values[rng.random(values.shape) < missing_rate] = np.nan
    return lc.as_trajectories(values.reshape(n, 6, n_variables) + 5, time=TIMES)


def compute_reference_log_likelihood(data, covariance):
    """Compute the observed-data log-likelihood at the generalised least squares mean."""
    rows = data.values.reshape(len(data), -1)
    gls_matrix, gls_vector = np.zeros(covariance.shape), np.zeros(len(covariance))
    subjects = [
        (row[mask], mask) for row, mask in zip(rows, ~np.isnan(rows), strict=True) if mask.any()
    ]
    for values, is_observed in subjects:
        inverse = np.linalg.inv(covariance[np.ix_(is_observed, is_observed)])
        gls_matrix[np.ix_(is_observed, is_observed)] += inverse
        gls_vector[is_observed] += inverse @ values
    mean = np.linalg.solve(gls_matrix, gls_vector)
    return sum(
        multivariate_normal(mean[mask], covariance[np.ix_(mask, mask)]).logpdf(values)
        for values, mask in subjects
    )


@pytest.mark.parametrize("n_variables", [1, 3])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_log_likelihood_matches_reference_and_is_maximal(structure, n_variables, rng):
    data = simulate_correlated(rng, n_variables=n_variables)
    fit = lc.estimate_correlation(data, structure)
    covariance = fit.covariance.values
    assert fit.log_likelihood == pytest.approx(
        compute_reference_log_likelihood(data, covariance), abs=1e-4
    )
    for factor in (0.98, 1.02):
        sd_factors = np.tile([factor] + [1] * (n_variables - 1), 6)
        rescaled = covariance * np.outer(sd_factors, sd_factors)
        assert compute_reference_log_likelihood(data, rescaled) < fit.log_likelihood


def test_growth_equals_a_mixed_model(rng):
    values = (
        rng.normal(size=(80, 1)) + rng.normal(size=(80, 1)) * 0.3 * TIMES + rng.normal(size=(80, 6))
    )
    values[rng.random(values.shape) < 0.15] = np.nan
    fit = lc.estimate_correlation(lc.as_trajectories(values, time=TIMES), "growth")
    long_table = pd.DataFrame(
        {"y": values.ravel(), "t": np.tile(TIMES, 80), "id": np.arange(480) // 6}
    ).dropna()
    mixed_model = smf.mixedlm("y ~ C(t)", long_table, groups="id", re_formula="t").fit(
        reml=False, method="powell"
    )
    assert fit.log_likelihood == pytest.approx(mixed_model.llf, abs=2e-2)
    assert fit.parameters["slope_variance"] == pytest.approx(
        mixed_model.cov_re.iloc[1, 1], rel=0.03
    )
    assert fit.parameters["intercept_variance"] == pytest.approx(
        mixed_model.cov_re.iloc[0, 0], rel=0.03
    )


@pytest.mark.parametrize(
    ("noise", "structure"), [("ar1", "ar1"), ("growth", "growth"), ("exchangeable",) * 2]
)
def test_auto_selects_the_true_structure_given_groups(noise, structure, simulated):
    data, true_labels = simulated(noise=noise, family="gaps", n=400)
    table = lc.compare_correlations(data, groups=true_labels)
    assert table.bic.is_monotonic_increasing or (table.bic.diff().dropna() > -1e-3).all()
    assert (
        lc.estimate_correlation(data, groups=true_labels).structure
        == table.structure[0]
        == structure
    )


@pytest.mark.parametrize("variance", ["constant", "trend", "by_time"])
@pytest.mark.parametrize(
    ("structure", "nested"), [("toeplitz", "matern"), ("antedependence", "ar1")]
)
def test_smooth_series_fit_at_least_as_well_as_under_a_nested_structure(
    structure, nested, variance
):
    steps = np.random.default_rng(0).normal(size=(40, 12))
    data = lc.as_trajectories(steps.cumsum(axis=1).cumsum(axis=1) + 20 * steps[:, :1])
    fit, nested_fit = (
        lc.estimate_correlation(data, x, variance=variance) for x in (structure, nested)
    )
    assert fit.log_likelihood > nested_fit.log_likelihood


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from([0, 0.3]))
def test_transform_gives_mahalanobis_norms_and_is_invertible(seed, n_variables, missing_rate):
    data = simulate_correlated(np.random.default_rng(seed), 30, n_variables, missing_rate)
    fit = lc.estimate_correlation(data, "exponential")
    transformed = lc.mahalanobis_transform(data, fit)
    assert_allclose(lc.inverse_mahalanobis_transform(transformed, fit), data)
    for row, transformed_row in zip(data.values.reshape(30, -1), transformed.values, strict=True):
        is_observed = ~np.isnan(row)
        block = fit.covariance.values[np.ix_(is_observed, is_observed)]
        assert np.nansum(transformed_row**2) == pytest.approx(
            row[is_observed] @ np.linalg.solve(block, row[is_observed])
        )


def test_pair_distances_use_the_shared_cells(rng):
    data = simulate_correlated(rng, 20, 2)
    fit = lc.estimate_correlation(data, "car1")
    difference = (data[3] - data[7]).values.ravel()
    is_observed = ~np.isnan(difference)
    squared = difference[is_observed] @ np.linalg.solve(
        fit.covariance.values[np.ix_(is_observed, is_observed)], difference[is_observed]
    )
    assert lc.distances(data, correlation=fit)[7, 3] ** 2 == pytest.approx(
        squared * 12 / is_observed.sum()
    )


def test_conditional_means_are_the_regression_on_observed_cells(rng):
    data = simulate_correlated(rng, missing_rate=0)
    fit, mean = lc.estimate_correlation(data, "car1"), data.mean("subject").values[:, 0]
    with_dropout, sigma = data.copy(), fit.covariance.values
    with_dropout[0, 4:] = np.nan
    expected = mean[4:] + sigma[4:, :4] @ np.linalg.solve(
        sigma[:4, :4], data.values[0, :4, 0] - mean[:4]
    )
    assert_allclose(impute_conditional_means(with_dropout, fit)[0, 4:, 0], expected)


@pytest.mark.parametrize("has_initial_centres", [True, False])
def test_mahalanobis_kmeans_is_euclidean_kmeans_after_the_transform(has_initial_centres, simulated):
    data, _ = simulated(separation=3)
    fit = lc.estimate_correlation(data, "ar1")
    transformed = lc.mahalanobis_transform(data, fit)
    mahalanobis = lc.cluster(
        data, 3, correlation=fit, init=data.values[:3] if has_initial_centres else "k-means++"
    )
    euclidean = lc.cluster(
        transformed,
        3,
        correlation=None,
        init=transformed.values[:3] if has_initial_centres else "k-means++",
    )
    assert_array_equal(mahalanobis.labels, euclidean.labels)
    assert_allclose(mahalanobis.means, lc.inverse_mahalanobis_transform(euclidean.means, fit))
    distance_criteria = ["inertia", "calinski_harabasz", "davies_bouldin", "ray_turi"]
    assert_allclose(mahalanobis.criteria[distance_criteria], euclidean.criteria[distance_criteria])


def test_sum_constraint_gives_the_likelihood_of_the_contrasts(rng):
    data = simulate_correlated(rng, missing_rate=0)
    fit = lc.estimate_correlation(lc.profile(data, "centered"), "car1")
    contrasts = np.linalg.svd(np.ones((1, 6)))[2][1:]
    values = data.values[..., 0] @ contrasts.T
    distribution = multivariate_normal(
        values.mean(axis=0), contrasts @ fit.covariance.values @ contrasts.T
    )
    assert fit.log_likelihood == pytest.approx(distribution.logpdf(values).sum(), abs=1e-2)
    assert "constraint" in fit.adjustments[0]


def test_groups_are_aligned_with_subjects(rng):
    data, groups = simulate_correlated(rng), rng.integers(2, size=60)
    expected = lc.estimate_correlation(data, "ar1", groups=groups).log_likelihood
    for group_labels in (groups[::-1], pd.Series(groups)):
        assert (
            lc.estimate_correlation(data[::-1], "ar1", groups=group_labels).log_likelihood
            == expected
        )
    with pytest.raises(lc.InputError, match="exactly one group"):
        lc.estimate_correlation(data, groups=pd.Series(groups[:-1]))
