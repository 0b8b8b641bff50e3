import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import longclust as lc

nan = np.nan


def test_selects_the_nearest_value_and_counts_the_discarded():
    data = lc.as_trajectories(
        [[1, 2, 3, 4], [5, nan, 6, nan], [7, nan, nan, nan]],
        time=[[0, 9, 10.5, 15], [1, 10, 12, nan], [50, nan, nan, nan]],
    ).assign_coords(arm=("subject", ["a", "b", "a"]))
    aligned = lc.align_visits(data, [0, 10, 20], window=2)
    assert_array_equal(aligned[..., 0], [[1, 3, nan], [5, 6, nan], [nan] * 3])
    assert "observed_at" not in aligned.coords
    assert aligned["arm"].values.tolist() == ["a", "b", "a"]
    expected_note = "4 value(s) were used, 1 were discarded for a nearer one, and 2 lay"
    assert expected_note in aligned.attrs["notes"]


def test_dates_are_aligned_to_dates_only():
    days = np.array([["2024-01-03", "2024-02-20"]], dtype="M8[s]")
    data = lc.as_trajectories([[1, 2]], time=days)
    aligned = lc.align_visits(data, ["2024-01-01", "2024-02-01"], window=pd.Timedelta("7D"))
    assert_array_equal(aligned.values.ravel(), [1, nan])
    with pytest.raises(lc.InputError, match="since_first"):
        lc.align_visits(data, [0, 30])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.lists(st.sets(st.integers(0, 30), min_size=4, max_size=4), min_size=1, max_size=4),
    st.sets(st.integers(0, 30), min_size=1, max_size=4),
    st.integers(0, 8),
)
def test_agrees_with_a_brute_force_search(rows, targets, window):
    times = np.array([sorted(row) for row in rows])
    targets = sorted({*targets, times[0, 0]})
    expected = np.full((len(rows), len(targets)), nan)
    for i, row in enumerate(times):
        for j, target in enumerate(targets):
            candidates = [t for t in row if min(targets, key=lambda s: abs(s - t)) == target]
            candidates = [t for t in candidates if abs(t - target) <= window]
            expected[i, j] = min(candidates, key=lambda t: abs(t - target), default=nan)
    aligned = lc.align_visits(lc.as_trajectories(times, time=times), targets, window=window)
    assert_array_equal(aligned[..., 0], expected)
