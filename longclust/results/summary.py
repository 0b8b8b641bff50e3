"""The text summary of a result."""

import textwrap

import numpy as np
import pandas as pd

from longclust.data.array import format_time
from longclust.errors import format_list
from longclust.messages import format_option, select_wording
from longclust.models.assignment import FuzzyAssignment
from longclust.models.clusters import MixtureFit
from longclust.results.base import BaseResult
from longclust.selection.criteria import CRITERIA
from longclust.selection.preferred_k import find_preferred_k
from longclust.thresholds import MIN_CLUSTER_SIZE, MIN_JACCARD

METHOD_TITLES = {
    "kmeans": "longitudinal K-means",
    "mixture": "a mixture model",
    "fuzzy": "fuzzy c-means",
    "kernel_fuzzy": "kernel fuzzy c-means",
}
WEIGHT_SCALE_NOTE = "Log-likelihoods and criteria use the weights scaled to a mean of 1."


def describe_finding(result: BaseResult) -> str:
    """The conclusion, in a sentence or two."""
    k, recommended_k, finding = result.k, result.recommended_k, result.finding
    clusters = f"{k} cluster{'s' if k > 1 else ''}"
    if result.groups is not None:
        counts = (
            f"{n} of {name}"
            for name, n in zip(result.families, result.groups.nunique(), strict=True)
        )
        return (
            f"A dual trajectory model with the groups asked for: {', '.join(counts)}. Its "
            f"{clusters} are their combinations, which is not a finding of so many groups."
        )
    if k == result.descriptive_k or (finding == "one" and k == recommended_k > 1):
        return f"A descriptive split into {clusters}: there is no evidence of distinct groups."
    if k != recommended_k:
        return f"{clusters}, as selected. The recommended number is {recommended_k}."
    caveat = ""
    if finding == "groups" and result.method == "mixture" and result.options.correlation != "auto":
        caveat = (
            " They may only make up for what the model given lacks: "
            f"{format_option('correlation', 'auto')} tests that."
        )
    if criterion := get_selection_criterion(result):
        text = f"{clusters}, chosen by {CRITERIA[criterion].title}."
        if finding == "groups" and result.has_jaccard:
            return f"{text} They are separated, and reproduce in subsamples.{caveat}"
        return text if k == 1 else f"{text} That does not establish so many distinct groups."
    if finding == "groups":
        return f"The data support {k} distinct groups.{caveat}"
    if finding == "one":
        text = "No evidence of distinct groups: no separated clusters reliably beat one population."
        if result.descriptive_k:
            text += f" A descriptive split into {result.descriptive_k} clusters summarizes how the "
            text += "subjects differ."
        return text
    if len(result.models) == 1 or result.basis == "not_offered":
        return f"{clusters}, as asked for. That is not a finding of so many groups."
    if result.basis == "inconclusive":
        return f"{clusters} fit best, but that does not establish so many distinct groups."
    return (
        f"One population does not fit, but no number of groups stands out. The {clusters} shown "
        "are a level of detail, not a count of kinds."
    )


def get_selection_criterion(result: BaseResult) -> str | None:
    """The criterion that alone chose k, if one did."""
    criterion = result.options.criterion
    if criterion == "auto" and result.has_jaccard and not result.tests_separation:
        criterion = "bic"
    return criterion if criterion != "auto" and len(result.models) > 1 else None


def get_method_label(result: BaseResult) -> str:
    """A short name of how the clusters shown were made."""
    clusters = result.models[result.k]
    if result.method != "kmeans" or not isinstance(clusters, MixtureFit):
        return {"kmeans": "K-means"}.get(result.method, result.method.replace("_", " "))
    return "Euclidean" if clusters.member_model else "Mahalanobis"


def describe_method(result: BaseResult) -> str:
    """How the clusters shown were made."""
    options, clusters = result.options, result.models[result.k]
    text = f"Method: {METHOD_TITLES[result.method]}"
    if options.profile:
        text += f" on {options.profile} profiles"
    if isinstance(clusters, MixtureFit) and clusters.member_model and not clusters.is_soft:
        text = text.replace("longitudinal", "Euclidean")
        return f"{text}. Within its clusters: {clusters.member_model.description}."
    text += f", with {clusters.description}"
    if options.correlation == "given":
        text += "; the correlation is as given"
    elif options.residuals == "overall" and options.correlation:
        text += "; the correlation was fitted over all subjects"
    if isinstance(clusters, MixtureFit) and isinstance(clusters.assignment, FuzzyAssignment):
        text += f"; fuzzifier {clusters.assignment.fuzzifier:.3g}"
    return text + "."


