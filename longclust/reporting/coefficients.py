"""The report's tables of a model's parameters."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from longclust.analysis.formatting import format_p_value, format_ratio_columns
from longclust.analysis.pooling.result import PooledResult
from longclust.correlation.fit import convert_times_to_index
from longclust.errors import InputError
from longclust.models.clusters import MixtureFit
from longclust.plot.inputs import format_cluster_titles
from longclust.plot.time_axis import TimeAxis
from longclust.plot.value_axis import COUNT_FAMILIES
from longclust.reporting.imputations import map_results
from longclust.reporting.model_description import TIME_TRANSFORM_TEXTS
from longclust.reporting.parts import (
    MISSING_TEXT,
    Paragraph,
    ReportTable,
    format_numbers,
    join_sentences,
    join_with_and,
)
from longclust.reporting.terms import build_term_labels, format_powers, list_designs
from longclust.results.result import Result

MAX_ROWS = 150
MAX_EXTRA_DECIMALS = 1  # that a term may get for its table to have one number of them
MAX_SPLINE_COEFFICIENTS = 30  # with more, the coefficients of the means are omitted
PARTS_BY_TITLE = {
    "Coefficients of the trajectories": ("mean", "adjust"),
    "Estimated shares and predictors of membership": ("share", "membership"),
    "Variances and other parameters": ("covariance", "family"),
    "Coefficients of the hazard": ("hazard",),
}
TIMED_PARTS = ("mean", "covariance")  # whose estimates depend on the origin of time
LINK_SCALES = {
    "binary": "{link}",
    "ordinal": "cumulative {link}",
    "beta": "logit",
    "censored": "uncensored latent",
    **dict.fromkeys(COUNT_FAMILIES, "log"),
}
TERM_LABELS = {
    "sd_ratio": "SD at the last time over that at the first",
    "df": "degrees of freedom of the errors",
    "size": "size (the inverse of the overdispersion)",
    "rho": "correlation",
    "phi": "autocorrelation",
    "scale": "relative variance",
    "range": "range of the serial correlation",
    "nugget": "proportion of variance: noise",
    "noise": "proportion of variance: noise",
    "serial": "proportion of variance: serial",
    "intercept": "proportion of variance: intercept",
}
TRANSFORMED_NOTE = "A transformed outcome is in SDs of its noise."
BOUNDARY_NOTE = (
    "\N{DAGGER} At the end of its range, or not bounded by the data, so it has no standard error."
)


def build_coefficient_tables(
    model: Result | PooledResult, reference: Hashable | None = None
) -> list[Any]:
    """A table for each part of the model that has parameters, or a paragraph on its omission.

    Membership odds and hazard ratios are against the cluster `reference`, by default the first.
    """
    result = model.results[0] if isinstance(model, PooledResult) else model
    if result.method != "mixture":
        return []
    model, is_recentred = _move_time_origin(model, result)
    result = model.results[0] if isinstance(model, PooledResult) else model
    reference_index = result.names.index(reference) if reference in result.names else 0
    try:
        values = _compute_parameters(model, result.options.event, reference_index)
    except InputError as error:
        return [Paragraph(f"The coefficients are not listed. {error}")]
    listed, is_mean = values, values["part"] == "mean"
    tables: list[ReportTable | Paragraph] = []
    if is_mean.sum() > MAX_SPLINE_COEFFICIENTS and _has_spline_terms(values[is_mean]):
        listed = values[~is_mean]
        tables += [Paragraph("The curves are not polynomials, so see the means by visit for them.")]
    for title, model_parts in PARTS_BY_TITLE.items():
        rows = listed[listed["part"].isin(model_parts)]
        if rows.empty:
            continue
        cells = _format_cells(result, rows[:MAX_ROWS])
        note = join_sentences(
            _describe_scale(result, rows, format_cluster_titles(result.names)[reference_index]),
            _describe_origin(result)
            if is_recentred and rows["part"].isin(TIMED_PARTS).any()
            else "",
            "FMI is the fraction of missing information." if "FMI" in cells else "",
            BOUNDARY_NOTE if rows["on_bound"].any() else "",
            f"The first {MAX_ROWS} of {len(rows):,} are listed." if len(rows) > MAX_ROWS else "",
        )
        if (rows["part"] == "share").all():
            title = "Estimated shares"
        if isinstance(model, PooledResult):
            title += f", pooled over {len(model.results)} imputations"
        elif result.descriptive:
            title += ", for one population"
        table = ReportTable("coefficients", title, cells, values, note)
        tables.append(table._replace(n_label_columns=list(cells).index("Term") + 1))
    return tables


def _move_time_origin(model: Any, result: Result) -> tuple[Result | PooledResult, bool]:
    """`model` about a round time at the start of the study, if 0 is outside it and the default."""
    times, spec = result.dataset["time"].values, result.specification
    is_default = result.options.time_origin is None and times.dtype.kind in "iuf"
    if not is_default or spec is None or times[0] <= 0 <= times[-1]:
        return model, False
    origin = float(times[0])
    if TimeAxis.from_result(result).is_irregular:
        decimals = 1 - int(np.floor(np.log10(np.ptp(times))))
        origin = float(np.ceil(origin * 10.0**decimals) / 10.0**decimals)
    try:
        return map_results(model, lambda x: x.with_time_origin(origin)), True
    except InputError:  # the origin is part of the model
        return model, False


def _describe_origin(result: Result) -> str:
    name, origin = TimeAxis.from_result(result).name, result.options.time_origin
    return (
        f"The origin was moved to {name} {origin:g} for this table, since 0 is outside the study."
    )


def _has_spline_terms(rows: pd.DataFrame) -> bool:
    return bool(rows["term"].str.startswith("time=").any())


def _compute_parameters(
    result: Result | PooledResult, event: Any, reference_index: int
) -> pd.DataFrame:
    """`result.parameters`, with contrasts between clusters relative to `reference_index`."""
    values = result.parameters
    parts = ["membership", "hazard"] if event and event.proportional else ["membership"]
    is_contrast = values["part"].isin(parts)
    if reference_index == 0 or not is_contrast.any():
        return values
    order = list(result.names)
    order.insert(0, order.pop(reference_index))
    # With explicit names, `reorder` does not renumber the clusters.
    reordered = result.rename({}).reorder(order).parameters
    return pd.concat([values[~is_contrast], reordered[is_contrast]]).sort_index()


def _format_cells(result: Result, rows: pd.DataFrame) -> pd.DataFrame:
    labels = build_term_labels(list_designs(result))
    cells = pd.DataFrame(
        [
            (_format_term(row, result, labels), *_format_estimate(row, decimals))
            for row, decimals in zip(rows.itertuples(), choose_decimals(rows), strict=True)
        ],
        columns=["Term", "Estimate", "Standard error", "95% interval"],
    )
    if result.k > 1 and rows["cluster"].notna().any():
        titles = dict(zip(result.names, format_cluster_titles(result.names), strict=True))
        header = "Cluster"
        if result.groups is not None and rows["variable"].notna().any():
            header, titles = "Group", {j: f"Group {j}" for j in range(result.k)}
        cells.insert(0, header, [titles.get(name, "All") for name in rows["cluster"]])
    if result.dataset.sizes["variable"] > 1 and rows["variable"].notna().any():
        cells.insert(0, "Variable", ["All" if pd.isna(v) else str(v) for v in rows["variable"]])
    is_predictor = (rows["part"] == "membership") & (rows["term"] != "intercept")
    if is_predictor.any():
        with np.errstate(over="ignore"):
            odds_ratios = np.exp(rows[["estimate", "low", "high", "estimate"]].to_numpy())
        texts = [text.replace(" (", "\n(") for text in format_ratio_columns(odds_ratios)[0]]
        cells["Odds ratio"] = np.where(is_predictor, texts, "")
    if rows["p"].notna().any():
        cells["p"] = ["" if np.isnan(p) else format_p_value(p) for p in rows["p"]]
    if "missing_information" in rows:
        cells["FMI"] = format_numbers(rows["missing_information"], ".0%")
    groups = cells.filter(["Variable", "Cluster", "Group"])
    cells[list(groups)] = groups.where((groups != groups.shift()).cummax(axis=1), "")  # no repeats
    return cells


def _format_term(row: Any, result: Result, labels: Mapping[str, str]) -> str:
    """`labels` are those of the covariates' columns."""
    term = str(row.term)
    if row.part == "share":
        term = "estimated share"
    if row.part in ("mean", "adjust", "membership", "hazard"):
        prefix, colon, name = term.partition(": ") if term.startswith("cause ") else ("", "", term)
        term = prefix + colon + labels.get(name, format_powers(name))
    if row.part == "mean":
        term = re.sub("^time=", "value at time ", term)
    if row.part in ("covariance", "family"):
        prefix, colon, name = term.rpartition(": ")
        term = prefix + colon + TERM_LABELS.get(name, name.replace("_", " ").replace(":", ": "))
        term = term.replace(": time=", " at time ")
        term = re.sub("^zero:", "log odds of an extra zero:", term)
        cross_covariance = r"(\w+)\[(variable \d+)\] (\w+) covariance"
        term = re.sub(cross_covariance, r"covariance of the \3 with the \1 of \2", term)
        term = re.sub(r"^(\w+) (\w+) covariance$", r"covariance of \1 and \2", term)
        term = re.sub(r"variable (\d+)", lambda m: str([*result.families][int(m[1]) - 1]), term)
    return f"{term} \N{DAGGER}" if row.on_bound else term


