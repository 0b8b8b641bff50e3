"""The report's description of the sample: its times, distributions and attrition."""

import numpy as np
import pandas as pd
import xarray as xr

from longclust.analysis.attrition import compare_attrition
from longclust.analysis.formatting import format_label, format_p_value
from longclust.data.array import get_categories
from longclust.data.design import find_observed_visits
from longclust.errors import InputError
from longclust.plot.inputs import SubjectSample, sample_subjects
from longclust.plot.time_axis import TimeAxis, get_axis_label, get_observation_times
from longclust.reporting.parts import (
    Paragraph,
    ReportTable,
    choose_format,
    format_numbers,
    join_sentences,
    thin_rows,
)
from longclust.reporting.request import ReportRequest
from longclust.reporting.terms import list_designs
from longclust.results.result import Result

MAX_SUBJECTS = 50_000
ATTRITION_RULES = {
    "missed_last_visit": ("Seen at the last visit", "Not seen", ""),
    "missed_any_visit": ("Seen at every visit", "Missed a visit", ""),
    "short_follow_up": (
        "Longer follow-up",
        "Shorter follow-up",
        "Subjects have their own times, so they are divided at the median length of follow-up.",
    ),
}


def sample_assigned_subjects(result: Result) -> SubjectSample | None:
    """At most `MAX_SUBJECTS` of those in the fit; None if `result` has no subjects."""
    if result.data is None:
        return None
    sample = sample_subjects(result, MAX_SUBJECTS, stratify=False)
    is_assigned = sample.cluster_indices >= 0
    n_total = int(result.sizes.sum()) if sample.note else int(is_assigned.sum())
    return SubjectSample(sample.data[is_assigned], sample.cluster_indices[is_assigned], n_total)


def build_wave_table(result: Result, sample: SubjectSample | None) -> ReportTable | None:
    """The distribution of the times of each wave, if subjects have their own times."""
    axis = TimeAxis.from_result(result)
    if sample is None or not axis.is_irregular:
        return None
    times = np.where(find_observed_visits(sample.data), get_observation_times(sample.data), np.nan)
    title = axis.title
    if axis.times.dtype.kind == "M":
        times, title = times - np.nanmin(times), "days since the earliest visit"
    values = _summarize_columns(np.sort(times, axis=1)).drop(columns="Skewness")
    values.insert(0, "Wave", values.index + 1)
    values = values.reset_index(drop=True)
    formats = dict.fromkeys(values, choose_format(values["SD"].to_numpy(), values["SD"].max()))
    formats |= {"Wave": ".0f", "Subjects": ",.0f"}
    rows, note = thin_rows(values)
    note = join_sentences("Wave n is each subject's nth visit.", note, sample.note)
    table = ReportTable.from_values("waves", f"Time within each wave: {title}", rows, formats)
    return table._replace(values=values, note=note)


def build_distribution_tables(result: Result, sample: SubjectSample | None) -> list[ReportTable]:
    """For each variable, its observed values by wave."""
    if sample is None:
        return []
    axis, data = TimeAxis.from_result(result), sample.data
    header, waves = axis.title, np.array(axis.format_visits())
    if axis.is_irregular:
        header, waves = "Wave", np.arange(1, data.shape[1] + 1).astype(str)
    summaries = {}
    for name in data.get_index("variable"):
        summary = _summarize_columns(_get_values_by_wave(data, name, axis.is_irregular))
        summaries[name] = summary.set_axis(pd.Index(waves[summary.index], name="Wave"))
    values = pd.concat(summaries, names=["Variable"]).reset_index()
    tables = []
    for name, summary in summaries.items():
        rows, note = thin_rows(summary.reset_index())
        spec = choose_format(summary["Mean"].to_numpy(), np.nan_to_num(summary["SD"].max()))
        formats = dict.fromkeys(rows, spec) | {"Subjects": ",.0f", "Skewness": "z.2f"}
        levels = get_categories(result.dataset).get(str(name), ())
        codes = ", ".join(f"{level} = {code}" for code, level in enumerate(levels))
        title = f"Observed values of {get_axis_label(result.dataset, name)}, in all clusters"
        table = ReportTable.from_values("distributions", title, rows, formats)
        table.cells.columns = [header, *rows.columns[1:]]
        note = join_sentences(f"The codes are {codes}." if codes else "", note, sample.note)
        tables.append(table._replace(values=values, note=note))
    return tables