def find_preferred_ks(result: BaseResult) -> dict[str, int]:
    """The k that each criterion prefers, among those with no empty cluster."""
    hidden_names = _list_hidden_criteria(result)
    table = result.criteria.filter([name for name in CRITERIA if name not in hidden_names])
    table.loc[result.empty_ks] = np.nan
    ks = table.index.to_numpy()
    preferred_ks = {
        name: find_preferred_k(name, ks, table[name].to_numpy(float)).k for name in table.columns
    }
    return {name: k for name, k in preferred_ks.items() if k is not None and len(table) > 1}


def _list_hidden_criteria(result: BaseResult) -> set[str]:
    """The criteria not shown unless requested: minor ones, and one of BIC and the evidence."""
    hidden = {"aic", "sabic", "icl", "converged", "inertia"}
    table = result.criteria
    if "evidence" in table:
        evidence_equals_bic = np.allclose(table["evidence"], table.get("bic", 0), rtol=0, atol=1)
        if evidence_equals_bic:
            hidden.add("evidence")
        elif not result.tabulates_mixtures:
            hidden |= {"log_likelihood", "n_parameters", "bic"}
    return hidden - result.options.requested_criteria


def collect_notes(result: BaseResult) -> list[str]:
    """The result's notes, and those on the clusters shown or on its descriptive split."""
    notes = []
    if (specification := result.specification) and specification.continuum > 1:
        scope = " within clusters" if result.k > 1 else ""
        notes.append(
            f"Subjects lie along a continuum{scope}, as when a "
            "change differs in size, timing or rate. The table of subjects has each one's position."
        )
    result = result.descriptive or result
    notes, sizes = [*result.notes, *notes], result.sizes.values
    if result.k > 1 and result.has_jaccard and result.by_cluster("jaccard").min() < MIN_JACCARD:
        notes.append(
            f"A cluster with a Jaccard index under {MIN_JACCARD} has other members when the search "
            "is repeated on a subsample."
        )
    if n_excluded := int(result.dataset["set_aside"].sel(k=result.k)):
        notes.append(
            f"{n_excluded} subject(s) would have formed a cluster of fewer than "
            f"{MIN_CLUSTER_SIZE}. They were excluded from estimation and assigned to the nearest "
            "cluster. Any far from it are excluded from its means."
        )
    if len(result.models) > 1 and (empty_ks := result.empty_ks):
        notes.append(
            f"A cluster is empty at k = {format_list(empty_ks)}, which no criterion can prefer."
        )
    if not result.converged:
        notes.append(f"The fit at k = {result.k} did not converge.")
    if result.k > 1 and sizes.min() < MIN_CLUSTER_SIZE:
        notes.append(f"The smallest cluster has only {sizes.min()} subject(s).")
    return notes


def summarize(result: BaseResult) -> str:
    dataset = result.dataset
    n_subjects, n_assigned = dataset.attrs["n_subjects"], int(result.sizes.sum())
    is_irregular = result.models[result.k].layout.has_irregular_times
    visits = "their own visit times" if is_irregular else f"{dataset.sizes['time']} visits"
    data_text = (
        f"{n_subjects:,} subjects ({n_assigned:,} assigned, {n_subjects - n_assigned:,} "
        f"unassigned), {visits}: {format_list(dataset['variable'].values, 8)}."
    )
    displayed = result.descriptive or result
    cluster_table = _format_cluster_table(displayed)
    if result.descriptive:
        cluster_table = f"Descriptive split (descriptive_cluster):\n{cluster_table}"
    parts = [
        _wrap_text(describe_finding(result)),
        f"{_wrap_text(data_text)}\n{_wrap_text(describe_method(displayed))}",
        cluster_table,
        *_format_criteria_tables(result),
    ]
    if result.options.weights and {"bic", "evidence"} & {*result.criteria}:
        parts[-1] += f"\n{WEIGHT_SCALE_NOTE}"
    if preferred_ks := find_preferred_ks(result):
        parts[-1] += "\n" + _wrap_text(
            "Preferred k: "
            + ", ".join(f"{CRITERIA[name].title} {k}" for name, k in preferred_ks.items())
            + "."
        )
    lines = [*_describe_flagged_subjects(result), *collect_notes(result)]
    return "\n\n".join(
        [*parts, "\n".join(_wrap_text(f"- {line}", "  ") for line in lines)]
    ).rstrip()


