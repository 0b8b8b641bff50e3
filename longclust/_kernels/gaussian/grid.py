"""Mahalanobis distances and sufficient statistics on a common grid with missing cells.

Let P be the precision of all cells and M a subject's missing cells. The values in M that minimise
the distance to a mean are their conditional expectation, the minimum is the distance on the
observed cells, and the inverse of P[M, M] is their conditional covariance. Only that block is
inverted.

P is the sum over components c of kron(`p_var[c]`, `p_time[c]`), the precisions across variables and
over time. `scatter` and `cross` are sums of products by visit and by variable. Arrays of cells have
shape (variable, visit, subject or mean), so that loops over subjects vectorise.
"""

from typing import NamedTuple

import numpy as np

from longclust._kernels.linalg import invert
from longclust._kernels.runtime import Floats, Ints, kernel, subroutine


class MissingPatterns(NamedTuple):
    """The subjects with some but not all cells missing, sorted by missingness pattern."""

    subjects: Ints
    offsets: Ints  # offsets of each subject's rows in `cells`
    cells: Ints  # (missing cell, 2): variable and visit, unsigned to skip wraparound checks
    pattern_offsets: Ints  # offsets of each pattern in `subjects`
    max_missing: int  # the largest number of missing cells of a subject
    n_pairs: int  # total size of the patterns' conditional covariance matrices


@subroutine
def _multiply_time_axis(matrix: Floats, cells: Floats) -> Floats:
    out = np.empty(cells.shape)
    for v in range(len(cells)):
        np.dot(matrix, cells[v], out[v])
    return out


