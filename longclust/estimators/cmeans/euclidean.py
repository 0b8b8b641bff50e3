"""Fuzzy c-means with Euclidean distances."""

from dataclasses import dataclass
from itertools import pairwise

from longclust._kernels.cmeans import compute_squared_distances, run_fused_update
from longclust._kernels.runtime import Floats, parallel_map
from longclust.estimators.cmeans.alternation import CMeansSolver, Prototypes, divide_by_totals

_MIN_WORK_PER_THREAD = 1_000_000  # points x features x clusters


@dataclass(frozen=True)
class EuclideanCentres(Prototypes):
    centres: Floats

    def compute_distances(self, points: Floats) -> Floats:
        return compute_squared_distances(points, self.centres)


class EuclideanSolver(CMeansSolver):
    """Computes the memberships and the sums for the next centres in one pass."""

    def __init__(self, points: Floats, weights: Floats) -> None:
        self.points = points
        self.centres = compute_weighted_centres(points, weights)
        n_points = points.shape[1]
        max_spans = n_points * self.centres.size // _MIN_WORK_PER_THREAD
        n_spans = min(2 ** max_spans.bit_length() // 2, 32) or 1  # round down to a power of 2
        self.spans = list(pairwise(n_points * i // n_spans for i in range(n_spans + 1)))

    def run_iteration(self, m: float, memberships: Floats) -> tuple[float, float]:
        self.prototypes = EuclideanCentres(self.centres)
        span_results = parallel_map(
            lambda span: run_fused_update(self.points, *span, self.centres, m, memberships),
            self.spans,
        )
        objectives, changes, span_sums = zip(*span_results, strict=True)
        sums = sum(span_sums[1:], span_sums[0])
        self.centres = divide_by_totals(sums[:, :-1], sums[:, -1:], self.centres)
        return sum(objectives), max(changes)


def compute_weighted_centres(
    points: Floats, weights: Floats, fallback: Floats | float = 0.0
) -> Floats:
    """Return the weighted means of `points`, of shape (cluster, feature)."""
    return divide_by_totals(weights @ points.T, weights.sum(axis=1, keepdims=True), fallback)
