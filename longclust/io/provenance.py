"""The record of how an array was read from a file, from which a report's script reads it again.

It is text in the array's `encoding`, where xarray keeps the source of its own files, with a
checksum that any later change to the array breaks. It has the file's name but not its directory.
The command line copies it to the attributes, which are saved with a result that has its subjects.
"""

import ast
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from longclust.tabular.coordinates import DROPPED_COORDINATE

SOURCE_ATTR = "source_record"


class DataSource(NamedTuple):
    file_name: str
    read_arguments: dict[str, Any]
    align_arguments: dict[str, Any]  # empty if `align_visits` was not called
    imputation_index: int | None  # into the list that `read` returns for a stacked file


def record_source[T: (xr.DataArray, list[xr.DataArray])](
    data: T,
    path: str | os.PathLike[str],
    read_arguments: Mapping[str, Any],
    align_arguments: Mapping[str, Any] | None = None,
) -> T:
    """Record that `data` is ``read(path, **read_arguments)``, after any `align_visits`."""

    def record(array: xr.DataArray, index: int | None) -> xr.DataArray:
        source = (Path(path).name, dict(read_arguments), dict(align_arguments or {}), index)
        if array.chunks is None:  # the checksum would read a lazy array
            array.encoding[SOURCE_ATTR] = repr((compute_checksum(array), source))
        return array

    if isinstance(data, list):
        return [record(array, index) for index, array in enumerate(data)]
    return record(data, None)


def persist_source(data: xr.DataArray) -> xr.DataArray:
    """`data` with its record in the attributes."""
    return data.assign_attrs({name: x for name, x in data.encoding.items() if name == SOURCE_ATTR})


def get_source(data: xr.DataArray) -> DataSource | None:
    """The recorded source, or None if there is none, or `data` changed after it was read."""
    try:
        checksum, fields = ast.literal_eval((data.attrs | data.encoding)[SOURCE_ATTR])
        source = DataSource(*fields)
    except KeyError, SyntaxError, TypeError, ValueError:  # an argument may not be a literal
        return None
    return source if checksum == compute_checksum(data) else None


def compute_checksum(data: xr.DataArray) -> str:
    """A checksum of the values and coordinates that saving and loading leave unchanged."""
    checksum = hashlib.sha256()
    arrays = {"": data} | {str(name): coordinate for name, coordinate in data.coords.items()}
    arrays.pop(DROPPED_COORDINATE, None)  # which a fit adds
    for name, array in sorted(arrays.items()):
        cells = np.ravel(array.values)
        cells = cells[pd.notna(cells)] if name else np.nan_to_num(cells, nan=np.inf)
        cells = cells.astype(float) if cells.dtype.kind in "biuf" else cells.astype(str)
        checksum.update(name.encode(errors="replace") + pd.util.hash_array(cells).tobytes())
    return checksum.hexdigest()[:32]
