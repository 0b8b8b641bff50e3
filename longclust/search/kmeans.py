"""The best longitudinal K-means solution at each k, in the Mahalanobis or the Euclidean metric."""

from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from longclust._kernels.runtime import Bools
from longclust.models.assignment import HARD_ASSIGNMENT, FixedAssignment
from longclust.models.covariance import INDEPENDENCE
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.gaussian.selection import CandidateStructures
from longclust.models.mixing import EqualShares
from longclust.models.mixture import Mixture
from longclust.optimization.em import EMOptimizer
from longclust.optimization.kmeans_initialization import initialize_centres
from longclust.optimization.lloyd import build_points, is_same_partition, run_lloyd
from longclust.optimization.structures import MISSING_BIC_MARGIN, get_gaussian
from longclust.search.backend import encode_labels
from longclust.search.gaussian_backend import COARSE_TOL, EXACT_TOL, FINE_TOL, GaussianBackend
from longclust.search.mixture_search import MIN_AGREEMENT, MixtureSearch, count_agreeing_starts
from longclust.thresholds import MAX_SQUARED_DISTANCE_RATIO, MIN_CLUSTER_SIZE, STRONG_BIC_GAIN

MAX_RETRIES = 4  # searches without the members of tiny clusters

_searches_without_isolated: WeakKeyDictionary[MixtureSearch, MixtureSearch] = WeakKeyDictionary()


class SampleSolution(NamedTuple):
    """A solution on the searched subjects, before it is refitted on all."""

    optimizer: Any
    n_starts: int = 1
    n_agreeing: int = 1  # starts that led to much the same partition
    n_excluded: int = 0  # subjects who would have made a tiny cluster, and were not fitted
    member_start: NormalOutcome | None = None  # for Euclidean clusters: their covariance's start


def search_kmeans(search: MixtureSearch, k: int, retries: int = MAX_RETRIES) -> SampleSolution:
    """The best solution by its own objective, unless a mixture shows a better one.

    Many partitions of a small study fit about equally well, and which is best is mostly chance.
    So the solution from the Euclidean start is kept unless another is clearly better.
    """
    backend: Any = search.backend
    if k == 1 or backend.initial_centres is not None:
        mixture = search.get_starts(k)[0].mixture
        return SampleSolution(_run_kmeans(backend, mixture, backend.structures))
    if (is_isolated := backend.get_excluded_subjects(k)).any():
        if search not in _searches_without_isolated:
            _searches_without_isolated[search] = _exclude_subjects(search, is_isolated)
        return _search_subset(backend, _searches_without_isolated[search], k, retries)

    is_refitted = backend.fixed_covariance is None
    starts, term_rule = search.get_starts(k), backend.get_term_rule(is_refitted)
    trials = [
        backend.optimize(
            _convert_to_kmeans(backend, x.mixture, term_rule), HARD_ASSIGNMENT, 12, COARSE_TOL
        )
        for x in starts
    ]
    bic_offset = STRONG_BIC_GAIN * backend.block.likelihood_scale if is_refitted else 0.0
    ranked = sorted(
        trials, key=lambda x: backend.get_sort_key(x, 0.0 if x is trials[0] else bic_offset)
    )
    structures = backend.structures
    if backend.is_slow:
        structures = [get_gaussian(search.get_best_starts(k)[0]).covariance.structure]
    best = _run_kmeans(backend, ranked[0].mixture, structures)
    if is_refitted:  # K-means tends to halve a large cluster instead of finding a small one
        from_mixture = _run_kmeans(backend, search.get_best_starts(k)[0].mixture, structures)
        mixture_offset = bic_offset + _compute_label_deviance(from_mixture)
        mixture_key = backend.get_sort_key(from_mixture, mixture_offset)
        if mixture_key < backend.get_sort_key(best, _compute_label_deviance(best)):
            best = from_mixture
    for trial in ranked[1:3]:
        if backend.is_degenerate(best):
            best = min(
                best, _run_kmeans(backend, trial.mixture, structures), key=backend.get_sort_key
            )
    if backend.is_degenerate(best) and retries:
        sizes = best.statistics.sizes[backend.compute_labels(best.mixture)]
        is_tiny = sizes < MIN_CLUSTER_SIZE - 0.5
        if 0 < is_tiny.sum() <= len(is_tiny) - MIN_CLUSTER_SIZE * k:
            retry = _search_subset(backend, _exclude_subjects(search, is_tiny), k, retries)
            if not backend.is_degenerate(retry.optimizer):
                return retry
    counted = [(trial, start.n_starts) for trial, start in zip(trials, starts, strict=True)]
    return SampleSolution(best, *count_agreeing_starts(backend, best.mixture, counted))


