"""Maximum likelihood for a Gaussian outcome whose groups are known.

Each M-step maximizes over the correlation, so complete data need only a few. With missing cells
EM converges linearly, and is accelerated by squared extrapolation (SQUAREM).
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from longclust._kernels.gaussian.covariance import MIN_VARIANCE_FRACTION
from longclust._kernels.runtime import Floats
from longclust.models.assignment import FIXED_ASSIGNMENT, Assignment
from longclust.models.gaussian.autoregressive import AUTOREGRESSIVE_STRUCTURES, fit_autoregressive
from longclust.models.gaussian.grid import GridResiduals
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.mixture import Mixture, MixtureStatistics
from longclust.optimization.em import EMOptimizer

MAX_ITERATIONS = 150
MAX_SCORING_STEPS = 20  # in one M-step
MAX_DECREASES = 3  # of the likelihood, after which rounding errors are taken to dominate
STEP_LIMIT_FACTOR = 4  # by which the limit of the extrapolation grows after a success


@dataclass(eq=False)
class KnownGroupsOptimizer(EMOptimizer):
    """Accelerated EM for a separable covariance and normal errors. `mixture` is the best so far."""

    assignment: Assignment = FIXED_ASSIGNMENT

    def __post_init__(self) -> None:
        super().__post_init__()
        self._iterates: list[NormalOutcome] = []  # since the last extrapolation
        self._fallback: Mixture | None = None  # the M-step's result, if `pending` extrapolates it
        self._step_limit = float(STEP_LIMIT_FACTOR)
        self._inverse_hessian: Floats | None = None
        self._n_decreases = 0
        self._current: tuple[Mixture, MixtureStatistics]  # where the next M-step starts

    def accept_statistics(self, statistics: MixtureStatistics) -> None:
        assert self.pending is not None
        mixture, fallback, self.pending, self._fallback = self.pending, self._fallback, None, None
        if self.statistics:
            gain = statistics.log_likelihood - self._current[1].log_likelihood
            if fallback and not 0 <= gain < np.inf:
                self._step_limit = max(self._step_limit / STEP_LIMIT_FACTOR**2, STEP_LIMIT_FACTOR)
                self.pending = fallback
                return
            if not np.isfinite(gain):
                self.max_iterations = self.iterations
                return
            self._n_decreases += gain < 0
            is_stationary = not fallback and abs(gain) <= self.tol * statistics.sizes.sum()
            self.converged = bool(is_stationary or self._n_decreases > MAX_DECREASES)
        self._current = mixture, statistics
        if not self.statistics or statistics.log_likelihood >= self.log_likelihood:
            self.mixture, self.statistics = self._current
        self._advance_iteration()

    def _advance_iteration(self) -> None:
        is_finished = self.converged or self.iterations >= self._last_iteration
        if is_finished or self.log_likelihood == -np.inf:
            return
        self.iterations += 1
        self._iterates.append(self._run_m_step(*self._current))
        self.pending = replace(self.mixture, trajectory=self._iterates[-1])
        if len(self._iterates) == 3:
            if outcome := self._extrapolate_iterates():
                self._fallback = self.pending
                self.pending = replace(self.mixture, trajectory=outcome)
            self._iterates = []

    def _run_m_step(self, mixture: Mixture, statistics: MixtureStatistics) -> NormalOutcome:
        outcome = cast(NormalOutcome, mixture.trajectory)
        outcome, residuals = outcome.run_m_step(statistics.outcomes[0], 0)
        assert residuals is not None
        (correlation,), n_steps = outcome.covariance.correlations, MAX_SCORING_STEPS
        is_autoregressive = correlation.structure.name in AUTOREGRESSIVE_STRUCTURES
        if is_autoregressive and not correlation.grid.null_basis.size:
            (scatter,), n_steps = cast(GridResiduals, residuals).time_scatter, 0
            correlation, self._inverse_hessian = fit_autoregressive(
                correlation, scatter, self.tol, self._inverse_hessian
            )
        tol = self.tol * self.statistics.sizes.sum()
        correlation, variance, _ = residuals.fit_correlation(0, correlation, n_steps, tol)
        variances = np.maximum([variance], MIN_VARIANCE_FRACTION)
        covariance = replace(outcome.covariance, correlations=(correlation,), variances=variances)
        return replace(outcome, covariance=covariance)

    def _extrapolate_iterates(self) -> NormalOutcome | None:
        """Extrapolate three successive M-steps. Return None if no step is positive definite."""
        first, second, third = (outcome.parameter_vector for outcome in self._iterates)
        velocity, acceleration = second - first, third - 2 * second + first
        step = float(np.linalg.norm(velocity) / (np.linalg.norm(acceleration) + 1e-150))
        if step >= self._step_limit:
            step, self._step_limit = self._step_limit, self._step_limit * STEP_LIMIT_FACTOR
        last = self._iterates[-1]
        while step > 1.1:
            vector = first + 2 * step * velocity + step**2 * acceleration
            outcome = last.with_vector(vector.clip(*last.compute_parameter_bounds()))
            if outcome.covariance.correlations[0].precision_and_log_det[1] < np.inf:
                return outcome
            step = (step + 1) / 2
        return None
