"""K-means on points stored as columns, so that the inner loops vectorise over points.

A missing cell is NaN. A distance then sums over the cells observed in both point and centre, times
the ratio of all cells to those cells (Gower's correction), and is infinite if there are none.
"""

from typing import NamedTuple

import numpy as np

from longclust._kernels.runtime import Floats, Ints, kernel, subroutine

TILE_SIZE = 256
UNROLL = 4
MIN_WEIGHT_SUM = 1e-7  # a smaller sum of weights is rounding error


class Points(NamedTuple):
    columns: Floats  # (cell, point)
    weights: Floats
    has_missing: bool  # whether the points or the centres may hold NaN
    power: float  # distances are sums of |difference| ** power


@subroutine
def _fill_distances(
    points: Points, start: int, size: int, centres: Floats, j: int, work: Floats
) -> None:
    """Write the distances of `size` points from index `start` to centres `j` and `j + 1`.

    They go to the first two of the three tiles of `work`; the second is undefined if `j` is the
    last centre. Pairing the centres halves the loads of the points.
    """
    columns, n_cells, first = points.columns, centres.shape[1], np.uint64(start)
    if not points.has_missing and points.power == 2:
        next_j = min(j + 1, len(centres) - 1)
        for i in range(2 * TILE_SIZE):
            work[i] = 0.0
        for d in range(0, n_cells - UNROLL + 1, UNROLL):
            u, v = centres[j, d:], centres[next_j, d:]
            a, b = (u[0], u[1], u[2], u[3]), (v[0], v[1], v[2], v[3])
            for i in range(size):
                total, next_total = work[i], work[TILE_SIZE + i]
                for step in range(UNROLL):  # a loop of fixed length is unrolled
                    x = columns[np.uint64(d + step), first + np.uint64(i)]
                    total += (x - a[step]) * (x - a[step])
                    next_total += (x - b[step]) * (x - b[step])
                work[i], work[TILE_SIZE + i] = total, next_total
        for d in range(n_cells - n_cells % UNROLL, n_cells):
            c, next_c = centres[j, d], centres[next_j, d]
            for i in range(size):
                x = columns[np.uint64(d), first + np.uint64(i)]
                work[i] += (x - c) * (x - c)
                work[TILE_SIZE + i] += (x - next_c) * (x - next_c)
        return
    for offset in range(min(2, len(centres) - j)):
        out, n_shared = work[offset * TILE_SIZE :], work[2 * TILE_SIZE :]
        for i in range(size):
            out[i] = n_shared[i] = 0.0
        for d in range(n_cells):
            row, c = columns[d, start : start + size], centres[j + offset, d]
            if points.power == 2:
                for i in range(size):
                    term = (row[i] - c) * (row[i] - c)
                    out[i] += term if term == term else 0.0
                    n_shared[i] += 1.0 if term == term else 0.0
            else:
                for i in range(size):
                    term = abs(row[i] - c)
                    if term == term:
                        out[i] += term if points.power == 1 else term**points.power
                        n_shared[i] += 1.0
        for i in range(size):
            out[i] = out[i] * n_cells / n_shared[i] if n_shared[i] > 0 else np.inf


@kernel
def compute_centre_distances(points: Points, centres: Floats) -> Floats:
    """Compute distances of shape (centre, point)."""
    n = len(points.weights)
    out, work = np.empty((len(centres), n)), np.empty(3 * TILE_SIZE)
    for start in range(0, n, TILE_SIZE):
        size = min(TILE_SIZE, n - start)
        for j in range(len(centres)):
            if j % 2 == 0:
                _fill_distances(points, start, size, centres, j, work)
            for i in range(size):
                out[j, np.uint64(start + i)] = work[np.uint64(j % 2 * TILE_SIZE + i)]
    return out


@subroutine
def _assign_points(
    points: Points,
    centres: Floats,
    labels: Ints,
    nearest: Floats,
    sums: Floats,
    counts: Floats,
    work: Floats,
    new_labels: Ints,
) -> tuple[int, float]:
    """Assign points to their nearest centres, updating the clusters' `sums` and `counts`.

    Returns the number of labels that changed, and the inertia.
    """
    columns, weights = points.columns, points.weights
    k, n_cells = centres.shape
    n_moved, inertia = 0, 0.0
    for start in range(0, len(labels), TILE_SIZE):
        best, tile_labels = nearest[start : start + TILE_SIZE], labels[start : start + TILE_SIZE]
        size, tile_weights = len(best), weights[start : start + TILE_SIZE]
        for i in range(size):
            best[i], new_labels[i] = np.inf, -1
        for j in range(k):
            if j % 2 == 0:
                _fill_distances(points, start, size, centres, j, work)
            for i in range(size):
                distance, minimum = work[np.uint64(j % 2 * TILE_SIZE + i)], best[i]
                new_labels[i] = j if distance < minimum else new_labels[i]
                best[i] = distance if distance < minimum else minimum
        for i in range(size):
            inertia += tile_weights[i] * best[i] if new_labels[i] >= 0 else 0.0
        for i in range(size):
            old, new, w = tile_labels[i], new_labels[i], tile_weights[i]
            if old == new:
                continue
            n_moved += 1
            tile_labels[i] = new
            if old < 0 and not points.has_missing:  # fast path for the first iteration
                counts[np.uint64(new), 0] += w
                for d in range(len(columns)):
                    sums[np.uint64(new), d] += w * columns[d, np.uint64(start + i)]
                continue
            for d in range(len(columns)):
                x = columns[d, start + i]
                if x == x and old >= 0:
                    sums[old, d] -= w * x
                    counts[old, d] -= w
                if x == x and new >= 0:
                    sums[new, d] += w * x
                    counts[new, d] += w
    for j in range(0 if points.has_missing else k):  # the fast path counts only the first cell
        for d in range(n_cells):
            counts[j, d] = counts[j, 0]
    return n_moved, inertia


