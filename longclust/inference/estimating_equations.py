"""The cluster means as solutions of estimating equations, for fixed memberships.

Each cluster's means solve sum(weight * membership * gradient) = 0 over subjects, so a contribution
to those sums changes the means linearly. Arrays have shape (cluster, subject, ...).
"""

from functools import partial
from typing import Any

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.models.finite_differences import compute_forward_differences, perturb_parameters
from longclust.models.gaussian.means import Means
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.outcome import DensityEvaluation

DIFFERENCE_STEP = 1e-6
MAX_COEFFICIENTS, MAX_INFORMATION_ENTRIES = 600, 10_000_000
MAX_COVARIANCE_PARAMETERS, MAX_COVARIANCE_CELLS = 60, 100  # a larger one is treated as known


class CellMeanEquations:
    """The means or medians of each cluster's observed cells, in the original units."""

    def __init__(self, block: Block, memberships: Floats, use_raw: bool, use_median: bool) -> None:
        self.use_raw, self.inverse_densities = use_raw, None
        values, weights = self.get_values(block), memberships * block.weights
        self.total_weights = weights @ ~np.isnan(values)
        self.total_weights[self.total_weights == 0] = np.inf
        self.centres = weights @ np.nan_to_num(values) / self.total_weights
        if use_median:  # a median's influence is sign(residual) / (2 * density)
            summaries = [_compute_median_and_tertiles(values[row > 0]) for row in weights]
            low, self.centres, high = np.stack(summaries, axis=1)
            self.inverse_densities = 3 * (high - low)[:, None]

    def get_values(self, block: Block) -> Floats:
        values = block.chunk.raw_values if self.use_raw else block.chunk.values
        return values.reshape(len(block), -1)

    def compute_gradients(self, block: Block) -> Floats:
        residuals = self.get_values(block) - self.centres[:, None]
        residuals[np.isnan(residuals)] = 0
        if self.inverse_densities is None:
            return residuals
        return np.sign(residuals) * (self.inverse_densities / 2)

    def compute_contributions(self, block: Block, memberships: Floats, gradients: Floats) -> Floats:
        """Each subject's contribution to the equations."""
        return memberships[..., None] * gradients

    def solve_mean_changes(self, contributions: Floats) -> Floats:
        """Shape (cluster, subject, time * variable)."""
        return contributions / self.total_weights[:, None]


def _compute_median_and_tertiles(values: Floats) -> Floats:
    """Each column's quantiles at 1/3, 1/2 and 2/3, or 0 if it has no value."""
    if not len(values):
        return np.zeros((3, values.shape[1]))
    values = np.where(np.isnan(values).all(axis=0), 0, values)
    return np.nanquantile(values, [1 / 3, 1 / 2, 2 / 3], axis=0)


