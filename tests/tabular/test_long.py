import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import longclust as lc

nan = np.nan


def read_long(frame, **options):
    return lc.from_long(pd.DataFrame(frame), **{"subject": "id", "time": "t", **options})


@pytest.fixture
def study():
    return pd.DataFrame(
        {
            "id": ["7", "7", "007", "007", "A-1"],
            "t": [0, 2, 2, 0, 0],
            "arm": ["a", "a", None, "b", "a"],
            "age": [30, 30, 41, 41, 52],
            "y": [1, 2, 4, 3, None],
        }
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame[::-1][frame.columns[::-1]],
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype("category"),
        lambda frame: frame.astype(object),
        lambda frame: frame.set_index(["id", "t"]),
        lambda frame: frame.set_index("id", drop=False),
    ],
)
def test_ids_covariates_and_empty_subjects_are_preserved(study, convert):
    frame = convert(study)
    original = frame.copy()
    data = read_long(frame)
    assert data["subject"].values.tolist() == ["007", "7", "A-1"]
    assert_array_equal(data[..., 0], [[3, 4], [1, 2], [nan, nan]])
    assert data["arm"].values.tolist() == ["b", "a", "a"]
    assert data["age"].values.tolist() == [41, 30, 52]
    assert (data.attrs["subject_name"], data.attrs["time_name"]) == ("id", "t")
    pd.testing.assert_frame_equal(frame, original)


def test_several_candidate_columns_require_variables(study):
    study["dose"] = ["1", "2", "1", "lots", "1"]
    with pytest.raises(lc.InputError, match=r"y, dose.*variables="):
        read_long(study)


def test_covariate_does_not_replace_an_unparsable_measurement(study):
    assert read_long(study.assign(y=["1 kg", "2 kg", "4 kg", "3 kg", ""])).sum() == 10
    with pytest.raises(lc.InputError, match="'1 kg' in column 'y'"):
        read_long(study.assign(y=["1 kg", "2 lb", "4 kg", "3 kg", ""]))
    with pytest.raises(lc.InputError, match="No numeric column varies"):
        read_long(study.assign(y=["low", "high", "low", "low", "low"]))


def test_missing_value_does_not_affect_other_variables():
    data = read_long({"id": 1, "t": [0, 1], "a": [1, nan], "b": [3, 4]}, variables=["b", "a"])
    assert_array_equal(data[0], [[3, 1], [4, nan]])


@pytest.mark.parametrize(("rule", "value"), [("mean", 4), ("first", 2), ("last", 6)])
def test_repeats_are_aggregated_by_rule(rule, value):
    frame = {"id": "p", "t": [0, 1, 1, 1], "y": [1, 2, 6, nan], "side": list("LLRR")}
    with pytest.raises(lc.InputError, match=r"subject p at t 1 \(rows 1, 2\).*'side'.*repeats="):
        read_long(frame)
    data = read_long(frame, repeats=rule)
    assert data.values.ravel().tolist() == [1, value]
    assert f"1 visit(s) had more than one value, and the {rule}" in data.attrs["notes"]
    assert read_long(frame, where={"side": "l"}).values.ravel().tolist() == [1, 2]


def test_averaging_does_not_hide_a_missing_code():
    frame = {"id": 1, "t": np.repeat(range(6), 2), "y": [1, 2, 3, 4, 5, 6, 7, 8, 9, 999, 9, 999]}
    with pytest.raises(lc.InputError, match=r"missing=\[999\]"):
        read_long(frame, repeats="mean")
    assert read_long(frame, repeats="mean", missing=999).max() == 9
    assert read_long(frame, repeats="mean", keep_codes=True).max() == 504


def test_missing_codes_do_not_apply_to_ids_or_regular_times():
    data = read_long({"id": 99, "t": [98, 99, 100], "y": [1, 2, 99]}, missing=["99"])
    assert_array_equal(data.sel(subject=99, time=[98, 99, 100]).values.ravel(), [1, 2, nan])


