"""The input of the models: blocks of subjects with standardized values."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from longclust._kernels.lloyd import Points
from longclust._kernels.runtime import Bools, Floats, Ints, parallel_map
from longclust.data.basis import Basis
from longclust.data.chunks import Chunk, ChunkedData, sum_elementwise
from longclust.data.layout import Layout

N_IRREGULAR_TIME_KNOTS = 8
MAX_SERIAL_CELLS = 12_000  # in smaller blocks, threads mostly contend for the interpreter lock


@dataclass(eq=False)
class Block:
    """A chunk of subjects with its layout. Derived arrays are computed on first use and cached."""

    layout: Layout
    chunk: Chunk
    weights: Floats  # the user's weights, times the inverse sampling fraction in a subsample
    likelihood_scale: float = 1.0  # the factor by which that reweighting scales the log-likelihood
    is_only_block: bool = True  # if False, large results should not be cached
    is_unit_invariant: bool = False  # whether to round, so that the values' unit has no effect
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @classmethod
    def from_chunk(cls, layout: Layout, chunk: Chunk, is_only_block: bool = True) -> Block:
        """Build a block in which subjects without any value have weight 0."""
        weights = np.array(chunk.columns.get("weight", np.ones(len(chunk.values))))
        weights[chunk.find_empty_subjects()] = 0
        return cls(layout, chunk, weights, is_only_block=is_only_block)

    def __len__(self) -> int:
        return len(self.weights)

    def take_rows(self, rows: Bools | Ints) -> Block:
        return replace(self, chunk=self.chunk.take_rows(rows), weights=self.weights[rows])

    def with_layout(self, layout: Layout) -> Block:
        """The same subjects, standardized by `layout`."""
        if layout is self.layout:
            return self
        return self.get_or_compute(layout, lambda: replace(self, layout=layout))

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """The value cached under `key`, which `compute` computes on first use."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def sum_over_blocks[T](self, function: Callable[[Block], T]) -> T:
        """As `Study.sum_over_blocks`, so that a block can be passed in place of a study."""
        return function(self)

    def map_tasks[A, T](self, function: Callable[[A], T], items: Iterable[A]) -> list[T]:
        """Apply `function` to `items`, in parallel if the block is large enough to benefit."""
        if self.layout.has_irregular_times or self.chunk.values.size > MAX_SERIAL_CELLS:
            return parallel_map(function, items)
        return [function(item) for item in items]

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @property
    def copy_counts(self) -> Ints:
        """The number of subjects in each row: more than 1 where identical ones were merged."""
        return np.asarray(self.chunk.columns.get("copies", np.ones(len(self))), np.int64)

    @cached_property
    def design_effect(self) -> float:
        """Kish's factor, by which the user's unequal weights inflate a log-likelihood ratio."""
        weights, counts = self.chunk.columns.get("weight", np.ones(len(self))), self.copy_counts
        return float(counts.sum() * (counts @ weights**2) / (counts @ weights) ** 2)

    @property
    def subject_count(self) -> int:
        return int(self.copy_counts.sum())

    def compute_bic_penalty(self, count: float | None = None) -> float:
        """Per parameter, for `count` cells (default: subjects), corrected for subsampling."""
        count = self.total_weight if count is None else count
        return float(np.log(max(count / self.likelihood_scale, 2)) * self.likelihood_scale)

    @cached_property
    def standardized_values(self) -> Floats:
        """Standardized values, as (subject, variable, time)."""
        cells = self.layout.standardize_values(self.chunk.values)
        return round_standardized(cells) if self.is_unit_invariant else cells

    @cached_property
    def observed_counts_by_variable(self) -> Ints:
        """The number of observed cells, by (subject, variable)."""
        is_missing = np.isnan(self.standardized_values)
        if not is_missing.any():
            return np.full(is_missing.shape[:2], is_missing.shape[2])
        return is_missing.shape[2] - is_missing.sum(axis=2)

    @cached_property
    def observed_counts(self) -> Ints:
        """Each subject's number of observed cells."""
        return self.observed_counts_by_variable.sum(axis=1)

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.observed_counts.min() < self.standardized_values[0].size)

    @cached_property
    def is_visit_observed(self) -> Bools:
        """By (subject, time): whether any variable was observed."""
        return np.asarray(~np.isnan(self.standardized_values).all(axis=1))

    @cached_property
    def identified_values(self) -> Floats:
        """The standardized values, with one gap set to 0 where gaps cover a whole constraint.

        The missing values of such a series are otherwise identified only up to a constant.
        """
        if not self.has_gaps or self.layout.null_space.shape[1] != 1:
            return self.standardized_values
        is_constrained = np.abs(self.layout.null_space.T) > 1e-6
        if self.layout.has_irregular_times:
            is_constrained = self.is_visit_observed
        is_missing = np.isnan(self.standardized_values)
        is_unidentified = (is_missing | ~is_constrained[:, None]).all(axis=2)
        subjects, variables = np.nonzero(is_unidentified & (self.observed_counts > 0)[:, None])
        first_visits = is_constrained.argmax(axis=1)[subjects % len(is_constrained)]
        values = self.standardized_values.copy()
        values[subjects, variables, first_visits] = 0
        return values

    @cached_property
    def free_cell_counts(self) -> Ints:
        """Each subject's number of observed cells, minus the number of constraints."""
        n_constraints = self.standardized_values.shape[1] * self.layout.null_space.shape[1]
        if not n_constraints:
            return self.observed_counts
        return np.maximum((~np.isnan(self.identified_values)).sum(axis=(1, 2)) - n_constraints, 0)

    @cached_property
    def log_jacobians(self) -> Floats:
        """By subject, the log-Jacobian of the map from raw to standardized values."""
        log_sums = np.zeros(len(self)) if self.is_unit_invariant else self.log_scale_sums
        if self.layout.log_shift.any():
            log_sums += np.nansum(self.standardized_values, axis=2) @ self.layout.log_shift
        return -log_sums

    @property
    def log_scale_sums(self) -> Floats:
        """By subject, the sum of log(scale) over its cells: minus the scaling's log-Jacobian."""
        counts = np.maximum(self.observed_counts_by_variable - self.layout.null_space.shape[1], 0)
        return counts @ np.log(self.layout.scale[self.layout.modelled_indices])

    @cached_property
    def normalized_times(self) -> Floats:
        """The normalized irregular times of the observed visits, concatenated over subjects."""
        assert self.chunk.times is not None
        return self.layout.normalize_times(self.chunk.times[self.is_visit_observed])

    @cached_property
    def kmeans_points(self) -> Points:
        """The subjects as points for K-means. Irregular times are interpolated to a grid."""
        times = self.chunk.times
        values = self.standardized_values if times is None else self._interpolate_to_grid(times)
        columns = np.ascontiguousarray(values.reshape(len(self), -1).T)
        has_gaps = self.has_gaps if times is None else bool(np.isnan(columns).any())
        return Points(columns, self.weights, has_gaps, 2.0)

    @property
    def interpolated_values(self) -> Floats:
        """For irregular times, `kmeans_points` as (subject, variable, time), with 0 for NaN."""
        rows = np.nan_to_num(self.kmeans_points.columns.T)
        return rows.reshape(len(self), -1, len(self.layout.times))

    def _interpolate_to_grid(self, times: Floats) -> Floats:
        """Residuals from a pooled quartic, interpolated linearly and constant beyond the ends."""
        grid = self.layout.normalize_times(self.layout.times)
        normalized_times = self.layout.normalize_times(times)
        interpolated = np.full((len(self), self.standardized_values.shape[1], len(grid)), np.nan)
        for v in range(self.standardized_values.shape[1]):
            subjects, visits = np.nonzero(~np.isnan(self.standardized_values[:, v]))
            if not len(subjects):
                continue
            t, y = normalized_times[subjects, visits], self.standardized_values[subjects, v, visits]
            design = np.polynomial.legendre.legvander(2 * t - 1, 4)
            residuals = y - design @ np.linalg.lstsq(design, y)[0]
            # Offsetting subject i's times by 2 * i lets one np.interp call serve all subjects.
            rows, starts, counts = np.unique(subjects, return_index=True, return_counts=True)
            grid_times = np.clip(grid, t[starts, None], t[starts + counts - 1, None])
            offset_grid_times = grid_times + 2 * rows[:, None]
            interpolated[rows, v] = np.interp(offset_grid_times, t + 2 * subjects, residuals)
        return interpolated


