from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.duration.hazard_regression import PHReg

import longclust as lc
from longclust.analysis.survival.cohort import RiskIntervals
from longclust.analysis.survival.cox_covariance import _find_period_breaks
from longclust.analysis.survival.risk import CoxHazards, predict_risks
from longclust.analysis.survival.risk_gradients import differentiate_risks
from longclust.models.baselines import PiecewiseBaseline
from longclust.models.event import HazardModel
from longclust.models.finite_differences import compute_jacobian

METHODS = ["joint", "corrected", "as assigned"]


def get_log_errors(table, suffix=""):
    """The standard errors of log(-log(1 - risk)) that the intervals imply."""
    limits = np.log(-np.log1p(-table[[f"low{suffix}", f"high{suffix}"]].to_numpy()))
    return np.diff(limits)[:, 0] / 3.92


def replace_mixture(survival, vector):
    result = survival.result
    fit = replace(result.models[2], mixture=result.models[2].mixture.with_vector(vector))
    classifier = replace(survival.classifier, result=replace(result, models={2: fit}))
    return replace(survival, classifier=classifier, hazards=fit.mixture.hazards or survival.hazards)


def compute_log_hazards(survival, new):
    model = survival._risk_model
    inputs = model.build_inputs(survival.classifier.prepare_data(new), np.full(len(new), 3.0))
    return np.log(-np.log1p(-model.predict_risks(inputs, np.array([9.0]))[0]))


@pytest.mark.parametrize("method", ["joint", "corrected"])
def test_intervals_carry_the_uncertainty_of_membership(survivals, followed_data, method):
    survival, new = survivals[method], followed_data[followed_data["years"] > 3][:6, :4]
    mixture, estimate = survival.classifier.mixture, survival.classifier.parameter_covariance
    jacobian = compute_jacobian(
        lambda x: compute_log_hazards(replace_mixture(survival, x), new),
        mixture.parameter_vector,
        1e-6,
    )
    variances = (jacobian @ estimate.covariance * jacobian).sum(axis=-1)
    if method == "corrected":  # the hazards are taken as known, to isolate the other two parts
        factor = 0 * survival.hazards.covariance_factor
        survival = replace(survival, hazards=replace(survival.hazards, covariance_factor=factor))
        jacobian = compute_jacobian(
            lambda x: compute_log_hazards(replace(survival, membership_coefficients=x[None]), new),
            survival.membership_coefficients[0],
            1e-6,
        )
        variances += (jacobian @ survival.membership_covariance * jacobian).sum(axis=-1)
    errors = [get_log_errors(survival.risk(new, 9), suffix) for suffix in ("", "_1", "_2")]
    np.testing.assert_allclose(errors, np.sqrt(variances), rtol=0.02)


def test_errors_of_known_groups_match_tsiatis_formula(survivals, followed_data):
    event = replace(survivals["as assigned"].event, censored=[0, 2])
    survival = lc.survival(survivals["as assigned"].result, event, 3)
    subjects = survival.subjects
    data, time, is_case = (
        followed_data.sel(subject=subjects.index.values),
        subjects["time"].values,
        subjects["status"].values > 0,
    )
    Z = np.column_stack([subjects["cluster"], data["x"]])
    fit = PHReg(time, Z, is_case, subjects["entry"].values).fit()
    event_times = time[is_case & (time <= 9), None]
    risks = (
        (subjects["entry"].values < event_times) * (time >= event_times) * np.exp(Z @ fit.params)
    )
    increments = 1 / risks.sum(axis=1)
    gradients = Z[:20] - increments**2 @ risks @ Z / increments.sum()
    variances = (gradients @ fit.cov_params() * gradients).sum(axis=1)
    variances += increments @ increments / increments.sum() ** 2
    np.testing.assert_allclose(
        get_log_errors(survival.risk(data[:20, :4], 9)), variances**0.5, 0.03
    )


