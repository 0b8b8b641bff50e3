import warnings
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from covariates import simulate_study
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import approx_fprime
from statsmodels.stats.oneway import anova_oneway

import longclust as lc
from longclust.analysis.estimates import SamplingDesign
from longclust.analysis.groups import LatentGroups
from longclust.analysis.membership import MembershipRegression
from longclust.analysis.outcomes import analyze_outcome
from longclust.analysis.variables import ExternalVariable


def get_variables(result):
    return result.labels.to_dataframe()[["age", "sex", "outcome"]]


def test_known_groups_match_multinomial_regression(separated):
    comparison, table = lc.compare_clusters(separated, ["age", "sex"]), get_variables(separated)
    design = sm.add_constant(np.column_stack([table["age"], table["sex"] == "m"]))
    fit = sm.MNLogit(separated.labels.values, design).fit(disp=False)
    odds = comparison.predictors
    for column in ("odds_ratio", "uncorrected"):
        np.testing.assert_allclose(odds[column], np.exp(fit.params[1:]).ravel(), rtol=1e-4)
    np.testing.assert_allclose(odds["p_value"], fit.pvalues[1:].ravel(), rtol=1e-3)
    bounds = np.exp(fit.conf_int()[:, 1:].transpose(1, 0, 2).reshape(-1, 2))
    np.testing.assert_allclose(odds[["lower", "upper"]], bounds, rtol=1e-4)


def test_descriptions_and_tests_match_pandas_and_scipy(separated):
    comparison = lc.compare_clusters(separated, ["age", "sex"], outcomes="outcome")
    table, labels = get_variables(separated), separated.labels.values
    groups = table.groupby(labels)
    np.testing.assert_allclose(comparison.baseline.xs("age")["mean"], groups["age"].mean())
    np.testing.assert_allclose(comparison.baseline.xs("age")["sd"], groups["age"].std())
    counts = pd.crosstab(table["sex"], labels)
    np.testing.assert_array_equal(comparison.baseline.xs("sex")["count"], counts.values.ravel())
    p_values = comparison.tests["p_value"]
    assert p_values["sex"] == pytest.approx(stats.chi2_contingency(counts).pvalue)
    assert p_values["age"] == pytest.approx(stats.kruskal(*(x for _, x in groups["age"])).pvalue)
    intervals = [stats.ttest_1samp(x, 0).confidence_interval() for _, x in groups["outcome"]]
    np.testing.assert_allclose(comparison.outcomes[["lower", "upper"]], intervals, atol=1e-4)


@pytest.mark.parametrize("method", ["kmeans", "mixture", "fuzzy"])
def test_the_correction_removes_attenuation(method):
    values, table = simulate_study(0, 6000, 0.55)
    result = lc.cluster(values, 2, method=method, n_init=4)
    comparison = lc.compare_clusters(result, table[["x"]], outcomes=table[["y"]])
    odds = comparison.predictors.iloc[0]
    assert abs(np.log(odds["odds_ratio"])) == pytest.approx(1, abs=0.12)
    assert abs(np.log(odds["uncorrected"])) < 0.8
    assert np.ptp(comparison.outcomes["mean"]) == pytest.approx(1, abs=0.1)
    assert np.ptp(comparison.outcomes["uncorrected"]) < 0.8


def test_an_outcome_mostly_missing_in_one_group_is_corrected():
    values, table = simulate_study(1, 20_000, 0.55)
    is_missing = table["group"] & (np.random.default_rng(0).random(len(table)) < 0.7)
    result = lc.cluster(values, 2, method="mixture", n_init=4)
    outcomes = lc.compare_clusters(result, outcomes=table["y"].mask(is_missing)).outcomes
    np.testing.assert_allclose(outcomes["mean"], [0, 1], atol=0.08)


