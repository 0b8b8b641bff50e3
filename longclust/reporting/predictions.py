"""The report's predictions for new subjects, and the accuracy of its risks."""

from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd

from longclust import plot
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.plot.inputs import format_cluster_titles
from longclust.plot.time_axis import TimeAxis, get_axis_label
from longclust.reporting.figures import build_figure
from longclust.reporting.parts import (
    MISSING_TEXT,
    Paragraph,
    ReportPart,
    ReportTable,
    format_estimates,
    format_numbers,
    join_sentences,
)
from longclust.reporting.request import ReportRequest
from longclust.results.result import Result

MAX_ROWS = 60
MAX_PREDICTIONS = 500_000  # new subjects x times
N_DEFAULT_TIMES = 5


def build_accuracy_parts(survival: Any, horizons: Any) -> list[ReportPart]:
    """The AUC, Brier score and calibration of the risks, in the study itself."""
    if survival is None or survival.result.data is None:
        return []
    try:
        values = survival.accuracy(horizons).reset_index()
    except InputError as error:
        return [Paragraph(f"The accuracy of the risks is not assessed. {error}")]
    cells = pd.DataFrame({"Horizon": format_numbers(values["horizon"], "g")})
    if "cause" in values:
        cells["Event"] = values["cause"].map(_get_event_names(survival))
    n_labels = cells.shape[1]
    cells["Events"] = format_numbers(values["events"], ",.0f")
    for name, header in {"auc": "AUC", "brier": "Brier score"}.items():
        texts = format_estimates(values, name, f"{name}_low", f"{name}_high", ".3f")
        cells[f"{header} (95% interval)"] = texts
    cells["Null Brier score"] = format_numbers(values["null_brier"], ".3f")
    note = (
        f"Risks are from the visits up to time {values['landmark'][0]:g}, for the "
        f"{values['at_risk'][0]:,} subjects at risk then, weighted for censoring. The model was "
        "fitted to these subjects, so its accuracy in others may be lower. The null score "
        "is that of giving everybody the same risk."
    )
    title, listed_horizons = "Apparent accuracy of the risks", values["horizon"].unique()
    horizon = listed_horizons[len(listed_horizons) // 2]
    return [
        ReportTable("accuracy", title, cells, values, note, n_label_columns=n_labels),
        build_figure("calibration", "Calibration", plot.calibration, survival, horizon=horizon),
    ]


def build_prediction_parts(
    request: ReportRequest, result: Result, survival: Any
) -> list[ReportPart]:
    """The new subjects' clusters under `result`, their forecasts, and any risks."""
    if request.horizons is not None and survival is None:
        raise InputError(f"{format_option('horizons')} requires an analysis of an event.")
    if (new := request.new) is None:
        return []
    assignments = _build_assignment_table(result, new)
    time_count = max(length_hint(request.times), length_hint(request.horizons), N_DEFAULT_TIMES)
    if (count := len(assignments.values) * time_count) > MAX_PREDICTIONS:
        raise InputError(
            f"{format_option('new')} needs {count:,} predictions (subjects x times), and a report "
            f"takes {MAX_PREDICTIONS:,}. Give fewer subjects or times."
        )
    parts: list[ReportPart] = [assignments]
    if result.specification is None or result.options.profile:
        parts.append(Paragraph("Plain K-means, or a model of profiles, forecasts no measurement."))
    else:
        figure = build_figure(
            "forecast", "Forecasts", plot.forecast, result, new=new, times=request.times
        )
        parts += [figure, _build_forecast_table(result, new, request.times)]
    if request.horizons is not None:
        parts.append(_build_risk_table(survival, new, request.horizons))
    return parts


def _build_assignment_table(result: Result, new: Any) -> ReportTable:
    values, titles = result.to_dataframe(new).reset_index(), format_cluster_titles(result.names)
    clusters = values["cluster"].map(dict(zip(result.names, titles, strict=True)))
    clusters += np.where(values["atypical"], "\natypical", "")
    cells = pd.DataFrame({"Subject": values.iloc[:, 0].astype(str)})
    cells["Cluster"] = clusters.fillna("Unassigned\n" + values["reason"])
    for name, title in zip(result.names, titles, strict=True):
        column = format_numbers(values[f"{result.membership_name}_{name}"], ".2f")
        cells.insert(cells.shape[1], title, column, allow_duplicates=True)
    title = f"New subjects' clusters, and their {result.membership_name} for each"
    return _build_table("new_subjects", title, cells, values, "", 2)


def _build_forecast_table(result: Result, new: Any, times: Any) -> ReportTable:
    axis = TimeAxis.from_result(result)
    if times is None:
        times = np.unique(
            axis.times[np.linspace(0, len(axis.times) - 1, N_DEFAULT_TIMES).astype(int)]
        )
    forecasts = result.predict_trajectories(new, times)
    values = forecasts.to_dataframe(["subject", "variable", "time"]).reset_index()
    distinct_times, indices = np.unique(forecasts["time"].values, return_inverse=True)
    labels = np.array(TimeAxis(distinct_times).format_visits())[indices]
    cells = pd.DataFrame({"Subject": values["subject"].astype(str)})
    cells["Variable"] = [get_axis_label(result.dataset, name) for name in values["variable"]]
    cells = cells.where((cells != cells.shift()).cummax(axis=1), "")
    cells.insert(2, axis.title, np.resize(labels, len(cells)), allow_duplicates=True)
    cells["Forecast (95% prediction interval)"] = format_estimates(values, "mean")
    note = (
        "The forecast is the expected measurement given the subject's values, over all clusters. "
        "The interval is for a new measurement, and takes the model's estimates as known."
    )
    return _build_table("forecasts", "Forecasts for new subjects", cells, values, note, 2)


def _build_risk_table(survival: Any, new: Any, horizons: Any) -> ReportTable:
    risks = survival.risk(new, np.atleast_1d(horizons).tolist())
    values = risks.reset_index(allow_duplicates=True)
    cells = pd.DataFrame({"Subject": values.iloc[:, 0].astype(str)})
    cells.loc[cells.duplicated(), "Subject"] = ""
    cells["From time"] = format_numbers(values["since"], "g")
    cells["To time"] = format_numbers(values["horizon"], "g")
    events = {f"_{cause}": name for cause, name in _get_event_names(survival).items()}
    events = {"": "any event"} | events if len(events) > 1 else {"": survival.event_names[0]}
    for suffix, name in events.items():
        texts = format_estimates(values, f"risk{suffix}", f"low{suffix}", f"high{suffix}", ".1%")
        cells[f"Risk of {name}"] = texts
    note = "Each subject is taken to be free of the event at the time from which its risk runs."
    if (cells == MISSING_TEXT).any(axis=None):
        note += " A dash is a subject with no cluster, or a horizon before that time."
    return _build_table(
        "risks", "Risks for new subjects, with 95% intervals", cells, values, note, 1
    )


def _get_event_names(survival: Any) -> dict[str, str]:
    return dict(zip(survival.causes, survival.event_names, strict=True))


def _build_table(
    name: str, title: str, cells: pd.DataFrame, values: pd.DataFrame, note: str, n_labels: int
) -> ReportTable:
    if len(cells) > MAX_ROWS:
        note = join_sentences(note, f"The first {MAX_ROWS} of {len(cells):,} rows are listed.")
    return ReportTable(name, title, cells[:MAX_ROWS], values, note, n_label_columns=n_labels)
