"""`save` and `load`."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from longclust.analysis.survival.result import Survival
from longclust.errors import InputError
from longclust.io.atomic import replace_atomically
from longclust.io.saved.archive import open_reader, open_writer
from longclust.io.saved.disclosure import remove_subjects
from longclust.io.saved.format1 import read_format1
from longclust.io.saved.parts import PartEncoder, UnknownPartError, read_parts
from longclust.progress import show_progress
from longclust.results.result import Result


@show_progress("Saving", typical_steps=500)
def save(result: Result | Survival, path: str | os.PathLike[str], data: bool = True) -> None:
    """Write a result to a NetCDF file, which later releases will also open.

    A file that is already there is replaced once the new one is complete.

    Parameters
    ----------
    result : Result or Survival
    path : str or Path
    data : bool
        True keeps everything, the subjects' ids, values and covariates included. False keeps what
        another site needs to `predict` at the k shown, or to give a `risk`, and no subject. Values
        that the model would disclose are first removed and it is refitted, with a warning.

    Returns
    -------
    None

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.simulate([30, 20], means=[0, 9], time=range(4))
    >>> lc.save(lc.cluster(data, 2), "model.nc", data=False)
    >>> lc.load("model.nc").predict(data[:2])["labels"].values
    array([0, 0])
    """
    if not isinstance(result, Result | Survival) or not isinstance(path, str | os.PathLike):
        raise InputError("save() takes the result of cluster() or survival(), then a file's path.")
    if data not in (True, False):
        raise InputError(f"data={data!r} must be True or False.")
    if not data:
        result = remove_subjects(result)
    with replace_atomically(path) as temporary_path, open_writer(temporary_path) as writer:
        encoder = PartEncoder(writer)
        encoder.encode_value(result, "result")
        written_by = f"longclust {version('longclust')}"
        writer.write_header({"written_by": written_by, "parts": encoder.part_entries})


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file written by `save`. Nothing in it is run as code.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    Result or Survival
        Whichever was saved.

    Examples
    --------
    >>> import longclust as lc
    >>> lc.save(lc.cluster(lc.simulate(20), 2, correlation=None), "result.nc")
    >>> lc.load("result.nc").k
    2
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError("load() takes a file's path.")
    with open_reader(Path(path).expanduser()) as reader:
        if reader.format_version == 1:
            return read_format1(reader)
        try:
            loaded = read_parts(reader, reader.header["parts"])
        except UnknownPartError as error:
            raise InputError(
                f"{Path(path).name}, written by {reader.header['written_by']}, holds {error}, "
                "which this release does not know. Upgrade: pip install --upgrade longclust."
            ) from None
        if not isinstance(loaded, Result | Survival):
            raise TypeError(f"it holds a {type(loaded).__name__}")
        return loaded
