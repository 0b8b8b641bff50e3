"""From a study and a search space to a search: the backend, its layout and its sample."""

from dataclasses import replace

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.data.blocks import N_IRREGULAR_TIME_KNOTS, Block, Study, round_standardized
from longclust.data.chunks import ChunkedData
from longclust.data.layout import (
    Layout,
    VisitMoments,
    fit_constrained_layout,
    fit_scaling_layout,
)
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.models.covariance import (
    MAX_SHORT_SERIES_VISITS,
    get_unsupported_reason,
    list_candidate_structures,
)
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.gaussian.selection import CandidateStructures
from longclust.models.glmm.families import Family
from longclust.optimization.lloyd import count_distinct_rows
from longclust.optimization.structures import fit_best_covariance, get_gaussian
from longclust.search.backend import MIN_SAMPLE_PER_CLUSTER, Backend, draw_samples
from longclust.search.gaussian_backend import GaussianBackend
from longclust.search.glmm_backend import GLMMBackend
from longclust.search.glmm_space import GLMMSpace
from longclust.search.history import SearchHistory
from longclust.search.model_search import ModelSearch
from longclust.search.search_space import SearchSpace
from longclust.thresholds import MAX_TILES, MIN_CLUSTER_SIZE

# The search uses a sample if a study has more than twice this many subjects.
SAMPLE_SIZE, COSTLY_SAMPLE_SIZE = 1200, 500
GLMM_SAMPLE_CELLS, MIN_GLMM_SAMPLE, MAX_GLMM_SAMPLE, SECOND_SAMPLE_RATIO = 7_500, 100, 1_000, 8


def prefers_gaussian_backend(space: SearchSpace, chunks: ChunkedData) -> bool:
    """Where both backends can fit the model, whether EM on sufficient statistics is quicker.

    That needs many subjects. With fewer, quasi-Newton is as quick and ranks its starts better.
    """
    if space.gaussian_conflict or not space.is_mixed_model:
        return not space.gaussian_conflict
    is_simple = len(space.variables) == 1 and not space.options.covariate_arguments
    times, is_large = chunks.common_times, len(chunks.all_subjects.values) > 2 * SAMPLE_SIZE
    return is_simple and is_large and times is not None and len(times) <= MAX_SHORT_SERIES_VISITS


def create_gaussian_backend(
    space: SearchSpace,
    chunks: ChunkedData,
    cell_moments: VisitMoments,
    max_k: int,
    fixed_outcome: NormalOutcome | None = None,
    initial_centres: Floats | None = None,
) -> tuple[Study, GaussianBackend]:
    """`fixed_outcome` holds the user's covariance; `initial_centres` are in the user's units."""
    if fixed_outcome:
        layout = replace(fixed_outcome.layout, encoder=chunks.encoder)
        if layout.time_transform != space.options.time_transform:
            option = format_option("time_transform", layout.time_transform)
            raise InputError(f"The given correlation was fitted with {option}: pass the same.")
    else:  # a mixed model counts every cell, as the GLMM backend does
        fit_layout = fit_scaling_layout if space.is_mixed_model else fit_constrained_layout
        layout = fit_layout(chunks, cell_moments)
    study = Study(layout, chunks)
    is_costly = layout.has_irregular_times or layout.n_free_cells > MAX_SHORT_SERIES_VISITS
    size = max(COSTLY_SAMPLE_SIZE if is_costly else SAMPLE_SIZE, MIN_SAMPLE_PER_CLUSTER * max_k)
    (block,) = draw_samples(study, [size], space.options.random_state)
    block = _sort_by_values(block) if len(study) <= 2 * size else block
    if fixed_outcome and not layout.matches_constraints(block.chunk.values):
        raise InputError(
            "The correlation was fitted to data with a constant visit or a redundant variable, "
            "and these data differ there. Fit it to these data."
        )
    fixed = fixed_outcome.covariance if fixed_outcome else None
    structures = [fixed.structure] if fixed else _list_structures(space, layout)
    if not fixed and space.options.residuals == "overall" and isinstance(structures, list):
        fixed = get_gaussian(fit_best_covariance(study, structures, tol=1e-7)).covariance
    times = study.distinct_times
    max_terms = N_IRREGULAR_TIME_KNOTS if layout.has_irregular_times else len(times)
    backend = GaussianBackend(
        space,
        block,
        space.create_basis(layout, times, max_terms),
        structures,
        (space.initial_spec.between_variables,),
        fixed,
        None if initial_centres is None else layout.standardize_values(initial_centres),
    )
    return study, backend


