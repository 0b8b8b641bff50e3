import datetime

import numpy as np
import pandas as pd
import pytest

import longclust as lc

DAYS_PER_MONTH = 365.25 / 12


def read_long(times, subjects=1, **options):
    frame = pd.DataFrame({"id": subjects, "t": times, "y": np.arange(len(times))})
    return lc.from_long(frame, subject="id", time="t", **options)


def format_dates(data):
    return data["time"].values.astype("M8[D]").astype(str).tolist()


@pytest.mark.parametrize(
    ("names", "times"),
    [
        (["Baseline", "Week 2", "Week 10"], [0, 2, 10]),
        (["BL", "wk2", "Month 12"], [0, 2, 12 * DAYS_PER_MONTH / 7]),
        (["0", "6m", "1y"], [0, 6, 12]),
        (["Day -7", "Day 1", "Week 2"], [-7, 1, 14]),
        (["Day-7", "Day0", "Day7"], [-7, 0, 7]),
        (["week-1", "week-2", "week-10"], [1, 2, 10]),
        (["30m", "1h", "1.5 h"], [30, 60, 90]),
        (["pre", "post"], [0, 1]),
        (["Pre-test", "mid", "POST", "Follow-up"], [0, 1, 2, 3]),
        (["pre1", "pre2", "post1", "post2"], [0, 1, 2, 3]),
        (["V1", "V2", "V10"], [1, 2, 10]),
        (["baseline", "FU3", "FU12"], [0, 3, 12]),
        (["Visit 1 (Baseline)", "Visit 2 (Week 4)", "Visit 3 (Week 12)"], [0, 4, 12]),
        (["baseline_arm_1", "3_months_arm_1", "month_12_arm_2"], [0, 3, 12]),
        (["Screening", "Baseline", "Week 4", "Week 12", "Follow-up"], [-4, 0, 4, 12, 20]),
        (["pre", "post", "6-month follow-up"], [0, 3, 6]),
        (["2 weeks before", "Day 0", "6 weeks post-op"], [-14, 0, 42]),
        (["Baseline", "3", "12"], [0, 3, 12]),
        (["0:30", "1:00", "10:15"], [0.5, 1, 10.25]),
        (["1st", "2nd", "3rd"], [1, 2, 3]),
        (["2010-11", "2011-12", "2012-13"], [2010, 2011, 2012]),
        (["Grade 3", "Grade 5", "Grade 11"], [3, 5, 11]),
    ],
)
def test_visit_names_are_parsed(names, times):
    data = read_long(names[::-1])
    assert data["visit"].values.tolist() == names
    assert data["time"].values == pytest.approx(times)
    assert data.values.ravel().tolist() == list(range(len(names)))[::-1]


def test_spellings_of_a_visit_are_one_visit():
    data = read_long(
        ["Week 2", "baseline", "week_02", "BASELINE ", "WEEK2", "BL"], [1, 1, 2, 2, 3, 3]
    )
    assert data["time"].values.tolist() == [0, 2]


@pytest.mark.parametrize(
    "names",
    [
        ["spring", "autumn"],
        ["1", "2", "unscheduled"],
        ["Week 4", "End of treatment", "Week 24"],
        ["Cycle 1 Day 1", "Cycle 1 Day 8", "Cycle 2 Day 1"],
        ["Cycle 1 Day 1", "Cycle 2 Day 15", "Cycle 3 Day 8"],
        ["Visit 1", "Week 2"],
        ["Nov", "Dec", "Jan"],
        ["A1", "A2", "B1"],
        ["Jan 5", "Feb 2", "Mar 1"],
    ],
)
def test_names_with_no_evident_order_need_time_order(names):
    with pytest.raises(lc.InputError, match="time_order="):
        read_long(names)
    assert read_long(names, time_order=names[::-1])["visit"].values.tolist() == names[::-1]
    spacing = [t**2 for t in range(len(names))]
    data = read_long(names, time_order=dict(zip(names, spacing, strict=True)))
    assert data["time"].values.tolist() == spacing


def test_month_names_become_numbers():
    assert read_long(["March", "April", "June"])["time"].values.tolist() == [3, 4, 6]


