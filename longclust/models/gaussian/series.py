"""Series at irregular visit times, in the batched format of the Kalman filter."""

from typing import NamedTuple

import numpy as np

from longclust._kernels.gaussian.irregular_times import (
    Batches,
    MissingCells,
    StateSpaceModel,
    compute_inner_products,
)
from longclust._kernels.gaussian.structures import (
    MATERN,
    TREND,
    compute_legendre_basis,
    decompose_covariance,
)
from longclust._kernels.runtime import Floats, Ints
from longclust.data.basis import Basis
from longclust.data.blocks import Block
from longclust.models.gaussian.covariance import Correlation

MAX_LANES = 64  # subjects in a batch
MAX_DECAY_EXPONENT = 60.0  # keeps exp(-x) from becoming subnormal, which is slow


class InnerProducts(NamedTuple):
    """Inner products of columns and missing-cell indicators, under a correlation's inverse."""

    gram: Floats  # (subject, column, column)
    missing_by_column: Floats  # (missing cell, column)
    missing_pairs: Floats  # by pair of a subject's missing cells
    log_dets: Floats
    precision_traces: Floats  # by subject


class BatchedSeries:
    def __init__(self, block: Block, basis: Basis, covariates: Floats | None = None) -> None:
        cells = block.identified_values.swapaxes(1, 2)[block.is_visit_observed]
        self.visit_counts = block.is_visit_observed.sum(axis=1)
        subjects, visits = _enumerate_ragged(self.visit_counts)
        self.visit_spacing = block.layout.visit_spacing
        self.is_centred = bool(block.layout.null_space.size)  # each subject's mean is constrained
        self.basis_constant = basis.values[0, 0]

        cell_rows, variables = np.nonzero(np.isnan(cells))
        self.missing_subjects = subjects[cell_rows]
        counts = np.bincount(self.missing_subjects, minlength=len(block))
        offsets, pair_offsets = _compute_offsets(counts), _compute_offsets(counts**2)
        variables = variables.copy()  # contiguous, for the kernels
        self.missing_cells = MissingCells(offsets, visits[cell_rows], variables, pair_offsets)
        # The two missing cells of each entry in a subject's (missing, missing) matrix.
        self.pair_rows, pair_positions = _enumerate_ragged(counts[self.missing_subjects])
        self.pair_subjects = self.missing_subjects[self.pair_rows]
        self.pair_columns = offsets[self.pair_subjects] + pair_positions
        self.pair_variables = variables[self.pair_rows], variables[self.pair_columns]

        # Subjects with similar visit counts share a batch, which minimizes padding.
        order = np.argsort(-self.visit_counts, kind="stable")
        n_lanes = MAX_LANES if len(block) > MAX_LANES // 2 else MAX_LANES // 2
        batch_offsets = _compute_offsets(self.visit_counts[order[::n_lanes]])
        batch_indices, lanes = divmod(order.argsort(), n_lanes)
        rows, lanes = batch_offsets[batch_indices[subjects]] + visits, lanes[subjects]
        by_visit = np.hstack([basis.evaluate(block.normalized_times), np.nan_to_num(cells)])
        if covariates is not None:
            by_visit = np.hstack([by_visit, covariates[block.is_visit_observed]])
        columns = np.zeros((batch_offsets[-1], by_visit.shape[1], n_lanes))
        columns[rows, :, lanes] = by_visit
        lane_subjects = np.append(order, np.full(-len(order) % n_lanes, -1)).reshape(-1, n_lanes)
        self.batches = Batches(batch_offsets, lane_subjects, columns)
        self.times, self.intervals, self.visit_mask = np.zeros((3, batch_offsets[-1], n_lanes))
        self.times[rows, lanes], self.visit_mask[rows, lanes] = block.normalized_times, 1.0
        self.intervals[rows, lanes] = np.diff(block.normalized_times, prepend=0) * (visits > 0)
        self._legendre_cache: dict[int, Floats] = {}

    def compute_products(self, correlation: Correlation) -> InnerProducts:
        model = self._build_state_space_model(correlation)
        products = InnerProducts(*compute_inner_products(self.batches, self.missing_cells, model))
        return self._project_out_intercept(products) if self.is_centred else products

    def _build_state_space_model(self, correlation: Correlation) -> StateSpaceModel:
        structure, theta, times = correlation.encoded_structure, correlation.theta, self.times
        coefficients, variances, serial_variance, noise = decompose_covariance(structure, theta)
        if (n_terms := structure.n_terms) not in self._legendre_cache:
            self._legendre_cache[n_terms] = compute_legendre_basis(times.ravel(), n_terms)
        loadings = np.dot(coefficients, self._legendre_cache[n_terms])
        loadings = loadings.reshape(structure.rank, *times.shape)
        order, inverse_sds = 0, self.visit_mask
        steps = decays = times  # placeholders, unused if `order` is 0
        if serial_variance:
            order = 2 if structure.code == MATERN else 1
            variances = np.append(variances, serial_variance)
            rate = -np.log(theta[0]) / self.visit_spacing
            steps = np.minimum(self.intervals * rate, MAX_DECAY_EXPONENT)
            decays = np.exp(-steps)
        if structure.variance_code == TREND:
            inverse_sds = np.exp(theta[-1] * (0.5 - times)) * self.visit_mask
        return StateSpaceModel(order, variances, noise, loadings, steps, decays, inverse_sds)

    def _project_out_intercept(self, products: InnerProducts) -> InnerProducts:
        """Project the first column, which is constant, out of the others."""
        gram, missing_by_column, missing_pairs, log_dets, precision_traces = products
        has_visits = self.visit_counts > 0
        sq_norms = np.where(has_visits, gram[:, 0, 0], 1)
        column_coefs = gram[:, 0] / sq_norms[:, None]
        missing_coefs = missing_by_column[:, 0] / sq_norms[self.missing_subjects]
        projected = gram - column_coefs[:, :, None] * gram[:, :1]
        projected[:, :, 0] = 0  # rounding errors would make the unidentified intercept diverge
        euclidean_sq_norms = np.where(has_visits, self.visit_counts * self.basis_constant**2, 1)
        return InnerProducts(
            projected,
            missing_by_column - missing_by_column[:, :1] * column_coefs[self.missing_subjects],
            missing_pairs - missing_by_column[self.pair_rows, 0] * missing_coefs[self.pair_columns],
            log_dets + np.log(sq_norms / euclidean_sq_norms),
            precision_traces,
        )


def _compute_offsets(counts: Ints) -> Ints:
    return np.append(0, counts.cumsum())


def _enumerate_ragged(row_lengths: Ints) -> tuple[Ints, Ints]:
    """Return the row and column index of each element of a flattened ragged array."""
    rows = np.repeat(np.arange(len(row_lengths)), row_lengths)
    return rows, np.arange(len(rows)) - _compute_offsets(row_lengths)[rows]
