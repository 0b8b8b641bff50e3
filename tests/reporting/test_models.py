"""The report names the model that was fitted, and lists its numbers."""

import re
from pathlib import Path

import numpy as np
import pytest

import longclust as lc
from longclust._kernels.gaussian.structures import STRUCTURES
from longclust.plot.covariance_descriptions import CORRELATIONS
from longclust.reporting.cluster_tables import build_fit_table
from longclust.reporting.coefficients import build_coefficient_tables
from longclust.reporting.methods import describe_methods, find_references
from longclust.reporting.references import REFERENCES
from longclust.reporting.request import ReportRequest

LINEAR = {"means": "polynomial", "degree": 1, "method": "mixture"}


@pytest.fixture(scope="module")
def data():
    return lc.simulate([40, 30], means=[0, lambda t: 6 + t], time=range(5))


@pytest.mark.parametrize(
    ("options", "name", "author"),
    [
        (LINEAR | {"correlation": "independence"}, "a group-based trajectory model", "Nagin DS"),
        (LINEAR | {"correlation": "growth"}, "a growth mixture model", "Muthén B"),
        (LINEAR | {"correlation": "ar1", "variance": "trend"}, "latent class mixed", "Proust-Lima"),
        ({"method": "kmeans"}, "Mahalanobis", "Ferreira FJN"),
        ({"correlation": None}, "Euclidean", "Genolini C"),
        ({"method": "fuzzy"}, "fuzzy c-means", "Bezdek JC"),
    ],
)
def test_methods_name_and_cite_the_model(data, options, name, author):
    paragraphs = describe_methods(ReportRequest(lc.cluster(data, 2, **options)))
    assert name in paragraphs[0]
    assert any(reference.startswith(author) for reference in find_references(paragraphs))
    assert not re.search(r"\w_\w|\(s\)|None|nan|  ", " ".join(paragraphs))


def test_structures_are_described_and_references_documented():
    assert set(CORRELATIONS) >= set(STRUCTURES)
    page = " ".join((Path(__file__).parents[2] / "docs/references.md").read_text("utf-8").split())
    assert [reference for reference in REFERENCES.values() if reference not in page] == []


def test_bold_row_is_the_selected_model(data):
    result = lc.cluster(data, range(1, 4), correlation="growth", **LINEAR).select(3)
    table = build_fit_table(result)
    (row,) = {row for row, _ in table.bold_cells}
    actual = float(table.cells["Log-likelihood"][row].replace(",", ""))
    assert actual == pytest.approx(result.log_likelihood, abs=0.005) and row == 2


def test_coefficient_precision_follows_the_standard_error(data):
    result = lc.label(lc.cluster(data, 2, correlation="exchangeable", **LINEAR), ["flat", "rising"])
    cells, rows = (
        build_coefficient_tables(result)[0].cells,
        result.parameters.query("part == 'mean'"),
    )
    assert cells["Cluster"].tolist() == ["flat", "", "rising", ""]
    assert cells["Term"].tolist() == ["intercept", "time"] * 2
    rounding_errors = np.abs(cells["Estimate"].astype(float) - rows["estimate"].to_numpy())
    assert (rounding_errors < rows["standard_error"].to_numpy() / 50).all()
