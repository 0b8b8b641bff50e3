"""Plain K-means on a table of points, with restarts."""

from functools import partial
from itertools import groupby, pairwise
from numbers import Real
from typing import NamedTuple

import numpy as np

from longclust._kernels.lloyd import Points, iterate_lloyd, seed_centres
from longclust._kernels.runtime import Floats, Ints, is_worker_thread, parallel_map
from longclust.errors import InputError
from longclust.messages import format_option

MIN_PARALLEL_SIZE = 20_000  # points x cells


class KMeansResult(NamedTuple):
    labels: Ints
    centres: Floats
    inertia: float
    n_iter: int


def resolve_minkowski_power(distance: str, power: float | None) -> float:
    if (distance == "minkowski") != (power is not None):
        raise InputError(
            f"The 'minkowski' distance needs {format_option('power')}, and no other takes it."
        )
    if power is not None and not (isinstance(power, Real) and 1 <= power <= 20):
        raise InputError(f"{format_option('power', power)} must be a number from 1 to 20.")
    return float(power or {"euclidean": 2, "manhattan": 1}[distance])


def build_points(rows: Floats, weights: Floats | None = None, power: float = 2.0) -> Points:
    """Convert (point, cell) `rows` to the column-major layout of the kernels."""
    weights = np.ones(len(rows)) if weights is None else weights
    return Points(np.array(rows.T, float, order="C"), weights, bool(np.isnan(rows).any()), power)


def init_kmeans_plusplus(points: Points, k: int, n_init: int, rng: np.random.Generator) -> Floats:
    """Return greedy k-means++ centres, by (start, cluster, cell)."""
    return _seed_centres(points, rng.random((n_init, k, _count_trials(k))))


def init_nested_kmeans_plusplus(
    points: Points, ks: list[int], n_init: int, seed: int
) -> list[Floats]:
    """Return greedy k-means++ centres for each of the sorted `ks`, by (start, cluster, cell).

    Centres are chosen in sequence, so all k with the same number of trials share one sequence.
    The centres at a k do not depend on the other `ks`.
    """
    starts = []
    for n_trials, group in groupby(ks, _count_trials):
        group_ks = list(group)
        uniforms = np.random.default_rng([seed, n_trials]).random((group_ks[-1], n_init, n_trials))
        centres = _seed_centres(points, uniforms.swapaxes(0, 1).copy())
        starts += [centres[:, :k] for k in group_ks]
    return starts


def run_lloyd(
    points: Points, initial_centres: Floats, max_iter: int = 200, tol: float = 0.0
) -> list[KMeansResult]:
    """Run Lloyd's algorithm from each start, and return the results by increasing inertia."""
    centres = np.array(initial_centres, float, order="C")
    points = points._replace(has_missing=points.has_missing or bool(np.isnan(centres).any()))
    runs = parallel_map(
        lambda batch: iterate_lloyd(points, batch, int(max_iter), float(tol))[:3],
        _split_starts(points, centres),
    )
    labels, inertia, n_iter = map(np.concatenate, zip(*runs, strict=True))
    results = map(KMeansResult, labels, centres, inertia.tolist(), n_iter.tolist(), strict=True)
    return sorted(results, key=lambda result: result.inertia)


def count_distinct_rows(rows: Floats, max_count: int) -> int:
    """Count the distinct `rows`, stopping at `max_count`."""
    keys = set()
    for row in rows:
        keys.add(np.where(row == row, row + 0.0, np.nan).tobytes())  # canonical -0.0 and NaN
        if len(keys) == max_count:
            break
    return len(keys)


def is_same_partition(labels: Ints, other_labels: Ints, k: int, min_overlap: float) -> bool:
    """Whether a fraction `min_overlap` of the labels match, up to a renumbering of clusters."""
    contingency = np.bincount(labels * k + other_labels, minlength=k * k).reshape(k, k)
    n_matching = min(sum(map(max, table.tolist())) for table in (contingency, contingency.T))
    return bool(n_matching >= min_overlap * len(labels))


def select_distinct_partitions(
    partitions: list[KMeansResult], max_count: int, inertia_rtol: float, min_overlap: float
) -> list[KMeansResult]:
    """Select up to `max_count` of the sorted `partitions`, within `inertia_rtol` of the best.

    A partition is a duplicate if a fraction `min_overlap` of its labels match a selected one's.
    """
    best = partitions[0]
    stride, n_labels = len(best.labels) // 1000 + 1, len(best.centres) + 1  # -1 is a label too
    selected, selected_labels = [best], [best.labels[::stride] + 1]
    max_inertia = best.inertia * (1 + inertia_rtol)
    for previous, run in pairwise(partitions):
        if len(selected) < max_count and previous.inertia * (1 + 1e-9) < run.inertia < max_inertia:
            labels = run.labels[::stride] + 1
            if not any(
                is_same_partition(x, labels, n_labels, min_overlap) for x in selected_labels
            ):
                selected.append(run)
                selected_labels.append(labels)
    return selected


def fit_kmeans(
    rows: Floats,
    k: int,
    *,
    n_init: int,
    rng: np.random.Generator,
    centres: Floats | None = None,
    max_iter: int = 300,
    tol: float = 0.0,
) -> KMeansResult:
    """Return the best of `n_init` runs, or the single run from `centres`.

    A run stops when no label changes, or the relative change in inertia is below `tol`.
    """
    points = build_points(rows)
    if centres is not None:
        return run_lloyd(points, np.asarray(centres)[None], max_iter, tol)[0]
    return run_lloyd(points, init_kmeans_plusplus(points, k, n_init, rng), max_iter, tol)[0]


def _count_trials(k: int) -> int:
    """Return the number of candidates from which greedy k-means++ selects each centre."""
    return 2 + int(np.log(k))


def _seed_centres(points: Points, uniforms: Floats) -> Floats:
    batches = parallel_map(partial(seed_centres, points), _split_starts(points, uniforms))
    return np.concatenate(batches)


def _split_starts(points: Points, by_start: Floats) -> list[Floats]:
    """Split `by_start` into views of one start each, if `points` is large enough for threads."""
    if points.columns.size < MIN_PARALLEL_SIZE or is_worker_thread():
        return [by_start]
    return [by_start[i : i + 1] for i in range(len(by_start))]
