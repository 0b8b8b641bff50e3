"""K-means without a correlation, as R's kml does it: observed means and the Gower factor."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from longclust._kernels.lloyd import (
    MIN_WEIGHT_SUM,
    Points,
    apply_hartigan_transfers,
    compute_centre_distances,
    iterate_lloyd,
)
from longclust._kernels.runtime import Floats
from longclust.data.blocks import Block, Study
from longclust.data.chunks import Chunk, ChunkedData
from longclust.data.layout import VisitMoments, compute_moments, fit_scaling_layout
from longclust.errors import InputError
from longclust.messages import format_option, select_wording
from longclust.models.kmeans import KMeansModel
from longclust.optimization import subsampling
from longclust.optimization.kmeans_initialization import initialize_centres
from longclust.optimization.lloyd import (
    KMeansResult,
    init_nested_kmeans_plusplus,
    resolve_minkowski_power,
    run_lloyd,
    select_distinct_partitions,
)
from longclust.search.backend import MIN_SAMPLE_PER_CLUSTER, draw_samples
from longclust.search.mixture_search import Solution
from longclust.search.options import Options

MAX_ITERATIONS = 200
MAX_SMALL_SAMPLE = 1000  # subjects; above this, starts stop at `START_TOL` and skip transfers
START_TOL, SAMPLE_TOL, FINAL_TOL = 2e-3, 2e-5, 2e-5  # an iteration's relative gain in inertia
SAMPLE_SIZE, SECOND_SAMPLE_RATIO = 2500, 6  # used if a study has over twice as many subjects


def prepare_study(
    chunks: ChunkedData,
    cell_moments: VisitMoments,
    options: Options,
    max_k: int,
    has_initial_centres: bool,
) -> tuple[Study, list[Block]]:
    """The study, and the samples of it that are searched, smallest first."""
    is_multivariate = len(chunks.variable_names) > 1
    standardize = is_multivariate if options.standardize is None else options.standardize
    study = Study(fit_scaling_layout(chunks, cell_moments, standardize), chunks)
    if options.centers == "median" and chunks.is_lazy:
        remedy = select_wording(python="pass data.compute()", command_line="read a table")
        raise InputError(f"{format_option('centers', 'median')} needs data in memory: {remedy}.")
    if (options.centers == "median" or has_initial_centres) and not chunks.is_lazy:
        return study, [subsampling.drop_empty_subjects(subsampling.merge_blocks(study))]
    size = max(SAMPLE_SIZE, MIN_SAMPLE_PER_CLUSTER * max_k)
    return study, draw_samples(study, [size, SECOND_SAMPLE_RATIO * size], options.random_state)


def search_plain_kmeans(
    study: Study,
    samples: list[Block],
    ks: list[int],
    options: Options,
    initial_centres: Floats | None = None,
) -> dict[int, Solution]:
    """The best centres at each k. `initial_centres` are in the user's units."""

    def search_k(starts: Floats) -> tuple[list[KMeansModel], int, int]:
        return _search_samples(samples, starts, options, initial_centres is not None)

    starts_by_k = _create_starts(samples[0], ks, options, initial_centres)
    results = samples[0].map_tasks(search_k, starts_by_k[::-1])[::-1]
    candidates_by_k, n_starts, n_agreeing = zip(*results, strict=True)
    models = [candidates[0] for candidates in candidates_by_k]
    if samples[0].likelihood_scale > 1:
        tol = FINAL_TOL if initial_centres is None else 0.0
        models = _refit_on_study(list(candidates_by_k), study, tol)
    return dict(zip(ks, map(Solution, models, n_starts, n_agreeing, strict=True), strict=True))


class PlainSearch(NamedTuple):
    """The search of a subsample `block`. `initial_centres` are in the user's units."""

    options: Options
    initial_centres: Floats | None
    block: Block
    seed: int

    def search_again(self, model: KMeansModel) -> KMeansModel:
        options, centres = replace(self.options, random_state=self.seed), self.initial_centres
        (starts,) = _create_starts(self.block, [model.k], options, centres)
        return _search_samples([self.block], starts, options, centres is not None)[0][0]


