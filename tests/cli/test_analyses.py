"""Models, survival and labels from the command line match those of the Python API."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import longclust as lc

STUDY_ARGUMENTS = "study.csv --time week --variable pain"
pytestmark = pytest.mark.usefixtures("stub_rendering")


@pytest.fixture
def cohort_frame(tmp_path):
    """Two groups with different hazards, and a covariate that changes over time."""
    rng = np.random.default_rng(1)
    data = lc.simulate([70, 50], means=[0, lambda t: 8 + t], time=[0, 1, 2, 3])
    weeks = 3.5 + rng.exponential(np.where(data["group"], 4, 12))
    data = data.assign_coords(
        weeks=("subject", weeks.clip(max=20).round(2)),
        died=("subject", (weeks < 20).astype(int)),
        age=("subject", rng.normal(50, 9, 120).round(1)),
    )
    table = data.to_dataframe("pain").droplevel("variable").rename_axis(["id", "week"])
    table["rain"] = rng.integers(0, 2, len(table))
    table["pain"] += 2 * table["rain"]
    table.reset_index().to_csv(tmp_path / "study.csv", index=False)
    return table.reset_index()


def test_default_model_matches_python_api(run_command, cohort_frame):
    invocation = run_command(f"cluster {STUDY_ARGUMENTS} -k 2 -o out")
    expected = lc.cluster(lc.read("study.csv", time="week", variables="pain"), 2)
    assert lc.load("out/result.nc").options == expected.options, invocation.stderr


def test_explicit_model_matches_python_api(run_command, cohort_frame):
    model_options = "--means polynomial --degree 1 --correlation exchangeable --family pain=normal"
    model_options += " --adjust rain,age:week --predictor age"
    invocation = run_command(
        f"cluster {STUDY_ARGUMENTS} -k 2 {model_options} --bootstrap-test 3 -o out"
    )
    assert "2 against 1" in invocation.stdout, invocation.stderr
    expected = lc.cluster(
        lc.read("study.csv", time="week", variables="pain", covariates=["rain"]),
        2,
        means="polynomial",
        degree=1,
        correlation="exchangeable",
        adjust=["rain", "age:week"],
        predictors="age",
    )
    coefficients = pd.read_csv("out/tables/coefficients.csv")
    np.testing.assert_allclose(coefficients["estimate"], expected.parameters["estimate"])
    assert coefficients.set_index("term")["estimate"]["rain"] == pytest.approx(2, abs=0.5)
    fit_table = pd.read_csv("out/tables/fit.csv")
    assert fit_table["Log-likelihood"][fit_table["Shown"]].item() == pytest.approx(
        expected.log_likelihood
    )
    assert run_command("predict out/model.nc study.csv").exit_code == 0
    labels = [pd.read_csv(name)["cluster"] for name in ("predictions.csv", "out/assignments.csv")]
    assert labels[0].equals(labels[1])


@pytest.mark.parametrize("joint_options", ["", "--joint --means polynomial --degree 1"])
def test_predict_risk_from_saved_survival_model(run_command, cohort_frame, joint_options):
    event_options = f"--event weeks,died --event-adjust age {joint_options}"
    invocation = run_command(f"cluster {STUDY_ARGUMENTS} -k 2 {event_options} -o out")
    assert invocation.exit_code == 0 and "Hazard ratios" in invocation.stdout
    assert pd.read_csv("out/tables/hazard_ratios.csv")["low"][0] > 1

    first_ids = cohort_frame.groupby("group")["id"].first()
    cohort_frame[cohort_frame["id"].isin(first_ids) & (cohort_frame["week"] < 2)].drop(
        columns=["weeks", "died"]
    ).to_csv("new.csv", index=False)
    assert run_command("predict out/survival.nc new.csv --horizon 10").exit_code == 0
    low_risk, high_risk = pd.read_csv("predictions.csv")["risk"]
    assert 0 < low_risk < high_risk < 1
    assert "--horizon" in run_command("predict out/survival.nc new.csv -o other.csv").stderr
    assert (
        "survival.nc"
        in run_command("predict out/model.nc new.csv --horizon 10 -o other.csv").stderr
    )


def test_report_labels_and_compares_saved_result(run_command, cohort_frame):
    run_command(f"cluster {STUDY_ARGUMENTS} -k 1-2 -o out")
    labels = "--order falling --names High,=Low --label pain=Pain"
    assert (
        run_command(f"report out/result.nc {labels} --covariate age --per age=10 -o new").exit_code
        == 0
    )
    before, after = (pd.read_csv(f"{name}/assignments.csv")["cluster"] for name in ("out", "new"))
    assert after.equals(before.map({0: "'=Low", 1: "High"}))
    assert pd.read_csv("new/tables/odds_ratios.csv")["per"].tolist() == [10]
    assert "holds no subjects" in run_command("report out/model.nc").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--event weeks", "two columns"),
        ("--landmark 3", "--event TIME,STATUS"),
        ("--event weeks,died --hazard piecewise", "--joint"),
        ("--event weeks,died --joint --landmark 3", "every visit"),
        ("--event weeks,age", "age"),
        ("--outcome weeks,died", "--event"),
        ("--label ache=Ache", "not for ache"),
        ("--family pain=banana", "banana"),
        ("--adjust snow", "snow"),
    ],
)
def test_invalid_options_fail_before_fit(run_command, cohort_frame, monkeypatch, options, message):
    monkeypatch.setattr(lc, "cluster", None)
    invocation = run_command(f"cluster {STUDY_ARGUMENTS} {options}")
    assert invocation.exit_code == 1 and message in invocation.stderr
    assert not Path("longclust-results").exists()


def test_degree_by_cluster(run_command, cohort_frame):
    run_command(f"cluster {STUDY_ARGUMENTS} --degree 0,1 --correlation exchangeable -o out")
    terms = pd.read_csv("out/tables/coefficients.csv").query("part == 'mean'")["term"]
    assert sorted(terms) == ["intercept", "intercept", "time"]
