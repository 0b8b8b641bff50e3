"""Selection of the shifted logarithm that best removes each variable's skew."""

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.data.layout import compute_shifted_log
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.search.gaussian_starts import compute_fitted_means
from longclust.thresholds import MIN_VALUES_FOR_LOG_SHIFT

POLE_MARGINS = np.geomspace(20, 1e-4, 19)  # SDs from the extreme value to the logarithm's pole
SAMPLE_CELL_COUNT = 3_000  # per variable; a larger block is thinned to about this


def select_log_shifts(
    block: Block, outcome: NormalOutcome, labels: Ints, extremes: Floats
) -> Floats:
    """By variable, the shift under which residuals from the clusters' means look most normal.

    `block` is on the original scale, and `extremes` are the study's minima and maxima on it.
    """
    stride = max(block.standardized_values[:, 0].size // SAMPLE_CELL_COUNT, 1)
    rows = np.arange(0, len(block), stride)
    cells = block.standardized_values[rows]
    fitted = compute_fitted_means(outcome, block.take_rows(rows), labels[rows])
    shifts = np.zeros(cells.shape[1])
    for v, (current, low, high) in enumerate(zip(outcome.layout.log_shift, *extremes, strict=True)):
        values, is_observed = cells[:, v], ~np.isnan(cells[:, v])
        means = np.expm1(current * fitted[:, v]) / current if current else fitted[:, v]
        means = np.clip(means, low, high)
        sorted_values = np.sort(values[is_observed])
        if len(np.unique(sorted_values)) < MIN_VALUES_FOR_LOG_SHIFT:
            continue
        right_skew = _list_shifts(sorted_values, low)
        left_skew = -_list_shifts(-sorted_values[::-1], -high)
        candidates = np.concatenate([[1e-9], right_skew, left_skew])
        weights = is_observed * block.weights[rows, None] / block.likelihood_scale
        counts = weights.sum(axis=0)
        logs = compute_shifted_log(np.where(is_observed, values, 0), candidates[:, None, None])
        residuals = logs - compute_shifted_log(means, candidates[:, None, None])
        sums, squares = (np.einsum("lit,it->lt", r, weights) for r in (residuals, residuals**2))
        centred_squares = squares - sums**2 / np.maximum(counts, 1e-9)
        # Add the pooled variance, which stabilizes visits with few values.
        centred_squares += centred_squares.sum(axis=1, keepdims=True) / counts.sum() + 1e-12
        log_sums = np.einsum("lit,it->l", logs, weights)
        deviance = np.log(centred_squares) @ counts + 2 * candidates * log_sums
        deviance[0] -= np.log(counts.sum()) * 2  # the penalty for using any shift
        shifts[v] = candidates[deviance.argmin()] if deviance.argmin() else 0
    return shifts


def _list_shifts(sorted_values: Floats, low: float) -> Floats:
    """Shifts for right skew. The pole stays away from ties at `low`, or they would dominate."""
    n_ties = np.searchsorted(sorted_values, sorted_values[0], side="right")
    min_margin = (sorted_values[min(2 * n_ties, len(sorted_values) - 1)] - sorted_values[0]) / 2
    return 1 / (POLE_MARGINS[min_margin <= POLE_MARGINS] - low)
