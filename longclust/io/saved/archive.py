"""A NetCDF file of named arrays and one JSON header, all protected by HDF5 checksums."""

import io
import json
import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
from numpy.typing import NDArray

from longclust.errors import InputError
from longclust.io.atomic import guard_interrupts
from longclust.messages import select_wording

FORMAT_VERSION = 2
MAX_CHUNK_CELLS = 8_000_000  # per write, so that a lazy array is never loaded in full

HeaderEntry = dict[str, Any]  # a JSON object in the header


class ArchiveWriter:
    """Adds arrays to a file. The header, which refers to them, is written last."""

    def __init__(self, file: h5netcdf.File, check_errors: Callable[[], None]) -> None:
        self.file = file
        self.check_errors = check_errors

    def write_array(
        self, name: str, values: Any, dims: Sequence[str] = (), attrs: dict[str, str] | None = None
    ) -> HeaderEntry:
        """Write numbers or bytes. Axes beyond `dims` are named after their length."""
        group_name, _, variable_name = name.rpartition("/")
        if group_name and group_name not in self.file.groups:
            self.file.create_group(group_name)
        group = self.file[group_name] if group_name else self.file
        dims = [*dims, *(f"size-{size}" for size in values.shape[len(dims) :])]
        for dim, size in zip(dims, values.shape, strict=True):
            if dim not in group.dimensions:
                group.dimensions[dim] = size
        dtype = values.dtype.newbyteorder("<")
        chunks = _split_into_chunks(values.shape)
        storage_options: dict[str, Any] = {}
        if values.ndim and chunks:
            storage_options = {"fletcher32": True, "chunks": (chunks[0].stop, *values.shape[1:])}
        if len(chunks) == 1:  # h5netcdf assigns to a slice far more slowly
            storage_options["data"] = np.asarray(values[chunks.pop()], dtype, order="C")
        variable = group.create_variable(variable_name, dims, dtype, **storage_options)
        variable.attrs.update(attrs or {})
        for rows in chunks:
            variable[rows] = np.asarray(values[rows], dtype, order="C")
            self.check_errors()
        self.check_errors()
        return {"array": name}

    def write_header(self, header: dict[str, Any]) -> None:
        header_bytes = np.frombuffer(json.dumps(header, allow_nan=False).encode(), "S1")
        self.write_array("longclust/header", header_bytes)
        self.file.attrs["longclust_format"] = FORMAT_VERSION


class ArchiveReader:
    """Reads the header of a file, and the arrays that it refers to."""

    def __init__(self, file: h5py.File, name: str) -> None:
        self.file = file
        if "longclust_format" not in file.attrs:
            advice = select_wording(python=" For trajectories use read().", command_line="")
            raise InputError(f"{name} is a NetCDF file, but not a saved result.{advice}")
        self.format_version = file.attrs["longclust_format"].item()
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"{name} has format {self.format_version}, from a newer longclust. This one reads "
                f"up to format {FORMAT_VERSION}. Upgrade it: pip install --upgrade longclust."
            )
        self.header: dict[str, Any] = json.loads(file["longclust/header"][...].tobytes())

    def read_array(self, entry: HeaderEntry) -> NDArray[Any]:
        return np.asarray(self.file[entry["array"]][...], order="C")


class _DeferredErrorFile(io.FileIO):
    """Stores a write error instead of raising it, since HDF5 crashes if it cannot close a file."""

    write_error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data)
        try:
            while remaining and not self.write_error:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.write_error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.write_error = error
            return 0


@contextmanager
def open_writer(path: Path) -> Iterator[ArchiveWriter]:
    with guard_interrupts(defer=True) as deliver_signal, _DeferredErrorFile(path, "w+") as stream:

        def check_errors() -> None:
            deliver_signal()
            if stream.write_error:
                raise stream.write_error

        # From HDF5 1.10, the metadata and chunk indices have checksums too.
        with h5netcdf.File(stream, "w", libver=("v110", "v110")) as file:
            yield ArchiveWriter(file, check_errors)
        check_errors()


@contextmanager
def open_reader(path: Path) -> Iterator[ArchiveReader]:
    """Open `path`. Any decoding error, here or in the caller's block, becomes an `InputError`."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    try:
        # Through a Python stream, HDF5 takes no lock and shares no state with other open handles.
        with path.open("rb") as stream, h5py.File(stream, "r") as file:
            yield ArchiveReader(file, path.name)
    except InputError, MemoryError:
        raise
    except Exception as error:  # HDF5 has many errors for a damaged file
        # The frames hold h5py's driver for `stream`, which segfaults if it outlives Python.
        traceback.clear_frames(error.__traceback__)
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        producer = select_wording(python="save()", command_line="longclust cluster")
        raise InputError(
            f"{path.name} is not a saved result, or is damaged ({reason}). Use a file written by "
            f"{producer}, such as result.nc or model.nc."
        ) from error


def _split_into_chunks(shape: tuple[int, ...]) -> list[Any]:
    if 0 in shape:
        return []
    if not shape:
        return [...]
    n_chunks = math.ceil(math.prod(shape) / MAX_CHUNK_CELLS)
    step = math.ceil(shape[0] / n_chunks)
    return [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]
