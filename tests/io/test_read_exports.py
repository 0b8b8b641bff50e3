"""Files as survey tools, spreadsheets and statistical packages export them."""

import csv
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata
from numpy.testing import assert_array_equal

import longclust as lc

COLUMN_NAMES = ["StartDate", "pid", "wave", "Q1", "Q2"]
QUESTIONS = ["Start Date", "Your code", "Round", "Tiredness, last 7 days", "List 3\nreasons"]
IMPORT_IDS = [f'{{"ImportId":"{name}"}}' for name in COLUMN_NAMES]
ANSWERS = [["2024-01-05", f"P{i}", wave, i + wave, "work"] for i in (1, 2) for wave in (0, 1)]


def write_rows(path, rows):
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    else:
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("header", [[QUESTIONS, IMPORT_IDS], [QUESTIONS], [IMPORT_IDS]])
def test_qualtrics_header_rows_are_skipped(tmp_path, suffix, header):
    path = write_rows(tmp_path / f"survey{suffix}", [COLUMN_NAMES, *header, *ANSWERS])
    data = lc.read(path, subject="pid", time="wave", variables="Q1")
    assert data.values[..., 0].tolist() == [[1, 2], [2, 3]]


def test_formulas_whose_stored_values_are_all_zero(tmp_path):
    path = write_rows(tmp_path / "a.xlsx", [["id", "t", "y"], [1, 0, 5], [1, 1, "=C2-5"]])
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as target:
        for name in source.namelist():
            content = source.read(name).replace(b'fullCalcOnLoad="1"', b"")
            for empty_value in (b"<v></v>", b"<v />", b"<v/>"):
                content = content.replace(empty_value, b"<v>0</v>")
            target.writestr(name, content)
    assert lc.read(tmp_path / "b.xlsx", time="t").values.ravel().tolist() == [5, 0]


def test_integer_dates_with_blanks(tmp_path):
    days = pd.Series([21915, 21946, np.nan], dtype=object)
    frame = pd.DataFrame({"id": [1, 2, 3], "t": days, "died": days, "y": [1, 2, np.nan]})
    formats = {"t": "%td", "died": "%td"}
    pyreadstat.write_dta(frame, str(tmp_path / "a.dta"), variable_format=formats)
    data = lc.read(tmp_path / "a.dta", time="t", variables="y", schedule="common")
    expected = np.array(["2020-01-01", "2020-02-01", "NaT"], "M8[us]")
    assert_array_equal(data["time"], expected[:2])
    assert_array_equal(data["died"], expected)


@pytest.mark.parametrize("missing", [99, "Early exit"])
def test_a_labelled_visit_code(tmp_path, missing):
    frame = pd.DataFrame({"id": np.repeat(range(4), 4), "t": [1, 2, 3, 99] * 4, "y": range(16)})
    labels = {"t": {1: "Clinic", 2: "Home", 3: "Phone", 99: "Early exit"}}
    pyreadstat.write_sav(frame, str(tmp_path / "a.sav"), variable_value_labels=labels)
    with pytest.raises(lc.InputError, match=r"missing=\[99\]"):
        lc.read(tmp_path / "a.sav", time="t")
    data = lc.read(tmp_path / "a.sav", time="t", missing=[missing])
    assert data["visit"].values.tolist() == ["Clinic", "Home", "Phone"]


def test_a_factor_with_an_na_level(tmp_path):
    arm = pd.Categorical(["b", "zzz", "a", None], ["b", "a", "zzz"])
    frame = pd.DataFrame({"id": [1, 2, 3, 4], "t": 0, "y": 1.5, "arm": arm})
    path = tmp_path / "a.rds"
    rdata.write_rds(path, frame, compression=None)
    content = path.read_bytes()
    start = content.index(b"zzz") - 8  # the string's flags and length
    path.write_bytes(content[:start] + b"\0\0\0\x09\xff\xff\xff\xff" + content[start + 11 :])
    arm = lc.read(path, time="t", variables="y")["arm"].to_series()
    assert arm.dropna().to_dict() == {1: "b", 3: "a"}


@pytest.mark.filterwarnings("error")
def test_many_columns_raise_no_warning(tmp_path):
    values = np.random.default_rng(0).integers(3, size=(5, 120)).tolist()
    path = write_rows(tmp_path / "a.csv", [[f"y{i}" for i in range(120)], *values])
    assert lc.read(path).values[..., 0].tolist() == values