def test_an_outcome_missing_in_one_cluster_has_means_in_the_others(separated):
    outcome = get_variables(separated)["outcome"].where(separated.labels.values < 2)
    means = lc.compare_clusters(separated, outcomes=outcome).outcomes["mean"]
    np.testing.assert_allclose(means, outcome.groupby(separated.labels.values).mean(), atol=1e-6)


def test_odds_ratios_are_scale_invariant(separated):
    age = get_variables(separated)["age"]
    expected, *rescaled = (
        lc.compare_clusters(separated, age * x).predictors for x in (1, 1e9, 1e-9)
    )
    for table, factor in zip(rescaled, (1e9, 1e-9), strict=True):
        per_year = table["odds_ratio"] ** (factor / table["per"])
        np.testing.assert_allclose(per_year, expected["odds_ratio"], rtol=1e-6)


@given(st.integers(0, 10**6), st.integers(2, 4))
@settings(max_examples=15, deadline=None, derandomize=True)
def test_derivatives_match_finite_differences(seed, k):
    rng = np.random.default_rng(seed)
    sampling = SamplingDesign(rng.random(30))
    groups = LatentGroups(tuple(range(k)), np.arange(30) % k, sampling, rng.random((30, k)))
    evaluate = MembershipRegression(groups, rng.normal(size=(30, 2))).evaluate_likelihood
    params = rng.normal(size=3 * (k - 1))
    _, score, information = evaluate(params)
    derivatives = [approx_fprime(params, lambda x, i=i: evaluate(x)[i]) for i in (0, 1)]
    np.testing.assert_allclose(score, derivatives[0], atol=1e-4)
    np.testing.assert_allclose(-information, derivatives[1], atol=1e-4)


@given(st.integers(0, 10**6), st.integers(2, 4))
@settings(max_examples=15, deadline=None, derandomize=True)
def test_bch_weights_recover_the_true_means(seed, k):
    rng = np.random.default_rng(seed)
    confusion = np.eye(k, dtype=int) * 20 + rng.integers(1, 6, (k, k))  # counts by (group, label)
    true_groups, labels = np.repeat(np.argwhere(confusion), confusion.ravel(), axis=0).T
    likelihoods = (confusion / confusion.sum(axis=1, keepdims=True)).T[labels]
    groups = LatentGroups(
        tuple(range(k)), labels, SamplingDesign(np.ones(len(true_groups))), likelihoods
    )
    means, weights = rng.normal(size=k), groups.bch_weights
    np.testing.assert_allclose(means[true_groups] @ weights / weights.sum(axis=0), means, atol=1e-6)


def test_tables_are_joined_by_id(separated):
    expected = lc.compare_clusters(separated, ["age", "sex"])
    table = get_variables(separated)[["age", "sex"]].sample(frac=1, random_state=0)
    unknown_subject = pd.DataFrame({"age": [1.5], "sex": ["x"]}, pd.Index(["zz"], name="subject"))
    repeated = pd.concat([table, table, unknown_subject])
    for source in (table, table.reset_index(), repeated, table.to_xarray()):
        assert str(lc.compare_clusters(separated, source)) == str(expected)


def test_nullable_and_categorical_dtypes_are_respected(separated):
    years = pd.Index([None, *range(119)], dtype="Int64")
    stage = pd.Categorical(["low", "high", "mid"] * 40, ["low", "mid", "high"])
    data = separated.data.assign_coords(years=("subject", years), stage=("subject", stage))
    comparison = lc.compare_clusters(replace(separated, data=data), ["years", "stage"])
    assert comparison.baseline.index.unique("level").tolist() == ["", "low", "mid", "high"]
    assert set(comparison.predictors["against"]) == {"", "low"}


def test_missing_covariates_are_counted(separated):
    comparison = lc.compare_clusters(separated, get_variables(separated)["age"].iloc[7:])
    assert comparison.baseline["n"].sum() == 113
    assert "leave out 7" in " ".join(comparison.notes)
    assert next(iter(comparison.tables().values()))["Missing"].tolist() == ["7"]


