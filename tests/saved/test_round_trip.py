import datetime as dt
import json
import uuid
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import longclust as lc
from longclust.io.saved.json_values import from_json, to_json

pytestmark = pytest.mark.usefixtures("single_subsample")


def assert_results_identical(loaded, result):
    xr.testing.assert_identical(loaded.dataset, result.dataset)
    xr.testing.assert_identical(loaded.data, result.data)
    assert loaded.data.coords.dtypes == result.data.coords.dtypes
    assert (loaded.options, loaded.summary()) == (result.options, result.summary())
    for k in result.models:
        actual, expected = (x.select(k).to_dataframe() for x in (loaded, result))
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "mixture", "means": "polynomial", "scales": "free"},
        {"method": "fuzzy", "m": 1.5, "criteria": ["silhouette"]},
        {"method": "kernel_fuzzy", "residuals": "overall"},
        {"correlation": None, "distance": "manhattan", "centers": "median", "min_visits": 4},
        {"profile": "centered", "correlation": "unstructured"},
        {"profile": "change", "random_state": 2**62},
    ],
)
def test_every_method(data, round_trip, options):
    result = lc.cluster(data, [2, 3], n_init=2, criterion="calinski_harabasz", **options)
    assert_results_identical(round_trip(result), result)
    xr.testing.assert_identical(round_trip(result, data=False).predict(data), result.predict(data))


def test_selection_and_names(result, round_trip):
    renamed = result.rename({0: "früh/spät", 1: 7}).select(2).rename({1: "=1+1"})
    loaded = round_trip(renamed)
    assert_results_identical(loaded, renamed)
    assert (loaded.names, loaded.select(3).names) == ((0, "=1+1"), ("früh/spät", 7, 2))


@pytest.mark.parametrize("kind", ["dates", "durations", "zoned", "visits", "own", "own dates"])
def test_every_kind_of_time(data, round_trip, kind):
    irregular_times = data["time"].values + np.random.default_rng(0).random((60, 4)) / 2
    times = {
        "dates": pd.date_range("2021-03-01", periods=4, freq="W"),
        "durations": pd.to_timedelta([0, 1, 5, 9], unit="h"),
        "zoned": pd.date_range("2021-03-27", periods=4, tz="Europe/Berlin"),
        "visits": ["Baseline", "Week 2", "Week 4", "Month 3"],
        "own": irregular_times,
        "own dates": np.datetime64("2020-01-01") + (irregular_times * 30).astype("m8[D]"),
    }[kind]
    data = lc.as_trajectories(data, time=times) if "own" in kind else data.assign_coords(time=times)
    result = lc.cluster(data, 3, n_init=2, method="kmeans")
    assert_results_identical(round_trip(result), result)
    xr.testing.assert_identical(round_trip(result, data=False).predict(data), result.predict(data))


@pytest.mark.parametrize(
    "ids",
    [
        pd.Index(["007", "7", "", " 7", "Žofia", "李", "a\0"], dtype=object),
        pd.Index([7, "7", 7.5, "A-1"], dtype=object),
        pd.Index([2**63 + 1, 2**63 + 2], dtype="uint64"),
        pd.Index([1, 2], dtype="Int64"),
        pd.Index(["x", "é"], dtype="string"),
        pd.CategoricalIndex(["x", "é"]),
    ],
)
def test_every_kind_of_id(data, round_trip, ids):
    other_ids = pd.Index(range(100, 160 - len(ids)), "uint64")
    other_ids = other_ids.astype(str) if ids.dtype.kind == "O" else other_ids
    ids = ids.append(other_ids).astype("category" if ids.dtype == "category" else ids.dtype)
    result = lc.cluster(data.assign_coords(subject=ids), 2, correlation=None, n_init=1)
    loaded = round_trip(result)
    assert_results_identical(loaded, result)
    assert list(map(repr, loaded.labels["subject"].values)) == list(
        map(repr, result.labels["subject"].values)
    )


