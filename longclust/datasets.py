"""Example data that is installed with longclust."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import xarray as xr

from longclust.errors import check_choice
from longclust.io.read import read

# The arguments of `read` for each data set.
READ_OPTIONS: dict[str, dict[str, Any]] = {
    "gapminder": {"subject": "country", "time": "year", "variables": ["life_expectancy"]},
    "fertility": {"subject": "country", "time": None, "variables": ["fertility"]},
    "trial": {"subject": "id", "time": "week", "variables": ["pain", "function"]},
}


def path(name: str) -> Path:
    """Return the path of an example data set's CSV file.

    Parameters
    ----------
    name : {"gapminder", "fertility", "trial"}

    Returns
    -------
    Path

    Examples
    --------
    >>> import longclust as lc
    >>> lc.datasets.path("trial").name
    'trial.csv'
    """
    check_choice("name", name, READ_OPTIONS)
    return Path(str(files("longclust_data") / f"{name}.csv"))


def load(name: str, variables: str | Sequence[str] | None = None) -> xr.DataArray:
    """Load example trajectories.

    Parameters
    ----------
    name : {"gapminder", "fertility", "trial"}
        - ``"gapminder"``: ``life_expectancy`` in 142 countries, every five years from 1952 to
          2007 (Gapminder Foundation). ``population`` and ``gdp_per_capita`` on request.
        - ``"fertility"``: births per woman in each country, 1960 to 2011, with gaps (World Bank).
        - ``"trial"``: a **simulated** trial of ``pain`` and ``function``, with dropout. The
          groups that it was drawn from are in the coordinate ``true_group``.
    variables : str or list of str, optional
        Other variables than the default.

    Returns
    -------
    DataArray
        Subject x time x variable.

    Examples
    --------
    >>> import longclust as lc
    >>> lc.datasets.load("trial").shape
    (240, 8, 2)
    """
    file = path(name)
    overrides: dict[str, Any] = {} if variables is None else {"variables": variables}
    data = read(file, **(READ_OPTIONS[name] | overrides))
    return data if READ_OPTIONS[name]["time"] else data.assign_attrs(time_name="year")
