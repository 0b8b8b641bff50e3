"""New data are matched to a model by label, through every interface."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import longclust as lc
from longclust.cli import main

ANSWERS = ["none", "mild", "moderate", "severe"]
VISITS = ["pre", "mid", "post"]
MODEL_OPTIONS = {"means": "polynomial", "degree": 0, "correlation": "independence", "n_init": 2}
UNSEEN_VALUE_REASON = "a value or category that the fit never saw"


def read_visits(table, **options):
    return lc.from_long(table, subject="id", time="visit", **{"variables": "pain"} | options)


@pytest.fixture(scope="module")
def table():
    """Subjects 0 to 39 answer none or mild, and subjects 40 to 69 moderate or severe."""
    rng = np.random.default_rng(0)
    ids = np.arange(70).repeat(3)
    is_severe = ids >= 40
    return pd.DataFrame(
        {
            "id": ids,
            "visit": VISITS * 70,
            "pain": np.take(ANSWERS, 2 * is_severe + rng.integers(2, size=210)),
            "score": rng.normal(size=210) + np.tile([0, 8, 0], 70) * np.where(is_severe, 1, -1),
            "site": rng.choice(["North", "South"], 70)[ids],
            "age": rng.normal(60, 8, 70).round()[ids],
            "years": (3 + rng.exponential(4, 70))[ids],
            "dead": (rng.random(70) < 0.7)[ids].astype(int),
        }
    )


@pytest.fixture(scope="module")
def ordinal_result(table):
    data = read_visits(table, categories=ANSWERS)
    return lc.cluster(data, 2, predictors=["site", "age"], **MODEL_OPTIONS)


@pytest.fixture(scope="module")
def score_result(table):
    return lc.cluster(read_visits(table, variables="score"), 2, method="kmeans")


@settings(derandomize=True, deadline=None, max_examples=8)
@given(order=st.permutations(ANSWERS))
def test_the_order_of_the_new_categories_is_irrelevant(order, table, ordinal_result):
    predicted = ordinal_result.predict(read_visits(table, categories=order))
    assert_allclose(predicted["probabilities"], ordinal_result.probabilities)


def test_a_cohort_with_two_of_the_answers_is_matched_by_label(table, ordinal_result):
    cohort = table[table["id"] >= 40]
    for new_data in (cohort, cohort.assign(pain=cohort["pain"].str.upper())):
        assert_array_equal(ordinal_result.to_dataframe(read_visits(new_data))["cluster"], 1)
    lazy = read_visits(cohort).chunk(subject=7)
    assert_array_equal(ordinal_result.predict(lazy)["labels"], 1)


def test_exported_codes_are_accepted_and_other_numbers_raise(table, ordinal_result):
    codes = table["pain"].map(ANSWERS.index)
    predicted = ordinal_result.predict(read_visits(table.assign(pain=codes)))
    assert_array_equal(predicted["labels"], ordinal_result.labels)
    with pytest.raises(lc.InputError, match="numbers 1, 2, 3, 4, and was fitted to the answers"):
        ordinal_result.predict(read_visits(table.assign(pain=codes + 1)))


def test_numbered_categories_are_matched_by_number_and_not_by_code(table):
    table = table.assign(pain=table["pain"].map(ANSWERS.index) + 1)
    result = lc.cluster(read_visits(table, categories=[1, 2, 3, 4]), 2, **MODEL_OPTIONS)
    assert_allclose(result.predict(read_visits(table))["probabilities"], result.probabilities)


def test_names_and_levels_match_without_regard_to_case(table, ordinal_result):
    new_data = table.assign(site=table["site"].str.lower()).rename(columns=str.upper)
    data = lc.from_long(new_data, subject="ID", time="VISIT", variables="PAIN", categories=ANSWERS)
    assert_allclose(ordinal_result.predict(data)["probabilities"], ordinal_result.probabilities)


@pytest.mark.parametrize(("name", "value"), [("pain", "extreme"), ("site", "East")])
def test_only_the_subject_with_an_unseen_label_is_unassigned(name, value, table, ordinal_result):
    new_data = table.copy()
    new_data.loc[new_data["id"] == 5, name] = value
    predicted = ordinal_result.to_dataframe(read_visits(new_data, categories=[*ANSWERS, "extreme"]))
    assert predicted["reason"][predicted["reason"] != ""].to_dict() == {5: UNSEEN_VALUE_REASON}
    assert_array_equal(
        predicted["cluster"], np.where(predicted.index == 5, -1, ordinal_result.labels)
    )


def test_an_unseen_score_leaves_its_subject_unassigned(table):
    data = read_visits(table.assign(pain=table["pain"].map(ANSWERS.index)))
    result = lc.cluster(data, 2, family="ordinal", **MODEL_OPTIONS)
    new_data = data.copy()
    new_data[3, 1] = 4
    for cohort in (new_data, new_data.chunk(subject=9)):
        reasons = result.to_dataframe(cohort)["reason"]
        assert reasons[reasons != ""].to_dict() == {3: UNSEEN_VALUE_REASON}


def test_a_missing_code_in_one_new_subjects_covariate_raises(table, ordinal_result):
    patient = table[table["id"] == 0].assign(age=-99)
    with pytest.raises(lc.InputError, match=r"age has 1 value\(s\) of -99"):
        ordinal_result.predict(read_visits(patient, categories=ANSWERS))


def test_visits_are_matched_by_name(table, score_result):
    complete = read_visits(table, variables="score")
    partial = read_visits(table[table["visit"] != "mid"], variables="score")
    assert partial["time"].values.tolist() == [0, 1]
    expected = score_result.predict(complete.where(complete["visit"] != "mid"))
    assert_allclose(score_result.predict(partial)["probabilities"], expected["probabilities"])
    fit = score_result.correlation
    assert_allclose(
        lc.mahalanobis_transform(partial, fit),
        lc.mahalanobis_transform(complete.isel(time=[0, 2]), fit),
    )
    with pytest.raises(lc.InputError, match="no visit named follow-up"):
        score_result.predict(read_visits(table.replace("post", "follow-up"), variables="score"))


@pytest.mark.parametrize(
    ("columns", "are_columns_listed"),
    [(["y_6m", "y_1y", "y_2y"], False), (["first", "other", "z"], True)],
)
def test_wide_columns_are_matched_by_name(columns, are_columns_listed, table):
    wide = pd.DataFrame(table["score"].to_numpy().reshape(70, 3), columns=columns)

    def read_columns(names):
        return lc.from_wide(wide[names], variables={"y": names} if are_columns_listed else None)

    result = lc.cluster(read_columns(columns), 2, method="kmeans")
    expected = result.predict(result.data.isel(time=[1, 2]))["probabilities"]
    assert_allclose(result.predict(read_columns(columns[1:]))["probabilities"], expected)


def test_risk_and_the_command_line_use_the_same_matching(table, ordinal_result, tmp_path):
    survival = lc.survival(ordinal_result, lc.Event("years", "dead", adjust="site"))
    cohort = table[(table["id"] >= 40) & (table["visit"] != "mid")].copy()
    cohort.loc[cohort["id"] == 41, "site"] = "East"
    risk = survival.risk(read_visits(cohort), 6)["risk"]
    expected = survival.risk(ordinal_result.data.isel(subject=slice(40, None), time=[0, 2]), 6)
    assert_allclose(risk, expected["risk"].mask(expected.index == 41))

    lc.save(ordinal_result, tmp_path / "result.nc")
    cohort.loc[cohort["id"] == 42, "pain"] = "extreme"
    cohort.to_csv(tmp_path / "new.csv", index=False)
    paths = [str(tmp_path / name) for name in ("result.nc", "new.csv", "out.csv")]
    arguments = ["predict", *paths[:2], "--subject", "id", "--time", "visit", "--out", paths[2]]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert pd.read_csv(paths[2])["cluster"].tolist() == [1, -1, -1] + [1] * 27


def test_a_table_is_read_with_the_models_categories(table, ordinal_result):
    for frame in (table, table.rename(columns={"id": "subject", "visit": "time"})):
        assert_array_equal(ordinal_result.predict(frame)["labels"], ordinal_result.labels)
