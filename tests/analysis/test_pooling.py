"""`cluster_imputations`, against Rubin's formulas and separate fits of the copies."""

from itertools import repeat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import longclust as lc
from longclust.analysis.pooling.rubin import pool_covariances, pool_estimates

MODEL = {"means": "polynomial", "degree": 1, "correlation": "independence", "n_init": 2}
GROUPS = np.arange(81) % 2


@pytest.fixture(scope="module")
def copies():
    """The last copy moves four subjects, which reverses the order of the clusters' sizes."""
    rng = np.random.default_rng(0)
    values = 5.0 * GROUPS[:, None] + rng.normal(size=(3, 81, 4))[[0, 0, 0]]
    values[2, :8:2] += 5
    ages = np.where(np.arange(81) < 25, rng.normal(size=(3, 81)), GROUPS + rng.normal(size=81))
    return [
        lc.as_trajectories(y).assign_coords(age=("subject", age))
        for y, age in zip(values, ages, strict=True)
    ]


@pytest.fixture(scope="module")
def pooled(copies):
    return lc.cluster_imputations(copies, range(1, 3), predictors="age", **MODEL)


def test_each_result_is_the_fit_of_its_copy(copies, pooled):
    separate = lc.cluster(copies[2], 2, predictors="age", **MODEL)
    matched = pooled.results[2]
    assert matched.criteria.loc[2, "bic"] == pytest.approx(
        separate.criteria.loc[2, "bic"], abs=0.01
    )
    assert (matched.labels == 1 - separate.labels).all()
    assert_allclose(matched.means, separate.means[::-1], atol=1e-3)
    errors = [x.by_cluster("standard_errors").values for x in (matched, separate)]
    assert_allclose(errors[0], errors[1][::-1], rtol=1e-2)
    assert pooled.recommended_ks.to_dict() == {1: 2, 2: 2, 3: 2}


def test_parameters_follow_rubins_rules(pooled):
    estimates, errors = (
        np.array([x.parameters[name] for x in pooled.results])
        for name in ("estimate", "standard_error")
    )
    table = pooled.parameters
    assert_allclose(table["estimate"], estimates.mean(axis=0))
    total = (errors**2).mean(axis=0) + 4 / 3 * estimates.var(axis=0, ddof=1)
    assert_allclose(table["standard_error"] ** 2, total)

    row = table.query("part == 'share'").index[0]
    shares = estimates[:, row]
    within = np.mean((errors[:, row] / shares / (1 - shares)) ** 2)
    ratio = 4 / 3 * special.logit(shares).var(ddof=1) / within
    complete_df = 81 - 7
    observed_df = complete_df * (complete_df + 1) / (complete_df + 3) / (1 + ratio)
    df = 1 / (1 / (2 * (1 + 1 / ratio) ** 2) + 1 / observed_df)
    ends = stats.t.interval(0.95, df, special.logit(shares).mean(), np.sqrt(within * (1 + ratio)))
    expected = [*special.expit(ends), df, (ratio + 2 / (df + 3)) / (ratio + 1)]
    assert table.loc[row, ["low", "high", "df", "missing_information"]].tolist() == pytest.approx(
        expected
    )


def test_contrasts_follow_the_pooled_covariance(pooled):
    table = pooled.parameters
    assert_allclose(np.diag(pooled.parameter_covariance), table["standard_error"] ** 2, rtol=1e-6)
    rows = table.query("part == 'membership'").index
    names = ["estimate", "standard_error", "low", "high", "p"]
    single = pooled.test_contrast({rows[1]: 1})
    assert single[names].tolist() == pytest.approx(table.loc[rows[1], names].tolist())

    estimates = np.array([x.parameters["estimate"][rows] for x in pooled.results])
    within = np.mean([x.parameter_covariance.loc[rows, rows] for x in pooled.results], axis=0)
    increase = 4 / 3 * np.trace(np.linalg.solve(within, np.cov(estimates.T))) / 2
    mean = estimates.mean(axis=0)
    joint = pooled.test_contrast(np.eye(len(table))[rows])
    assert joint["statistic"] == pytest.approx(
        mean @ np.linalg.solve(within, mean) / (1 + increase)
    )
    assert joint["p"] == pytest.approx(
        stats.f.sf(joint["statistic"] / 2, 2, joint["denominator_df"])
    )


