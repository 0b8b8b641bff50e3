import json
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hazards import EVENT, HORIZON, compute_calibration, compute_true_survival, simulate_study
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg

import longclust as lc
from longclust.analysis.estimates import SamplingDesign
from longclust.analysis.survival.cohort import RiskIntervals
from longclust.analysis.survival.cox import CoxRegression
from longclust.analysis.survival.incidence import AalenJohansen

R_OUTPUT = json.loads((Path(__file__).parents[1] / "reference/survival.json").read_text())
DEATH_EVENT = lc.Event("years", "dead", adjust="age")
COMPETING_EVENT = lc.Event("years", "status", entry="entry", adjust="age")


@pytest.fixture(scope="module")
def cohort():
    """The result for well separated groups, with tied events after the last visit."""
    data = lc.simulate([40, 30, 20], means=[0, 30, 70], time=range(4))
    data = data.assign_coords({name: ("subject", x) for name, x in R_OUTPUT["data"].items()})
    return lc.cluster(data.assign_coords(dead=data["status"] > 0), 3, method="mixture", n_init=2)


def assign_columns(result, **columns):
    columns = {name: ("subject", np.asarray(x)) for name, x in columns.items()}
    return replace(result, data=result.data.assign_coords(columns))


def sample_curves(survival, column):
    curves = survival.curves.groupby(["cause", "cluster"])
    return [
        curve[curve["time"] <= t][column].iloc[-1] for _, curve in curves for t in R_OUTPUT["times"]
    ]


@pytest.mark.parametrize("case", ["plain", "competing", "survey"])
def test_estimates_match_the_r_survival_package(cohort, case):
    if case == "survey":
        options = replace(cohort.options, weights="weight", sampling_unit="family")
        cohort = replace(cohort, options=options)
    survival, expected = (
        lc.survival(cohort, COMPETING_EVENT if case == "competing" else DEATH_EVENT),
        R_OUTPUT[case],
    )
    ratios = [survival.hazard_ratios, survival.covariate_ratios]
    log_ratios = np.log(
        [
            table[table["cause"] == cause].iloc[i][["estimate", "uncorrected", "high"]].tolist()
            for cause in survival.causes
            for table, i in ((ratios[0], 0), (ratios[0], 1), (ratios[1], 0))
        ]
    )
    np.testing.assert_allclose(log_ratios[:, :2].T, [expected["coef"]] * 2, atol=1e-4)
    unit_count = len(set(R_OUTPUT["data"]["family"]))
    multiplier = 1.96
    if case == "survey":  # Student's t, and the factor n / (n - 1)
        multiplier = stats.t.ppf(0.975, unit_count - 1) * (unit_count / (unit_count - 1)) ** 0.5
    half_widths = log_ratios[:, 2] - log_ratios[:, 0]
    np.testing.assert_allclose(half_widths / multiplier, expected["se"], rtol=2e-3)
    for column in (survival.quantity, "uncorrected"):
        np.testing.assert_allclose(sample_curves(survival, column), expected["curve"], atol=1e-6)
    errors = np.nan_to_num(np.array(expected["curve_se"], float))
    np.testing.assert_allclose(sample_curves(survival, "standard_error"), errors, atol=1e-6)
    if case == "plain":
        assert survival.at_risk(R_OUTPUT["times"]).values.ravel().tolist() == expected["at_risk"]
    assert survival.landmark is None and len(survival.subjects) == 90


def draw_intervals(rng, n, n_causes):
    exits = np.ceil(rng.exponential(6, n))
    entries = np.where(rng.random(n) < 0.3, np.floor(rng.random(n) * exits) + 0.5, 0)
    return RiskIntervals(entries, exits, rng.integers(n_causes + 1, size=n))


@given(st.integers(0, 10**6))
@settings(max_examples=8, deadline=None, derandomize=True)
def test_known_groups_give_the_partial_likelihood(seed):
    rng = np.random.default_rng(seed)
    intervals, x, groups = draw_intervals(rng, 80, 1), rng.normal(size=(80, 2)), np.arange(80) % 2
    estimates = (
        CoxRegression(intervals, 1, np.eye(2)[groups], x, SamplingDesign(np.ones(80)))
        .fit()
        .estimates
    )
    expected = PHReg(
        intervals.exit, np.c_[groups, x], intervals.status, intervals.entry, ties="efron"
    ).fit()
    np.testing.assert_allclose(estimates.values, expected.params, atol=1e-4)
    np.testing.assert_allclose(estimates.standard_errors, expected.bse, rtol=1e-3)