@pytest.mark.filterwarnings("ignore:DatetimeIndex.values")
def test_every_kind_of_covariate_and_attribute(result, round_trip):
    timestamps = pd.to_datetime(["2020-03-29 01:30:00.5", None, "2021-07-01 00:00:00.0"])
    columns = {
        "kg/m²": np.array([1.5, np.nan, np.inf], np.float32),
        "trajectories": np.array([True, False, True]),
        "text": np.array(["a", "", "ü"]),
        "with gaps": np.array(["a", None, np.nan], object),
        "mixed": np.array([dt.date(2020, 1, 2), Decimal("1.10"), uuid.UUID(int=5)], object),
        "stage": pd.Categorical(["II", None, "I"], ["III", "II", "I"], ordered=True),
        "band": pd.cut([1, 5, 9], [0, 4, 10]),
        "count": pd.array([1, None, 2**60 + 1], "Int64"),
        "smoker": pd.array([True, None, False], "boolean"),
        "born": timestamps,
        "seen": timestamps.tz_localize("Europe/Berlin"),
        "offset": timestamps.tz_localize(dt.timezone(dt.timedelta(hours=5.5))),
        "month": timestamps.to_period("M"),
        "waited": timestamps - timestamps[0],
        3: np.array([1, 2, 3], np.int16),
    }
    rows = np.arange(60) % 3
    data = result.data.assign_coords({name: ("subject", x[rows]) for name, x in columns.items()})
    data = data.assign_attrs(none=None, flag=True, nested={"a": [1, (2, 3)]}).rename("pain")
    data["time"].attrs["units"] = "days since enrolment"
    loaded = round_trip(replace(result, data=data)).data
    for name in columns:
        pd.testing.assert_series_equal(
            loaded[name].to_series(), data[name].to_series(), obj=str(name)
        )
    assert loaded.coords.dtypes == data.coords.dtypes
    assert (loaded.name, loaded.attrs) == ("pain", data.attrs)
    assert loaded["time"].attrs == data["time"].attrs


def test_lazy_data_and_large_models(round_trip):
    data = lc.simulate(20, means=[0, 9], time=range(40))
    result = lc.cluster(data, 2, correlation="ar1", n_init=1)
    assert_results_identical(round_trip(replace(result, data=result.data.chunk(subject=7))), result)


@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False)
        | st.text()
        | st.binary()
        | st.dates()
        | st.decimals(allow_nan=False),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
        max_leaves=6,
    )
)
@settings(max_examples=60, deadline=None, derandomize=True)
def test_values_round_trip_through_strict_json(value):
    assert repr(from_json(json.loads(json.dumps(to_json(value), allow_nan=False)))) == repr(value)


def test_other_programs_can_read_the_tables(result, tmp_path):
    lc.save(result, tmp_path / "result.nc")
    with xr.open_dataset(tmp_path / "result.nc") as dataset:
        xr.testing.assert_equal(dataset["means"], result.dataset["means"])


def test_outlier_distance_limit_is_saved(tmp_path):
    data = lc.simulate(20)
    data[0, 3] = 1e4
    result = lc.cluster(data, 4, method="kmeans", correlation="exchangeable")
    lc.save(result, tmp_path / "a.nc")
    assert (
        lc.load(tmp_path / "a.nc").models[4].normal_outcome.outlier_threshold
        == result.models[4].normal_outcome.outlier_threshold
        < 1e3
    )


def test_a_survival_analysis(result, round_trip):
    rng = np.random.default_rng(0)
    columns = {"years": 6 + rng.exponential(5, 60), "status": np.arange(60) % 3}
    data = result.data.assign_coords({name: ("subject", x) for name, x in columns.items()})
    renamed = replace(result, data=data).rename({0: "früh"})
    survival = lc.survival(renamed, lc.Event("years", "status"), landmark=3)
    loaded = round_trip(survival)
    for name in ("curves", "hazard_ratios", "covariate_ratios", "tests", "subjects"):
        pd.testing.assert_frame_equal(
            getattr(loaded, name), getattr(survival, name), check_exact=True
        )
    assert str(loaded) == str(survival)
    assert loaded.risk(data, 9).equals(survival.risk(data, 9))
