"""The report's comparisons of slopes and of covariate effects between clusters."""

import numpy as np
import pandas as pd

from longclust.analysis.formatting import format_p_value
from longclust.data.array import format_time
from longclust.errors import InputError
from longclust.plot.inputs import format_cluster_titles
from longclust.plot.time_axis import TimeAxis
from longclust.reporting.model_description import TIME_TRANSFORM_TEXTS
from longclust.reporting.parts import ReportTable, format_estimates, join_sentences
from longclust.reporting.terms import build_term_labels, list_designs
from longclust.results.mean_curves import has_model_curves
from longclust.results.result import Result

MAX_ROWS = 60
SELECTION_NOTE = (
    "The clusters were formed from these trajectories, so a small p is no evidence that they are "
    "distinct groups. No p is adjusted for multiple comparisons."
)


def build_contrast_tables(result: Result) -> list[ReportTable]:
    if result.k == 1 or not has_model_curves(result):
        return []
    try:
        slopes, effects = result.compare_slopes(), result.compare_effects()
    except InputError:  # the section on coefficients gives the reason
        return []
    axis, tables = TimeAxis.from_result(result), []
    if len(slopes):
        ends = slopes[["start", "end"]].map(_round_time)
        unit = "days" if axis.times.dtype.kind in "mM" else axis.name
        unit = TIME_TRANSFORM_TEXTS.get(result.options.time_transform or "", "{}").format(unit)
        note = (
            f"A slope is the average change over the period, on the scale of the coefficients, "
            f"per unit of time ({unit}). {SELECTION_NOTE}"
        )
        labels = {"Period": ends["start"] + " to " + ends["end"]}
        tables.append(_build_table(result, "slopes", "Differences in slope", slopes, labels, note))
    if len(effects):
        labels = {"Term": effects["term"].replace(build_term_labels(list_designs(result)))}
        title = "Differences in the covariates' effects"
        tables.append(_build_table(result, "effects", title, effects, labels, SELECTION_NOTE))
    return tables


def _round_time(time: object) -> str:
    return format_time(float(f"{time:.4g}") if isinstance(time, float) else time)


def _build_table(
    result: Result, name: str, title: str, values: pd.DataFrame, labels: dict, note: str
) -> ReportTable:
    if len(result.families) > 1:
        labels = {"Variable": values["variable"].astype(str)} | labels
    cells = pd.DataFrame(labels)
    is_repeated = cells.duplicated()
    first, second = (format_cluster_titles(values[key]) for key in ("cluster", "against"))
    cells["Comparison"] = [f"{a} vs {b}" for a, b in zip(first, second, strict=True)]
    if result.groups is not None:
        cells["Comparison"] = cells["Comparison"].str.replace("Cluster", "Group")
    cells["Difference (95% interval)"] = format_estimates(values, "estimate")
    cells["p"] = values["p"].map(format_p_value)
    if is_repeated.any():
        cells["Overall p"] = np.where(is_repeated, "", values["overall_p"].map(format_p_value))
    cells.loc[is_repeated, list(labels)] = ""
    if len(cells) > MAX_ROWS:
        note = join_sentences(note, f"The first {MAX_ROWS} of {len(cells):,} are listed.")
    return ReportTable(name, title, cells[:MAX_ROWS], values, note, n_label_columns=len(labels) + 1)
