"""The best mixture at each k with clusters that may be curved continua.

Subjects who differ in the timing or the rate of a change lie along a curve, which a mixture of
points covers with several *tiles*. So the search joins tiles into groups, and fits a polynomial
through each group's tiles.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import pdist, squareform
from scipy.special import ndtri

from longclust import thresholds
from longclust._kernels.runtime import Floats, Ints
from longclust.models.assignment import SOFT_ASSIGNMENT
from longclust.models.mixture import Mixture
from longclust.optimization.em import EMOptimizer
from longclust.optimization.structures import get_gaussian
from longclust.search.backend import encode_labels
from longclust.search.gaussian_backend import COARSE_TOL, FINE_TOL, GaussianBackend
from longclust.search.gaussian_starts import equalize_scales
from longclust.search.mixture_search import MixtureSearch

SLICES_PER_CLUSTER = 5
MAX_PARAMETER_DEFICIT = 10  # a curved fit this many parameters' worth of BIC behind is abandoned


def has_unequal_scales(optimizer: EMOptimizer) -> bool:
    """Whether the scales differ enough that cluster-specific random effects may fit better."""
    scales, sizes = get_gaussian(optimizer).scales, optimizer.statistics.sizes
    scales = scales[sizes > thresholds.MIN_SHARE_FOR_SCALE_RATIO * sizes.sum()]
    min_ratio = thresholds.MIN_SCALE_RATIO_FOR_CONTINUUM
    return len(scales) > 1 and bool(scales.max() > min_ratio * scales.min())


def search_curves(
    search: MixtureSearch, k: int, tiling: EMOptimizer | None, larger: EMOptimizer | None
) -> EMOptimizer:
    """Choose the degrees. `tiling` has more than k points; `larger` is the best fit at k + 1."""
    backend: Any = search.backend
    points = search.get_best(k)
    starts = _create_starts(backend, points, tiling, has_unequal_scales(points))
    if larger and any(degrees := get_gaussian(larger).means.degrees):
        simplest = np.lexsort(np.array([larger.statistics.sizes, degrees]))[0]
        reduced = larger.mixture.take_clusters(np.delete(np.arange(k + 1), simplest))
        starts.append(_drop_single_scale(reduced))
    best_starts = _run_starts(backend, starts)[:2]
    best = min(
        (improve_structure(backend, x, 10, COARSE_TOL) for x in best_starts),
        key=backend.get_sort_key,
    )
    for _ in range(thresholds.MAX_CONTINUUM_DEGREE):
        degrees = get_gaussian(best).means.degrees
        higher = tuple(min(x + (x > 0), thresholds.MAX_CONTINUUM_DEGREE) for x in degrees)
        trial = _refit_degrees(backend, best, higher) if higher != degrees else best
        if backend.get_sort_key(trial) >= backend.get_sort_key(best):
            break
        best = trial
    best = backend.optimize(_set_restandardize(best.mixture, False), SOFT_ASSIGNMENT, 0, 0)
    deficit = backend.compute_bic(best) - backend.compute_bic(tiling or points)
    if deficit > MAX_PARAMETER_DEFICIT * backend.penalty:
        return best
    best = improve_structure(backend, best, 20, FINE_TOL)
    for j in range(k):
        while (degrees := get_gaussian(best).means.degrees)[j] and sum(degrees) > 1:
            trial = _refit_degrees(backend, best, (*degrees[:j], degrees[j] - 1, *degrees[j + 1 :]))
            if backend.get_sort_key(trial) >= backend.get_sort_key(best):
                break
            best = trial
    return backend.try_scales(backend.optimize(best.mixture, SOFT_ASSIGNMENT, 40, FINE_TOL))


def search_fixed_degrees(
    search: MixtureSearch, degrees: list[int], tiling: EMOptimizer | None
) -> EMOptimizer:
    """The best fit whose clusters have these `degrees`, in decreasing order of size."""
    backend: Any = search.backend
    starts, fits = _create_starts(backend, search.get_best(len(degrees)), tiling, True), []
    for optimizer in _run_starts(backend, starts):
        ranks = np.argsort(-optimizer.statistics.sizes).argsort()
        optimizer = _refit_degrees(backend, optimizer, tuple(degrees[rank] for rank in ranks))
        optimizer = backend.optimize(optimizer.mixture, SOFT_ASSIGNMENT, 20, FINE_TOL)
        mixture = _set_restandardize(optimizer.mixture, False)
        fits.append(backend.optimize(mixture, SOFT_ASSIGNMENT, 40, FINE_TOL))
    return backend.try_scales(
        improve_structure(backend, min(fits, key=backend.get_sort_key), 20, FINE_TOL)
    )


def improve_structure(
    backend: GaussianBackend, optimizer: EMOptimizer, iterations: int, tol: float
) -> EMOptimizer:
    """Continue `optimizer` under the best structure, which may be the present one."""
    starts = backend.propose_structures(optimizer) or [optimizer.mixture]
    refits = [backend.optimize(start, SOFT_ASSIGNMENT, iterations, tol) for start in starts]
    return min(optimizer, *refits, key=backend.get_sort_key)


def _create_starts(
    backend: GaussianBackend, points: EMOptimizer, tiling: EMOptimizer | None, has_lines: bool
) -> list[Mixture]:
    starts = _join_tiles(backend, points.mixture, tiling) if tiling else []
    starts.append(_slice_clusters(backend, points.mixture, _compute_bending_scores, 2))
    if has_lines:
        starts.append(_slice_clusters(backend, points.mixture, _compute_principal_scores, 1))
    return starts


def _run_starts(backend: GaussianBackend, starts: list[Mixture]) -> list[EMOptimizer]:
    mixtures = [_set_restandardize(start, True) for start in starts]
    optimizers = [backend.optimize(x, SOFT_ASSIGNMENT, 5, COARSE_TOL) for x in mixtures]
    return sorted(optimizers, key=backend.get_sort_key)


def _join_tiles(backend: GaussianBackend, points: Mixture, tiling: EMOptimizer) -> list[Mixture]:
    """Group the tiles by single linkage, or as `points` has them, and order them along a tree."""
    outcome, k, n_tiles = get_gaussian(tiling), points.k, tiling.mixture.k
    centres = outcome.compute_standardized_means(outcome.layout.times)
    by_linkage = cut_tree(linkage(pdist(outcome.whiten_values(centres)), "single"), k)[:, 0]
    cells = backend.compute_labels(tiling.mixture) * k + backend.compute_labels(points)
    by_overlap = np.bincount(cells, minlength=n_tiles * k).reshape(-1, k).argmax(axis=1)
    distances = squareform(pdist(centres.reshape(n_tiles, -1)) + 1e-9)
    groupings = dict.fromkeys(
        tuple(sorted(tuple(np.flatnonzero(groups == j).tolist()) for j in range(k)))
        for groups in (by_linkage, by_overlap)
    )
    starts = []
    for grouping in filter(all, groupings):
        paths = [np.array(x)[_order_along_tree(distances[np.ix_(x, x)])] for x in grouping]
        starts.append(_fit_paths(tiling.mixture, tiling.statistics.sizes, paths, 2, backend))
    return starts


def _order_along_tree(distances: Floats) -> Ints:
    """An order from one end of the minimum spanning tree."""
    path_lengths = shortest_path(minimum_spanning_tree(distances), directed=False)
    return path_lengths[path_lengths.max(axis=1).argmax()].argsort()


def _slice_clusters(
    backend: GaussianBackend,
    points: Mixture,
    compute_scores: Callable[[Floats], Floats],
    degree: int,
) -> Mixture:
    """Cut each cluster into tiles by its members' scores."""
    labels, features = backend.compute_labels(points), backend.cells.reshape(len(backend.block), -1)
    tiles = np.zeros(len(labels), np.int64)
    paths: list[Ints] = []
    for j in range(points.k):
        subjects, first_tile = np.flatnonzero(labels == j), sum(map(len, paths))
        n_slices = SLICES_PER_CLUSTER if len(subjects) >= 4 * SLICES_PER_CLUSTER else 1
        ranks = compute_scores(features[subjects]).argsort().argsort() if n_slices > 1 else 0
        tiles[subjects] = first_tile + ranks * n_slices // max(len(subjects), 1)
        paths.append(first_tile + np.arange(n_slices))
    parents = np.repeat(np.arange(points.k), list(map(len, paths)))
    responsibilities = encode_labels(tiles, len(parents))
    tiling = backend.create_mixture(responsibilities, points, parents)
    return _fit_paths(tiling, responsibilities @ backend.block.weights, paths, degree, backend)


