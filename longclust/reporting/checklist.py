"""The GRoLTS checklist (van de Schoot et al. 2017): where the report has each item, if it does."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from longclust.models.specification import ModelSpec
from longclust.plot.inputs import get_displayed_result
from longclust.plot.time_axis import TimeAxis
from longclust.reporting import alternatives
from longclust.reporting.parts import ReportFigure, ReportPart, ReportTable
from longclust.reporting.request import ReportRequest
from longclust.reporting.sample_tables import list_covariates
from longclust.reporting.script import Script
from longclust.tabular.preparation_steps import get_steps

GROLTS_CITATION = "van de Schoot et al. 2017"
MET, PARTLY, NOT_MET, NOT_APPLICABLE = "Yes", "Partly", "No", "Not applicable"
NO_SUBJECTS = "The result was saved without its subjects"
TOPICS = {
    "1": "The metric of time",
    "2": "Mean and variance of time within a wave",
    "3a": "The missing-data mechanism",
    "3b": "Variables related to attrition",
    "3c": "The handling of missing data",
    "4": "The distribution of the observed variables",
    "5": "The software",
    "6a": "Other forms of heterogeneity within clusters",
    "6b": "Other differences in covariance between clusters",
    "7": "Other shapes of trajectory",
    "8": "Covariates, in enough detail to replicate",
    "9": "Starting values and final iterations",
    "10": "The tools for comparing and selecting models",
    "11": "The number of models fitted, including one cluster",
    "12": "Cluster sizes in each model",
    "13": "Entropy",
    "14a": "A figure of the final model's means",
    "14b": "Figures of every model's means",
    "14c": "The final means with the subjects' trajectories, by cluster",
    "15": "The final solution in numbers",
    "16": "The syntax",
}


class Answer(NamedTuple):
    status: str
    sources: Sequence[str] = ()  # names of tables and figures, or titles of sections
    remark: str = ""


def build_checklist_table(
    request: ReportRequest, parts: Sequence[ReportPart], script: Script
) -> ReportTable:
    """`parts` are those that precede the checklist, and so fix the numbers that it cites."""
    numbers = _number_parts(parts)
    answers = _answer_data_items(request, numbers) | _answer_model_items(request)
    answers["16"] = Answer(
        PARTLY if script.limitations else MET, ["Script"], " ".join(script.limitations)
    )
    rows = []
    for item, topic in TOPICS.items():
        status, sources, remark = answers[item]
        location = _format_locations(sources, numbers)
        rows.append((item, topic, status, ". ".join(filter(None, [location, remark.rstrip(".")]))))
    values = pd.DataFrame(rows, columns=["Item", "Topic", "Reported", "Where, or why not"])
    note = (
        f"Guidelines for Reporting on Latent Trajectory Studies ({GROLTS_CITATION}), paraphrased. "
        "It records what this report contains, and does not judge the analysis."
    )
    return ReportTable("checklist", "GRoLTS checklist", values, values, note, n_label_columns=4)


def _number_parts(parts: Sequence[ReportPart]) -> dict[str, list[tuple[str, int]]]:
    """By name: the kind and number of each table or figure."""
    numbers: dict[str, list[tuple[str, int]]] = {}
    for kind, part_type in (("Table", ReportTable), ("Figure", ReportFigure)):
        for number, part in enumerate((x for x in parts if isinstance(x, part_type)), 1):
            numbers.setdefault(f"{kind} {part.name}", []).append((kind, number))
    return numbers


def _format_locations(sources: Sequence[str], numbers: dict[str, list[tuple[str, int]]]) -> str:
    texts = [source for source in sources if " " not in source]
    cited = sorted(entry for source in sources for entry in numbers.get(source, ()))
    for kind in ("Table", "Figure"):
        if found := [str(number) for other, number in cited if other == kind]:
            texts.append(f"{kind}{'s' if len(found) > 1 else ''} {', '.join(found)}")
    return "; ".join(texts)


def _answer_data_items(request: ReportRequest, numbers: dict) -> dict[str, Answer]:
    result = request.result
    has_subjects = result.data is not None
    if "Table waves" in numbers:
        waves = Answer(MET, ["Table waves"])
    elif TimeAxis.from_result(result).is_irregular:
        waves = Answer(NOT_MET, remark=NO_SUBJECTS)
    elif any(step.kind == "align" for step in get_steps(result.dataset)):
        waves = Answer(NOT_MET, remark="Alignment replaced the actual times by scheduled ones")
    else:
        waves = Answer(NOT_APPLICABLE, remark="The data have one time for each wave")
    if "Table attrition" not in numbers:
        attrition = Answer(NOT_APPLICABLE, remark="Too few subjects were lost, or kept, to compare")
        if not has_subjects:
            attrition = Answer(NOT_MET, remark=NO_SUBJECTS)
    elif list_covariates(request):
        attrition = Answer(MET, ["Table attrition", "Table missing"])
    else:
        remark = "Only the outcome is compared, since the analysis names no covariate"
        attrition = Answer(PARTLY, ["Table attrition", "Table missing"], remark)
    distributions = ["Table distributions", "Figure residuals"]
    return {
        "1": Answer(MET, ["Methods"]),
        "2": waves,
        "3a": Answer(MET, ["Methods"])
        if result.specification
        else Answer(NOT_MET, remark="K-means on the available values has no model of missingness"),
        "3b": attrition,
        "3c": Answer(MET, ["Methods"]),
        "4": Answer(MET, distributions) if has_subjects else Answer(NOT_MET, remark=NO_SUBJECTS),
        "5": Answer(MET, ["Methods"]),
        "14c": Answer(MET, ["Figure trajectories", "Figure means"])
        if has_subjects
        else Answer(NOT_MET, remark=NO_SUBJECTS),
    }


def _answer_model_items(request: ReportRequest) -> dict[str, Answer]:
    result, models = request.result, request.models.values()
    options, ks = result.options, {k for model in models for k in model.models}
    fit_tables = ["Table models", "Table fit", "Table criteria"]
    size_tables = ["Table models", "Table solutions"]
    has_covariates = bool(options.covariate_arguments or any(request.analyses[:2]))
    has_all_means = all(x.data is not None or len(x.models) == 1 for x in models)
    mean_figures = ["Figure means", "Figure means_by_k", "Figure alternative_means"]
    is_searched = not options.is_fully_specified
    return {
        "6a": _answer_variants(
            request, alternatives.describe_heterogeneity, options.correlation == "auto"
        ),
        "6b": _answer_variants(
            request,
            alternatives.describe_cluster_variances,
            is_searched and options.scales == "auto" and result.method == "mixture",
        ),
        "7": _answer_variants(
            request,
            alternatives.describe_shape,
            options.means == "auto" and result.method == "mixture",
        ),
        "8": Answer(MET, ["Methods", "Script"])
        if has_covariates
        else Answer(NOT_APPLICABLE, remark="No covariates"),
        "9": Answer(MET, ["Methods", *size_tables])
        if result.specification
        else Answer(PARTLY, ["Methods", *size_tables], "K-means does not record its iterations"),
        "10": Answer(MET, ["Methods", *fit_tables])
        if len(request.comparison) > 1
        else Answer(NOT_MET, remark="Only one model was fitted"),
        "11": Answer(MET, size_tables)
        if 1 in ks
        else Answer(PARTLY, size_tables, "No model with one cluster is listed"),
        "12": Answer(MET, size_tables),
        "13": Answer(MET, size_tables)
        if get_displayed_result(result).k > 1
        else Answer(NOT_APPLICABLE, remark="There is one cluster"),
        "14a": Answer(MET, ["Figure means"]),
        "14b": Answer(MET, mean_figures)
        if has_all_means
        else Answer(PARTLY, mean_figures, "A result without subjects has the means of one k"),
        "15": Answer(MET, ["Table clusters", "Table coefficients", "Table means"]),
    }


def _answer_variants(
    request: ReportRequest, describe: Callable[[ModelSpec], str], is_searched: bool
) -> Answer:
    """Whether the models differ in what `describe` returns, or else the search chose it."""
    if alternatives.count_variants(request, describe) > 1:
        return Answer(MET, ["Table specifications", "Table models"])
    if request.result.specification is None:
        return Answer(NOT_APPLICABLE, remark="K-means has no model")
    if is_searched:
        return Answer(PARTLY, ["Methods"], "The search chose by BIC; other forms are not tabulated")
    return Answer(NOT_MET, remark="No alternative that differs in this was given")
