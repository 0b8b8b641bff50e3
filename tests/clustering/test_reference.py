"""Agreement with R (nlme, kml, longitudinalData), scikit-learn and worked examples."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import longclust as lc
from longclust.optimization.kmeans_initialization import INIT_METHODS, select_distant_seeds
from longclust.optimization.lloyd import build_points


def load_reference(name):
    return json.loads((Path(__file__).parents[1] / "reference" / f"{name}.json").read_text())


def parametrize_cases(source):
    return pytest.mark.parametrize("case", source["cases"], ids=lambda case: case["name"])


NLME, KML, CRITERIA = map(load_reference, ["nlme", "kml", "criteria"])
STRUCTURES = {
    "independent": ("independence", None),
    "compound_symmetry": ("exchangeable", None),
    "exp_nugget": ("exponential", None),
    "unstructured_correlation": ("unstructured", "constant"),
    "ar1_var_by_time": ("ar1", "by_time"),
    "unstructured_var_by_time": ("unstructured", None),
}


@parametrize_cases(NLME)
def test_correlation_fits_equal_nlme(case):
    data = lc.as_trajectories(
        np.array(NLME["datasets"][case["dataset"]], float), time=NLME["times"]
    )
    name = case["name"].split("/")[1]
    structure, variance = STRUCTURES.get(name, (name, None))
    fit = lc.estimate_correlation(data, structure, groups=NLME["groups"], variance=variance)
    assert fit.log_likelihood == pytest.approx(case["log_likelihood"], abs=1e-5)
    assert fit.bic == pytest.approx(case["BIC"], abs=1e-4)
    assert fit.n_parameters == case["n_parameters"]
    assert_allclose(fit.correlation, case["correlation"], atol=1e-3)
    assert_allclose(np.sqrt(np.diag(fit.covariance)), case["sd_by_time"], rtol=1e-3)
    if structure != "unstructured":
        assert fit.parameters == pytest.approx(dict(case["parameters"]), rel=2e-3)


@parametrize_cases(KML)
def test_partitions_from_given_centres_equal_kml(case):
    values = np.array(KML["datasets"][case["dataset"]], float)
    result = lc.cluster(
        values,
        correlation=None,
        init=np.array(case["start_centres"], float),
        distance=case["distance"],
        centers=case["centre"],
    )
    assert_array_equal(result.labels + 1, case["labels"])
    assert_allclose(result.means, np.atleast_3d(np.array(case["centres"], float)), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("euclidean", {}),
        ("manhattan", {"metric": "manhattan"}),
        ("minkowski_3", {"metric": "minkowski", "power": 3}),
    ],
)
def test_gower_distances_equal_r(name, options):
    actual = lc.distances(np.array(KML["distances"]["y"], float), **options)
    assert_allclose(actual, np.array(KML["distances"][name], float), atol=1e-9)


def test_variables_combine_in_either_order():
    data = np.zeros((2, 3, 2))
    data[1] = np.array([[3, np.nan, np.nan], [1, 2, 3]]).T
    actual = [lc.distances(data, combine=order)[0, 1] for order in ("cells", "variables", "times")]
    assert_allclose(actual, [5.874, 6.403, 6], atol=1e-3)


@pytest.mark.parametrize("case", KML["max_dist_seeds"])
def test_max_dist_seeds_equal_kml(case, rng):
    points = build_points(np.array(KML["datasets"][case["dataset"]], float))
    assert_array_equal(
        np.add(select_distant_seeds(points, 6, rng, "pair", False), 1), case["seed_rows"]
    )


@pytest.mark.parametrize("rule", INIT_METHODS)
def test_every_init_method_finds_separated_groups(rule, simulated):
    data, true_labels = simulated("levels", "white", "gaps", separation=14)
    result = lc.cluster(data, 3, correlation=None, init=rule)
    assert metrics.adjusted_rand_score(true_labels, result.labels) > 0.97


@parametrize_cases(CRITERIA)
def test_criteria_equal_r(case):
    actual = lc.score(np.array(CRITERIA["datasets"][case["dataset"]]), case["labels"])
    names = ["calinski_harabasz", "calinski_harabasz_2", "calinski_harabasz_3", "ray_turi"]
    expected = np.abs(list(case["criteria"].values()))
    assert_allclose(actual[[*names, "davies_bouldin_pairwise"]], expected, rtol=1e-9)


TWELVE_POINTS = np.array(
    [[18, 17, 20, 15, 14, 13, 4, 6, 5, 13, 12, 15], [4, 4, 4, 7, 9, 5, 6, 3, 5, 11, 10, 10]]
).T


@pytest.mark.parametrize(
    ("values", "groups", "expected"),
    [
        (
            [[5, 2], [-1, 0], [9, 4]],
            "ABA",
            [10, 4.8667, 9.7333, 4.8667, 0.26171, 0.52342, 0.52321, 0.022831],
        ),
        (
            TWELVE_POINTS,
            "AAAAAABBBAAA",
            [131.111, 18.958, 2.085, 18.958, 0.4499, 1.2945, 0.6705, 0.0495],
        ),
        (
            TWELVE_POINTS,
            "BBBAAACCCAAA",
            [44, 34.330, 9.324, 48.549, 0.4477, 0.9549, 0.7108, 0.0421],
        ),
        (
            TWELVE_POINTS,
            "BBBDADCCCAAA",
            [22.333, 42.667, 22, 73.901, 0.5450, 0.8843, 0.9529, 0.0573],
        ),
        (
            TWELVE_POINTS,
            "BBBCACDEDAAA",
            [16.667, 38.115, 34.226, 76.230, 0.4731, 0.5999, 0.8424, 0.0817],
        ),
    ],
)
def test_worked_examples_of_the_thesis(values, groups, expected):
    assert_allclose(lc.score(values, list(groups)).drop("silhouette"), expected, rtol=1.1e-3)


@pytest.mark.parametrize("correlation", [None, "ar1"])
def test_criteria_equal_scikit_learn_in_the_fitted_metric(correlation, simulated):
    data, _ = simulated()
    options = {"criterion": "silhouette", "correlation": correlation}
    result = lc.cluster(data, [2, 3, 4], **options)
    for k in (2, 3, 4):
        selected, row = result.select(k), result.criteria.loc[k]
        points = (lc.mahalanobis_transform(data, selected.correlation) if correlation else data)[
            ..., 0
        ]
        assert row.calinski_harabasz == pytest.approx(
            metrics.calinski_harabasz_score(points, selected.labels)
        )
        assert row.davies_bouldin == pytest.approx(
            metrics.davies_bouldin_score(points, selected.labels)
        )
        assert row.silhouette == pytest.approx(metrics.silhouette_score(points, selected.labels))
    assert result.k == result.criteria.silhouette.idxmax()
    assert "bic" not in result.criteria


def test_median_centres_treat_a_weight_as_repeated_subjects():
    data, counts = lc.simulate([9, 8], means=[0, 30], time=range(3)), np.arange(17) % 4 + 1
    options = {"correlation": None, "centers": "median", "criterion": "calinski_harabasz"}
    weighted = lc.cluster(data.assign_coords(w=("subject", counts)), 2, weights="w", **options)
    repeated = lc.cluster(data.values.repeat(counts, axis=0), 2, **options)
    assert_allclose(np.sort(weighted.means, axis=0), np.sort(repeated.means, axis=0))
