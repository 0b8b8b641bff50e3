import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import longclust as lc

pytestmark = pytest.mark.usefixtures("single_subsample")


@pytest.fixture
def cohort(rng):
    """Two crossing groups at random ages; the second drops out early."""
    true_labels = np.arange(120) % 2
    ages = np.sort(rng.uniform(0, 10, (120, 7)) * np.where(true_labels, 0.7, 1)[:, None], axis=1)
    values = np.where(true_labels[:, None], 6 - ages, ages)[..., None] * [1, 0.5]
    values += rng.normal(size=(120, 1, 2)) + 0.5 * rng.normal(size=values.shape)
    values[rng.random(values.shape) < 0.1] = np.nan
    values[3] = np.nan
    return lc.as_trajectories(values, time=ages), true_labels


@pytest.mark.parametrize("method", ["kmeans", "mixture", "fuzzy"])
def test_groups_and_means_are_recovered(method, cohort):
    data, true_labels = cohort
    criterion = "calinski_harabasz" if method != "mixture" else "auto"
    result = lc.cluster(
        data, range(1, 4), method=method, criterion=criterion, n_init=2, continuum=0
    )
    assert result.k == 2
    assert result.unassigned.index.tolist() == [3]
    assert adjusted_rand_score(true_labels, result.labels) > 0.93
    rising, falling = (result.means.sel(variable="y1")[int(result.labels[i])] for i in (0, 1))
    assert abs(rising - rising["time"]).max() < 0.7
    assert falling.where(falling["time"] > 7).isnull().all()
    assert_array_equal(result.predict(data).labels, result.labels)


def test_likelihood_uses_each_subjects_times(cohort):
    data = cohort[0].isel(variable=[0])
    result = lc.cluster(data, 1, correlation="exponential", means="polynomial", degree=1)
    fit, curve = result.correlation, result.means[0, :, 0].dropna("time")
    line = np.polynomial.Polynomial.fit(curve["time"], curve, 1)
    parameters, log_likelihood = fit.parameters, 0
    for values, ages in zip(data.values[..., 0], data["observed_at"].values, strict=True):
        if (is_observed := ~np.isnan(values)).any():
            lags = np.abs(ages[is_observed] - ages[is_observed, None])
            correlation = np.where(
                lags > 0, (1 - parameters["nugget"]) * np.exp(-lags / parameters["range"]), 1
            )
            log_likelihood += multivariate_normal(
                line(ages[is_observed]), correlation * fit.covariance.iloc[0, 0]
            ).logpdf(values[is_observed])
    assert fit.log_likelihood == pytest.approx(log_likelihood)


@pytest.mark.parametrize("method", ["kmeans", "mixture"])
def test_irregular_and_grid_layouts_agree_on_a_common_grid(method, simulated):
    grid, _ = simulated(family="gaps", separation=5)
    irregular = lc.as_trajectories(grid, time=np.tile(grid["time"], (len(grid), 1)))
    options = {"method": method, "correlation": "car1", "means": "spline", "df": 4}
    expected, actual = lc.cluster(grid, 3, **options), lc.cluster(irregular, 3, **options)
    assert_array_equal(expected.labels, actual.labels)
    assert_allclose(expected.probabilities, actual.probabilities, atol=0.02)
    assert expected.correlation.log_likelihood == pytest.approx(
        actual.correlation.log_likelihood, abs=0.05
    )


@pytest.mark.parametrize("profile", ["centered", "change"])
def test_profiles_and_dates(profile, cohort):
    data, true_labels = cohort
    dates = np.datetime64("2020-01-01", "s") + (data["observed_at"].values * 3e7).astype("m8[s]")
    result = lc.cluster(
        lc.as_trajectories(data, time=dates), 2, profile=profile, n_init=2, method="kmeans"
    )
    is_assigned = result.labels.values >= 0
    assert adjusted_rand_score(true_labels[is_assigned], result.labels[is_assigned]) > 0.9
    assert isinstance(result.means.get_index("time"), pd.DatetimeIndex)


def test_transform_inverts_and_grid_structures_are_rejected(cohort):
    data, true_labels = cohort
    fit = lc.estimate_correlation(data, groups=true_labels)
    assert fit.structure == "exchangeable"
    assert_allclose(
        lc.inverse_mahalanobis_transform(lc.mahalanobis_transform(data, fit), fit), data
    )
    with pytest.raises(lc.InputError, match="align_visits"):
        lc.cluster(data, correlation="ar1")
