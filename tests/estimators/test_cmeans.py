import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from scipy.special import softmax
from sklearn.datasets import load_wine, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

from longclust import FuzzyCMeans, HardCMeans, InputError, KernelFuzzyCMeans, metrics
from longclust.estimators.cmeans.alternation import compute_memberships

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "cmeans.json").read_text())
CONVERTER_POINTS = np.array([(1, 3), (1.5, 3.2), (1.3, 2.8), (3, 1)])
BUTTERFLY_POINTS = np.column_stack(
    [[0, 0, 0, 1, 1, 1, 2, 3, 4, 5, 5, 5, 6, 6, 6], [0, 2, 4, 1, 2, 3, 2, 2, 2, 1, 2, 3, 0, 2, 4]]
)
ESTIMATORS = [HardCMeans, FuzzyCMeans, KernelFuzzyCMeans]


def make_partition(n_first, n_second):
    return np.repeat(np.eye(2), [n_first, n_second], axis=0)


def test_hard_cmeans_matches_worked_examples():
    model = HardCMeans(2, init=make_partition(1, 3)).fit(CONVERTER_POINTS)
    assert_allclose(model.cluster_centers_, [(19 / 15, 3), (3, 1)])
    assert model.objective_ == pytest.approx(31 / 150)
    assert_array_equal(model.memberships_, make_partition(3, 1))
    assert_array_equal(model.predict_proba(CONVERTER_POINTS), make_partition(3, 1))
    model = HardCMeans(2, init=make_partition(7, 8)).fit(BUTTERFLY_POINTS)
    assert_allclose(model.cluster_centers_, [(5 / 7, 2), (5, 2)])
    assert model.objective_ == pytest.approx(220 / 7)


def test_an_empty_hard_cluster_is_reseeded():
    model = HardCMeans(2, init=[[1, 3], [100, 100]]).fit(CONVERTER_POINTS)
    assert model.labels_.tolist() == [0, 0, 0, 1]


def test_fuzzy_cmeans_matches_converter_example():
    def fit_model(**options):
        return FuzzyCMeans(2, m=2, init=make_partition(3, 1), **options).fit(CONVERTER_POINTS)

    first_step = fit_model(max_iter=1, tol=0).memberships_[:, 0]
    assert_allclose(first_step, (225 / 227, 6381 / 6466, 5517 / 5554, 0), atol=1e-14)
    loose_fit, converged_fit = fit_model(tol=0.01), fit_model(tol=1e-13)
    assert loose_fit.n_iter_ == 2
    assert_allclose(
        loose_fit.cluster_centers_, [(1.266035, 2.999127), (2.99951, 1.000615)], atol=1e-6
    )
    assert_allclose(converged_fit.memberships_[:, 0], (0.991227, 0.986756, 0.993384, 0), atol=1e-6)
    assert converged_fit.objective_ == pytest.approx(0.2045205985, abs=1e-10)


def test_fuzzy_cmeans_matches_butterfly_example():
    model = FuzzyCMeans(2, m=2, init=make_partition(7, 8), tol=1e-12).fit(BUTTERFLY_POINTS)
    expected = (0.865622, 0.973142, 0.865622, 0.946829, 0.998774, 0.946829, 0.882940, 0.5)
    assert_allclose(model.memberships_[:8, 0], expected, atol=1e-6)
    assert_allclose(model.cluster_centers_, [(0.854773, 2), (5.145227, 2)], atol=1e-6)
    assert model.objective_ == pytest.approx(26.328158, abs=1e-6)


def test_clusters_at_distance_zero_share_the_point():
    distances = np.array([(1, 2, 3), (0, 0.5, 1), (1, 0, 0), (3, 1, 1), (0, 4, 0)])
    expected = np.array([(36, 9, 4), (1, 0, 0), (0, 1, 1), (1, 9, 9), (1, 0, 1)])
    assert_allclose(compute_memberships(distances.T**2, 2.0).T, expected / expected.sum(1)[:, None])


@settings(derandomize=True, deadline=None)
@given(st.floats(1.001, 40), st.floats(0, 100), st.integers(1, 7), st.integers(1, 1100))
def test_memberships_equal_softmax_of_log_distances(m, max_log_distance, n_clusters, n_points):
    log_distances = np.random.default_rng(n_points).uniform(
        -max_log_distance, max_log_distance, (n_clusters, n_points)
    )
    expected = softmax(-log_distances / (m - 1), axis=0)
    assert_allclose(
        compute_memberships(np.exp(log_distances), m), expected, rtol=1e-10, atol=1e-140
    )


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["name"])
def test_equals_e1071(case):
    X, start = np.array(REFERENCE["datasets"][case["dataset"]]), case["start_centres"]
    tol, atol = (1e-12, 1e-5) if case["converged"] else (0, 1e-9)
    model = FuzzyCMeans(len(start), m=case["m"], init=start, max_iter=case["iter_max"], tol=tol)
    model.fit(X)
    assert_allclose(model.memberships_, case["membership"], atol=atol)
    assert_allclose(model.cluster_centers_.ravel(), np.ravel(case["centres"]), atol=atol)
    assert_allclose(model.objective_ / len(X), case["within_error"], atol=atol)
    assert_array_equal(model.labels_ + 1, case["labels"])


