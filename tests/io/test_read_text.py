import numpy as np
import pytest
from numpy.testing import assert_array_equal

import longclust as lc

LONG_CSV = """id,week,site,weight
1,0,Genève,1200.5
1,2,Genève,-3.25
2,0,Zürich,980
2,2,Zürich,
10,0,Genève,7.5
10,2,Genève,8
"""
WIDE_CSV = """id,site,weight_0,weight_2
1,Genève,1200.5,-3.25
2,Zürich,980,
10,Genève,7.5,8
"""
EXPECTED_VALUES = [[1200.5, -3.25], [980, np.nan], [7.5, 8]]


def use_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


def insert_line(text, index, line):
    lines = text.splitlines()
    return "\n".join([*lines[:index], line, *lines[index:]]) + "\n"


def map_lines(text, transform):
    return "".join(transform(line) + "\n" for line in text.splitlines())


CSV_DIALECTS = {
    "as is": lambda t: t,
    "semicolons": lambda t: t.replace(",", ";"),
    "tabs": lambda t: t.replace(",", "\t"),
    "bars": lambda t: t.replace(",", "|"),
    "spaces": lambda t: t.replace(",\n", ",NA\n").replace(",", "   "),
    "decimal commas": use_decimal_commas,
    "thousands points": lambda t: use_decimal_commas(t).replace("1200", "1.200"),
    "thousands spaces": lambda t: use_decimal_commas(t).replace("1200", "1\u00a0200"),
    "thousands commas": lambda t: t.replace("1200.5", '"1,200.5"'),
    "typographic minus": lambda t: t.replace("-", "\u2212"),
    "windows": lambda t: t.replace("\n", "\r\n").encode("cp1252"),
    "old mac": lambda t: t.replace("\n", "\r"),
    "utf-16": lambda t: t.replace(",", "\t").encode("utf-16"),
    "byte-order mark": lambda t: t.encode("utf-8-sig"),
    "quoted": lambda t: map_lines(t, lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted with a mark": lambda t: t.replace("id", '"id"').encode("utf-8-sig"),
    "padded": lambda t: t.replace(",", " , "),
    "capitals": lambda t: t.replace("id", "ID").replace("wee", "WEE").replace("wei", "Wei"),
    "title": lambda t: "Weights, by id; final\n\n" + t,
    "padded title": lambda t: "Weights,,,\nExported,2024-01-05,,\n,,,\n" + t,
    "separator line": lambda t: "sep=;\n" + use_decimal_commas(t),
    "units": lambda t: insert_line(t, 1, ",(wk),,(g)"),
    "empty rows": lambda t: insert_line(t, 2, ",,,") + "\n  \n,,,\n",
    "empty columns": lambda t: map_lines(t, lambda line: f",{line},"),
    "trailing separators": lambda t: t.replace("\n", ",\n").replace(",\n", "\n", 1),
    "totals": lambda t: t + "Mean,,,440\nSD,,,12\n",
    "subtotals": lambda t: insert_line(t, 2, "1 Total,,,1197") + "N,,,3\nGrand Total,,,9\n",
    "footnote": lambda t: t + "Source: the ward's records\n",
    "header again": lambda t: insert_line(t, 3, t.splitlines()[0]),
    "n/a": lambda t: t.replace(",\n", ",n/a\n"),
    "dot": lambda t: t.replace(",\n", ", . \n"),
    "float ids": lambda t: map_lines(t, lambda line: line.replace(",", ".0,", line[0] != "i")),
    "row names": lambda t: "".join(
        f'"{n or ""}",{line}\n' for n, line in enumerate(t.splitlines())
    ),
    "unnamed row names": lambda t: "".join(
        f"{n},{line}\n" if n else f"{line}\n" for n, line in enumerate(t.splitlines())
    ),
}


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "study.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return lc.read(path, **options)

    return write_and_read


@pytest.mark.parametrize("transform", CSV_DIALECTS.values(), ids=CSV_DIALECTS)
@pytest.mark.parametrize(
    ("text", "options"),
    [(LONG_CSV, {"subject": "id", "time": "week"}), (WIDE_CSV, {})],
    ids=["long", "wide"],
)
def test_every_dialect_gives_the_same_data(read_content, text, options, transform):
    data = read_content(transform(text), **options)
    assert_array_equal(data[..., 0], EXPECTED_VALUES)
    assert data["subject"].values.tolist() == [1, 2, 10]
    assert data["time"].values.tolist() == [0, 2]
    assert data["site"].values.tolist() == ["Genève", "Zürich", "Genève"]


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "A-1"],
        ["007", "07", "7"],
        ["1.1", "1.10", "2"],
        ["NA", "SD", "SE"],
        ["1E3", "1e3", "2"],
    ],
)
def test_ids_are_unchanged(read_content, ids):
    text = "code,y1,y2\n" + "".join(f"{name},1,2\n" for name in ids)
    assert read_content(text, subject="code")["subject"].values.tolist() == ids