@pytest.mark.parametrize(
    "summarize",
    [
        lambda y: y[:, 0],
        lambda y: np.exp(y[:, 2] / 50),
        lambda y: y[:, -1] - y[:, 0],
        lambda y: np.polyfit(range(5), y.T, 1)[0],
    ],
)
def test_clustered_values_get_no_p_value_under_any_name(separated, summarize):
    table = get_variables(separated)[["age"]].assign(score=summarize(separated.data.values[..., 0]))
    comparison = lc.compare_clusters(separated, table)
    assert comparison.tests["p_value"].isna().to_dict() == {"age": False, "score": True}
    assert set(comparison.predictors.index.get_level_values("variable")) == {"age"}
    assert "chosen to differ" in " ".join(comparison.notes)
    outcomes = lc.compare_clusters(separated, outcomes=table).outcomes
    assert outcomes.xs("score")["lower"].isna().all()


def test_separation_gives_finite_ratios_and_a_note(separated):
    comparison = lc.compare_clusters(separated, "group")
    assert np.isfinite(comparison.predictors[["lower", "upper"]]).all(axis=None)
    assert comparison.baseline.index.unique("level").tolist() == ["0", "1", "2"]
    assert "weak prior" in " ".join(comparison.notes)


def test_constant_and_collinear_covariates_are_reported(separated):
    table = get_variables(separated)[["age"]].assign(site="a", months=lambda t: 12 * t["age"])
    comparison = lc.compare_clusters(separated, table)
    assert "No odds ratio for site, months" in " ".join(comparison.notes)
    assert len(comparison.predictors) == 2


def test_names_and_reference_follow_the_result(separated):
    renamed = separated.rename({0: "flat", 2: "high"})
    default_ratios = lc.compare_clusters(renamed, "age").predictors["odds_ratio"].xs("age").xs("")
    custom_ratios = lc.compare_clusters(renamed, "age", reference="high").predictors["odds_ratio"]
    assert custom_ratios.xs("age").xs("")["flat"] == pytest.approx(
        1 / default_ratios["high"], rel=1e-5
    )


def test_a_descriptive_split_is_labelled_and_not_corrected(unimodal):
    comparison = lc.compare_clusters(unimodal, "age")
    assert (unimodal.k, len(comparison.sizes)) == (1, unimodal.descriptive_k)
    assert comparison.descriptive and not comparison.corrected
    assert all("descriptive" in title for title in comparison.tables())


def test_clusters_that_a_mixture_does_not_find_are_not_corrected():
    data = lc.simulate(
        80, means=[lambda t: t - 2, lambda t: 2 - t], time=range(5), subject_sd=30, noise_sd=0.5
    )
    comparison = lc.compare_clusters(lc.cluster(data, 2, correlation=None), "group")
    assert not comparison.corrected
    assert "finds other groups" in comparison.notes[0]


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        ("y1", "was clustered"),
        ("height", "Choose from"),
        ((), "Name some"),
        (np.zeros(120), "DataFrame"),
        (pd.DataFrame({"x": np.arange(120.0)}), "no column 'subject'"),
        (pd.Series([1.0], ["nobody"]), "No id"),
        (pd.Series([1.0, 2.0], ["s001", "s001"]), "several values for subject s001"),
        (pd.Series([np.inf], ["s001"]), "infinite"),
        (pd.Series(pd.to_datetime(["2020-01-01"]), ["s001"]), "dates"),
    ],
)
def test_invalid_covariates_raise(separated, covariates, message):
    with pytest.raises(lc.InputError, match=message):
        lc.compare_clusters(separated, covariates)


def test_a_result_without_clusters_or_data_raises(separated):
    with pytest.raises(lc.InputError, match="two clusters"):
        lc.compare_clusters(separated.select(1), "age")
    with pytest.raises(lc.InputError, match="without them"):
        lc.compare_clusters(replace(separated, data=None), "age")


