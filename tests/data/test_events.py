import numpy as np
import pytest

import longclust as lc
from longclust.data.events import read_follow_up


def make_event_data(**changes):
    columns = {"start": np.zeros(60), "end": np.full(60, 5.0), "status": np.arange(60) % 3.0}
    for name, (index, value) in changes.items():
        columns[name] = columns[name].astype(object if isinstance(value, str) else float)
        columns[name][index] = value
    data = lc.as_trajectories(np.random.default_rng(0).normal(size=(60, 4)))
    return data.assign_coords({name: ("subject", x) for name, x in columns.items()})


EVENT = lc.Event("end", "status", "start")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"start": (4, 6)}, "end is before start for subject 4"),
        ({"end": (4, -1)}, "negative for subject 4"),
        ({"end": (4, np.nan)}, "missing or infinite for subject 4"),
        ({"end": (4, 2.5)}, "after the event .* for subject 4"),
        ({"end": (slice(None), 0.5)}, "same unit"),
        ({"status": (4, 9)}, "unknown status 9 for subject 4"),
        ({"status": (4, -1)}, "unknown status -1 for subject 4"),
        ({"status": (4, "lost")}, "unknown status lost for subject 4"),
        ({"status": (slice(0, None, 3), 1)}, "1 and 2 but no 0"),
        ({"status": (slice(None), 0)}, "no event"),
    ],
)
def test_invalid_follow_up_raises(changes, message):
    with pytest.raises(lc.InputError, match=message):
        read_follow_up(make_event_data(**changes), EVENT)


def test_censored_option_selects_the_causes():
    follow_up_data = read_follow_up(make_event_data(), lc.Event("end", "status", censored=[0, 1]))
    assert follow_up_data.causes == ("2",)
    np.testing.assert_array_equal(follow_up_data.status, np.arange(60) % 3 == 2)


def test_frequent_visits_after_the_event_imply_a_non_terminal_event():
    data = make_event_data(end=(slice(1, None, 3), 2.5))
    assert read_follow_up(data, EVENT).notes[0].startswith("20 subject(s)")
    with pytest.raises(lc.InputError, match="subject 1"):
        read_follow_up(data, lc.Event("end", "status", terminal=True))


def test_equivalent_events_are_equal_and_hashable():
    assert len({lc.Event("t", "s", adjust=["age"]), lc.Event("t", "s", adjust="age")}) == 1
