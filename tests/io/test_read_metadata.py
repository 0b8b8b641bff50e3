"""Column types, formats and value labels are taken from a file's metadata."""

import datetime
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

import longclust as lc
from longclust.data.array import get_categories, list_levels

nan = np.nan
HOURS = np.array([2, 30, 52], "m8[h]")
SPSS_DAYS = (np.datetime64("2020-01-06") - np.datetime64("1582-10-14")).astype(int)


def make_dates(*days):
    return np.array(days, "M8[s]")


DAYS = make_dates("2020-01-06", "2020-02-03", "2020-03-02")


def write_file(path, frame, **metadata):
    write = {".dta": "write_dta", ".sav": "write_sav", ".xpt": "write_xport"}[path.suffix]
    getattr(pyreadstat, write)(pd.DataFrame(frame), str(path), **metadata)
    return path


@pytest.mark.parametrize(
    ("suffix", "display_format", "stored_value", "times"),
    [
        (".dta", "%tdDD_Mon_YY", [21920, 21948, 21976], DAYS),
        (".dta", "%dM_d,_CY", [21920, 21948, 21976], DAYS),
        (".dta", "%tcHH:MM", np.multiply([21920, 21948, 21976], 86_400_000), DAYS),
        (".dta", "%tm", [719, 720, 722], make_dates("2019-12-01", "2020-01-01", "2020-03-01")),
        (".dta", "%tq", [239, 240, 242], make_dates("2019-10-01", "2020-01-01", "2020-07-01")),
        (".dta", "%tw", [3119, 3120, 3121], make_dates("2019-12-24", "2020-01-01", "2020-01-08")),
        (".dta", "%ty", [2019, 2020, 2022], [2019, 2020, 2022]),
        (".dta", "%9.0g", [45296, 45297, 45300], [45296, 45297, 45300]),
        (".sav", "SDATE10", (SPSS_DAYS + np.array([0, 28, 56])) * 86_400, DAYS),
        (".sav", "MOYR8", (SPSS_DAYS + np.array([0, 28, 56])) * 86_400, DAYS),
        (".sav", "TIME11.2", [7200, 108_000, 187_200], HOURS),
        (".sav", "DTIME11", [7200, 108_000, 187_200], HOURS),
        (".xpt", "MMDDYYS10", [21920, 21948, 21976], DAYS),
        (".xpt", "HHMM5", [7200, 108_000, 187_200], HOURS),
    ],
)
def test_formats_give_dates_and_durations(tmp_path, suffix, display_format, stored_value, times):
    frame = {"id": 1.0, "date": np.array([*stored_value, nan]), "y": [10.0, 20, 30, nan]}
    path = write_file(tmp_path / f"study{suffix}", frame, variable_format={"date": display_format})
    data = lc.read(path, time="date")
    assert_array_equal(data["time"], times)
    assert data.values.ravel().tolist() == [10, 20, 30]


def test_a_label_on_one_value_leaves_numbers_as_numbers(tmp_path):
    frame = {"id": [1, 1, 2, 2], "t": [0, 6] * 2, "age": [70, 70, -9, -9], "y": [1, 2, 3, 4]}
    labels = {"t": {0: "Entry"}, "age": {-9: "Verweigert"}, "y": {1: "none", 4: "worst"}}
    data = lc.read(write_file(tmp_path / "a.sav", frame, variable_value_labels=labels), time="t")
    assert data["time"].values.tolist() == [0, 6]
    assert_array_equal(data["age"], [70, nan])
    assert "-9 = Verweigert" in data.attrs["notes"]


def test_a_labelled_code_that_is_not_declared_missing(tmp_path):
    frame = {"id": [1, 1, 2, 2], "t": [0, 6] * 2, "arm": [2, 2, 1, 1], "y": [1, 2, 3, 1]}
    labels = {"y": {1: "Yes", 2: "No", 3: "Don't know"}, "arm": {1: "placebo", 2: "drug"}}
    path = write_file(tmp_path / "a.dta", frame, variable_value_labels=labels)
    with pytest.raises(lc.InputError, match=r"3 = Don't know.*missing=\[3\]"):
        lc.read(path, time="t")
    for missing in (3, "don't know"):
        data = lc.read(path, time="t", missing=missing)
        assert_array_equal(data.values.ravel(), [1, 0, nan, 1])
    assert (get_categories(data), list_levels(data["arm"])) == (
        {"y": ["No", "Yes"]},
        ["placebo", "drug"],
    )


# R's text serialisation: a type code, a length, the values, then any attributes.
def serialize_vector(type_code, values, **attributes):
    body = " ".join(f"262153 {len(v)} {v}" if type_code == 16 else str(v) for v in values)
    flags = type_code + 512 * bool(attributes) + 256 * ("class_" in attributes)
    pairlist = serialize_pairlist(attributes) if attributes else ""
    return f"{flags} {len(values)} {body} {pairlist}".strip()


def serialize_pairlist(items):
    names = (name.rstrip("_").replace("__", ".") for name in items)
    pairs = zip(names, items.values(), strict=True)
    return " ".join(f"1026 1 262153 {len(k)} {k} {v}" for k, v in pairs) + " 254"


def serialize_strings(*values):
    return serialize_vector(16, values)