def test_skipped_rows_are_reported(read_content):
    notes = read_content("Title\n" + WIDE_CSV + "Total,,2188,4.75\n\nUnpublished\n").attrs["notes"]
    assert [word in notes for word in ("above", "totals", "remarks")] == [True] * 3


@pytest.mark.parametrize(
    "header",
    [",Weight,,Height,\nid,0,6,0,6", "id,Week 0,,Week 6,\n,Weight,Height,Weight,Height"],
)
@pytest.mark.parametrize("subject", ["id", None])
def test_headers_on_two_rows(read_content, header, subject):
    data = read_content(
        header + "\na,1,2,3,4\nb,5,6,7,8\n", subject=subject, variables=["weight", "height"]
    )
    assert data["time"].values.tolist() == [0, 6]
    assert data.sel(subject="a").values.ravel().tolist() in ([1, 3, 2, 4], [1, 2, 3, 4])
    assert data.sel(subject="a", time=6, variable="height") == 4


def test_a_wide_file_with_no_ids_and_one_with_irregular_times(read_content):
    assert read_content("y1,y2\n5,6\n\n3,4\n")["subject"].values.tolist() == [1, 2]
    data = read_content("id,age1,age2,y1,y2\n1,7.5,9,1,2\n2,8,,3,\n3,6,10,4,5\n", time="age")
    assert_array_equal(data["observed_at"], [[7.5, 9], [8, np.nan], [6, 10]])


def test_other_columns_resolve_an_ambiguous_number(read_content):
    text = "id;t;y;z\n1;0;1.234;{}\n1;1;2.345;2\n"
    options = {"subject": "id", "time": "t", "variables": "y"}
    assert read_content(text.format("1,5"), **options)[0, 0] == 1234
    assert read_content(text.format("1.5"), **options)[0, 0] == 1.234
    with pytest.raises(lc.InputError, match=r"'1.234' in column 'y', row 2 is ambiguous"):
        read_content(text.format("1"), **options)
    assert read_content(text.format("1"), decimal=",", **options)[0, 0] == 1234


def test_changes_after_the_sampled_lines_are_detected(read_content):
    text = "id,t,y\n" + "".join(f"{i},{t},1.5\n" for i in range(1, 400) for t in (0, 1))
    assert read_content(text + "0399,0,2\n", time="t")["subject"].values[0] == "0399"
    with pytest.raises(lc.InputError, match="Line 800 has 4 fields"):
        read_content(text + "400,0,2,5\n", time="t")
    with pytest.raises(lc.InputError, match="'<5' in column 'y', row 800"):
        read_content(text + "400,0,<5\n", time="t")


def test_long_ids_late_in_a_file_are_not_truncated(read_content):
    ids = [f"a{i}" for i in range(400)] + ["x" * 40, "x" * 41]
    data = read_content("id,y1,y2\n" + "".join(f"{name},1,2\n" for name in ids))
    assert data["subject"].values.tolist() == sorted(ids)


