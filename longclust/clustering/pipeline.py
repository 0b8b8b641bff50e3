"""From validated arguments to a result: search each k, assess it, and select one."""

import warnings
from functools import partial

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Floats
from longclust.clustering.complete_cases import find_dropped_subjects, restore_dropped_subjects
from longclust.clustering.criteria_table import build_criteria_columns
from longclust.clustering.dispatch import Problem, define_problem
from longclust.clustering.fitting import Fitter
from longclust.correlation.fit import CorrelationFit
from longclust.data.array import get_numeric_times, get_visit_times, require_common_times
from longclust.data.chunks import ChunkedData
from longclust.data.encoding import ColumnEncoder
from longclust.data.missing_covariates import combine_masks
from longclust.data.wild_cells import fit_wild_cell_detector
from longclust.errors import ConvergenceWarning, InputError
from longclust.messages import format_option
from longclust.progress import show_progress
from longclust.results.assessment import Assessment, assess_models
from longclust.results.assignment import count_subject_visits, encode_trajectories
from longclust.results.dataset import build_result_dataset, compute_curve_times
from longclust.results.matching import ReferenceFit
from longclust.results.notes import (
    build_data_notes,
    describe_degrees,
    describe_model,
    describe_reason,
    describe_undefined_tests,
)
from longclust.results.result import Result
from longclust.results.unused_options import describe_unused_options
from longclust.search.history import SearchHistory
from longclust.search.mixture_search import START_COLUMN
from longclust.search.options import Options
from longclust.selection.criteria import CRITERIA, DEFAULT_CRITERIA
from longclust.selection.select_k import (
    ModelScore,
    Recommendation,
    apply_group_test,
    select_descriptive_k,
    select_k,
    select_k_by_criterion,
)

TYPICAL_STEPS = 600  # of the optimizers, in each stage of the progress bar
ENCODER_ARGUMENTS = (
    *("adjust", "adjust_by_cluster", "predictors"),
    *("exposure", "weights", "sampling_unit", "event"),
    *("time_origin", "time_transform", "standard_errors"),
)


def fit_result(
    data: xr.DataArray,
    ks: list[int],
    options: Options,
    correlation_fit: CorrelationFit | None = None,
    initial_centres: Floats | None = None,
    progress: bool = False,
    history: SearchHistory | None = None,
    reference: ReferenceFit | None = None,
) -> Result:
    """`cluster`, once its arguments are validated. A `reference` needs `ks` to be its one k."""
    if data.chunks is None:
        data = data.copy(deep=False, data=data.values.copy())  # the result must not change later
    arguments = ks, options, correlation_fit, initial_centres, progress, history
    if not (masks := find_dropped_subjects(data, options)):
        return _fit_complete_subjects(data, *arguments, reference)
    is_complete = ~combine_masks(masks, len(data))
    if reference:
        reference = reference._replace(probabilities=reference.probabilities[is_complete])
    result = _fit_complete_subjects(data[is_complete], *arguments, reference)
    return restore_dropped_subjects(result, data, masks)


