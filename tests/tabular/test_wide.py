import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

import longclust as lc
from longclust.data.array import format_time

HYPOTHESIS_SETTINGS = settings(derandomize=True, deadline=None, max_examples=60)


def read_wide(headers, **options):
    """Read one subject whose values are the indices of `headers`, with the columns reversed."""
    frame = pd.DataFrame([[*range(len(headers)), "p"]], columns=[*headers, "id"])
    return lc.from_wide(frame.iloc[:, ::-1], **options)


@pytest.mark.parametrize(
    ("headers", "name", "times"),
    [
        ("wl1|wl2|wl10", "wl", "1 2 10"),
        ("y0|y2|y10", "y", "0 2 10"),
        ("y0|y0.5|y1", "y", "0 0.5 1"),
        ("y_0|y_0_5|y_1|y_1_5|y_2", "y", "0 0.5 1 1.5 2"),
        ("y_0_5|y_1_5|y_2_5", "y", "0.5 1.5 2.5"),
        ("y0|y0_25|y0_5|y1", "y", "0 0.25 0.5 1"),
        ("y0|y0p5|y1", "y", "0 0.5 1"),
        ("y.0|y.0.5|y.1|y.1.5", "y", "0 0.5 1 1.5"),
        ("cd4_0|cd4_0_5|cd4_1", "cd4", "0 0.5 1"),
        ("y_baseline|y_0_5h|y_2h", "y", "0 0.5 2"),
        ("week_0|week_1_5|week_3", "value", "0 1.5 3"),
        ("t0_bmi|t0_5_bmi|t1_bmi", "bmi", "0 0.5 1"),
        ("sf_36_0|sf_36_5", "sf_36", "0 5"),
        ("y00|y05|y10", "y", "0 5 10"),
        ("y-4|y0|y4", "y", "-4 0 4"),
        ("y-1|y-2|y-10", "y", "1 2 10"),
        ("pain_-2|pain_0.5|pain_3", "pain", "-2 0.5 3"),
        ("y.0m|y.6m|y.2y", "y", "0 6 24"),
        ("X2009|X2010", "value", "2009 2010"),
        ("1999 [YR1999]|2000 [YR2000]", "value", "1999 2000"),
        ("fev1.0|fev1.6|fev1.12", "fev1", "0 6 12"),
        ("phq9_baseline|phq9_wk2|phq9_wk12", "phq9", "0 2 12"),
        ("T1_sf36|T2_sf36", "sf36", "1 2"),
        ("r1bmi|r2bmi|r10bmi", "r_bmi", "1 2 10"),
        ("bmipre|bmipost", "bmi", "0 1"),
        ("pre_score|post_score|followup_score", "score", "0 1 2"),
        ("PainBaseline|PainWeek2", "Pain", "0 2"),
        ("Pain (week 2)|pain (Week 10)", "pain", "2 10"),
        ("Baseline|Week 2|Week 10", "value", "0 2 10"),
        ("BL|W2|W10", "value", "0 2 10"),
        ("D1|D3|W2", "value", "1 3 14"),
        ("Day -7|Day 0|Day 7", "value", "-7 0 7"),
        ("w_day-7|w_day0|w_day7", "w", "-7 0 7"),
        ("Initial weight|weight 1|weight 2", "weight", "0 1 2"),
        ("Weight [g] 4.03.2019|Weight [g] 20.03.2019", "Weight [g]", "2019-03-04 2019-03-20"),
        ("X1.22.20|X2.1.20", "value", "2020-01-22 2020-02-01"),
        ("1950-1955|1955-1960", "value", "1950 1955"),
        ("gdp 2019Q4|gdp 2020Q1", "gdp", "2019-10-01 2020-01-01"),
    ],
)
def test_headers_are_split_into_stem_and_time(headers, name, times):
    data = read_wide(headers.split("|"))
    assert data["variable"].item() == name
    assert " ".join(map(format_time, data["time"].values)) == times
    assert data.values.ravel().tolist() == list(range(data.size))


@pytest.mark.parametrize(
    ("headers", "names"),
    [
        ("cd4_1|cd8_1|cd4_2|cd8_2", "cd4 cd8"),
        ("cd4.1|cd8.1|cd4.2|cd8.2", "cd4 cd8"),
        ("cd4_0|cd8_0|cd4_5|cd8_5", "cd4 cd8"),
        ("a_0_5|b_0_5|a_1|b_1", "a b"),
        ("q_1_1|q_2_1|q_1_2|q_2_2", "q_1 q_2"),
        ("h1|w1|h2|w2", "h w"),
        ("x1|y1|x2|y2", "x y"),
        ("t3_1|t4_1|t3_2|t4_2", "t3 t4"),
        ("t1_q1|t1_q2|t2_q1|t2_q2", "q1 q2"),
        ("iso_60_week0|iso_120_week0|iso_60_week2|iso_120_week2", "iso_60 iso_120"),
    ],
)
def test_several_stems_require_variables(headers, names):
    with pytest.raises(lc.InputError, match=f"found: {', '.join(names.split()[::-1])}. Choose"):
        read_wide(headers.split("|"))
    assert_array_equal(read_wide(headers.split("|"), variables=names.split())[0], [[0, 1], [2, 3]])


def test_requested_stem_resolves_an_ambiguous_decimal():
    headers = ["y_0_0", "y_0_5", "y_1_0", "y_1_5"]
    assert read_wide(headers, variables="y")["time"].values.tolist() == [0, 0.5, 1, 1.5]
    assert read_wide(headers, variables="y_1")["time"].values.tolist() == [0, 5]


