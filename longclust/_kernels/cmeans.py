"""Fuzzy c-means updates. Arrays have shape (feature or cluster, point)."""

import numpy as np

from longclust._kernels.runtime import Floats, Ints, kernel, subroutine
from longclust._kernels.vector_math import LOG_2, MIN_LOG2, exp2, log2

_TILE_SIZE = 512


@subroutine
def _compute_powers(values: Floats, exponent: float, out: Floats) -> None:
    """Write `values ** exponent` for `values` in [0, 1]. Unlike C's `pow`, this vectorises."""
    if exponent == 1.0 or exponent == 2.0:
        for i in range(len(values)):
            out[i] = values[i] if exponent == 1.0 else values[i] * values[i]
        return
    for i in range(len(values)):
        out[i] = exponent * log2(values[i]) if values[i] > 0.0 else MIN_LOG2
    for i in range(len(values)):
        out[i] = exp2(out[i])


@subroutine
def _fill_distances(points: Floats, start: int, centre: Floats, out: Floats) -> None:
    """Write the squared distances to `centre` of the `len(out)` points from index `start`.

    The loop is unrolled over four features, which is faster than one loop for each.
    """
    for i in range(len(out)):
        out[i] = 0.0
    remainder = len(centre) % 4
    for j in range(remainder):
        x, a = points[j, start:], centre[j]
        for i in range(len(out)):
            out[i] += (x[i] - a) ** 2
    for j in range(remainder, len(centre), 4):
        w, x = points[j, start:], points[j + 1, start:]
        y, z = points[j + 2, start:], points[j + 3, start:]
        a, b, c, d = centre[j], centre[j + 1], centre[j + 2], centre[j + 3]
        for i in range(len(out)):
            out[i] += (w[i] - a) ** 2 + (x[i] - b) ** 2 + (y[i] - c) ** 2 + (z[i] - d) ** 2


@subroutine
def _add_weighted_sums(points: Floats, start: int, weights: Floats, out: Floats) -> None:
    """Add the weighted sum of the points from `start` to `out`, and their weight to `out[-1]`."""
    remainder = len(points) % 4
    for j in range(remainder):
        x, a = points[j, start:], 0.0
        for i in range(len(weights)):
            a += weights[i] * x[i]
        out[j] += a
    for j in range(remainder, len(points), 4):
        w, x = points[j, start:], points[j + 1, start:]
        y, z = points[j + 2, start:], points[j + 3, start:]
        a = b = c = d = 0.0
        for i in range(len(weights)):
            a += weights[i] * w[i]
            b += weights[i] * x[i]
            c += weights[i] * y[i]
            d += weights[i] * z[i]
        for offset, value in enumerate((a, b, c, d)):
            out[j + offset] += value
    total = 0.0
    for i in range(len(weights)):
        total += weights[i]
    out[-1] += total


@subroutine
def _update_tile(
    tile: Floats, size: int, m: float, memberships: Floats, start: int, work: Floats
) -> tuple[float, float]:
    """Update `memberships` from a `tile` of distances, and overwrite it with `memberships ** m`.

    With ``r = (nearest / d) ** (1 / (m - 1))``, that power is ``r * nearest / d / sum(r) ** m``.
    Returns the objective and the largest change of a membership.
    """
    n_clusters = len(tile)
    nearest, total, factor = work[-1, :size], work[-2, :size], work[-3, :size]
    for i in range(size):
        nearest[i], total[i] = np.inf, 0.0
    for k in range(n_clusters):
        d = tile[k]
        for i in range(size):
            nearest[i] = d[i] if d[i] < nearest[i] else nearest[i]
    for k in range(n_clusters):
        d, r = tile[k, :size], work[k]
        for i in range(size):
            d[i] = nearest[i] / d[i] if d[i] > nearest[i] else 1.0
        _compute_powers(d, 1.0 / (m - 1.0), r)
        for i in range(size):
            total[i] += r[i]
    objective = 0.0
    for i in range(size):
        nearest[i] *= total[i]
        total[i] = 1.0 / total[i]
    _compute_powers(total, m, factor)
    for i in range(size):
        objective += nearest[i] * factor[i]
    # Positive floats are ordered as their bits are, and an integer maximum vectorises.
    max_change = np.int64(0)
    for k in range(n_clusters):
        d, r, u = tile[k], work[k], memberships[k, start:]
        for i in range(size):
            membership = r[i] * total[i]
            bits = np.float64(abs(membership - u[i])).view(np.int64)
            max_change = bits if bits > max_change else max_change
            u[i] = membership
            d[i] *= r[i] * factor[i]
    return objective, np.int64(max_change).view(np.float64)


