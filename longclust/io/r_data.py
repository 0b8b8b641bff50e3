"""R's data frames and matrices, with the classes that R and its packages give to columns."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from longclust.io.header import has_all_names
from longclust.io.source import ReadRequest, SourceTable, import_optional, number_rows, select_sheet
from longclust.io.statistical_formats import convert_to_times

Attributes = Mapping[str, Any]

_DIFFTIME_UNITS = {"secs": "s", "mins": "m", "hours": "h", "days": "D", "weeks": "W"}


class _LabelledColumn(NamedTuple):
    """A column with value labels, as haven imports it from SPSS, Stata or SAS."""

    values: pd.Series
    labels: dict[Any, str]


def read_r(request: ReadRequest) -> SourceTable:
    """Read the table in an .rds or .RData file."""
    rdata = import_optional("rdata")
    class_map = {**rdata.conversion.DEFAULT_CLASS_MAP, **_CONVERTERS}
    encoding = request.encoding or "utf-8"
    converter = rdata.conversion.SimpleConverter(class_map, default_encoding=encoding)
    # rdata warns about classes that extend the known ones.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        r_object = rdata.parser.parse_file(request.path).object
        tables = dict(_find_tables("", r_object, converter.convert))
    return select_sheet(
        tables, request.sheet, lambda table: has_all_names(table.frame, request.required_names)
    )


def _find_tables(name: str, r_object: Any, convert: Callable) -> Iterator[tuple[str, SourceTable]]:
    """The named tables in `r_object`. Other objects, such as functions, are never converted."""
    attributes = {str(convert(tag)): value for tag, value in _iterate_pairlist(r_object.attributes)}
    r_type = r_object.info.type.name
    if r_type == "LIST":  # a workspace
        for tag, value in _iterate_pairlist(r_object):
            yield from _find_tables(str(convert(tag)), value, convert)
    elif "row.names" in attributes and r_type == "VEC":
        names = convert(attributes["names"]) if r_object.value else []
        r_columns = list(zip(map(str, names), map(convert, r_object.value), strict=True))
        yield name, _convert_data_frame(r_columns, convert(attributes["row.names"]))
    elif "dim" in attributes and r_type in ("LGL", "INT", "REAL"):
        if len(shape := convert(attributes["dim"])) == 2:
            labels = attributes["dimnames"].value if "dimnames" in attributes else []
            rows, columns = [convert(label) for label in labels] or [None, None]
            frame = pd.DataFrame(np.reshape(r_object.value, shape, order="F"), rows, columns)
            yield name, SourceTable(number_rows(frame) if rows is None else frame)
    elif not name and "names" in attributes and r_type == "VEC":  # a named list
        for element_name, value in zip(convert(attributes["names"]), r_object.value, strict=True):
            yield from _find_tables(str(element_name) or "unnamed", value, convert)


def _iterate_pairlist(r_object: Any) -> Iterator[tuple[Any, Any]]:
    """The tags and values in an R pairlist."""
    while r_object is not None and r_object.info.type.name == "LIST":
        yield r_object.tag, r_object.value[0]
        r_object = r_object.value[1]


def _convert_data_frame(r_columns: list[tuple[str, Any]], row_names: Any) -> SourceTable:
    columns, labels, notes = [], {}, []
    for name, values in r_columns:
        if isinstance(values, _LabelledColumn):
            values, labels[name] = values
        if isinstance(values, list | dict | pd.DataFrame) or np.ndim(values) not in (1, 2):
            notes.append(f"Column {name!r} is a list, and was not read.")
        elif np.ndim(values) == 1 or values.shape[1] == 1:
            columns.append(_to_series(values).rename(name))
        else:  # a matrix, whose columns R prints as y.1, y.2, ...
            is_named = isinstance(values, xr.DataArray) and values.dims[1] in values.coords
            suffixes = values[values.dims[1]].values if is_named else range(1, values.shape[1] + 1)
            for j, suffix in enumerate(suffixes):
                columns.append(_to_series(values[:, j]).rename(f"{name}.{suffix}"))
    frame = number_rows(pd.concat(columns, axis=1) if columns else pd.DataFrame())
    if np.asarray(row_names).dtype.kind in "UO":
        frame.index = pd.Index(row_names, dtype=object)
    return SourceTable(frame, notes, labels)


def _to_series(values: Any) -> pd.Series:
    if isinstance(values, xr.DataArray):
        values = values.values
    if not isinstance(values, np.ndarray):
        return pd.Series(values)
    if np.ma.is_masked(values):
        nullable_dtype = {"i": "Int64", "b": "boolean"}.get(values.dtype.kind)
        series = pd.Series(np.ma.getdata(values).ravel(), dtype=nullable_dtype)
        return series.mask(np.ma.getmaskarray(values).ravel())
    return pd.Series(np.asarray(values).ravel(), dtype=object if values.dtype.kind == "U" else None)


def _to_floats(values: Any) -> np.ndarray:
    return _to_series(values).to_numpy(np.float64, na_value=np.nan)


def _convert_posixct(values: Any, attributes: Attributes) -> Any:
    zone = str(attributes.get("tzone", [""])[0]) or "UTC"
    utc_times = convert_to_times(_to_floats(values), "s", "1970")
    return pd.DatetimeIndex(utc_times, tz="UTC").tz_convert(zone)


def _convert_difftime(values: Any, attributes: Attributes) -> Any:
    return convert_to_times(_to_floats(values), _DIFFTIME_UNITS[str(attributes["units"][0])], None)


def _convert_integer64(values: Any, _: Attributes) -> Any:
    """bit64 stores integers in the bits of doubles, with the minimum int64 as NA."""
    numbers = np.ascontiguousarray(np.ma.getdata(np.asanyarray(values)), np.float64).view(np.int64)
    return pd.arrays.IntegerArray(numbers, numbers == np.iinfo(np.int64).min)


def _convert_factor(codes: Any, attributes: Attributes, ordered: bool = False) -> pd.Categorical:
    """R's factor. The NA level that addNA() creates is missing."""
    levels = _to_series(attributes["levels"])
    indices = _to_series(codes).fillna(0).to_numpy(np.int64) - 1
    values = pd.api.extensions.take(levels.to_numpy(object), indices, allow_fill=True)
    return pd.Categorical(values, levels.dropna().tolist(), ordered=ordered)


def _convert_labelled(values: Any, attributes: Attributes) -> Any:
    if "levels" in attributes:  # Hmisc marks factors as "labelled" too
        return NotImplemented
    column = _to_series(values)
    is_missing = column.isin(np.asarray(attributes.get("na_values", [])))
    if "na_range" in attributes:
        is_missing |= column.between(*np.asarray(attributes["na_range"])).fillna(False)
    labels = {}
    if isinstance(codes := attributes.get("labels"), xr.DataArray):
        label_texts = map(str, codes[codes.dims[0]].values)
        labels = dict(zip(codes.values.tolist(), label_texts, strict=True))
    return _LabelledColumn(column.mask(is_missing), labels)


_CONVERTERS: dict[str, Callable[[Any, Attributes], Any]] = {
    "Date": lambda days, _: convert_to_times(_to_floats(days), "D", "1970"),
    "POSIXct": _convert_posixct,
    "factor": _convert_factor,
    "ordered": partial(_convert_factor, ordered=True),
    "difftime": _convert_difftime,
    "yearmon": lambda years, _: convert_to_times(np.round(12 * _to_floats(years)), "M", "0000-01"),
    "integer64": _convert_integer64,
    "haven_labelled": _convert_labelled,
    "labelled": lambda x, meta: _convert_labelled(x, meta) if "labels" in meta else NotImplemented,
}