def test_a_file_large_enough_for_pandas_to_split(read_content):
    ids = np.arange(60_000)
    rows = "".join(f"P{i:06},{'site ' * 20},{i},0.5\n" for i in ids)
    data = read_content("Title\n\nid,site,y1,y2\n" + rows + "\nTotal,,1,2\n")
    assert_array_equal(data[:, 0, 0], ids)


def test_other_encodings_can_be_named(read_content):
    data = read_content(("id,y1,y2\n" + "Щи" + ",1,2\n").encode("cp1251"), encoding="cp1251")
    assert data["subject"].item() == "Щи"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n\n", "empty"),
        ("id,y1,y2\n", "no rows"),
        ("id,y1,y2\n1,2,5,3,5\n", "Line 2 has 5 fields.*decimal comma"),
        ('id,y1,y2\n1,"2,3\n2,3,4\n', "quotation mark"),
        ("id y1 y2\n1 2 3\n2   4\n", "Line 3 has 2 fields"),
        ("1,42.5,51,59\n2,40,49,58\n3,43,39,55\n", "looks like data"),
        ("id,y1,y2\n1,2,#DIV/0!\n2,3,4\n", "'#DIV/0!' in column 'y2', row 2"),
        ("id,y1,y2\n1,(2.5),3\n2,3,4\n", "negative number"),
        ("Ann,12,14,19\nBob,13,12,18\nCy,11,15,17\n", "looks like data"),
        ("day,m1,m2\n0,20,21\n7,21,22\n", "Transpose"),
        ("id,y1,y1\n1,2,3\n", "same time"),
        (",".join(["y"] * 30_000), "limit"),
        (bytes(range(256)) * 20, "not text"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_malformed_files_are_rejected(read_content, content, message):
    with pytest.raises(lc.InputError, match=message):
        read_content(content)


def test_absent_and_oversized_files(tmp_path, monkeypatch):
    with pytest.raises(lc.InputError, match="no file"):
        lc.read(tmp_path)
    (tmp_path / "big.csv").write_text(WIDE_CSV, encoding="utf-8")
    monkeypatch.setattr("longclust.io.read.MAX_FILE_BYTES", 10)
    with pytest.raises(lc.InputError, match="limit"):
        lc.read(tmp_path / "big.csv")


@pytest.mark.parametrize(
    ("separator", "y", "z", "expected"),
    [
        (";", ["9,925", "8,702"], "1,5", None),
        (";", ["9,925", "8,702"], "0,125", 9.925),
        (";", ["9,925", "8,702"], "1", 9.925),
        (";", ["9,925", "8,702"], "1.5", 9925),
        (";", ["1,093", "663"], "0,125", None),
        (";", ["1,093", "663"], "1", None),
        ("\t", ["1.093", "663"], "1", None),
        ("\t", ["1.093", "663"], "1,5", 1093),
        ("\t", ["1.093", "2"], "1", 1.093),
        (",", ["1.093", "2.262"], '"1,2"', None),
        (",", ["1.093", '"2,262"'], "1.5", None),
    ],
)
def test_a_mark_before_three_digits_needs_evidence(read_content, separator, y, z, expected):
    rows = [["y", "id", "t", "z"], [y[0], "a", "0", z], [y[1], "a", "1", "2"]]
    for order in (slice(None), slice(None, None, -1)):
        text = "\n".join(separator.join(row[order]) for row in rows)
        if expected is None:
            with pytest.raises(lc.InputError, match="column 'y', row 2 is ambiguous"):
                read_content(text, time="t", variables="y")
        else:
            assert read_content(text, time="t", variables="y")[0, 0] == expected


def test_thousands_that_first_appear_late_in_a_file(read_content):
    text = "id;y1;y2\n" + "".join(f"{i};{300 + i};5\n" for i in range(400)) + "400;1,020;5\n"
    with pytest.raises(lc.InputError, match="'1,020' in column 'y1', row 402 is ambiguous"):
        read_content(text)
    assert read_content(text, decimal=".")[-1, 0] == 1020


@pytest.mark.parametrize(
    ("text", "expected_note"),
    [
        (WIDE_CSV + "\nOverall,,729,2\nSpread,,9,1\n", "Overall, Spread"),
        (WIDE_CSV + "Mean,,729,2\nCV%,,9,1\n", "Mean, CV%"),
        (WIDE_CSV + "\nExported by,Jo,Ward\n", "Exported by"),
        (WIDE_CSV + "Note: in grams, measured fasting\n", "remarks"),
        (insert_line(WIDE_CSV, 2, "Treated,,,"), "Treated"),
    ],
)
def test_statistics_and_headings_are_not_subjects(read_content, text, expected_note):
    data = read_content(text)
    assert data["subject"].values.tolist() == [1, 2, 10]
    assert expected_note in data.attrs["notes"]


@pytest.mark.parametrize(
    "text", ["A,5,6\n\nB,5,6\n\nC,,\n", "A,5,6\nB2,5,6\n\nC,1,2\n", "1,5,6\n2,5,6\nC,1,2\n"]
)
def test_last_subject_is_not_a_footnote(read_content, text):
    assert read_content("id,y1,y2\n" + text)["subject"].values[-1] == "C"


def make_csv_with_ids(*ids):
    return "id,y1,y2\n" + "".join(f"{name},{n * n},6\n" for n, name in enumerate(ids))


@pytest.mark.parametrize(
    ("ids", "row"),
    [
        (["Ann Lee", "Kim Sum", "Bo Ek"], 3),
        (["Ann Lee", "Russell Means"], 3),
        (["Lee", "Sum", "Tan"], 3),
        (["Lee", "Sum"], 3),
        (["P1", "Kim Sum", "P2"], 3),
        (["1", "Total", "Kim"], 4),
        (["Ann", "Group mean", "Max", "Bo"], 4),
        (["L", "M", "N", "Mean"], 4),
    ],
)
def test_id_that_may_be_a_statistic_is_rejected(read_content, ids, row):
    with pytest.raises(lc.InputError, match=rf"Row {row} \('{ids[row - 2]}'\) could be a subject"):
        read_content(make_csv_with_ids(*ids))


@pytest.mark.parametrize(
    "ids",
    [
        ["Ann", "Stella", "N", "Mean", "SD", "Max"],
        ["Ann", "Group mean", "Stella", "Grand Total"],
        ["Ann", "Ann Total", "Stella", "EU average"],
    ],
)
def test_plain_statistics_among_names_are_dropped(read_content, ids):
    assert read_content(make_csv_with_ids(*ids))["subject"].values.tolist() == ["Ann", "Stella"]


@pytest.mark.parametrize("last_row", ["Sum,7,5.5", "Mean,2.3,1.83", "Mean,2,2", "Median,2,1.5"])
def test_a_last_row_among_names_is_dropped_if_it_adds_up(read_content, last_row):
    assert read_content(f"id,y1,y2\nAnn,1,1\nBo,2,1.5\nCy,4,3\n{last_row}\n").sizes["subject"] == 3


def test_statistics_in_a_table_with_no_ids(read_content):
    text = "diet,y1,y2\nGood,1,2\nGood,3,4\n{},2,3\n{},1,1\n"
    assert read_content(text.format("Mean", "SD")).sizes["subject"] == 2
    with pytest.raises(lc.InputError, match=r"Row 4 \('Average'\) could be a subject"):
        read_content(text.format("Average", "Poor"))


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("id,0,4\n1,5,6\n\nTreated,0,4\n2,5,6\n", 4),
        ("id,0,4\n1,5,6\nTreated,0,4\n2,5,6\n", 3),
        ("id,0,4\n1,5,6\n\nSite B\nCode,0,6\n2,5,6\n", 5),
        ("id,0,4\nAnn,5,6\n\nArm 2,0,4\nBo,5,6\n", 4),
        ("id,0,4\nAnn,5,6\nPatient,0,6\nBo,5,6\n", 3),
        ("Men,0,4,8\nAl,5,6,7\nWomen,0,4,8\nDi,5,6,7\n", 3),
        ("Men,0,4,8\nAl,5,6,7\n\nWomen,0,4,12\nDi,5,6,7\n", 4),
        ("Men,2010,2020\nChad,5,6\nWomen,2010,2020\nPeru,5,6\n", 3),
        ("id,y1,y2\n1,5,6\n\nCode,y1,y2\n2,5,6\n", 4),
    ],
)
def test_second_table_with_different_header_is_rejected(read_content, text, row):
    with pytest.raises(lc.InputError, match=f"Row {row} .* second table"):
        read_content(text)


