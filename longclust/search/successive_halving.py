"""Running several optimizers side by side, and dropping those that fall behind."""

import math
from typing import Any

import numpy as np

from longclust.search.backend import Backend, Optimizer, PruningSchedule

MAX_CORRECTION_PER_SUBJECT = 0.1  # no approximate log-likelihood is short by more
MAX_DUPLICATE_SHARE_DIFFERENCE = 0.015  # between the clusters of two runs to one maximum
MIN_FINAL_ITERATIONS = 20  # a stage this long runs to the final tolerance


def run_successive_halving(
    backend: Backend, optimizers: list[Any], schedule: PruningSchedule
) -> list[Any]:
    """The starts of one model that survive `schedule`, best first."""
    n_starts = len(optimizers)
    for iterations, survivors in schedule:
        backend.run(optimizers, iterations, iterations >= MIN_FINAL_ITERATIONS)
        ranked = sorted(
            optimizers, key=lambda x: (backend.is_degenerate(x), backend.compute_bic(x, 1))
        )
        optimizers = []
        for optimizer in ranked:
            if not any(_are_duplicates(optimizer, better) for better in optimizers):
                optimizers.append(optimizer)
        del optimizers[math.ceil(survivors * n_starts if survivors < 1 else survivors) :]
    return optimizers


def select_best_model(backend: Backend, optimizers: list[Any]) -> Any:
    """Among different models, the one with the lowest BIC. Each runs only while it could win."""
    max_correction = 2 * MAX_CORRECTION_PER_SUBJECT * backend.block.total_weight
    for iterations, gain_multiplier, margin in backend.comparison_stages:
        backend.run(optimizers, iterations, iterations >= MIN_FINAL_ITERATIONS)
        optimizers = [x for x in optimizers if not backend.is_degenerate(x)] or optimizers
        # The corrections are costly, so the models that none could save are dropped first.
        for compute, slack in (
            (backend.compute_bic, max_correction + margin),
            (backend.compute_corrected_bic, margin),
        ):
            if len(optimizers) > 1:
                limit = min(map(compute, optimizers)) + slack
                optimizers = [x for x in optimizers if compute(x, gain_multiplier) <= limit]
    return optimizers[0]


def _are_duplicates(first: Optimizer, second: Optimizer) -> bool:
    """Whether two optimizers are evidently approaching the same maximum."""
    gains = first.expected_gain, second.expected_gain
    difference = first.log_likelihood + gains[0] - second.log_likelihood - gains[1]
    if not abs(difference) < 0.1 + min(sum(gains), 3):
        return False
    shares = [np.sort(optimizer.mixture.mixing.shares) for optimizer in (first, second)]
    return bool(np.abs(shares[0] - shares[1]).max() < MAX_DUPLICATE_SHARE_DIFFERENCE)
