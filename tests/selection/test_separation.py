"""The test for a valley between two clusters, on values with no sampling noise."""

import numpy as np
import pytest
from scipy.stats import norm

import longclust as lc
from longclust.selection.separation import measure_valley


def create_normal(size, mean=0.0, sd=1.0):
    return norm.ppf((np.arange(size) + 0.5) / size, mean, sd)


def measure_clusters(first, second):
    weights = np.repeat(np.eye(2), [len(first), len(second)], axis=1)
    return measure_valley(0, 1, "location", np.concatenate([first, second]), weights)


def measure_halves(values, cut=0.0):
    return measure_clusters(values[values < cut], values[values >= cut])


def test_distance_is_in_within_cluster_sds():
    pair = measure_clusters(create_normal(300, 0, 2), create_normal(200, 10, 2))
    assert pair.distance == pytest.approx(5, rel=0.01)


@pytest.mark.parametrize(("size", "expected"), [(1000, True), (30, False)])
def test_shallow_valley_is_significant_only_in_a_large_sample(size, expected):
    assert measure_clusters(create_normal(size), create_normal(size, 3)).is_distinct == expected


def test_rounding_does_not_make_a_valley():
    values = np.round(create_normal(2000) / 0.4) * 0.4
    assert not measure_halves(values, 0.1).is_distinct


def test_small_distant_group_needs_no_significant_valley():
    assert measure_clusters(create_normal(200), create_normal(4, 5.5)).is_distinct


def test_few_tied_subjects_in_a_tail_are_not_distant():
    assert not measure_clusters(create_normal(200), np.full(3, 2.7)).is_distinct


def test_distant_clusters_with_a_filled_valley_are_not_separated():
    first = np.concatenate([create_normal(700, 0, 0.5), np.linspace(0, 2.5, 500)])
    second = np.concatenate([create_normal(30, 5, 0.5), np.linspace(2.5, 5, 500)])
    weights = np.array([np.r_[np.ones(700), np.full(500, 0.3), np.zeros(530)], np.zeros(1730)])
    weights[1, 1200:] = np.r_[np.ones(30), np.linspace(0.05, 0.05, 500)]
    pair = measure_valley(0, 1, "location", np.concatenate([first, second]), weights)
    assert pair.distance > 3.3 and not pair.is_distinct


def test_subjects_unseen_where_clusters_differ_are_left_out(rng):
    values = rng.normal(size=(200, 6))
    values[100:, 3:] += 6
    values[::3, 3:] = np.nan
    table = lc.cluster(values, 2, correlation="independence", method="mixture").separation
    assert (table["position"].isna() == (table["subject"] % 3 == 0)).all()
    assert table["distinct"].all()


@pytest.mark.parametrize(("probability", "expected"), [(0.65, False), (0.8, True)])
def test_discrete_clusters_are_separated_by_their_overlap(probability, expected, rng):
    """Eight answers at p and at 1 - p overlap like normal groups 1.7 or 3.8 SDs apart."""
    values = rng.random((1000, 8)) < np.repeat([probability, 1 - probability], 500)[:, None]
    options = {"means": "polynomial", "degree": 0, "correlation": "independence", "n_init": 2}
    assert lc.cluster(values.astype(float), 2, **options).separation["distinct"].all() == expected