@subroutine
def _as_matrix(cells: Floats, n_rows: int) -> Floats:
    return cells.reshape((n_rows, cells.size // n_rows))


@subroutine
def _add_scaled(factor: float, source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] += factor * source[i]


@subroutine
def _add_variable_product(matrix: Floats, cells: Floats, out: Floats) -> None:
    if len(matrix) == 1:
        _add_scaled(matrix[0, 0], cells.ravel(), out.ravel())
    else:
        _add_scaled(1.0, np.dot(matrix, _as_matrix(cells, len(cells))).ravel(), out.ravel())


@subroutine
def _multiply_precision(p_time: Floats, p_var: Floats, cells: Floats) -> Floats:
    out = np.zeros(cells.shape)
    for c in range(len(p_time)):
        _add_variable_product(p_var[c], _multiply_time_axis(p_time[c], cells), out)
    return out


@subroutine
def _dot_columns(left: Floats, right: Floats) -> Floats:
    out = np.zeros(left.shape[1])
    for c in range(len(left)):
        for i in range(len(out)):
            out[i] += left[c, i] * right[c, i]
    return out


@subroutine
def _add_missing_products(
    cells: Ints,
    weight: float,
    products: Floats,
    p_time: Floats,
    p_var: Floats,
    scatter: Floats,
    cross: Floats,
) -> None:
    """Add the lower triangle of `products` between missing `cells`, doubled for `_symmetrize`."""
    for c in range(len(p_time)):
        for a in range(len(cells)):
            v, t, b = cells[a, 0], cells[a, 1], 0
            scatter_row, time_row, row = scatter[c, t], p_time[c, t], products[a]
            while b < a:  # the cells of one variable
                w, total = cells[b, 0], 0.0
                factor = 2 * weight * p_var[c, v, w]
                while b < a and cells[b, 0] == w:
                    scatter_row[cells[b, 1]] += factor * row[np.uint32(b)]
                    total += time_row[cells[b, 1]] * row[np.uint32(b)]
                    b += 1
                cross[c, v, w] += 2 * weight * total
            scatter_row[t] += weight * row[a] * p_var[c, v, v]
            cross[c, v, v] += weight * row[a] * time_row[t]


@kernel
def compute_mahalanobis(
    values: Floats, means: Floats, p_time: Floats, p_var: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return squared distances by (mean, subject), P @ `values` and P @ `means`."""
    n_cells = means.shape[0] * means.shape[1]
    p_values = _multiply_precision(p_time, p_var, values)
    p_means = _multiply_precision(p_time, p_var, means)
    value_norms = _dot_columns(_as_matrix(values, n_cells), _as_matrix(p_values, n_cells))
    mean_norms = _dot_columns(_as_matrix(means, n_cells), _as_matrix(p_means, n_cells))
    sq_distances = np.dot(_as_matrix(p_means, n_cells).T, _as_matrix(values, n_cells))
    for j in range(len(mean_norms)):
        for i in range(len(value_norms)):
            sq_distances[j, i] = value_norms[i] - 2 * sq_distances[j, i] + mean_norms[j]
    return sq_distances, p_values, p_means


@kernel
def compute_conditional_covariances(
    missing: MissingPatterns, weights: Floats, p_time: Floats, p_var: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return each pattern's conditional covariance, concatenated, and log det of its inverse.

    Also returns the weighted sums of those covariances over subjects, by visit and by variable.
    """
    covariances, log_dets = np.empty(missing.n_pairs), np.empty(len(missing.pattern_offsets) - 1)
    scatter, cross, offset = np.zeros(p_time.shape), np.zeros(p_var.shape), 0
    for p in range(len(log_dets)):
        first, weight = missing.pattern_offsets[p], 0.0
        cells = missing.cells[missing.offsets[first] : missing.offsets[first + 1]]
        block = covariances[offset : offset + len(cells) ** 2].reshape((len(cells), len(cells)))
        _fill_precision_block(cells, p_time, p_var, block)
        log_dets[p], offset = invert(block), offset + block.size
        for s in range(first, missing.pattern_offsets[p + 1]):
            weight += weights[missing.subjects[s]]
        _add_missing_products(cells, weight, block, p_time, p_var, scatter, cross)
    return covariances, log_dets, scatter, cross


@subroutine
def _fill_precision_block(cells: Ints, p_time: Floats, p_var: Floats, out: Floats) -> None:
    """Write the lower triangle of P[cells, cells] into `out`."""
    for a in range(len(cells)):
        v, t = cells[a, 0], cells[a, 1]
        for b in range(a + 1):
            out[a, b] = p_var[0, v, cells[b, 0]] * p_time[0, t, cells[b, 1]]
        for c in range(1, len(p_time)):
            for b in range(a + 1):
                out[a, b] += p_var[c, v, cells[b, 0]] * p_time[c, t, cells[b, 1]]


@kernel
def marginalize_patterns(
    missing: MissingPatterns,
    covariances: Floats,
    pattern_log_dets: Floats,
    variance: float,
    p_values: Floats,
    p_means: Floats,
    sq_distances: Floats,
    log_dets: Floats,
    imputed: Floats,
) -> None:
    """Marginalise the missing cells out of `sq_distances` and `log_dets`, in place.

    Writes their conditional expectations into `imputed`, by (missing cell, mean). `covariances`
    come from `compute_conditional_covariances`, and are scaled by `variance`.
    """
    k, offset, log_variance = len(sq_distances), 0, np.log(variance)
    gradients, steps = (
        np.empty((k + 1, missing.max_missing)),
        np.empty((k + 1, missing.max_missing)),
    )
    cells = missing.cells
    for p in range(len(pattern_log_dets)):
        first = missing.pattern_offsets[p]
        m = missing.offsets[first + 1] - missing.offsets[first]
        block, offset = covariances[offset : offset + m * m].reshape((m, m)), offset + m * m
        for s in range(first, missing.pattern_offsets[p + 1]):
            i, row = missing.subjects[s], missing.offsets[s]
            # Rows j < k are shared within a pattern; row k is the subject's.
            for j in range(0 if s == first else k, k + 1):
                for a in range(m):
                    v, t = cells[row + a, 0], cells[row + a, 1]
                    gradients[j, a] = p_means[v, t, j] if j < k else p_values[v, t, i]
                for a in range(m):
                    total = 0.0
                    for b in range(m):
                        total += block[a, b] * gradients[j, b]
                    steps[j, a] = variance * total
            for j in range(k):
                total = 0.0
                for a in range(m):
                    imputed[row + a, j] = step = steps[j, a] - steps[k, a]
                    total += step * (gradients[j, a] - gradients[k, a])
                sq_distances[j, i] -= total
            log_dets[i] += pattern_log_dets[p] - m * log_variance


@subroutine
def _add_products(
    left: Floats, right: Floats, p_time: Floats, p_var: Floats, scatter: Floats, cross: Floats
) -> None:
    """Add the products of `left` and `right` to `scatter` and `cross`, weighted by precision."""
    for c in range(len(p_time)):
        weighted = np.zeros(left.shape)
        _add_variable_product(p_var[c], left, weighted)
        for v in range(len(left)):
            _add_scaled(1.0, np.dot(weighted[v], right[v].T).ravel(), scatter[c].ravel())
        if len(left) > 1:
            filtered = _as_matrix(_multiply_time_axis(p_time[c], left), len(left))
            _add_scaled(
                1.0, np.dot(filtered, _as_matrix(right, len(left)).T).ravel(), cross[c].ravel()
            )


@kernel
def accumulate_statistics(
    values: Floats,
    missing: MissingPatterns,
    imputed: Floats,
    weights: Floats,
    p_time: Floats,
    p_var: Floats,
    scatter: Floats,
    cross: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Return by mean: the total weight, the sums of completed values and of missing cells' weights.

    `weights` has shape (mean, subject). Adds the completed values' products to `scatter` and
    `cross`: those of each subject's average completion, plus the completions' covariance.
    """
    n_variables, n_visits, n = values.shape
    k = len(weights)
    weight_sums, sqrt_weights, scaled = np.zeros(k), np.zeros(n), np.empty(values.shape)
    for j in range(k):
        total = 0.0
        for i in range(n):
            sqrt_weights[i] += weights[j, i]
            total += weights[j, i]
        weight_sums[j] = total
    for i in range(n):
        sqrt_weights[i] = np.sqrt(max(sqrt_weights[i], 0.0))
    for v in range(n_variables):
        for t in range(n_visits):
            for i in range(n):
                scaled[v, t, i] = values[v, t, i] * sqrt_weights[i]
    flat_sums = np.dot(_as_matrix(values, n_variables * n_visits), weights.T)
    sums = flat_sums.reshape((n_variables, n_visits, k))
    missing_sums = np.zeros(sums.shape)
    products = np.empty((missing.max_missing, missing.max_missing))
    averages, deviations = np.empty(missing.max_missing), np.empty(missing.max_missing)
    for s in range(len(missing.subjects)):
        i, row, n_means = missing.subjects[s], missing.offsets[s], 0
        if not sqrt_weights[i] > 0:
            continue
        cells = missing.cells[row : missing.offsets[s + 1]]
        subject_weight = sqrt_weights[i] * sqrt_weights[i]
        for a in range(len(cells)):
            v, t, total = cells[a, 0], cells[a, 1], 0.0
            for j in range(k):
                total += weights[j, i] * imputed[row + a, j]
                sums[v, t, j] += weights[j, i] * imputed[row + a, j]
                missing_sums[v, t, j] += weights[j, i]
            scaled[v, t, i], averages[a] = total / sqrt_weights[i], total / subject_weight
        for j in range(k):
            if (
                min(abs(weights[j, i]), abs(weights[j, i] - subject_weight))
                > 1e-11 * subject_weight
            ):
                for a in range(len(cells)):
                    deviations[a] = imputed[row + a, j] - averages[a]
                    factor = weights[j, i] * deviations[a]
                    for b in range(a + 1):
                        previous = products[a, b] if n_means else 0.0
                        products[a, b] = previous + factor * deviations[b]
                n_means += 1
        if n_means:
            _add_missing_products(cells, 1.0, products, p_time, p_var, scatter, cross)
    _add_products(scaled, scaled, p_time, p_var, scatter, cross)
    return weight_sums, sums, missing_sums


@kernel
def compute_residual_products(
    means: Floats,
    weights: Floats,
    sums: Floats,
    p_time: Floats,
    p_var: Floats,
    scatter: Floats,
    cross: Floats,
) -> tuple[Floats, Floats]:
    """Convert the `scatter` and `cross` of `accumulate_statistics` to products of residuals."""
    left, scatter, cross = np.empty(means.shape), scatter.copy(), cross.copy()
    for v in range(len(means)):
        for t in range(means.shape[1]):
            for j in range(len(weights)):
                left[v, t, j] = weights[j] * means[v, t, j] - 2 * sums[v, t, j]
    _add_products(left, means, p_time, p_var, scatter, cross)
    _symmetrize(scatter)
    _symmetrize(cross)
    return scatter, cross


@subroutine
def _symmetrize(matrices: Floats) -> None:
    for c in range(len(matrices)):
        for a in range(matrices.shape[1]):
            for b in range(a):
                matrices[c, a, b] = matrices[c, b, a] = (matrices[c, a, b] + matrices[c, b, a]) / 2