def _format_criteria_tables(result: BaseResult) -> list[str]:
    """One table by k, or one of the mixtures and one of the clusters that are returned."""
    dataset = result.dataset
    table = result.criteria.drop(columns=list(_list_hidden_criteria(result)), errors="ignore")
    tables = {}
    if result.tabulates_mixtures:
        names = [name for name in table if name not in CRITERIA or not CRITERIA[name].formula]
        tables["The best mixture at each k:\n"] = table[names]
        table = table.drop(columns=names)
        if result.data is not None:  # otherwise it holds only the models shown
            table.insert(0, "method", [get_method_label(result.select(k)) for k in result.models])
    table = table.assign(entropy=dataset["entropy"].values, smallest=_compute_min_sizes(result))
    counts = zip(dataset["starts_at_best"].values, dataset["starts"].values, strict=True)
    table["starts_at_best"] = [f"{n_at_best}/{n_starts}" for n_at_best, n_starts in counts]
    tables["The clusters at each k:\n" if tables else ""] = table
    return [
        title + x.reset_index().to_string(index=False, na_rep="-", float_format=_format_number)
        for title, x in tables.items()
    ]


def _format_cluster_table(result: BaseResult) -> str:
    table = pd.DataFrame({"cluster": result.names, "size": result.sizes.values})
    if result.groups is not None:
        table = table.join(result.groups.reset_index(drop=True))
    table["share"] = [f"{share:.0%}" for share in result.by_cluster("shares").values]
    if result.k > 1:
        table[f"mean_{result.membership_name}"] = result.by_cluster("mean_probability").values
        if result.has_jaccard:
            table["jaccard"] = result.by_cluster("jaccard").values
    means = pd.DataFrame(result.means.isel(variable=0).to_pandas()).dropna(how="all").dropna(axis=1)
    if result.means.sizes["variable"] == 1 and means.size:  # at the times that all clusters reach
        for time, column in means.iloc[:, [0, -1]].reindex(result.names).items():
            if result.models[result.k].layout.has_irregular_times and isinstance(time, float):
                time = float(f"{time:.4g}")
            table[f"mean at {format_time(time)}"] = [f"{mean:.4g}" for mean in column]
    return table.to_string(index=False, na_rep="-", float_format="{:.2f}".format)


def _compute_min_sizes(result: BaseResult) -> list[int]:
    return [
        int(row[:k].min())
        for k, row in zip(result.models, result.dataset["sizes"].values, strict=True)
    ]


def _describe_flagged_subjects(result: BaseResult) -> list[str]:
    if result.data is None:
        return []
    lines = [
        f"Unassigned, {reason} ({len(group):,}): {format_list(group.index)}."
        for reason, group in result.unassigned.groupby(result.unassigned)
    ]
    if len(wild_cells := result.wild_cells):
        cells = [
            f"subject {subject} at time {format_time(time)} has {name} = {value:.6g}, against "
            f"{expected:.3g}"
            for subject, time, name, value, expected in wild_cells.head().itertuples(index=False)
        ]
        if len(wild_cells) > len(cells):
            cells.append(select_wording(python="see wild_cells for the rest", command_line="..."))
        lines.append(f"Wild values, left out of the fit ({len(wild_cells):,}): {'; '.join(cells)}.")
    if len(ids := result.dataset["subject"].values[result.atypical.values]):
        lines.append(f"Atypical, far from every cluster ({len(ids):,}): {format_list(ids)}.")
    return lines


def _format_number(value: float) -> str:
    return f"{value:.1f}" if 100 <= np.abs(value) < 1e9 else f"{value:#.3g}"


def _wrap_text(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, subsequent_indent=indent)
