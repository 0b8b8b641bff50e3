"""Interoperability of the output files with other programs."""

import codecs

import pandas as pd
import xarray as xr

import longclust as lc
from longclust.io.tables import write_csv


def test_a_file_that_xarray_has_open_is_loaded(result, tmp_path):
    lc.save(result, tmp_path / "result.nc")
    with xr.open_dataset(tmp_path / "result.nc", engine="h5netcdf") as dataset:
        assert lc.load(tmp_path / "result.nc").means.equals(result.means)
        assert (dataset["sizes"].values == result.dataset["sizes"].values).all()


def test_a_csv_file_has_a_byte_order_mark_and_is_read_back(tmp_path):
    table = pd.DataFrame({"编号": ["甲", "甲", "乙", "乙"], "t": [0, 1] * 2, "y": [1.5, 2, 3, 4]})
    write_csv(table.set_index("编号"), tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_bytes().startswith(codecs.BOM_UTF8 + "编号,".encode())
    data = lc.read(tmp_path / "table.csv", subject="编号", time="t", variables="y")
    assert data.sel(subject="甲").values.ravel().tolist() == [1.5, 2]
