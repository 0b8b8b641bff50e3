"""K-means initialization: greedy k-means++, and the methods of R's kml under their kml names."""

from collections.abc import Callable
from functools import partial
from itertools import chain, cycle, islice

import numpy as np
from numpy.random import Generator

from longclust._kernels.lloyd import Points, compute_centre_distances
from longclust._kernels.runtime import Floats
from longclust.optimization.lloyd import init_kmeans_plusplus

type Initializer = Callable[[Points, int, Generator], Floats]


def _compute_sq_distances(points: Points, indices: list[int] | range) -> Floats:
    """Squared Euclidean distances from `indices` to all points; NaN if a pair shares no cell."""
    sq_distances = compute_centre_distances(points._replace(power=2.0), _take_rows(points, indices))
    return np.where(np.isinf(sq_distances), np.nan, sq_distances)


def _take_rows(points: Points, indices: list[int] | range) -> Floats:
    return np.ascontiguousarray(points.columns.T[list(indices)])


def _draw_indices(points: Points, k: int, rng: Generator) -> list[int]:
    probabilities = points.weights / points.weights.sum()
    return list(rng.choice(len(probabilities), k, replace=False, p=probabilities))


def _init_random_points(points: Points, k: int, rng: Generator) -> Floats:
    return _take_rows(points, _draw_indices(points, k, rng))


def _init_random_partition(points: Points, k: int, rng: Generator) -> Floats:
    labels = rng.integers(k, size=len(points.weights))
    labels[_draw_indices(points, k, rng)] = np.arange(k)
    weights = (labels == np.arange(k)[:, None]) * points.weights
    with np.errstate(invalid="ignore"):
        return weights @ np.nan_to_num(points.columns.T) / (weights @ ~np.isnan(points.columns.T))


def _find_farthest_pair(points: Points) -> list[int]:
    """Return the indices of the two most distant points, the larger index first."""
    n = len(points.weights)
    max_sq_distance, pair = -1.0, [0, 0]
    for start in range(0, n, 256):
        indices = range(start, min(start + 256, n))
        sq_distances = np.nan_to_num(_compute_sq_distances(points, indices), nan=-1)
        i, j = np.unravel_index(sq_distances.argmax(), sq_distances.shape)
        if sq_distances[i, j] > max_sq_distance:
            max_sq_distance, pair = sq_distances[i, j], [start + int(i), int(j)]
    return sorted(pair, reverse=True)


def select_distant_seeds(
    points: Points, k: int, rng: Generator, first_seed: str, is_random: bool
) -> list[int]:
    """Select `k` seeds, each the farthest from the earlier ones or drawn by squared distance.

    `first_seed` is "random", "far" (farthest from a random point) or "pair" (the farthest pair).
    """
    seeds = _find_farthest_pair(points) if first_seed == "pair" else _draw_indices(points, 1, rng)
    if first_seed == "far":
        seeds = [int(np.nan_to_num(_compute_sq_distances(points, seeds), nan=-1).argmax())]
    while len(seeds) < k:
        sq_distances = _compute_sq_distances(points, seeds)
        fill = np.fmax.reduce(sq_distances, axis=1, keepdims=True) if is_random else 0
        to_nearest = np.nan_to_num(np.where(np.isnan(sq_distances), fill, sq_distances)).min(axis=0)
        if is_random:
            weights = to_nearest * points.weights + 1e-300
            seeds.append(int(rng.choice(len(weights), p=weights / weights.sum())))
        else:
            seeds.append(int(to_nearest.argmax()))
    return seeds[:k]


def _init_distant_points(
    points: Points, k: int, rng: Generator, first_seed: str, is_random: bool
) -> Floats:
    return _take_rows(points, select_distant_seeds(points, k, rng, first_seed, is_random))


_INIT_FARTHEST = partial(_init_distant_points, first_seed="far", is_random=False)
_INIT_FAR_RANDOM = partial(_init_distant_points, first_seed="far", is_random=True)
_INIT_FARTHEST_PAIR = partial(_init_distant_points, first_seed="pair", is_random=False)

# By value of `init`: the initializers that run once, then those that are cycled through.
INIT_METHODS: dict[str, tuple[list[Initializer], list[Initializer]]] = {
    "k-means++": ([], []),
    "randomK": ([], [_init_random_points]),
    "randomAll": ([], [_init_random_partition]),
    "kmeans++": ([], [partial(_init_distant_points, first_seed="random", is_random=True)]),
    "kmeans+": ([], [partial(_init_distant_points, first_seed="random", is_random=False)]),
    "kmeans--": ([], [_INIT_FAR_RANDOM]),
    "kmeans-": ([], [_INIT_FARTHEST]),
    "maxDist": ([_INIT_FARTHEST_PAIR], []),
    "nearlyAll": ([_INIT_FARTHEST], [_INIT_FAR_RANDOM, _init_random_points]),
    "all": ([_INIT_FARTHEST_PAIR, _INIT_FARTHEST], [_INIT_FAR_RANDOM, _init_random_points]),
}


def initialize_centres(points: Points, k: int, init: str, n_init: int, rng: Generator) -> Floats:
    """Return centres by (start, cluster, cell). A deterministic `init` gives one start."""
    if init == "k-means++":
        return init_kmeans_plusplus(points, k, n_init, rng)
    once, repeated = INIT_METHODS[init]
    initializers = islice(chain(once, cycle(repeated)), n_init)
    return np.array([initialize(points, k, rng) for initialize in initializers])
