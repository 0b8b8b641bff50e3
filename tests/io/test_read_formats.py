import datetime
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata
import xarray as xr
from numpy.testing import assert_array_equal

import longclust as lc

FRAME = pd.DataFrame(
    {"id": [1.0, 1, 2, 2], "week": [0.0, 4, 0, 4], "arm": list("aabb"), "y": [1.5, 2, 3, np.nan]}
).astype({"arm": object})
EXPECTED_VALUES = [[1.5, 2], [3, np.nan]]
WRITERS = {
    ".xlsx": lambda frame, path: frame.to_excel(path, index=False),
    ".sav": pyreadstat.write_sav,
    ".dta": pyreadstat.write_dta,
    ".XPT": pyreadstat.write_xport,
    ".rds": lambda frame, path: rdata.write_rds(path, frame),
    ".rda": lambda frame, path: rdata.write_rda(path, {"n": np.ones(2), "study": frame}),
    ".parquet": lambda frame, path: frame.set_index("id").to_parquet(path),
    ".nc": lambda frame, path: frame.to_xarray().to_netcdf(path),
}


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format(tmp_path, suffix):
    path = tmp_path / f"study{suffix}"
    WRITERS[suffix](FRAME, str(path))
    data = lc.read(path, subject="id", time="week", variables="y")
    assert_array_equal(data[..., 0], EXPECTED_VALUES)
    assert data["subject"].dtype.kind == "i"
    assert data["arm"].values.tolist() == ["a", "b"]


@pytest.mark.parametrize("suffix", [*WRITERS, ".xls", ".sas7bdat"])
def test_damaged_files(tmp_path, suffix):
    path = tmp_path / f"study{suffix}"
    path.write_bytes(b"id,week,y\n1,0,2\n")
    with pytest.raises(lc.InputError, match="could not be read"):
        lc.read(path)


def test_a_missing_library_gives_the_install_command(tmp_path, monkeypatch):
    pyreadstat.write_sav(FRAME, tmp_path / "study.sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(lc.InputError, match=r"pip install \"\.\[formats\]"):
        lc.read(tmp_path / "study.sav")


def test_spss_missing_values_and_labels(tmp_path):
    frame = pd.DataFrame(
        {"id": np.repeat([1, 2], 3), "visit": [1, 2, 3] * 2, "sex": np.repeat([1, 2], 3)}
    ).assign(y=[0, 5, 99, 4, 3, 2])
    labels = {
        "visit": {1: "Baseline", 2: "Month 3", 3: "Year 1"},
        "sex": {1: "female", 2: "male"},
        "y": {0: "no pain"},
    }
    path = tmp_path / "study.sav"
    pyreadstat.write_sav(frame, path, missing_ranges={"y": [99]}, variable_value_labels=labels)
    data = lc.read(path, time="visit")
    assert_array_equal(data[..., 0], [[0, 5, np.nan], [4, 3, 2]])
    assert data["time"].values.tolist() == [0, 3, 12]
    assert data["sex"].values.tolist() == ["female", "male"]
    for male in ("male", 2):
        assert lc.read(path, time="visit", where={"sex": male})["subject"].item() == 2


def test_stata_dates_and_single_precision_codes(tmp_path):
    dates = pd.to_datetime(["2024-01-05", "2024-02-16"] * 2)
    frame = FRAME.assign(week=dates, y=np.float32([1.5, 2, 3, 999.9]))
    frame.to_stata(tmp_path / "study.dta", convert_dates={"week": "td"}, write_index=False)
    data = lc.read(tmp_path / "study.dta", time="week", missing=[999.9])
    assert_array_equal(data[..., 0], EXPECTED_VALUES)
    assert_array_equal(data["time"], dates[:2])


def test_a_laboratory_workbook(tmp_path):
    days = [datetime.datetime(2024, 1, 5), datetime.datetime(2024, 2, 16)]
    rows = [
        ["Mouse weights"],
        [],
        [None, "Mouse", *days],
        [None, "007", "1,5", 2],
        [],
        [None, 7, 3, "#N/A"],
        [None, "Average", 2.25, 2],
    ]
    data = lc.read(write_workbook(tmp_path / "lab.xlsx", notes=[["Weighed on Fridays"]], data=rows))
    assert_array_equal(data[..., 0], EXPECTED_VALUES)
    assert data["subject"].values.tolist() == ["007", "7"]
    assert data["time"].values.tolist() == days


def test_several_candidate_sheets_require_sheet_option(tmp_path):
    sheets = {name: [["id", "y1", "y2"], [name, 1, 2]] for name in ("males", "females")}
    path = write_workbook(tmp_path / "lab.xlsx", **sheets)
    with pytest.raises(lc.InputError, match=r"males, females.*sheet="):
        lc.read(path)
    for sheet in ("Females", 2):
        assert lc.read(path, sheet=sheet)["subject"].item() == "females"


def test_spreadsheet_day_counts_are_dates(tmp_path):
    path = write_workbook(
        tmp_path / "lab.xlsx", data=[["id", "date", "y"], [1, 45296, 1], [1, 45297, 2]]
    )
    assert lc.read(path, time="date")["time"][0] == np.datetime64("2024-01-05")


def test_netcdf_arrays(tmp_path):
    irregular_data = lc.as_trajectories(EXPECTED_VALUES, time=[[0, 1], [0.5, np.nan]])
    for data in (lc.datasets.load("trial"), irregular_data):
        data.to_netcdf(tmp_path / "saved.nc")
        xr.testing.assert_equal(lc.read(tmp_path / "saved.nc"), data)
    rain = xr.DataArray([[1.5, 3], [2, -1]], {"day": [0, 4], "station": ["a", "b"]})
    xr.Dataset({"rain": rain, "wind": rain * 2}).to_netcdf(tmp_path / "grid.nc")
    names = {"subject": "station", "time": "day"}
    with pytest.raises(lc.InputError, match="rain, wind"):
        lc.read(tmp_path / "grid.nc", **names)
    data = lc.read(tmp_path / "grid.nc", variables="rain", missing=[-1], **names)
    assert_array_equal(data[..., 0], EXPECTED_VALUES)
    assert data["variable"].item() == "rain"


def test_example_data():
    gapminder = lc.datasets.load("gapminder", ["life_expectancy", "population"])
    assert gapminder.shape == (142, 12, 2)
    assert gapminder.sel(subject="Afghanistan", time=1952).values.tolist() == [28.801, 8425333]
    assert lc.datasets.load("fertility").sel(subject="Aruba", time=1960) == 4.82
    assert len(set(lc.datasets.load("trial")["true_group"].values)) == 3
    with pytest.raises(lc.InputError, match="'gapminder', 'fertility', 'trial'"):
        lc.datasets.load("iris")
