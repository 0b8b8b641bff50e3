"""Storage of Datasets and DataFrames: values as NetCDF variables, and metadata in the header."""

import json
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust.errors import InputError
from longclust.io.saved.archive import ArchiveReader, ArchiveWriter, HeaderEntry
from longclust.io.saved.json_values import create_typed_array, dtype_to_json, from_json, to_json

_TIME_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def write_dataset(writer: ArchiveWriter, group_prefix: str, dataset: xr.Dataset) -> HeaderEntry:
    """Write `dataset`. Variables whose names are not ASCII identifiers are stored by position."""

    def write_variables(names: Any) -> list[HeaderEntry]:
        entries = []
        for name in names:
            is_identifier = isinstance(name, str) and name.isascii() and name.isidentifier()
            index = list(dataset.variables).index(name)
            key = name if is_identifier and name[0] != "_" else f"column-{index}"
            try:
                entry = _write_variable(writer, f"{group_prefix}{key}", dataset.variables[name])
            except InputError as error:
                raise InputError(f"In {name}: {error}") from None
            entries.append({"name": to_json(name), **entry})
        return entries

    return {
        "coordinates": write_variables(dataset.coords),
        "variables": write_variables(dataset.data_vars),
        "attrs": _encode_attrs(dataset.attrs),
    }


def read_dataset(reader: ArchiveReader, entry: HeaderEntry) -> xr.Dataset:
    variables = {from_json(x["name"]): _read_variable(reader, x) for x in entry["variables"]}
    coordinates = {from_json(x["name"]): _read_variable(reader, x) for x in entry["coordinates"]}
    return xr.Dataset(variables, coordinates, from_json(entry["attrs"]))


def write_frame(writer: ArchiveWriter, group_prefix: str, frame: pd.DataFrame) -> HeaderEntry:
    columns = {f"column_{j}": ("row", frame.iloc[:, j].to_numpy()) for j in range(frame.shape[1])}
    dataset = xr.Dataset(columns, {"row": frame.index.rename("row")})
    names = {"columns": to_json(frame.columns.tolist()), "index": to_json(frame.index.name)}
    return write_dataset(writer, group_prefix, dataset) | names


def read_frame(reader: ArchiveReader, entry: HeaderEntry) -> pd.DataFrame:
    frame = read_dataset(reader, entry).to_dataframe()
    if frame.index.inferred_type == "string":
        frame.index = pd.Index(frame.index.tolist())  # with pandas' default string dtype
    frame = frame.set_axis(from_json(entry["columns"]), axis=1)
    return frame.rename_axis(from_json(entry["index"]))


def _write_variable(writer: ArchiveWriter, name: str, variable: xr.Variable) -> HeaderEntry:
    dtype = variable.dtype
    dims = [str(dim) for dim in variable.dims]
    attrs = {}
    if isinstance(variable, xr.IndexVariable) and str(variable.to_index().dtype) == "string":
        dtype = variable.to_index().dtype  # xarray reports it as object
    is_numpy = isinstance(dtype, np.dtype)
    storage = "numbers"
    if is_numpy and dtype.kind in "biuf":
        values = variable.data.astype(np.int8) if dtype.kind == "b" else variable.data
    elif is_numpy and dtype.kind in "mM":
        values = variable.values.view(np.int64)
        epoch = " since 1970-01-01" if dtype.kind == "M" else ""
        attrs = {"units": _TIME_UNIT_NAMES[np.datetime_data(dtype)[0]] + epoch}
    else:
        cells = np.asarray(variable.data if is_numpy else variable.to_index(), object).ravel()
        is_text = all(isinstance(cell, str) and "\0" not in cell for cell in cells)
        storage = "text" if is_text else "json"
        texts = cells if is_text else [json.dumps(to_json(cell)) for cell in cells]
        encoded = np.array([text.encode(errors="surrogatepass") for text in texts], bytes)
        values = encoded.view("S1").reshape(*variable.shape, encoded.itemsize)
        attrs = {"_Encoding": "utf-8"}
    return {
        **writer.write_array(name, values, dims, attrs),
        "dims": dims,
        "storage": storage,
        "dtype": dtype_to_json(dtype),
        "attrs": _encode_attrs(variable.attrs),
    }


def _read_variable(reader: ArchiveReader, entry: HeaderEntry) -> xr.Variable:
    values = reader.read_array(entry)
    create_variable = partial(xr.Variable, entry["dims"], attrs=from_json(entry["attrs"]))
    if entry["storage"] == "numbers":
        return create_variable(values.astype(entry["dtype"], copy=False))
    texts = values.view(f"S{values.shape[-1]}").ravel().tolist()
    if entry["storage"] == "json":
        cells = [from_json(cell) for cell in json.loads(b"[%s]" % b",".join(texts))]
    else:
        cells = [text.decode(errors="surrogatepass") for text in texts]
    array = create_typed_array(cells, entry["dtype"])
    if values.ndim != 2:
        return create_variable(np.asarray(array).reshape(values.shape[:-1]))
    if entry["dtype"] == "object":  # xarray would otherwise infer another type from the cells
        return create_variable(array, fastpath=True)
    is_numpy_compatible = isinstance(array, np.ndarray) or array.dtype.kind in "biuf"
    return create_variable(array if is_numpy_compatible else pd.Index(array))


def _encode_attrs(attrs: Mapping[Hashable, Any]) -> Any:
    """Encode `attrs`, storing a value of an unsupported type as its `str`."""
    encodable = dict(attrs)
    for name, value in attrs.items():
        try:
            to_json(value)
        except InputError:
            encodable[name] = str(value)
    return to_json(encodable)
