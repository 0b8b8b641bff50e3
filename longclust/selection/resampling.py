"""How well clusters reproduce when the search is repeated on subsamples (Hennig 2007)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.models.clusters import ClusterModel
from longclust.progress import show_progress
from longclust.thresholds import MIN_JACCARD, SUBSAMPLE_COUNT, SUBSAMPLE_FRACTION


@dataclass(eq=False)
class Resampler:
    """Searches of subsamples of `block`. Each runs only as far as it is asked to.

    `create_search` takes a subsample and a seed. It returns an object whose `search_again` takes
    clusters, and finds as many by the same method.
    """

    block: Block
    seed: int
    create_search: Callable[[Block, int], Any]

    @cached_property
    def searches(self) -> list[Any]:
        subsamples = draw_subsamples(self.block, np.random.default_rng([self.seed, 0]))
        return [self.create_search(x, self.seed + i) for i, x in enumerate(subsamples, 1)]

    def vote(self, condition: Callable[[Any], bool]) -> bool:
        """Whether `condition` holds for most searches. Only as many run as decide that."""
        majority = SUBSAMPLE_COUNT // 2 + 1
        votes = self.block.map_tasks(condition, self.searches[:majority])
        while max(votes.count(True), votes.count(False)) < majority:
            votes.append(condition(self.searches[len(votes)]))
        return votes.count(True) >= majority

    def reproduces(self, clusters: ClusterModel) -> bool:
        """Whether most subsamples give every one of `clusters` an index of `MIN_JACCARD`."""
        return self.vote(lambda x: bool(self._compare_with(clusters, x).min() >= MIN_JACCARD))

    @show_progress("Resampling")
    def compute_jaccard(self, clusters: ClusterModel) -> Floats:
        """By cluster: the median over the subsamples of its Jaccard index."""
        if clusters.k == 1:
            return np.ones(1)
        return np.median(
            self.block.map_tasks(partial(self._compare_with, clusters), self.searches), 0
        )

    def _compare_with(self, clusters: ClusterModel, search: Any) -> Floats:
        models = clusters, search.search_again(clusters)
        labels, new_labels = (x.classify_subjects(self.block).memberships.argmax(0) for x in models)
        return compute_jaccard(labels, new_labels, clusters.k, self.block.weights)

    def __reduce__(self) -> tuple[Any, ...]:
        """The searches are repeated after unpickling, with the same results."""
        return Resampler, (replace(self.block), self.seed, self.create_search)


def draw_subsamples(block: Block, rng: np.random.Generator) -> list[Block]:
    """Subsamples that each lack different subjects, or whole sampling units if there are enough."""
    columns, copy_counts = block.chunk.columns, block.copy_counts
    rows = np.repeat(np.arange(len(block)), copy_counts)  # by subject
    units: Any = np.arange(len(rows))
    if "unit" in columns and round((1 - SUBSAMPLE_FRACTION) * len(np.unique(columns["unit"]))):
        units = columns["unit"][rows]
    shuffled_units = rng.permutation(np.unique(units))
    n_omitted = round((1 - SUBSAMPLE_FRACTION) * len(shuffled_units))
    subsamples = []
    for index in range(SUBSAMPLE_COUNT):
        is_omitted = np.isin(units, shuffled_units[index * n_omitted :][:n_omitted])
        fractions = np.bincount(rows, ~is_omitted) / copy_counts
        subsample = replace(block, weights=block.weights * fractions)
        subsamples.append(subsample.take_rows(fractions > 0))
    return subsamples


def compute_jaccard(
    labels: Ints, new_labels: Ints, k: int, weights: Floats | None = None
) -> Floats:
    """By cluster of `labels`: its largest Jaccard index with a cluster of `new_labels`.

    A subject labelled -1 is in no cluster.
    """
    cells = (labels + 1) * (k + 1) + new_labels + 1
    table = np.bincount(cells, weights, (k + 1) ** 2).reshape(k + 1, k + 1)
    intersections = table[1:, 1:]
    unions = table.sum(axis=1)[1:, None] + table.sum(axis=0)[1:] - intersections
    return np.asarray((intersections / np.maximum(unions, 1e-300)).max(axis=1))