@dataclass(eq=False)
class Study:
    """All blocks of a dataset: cached if it is in memory, and rebuilt in each pass if lazy."""

    layout: Layout
    chunks: ChunkedData

    def __len__(self) -> int:
        return len(self.chunks.all_subjects.values)

    @cached_property
    def blocks(self) -> list[Block]:
        chunks = [] if self.chunks.is_lazy else self.chunks.all_subjects.split_rows()
        return [Block.from_chunk(self.layout, chunk, len(chunks) == 1) for chunk in chunks]

    def map_blocks[T](self, function: Callable[[Block], T]) -> list[T]:
        if self.chunks.is_lazy:
            return self.chunks.map_chunks(partial(_apply_to_block, function, self.layout))
        return parallel_map(function, self.blocks)

    def sum_over_blocks[T](self, function: Callable[[Block], T]) -> T:
        if self.chunks.is_lazy:
            return self.chunks.sum_over_chunks(partial(_apply_to_block, function, self.layout))
        return sum_elementwise(self.map_blocks(function))

    def compute_bic_penalty(self, count: float | None = None) -> float:
        """The BIC penalty per parameter for `count` cells (default: the number of subjects)."""
        return float(np.log(max(len(self) if count is None else count, 2)))

    @cached_property
    def distinct_times(self) -> Floats:
        if not self.layout.has_irregular_times:
            return self.layout.normalize_times(self.layout.times)
        return np.unique(np.concatenate([block.normalized_times for block in self.blocks]))

    @cached_property
    def basis(self) -> Basis:
        """The largest basis for the means: on a common grid, one term per visit."""
        times = self.distinct_times
        n_terms = N_IRREGULAR_TIME_KNOTS if self.layout.has_irregular_times else len(times)
        return Basis.from_times(times, n_terms)


def round_standardized(standardized: Floats) -> Floats:
    """Round to about 8 digits, which removes the rounding errors of a change of unit."""
    return np.rint(standardized * 2**26) / 2**26


def _apply_to_block[T](function: Callable[[Block], T], layout: Layout, chunk: Chunk) -> T:
    return function(Block.from_chunk(layout, chunk))