def test_variables_are_read_from_the_name_column():
    frame = {
        "id": 1,
        "t": [0, 0, 1, 1, 5],
        "test": ["SBP", "DBP", "SBP", "DBP", "HIV"],
        "result": ["120", "80", "125", "85", "negative"],
    }
    for options in ({}, {"names_from": "test", "values_from": "result"}):
        assert_array_equal(
            read_long(frame, variables=["SBP", "DBP"], **options)[0], [[120, 80], [125, 85]]
        )
    with pytest.raises(lc.InputError, match="holds SBP, DBP, HIV"):
        read_long(frame, names_from="test")
    with pytest.raises(lc.InputError, match="takes one column; got result, repeat"):
        read_long(frame | {"repeat": 1}, names_from="test", values_from=["result", "repeat"])


def test_rows_with_no_time_are_counted_and_their_subjects_kept():
    data = read_long({"id": [1] * 9 + [2], "t": [*range(9), nan], "y": range(10)})
    assert data.shape == (2, 9, 1)
    assert "1 measured visit(s) have no time" in data.attrs["notes"]


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({"y": [1, "oops", 3, 4, 5]}, {}, r"'oops' in column 'y', row 1.*missing=\['oops'\]"),
        ({"y": [1, np.inf, 3, 4, 5]}, {}, r"subject 7 at time 2 is infinite.*missing="),
        ({"y": ["1,5", "2.5", "3", "4", "5"]}, {}, "points and commas are mixed"),
        ({"y": nan}, {"variables": "y"}, "no values of y"),
        ({"id": ["7", None, "8", None, "9"]}, {"variables": "y"}, r"'id' is blank.*1, 3"),
        ({"t": [0, None, None, 0, 0]}, {}, "'t' is blank"),
        ({}, {"variables": "agee"}, "Did you mean 'age'"),
        ({}, {"variables": ["y", "t"]}, "time column"),
        ({}, {"where": {"arm": "c"}}, "holds: a, b"),
        ({}, {"repeats": "median"}, "repeats='median'"),
    ],
)
def test_invalid_input_is_rejected(study, overrides, options, message):
    with pytest.raises(lc.InputError, match=message):
        read_long(study.assign(**overrides), **options)


def test_infinite_values_can_be_declared_missing(study):
    assert (
        read_long(
            study.assign(y=[1, np.inf, -np.inf, 4, 5]), missing=["inf", "-inf"], variables="y"
        ).count()
        == 3
    )


def test_irregular_array_size_depends_on_visit_count():
    n_subjects, rng = 30_000, np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.repeat(range(n_subjects), 3), "t": rng.random(3 * n_subjects)})
    frame["y"] = frame["t"] * 2
    data = read_long(frame)
    assert data.shape == (n_subjects, 3, 1)
    assert_array_equal(data["observed_at"], np.sort(frame["t"].to_numpy().reshape(n_subjects, 3)))
    assert_array_equal(data[..., 0], data["observed_at"] * 2)
    assert "own visit times" in data.attrs["notes"]
    with pytest.raises(lc.InputError, match=r"limit.*schedule='own'"):
        read_long(frame, schedule="common")


def test_heavy_dropout_is_still_a_common_schedule():
    frame = lc.to_long(lc.simulate(dropout=0.35)).dropna()
    assert "observed_at" not in lc.from_long(frame, subject="subject", time="time").coords
    irregular = lc.from_long(frame, subject="subject", time="time", schedule="own")
    assert irregular["observed_at"].count() == len(frame)


def test_covariate_dropped_for_a_typo_is_noted():
    frame = pd.DataFrame({"id": np.repeat(range(20), 2), "t": [0, 1] * 20, "sex": "F", "y": 1.5})
    frame.loc[7, "sex"] = "f"
    data = lc.from_long(frame, subject="id", time="t", variables="y")
    assert "'sex' is not a covariate, as it changes within subject 3." in data.attrs["notes"]
