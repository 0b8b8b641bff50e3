"""Missing cells on a common grid, and their covariance given the observed cells."""

from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from longclust._kernels.gaussian.grid import (
    MissingPatterns,
    compute_conditional_covariances,
    marginalize_patterns,
)
from longclust._kernels.runtime import Floats
from longclust.models.gaussian.covariance import Covariance

# Entries of conditional covariance matrices that are computed at once, and cached in total.
MAX_BATCH_ENTRIES = 3_000_000
MAX_CACHE_ENTRIES = 16_000_000
MAX_CHEAP_MISSING_CELLS = 30  # per subject; with more, conditional covariances dominate the time
MAX_CACHED_COVARIANCES = 6  # searches for several k share a block

NO_MISSING_PATTERNS = MissingPatterns(
    np.zeros(0, int),
    np.zeros(1, int),
    np.zeros((0, 2), "u4"),
    np.zeros(1, int),
    max_missing=0,
    n_pairs=0,
)


class MissingCellMarginalizer:
    """Integrates missing cells out of Gaussian densities.

    Conditional covariances are cached: most EM iterations change only the means and the variance.
    """

    def __init__(self, cells: Floats, weights: Floats, use_cache: bool) -> None:
        self.missing_patterns, self.weights = _find_missing_patterns(cells), weights
        patterns = self.missing_patterns.pattern_offsets
        missing_counts = np.diff(self.missing_patterns.offsets)[patterns[:-1]]
        offsets = np.append(0, np.square(missing_counts).cumsum())
        splits = np.flatnonzero(np.diff(offsets[:-1] // MAX_BATCH_ENTRIES)) + 1
        self.batches = [
            self.missing_patterns._replace(
                pattern_offsets=patterns[i : j + 1], n_pairs=int(offsets[j] - offsets[i])
            )
            for i, j in pairwise([0, *splits, len(patterns) - 1])
        ]
        capacity = min(MAX_CACHE_ENTRIES // max(int(offsets[-1]), 1), MAX_CACHED_COVARIANCES)
        self._cache: deque[tuple[Any, list[Any]]] = deque(maxlen=capacity if use_cache else 0)

    def marginalize_missing(
        self, covariance: Covariance, products: list[Floats], sq_distances: Floats, log_dets: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Marginalize the missing cells, so far set to 0, out of `sq_distances` and `log_dets`.

        `products` are the precision times the values and times the means. Returns the
        conditional means by (missing cell, mean), and the summed conditional covariances by visit
        and by variable.
        """
        imputed, sums = np.empty((len(self.missing_patterns.cells), len(sq_distances))), None
        variance = 1 / covariance.variable_precision.max()
        arrays = *products, sq_distances, log_dets, imputed
        by_batch = zip(self.batches, self._get_conditional_covariances(covariance), strict=True)
        for batch, (covariances, pattern_log_dets, by_visit, by_variable) in by_batch:
            marginalize_patterns(batch, covariances, pattern_log_dets, variance, *arrays)
            sums = (sums[0] + by_visit, sums[1] + by_variable) if sums else (by_visit, by_variable)
        assert sums is not None
        return imputed, sums[0], sums[1] * variance

    def _get_conditional_covariances(self, covariance: Covariance) -> Iterable[tuple[Floats, ...]]:
        """Return them for each batch, divided by the overall variance."""
        variable_precision = covariance.variable_precision / covariance.variable_precision.max()
        key = covariance.correlations, variable_precision
        for (correlations, precision), cached in list(self._cache):
            if correlations == key[0] and np.abs(precision - variable_precision).max() < 1e-14:
                return cached
        results = (
            compute_conditional_covariances(
                batch, self.weights, covariance.time_precision, variable_precision
            )
            for batch in self.batches
        )
        if not self._cache.maxlen:
            return results
        cached = list(results)
        self._cache.appendleft((key, cached))
        return cached


def _find_missing_patterns(cells: Floats) -> MissingPatterns:
    is_missing = np.isnan(cells).reshape(len(cells), -1)
    counts = is_missing.sum(axis=1)
    subjects = np.flatnonzero((counts > 0) & (counts < cells[0].size))
    patterns = np.packbits(is_missing[subjects], axis=1)
    order = np.lexsort([*patterns.T, counts[subjects]])  # equal loop lengths aid branch prediction
    subjects, patterns = subjects[order], patterns[order]
    pattern_starts = np.flatnonzero((patterns[1:] != patterns[:-1]).any(axis=1)) + 1
    flat_indices = np.nonzero(is_missing[subjects])[1]
    return MissingPatterns(
        subjects=subjects,
        offsets=np.append(0, counts[subjects].cumsum()),
        cells=np.column_stack(np.divmod(flat_indices, cells.shape[2])).astype("u4"),
        pattern_offsets=np.unique([0, *pattern_starts, len(subjects)]),
        max_missing=int(counts[subjects].max(initial=0)),
        n_pairs=0,
    )