def test_outcome_tests_match_welch_and_pearson(separated):
    comparison = lc.compare_clusters(separated, outcomes=["outcome", "sex"])
    table, labels = get_variables(separated), separated.labels.values
    samples = [x for _, x in table["outcome"].groupby(labels)]
    p_values = comparison.tests["p_value"]
    assert p_values["outcome"] == pytest.approx(
        anova_oneway(samples, use_var="unequal").pvalue, rel=1e-3
    )
    pearson = stats.chi2_contingency(pd.crosstab(table["sex"], labels)).pvalue
    assert p_values["sex"] == pytest.approx(pearson, rel=1e-3)
    welch = stats.ttest_ind(samples[2], samples[0], equal_var=False)
    contrast = comparison.contrasts.loc["outcome", "", 2][["lower", "upper", "p_value"]].astype(
        float
    )
    np.testing.assert_allclose(contrast, [*welch.confidence_interval(), welch.pvalue], rtol=1e-3)


def test_adjusted_outcomes_are_standardised_regressions(separated):
    comparison = lc.compare_clusters(
        separated, outcomes=["outcome", "sex"], adjust="age", scale="ratio"
    )
    table = get_variables(separated).assign(
        cluster=separated.labels.values, male=lambda t: 1 * (t["sex"] == "m")
    )
    for fit, row in (
        (smf.ols("outcome ~ C(cluster) + age", table).fit(), ("outcome", "")),
        (smf.logit("male ~ C(cluster) + age", table).fit(disp=False), ("sex", "m")),
    ):
        means = np.array([fit.predict(table.assign(cluster=j)).mean() for j in range(3)])
        np.testing.assert_allclose(
            comparison.outcomes.xs(row[0]).xs(row[1])["mean"], means, atol=1e-3
        )
    ratios = comparison.contrasts.xs("sex").xs("m")["estimate"]
    np.testing.assert_allclose(ratios, means[1:] / means[0], rtol=2e-3)
    assert "adjusted for age" in str(comparison)


def test_weights_and_units_give_a_survey_regression(separated):
    rng, table = np.random.default_rng(0), get_variables(separated)
    weights, units, labels = rng.uniform(0.2, 3, 120), np.arange(120) // 2, separated.labels.values
    groups = LatentGroups((0, 1, 2), labels, SamplingDesign(weights, units)[:])
    outcome, age = (
        ExternalVariable(name, [""], table[[name]].to_numpy()) for name in ("outcome", "age")
    )
    analysis = analyze_outcome(outcome, groups, [age], 0, "difference")
    contrasts = np.array([row[4:] for row in analysis.contrast_rows])
    model = smf.wls("outcome ~ C(cluster) + age", table.assign(cluster=labels), weights=weights)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": units}, use_t=True)
    np.testing.assert_allclose(contrasts[:, 0], fit.params[1:3])
    np.testing.assert_allclose(np.diff(contrasts[:, 1:3]), np.diff(fit.conf_int()[1:3]), rtol=0.05)

    mask = labels < 2
    two_groups = LatentGroups((0, 1), labels[mask], groups.sampling[mask])
    estimates, _ = MembershipRegression(two_groups, age.values[mask]).fit(np.zeros((1, 1)))
    logit = sm.GLM(
        labels[mask],
        sm.add_constant(age.values[mask]),
        sm.families.Binomial(),
        var_weights=weights[mask],
    )
    with warnings.catch_warnings(action="ignore"):
        expected = logit.fit(cov_type="cluster", cov_kwds={"groups": units[mask]})
    np.testing.assert_allclose(estimates.values, expected.params, rtol=1e-4)
    np.testing.assert_allclose(estimates.standard_errors, expected.bse, rtol=0.01)


