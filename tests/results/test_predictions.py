"""Subjects' curves, forecasts, random effects and residuals, against independent answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import longclust as lc
from longclust._kernels.gaussian.covariance import TimeGrid
from longclust._kernels.gaussian.structures import STRUCTURES
from longclust.models.conversion import convert_to_glmm
from longclust.models.covariance import CovarianceStructure
from longclust.models.gaussian.conditioning import StudentResponse
from longclust.models.gaussian.covariance import Correlation
from longclust.models.gaussian.cross_covariance import compute_cross_covariance
from longclust.models.prediction import CellDistribution
from longclust.reporting.predictions import build_prediction_parts
from longclust.reporting.request import ReportRequest

TIMES = np.arange(1.0, 7)
LINEAR = {"means": "polynomial", "degree": 1, "n_init": 1, "scales": "equal"}


def simulate_growth(n=120, gap=0.0):
    rng = np.random.default_rng(3)
    drug, group = rng.integers(2, size=(2, n, 1))
    effects = rng.normal(size=(n, 2)) * [2, 0.5] @ [np.ones(6), TIMES]
    values = 10 + drug + gap * group * TIMES + effects + rng.normal(size=(n, 6))
    values[:, 1:][rng.random((n, 5)) < 0.15] = np.nan
    return lc.as_trajectories(values, time=TIMES).assign_coords(drug=("subject", drug[:, 0]))


@pytest.fixture(scope="module")
def growth():
    return lc.cluster(simulate_growth(), 1, correlation="growth", adjust="drug", **LINEAR)


def test_one_cluster_equals_statsmodels(growth):
    table = lc.to_long(growth.data).dropna()
    model = smf.mixedlm("y1 ~ time + drug", table, groups="subject", re_formula="~time")
    expected = model.fit(reml=False)
    effects = pd.DataFrame(expected.random_effects).T
    assert list(growth.random_effects) == ["intercept", "slope"]
    np.testing.assert_allclose(growth.random_effects, effects, atol=5e-3)
    residuals = growth.residuals.to_dataframe().dropna()
    np.testing.assert_allclose(residuals["conditional"], expected.resid, atol=5e-3)
    np.testing.assert_allclose(
        residuals["marginal"], table["y1"] - expected.predict(table), atol=5e-3
    )
    means = growth.predict_means([2.5], at={"drug": 1})
    test = expected.t_test(np.array([[1, 2.5, 1]]))
    assert means["mean"].item() == pytest.approx(test.effect.item(), abs=2e-3)
    assert means["standard_error"].item() == pytest.approx(test.sd.item(), rel=0.01)


def test_forecast_is_the_conditional_normal_distribution(growth):
    b0, b1, drug, noise, g00, g01, g11 = growth.parameters["estimate"]
    new, Z = growth.data[:1, :1], np.array([[1, 1], [1, 9]])
    covariance = Z @ [[g00, g01], [g01, g11]] @ Z.T + noise * np.eye(2)
    means, gain = Z @ [b0 + drug * new["drug"].item(), b1], covariance[0, 1] / covariance[0, 0]
    mean = means[1] + gain * (new.item() - means[0])
    low, high = stats.norm.interval(0.95, mean, np.sqrt(covariance[1, 1] - gain * covariance[0, 1]))
    forecast = growth.predict_trajectories(new, times=9)
    assert [forecast[x].item() for x in ("mean", "low", "high")] == pytest.approx([mean, low, high])


def test_backends_give_the_same_predictions():
    options = {"errors": "normal", "log_shift": 0, "continuum": 0, "variance": "constant"}
    options |= {"method": "mixture", "correlation": "growth", "scales": "equal", "n_init": 1}
    result = lc.cluster(simulate_growth(gap=2), 2, **options, time_origin=0)
    fit = result.models[2]
    mixture = replace(fit.mixture, trajectory=convert_to_glmm(fit.normal_outcome))
    other = replace(result, models={2: replace(fit, mixture=mixture)})
    np.testing.assert_allclose(result.random_effects, other.random_effects, atol=1e-5)
    for name in ("marginal", "conditional", "quantile"):
        np.testing.assert_allclose(result.residuals[name], other.residuals[name], atol=1e-5)
    first, second = (x.predict_trajectories(times=[0.5, 8])["high"] for x in (result, other))
    np.testing.assert_allclose(first, second, atol=1e-4)


@pytest.mark.parametrize("variance", ["trend", "by_time"])
@pytest.mark.parametrize("name", sorted(set(STRUCTURES) - {"factor"}))
def test_cross_covariance_agrees_with_the_likelihood(name, variance, rng):
    times = np.array([0, 0.2, 0.5, 1])
    structure = CovarianceStructure(name, variance)
    initial = Correlation.create_initial(structure, TimeGrid(times, 0.3, np.empty((4, 0))))
    correlation = replace(initial, theta=initial.theta + rng.uniform(0.1, 0.3, len(initial.theta)))
    visits, cross, variances = compute_cross_covariance(correlation, times[None], times[None])
    expected = correlation.compute_matrix(times)
    np.testing.assert_allclose(visits[0], expected, atol=1e-12)
    np.testing.assert_allclose(np.triu(cross[0], 1), np.triu(expected, 1), atol=1e-9)
    np.testing.assert_allclose(variances[0], expected.diagonal())


def test_ar1_continues_beyond_the_last_visit():
    grid = TimeGrid(np.linspace(0, 1, 3), 0.5, np.empty((3, 0)))
    correlation = Correlation(CovarianceStructure("ar1"), np.array([0.6]), grid)
    cross = compute_cross_covariance(correlation, grid.times[None], np.array([[0.25, 2.0]])).cross
    np.testing.assert_allclose(cross[0].T, 0.6 ** np.array([[0.5, 0.5, 1.5], [4, 3, 2]]))


@given(st.integers(0, 10_000))
@settings(max_examples=25, derandomize=True, deadline=None)
def test_mixture_quantiles_equal_a_root_search(seed):
    rng = np.random.default_rng(seed)
    weights, means, sds = rng.dirichlet([0.3] * 3), rng.normal(0, 30, 3), rng.lognormal(0, 2, 3)
    arrays = np.array([sds, means, sds**2])[..., None, None]
    cells = CellDistribution(StudentResponse(0, 1, 0, False), *arrays)
    quantile = cells.compute_quantiles(weights[:, None], [0.975]).item()
    low, high = (
        optimize.brentq(lambda x, p=p: weights @ stats.norm.cdf(x, means, sds) - p, -1e6, 1e6)
        for p in (0.9746, 0.9754)
    )
    assert low <= quantile <= high


DRAW_VALUES = {
    "binary": lambda rng, z: rng.logistic(z) > 0,
    "ordinal": lambda rng, z: np.searchsorted([0, 1, 2.5], rng.logistic(z)),
    "censored": lambda rng, z: rng.normal(z).clip(0, 2),
    "poisson": lambda rng, z: rng.poisson(np.exp(z + 3)),
    "negative_binomial": lambda rng, z: rng.poisson(rng.gamma(2, np.exp(z + 2) / 2)),
    "zip": lambda rng, z: rng.poisson(np.exp(z + 1)) * (rng.random(z.shape) > 0.3),
    "beta": lambda rng, z: rng.beta(20 * special.expit(z), 20 * special.expit(-z)),
}


def fit_family(true_family, family):
    rng = np.random.default_rng(1)
    values = DRAW_VALUES[true_family](rng, rng.normal(0, 0.7, (300, 1)) + 0.1 * TIMES)
    bounds = (0, 2) if family == "censored" else None
    options = {"family": family, "bounds": bounds, "correlation": "exchangeable"}
    return lc.cluster(values.astype(float), 1, **options, **LINEAR)


@pytest.mark.parametrize("family", DRAW_VALUES)
def test_true_model_has_normal_residuals_and_valid_forecasts(family):
    result = fit_family(family, family)
    scores = result.residuals["quantile"].values[..., 0]
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01
    assert abs(np.mean(scores[:, 1:] * scores[:, :-1])) < 0.08
    later, forecast = result.data[:, 3:], result.predict_trajectories(result.data[:, :3], [3, 4, 5])
    coverage = ((forecast["low"] <= later) & (later <= forecast["high"])).mean()
    assert 0.93 < coverage <= (0.97 if family in ("poisson", "beta") else 1)
    assert abs((later - forecast["mean"]).mean()) < 0.08 * later.std()
    assert result.check_variances()["ratio"].median() == pytest.approx(1, abs=0.2)


def test_wrong_family_has_abnormal_residuals():
    assert fit_family("negative_binomial", "poisson").residuals["quantile"].std() > 1.5


def test_variance_check_shows_a_wrong_variance(rng):
    values = rng.normal(size=(300, 4)) * [1, 2, 4, 8]
    options = {"correlation": "independence", "variance": "constant", "errors": "normal"}
    table = lc.cluster(values, 1, **options, **LINEAR, screen=False).check_variances()
    np.testing.assert_allclose(table["observed_sd"], values.std(axis=0, ddof=1))
    np.testing.assert_allclose(table["fitted_sd"], values.std(), rtol=0.05)


def test_forecast_uses_the_latest_covariate_and_skips_empty_subjects(rng):
    data = simulate_growth()
    dose = rng.normal(size=data.shape[:2])
    data = (data + dose[..., None]).assign_coords(dose=(("subject", "time"), dose))
    result = lc.cluster(data, 1, correlation="independence", adjust="dose", **LINEAR)
    intercept, slope, effect = result.parameters["estimate"][:3]
    new = data[:2, :3].copy(deep=True)
    new[1] = np.nan
    means = result.predict_trajectories(new, [1.5, 9])["mean"].values[..., 0]
    expected = intercept + slope * np.array([1.5, 9]) + effect * dose[0, [0, 2]]
    np.testing.assert_allclose(means[0], expected)
    assert np.isnan(means[1]).all()
    assert result.random_effects.shape == (len(data), 0)


def test_saved_model_forecasts_without_its_subjects(growth, tmp_path):
    lc.save(growth, tmp_path / "model.nc", data=False)
    model, new = lc.load(tmp_path / "model.nc"), growth.data[:3, :2]
    actual, expected = (x.predict_trajectories(new, 8)["low"] for x in (model, growth))
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
    assert model.predict_means([1, 9], {"drug": [0, 1]})["low"].notnull().all()


@pytest.mark.parametrize("times", [[], "2020-01-01", [1, np.nan], [[1, 2]]])
def test_invalid_times_are_refused(growth, times):
    with pytest.raises(lc.InputError, match="times must be"):
        growth.predict_trajectories(times=times)


def test_plain_kmeans_has_means_but_no_subject_model():
    result = lc.cluster(simulate_growth(gap=2), 2, correlation=None, criterion="calinski_harabasz")
    np.testing.assert_allclose(
        result.predict_means(1.5)["mean"][:, 0], result.means[:, :2].mean("time")
    )
    with pytest.raises(lc.InputError, match="Plain K-means"):
        result.predict_trajectories()


@pytest.mark.parametrize("has_irregular_times", [False, True])
def test_predictions_do_not_depend_on_the_batch_size(growth, monkeypatch, has_irregular_times):
    new = growth.data[:3]
    if has_irregular_times:
        visit_times = TIMES + np.array([[0.0], [0.2], [0.4]])
        new = new.assign_coords(observed_at=(("subject", "time"), visit_times))
        growth = lc.cluster(new, 1, correlation="independence", **LINEAR)
    expected = growth.predict_trajectories(new)
    monkeypatch.setattr("longclust.results.subject_curves.MAX_BATCH_CELLS", 12)
    xr.testing.assert_allclose(growth.predict_trajectories(new), expected)


def test_report_refuses_too_many_predictions(growth):
    request = ReportRequest(growth, new=growth.data, times=range(5000))
    with pytest.raises(lc.InputError, match="600,000 predictions"):
        build_prediction_parts(request, growth, None)
