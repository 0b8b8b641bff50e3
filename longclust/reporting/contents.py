"""The sections of a report, in order."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.plot.inputs import get_displayed_result
from longclust.reporting import (
    alternatives,
    cluster_tables,
    imputations,
    paragraphs,
    post_analysis,
    predictions,
    sample_tables,
    visit_tables,
)
from longclust.reporting.checklist import build_checklist_table
from longclust.reporting.coefficients import build_coefficient_tables
from longclust.reporting.contrasts import build_contrast_tables
from longclust.reporting.covariate_means import build_covariate_mean_table, resolve_covariate_values
from longclust.reporting.figures import build_mean_figures, build_other_figures
from longclust.reporting.methods import describe_methods, find_references
from longclust.reporting.model_checks import build_model_check_parts
from longclust.reporting.parts import (
    BulletList,
    CodeListing,
    Heading,
    Paragraph,
    ReportFigure,
    ReportPart,
    ReportTable,
    join_with_and,
)
from longclust.reporting.request import FINAL_MODEL_NAME, Analyses, ReportRequest
from longclust.reporting.script import build_script
from longclust.reporting.structures import build_structure_table
from longclust.results.result import Result
from longclust.results.summary import collect_notes

# Every possible `ReportTable.name`.
TABLE_NAMES = (
    *("clusters", "joint_shares", "waves", "distributions", "stability"),
    *("specifications", "models", "fit", "criteria", "bootstrap_test", "solutions"),
    *(
        "coefficients",
        "imputations",
        *post_analysis.COMPARISON_TABLE_NAMES,
        "survival",
        "hazard_ratios",
    ),
    *(
        "means_at",
        "slopes",
        "effects",
        "variances",
        "accuracy",
        "new_subjects",
        "forecasts",
        "risks",
    ),
    *("structures", "missing", "attrition", "means", "wild_values", "checklist"),
)


def build_report_parts(request: ReportRequest, compact: bool = False) -> list[ReportPart]:
    parts = _build_sections(request, compact)
    if not request.pooled:
        return parts
    unmarked_names = {*imputations.POOLED_TABLE_NAMES, "models", "alternative_means"}
    if request.enumeration_name != FINAL_MODEL_NAME and not compact:
        unmarked_names |= {"fit", "criteria", "solutions", "flow"}
    return [
        _append_to_title(part, " (first imputation)")
        if isinstance(part, ReportTable | ReportFigure) and part.name not in unmarked_names
        else part
        for part in parts
    ]


def _build_sections(request: ReportRequest, compact: bool) -> list[ReportPart]:
    result, analyses, pooled = request.result, request.analyses, request.pooled
    notes = [*(pooled.notes if pooled else ()), *collect_notes(result)]
    displayed = get_displayed_result(result)
    reference = _resolve_reference(displayed, request.reference)
    if at := resolve_covariate_values(displayed, request.at):
        notes.append(
            f"The first figure, and the table below it, are by {join_with_and(at)} instead."
        )
    parts = _drop_none(
        *paragraphs.build_finding_paragraphs(request),
        Paragraph(paragraphs.describe_study(result)),
        BulletList(notes) if notes else None,
        imputations.build_pooled_cluster_table(pooled)
        if pooled
        else cluster_tables.build_cluster_table(displayed),
        cluster_tables.build_joint_share_table(result),
        *build_mean_figures(result, compact, at),
    )
    comparison_parts = post_analysis.build_comparison_parts(displayed, analyses.covariates)
    survival = (
        None if pooled else post_analysis.resolve_survival(result, analyses.survival, reference)
    )
    survival_parts = post_analysis.build_survival_parts(survival)
    if compact:
        return parts + _drop_none(
            alternatives.build_model_table(request),
            cluster_tables.build_fit_table(result),
            cluster_tables.build_criteria_table(result),
            *comparison_parts,
            *survival_parts,
        )
    parts += _drop_none(build_covariate_mean_table(displayed, at))
    get_figure = build_other_figures(result).get
    sample = sample_tables.sample_assigned_subjects(result)
    methods = describe_methods(request, survival)
    if reference is None:
        reference = _get_analysis_reference(analyses)
    # The coefficients are those of the clusters shown, unless BIC chose among given models.
    reported_model = displayed if result.tests_separation else result
    sections: dict[str, list[Any]] = {
        "A closer look at the clusters": [
            *map(get_figure, ("separation", "positions", "trajectories", "joint", "probabilities")),
            post_analysis.build_stability_table(displayed, analyses.stability),
        ],
        "Models compared": [
            alternatives.build_specification_table(request),
            alternatives.build_model_table(request),
            *alternatives.build_alternative_figures(request),
        ],
        "How many clusters": _build_enumeration_parts(request),
        "The model": [
            *build_coefficient_tables(pooled or reported_model, reference),
            pooled and imputations.build_imputation_table(pooled),
            *([] if pooled else build_contrast_tables(reported_model)),
            get_figure("transformation"),
        ],
        "Checking the model": build_model_check_parts(reported_model),
        "Covariates and outcomes": comparison_parts,
        "Survival": [
            *survival_parts,
            *predictions.build_accuracy_parts(survival, request.horizons),
        ],
        "New subjects": predictions.build_prediction_parts(request, reported_model, survival),
        "Correlation": [get_figure("correlation"), build_structure_table(displayed)],
        "The data": [
            sample_tables.build_wave_table(result, sample),
            *sample_tables.build_distribution_tables(result, sample),
        ],
        "Missing data": [
            get_figure("missingness"),
            visit_tables.build_missing_table(displayed),
            sample_tables.build_attrition_table(request, sample),
        ],
        "Means by visit": visit_tables.build_mean_tables(displayed),
        "Subjects to check": [
            *map(Paragraph, paragraphs.describe_flagged_subjects(result)),
            visit_tables.build_outlier_table(result),
        ],
        "Methods": [
            *map(Paragraph, methods),
            *(Paragraph(citation, "small") for citation in find_references(methods)),
            Paragraph(paragraphs.describe_software(), "small"),
        ],
    }
    for title, candidates in sections.items():
        if section_parts := _drop_none(*candidates):
            parts += [Heading(title), *section_parts]
    script = build_script(request)
    return [
        *parts,
        Heading("Reporting checklist"),
        build_checklist_table(request, parts, script),
        Heading("Script"),
        *map(Paragraph, script.limitations),
        CodeListing(script.text),
    ]


def _build_enumeration_parts(request: ReportRequest) -> list[ReportPart]:
    """The evidence for k. If an alternative supplies it, each title names that alternative."""
    result, name = request.enumeration, request.enumeration_name
    is_final, figures = name == FINAL_MODEL_NAME, build_other_figures(result)
    parts = _drop_none(
        cluster_tables.build_fit_table(result),
        cluster_tables.build_criteria_table(result),
        figures.get("criteria"),
        cluster_tables.build_solution_table(result),
        figures.get("means_by_k") if is_final else None,  # an alternative's are drawn with it
        figures.get("flow"),
    )
    if not is_final:
        parts = [_append_to_title(part, f": {name}") for part in parts]
    return parts + _drop_none(post_analysis.build_bootstrap_table(request.analyses.bootstrap))


def _append_to_title(part: Any, suffix: str) -> ReportTable | ReportFigure:
    if isinstance(part, ReportTable):
        return part._replace(title=part.title + suffix)
    return replace(part, title=part.title + suffix)


def _resolve_reference(result: Result, reference: Hashable | None) -> Hashable | None:
    """The name of the cluster `reference`, which may be given as text."""
    if reference is None or result.k == 1:
        return None
    names = {str(name): name for name in result.names}
    if str(reference) not in names:
        option = format_option("reference", reference)
        raise InputError(f"{option} is not a cluster: {format_list(names, 30)}.")
    return names[str(reference)]


def _get_analysis_reference(analyses: Analyses) -> Hashable | None:
    """The reference cluster of the covariate comparison, or else of the survival analysis."""
    if analyses.covariates is not None:
        return analyses.covariates.reference
    if analyses.survival is not None:
        return next(iter(analyses.survival.hazard_ratios.get("against", ())), None)
    return None


def _drop_none(*parts: ReportPart | None) -> list[ReportPart]:
    return [part for part in parts if part is not None]
