"""The report's tables of means by visit, missing values and outliers."""

from collections.abc import Hashable
from math import ceil

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Ints
from longclust.data.array import format_time, get_categories
from longclust.io.tables import build_means_table
from longclust.plot.artists import aggregate_counts_by_tick
from longclust.plot.inputs import format_cluster_titles
from longclust.plot.style import get_color
from longclust.plot.time_axis import TimeAxis, get_axis_label
from longclust.reporting import parts
from longclust.reporting.data_handling import has_imputed_values
from longclust.reporting.parts import MISSING_TEXT, ReportTable, format_numbers, join_sentences
from longclust.results.result import Result

MAX_CLUSTERS_PER_TABLE = 4  # so that it fits a printed page
MAX_OUTLIERS = 200
MAX_VISIT_ROWS = 40
IMPUTATION_NOTE = "Imputed values are counted as observed."


def build_mean_tables(result: Result) -> list[ReportTable]:
    """Each variable's means and counts by visit, split into groups of clusters."""
    time_axis, titles = TimeAxis.from_result(result), format_cluster_titles(result.names)
    n_visits, is_irregular = len(time_axis.times), time_axis.is_irregular
    visits = np.arange(n_visits)
    if is_irregular or n_visits > MAX_VISIT_ROWS:
        visits = np.linspace(0, n_visits - 1, 11 if is_irregular else 21).round().astype(int)
    notes = [
        "Above: the cluster's fitted mean (its standard error).",
        "Below: the number of observations nearest that time."
        if is_irregular
        else "Below: the number of its members observed, and their own mean (SD). The two means "
        "can differ, as when visits were missed or membership is uncertain.",
    ]
    if (exposure := result.options.exposure) and not is_irregular:
        notes += [f"A count's fitted mean is per unit of {exposure}, and its members' own is not."]
    if has_imputed_values(result):
        notes.append(IMPUTATION_NOTE)
    if len(visits) < n_visits and not is_irregular:
        notes.append(f"{len(visits)} of the {n_visits:,} visits are listed.")
    visit_labels = np.array(time_axis.format_visits())[visits]
    tables, values = [], build_means_table(result).reset_index()
    for variable in result.dataset.get_index("variable"):
        texts = _format_mean_cells(result, variable, visits)
        levels = get_categories(result.dataset).get(str(variable), ())
        codes = ", ".join(f"{name} = {code}" for code, name in enumerate(levels))
        title = f"Means of {get_axis_label(result.dataset, variable)} by {time_axis.name}"
        for clusters in np.array_split(range(result.k), ceil(result.k / MAX_CLUSTERS_PER_TABLE)):
            cells = pd.DataFrame(texts[clusters].T, columns=[titles[j] for j in clusters])
            cells.insert(0, time_axis.title, visit_labels, allow_duplicates=True)
            dash_note = parts.explain_dash(cells, "a mean that the cluster's data do not give")
            note = join_sentences(f"The codes are {codes}." if codes else "", *notes, dash_note)
            suffix = ", continued" if clusters[0] else ""
            tables.append(ReportTable("means", title + suffix, cells, values, note))
    return tables


def build_missing_table(result: Result) -> ReportTable:
    counts, sizes = result.by_cluster("counts").values, result.sizes.values
    is_irregular = TimeAxis.from_result(result).is_irregular
    is_counted_visit = counts.any(axis=(0, 2)) | is_irregular
    counts = counts[:, is_counted_visit]
    observed_shares = counts.mean(axis=2) / np.where(sizes, sizes, np.nan)[:, None]
    values = pd.DataFrame({"Cluster": format_cluster_titles(result.names)})
    values["Values observed"] = counts.sum(axis=(1, 2))
    if is_irregular:
        values["Visits per subject"] = observed_shares.sum(axis=1)
    else:
        values["Values missing"] = sizes * counts[0].size - counts.sum(axis=(1, 2))
        values["Share missing"] = 1 - observed_shares.mean(axis=1)
        values["Missing at the last visit"] = 1 - observed_shares[:, -1]
    formats = dict.fromkeys(values, ",.0f") | {"Visits per subject": ".1f"}
    formats |= dict.fromkeys(("Share missing", "Missing at the last visit"), ".1%")
    note = join_sentences(
        "Each subject was assigned from the values that it has.",
        "" if is_counted_visit.all() else "Visits at which nobody has a value are not counted.",
        IMPUTATION_NOTE if has_imputed_values(result) else "",
    )
    table = ReportTable.from_values("missing", "Missing values", values, formats, note=note)
    cells = table.cells.rename(columns={"Share missing": "Percentage missing"})
    return table._replace(cells=cells, row_colors=[get_color(j) for j in range(result.k)])


def build_outlier_table(result: Result) -> ReportTable | None:
    if result.data is None or (values := result.wild_cells).empty:
        return None
    headers = ["Subject", "Time", "Variable", "Value", "Expected"]
    rows = values[:MAX_OUTLIERS].set_axis(headers, axis=1)
    rows = rows.astype({"Subject": str}).assign(Time=list(map(format_time, rows["Time"])))
    note = (
        "These lie far beyond all others, as typing errors do, and were taken as missing. Check "
        "them against the source."
    )
    if len(values) > MAX_OUTLIERS:
        note += f" The first {MAX_OUTLIERS} of {len(values):,} are listed."
    formats = {"Value": ",.6g", "Expected": ",.3g"}
    table = ReportTable.from_values("wild_values", "Values set aside", rows, formats)
    return table._replace(values=values, note=note, n_label_columns=3)


def _format_mean_cells(result: Result, variable: Hashable, visits: Ints) -> np.ndarray:
    """The text of each (cluster, visit) cell."""
    keys = ("means", "standard_errors", "observed_means", "observed_sd", "counts")
    *arrays, counts = (result.by_cluster(key).sel(variable=variable).values for key in keys)
    time_axis, statistics = TimeAxis.from_result(result), np.array(arrays)[..., visits]
    counts = aggregate_counts_by_tick(time_axis, time_axis.x[visits], counts)
    format_spec = parts.choose_format(statistics[0], scale=np.nanmax(statistics[3], initial=0))
    texts = np.reshape(format_numbers(statistics.flat, format_spec), (4, -1))
    cells = []
    for count, mean, error, observed_mean, sd in zip(counts.flat, *texts, strict=True):
        text = f"{mean}{'' if error == MISSING_TEXT else f' ({error})'}\nn = {count:,}"
        if observed_mean != MISSING_TEXT and not time_axis.is_irregular:
            text += f": {observed_mean} ({sd})"
        cells.append(text)
    return np.reshape(cells, (result.k, -1))
