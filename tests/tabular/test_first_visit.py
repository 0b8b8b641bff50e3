"""The origin that since_first subtracts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import longclust as lc


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([7, 3, 10, 14, None], [3, 10, np.nan]),
        (
            ["2021-03-08", "2021-03-01", "2022-01-01", "2022-01-08", None],
            np.array(["2021-03-01", "2022-01-01", "NaT"], "M8[us]"),
        ),
        (  # times of day are ignored, so the origin is the calendar day
            ["2021-03-08 09:00", "2021-03-01 15:00", "2022-01-01 08:00", "2022-01-08 17:00", None],
            np.array(["2021-03-01", "2022-01-01", "NaT"], "M8[us]"),
        ),
    ],
)
def test_since_first_keeps_the_origin(times, expected):
    frame = pd.DataFrame(
        {"id": list("aabbc"), "t": times, "y": [1, 2, 3, 4, None], "first_visit_at": 5}
    )
    data = lc.from_long(frame, subject="id", time="t", variables="y", since_first=True)
    assert_array_equal(data["first_visit_at"], expected)
    assert_array_equal(data["first_visit_at_"], [5, 5, 5])
    assert list(lc.to_long(data)) == ["id", "t", "first_visit_at_", "y"]
