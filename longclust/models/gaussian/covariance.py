"""The covariance of a subject's cells, on the standardized scale.

The variables are transformed to independent linear combinations. Either all share one correlation
over time, which makes the covariance a Kronecker product, or each has its own. A *component* is a
correlation together with the combinations that share it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from longclust._kernels.gaussian.covariance import (
    MIN_VARIANCE_FRACTION,
    TimeGrid,
    compute_precision,
)
from longclust._kernels.gaussian.structures import (
    STRUCTURES,
    EncodedStructure,
    ReportingScales,
    decompose_covariance,
    fill_covariance,
)
from longclust._kernels.runtime import Floats
from longclust.data.layout import Layout
from longclust.models.covariance import CovarianceStructure, encode_structure


@dataclass(frozen=True, eq=False)
class Correlation:
    """A covariance over time, up to an overall variance."""

    structure: CovarianceStructure
    theta: Floats
    grid: TimeGrid  # the common visits, or a typical schedule

    @classmethod
    def create_initial(cls, structure: CovarianceStructure, grid: TimeGrid) -> Correlation:
        return cls(structure, encode_structure(structure, len(grid.times))[1], grid)

    @classmethod
    def from_loadings(
        cls, structure: CovarianceStructure, grid: TimeGrid, loadings: Floats
    ) -> Correlation:
        """A factor structure with these (factor, term) `loadings`, and its initial variances."""
        theta = np.linalg.qr(loadings).R[np.triu_indices(structure.rank, 0, structure.n_terms)]
        initial = cls.create_initial(structure, grid)
        return replace(initial, theta=np.append(theta, initial.theta[len(theta) :]))

    @property
    def encoded_structure(self) -> EncodedStructure:
        return encode_structure(self.structure, len(self.grid.times))[0]

    @cached_property
    def precision_and_log_det(self) -> tuple[Floats, float]:
        """The precision matrix on the grid, and the log-determinant of the covariance."""
        return compute_precision(self.grid, self.encoded_structure, self.theta)

    def compute_matrix(self, times: Floats) -> Floats:
        out = np.empty((len(times), len(times)))
        fill_covariance(self.encoded_structure, self.theta, times, self.grid.spacing, out)
        return out

    def report_parameters(
        self, time_span: float, variance: float, start: float = 0.0
    ) -> dict[str, float]:
        """Return the parameters by name, in the units of `time_span` and the overall `variance`."""
        definition = STRUCTURES[self.structure.name]
        loadings, effect_variances, *_ = decompose_covariance(self.encoded_structure, self.theta)
        effects_covariance = loadings.T * effect_variances @ loadings
        spacing = self.grid.spacing * time_span
        units = ReportingScales(time_span, spacing, variance, effects_covariance, start)
        n_parameters = len(definition.list_parameters(len(self.grid.times)))
        values = definition.report_parameters(self.theta[:n_parameters], units)
        if self.structure.variance == "trend":
            values["sd_ratio"] = np.exp(self.theta[-1])
        if self.structure.name == "factor":  # report factors of variance 0 too
            names = (f"factor_{r + 1}_variance" for r in range(self.structure.rank))
            values = {name: values.get(name, 0.0) for name in names} | values
        return {name: float(value) for name, value in values.items()}


class ResidualStatistics(Protocol):
    """The statistics of the residuals that the covariance's M-step needs."""

    @property
    def cross_products(self) -> Floats:
        """By (component, variable, variable), weighted by each component's time precision."""

    def fit_correlation(
        self, component: int, initial: Correlation, n_steps: int, tol: float
    ) -> tuple[Correlation, float, float]:
        """Improve `initial` by up to `n_steps`. Return the correlation, variance and deviance."""

    def initialize_factors(
        self, component: int, like: Correlation, variance: str, penalty: float
    ) -> list[Correlation]:
        """Return initial factor-structure correlations with this `variance` model."""

    def take_subset(self) -> ResidualStatistics | None:
        """Return a subset on which structures are much faster to compare, or None."""