def choose_decimals(rows: pd.DataFrame) -> list[int]:
    """For each row, decimals that show at least two digits of its standard error.

    A term has the same in every cluster, and so does the whole table if its scales are similar.
    """
    errors = rows["standard_error"]
    scales = errors.where(errors > 0, rows["estimate"].abs() / 3).replace([0, np.inf], np.nan)
    decimals = -np.floor(np.log10(scales / 30))
    is_decisive = (errors > 0) | errors.isna().all()  # an estimate on a bound may be nearly 0
    keys = [rows[name].astype(str).fillna("") for name in ("variable", "term") if name in rows]
    decimals = decimals.where(is_decisive).groupby(keys).transform("max")
    if decimals.max() - decimals.min() <= MAX_EXTRA_DECIMALS:
        decimals[:] = decimals.max()
    return decimals.fillna(decimals.median()).fillna(0).clip(lower=0).astype(int).tolist()


def _format_estimate(row: Any, decimals: int) -> list[str]:
    """The estimate, standard error and interval."""
    spec = ".2e" if decimals > 7 or abs(row.estimate) > 1e9 else f"z,.{decimals}f"
    estimate, error = format_numbers([row.estimate, row.standard_error], spec)
    (low,) = format_numbers([row.low], ".2e" if abs(row.low) > 1e9 else spec)
    (high,) = format_numbers([row.high], ".2e" if abs(row.high) > 1e9 else spec)
    return [estimate, error, MISSING_TEXT if error == MISSING_TEXT else f"{low} to {high}"]