def _fit_complete_subjects(
    data: xr.DataArray,
    ks: list[int],
    options: Options,
    correlation_fit: CorrelationFit | None,
    initial_centres: Floats | None,
    progress: bool,
    history: SearchHistory | None,
    reference: ReferenceFit | None,
) -> Result:
    criterion_names = [
        name for name in CRITERIA if name in DEFAULT_CRITERIA or name in options.requested_criteria
    ]
    if any(CRITERIA[name].needs_pairs for name in criterion_names):
        require_common_times(data, "A criterion that compares pairs of subjects")
    min_visits = options.min_visits
    if min_visits > 1 and (max_visits := count_subject_visits(data).max()) < min_visits:
        option = format_option("min_visits", min_visits)
        raise InputError(f"{option}, but no subject has over {int(max_visits)}.")

    with show_progress("Searching", progress, TYPICAL_STEPS) as bar:
        bar.start_stage(0.0, 0.7)
        chunks, problem = _prepare_problem(data, options)
        if reference:
            chunks = chunks.with_column(START_COLUMN, reference.probabilities)
        fixed_outcome = correlation_fit.model if correlation_fit else None
        fitter = Fitter(chunks, problem, ks[-1], fixed_outcome, initial_centres, history)
        ks, notes = _trim_ks(ks, *fitter.count_supported_clusters(len(ks) > 1))
        is_automatic = options.criterion == "auto" and (len(ks) > 1 or fitter.chooses_method)
        # A mixture that is fully specified is ranked by BIC, and only that k is tested for groups.
        is_ranked_by_bic = options.is_fully_specified and fitter.method == "mixture"
        scores = fitter.score_models(ks) if is_automatic and not is_ranked_by_bic else {}
        bar.start_stage(bar.fraction, 1.0, "Fitting")
        solutions = fitter.search_models(ks)
        study, times = fitter.study, compute_curve_times(solutions[ks[0]].clusters)
        criterion = options.criterion
        if criterion == "auto":
            criterion = "bic" if is_ranked_by_bic else "inertia"
        while True:
            models = [solution.clusters for solution in solutions.values()]
            assessments = assess_models(models, study, times, min_visits, reference)
            criteria = build_criteria_columns(fitter, assessments, criterion_names, scores)
            choice = _choose_k(fitter, assessments, scores, criterion, criteria[criterion])
            chosen_ks = list(filter(None, (choice.k, choice.descriptive_k)))
            if not (coarse_ks := [k for k in chosen_ks if solutions[k].is_coarse]):
                break
            solutions |= fitter.search_models(coarse_ks[:1])  # a single k is refitted exactly
        models_by_k = {x.clusters.k: x.clusters for x in assessments}
        encoder = chunks.encoder
        # Means at stated covariates, or for a unit of exposure, need not lie among the values.
        is_adjusted = len(encoder.adjust) or len(encoder.adjust_by_cluster) or encoder.exposure
        extremes = None if is_adjusted else fitter.moments.extremes
        jaccard_rows = [
            partial(fitter.get_fitter(k).resampler.compute_jaccard, models_by_k[k]) for k in ks
        ]
        has_profile = bool(options.profile)
        dataset = build_result_dataset(
            data, study, solutions, assessments, criteria, extremes, has_profile, jaccard_rows
        )

    notes_by_k = {
        k: (*describe_model(x, study, fitter.block), *describe_unused_options(x, options))
        for k, x in models_by_k.items()
    }
    notes = [
        *(describe_reason(reason, criterion) for reason in choice.reasons),
        *notes,
        *build_data_notes(data, study, options, criterion_names),
        *describe_degrees(models_by_k[choice.k], options),
        *describe_undefined_tests(ks, criteria),
        *problem.notes,
    ]
    if scores and fitter.evidence.search.backend.is_sampled:
        sample_size = fitter.evidence.search.block.subject_count
        notes.append(f"The evidence for k is from a weighted sample of {sample_size:,} subjects.")
    for k in chosen_ks:
        if not models_by_k[k].converged:
            message = (
                f"The fit at k = {k} did not converge. Try fewer clusters, or a simpler model."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return Result(
        k=choice.k,
        recommended_k=choice.k,
        descriptive_k=choice.descriptive_k,
        dataset=dataset,
        data=data,
        models=models_by_k,
        options=options,
        notes=(*notes, *notes_by_k[choice.k]),
        finding=choice.finding,
        basis=choice.basis,
        notes_by_k=notes_by_k,
        tests_separation=not is_ranked_by_bic,
    )


def _prepare_problem(data: xr.DataArray, options: Options) -> tuple[ChunkedData, Problem]:
    """The encoded data, without any wild cells, and the models to search for them."""
    chunks = encode_trajectories(data, options, _create_encoder(data, options))
    problem = define_problem(chunks, options, data)
    is_normal = set(problem.space.families) == {"normal"}
    if is_normal and options.screens_cells and (detector := fit_wild_cell_detector(data)):
        chunks = encode_trajectories(data, options, chunks.encoder, detector)
    return chunks, problem


def _create_encoder(data: xr.DataArray, options: Options) -> ColumnEncoder:
    arguments = {name: getattr(options, name) for name in ENCODER_ARGUMENTS}
    if options.time_origin is None and get_visit_times(data).dtype.kind == "M":
        arguments["time_origin"] = float(np.nanmin(get_numeric_times(data)))
    if all(value == getattr(Options, name) for name, value in arguments.items()):
        return ColumnEncoder()
    degree = None if options.means == "free" else options.min_degree
    return ColumnEncoder.from_data(data, **arguments, degree=degree)


def _trim_ks(ks: list[int], n_subjects: int, max_k: int) -> tuple[list[int], list[str]]:
    """The `ks` up to `max_k`, with a note if any is left out; an error if all are."""
    if ks[0] > max_k:
        reason = ", since no more of them differ" if max_k < n_subjects // 2 else ""
        raise InputError(
            f"{format_option('k', ks[0])} is too many clusters for {n_subjects:,} subjects with "
            f"data. Ask for at most {max_k}{reason}."
        )
    if ks[-1] <= max_k:
        return ks, []
    note = f"There are too few different subjects for k above {max_k}."
    return [k for k in ks if k <= max_k], [note]


def _choose_k(
    fitter: Fitter,
    assessments: list[Assessment],
    scores: dict[int, ModelScore],
    criterion: str,
    criterion_values: list[float],
) -> Recommendation:
    """By the `scores`, or else by `criterion`. If possible, the choice has no empty cluster."""
    eligible = [x for x in assessments if x.weights.all()] or assessments
    largest_shares = {x.clusters.k: x.weights.max() / x.weights.sum() for x in eligible}
    descriptive_k = select_descriptive_k(largest_shares)
    if scores:
        return select_k(scores, list(largest_shares), descriptive_k)
    pairs = zip(assessments, criterion_values, strict=True)
    values = {x.clusters.k: value if x in eligible else np.nan for x, value in pairs}
    choice = select_k_by_criterion(criterion, values, descriptive_k)
    is_testable = fitter.method in ("auto", "mixture") and not CRITERIA[criterion].formula
    if not is_testable or choice.basis or not 1 < choice.k < max(values):
        return choice
    return apply_group_test(choice, fitter.evidence.test_groups(choice.k, 1))
