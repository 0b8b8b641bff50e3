import csv
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import longclust as lc
from longclust.cli import main
from longclust.cli.options import parse_cluster_or_group_counts, parse_lists_by_variable
from longclust.io.tables import build_means_table, write_csv
from longclust.preprocessing.profiles import PROFILES
from longclust.search.options import METHODS

STUDY_ARGUMENTS = "study.csv --time week --variable pain"
DEFAULT_FILE_NAMES = {"assignments.csv", "means.csv", "criteria.csv", "means.png", "report.html"}
DEFAULT_FILE_NAMES |= {"report.docx", "result.nc", "model.nc", "analysis.py", "random_effects.csv"}
skip_rendering = pytest.mark.usefixtures("stub_rendering")


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


def read_csv_rows(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_cluster_writes_all_outputs(run_command, study_frame):
    invocation = run_command(
        f"cluster {STUDY_ARGUMENTS} -k 1-3 --covariate AGE --stability 2 --out out"
    )
    assert invocation.exit_code == 0
    assert "2 distinct groups" in invocation.stdout and "Odds of each cluster" in invocation.stdout
    files = read_files("out")
    assert files.keys() == DEFAULT_FILE_NAMES | {"stability.csv", "weights.csv"}
    assert files["means.png"].startswith(b"\x89PNG") and b"AGE, per unit" in files["report.html"]

    header, *data_rows = read_csv_rows("out/assignments.csv")
    assert header[:2] == ["id", "cluster"] and len(data_rows) == 40
    assert {"'=1+1", "'@x", "007", "7", "-5", "Žofia", "a,b"} <= {row[0] for row in data_rows}
    assert "apostrophe" in invocation.stderr
    means = pd.read_csv("out/means.csv")
    expected = study_frame.groupby(["group", "week"])["pain"].mean()
    np.testing.assert_allclose(np.sort(means["mean"]), np.sort(expected))
    assert pd.read_csv("out/criteria.csv")["recommended"].tolist() == [False, True, False]


@skip_rendering
@pytest.mark.parametrize("name", ["cluster", "reason"])
def test_id_column_name_collision_gets_suffix(run_command, study_frame, name):
    study_frame.rename(columns={"id": name}).to_csv("study.csv", index=False)
    run_command(f"cluster {STUDY_ARGUMENTS} --subject {name} -k 2 -o out")
    run_command("predict out/model.nc study.csv")
    for path in ("out/assignments.csv", "predictions.csv"):
        header = read_csv_rows(path)[0]
        assert header[:2] == [f"{name}_id", "cluster"] and len(set(header)) == len(header)


@skip_rendering
def test_demo(run_command):
    assert run_command("demo").exit_code == 0
    assert read_files("longclust-demo").keys() == DEFAULT_FILE_NAMES
    assert len(read_csv_rows("longclust-demo/assignments.csv")) == 143


@skip_rendering
def test_options_are_passed_to_library(run_command, study_frame):
    options = "--correlation none --distance minkowski --power 3 --seed 5 --starts 2 -k 2,4"
    assert (
        run_command(
            f"cluster {STUDY_ARGUMENTS} {options} --profile change --no-standardize -q -o out"
        ).stdout
        == ""
    )
    data = lc.read("study.csv", time="week", variables="pain")
    expected = lc.cluster(
        data,
        [2, 4],
        correlation=None,
        distance="minkowski",
        power=3,
        random_state=5,
        n_init=2,
        profile="change",
        standardize=False,
    )
    loaded = lc.load("out/result.nc")
    assert loaded.options == expected.options and loaded.criteria.equals(expected.criteria)


@skip_rendering
def test_no_groups_gives_a_labelled_descriptive_split(run_command):
    lc.to_long(lc.simulate(60, means=[0], time=range(4))).to_csv("one.csv", index=False)
    assert (
        "No evidence"
        in run_command("cluster one.csv --time time --variable y1 -k 1-2 -o out").stdout
    )
    assignments, means = (pd.read_csv(f"out/{name}.csv") for name in ("assignments", "means"))
    assert set(assignments["cluster"]) == set(means["cluster"]) == {0}
    assert means["descriptive_cluster"].value_counts().to_dict() == {0: 4, 1: 4}
    assert set(assignments["descriptive_cluster"]) == {0, 1}


@skip_rendering
def test_predict_reuses_reading_options(run_command, study_frame):
    names = {0: "red", 2: "green", 4: "blue", 8: "grey"}
    study_frame = study_frame.assign(week=study_frame["week"].map(names))
    study_frame.to_csv("study.csv", index=False)
    run_command(f"cluster {STUDY_ARGUMENTS} --time-order red,green,blue,grey -k 2 -o out")
    assert run_command("predict out/model.nc study.csv").exit_code == 0
    assert read_csv_rows("predictions.csv") == read_csv_rows("out/assignments.csv")

    study_frame[study_frame["week"] == "grey"].to_csv("late.csv", index=False)
    assert run_command("predict out/model.nc late.csv -o late_out.csv").exit_code == 0
    assert [row[:2] for row in read_csv_rows("late_out.csv")] == [
        row[:2] for row in read_csv_rows("predictions.csv")
    ]
    assert "--overwrite" in run_command("predict out/model.nc late.csv").stderr
    assert (
        "is an input" in run_command("predict out/model.nc late.csv -o late.csv --overwrite").stderr
    )


@skip_rendering
def test_outputs_are_replaced_only_by_successful_overwrite(run_command, study_frame, monkeypatch):
    run_command(f"cluster {STUDY_ARGUMENTS} -k 2 --stability 1 -o out")
    Path("out/unrelated.txt").write_text("text")
    original_files = read_files("out")
    assert (
        "--overwrite" in run_command("cluster absent.csv -o out").stderr
    )  # checked before reading

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(lc, "save", raise_interrupt)
        assert run_command(f"cluster {STUDY_ARGUMENTS} -k 3 -o out --overwrite").exit_code == 1
    assert read_files("out") == original_files

    invocation = run_command(
        f"cluster {STUDY_ARGUMENTS} -k 20 --correlation none -o out --overwrite"
    )
    assert "model.nc was not written" in invocation.stderr
    assert read_files("out").keys() == DEFAULT_FILE_NAMES - {"model.nc", "random_effects.csv"} | {
        "unrelated.txt"
    }


def test_reading_options(run_command):
    Path("visits.csv").write_text(
        "who;day;test;value\n"
        "a;01/02/2024;W;1,5\na;01/02/2024;W;2,5\na;03/02/2024;W;-99\na;01/02/2024;H;170\n"
        "b;05/02/2024;W;4,0\nb;07/02/2024;W;n.d.\nc;05/02/2024;W;6,0\nc;07/02/2024;W;8,0\n"
    )
    line = "describe visits.csv --subject who --time day --variable value --where test=W --dayfirst"
    invocation = run_command(f"{line} --since-first --repeats mean --missing -99 --missing n.d.")
    assert [line.split()[:5] for line in invocation.stdout.splitlines()[-2:]] == [
        ["0", "3", "0", "0", "4"],
        ["2", "1", "2", "2", "8"],
    ]
    Path("wide.csv").write_text('id,"a, kg",b\nx,1,2\ny,3,6\n')
    invocation = run_command(
        r"describe wide.csv --columns 'w=a\, kg,b' --time-order early=0,late=6"
    )
    assert "from 0 to 6" in invocation.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster absent.csv", "no file"),
        ("cluster study.csv --time week --variable ache", "ache"),
        (f"cluster {STUDY_ARGUMENTS} --method banana", "--method banana is not known"),
        (f"cluster {STUDY_ARGUMENTS} --distance manhattan", "--correlation none"),
        (f"cluster {STUDY_ARGUMENTS} -k 50", "-k 50 is too many"),
        (f"cluster {STUDY_ARGUMENTS} -k 6-2", "not a number"),
        (f"cluster {STUDY_ARGUMENTS} --where arm", "NAME=VALUE"),
        (f"cluster {STUDY_ARGUMENTS} --covariate pain", "was clustered"),
        (f"cluster {STUDY_ARGUMENTS} --covariate height", "no column 'height'"),
        (f"cluster {STUDY_ARGUMENTS} --covariate age -k 1", "two clusters"),
        (f"cluster {STUDY_ARGUMENTS} --out study.csv/results", "not a writable directory"),
        ("predict study.csv study.csv", "not a saved result"),
    ],
)
def test_input_error_prints_one_message_and_writes_nothing(run_command, study_frame, line, message):
    invocation = run_command(line)
    assert invocation.exit_code != 0 and "Wrote" not in invocation.stdout
    assert message in invocation.stderr and invocation.stderr.count("Error:") == 1
    assert read_files(".").keys() == {"study.csv"}


