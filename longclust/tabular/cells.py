"""Parsing of table cells: text normalization, missing tokens and locale-dependent numbers."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from longclust.tabular.coordinates import argsort_ids, format_time

BoolArray = NDArray[np.bool_]
FloatArray = NDArray[np.float64]

MISSING_TOKENS = frozenset({"", ".", "na", "n/a", "nan", "#n/a", "<na>", "null"})

_INVISIBLE_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1f\u200b\ufeff]")
_MINUS_SIGNS = str.maketrans("\u2212\u2013\u2010", "---")
_CURRENCY_OR_PERCENT = re.compile(r"^[$€£¥] ?| ?[$€£¥%]$")
_UNIT_AFFIX = re.compile(
    rf"{_CURRENCY_OR_PERCENT.pattern}|(?<=\d)(?: (?:°|[^\W\d_])\S*|(?:°|[^\W\d_])[^\s\d]*)$"
)
_INTEGER_LINES = {
    suffix: re.compile(rf"(?:(?:0|-?[1-9][0-9]{{0,17}}){re.escape(suffix)}\n)*+")
    for suffix in ("", ".0")
}
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{grouping} '\u2019]\d{{3}})+|\d+)"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, grouping in (".,", ",.")
}
_FLOAT_TRANSLATIONS = {
    ".": str.maketrans("", "", ", '\u2019"),
    ",": str.maketrans(",", ".", ". '\u2019"),
}


class Factor(NamedTuple):
    """A column encoded as its distinct `levels` and each row's index into them (-1 if missing)."""

    codes: NDArray[np.intp]
    levels: NDArray[Any]

    @classmethod
    def from_values(cls, column: Any) -> Factor:
        if isinstance(column.dtype, pd.CategoricalDtype) and len(column.cat.categories) > 1000:
            codes = column.cat.codes.to_numpy().astype(np.intp)
            if np.bincount(codes + 1, minlength=len(column.cat.categories) + 1)[1:].all():
                return cls(codes, np.asarray(column.cat.categories))
        codes, levels = pd.factorize(column)
        return cls(codes, np.asarray(levels))

    def relabel(self, levels: NDArray[Any], *, sort: bool = False) -> Factor:
        """Replace the levels. Equal `levels` are merged, and null ones become missing."""
        index = pd.Index(levels, dtype=levels.dtype)
        if (index.is_monotonic_increasing or not sort) and index.is_unique and not index.hasnans:
            return Factor(self.codes, levels)
        mapping = Factor.from_values(levels)
        if sort:
            order = argsort_ids(pd.Index(mapping.levels, dtype=mapping.levels.dtype))
            mapping = mapping.reorder_levels(order)
        return Factor(np.append(mapping.codes, -1)[self.codes], mapping.levels)

    def reorder_levels(self, order: Any) -> Factor:
        return Factor(np.append(np.argsort(order), -1)[self.codes], self.levels[order])

    def map_levels(self, function: Callable[[Any], Any]) -> Factor:
        return self.relabel(to_object_array(map(function, self.levels)))

    def mask_levels(self, mask: ArrayLike) -> Factor:
        return self.relabel(np.where(mask, np.nan, self.levels))

    def match_pattern(self, pattern: re.Pattern[str]) -> BoolArray:
        """A mask of the rows whose level is a string that fully matches `pattern`."""
        return np.append(match_cells(pattern, self.levels), False)[self.codes]

    def to_array(self) -> NDArray[Any]:
        """Each row's value, with NaN or NaT where it is missing."""
        return pd.api.extensions.take(self.levels, self.codes, allow_fill=True)

    def repeat_rows(self, count: int) -> Factor:
        return Factor(np.repeat(self.codes, count), self.levels)


def match_cells(pattern: re.Pattern[str], cells: Iterable[Any]) -> BoolArray:
    """A mask of the `cells` that are strings and fully match `pattern`."""
    return np.array([isinstance(x, str) and bool(pattern.fullmatch(x)) for x in cells], dtype=bool)


def to_object_array(items: Iterable[Any]) -> NDArray[np.object_]:
    """A one-dimensional array of any Python objects."""
    return np.fromiter(items, dtype=object)


def downcast_values(values: NDArray[Any]) -> NDArray[Any]:
    """Convert object `values` to a native dtype if possible, and integral floats to int64."""
    if values.dtype == object and not isinstance(next(iter(values), ""), str):
        values = pd.Series(values).infer_objects().to_numpy()
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values % 1 == 0).all():
        return values.astype(np.int64)
    return values


def format_cell(cell: Any) -> str:
    """Format a cell as a string, collapsing whitespace and removing invisible characters."""
    if not isinstance(cell, str):
        return "" if cell is None or pd.isna(cell) is True else format_time(cell)
    if not (cell.isascii() and cell.isprintable()):
        cell = unicodedata.normalize("NFC", _INVISIBLE_CHARACTERS.sub("", cell))
    return " ".join(cell.split())


def are_clean_strings(cells: NDArray[np.object_], missing_tokens: Collection[str]) -> bool:
    """Whether all `cells` are strings that `format_cell` leaves unchanged, and none is missing."""
    if pd.api.types.infer_dtype(cells, skipna=False) != "string":
        return False
    joined = f"|{'|'.join(cells)}|"
    if not (joined.isascii() and joined.isprintable()):
        return False
    joined = joined.lower()
    substrings = ["| ", " |", "  ", *(f"|{token}|" for token in missing_tokens)]
    return not any(has_substring(joined, substring) for substring in substrings)


