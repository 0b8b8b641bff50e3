"""The EM algorithm: sufficient statistics, then an update, until the gain is below a tolerance."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from longclust._kernels.runtime import begin_step, parallel_map
from longclust.data.blocks import Block, Study
from longclust.models.assignment import SOFT_ASSIGNMENT, Assignment
from longclust.models.clusters import MixtureFit
from longclust.models.mixture import Mixture, MixtureStatistics

MAX_EXACT_TOL = 1e-4  # with a smaller `tol`, convergence needs a full M-step that gains nothing
EXPECTED_GAIN_RATIO = 3  # the gain still to come, as a multiple of the last iteration's


@dataclass(eq=False)
class EMOptimizer:
    """Resumable EM for `mixture` on `data`. `mixture` is the last one that was evaluated."""

    mixture: Mixture
    data: Block | Study
    assignment: Assignment = SOFT_ASSIGNMENT
    tol: float = 1e-6  # an iteration's gain in log-likelihood per subject
    min_size: float = 0.0  # stop before a cluster's weight falls below this
    full_step_interval: int = 3  # iterations between updates of costly parameters; 0 for never
    max_iterations: float = np.inf  # over all calls of `run`

    def __post_init__(self) -> None:
        if isinstance(self.data, Study) and len(self.data.blocks) == 1:
            self.data = self.data.blocks[0]
        self.statistics: MixtureStatistics = None  # type: ignore[assignment]  # of `mixture`
        self.pending: Mixture | None = self.mixture  # awaits its E-step
        self.iterations, self.converged = 0, False
        self._gain, self._was_partial = np.inf, True
        self._first_iteration, self._last_iteration = 0, 0.0

    @property
    def log_likelihood(self) -> float:
        total = self.statistics.log_likelihood
        return total if math.isfinite(total) else -np.inf

    @property
    def expected_gain(self) -> float:
        if self.converged or self.iterations >= self.max_iterations:
            return 0.0
        return EXPECTED_GAIN_RATIO * float(np.clip(self._gain, 0, 1e6))

    @property
    def fit(self) -> MixtureFit:
        sizes, total = self.statistics.sizes, self.log_likelihood
        return MixtureFit(
            self.mixture, self.assignment, total, sizes, self.iterations, self.converged
        )

    def run(self, iterations: int) -> Self:
        """Iterate until convergence, at most `iterations` more times."""
        run_em([self], iterations)
        return self

    def resume(self, iterations: int) -> None:
        """Allow `iterations` more M-steps, and take the first if the E-step is done."""
        self._first_iteration = self.iterations
        self._last_iteration = min(self.iterations + iterations, self.max_iterations)
        if self.pending is None:
            self._advance_iteration()

    def accept_statistics(self, statistics: MixtureStatistics) -> None:
        """Take the E-step of `pending`, and do the next M-step unless the run is over."""
        assert self.pending is not None
        mixture, self.pending = self.pending, None
        if previous := self.statistics:
            sizes, previous_sizes = statistics.sizes.tolist(), previous.sizes.tolist()
            is_collapsing = min(sizes) < self.min_size <= min(previous_sizes)
            if is_collapsing or not math.isfinite(statistics.log_likelihood):
                self.max_iterations = self.iterations
                return
            self._gain = statistics.log_likelihood - previous.log_likelihood
            if self.iterations == self._last_iteration and self.tol and sizes == previous_sizes:
                # No label changed, and a small gain comes from a parameter that hardly matters.
                self._was_partial = False
                self._gain *= abs(self._gain) > MAX_EXACT_TOL * sum(sizes)
        self.mixture, self.statistics = mixture, statistics
        self._advance_iteration()

    def _advance_iteration(self) -> None:
        interval, statistics = self.full_step_interval, self.statistics
        is_stationary = abs(self._gain) <= self.tol * sum(statistics.sizes.tolist())
        needs_full_step = self._was_partial and interval > 0 and self.tol < MAX_EXACT_TOL
        self.converged = is_stationary and not needs_full_step
        is_finished = self.converged or self.iterations >= self._last_iteration
        if not is_finished and math.isfinite(statistics.log_likelihood):
            step = self.iterations - self._first_iteration
            self._was_partial = not (interval and (is_stationary or step % interval == 0))
            self.pending = self.mixture.update_parameters(statistics, self.data, self._was_partial)
            self.iterations += 1


def run_em(optimizers: list[EMOptimizer], iterations: int) -> list[EMOptimizer]:
    """Run optimizers of the same data. They share each pass, so lazy data are read only once."""
    if not optimizers:
        return optimizers
    data = optimizers[0].data
    if isinstance(data, Block) and len(optimizers) > 1:
        return data.map_tasks(lambda optimizer: optimizer.run(iterations), optimizers)
    for optimizer in optimizers:
        optimizer.resume(iterations)
    while active := [optimizer for optimizer in optimizers if optimizer.pending]:
        begin_step()
        models = [(optimizer.pending, optimizer.assignment) for optimizer in active]
        statistics = data.sum_over_blocks(partial(_compute_statistics, models))  # type: ignore[arg-type]
        if len(active) == 1:
            active[0].accept_statistics(statistics[0])
        else:
            pairs = zip(active, statistics, strict=True)
            parallel_map(lambda pair: pair[0].accept_statistics(pair[1]), pairs)
    return optimizers


def fit_by_em(
    mixture: Mixture,
    data: Block | Study,
    assignment: Assignment = SOFT_ASSIGNMENT,
    max_iterations: int = 200,
    tol: float = 1e-6,
) -> MixtureFit:
    """Fit one mixture, in at most `max_iterations`."""
    return EMOptimizer(mixture, data, assignment, tol).run(max_iterations).fit


def _compute_statistics(
    models: list[tuple[Mixture, Assignment]], block: Block
) -> list[MixtureStatistics]:
    return [mixture.compute_statistics(block, assignment) for mixture, assignment in models]