def test_separated_groups_in_many_dimensions_do_not_merge():
    X, groups = make_blobs(750, n_features=12, centers=25, random_state=0)
    model = FuzzyCMeans(25).fit(X)
    assert adjusted_rand_score(groups, model.labels_) > 0.99
    assert metrics.partition_coefficient(model.memberships_, normalized=True) > 0.9


@pytest.mark.filterwarnings("ignore:.*at m=3.41")
def test_memberships_collapse_only_above_critical_m():
    X, threshold = scale(load_wine().data), 3.52
    distinct_fit = FuzzyCMeans(m=0.97 * threshold, tol=1e-6, max_iter=2000).fit(X)
    assert distinct_fit.memberships_.std() > 0.01
    with pytest.warns(ConvergenceWarning, match="close to 1/3"):
        collapsed_fit = FuzzyCMeans(m=1.03 * threshold, tol=1e-6, max_iter=2000).fit(X)
    assert collapsed_fit.memberships_.std() < 0.001


def test_reaching_max_iter_warns(iris):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        FuzzyCMeans(max_iter=1).fit(iris[0])


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_invariant_to_units_and_constant_columns(estimator, factor, shift, iris):
    X, start = iris[0], np.eye(3)[iris[1]]
    rescaled = np.column_stack([X, np.full(150, 0.1)]) * factor + shift
    expected = estimator(init=start).fit(X).memberships_
    assert_allclose(estimator(init=start).fit(rescaled).memberships_, expected, atol=1e-4)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_as_many_clusters_as_distinct_rows(estimator):
    X = np.repeat([[0.1, 1], [0.7, 2], [5, 3]], [50, 2, 1], axis=0)
    assert_allclose(np.sort(estimator(3).fit(X).memberships_.sum(axis=0)), [1, 2, 50])
    with pytest.raises(InputError, match="only 3 distinct rows"):
        estimator(4).fit(X)


@pytest.mark.parametrize(
    ("model", "n"),
    [(FuzzyCMeans(4), 60_000), (KernelFuzzyCMeans(4, metric="global_full"), 5200)],
)
def test_threads_do_not_change_the_result(model, n, monkeypatch):
    X, groups = make_blobs(n, n_features=10, centers=4, random_state=0)
    results = []
    for n_threads in (1, 3):
        monkeypatch.setattr("longclust._kernels.runtime.get_thread_count", lambda n=n_threads: n)
        results.append(model.fit(X).memberships_)
    assert_array_equal(*results)
    assert adjusted_rand_score(groups, model.labels_) == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (FuzzyCMeans(m=1), "m=1 must be a number above 1"),
        (FuzzyCMeans(m="high"), "m='high'"),
        (FuzzyCMeans(0), "n_clusters=0"),
        (FuzzyCMeans(4), "below the number of rows"),
        (FuzzyCMeans(n_init=0), "n_init"),
        (FuzzyCMeans(init="best"), "Choose from"),
        (FuzzyCMeans(init=np.ones((2, 2))), r"centres of shape \(3, 2\)"),
        (FuzzyCMeans(init=np.ones((4, 3))), "sum to 1"),
        (HardCMeans(2, init=make_partition(4, 0)), "cluster 1 no members"),
        (HardCMeans(random_state=-1), "random_state"),
        (KernelFuzzyCMeans(bandwidth=0), "bandwidth"),
        (KernelFuzzyCMeans(bandwidth_quantiles=20), "bandwidth_quantiles"),
        (KernelFuzzyCMeans(ridge=-1), "ridge"),
        (KernelFuzzyCMeans(n_landmarks=2), "n_landmarks"),
        (KernelFuzzyCMeans(kernel="linear", metric="global_full"), "requires kernel='gaussian'"),
        (KernelFuzzyCMeans(kernel="polynomial", space="input"), "requires space='feature'"),
        (KernelFuzzyCMeans(kernel="polynomial", degree=2000), "overflows"),
    ],
)
def test_invalid_input_raises(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(CONVERTER_POINTS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        HardCMeans(),
        FuzzyCMeans(),
        KernelFuzzyCMeans(n_init=1),
        KernelFuzzyCMeans(space="input", metric="local_full"),
    ],
    ids=repr,
)
def test_check_estimator(model):
    results = check_estimator(model, on_fail=None)
    assert [
        (result["check_name"], result["exception"])
        for result in results
        if result["status"] == "failed"
    ] == []


def test_hard_c_means_keeps_a_small_group_among_many_rows():
    truth = np.repeat([0, 1, 2], [20_000, 20_000, 15])
    X = np.random.default_rng(0).normal(size=(len(truth), 4))
    X += np.array([[0, 0, 0, 0], [12, 0, 0, 0], [0, 200, 0, 0]])[truth] + 1000
    assert sorted(np.bincount(HardCMeans(3).fit(X).labels_)) == [15, 20_000, 20_000]


def test_merged_centres_warn():
    wine = scale(load_wine().data)
    with pytest.warns(ConvergenceWarning, match="Only 3 of the 4 .* have merged at m=2"):
        merged_fit = FuzzyCMeans(4, m=2).fit(wine)
    assert pdist(merged_fit.cluster_centers_).min() < 0.05
    with warnings.catch_warnings(action="error"):
        assert pdist(FuzzyCMeans(4).fit(wine).cluster_centers_).min() > 1