def test_scores_may_equal_the_column_names(read_content):
    assert read_content("id,1,2,3\nAnn,2,2,2\nBo,1,2,3\nCy,3,1,2\n").sizes["subject"] == 3


@pytest.mark.parametrize("header", [",y,,,z,\nid,0,4,8,0,8", "id,y,y,y,z,z\n,0,4,8,0,8"])
def test_two_header_rows_with_uneven_groups(read_content, header):
    data = read_content(header + "\n1,5,6,7,1,2\n2,5,6,7,1,2\n", variables=["y", "z"])
    assert_array_equal(data[0].T, [[5, 6, 7], [1, np.nan, 2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Time (min),S1,S2\n0,20,21\n10,21,22\n", "Transpose"),
        ("id,P1,P2\nweek0,20,21\nweek1,21,22\n", "Transpose"),
        (",P1,P2\n2024-01-01,20,21\n2024-01-08,21,22\n", "Transpose"),
        ("Age,Mouse1,Mouse2\n3,20,21\n4,21,22\n", "Transpose"),
        ("name,week,q1,q2\na,0,5,6\na,1,5,6\nb,0,5,6\n", "subject='name' and time='week'"),
        ("id,w1,w2\n1,5,6\n\nid,w2,w1\n3,5,6\n", "Row 4 starts a second table"),
        ("id,v1,v2\nDay,0,7\n1,5,6\n2,5,6\n", "Row 2 .* seems to hold times"),
        ("id,y1,y2\n1,5 kg,6\n2,5,6\n", "not every cell has that unit"),
    ],
)
def test_layouts_that_would_be_misread(read_content, content, message):
    with pytest.raises(lc.InputError, match=message):
        read_content(content)


def test_two_digit_years_run_into_the_next_century(read_content):
    assert read_content("id,y98,y99,y00\n1,5,6,7\n")["time"].values.tolist() == [1998, 1999, 2000]
    assert read_content("id,y96,y72,y00\n1,5,6,7\n")["time"].values.tolist() == [0, 72, 96]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (WIDE_CSV.encode("cp1252"), "Windows-1252"),
        ("id,y1,y2\n001,5,6\n1,5,6\n", "leading zeros"),
        ("id,weight_1,wieght_2,weight_3\n1,5,6,7\n", "wieght_2"),
    ],
)
def test_likely_mistakes_are_noted(read_content, content, note):
    assert note in read_content(content).attrs["notes"]


@pytest.mark.parametrize("row", [" 399, 1, NA", "399, 1,  ", ' "399", "1", ""'])
def test_spaces_that_first_appear_late_in_a_file(read_content, row):
    text = "id,t,y\n" + "".join(f"{i},0,1.5\n" for i in range(400)) + row + "\n 0, 1, 2.5\n"
    data = read_content(text, time="t")
    assert data["subject"].values.tolist() == list(range(400))
    assert_array_equal(data[[0, -1], 1, 0], [2.5, np.nan])


@pytest.mark.parametrize("late_id", ["07", '" 07"', "+7", "7.50", "7e0", "TRUE", "9" * 19])
@pytest.mark.parametrize("row", ["{},1,2", "1,{},2"])
def test_late_id_is_not_parsed_as_integer(read_content, late_id, row):
    ids = [*range(400), late_id]
    header = row.format("id").replace("1", "y1").replace("2", "y2")
    data = read_content("\n".join([header, *map(row.format, ids)]))
    assert {"7", late_id.strip('" ')} <= set(data["subject"].values)
