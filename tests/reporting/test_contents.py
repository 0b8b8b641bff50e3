"""Alternatives, the checklist, covariates, time origins, new subjects and imputations."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longclust as lc
from longclust.reporting.contents import TABLE_NAMES, build_report_parts
from longclust.reporting.methods import describe_methods
from longclust.reporting.parts import CodeListing, Paragraph, ReportFigure, ReportTable
from longclust.reporting.request import Analyses, ReportRequest

LINEAR = {"means": "polynomial", "degree": 1, "correlation": "independence", "n_init": 2}
pytestmark = pytest.mark.usefixtures("skip_slow_tables")


@pytest.fixture(scope="module")
def data():
    """Groups of 40 and 20 at times 60 to 63. A drug adds 1 to the slope."""
    rng, time = np.random.default_rng(0), np.arange(4)
    drug, years = np.arange(60) % 2, 63.5 + rng.exponential(3, 60)
    values = np.repeat([0 * time, 12 + time], [40, 20], axis=0) + drug[:, None] * time
    values = values + rng.normal(size=(60, 4))
    values[::7, -1] = np.nan
    columns = {"drug": drug, "race": np.arange(60) % 3, "years": years, "died": years < 67}
    data = lc.as_trajectories(values, time=60 + time)
    return data.assign_coords({name: ("subject", x) for name, x in columns.items()})


def build_parts(*arguments, **keywords):
    """All parts, and the first table of each name."""
    parts = build_report_parts(ReportRequest(*arguments, **keywords))
    tables = {part.name: part for part in parts[::-1] if isinstance(part, ReportTable)}
    assert tables.keys() <= set(TABLE_NAMES)
    return parts, tables


def test_alternatives_supply_the_evidence_and_complete_the_checklist(data):
    alternatives = {
        "flat": lc.cluster(data, [1, 2], **LINEAR | {"degree": 0}),
        "mixed": lc.cluster(data, [1, 2], **LINEAR | {"correlation": "exchangeable"}),
        "fewer": lc.cluster(data[1:], 2, **LINEAR, scales="dispersion"),
    }
    final = lc.cluster(data, 2, predictors="C(race)", **LINEAR)
    parts, tables = build_parts(final, alternatives=alternatives)
    np.testing.assert_allclose(tables["fit"].values["BIC"], alternatives["mixed"].criteria["bic"])
    assert tables["fit"].title.endswith(": mixed") and len(tables["models"].values) == 6
    assert "fewer is not comparable" in tables["models"].note
    checklist = tables["checklist"].values.set_index("Item")
    assert len(checklist) == 21 and checklist.query("Reported != 'Yes'").index.tolist() == [
        "2",
        "16",
    ]
    for item, kind, name in [
        ("3b", ReportTable, "attrition"),
        ("14c", ReportFigure, "trajectories"),
    ]:
        number = int(re.findall(r"\d+", checklist["Where, or why not"][item])[-1])
        assert [part for part in parts if isinstance(part, kind)][number - 1].name == name
    texts = [part.text for part in parts if isinstance(part, Paragraph)]
    texts += [part.cells.to_string() for part in parts if isinstance(part, ReportTable)]
    assert "C(race)" not in " ".join(texts) and "race: 2 vs 0" in " ".join(texts)


def test_one_fit_leaves_items_unmet_and_moves_the_time_origin(data):
    _, tables = build_parts(lc.cluster(data, 1, family="normal", **LINEAR))
    checklist = tables["checklist"].values
    assert checklist.query("Reported == 'No'")["Item"].tolist() == ["6a", "6b", "7", "10"]
    table = data.to_series().dropna().reset_index(name="y")
    expected = np.polyfit(table["time"] - 60, table["y"], 1)[::-1]
    np.testing.assert_allclose(tables["coefficients"].values["estimate"][:2], expected, rtol=1e-3)
    assert "moved to time 60" in tables["coefficients"].note
    expected_skewness = stats.skew(data.values[..., 0], bias=False, nan_policy="omit")
    np.testing.assert_allclose(tables["distributions"].values["Skewness"], expected_skewness)


def test_waves_are_the_subjects_nth_visits(data):
    times = np.arange(4) + np.random.default_rng(0).uniform(0, 0.9, (60, 4))
    result = lc.cluster(lc.as_trajectories(data.fillna(0).values, time=times), 1, **LINEAR)
    waves = lc.tables(result)["waves"]
    np.testing.assert_allclose(waves[["Mean", "SD"]].T, [times.mean(0), times.std(0, ddof=1)])


def test_a_trial_is_reported_by_arm_with_forecasts_and_risks(data):
    result = lc.cluster(data, 2, adjust=["drug", "drug:time"], **LINEAR)
    analyses = Analyses(survival=lc.survival(result, lc.Event("years", "died")))
    new = data[[0, 59], :2]
    parts, tables = build_parts(result, analyses, new=new, times=[63], horizons=[65, 66])
    means = tables["means_at"].values.query("time == 63").set_index(["cluster", "drug"])["mean"]
    np.testing.assert_allclose(means, [0, 3, 15, 18], atol=0.8)
    np.testing.assert_allclose(tables["forecasts"].values["mean"], [0, 18], atol=0.8)
    assert abs(tables["slopes"].values["estimate"].item()) == pytest.approx(1, abs=0.3)
    assert tables["risks"].cells["To time"].tolist() == ["65", "66"] * 2
    assert tables["accuracy"].values["horizon"].tolist() == [65, 66]
    assert next(x for x in parts if isinstance(x, ReportFigure)).title.endswith("by drug")
    for arguments in ({"at": {"race": [0]}}, {"times": [63]}, {"horizons": 65}):
        with pytest.raises(lc.InputError, match=next(iter(arguments))):
            lc.tables(result, **arguments)


def test_imputations_are_pooled_by_rubins_rules(data):
    doses = np.random.default_rng(0).normal(size=(3, 60))
    doses[:, 15:] = doses[0, 15:]
    copies = [data.assign_coords(dose=("subject", row)) for row in doses]
    pooled = lc.cluster_imputations(copies, 2, predictors="dose", **LINEAR)
    pooled = lc.label(pooled, ["high", "low"], order="falling")
    parts, tables = build_parts(pooled)
    assert tables["clusters"].values["Subjects"].tolist() == [20, 40]
    rows = pd.concat(result.parameters.query("term == 'dose'") for result in pooled.results)
    variance = (rows["standard_error"] ** 2).mean() + 4 / 3 * rows["estimate"].var()
    actual = tables["coefficients"].values.query("term == 'dose'")["standard_error"].item()
    assert actual == pytest.approx(np.sqrt(variance))
    assert "first imputation" in tables["means"].title
    methods = " ".join(describe_methods(ReportRequest(pooled)))
    assert "Rubin 1987" in methods and "none was imputed" not in methods
    assert "lc.cluster_imputations" in next(x.text for x in parts if isinstance(x, CodeListing))
    with pytest.raises(lc.InputError, match="pooled"):
        lc.tables(pooled, new=data)