@subroutine
def _update_centres(
    points: Points, centres: Floats, nearest: Floats, sums: Floats, counts: Floats
) -> None:
    """Set `centres` to the cluster means. An empty cluster is relocated to the farthest point."""
    for j in range(len(centres)):
        is_empty = True
        for d in range(centres.shape[1]):
            centres[j, d] = sums[j, d] / counts[j, d] if counts[j, d] > MIN_WEIGHT_SUM else np.nan
            is_empty = is_empty and counts[j, d] <= MIN_WEIGHT_SUM
        if is_empty:
            farthest = 0
            for i in range(len(nearest)):
                if nearest[i] < np.inf and (
                    nearest[i] > nearest[farthest] or nearest[farthest] == np.inf
                ):
                    farthest = i
            nearest[farthest] = 0.0
            for d in range(centres.shape[1]):
                centres[j, d] = points.columns[d, farthest]


@kernel
def iterate_lloyd(
    points: Points, centres: Floats, max_iter: int, tol: float
) -> tuple[Ints, Floats, Ints, Floats]:
    """Run Lloyd's algorithm from `centres` of shape (start, cluster, cell), updated in place.

    Returns, by start: labels, inertia, the number of iterations, and the sums and counts of the
    clusters' cells. A run ends on an assignment step, so the labels match the final centres.
    """
    n_starts, k, n_cells = centres.shape
    n = len(points.weights)
    labels, n_iter = np.empty((n_starts, n), np.int64), np.empty(n_starts, np.int64)
    inertia, totals, nearest = np.empty(n_starts), np.zeros((n_starts, 2 * k, n_cells)), np.empty(n)
    work, new_labels = np.empty(3 * TILE_SIZE), np.empty(TILE_SIZE, np.int64)
    for s in range(n_starts):
        for i in range(n):
            labels[s, i] = -1
        sums, counts, previous, n_iter[s] = totals[s, :k], totals[s, k:], np.inf, 0
        while True:
            n_moved, inertia[s] = _assign_points(
                points, centres[s], labels[s], nearest, sums, counts, work, new_labels
            )
            if (
                n_moved == 0
                or n_iter[s] == max_iter
                or abs(previous - inertia[s]) < tol * inertia[s]
            ):
                break
            _update_centres(points, centres[s], nearest, sums, counts)
            n_iter[s], previous = n_iter[s] + 1, inertia[s]
    return labels, inertia, n_iter, totals


@kernel
def seed_centres(points: Points, draws: Floats) -> Floats:
    """Choose greedy k-means++ centres, from uniform `draws` of shape (start, centre, trial)."""
    n_starts, k, n_trials = draws.shape
    n_cells, n = points.columns.shape
    weights = points.weights
    centres, candidates = np.empty((n_starts, k, n_cells)), np.empty((n_trials, n_cells))
    nearest, cumulative = np.empty(n), np.empty(n)
    for s in range(n_starts):
        for j in range(k):
            total = 0.0
            for i in range(n):
                total += weights[i] * (1.0 if j == 0 else nearest[i] if nearest[i] < np.inf else 0)
                cumulative[i] = total
            for trial in range(n_trials):
                low, high = 0, n - 1
                while low < high:
                    middle = (low + high) // 2
                    if cumulative[middle] <= draws[s, j, trial] * total:
                        low = middle + 1
                    else:
                        high = middle
                for d in range(n_cells):
                    candidates[trial, d] = points.columns[d, low]
            distances = compute_centre_distances(points, candidates[: n_trials if j else 1])
            best_trial, min_potential = 0, np.inf
            for trial in range(len(distances) if j else 0):
                row, potential = distances[trial], 0.0
                for i in range(n):
                    row[i] = row[i] if row[i] < nearest[i] else nearest[i]
                    potential += weights[i] * row[i] if row[i] < np.inf else 0.0
                if potential < min_potential:
                    best_trial, min_potential = trial, potential
            for i in range(n):
                nearest[i] = distances[best_trial, i]
            for d in range(n_cells):
                centres[s, j, d] = candidates[best_trial, d]
    return centres


@kernel
def apply_hartigan_transfers(points: Points, labels: Ints, centres: Floats) -> None:
    """Move single points between clusters while the inertia decreases (Hartigan's method).

    `points` must be complete and of weight 1. A move also shifts both centres, so it can improve on
    a fixed point of Lloyd's algorithm.
    """
    k, n_cells = centres.shape
    columns = points.columns
    sizes = np.zeros(len(centres))
    for label in labels:
        sizes[label] += 1
    has_moved = True
    while has_moved:
        has_moved, distances = False, compute_centre_distances(points, centres)
        for i in range(len(labels)):
            old = labels[i]
            for new in range(k if sizes[old] > 1 else 0):
                removal, insertion = sizes[old] / (sizes[old] - 1), sizes[new] / (sizes[new] + 1)
                if new == old or insertion * distances[new, i] >= removal * distances[old, i]:
                    continue
                gain = 0.0  # recomputed, since the centres may have moved
                for d in range(n_cells):
                    gain += removal * (columns[d, i] - centres[old, d]) ** 2 * (1 - 1e-9)
                    gain -= insertion * (columns[d, i] - centres[new, d]) ** 2
                if gain > 0:
                    sizes[old], sizes[new] = sizes[old] - 1, sizes[new] + 1
                    for d in range(n_cells):
                        centres[old, d] -= (columns[d, i] - centres[old, d]) / sizes[old]
                        centres[new, d] += (columns[d, i] - centres[new, d]) / sizes[new]
                    labels[i], has_moved = new, True
                    break
