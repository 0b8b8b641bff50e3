"""where=, and tables whose rows were derived or imputed."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import longclust as lc

SUBJECTS = pd.DataFrame(
    {
        "id": [1, 2, 3, 4, 5],
        "t": 0,
        "y": 1.0,
        "age": [9, 65, 70, 100, None],
        "site": ["A", "B", "", "A", None],
        "band": ["<65", ">=65", ">=65", ">=65", "<65"],
        "dose": np.float32([0.1, 0.2, 0.1, 0.3, 0.3]).astype(float),
        "seen": [
            "31/01/2024 10:00",
            "01/02/2024 09:00",
            "15/12/2023 08:00",
            "",
            "02/02/2024 07:00",
        ],
        "bmi>30": ["yes", "no", "no", "no", "yes"],
    }
)


def read_long(frame, **options):
    return lc.from_long(frame, subject="id", time="t", variables="y", **options)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("age>=65", [2, 3, 4]),
        ("AGE > 65", [3, 4]),
        (["age≥10", "age<100"], [2, 3]),
        ("age<=65", [1, 2]),
        ("age==65.0", [2]),
        ("age!=65", [1, 3, 4, 5]),
        ("site=", [3, 5]),
        ({"site": None}, [3, 5]),
        ("site!=", [1, 2, 4]),
        (["site!=A", "site!=B"], [3, 5]),
        (["site=B", "site="], [2, 3, 5]),
        ([{"site": "A"}, "age>9"], [4]),
        ("band=<65", [1, 5]),
        ({"band": ">=65"}, [2, 3, 4]),
        ("dose<=0.1", [1, 3]),
        ("seen<=2024-01-31", [1, 3]),
        ("seen=2024-02", [2, 5]),
        ("bmi>30=yes", [1, 5]),
    ],
)
def test_conditions_select_rows(where, expected):
    assert read_long(SUBJECTS, where=where)["subject"].values.tolist() == expected


@pytest.mark.parametrize(
    "where",
    [
        *("age=>65", "age=<65", "age<>65", "age~=65", "age^=65", "!age=65", "age=!65", "age"),
        *("age>", "age>old", "age>1,000", "age>nan", "9<age<70", "age>9 & site=A", "age>200"),
        *("site>A", "site!=Z", "seen>20240101", "seen>01/02/2024", "seen>2024-13-01", ">5", 5),
        *({"age>=": 65}, {"site!": "A"}, {"age": ">=65"}, {"age": []}),
    ],
)
def test_invalid_conditions_are_rejected(where):
    with pytest.raises(lc.InputError, match=r"where=|No row has|no column"):
        read_long(SUBJECTS, where=where)


def test_blank_cells_are_counted():
    notes = read_long(SUBJECTS, where=["site!=B", "age>0"]).attrs["notes"]
    assert "kept 2 row(s) in which site is missing" in notes
    assert "excluded 1 row(s) in which age is missing" in notes


def test_other_spellings_of_a_value_get_a_note():
    data = read_long(SUBJECTS.assign(site=["A", "a", "A.", "B", "B"]), where="site!=A")
    assert "['a', 'A.'] in site as different from 'A'" in data.attrs["notes"]


def test_a_missing_code_does_not_pass_a_comparison():
    frame = pd.DataFrame({"id": range(22), "t": 0, "y": 1.0, "age": [*range(50, 70), 999, 999]})
    with pytest.raises(lc.InputError, match=r"missing=\[999\]"):
        read_long(frame, where="age>=65")
    assert len(read_long(frame, where="age>=65", missing=[999])) == 5
    assert len(read_long(frame, where="age<65")) == 15


@pytest.mark.parametrize("derivation_type", ["LOCF", "AVERAGE", "SPONSOR"])
def test_derived_rows_require_where(derivation_type):
    frame = pd.DataFrame(
        {"id": 1, "t": [0, 4, 8], "y": [5, 6, 6], "DTYPE": ["", "", derivation_type]}
    )
    with pytest.raises(lc.InputError, match=rf"1 row\(s\) as derived \({derivation_type}\)"):
        read_long(frame)
    assert read_long(frame, where={"DTYPE": ""}).values.ravel().tolist() == [5, 6]
    assert read_long(frame, where={"DTYPE": ["", derivation_type]}).values.ravel().tolist() == [
        5,
        6,
        6,
    ]


def test_another_column_named_dtype_is_a_covariate():
    assert read_long(SUBJECTS.assign(dtype=["T1", "T2", "T1", None, "T2"]))["dtype"][0] == "T1"


@pytest.mark.parametrize("name", [".imp", "_mi_m", "_Imputation_", "Imputation_", "imp"])
def test_stacked_imputations_are_rejected(name):
    wide_frame = pd.DataFrame({name: [0, 0, 1, 1, 2, 2], "y_0": range(6), "y_1": range(6)})
    long_frame = wide_frame.assign(id=[1, 2] * 3, t=0, y=range(6))
    for read_table in (partial(lc.from_wide, wide_frame), partial(read_long, long_frame)):
        with pytest.raises(lc.InputError, match="2 stacked imputation"):
            read_table()
        assert read_table(where={name: 1}).values[:, 0, 0].tolist() == [2, 3]
