"""JSON encoding of ids, covariates and attributes of the common Python and pandas types."""

import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from longclust.errors import InputError


def to_json(value: Any) -> Any:
    """Encode `value`. One that JSON has no type for becomes ``{type_name: content}``."""
    if isinstance(value, np.number | np.bool_ | np.str_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if value is pd.NA or value is pd.NaT:
        return {"missing": "NA" if value is pd.NA else "NaT"}
    for name, (value_type, encode, _) in _CODECS.items():
        if isinstance(value, value_type):
            return {name: encode(value)}
    raise InputError(f"{value!r}, a {type(value).__name__}, cannot be saved. Convert it to text.")


def from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((name, content),) = value.items()
    if name == "missing":
        return {"NA": pd.NA, "NaT": pd.NaT}[content]
    return float(content) if name == "float" else _CODECS[name][2](content)


def dtype_to_json(dtype: Any) -> Any:
    if isinstance(dtype, pd.CategoricalDtype):
        levels = _encode_items(dtype.categories)
        level_dtype = dtype_to_json(dtype.categories.dtype)
        return {"categories": levels, "of": level_dtype, "ordered": bool(dtype.ordered)}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"unit": dtype.unit, "zone": _encode_time_zone(dtype.tz)}
    if isinstance(dtype, np.dtype) and dtype.kind in "UST":
        return {"U": "text", "S": "bytes", "T": "object"}[dtype.kind]
    return str(dtype)


def create_typed_array(cells: list[Any], dtype: Any) -> Any:
    """Convert `cells` to a NumPy or pandas array of the `dtype` encoded by `dtype_to_json`."""
    objects = np.fromiter(cells, object, len(cells))
    if isinstance(dtype, dict) and "zone" in dtype:
        times = pd.to_datetime(objects, utc=True).tz_convert(_decode_time_zone(dtype["zone"]))
        return times.as_unit(dtype["unit"]).array
    if isinstance(dtype, dict):
        levels = create_typed_array(_decode_items(dtype["categories"]), dtype["of"])
        return pd.Categorical(objects, pd.Index(levels, levels.dtype), dtype["ordered"])
    if dtype in ("object", "text", "bytes"):
        return objects.astype({"text": str, "bytes": bytes}.get(dtype, object))
    column = pd.Series(objects, dtype=object).astype(dtype)
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _encode_items(values: Any) -> list[Any]:
    return [to_json(value) for value in values]


def _decode_items(values: list[Any]) -> list[Any]:
    return [from_json(value) for value in values]


def _encode_time_zone(zone: Any) -> str | float:
    """A zone's name, or else its offset in seconds."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if not name and zone.utcoffset(None) is None:
        raise InputError(f"The time zone {zone!r} has no name. Convert it with tz_convert('UTC').")
    return name or zone.utcoffset(None).total_seconds()


def _decode_time_zone(zone: str | float) -> Any:
    return zone if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))


def _encode_timestamp(time: dt.datetime) -> list[Any]:
    return [time.isoformat(), time.tzinfo and _encode_time_zone(time.tzinfo)]


def _decode_timestamp(content: list[Any]) -> pd.Timestamp:
    iso_text, zone = content
    time = pd.Timestamp(iso_text)
    return time if zone is None else time.tz_convert(_decode_time_zone(zone))


# By type name in the file: the class, its encoder and its decoder. Subclasses come first.
_CODECS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "timestamp": (dt.datetime, _encode_timestamp, _decode_timestamp),
    "datetime64": (np.datetime64, str, np.datetime64),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "duration": (dt.timedelta | np.timedelta64, lambda x: str(pd.Timedelta(x)), pd.Timedelta),
    "period": (pd.Period, lambda x: [str(x), x.freqstr], lambda x: pd.Period(*x)),
    "interval": (
        pd.Interval,
        lambda x: _encode_items([x.left, x.right, x.closed]),
        lambda x: pd.Interval(*_decode_items(x)),
    ),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "tuple": (tuple, _encode_items, lambda x: tuple(_decode_items(x))),
    "list": (list, _encode_items, _decode_items),
    "array": (np.ndarray, lambda x: to_json(x.tolist()), lambda x: np.array(from_json(x))),
    "mapping": (dict, lambda x: _encode_items(x.items()), lambda x: dict(_decode_items(x))),
}
