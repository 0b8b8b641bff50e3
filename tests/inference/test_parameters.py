"""The table of parameters, against textbook formulas and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import longclust as lc
from longclust.inference.parameter_covariance import estimate_parameter_covariance

N_SUBJECTS, TIMES = 160, np.array([2010.0, 2011, 2013, 2016])
LINEAR = {"method": "mixture", "means": "polynomial", "degree": 1, "correlation": "independence"}


def simulate_study(separation=0.0):
    rng = np.random.default_rng(0)
    x, family = rng.normal(50, 10, N_SUBJECTS), np.arange(N_SUBJECTS) // 4
    group = rng.random(N_SUBJECTS) < 1 / (1 + np.exp((50 - x) / 10))
    levels = 0.1 * x + separation * group + rng.normal(size=N_SUBJECTS)[family]
    data = lc.as_trajectories(levels[:, None] + rng.normal(size=(N_SUBJECTS, 4)), time=TIMES)
    end = 2016 + rng.exponential(5, N_SUBJECTS)
    columns = {
        "x": x,
        "family": family,
        "w": rng.uniform(1, 5, N_SUBJECTS),
        "group": group,
        "end": end,
    }
    return data.assign_coords({name: ("subject", c) for name, c in columns.items()})


def build_regressors(data):
    return np.column_stack(
        [np.ones(4 * N_SUBJECTS), np.tile(TIMES, N_SUBJECTS), data["x"].values.repeat(4)]
    )


def test_one_cluster_matches_least_squares():
    data = simulate_study()
    table = lc.cluster(data, 1, adjust="x", **LINEAR).parameters.set_index("term")
    expected, rows = (
        sm.OLS(data.values.ravel(), build_regressors(data)).fit(),
        ["intercept", "time", "x"],
    )
    np.testing.assert_allclose(table.estimate[rows], expected.params, rtol=1e-2)
    np.testing.assert_allclose(table.standard_error[rows], expected.bse, rtol=5e-3)
    np.testing.assert_allclose(table.p[rows], expected.pvalues, atol=0.01)
    noise = table.loc["noise_variance"]
    assert noise.standard_error == pytest.approx(
        noise.estimate * (2 / (4 * N_SUBJECTS)) ** 0.5, rel=1e-2
    )
    assert noise.low * noise.high == pytest.approx(noise.estimate**2)


@pytest.mark.parametrize("unit", [None, "family"])
def test_weights_and_units_give_the_sandwich(unit):
    data = simulate_study()
    table = lc.cluster(data, 1, adjust="x", weights="w", sampling_unit=unit, **LINEAR).parameters
    model = sm.WLS(data.values.ravel(), build_regressors(data), data["w"].values.repeat(4))
    groups = data[unit or "subject"].values.repeat(4)
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=bool(unit))
    np.testing.assert_allclose(table.standard_error[:3], expected.bse, rtol=5e-3)
    np.testing.assert_allclose((table.high - table.low)[:3], np.ptp(expected.conf_int(), 1), 5e-3)


def test_known_groups_match_logistic_regression_in_either_order():
    data = simulate_study(separation=15)
    result = lc.cluster(data, 2, adjust="x", predictors="x", n_init=2, **LINEAR)
    for ordered in (result, result.reorder([1, 0])):
        table, labels = ordered.parameters, ordered.labels.values
        expected = sm.Logit(labels, sm.add_constant(data["x"].values)).fit(disp=0)
        rows, shares = table[table.part == "membership"], table[table.part == "share"]
        np.testing.assert_allclose(rows.estimate, expected.params, rtol=5e-3)
        np.testing.assert_allclose(rows.standard_error, expected.bse, rtol=5e-3)
        np.testing.assert_allclose(shares.estimate.iloc[1], labels.mean(), rtol=1e-3)
        np.testing.assert_allclose(shares.standard_error, labels.std() / N_SUBJECTS**0.5, rtol=0.03)


def test_a_predictor_that_separates_the_clusters_is_marked():
    table = lc.cluster(
        simulate_study(separation=15), 2, predictors="group", n_init=2, **LINEAR
    ).parameters
    row = table.set_index("term").loc["group"]
    assert row.on_bound and np.isfinite(row.estimate) and pd.isna(row.p)
    assert table.standard_error[table.part == "mean"].notna().all()


def test_a_cluster_with_no_events_has_a_finite_hazard_and_a_note():
    data = simulate_study(separation=15)
    event = lc.Event("end", "group", hazard="piecewise", pieces=1)
    result = lc.cluster(data, 2, event=event, n_init=2, **LINEAR)
    event_free, with_events = (
        result.parameters.query("part == 'hazard'").sort_values("estimate").itertuples()
    )
    events, exposure = int(data["group"].sum()), float(data["end"][data["group"]].sum())
    assert with_events.estimate == pytest.approx(events / exposure, rel=1e-2)
    assert with_events.standard_error == pytest.approx(events**0.5 / exposure, rel=1e-2)
    assert 0 < event_free.estimate < with_events.estimate / 100
    assert any("1 cluster(s) have no events" in note for note in result.notes)


def test_a_sample_gives_the_information_of_a_large_study():
    data = simulate_study(separation=4)[np.arange(N_SUBJECTS).repeat(25)].assign_coords(
        subject=np.arange(25 * N_SUBJECTS)
    )
    result = lc.cluster(data, 2, n_init=2, **LINEAR)
    fit = result.models[2]
    exact, sampled = (
        estimate_parameter_covariance(fit, result.build_study(), n) for n in (25 * N_SUBJECTS, 1500)
    )
    np.testing.assert_allclose(np.diag(sampled.covariance), np.diag(exact.covariance), rtol=0.15)
