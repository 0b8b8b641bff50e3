"""Alternatives, scripts and imputations from the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import longclust as lc

MODEL = "--time week --variable pain --means polynomial --correlation independence --starts 2"
pytestmark = pytest.mark.usefixtures("stub_rendering")


def save_only_the_result(outputs, request):
    outputs.directory.mkdir()
    lc.save(request.result, outputs.directory / "result.nc")


def check_script(directory, monkeypatch, *names):
    """Run the script, and compare the tables `names` of its report with those in `directory`."""
    tables = {}
    monkeypatch.setattr(lc, "report", lambda x, _, script, **kw: tables.update(lc.tables(x, **kw)))
    script = Path(directory, "analysis.py").read_text("utf-8")
    assert "lc.load" not in script and str(Path.cwd()) not in script
    exec(script, {})
    for name in names:
        expected = pd.read_csv(f"{directory}/tables/{name}.csv").dropna(axis=1, how="all")
        expected = expected.select_dtypes("float")
        np.testing.assert_allclose(tables[name][list(expected)].astype(float), expected)


def test_saved_results_are_compared_and_reproduced(run_command, study_frame, monkeypatch):
    study = f"cluster {Path.cwd() / 'study.csv'} {MODEL} --align 0,4,8"
    with monkeypatch.context() as patch:
        patch.setattr("longclust.cli.workflows.write_results", save_only_the_result)
        run_command(f"{study} -k 1-2 --degree 0 -o flat")
        run_command(f"{study} -k 2 --degree 1 -o line")
    assert run_command("compare Flat=flat/result.nc line/result.nc -o fit.csv").exit_code == 0
    assert pd.read_csv("fit.csv")["model"].tolist() == ["Flat", "Flat", "line/result.nc"]
    options = "--alternative Flat=flat/result.nc --order 1,0 --new study.csv --times 8"
    invocation = run_command(f"report line/result.nc {options} -o paper")
    assert invocation.exit_code == 0, invocation.stderr
    check_script("paper", monkeypatch, "models", "coefficients", "forecasts")

    Path("paper/analysis.py").write_text("edited = True")
    assert "edited by you" in run_command("report line/result.nc -o paper --overwrite").stderr
    assert "an input" in run_command(f"report line/result.nc {options} -o flat --overwrite").stderr


def test_stacked_imputations_are_pooled(run_command, study_frame, monkeypatch):
    is_imputed = study_frame["id"] == "007"
    copies = [study_frame.assign(imp=i, age=study_frame["age"] + i * is_imputed) for i in (1, 2)]
    pd.concat(copies).to_csv("stacked.csv", index=False)
    line = f"cluster stacked.csv {MODEL} --imputation imp -k 2 --predictor age"
    invocation = run_command(f"{line} --order falling -o out")
    assert invocation.exit_code == 0, invocation.stderr
    assert (pd.read_csv("out/assignments.csv")["agreement"] == 1).all()
    check_script("out", monkeypatch, "coefficients")
    assert "not later analyses" in run_command(f"{line} --covariate age").stderr
