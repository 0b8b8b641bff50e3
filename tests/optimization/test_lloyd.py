import numpy as np
import pytest
from scipy.spatial.distance import cdist

from longclust._kernels.lloyd import TILE_SIZE, compute_centre_distances
from longclust.optimization.lloyd import build_points, init_nested_kmeans_plusplus, run_lloyd


@pytest.mark.parametrize(("k", "n_cells"), [(1, 1), (2, 4), (3, 7), (5, 9)])
def test_distances_and_centres_match_numpy_for_any_remainder(k, n_cells):
    rows = np.random.default_rng(0).normal(size=(TILE_SIZE + 5, n_cells))
    points = build_points(rows)
    expected = cdist(rows[:k], rows, "sqeuclidean")
    for variant in (points, points._replace(has_missing=True)):
        np.testing.assert_allclose(compute_centre_distances(variant, rows[:k]), expected)
        (run,) = run_lloyd(variant, rows[None, :k])
        means = [rows[run.labels == j].mean(axis=0) for j in range(k)]
        np.testing.assert_allclose(run.centres, means)
        np.testing.assert_array_equal(run.labels, cdist(rows, means).argmin(axis=1))


def test_nested_starts_do_not_depend_on_the_other_ks():
    points, ks = build_points(np.random.default_rng(0).normal(size=(40, 3))), [1, 2, 3, 6, 9]
    for k, starts in zip(ks, init_nested_kmeans_plusplus(points, ks, 4, seed=1), strict=True):
        assert starts.shape == (4, k, 3)
        np.testing.assert_array_equal(starts, *init_nested_kmeans_plusplus(points, [k], 4, seed=1))
