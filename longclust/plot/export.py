"""Saving figures to files."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from longclust.errors import InputError
from longclust.io.atomic import replace_atomically
from longclust.plot.style import use_theme

# By format. Dates are omitted from the metadata so that files are reproducible.
SAVEFIG_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 3}},
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
}


@use_theme()
def save(drawn: Any, path: str | os.PathLike[str], *, dpi: float = 300) -> None:
    """Write a figure as PNG, SVG or PDF, by the file's suffix.

    Parameters
    ----------
    drawn : Axes, array of Axes or Figure
        What a plotting function returned.
    path : str or Path
        A file already there is replaced only once the new one is complete.
    dpi : float
        The resolution of a PNG, and of any part that is too dense to keep as vectors.

    Returns
    -------
    None

    Examples
    --------
    >>> import longclust as lc
    >>> lc.plot.save(lc.plot.trajectories(lc.simulate(5)), "subjects.pdf")
    """
    figure = get_root_figure(drawn)
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in SAVEFIG_OPTIONS:
        raise InputError(f"The path of a figure must end in .png, .svg or .pdf; got {path}.")
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=file_format, dpi=dpi, **SAVEFIG_OPTIONS[file_format])


def get_root_figure(artists: Any) -> Figure:
    """The top-level figure of an Axes, an array of Axes or a Figure."""
    artist = next(np.asarray(artists, object).flat, None)
    if not isinstance(artist, Artist) or artist.figure is None:
        expected = "the return value of a plotting function, such as plot.means(result)"
        raise InputError(f"Expected {expected}; got {type(artists).__name__}.")
    return artist.figure.figure  # type: ignore[return-value]