def test_every_library_argument_has_an_option(run_command):
    option_names = {
        name: {p.name for p in command.params} for name, command in main.commands.items()
    }
    read_arguments = set(inspect.signature(lc.read).parameters) - {"path", "covariates"} | {
        "time_varying"
    }
    assert (
        read_arguments
        <= option_names["cluster"] & option_names["describe"] & option_names["predict"]
    )
    assert (
        set(inspect.signature(lc.cluster).parameters) - {"data", "progress"}
        <= option_names["cluster"]
    )
    assert all(name in run_command("cluster --help").stdout for name in (*METHODS, *PROFILES))


def test_lists_and_numbers_of_groups_are_parsed_by_variable():
    degrees = parse_lists_by_variable(["anti=1,2,2,read=1", "mood, daily=0"])
    assert degrees == {"anti": [1, 2, 2], "read": 1, "mood, daily": 0}
    assert parse_lists_by_variable(["1,2"]) == [1, 2]
    assert parse_cluster_or_group_counts("anti=3,read=2") == {"anti": 3, "read": 2}


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "longclust", "cluster", "--help"]
    invocation = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--subject" in invocation.stdout and "numpy" not in invocation.stderr


def test_unreadable_model_exits_with_status_1():
    """Run in a subprocess, since a leaked HDF5 handle crashes only when the interpreter exits."""
    command = [sys.executable, "-m", "longclust", "predict", __file__, __file__]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1 and "not a saved result" in process.stderr


@given(st.lists(st.text("=+-@'\t\r\n ,\"1e.a", min_size=1), min_size=1, unique=True))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_cells_are_never_formulas_and_ids_stay_distinct(tmp_path_factory, ids):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    write_csv(pd.DataFrame({"=x": -1.5}, pd.Index(ids, name="id")), path)
    header, *data_rows = read_csv_rows(path)
    assert header == ["id", "'=x"] and len({cell for cell, _ in data_rows}) == len(ids)
    for original, (cell, number) in zip(ids, data_rows, strict=True):
        assert cell in (original, f"'{original}") and number == "-1.5"
        if cell.lstrip().startswith(tuple("=+-@")):
            assert not np.isnan(float(cell))


def test_a_time_column_called_visit_is_not_repeated_in_the_means():
    frame = pd.DataFrame({"id": [1, 1, 2, 2], "visit": ["pre", "post"] * 2, "y": [1, 2, 4, 3]})
    result = lc.cluster(lc.from_long(frame, subject="id", time="visit"), 1, correlation=None)
    assert list(build_means_table(result))[:3] == ["variable", "time", "visit"]