@given(st.integers(0, 10**6), st.integers(1, 3), st.booleans())
@settings(max_examples=8, deadline=None, derandomize=True)
def test_gradients_match_finite_differences(seed, n_causes, is_cox):
    rng = np.random.default_rng(seed)
    inputs = rng.dirichlet([1, 1], 5), rng.normal(size=(5, 1)), rng.uniform(0, 3, 5)
    parameters = rng.normal(0, 0.2, (n_causes, 6))
    if is_cox:
        parameters[:, 3:] = np.outer(rng.uniform(0.02, 0.1, n_causes), [0, 4, 8])
    piecewise = HazardModel(
        PiecewiseBaseline((0, 2, 4, 5)),
        None,
        (),
        True,
        parameters[:, :2],
        parameters[:, None, 3:],
        parameters[:, 2:3],
    )

    def build_hazards(vector):
        if is_cox:
            log_ratios, effects, baselines = np.split(vector.reshape(n_causes, 6), [2, 3], axis=1)
            return CoxHazards(np.array([0, 4, 8]), baselines, log_ratios, effects)
        hazards = piecewise.with_vector(vector)
        return replace(hazards, intercepts=hazards.intercepts - 3)

    vector = parameters.ravel()
    expected = compute_jacobian(lambda x: predict_risks(build_hazards(x), *inputs, 7), vector, 1e-7)
    gradients = differentiate_risks(build_hazards(vector), *inputs, 7)[1]
    np.testing.assert_allclose(gradients, expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize("method", METHODS)
def test_several_horizons_give_a_row_each(survivals, followed_data, method):
    survival, new = survivals[method], followed_data[:5, :4].copy()
    new[0] = np.nan
    table = survival.risk(new, [9, 3.5])
    assert table.index.names == ["subject", "horizon"]
    assert table.xs(3.5, level="horizon").equals(survival.risk(new, 3.5))
    assert table.drop(columns="since").isna().all(axis=1).tolist() == [True] * 2 + [False] * 8
    for suffix in ("", "_1", "_2"):
        limits = table[[f"low{suffix}", f"risk{suffix}", f"high{suffix}"]].dropna()
        assert (np.diff(limits, prepend=0, append=1) > 0).all()
    for horizons in ([], [5, 5], [5, 500], [5, "6"]):
        with pytest.raises(lc.InputError, match="horizon"):
            survival.risk(new, horizons)


def test_a_horizon_before_the_last_visit_has_no_risk(survivals, followed_data):
    table = survivals["joint"].risk(followed_data[followed_data["years"] > 5][:2], 4)
    assert (table.drop(columns="since") == 0).all(axis=None)


def test_a_file_without_subjects_gives_the_same_intervals(survivals, followed_data, tmp_path):
    survival = survivals["corrected"]
    dropped = pd.DataFrame({"x": [True]}, ["incomplete subject"])
    lc.save(replace(survival, dropped=dropped), tmp_path / "survival.nc", data=False)
    assert b"incomplete subject" not in (tmp_path / "survival.nc").read_bytes()
    loaded = lc.load(tmp_path / "survival.nc")
    assert loaded.risk(followed_data[:4], [6, 9]).equals(survival.risk(followed_data[:4], [6, 9]))
    assert loaded.accuracy(new=followed_data).iloc[:, :-1].equals(survival.accuracy().iloc[:, :-1])
    with pytest.raises(lc.InputError, match="Pass new="):
        loaded.accuracy()


@pytest.mark.parametrize(("kind", "has_interval"), [("joint_survival", True), ("survival", False)])
def test_an_earlier_file_has_intervals_only_if_it_has_a_covariance(kind, has_interval):
    survival = lc.load(Path(__file__).parents[1] / f"saved/version2/{kind}.nc")
    table = survival.risk(survival.result.data[:2], survival.end)
    assert table["risk"].notna().all() and (table["low"].notna() == has_interval).all()


def test_no_period_of_the_covariance_isolates_a_subjects_exit():
    exits, labels = np.r_[np.arange(40) + 0.5, 3.2, 4.2, 5.2, 15.2], np.repeat([0, 1], [40, 4])
    intervals = RiskIntervals(np.zeros(44), exits, np.ones(44, int))
    breaks = _find_period_breaks(np.arange(41.0), intervals, labels, np.ones(44))
    assert np.histogram(exits[labels == 1], breaks)[0].tolist() == [4, 0, 0]


def test_too_many_risks_are_refused(survivals, followed_data, monkeypatch):
    survival, new = survivals["as assigned"], followed_data[:3]
    with pytest.raises(lc.InputError, match="at most 1,000 times"):
        survival.risk(new, range(10**12))
    monkeypatch.setattr("longclust.analysis.survival.risk_model.MAX_RISKS", 5)
    with pytest.raises(lc.InputError, match="6 risks"):
        survival.risk(new, [4, 5])
