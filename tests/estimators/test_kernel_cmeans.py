import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score

from longclust import FuzzyCMeans, InputError, KernelFuzzyCMeans
from longclust.estimators.cmeans import feature_space
from longclust.estimators.cmeans.adaptive_metric import METRICS

POINTS = np.array([(0, 0), (1, 1), (2, 1), (4, 0), (5, 2), (5, 3)])
INITIAL_MEMBERSHIPS = np.repeat(np.eye(2), 3, axis=0)
# After one step: M11, M12 and M22 of the first cluster, a membership, and the objective.
# At convergence: the objective, the membership of the new point (3, 1), and the objective on iris.
EXPECTED_VALUES = """
input   identity        1         0        1        0.834951 1.334596 1.259979 nan      23.982481
input   global_diagonal 1.330816  0        0.751419 0.821846 1.334368 1.249003 nan      20.069624
input   global_full     1.838145 -0.952764 1.037872 0.827392 1.057591 1.050535 nan      15.796471
input   local_diagonal  0.580388  0        1.722986 0.913002 1.059268 0.970440 nan      19.039697
input   local_full      1.111863 -1.634015 3.300769 0.953295 0.536449 0.529696 nan      14.144080
feature identity        1         0        1        0.831301 1.130220 1.088443 0.589521 22.141870
feature global_diagonal 1.222976  0        0.817677 0.827034 1.128670 1.085366 0.633385 18.951181
feature global_full     1.644027 -0.898386 1.099190 0.838102 0.936538 0.928598 0.411936 15.253208
feature local_diagonal  0.587871  0        1.701052 0.910071 0.940072 0.875955 0.827256 18.048314
feature local_full      1.046566 -1.472867 3.028321 0.952892 0.518472 0.504633 0.761032 13.749061
"""


@pytest.mark.filterwarnings("ignore:About 3 rows")
@pytest.mark.parametrize("line", EXPECTED_VALUES.strip().splitlines(), ids=lambda line: line[:23])
def test_matches_worked_examples(line, iris):
    space, metric, *numbers = line.split()
    *first_step, objective, new_membership, iris_objective = map(float, numbers)
    model = KernelFuzzyCMeans(
        2, space=space, metric=metric, init=INITIAL_MEMBERSHIPS, m=2, bandwidth=8, ridge=0
    )
    model.set_params(standardize=False, max_iter=1, tol=0).fit(POINTS)
    actual = [*model.metrics_[0][np.triu_indices(2)], model.memberships_[2, 0], model.objective_]
    assert_allclose(actual, first_step, atol=1e-6)
    model.set_params(max_iter=2000, tol=1e-11).fit(POINTS)
    assert model.objective_ == pytest.approx(objective, abs=1e-6)
    if space == "feature":
        assert model.predict_proba([[3, 1]])[0, 0] == pytest.approx(new_membership, abs=1e-6)
    model = KernelFuzzyCMeans(space=space, metric=metric, m=1.5, init=np.eye(3)[iris[1]], tol=1e-9)
    assert model.fit(iris[0]).objective_ == pytest.approx(iris_objective, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "m"),
    [({"space": "input"}, 1.516649), ({}, 1.375011), ({"metric": "local_full"}, 1.386123)],
)
def test_automatic_fuzzifier_and_bandwidth(options, m, iris):
    model = KernelFuzzyCMeans(**options).fit(iris[0])
    assert_allclose([model.m_, model.bandwidth_], [m, 9.488317], atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    space=st.sampled_from(["input", "feature"]),
    metric=st.sampled_from(METRICS),
    m=st.floats(1.02, 3),
    ridge=st.floats(1e-4, 1),
    n_clusters=st.integers(2, 4),
    n_features=st.integers(1, 9),
    seed=st.integers(0, 1000),
)
def test_objective_is_non_increasing(space, metric, m, ridge, n_clusters, n_features, seed):
    X, _ = make_blobs(40, n_features, centers=3, cluster_std=3, random_state=seed)
    model = KernelFuzzyCMeans(
        n_clusters, space=space, metric=metric, m=m, ridge=ridge, random_state=seed
    )
    model.set_params(init="random", n_init=1, max_iter=15, tol=0).fit(X)
    assert (np.diff(model.objectives_) <= 1e-10 * model.objective_).all()
    assert_allclose(np.linalg.det(model.metrics_), 1)
    assert_allclose(model.memberships_.sum(axis=1), 1)
    assert_allclose(model.predict_proba(X), model.memberships_, atol=1e-9)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("options", [{"kernel": "linear"}, {"kernel": "polynomial", "degree": 1}])
