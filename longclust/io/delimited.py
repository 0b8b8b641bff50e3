"""CSV and other delimited text."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import Any, TextIO

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit
from numpy.typing import NDArray

from longclust.errors import InputError
from longclust.io.header import drop_footnotes, find_header, find_row_with_names
from longclust.io.source import ReadRequest, SourceTable
from longclust.io.text_ids import choose_id_dtype, decode_ids, has_plain_integer_ids
from longclust.messages import format_option
from longclust.tabular.cells import (
    MISSING_TOKENS,
    find_numeric_strings,
    format_cell,
    infer_decimal_marks,
    is_number,
    parse_numbers_by_mark,
    select_decimal_mark,
)
from longclust.tabular.options import MAX_TABLE_COLUMNS, as_list
from longclust.tabular.subjects import is_id_name
from longclust.tabular.table import find_name_indices

_ENCODINGS = ["utf-8", "windows-1252"]  # unless there is a byte-order mark
_SEPARATORS = "\t;|, "
_MAX_SAMPLE_LINES = 300
_MAX_SAMPLE_COLUMNS = 200
_MAX_SAMPLE_CHARACTERS = 300_000
_NA_VALUES = sorted({*MISSING_TOKENS, *map(str.upper, MISSING_TOKENS), "NaN"})


def read_delimited(request: ReadRequest) -> SourceTable:
    """Read a text file, inferring its layout and column types from a sample of its first lines."""
    content = request.path.read_bytes()
    encoding = request.encoding
    encoding = encoding or UnicodeDammit(content, user_encodings=_ENCODINGS).original_encoding
    stream = io.TextIOWrapper(io.BytesIO(content), encoding)
    lines = _read_sample_lines(stream)
    separator = _detect_separator(lines, request)
    rows, line_numbers = _split_lines(lines, separator)
    names, data_start, notes = find_header(rows, request)
    data_rows = rows[data_start:]
    if not any(map(any, data_rows)):
        raise InputError("The file has column names but no rows of data.")
    if not (request.encoding or stream.encoding.startswith("utf")):
        advice = f"If names look wrong, give {format_option('encoding')}."
        notes.append(f"The text was read as {stream.encoding.title()}. {advice}")
    names = _pad_column_names(names, data_rows, line_numbers[data_start:], separator)

    columns = dict(enumerate(islice(zip_longest(*data_rows), _MAX_SAMPLE_COLUMNS)))
    marks = _infer_decimal_marks(list(columns.values()), separator)
    decimal = request.options.decimal or ("." if marks.get(".") == "." or separator == "," else ",")
    dtypes: dict[int, Any] = {j: "category" for j in columns if _is_categorical(columns[j])}
    values_by_mark = {}  # of each column, as parsed with each decimal mark
    for j in [] if request.options.decimal else columns:
        values_by_mark[j] = parse_numbers_by_mark(find_numeric_strings(columns[j]))
        if select_decimal_mark(values_by_mark[j], marks) is None:
            dtypes[j] = object
    id_columns = _find_id_columns(names, request)
    # pandas is fastest when given a path, but then skips the wrong rows after CR line endings.
    can_use_path = stream.encoding == "utf-8" and stream.newlines in ("\n", "\r\n")
    # Skipping spaces slows pandas by a quarter, and those outside quotes are stripped later.
    may_be_padded = b'"' in content or any(f"{separator} " in line for line in lines)

    def parse_table(dtype_overrides: dict[int, Any]) -> pd.DataFrame:
        stream.seek(0)
        return _read_csv(
            request.path if can_use_path else stream,
            sep=r"\s+" if separator == " " else separator,
            skiprows=data_start,
            skipinitialspace=may_be_padded,
            names=range(len(names)),
            dtype=dtypes | dtype_overrides,
            na_values={j: [""] if j in id_columns else _NA_VALUES for j in range(len(names))},
            decimal=decimal,  # numbers with another mark remain text, and are parsed later
        )

    can_scan_bytes = can_use_path and separator != " "
    id_dtypes, integer_columns = {}, []
    for j in id_columns:
        sample_ids = ["".join(row[j : j + 1]) for row in data_rows]
        delimiter = separator if j else "\n"
        if can_scan_bytes and has_plain_integer_ids(content, sample_ids, delimiter):
            integer_columns.append(j)
        else:
            id_dtypes[j] = choose_id_dtype(sample_ids)
    frame = parse_table(id_dtypes)
    ids = {j: decode_ids(frame[j].to_numpy()) for j in id_columns if frame[j].dtype.kind == "S"}
    ambiguous = [j for j, x in values_by_mark.items() if _may_have_thousands_mark(x["."], frame[j])]
    has_noninteger_ids = any(frame[j].dtype.kind != "i" for j in integer_columns)
    if ambiguous or has_noninteger_ids or any(column is None for column in ids.values()):
        frame = parse_table(dict.fromkeys([*ambiguous, *id_columns], object))
    else:
        frame = pd.DataFrame({j: ids.get(j, frame[j]) for j in frame}, copy=False)
    frame.index += (line_numbers[data_start - 1] if data_start else 0) + 1
    frame, footnote_notes = drop_footnotes(frame.set_axis(names, axis=1))
    return SourceTable(frame, notes + footnote_notes, is_untyped=True, decimal_marks=marks)


def _read_csv(source: Any, **kwargs: Any) -> pd.DataFrame:
    """`pd.read_csv` with one row per line, no index column and no default NA values."""
    kwargs |= {"index_col": False, "keep_default_na": False, "skip_blank_lines": False}
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(source, compression=None, **kwargs)
    except pd.errors.ParserError as error:  # pandas gives the line number only in its message
        match = re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error))
        if not match:
            raise InputError("A quotation mark is opened and never closed.") from error
        n_columns, line_number, n_fields = map(int, match.groups())
        raise _create_field_count_error(line_number, n_fields, n_columns) from error


def _infer_decimal_marks(columns: Sequence[Sequence[Any]], separator: str) -> dict[str, str]:
    """The decimal marks that the numbers imply, or else the conventional one for `separator`."""
    marks = infer_decimal_marks(columns)
    if separator == "," and marks.get(".") == ",":  # a quoted "1,2" may be a list of answers
        del marks["."]
        return marks
    return marks or ({",": ","} if separator == ";" else {".": "."})


def _may_have_thousands_mark(sample: NDArray[np.float64], column: pd.Series) -> bool:
    """Whether `sample` has integers like 875, and the full `column` small fractions like 1.020."""
    if column.dtype.kind != "f" or not (sample >= 100).any() or (sample != sample.round()).any():
        return False
    return bool((column[column < sample.max() / 10] % 1 > 0).any())


def _read_sample_lines(stream: TextIO) -> list[str]:
    lines: list[str] = []
    n_characters = 0
    for line in islice(iter(stream.readline, ""), _MAX_SAMPLE_LINES):
        if not lines and line.count("\0") > len(line) / 4:
            raise UnicodeError("binary data, or UTF-16 without a byte-order mark")
        lines.append(line.lstrip("\ufeff").replace("\0", ""))
        n_characters += len(line)
        if n_characters > _MAX_SAMPLE_CHARACTERS and len(lines) > 20:
            break
    return lines


def _split_lines(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and the number of the line on which each ends."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line_numbers = [], []
    for row in reader:
        if len(row) > MAX_TABLE_COLUMNS:
            raise InputError(
                f"Line {reader.line_num} has over {MAX_TABLE_COLUMNS:,} fields, the limit."
            )
        rows.append(row)
        line_numbers.append(reader.line_num)
    return rows, line_numbers


def _detect_separator(lines: list[str], request: ReadRequest) -> str:
    """The first separator that yields the requested columns, or else a consistent field count."""
    scores = {}
    n_header_names = len(as_list(request.header))
    for separator in _SEPARATORS:
        rows = _split_lines(lines[:150], separator)[0]
        if n_header_names > 2 and all(len(row) == n_header_names for row in rows if row):
            return separator
        if separator != " " and find_row_with_names(rows, request.required_names) is not None:
            return separator
        width_counts = Counter(len(row) for row in rows if len(row) > 1)
        scores[separator] = width_counts.total() + max(width_counts.values(), default=0)
    return next(x for x in _SEPARATORS if scores[x] >= 0.6 * max(scores.values()))


def _pad_column_names(
    names: list[str], rows: list[list[str]], line_numbers: list[int], separator: str
) -> list[str]:
    """Pad `names` to one per field. Raise if the fields of a row do not line up with them."""
    nonblank = [row for row in rows if any(row)]
    has_extra_field = {*map(len, nonblank)} == {len(names) + 1} and any(x[-1] for x in nonblank)
    if has_extra_field and len({row[0] for row in nonblank}) == len(nonblank):
        names = ["", *names]  # R's write.table gives the column of row names no name
    for row, line_number in zip(rows, line_numbers, strict=True):
        lacks_fields = separator == " " and 1 < len(row) < len(names)
        if lacks_fields or any(map(format_cell, row[len(names) :])):
            raise _create_field_count_error(line_number, len(row), len(names))
    return names + [""] * (max(map(len, rows)) - len(names))


def _create_field_count_error(line_number: int, n_fields: int, n_columns: int) -> InputError:
    advice = "Where spaces separate the values, a missing one must be written as NA."
    if n_fields > n_columns:
        advice = "A value that holds the separator, such as a decimal comma, needs quotation marks."
    problem = f"Line {line_number} has {n_fields} fields, but there are {n_columns} columns."
    return InputError(f"{problem} {advice}")


def _is_categorical(cells: Sequence[str | None]) -> bool:
    """Whether `cells` repeat a few words, which pandas reads faster as categories."""
    levels = set(filter(None, cells))
    return 0 < len(levels) < len(cells) / 4 and not any(map(is_number, levels))


def _find_id_columns(names: list[str], request: ReadRequest) -> list[int]:
    """The `subject` columns, or else the first column and all that are named like an id."""
    if request.transpose:
        return []
    if columns := [j for name in as_list(request.subject) for j in find_name_indices(name, names)]:
        return columns
    return [0, *(j for j, x in enumerate(names) if is_id_name(x) or x.casefold().endswith("id"))]