def fit_sampled_centres(rows: Floats, k: int, n_init: int, rng: np.random.Generator) -> Floats:
    """K-means centres for the `rows` of a large table."""
    values = rows[..., None]
    chunks = ChunkedData(Chunk(0, values, values), np.arange(rows.shape[1], dtype=float), [""])
    options = Options(correlation=None, n_init=n_init, random_state=int(rng.integers(2**31)))
    moments = compute_moments(chunks)
    study, samples = prepare_study(chunks, moments, options, k, has_initial_centres=False)
    clusters = search_plain_kmeans(study, samples, [k], options)[k].clusters
    return clusters.compute_mean_curves(clusters.layout.times)[..., 0]


def _search_samples(
    samples: list[Block], starts: Floats, options: Options, has_initial_centres: bool
) -> tuple[list[KMeansModel], int, int]:
    """Candidate models for the last sample, best first, to be compared on the whole study.

    Also returns the number of starts, and the number that reached the best inertia.
    """
    k, power = starts.shape[1], resolve_minkowski_power(options.distance, options.power)
    points, *larger_points = (block.kmeans_points._replace(power=power) for block in samples)
    tol = START_TOL if len(points.weights) > MAX_SMALL_SAMPLE and not has_initial_centres else 0.0
    if options.centers == "median":
        runs = [_run_k_medians(points, start) for start in starts]
        runs.sort(key=lambda run: run.inertia)
    else:
        runs = run_lloyd(points, starts, MAX_ITERATIONS, tol)
    n_agreeing = sum(run.inertia <= runs[0].inertia * (1 + 1e-6 + tol) for run in runs)
    if larger_points:
        centres = _stack_centres(select_distinct_partitions(runs, 10, 0.05, 0.9))
        runs = run_lloyd(larger_points[0], centres, MAX_ITERATIONS, SAMPLE_TOL)
        runs = select_distinct_partitions(runs, 4, 0.01, 0.9)
    elif not has_initial_centres and options.centers == "mean":
        runs = select_distinct_partitions(runs, 3, 0.01, 0.98)
        runs = _converge_runs(points, runs, options.init == "k-means++")
    variance = _estimate_variance(runs[0].inertia, samples[-1].total_weight, runs[0].centres)
    sizes = np.bincount(runs[0].labels + 1, samples[-1].weights, k + 1)[1:].astype(float)
    is_median = options.centers == "median"
    converged = runs[0].n_iter < MAX_ITERATIONS
    model = KMeansModel(
        samples[0].layout, runs[0].centres, sizes, power, variance, np.inf, is_median, converged
    )
    model = replace(model, atypical_threshold=_estimate_atypical_threshold(model, samples[0]))
    return [replace(model, centres=run.centres) for run in runs], len(starts), n_agreeing


def _create_starts(
    block: Block, ks: list[int], options: Options, initial_centres: Floats | None
) -> list[Floats]:
    """For each k, centres by (start, cluster, cell). `initial_centres` are in the user's units."""
    if initial_centres is not None:
        return [block.layout.standardize_values(initial_centres).reshape(1, ks[0], -1)]
    power = resolve_minkowski_power(options.distance, options.power)
    points = block.kmeans_points._replace(power=power)
    n_init, seed = options.n_init, options.random_state

    def draw_starts(k: int) -> Floats:
        rng = np.random.default_rng([seed, k])
        return initialize_centres(points, k, options.init, n_init if k > 1 else 1, rng)

    if options.init == "k-means++":
        nested = init_nested_kmeans_plusplus(points, ks, n_init, seed)
        starts = [x if k > 1 else x[:1] for k, x in zip(ks, nested, strict=True)]
    else:
        starts = block.map_tasks(draw_starts, ks)
    if not points.has_missing:
        return starts
    # Fill cells that no seed has, or subjects observed only there would never be assigned.
    cell_means = np.ma.masked_invalid(points.columns).mean(axis=1).filled(np.nan)
    return [np.where(np.isnan(x).all(axis=1, keepdims=True), cell_means, x) for x in starts]


def _stack_centres(runs: list[KMeansResult]) -> Floats:
    return np.array([run.centres for run in runs])


def _converge_runs(
    points: Points, runs: list[KMeansResult], allow_transfers: bool
) -> list[KMeansResult]:
    """Run to convergence, best first, after Hartigan's transfers if the sample is small."""
    is_unweighted_euclidean = (
        points.power == 2 and not points.has_missing and (points.weights == 1).all()
    )
    if allow_transfers and is_unweighted_euclidean and len(points.weights) <= MAX_SMALL_SAMPLE:
        for run in runs:
            apply_hartigan_transfers(points, run.labels, run.centres)
    return run_lloyd(points, _stack_centres(runs), MAX_ITERATIONS)


