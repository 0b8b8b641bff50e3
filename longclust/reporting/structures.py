"""The report's comparison of correlation structures."""

import numpy as np

from longclust.correlation.estimate import compare_correlations
from longclust.errors import InputError
from longclust.plot.inputs import sample_subjects
from longclust.reporting.parts import Paragraph, ReportTable
from longclust.results.assignment import preprocess_trajectories
from longclust.results.result import Result

MAX_SAMPLE_VALUES, MAX_VISITS = 20_000, 30  # every structure is refitted, which is slow
COLUMN_HEADERS = {"n_parameters": "Parameters", "log_likelihood": "Log-likelihood", "bic": "BIC"}
AUTOMATIC_CHOICE_NOTE = (
    "; it need not come first, since the automatic choice is made while clustering and among the "
    "structures with few parameters"
)
STRUCTURE_TITLES = {
    "independence": "No correlation",
    "exchangeable": "Equal for all pairs",
    "ar1": "Decay by visit",
    "car1": "Decay with time",
    "exponential": "Decay and noise",
    "intercept_serial": "Level, decay and noise",
    "matern": "Level, smooth decay and noise",
    "growth": "Level, slope and noise",
    "quadratic_growth": "Level, slope, bend and noise",
    "factor": "Smooth factors and noise",
    "arma11": "Decay by visit, free first step",
    "toeplitz": "Free for each lag",
    "antedependence": "Free between neighbours",
    "unstructured": "Free for each pair",
}


def build_structure_table(result: Result) -> ReportTable | Paragraph | None:
    """Every structure refitted to the clusters of `result`, or a paragraph on why it is not."""
    fit, prefix = result.correlation, "Correlation structures are not compared here"
    if fit is None:
        reason = "the clustering assumed no correlation"
        return Paragraph(f"{prefix}, because {reason}.") if result.specification is None else None
    if result.data is None:
        return Paragraph(f"{prefix}, because the result was saved without its subjects.")
    _, n_visits, n_variables = result.data.shape
    if n_visits > MAX_VISITS:
        reason = f"that is slow with {n_visits} visits"
        return Paragraph(f"{prefix}, because {reason}. Use compare_correlations.")
    max_size = max(MAX_SAMPLE_VALUES // (n_visits * n_variables), 300)
    sample = sample_subjects(result, max_size, stratify=False)
    groups, center = sample.cluster_indices, "cluster means"
    if result.options.residuals == "overall" or result.k == 1:
        groups, center = np.minimum(groups, 0), "overall mean"
    try:
        data = preprocess_trajectories(sample.data, result.options)
        table = compare_correlations(data, groups=groups)
    except InputError as error:
        return Paragraph(f"{prefix}. {error}")
    is_used = (table["structure"] == fit.structure) & (table["variance"] == fit.variance)
    table = table[is_used | ~table["structure"].duplicated()]
    option_values = table["structure"] + ", " + table["variance"]
    labels = table["structure"].map(STRUCTURE_TITLES) + "\n" + option_values
    values = table[list(COLUMN_HEADERS)].rename(columns=COLUMN_HEADERS).reset_index(drop=True)
    values.insert(0, "Structure, variance", labels.array)
    formats = dict.fromkeys(values, ",.1f") | {"Parameters": ",.0f"}
    reason = AUTOMATIC_CHOICE_NOTE if result.options.correlation == "auto" else ""
    unweighted = " and the subjects unweighted" if result.options.weights else ""
    note = (
        f"Each structure is refitted about the {center}, with the clusters taken as known"
        f"{unweighted}, so these likelihoods are not the model's. Each is listed with its better "
        "variance model: constant, with a trend, or free by time. A level or slope is each "
        f"subject's own. Lower BIC is better. The one in bold was used{reason}. {sample.note}"
    )
    title = "Correlation structures compared"
    comparison = ReportTable.from_values("structures", title, values, formats, note=note)
    return comparison.highlight_rows(np.flatnonzero(is_used[table.index]).tolist())
