"""Excel workbooks."""

import io
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from longclust.errors import InputError, format_list
from longclust.io.header import Rows, drop_footnotes, find_header, find_row_with_names
from longclust.io.source import ReadRequest, SourceTable, import_optional, select_sheet
from longclust.tabular.cells import is_number

MAX_SHEET_CELLS = 20_000_000

RowReader = Callable[[int | None], Rows]  # reads up to that many rows of a sheet; None reads all


def _read_workbook(row_readers: Mapping[str, RowReader], request: ReadRequest) -> SourceTable:
    samples = {sheet: read_rows(300) for sheet, read_rows in row_readers.items()}
    required_names = request.required_names
    has_header = {x: find_row_with_names(samples[x], required_names) is not None for x in samples}

    def is_table(sheet: str) -> bool:
        if any(has_header.values()):
            return has_header[sheet]
        return sum(any(map(is_number, row)) for row in samples[sheet]) > 2

    sheet = select_sheet({sheet: sheet for sheet in samples}, request.sheet, is_table)
    names, data_start, notes = find_header(samples[sheet], request)
    columns = zip_longest(*row_readers[sheet](None)[data_start:])
    frame = pd.DataFrame(dict(enumerate(columns)), dtype=object)
    names += [""] * (frame.shape[1] - len(names))
    frame = frame.reindex(columns=range(len(names))).set_axis(names, axis=1)
    frame.index += data_start + 1
    frame, footnote_notes = drop_footnotes(frame)
    if len(samples) > 1:
        notes.append(f"Sheet {sheet!r} was read.")
    return SourceTable(frame.infer_objects(), notes + footnote_notes, is_untyped=True)


def read_xlsx(request: ReadRequest) -> SourceTable:
    """Read an .xlsx workbook. A formula is read as its cached value."""

    def read_rows(title: str, max_rows: int | None) -> Rows:
        if max_rows is not None:
            return list(_iterate_rows(value_book[title], max_rows, values_only=True))
        values, formula_coordinates = [], set[str]()
        for row in _iterate_rows(formula_book[title], None):
            formula_coordinates.update(cell.coordinate for cell in row if cell.data_type == "f")
            values.append([cell.value for cell in row])
        if not formula_coordinates:
            return values
        rows = list(_iterate_rows(value_book[title], None))
        _check_cached_values(rows, formula_coordinates, request.path)
        return [[cell.value for cell in row] for row in rows]

    load_workbook = partial(import_optional("openpyxl").load_workbook, read_only=True)
    with request.path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and other unread parts
        value_book = load_workbook(file, data_only=True)
        formula_book = load_workbook(file)
        row_readers = {x.title: partial(read_rows, x.title) for x in value_book.worksheets}
        return _read_workbook(row_readers, request)


def _iterate_rows(sheet: Any, max_rows: int | None, **options: bool) -> Iterator[Any]:
    sheet.reset_dimensions()  # many programs record them incorrectly
    n_cells = 0
    for row in sheet.iter_rows(max_row=max_rows, **options):
        n_cells += len(row)
        if n_cells > MAX_SHEET_CELLS:
            raise InputError(f"A sheet has over {MAX_SHEET_CELLS:,} cells. Save it as CSV.")
        yield row


def _check_cached_values(rows: list[Any], coordinates: set[str], path: Path) -> None:
    """Raise if the formulas at `coordinates` were not calculated. Scripts cache nothing, or 0."""
    cells = [cell for row in rows for cell in row if getattr(cell, "coordinate", "") in coordinates]
    uncalculated = [cell for cell in cells if cell.value is None and cell.data_type != "str"]
    if all(cell.value == 0 for cell in cells) and _has_recalculation_flag(path):
        uncalculated = cells
    if uncalculated:
        raise InputError(
            f"{len(uncalculated):,} formula(s) have no stored value, in cell(s) "
            f"{format_list(cell.coordinate for cell in uncalculated)}. Open the workbook in a "
            "spreadsheet program, recalculate it and save it."
        )


def _has_recalculation_flag(path: Path) -> bool:
    """Whether a workbook sets fullCalcOnLoad. openpyxl reports True when the flag is absent."""
    with zipfile.ZipFile(path) as archive:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    return any(x.get("fullCalcOnLoad") in ("1", "true") for x in workbook.iterfind("{*}calcPr"))


def read_xls(request: ReadRequest) -> SourceTable:
    def convert_cell(cell: Any) -> Any:
        match cell.ctype:
            case xlrd.XL_CELL_BOOLEAN:
                return bool(cell.value)
            case xlrd.XL_CELL_DATE if cell.value < 60:  # a duration or a time of day
                return pd.Timedelta(days=cell.value).round("ms")
            case xlrd.XL_CELL_DATE:
                return xlrd.xldate_as_datetime(cell.value, book.datemode)
            case xlrd.XL_CELL_ERROR:
                return xlrd.error_text_from_code[cell.value]
        return cell.value

    def read_rows(sheet: Any, max_rows: int | None) -> Rows:
        return [list(map(convert_cell, row)) for row in islice(sheet.get_rows(), max_rows)]

    xlrd = import_optional("xlrd")
    book = xlrd.open_workbook(request.path, logfile=io.StringIO())
    return _read_workbook({x.name: partial(read_rows, x) for x in book.sheets()}, request)
