"""Visit and column names that are only partly parsed must raise an error."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import longclust as lc


def read_long(names, column="t", **options):
    frame = pd.DataFrame({"id": 1, column: names, "y": range(len(names))})
    return lc.from_long(frame, subject="id", time=column, **options)


def read_wide(headers, **options):
    names = headers.split("|")
    return lc.from_wide(
        pd.DataFrame([["p", *range(len(names))]], columns=["id", *names]), **options
    )


@pytest.mark.parametrize(
    "names",
    [
        "20 weeks pregnant|2 weeks postnatal",
        "Week 4|Week 12|Follow-up week 2",
        "Treatment week 6|Washout week 1",
        "Run-in week 1|Run-in week 4|Week 2",
        "Run-in week 1|Run-in week 2|Week 4",
        "Week 8|2 weeks post-treatment",
        "Period 1 day 7|Period 2 day 1",
        "Cycle 1 Day 1|Cycle 2 Day 8",
        "Visit 1 day 3|Visit 2 day 1",
        "Visit 1 pre|Visit 1 post|Visit 2 pre|Visit 2 post",
        "pre1|post1|pre2|post2",
        "Baseline|Age 10|Age 12",
        "Baseline|2012|2014",
        "Baseline (year 1)|2-year follow-up|4-year follow-up",
        "Year 1 month 6|Month 12",
        "30 weeks|birth",
        "1|2|6 months",
        "Week 2 fasted|Week 2 fed",
        "Week 2 am|Week 2 pm",
        "Discharge|Day 2|Day 30",
        "8 weeks to birth date|2 weeks to birth date",
        "Pre-op day 7|Pre-op day 1",
        "pre2|pre1|post1|post2",
        "10m|45m|2d",
        "24h|3m",
        "Term 2|Term 3|Term 1",
        "Baseline|Month 6|Baseline 2",
    ],
)
def test_visits_with_ambiguous_origins_are_rejected(names):
    names = names.split("|")
    with pytest.raises(lc.InputError, match="time_order=") as error:
        read_long(names)
    positions = [str(error.value).rindex(repr(name)) for name in names]
    assert positions == sorted(positions)


@pytest.mark.parametrize(
    ("names", "times"),
    [
        ("SCREENING 1|SCREENING 2|Baseline|Week 2", [-4, -2, 0, 2]),
        ("Screening (Day -14)|Baseline (Day 1)|Day 8|Day 29 (EOT)", [-14, 1, 8, 29]),
        ("Baseline|3-month follow-up|1 year follow up", [0, 3, 12]),
        ("Pre-dose|1 h post-dose|4 h post dose", [0, 1, 4]),
        ("2 weeks postpartum|6 weeks postpartum", [2, 6]),
        ("1 week before surgery|6 weeks after surgery", [-1, 6]),
        ("Screening|Day -1|Day 1", [-3, -1, 1]),
        ("T-2|T+1|T+2", [-2, 1, 2]),
        ("24h|1w|4m", [24, 168, 2922]),
        ("Birth|6 months|2 years", [0, 6, 24]),
        ("1. Baseline|2. Week 4|3. Week 12", [0, 4, 12]),
        ("01_baseline|02_week_4|03_week_12", [0, 4, 12]),
        ("Baseline visit|6 month visit", [0, 6]),
        ("Visit 1 (baseline)|Visit 2|Visit 3 (follow-up)", [0, 1, 2]),
        ("Pre-treatment|Mid-treatment|End of treatment|Final follow-up", [0, 1, 2, 3]),
    ],
)
def test_unambiguous_visit_names_are_parsed(names, times):
    assert read_long(names.split("|"))["time"].values.tolist() == times


def test_suggested_order_accounts_for_missing_visits():
    frame = pd.DataFrame(
        {"id": [1, 1, 2, 2, 2], "t": ["hot", "wet", "hot", "cold", "wet"], "y": range(5)}
    )
    with pytest.raises(lc.InputError, match=r"time_order=\['hot', 'cold', 'wet'\]"):
        lc.from_long(frame, subject="id", time="t")


@pytest.mark.parametrize(
    ("column", "numbers"),
    [("t", [202151, 202152, 202201]), ("week", [202201, 202202, 202203])],
)
def test_year_week_numbers_are_seven_days_apart(column, numbers):
    assert (np.diff(read_long(numbers, column)["time"]) == np.timedelta64(7, "D")).all()


@pytest.mark.parametrize(
    ("column", "numbers"),
    [
        ("t", [20193, 20194, 20201]),
        ("t", [2019.3, 2019.4, 2020.1]),
        ("t", [2019364, 2019365, 2020001]),
        ("week", [2019.51, 2019.52, 2020.01]),
        ("week", [201952, 201953, 202001]),
        ("week", [51, 52, 1, 2]),
        ("month", [11, 12, 1, 2]),
    ],
)
def test_numbers_that_restart_each_year_require_time_order(column, numbers):
    with pytest.raises(lc.InputError, match="time_order="):
        read_long(numbers, column)
    assert read_long(numbers, column, time_order=numbers).values.ravel().tolist() == [
        *range(len(numbers))
    ]


@pytest.mark.parametrize(
    ("headers", "options", "message"),
    [
        ("dep_m1|dep_m2|dep_f1|dep_f2", {"variables": "dep"}, "'dep_m'.* or .*'dep_f'"),
        ("r1iq|r2iq|r3iq|s2iq|s3iq", {"variables": "iq"}, "'r_iq'.* or .*'s_iq'"),
        ("crp_bl|crp_icu|crp_d7", {}, "not understood: crp_icu"),
        ("bl_crp|icu_crp|d7_crp", {}, "not understood: icu_crp"),
        ("y_w1|y_w2|y_w3|y_ext_w1|y_ext_w2", {"variables": "y"}, "y_ext_w1, y_ext_w2"),
        ("y1|y2|y2b|y3", {}, "not understood: y2b"),
        ("Baseline|Recovery|Week 2", {}, "not understood: Recovery"),
        ("wt_20w_preg|wt_30w_preg|wt_6w_pp|wt_12w_pp", {"variables": "wt"}, "only part of a name"),
        ("x_10|x0|x10", {}, "minus sign"),
        ("iq_year1|iq_year2|iq_age9", {}, "iq_age9"),
        ("hb_trim1|hb_trim2|hb_pp6", {}, "not understood: hb_pp6"),
        ("y_1120|y_1220|y_0121", {}, "may be dates"),
        ("X.20|X.10", {}, "minus sign"),
        ("y0|y0.1|y6|y6.1", {}, "replicates"),
        ("y_m30|y_m15|y_0|y_30", {}, "time_order="),
    ],
)
def test_ambiguous_columns_are_rejected(headers, options, message):
    with pytest.raises(lc.InputError, match=message):
        read_wide(headers, **options)


@pytest.mark.parametrize(
    ("headers", "options", "times", "expected_note"),
    [
        ("y1|y2|y_mean", {}, [1, 2], "y_mean"),
        ("bmi1|bmi2|bmi_mum1|bmi_mum2", {"variables": "bmi"}, [1, 2], "bmi_mum1, bmi_mum2"),
        ("crp_d0|crp_d7|crp_icu", {"covariates": "crp_icu"}, [0, 7], ""),
        ("r1cesd|r2cesd|r1age|r2age", {"variables": "cesd"}, [1, 2], ""),
        ("y_1|y2|y_3", {}, [1, 2, 3], ""),
        ("y0|y0.1|y0.2|y0.3", {}, [0, 0.1, 0.2, 0.3], ""),
        ("50-0.0|50-2.0|31-0.0", {}, [0, 2], ""),
        (
            "f.4080.0.0|f.4080.1.0|f.4080.0.1|f.4080.1.1",
            {"variables": "4080"},
            [0, 1],
            "f.4080.0.1",
        ),
        ("p21001_i0|p21001_i1", {}, [0, 1], ""),
        ("item.3.1.0|item.3.2.0", {}, [1, 2], ""),
    ],
)
def test_unambiguous_columns_are_read(headers, options, times, expected_note):
    data = read_wide(headers, **options)
    assert data["time"].values.tolist() == times
    assert data.values.ravel().tolist() == list(range(len(times)))
    assert expected_note in data.attrs["notes"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.sampled_from(["bl", "pre", "6m", "wk2", "3", "pod1", "exit", "2b", "mean", "x_4"]),
        min_size=2,
        unique=True,
    )
)
def test_every_column_with_the_stem_is_read_or_reported(suffixes):
    names = [f"pain_{suffix}" for suffix in suffixes]
    try:
        data = read_wide("|".join(names), variables="pain")
    except lc.InputError:
        return
    assert all(name in data.attrs["columns"] + data.attrs["notes"] for name in names)
