"""The middle matrix of the sandwich estimator, for independent subjects or sampling units."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block, Study

type ScoreFunction = Callable[[Block], Floats]


def compute_score_covariance(
    data: Study | Block, compute_scores: ScoreFunction, diagonal_only: bool = False
) -> tuple[Floats, int]:
    """The covariance of the weighted sum of zero-mean scores, and the number of independent units.

    Scores have shape (subject, column). `diagonal_only` applies only if there are sampling units.
    """
    if "unit" in (data.chunk if isinstance(data, Block) else data.chunks.all_subjects).columns:
        task = partial(_sum_by_unit, compute_scores)
        results = [task(data)] if isinstance(data, Block) else data.map_blocks(task)
        units, block_totals = map(np.concatenate, zip(*results, strict=True))
        totals = build_unit_indicator(units) @ block_totals
        products = np.square(totals).sum(axis=0) if diagonal_only else totals.T @ totals
        unit_count = int(totals.any(axis=1).sum())
    else:
        products, unit_count = data.sum_over_blocks(partial(_sum_outer_products, compute_scores))
    return apply_bessel_correction(products, unit_count), unit_count


def build_unit_indicator(units: Floats | Ints) -> sparse.csr_array:
    """The (unit, row) matrix that sums the rows of each distinct unit, in sorted order."""
    unit_indices = np.unique(units, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(units)), (unit_indices, np.arange(len(units)))))


def apply_bessel_correction(cross_products: Floats, unit_count: int) -> Floats:
    return cross_products * unit_count / max(unit_count - 1, 1)


def _sum_by_unit(compute_scores: ScoreFunction, block: Block) -> tuple[Floats, Floats]:
    units, scores = block.chunk.columns["unit"], compute_scores(block) * block.weights[:, None]
    return np.unique(units), build_unit_indicator(units) @ scores


def _sum_outer_products(compute_scores: ScoreFunction, block: Block) -> tuple[Floats, int]:
    scores = compute_scores(block) * block.weights[:, None]
    return scores.T @ scores, int(np.count_nonzero(block.weights))