def test_agreement_counts_the_copies_with_the_pooled_label(pooled):
    assert pooled.labels.values.tolist() == GROUPS.tolist()
    assert pooled.sizes.values.tolist() == [41, 40]
    table = pooled.rename({0: "low", 1: "high"}).to_dataframe()
    assert table.query("agreement < 1")["agreement"].to_dict() == dict.fromkeys([0, 2, 4, 6], 2 / 3)
    assert table.loc[0, "cluster"] == "low"
    assert table.loc[0, "probability_high"] == pytest.approx(1 / 3, abs=1e-3)
    for text in ("k = 2 in 3", "77 subjects (95.1%)", "age (25)", "measurements of 4 subject(s)"):
        assert text in repr(pooled)


def test_reordering_moves_every_copy(pooled):
    reordered = pooled.reorder([1, 0])
    assert (reordered.labels == 1 - pooled.labels).all()
    errors = [x.results[1].by_cluster("standard_errors").values for x in (reordered, pooled)]
    assert_allclose(errors[0], errors[1][::-1])
    effects = [x.parameters.query("term == 'age'")["estimate"].item() for x in (reordered, pooled)]
    assert effects[0] == pytest.approx(-effects[1])


def test_a_continued_search_reaches_the_maxima_of_a_fresh_one(copies):
    rng = np.random.default_rng(2)
    follow_up = {"end": 3 + rng.exponential(2 + GROUPS), "dead": rng.random(81) < 0.7}
    data_sets = [
        x.assign_coords({name: ("subject", column) for name, column in follow_up.items()})
        for x in copies[:2]
    ]
    options = MODEL | {"adjust": "age", "event": lc.Event("end", "dead", adjust="age")}
    continued = lc.cluster_imputations(data_sets, [1, 2], **options).results[1].select(1)
    fresh = lc.cluster(data_sets[1], 1, **options)
    assert_allclose(continued.parameters["estimate"], fresh.parameters["estimate"], atol=0.01)


def test_copies_that_choose_different_models_end_with_one(copies):
    intercepts = np.random.default_rng(1).normal(size=(81, 1, 1))
    data_sets = [copies[0].copy(data=copies[0].values + x * intercepts) for x in (0, 1, 1.01)]
    pooled = lc.cluster_imputations(data_sets, [1, 2], predictors="age", continuum=0, n_init=2)
    assert len({x.specification for x in pooled.results}) == 1
    assert "2 of 3 imputations chose the model" in " ".join(pooled.notes)
    assert pooled.parameters["estimate"].notna().all()


def test_the_groups_of_a_dual_model_are_matched(copies):
    other = 5.0 * (np.arange(81) < 30)[:, None] + np.random.default_rng(1).normal(size=(81, 4))
    data_sets = [np.dstack([x.values, other]) for x in copies[1:]]
    pooled = lc.cluster_imputations(data_sets, {"y1": 2, "y2": 2}, **MODEL)
    assert pooled.results[0].groups.equals(pooled.results[1].groups)
    intercepts = pooled.parameters.query("term == 'intercept'")["estimate"]
    assert_allclose(intercepts, [0, 5, 0, 5], atol=0.5)


def test_invalid_copies_are_refused(copies):
    first, second, _ = copies
    for data_sets, message in [
        ([first], "2 to 200 imputations; got 1"),
        (repeat(first), "2 to 200 imputations; got more"),
        (first, "must be a list"),
        ([first, second[1:]], "same subjects, but only one has 0"),
        ([first, second[:, 1:]], "same times"),
        (
            [first, second.assign_coords(age=("subject", np.array(["a", "b"])[GROUPS]))],
            "categories",
        ),
        ([first, second.drop_vars("age")], "In imputation 2: The data have no column 'age'"),
    ]:
        with pytest.raises(lc.InputError, match=message):
            lc.cluster_imputations(data_sets, 1, predictors="age", **MODEL)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 30), st.floats(0, 10), st.integers(1, 10_000))
def test_pooling_never_gains_precision(imputation_count, spread, complete_df):
    rng = np.random.default_rng(imputation_count)
    estimates = spread * rng.normal(size=(imputation_count, 3))
    errors = rng.uniform(0.5, 2, estimates.shape)
    pooled = pool_estimates(estimates, errors, complete_df)
    assert (pooled.errors >= errors.mean(axis=0)).all()
    assert ((pooled.df > 0) & (pooled.df < complete_df)).all()
    assert ((pooled.missing_information > 0) & (pooled.missing_information < 1)).all()
    covariance = pool_covariances(estimates, errors[..., None] ** 2 * np.eye(3))
    assert_allclose(np.diag(covariance), pooled.errors**2)