def test_time_order_must_be_complete():
    with pytest.raises(lc.InputError, match="does not list these visits: c"):
        read_long(["a", "b", "c"], time_order=["a", "b"])


def test_ordered_categories_give_the_order():
    seasons = pd.Categorical(["autumn", "spring"], ["spring", "autumn"], ordered=True)
    assert read_long(seasons)["visit"].values.tolist() == ["spring", "autumn"]


@pytest.mark.parametrize(
    "date_format",
    [
        *["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y"],
        *["%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%MZ"],
        *["%d%b%Y:%H:%M:%S", "%a, %d %b %Y"],
    ],
)
def test_date_formats_are_parsed(date_format):
    dates = ["2023-12-01", "2024-01-02", "2024-02-13"]
    assert format_dates(read_long(pd.to_datetime(dates).strftime(date_format))) == dates


@pytest.mark.parametrize("date_format", ["%Y-%m", "%b %Y", "%b-%y", "%m/%Y", "%YM%m", "%Y%m"])
def test_month_formats_are_parsed(date_format):
    dates = ["2023-12-01", "2024-01-01", "2024-10-01"]
    assert format_dates(read_long(pd.to_datetime(dates).strftime(date_format))) == dates


def test_iso_weeks_are_parsed():
    assert format_dates(read_long(["2021-W01", "2020-W53"])) == ["2020-12-28", "2021-01-04"]


def test_events_with_no_measurement_are_not_visits():
    frame = pd.DataFrame({"id": 1, "t": ["consent", "baseline", "week 4"], "y": [None, 1, 2]})
    assert lc.from_long(frame, subject="id", time="t")["time"].values.tolist() == [0, 4]


def test_date_types_are_converted():
    dates = pd.to_datetime(["2024-01-01", "2024-04-01"])
    variants = [
        dates.tz_localize("Europe/Paris"),
        dates.date,
        dates.to_period("Q"),
        ["2024Q1", "2024Q2"],
    ]
    for times in [*variants, [datetime.datetime(2024, 1, 1), "1 Apr 2024"]]:
        assert format_dates(read_long(times)) == ["2024-01-01", "2024-04-01"]
    assert read_long(pd.to_timedelta([2, 1], "h"))["time"].values[0] == np.timedelta64(1, "h")


def test_ambiguous_dates_need_dayfirst():
    dates = ["01/02/2024", "03/04/2024"]
    with pytest.raises(lc.InputError, match=r"'01/02/2024' is ambiguous.*dayfirst"):
        read_long(dates)
    assert format_dates(read_long(dates, dayfirst=True)) == ["2024-02-01", "2024-04-03"]
    assert format_dates(read_long(dates, dayfirst=False)) == ["2024-01-02", "2024-03-04"]


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["2024-01-05", "2024-02-30"], "'2024-02-30' is not a date"),
        (["13/01/2024", "01/14/2024"], "not a date like the others"),
        (["2024-01-05", "2024-02-05", "soon"], "'soon'"),
        ([datetime.datetime(2024, 5, 1), "19/01/2024"], "swapped day and month"),
    ],
)
def test_invalid_dates_are_rejected(dates, message):
    with pytest.raises(lc.InputError, match=message):
        read_long(dates)


@pytest.mark.parametrize(
    "noisy_time", [0.1 + 0.2, float(np.float32(0.3)), 0.3001], ids=["sum", "single", "typed"]
)
def test_rounding_does_not_split_a_visit(noisy_time):
    data = read_long([0, 0.3, 1, 0, 0.3, 1, 0, noisy_time, 1], np.repeat([1, 2, 3], 3))
    assert data["time"].values.tolist() == [0, 0.3, 1]


def test_close_times_of_one_subject_are_not_merged():
    assert read_long([0, 0.001, 1, 1000] * 2, np.repeat([1, 2], 4)).shape == (2, 4, 1)


@pytest.mark.parametrize(
    "second_subject_times",
    [
        ["2024-01-01 00:00:02", "2024-01-07 23:59:59"],
        ["2024-01-01 09:15:00", "2024-01-08 16:40:00"],
    ],
)
def test_times_of_day_do_not_split_a_visit(second_subject_times):
    data = read_long(["2024-01-01", "2024-01-08", *second_subject_times], [1, 1, 2, 2])
    assert data["time"].values.tolist() == list(pd.to_datetime(["2024-01-01", "2024-01-08"]))


