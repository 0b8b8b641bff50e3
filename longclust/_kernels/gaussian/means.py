"""Cluster means as deviations from a common curve, with basis terms selected by BIC."""

import numpy as np

from longclust._kernels.linalg import invert_cholesky
from longclust._kernels.runtime import Floats, Ints, kernel, subroutine


@subroutine
def _add_normal_equations(
    grams: Floats, moments: Floats, design: Floats, ridge: Floats, system: Floats, scores: Floats
) -> None:
    """Sum one cluster's normal equations over its anchors, ordered by (term, column)."""
    n_anchors, width = design.shape
    n_terms = len(ridge)
    for g in range(n_anchors):
        for a in range(n_terms):
            for p in range(width):
                for v in range(len(scores)):
                    scores[v, a * width + p] += design[g, p] * moments[g, v, a]
                for r in range(width):
                    weight = design[g, p] * design[g, r]
                    for b in range(a + 1):
                        system[a * width + p, b * width + r] += weight * grams[g, a, b]
    for a in range(n_terms * width):
        system[a, a] += ridge[a // width] + 1e-12 * system[a, a]


@subroutine
def _whiten_scores(system: Floats, size: int, scores: Floats) -> None:
    """Multiply `scores` by the inverse Cholesky factor, so each gives its nested term's gain."""
    invert_cholesky(system, size)
    for v in range(len(scores)):
        for a in range(size - 1, -1, -1):
            score = 0.0
            for b in range(a + 1):
                score += system[a, b] * scores[v, b]
            scores[v, a] = score


@kernel
def fit_mean_deviations(
    grams: Floats,
    moments: Floats,
    design: Floats,
    anchor_offsets: Ints,
    column_offsets: Ints,
    variable_precision: Floats,
    ridge: Floats,
    penalty: float,
) -> tuple[Floats, int]:
    """Return GLS coefficients by (component, variable, term, column), and the number of terms.

    `grams` has shape (component, anchor, term, term) and `moments` (component, anchor, variable,
    term). An anchor is one mean curve of a cluster: its row of `design` times the coefficients.
    `anchor_offsets` and `column_offsets` delimit each cluster's block of `design`. The number of
    terms maximises the gain less `penalty` per coefficient.
    """
    n_components, _, n_variables, n_terms = moments.shape
    k, max_width = len(column_offsets) - 1, 1
    for j in range(k):
        max_width = max(max_width, column_offsets[j + 1] - column_offsets[j])
    systems = np.zeros((n_components, k, n_terms * max_width, n_terms * max_width))
    scores, gains = np.zeros((n_components, k, n_variables, n_terms * max_width)), np.zeros(n_terms)
    for c in range(n_components):
        for j in range(k):
            first = anchor_offsets[j]
            stop = anchor_offsets[j + 1]
            width = column_offsets[j + 1] - column_offsets[j]
            block = design[first:stop, column_offsets[j] : column_offsets[j + 1]]
            score = scores[c, j]
            _add_normal_equations(
                grams[c, first:stop], moments[c, first:stop], block, ridge[c], systems[c, j], score
            )
            _whiten_scores(systems[c, j], n_terms * width, score)
            for a in range(n_terms * width):
                for v in range(n_variables):
                    for w in range(n_variables):
                        gains[a // width] += score[v, a] * score[w, a] * variable_precision[c, v, w]

    n_selected = n_terms
    if penalty > 0:
        best_gain, net_gain = -np.inf, 0.0
        for a in range(n_terms):
            net_gain += gains[a] - penalty * (column_offsets[k] - 1) * n_variables
            if net_gain > best_gain:
                n_selected, best_gain = a + 1, net_gain

    out = np.zeros((n_components, n_variables, n_selected, column_offsets[k]))
    for c in range(n_components):
        for j in range(k):
            width = column_offsets[j + 1] - column_offsets[j]
            for v in range(n_variables):
                for b in range(n_selected * width):
                    total = 0.0
                    for a in range(b, n_selected * width):
                        total += systems[c, j, a, b] * scores[c, j, v, a]
                    out[c, v, b // width, column_offsets[j] + b % width] = total
    return out, n_selected
