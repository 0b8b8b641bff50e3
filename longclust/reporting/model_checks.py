"""The report's checks of the model: its residuals, and its variances by visit."""

import pandas as pd

from longclust import plot
from longclust.errors import InputError
from longclust.plot.time_axis import TimeAxis, get_axis_label
from longclust.reporting.figures import MAX_FACET_VARIABLES, build_truncated_figure
from longclust.reporting.parts import (
    Paragraph,
    ReportPart,
    ReportTable,
    choose_format,
    join_sentences,
    thin_rows,
)
from longclust.results.result import Result

HEADERS = {
    "count": "Values",
    "observed_sd": "Observed SD",
    "fitted_sd": "Fitted SD",
    "ratio": "Fitted / observed",
}


def build_model_check_parts(result: Result) -> list[ReportPart]:
    if result.specification is None or result.data is None:
        return []
    try:
        values = result.check_variances()
    except InputError as error:
        return [Paragraph(f"The model is not checked here. {error}")]
    axis = TimeAxis.from_result(result)
    parts: list[ReportPart] = [
        build_truncated_figure(
            "residuals", "Residuals", plot.residuals, result, MAX_FACET_VARIABLES
        )
    ]
    for name, all_rows in values.groupby("variable", sort=False):
        rows, thinning_note = thin_rows(all_rows)
        times = TimeAxis(rows["time"].to_numpy(), axis.is_irregular).format_visits()
        listed = pd.DataFrame({header: rows[key].to_numpy() for key, header in HEADERS.items()})
        sds = listed["Observed SD"]
        formats = dict.fromkeys(listed, choose_format(sds.to_numpy(), sds.max()))
        formats |= {"Values": ",.0f", "Fitted / observed": ".2f"}
        title = f"Observed and fitted SD of {get_axis_label(result.dataset, name)}"
        table = ReportTable.from_values("variances", title, listed, formats)
        table.cells.insert(0, axis.title, times, allow_duplicates=True)
        note = join_sentences(
            "Each is over all clusters, and the fitted one is by simulation from the model. A "
            "ratio far from 1, where there are many values, shows a misspecified variance or "
            "selective dropout.",
            "Each row is a period, given by its midpoint." if axis.is_irregular else "",
            thinning_note,
        )
        parts.append(table._replace(values=values, note=note))
    return parts
