"""Maximum likelihood for any mixture, from its subjects' scores.

The outer product of the scores estimates the information (Berndt, Hall, Hall and Hausman 1974).
The last few steps correct it, as in limited-memory BFGS.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg.lapack import dposv, dtrtrs

from longclust._kernels.runtime import Bools, Floats, begin_step
from longclust.data.blocks import Block, Study
from longclust.models.assignment import SOFT_ASSIGNMENT
from longclust.models.clusters import MixtureFit
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.mixture import Mixture

# A hundredth of a Cauchy prior on each parameter. It moves an estimate by under 0.002 times its
# variance, and stops one with no finite maximum where the likelihood is nearly flat.
PRIOR_WEIGHT, PRIOR_SCALE = 0.01, 5.0
HISTORY_SIZE = 12  # steps stored for the BFGS correction
CONVERGENCE_TOL = 5e-3  # on the predicted gain in log-likelihood of the next step
# Approximate integrals have inexact gradients, so gains below these cannot be resolved.
QUADRATURE_TOL, QUADRATURE_TOL_PER_SUBJECT = 0.05, 1e-5
MAX_STALLED_GAIN = 0.1  # that the gradient may promise, if no step gains, in a converged fit
PROBE_FRACTION = 0.1  # of a step
BOUND_TOL = 1e-9
MAX_STEP = 2.0  # in any parameter near 0


class ScoreSums(NamedTuple):
    """Weighted sums over subjects. `information` is the outer product of their scores."""

    log_likelihood: float
    gradient: Floats
    information: Floats


class QuasiNewtonOptimizer:
    """Resumable BHHH optimizer of the penalized log-likelihood of `mixture` on `data`."""

    def __init__(self, mixture: Mixture, data: Block | Study, tol: float = 1e-5) -> None:
        self.tol = tol  # in log-likelihood, for all of `data`
        self.data = data
        self.n_passes = 0
        self.is_stalled = False
        self._steps: list[Floats] = []
        self._gradient_changes: list[Floats] = []  # in minus the gradient
        self._damping, self._scale, self._last_gain = 1.0, 1.0, np.inf
        vector, trajectory = mixture.parameter_vector, mixture.trajectory
        self._ridge = np.zeros(len(vector))
        self._lower, self._upper = np.outer([-np.inf, np.inf], np.ones(len(vector)))
        self._gain_resolution = 1e-6
        if isinstance(trajectory, NormalOutcome):
            lower, upper = trajectory.compute_parameter_bounds()
            self._lower[: len(lower)], self._upper[: len(upper)] = lower, upper
        if isinstance(trajectory, GLMMOutcome):
            self._ridge[: trajectory.n_parameters] = trajectory.spec.ridge
            if not trajectory.spec.is_exact:
                self._gain_resolution = max(QUADRATURE_TOL, QUADRATURE_TOL_PER_SUBJECT * len(data))
        self._set_iterate(mixture, vector, self._sum_scores(mixture))

    def continue_on(
        self, data: Block | Study, mixture: Mixture, tol: float
    ) -> QuasiNewtonOptimizer:
        """An optimizer of `mixture` on `data` that inherits this one's curvature estimate."""
        optimizer = QuasiNewtonOptimizer(mixture, data, tol)
        if not (optimizer.is_stalled or self.is_stalled):
            ratio = optimizer._information.trace() / self._information.trace()
            optimizer._steps = self._steps
            optimizer._gradient_changes = [ratio * change for change in self._gradient_changes]
            optimizer._damping, optimizer._scale = self._damping, self._scale
            optimizer._compute_step()
        return optimizer

    @property
    def expected_gain(self) -> float:
        """`predicted_gain`, capped by a multiple of the last step's actual gain."""
        return 0.0 if self.is_stalled else min(self.predicted_gain, 3 * self._last_gain + 1)

    def run(self, iterations: int) -> Self:
        """Iterate until `predicted_gain` is below `tol`, for at most `iterations` passes."""
        last_pass = self.n_passes + iterations
        while self.n_passes < last_pass and not (self.is_stalled or self.predicted_gain < self.tol):
            self._take_step()
        return self

    @property
    def fit(self) -> MixtureFit:
        tol, gain = max(self.tol, CONVERGENCE_TOL), self.predicted_gain
        if self.is_stalled and np.isfinite(gain):  # its damping would hide any gradient
            tol = max(tol, MAX_STALLED_GAIN, self._gain_resolution)
            gain = self._measure_remaining_gain(tol)
        converged = bool(gain < tol)
        sizes = self.data.sum_over_blocks(partial(_compute_sizes, self.mixture))
        return MixtureFit(
            self.mixture, SOFT_ASSIGNMENT, self.log_likelihood, sizes, self.n_passes, converged
        )

    def _measure_remaining_gain(self, tol: float) -> float:
        """The gain along an undamped step. Above `tol`, its curvature is measured.

        The scores understate the curvature where a variance is near 0.
        """
        step = dposv(self._build_matrix(1.0, 1.0), self._gradient)[1]
        if (gain := float(step @ self._gradient) / 2) < tol:
            return gain
        step = (PROBE_FRACTION * step).clip(self._lower - self._vector, self._upper - self._vector)
        vector = self._vector + step
        gradient = self._add_penalty(vector, self._sum_scores(self.mixture.with_vector(vector)))[1]
        curvature = float(step @ (self._gradient - gradient))
        return float(step @ self._gradient) ** 2 / (2 * curvature) if curvature > 0 else np.inf

    def _sum_scores(self, mixture: Mixture) -> ScoreSums:
        begin_step()
        self.n_passes += 1
        return self.data.sum_over_blocks(partial(_compute_score_sums, mixture))

    def _add_penalty(self, vector: Floats, sums: ScoreSums) -> tuple[float, Floats]:
        prior_terms = PRIOR_SCALE**2 + vector**2
        ridge_gradient = self._ridge * vector
        objective = sums.log_likelihood - PRIOR_WEIGHT * np.log(prior_terms).sum()
        gradient = sums.gradient - 2 * PRIOR_WEIGHT * vector / prior_terms
        return float(objective - ridge_gradient @ vector / 2), gradient - ridge_gradient

    def _set_iterate(self, mixture: Mixture, vector: Floats, sums: ScoreSums) -> None:
        self.mixture, self._vector, self._information = mixture, vector, sums.information
        self.log_likelihood = sums.log_likelihood
        self._objective, self._gradient = self._add_penalty(vector, sums)
        if not np.isfinite(self._objective + self._information.trace()):
            self.log_likelihood, self.predicted_gain, self.is_stalled = -np.inf, np.inf, True
        else:
            self._compute_step()

    @property
    def _max_steps(self) -> Floats:
        return MAX_STEP + np.abs(self._vector) / 2

    def _find_held_parameters(self) -> Bools:
        """Those that their gradient holds against a bound."""
        bounds = np.where(self._gradient > 0, self._upper, self._lower)
        return np.abs(bounds - self._vector) < BOUND_TOL

    def _build_matrix(self, scale: float, damping: float) -> Floats:
        """The regularized information, from which a step follows."""
        prior_terms, matrix = PRIOR_SCALE**2 + self._vector**2, scale * self._information
        # The gradient term keeps a parameter with little information from dominating the step.
        matrix.flat[:: len(matrix) + 1] += (
            1e-10 * matrix.diagonal()
            + self._ridge
            + (2 * PRIOR_WEIGHT + 4 * damping) / prior_terms
            + np.abs(self._gradient) / (2 * self._max_steps)
            + 1e12 * self._find_held_parameters() * (1 + matrix.diagonal())
        )
        return matrix

    def _compute_step(self) -> None:
        """Set the next step and its `predicted_gain`."""
        matrix = self._build_matrix(self._scale, self._damping)
        if (is_held := self._find_held_parameters()).any():
            self._steps, self._gradient_changes = self._project_history(~is_held)
        if not self._steps:
            step = dposv(matrix, self._gradient)[1]
        else:  # the compact form of Byrd, Nocedal and Schnabel (1994)
            steps, changes = np.array(self._steps), np.array(self._gradient_changes)
            products = steps @ changes.T
            alphas = dtrtrs(products, steps @ self._gradient)[0]
            step = dposv(matrix, self._gradient - alphas @ changes)[1]
            corrections = products.diagonal() * alphas - changes @ step
            step += dtrtrs(products, corrections, trans=1)[0] @ steps
        self.predicted_gain = float(step @ self._gradient) / 2
        self._step = step / max((np.abs(step) / self._max_steps).max(), 1)

    def _project_history(self, is_free: Bools) -> tuple[list[Floats], list[Floats]]:
        """The stored steps that moved only the parameters `is_free`, with their changes."""
        indices = [i for i, x in enumerate(self._steps) if np.abs(x[~is_free]).max() < BOUND_TOL]
        return [self._steps[i] for i in indices], [self._gradient_changes[i] for i in indices]

    def _take_step(self) -> None:
        """Step with a backtracking line search. On failure, clear the history and damp more."""
        step, has_coarse_gains = self._step, self._gain_resolution > QUADRATURE_TOL
        for attempt in range(4):
            step = step.clip(self._lower - self._vector, self._upper - self._vector)
            vector, slope = self._vector + step, float(step @ self._gradient)
            mixture = self.mixture.with_vector(vector)
            sums = self._sum_scores(mixture)
            objective, gradient = self._add_penalty(vector, sums)
            gain = objective - self._objective
            if gain > 1e-3 * abs(slope) and np.isfinite(sums.information.trace()):
                self._damping *= 3.0 if attempt else 0.3
                self._last_gain = gain
                self._update_curvature(step, self._gradient - gradient, sums.information)
                self._set_iterate(mixture, vector, sums)
                return
            if slope < self._gain_resolution and (attempt or has_coarse_gains):
                break
            step = step * (max(slope / (2 * (slope - gain)), 0.1) if np.isfinite(gain) else 0.1)
        cannot_retry = has_coarse_gains or not self._steps
        is_unresolvable = self.predicted_gain < self._gain_resolution and cannot_retry
        self.is_stalled = self._damping > 1e4 or is_unresolvable
        self._steps, self._gradient_changes, self._damping = [], [], max(30 * self._damping, 1.0)
        if not self.is_stalled:
            self._compute_step()

    def _update_curvature(self, step: Floats, change: Floats, information: Floats) -> None:
        curvature, expected = step @ change, step @ information @ step
        if curvature > 1e-3 * expected > 0:
            self._steps = [*self._steps[1 - HISTORY_SIZE :], step]
            self._gradient_changes = [*self._gradient_changes[1 - HISTORY_SIZE :], change]
        # A model that fits badly has scores that vary far more than its information says.
        ratio = float(curvature / (expected + 1e-300))
        self._scale = (self._scale * min(max(ratio, 0.02), 1.0)) ** 0.5


def _compute_score_sums(mixture: Mixture, block: Block) -> ScoreSums:
    with np.errstate(all="ignore"):  # a trial step may go where nothing is finite
        log_likelihoods, scores = mixture.compute_scores(block)
        total, information = log_likelihoods @ block.weights, scores.T * block.weights @ scores
        return ScoreSums(float(total), block.weights @ scores, information)


def _compute_sizes(mixture: Mixture, block: Block) -> Floats:
    return mixture.e_step(block).memberships.responsibilities @ block.weights
