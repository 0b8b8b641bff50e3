"""One node of a quadrature over the random effects. The subject is the last axis of each array."""

import numpy as np

from longclust._kernels.families.common import D_AUX, D_UPPER, LOG_P, SLOPE, exp
from longclust._kernels.families.kalman import D_DECAY
from longclust._kernels.runtime import Floats, kernel


@kernel
def add_effects(means: Floats, loadings: Floats, effects: Floats, out: Floats) -> None:
    """Write the latent values, given `effects` by (cluster, element)."""
    n_variables, n_visits, k, n = means.shape
    for v in range(n_variables):
        for t in range(n_visits):
            for j in range(k):
                cell_loadings = loadings[v, t, j % loadings.shape[2]]
                for i in range(n):
                    out[v, t, j, i] = means[v, t, j, i] + cell_loadings[0, i] * effects[j, 0, i]
                for a in range(1, len(cell_loadings)):
                    for i in range(n):
                        out[v, t, j, i] += cell_loadings[a, i] * effects[j, a, i]


@kernel
def add_node(
    cells: Floats, log_weights: Floats, multipliers: Floats, total: Floats, derivatives: Floats
) -> None:
    """Add the node's weighted likelihood to `total`, and so weighted, its terms to `derivatives`.

    `cells` holds the families' output. The rows from `D_DECAY` on get the slope times each of
    `multipliers`, which is by (cluster, row).
    """
    n_variables, n_visits, k, _, n = cells.shape
    weights = np.empty(n)
    for j in range(k):
        for i in range(n):
            weights[i] = log_weights[j, i]
        for v in range(n_variables):
            for t in range(n_visits):
                for i in range(n):
                    weights[i] += cells[v, t, j, LOG_P, i]
        for i in range(n):
            weights[i] = exp(max(weights[i], -300.0))
            total[j, i] += weights[i]
        for v in range(n_variables):
            for t in range(n_visits):
                cell, out = cells[v, t, j], derivatives[v, t, j]
                for row in (SLOPE, D_AUX, D_UPPER):
                    for i in range(n):
                        out[row, i] += weights[i] * cell[row, i]
                for a in range(multipliers.shape[1]):
                    for i in range(n):
                        out[D_DECAY + a, i] += weights[i] * cell[SLOPE, i] * multipliers[j, a, i]
