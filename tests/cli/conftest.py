import shlex

import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner

import longclust as lc
from longclust.cli import main


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Run a command line in an empty directory. Unexpected exceptions propagate."""
    monkeypatch.chdir(tmp_path)
    yield lambda line: CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    plt.close("all")


@pytest.fixture
def stub_rendering(monkeypatch):
    """Replace plotting and report writing, which take most of a run, with no-ops."""
    monkeypatch.setattr(lc.plot, "means", lambda result, at: None)
    monkeypatch.setattr(lc.plot, "save", lambda figure, path: None)
    monkeypatch.setattr(lc.plot, "survival", lambda survival: None)
    monkeypatch.setattr("longclust.cli.writing.write_report", lambda contents, path: None)
    monkeypatch.setattr("longclust.reporting.contents.build_structure_table", lambda result: None)
    monkeypatch.setattr("longclust.reporting.contents.build_model_check_parts", lambda result: [])
    monkeypatch.setattr(
        "longclust.reporting.sample_tables.sample_assigned_subjects", lambda _: None
    )


@pytest.fixture
def study_frame(tmp_path):
    """A long table with two groups of 20, saved as study.csv."""
    data = lc.simulate(20, means=[-5, lambda t: 10 + 3 * t], time=[0, 2, 4, 8])
    ids = ["=1+1", "007", "7", "-5", "@x", "Žofia", "a,b", *(f"s{i:02}" for i in range(33))]
    ages = np.random.default_rng(0).normal(50, 9, 40).round(1)
    data = data.assign_coords(subject=ids, age=("subject", ages))
    frame = data.to_dataframe("pain").droplevel("variable").rename_axis(["id", "week"])
    frame.to_csv(tmp_path / "study.csv")
    return frame.reset_index()