def _refit_on_study(
    groups: list[list[KMeansModel]], study: Study, tol: float = FINAL_TOL
) -> list[KMeansModel]:
    """Lloyd's iteration on the whole study, in shared passes. Returns each group's best model."""
    models = {
        (group_index, i): model
        for group_index, group in enumerate(groups)
        for i, model in enumerate(group)
    }
    inertia, active = dict.fromkeys(models, np.inf), list(models)
    for iteration in range(MAX_ITERATIONS):
        active_models = [models[key] for key in active]
        totals = study.sum_over_blocks(partial(_compute_lloyd_sums, active_models))
        previous = dict(inertia)
        for key, (inertia[key], sums, counts) in zip(active, totals, strict=True):
            means = sums / np.maximum(counts, MIN_WEIGHT_SUM)
            centres = np.where(counts > MIN_WEIGHT_SUM, means, np.nan)
            centres = np.where(counts.any(axis=1, keepdims=True), centres, models[key].centres)
            variance = _estimate_variance(inertia[key], len(study), centres)
            converged = abs(previous[key] - inertia[key]) <= tol * inertia[key]
            models[key] = replace(
                models[key],
                centres=centres,
                sizes=counts.max(axis=1),
                variance=variance,
                converged=converged,
            )
        best = [
            min((key for key in models if key[0] == group_index), key=inertia.__getitem__)
            for group_index in range(len(groups))
        ]
        active = [
            key for key in active if not models[key].converged and (iteration < 2 or key in best)
        ]
        if not active:
            break
    return [models[key] for key in best]


def _estimate_atypical_threshold(model: KMeansModel, block: Block) -> float:
    """The threshold for atypical subjects, from quantiles, since correlation widens the spread.

    The cube root of a sum of squares is nearly normal: this is its 99.9th percentile.
    """
    distances = compute_centre_distances(model.get_points(block), model.centres)
    min_distances = distances.min(axis=0) / model.centres.shape[1]
    order = min_distances.argsort()
    cumulative_weights = block.weights[order].cumsum()
    ranks = np.searchsorted(cumulative_weights, np.array([0.5, 0.841]) * block.total_weight)
    median, upper = np.cbrt(min_distances[order[ranks]])
    if not upper < np.inf:
        return np.inf
    return max(float(median + 3.09 * (upper - median)) ** 3, 3 * model.variance)


def _estimate_variance(inertia: float, n_subjects: float, centres: Floats) -> float:
    floor = 1e-12 * float(np.fmax.reduce(np.abs(centres), axis=None)) ** 2 + 1e-200
    return max(inertia / (n_subjects * centres.shape[1]), floor)


def _compute_lloyd_sums(
    models: list[KMeansModel], block: Block
) -> list[tuple[float, Floats, Floats]]:
    passes = (
        iterate_lloyd(model.get_points(block), model.centres[None], 0, 0.0) for model in models
    )
    return [
        (inertia[0], *totals.reshape(2, -1, totals.shape[2])) for _, inertia, _, totals in passes
    ]


def _run_k_medians(points: Points, start: Floats) -> KMeansResult:
    points = points._replace(has_missing=True)
    centres, labels = start.copy(), np.empty(0, np.int64)
    for iteration in range(MAX_ITERATIONS + 1):
        distances, previous = compute_centre_distances(points, centres), labels
        min_distances = distances.min(axis=0)
        labels = np.where(min_distances < np.inf, distances.argmin(axis=0), -1)
        min_distances = np.nan_to_num(min_distances, posinf=0)
        if iteration == MAX_ITERATIONS or np.array_equal(labels, previous):
            break
        for j in range(len(centres)):
            is_member = labels == j
            if not is_member.any():
                is_member[min_distances.argmax()] = True
            weights = points.weights[is_member]
            centres[j] = [_compute_median(cells, weights) for cells in points.columns[:, is_member]]
    return KMeansResult(labels, centres, float(min_distances @ points.weights), iteration)


def _compute_median(values: Floats, weights: Floats) -> float:
    """The weighted median of the observed values: the usual median, if the weights are equal."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    if not len(order):
        return np.nan
    shares = weights[order].cumsum() / weights[order].sum()
    return float(values[order[np.searchsorted(shares, [0.5 - 1e-12, 0.5 + 1e-12])]].mean())