@given(st.integers(0, 10**6), st.integers(1, 3))
@settings(max_examples=10, deadline=None, derandomize=True)
def test_curves_are_probabilities_and_errors_match_the_jackknife(seed, n_causes):
    rng = np.random.default_rng(seed)
    intervals, memberships = draw_intervals(rng, 60, n_causes), rng.uniform(-0.2, 1.2, 60)
    times = np.append(0, np.unique(intervals.exit))

    def fit(weights):
        return AalenJohansen(intervals, n_causes, times, memberships, SamplingDesign(weights))

    estimator = fit(np.ones(60))
    curves = estimator.compute_curves()
    mask = np.cumprod(estimator.conditional_survival > 1e-6).astype(bool)
    assert (np.diff(curves) >= 0).all()
    assert curves.min() == 0 and curves.sum(axis=0).max() < 1 + 1e-8
    derivatives = [
        (fit(1 + shift).raw_curves - estimator.raw_curves) / 1e-7 for shift in 1e-7 * np.eye(60)
    ]
    expected = np.linalg.norm(derivatives, axis=0)
    np.testing.assert_allclose(estimator.compute_errors()[:, mask], expected[:, mask], atol=1e-5)


@pytest.mark.parametrize(("design", "method"), [("later", "kmeans"), ("during", "mixture")])
def test_the_correction_removes_attenuation_and_risks_are_calibrated(design, method):
    result = lc.cluster(simulate_study(1, 8000, design), 2, method=method, n_init=2)
    survival = lc.survival(result, EVENT)
    ratio = survival.hazard_ratios.iloc[0]
    assert np.log(ratio["estimate"]) == pytest.approx(1, abs=0.08)
    assert np.log(ratio["uncorrected"]) < 0.87
    curve = survival.curves.query(f"cluster == 1 and time <= {HORIZON}").iloc[-1]
    assert curve["survival"] == pytest.approx(
        compute_true_survival(design, survival.landmark or 0), abs=0.025
    )
    tertile_risks = list(compute_calibration(survival, 2, design).values())
    np.testing.assert_allclose(tertile_risks[:3], tertile_risks[3:], atol=0.04)


def test_the_landmark_removes_immortal_time_bias():
    data = simulate_study(0, 6000, "null")
    result = lc.cluster(data, 2, method="mixture", n_init=2)
    naive = PHReg(data["years"].values, result.labels.values, data["died"].values).fit()
    assert naive.tvalues[0] < -2
    survival = lc.survival(result, EVENT)
    assert survival.hazard_ratios["p"].item() > 0.05
    assert f"time {survival.landmark:g} is a landmark" in " ".join(survival.notes)
    assert len(survival.subjects) == (data["years"] > survival.landmark).sum()

    # Visits after the landmark do not affect the labels.
    shifted = data.where(data["time"] <= survival.landmark, data + 5)
    shifted_survival = lc.survival(replace(result, data=shifted.assign_attrs(data.attrs)), EVENT)
    assert shifted_survival.subjects.equals(survival.subjects)


def test_competing_risks_sum_to_the_total_and_match_the_curves(cohort):
    survival = lc.survival(cohort, replace(COMPETING_EVENT, adjust=()))
    risks = survival.risk(cohort.data, 10)
    np.testing.assert_allclose(risks["risk_1"] + risks["risk_2"], risks["risk"])
    curves = (
        np.reshape(sample_curves(survival, "incidence"), (2, 3, 3))[:, :, -1] @ [40, 30, 20] / 90
    )
    np.testing.assert_allclose(risks[["risk_1", "risk_2"]].mean(), curves, atol=0.04)
    new_data = cohort.data[:2].copy()
    new_data[0] = np.nan
    assert survival.risk(new_data, 10)["risk"].isna().tolist() == [True, False]


def test_a_cluster_without_events_has_a_finite_ratio_for_any_reference(cohort):
    result = assign_columns(cohort, dead=cohort.data["dead"] & (cohort.labels != 1))
    ratios, inverse_ratios = (
        lc.survival(result, DEATH_EVENT, reference=j).hazard_ratios for j in (0, 1)
    )
    assert np.isfinite(np.log(ratios[["estimate", "low", "high", "uncorrected"]])).all(axis=None)
    assert inverse_ratios["estimate"][0] == pytest.approx(1 / ratios["estimate"][0], rel=1e-5)
    assert "Cluster 1 has no events" in str(lc.survival(result, DEATH_EVENT))


def test_names_and_a_descriptive_split_are_preserved(cohort, unimodal):
    survival = lc.survival(cohort.rename({0: "low", 2: "$high$"}), DEATH_EVENT, reference="$high$")
    expected = [["low", "$high$"], [1, "$high$"]]
    assert survival.hazard_ratios[["cluster", "against"]].values.tolist() == expected
    split = assign_columns(unimodal, years=np.arange(120) / 5 + 4, dead=np.arange(120) % 2)
    survival = lc.survival(split, DEATH_EVENT, landmark=6)
    assert survival.descriptive and not survival.corrected
    assert survival.risk(split.data, 20)["risk"].between(0, 1).all()


