"""Frequencies of a variable's values, and detection of heaps at its extremes."""

from typing import NamedTuple

import numpy as np

from longclust import thresholds
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.chunks import Chunk, ChunkedData
from longclust.models.specification import Bounds


class ValueCounts(NamedTuple):
    """A variable's distinct values and counts, truncated to `MAX_ORDINAL_LEVELS` at each end."""

    values: Floats
    counts: Ints
    total: int
    is_integer: bool  # whether all are whole numbers


def find_heaped_bounds(
    value_counts: ValueCounts, visit_values: Floats, constant_counts: Floats
) -> Bounds:
    """The minimum and maximum, each None unless it is frequent enough to be a floor or ceiling.

    Constant visits do not count: each has `constant_counts` values equal to `visit_values`.
    """
    min_count = max(
        thresholds.MIN_HEAP_SHARE * value_counts.total,
        thresholds.MIN_HEAP_COUNT,
        thresholds.MIN_HEAP_TO_MODE_RATIO * value_counts.counts[1:-1].max(initial=0),
    )
    low, high = (
        float(value) if count - constant_counts[visit_values == value].sum() >= min_count else None
        for value, count in zip(
            value_counts.values[[0, -1]], value_counts.counts[[0, -1]], strict=True
        )
    )
    return low, high


def is_rescaled(chunks: ChunkedData, variable_index: int, bounds: Bounds) -> bool:
    """Whether nearly every subject attains both `bounds`, as after min-max scaling by subject."""
    y = sample_subject_values(chunks)[..., variable_index]
    return bool(
        ((y == bounds[0]).any(axis=1) & (y == bounds[1]).any(axis=1)).mean()
        > thresholds.MAX_SHARE_AT_BOTH_BOUNDS
    )


def sample_subject_values(chunks: ChunkedData) -> Floats:
    """The values of at most `PRECHECK_SAMPLE_SIZE` evenly spaced subjects."""
    values = chunks.all_subjects.values
    return np.asarray(values[:: len(values) // thresholds.PRECHECK_SAMPLE_SIZE + 1], float)


def count_values(y: Floats) -> ValueCounts:
    values, counts = np.unique(y[~np.isnan(y)], return_counts=True)
    is_retained = _mask_extreme_ranks(len(values))
    is_integer = bool((np.floor(values) == values).all())
    return ValueCounts(
        values[is_retained].astype(float), counts[is_retained], int(counts.sum()), is_integer
    )


def count_chunk_values(n_variables: int, chunk: Chunk) -> list[ValueCounts]:
    return [
        count_values(chunk.values[..., variable_index]) for variable_index in range(n_variables)
    ]


def merge_value_counts(parts: list[ValueCounts]) -> ValueCounts:
    values, counts, totals, is_integer = zip(*parts, strict=True)
    distinct, inverse = np.unique(np.concatenate(values), return_inverse=True)
    summed = np.bincount(inverse, np.concatenate(counts))
    is_retained = _mask_extreme_ranks(len(distinct))
    return ValueCounts(distinct[is_retained], summed[is_retained], sum(totals), all(is_integer))


def _mask_extreme_ranks(size: int) -> Bools:
    rank = np.arange(size)
    return np.minimum(rank, rank[::-1]) < thresholds.MAX_ORDINAL_LEVELS
