import datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import longclust as lc
from longclust.data.array import get_categories
from longclust.tabular.frame_conversion import as_pandas

WIDE = {"id": [7, 9], "arm": ["a", None], "y1": [1.5, 2], "y2": [3, None]}
CONSTRUCTORS = [pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]


@pytest.mark.parametrize("create_table", CONSTRUCTORS)
def test_polars_and_arrow_tables_match_pandas(create_table):
    expected = lc.from_wide(pd.DataFrame(WIDE))
    xr.testing.assert_identical(lc.from_wide(create_table(WIDE)), expected)
    xr.testing.assert_identical(lc.as_trajectories(create_table(WIDE)), expected)
    long_columns = pa.Table.from_pandas(lc.to_long(expected)).to_pydict()
    xr.testing.assert_equal(
        lc.from_long(create_table(long_columns), subject="id", time="time"), expected
    )


def test_declared_dtypes_are_preserved():
    large_id = 2**60
    frame = pl.DataFrame(
        {
            "id": [large_id + 1, large_id + 2, None],
            "day": [datetime.date(2024, 1, 5)] * 3,
            "y": pl.Series(["high", "low", None], dtype=pl.Enum(["low", "some", "high"])),
        }
    )
    data = lc.from_long(frame, subject="id", time="day")
    assert data["subject"].values.tolist() == [large_id + 1, large_id + 2]
    assert data["time"].dtype.kind == "M"
    assert (data.values.ravel().tolist(), get_categories(data)["y"]) == (
        [2, 0],
        ["low", "some", "high"],
    )


def test_a_column_becomes_a_series():
    assert as_pandas(pl.Series("age", [3, 4])).to_dict() == {0: 3, 1: 4}
    assert as_pandas(pa.chunked_array([[3, 4]])).tolist() == [3, 4]
