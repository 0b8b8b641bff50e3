"""The Word file and `lc.tables` have the same content as the HTML report."""

import docx
import numpy as np
import pandas as pd
import pytest

import longclust as lc
from longclust.reporting.contents import TABLE_NAMES, build_report_parts
from longclust.reporting.parts import ReportFigure, ReportTable
from longclust.reporting.request import Analyses, ReportRequest
from longclust.reporting.word import write_word

MARKUP_NAMES = ["<w:p>&amp;", "{ DATE }\x07"]


@pytest.fixture(scope="module")
def result():
    data = lc.simulate([30, 20], means=[0, lambda t: 20 + t], time=range(4))
    years = 3 + np.random.default_rng(0).exponential(3, 50)
    data = data.assign_coords(years=("subject", years.clip(max=7)), died=("subject", years < 7))
    result = lc.cluster(data, range(1, 4)).select(2)
    return lc.label(result, MARKUP_NAMES, axes={"y1": "Pain (0-10)", "time": "Week"})


@pytest.fixture(scope="module")
def survival(result):
    return lc.survival(result, lc.Event("years", "died"))


@pytest.fixture(scope="module")
def parts_and_document(result, survival, tmp_path_factory):
    parts = build_report_parts(ReportRequest(result, Analyses(survival=survival)))
    figures = [part for part in parts if isinstance(part, ReportFigure)]
    parts = [part for part in parts if not isinstance(part, ReportFigure)] + figures[:1]
    path = tmp_path_factory.mktemp("word") / "report.docx"
    write_word(parts, path)
    return parts, docx.Document(path)


def test_word_tables_match_the_report_cells(parts_and_document):
    parts, document = parts_and_document
    tables = [part for part in parts if isinstance(part, ReportTable)]
    assert {"survival", "hazard_ratios"} <= {table.name for table in tables} <= set(TABLE_NAMES)
    for table, word_table in zip(tables, document.tables, strict=True):
        cells = [[cell.text.removeprefix("■ ") for cell in row.cells] for row in word_table.rows]
        cells = [[cell.replace("\N{MINUS SIGN}", "-") for cell in row] for row in cells]
        expected = [list(table.cells.columns), *table.cells.to_numpy().tolist()]
        assert cells == [[cell.replace("\x07", "\ufffd") for cell in row] for row in expected]


def test_captions_are_numbered_and_no_author_is_named(parts_and_document):
    _, document = parts_and_document
    captions = [p.text for p in document.paragraphs if p.style.name == "Caption"]
    assert captions[0] == "Table 1. Clusters" and captions[-1].startswith("Figure 1. Mean traj")
    assert len(document.inline_shapes) == 1 and document.core_properties.author == ""


def test_tables_returns_unrounded_values(result, survival):
    tables = lc.tables(result, survival=survival)
    assert tables["clusters"]["Share"].tolist() == [0.6, 0.4]
    np.testing.assert_array_equal(tables["means"]["mean"], result.means.values.ravel())
    pd.testing.assert_frame_equal(tables["hazard_ratios"], survival.hazard_ratios)


def test_analysis_of_other_clusters_raises(result, survival):
    with pytest.raises(lc.InputError, match="other clusters"):
        lc.tables(lc.label(result, number_from=1), survival=survival)


def test_unsupported_suffix_raises(result, tmp_path):
    with pytest.raises(lc.InputError, match=r"\.docx or \.html"):
        lc.report(result, tmp_path / "report.pdf")
    assert not list(tmp_path.iterdir())
