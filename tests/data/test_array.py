import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import longclust as lc
from longclust.data.array import get_numeric_times, has_irregular_times

nan = np.nan


def test_every_container_gives_the_same_array():
    values = np.arange(12).reshape(2, 3, 2)
    data = lc.as_trajectories(values)
    assert data.dims == ("subject", "time", "variable")
    assert data.dtype == np.float64
    assert lc.as_trajectories(data) is data
    shuffled = data.isel(subject=[1, 0], time=[2, 0, 1]).transpose("time", "variable", "subject")
    for container in (
        shuffled,
        shuffled.to_dataset("variable"),
        values.tolist(),
        xr.DataArray(values),
    ):
        xr.testing.assert_equal(lc.as_trajectories(container), data)
    assert shuffled["time"].values.tolist() == [2, 0, 1]


def test_masked_and_none_values_become_nan():
    for values in (np.ma.masked_equal([[1, -99, 3]], -99), [[1, None, 3]]):
        assert_array_equal(lc.as_trajectories(values).values.ravel(), [1, nan, 3])


def test_long_and_wide_frames_are_converted():
    long = pd.DataFrame({"subject": [2, 2, 1, 1], "time": [0, 5] * 2, "y": [3, 4, 1, 2]})
    wide = long.pivot(index="subject", columns="time", values="y")
    with_id = pd.DataFrame({"id": [1, 2], "y0": [1, 3], "y5": [2, 4]})
    for frame in (long, long.set_index(["subject", "time"]), wide, with_id):
        data = lc.as_trajectories(frame)
        assert_array_equal(data[..., 0], [[1, 2], [3, 4]])
        assert data["time"].values.tolist() == [0, 5]
        assert data["subject"].values.tolist() == [1, 2]


def test_one_dimension_may_have_another_name():
    data = lc.as_trajectories(xr.DataArray(np.ones((4, 3)), dims=("time", "site"), name="rain"))
    assert data.shape == (3, 4, 1)
    assert (data.attrs["subject_name"], data["variable"].item()) == ("site", "rain")


def test_visit_names_are_parsed_as_times():
    data = lc.as_trajectories([[3, 1, 2]], time=["Week 10", "Baseline", "Week 2"])
    assert data["time"].values.tolist() == [0, 2, 10]
    assert data["visit"].values.tolist() == ["Baseline", "Week 2", "Week 10"]
    assert data.values.ravel().tolist() == [1, 2, 3]


def test_irregular_times_are_sorted():
    days = np.array([["1970-01-04", "NaT", "1970-01-02"]], dtype="M8[s]")
    data = lc.as_trajectories([[30, nan, 10]], time=days)
    assert has_irregular_times(data)
    assert_array_equal(get_numeric_times(data), [[1, 3, nan]])
    assert_array_equal(data.values.ravel(), [10, 30, nan])


def test_dask_arrays_are_not_computed():
    def raise_if_computed(block):
        raise AssertionError("computed")

    lazy = dask.array.ones((6, 3), chunks=2).map_blocks(
        raise_if_computed, meta=np.empty((0, 0), "f4")
    )
    data = lc.as_trajectories(lazy)
    assert data.chunks is not None
    assert data.dtype == np.float64


@pytest.mark.parametrize(
    ("values", "time", "message"),
    [
        ([1, 2, 3], None, "shape"),
        ("trial.csv", None, r"read\(\)"),
        ([[1, 2], [3]], None, "differ in length"),
        (np.empty((0, 3)), None, "no subjects"),
        ([[1, 2], [3, np.inf]], [0, 6], "y1 of subject 1 at time 6 is infinite"),
        ([[1, "two"]], None, "subject 0 at time 1 is 'two'"),
        ([[1j, 2]], None, "real numbers"),
        ([[1, 2]], [0, 1, 2], "Give 2 times"),
        ([[1, 2]], [3, 3], "repeated: 3"),
        ([[1, 2]], [0, nan], "missing"),
        ([[1, 2]], [[0, nan]], "no finite time"),
        ([[1, 2]], [[4, 4]], "at time 4 was measured twice"),
        (xr.DataArray(np.ones((2, 2)), dims=("week", "id")), None, "rename"),
    ],
)
def test_invalid_input_raises(values, time, message):
    with pytest.raises(lc.InputError, match=message):
        lc.as_trajectories(values, time=time)


@pytest.mark.parametrize("codes", [[-99], [999], [99], [-9], [998, 999], [-999, 9999], [999.9]])
def test_likely_missing_codes_raise_unless_keep_codes(codes):
    y = np.random.default_rng(0).integers(0, 11, (30, 4)).astype(float)
    y[:3, : len(codes)] = codes
    with pytest.raises(
        lc.InputError, match=rf"missing=\[{', '.join(map(str, codes))}\].*keep_codes"
    ):
        lc.as_trajectories(y)
    with_codes = lc.as_trajectories(y, keep_codes=True)
    assert_array_equal(lc.as_trajectories(with_codes.isel(subject=slice(9)))[..., 0], y[:9])


@pytest.mark.parametrize(("low", "high"), [(0, 99), (-99, 50), (300, 999), (-9, 9), (60, 99)])
def test_ordinary_extremes_are_not_codes(low, high):
    y = np.linspace(low, high, 40).round().reshape(10, 4)
    assert_array_equal(lc.as_trajectories(y)[..., 0], y)
