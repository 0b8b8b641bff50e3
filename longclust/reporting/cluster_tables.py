"""The report's tables of the clusters, and of the choice of their number."""

import numpy as np
import pandas as pd

from longclust.analysis.formatting import format_p_value
from longclust.errors import InputError
from longclust.models.clusters import MixtureFit
from longclust.plot.inputs import format_cluster_titles, get_descriptive_title
from longclust.plot.style import get_color
from longclust.plot.value_axis import COUNT_FAMILIES
from longclust.reporting import parts
from longclust.reporting.parts import ReportTable, format_numbers, join_sentences
from longclust.results.result import Result
from longclust.results.summary import WEIGHT_SCALE_NOTE, find_preferred_ks, get_method_label
from longclust.selection.criteria import CRITERIA
from longclust.thresholds import MIN_JACCARD, SUBSAMPLE_COUNT, SUBSAMPLE_FRACTION

ODDS_HEADER = "Odds of correct classification"
METHOD_TITLES = dict(kmeans="K-means", mixture="Mixture", fuzzy="Fuzzy", kernel_fuzzy="Fuzzy")
FIT_HEADERS = {"log_likelihood": "Log-likelihood", "n_parameters": "Parameters"}
FIT_HEADERS |= {"aic": "AIC", "bic": "BIC", "sabic": "SABIC"}
EVIDENCE_NOTE = (
    "The evidence score, by which k is judged, is the BIC of the best mixture at that k, with a "
    "margin in favour of simpler kinds of model. In a large study it is that of a sample."
)
MIXTURE_NOTE = (
    "Each row is the best mixture at that k, with its covariance and means chosen by BIC. Its "
    "distinct groups are what remains once clusters with no valley between them are joined."
)
JACCARD_HEADER = "Jaccard index"
JACCARD_NOTE = (
    "The Jaccard index is a cluster's overlap with its best match when the search is repeated on "
    f"{SUBSAMPLE_FRACTION:.0%} of the subjects (median of {SUBSAMPLE_COUNT}); "
    f"from {MIN_JACCARD} it reproduces."
)
KMEANS_NOTE = "K-means does not maximise the likelihood: its clusters are scored as a mixture."


def build_cluster_table(result: Result) -> ReportTable:
    sizes, titles = result.sizes.values, format_cluster_titles(result.names)
    values = pd.DataFrame({"Cluster": titles, "Subjects": sizes, "Share": sizes / sizes.sum()})
    if result.groups is not None:
        for name, groups in zip(result.families, result.groups.to_numpy().T, strict=True):
            values.insert(len(values.columns) - 2, f"Group of {name}", groups.astype(str))
    mean_header = f"Mean {result.membership_name}"
    notes = []
    if result.k > 1 and (result.method == "mixture" or result.options.weights):
        shares = result.by_cluster("shares").values
        if isinstance(model := result.models[result.k], MixtureFit) and model.is_soft:
            shares = model.sizes
        values["Estimated share"] = shares / shares.sum()
        notes.append(
            "Share is the proportion of subjects assigned to a cluster. The estimated share is "
            "that of the population, from the model or the weights."
        )
    if result.k > 1:
        values[mean_header] = result.by_cluster("mean_probability").values
        notes.append(f"{mean_header} is that of a cluster's subjects for their own cluster.")
    if result.k > 1 and result.membership_name == "probability":
        values[ODDS_HEADER] = result.by_cluster("odds").values
        notes.append("The odds are relative to assigning subjects by the clusters' shares alone.")
    if result.k > 1 and result.has_jaccard:
        values[JACCARD_HEADER] = result.by_cluster("jaccard").values
        notes.append(JACCARD_NOTE)
    formats = dict.fromkeys(values, ".1%")
    formats |= {"Subjects": ",.0f", mean_header: ".2f", JACCARD_HEADER: ".2f", ODDS_HEADER: ".1f"}
    title = get_descriptive_title(result) or "Clusters"
    table = ReportTable.from_values("clusters", title, values, formats, note=join_sentences(*notes))
    if ODDS_HEADER in values:
        table.cells.loc[values[ODDS_HEADER] > 999, ODDS_HEADER] = "> 999"
    return table._replace(row_colors=[get_color(j) for j in range(result.k)])


