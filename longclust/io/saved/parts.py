"""Recursive encoding of a result as JSON and arrays. A part is an object that `schema` lists."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust.io.saved.archive import ArchiveReader, ArchiveWriter, HeaderEntry
from longclust.io.saved.json_values import from_json, to_json
from longclust.io.saved.labelled_arrays import read_dataset, read_frame, write_dataset, write_frame
from longclust.io.saved.migrations import migrate_fields
from longclust.io.saved.schema import SCHEMA_BY_CLASS, SCHEMA_BY_TAG

MAX_INLINE_SIZE = 1000  # arrays up to this size are faster to store in the header


class PartEncoder:
    """Collects `part_entries` in post-order. A part with several references is listed once."""

    def __init__(self, writer: ArchiveWriter) -> None:
        self.writer = writer
        self.used_names: set[str] = set()
        self.part_entries: list[HeaderEntry] = []
        self.index_by_id: dict[int, tuple[int, Any]] = {}  # the reference keeps id(part) unique

    def encode_value(self, value: Any, name: str) -> Any:
        """Encode `value` as JSON, writing its arrays to the file under the field's `name`."""
        if type(value) in SCHEMA_BY_CLASS:
            return {"part": self._add_part(value)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return {"numbers": self._encode_numbers(value, name)}
        if isinstance(value, xr.Dataset):
            return {"dataset": write_dataset(self.writer, self._reserve_group(name), value)}
        if isinstance(value, xr.DataArray):
            return {"labelled": self._write_data_array(value, name)}
        if isinstance(value, pd.DataFrame):
            return {"frame": write_frame(self.writer, self._reserve_group(name), value)}
        if isinstance(value, Mapping):
            return {"pairs": [[self.encode_value(x, name) for x in pair] for pair in value.items()]}
        if isinstance(value, tuple | list):
            tag = "tuple" if isinstance(value, tuple) else "list"
            return {tag: [self.encode_value(item, name) for item in value]}
        return to_json(value)

    def _add_part(self, part: Any) -> int:
        if id(part) not in self.index_by_id:
            schema = SCHEMA_BY_CLASS[type(part)]
            fields = {
                key: self.encode_value(getattr(part, name), key)
                for key, name in schema.field_names.items()
            }
            self.part_entries.append({"kind": schema.tag, "fields": fields})
            self.index_by_id[id(part)] = len(self.part_entries) - 1, part
        return self.index_by_id[id(part)][0]

    def _encode_numbers(self, values: Any, name: str) -> HeaderEntry:
        entry = {"dtype": values.dtype.name, "shape": values.shape}
        if values.size <= MAX_INLINE_SIZE:
            return entry | {"values": [to_json(x) for x in values.ravel().tolist()]}
        values = values.astype(np.int8) if values.dtype.kind == "b" else values
        return entry | self.writer.write_array(f"longclust/{self._reserve_name(name)}", values)

    def _write_data_array(self, array: xr.DataArray, name: str) -> HeaderEntry:
        key = "trajectories" if name == "data" else "values"
        while key in array.coords:
            key += "_"
        entry = write_dataset(self.writer, self._reserve_group(name), array.to_dataset(name=key))
        return entry | {"name": to_json(array.name)}

    def _reserve_group(self, name: str) -> str:
        """A unique group prefix. `Result.dataset` is at the root, which other programs open."""
        name = self._reserve_name(name)
        return "" if name == "dataset" else f"{name}/"

    def _reserve_name(self, name: str) -> str:
        name = f"{name}-{len(self.used_names)}" if name in self.used_names else name
        self.used_names.add(name)
        return name


def read_parts(reader: ArchiveReader, entries: list[HeaderEntry]) -> Any:
    """Decode all `entries`, and return the last part, which is the root."""
    parts: list[Any] = []

    def decode_value(value: Any) -> Any:
        match value:
            case {"part": index}:
                return parts[index]
            case {"numbers": entry}:
                return read_numbers(reader, entry, entry["dtype"])
            case {"dataset": entry}:
                return read_dataset(reader, entry)
            case {"labelled": entry}:
                return read_data_array(reader, entry)
            case {"frame": entry}:
                return read_frame(reader, entry)
            case {"pairs": pairs}:
                return {decode_value(key): decode_value(item) for key, item in pairs}
            case {"tuple": items}:
                return tuple(map(decode_value, items))
            case {"list": items}:
                return list(map(decode_value, items))
        return from_json(value)

    for entry in entries:
        fields = {name: decode_value(value) for name, value in entry["fields"].items()}
        parts.append(create_part(entry["kind"], fields))
    return parts[-1]


def read_numbers(reader: ArchiveReader, entry: HeaderEntry, dtype: str = "float64") -> Any:
    if "array" in entry:
        return reader.read_array(entry).astype(dtype, copy=False)
    return np.array([from_json(x) for x in entry["values"]], dtype).reshape(entry["shape"])


def read_data_array(reader: ArchiveReader, entry: HeaderEntry) -> xr.DataArray:
    (array,) = read_dataset(reader, entry).values()
    array.name = from_json(entry["name"])
    return array


def create_part(tag: str, values: dict[str, Any]) -> Any:
    """The object that a file stores under `tag`, from its `values` by stored key."""
    values = migrate_fields(tag, values)
    schema = SCHEMA_BY_TAG.get(tag)
    if schema is None or not values.keys() <= (field_names := schema.field_names).keys():
        raise UnknownPartError(f"a {tag} with {', '.join(sorted(values))}")
    return schema.part_class(**{field_names[key]: value for key, value in values.items()})


class UnknownPartError(LookupError):
    """A file holds a part, or a field, that this release does not have."""
