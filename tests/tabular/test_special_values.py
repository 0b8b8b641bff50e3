"""Codes, limits and empty visits in a table's times and values."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import longclust as lc
from longclust.data.array import get_bounds


def make_table(times, subject_count=4):
    ids = np.repeat(range(subject_count), len(times))
    return pd.DataFrame({"id": ids, "t": list(times) * subject_count, "y": np.arange(len(ids)) / 2})


def read_long(frame, **options):
    return lc.from_long(frame, subject="id", time="t", variables="y", **options)


@pytest.mark.parametrize(
    ("schedule", "code"),
    [([0, 1, 2], code) for code in (99, 98, 88, 999, -99, -9)] + [([0, 12, 24, 36, 52], 99)],
)
def test_missing_code_among_times_is_rejected(schedule, code):
    frame = make_table([*schedule, code])
    with pytest.raises(lc.InputError, match=rf"missing=\[{code}\]"):
        read_long(frame)
    assert read_long(frame, missing=[code])["time"].values.tolist() == schedule
    assert code in read_long(frame, keep_codes=True)["time"]


@pytest.mark.parametrize("times", [range(0, 99, 14), [1, 29, 57, 99], [-7, 0, 7], range(70, 100)])
def test_regular_schedule_may_include_code_values(times):
    assert read_long(make_table(times))["time"].values.tolist() == list(times)


def test_missing_code_in_a_visit_name_is_rejected():
    long_frame = make_table([f"Visit {number}" for number in (1, 2, 3, 99)])
    wide_frame = pd.DataFrame(np.ones((4, 4)), columns=["y_1", "y_2", "y_3", "y_99"])
    for read_table in (partial(read_long, long_frame), partial(lc.from_wide, wide_frame)):
        with pytest.raises(lc.InputError, match=r"missing=\[99\]"):
            read_table()
        assert read_table(missing=[99])["time"].values.tolist() == [1, 2, 3]
    assert read_long(make_table(["Baseline", "Day 1", "Day 2", "Day 99"]))["time"][-1] == 99


def test_missing_code_in_wide_time_columns_is_rejected():
    frame = pd.DataFrame({"t1": [0] * 6, "t2": 2, "t3": [4, 4, 99] * 2, "y1": 1, "y2": 2, "y3": 3})
    with pytest.raises(lc.InputError, match=r"missing=\[99\]"):
        lc.from_wide(frame, time="t")
    assert lc.from_wide(frame, time="t", missing=[99]).count() == 16


@pytest.mark.parametrize("declared", ["End of Treatment", 99])
def test_a_declared_visit_is_excluded(declared):
    data = read_long(make_table(["Baseline", "Week 4", str(declared)]), missing=[declared])
    assert data["time"].values.tolist() == [0, 4]


def test_named_visit_without_values_is_kept():
    frame = make_table(["consent", "pre", "mid", "post"])
    frame.loc[frame["t"].isin(["consent", "mid"]), "y"] = np.nan
    order = ["pre", "mid", "post"]
    for data in (
        read_long(frame),
        read_long(frame, time_order=order),
        read_long(frame.dropna(), time_order=order),
        lc.from_wide(pd.DataFrame({"y_pre": [1, 2], "y_post": [3, 4]}), time_order=order),
    ):
        assert data["visit"].values.tolist() == order
        assert "No subject has a value at" in data.attrs["notes"]
    assert "excluded: consent" in read_long(frame).attrs["notes"]


@pytest.mark.parametrize(("scale", "unit"), [(1, "in seconds"), (1000, "in milliseconds")])
def test_unix_times_suggest_since_first(scale, unit):
    frame = make_table([0, 86_400, 172_800])
    frame["t"] = (frame["t"] + 1_700_000_000 + 1_000_003 * frame["id"]) * scale
    notes = read_long(frame).attrs["notes"]
    assert unit in notes and "since_first=True" in notes


@pytest.mark.parametrize(
    "template", ["{}., 2021", "{}, 2021", "2021, {}.", "{}. '21", "1st of {} 2021", "{}. 1, 2021"]
)
def test_months_with_punctuation(template):
    data = read_long(make_table([template.format(month) for month in ("Sept", "Jan", "Oct")]))
    assert data["time"].dt.strftime("%F").values.tolist() == [
        f"2021-{month}-01" for month in ("01", "09", "10")
    ]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [(x, (None, 10)) for x in ("10+", "10 or more", "10 and over", "More than 10", "10 plus")]
    + [(x, (2, None)) for x in ("less than 2", "Under 2", "2 or fewer", "up to 2")],
)
def test_censoring_phrases_require_bounds(cell, expected):
    frame = make_table([0, 1, 2], 1).assign(y=["3", "7", cell])
    with pytest.raises(lc.InputError) as error:
        read_long(frame)
    assert f"bounds={ {'y': expected} }" in str(error.value)
    data = read_long(frame, bounds=expected)
    assert data.values.ravel().tolist() == [3, 7, expected[0] or expected[1]]
    assert get_bounds(data) == {"y": expected}


@pytest.mark.parametrize("name", ["Week of study", "StudyDay", "Age (weeks)", "time_min"])
def test_times_in_the_first_column_require_transpose(name):
    frame = pd.DataFrame({name: [0, 2, 4], "R1": [5, 6, 7], "R2": [4, 6, 8], "R3": [3, 3, 3]})
    with pytest.raises(lc.InputError, match="transpose=True"):
        lc.from_wide(frame)
    data = lc.from_wide(frame, transpose=True)
    assert data["subject"].values.tolist() == ["R1", "R2", "R3"]
    assert data["time"].values.tolist() == [0, 2, 4]


@pytest.mark.parametrize("subject_count", [6, 60])
def test_a_mistyped_covariate_gets_a_note(subject_count):
    frame = make_table([0, 1, 2], subject_count).assign(age=54)
    frame.loc[7, "age"] = 45
    notes = read_long(frame).attrs["notes"]
    assert notes == "'age' is not a covariate, as it changes within subject 2."


def test_polars_128_bit_integers():
    columns = {"id": [2**70, 2**70 + 1], "t": [0, 0], "y": [-3, None]}
    data = read_long(pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.Int128)))
    assert data["subject"].values.tolist() == [str(2**70), str(2**70 + 1)]
    np.testing.assert_array_equal(data.values.ravel(), [-3, np.nan])
