"""The best mixture at k = 1, 2, ..., for any backend.

At each k, fresh starts compete with splits of the best mixture at k - 1. The winner is improved by
split and merge, and then by stepwise choice of whatever the options leave open.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from longclust._kernels.runtime import Ints
from longclust.models.clusters import ClusterModel
from longclust.models.mixture import Mixture
from longclust.optimization.lloyd import build_points
from longclust.search.backend import Backend, StartBudget, encode_labels
from longclust.search.initialization import (
    StartingPartition,
    add_event_views,
    deduplicate_partitions,
    generate_partitions,
)
from longclust.search.options import USER_SUPPLIED
from longclust.search.split_merge import generate_splits, run_split_and_merge
from longclust.search.successive_halving import run_successive_halving, select_best_model

MAX_STEPWISE_GAIN = 3  # parameters' worth of BIC that stepwise choice could plausibly save
MAX_EXTRA_PARTITIONS = 3
MIN_AGREEMENT = 0.9  # share of subjects on which a start must agree, to have reached the best fit
START_COLUMN = "start"  # responsibilities by (subject, cluster), which are the only start at that k


class Start(NamedTuple):
    mixture: Mixture
    labels: Ints
    n_starts: int  # the random starts that gave these labels


class Solution(NamedTuple):
    """The clusters at one k, and how they were reached."""

    clusters: ClusterModel
    n_starts: int = 1
    n_agreeing: int = 1  # starts that led to much the same partition
    n_excluded: int = 0  # subjects who would have made a tiny cluster, and were left out of the fit
    is_coarse: bool = False  # whether it has the tolerance of a k that is no candidate


class MixtureSearch:
    """Results are cached, and that of a k does not depend on which other k are requested."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.options = backend, backend.space.options
        self._given_start = backend.block.chunk.columns.get(START_COLUMN, np.empty((0, 0))).T
        self._starts: dict[int, list[Start]] = {}
        self._best_starts: dict[int, list[Any]] = {}
        self._trials: dict[int, list[tuple[Any, int]]] = {}  # each optimizer, with its starts
        self._best: dict[int, Any] = {}
        self._bics: dict[int, float] = {}

    def prepare(self, ks: Iterable[int]) -> None:
        """Run the fresh starts of several k on all cores, if they need no smaller k."""
        if self.backend.has_fixed_budget:
            self.backend.views  # noqa: B018  (computed once, and not by every thread)
            missing = sorted(set(ks) - self._best_starts.keys(), reverse=True)
            self.backend.block.map_tasks(self.get_best_starts, missing)

    def count_excess_clusters(self, k: int) -> int:
        """By how much `k` exceeds the k with the lowest BIC up to it."""
        if self.options.is_fully_specified or self.backend.has_fixed_budget or not k:
            return 0
        self.get_best(k)
        return k - min(range(1, k + 1), key=self._bics.__getitem__)

    def get_starts(self, k: int) -> list[Start]:
        """Fresh starts of the initial model, the best Euclidean one first."""
        if k not in self._starts:
            backend = self.backend
            if k == 1:
                self._starts[k] = [Start(backend.population, np.zeros(len(backend.block), int), 1)]
            elif k == len(start := self._given_start):
                self._starts[k] = [Start(backend.create_mixture(start), start.argmax(axis=0), 1)]
            else:
                self._starts[k] = [
                    Start(backend.create_mixture(encode_labels(labels, k)), labels, n_starts)
                    for labels, n_starts in self._generate_partitions(k)
                ]
        return self._starts[k]

    def get_best_starts(self, k: int) -> list[Any]:
        """The optimizers of the best fresh starts, best first."""
        if k not in self._best_starts:
            backend, starts = self.backend, self.get_starts(k)
            optimizers = backend.create_optimizers(start.mixture for start in starts)
            start_counts = [start.n_starts for start in starts]
            self._trials[k] = list(zip(optimizers, start_counts, strict=True))
            schedule = self._get_budget(k).start_schedule
            best, *others = run_successive_halving(backend, optimizers, schedule)
            self._best_starts[k] = [backend.refine_start(best), *others]
        return self._best_starts[k]

    def get_best(self, k: int) -> Any:
        """The optimizer of the best mixture with k clusters."""
        if k not in self._best:
            backend, max_bic = self.backend, np.inf
            has_parent = k not in (1, len(self._given_start)) and self.options.init != USER_SUPPLIED
            best = self._search_with_splits(k) if has_parent else self.get_best_starts(k)[0]
            if has_parent and not backend.has_fixed_budget:
                max_bic = min(self._bics.values()) + MAX_STEPWISE_GAIN * backend.penalty
            self._best[k] = run_stepwise_selection(backend, best, max_bic)
            self._bics[k] = backend.compute_corrected_bic(self._best[k])
        return self._best[k]

    def count_starts(self, mixture: Mixture) -> tuple[int, int]:
        """The number of starts at this k, and how many led to the partition of `mixture`."""
        if mixture.k in (1, len(self._given_start)) or self.options.init == USER_SUPPLIED:
            return 1, 1
        self.get_best_starts(mixture.k)
        return count_agreeing_starts(self.backend, mixture, self._trials[mixture.k])

    def _search_with_splits(self, k: int) -> Any:
        backend, parent = self.backend, self.get_best(k - 1).mixture
        budget, best_starts = self._get_budget(k), self.get_best_starts(k)
        starts = generate_splits(backend, parent, budget.splits_per_view, budget.outlier_splits)
        if backend.is_extended(parent):
            memberships = [backend.compute_responsibilities(x.mixture) for x in best_starts]
            for start in self.get_starts(k)[: budget.transferred_partitions]:
                memberships.append(encode_labels(start.labels, k))
            starts += [backend.create_mixture(x, parent) for x in memberships]
        optimizers = backend.create_optimizers(starts)
        if not backend.has_fixed_budget or self.options.is_fully_specified:
            self._trials[k] += [(optimizer, 1) for optimizer in optimizers]
        best_splits = run_successive_halving(backend, optimizers, budget.split_schedule)
        best = select_best_model(backend, [*best_starts, *best_splits])
        if budget.merge_starts and k > 2:
            seed = self.options.random_state
            return run_split_and_merge(backend, best, budget.merge_starts, seed)
        return best

    def _get_budget(self, k: int) -> StartBudget:
        return self.backend.get_budget(k, self.count_excess_clusters(k - 1))

    @cached_property
    def _views(self) -> list[Any]:
        columns, views = self.backend.block.chunk.columns, self.backend.views
        return add_event_views(views, columns["event"][:, 2]) if "event" in columns else views

    def _generate_partitions(self, k: int) -> list[StartingPartition]:
        backend, options = self.backend, self.options
        extra = backend.get_extra_partitions(k)
        if options.init == USER_SUPPLIED:
            return [StartingPartition(labels) for labels in extra]
        is_included = ~backend.get_excluded_subjects(k)
        weights = backend.block.weights[is_included]
        views = [build_points(view[is_included], weights) for view in self._views]
        rng = np.random.default_rng([options.random_state, k])
        partitions = generate_partitions(views, k, self._get_budget(k), options.init, rng)
        if extra:
            candidates = [StartingPartition(labels[is_included], 0) for labels in extra]
            candidates.insert(0, partitions[0])
            partitions = deduplicate_partitions(candidates, k, MAX_EXTRA_PARTITIONS)
        all_labels = np.full((len(partitions), len(is_included)), -1)
        all_labels[:, is_included] = [partition.labels for partition in partitions]
        return [x._replace(labels=labels) for x, labels in zip(partitions, all_labels, strict=True)]


