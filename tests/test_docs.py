"""The manual's code, the docstrings' examples and the example scripts run as written."""

import doctest
import inspect
import re
import runpy
from dataclasses import replace
from pathlib import Path

import joblib
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import datasets

import longclust as lc
from longclust.clustering.pipeline import fit_result
from longclust.reporting.parts import ReportFigure

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCKS = {
    page: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES
}
# The finding and recommended k that each page's text states for its `result`.
EXPECTED_FINDINGS = {
    "first-analysis.md": ("groups", 3),
    "worked-trial.md": ("one", 1),
    "worked-binary.md": ("one", 1),
    "worked-growth.md": ("groups", 3),
}
RESULTS_BY_CALL = {}
PUBLIC_CALLABLES = {
    f"{module.__name__}.{name}": member
    for module in (lc, lc.plot, lc.metrics)
    for name in module.__all__
    if callable(member := getattr(module, name))
} | {f"longclust.datasets.{f.__name__}": f for f in (lc.datasets.load, lc.datasets.path)}


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.fixture(autouse=True)
def share_identical_fits(monkeypatch, request):
    """Many examples start with the same call, and results are immutable, so it runs once.

    Unless a page's finding is checked, it has few starts, one subsample and no curved groups.
    """
    is_checked = any(name in request.node.name for name in [*EXPECTED_FINDINGS, "positions"])
    if not is_checked:
        request.getfixturevalue("single_subsample")

    def fit_once(data, ks, options, correlation, centres, progress):
        if not is_checked:
            continuum = 0 if options.continuum == "auto" else options.continuum
            options = replace(options, n_init=min(options.n_init, 4), continuum=continuum)
        key = joblib.hash((data.to_dict("array"), ks, options, correlation, centres))
        if key not in RESULTS_BY_CALL:
            RESULTS_BY_CALL[key] = fit_result(data, ks, options, correlation, centres, progress)
        return RESULTS_BY_CALL[key]

    monkeypatch.setattr("longclust.clustering.api.fit_result", fit_once)


@pytest.fixture(autouse=True)
def skip_report_figures(monkeypatch):
    """The tests of the report draw its figures, check the model and compare the structures."""
    monkeypatch.setattr("longclust.reporting.contents.build_structure_table", lambda result: None)
    monkeypatch.setattr("longclust.reporting.contents.build_model_check_parts", lambda result: [])
    monkeypatch.setattr(ReportFigure, "figure", Figure(figsize=(0.2, 0.2)))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCKS[page]], ids=lambda page: page.name
)
def test_code_in_pages_runs(page):
    namespace = {}
    exec(compile("\n".join(CODE_BLOCKS[page]), page.name, "exec"), namespace)
    assert namespace["lc"] is lc
    if page.name in EXPECTED_FINDINGS:
        assert (
            namespace["result"].finding,
            namespace["result"].recommended_k,
        ) == EXPECTED_FINDINGS[page.name]


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_docstring_examples_run(name):
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for test in doctest.DocTestFinder().find(
        PUBLIC_CALLABLES[name], name, module=False, globs={"np": np}
    ):
        runner.run(test)
    assert not runner.failures


def test_public_functions_document_returns_and_examples():
    missing_sections = [
        f"{name}: {section}"
        for name, member in PUBLIC_CALLABLES.items()
        for section in ("Returns\n---", ">>> ")
        if inspect.isfunction(member) and section not in inspect.getdoc(member)
    ]
    assert missing_sections == []


@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name
)
def test_examples_write_figures(script, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "load_breast_cancer", datasets.load_iris)  # a smaller table
    runpy.run_path(str(script), run_name="__main__")
    assert list(tmp_path.glob("*.png"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in lc.__all__ if not re.search(rf"\b{name}\b", text)] == []
