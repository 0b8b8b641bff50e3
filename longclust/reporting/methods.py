"""A methods paragraph to adapt for a paper, with the works that it cites."""

from collections.abc import Iterable
from typing import Any

from longclust import __version__
from longclust.data.array import format_time
from longclust.models.clusters import MixtureFit
from longclust.plot.time_axis import TimeAxis
from longclust.reporting import model_description
from longclust.reporting.alternatives import describe_agreement, describe_alternatives
from longclust.reporting.checklist import GROLTS_CITATION
from longclust.reporting.data_handling import describe_data_handling
from longclust.reporting.imputations import describe_pooling
from longclust.reporting.model_description import describe_adjustment, describe_model
from longclust.reporting.parts import format_count, join_sentences, join_with_and
from longclust.reporting.references import REFERENCES
from longclust.reporting.request import FINAL_MODEL_NAME, ReportRequest
from longclust.reporting.selection import describe_selection
from longclust.results.result import Result

MAX_LISTED_VISITS = 12
BCH_CITATION = "Bolck et al. 2004; Vermunt 2010"
LMR_TEXT = (
    "Each mixture was tested against one with a cluster fewer by the adjusted Lo-Mendell-Rubin "
    "test (Lo et al. 2001)."
)


def describe_methods(request: ReportRequest, survival: Any = None) -> list[str]:
    """Paragraphs on the model, the data, the choice of k, and any later analyses.

    `survival` is the analysis that the report shows, which a joint model has without a request.
    """
    result, (covariates, _, stability, bootstrap) = request.result, request.analyses
    survival = survival or request.analyses.survival
    model_text = join_sentences(
        describe_model(result, "Trajectories were"),
        model_description.describe_covariates(result),
        model_description.describe_hazard(result),
        _describe_estimation(result),
    )
    data_text = join_sentences(
        _describe_time_metric(result),
        describe_data_handling(result, is_pooled=bool(request.pooled)),
        describe_pooling(request.pooled) if request.pooled else "",
    )
    selection_text = join_sentences(
        _describe_enumeration(request),
        LMR_TEXT if "lmr" in request.enumeration.criteria else "",
        _describe_bootstrap(bootstrap),
        describe_alternatives(request),
    )
    analysis_text = join_sentences(
        _describe_descriptive_split(result),
        _describe_comparison(covariates),
        _describe_survival(survival),
        _describe_event(survival),
        _describe_correction_model(result, covariates, survival),
        f"Stability was measured by the Jaccard index in {len(stability.jaccard):,} bootstrap "
        "resamples (Hennig 2007)."
        if stability
        else "",
    )
    paragraphs = list(filter(None, [model_text, data_text, selection_text, analysis_text]))
    paragraphs[-1] += (
        f" Analyses used longclust {__version__}, and are reported against the GRoLTS checklist "
        f"({GROLTS_CITATION})."
    )
    return paragraphs


def find_references(paragraphs: Iterable[str]) -> list[str]:
    text = " ".join(paragraphs)
    return [reference for citation, reference in REFERENCES.items() if citation in text]


def _describe_time_metric(result: Result) -> str:
    axis = TimeAxis.from_result(result)
    visits, unit = axis.format_visits(), ", in days" if axis.times.dtype.kind == "M" else ""
    prefix = f"The metric of time was {axis.title}{unit}"
    if axis.is_irregular:
        return f"{prefix}, and each subject's own times were used."
    if len(visits) > MAX_LISTED_VISITS:
        return f"{prefix}, with {len(visits):,} visits from {visits[0]} to {visits[-1]}."
    if axis.visit_names is not None:
        visits = [f"{name} ({format_time(t)})" for name, t in zip(visits, axis.times, strict=True)]
    return f"{prefix}, with visits at {join_with_and(visits)}."


def _describe_enumeration(request: ReportRequest) -> str:
    """How k was chosen: by the final model, or by the alternative that was fitted at several."""
    if (name := request.enumeration_name) == FINAL_MODEL_NAME:
        if request.pooled and len(request.result.models) > 1:
            first = request.result.select(request.result.recommended_k)
            return (
                f"The number of clusters was chosen in each imputation, and the most frequent, "
                f"{request.result.k}, was kept. In the first: {describe_selection(first)}"
            )
        return describe_selection(request.result)
    return join_sentences(
        f"The number of clusters was examined with the model {name}.",
        describe_selection(request.enumeration),
        f"The final model was then fitted with {format_count(request.result.k, 'cluster')}.",
        describe_agreement(request.result, request.enumeration),
    )