def serialize_data_frame(**columns):
    columns = {
        "id": serialize_vector(13, [1, 1, 1]),
        "t": serialize_vector(14, [0, 1, 2]),
        "y": serialize_vector(14, [5, 9, 7]),
    } | columns
    metadata = {"names": serialize_strings(*columns), "row__names": "13 2 NA -3"}
    return serialize_vector(
        19, list(columns.values()), **metadata, class_=serialize_strings("tbl_df", "data.frame")
    )


def read_r(path, content, magic=""):
    path.write_bytes(f"{magic}A 2 263171 131840 {content} ".replace(" ", "\n").encode())
    return lc.read(path, time="t", variables="y")


@pytest.mark.parametrize(
    ("column", "times"),
    [
        (serialize_vector(14, [18267, 18295, 18323], class_=serialize_strings("Date")), DAYS),
        (
            serialize_vector(
                14,
                DAYS.astype(int) - 9 * 3600,
                class_=serialize_strings("POSIXct"),
                tzone=serialize_strings("Asia/Tokyo"),
            ),
            DAYS,
        ),
        (
            serialize_vector(
                14,
                [2, 30, 52],
                class_=serialize_strings("difftime"),
                units=serialize_strings("hours"),
            ),
            HOURS,
        ),
        (
            serialize_vector(
                13,
                [1, 2, 3],
                class_=serialize_strings("haven_labelled"),
                labels=serialize_vector(13, [1, 2, 3], names=serialize_strings("BL", "M1", "M6")),
            ),
            [0, 1, 6],
        ),
        (
            serialize_vector(
                13,
                [1, 2, 3],
                class_=serialize_strings("factor"),
                levels=serialize_strings("hot", "cold", "wet"),
            ),
            [0, 1, 2],
        ),
    ],
)
def test_r_classes_of_times(tmp_path, column, times):
    data = read_r(tmp_path / "a.rds", serialize_data_frame(t=column))
    assert_array_equal(data["time"], times)
    assert data.values.ravel().tolist() == [5, 9, 7]


def test_r_missing_ranges_long_ids_and_matrix_columns(tmp_path):
    large_id = 2**53 + 1
    frame = serialize_data_frame(
        id=serialize_vector(
            14, np.full(3, large_id).view(float).tolist(), class_=serialize_strings("integer64")
        ),
        y=serialize_vector(
            14,
            [5, 9, 7],
            class_=serialize_strings("haven_labelled"),
            na_range=serialize_vector(14, [8, 10]),
        ),
        z=serialize_vector(14, [1, 1, 1, 2, 2, 2], dim=serialize_vector(13, [3, 2])),
    )
    data = read_r(tmp_path / "a.rds", frame)
    assert data["subject"].item() == large_id
    assert_array_equal(data.values.ravel(), [5, nan, 7])
    assert data["z.2"].item() == 2


def test_function_in_r_workspace_is_skipped(tmp_path):
    function = "1027 253 254 14 1 1"
    data = read_r(
        tmp_path / "a.RData",
        serialize_pairlist({"f": function, "d": serialize_data_frame()}),
        "RDA2 ",
    )
    assert data.values.ravel().tolist() == [5, 9, 7]


def test_parquet_keeps_long_ids_and_local_dates(tmp_path):
    ids, days = [2**60 + 1, 2**60 + 2, None], pd.DatetimeIndex(DAYS).tz_localize("Pacific/Auckland")
    pq.write_table(pa.table({"id": ids, "t": days, "y": [1, 2, None]}), tmp_path / "a.parquet")
    data = lc.read(tmp_path / "a.parquet", time="t", variables="y", schedule="common")
    assert data["subject"].values.tolist() == ids[:2]
    assert_array_equal(data["time"], DAYS[:2])


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2024-01-01T00:00+01:00", "2024-07-01T00:00+02:00"], ["2024-01-01", "2024-07-01"]),
        (
            ["2024-10-27T02:30+02:00", "2024-10-27T02:00+01:00"],
            ["2024-10-27T02:30", "2024-10-27T03"],
        ),
    ],
)
def test_offsets_keep_the_local_date_and_the_true_intervals(times, expected):
    data = lc.from_long(pd.DataFrame({"id": 1, "t": times, "y": [1, 2]}), subject="id", time="t")
    assert_array_equal(data["time"], make_dates(*expected))


@pytest.mark.parametrize(
    ("stored_value", "value"),
    [(None, None), ("<v>0</v>", None), ("<v>6</v>", 6), ("<v></v>", nan)],
    ids=["none", "a script's zero", "a number", "empty text"],
)
def test_a_formula_needs_a_stored_value(tmp_path, stored_value, value):
    workbook = openpyxl.Workbook()
    for hours, y in ((2, 5), (30, "=C2+1")):
        workbook.active.append(["id", "t", "y"] if hours == 2 else [])
        workbook.active.append([1, datetime.timedelta(hours=int(hours)), y])
    workbook.save(tmp_path / "a.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as source,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as target,
    ):
        type_code = "str" if stored_value == "<v></v>" else "n"
        cell = f'<c r="C4" t="{type_code}"><f>C2+1</f>{stored_value or ""}</c>'.encode()
        for name in source.namelist():
            target.writestr(name, re.sub(rb'<c r="C4".*?</c>', cell, source.read(name)))
    if value is None:
        with pytest.raises(lc.InputError, match=r"no stored value, in cell\(s\) C4"):
            lc.read(tmp_path / "b.xlsx", time="t")
    else:
        data = lc.read(tmp_path / "b.xlsx", time="t")
        assert_array_equal(data.values.ravel(), [5, value])
        assert_array_equal(data["time"], HOURS[:2])
