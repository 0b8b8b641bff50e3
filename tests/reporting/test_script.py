"""A report's script gives the same tables, and never replaces a user's file."""

import ast
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import longclust as lc
from longclust.io.provenance import get_source, persist_source
from longclust.reporting.request import Analyses, ReportRequest
from longclust.reporting.script import build_script, format_literal
from longclust.reporting.script_file import write_script_beside

LINEAR = {"means": "polynomial", "degree": 1, "correlation": "independence", "n_init": 2}
HOSTILE_TEXT = '\'"""\\\n\r\u2028); raise SystemExit # {x}'
pytestmark = pytest.mark.usefixtures("skip_slow_tables")


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    data = lc.simulate([30, 20, 20], means=[8, 0, 16], time=range(4)).drop_vars("group")
    years = 3.5 + rng.exponential(3, 70)
    columns = {"years": years.clip(max=7), "died": (years < 7) * 1, "dose": rng.integers(0, 3, 70)}
    columns["site"] = rng.choice(["north", "south"], 70)
    table = lc.to_long(data.assign_coords({k: ("subject", x) for k, x in columns.items()}))
    table.to_csv(path := tmp_path / "it's.csv", index=False)
    arguments = {"time": "time", "variables": "y1"}
    return lc.read(path, **arguments)


def run_script(text, monkeypatch):
    """The tables of the report that the script would write."""
    tables = {}

    def capture_tables(result, path, script, **arguments):
        tables.update(lc.tables(result, **arguments))

    monkeypatch.setattr(lc, "report", capture_tables)
    exec(text, {})
    return tables


def test_script_reproduces_every_table(data, monkeypatch, tmp_path):
    monkeypatch.setattr("longclust.reporting.predictions.build_accuracy_parts", lambda *_: [])
    result = lc.cluster(data, 3, **LINEAR).reorder([2, 0, 1])
    result = lc.label(result, ["a", HOSTILE_TEXT, "c"], axes={"y1": HOSTILE_TEXT})
    analyses = {
        "covariates": lc.compare_clusters(
            result, ["site", "dose"], against={"site": "south"}, per={"dose": 2}, reference="c"
        ),
        "survival": lc.survival(result, lc.Event("years", "died", adjust="dose")),
    }
    alternatives = {HOSTILE_TEXT: lc.cluster(data, 1, **LINEAR | {"degree": 0})}
    script = build_script(ReportRequest(result, Analyses(**analyses), alternatives=alternatives))
    assert not script.limitations and str(tmp_path) not in script.text
    assert script.text.count("lc.read(") == 1
    expected = lc.tables(result, alternatives=alternatives, **analyses)
    actual = run_script(script.text, monkeypatch)
    assert actual.keys() == expected.keys()
    for name in expected.keys() - {"checklist"}:
        pd.testing.assert_frame_equal(actual[name], expected[name], obj=name)


def test_changed_data_are_loaded_from_the_saved_result(data, monkeypatch):
    changes = [data[1:], data.copy(data=data.values * 2), data.assign_coords(dose=data["dose"] + 1)]
    assert get_source(data) and not any(map(get_source, changes))
    result = lc.cluster(changes[0], 2, correlation=None, n_init=1)
    script = build_script(ReportRequest(result))
    assert "lc.save" in script.limitations[0] and "it's.csv" not in script.text
    lc.save(result, "result.nc")
    assert run_script(script.text, monkeypatch)["means"].equals(lc.tables(result)["means"])


def test_the_source_is_saved_only_with_the_subjects(data):
    result = lc.cluster(persist_source(data), 1, **LINEAR)
    lc.save(result, "result.nc")
    lc.save(result, "model.nc", data=False)
    assert get_source(lc.load("result.nc").data) == get_source(data)
    assert "it's.csv" not in repr(lc.load("model.nc").dataset.attrs)


def test_literals_round_trip():
    value = {HOSTILE_TEXT: [np.str_("a"), np.int64(1), np.float64(0.1), (None,), np.True_]}
    assert ast.literal_eval(format_literal(value)) == value
    assert format_literal([date(2020, 1, 2), -np.inf]) == "['2020-01-02', float('-inf')]"


def test_only_an_unedited_script_is_replaced(tmp_path):
    report_path, script_path = tmp_path / "paper.docx", tmp_path / "paper_analysis.py"
    write_script_beside(report_path, "first = 1\n")
    write_script_beside(report_path, "second = 2\n")
    assert script_path.read_text().startswith("second")
    script_path.write_text(edited := script_path.read_text().replace("second", "edited"))
    with pytest.warns(UserWarning, match="paper_analysis_2.py"):
        write_script_beside(report_path, "third = 3\n")
    assert script_path.read_text() == edited
    assert Path(tmp_path, "paper_analysis_2.py").read_text().startswith("third")