def _describe_convergence(result: Result) -> str:
    counts = result.dataset[["starts_at_best", "starts"]].sel(k=result.k)
    fit, outcome = result.models[result.k], "converged" if result.converged else "had not converged"
    if isinstance(fit, MixtureFit):
        outcome += f" after {format_count(fit.n_iter, 'iteration')}"
    model = "the one-cluster model" if result.descriptive else "the model reported"
    return (
        f"For {model}, {int(counts['starts_at_best'])} of "
        f"{format_count(int(counts['starts']), 'start')} reached the best solution, which "
        f"{outcome}."
    )


def _describe_estimation(result: Result) -> str:
    options, start_count = result.options, int(result.dataset["starts"].max())
    starts = "one set" if start_count == 1 else f"up to {start_count} sets"
    starts = "given centres" if options.init == "given" else f"{starts} of starting values"
    starts += f" (random seed {options.random_state})"
    if result.method != "mixture":
        return f"The search ran from {starts}. {_describe_convergence(result)}"
    estimator = "the observed information"
    if options.sampling_unit:
        estimator = f"the sandwich estimator, with {options.sampling_unit} as the unit"
    elif options.weights or options.standard_errors == "robust":
        estimator = "the sandwich estimator"
    return join_sentences(
        f"Models were fitted by maximum likelihood from {starts}.",
        _describe_convergence(result),
        f"Standard errors of the parameters came from {estimator}.",
        "Subjects were assigned to their most probable cluster." if result.k > 1 else "",
    )


def _describe_bootstrap(tests: Any) -> str:
    if tests is None:
        return ""
    return (
        f"Mixtures with {join_with_and(tests.reset_index()['k'])} components were tested against "
        "one fewer by the parametric bootstrap likelihood ratio test (McLachlan 1987)."
    )


def _describe_correction_model(result: Result, covariates: Any, survival: Any) -> str:
    is_corrected = any(analysis and analysis.corrected for analysis in (covariates, survival))
    if result.method == "mixture" or not is_corrected:
        return ""
    return "The misclassification rates came from a mixture model fitted to the same trajectories."


def _describe_descriptive_split(result: Result) -> str:
    if not (split := result.descriptive):
        return ""
    prefix = f"To describe the variation, subjects were divided into {split.k} clusters, and"
    text = describe_model(split, prefix, include_variables=False)
    return f"{text} These clusters are a description, and were not shown to be distinct groups."


def _describe_comparison(comparison: Any) -> str:
    if comparison is None:
        return ""
    if not comparison.corrected:
        return "The clusters were compared as assigned, with no correction for misclassification."
    predictor_text = (
        "Odds ratios of membership were corrected for misclassification by two-step maximum "
        "likelihood (Bakk and Kuha 2018)."
    )
    outcome_text = (
        "Later outcomes were compared with BCH weights, which correct for misclassification "
        f"({BCH_CITATION}){describe_adjustment(comparison.adjusted_for)}."
    )
    return join_sentences(
        predictor_text if len(comparison.predictors) else "",
        outcome_text if len(comparison.outcomes) else "",
    )


def _describe_event(survival: Any) -> str:
    if survival is None:
        return ""
    event = survival.event
    noun = "The event was" if len(survival.causes) == 1 else "The competing events were"
    censored = join_with_and(event.censored)
    return join_sentences(
        f"{noun} {join_with_and(survival.event_names)}, at the time in {event.time}.",
        f"Follow-up was taken as censored for {event.status} {censored}." if censored else "",
        "The risks were assessed in the same subjects by the time-dependent area under the ROC "
        "curve (AUC) and Brier score, with inverse probability of censoring weights."
        if survival.result.data is not None
        else "",
    )


def _describe_survival(survival: Any) -> str:
    if survival is None or survival.method == "joint":
        return ""
    hazard, curves = "Hazard", "survival from the Kaplan-Meier"
    if len(survival.causes) > 1:
        hazard, curves = "Cause-specific hazard", "incidence from the Aalen-Johansen"
    return join_sentences(
        f"In a landmark analysis (Anderson et al. 1983), subjects at risk at time {landmark:g} "
        "were assigned from their visits up to then, and followed from then."
        if (landmark := survival.landmark) is not None
        else "",
        f"{hazard} ratios came from Cox's model{describe_adjustment(survival.event.adjust)}, and "
        f"{curves} estimator.",
        "The ratios were corrected for misclassification by two-step maximum likelihood (Bakk and "
        f"Kuha 2018), and the curves by BCH weights ({BCH_CITATION})."
        if survival.corrected
        else "The clusters were taken as assigned, with no correction for misclassification.",
    )
