import numpy as np

import longclust as lc

nan = np.nan


def test_counts_gaps_and_dropout_separately():
    description = lc.describe([[1, 2, 3], [3, nan, 5], [5, nan, nan], [nan] * 3])
    visits = description.visits.loc["y1"]
    assert visits["observed"].tolist() == [3, 1, 2]
    assert visits["dropped_out"].tolist() == [1, 2, 2]
    assert visits["mean"].tolist() == [3, 2, 4]
    text = str(description)
    assert "1 seen at every visit, 1 with gaps but seen at the last, 1 dropped out" in text
    assert "6 observed, 6 missing (50.0%)" in text
    assert "No values:  3" in text


def test_irregular_times_and_notes_are_shown():
    data = lc.as_trajectories([[1, 2], [3, nan]], time=[[0.5, 4], [1, nan]])
    text = str(lc.describe(data.assign_attrs(notes="Something was skipped.")))
    assert "each subject's own (time), from 0.5 to 4" in text
    assert "3 observed, 0 missing" in text
    assert "Note: Something was skipped." in text


def test_visit_names_are_shown():
    data = lc.as_trajectories([[1, 2]], time=["pre", "post"]).assign_attrs(time_name="visit")
    assert "post" in str(lc.describe(data))
