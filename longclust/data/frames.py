"""Trajectories from a data frame."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from longclust.data.array import as_trajectories
from longclust.tabular.conditions import select_rows
from longclust.tabular.long import read_long
from longclust.tabular.options import ReadOptions
from longclust.tabular.table import InputTable
from longclust.tabular.transposed import read_transposed
from longclust.tabular.wide import read_wide


def from_long(
    frame: pd.DataFrame,
    *,
    subject: str | Sequence[str],
    time: str,
    variables: str | Sequence[str] | None = None,
    names_from: str | None = None,
    values_from: str | None = None,
    **options: Any,
) -> xr.DataArray:
    """Trajectories from a table with a row for each subject and time.

    Parameters
    ----------
    frame : DataFrame
        A pandas, polars or Arrow table. Named index levels count as columns.
    subject : str or list of str
        The column of ids, or several that together identify a subject.
    time : str
        The column of times: numbers, dates or visit names.
    variables : str or list of str, optional
        The measurements. The default is the only numeric column that varies within subjects.
    names_from, values_from : str, optional
        For a table with a row for each measurement, the columns that hold the variable's name
        and its value. ``variables`` then chooses among those names.
    **options
        Any of `read`'s options from ``covariates`` to ``keep_codes``.

    Returns
    -------
    DataArray
        Subject x time x variable. Columns that are constant within subjects become coordinates.

    Examples
    --------
    >>> import longclust as lc
    >>> import pandas as pd
    >>> visits = pd.DataFrame(
    ...     {"id": [1, 1, 2, 2], "week": [0, 4, 0, 4], "dose": [5, 10, 5, 5], "pain": [7, 4, 6, 6]}
    ... )
    >>> data = lc.from_long(visits, subject="id", time="week", covariates=["dose"])
    >>> data.sel(variable="pain").values.tolist(), data["dose"].dims
    ([[7.0, 4.0], [6.0, 6.0]], ('subject', 'time'))
    """
    table = select_rows(InputTable(frame, ReadOptions(**options)))
    return as_trajectories(read_long(table, subject, time, variables, names_from, values_from))


def from_wide(
    frame: pd.DataFrame,
    *,
    subject: str | Sequence[str] | None = None,
    variables: str | Sequence[str] | Mapping[str, Sequence[Any]] | None = None,
    time: str | None = None,
    transpose: bool = False,
    **options: Any,
) -> xr.DataArray:
    """Trajectories from a table with a row for each subject.

    Parameters
    ----------
    frame : DataFrame
        A pandas, polars or Arrow table. Its column names carry the times, as in ``bmi_10``,
        ``y.6m`` or ``X2010``.
    subject : str or list of str, optional
        The column or columns of ids. The default is one named like an id, or else the index.
    variables : str, list of str or dict, optional
        The stems of the column names, such as ``"bmi"``. The default is the only stem.
        A dict lists each variable's columns in visit order, whatever they are called.
    time : str, optional
        The stem of columns that hold each subject's own times, as ``age`` in ``age1, age2``.
    transpose : bool
        The table has a column for each subject, and the times in its index, in its first
        column, or in the column named by ``time``.
    **options
        Any of `read`'s options from ``covariates`` to ``keep_codes``.

    Returns
    -------
    DataArray
        Subject x time x variable. The other columns become coordinates on ``subject``.

    Examples
    --------
    >>> import longclust as lc
    >>> import pandas as pd
    >>> table = pd.DataFrame({"id": ["a", "b"], "bmi_baseline": [31, 28], "bmi_6m": [29, 27]})
    >>> lc.from_wide(table)["time"].values.tolist()
    [0, 6]
    """
    table = select_rows(InputTable(frame, ReadOptions(**options), keep_index=transpose))
    if transpose:
        return as_trajectories(read_transposed(table, subject, time, variables))
    return as_trajectories(read_wide(table, subject, variables, time))