class GLSEquations:
    """Generalized least squares, in which observed visits inform the means at missing ones.

    Coefficients are ordered by (term, variable). The first `n_specific` are cluster-specific, and
    the others are shared by all clusters.
    """

    def __init__(self, outcome: NormalOutcome, block: Block, memberships: Floats, times: Floats):
        layout, means, weights = outcome.layout, outcome.means, memberships * block.weights
        self.outcome = outcome
        self.n_specific = means.n_specific_terms * len(layout.modelled_indices)
        basis = means.basis.evaluate(layout.normalize_times(times))
        if layout.null_space.size and layout.has_irregular_times:  # the level is not estimated
            basis = basis - basis.mean(axis=0)
        self.mean_jacobian = np.kron(basis, layout.loadings * layout.scale[:, None]).T
        if not layout.has_irregular_times:
            self.mean_jacobian *= np.isnan(layout.constant_values).ravel()

        information = compute_mean_information(outcome, block, weights, len(means.basis.knots))
        specific, shared = slice(self.n_specific), slice(self.n_specific, None)
        self.specific_inverses = _invert_with_ridge(information[:, specific, specific])
        self.coupling = self.specific_inverses @ information[:, specific, shared]
        schur = information[:, shared, shared] - information[:, shared, specific] @ self.coupling
        self.shared_inverse = _invert_with_ridge(schur.sum(axis=0))

        # When dropout depends on earlier values, the means depend on the covariance.
        perturbed = _perturb_covariance(outcome, block) if block.has_gaps else []
        self.depends_on_covariance = bool(perturbed)
        if perturbed:
            gradients = self.compute_gradients(block)
            base_sum = weights[:, None] @ gradients
            sums = (weights[:, None] @ _compute_gls_gradients(x, block) for x in perturbed)
            slopes = compute_forward_differences(base_sum, sums, DIFFERENCE_STEP)
            self.covariance_jacobian = slopes[:, 0].swapaxes(1, 2)
            contributions = memberships[..., None] * gradients
            scores = self._compute_covariance_scores(block, memberships, contributions)
            self.inverse_score_covariance = _invert_with_ridge(scores.T * block.weights @ scores)

    @staticmethod
    def is_tractable(outcome: NormalOutcome, block: Block) -> bool:
        size = outcome.means.coefficients[..., 0].size
        if outcome.layout.has_irregular_times:
            return True
        max_patterns = MAX_INFORMATION_ENTRIES // size**2
        return size <= MAX_COEFFICIENTS and len(_find_missing_patterns(block)[0]) <= max_patterns

    def compute_gradients(self, block: Block) -> Floats:
        return _compute_gls_gradients(self.outcome, block)

    def compute_contributions(self, block: Block, memberships: Floats, gradients: Floats) -> Floats:
        contributions = memberships[..., None] * gradients
        if self.depends_on_covariance:
            scores = self._compute_covariance_scores(block, memberships, contributions)
            contributions += scores @ self.inverse_score_covariance @ self.covariance_jacobian
        return contributions

    def solve_mean_changes(self, contributions: Floats) -> Floats:
        return self._solve_coefficients(contributions) @ self.mean_jacobian

    def _solve_coefficients(self, contributions: Floats) -> Floats:
        specific, shared = np.split(contributions, [self.n_specific], axis=-1)
        if not shared.size:
            return specific @ self.specific_inverses
        shared_change = (shared - specific @ self.coupling).sum(axis=0) @ self.shared_inverse
        change = specific @ self.specific_inverses - shared_change @ self.coupling.swapaxes(1, 2)
        return np.concatenate([change, np.broadcast_to(shared_change, shared.shape)], axis=2)

    def _compute_covariance_scores(
        self, block: Block, memberships: Floats, contributions: Floats
    ) -> Floats:
        """Scores of shape (subject, covariance parameter), with the means profiled out."""
        scores = np.einsum("ji,jia->ia", memberships, compute_density_jacobian(self.outcome, block))
        coefficient_jacobian = self._solve_coefficients(self.covariance_jacobian).swapaxes(1, 2)
        return scores + (contributions @ coefficient_jacobian).sum(axis=0)


def evaluate_cached(outcome: NormalOutcome, block: Block) -> DensityEvaluation:
    return block.get_or_compute(outcome, lambda: outcome.evaluate_densities(block))


def compute_density_jacobian(outcome: NormalOutcome, block: Block) -> Floats:
    """Log-density derivatives of shape (cluster, subject, covariance parameter); 0 at a bound."""
    outcomes = [outcome, *_perturb_covariance(outcome, block)]
    log_densities, *perturbed = (evaluate_cached(x, block).log_densities for x in outcomes)
    jacobian = compute_forward_differences(log_densities, perturbed, DIFFERENCE_STEP)
    return np.where(np.isfinite(jacobian).all(axis=(0, 1)), jacobian, 0)


