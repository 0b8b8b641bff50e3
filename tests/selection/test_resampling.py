"""Subsamples, Jaccard indices and the votes of repeated searches."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import longclust as lc
from longclust.data.blocks import Block
from longclust.data.chunks import Chunk
from longclust.selection.evidence import Evidence
from longclust.selection.resampling import Resampler, compute_jaccard, draw_subsamples

LABELS = np.repeat([0, 1], 100)


def create_block(size=200, **columns):
    values = np.arange(size, dtype=float).reshape(-1, 1, 1)
    layout = SimpleNamespace(has_irregular_times=False)
    return Block(layout, Chunk(0, values, values, columns=columns), np.ones(size))


def create_clusters(n_moved=0):
    """Two clusters, with the first `n_moved` subjects in the wrong one."""
    memberships = np.eye(2)[:, np.where(np.arange(200) < n_moved, 1, LABELS)]
    classification = SimpleNamespace(memberships=memberships)
    return SimpleNamespace(k=2, classify_subjects=lambda block: classification)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(-1, 2)), min_size=1, max_size=20))
def test_jaccard_index_equals_that_of_sets(pairs):
    labels, new_labels = np.array(pairs).T
    clusters, matches = (
        [set(np.flatnonzero(x == j)) for j in range(3)] for x in (labels, new_labels)
    )
    expected = [max(len(a & b) / max(len(a | b), 1) for b in matches) for a in clusters]
    assert_allclose(compute_jaccard(labels, new_labels, 3), expected)


def test_subsamples_omit_different_tenths(rng):
    subsamples = draw_subsamples(create_block(), rng)
    omitted = [set(range(200)) - set(x.chunk.values.ravel()) for x in subsamples]
    assert [len(x) for x in omitted] == [20] * 3 and len(set.union(*omitted)) == 60


def test_subsamples_omit_whole_sampling_units(rng):
    for subsample in draw_subsamples(create_block(unit=np.arange(200) // 10), rng):
        assert list(np.unique(subsample.chunk.columns["unit"], return_counts=True)[1]) == [10] * 18


def test_few_sampling_units_are_subsampled_by_subject(rng):
    subsamples = draw_subsamples(create_block(unit=np.arange(200) // 50), rng)
    assert [len(subsample) for subsample in subsamples] == [180] * 3


def test_merged_subjects_are_omitted_one_at_a_time(rng):
    block = replace(create_block(2, copies=np.array([150, 50])), weights=np.array([150.0, 50.0]))
    for subsample in draw_subsamples(block, rng):
        assert subsample.total_weight == pytest.approx(180) and len(subsample) == 2


@pytest.mark.parametrize(
    ("moved_counts", "expected"),
    [((0, 20, 90), True), ((90, 0, 0), True), ((0, 30, 30), False), ((30, 30, 0), False)],
)
def test_clusters_reproduce_if_most_subsamples_match_them(moved_counts, expected):
    def create_search(block, seed):
        return SimpleNamespace(search_again=lambda _: create_clusters(moved_counts[seed - 1]))

    resampler = Resampler(create_block(), 0, create_search)
    assert resampler.reproduces(create_clusters()) == expected
    index = resampler.compute_jaccard(create_clusters())[0]
    assert index == pytest.approx(1 - np.median(moved_counts) / 100)


@pytest.mark.parametrize(("gain", "expected"), [(50, False), (200, True)])
def test_only_a_decisive_gain_is_not_measured_again(gain, expected):
    search = SimpleNamespace(compute_evidence={1: gain, 2: 0}.get)
    subsample = SimpleNamespace(compute_evidence=lambda k: 0)
    assert Evidence(search, [])._beats(2, 1, subsample) == expected


@pytest.mark.parametrize(
    "options",
    [{}, {"correlation": None}, {"method": "kmeans"}, {"method": "fuzzy"}, {"family": "censored"}],
    ids=["default", "plain", "kmeans", "fuzzy", "censored"],
)
def test_every_method_has_jaccard_indices_that_survive_pickling(options, rng):
    values = (rng.normal(size=(60, 3)) + 6 * (np.arange(60) % 2)[:, None]).clip(0)
    if "family" not in options:
        values += rng.normal(size=values.shape)
    result = lc.cluster(values, 2, n_init=2, **options)
    unpickled = pickle.loads(pickle.dumps(result))
    assert (result.diagnostics["jaccard"] > 0.95).all() and "jaccard" in result.summary()
    assert_allclose(unpickled.diagnostics["jaccard"], result.diagnostics["jaccard"])


def test_arbitrary_split_has_a_low_index_and_a_note(rng):
    result = lc.cluster(rng.normal(size=(300, 20)), 4, correlation=None)
    assert result.diagnostics["jaccard"].min() < 0.6
    assert "Jaccard index under 0.75" in result.summary()