@dataclass(frozen=True, eq=False)
class Covariance:
    correlations: tuple[Correlation, ...]  # by component
    variances: Floats
    combinations: Floats  # (combination, variable)
    noise_floor: Floats | None = None  # by variable: a noise variance assumed in every cell

    @classmethod
    def create_initial(cls, layout: Layout, structure: CovarianceStructure) -> Covariance:
        correlation = Correlation.create_initial(structure, layout.grid)
        return cls((correlation,), np.ones(1), np.eye(len(layout.modelled_indices)))

    @property
    def is_separable(self) -> bool:
        return len(self.correlations) == 1

    @property
    def structure(self) -> CovarianceStructure:
        """The structure of the first component."""
        return self.correlations[0].structure

    @property
    def component_size(self) -> int:
        """The number of combinations in each component."""
        return len(self.combinations) // len(self.correlations)

    @cached_property
    def variable_precision(self) -> Floats:
        """The precision across variables, by (component, variable, variable)."""
        rows = self.combinations.reshape(len(self.correlations), self.component_size, -1)
        return rows.swapaxes(1, 2) @ rows / self.variances[:, None, None]

    @cached_property
    def time_precision(self) -> Floats:
        """The precision on the grid, by (component, visit, visit)."""
        return np.array([correlation.precision_and_log_det[0] for correlation in self.correlations])

    @cached_property
    def variable_log_det(self) -> float:
        """Computed from the factors, as the summed `variable_precision` can be near singular."""
        log_det = np.linalg.slogdet(self.combinations)[1]
        return float(self.component_size * np.log(self.variances).sum() - 2 * log_det)

    @property
    def noise_floor_weights(self) -> Floats:
        """By component: the squared distance that the floor adds to a cell of unit precision."""
        assert self.noise_floor is not None
        return self.variable_precision.diagonal(axis1=1, axis2=2) @ self.noise_floor

    def merge_components(self, by_component: Floats) -> Floats:
        """Merge (component, variable, ...) estimates, taking each one's own combination."""
        if self.is_separable:
            return by_component[0]
        by_combination = np.einsum("cv,cv...->c...", self.combinations, by_component)
        return np.tensordot(np.linalg.inv(self.combinations), by_combination, 1)

    @property
    def variable_covariances(self) -> Floats:
        """Each component's part of the covariance, by (component, variable, variable)."""
        columns = np.linalg.inv(self.combinations).T
        columns = columns.reshape(len(self.correlations), self.component_size, -1)
        return columns.swapaxes(1, 2) @ columns * self.variances[:, None, None]

    def compute_matrix(self, times: Floats) -> Floats:
        """Return the covariance at normalized `times`, by (variable, visit, variable, visit)."""
        time_cov = np.array([x.compute_matrix(times) for x in self.correlations])
        return np.einsum("cvw,ctu->vtwu", self.variable_covariances, time_cov)

    def whiten_values(self, cells: Floats) -> Floats:
        """Whiten complete (row, variable, visit) `cells`, and flatten each row."""
        eigvals, eigvecs = np.linalg.eigh(self.time_precision / self.variances[:, None, None])
        roots = eigvecs * np.sqrt(np.maximum(eigvals, 0))[:, None]
        combined = (self.combinations @ cells).swapaxes(0, 1)
        return (combined @ roots).swapaxes(0, 1).reshape(len(cells), -1)

    def split_components(self, combinations: Floats) -> Covariance:
        """Split a separable covariance into one component per row of `combinations`."""
        variable_cov = np.linalg.inv(self.variable_precision[0])
        variances = (combinations @ variable_cov @ combinations.T).diagonal()
        correlations = self.correlations * len(combinations)
        return Covariance(correlations, variances.copy(), combinations, self.noise_floor)

    def update_parameters(
        self, residuals: ResidualStatistics, correlate_variables: bool, n_steps: int, tol: float
    ) -> Covariance:
        """Run the M-step, with up to `n_steps` scoring steps for each correlation."""
        fits = [
            residuals.fit_correlation(c, x, n_steps, tol) for c, x in enumerate(self.correlations)
        ]
        combinations = self.combinations
        if correlate_variables and len(combinations) > 1:
            combinations = _update_combinations(combinations, residuals.cross_products)
        correlations, variances, _ = zip(*fits, strict=True)
        # Duplicate curves leave no residuals, and a lower variance would amplify rounding errors.
        floored = np.maximum(variances, MIN_VARIANCE_FRACTION)
        return Covariance(correlations, floored, combinations, self.noise_floor)

    def scale_variances(self, factor: float) -> Covariance:
        return replace(self, variances=self.variances * factor)


def _update_combinations(combinations: Floats, cross_products: Floats) -> Floats:
    """Return combinations that decorrelate the residuals, without changing their overall scale."""
    eigvals, eigvecs = np.linalg.eigh(cross_products)
    floor = MIN_VARIANCE_FRACTION * np.abs(eigvals).max(axis=1, keepdims=True) + 1e-100
    scatters = eigvecs * np.maximum(eigvals, floor)[:, None] @ eigvecs.swapaxes(1, 2)
    if len(scatters) == 1:
        cholesky = np.linalg.cholesky(scatters[0])
        return np.linalg.inv(cholesky) * np.exp(np.log(cholesky.diagonal()).mean())
    combinations = combinations.copy()
    for c, row in enumerate(combinations):  # optimize each row given the others (Gales 1999)
        optimum = np.linalg.solve(combinations @ scatters[c], np.eye(len(combinations))[c])
        row[:] = optimum * np.sqrt((row @ scatters[c] @ row) / (optimum @ scatters[c] @ optimum))
    return combinations
