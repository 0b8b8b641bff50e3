"""Distances and sufficient statistics of a Gaussian outcome on a common grid of visits."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from longclust._kernels.gaussian import grid as kernels
from longclust._kernels.gaussian.covariance import (
    MIN_VARIANCE_FRACTION,
    TimeGrid,
    run_fisher_scoring,
)
from longclust._kernels.gaussian.structures import MAX_CORRELATION
from longclust._kernels.runtime import Floats, Ints
from longclust.data.basis import Basis
from longclust.data.blocks import Block
from longclust.models.covariance import MAX_SHORT_SERIES_VISITS, UNSTRUCTURED, CovarianceStructure
from longclust.models.gaussian.autoregressive import AUTOREGRESSIVE_STRUCTURES, fit_autoregressive
from longclust.models.gaussian.covariance import Correlation, Covariance
from longclust.models.gaussian.means import Means, NormalEquations, TermRule, build_normal_equations
from longclust.models.gaussian.missing_cells import (
    MAX_CHEAP_MISSING_CELLS,
    NO_MISSING_PATTERNS,
    MissingCellMarginalizer,
)

MAX_SPECIFIC_TERMS = 30  # in which smooth means may differ between clusters
MAX_FACTORS, MAX_FACTOR_TERMS = 5, 12
MAX_CACHED_DISTANCES = 12  # a mixture and its members' model at each of six k
SUBSET_WINDOW_COUNT, SUBSET_WINDOW_VISITS = 5, 8  # see `GridResiduals.take_subset`


class MissingMoments(NamedTuple):
    """The moments of the missing cells, given the observed ones."""

    means: Floats  # (missing cell, anchor)
    time_scatter: Floats  # their covariance, summed by visit
    variable_scatter: Floats  # the same, summed by variable


class GridDistances(NamedTuple):
    sq_distances: Floats  # (anchor, subject)
    log_dets: Floats  # of each subject's covariance
    get_moments: Callable[[], MissingMoments]


class GridBlock:
    """The `PreparedBlock` for a common grid, without covariates."""

    def __init__(self, block: Block, basis: Basis) -> None:
        cells, self.weights = block.identified_values, block.weights * (block.observed_counts > 0)
        self.values = np.ascontiguousarray(cells.transpose(1, 2, 0))
        self.basis_matrix = basis.evaluate(block.layout.grid.times)
        self.observed_fractions = block.free_cell_counts / block.layout.n_free_cells
        self.marginalizer: MissingCellMarginalizer | None = None
        self.missing_patterns = NO_MISSING_PATTERNS
        if block.has_gaps:
            self.marginalizer = MissingCellMarginalizer(cells, self.weights, block.is_only_block)
            self.missing_patterns = self.marginalizer.missing_patterns
            self.values = np.where(np.isnan(self.values), 0, self.values)
        is_costly = len(self.missing_patterns.cells) > MAX_CHEAP_MISSING_CELLS * len(cells)
        self._cache: deque[Any] = deque(maxlen=MAX_CACHED_DISTANCES * is_costly)

    def compute_distances(
        self, means: Means, covariance: Covariance, effects: object = None
    ) -> GridDistances:
        """If many cells are missing, recent distances are cached, but not the larger moments."""
        for cached_means, cached_covariance, *arrays in list(self._cache):
            if cached_means is means and cached_covariance is covariance:
                get_moments = cache(lambda: self.evaluate(means, covariance).get_moments())
                return GridDistances(arrays[0].copy(), arrays[1], get_moments)
        distances = self.evaluate(means, covariance)
        if self._cache.maxlen:
            self._cache.appendleft((means, covariance, distances[0].copy(), distances[1]))
        return distances

    def evaluate(self, means: Means, covariance: Covariance) -> GridDistances:
        """`compute_distances`, without the cache."""
        p_time, p_var = covariance.time_precision, covariance.variable_precision
        curves = self.basis_matrix @ means.anchor_coefficients
        sq_distances, *products = kernels.compute_mahalanobis(self.values, curves, p_time, p_var)
        n_visits, n_constraints = covariance.correlations[0].grid.null_basis.shape
        time_log_det = sum(corr.precision_and_log_det[1] for corr in covariance.correlations)
        variable_log_det = (n_visits - n_constraints) * covariance.variable_log_det
        log_det = covariance.component_size * time_log_det + variable_log_det
        log_dets = np.full(len(self.weights), log_det)
        if self.marginalizer:
            moments = self.marginalizer.marginalize_missing(
                covariance, products, sq_distances, log_dets
            )
        else:
            conditional_means = np.empty((0, len(sq_distances)))
            moments = conditional_means, np.zeros(p_time.shape), np.zeros(p_var.shape)
        if covariance.noise_floor is not None:
            traces = np.einsum("ctt->c", p_time)
            sq_distances += covariance.noise_floor_weights @ traces * self.observed_fractions
        return GridDistances(sq_distances, log_dets, lambda: MissingMoments(*moments))

    def compute_statistics(
        self,
        means: Means,
        covariance: Covariance,
        distances: GridDistances,
        weights: Floats,
        count: float,
        has_covariance: bool = True,
    ) -> GridStatistics:
        """`weights` are by (anchor, subject), and `count` is the subjects' total weight.

        The missing cells' conditional covariance is added if `has_covariance`.
        """
        p_time, p_var = covariance.time_precision, covariance.variable_precision
        moments = distances.get_moments()
        time_scatter, variable_scatter = (x * has_covariance for x in moments[1:])
        cells = self.values, self.missing_patterns, moments.means
        anchor_sums = kernels.accumulate_statistics(
            *cells, weights, p_time, p_var, time_scatter, variable_scatter
        )
        if covariance.noise_floor is not None:
            observed_weight = weights.sum(axis=0) @ self.observed_fractions
            floor_weights = covariance.noise_floor_weights[:, None, None]
            traces = np.einsum("ctt->c", p_time)[:, None, None]
            time_scatter += observed_weight * floor_weights * np.eye(len(p_time[0]))
            variable_scatter += observed_weight * traces * np.diag(covariance.noise_floor)
        return GridStatistics(count, *anchor_sums, time_scatter, variable_scatter)

    def impute_cells(self, distances: GridDistances, anchor_weights: Floats) -> Floats:
        """Return (subject, variable, visit) cells, the missing ones at their conditional means."""
        return self.complete_values(distances, anchor_weights).transpose(2, 0, 1).copy()

    def complete_values(self, distances: GridDistances, anchor_weights: Floats) -> Floats:
        """`impute_cells` by (variable, visit, subject). It may return `values` itself."""
        if not self.marginalizer:
            return self.values
        cells, rows = self.values.copy(), self._get_missing_cell_subjects()
        imputed = np.einsum("mj,jm->m", distances.get_moments().means, anchor_weights[:, rows])
        cells[*self.missing_patterns.cells.T, rows] = imputed
        return cells

    def compute_gradients(
        self, means: Means, covariance: Covariance, distances: GridDistances
    ) -> Floats:
        """Return the gradients of -sq_distances / 2, by (subject, variable, term, anchor)."""
        curves = self.basis_matrix @ means.anchor_coefficients
        residuals = self.values.transpose(2, 0, 1)[..., None] - curves
        rows = self._get_missing_cell_subjects()
        residuals[rows, *self.missing_patterns.cells.T] += distances.get_moments().means
        products = self.basis_matrix.T @ covariance.time_precision[:, None, None] @ residuals
        return np.einsum("cvw,ciwaj->ivaj", covariance.variable_precision, products)

    def _get_missing_cell_subjects(self) -> Ints:
        return np.repeat(self.missing_patterns.subjects, np.diff(self.missing_patterns.offsets))


class GridStatistics(NamedTuple):
    n_subjects: float  # weighted
    weights: Floats  # by anchor
    value_sums: Floats  # (variable, visit, anchor), with missing cells at their conditional means
    missing_weights: Floats  # the total weight of those missing cells
    time_scatter: Floats  # products of values, by (component, visit, visit)
    variable_scatter: Floats  # the same by (component, variable, variable)

    @property
    def missing_share(self) -> float:
        n_cells = self.missing_weights[..., 0].size
        return float(self.missing_weights.sum() / (self.weights.sum() * n_cells))

    def update_means(
        self, means: Means, covariance: Covariance, effects: object, rule: TermRule
    ) -> Means:
        """`effects` is unused: it was subtracted from the values before they were summed."""
        times = covariance.correlations[0].grid.times
        X, value_sums = means.basis.evaluate(times), self.value_sums
        is_saturated = X is means.basis.values
        keeps_all_terms = rule.penalty == 0 or len(self.weights) == 1
        if is_saturated and keeps_all_terms and not means.quadrature.has_continuum:
            coefficients = X.T @ self._compute_visit_means(times)
            return Means(means.basis, coefficients, len(times), means.degrees)
        X_specific = X
        if is_saturated:  # the common curve is then the grand mean
            X_specific = X[:, :MAX_SPECIFIC_TERMS]
            grand_mean = value_sums.sum(axis=2, keepdims=True) / self.weights.sum()
            value_sums = value_sums - grand_mean * self.weights
        X_weighted = covariance.time_precision @ X_specific
        lhs = self.weights[:, None, None] * (X_specific.T @ X_weighted)[:, None]
        rhs = value_sums.transpose(2, 0, 1) @ X_weighted[:, None]
        if is_saturated:
            equations = NormalEquations(grand_mean[..., 0] @ X, lhs, rhs, is_spline=False)
        else:
            equations = build_normal_equations(means, covariance, self.weights, lhs, rhs)
        return means.update_parameters(equations, covariance, rule)

    def _compute_visit_means(self, times: Floats) -> Floats:
        """Where a cluster has no data, interpolate its offset from the grand mean."""
        has_data = self.missing_weights < self.weights * (1 - 1e-9)
        means = self.value_sums / (self.weights + 1e-300)
        if not has_data.all():
            grand_mean = self.value_sums.sum(axis=2) / self.weights.sum()
            for v, j in zip(*np.nonzero(~has_data.all(axis=1)), strict=True):
                mask, offsets = has_data[v, :, j], means[v, :, j] - grand_mean[v]
                interpolated = np.interp(times, times[mask], offsets[mask]) if mask.any() else 0
                means[v, :, j] = grand_mean[v] + interpolated
        return means

    def compute_residuals(
        self, means: Means, covariance: Covariance, effects: object
    ) -> GridResiduals:
        """`means` are the updated ones; `covariance` is the one that these statistics used."""
        grid = covariance.correlations[0].grid
        curves = means.basis.evaluate(grid.times) @ means.anchor_coefficients
        precisions = covariance.time_precision, covariance.variable_precision
        scatters = self.time_scatter, self.variable_scatter
        time_scatter, cross_products = kernels.compute_residual_products(
            curves, self.weights, self.value_sums, *precisions, *scatters
        )
        time_scatter *= covariance.variances[:, None, None]
        n_series = self.n_subjects * covariance.component_size
        return GridResiduals(grid, n_series, time_scatter, cross_products)


@dataclass(frozen=True, eq=False)
class GridResiduals:
    """The `ResidualStatistics` for a common grid."""

    grid: TimeGrid
    n_series: float  # in each component
    time_scatter: Floats  # (component, visit, visit)
    cross_products: Floats

    def fit_correlation(
        self, component: int, initial: Correlation, n_steps: int, tol: float
    ) -> tuple[Correlation, float, float]:
        scatter, structure, correlation = self.time_scatter[component], initial.structure, initial
        is_unconstrained = not self.grid.null_basis.size
        if correlation.grid is not self.grid:
            correlation = replace(correlation, grid=self.grid)
        if structure == UNSTRUCTURED:
            correlation = replace(correlation, theta=_fit_unstructured(scatter, self.n_series))
            n_steps = 0
        elif n_steps and structure.rank and structure.variance == "constant" and is_unconstrained:
            correlation = self._fit_factors(component, structure, [structure.n_terms], 0.0)
            n_steps = 0
        elif n_steps and structure.name in AUTOREGRESSIVE_STRUCTURES and is_unconstrained:
            correlation = fit_autoregressive(correlation, scatter, max(tol / self.n_series, 1e-9))[
                0
            ]
            n_steps = 0
        start = correlation.theta, *correlation.precision_and_log_det
        theta, precision, log_det, deviance, variance = run_fisher_scoring(
            self.grid, correlation.encoded_structure, *start, scatter, self.n_series, n_steps, tol
        )
        if n_steps:
            correlation = Correlation(structure, theta, self.grid)
            vars(correlation)["precision_and_log_det"] = precision, log_det  # fills the cache
        return correlation, variance, deviance

    def initialize_factors(
        self, component: int, like: Correlation, variance: str, penalty: float
    ) -> list[Correlation]:
        term_counts = list(range(1, min(len(self.grid.times), MAX_FACTOR_TERMS) + 1))
        structure = CovarianceStructure("factor", variance)
        return [self._fit_factors(component, structure, term_counts, penalty)]

    def _fit_factors(
        self, component: int, structure: CovarianceStructure, term_counts: list[int], penalty: float
    ) -> Correlation:
        """Probabilistic PCA in a Legendre basis, with the rank and term count of lowest BIC."""
        n, scatter = len(self.grid.times), self.time_scatter[component] / self.n_series
        Q, R = np.linalg.qr(legvander(2 * self.grid.times - 1, term_counts[-1] - 1))
        projected, fits = Q.T @ scatter @ Q, []
        # If all residuals are 0, rounding can make the trace 0 or negative.
        trace = max(np.trace(scatter), MIN_VARIANCE_FRACTION)
        for n_terms in term_counts:
            eigvals = np.linalg.eigvalsh(projected[:n_terms, :n_terms])[::-1].tolist()
            max_rank = max(min(n_terms, MAX_FACTORS, n - 1), 1)
            for rank in [structure.rank] if structure.rank else range(1, max_rank + 1):
                noise = max((trace - sum(eigvals[:rank])) / max(n - rank, 1), 1e-7 * trace)
                variances = [max(eigval, noise) for eigval in eigvals[:rank]]
                deviance = self.n_series * (np.log(variances).sum() + (n - rank) * np.log(noise))
                bic = deviance + penalty * rank * (n_terms - (rank - 1) / 2)
                fits.append((bic, rank, n_terms, noise, variances))
        _, rank, n_terms, noise, variances = min(fits)
        eigvecs = np.linalg.eigh(projected[:n_terms, :n_terms])[1][:, ::-1][:, :rank]
        factor_sds = np.sqrt(np.array(variances) / noise - 1)
        loadings = np.linalg.solve(R[:n_terms, :n_terms], eigvecs) * factor_sds
        structure = structure._replace(rank=rank, n_terms=n_terms)
        return Correlation.from_loadings(structure, self.grid, loadings.T)

    def take_subset(self) -> GridResiduals | None:
        """Take evenly spaced windows of consecutive visits from a long series."""
        n = len(self.grid.times)
        if n <= MAX_SHORT_SERIES_VISITS or self.grid.null_basis.size:
            return None
        starts = np.linspace(0, n - SUBSET_WINDOW_VISITS, SUBSET_WINDOW_COUNT).astype(int)
        rows = (starts[:, None] + np.arange(SUBSET_WINDOW_VISITS)).ravel()
        grid = TimeGrid(self.grid.times[rows], self.grid.spacing, np.empty((len(rows), 0)))
        scatter = self.time_scatter[:, rows[:, None], rows].copy()
        return replace(self, grid=grid, time_scatter=scatter)


def _fit_unstructured(scatter: Floats, n_series: float) -> Floats:
    """Return the `theta` of the unstructured covariance that is proportional to `scatter`."""
    sd = np.sqrt(np.maximum(np.diag(scatter), 0) + MIN_VARIANCE_FRACTION * n_series)
    correlations = (scatter / np.outer(sd, sd))[np.tril_indices(len(sd), -1)]
    return np.concatenate([correlations * MAX_CORRELATION, np.log(sd[1:] / sd[0])])