@kernel
def compute_squared_distances(points: Floats, centres: Floats) -> Floats:
    """Compute squared Euclidean distances to `centres` of shape (cluster, feature)."""
    out = np.empty((len(centres), points.shape[1]))
    for start in range(0, points.shape[1], _TILE_SIZE):
        for k in range(len(centres)):
            _fill_distances(points, start, centres[k], out[k, start : start + _TILE_SIZE])
    return out


@kernel
def compute_gaussian_kernel(log_values: Floats, out: Floats) -> None:
    """Write `exp(min(log_values, 0))` for 1-D arrays, with 0 for values under 2 ** MIN_LOG2."""
    for i in range(len(log_values)):
        out[i] = exp2(log_values[i] / LOG_2 if log_values[i] < 0.0 else 0.0)


@kernel
def find_nearest_clusters(distances: Floats) -> Ints:
    """Return the index of each point's nearest cluster; ties go to the first."""
    labels = np.empty(distances.shape[1], np.int64)
    for i in range(len(labels)):
        label, nearest = 0, np.inf
        for k in range(len(distances)):
            label = k if distances[k, i] < nearest else label
            nearest = min(nearest, distances[k, i])
        labels[i] = label
    return labels


@kernel
def update_memberships(distances: Floats, m: float, memberships: Floats) -> tuple[float, float]:
    """Update `memberships` in place, and overwrite `distances` with `memberships ** m`.

    Returns the objective and the largest change of a membership.
    """
    n_clusters, n = distances.shape
    tile, work = np.empty((n_clusters, _TILE_SIZE)), np.empty((n_clusters + 3, _TILE_SIZE))
    objective, max_change = 0.0, 0.0
    for start in range(0, n, _TILE_SIZE):
        size = min(_TILE_SIZE, n - start)
        for k in range(n_clusters):
            row = distances[k, start:]
            for i in range(size):
                tile[k, i] = row[i]
        tile_objective, tile_change = _update_tile(tile, size, m, memberships, start, work)
        objective, max_change = objective + tile_objective, max(max_change, tile_change)
        for k in range(n_clusters):
            row = distances[k, start:]
            for i in range(size):
                row[i] = tile[k, i]
    return objective, max_change


@kernel
def run_fused_update(
    points: Floats, first: int, stop: int, centres: Floats, m: float, memberships: Floats
) -> tuple[float, float, Floats]:
    """Fuse `compute_squared_distances` and `update_memberships` for the points `first:stop`.

    Also returns each cluster's weighted sum of the points, followed by its total weight.
    """
    n_clusters, n_features = centres.shape
    tile, work = np.empty((n_clusters, _TILE_SIZE)), np.empty((n_clusters + 3, _TILE_SIZE))
    sums = np.zeros((n_clusters, n_features + 1))
    objective, max_change = 0.0, 0.0
    for start in range(first, stop, _TILE_SIZE):
        size = min(_TILE_SIZE, stop - start)
        for k in range(n_clusters):
            _fill_distances(points, start, centres[k], tile[k, :size])
        tile_objective, tile_change = _update_tile(tile, size, m, memberships, start, work)
        objective, max_change = objective + tile_objective, max(max_change, tile_change)
        for k in range(n_clusters):
            _add_weighted_sums(points, start, tile[k, :size], sums[k])
    return objective, max_change, sums