def _describe_time(result: Result) -> str:
    """The unit, transformation and origin of time in the coefficients."""
    axis, options = TimeAxis.from_result(result), result.options
    kind, origin = axis.times.dtype.kind, result.models[result.k].layout.encoder.time_origin
    if kind == "M":
        date = convert_times_to_index(np.array([origin or 0.0]), kind)[0]
        return f"Time is in days since {date.day} {date:%B %Y}."
    name = TIME_TRANSFORM_TEXTS.get(options.time_transform or "", "{}").format(axis.name)
    unit = ", in days" if kind == "m" else ""
    definition = "Time is" if f"{name}{unit}".lower() == "time" else f"Time is {name}{unit},"
    return f"{definition} measured from {axis.name} {origin or 0:g}."


def _describe_scale(result: Result, rows: pd.DataFrame, reference_title: str) -> str:
    """A note on the scale and units of the parameters in `rows`."""
    parts, model = {*rows["part"]}, result.specification
    has_log_scale = model and model.log_scale
    if "membership" in parts:
        return f"Coefficients are log odds of a cluster against {reference_title}."
    if "hazard" in parts:
        has_ratios = result.options.event.proportional and result.k > 1
        return join_sentences(
            "The coefficient of a covariate is a log hazard ratio, and baseline hazards are at "
            "covariates of 0.",
            f"Clusters' ratios are against {reference_title}." if has_ratios else "",
        )
    if not parts & {"mean", "adjust"}:
        if result.options.transform:
            return TRANSFORMED_NOTE
        note = "They are of the values on the model's shifted logarithmic scale."
        return note if has_log_scale and "covariance" in parts else ""
    notes = [_describe_time(result)]
    if _has_spline_terms(rows):
        notes.append("A spline is given by its values at as many times as it has terms.")
    scales = join_with_and(
        f"the {LINK_SCALES[family].format(link=result.options.link)} scale"
        + (f" for {name}" if len(result.families) > 1 else "")
        for name, family in result.families.items()
        if family in LINK_SCALES
    )
    if result.options.transform:
        notes.append(TRANSFORMED_NOTE)
    if scales:
        notes.append(f"Coefficients are on {scales}, for a subject with no random effects.")
    fit = result.models[result.k]
    if has_log_scale and isinstance(fit, MixtureFit) and not fit.normal_outcome:
        notes.append("Skewed values are on the shifted logarithmic scale that the notes give.")
    return join_sentences(*notes)
