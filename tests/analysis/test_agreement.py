from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import longclust as lc


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=4, max_size=20))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_agreement_matches_brute_force(rows):
    a, b = np.array(rows).T
    agreement = lc.agreement(a, b)
    is_same_cluster = np.array([(p[0] == q[0], p[1] == q[1]) for p, q in combinations(rows, 2)])
    null_mean, maximum = is_same_cluster.mean(axis=0).prod(), is_same_cluster.mean()
    pair_fraction = is_same_cluster.all(axis=1).mean()
    index = (pair_fraction - null_mean) / (maximum - null_mean) if maximum > null_mean else 1
    assert agreement.adjusted_rand_index == pytest.approx(index)
    best_share = max(np.mean(np.array(names)[a] == b) for names in permutations(range(4)))
    assert agreement.matched_share == pytest.approx(best_share)
    assert np.trace(agreement.table) == round(best_share * len(rows))
    pd.testing.assert_frame_equal(
        agreement.table.sort_index().sort_index(axis=1), pd.crosstab(a, b), check_names=False
    )


def test_partitions_are_joined_by_id(separated):
    true_labels = separated.data["group"].to_series().map({0: "x", 1: "y", 2: "z"}).iloc[:9:-1]
    agreement = lc.agreement(separated.rename({0: "flat"}), true_labels)
    assert (agreement.adjusted_rand_index, agreement.left_out) == (1, 10)
    assert agreement.matching == {"flat": "x", 1: "y", 2: "z"}


def test_unassigned_subjects_are_left_out_and_counted():
    agreement = lc.agreement([0, 0, 1, 1, -1, 0], ["a", "a", "b", "b", "b", None])
    assert (agreement.adjusted_rand_index, agreement.left_out) == (1, 2)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ([0, 1], [0, 1, 1], "2 and 3"),
        (pd.Series([0, 1], ["a", "a"]), pd.Series([0, 1], ["a", "b"]), "repeated"),
        (pd.Series([0, 1], ["007", "8"]), pd.Series([0, 1], ["7", "08"]), "No subject"),
        (pd.Series([0, 1, 1], pd.Index([1, 2, 3], name="id")), pd.Series([0, 1, 1]), "row number"),
        (np.eye(2), [0, 1], "one label"),
    ],
)
def test_invalid_partitions_raise(a, b, message):
    with pytest.raises(lc.InputError, match=message):
        lc.agreement(a, b)


def test_an_array_without_ids_is_aligned_by_position(separated):
    labels = separated.labels.values.copy()
    labels[0] = -1
    for pair in ((separated, labels), (list(labels), separated)):
        agreement = lc.agreement(*pair)
        assert (agreement.adjusted_rand_index, agreement.left_out) == (1, 1)
