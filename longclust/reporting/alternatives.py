"""The report's comparison of the final model with its alternatives."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from longclust import plot
from longclust.analysis.agreement import match_clusters
from longclust.analysis.model_comparison import describe_incomparable_models
from longclust.models.specification import ModelSpec
from longclust.plot.covariance_descriptions import describe_covariance
from longclust.reporting.cluster_tables import FIT_HEADERS, METHOD_TITLES
from longclust.reporting.figures import MAX_FACET_VARIABLES, build_truncated_figure
from longclust.reporting.model_description import describe_knots, format_degree
from longclust.reporting.parts import (
    ReportFigure,
    ReportTable,
    format_count,
    join_sentences,
    join_with_and,
)
from longclust.reporting.request import FINAL_MODEL_NAME, ReportRequest
from longclust.reporting.terms import format_formula
from longclust.results.result import Result

DELTA_HEADER = "\N{GREEK CAPITAL LETTER DELTA}BIC"
MEAN_LABELS = {
    "free": "free at each visit",
    "piecewise": "piecewise linear",
    "smooth": "smooth",
    "smooth_by_cluster": "smooth",
    "spline": "natural spline",
}
SCALE_LABELS = {
    "equal": "equal variances",
    "free": "own overall variance",
    "random_effects": "own variance of the random effects",
    "dispersion": "own noise or dispersion",
    "separate": "own variance of the random effects, and noise or dispersion",
}
COVARIATE_ROLES = {
    "adjust": "trajectory",
    "adjust_by_cluster": "trajectory, by cluster",
    "predictors": "membership",
}


def describe_shape(spec: ModelSpec) -> str:
    if spec.means == "polynomial":
        degrees = sorted({degree for degrees in spec.variable_degrees for degree in degrees})
        return join_with_and(map(format_degree, degrees))
    text = MEAN_LABELS[spec.means]
    if spec.knots and spec.means == "piecewise":
        return f"{text}, {len(spec.knots) + 1} pieces"
    return f"{text}, {spec.terms} terms" if spec.means == "spline" else text


def describe_heterogeneity(spec: ModelSpec) -> str:
    text = "; ".join(describe_covariance(name, spec.variance) for name in spec.correlations)
    return f"{text} (uncorrelated)" if spec.random_covariance == "diagonal" else text


def describe_cluster_variances(spec: ModelSpec) -> str:
    if spec.random_covariance != "by_cluster":
        return SCALE_LABELS[spec.scales]
    has_noise = spec.scales in ("free", "dispersion", "separate")
    return f"own covariance of the random effects{', and noise or dispersion' if has_noise else ''}"


def count_variants(request: ReportRequest, describe: Callable[[ModelSpec], str]) -> int:
    """The number of distinct descriptions of the models in `request`."""
    specs = (result.specification for result in request.models.values())
    return len({describe(spec) for spec in specs if spec})


def build_specification_table(request: ReportRequest) -> ReportTable | None:
    if not request.alternatives:
        return None
    rows = [{"Model": str(name)} | _describe_result(x) for name, x in _list_models(request)]
    values = pd.DataFrame(rows).fillna("not applicable")
    note = "An option that was left to the search is given as it was chosen at the k shown."
    is_fixed = all(result.options.is_fully_specified for result in request.models.values())
    return ReportTable(
        "specifications", "Models fitted", values, values, "" if is_fixed else note
    )._replace(n_label_columns=values.shape[1])


def build_model_table(request: ReportRequest) -> ReportTable | None:
    """The fit of every model at every k, with the final model last."""
    if not request.alternatives:
        return None
    comparison = request.comparison
    values = comparison.loc[[name for name, _ in _list_models(request)]].reset_index()
    headers = {"model": "Model", "k": "k", **FIT_HEADERS, "delta_bic": DELTA_HEADER}
    headers |= {"entropy": "Entropy", "sizes": "Cluster sizes"}
    formats = dict.fromkeys(headers.values(), ",.1f") | {"k": ".0f", "Parameters": ",.0f"}
    formats |= {"Log-likelihood": ",.2f", "Entropy": ".2f"}
    listed = values[list(headers)].rename(columns=headers).drop(columns=["AIC", "SABIC"])
    table = ReportTable.from_values("models", "Fit of every model", listed, formats)
    table.cells["Model"] += np.where(values["comparison_set"] > 1, " \N{DOUBLE DAGGER}", "")
    table.cells.loc[values["model"].duplicated(), "Model"] = ""
    table.cells["k"] += np.where(values["converged"].fillna(True), "", "\N{DAGGER}")
    table.cells["Starts"] = [f"{x.starts_at_best}/{x.starts}" for x in values.itertuples()]
    cautions = describe_incomparable_models(comparison)
    note = join_sentences(
        f"The row in bold is the model reported. {DELTA_HEADER} is the excess over the lowest BIC "
        "among comparable likelihoods. Starts are those that reached the best solution, of all.",
        "The final model's fit is that of the first imputation." if request.pooled else "",
        "Where the clusters are from K-means, the likelihood is that of a mixture."
        if any(result.method != "mixture" for result in request.models.values())
        else "",
        "" if values["converged"].all() else "\N{DAGGER} Did not converge.",
        *(f"\N{DOUBLE DAGGER} {caution}" for caution in cautions),
        "The values of a result that was saved without its subjects could not be checked."
        if any(result.data is None for result in request.models.values())
        else "",
    )
    is_final = (values["model"] == FINAL_MODEL_NAME) & (values["k"] == request.result.k)
    return table._replace(values=values, note=note).highlight_rows(np.flatnonzero(is_final))


def build_alternative_figures(request: ReportRequest) -> list[ReportFigure]:
    """The mean trajectories of each alternative, at every k."""
    return [
        build_truncated_figure(
            "alternative_means",
            f"Mean trajectories of {name}",
            plot.means_by_k,
            request.models[name],
            MAX_FACET_VARIABLES,
        )
        for name in request.alternatives
    ]


def describe_alternatives(request: ReportRequest) -> str:
    """The methods' sentences on how many models were fitted, and which BIC prefers."""
    if not request.alternatives:
        return ""
    comparison, k = request.comparison, request.result.k
    # An alternative may include the final model, and K-means has no likelihood to compare.
    fits = comparison.reset_index()[["k", "n_parameters", "log_likelihood"]].round(2)
    count = (~fits.duplicated() | fits["log_likelihood"].isna()).sum()
    text = (
        f"The comparison had {format_count(count, 'distinct model')} in all. The alternative "
        f"specifications were: {'; '.join(map(str, request.alternatives))}."
    )
    bic = comparison["bic"][comparison["comparison_set"] == 1].dropna()
    if len(bic) < 2 or (FINAL_MODEL_NAME, k) not in bic:
        return text
    best_name, best_k = bic.idxmin()  # type: ignore[misc]
    if (gap := bic[FINAL_MODEL_NAME, k] - bic.min()) < 0.05:
        return f"{text} No comparable model had a lower BIC than the final one."
    name = "the final specification" if best_name == FINAL_MODEL_NAME else best_name
    return (
        f"{text} BIC was lowest for {name} with {format_count(best_k, 'cluster')}, "
        f"{gap:,.1f} below that of the final model."
    )


