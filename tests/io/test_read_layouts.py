"""Table layouts, and the options that error messages suggest for reading them."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import longclust as lc
from longclust.cli import main
from longclust.cli.reading import describe_input


@pytest.fixture
def write_file(tmp_path):
    def write(content):
        path = tmp_path / "study.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def make_wide_csv(header):
    values = ",".join(str(10 * n + 10) for n in range(header.count(",") + 1))
    return f"id,{header}\n1,{values}\n2,{values}\n"


def make_long_csv(names):
    rows = (f'{i},"{name}",{10 * n + 10}\n' for i in (1, 2) for n, name in enumerate(names))
    return "id,t,y\n" + "".join(rows)


@pytest.mark.parametrize(
    ("content", "options", "means"),
    [
        (make_long_csv(["Week 8", "Week 16", "Extension week 4"]), "--time t", [10, 20, 30]),
        (make_long_csv(["Day 5, inpatient", "Day 2, at home"]), "--time t", [10, 20]),
        (make_long_csv([20193, 20194, 20201]), "--time t", [10, 20, 30]),
        (make_wide_csv("bp_24wk,bp_32wk,bp_birth"), "", [10, 20, 30]),
        (make_wide_csv("vas_pre,vas_pacu,vas_24h"), "", [10, 20, 30]),
        (make_wide_csv("glu..20,glu.0,glu.45"), "", [10, 20, 30]),
        (make_wide_csv("h0.1,h0.2,h4.1,h4.2"), "", [15, 35]),
        (make_wide_csv("w1bmi,w2bmi,h1bmi,h2bmi"), "--variable bmi", [10, 20]),
        ("id,y1,y2\n1,10 p,20\n2,10,: c\n", "", [10, 20]),
        ("id,y1,y2\n1,<10,20\n2,10,20\n", "", [10, 20]),
        ("id,t,y\n1,0,low\n1,1,mid\n1,2,top\n", "--time t", [0, 1, 2]),
        ("id,arm,y1,y2\n1,a,10,20\n1,b,10,20\n2,a,10,20\n", "", [10, 20]),
        (
            "id,site,t,y\n1,7,0,10\n1,7,1,20\n1,8,0,10\n1,8,1,20\n",
            "--time t --variable y",
            [10, 20],
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_suggested_options_resolve_the_error(write_file, content, options, means):
    command = ["describe", str(write_file(content)), *options.split()]
    failure = CliRunner().invoke(main, command)
    suggested_options = re.search(
        r"(?:Use|Choose)((?: --[\w-]+ (?:'[^']*'|\S+))+)", failure.output
    )[1]
    assert "[" not in suggested_options
    retained_options = options.split() if "--variable" not in suggested_options else []
    retry = CliRunner().invoke(
        main, [*command[:2], *retained_options, *shlex.split(suggested_options)]
    )
    assert retry.exit_code == 0, retry.output
    header, *rows = (line.split() for line in retry.output.split("\n\n")[1].splitlines()[1:])
    assert [float(row[-1]) for row in rows] == means, header


def test_ids_of_several_columns(write_file):
    path = write_file("arm,id,y1,y2\nb,1,1,2\na,01,3,4\na,1,5,6\nTotal,,9,12\nb,2,7,8\n")
    data = lc.read(path, subject=["arm", "id"])
    assert data["subject"].values.tolist() == ["a_01", "a_1", "b_1", "b_2"]
    assert data["arm"].values.tolist() == list("aabb")
    assert data[:, 0, 0].values.tolist() == [3, 5, 1, 7]
    with pytest.raises(lc.InputError, match="both 'a_b_c'"):
        lc.read(write_file("p,q,y1,y2\na_b,c,1,2\na,b_c,3,4\n"), subject=["p", "q"])


def test_averaging_is_not_advised_where_it_would_merge_subjects(write_file):
    with pytest.raises(lc.InputError, match=r"subject=\['arm', 'id'\]") as failure:
        lc.read(write_file("id,arm,t,y\n1,a,0,5\n1,a,1,6\n1,b,0,7\n1,b,1,8\n"), time="t")
    assert "repeats=" not in str(failure.value)


def test_two_visits_at_one_time_can_both_be_kept(write_file):
    data = lc.read(write_file("id,age,y\n1,60,5\n1,60,6\n1,62,7\n"), time="age", repeats="keep")
    assert (data["time"].values.tolist(), data.values.ravel().tolist()) == (
        [60, 60.5, 62],
        [5, 6, 7],
    )
    path = write_file("id,day,y\n1,2024-01-05,5\n1,2024-01-05,6\n1,,\n")
    assert lc.read(path, time="day", repeats="keep")["time"].dt.hour.values.tolist() == [0, 12]


@pytest.mark.parametrize(
    ("content", "header"),
    [
        ("   1  10.5  20\n   2  11.5  21\n", ["id", "y1", "y2"]),
        ("\ufeff1;10,5;20\n2;11,5;21\n", ["id", "y1", "y2"]),
        ("id,7,8\nnotes,on,it\nid,y1,y2\n1,10.5,20\n2,11.5,21\n", 3),
        ("Title\nid,y,\n,1,2\n1,10.5,20\n2,11.5,21\n", [2, 3]),
    ],
)
def test_the_header_can_be_given(write_file, content, header):
    data = lc.read(write_file(content), header=header)
    assert_array_equal(data.sel(subject=[1, 2], variable="y"), [[10.5, 20], [11.5, 21]])


@pytest.mark.parametrize("header", [0, 9, ["id", "y1"], ["id", "y1", "y2", "y3"], []])
def test_invalid_header_option(write_file, header):
    with pytest.raises(lc.InputError, match="header="):
        lc.read(write_file("1,10,20\n2,11,21\n"), header=header)


@pytest.mark.parametrize(
    ("content", "options", "ids", "times"),
    [
        ("Time (h),A1,B1\n0.1,1,4\n0.2,2,5\n6.1,3,6\n", {}, ["A1", "B1"], [0.1, 0.2, 6.1]),
        ("day,7,12,Mean,SD\n0,1,4,2,1\n3,2,5,3,1\n9,3,6,4,1\n", {}, [7, 12], [0, 3, 9]),
        (",Al,Bo\narm,a,b\ny_0,1,4\ny_2,2,5\ny_6,3,6\n", {}, ["Al", "Bo"], [0, 2, 6]),
        (",Al,Bo\nBaseline,1,4\nWeek 2,2,5\nWeek 6,3,6\n", {}, ["Al", "Bo"], [0, 2, 6]),
        (
            "Temp,min,A,B\n37,0,1,4\n36,5,2,5\n37,9,3,6\n",
            {"time": "min", "covariates": "Temp"},
            ["A", "B"],
            [0, 5, 9],
        ),
    ],
)
def test_transposed_table(write_file, content, options, ids, times):
    data = lc.read(write_file(content), transpose=True, **options)
    assert_array_equal(data[..., 0], [[1, 2, 3], [4, 5, 6]])
    assert (data["subject"].values.tolist(), data["time"].values.tolist()) == (ids, times)


def test_a_transposed_frame_may_have_its_times_in_the_index():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    for table in (frame, frame.set_axis([0.5, 2]), frame.assign(week=[0, 1])[["week", "a", "b"]]):
        assert_array_equal(lc.from_wide(table, transpose=True)[..., 0], [[1, 2], [3, 4]])


def test_instrument_column_is_not_read_as_subject(write_file):
    with pytest.raises(lc.InputError, match=r"covariates=\['Temp. \[°C\]'\]"):
        lc.read(write_file("Time,Temp. [°C],A1\n0,37,1\n1,37,2\n"), transpose=True)


def test_id_column_named_like_time_is_reported(write_file):
    path = write_file("Hours,0,4,8\nACTB,1,2,3\nTP53,4,5,6\n")
    with pytest.raises(
        lc.InputError, match=r"first cell of the header is 'Hours'.*subject='Hours'"
    ):
        lc.read(path)
    assert lc.read(path, subject="Hours").shape == (2, 3, 1)
    assert lc.read(write_file("MID,0,4\n7,1,2\n8,4,5\n"))["subject"].values.tolist() == [7, 8]


@pytest.mark.parametrize("start", ["# Zürich\n", "€ in thousands\n", "±\n"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_non_ascii_first_character(write_file, start, encoding):
    data = lc.read(write_file(f"{start}id,y1,y2\nGenève,1,2\nBâle,3,4\n".encode(encoding)))
    assert data["subject"].values.tolist() == ["Bâle", "Genève"]


@pytest.mark.parametrize("name", ["name", "Patient"])
def test_id_may_equal_column_name(write_file, name):
    data = lc.read(write_file(f"name,y1,y2\nAl,1,2\n{name},3,4\nBo,5,6\n"))
    assert data.sel(subject=name).values.ravel().tolist() == [3, 4]
    path = write_file(f"name,t,y\nAl,0,2\n{name},0,3\n{name},1,4\n")
    assert lc.read(path, subject="name", time="t").sel(subject=name).sum() == 7


def test_mixed_units_are_rejected(write_file):
    with pytest.raises(lc.InputError, match="different units: 'kg' in 'y1', 'lb' in 'y2'"):
        lc.read(write_file("id,y1,y2\n1,50 kg,112 lb\n2,60 kg,130 lb\n"))


def test_empty_last_visit_is_not_counted_as_dropout(write_file):
    text = str(lc.describe(lc.read(write_file("id,2019,2020,2021\n1,5,6,\n2,5,6,\n3,5,,\n"))))
    assert "2 seen at every visit, 0 with gaps but seen at the last, 1 dropped out" in text
    assert "No subject has a value at time 2021" in text


def test_describe_input(write_file):
    text = describe_input(lc.read(write_file(make_wide_csv("y_bl,y_6m"))))
    assert "2 subjects (id)" in text and "bl = 0, 6m = 6" in text and "from y_bl, y_6m" in text
    assert "own, from 0 to 9" in describe_input(
        lc.as_trajectories(np.eye(2), time=[[0, 1], [2, 9]])
    )