def test_time_since_first_visit():
    dates = ["2024-01-01 09:00", "2024-01-15 11:00", "2024-03-09 15:00", "2024-03-23 08:00"]
    assert "since_first" in read_long(dates, [1, 1, 2, 2]).attrs["notes"]
    assert read_long(dates, [1, 1, 2, 2], since_first=True)["time"].values.tolist() == [0, 14]


def test_a_missing_code_among_the_times():
    times = [*range(10), 999]
    with pytest.raises(lc.InputError, match=r"missing=\[999\]"):
        read_long(times)
    assert read_long(times, missing=[999])["time"].values.tolist() == times[:-1]


def read_date_column(times, **options):
    frame = pd.DataFrame({"id": 1, "date": times, "y": range(len(times))})
    return lc.from_long(frame, subject="id", time="date", **options)


@pytest.mark.parametrize(
    ("names", "times"),
    [
        (["Baseline (Day 0)", "Week 4 (Day 28)"], [0, 28]),
        (["Month 6", "Month 12 (Year 1)"], [6, 12]),
        (["Week 1 Day 7", "Week 4 Day 28"], [7, 28]),
        (["Week 1 Day 1", "Week 2 Day 1"], [8, 15]),
        (["Week 4 ± 3 days", "Week 8 (+/- 7 d)"], [4, 8]),
        (["18 mo", "2 yr", "2 yr 6 mo"], [18, 24, 30]),
        (["30 min", "1h", "1h30"], [30, 60, 90]),
        (["12:30 AM", "8 AM", "12 PM", "4:15 PM"], [0.5, 8, 12, 16.25]),
    ],
)
def test_names_with_two_durations_are_parsed(names, times):
    assert read_date_column(names)["time"].values.tolist() == times


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        ([2.2020, 10.2020, 1.2021], ["2020-02-01", "2020-10-01", "2021-01-01"]),
        ([2020.02, 2020.10, 2021.01], ["2020-02-01", "2020-10-01", "2021-01-01"]),
        ([15012024, 5032024], ["2024-01-15", "2024-03-05"]),
        ([150124, 50324], ["2024-01-15", "2024-03-05"]),
        (["15. 1. 2024", "5. 3. 2024"], ["2024-01-15", "2024-03-05"]),
        (["2024年1月15日", "2024年3月5日"], ["2024-01-15", "2024-03-05"]),
        (["15/06/20", "15/06/21"], ["2020-06-15", "2021-06-15"]),
    ],
)
def test_numeric_and_regional_dates_are_parsed(cells, dates):
    assert read_date_column(cells)["time"].dt.strftime("%Y-%m-%d").values.tolist() == dates


@pytest.mark.parametrize(
    "times", [[6.201, 7.199], [1998, 2000], [2020.1, 2021.1], [2020.25, 2020.5]]
)
def test_numbers_that_only_resemble_dates(times):
    assert read_date_column(times)["time"].values.tolist() == times


@pytest.mark.parametrize(
    ("times", "message", "option"),
    [
        (["24-01-15", "24-02-20"], "begin with its year", {"dayfirst": True}),
        (["2024-01-15", "2024-02-20", "1900-01-01"], "1900-01-01.*far", {"keep_codes": True}),
        (["23:00", "0:00"], "no evident order", {"time_order": ["23:00", "0:00"]}),
    ],
)
def test_ambiguous_times_require_an_option(times, message, option):
    with pytest.raises(lc.InputError, match=message):
        read_date_column(times)
    assert read_date_column(times, **option).size == len(times)


def test_a_listed_visit_may_be_spelled_another_way():
    order = {"Baseline": 0, "Week 2": 2, "Month 3": 13}
    data = read_date_column(["BL", "3 months"], time_order=order)
    assert data.dropna("time")["time"].values.tolist() == [0, 13]
    with pytest.raises(lc.InputError, match="does not list these visits: 6 months"):
        read_date_column(["BL", "6 months"], time_order=order)