def build_joint_share_table(result: Result) -> ReportTable | None:
    """Of a dual model: each combination's share, and its probability given either group."""
    if result.groups is None or (result.data is None and result.options.predictors):
        return None
    shares, cells = result.joint_shares, {}
    for name in result.families:
        cells[f"Group of {name}"] = shares[f"{name}_group"].astype(str)
    prefixes = {"Estimated share": "share"} | {
        f"Given its group of {x}": f"given_{x}" for x in result.families
    }
    for header, column in prefixes.items():
        errors = shares["standard_error" if column == "share" else f"{column}_standard_error"]
        pairs = zip(shares[column], parts.format_numbers(errors, ".1%"), strict=True)
        cells[header] = pd.Series([f"{x:.1%} ({error})" for x, error in pairs], shares.index)
    note = "Standard errors are in brackets. A probability at 0 or 1 has none."
    title, table = "Estimated joint and conditional shares of the groups", pd.DataFrame(cells)
    return ReportTable(
        "joint_shares", title, table.reset_index(drop=True), shares.reset_index(), note
    )._replace(n_label_columns=len(result.families))


def build_fit_table(result: Result) -> ReportTable | None:
    """The likelihood and information criteria at each k, or None if there is no likelihood."""
    criteria, ks = result.criteria, list(result.models)
    if "log_likelihood" not in criteria or criteria["log_likelihood"].isna().all():
        return None
    values = criteria[list(FIT_HEADERS)].rename(columns=FIT_HEADERS).reset_index()
    if _has_evidence_score(result):
        values["Evidence score"] = criteria["evidence"].to_numpy()
    if result.tabulates_mixtures:
        values["Distinct groups"] = criteria["distinct_groups"].to_numpy()
    if "lmr" in criteria:
        values["LMR"], values["LMR p"] = criteria[["lmr", "lmr_p"]].to_numpy().T
    methods, model_labels = zip(*(_label_model(result.select(k)) for k in ks), strict=True)
    if has_returned_models := _tabulates_returned_models(result):
        values["Entropy"] = result.dataset["entropy"].values
        sizes_by_k = [result.select(k).sizes.values for k in ks]
        values["Smallest cluster"] = [sizes.min() / sizes.sum() for sizes in sizes_by_k]
        if len({*model_labels} - {""}) > 1:
            values.insert(1, "Model", list(model_labels))
    else:  # ICL is BIC plus twice the entropy of the memberships
        max_entropies = int(result.sizes.sum()) * np.log(values["k"].where(values["k"] > 1))
        values["Entropy"] = 1 - (criteria["icl"] - criteria["bic"]).to_numpy() / 2 / max_entropies
    formats = dict.fromkeys(values, ",.1f") | {
        "k": ".0f",
        "Parameters": ",.0f",
        "Distinct groups": ".0f",
    }
    formats |= {"Log-likelihood": ",.2f", "Entropy": ".2f", "Smallest cluster": ".1%"}
    is_converged = criteria["converged"].to_numpy(bool)
    note = join_sentences(
        "The row in bold is the k chosen." if len(ks) > 1 else "",
        MIXTURE_NOTE if result.tabulates_mixtures else "",
        "Lower AIC, BIC and sample-size adjusted BIC (SABIC) are better; n in each BIC is the "
        "number of subjects. Entropy is 1 if every assignment is certain.",
        "LMR is the adjusted Lo-Mendell-Rubin test against k - 1." if "LMR" in values else "",
        WEIGHT_SCALE_NOTE if result.options.weights else "",
        EVIDENCE_NOTE if "Evidence score" in values else "",
        KMEANS_NOTE if has_returned_models and "kmeans" in methods else "",
        "" if is_converged.all() else "\N{DAGGER} Did not converge.",
    )
    table = ReportTable.from_values("fit", "Fit for each number of clusters", values, formats)
    if "LMR" in values:
        table.cells["LMR p"] = [
            parts.MISSING_TEXT if np.isnan(p) else format_p_value(p) for p in values["LMR p"]
        ]
    table.cells["k"] += np.where(is_converged, "", "\N{DAGGER}")
    values["Converged"], values["Shown"] = is_converged, values["k"] == result.k
    table = table._replace(note=note, n_label_columns=2 if "Model" in values else 1)
    return table.highlight_rows([ks.index(result.k)] if len(ks) > 1 else [])