def has_substring(string: str, substring: str) -> bool:
    """``substring in string``, after a much faster search for each single character."""
    return all(letter in string for letter in substring) and substring in string


def normalize_cell(cell: Any) -> str:
    """`format_cell`, with full-width digits and typographic minus signs converted to ASCII."""
    cell = format_cell(cell)
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(_MINUS_SIGNS)


def normalize_name(name: Any) -> str:
    """A lookup key for `name` that ignores case, whitespace and punctuation."""
    return re.sub(r"[\W_]+", "", normalize_cell(name).casefold())


def is_number(cell: Any, *, allow_unit: bool = False) -> bool:
    """Whether `cell` is a number under either decimal mark. `allow_unit` accepts "42 kg"."""
    if isinstance(cell, Real):
        return cell == cell
    stripped = (_UNIT_AFFIX if allow_unit else _CURRENCY_OR_PERCENT).sub("", normalize_cell(cell))
    return any(pattern.fullmatch(stripped) for pattern in _NUMBER_PATTERNS.values())


def extract_unit(cell: str) -> str:
    """The unit beside a number, such as "kg" or "%", or "" if there is none."""
    return "".join(_UNIT_AFFIX.findall(cell)).strip()


def parse_integer_lines(lines: str) -> NDArray[np.int64] | None:
    """Parse `lines` as integers, which may all end in ".0". None if one is spelled like 007."""
    for suffix, pattern in _INTEGER_LINES.items():
        if pattern.fullmatch(lines + "\n"):
            return np.fromstring(lines.replace(suffix, "") if suffix else lines, np.int64, sep="\n")
    return None


def is_mostly_numeric(
    cells: Iterable[Any], missing_tokens: Collection[str] = MISSING_TOKENS
) -> bool:
    """Whether at least one, and at least half, of the non-missing `cells` are numbers."""
    nonmissing = (cell for cell in map(format_cell, cells) if cell.casefold() not in missing_tokens)
    is_numeric = [is_number(cell.lstrip("<>≤≥= "), allow_unit=True) for cell in nonmissing]
    return any(is_numeric) and 2 * sum(is_numeric) >= len(is_numeric)


def parse_numbers_by_mark(cells: Sequence[Any]) -> dict[str, FloatArray]:
    """Parse non-missing `cells` under each decimal mark, with NaN where the mark is invalid.

    A unit is ignored if every cell has the same one.
    """
    strings = [normalize_cell(cell) for cell in cells]
    if len({tuple(_UNIT_AFFIX.findall(string)) for string in strings}) == 1:
        strings = [_UNIT_AFFIX.sub("", string) for string in strings]

    def parse_number(cell: Any, string: str, mark: str) -> float:
        if isinstance(cell, Real | np.bool_) and not isinstance(cell, np.timedelta64):
            return float(cell)
        match = _NUMBER_PATTERNS[mark].fullmatch(string)
        return float(string.translate(_FLOAT_TRANSLATIONS[mark])) if match else np.nan

    pairs = list(zip(cells, strings, strict=True))
    return {mark: np.array([parse_number(*pair, mark) for pair in pairs]) for mark in ".,"}


def infer_decimal_marks(columns: Iterable[Iterable[Any]]) -> dict[str, str]:
    """Infer from the unambiguous `columns` which decimal mark applies to 1.234 and to 1,234.

    The result is keyed by the separator in the ambiguous cell. Commas often separate thousands, so
    1,5 in another column does not resolve 1,234, but 0,125 does.
    """
    cells_by_mark: dict[str, list[str]] = {}
    for column in columns:
        cells = find_numeric_strings(column)
        parsed = parse_numbers_by_mark(cells)
        valid_marks = [mark for mark, numbers in parsed.items() if not np.isnan(numbers).any()]
        if len(valid_marks) == 1:
            cells_by_mark.setdefault(valid_marks[0], []).extend(cells)
    marks = {".": ".", ",": "."} if set(cells_by_mark) == {"."} else {}
    if set(cells_by_mark) == {","}:
        marks["."] = ","
    if any(re.search(r",\d{3}", cell) for cell in cells_by_mark.get(",", ())):
        marks[","] = ","
    return marks


def find_numeric_strings(column: Iterable[Any]) -> list[str]:
    """The distinct strings in `column` that are numbers."""
    return list(filter(is_number, {cell for cell in column if isinstance(cell, str)}))


def select_decimal_mark(
    parsed: Mapping[str, FloatArray], table_marks: Mapping[str, str]
) -> str | None:
    """The decimal mark of a column `parsed` by `parse_numbers_by_mark`, or None if ambiguous."""
    with_point, with_comma = parsed["."], parsed[","]
    if np.isnan(with_point).any():
        return ","
    if np.isnan(with_comma).any() or (is_same := with_point == with_comma).all():
        return "."
    separators = set(np.where(np.abs(with_point) < np.abs(with_comma), ".", ",")[~is_same].tolist())
    if len(separators) > 1:
        return None
    separator = separators.pop()
    mark = table_marks.get(separator)
    # Three-digit integers far above the other values imply a thousands separator: 875 and 1.020.
    three_digit_values = with_point[is_same & (with_point >= 100) & (with_point < 997)]
    has_thousands = (three_digit_values > 10 * np.median(np.abs(parsed[separator][~is_same]))).any()
    return None if mark == separator and has_thousands else mark