def test_linear_kernels_equal_fuzzy_c_means(options, iris):
    shared_options = {"m": 1.5, "init": np.eye(3)[iris[1]], "tol": 1e-10}
    reference = FuzzyCMeans(**shared_options).fit(iris[0])
    model = KernelFuzzyCMeans(gamma=1, **options, **shared_options).fit(iris[0])
    assert_allclose(model.memberships_, reference.memberships_, atol=1e-12)
    assert_allclose([model.objective_, reference.objective_], 130.235319, atol=1e-6)


def test_the_polynomial_kernel_equals_its_explicit_features(iris):
    X, shared_options = iris[0] + 1, {"m": 1.5, "init": np.eye(3)[iris[1]]}
    augmented = np.column_stack([X / 2, np.ones(150)])
    reference = FuzzyCMeans(**shared_options).fit(
        (augmented[:, None] * augmented[..., None]).reshape(150, -1)
    )
    model = KernelFuzzyCMeans(kernel="polynomial", standardize=False, **shared_options).fit(X)
    assert_allclose(model.memberships_, reference.memberships_, atol=1e-10)


def test_input_and_feature_space_agree_at_large_bandwidth(iris):
    shared_options = {"metric": "global_full", "m": 1.5, "bandwidth": 1e6, "ridge": 0, "tol": 1e-8}
    input_model, feature_model = (
        KernelFuzzyCMeans(space=space, init=np.eye(3)[iris[1]], **shared_options).fit(iris[0])
        for space in ("input", "feature")
    )
    assert_allclose(input_model.memberships_, feature_model.memberships_, atol=1e-5)
    assert input_model.cluster_centers_.shape == (3, 4)
    assert not hasattr(feature_model, "cluster_centers_")


@pytest.mark.parametrize("metric", ["identity", "global_full", "local_diagonal"])
def test_uncached_and_nystrom_fits_match_cached_gram(metric, monkeypatch):
    X, groups = make_blobs(800, 6, centers=3, cluster_std=5, random_state=0)
    model = KernelFuzzyCMeans(metric=metric, init=np.eye(3)[groups], max_iter=5, tol=0)
    cached_memberships = model.fit(X).memberships_
    monkeypatch.setattr(feature_space, "_MAX_CACHE_SIZE", 0)
    assert_array_equal(model.fit(X).memberships_, cached_memberships)
    model.set_params(n_landmarks=200).fit(X)
    assert 0 < np.abs(model.memberships_ - cached_memberships).mean() < 1e-3
    assert_allclose(model.predict_proba(X), model.memberships_, atol=1e-8)


def test_memory_is_subquadratic_in_rows():
    X, groups = make_blobs(10_000, 5, centers=3, random_state=0)
    model = KernelFuzzyCMeans(metric="global_full", n_init=1).fit(X[:50])
    tracemalloc.start()
    model.fit(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(X) ** 2 * 8 / 10
    assert adjusted_rand_score(groups, model.labels_) == 1


def test_a_narrow_kernel_separates_rings():
    X, ring_labels = make_circles(200, noise=0.05, factor=1 / 3, random_state=0)
    model = KernelFuzzyCMeans(2, bandwidth_quantiles=0.2).fit(X)
    assert adjusted_rand_score(ring_labels, model.labels_) == 1


@pytest.mark.parametrize("space", ["input", "feature"])
def test_ridge_handles_collinear_column(space, iris):
    X = np.column_stack([iris[0], iris[0][:, :2].sum(axis=1)])
    model = KernelFuzzyCMeans(space=space, metric="global_full").fit(X)
    assert adjusted_rand_score(iris[1], model.labels_) > 0.85
    with pytest.raises(InputError, match="positive ridge"):
        model.set_params(ridge=0, m=1.5).fit(X)


def test_distant_points_are_assigned_to_nearest_centre():
    model = KernelFuzzyCMeans(2, space="input", init=INITIAL_MEMBERSHIPS).fit(POINTS)
    assert model.predict([[-1e4, 0], [1e4, 0]]).tolist() == [0, 1]
