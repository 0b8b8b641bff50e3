"""Per-subject scores from per-cell derivatives."""

import numpy as np

from longclust._kernels.runtime import Floats, Ints, kernel


@kernel
def add_scores(
    derivatives: Floats, row: int, design: Floats, memberships: Floats, indices: Ints, out: Floats
) -> None:
    """Add the scores of a linear predictor's coefficients to `out`, averaged over clusters.

    `derivatives` has shape (visit, cluster, row, subject), `design` (visit, column, subject) and
    `memberships` (cluster, subject). `indices[cluster, column]` is a row of `out`, or -1.
    """
    n = memberships.shape[1]
    total = np.empty(n)
    for j in range(len(memberships)):
        for column in range(indices.shape[1]):
            index = indices[j, column]
            if index >= 0:
                for i in range(n):
                    total[i] = 0.0
                for t in range(len(design)):
                    for i in range(n):
                        total[i] += derivatives[t, j, row, i] * design[t, column, i]
                for i in range(n):
                    out[index, i] += memberships[j, i] * total[i]
