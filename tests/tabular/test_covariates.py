import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import longclust as lc
from longclust.data.array import list_levels, list_time_varying_covariates

nan = np.nan
FRAME = pd.DataFrame(
    {
        "id": [2, 2, 2, 1, 1],
        "t": [0, 1, 2, 2, 0],
        "arm": pd.Categorical(["low", "low", "low", "high", "high"], ["low", "high"]),
        "dose": [5, 10, 20, 3, 1],
        "place": ["home", "ward", None, "ward", "home"],
        "y": [1.5, 2, 3, 4, 5],
    }
)
COVARIATES = ["dose", "place"]


def read_long(frame=FRAME, covariates=COVARIATES, **options):
    return lc.from_long(frame, subject="id", time="t", covariates=covariates, **options)


def test_covariates_on_a_common_grid():
    data = read_long(covariates=[*COVARIATES, "arm"])
    assert list_time_varying_covariates(data) == COVARIATES
    assert_array_equal(data["dose"], [[1, nan, 3], [5, 10, 20]])
    assert data["place"].fillna("").values.tolist() == [["home", "", "ward"], ["home", "ward", ""]]
    assert data["arm"].dims == ("subject",)
    assert (list_levels(data["arm"]), list_levels(data["place"])) == (
        ["low", "high"],
        ["home", "ward"],
    )


@pytest.mark.parametrize("schedule", ["common", "own"])
def test_covariates_survive_round_trips(schedule, tmp_path):
    data = read_long(schedule=schedule)
    xr.testing.assert_equal(read_long(lc.to_long(data), schedule=schedule), data)
    options = {"time": "t", "schedule": "own"} if schedule == "own" else {}
    xr.testing.assert_equal(lc.from_wide(lc.to_wide(data), covariates=COVARIATES, **options), data)
    data.to_netcdf(tmp_path / "study.nc")
    xr.testing.assert_equal(lc.read(tmp_path / "study.nc"), data)
    assert list_time_varying_covariates(lc.profile(data, "centered")) == COVARIATES


def test_covariates_are_reordered_with_their_visits():
    data = read_long(schedule="own")
    assert_array_equal(data["dose"], [[1, 3, nan], [5, 10, 20]])
    reversed_visits = data.isel(time=[2, 1, 0]).assign_coords(time=range(3))
    xr.testing.assert_equal(lc.as_trajectories(reversed_visits), data)
    aligned = lc.align_visits(data, [0.9, 2.1], window=0.2)
    assert_array_equal(aligned["dose"], [[nan, 3], [10, 20]])


def test_covariate_is_read_from_the_name_column():
    frame = FRAME.melt(["id", "t", "place"], ["dose", "y"], var_name="test")
    data = read_long(frame, variables="y", names_from="test")
    xr.testing.assert_equal(data, read_long().drop_vars("arm"))


def test_repeated_covariate_values_require_a_rule():
    frame = pd.concat([FRAME, FRAME[:1].assign(dose=7, y=nan)], ignore_index=True)
    with pytest.raises(lc.InputError, match=r"dose has more than one value.*subject 2 at t 0"):
        read_long(frame)
    assert read_long(frame, repeats="mean")["dose"].sel(subject=2, time=0) == 6


def test_unknown_covariate_error_suggests_a_column():
    with pytest.raises(lc.InputError, match="Did you mean 'dose'"):
        read_long(covariates="doses")


def test_covariate_columns_can_be_listed():
    frame = pd.DataFrame({"y": [1], "y_end": [2], "dose": [5], "dose_end": [6]})
    doses = {"dose": ["dose", "dose_end"]}
    data = lc.from_wide(frame, variables={"y": ["y", "y_end"]}, covariates=doses)
    assert data["dose"].values.tolist() == [[5, 6]]
    with pytest.raises(lc.InputError, match="variables= in the same way"):
        lc.from_wide(frame, variables="y", covariates=doses)
