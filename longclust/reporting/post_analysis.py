"""The report's parts for the analyses that follow clustering."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

import longclust as lc
from longclust import plot
from longclust.analysis.formatting import format_p_value
from longclust.errors import InputError
from longclust.plot.inputs import format_cluster_titles, get_displayed_result
from longclust.reporting.figures import build_figure
from longclust.reporting.parts import BulletList, ReportPart, ReportTable, join_sentences
from longclust.results.result import Result
from longclust.thresholds import MIN_JACCARD

COMPARISON_TABLE_NAMES = ("characteristics", "odds_ratios", "outcomes", "contrasts")
LABEL_COLUMNS = ("Variable", "Cause", "Cluster", "Term", "Scale")


def build_comparison_parts(result: Result, comparison: Any) -> list[ReportPart]:
    if comparison is None:
        return []
    from longclust.analysis.comparison import Comparison

    _check_type("covariates", comparison, Comparison, "compare_clusters(result, ['age'])")
    _check_same_clusters("compare_clusters", _has_same_sizes(result, comparison.sizes))
    frames = (comparison.baseline, comparison.predictors, comparison.outcomes, comparison.contrasts)
    named_frames = zip(COMPARISON_TABLE_NAMES, frames, strict=True)
    values = {name: frame.reset_index() for name, frame in named_frames if len(frame)}
    return _build_analysis_parts(comparison, values)


def resolve_survival(result: Result, survival: Any, reference: Hashable | None) -> Any:
    """Validate `survival`. For a joint model, it defaults to `lc.survival(result)`."""
    if survival is None:
        has_event = result.options.event is not None and result.data is not None
        return lc.survival(result, reference=reference) if has_event else None
    _check_type("survival", survival, lc.Survival, "lc.survival(result, event)")
    cluster_names = (result.names, get_displayed_result(result).names)
    _check_same_clusters("survival", survival.names in cluster_names)
    return survival


def build_survival_parts(survival: Any) -> list[ReportPart]:
    if survival is None:
        return []
    figures, values = [], {}
    if survival.subjects is not None:
        quantity = "Survival" if len(survival.causes) == 1 else "Cumulative incidence"
        figures.append(build_figure("survival", f"{quantity} by cluster", plot.survival, survival))
        values["survival"] = survival.curves
    if ratios := list(filter(len, (survival.hazard_ratios, survival.covariate_ratios))):
        values["hazard_ratios"] = pd.concat(ratios, ignore_index=True)
    return [*figures, *_build_analysis_parts(survival, values)]


def build_stability_table(result: Result, stability: Any) -> ReportTable | None:
    if stability is None:
        return None
    from longclust.analysis.stability import MIN_TRUSTED_JACCARD, Stability

    _check_type("stability", stability, Stability, "lc.stability(result)")
    _check_same_clusters("stability", _has_same_sizes(result, stability.clusters["size"]))
    formats = {"Mean Jaccard index": ".2f", "Dissolved": ".0%"}
    values = stability.clusters[["jaccard", "dissolved"]].set_axis(list(formats), axis=1)
    values = values.reset_index(drop=True)
    values.insert(0, "Cluster", format_cluster_titles(result.names))
    note = join_sentences(
        "The Jaccard index compares a cluster with the most similar one of a resample. From "
        f"{MIN_JACCARD} it is stable, and under {MIN_TRUSTED_JACCARD} not to be trusted. A "
        "cluster dissolved in a resample where the index was 0.5 or less.",
        *stability.notes,
    )
    title = f"Stability in {len(stability.jaccard):,} bootstrap resamples"
    return ReportTable.from_values("stability", title, values, formats, note=note)


def build_bootstrap_table(tests: Any) -> ReportTable | None:
    if tests is None:
        return None
    if not {"statistic", "p"} <= set(getattr(tests, "columns", ())):
        raise InputError("bootstrap= must be the return value of lc.bootstrap_test(result).")
    values = tests.reset_index()
    cells = {
        "Test": [f"{k} against {k - 1}" for k in values["k"]],
        "Likelihood ratio statistic": values["statistic"].map("{:,.2f}".format),
        "p": values["p"].map(format_p_value),
    }
    if "failed" in values and values["failed"].any():
        cells["Resamples that failed"] = values["failed"].astype(str)
    note = (
        "A small p says that the model with one cluster fewer does not fit. It does not say that "
        "the clusters are distinct groups."
    )
    title = "Bootstrap likelihood ratio tests of the mixture"
    if n_resamples := tests.attrs.get("n_resamples"):
        title += f", with {n_resamples:,} resamples"
    return ReportTable("bootstrap_test", title, pd.DataFrame(cells), values, note)


def _build_analysis_parts(analysis: Any, values: dict[str, pd.DataFrame]) -> list[ReportPart]:
    """The formatted tables of `analysis`, paired in order with `values`, and then its notes."""
    tables = []
    for (title, cells), name in zip(analysis.tables().items(), values, strict=True):
        n_labels = max(int(cells.columns.isin(LABEL_COLUMNS).sum()), 1)
        tables.append(ReportTable(name, title, cells, values[name], n_label_columns=n_labels))
    return [*tables, BulletList(analysis.notes)]


def _has_same_sizes(result: Result, sizes: pd.Series) -> bool:
    return list(sizes.items()) == list(zip(result.names, result.sizes.values, strict=True))


def _check_type(argument: str, value: Any, expected_type: type, call: str) -> None:
    if not isinstance(value, expected_type):
        raise InputError(f"{argument}= must be the result of {call}; got {type(value).__name__}.")


def _check_same_clusters(function_name: str, has_same_clusters: bool) -> None:
    if not has_same_clusters:
        raise InputError(
            f"{function_name} was computed for other clusters than those of result. Call it again "
            "after select, rename, reorder or label."
        )
