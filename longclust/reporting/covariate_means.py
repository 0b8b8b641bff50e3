"""The report's mean trajectories at chosen values of the covariates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from longclust.data.columns import format_level
from longclust.plot.inputs import format_cluster_titles
from longclust.plot.time_axis import TimeAxis
from longclust.reporting.parts import ReportTable, format_estimates, join_with_and
from longclust.reporting.terms import list_designs
from longclust.results.mean_curves import has_model_curves, validate_covariate_values
from longclust.results.result import Result

MAX_DEFAULT_LEVELS = 4
MAX_LISTED_TIMES = 5


def resolve_covariate_values(result: Result, at: Mapping[str, Any] | None) -> dict[str, Any]:
    """`at`, or else the levels of the first categorical covariate that interacts with time."""
    if at is not None:
        return {name: x.tolist() for name, x in validate_covariate_values(result, at).items()}
    terms = [term for design in list_designs(result)[:2] for term in design.terms]
    for covariate in (x for term in terms if term.time_power for x in term.covariates):
        levels: list[Any] = list(covariate.levels)
        if not levels and result.data is not None:
            distinct = pd.Series(result.data[covariate.name].values.ravel()).dropna().unique()
            levels = sorted(distinct.tolist()) if len(distinct) == 2 else []
        if 0 < len(levels) <= MAX_DEFAULT_LEVELS and has_model_curves(result):
            return {covariate.name: levels}
    return {}


def build_covariate_mean_table(result: Result, at: Mapping[str, Any]) -> ReportTable | None:
    """The means at `at`, with a row for each cluster and combination and a column for each time."""
    if not at:
        return None
    axis = TimeAxis.from_result(result)
    count = min(len(axis.times), MAX_LISTED_TIMES)
    indices = np.linspace(0, len(axis.times) - 1, count).round().astype(int)
    lists = {name: np.atleast_1d(x) for name, x in at.items()}
    means = result.predict_means(axis.times[indices], lists)[
        ["mean", "standard_error", "low", "high"]
    ]
    covariate_dims = means["mean"].dims[: len(at)]
    dims = ["variable", "cluster", *covariate_dims, "time"]
    values = means.to_dataframe(dims).reset_index()
    rows = values[::count]
    cells = pd.DataFrame({"Cluster": format_cluster_titles(rows["cluster"])})
    if len(result.families) > 1:
        cells.insert(0, "Variable", list(map(str, rows["variable"])))
    for name, dim in zip(at, covariate_dims, strict=True):
        cells.insert(cells.shape[1], name, list(map(format_level, rows[dim])), True)
    n_labels = cells.shape[1]
    texts = format_estimates(values, "mean", separator="\n").reshape(-1, count)
    for label, column in zip(np.array(axis.format_visits())[indices], texts.T, strict=True):
        cells.insert(cells.shape[1], f"{axis.title} {label}", column, True)
    title = f"Fitted means by {join_with_and(at)}, with 95% intervals"
    note = "Any other covariate is at its average."
    return ReportTable("means_at", title, cells, values, note, n_label_columns=n_labels)
