"""The arguments of the calls that produced a result and its analyses, recovered from them."""

import json
from inspect import signature
from typing import Any

import numpy as np

from longclust.analysis.survival.event_names import resolve_event_names
from longclust.clustering.api import cluster
from longclust.plot.inputs import get_displayed_result
from longclust.reporting.labels import resolve_order
from longclust.results.result import Result

SEED_LIMITATION = "The seed of the resampling is not recorded, and is taken to be the default."


def get_cluster_arguments(result: Result) -> dict[str, Any]:
    """The arguments of `cluster` that differ from their defaults, and k."""
    options, ks = result.options, list(result.models)
    arguments = {"k": options.get_argument("group_counts") or (ks if len(ks) > 1 else ks[0])}
    for name, parameter in signature(cluster).parameters.items():
        if getattr(options, name, parameter.default) != parameter.default:
            value = options.get_argument(name)
            is_list = isinstance(value, tuple) and name not in ("bounds", "factors")
            arguments[name] = list(value) if is_list else value
    return arguments


def infer_label_arguments(result: Result, is_by_level: bool = False) -> dict[str, Any]:
    """The arguments of `label` that give `result` from a new fit, or from one in rising order."""
    displayed, arguments = get_displayed_result(result), dict[str, Any]()
    order = _find_original_numbers(displayed)
    if is_by_level:
        order = list(map(resolve_order(displayed, "rising").index, displayed.names))
    if order != sorted(order):
        arguments["order"] = order
    names = displayed.names
    start = next((x[0] for k, x in result.cluster_names.items() if k != displayed.k), names[0])
    if isinstance(start, int) and start > 0:
        arguments["number_from"] = start
    first = arguments.get("number_from", 0)
    if names != tuple(range(first, first + displayed.k)):
        arguments["names"] = list(names)
    if axes := json.loads(result.dataset.attrs.get("axis_labels", "{}")):
        arguments["axes"] = axes
    return arguments


def infer_analysis_arguments(
    name: str, analysis: Any, result: Result
) -> tuple[dict[str, Any], list[str]]:
    """The arguments that give `analysis`, the field `name` of `Analyses`, and their limitations."""
    match name:
        case "covariates":
            return _infer_comparison_arguments(analysis, result)
        case "survival":
            arguments = {"event": analysis.event, "landmark": analysis.landmark}
            arguments = {} if analysis.method == "joint" else arguments
            arguments["reference"] = next(iter(analysis.hazard_ratios.get("against", ())), None)
            if analysis.event_names != resolve_event_names(analysis.event, analysis.causes):
                arguments["event_names"] = list(analysis.event_names)
            if analysis.dropped is not None:
                arguments["missing_covariates"] = "drop"
            return {key: value for key, value in arguments.items() if value is not None}, []
        case "stability":
            return {"n_resamples": len(analysis.jaccard)}, [SEED_LIMITATION]
        case _:
            count = analysis.attrs.get("n_resamples", 99)
            return {"n_resamples": count, "k": list(analysis.reset_index()["k"])}, [SEED_LIMITATION]


def _find_original_numbers(result: Result) -> list[int]:
    """Each cluster's number in a new fit, which sorts by size and then by first member."""
    first_members = np.zeros(result.k)
    if result.data is not None:
        labels = result.dataset["labels"].sel(k=result.k).values
        first_members = np.array([np.argmax(labels == j) for j in range(result.k)])
    order = np.lexsort([first_members, -result.by_cluster("shares").values])
    return np.argsort(order).tolist()


def _infer_comparison_arguments(
    comparison: Any, result: Result
) -> tuple[dict[str, Any], list[str]]:
    covariates = {name: level for name, level, _ in comparison.baseline.index}
    outcomes = {name: level for name, level, _ in comparison.outcomes.index}
    predictors = list(comparison.predictors.reset_index().itertuples())
    scales = {*comparison.contrasts["scale"]} - {"difference"}
    arguments = {
        "covariates": list(covariates),
        "outcomes": list(outcomes),
        "adjust": list(comparison.adjusted_for),
        "categorical": [name for name, level in (covariates | outcomes).items() if level],
        "against": {row.variable: row.against for row in predictors if row.level},
        "per": {row.variable: row.per for row in predictors if not row.level},
        "scale": min(scales, default=None),
    }
    arguments = {name: value for name, value in arguments.items() if value}
    columns = () if result.data is None else result.data.coords
    is_external = any(x not in columns for x in (*covariates, *outcomes, *comparison.adjusted_for))
    limitation = "The table of covariates or outcomes must be passed to compare_clusters again."
    return arguments | {"reference": comparison.reference}, [limitation] if is_external else []
