"""An array by k whose rows are computed when they are first read, since most never are."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from longclust._kernels.runtime import Floats, limit_blas_threads

LAZY_ARRAYS = ("jaccard", "standard_errors", "profile_standard_errors")  # of a result's dataset


class _LazyRowArray(BackendArray):
    def __init__(self, table: Floats, pending: dict[int, Callable[[], Floats]]) -> None:
        self.table, self.pending = table, pending
        self.shape, self.dtype = table.shape, table.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_rows)

    def _read_rows(self, key: tuple[Any, ...]) -> Any:
        for i in np.arange(len(self.table))[key[0]].ravel().tolist():
            if compute_row := self.pending.get(i):
                with limit_blas_threads():
                    row = compute_row()
                self.table[i, : len(row)] = row
                self.pending.pop(i, None)
        return self.table[key].copy()


def create_lazy_array(rows: Sequence[Callable[[], Floats]], shape: tuple[int, ...]) -> Any:
    """Data for an xarray variable, whose row i is `rows[i]()`, padded with NaN to `shape`."""
    lazy: Any = indexing.LazilyIndexedArray(
        _LazyRowArray(np.full(shape, np.nan), dict(enumerate(rows)))
    )
    return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy))


def replace_row(
    variable: xr.Variable,
    row: Any,
    source: xr.Variable,
    source_row: Any,
    clusters: Any = slice(None),
) -> xr.Variable:
    """`variable`, with `source[source_row, clusters]` as its `row`. No row is computed yet."""
    readers = [partial(_read_row, variable, i, slice(None)) for i in range(len(variable))]
    readers[row] = partial(_read_row, source, source_row, clusters)
    return xr.Variable(variable.dims, create_lazy_array(readers, variable.shape))


def _read_row(variable: xr.Variable, row: Any, clusters: Any) -> Floats:
    return np.asarray(variable[row].values[clusters])
