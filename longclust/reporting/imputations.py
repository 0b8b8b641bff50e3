"""The report's parts for a result that is pooled over imputations."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from longclust.analysis.pooling.result import PooledResult
from longclust.plot.inputs import format_cluster_titles
from longclust.plot.style import get_color
from longclust.reporting.parts import ReportTable, format_count, join_sentences
from longclust.results.result import Result

# The tables that are not of the first imputation alone.
POOLED_TABLE_NAMES = ("clusters", "coefficients", "imputations", "specifications", "checklist")


def map_results[T: (Result, PooledResult)](model: T, function: Callable[[Result], Result]) -> T:
    """Apply `function` to a result, or to that of each imputation."""
    if isinstance(model, PooledResult):
        return replace(model, results=tuple(map(function, model.results)))
    return function(model)


def describe_pooled_finding(pooled: PooledResult) -> str:
    count = len(pooled.results)
    text = f"{format_count(pooled.k, 'cluster')}, pooled over {count} imputations"
    if len(pooled.results[0].models) == 1:
        return f"{text}. That number was asked for, and is not a finding."
    agreeing_count = (pooled.recommended_ks == pooled.k).sum()
    text = f"{text}, of which {agreeing_count} recommend that number."
    if pooled.k == 1 or all(x.finding == "groups" for x in pooled.results):
        return text
    return f"{text} That does not establish so many distinct groups."


def describe_pooling(pooled: PooledResult) -> str:
    """The methods' sentences."""
    agreement = pooled.agreement.values
    has_estimates = pooled.results[0].method == "mixture"
    rules = "Estimates were pooled by Rubin's rules (Rubin 1987). " if has_estimates else ""
    return join_sentences(
        f"The model was fitted to each of {len(pooled.results)} imputed data sets, and its "
        f"clusters were matched between them. {rules}Subjects were assigned by their average "
        f"probabilities, and {(agreement == 1).sum() / np.isfinite(agreement).sum():.1%} had the "
        "same cluster in every imputation.",
        *pooled.notes,
    )


def build_pooled_cluster_table(pooled: PooledResult) -> ReportTable:
    sizes, first = pooled.sizes.values, pooled.results[0]
    values = pd.DataFrame({"Cluster": format_cluster_titles(pooled.names), "Subjects": sizes})
    values["Share"] = sizes / sizes.sum()
    mean_header = f"Mean {first.membership_name}"
    by_subject = {mean_header: pooled.probabilities.values.max(axis=1)}
    by_subject["Agreement"] = pooled.agreement.values
    means = pd.DataFrame(by_subject).groupby(pooled.labels.values).mean()
    values[list(by_subject)] = means.reindex(pooled.names).to_numpy()
    formats = {"Subjects": ",.0f", "Share": ".1%", mean_header: ".2f", "Agreement": ".1%"}
    note = (
        "Share is the proportion of subjects assigned to a cluster, by their average over the "
        "imputations. Agreement is how often a single imputation assigns them to it too."
    )
    table = ReportTable.from_values("clusters", "Clusters", values, formats, note=note)
    return table._replace(row_colors=[get_color(j) for j in range(pooled.k)])


def build_imputation_table(pooled: PooledResult) -> ReportTable:
    values = pd.DataFrame({"Imputation": pooled.imputations})
    values["Cluster sizes"] = [" / ".join(map(str, x.sizes.values)) for x in pooled.results]
    if len(pooled.results[0].models) > 1:
        values["Recommended k"] = pooled.recommended_ks.to_numpy()
    values["BIC"] = [x.criteria.reindex(columns=["bic"])["bic"][x.k] for x in pooled.results]
    values["Entropy"] = [float(x.dataset["entropy"].sel(k=x.k)) for x in pooled.results]
    formats = dict.fromkeys(values, ".0f") | {"BIC": ",.1f", "Entropy": ".2f"}
    title = "The final model in each imputation"
    return ReportTable.from_values("imputations", title, values, formats, n_label_columns=2)