@pytest.mark.parametrize("event", [DEATH_EVENT, COMPETING_EVENT])
def test_the_figure_shows_the_curves_and_the_numbers_at_risk(cohort, event):
    survival = lc.survival(cohort.rename({0: "$a$"}), event)
    panel = np.ravel(lc.plot.survival(survival))[0]
    first_curve = survival.curves.query("cause == '1' and cluster == '$a$'")
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), first_curve[survival.quantity])
    counts = [int(text.get_text()) for text in panel.texts if text.get_gid() == "count"]
    assert counts == survival.at_risk(panel.get_xticks()).values.ravel().tolist()
    assert len(panel.collections) == 3
    plt.close(panel.figure)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("years", -1, "negative for subject 7"),
        ("years", 1.5, "after the event .* subject 7"),
        ("entry", 40, "before entry for subject 7"),
        ("status", 9, "unknown status 9 for subject 7"),
        ("age", np.nan, "missing or infinite for subject 7"),
    ],
)
def test_an_invalid_value_is_reported_with_its_subject(cohort, column, value, message):
    columns = {
        name: np.array(R_OUTPUT["data"][name], float) for name in ("status", "entry", column)
    }
    row = cohort.data.get_index("subject").get_loc(7)
    columns["status"][row], columns["entry"][row] = 1, 0
    columns[column][row] = value
    with pytest.raises(lc.InputError, match=message):
        lc.survival(assign_columns(cohort, **columns), COMPETING_EVENT)


def test_invalid_arguments_raise(cohort):
    for arguments, message in [
        ((), "Name the event"),
        (("years",), "must be an Event"),
        ((DEATH_EVENT, 1000), "No event is left"),
        ((DEATH_EVENT, -1), "No event is left"),
        ((DEATH_EVENT, "2"), "must be one time"),
    ]:
        with pytest.raises(lc.InputError, match=message):
            lc.survival(cohort, *arguments)
    with pytest.raises(lc.InputError, match="outside the follow-up"):
        lc.survival(cohort, DEATH_EVENT).risk(cohort.data, 500)


def test_a_cause_with_no_event_after_the_landmark_has_no_risk(cohort):
    status = np.where(np.array(R_OUTPUT["data"]["years"]) > 6, 1, R_OUTPUT["data"]["status"])
    survival = lc.survival(assign_columns(cohort, status=status), COMPETING_EVENT, landmark=6)
    assert survival.hazard_ratios["estimate"].isna().tolist() == [False, False, True, True]
    assert (survival.risk(cohort.data, 10)["risk_2"] == 0).all()
    assert "no events (status = 2)" in str(survival)


@pytest.mark.parametrize("proportional", [True, False])
def test_a_joint_model_gives_curves_ratios_and_calibrated_risks(proportional):
    event, data = replace(EVENT, proportional=proportional), simulate_study(1, 3000, "during")
    linear = {"means": "polynomial", "degree": 1, "correlation": "exchangeable"}
    result = lc.cluster(data, 2, event=event, predictors="x", n_init=2, **linear)
    survival = lc.survival(result)
    assert (survival.method, survival.landmark, len(survival.subjects)) == ("joint", None, 3000)
    ratio = np.log(survival.hazard_ratios.iloc[0][["estimate", "low", "high"]].astype(float))
    assert ratio["low"] < 1 < ratio["high"] < ratio["low"] + 0.6
    if proportional:
        row = result.parameters.set_index("term").loc["log hazard ratio"]
        np.testing.assert_allclose(ratio, row[["estimate", "low", "high"]].astype(float), 1e-3)
    curve = survival.curves.query(f"cluster == 1 and time <= {HORIZON}").iloc[-1]
    assert curve["survival"] == pytest.approx(compute_true_survival("during", 0), abs=0.03)
    assert survival.curves["events"].sum() > 0.98 * data["died"].sum()
    tertile_risks = list(compute_calibration(survival, 2, "during").values())
    np.testing.assert_allclose(tertile_risks[:3], tertile_risks[3:], atol=0.04)
    # A new subject's own outcome, if the table has it, is not used to predict it.
    assert survival.risk(data[:9], HORIZON).equals(
        survival.risk(data[:9].drop_vars("died"), HORIZON)
    )


def test_mixture_predictors_are_not_counted_twice():
    data = simulate_study(4, 4000, "later", slope=0.4)
    linear = {"means": "polynomial", "degree": 1, "correlation": "exchangeable", "n_init": 2}
    result = lc.cluster(data, 2, predictors="x", **linear)
    coefficient = result.parameters.query("part == 'membership' and term == 'x'")["estimate"].item()
    odds = lc.compare_clusters(result, "x").predictors["odds_ratio"].item()
    assert np.log(odds) == pytest.approx(coefficient, abs=0.01)


def test_a_marker_that_predicts_within_groups_is_not_corrected_for():
    data = simulate_study(5, 1000, "later")
    risk = np.exp(data["group"].values + 0.6 * data.values[..., 0].mean(axis=1))
    years = 5 + np.random.default_rng(0).exponential(10 / risk)
    result = lc.cluster(data, 2, method="mixture", n_init=2)
    assert lc.survival(result, EVENT).corrected
    survival = lc.survival(assign_columns(result, years=years.clip(max=15), died=years < 15), EVENT)
    assert not survival.corrected and "within clusters" in survival.notes[0]
    assert survival.hazard_ratios["estimate"].equals(survival.hazard_ratios["uncorrected"])