def _compute_principal_scores(features: Floats) -> Floats:
    return np.linalg.svd(features - features.mean(axis=0), full_matrices=False)[0][:, 0]


def _compute_bending_scores(features: Floats) -> Floats:
    """The combination of the leading principal components whose square best predicts the others."""
    centred = features - features.mean(axis=0)
    if centred.shape[1] > 24:  # a long series is smooth enough to be thinned
        centred = centred[:, :: centred.shape[1] // 24 + 1]
    scores = np.linalg.svd(centred, full_matrices=False)[0][:, : min(len(features) // 5, 8)]
    leading = scores[:, :3]
    moments = np.einsum("ia,ib,ic->abc", scores, leading, leading)
    return leading @ np.linalg.eigh(np.einsum("abc,abd->cd", moments, moments))[1][:, -1]


def _fit_paths(
    tiling: Mixture,
    tile_sizes: Floats,
    paths: list[Ints],
    max_degree: int,
    backend: GaussianBackend,
) -> Mixture:
    """A mixture with a polynomial curve through each path of tiles."""
    outcome = get_gaussian(tiling)
    columns, degrees, scales = [], [], []
    for tiles in paths:
        weights, degree = tile_sizes[tiles] + 1e-9, min(len(tiles) - 1, max_degree)
        positions = ndtri((weights.cumsum() - weights / 2) / weights.sum())
        projection = np.linalg.pinv(hermevander(positions, degree) * np.sqrt(weights)[:, None])
        columns.append(outcome.means.coefficients[..., tiles] * np.sqrt(weights) @ projection.T)
        degrees.append(degree)
        scales.append(np.exp(np.average(np.log(outcome.scales[tiles]), weights=weights)))
    coefficients = np.ascontiguousarray(np.concatenate(columns, axis=2))
    means = replace(outcome.means, coefficients=coefficients, degrees=tuple(degrees))
    by_tile = backend.compute_responsibilities(tiling)
    outcome = outcome.take_clusters(np.array([tiles[0] for tiles in paths]))
    outcome = replace(outcome, means=means, scales=np.array(scales))
    responsibilities = np.array([by_tile[tiles].sum(axis=0) for tiles in paths])
    return _drop_single_scale(backend.assemble_mixture(outcome, responsibilities))


def _set_restandardize(mixture: Mixture, should_restandardize: bool) -> Mixture:
    outcome = get_gaussian(mixture).with_free_parameters(
        restandardize_positions=should_restandardize
    )
    return replace(mixture, trajectory=outcome)


def _drop_single_scale(mixture: Mixture) -> Mixture:
    """A single cluster needs no scale of its own."""
    return mixture if mixture.k > 1 else equalize_scales(mixture)


def _refit_degrees(
    backend: GaussianBackend, optimizer: EMOptimizer, degrees: tuple[int, ...]
) -> EMOptimizer:
    outcome = get_gaussian(optimizer)
    outcome = replace(outcome, means=outcome.means.with_degrees(degrees))
    mixture = replace(optimizer.mixture, trajectory=outcome)
    return backend.optimize(mixture, SOFT_ASSIGNMENT, 12, COARSE_TOL)
