"""Dense linear algebra for small matrices."""

import numpy as np

from longclust._kernels.runtime import Floats, subroutine

NULL_PRECISION = 1e-5  # relative precision along a constrained direction


@subroutine
def invert_cholesky(a: Floats, n: int) -> float:
    """Overwrite the lower triangle of `a[:n, :n]` = LL' with the inverse of L.

    Returns the log-determinant, or infinity if the matrix is not positive definite.
    """
    log_det, product = 0.0, 1.0
    for i in range(n):
        for j in range(i + 1):
            remainder = a[i, j]
            for m in range(j):
                remainder -= a[i, m] * a[j, m]
            if j < i:
                a[i, j] = remainder * a[j, j]
            elif remainder > 0:
                a[i, i] = 1 / np.sqrt(remainder)
                product *= remainder
            else:
                return np.inf
        if not 1e-200 < product < 1e200:
            log_det, product = log_det + np.log(product), 1.0
    for i in range(n):
        for m in range(i):
            factor = -a[i, m] * a[i, i]
            a[i, m] = 0.0
            for j in range(m + 1):
                a[i, j] += factor * a[m, j]
    return log_det + np.log(product)


@subroutine
def invert(a: Floats) -> float:
    """Overwrite a symmetric matrix, given by its lower triangle, with its inverse.

    Returns the log-determinant, or infinity if `a` is not positive definite. Uses the sweep
    operator on four pivots at a time, which is faster than LAPACK for small matrices.
    """
    n, log_det = len(a), 0.0
    rows, pivots = np.zeros((4, n)), np.empty((4, 4))
    for first in range(0, n, 4):
        size = min(4, n - first)
        for q in range(size):
            for j in range(first + q):
                rows[q, j] = a[first + q, j]
            for j in range(first + q, n):
                rows[q, j] = a[j, first + q]
        for q in range(size):
            for j in range(first + q):
                a[first + q, j] = 0.0
            for j in range(first + q, n):
                a[j, first + q] = 0.0
            for r in range(size):
                pivots[q, r], rows[q, first + r] = rows[q, first + r], -1.0 * (q == r)
        log_det += invert_cholesky(pivots, size)
        if log_det == np.inf:
            return log_det
        for q in range(3, -1, -1):
            factor = pivots[q, q] if q < size else 0.0
            for j in range(n):
                rows[q, j] *= factor
            for r in range(q if q < size else 0):
                factor = pivots[q, r]
                for j in range(n):
                    rows[q, j] += factor * rows[r, j]
        for i in range(n):
            w, x, y, z = rows[0, i], rows[1, i], rows[2, i], rows[3, i]
            for j in range(min((i | 7) + 1, n)):  # past the diagonal, to a full SIMD vector
                a[i, j] -= w * rows[0, j] + x * rows[1, j] + y * rows[2, j] + z * rows[3, j]
    for i in range(n):
        for j in range(i + 1):
            a[i, j] = a[j, i] = -a[i, j]
    return log_det


@subroutine
def invert_constrained(a: Floats, null_basis: Floats) -> float:
    """Invert the covariance `a` in the complement of the orthonormal columns of `null_basis`."""
    n, n_constraints = null_basis.shape
    if n_constraints == 0:
        return invert(a)
    mean_var = 0.0
    for i in range(n):
        mean_var += a[i, i] / n
    product = np.empty(n)
    for c in range(n_constraints):  # project out the direction, then give it the mean variance
        null_var = 0.0
        for i in range(n):
            product[i] = 0.0
            for j in range(n):
                product[i] += a[i, j] * null_basis[j, c]
            null_var += product[i] * null_basis[i, c]
        for i in range(n):
            for j in range(n):
                a[i, j] += null_basis[i, c] * (
                    (null_var + mean_var) * null_basis[j, c] - product[j]
                )
                a[i, j] -= product[i] * null_basis[j, c]
    log_det = invert(a)
    for c in range(n_constraints):
        for i in range(n):
            for j in range(n):
                a[i, j] -= (1 - NULL_PRECISION) / mean_var * null_basis[i, c] * null_basis[j, c]
    return log_det - n_constraints * np.log(mean_var)