def create_model_search(
    backend: Backend, cell_moments: VisitMoments, max_k: int, history: SearchHistory | None = None
) -> ModelSearch:
    """The search may go beyond `max_k`, while a cluster could still be split in two."""
    if isinstance(backend, GLMMBackend):
        backend.models.check_parameter_count(max_k)
    block, layout = backend.block, backend.block.layout
    extremes = round_standardized((cell_moments.extremes - layout.centre) / layout.scale)
    max_k = min(max(block.subject_count // (2 * MIN_CLUSTER_SIZE), 1), max_k + MAX_TILES)
    max_k = count_distinct_rows(block.kmeans_points.columns.T, max_k)
    return ModelSearch(backend, max_k, extremes[:, layout.modelled_indices], history=history)


def create_glmm_backend(
    space: SearchSpace,
    study: Study,
    families: list[list[Family]],
    log_ranges: list[tuple[float, ...]],
) -> GLMMBackend:
    layout, options = study.layout, space.options
    size = GLMM_SAMPLE_CELLS / (len(layout.times) * len(layout.centre))
    size = int(np.clip(size, MIN_GLMM_SAMPLE, MAX_GLMM_SAMPLE))
    if options.is_fully_specified:
        size *= 3
    samples = draw_samples(study, [size, SECOND_SAMPLE_RATIO * size], options.random_state)
    if len(study) <= 2 * size:
        block = _merge_duplicates(samples[0], samples[0].weights)
        models = GLMMSpace(space, block, families, log_ranges)
        return GLMMBackend(models, block, block.compute_bic_penalty())
    small, large = (
        _merge_duplicates(x, x.weights / x.weights.mean()) for x in (samples[0], samples[-1])
    )
    models = GLMMSpace(space, small, families, log_ranges)
    larger = GLMMBackend(models, large, max(np.log(len(study)) / samples[-1].likelihood_scale, 3.0))
    return GLMMBackend(models, small, small.compute_bic_penalty(), larger, is_sampled=True)


def _list_structures(space: SearchSpace, layout: Layout) -> CandidateStructures:
    """The simple structures to choose among: the same for all variables, or for each."""
    by_variable = []
    for v in layout.modelled_indices:
        structure = space.initial_spec.structures[v]
        if space.get_values("correlation")[v] == "auto":
            variance = space.get_values("variance")[v]
            by_variable.append(list_candidate_structures(layout, "auto", variance))
        elif reason := get_unsupported_reason(layout, structure):
            raise InputError(reason)
        else:
            by_variable.append([structure])
    if all(structures == by_variable[0] for structures in by_variable):
        return by_variable[0]
    if space.initial_spec.between_variables not in ("independent", "components"):
        raise InputError(
            "A correlation or variance for each variable needs "
            f"{format_option('between_variables', 'independent')} or 'components'."
        )
    return dict(enumerate(by_variable))


def _sort_by_values(block: Block) -> Block:
    """Shuffle the subjects by their values, so that the search depends on neither ids nor units.

    Real studies have many local optima, between which the last digit of a value can decide.
    """
    squares = np.nan_to_num(block.standardized_values**2).sum(axis=1)
    tie_breakers = squares @ np.sqrt(np.arange(2.0, squares.shape[1] + 2))
    keys = np.round([tie_breakers, 7 * squares.sum(axis=1) / block.observed_counts % 1], 9)
    return replace(block.take_rows(np.lexsort(keys)), is_unit_invariant=True)


def _merge_duplicates(block: Block, weights: Floats) -> Block:
    """Subjects with the same values, times and covariates become one, with their total weight.

    The column "copies" counts them. They have the same weight and sampling unit, if any.
    """
    chunk = block.chunk
    parts = [chunk.values, *chunk.columns.values()]
    if chunk.times is not None:
        parts.append(chunk.times)
    rows = np.nan_to_num(np.hstack([part.reshape(len(block), -1) for part in parts]), nan=np.inf)
    keys = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first_rows, pattern_indices = np.unique(keys, return_index=True, return_inverse=True)
    totals = np.bincount(pattern_indices, weights).astype(float)
    order = np.lexsort(rows[first_rows].T)  # by value, so that ids and units make no difference
    order = order[totals[order] > 0]
    merged = chunk.take_rows(first_rows[order])
    columns_by_role = {
        **merged.columns,
        "copies": np.bincount(pattern_indices)[order].astype(float),
    }
    return Block(block.layout, merged._replace(columns=columns_by_role), totals[order])
