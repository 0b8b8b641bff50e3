"""Mixtures from different searches of the same subjects, and the score that compares them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from longclust import thresholds
from longclust._kernels.runtime import Floats
from longclust.search.backend import Backend
from longclust.search.kmeans import SampleSolution
from longclust.search.mixture_search import MixtureSearch


class Candidate(NamedTuple):
    """A fit on the searched subjects, with the search that it came from."""

    optimizer: Any
    search: MixtureSearch

    @property
    def solution(self) -> SampleSolution:
        return SampleSolution(self.optimizer, *self.search.count_starts(self.optimizer.mixture))

    @property
    def log_likelihood(self) -> float:
        """With the correction to any approximate integrals."""
        correction = self.search.backend.compute_correction(self.optimizer)
        return float(self.optimizer.log_likelihood + correction)

    @property
    def score(self) -> float:
        """BIC at the sample's effective size, with the simpler kind of model favoured in a tie."""
        backend, mixture = self.search.backend, self.optimizer.mixture
        min_size = thresholds.MIN_CLUSTER_SIZE - 0.5
        if mixture.k > 1 and _count_members(backend, self.optimizer).min() < min_size:
            return np.inf
        scale = backend.block.likelihood_scale * backend.block.design_effect
        penalty = np.log(max(backend.block.total_weight / scale, 2))
        score = -2 * self.log_likelihood / scale + penalty * mixture.n_parameters
        if n_shifts := np.count_nonzero(mixture.trajectory.layout.log_shift):
            score += thresholds.STRONG_BIC_GAIN + penalty * n_shifts
        return float(score)


def select_candidate(candidates: Iterable[Candidate]) -> Candidate:
    """The first with the lowest score."""
    first, *others = candidates
    return min(first, *others, key=lambda candidate: candidate.score) if others else first


def _count_members(backend: Backend, optimizer: Any) -> Floats:
    """By cluster, its subjects whatever their weights."""
    if "weight" not in backend.block.chunk.columns:
        return np.asarray(optimizer.fit.sizes)
    return backend.compute_responsibilities(optimizer.mixture) @ backend.block.copy_counts
