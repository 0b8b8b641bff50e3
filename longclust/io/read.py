"""`read`: dispatch to a format reader, and conversion of its table to trajectories."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, overload

import xarray as xr

from longclust.data.array import as_trajectories
from longclust.data.imputations import IMPUTATION_ATTR, check_same_study
from longclust.errors import InputError
from longclust.io.delimited import read_delimited
from longclust.io.netcdf import NETCDF_SUFFIXES, read_netcdf
from longclust.io.provenance import record_source
from longclust.io.r_data import read_r
from longclust.io.source import ReadRequest, SourceTable
from longclust.io.spreadsheets import read_xls, read_xlsx
from longclust.io.statistical_formats import PYREADSTAT_FORMATS, read_parquet, read_with_pyreadstat
from longclust.messages import format_option
from longclust.progress import show_progress
from longclust.tabular.column_names import find_stems, match_stems
from longclust.tabular.conditions import select_rows
from longclust.tabular.derived_rows import IMPUTATION_COLUMNS, reject_stacked_imputations
from longclust.tabular.long import read_long
from longclust.tabular.options import Bounds, ReadOptions, WhereConditions
from longclust.tabular.stacked import check_complete_copies, hide_row_numbers, split_imputations
from longclust.tabular.subjects import is_id_name
from longclust.tabular.table import InputTable, find_name_indices, format_header
from longclust.tabular.transposed import read_transposed
from longclust.tabular.wide import read_wide

MAX_FILE_BYTES = 4_000_000_000
MAX_WORKBOOK_BYTES = 100_000_000
_REJECTED_SUFFIXES = (".ods", ".numbers", ".xlsb", ".zip", ".gz", ".json", ".pdf", ".docx", ".mat")
_READERS: dict[str, Callable[[ReadRequest], SourceTable]] = {
    ".xls": read_xls,
    **dict.fromkeys((".xlsx", ".xlsm"), read_xlsx),
    **dict.fromkeys(PYREADSTAT_FORMATS, read_with_pyreadstat),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".rds", ".rda", ".rdata"), read_r),
}


@overload
def read(
    path: str | os.PathLike[str], *, imputation: None = None, **options: Any
) -> xr.DataArray: ...
@overload
def read(
    path: str | os.PathLike[str], *, imputation: str, **options: Any
) -> list[xr.DataArray]: ...
@show_progress("Reading")  # type: ignore[misc]
def read(
    path: str | os.PathLike[str],
    *,
    subject: str | Sequence[str] | None = None,
    time: str | None = None,
    variables: str | Sequence[str] | Mapping[str, Sequence[Any]] | None = None,
    covariates: str | Sequence[str] | Mapping[str, Sequence[Any]] = (),
    categories: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    extend_categories: bool = False,
    bounds: Bounds | Mapping[str, Bounds] | None = None,
    missing: Any = (),
    flags: str | Sequence[str] = (),
    repeats: str = "error",
    time_order: Sequence[Any] | Mapping[Any, float] | None = None,
    where: WhereConditions | None = None,
    names_from: str | None = None,
    values_from: str | None = None,
    schedule: str | None = None,
    since_first: bool = False,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    keep_codes: bool = False,
    header: int | Sequence[int] | Sequence[str] | None = None,
    transpose: bool = False,
    sheet: str | int | None = None,
    encoding: str | None = None,
    imputation: str | None = None,
) -> xr.DataArray | list[xr.DataArray]:
    """Read trajectories from a text, Excel, SPSS, Stata, SAS, R, Parquet or NetCDF file.

    Parameters
    ----------
    path : str or Path
        The file. Its extension gives the format; any other is read as delimited text.
    subject : str or list of str, optional
        The column of ids, or several that together identify a subject. The default is a column
        named like an id. Names are matched without regard to case or spacing.
    time : str, optional
        The column of times: numbers, dates or visit names. Without it the file is wide, with
        the times in its column names. It may also be the stem of a wide file's time columns.
    variables : str, list of str or dict, optional
        The measurements: columns of a long file, or stems of a wide one. The default is the
        only candidate. For a wide file, a dict lists each variable's columns in visit order.
    covariates : str, list of str or dict, optional
        Columns that change over time, to keep as coordinates on ``(subject, time)``. They are
        named as ``variables`` are. Columns that are constant within subjects are always kept.
    categories : list or dict, optional
        The answers of an ordinal variable from lowest to highest, or a dict of such lists by
        variable. They are coded 0, 1, ... Yes/no answers and ordered categories need no list.
    extend_categories : bool
        Append answers that ``categories`` does not list, instead of raising an error. This is for
        new subjects, whose answers `Result.predict` matches by label.
    bounds : (floor, ceiling) or dict, optional
        The limits of a censored variable, with None for an open end, or a dict by variable.
        Values such as ``<5`` and ``10+`` are then read as the bound.
    missing : list, optional
        Further numbers or words that mean "not measured". Blanks, NA, N/A, NaN, NULL, "." and
        the codes that the file itself declares always do.
    flags : list of str, optional
        Marks to ignore after a number, such as the ``e`` of ``82.0 e``.
    repeats : {"error", "mean", "first", "last", "keep"}
        What to do with several values of a variable for one subject and time. "keep" spreads
        them, in the order of the rows, within the time's last digit: ages 52 and 52 become 52
        and 52.5.
    time_order : list or dict, optional
        The visit names in order, taken as equally spaced, or a dict of each name's time.
    where : str, dict or list of these, optional
        Keep only the rows that satisfy conditions such as ``"age>=65"``, with the operators
        ``=``, ``!=``, ``<``, ``<=``, ``>`` and ``>=``. A dict gives each column's value, or a list
        of values. An empty value matches blank cells.
    names_from, values_from : str, optional
        For a file with a row for each measurement, the columns that hold the variable's name
        and its value. ``variables`` then chooses among those names.
    schedule : {"common", "own"}, optional
        Use one grid of times, or keep each subject's own. The default is "own" when a common
        grid would be mostly empty.
    since_first : bool
        Count time from each subject's first visit. Dates become days. The subtracted time is
        kept in the coordinate ``first_visit_at``.
    dayfirst : bool, optional
        Whether 01/02/2024 is the first of February. Needed only if every date is ambiguous.
    decimal : {".", ","}, optional
        The decimal mark. Needed only if every number is ambiguous.
    keep_codes : bool
        Take values such as -99 or 999 as measurements even if they lie far outside the others.
    header : int or list, optional
        The row of column names, counting from 1, or two such rows; or the names, for a file
        that has none. The default is to find the row.
    transpose : bool
        Read a table that has a column for each subject, and the times in its first column.
    sheet : str or int, optional
        The sheet of a workbook or the object in an R file, by name or counting from 1.
    encoding : str, optional
        The encoding of text that is not UTF-8, UTF-16 or Windows-1252.
    imputation : str, optional
        The column that numbers the copies in a file of stacked imputations, such as mice's
        ``.imp``. Copy 0, the data before imputation, is left out.

    Returns
    -------
    DataArray or list of DataArray
        Subject x time x variable. Columns that are constant within subjects become coordinates.
        Anything skipped or combined is stated in ``attrs["notes"]``, and by `describe`.
        With ``imputation``, a list with an array for each copy, for `cluster_imputations`.

    Examples
    --------
    >>> import longclust as lc
    >>> path = lc.datasets.path("trial")
    >>> data = lc.read(path, subject="id", time="week", variables=["pain", "function"])
    >>> data.dims
    ('subject', 'time', 'variable')
    >>> data["time"].values.tolist()
    [0, 2, 4, 6, 8, 12, 16, 24]
    """
    arguments = {name: value for name, value in locals().items() if name != "path"}
    options = ReadOptions(**{field.name: arguments[field.name] for field in fields(ReadOptions)})
    path = _validate_path(path)
    request = ReadRequest(path, subject, time, sheet, encoding, options, header, transpose)
    layout = _TableLayout(subject, time, variables, names_from, values_from, transpose)
    data: Any = _read_trajectories(request, layout, imputation)
    return record_source(data, path, arguments)


def _read_trajectories(
    request: ReadRequest, layout: _TableLayout, imputation: str | None
) -> xr.DataArray | list[xr.DataArray]:
    source, subject = _read_source(request, layout.variables), layout.subject
    if isinstance(source, xr.DataArray):
        if imputation is not None:
            raise InputError(f"{format_option('imputation')} needs a table, not a file of arrays.")
        return source
    table = InputTable(
        source.frame,
        request.options,
        value_labels=source.value_labels,
        is_from_file=True,
        is_untyped=source.is_untyped,
        decimal_marks=source.decimal_marks,
        notes=source.notes,
    )
    if imputation is not None:
        return _read_imputations(table, layout, imputation)
    reject_stacked_imputations(select_rows(table), subject)
    if set(table.names) & set(IMPUTATION_COLUMNS):
        hide_row_numbers(table, subject)
    return _read_table(table, layout)


class _TableLayout(NamedTuple):
    """The arguments of `read` that locate the trajectories in a table."""

    subject: Any
    time: Any
    variables: Any
    names_from: str | None
    values_from: str | None
    transpose: bool


def _read_imputations(table: InputTable, layout: _TableLayout, name: str) -> list[xr.DataArray]:
    if layout.transpose:
        options = f"{format_option('imputation')} and {format_option('transpose', True)}"
        raise InputError(f"{options} cannot be combined. Stack the copies with subjects in rows.")
    column = table.get_column_index(name)
    check_complete_copies(table, column)
    hide_row_numbers(select_rows(table), layout.subject)
    copies = {
        number: _read_table(copy, layout)
        .drop_vars(table.names[column], errors="ignore")
        .assign_attrs({IMPUTATION_ATTR: number})
        for number, copy in split_imputations(table, column).items()
    }
    check_same_study(copies)
    return list(copies.values())


def _read_table(table: InputTable, layout: _TableLayout) -> xr.DataArray:
    subject, time, variables, names_from, values_from, transpose = layout
    if time is None and (names_from is not None or values_from is not None):
        raise InputError(
            f"{format_option('names_from')} and {format_option('values_from')} are for long files. "
            f"Name the {format_option('time')} column."
        )
    if transpose:
        return as_trajectories(read_transposed(table, subject, time, variables))
    if time is None or _is_column_stem(time, table):
        return as_trajectories(read_wide(table, subject, variables, time))
    if subject is None:
        subject = _find_id_column(table)
    return as_trajectories(read_long(table, subject, time, variables, names_from, values_from))


def _validate_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError("read() takes a file's path. For a table use from_long() or from_wide().")
    path = Path(path).expanduser()
    if not os.path.isfile(path):
        raise InputError(f"There is no file at {path}.")
    suffix = path.suffix.lower()
    if suffix in _REJECTED_SUFFIXES:
        raise InputError(f"{suffix} files cannot be read. Save the table as .csv or .xlsx.")
    max_bytes = MAX_WORKBOOK_BYTES if suffix.startswith(".xls") else MAX_FILE_BYTES
    if (size := path.stat().st_size) > max_bytes:
        raise InputError(
            f"{path.name} has {size / 1e6:,.0f} MB, and the limit for its format is "
            f"{max_bytes / 1e6:,.0f} MB. Save only the rows and columns that you need."
        )
    if not size:
        raise InputError(f"{path.name} is empty.")
    return path


def _read_source(request: ReadRequest, variables: Any) -> xr.DataArray | SourceTable:
    suffix = request.path.suffix.lower()
    has_column_names = suffix in (*_READERS, *NETCDF_SUFFIXES) and not suffix.startswith(".xls")
    if has_column_names and request.header is not None:
        problem = f"{format_option('header')} is for text and Excel files."
        raise InputError(f"{problem} A {suffix} file has its own names.")
    try:
        if suffix in NETCDF_SUFFIXES:
            return read_netcdf(request, variables)
        return _READERS.get(suffix, read_delimited)(request)
    except InputError, MemoryError:
        raise
    except UnicodeError:
        raise InputError(
            "The file is not text in the expected encoding: UTF-8, UTF-16 or Windows-1252, unless "
            f"you named one. Name the right one with {format_option('encoding')}, or give the file "
            "the extension of its format."
        ) from None
    except Exception as error:  # each library has its own errors for a damaged file
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{request.path.name} could not be read as a {suffix or 'text'} file: {reason}"
        ) from error


def _is_column_stem(time: Any, table: InputTable) -> bool:
    """Whether `time` is the stem of a wide table's columns, as "age" is of age1 and age2."""
    if find_name_indices(time, table.names):
        return False
    stems = find_stems(dict(enumerate(table.names)), [format_header(time)])
    return bool(match_stems(time, stems))


def _find_id_column(table: InputTable) -> str:
    columns = [column for column, name in enumerate(table.names) if is_id_name(name)]
    if len(columns) > 1:
        columns = [column for column in columns if table.frame[column].nunique() > 1]
    if len(columns) != 1:
        raise InputError(
            f"Name the column of subjects' ids with {format_option('subject')}. If each subject "
            f"has a column, use {format_option('transpose', True)}. {table.describe_columns()}"
        )
    return table.names[columns[0]]