def search_euclidean_kmeans(search: MixtureSearch, k: int) -> SampleSolution:
    """K-means with independent cells of equal variance, from the best of Lloyd's runs."""
    backend: Any = search.backend
    block, options = backend.block, search.options
    is_included = ~backend.get_excluded_subjects(k)
    points = build_points(backend.views[0][is_included], block.weights[is_included])
    rng = np.random.default_rng([options.random_state, k])
    runs = run_lloyd(points, initialize_centres(points, k, options.init, options.n_init, rng))
    responsibilities = np.zeros((k, len(block)))
    responsibilities[:, is_included] = encode_labels(runs[0].labels, k)
    outcome = NormalOutcome.create_initial(block.layout, backend.basis, INDEPENDENCE, k)
    term_rule = backend.get_term_rule(block.layout.has_irregular_times)
    outcome = outcome.with_free_parameters(between_variables=False, **term_rule)
    assignment = FixedAssignment(responsibilities)
    start = backend.optimize(Mixture(outcome, EqualShares(k)), assignment, 1, 0).mixture
    tol = EXACT_TOL if block.likelihood_scale == 1 else FINE_TOL
    optimizer = backend.optimize(start, HARD_ASSIGNMENT, 200, tol)
    n_agreeing = sum(is_same_partition(runs[0].labels, x.labels, k, MIN_AGREEMENT) for x in runs)
    return SampleSolution(optimizer, len(runs), n_agreeing)


def _convert_to_kmeans(
    backend: GaussianBackend, mixture: Mixture, term_rule: dict[str, Any]
) -> Mixture:
    """`mixture` with normal errors, one scale and equal shares."""
    free = get_gaussian(backend.population_fit).free_parameters._replace(**term_rule)
    outcome = replace(
        get_gaussian(mixture), free_parameters=free, inverse_df=0.0, scales=np.ones(mixture.k)
    )
    return Mixture(outcome, EqualShares(mixture.k))


def _run_kmeans(
    backend: GaussianBackend, start: Mixture, structures: CandidateStructures
) -> EMOptimizer:
    """K-means from the clusters of `start` to convergence, under the best of `structures`."""
    block = backend.block
    term_rule = backend.get_term_rule(block.layout.has_irregular_times)
    mixture = _convert_to_kmeans(backend, start, term_rule)
    tol = FINE_TOL if backend.is_slow or block.likelihood_scale > 1 else EXACT_TOL
    optimizer = backend.optimize(mixture, HARD_ASSIGNMENT, 10, COARSE_TOL)
    return backend.refit_structure(optimizer, structures, 200, tol, MISSING_BIC_MARGIN)


def _compute_label_deviance(optimizer: EMOptimizer) -> float:
    """The deviance of the labels, which distinguishes unequal cluster sizes from equal ones."""
    sizes = optimizer.statistics.sizes
    return float(-2 * sizes @ np.log(np.maximum(sizes, 1e-9) / sizes.sum()))


def _exclude_subjects(search: MixtureSearch, is_excluded: Bools) -> MixtureSearch:
    backend: Any = search.backend
    propose = backend.propose_partitions
    subset = replace(
        backend,
        block=backend.block.take_rows(~is_excluded),
        propose_partitions=propose and (lambda k: [labels[~is_excluded] for labels in propose(k)]),
        excludes_isolated=False,
        study_fit=None,
    )
    return MixtureSearch(subset)


def _search_subset(
    backend: GaussianBackend, subset: MixtureSearch, k: int, retries: int
) -> SampleSolution:
    """K-means on a subset. The other subjects of `backend` then join their nearest cluster."""
    solution, block = search_kmeans(subset, k, retries - 1), subset.backend.block
    outcome = get_gaussian(solution.optimizer)
    if not solution.n_excluded:
        sq_distances = outcome.compute_squared_distances(block).min(axis=0)
        per_cell = sq_distances / np.maximum(block.free_cell_counts, 1)
        threshold = MAX_SQUARED_DISTANCE_RATIO * max(per_cell.max(), MAX_SQUARED_DISTANCE_RATIO)
        outcome = replace(outcome, outlier_threshold=threshold)
    optimizer = backend.optimize(Mixture(outcome, EqualShares(k)), HARD_ASSIGNMENT, 0, 0)
    optimizer.converged = solution.optimizer.converged
    n_excluded = solution.n_excluded + len(backend.block) - len(block)
    return solution._replace(optimizer=optimizer, n_excluded=n_excluded)
