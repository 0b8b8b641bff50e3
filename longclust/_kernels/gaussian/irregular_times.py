"""Kalman filter for subjects with irregular visit times, linear in the number of visits.

The state holds the random effects and the serial process. The filter whitens the columns of the
mean basis, each variable, and an indicator of each missing cell. The model needs only the inner
products of those columns.

Subjects are filtered in batches, one in each SIMD lane, so that the inner loops vectorise. A row
holds one visit of each subject in a batch, or padding after a subject's last visit.
"""

from typing import NamedTuple

import numpy as np

from longclust._kernels.linalg import invert
from longclust._kernels.runtime import Floats, Ints, kernel, subroutine


class Batches(NamedTuple):
    offsets: Ints  # offsets of each batch's rows
    subjects: Ints  # (batch, lane), -1 in an unused lane
    columns: Floats  # (row, column, lane): the basis, then the variables with 0 where missing


class MissingCells(NamedTuple):
    """The missing cells at attended visits."""

    offsets: Ints  # offsets of each subject's missing cells
    visits: Ints  # indices among the subject's visits
    variables: Ints
    pair_offsets: Ints  # offsets of each subject's flattened (missing, missing) matrix


class StateSpaceModel(NamedTuple):
    """A covariance in state-space form: random effects, then `order` serial state elements."""

    order: int  # 0 for no serial process, 1 for exponential, 2 for Matern (level and slope)
    variances: Floats  # of the random effects and of the serial process
    noise: float
    loadings: Floats  # (effect, row, lane)
    steps: Floats  # (row, lane): the time since the last visit, in ranges of the serial process
    decays: Floats  # exp(-steps)
    inverse_sds: Floats  # 1 over the relative standard deviation, and 0 in the padding


@subroutine
def _apply_transition(
    matrix: Floats, offset: int, order: int, steps: Floats, decays: Floats
) -> None:
    """Propagate the serial process, in the rows of `matrix` from `offset`, to the next visit."""
    for c in range(matrix.shape[1]):
        if order == 1:
            for i in range(len(steps)):
                matrix[offset, c, i] *= decays[i]
        else:
            for i in range(len(steps)):
                level, slope = matrix[offset, c, i], matrix[offset + 1, c, i]
                matrix[offset, c, i] = decays[i] * (level + steps[i] * (level + slope))
                matrix[offset + 1, c, i] = decays[i] * (slope - steps[i] * (level + slope))


@subroutine
def _transpose_in_place(matrix: Floats) -> None:
    for r in range(len(matrix)):
        for s in range(r):
            for i in range(matrix.shape[2]):
                matrix[r, s, i], matrix[s, r, i] = matrix[s, r, i], matrix[r, s, i]


@subroutine
def _add_outer_product(left: Floats, right: Floats, out: Floats) -> None:
    for r in range(len(left)):
        for c in range(len(right)):
            for i in range(out.shape[2]):
                out[r, c, i] += left[r, i] * right[c, i]


@subroutine
def _subtract_prediction(loadings: Floats, state: Floats, out: Floats) -> None:
    for r in range(len(loadings)):
        for c in range(len(out)):
            for i in range(out.shape[1]):
                out[c, i] -= loadings[r, i] * state[r, c, i]


@subroutine
def _scale_lanes(factors: Floats, out: Floats) -> None:
    for c in range(len(out)):
        for i in range(len(factors)):
            out[c, i] *= factors[i]


@subroutine
def _whiten_batch(
    whitened: Floats, process: StateSpaceModel, first_row: int
) -> tuple[Floats, Floats]:
    """Overwrite `whitened`, of shape (visit, column, lane), with standardised innovations.

    Returns each lane's log-determinant and the sum of its one-step prediction precisions.
    """
    order, variances, noise, effects, steps, decays, inverse_sds = process
    n_visits, width, n_lanes = whitened.shape
    rank = len(effects)
    state = np.zeros((rank + order, width, n_lanes))
    explained = np.zeros((rank + order, rank + order, n_lanes))  # the reduction in state covariance
    gains, loadings = np.empty((rank + order, n_lanes)), np.ones((len(variances), n_lanes))
    scales, product = np.empty(n_lanes), np.ones(n_lanes)
    log_dets, precisions = np.zeros(n_lanes), np.zeros(n_lanes)
    for t in range(n_visits):
        row, innovations = first_row + t, whitened[t]
        if order:
            _apply_transition(state, rank, order, steps[row], decays[row])
            _apply_transition(explained, rank, order, steps[row], decays[row])
            _transpose_in_place(explained)
            _apply_transition(explained, rank, order, steps[row], decays[row])
        for r in range(rank + order):
            for i in range(n_lanes):
                if r < rank:
                    loadings[r, i] = effects[r, row, i]
                gains[r, i] = variances[r] * loadings[r, i] if r < len(loadings) else 0.0
        _subtract_prediction(loadings, explained, gains)
        scales[:] = noise
        for r in range(len(loadings)):
            for i in range(n_lanes):
                scales[i] += loadings[r, i] * gains[r, i]
        for i in range(n_lanes):
            inverse_sd = inverse_sds[row, i]
            scales[i] = scale = 1 / np.sqrt(scales[i]) if inverse_sd else 0.0
            precisions[i] += (scale * inverse_sd) ** 2
            product[i] *= scale * inverse_sd if inverse_sd else 1.0
        if t % 16 == 15 or t == n_visits - 1:  # before the product can overflow
            for i in range(n_lanes):
                log_dets[i], product[i] = log_dets[i] - 2 * np.log(product[i]), 1.0
        _scale_lanes(inverse_sds[row], innovations)
        _subtract_prediction(loadings, state, innovations)
        _scale_lanes(scales, innovations)
        _scale_lanes(scales, gains)
        _add_outer_product(gains, innovations, state)
        _add_outer_product(gains, gains, explained)
    return log_dets, precisions