def run_stepwise_selection(backend: Backend, best: Any, max_bic: float = np.inf) -> Any:
    """Change one choice at a time while BIC falls. Above `max_bic`, make only the first move."""
    moves = backend.create_moves()
    for _ in range(backend.max_stepwise_rounds):
        incumbent = best
        for index, move in enumerate(moves):
            if index and backend.compute_corrected_bic(best) > max_bic:
                return best
            if starts := move(best):
                best = select_best_model(backend, [best, *backend.create_optimizers(starts)])
        if best is incumbent:
            break
    return best


def count_agreeing_starts(
    backend: Backend, mixture: Mixture, trials: list[tuple[Any, int]]
) -> tuple[int, int]:
    """The starts behind `trials`, and how many ended near the partition of `mixture`."""
    k, weights, labels = mixture.k, backend.block.weights, backend.compute_labels(mixture)
    n_agreeing = 0
    for optimizer, n_starts in trials:
        other_labels = backend.compute_labels(optimizer.mixture)
        table = np.bincount(labels * k + other_labels, weights, k * k).reshape(k, k)
        overlap = min(table.max(axis=0).sum(), table.max(axis=1).sum())
        n_agreeing += n_starts if overlap >= MIN_AGREEMENT * weights.sum() else 0
    n_starts = max(sum(count for _, count in trials), backend.space.options.n_init)
    return n_starts, max(n_agreeing, 1)