def list_covariates(request: ReportRequest) -> dict[str, bool]:
    """The baseline columns that the model or an analysis uses, and whether each is categorical."""
    analyses, data = request.analyses, request.result.data
    designs = list_designs(request.result)
    designs += [analyses.survival.design] if analyses.survival else []
    covariates = {x.name: bool(x.levels) for design in designs for x in design.covariates}
    if analyses.covariates:
        covariates |= {name: bool(level) for name, level, _ in analyses.covariates.baseline.index}
    return {name: x for name, x in covariates.items() if data is not None and name in data.coords}


def build_attrition_table(
    request: ReportRequest, sample: SubjectSample | None
) -> ReportTable | Paragraph | None:
    if sample is None:
        return None
    covariates, variables = list_covariates(request), sample.data["variable"].values
    titles = [get_axis_label(request.result.dataset, name) for name in variables]
    data = sample.data.assign_coords(
        variable=titles if len({*titles}) == len(titles) else variables
    )
    try:
        attrition = compare_attrition(
            data, covariates, [name for name, has_levels in covariates.items() if has_levels]
        )
    except InputError as error:
        return Paragraph(f"Variables related to attrition are not listed. {error}")
    if attrition is None:
        return None
    values = attrition.table
    *headers, rule_note = ATTRITION_RULES[attrition.rule]
    level_counts = values.groupby("variable")["level"].transform("size")
    rows = values[values["variable"].duplicated() | (level_counts != 2)]  # one row if binary
    cells = {"Variable": list(map(format_label, rows["variable"], rows["level"], strict=True))}
    sizes = ((~attrition.is_lost).sum(), attrition.is_lost.sum())
    for prefix, title, size in zip(("retained", "lost"), headers, sizes, strict=True):
        cells[f"{title}\nn = {size:,}"] = [_format_group(row, prefix) for _, row in rows.iterrows()]
    cells["Standardized difference"] = format_numbers(rows["standardized_difference"], "z.2f")
    is_repeated = rows["variable"].duplicated()
    cells["p"] = np.where(is_repeated, "", rows["p"].map(format_p_value)).tolist()
    note = join_sentences(
        rule_note,
        "Cells are mean (SD) or count (%) at the first visit, among subjects with a value. Tests "
        "are Welch's t and Pearson's chi-squared, unweighted and unadjusted.",
        sample.note,
    )
    title = "Variables related to attrition"
    return ReportTable("attrition", title, pd.DataFrame(cells), values, note)


def _format_group(row: pd.Series, prefix: str) -> str:
    count, mean, sd = (row[f"{prefix}_{name}"] for name in ("n", "mean", "sd"))
    if row["level"]:
        return f"{count * mean:,.0f} ({mean:.1%})" if count else "0"
    spec = choose_format(np.array([row["retained_mean"]]), np.nan_to_num(row["retained_sd"]))
    return "{} ({})".format(*format_numbers([mean, sd], spec))


def _get_values_by_wave(data: xr.DataArray, name: object, is_irregular: bool) -> np.ndarray:
    values = data.sel(variable=name).values
    if not is_irregular:
        return values
    visit_order = np.argsort(~find_observed_visits(data), axis=1, stable=True)
    return np.take_along_axis(values, visit_order, axis=1)


def _summarize_columns(values: np.ndarray) -> pd.DataFrame:
    """A row for each column of `values` that has any, indexed by the column's index."""
    frame = pd.DataFrame(values).dropna(axis=1, how="all")
    statistics = {"Subjects": frame.count(), "Mean": frame.mean(), "SD": frame.std()}
    statistics |= {"Minimum": frame.min(), "Median": frame.median(), "Maximum": frame.max()}
    return pd.DataFrame(statistics | {"Skewness": frame.skew()})
