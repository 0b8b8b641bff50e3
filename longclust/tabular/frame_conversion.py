"""Conversion of polars and Arrow tables to pandas."""

from typing import Any

import pandas as pd
import xarray as xr

from longclust.errors import InputError


def as_pandas(table: Any) -> Any:
    """A polars or Arrow table or column as a DataFrame or Series. Anything else is unchanged."""
    is_foreign = hasattr(table, "__arrow_c_stream__") or hasattr(table, "collect_schema")
    if not is_foreign or isinstance(table, pd.DataFrame | pd.Series | xr.DataArray | xr.Dataset):
        return table
    import narwhals.stable.v1 as nw

    try:
        import pyarrow
    except ImportError:
        raise InputError("This kind of table needs pyarrow: pip install pyarrow") from None
    wrapped = nw.from_native(table, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        return as_pandas(wrapped.to_frame().to_native()).iloc[:, 0].rename(wrapped.name or None)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if not isinstance(wrapped, nw.DataFrame):
        return convert_arrow_table(pyarrow.table(table))
    for name, dtype in wrapped.schema.items():
        if dtype in (nw.Int128, nw.UInt128):  # Arrow has no 128-bit integers
            fits_int64 = wrapped[name].abs() < 2**63
            target = nw.Int64 if fits_int64.all() else nw.String
            wrapped = wrapped.with_columns(wrapped[name].cast(target))
    frame = convert_arrow_table(wrapped.to_arrow())
    for name, dtype in wrapped.schema.items():
        if isinstance(dtype, nw.Enum):
            order = wrapped[name].cat.get_categories().to_list()
            frame[name] = frame[name].cat.set_categories(order, ordered=True)
    return frame


def convert_arrow_table(table: Any) -> pd.DataFrame:
    """Convert an Arrow table to a DataFrame, keeping 64-bit integers with nulls exact."""
    import pyarrow

    for index, field in enumerate(table.schema):  # pandas cannot take polars' unsigned codes
        if pyarrow.types.is_dictionary(arrow_type := field.type):
            signed = pyarrow.dictionary(pyarrow.int32(), arrow_type.value_type, arrow_type.ordered)
            table = table.set_column(index, field.name, table[index].cast(signed))
    nullable_dtypes = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}
    has_nulls = any(c.null_count and c.type in nullable_dtypes for c in table.columns)
    types_mapper = nullable_dtypes.get if has_nulls else None
    frame = table.to_pandas(date_as_object=False, types_mapper=types_mapper)
    if not {b"pandas", b"r"} & set(table.schema.metadata or ()):
        # Arrow itself lists categories as they first appear, which says nothing of their order.
        for name, dtype in frame.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
                frame[name] = frame[name].cat.reorder_categories(dtype.categories.sort_values())
    return frame
