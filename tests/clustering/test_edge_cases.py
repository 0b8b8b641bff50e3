"""Degenerate, extreme and invalid inputs of `cluster`."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import longclust as lc

pytestmark = pytest.mark.usefixtures("single_subsample")

METHOD_OPTIONS = {
    "default": {"n_init": 4, "continuum": 0},
    "plain": {"correlation": None},
    "mixture": {"method": "mixture", "n_init": 4, "continuum": 0},
    "kernel": {"method": "kernel_fuzzy", "n_init": 4},
}
parametrize_methods = pytest.mark.parametrize(
    "options", METHOD_OPTIONS.values(), ids=METHOD_OPTIONS
)


@parametrize_methods
def test_subject_without_values_is_unassigned(options, rng):
    values = rng.normal(size=(10, 5)) + 8 * (np.arange(10) % 2)[:, None]
    values[4] = np.nan
    result = lc.cluster(values, 2, **options)
    assert (result.labels == -1).values.tolist() == [i == 4 for i in range(10)]
    assert result.unassigned.to_dict() == {4: "no observed value"}
    assert result.probabilities[4].isnull().all()
    assert "9 assigned, 1 unassigned" in result.summary()
    assert len(result.to_dataframe()) == 10


@parametrize_methods
def test_single_visit_subjects_have_low_probabilities(options, simulated):
    data, _ = simulated("fan")
    data[:2, 1:] = np.nan
    result = lc.cluster(data, 3, **options)
    assert (result.labels >= 0).all()
    assert result.probabilities[:2].max() < 0.9 < result.probabilities[2:].max("cluster").median()
    assert_array_equal(result.probabilities.argmax("cluster"), result.labels)


@parametrize_methods
def test_one_missing_visit_does_not_change_assignment(options, simulated):
    data, _ = simulated("levels", "white")
    highest_subject = int(data.sum(["time", "variable"]).values.argmax())
    before = lc.cluster(data, 3, **options)
    data[highest_subject, 3] = np.nan
    after = lc.cluster(data, 3, **options)
    assert after.labels[highest_subject] == after.means.mean(["time", "variable"]).values.argmax()
    assert adjusted_rand_score(before.labels, after.labels) > 0.97


@parametrize_methods
def test_mean_is_nan_where_a_cluster_has_no_data(options, simulated):
    data, true_labels = simulated("levels", "white", separation=14)
    data[true_labels == 2, -1] = np.nan
    result = lc.cluster(data, 3, **options)
    assert adjusted_rand_score(true_labels, result.labels) == 1
    is_missing = result.means.isnull().values[..., 0]
    assert np.argwhere(is_missing).tolist() == [[result.labels[true_labels == 2][0], 7]]


def test_partly_observed_visits_are_used(rng):
    values, true_labels = rng.normal(size=(80, 4, 2)), np.arange(80) % 2
    values[:, 2, 0] += 12 * true_labels
    values[:20, 2, 1] = np.nan
    assert adjusted_rand_score(true_labels, lc.cluster(values, 2).labels) == 1


@pytest.mark.parametrize("noise", ["white", "ar1", "exchangeable"])
def test_groups_that_differ_only_in_level(noise, simulated):
    data, true_labels = simulated("levels", noise)
    result = lc.cluster(data)
    assert result.k == 3
    assert adjusted_rand_score(true_labels, result.labels) > 0.9


@parametrize_methods
def test_result_is_invariant_to_order_and_units(options, simulated, rng):
    first, _ = simulated(family="gaps", n=90)
    data = xr.concat(
        [first, (first / 3 + rng.normal(size=first.shape)).assign_coords(variable=["b"])],
        "variable",
    )
    permuted = data.isel(subject=rng.permutation(90), variable=[1, 0]) * xr.DataArray(
        [1000, 1], dims="variable"
    )
    permuted = permuted.assign_coords(time=data["time"] * 7 + 3).transpose(
        "variable", "time", "subject"
    )
    expected, actual = lc.cluster(data, 3, **options), lc.cluster(permuted, 3, **options)
    assert_array_equal(expected.labels, actual.labels)
    assert_allclose(expected.probabilities, actual.probabilities, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"correlation": None, "criterion": "ray_turi"}])
def test_result_is_independent_of_thread_count(options, simulated, monkeypatch):
    data, results = simulated(family="gaps", n=45_000)[0], []
    for threads in ("1", "3"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        results.append(lc.cluster(data, [2, 3], n_init=4, **options).dataset)
    xr.testing.assert_identical(*results)


@pytest.mark.parametrize("names", [{0: "stable", 2: "rising"}, {0: 1, 1: 0}])
def test_rename_updates_labels_means_and_probabilities(names, simulated):
    data, _ = simulated()
    original = lc.cluster(data, 3, method="kmeans")
    renamed = original.rename(names)
    for old_name, new_name in names.items():
        assert_array_equal(renamed.labels == new_name, original.labels == old_name)
        assert_array_equal(
            renamed.means.sel(cluster=new_name), original.means.sel(cluster=old_name)
        )
        assert_array_equal(
            renamed.probabilities.sel(cluster=new_name),
            original.probabilities.sel(cluster=old_name),
        )
    assert_array_equal(renamed.predict(data).labels, renamed.labels)
    with pytest.raises(lc.InputError, match="name of its own"):
        original.rename({0: 1})


@parametrize_methods
def test_one_cluster_too_many_clusters_and_five_subjects(options, rng):
    values = rng.normal(size=(5, 4))
    assert lc.cluster(values, 1, **options).criteria.index.tolist() == [1]
    with pytest.raises(lc.InputError, match="too many clusters for 5 subjects"):
        lc.cluster(values, 6, **options)
    result = lc.cluster(values, **options)
    assert result.k == 1
    assert result.criteria.index.max() < 5
    assert "too few" in result.summary()


@parametrize_methods
@pytest.mark.parametrize("shape", [(8, 12), (40, 2), (40, 1), (30, 200)])
def test_extreme_shapes(options, shape, rng):
    true_labels = np.arange(shape[0]) % 2
    result = lc.cluster(rng.normal(size=shape) + 12 * true_labels[:, None], 2, **options)
    assert adjusted_rand_score(true_labels, result.labels) == 1
    assert np.isfinite(result.criteria).all(axis=None)
    assert_allclose(result.probabilities.sum("cluster"), 1)


def test_constant_first_visit(simulated):
    data, true_labels = simulated("fan")
    data[:, 0] = 0
    result = lc.cluster(data)
    assert adjusted_rand_score(true_labels, result.labels) > 0.9
    assert (result.means[:, 0] == 0).all()
    assert "same for everyone at time 0" in result.summary()


def test_redundant_variables_are_excluded(simulated):
    data, _ = simulated(family="gaps")
    redundant = np.concatenate([data, 100 - 2 * data, 0 * data + 7], axis=2)
    expected, result = lc.cluster(data, 3), lc.cluster(redundant, 3)
    assert_array_equal(expected.labels, result.labels)
    assert_allclose(result.means[..., 1], 100 - 2 * expected.means[..., 0])
    assert "follows from the other variables" in result.summary()
    transformed = lc.mahalanobis_transform(redundant, result.correlation)
    assert_allclose(lc.inverse_mahalanobis_transform(transformed, result.correlation), redundant)


@parametrize_methods
def test_huge_and_tiny_values(options, simulated):
    data, _ = simulated(family="gaps", n=90)
    expected = lc.cluster(data, 3, **options)
    for scale, offset in [(1, 1e9), (1e9, 0), (1e-9, 0)]:
        actual = lc.cluster(data * scale + offset, 3, **options)
        assert_array_equal(expected.labels, actual.labels)
        assert_allclose((actual.means - offset) / scale, expected.means, atol=1e-4)


@parametrize_methods
def test_duplicate_curves_separate_perfectly(options):
    values = np.repeat([[0, 0, 0, 0], [1, 2, 3, 4], [4, 4, 1, 1]], [12, 10, 8], axis=0)
    result = lc.cluster(values, range(1, 5), **options)
    assert result.k == 3
    assert_array_equal(result.labels, np.repeat([0, 1, 2], [12, 10, 8]))


@pytest.mark.parametrize("method", ["kmeans", "mixture"])
def test_single_outlier_is_flagged_and_forms_no_cluster(method, simulated):
    data, true_labels = simulated()
    data[5, 3] += 60
    result = lc.cluster(data, method=method)
    assert result.k == 3
    assert result.atypical[5]
    assert result.select(4).sizes.min() >= 3
    assert adjusted_rand_score(true_labels, result.labels) > 0.9


def test_input_is_neither_mutated_nor_aliased(simulated):
    data, _ = simulated(family="gaps")
    before = data.copy()
    result = lc.cluster(data, 3, profile="centered")
    xr.testing.assert_identical(data, before)
    data[:] = 0
    assert_array_equal(result.probabilities.argmax("cluster"), result.labels)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0},
        {"k": 2.5},
        {"k": []},
        {"k": range(1, 10**9)},
        {"method": "ward"},
        {"correlation": "ar2"},
        {"correlation": np.eye(8)},
        {"criterion": "gap"},
        {"n_init": 0},
        {"init": "best"},
        {"init": np.zeros((3, 2))},
        {"init": np.eye(8)[:3], "k": 2},
        {"distance": "manhattan"},
        {"distance": "minkowski", "correlation": None},
        {"m": 1},
        {"min_visits": 99},
        {"init": "given"},
        {"standardize": "no"},
    ],
)
def test_invalid_options_raise_input_error(options, simulated):
    with pytest.raises(lc.InputError):
        lc.cluster(simulated()[0], **options)


def test_every_subject_misses_one_planned_visit(simulated):
    data, true_labels = simulated(n=160)
    data.values[np.arange(160), np.arange(160) % 8] = np.nan
    assert adjusted_rand_score(true_labels, lc.cluster(data).labels) > 0.9


def test_duplicate_visit_is_detected_with_missing_values(simulated):
    data, true_labels = simulated()
    data[:, 3] = data[:, 2]
    data[0, 5], data[1, 2:4] = np.nan, np.nan
    result = lc.cluster(data)
    assert "1 exact constraint" in result.summary()
    assert adjusted_rand_score(true_labels, result.labels) > 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["kmeans", "mixture"])
def test_centred_profiles_when_some_subjects_lack_a_variable(method, simulated, rng):
    first, true_labels = simulated()
    values = np.concatenate([first, first + rng.normal(size=first.shape)], axis=2)
    values[:30, :, 1] = np.nan
    result = lc.cluster(values, k=3, profile="centered", method=method, n_init=4)
    assert adjusted_rand_score(true_labels, result.labels) > 0.9
    assert_allclose(result.by_cluster("profile_means").mean("time"), 0, atol=1e-9)


def test_constraint_on_a_single_variable_is_rejected(simulated):
    data = simulated()[0].values
    with pytest.raises(lc.InputError, match="y2 never changes within a subject"):
        lc.cluster(np.concatenate([data, data[::-1, :1] + 0 * data], axis=2))
    with pytest.raises(lc.InputError, match="y2 has the same mean"):
        lc.cluster(np.concatenate([data, (data - data.mean(1, keepdims=True))[::-1]], axis=2))


def test_fit_with_a_constant_visit_is_rejected_for_other_data(simulated):
    data, true_labels = simulated()
    change = lc.profile(data, "change")
    fit = lc.estimate_correlation(change, groups=true_labels)
    assert adjusted_rand_score(true_labels, lc.cluster(change, 3, correlation=fit).labels) > 0.9
    with pytest.raises(lc.InputError, match="constant visit"):
        lc.cluster(data, 3, correlation=fit)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_plain_kmeans_assigns_cohorts_with_no_visit_in_common(k, simulated):
    data, _ = simulated()
    data[:75, :4], data[75:, 4:] = np.nan, np.nan
    assert (lc.cluster(data, k, correlation=None).labels >= 0).all()


@pytest.mark.parametrize("method", ["kmeans", "fuzzy"])
@pytest.mark.parametrize("n", [150, 5000])
def test_means_are_robust_to_a_gross_error(method, n, simulated):
    data, _ = simulated(n=n)
    clean = lc.cluster(data, 3, method=method, n_init=4)
    data[5, 3] = 1e5
    result = lc.cluster(data, method=method, n_init=4)
    assert (result.k, result.atypical[5]) == (3, True)
    assert adjusted_rand_score(clean.labels, result.labels) > 0.95
    assert_allclose(np.sort(result.means, axis=0), np.sort(clean.means, axis=0), atol=0.2)


def test_renamed_means_keep_their_order_in_the_transform(simulated):
    result = lc.cluster(simulated()[0], 3, method="kmeans")
    renamed = result.rename({0: "z", 1: "a", 2: "m"})
    expected, actual = (lc.mahalanobis_transform(r.means, r.correlation) for r in (result, renamed))
    assert actual["cluster"].values.tolist() == ["z", "a", "m"]
    assert_array_equal(expected, actual)


def test_coordinate_may_share_a_name_with_an_output_column(simulated):
    data = simulated()[0].assign_coords(reason=("subject", np.arange(150)))
    assert (lc.cluster(data, 3, method="kmeans").to_dataframe()["reason"] == "").all()