def build_criteria_table(result: Result) -> ReportTable | None:
    """The criteria that are not in the fit table, or None if there are none."""
    criteria, best_ks, ks = result.criteria, find_preferred_ks(result), list(result.models)
    omitted = {*FIT_HEADERS, "evidence"} if "log_likelihood" in criteria else set()
    omitted |= {"icl"} - result.options.requested_criteria
    names = [str(n) for n in criteria.dropna(axis=1, how="all") if n in CRITERIA.keys() - omitted]
    if not names:
        return None
    names.sort(key=lambda name: bool(CRITERIA[name].formula))
    values = criteria[names].rename(columns=lambda name: CRITERIA[name].title).reset_index()
    formats = {str(header): _choose_criterion_format(column) for header, column in values.items()}
    title = "Criteria for each number of clusters"
    table = ReportTable.from_values("criteria", title, values, formats)
    table.cells["k"], note = [str(k) for k in ks], ""
    if len(ks) > 1:
        table.cells.loc[values["k"] == result.recommended_k, "k"] += "*"
        note = "Each criterion's choice is in bold, and * is the recommended k."
        if result.empty_ks:
            note += " A k with an empty cluster is never a criterion's choice."
    dash_note = parts.explain_dash(table.cells, "a k that the criterion cannot rank")
    bold = [(ks.index(best_ks[name]), j) for j, name in enumerate(names, 1) if name in best_ks]
    return table._replace(note=join_sentences(note, dash_note), bold_cells=bold)


def build_solution_table(result: Result) -> ReportTable:
    dataset, ks = result.dataset, list(result.models)
    min_header = f"Lowest mean {result.membership_name}"
    sizes = [" / ".join(format_numbers(result.select(k).sizes.values, ",.0f")) for k in ks]
    values = pd.DataFrame({"k": ks, "Cluster sizes": sizes, "Entropy": dataset["entropy"].values})
    values[min_header] = dataset["mean_probability"].min("cluster").where(dataset["k"] > 1).values
    if result.tabulates_mixtures and result.data is not None:
        values.insert(1, "Method", [get_method_label(result.select(k)).capitalize() for k in ks])
    if result.has_jaccard:
        values["Lowest Jaccard index"] = dataset["jaccard"].min("cluster").where(dataset["k"] > 1)
    values["Starts"] = dataset["starts"].values
    values["Reached the best"] = dataset["starts_at_best"].values
    formats = dict.fromkeys(values, ",.0f") | dict.fromkeys(
        ["Entropy", min_header, "Lowest Jaccard index"], ".2f"
    )
    note = "If few starts reached the best solution, more starts may find a better one."
    if "Method" in values and not _tabulates_returned_models(result):
        note += " Entropy is that of these clusters, and not of the mixtures in the table of fit."
    table = ReportTable.from_values("solutions", "Solutions", values, formats, note=note)
    return table._replace(n_label_columns=list(values).index("Entropy"))


def _tabulates_returned_models(result: Result) -> bool:
    """Whether each row of the criteria has the likelihood of the clusters at its k."""
    mean_weight = result.models[result.k].layout.encoder.mean_weight
    log_likelihoods = result.dataset["log_likelihood"].values / mean_weight
    is_same = np.allclose(log_likelihoods, result.criteria["log_likelihood"], rtol=1e-9)
    return is_same or not result.tabulates_mixtures


def _has_evidence_score(result: Result) -> bool:
    """Whether k was selected by an evidence score that differs from the models' BIC."""
    criteria = result.criteria
    if "evidence" not in criteria or result.options.criterion != "auto" or len(criteria) == 1:
        return False
    return not np.allclose(criteria["evidence"], criteria["bic"], atol=1, rtol=0)


def _choose_criterion_format(column: pd.Series) -> str:
    """Three digits of the range of `column`, or of its smallest magnitude if that is less."""
    finite = column.to_numpy()[np.isfinite(column)]
    scale = min(np.ptp(finite), np.abs(finite).min()) if len(finite) else 0
    return parts.choose_format(finite, scale)


def _label_model(result: Result) -> tuple[str, str]:
    """The method's name, and a label with its title above the count families and correlations."""
    try:
        method, model = result.method, result.specification
    except InputError:  # a file without subjects holds only the selected model
        return "", ""
    families = [family for family in result.families.values() if family in COUNT_FAMILIES]
    details = dict.fromkeys([*families, *(model.correlations if model else ())])
    return method, f"{METHOD_TITLES[method]}\n{', '.join(details).replace('_', ' ')}".strip()