def test_each_covariate_has_an_overall_test(separated):
    comparison = lc.compare_clusters(separated, ["age", "sex"])
    table = get_variables(separated)
    design = sm.add_constant(np.column_stack([table["age"], table["sex"] == "m"]))
    fit = sm.MNLogit(separated.labels.values, design).fit(disp=False)
    test = fit.wald_test(np.eye(6)[[2, 5]], scalar=True)
    np.testing.assert_allclose(
        comparison.overall.loc["sex"], [test.statistic, 2, test.pvalue], 1e-3
    )


def test_reference_levels_and_increments_can_be_set(separated):
    default_ratios = lc.compare_clusters(separated, ["age", "sex"]).predictors["odds_ratio"]
    custom = lc.compare_clusters(separated, ["age", "sex"], against={"sex": "m"}, per={"age": 10})
    ratios = custom.predictors["odds_ratio"]
    np.testing.assert_allclose(ratios.xs("age"), default_ratios.xs("age") ** 10, rtol=1e-5)
    np.testing.assert_allclose(ratios.xs("sex"), 1 / default_ratios.xs("sex"), rtol=1e-5)
    assert "f vs m" in str(custom) and "age, per 10" in str(custom)
    for options in ({"against": {"sex": "x"}}, {"against": {"age": 1}}, {"per": {"age": -1}}):
        with pytest.raises(lc.InputError, match=r"no level|Those here"):
            lc.compare_clusters(separated, ["age", "sex"], **options)


def test_under_the_weak_prior_ratios_do_not_depend_on_the_references(separated):
    def estimate_log_ratios(**options):
        comparison = lc.compare_clusters(separated, "group", **options)
        assert "weak prior" in " ".join(comparison.notes)
        return np.log(comparison.predictors["odds_ratio"].xs("group"))

    default, custom = estimate_log_ratios(), estimate_log_ratios(reference=2, against={"group": 1})
    expected = default["2", 1] - default["2", 2] - default["1", 1] + default["1", 2]
    assert custom["2", 1] == pytest.approx(expected, rel=1e-5)


def test_a_time_varying_covariate_gives_its_baseline_value(separated):
    dose = np.random.default_rng(0).normal(size=(120, 5))
    data = separated.data.assign_coords(dose=(("subject", "time"), dose))
    expected = pd.Series(dose[:, 0]).groupby(separated.labels.values).mean()
    long_table = data["dose"].to_series().reset_index().sample(frac=1, random_state=0)
    for source in ("dose", long_table):
        comparison = lc.compare_clusters(replace(separated, data=data), source)
        np.testing.assert_allclose(comparison.baseline["mean"], expected)
        assert "first visit" in " ".join(comparison.notes)
    with pytest.raises(lc.InputError, match="varies over time"):
        lc.compare_clusters(replace(separated, data=data), outcomes="dose")


def test_the_exported_weights_give_the_corrected_means():
    values, table = simulate_study(0, 500, 0.55)
    comparison = lc.compare_clusters(
        lc.cluster(values, 2, method="mixture", n_init=4), outcomes=table[["y"]]
    )
    weights = comparison.weights
    np.testing.assert_allclose(table["y"] @ weights / weights.sum(), comparison.outcomes["mean"])
    np.testing.assert_allclose(weights.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("time", "status", "is_censored"),
    [
        ("futime", "status", True),
        ("OS_MONTHS", "OS_STATUS", True),
        ("agedem", "dem", True),
        ("days_to_relapse", "relapse", True),
        ("years", "died", True),
        ("sick_days", "died", False),
        ("reaction_time", "smoker", False),
    ],
)
def test_a_censored_time_outcome_raises(separated, time, status, is_censored):
    table = pd.DataFrame(
        {time: np.arange(120.0) % 17, status: np.arange(120) % 2}, get_variables(separated).index
    )
    with pytest.raises(lc.InputError, match=r"lc\.survival") if is_censored else nullcontext():
        assert len(lc.compare_clusters(separated, outcomes=table).outcomes) == 9