def describe_agreement(result: Result, alternative: Result) -> str:
    """How many subjects keep their cluster from `alternative` to `result`, after matching."""
    if result.data is None or alternative.data is None or result.k == 1:
        return ""
    labels = [x.dataset["labels"].sel(k=x.k).to_series() for x in (result, alternative)]
    first, second = (x[x >= 0].rename(str) for x in labels)
    counts = pd.crosstab(*first.align(second, "inner")).to_numpy()
    if not counts.size:
        return ""
    fraction = counts[match_clusters(counts)].sum() / counts.sum()
    return f"It put {fraction:.1%} of the subjects in the same cluster as that model did."


def _list_models(request: ReportRequest) -> list[tuple[str, Result]]:
    return [*request.alternatives.items(), (FINAL_MODEL_NAME, request.result)]


def _describe_result(result: Result) -> dict[str, str]:
    options = result.options
    families = dict.fromkeys(family.replace("_", " ") for family in result.families.values())
    details = [METHOD_TITLES[result.method], join_with_and(families)]
    if options.transform:
        details.append("transformed")
    if options.event:
        details.append("joint with the event")
    row = {"Method": ", ".join(details)}
    if spec := result.specification:
        scale = f", in {options.time_transform}(time)" if options.time_transform else ""
        row["Means"] = describe_shape(spec) + scale
        if spec.knots:
            row["Means"] += f", knots at {describe_knots(result, spec)}"
        row["Within subjects"] = describe_heterogeneity(spec)
        row["Between clusters"] = describe_cluster_variances(spec)
    roles = {role: getattr(options, option) for option, role in COVARIATE_ROLES.items()}
    roles["hazard"] = options.event.adjust if options.event else ()
    covariates = (
        f"{', '.join(map(format_formula, names))} ({role})"
        for role, names in roles.items()
        if names
    )
    return row | {"Covariates": "; ".join(covariates) or "none"}