@subroutine
def _add_gram(whitened: Floats, out: Floats) -> None:
    """Add the lower triangle of the Gram matrix of the first `len(out)` columns to `out`."""
    for t in range(0, len(whitened), 2):
        u, has_second = min(t + 1, len(whitened) - 1), t + 1 < len(whitened)
        for c in range(len(out)):
            for d in range(c + 1):
                for i in range(out.shape[2]):
                    second = has_second * whitened[u, c, i] * whitened[u, d, i]
                    out[c, d, i] += whitened[t, c, i] * whitened[t, d, i] + second


@kernel
def compute_inner_products(
    batches: Batches, missing: MissingCells, process: StateSpaceModel
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Return precision-weighted products: column by column, missing by column, missing by missing.

    Also returns each subject's log-determinant and the sum of its one-step prediction precisions.
    """
    n = len(missing.offsets) - 1
    _, width, n_lanes = batches.columns.shape
    gram, log_dets, precisions = np.empty((n, width, width)), np.empty(n), np.empty(n)
    cross, missing_gram = np.empty((len(missing.visits), width)), np.empty(missing.pair_offsets[-1])
    for b, subjects in enumerate(batches.subjects):
        first_row = batches.offsets[b]
        n_visits = batches.offsets[b + 1] - batches.offsets[b]
        max_missing = 0
        for subject in subjects:
            max_missing = max(max_missing, missing.offsets[subject + 1] - missing.offsets[subject])
        whitened = np.zeros((n_visits, width + max_missing, n_lanes))
        products = np.zeros((width, width, n_lanes))
        for t in range(n_visits):
            for c in range(width):
                for i in range(n_lanes):
                    whitened[t, c, i] = batches.columns[first_row + t, c, i]
        for i, subject in enumerate(subjects):
            for a in range(missing.offsets[subject + 1] - missing.offsets[subject]):
                whitened[missing.visits[missing.offsets[subject] + a], width + a, i] = 1.0
        lane_sums = _whiten_batch(whitened, process, first_row)
        _add_gram(whitened, products)
        for i, subject in enumerate(subjects):
            if subject < 0:
                break
            log_dets[subject], precisions[subject] = lane_sums[0][i], lane_sums[1][i]
            for c in range(width):
                for d in range(c + 1):
                    gram[subject, c, d] = gram[subject, d, c] = products[c, d, i]
            if missing.offsets[subject + 1] > missing.offsets[subject]:
                subject_cross = cross[missing.offsets[subject] : missing.offsets[subject + 1]]
                _fill_missing_products(
                    whitened, i, subject_cross, missing_gram[missing.pair_offsets[subject] :]
                )
    return gram, cross, missing_gram, log_dets, precisions


@subroutine
def _fill_missing_products(
    whitened: Floats, lane: int, cross: Floats, missing_gram: Floats
) -> None:
    m, width = cross.shape
    columns = np.empty((len(whitened), width + m))
    for t in range(len(whitened)):
        for c in range(width + m):
            columns[t, c] = whitened[t, c, lane]
    gram = np.dot(columns.T, columns)
    for a in range(m):
        for c in range(width):
            cross[a, c] = gram[width + a, c]
        for b in range(m):
            missing_gram[a * m + b] = gram[width + a, width + b]


@kernel
def marginalize_missing(
    missing: MissingCells,
    precision: Floats,
    gradients: Floats,
    sq_distances: Floats,
    log_dets: Floats,
) -> tuple[Floats, Floats]:
    """Marginalise the missing cells out of `sq_distances` and `log_dets`, in place.

    Returns their conditional expectations by (missing cell, mean) and conditional covariances.
    """
    imputed, covariances = np.zeros(gradients.shape), precision.copy()
    for i in range(len(log_dets)):
        offset, m = missing.offsets[i], missing.offsets[i + 1] - missing.offsets[i]
        if m:
            block = covariances[missing.pair_offsets[i] : missing.pair_offsets[i + 1]]
            log_dets[i] += invert(block.reshape((m, m)))
            for a in range(m):
                for j in range(len(sq_distances)):
                    for b in range(m):
                        imputed[offset + a, j] -= block[a * m + b] * gradients[offset + b, j]
                    sq_distances[j, i] += imputed[offset + a, j] * gradients[offset + a, j]
    return imputed, covariances
