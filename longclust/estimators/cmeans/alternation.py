"""Alternating optimization of prototypes and memberships, shared by the fuzzy methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from longclust._kernels.cmeans import find_nearest_clusters, update_memberships
from longclust._kernels.runtime import Floats, Ints
from longclust.progress import count_step


class Prototypes(ABC):
    """Fitted cluster representatives, sufficient to assign new points."""

    @abstractmethod
    def compute_distances(self, points: Floats) -> Floats:
        """Return squared distances, of shape (cluster, point)."""

    def find_nearest(self, points: Floats) -> Ints:
        """Return the index of the nearest cluster to each point; ties go to the lowest."""
        return find_nearest_clusters(self.compute_distances(points))


class CMeansSolver(ABC):
    """The state of one c-means variant during one run."""

    prototypes: Prototypes

    @abstractmethod
    def run_iteration(self, m: float, memberships: Floats) -> tuple[float, float]:
        """Refit the prototypes, then the memberships in place.

        Returns the objective and the largest change of a membership.
        """


class CMeansFit(NamedTuple):
    prototypes: Prototypes
    memberships: Floats
    objectives: list[float]
    n_iter: int
    is_converged: bool


# Called with the points and the initial memberships to the power m.
SolverFactory = Callable[[Floats, Floats], CMeansSolver]


def run_alternation(
    create_solver: SolverFactory, points: Floats, start: Floats, m: float, tol: float, max_iter: int
) -> CMeansFit:
    """Iterate from the memberships `start` until their largest change is below `tol`."""
    memberships = np.array(start, float, order="C")
    solver = create_solver(points, memberships**m)
    objectives: list[float] = []
    change = np.inf
    while change >= tol and len(objectives) < max_iter:
        count_step()
        objective, change = solver.run_iteration(m, memberships)
        objectives.append(objective)
    return CMeansFit(solver.prototypes, memberships, objectives, len(objectives), change < tol)


def compute_memberships(distances: Floats, m: float) -> Floats:
    """Memberships from squared distances. Clusters at distance zero share a point equally."""
    memberships = np.zeros(distances.shape)
    update_memberships(np.array(distances, float, order="C"), m, memberships)
    return memberships


def encode_one_hot(labels: Ints, n_clusters: int) -> Floats:
    """Return the 0/1 memberships of `labels`, of shape (cluster, point)."""
    return (labels == np.arange(n_clusters)[:, None]).astype(float)


def divide_by_totals(sums: Floats, totals: Floats, fallback: Floats | float = 0.0) -> Floats:
    """Return ``sums / totals``, with `fallback` where `totals` is zero."""
    if totals.all():
        return sums / totals
    return np.divide(sums, totals, out=np.full(sums.shape, fallback), where=totals > 0)