def compute_mean_information(
    outcome: NormalOutcome, block: Block, weights: Floats, n_terms: int
) -> Floats:
    """The information on each mean's first `n_terms`: (cluster, coefficient, coefficient)."""
    means, covariance, layout = outcome.means, outcome.covariance, outcome.layout
    n_variables = len(means.coefficients)
    size = n_terms * n_variables
    uses_patterns = block.has_gaps and GLSEquations.is_tractable(outcome, block)
    if not (layout.has_irregular_times or uses_patterns):
        basis = means.basis.evaluate(layout.grid.times)[:, :n_terms]
        time_factor = basis.T @ covariance.time_precision @ basis
        per_subject = np.einsum("cab,cvw->avbw", time_factor, covariance.variable_precision)
        subject_counts = weights @ block.free_cell_counts / layout.n_free_cells
        return subject_counts[:, None, None] * per_subject.reshape(size, size)
    # The gradient is linear in the mean, so a unit step in each coefficient gives its exact slope.
    steps = np.eye(means.coefficients[..., 0].size, size + 1, 1).reshape(-1, n_variables, size + 1)
    unit_means = Means(means.basis, steps.swapaxes(0, 1).copy(), n_terms, (0,) * (size + 1))
    representatives, pattern_indices = _find_missing_patterns(block)
    pattern_weights = np.array([np.bincount(pattern_indices, row) for row in weights])
    total = np.zeros((len(weights), size**2))
    batch_size = max(MAX_INFORMATION_ENTRIES // 10 // size**2, 1)
    for start in range(0, len(representatives), batch_size):
        rows, batch = representatives[start : start + batch_size], block
        if len(rows) < len(block):
            key = "patterns", start, batch_size
            batch = block.get_or_compute(key, partial(block.take_rows, rows))
        subjects = outcome.prepare_block(batch)
        distances: Any = subjects.compute_distances(unit_means, covariance)
        gradients = subjects.compute_gradients(unit_means, covariance, distances)[:, :, :n_terms]
        gradients = gradients.swapaxes(1, 2).reshape(len(rows), size, size + 1)
        per_pattern = (gradients[..., :1] - gradients[..., 1:]).reshape(len(rows), -1)
        total += pattern_weights[:, start : start + batch_size] @ per_pattern
    return total.reshape(-1, size, size)


def _perturb_covariance(outcome: NormalOutcome, block: Block) -> list[NormalOutcome]:
    """One copy of `outcome` per parameter other than the means', with a small step in it."""
    vector, start = outcome.parameter_vector, outcome.means.n_parameters
    has_many_cells = outcome.layout.n_free_cells > MAX_COVARIANCE_CELLS
    has_many_parameters = len(vector) - start > MAX_COVARIANCE_PARAMETERS
    if has_many_cells or has_many_parameters or not outcome.free_parameters.covariance:
        return []
    outcomes = map(outcome.with_vector, perturb_parameters(vector, DIFFERENCE_STEP, start))
    return block.get_or_compute((outcome, "perturbed"), lambda: list(outcomes))


def _find_missing_patterns(block: Block) -> tuple[Ints, Ints]:
    """The first subject with each missingness pattern, and each subject's pattern index."""

    def build_indices() -> tuple[Ints, Ints]:
        if block.layout.has_irregular_times:
            return np.arange(len(block)), np.arange(len(block))
        masks = np.packbits(np.isnan(block.standardized_values).reshape(len(block), -1), axis=1)
        keys = np.ascontiguousarray(masks).view(f"V{masks.shape[1]}").ravel()
        _, rows, pattern_indices = np.unique(keys, return_index=True, return_inverse=True)
        return np.sort(rows), rows.argsort().argsort()[pattern_indices]

    return block.get_or_compute("patterns", build_indices)


def _compute_gls_gradients(outcome: NormalOutcome, block: Block) -> Floats:
    distances = evaluate_cached(outcome, block).intermediates.distances
    prepared = outcome.prepare_block(block)
    gradients = prepared.compute_gradients(outcome.means, outcome.covariance, distances)
    return np.nan_to_num(gradients.transpose(3, 0, 2, 1).reshape(outcome.k, len(block), -1))


def _invert_with_ridge(matrices: Floats) -> Floats:
    """Invert information matrices that may be singular, as under a constraint."""
    diagonals = matrices.diagonal(axis1=-2, axis2=-1)
    ridge = 1e-9 * diagonals + 1e-11 * diagonals.max(initial=1e-100)
    return np.linalg.inv(matrices + ridge[..., None] * np.eye(matrices.shape[-1]))