def test_stems_measured_at_different_visits():
    data = read_wide(["a1", "a2", "a3", "b1", "b3", "age"], variables=["a", "b"])
    assert_array_equal(data[0], [[0, 3], [1, np.nan], [2, 4]])
    assert data["age"].item() == 5


def test_a_column_that_names_no_time_is_reported_and_can_be_listed():
    headers = ["Initial weight", "weight 2024-01-05", "weight 2024-02-16"]
    assert "Initial weight" in read_wide(headers).attrs["notes"]
    data = read_wide(headers, variables={"weight": headers}, time_order={"a": 0, "b": 1, "c": 5})
    assert data.values.ravel().tolist() == [0, 1, 2]
    assert data["time"].values.tolist() == [0, 1, 5]


def test_time_order_makes_any_word_a_visit():
    data = read_wide(["y_spring", "y_late_autumn"], time_order=["spring", "late autumn"])
    assert data.values.ravel().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("headers", "options", "message"),
    [
        (["age", "dose"], {}, "time="),
        (["y1", "y01", "y2"], {}, "same time"),
        (["y_1", "y_1_2", "y_2"], {}, "'y_1_2' may or may not"),
        (["y_0_1", "y_0_2", "y_1", "y_2"], {"variables": "y"}, "'y_0_.' may or may not"),
        (["y_0_25", "y_0_5", "y_0_75"], {}, "may or may not"),
        (["y0", "y05", "y1", "y15"], {}, "'y05' may or may not"),
        (["y1", "y2"], {"variables": "z"}, "stems are: y"),
        (["y 01/02/2024", "y 03/04/2024"], {}, "dayfirst"),
    ],
)
def test_invalid_headers_are_rejected(headers, options, message):
    with pytest.raises(lc.InputError, match=message):
        read_wide(headers, **options)


def test_repeated_subjects_are_rejected():
    with pytest.raises(lc.InputError, match=r"subject 1 at time 1.*time="):
        lc.from_wide(pd.DataFrame({"id": [1, 1], "y1": [1, 2], "y2": [3, 4]}))


def test_the_index_names_subjects_when_no_column_does():
    frame = pd.DataFrame([[1, 2], [3, 4]], index=["b", "a"])
    assert lc.from_wide(frame).sel(subject="a").values.ravel().tolist() == [3, 4]
    assert lc.from_wide(frame.set_axis([9, 5])).sel(subject=5).values.ravel().tolist() == [3, 4]


@HYPOTHESIS_SETTINGS
@given(
    st.lists(
        st.sampled_from(["bmi", "cd4", "HbA1c", "sf 36", "x", "w", "leg.press"]),
        min_size=1,
        unique=True,
    ),
    st.lists(st.integers(0, 400), min_size=2, max_size=6, unique=True).map(sorted),
    st.sampled_from(
        [
            "{v}_{t}",
            "{v}.{t}",
            "{v} {t}",
            "{v}_t{t}",
            "{v} week {t}",
            "{v}.{t}m",
            "Day {t} {v}",
            "{v} ({t} wk)",
        ]
    ),
    st.randoms(use_true_random=False),
)
def test_any_stems_and_times_are_parsed_back(stems, times, template, random):
    headers = [template.format(v=stem, t=time) for time in times for stem in stems]
    frame = pd.DataFrame([range(len(headers))], columns=headers)
    data = lc.from_wide(frame[random.sample(headers, len(headers))], variables=stems)
    assert data["time"].values.tolist() == times
    assert data.values.ravel().tolist() == list(range(len(headers)))


@st.composite
def draw_trajectories(draw):
    ids = draw(
        st.lists(st.text("07Ab-é", min_size=1, max_size=3), min_size=1, max_size=5, unique=True)
    )
    times = np.array(draw(st.lists(st.integers(-5, 40), min_size=2, max_size=5, unique=True)))
    times = draw(
        st.sampled_from(
            [times, times / 4, np.datetime64("2020-03-01", "us") + times.astype("m8[D]")]
        )
    )
    shape = (len(ids), len(times), draw(st.integers(1, 3)))
    values = draw(arrays(float, shape, elements=st.just(np.nan) | st.floats(0, 50)))
    values[0, 0] = 1
    data = lc.as_trajectories(values, time=times)
    return lc.as_trajectories(data.assign_coords(subject=ids, age=("subject", range(len(ids)))))


@HYPOTHESIS_SETTINGS
@given(draw_trajectories())
def test_long_and_wide_round_trips_preserve_data(data):
    names = {"subject": "subject", "variables": list(data["variable"].values)}
    long_frame = lc.to_long(data).sample(frac=1, random_state=0)
    xr.testing.assert_equal(lc.from_long(long_frame, time="time", **names), data)
    xr.testing.assert_equal(lc.from_wide(lc.to_wide(data), **names), data)


def test_irregular_times_round_trip():
    times = [[0.5, 3, 4.25], [1, 2, np.nan], [np.nan] * 3, [0.1, 7, 9]]
    data = lc.as_trajectories(np.multiply(times, 2), time=times)
    assert len(lc.to_long(data)) == 9
    xr.testing.assert_equal(lc.as_trajectories(lc.to_long(data)), data)
    xr.testing.assert_equal(lc.from_wide(lc.to_wide(data), time="time"), data)
