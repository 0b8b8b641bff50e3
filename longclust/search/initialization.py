"""Starting partitions of the subjects, from their features."""

from typing import NamedTuple

import numpy as np

from longclust._kernels.lloyd import Points, compute_centre_distances
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.optimization.kmeans_initialization import initialize_centres
from longclust.optimization.lloyd import build_points, is_same_partition, run_lloyd
from longclust.search.backend import StartBudget
from longclust.thresholds import ISOLATION_RATIO, MIN_CLUSTER_SIZE, USUAL_DISTANCE_QUANTILE

MIN_DUPLICATE_OVERLAP = 0.97  # partitions that agree on this share of subjects are one start
EVENT_FEATURE_WEIGHT = 1.5  # the size of an event's indicator, relative to all other features


class StartingPartition(NamedTuple):
    labels: Ints
    n_starts: int = 1  # that gave this partition


def add_event_views(views: list[Floats], statuses: Floats) -> list[Floats]:
    """`views` with an indicator of the event as a further feature, followed by `views`."""
    has_event = (statuses > 0)[:, None]
    sizes = [EVENT_FEATURE_WEIGHT * np.sqrt(view.var(axis=0).sum()) for view in views]
    return [np.hstack([x, size * has_event]) for x, size in zip(views, sizes, strict=True)] + views


def generate_partitions(
    views: list[Points], k: int, budget: StartBudget, init: str, rng: np.random.Generator
) -> list[StartingPartition]:
    """The best K-means partitions in each view, in the order of `views`, then random ones."""
    partitions: list[StartingPartition] = []
    kmeans_views = views[: budget.kmeans_starts]
    for index, points in enumerate(kmeans_views):
        n_starts = len(range(index, budget.kmeans_starts, len(kmeans_views)))
        runs = run_lloyd(points, initialize_centres(points, k, init, n_starts, rng), 100)
        runs.sort(key=lambda x: np.bincount(x.labels, points.weights, k).min() < MIN_CLUSTER_SIZE)
        candidates = partitions + [StartingPartition(run.labels) for run in runs]
        max_count = len(partitions) + budget.partitions_per_view
        partitions = deduplicate_partitions(candidates, k, max_count)
    for index in range(budget.random_starts):
        draw = _draw_nearest_subjects if index // 2 % 2 else _draw_slices
        partitions.append(StartingPartition(draw(views[index % len(views)], k, rng)))
    return partitions


def deduplicate_partitions(
    partitions: list[StartingPartition], k: int, max_count: int
) -> list[StartingPartition]:
    """The first `max_count` distinct partitions, each with the starts of its duplicates."""
    distinct: list[StartingPartition] = []
    for partition in partitions:
        for index, (labels, n_starts) in enumerate(distinct):
            if is_same_partition(labels, partition.labels, k, MIN_DUPLICATE_OVERLAP):
                distinct[index] = StartingPartition(labels, n_starts + partition.n_starts)
                break
        else:
            if len(distinct) < max_count:
                distinct.append(partition)
    return distinct


def find_isolated_subjects(features: Floats) -> Bools:
    """The few subjects, if any, that are much further from their neighbours than others are."""
    n_subjects = len(features)
    is_isolated = np.zeros(n_subjects, bool)
    if n_subjects < 4 * MIN_CLUSTER_SIZE:
        return is_isolated
    from_median = np.square(features - np.median(features, axis=0)).sum(axis=1)
    outermost = np.argsort(from_median)[-min(n_subjects // 10, 30) :]
    probes = np.concatenate([outermost, np.arange(0, n_subjects, n_subjects // 60 + 1)])
    probe_features = np.ascontiguousarray(features[probes])
    sq_distances = compute_centre_distances(build_points(features), probe_features)
    to_neighbour = np.partition(sq_distances, MIN_CLUSTER_SIZE - 1, axis=1)[:, MIN_CLUSTER_SIZE - 1]
    typical_distance = np.quantile(to_neighbour[len(outermost) :], USUAL_DISTANCE_QUANTILE)
    is_isolated[outermost] = to_neighbour[: len(outermost)] > ISOLATION_RATIO**2 * typical_distance
    return is_isolated


def _draw_nearest_subjects(points: Points, k: int, rng: np.random.Generator) -> Ints:
    """Assign each subject to the nearest of k random subjects."""
    n_subjects = len(points.weights)
    seeds = points.columns.T[rng.permutation(n_subjects)[np.arange(k) % n_subjects]]
    return run_lloyd(points, seeds[None], 1)[0].labels


def _draw_slices(points: Points, k: int, rng: np.random.Generator) -> Ints:
    """Cut a random direction into k slices of random shares."""
    order = np.argsort(rng.standard_normal(len(points.columns)) @ points.columns)
    weights, quantiles = points.weights[order], np.empty(len(order))
    quantiles[order] = (weights.cumsum() - weights / 2) / weights.sum()
    return np.searchsorted(rng.dirichlet(np.full(k, 1.5)).cumsum()[:-1], quantiles)
