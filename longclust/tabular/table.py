"""An input table, with column lookup and conversion of columns to numbers or factors."""

import copy
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular import cells
from longclust.tabular.cells import MISSING_TOKENS, BoolArray, Factor, FloatArray, format_cell
from longclust.tabular.dates import to_local_times
from longclust.tabular.frame_conversion import as_pandas
from longclust.tabular.options import MAX_TABLE_COLUMNS, ReadOptions, as_list
from longclust.tabular.visit_names import mentions_time

_SAMPLE_SIZE = 1000


def find_name_indices(requested: Any, names: Sequence[str]) -> list[int]:
    """The indices of `requested` in `names`: exact, else ignoring case, punctuation, a (unit)."""
    for normalize in (str, str.casefold, cells.normalize_name, _normalize_without_unit):
        target = normalize(format_header(requested))
        if target and (indices := [i for i, name in enumerate(names) if normalize(name) == target]):
            return indices
    return []


def _normalize_without_unit(name: str) -> str:
    return cells.normalize_name(re.sub(r"[(\[].*?[)\]]", "", name))


def format_header(label: Any) -> str:
    """A column label as text. The levels of a MultiIndex are joined."""
    levels = label if isinstance(label, tuple) else [label]
    header = " ".join(map(format_cell, levels)).strip()
    return "" if re.fullmatch(r"Unnamed: \d+", header) else header


class InputTable:
    """A DataFrame with the options for reading it. Columns are addressed by index.

    `value_labels` holds a file's labels for coded values, by column name. `is_untyped` means that
    the source, like a CSV file, does not distinguish the number 7 from the string "7". Pass
    `decimal_marks` if `frame` has lost the spelling of some of the source's numbers.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        options: ReadOptions,
        *,
        value_labels: Mapping[str, Mapping[Any, str]] | None = None,
        is_from_file: bool = False,
        is_untyped: bool = False,
        decimal_marks: Mapping[str, str] | None = None,
        notes: Sequence[str] = (),
        keep_index: bool = False,
    ) -> None:
        frame = as_pandas(frame)
        if not isinstance(frame, pd.DataFrame):
            raise InputError(
                f"Expected a DataFrame, not {type(frame).__name__}. Use read() for a file."
            )
        if (n_columns := frame.shape[1]) > MAX_TABLE_COLUMNS:
            raise InputError(f"{n_columns:,} columns exceed the limit of {MAX_TABLE_COLUMNS:,}.")
        if frame.empty:
            raise InputError("The table has no rows of data.")
        if keep_index and isinstance(frame.index, pd.RangeIndex):  # it may only count the rows
            first_name = format_header(frame.columns[0])
            keep_index = not (mentions_time(first_name) or frame.dtypes.iloc[0].kind in "OmM")
        headers = list(frame.columns)
        if keep_index or any(frame.index.names) or frame.index.dtype.kind == "O":
            level_names = [name or "" for name in frame.index.names]
            new_levels = [i for i, name in enumerate(level_names) if name not in frame.columns]
            index = pd.DataFrame({i: frame.index.get_level_values(i) for i in new_levels})
            headers = [level_names[i] for i in new_levels] + headers
            frame = pd.concat([index, frame.reset_index(drop=True)], axis=1)
        self.names = [format_header(header) for header in headers]
        self.frame = frame.set_axis(range(frame.shape[1]), axis=1)
        self.id_column_names: list[str] = []  # the columns joined into the ids, if any
        self.varying_column_names: list[str] = []  # unread columns that change within subjects
        self.options = options
        self.value_labels = value_labels or {}
        self.is_from_file = is_from_file
        self.is_untyped = is_untyped
        self._source_decimal_marks = decimal_marks
        self.notes = list(notes)
        # By kind of `PreparationStep`: its counts by column, and its parameters.
        self.steps: dict[str, tuple[dict[str, int], dict[str, Any]]] = {}
        declared = as_list(options.missing)
        tokens = {format_cell(x).casefold() for x in declared if not cells.is_number(x)}
        self.missing_tokens = MISSING_TOKENS | tokens
        parsed = cells.parse_numbers_by_mark([x for x in declared if cells.is_number(x)])
        self.missing_codes = np.where(np.isnan(parsed["."]), parsed[","], parsed["."])
        self._label_masks: dict[int, BoolArray] = {}  # cells with a label in `missing`
        for column in filter(self.get_value_labels, range(len(self.names))):
            self._mask_declared_labels(column)

    def has_column(self, name: Any) -> bool:
        return bool(find_name_indices(name, self.names))

    def get_column_index(self, name: Any) -> int:
        """The index of the only column that matches `name`."""
        indices = find_name_indices(name, self.names)
        if len(indices) > 1:
            positions = format_list(index + 1 for index in indices)
            raise InputError(f"{name!r} could mean any of columns {positions}. Rename all but one.")
        if not indices:
            suggestions = get_close_matches(format_cell(name), self.names, 1)
            hint = f" Did you mean {suggestions[0]!r}?" if suggestions else ""
            raise InputError(f"There is no column {name!r}.{hint} {self.describe_columns()}")
        return indices[0]

    def select_columns(self, names: Iterable[Any]) -> dict[str, int]:
        """The column index of each of `names`, keyed by the name as the user spelled it."""
        return {format_header(name): self.get_column_index(name) for name in names}

    def get_value_labels(self, column: int) -> Mapping[Any, str]:
        """The file's labels for the codes in `column`."""
        return self.value_labels.get(self.names[column], {})

    def describe_columns(self) -> str:
        return f"The columns are: {format_list(filter(None, self.names), 20)}."

    def filter_rows(self, rows: BoolArray) -> None:
        """Keep only the rows in the mask `rows`, in place."""
        if not rows.any():
            raise InputError("The table has no rows of data.")
        if not rows.all():
            self.frame = self.frame[rows]
            self._label_masks = {c: mask[rows] for c, mask in self._label_masks.items()}

    def take_rows(self, rows: BoolArray) -> InputTable:
        """A copy with only the rows in the mask `rows`, which can be read independently."""
        subset = copy.copy(self)
        subset.frame = self.frame.copy(deep=False)
        for name in ("names", "notes", "steps", "id_column_names", "varying_column_names"):
            setattr(subset, name, copy.copy(getattr(self, name)))
        subset.filter_rows(rows)
        return subset

    def add_column(self, name: str, values: NDArray[Any]) -> int:
        """Append a column, and return its index."""
        column = pd.Series(values, self.frame.index, name=len(self.names))
        self.frame = pd.concat([self.frame, column], axis=1)
        self.names.append(name)
        return len(self.names) - 1

    def find_blank_cells(self, column: int) -> BoolArray:
        """A mask of the cells that are blank in the source, as opposed to declared in `missing`."""
        is_masked = self._label_masks.get(column, np.False_)
        return (self.factorize(column, missing_tokens=MISSING_TOKENS).codes < 0) & ~is_masked

    def mask_column(self, column: int, rows: BoolArray, is_untyped: bool = False) -> InputTable:
        """A shallow copy in which `column` is missing outside the mask `rows`."""
        masked = copy.copy(self)
        masked.frame = self.frame.copy(deep=False)
        masked.is_untyped = self.is_untyped or is_untyped
        masked.frame[column] = self.frame[column].where(rows)
        return masked

    def describe_cell(self, column: int, rows: BoolArray) -> str:
        """The location of the first cell of `column` in the mask `rows`, for messages."""
        return f"column {self.names[column]!r}, row {self.frame.index[rows.argmax()]}"

    def factorize(self, column: int, missing_tokens: Collection[str] | None = None) -> Factor:
        """Factorize `column`, with strings cleaned and `missing_tokens` masked."""
        if isinstance(self.frame[column].dtype, pd.DatetimeTZDtype):
            codes, instants = pd.factorize(self.frame[column])
            return Factor(codes, to_local_times(instants))
        try:
            factor = Factor.from_values(self.frame[column])
        except TypeError:  # lists and other unhashable cells
            factor = Factor.from_values(self.frame[column].astype(str))
        if factor.levels.dtype != object:
            return factor
        tokens = self.missing_tokens if missing_tokens is None else missing_tokens
        if cells.are_clean_strings(factor.levels, tokens):
            return factor
        cleaned = (format_cell(x) if isinstance(x, str) else x for x in factor.levels)
        levels = (None if isinstance(x, str) and x.casefold() in tokens else x for x in cleaned)
        return factor.relabel(cells.to_object_array(levels))

    def factorize_labels(self, column: int) -> Factor:
        """Factorize `column` as strings, with codes replaced by their value labels."""
        labels = self.get_value_labels(column)
        return self.factorize(column).map_levels(lambda code: format_cell(labels.get(code, code)))

    def is_numeric(self, column: int) -> bool:
        """Whether a column holds mostly numbers."""
        values = self.frame[column]
        if values.dtype.kind != "O":
            return values.dtype.kind in "iuf" and bool(values.notna().any())
        sample = values.iloc[:: 1 + len(values) // _SAMPLE_SIZE]
        if sample.count() < _SAMPLE_SIZE // 10:
            sample = values.dropna().iloc[:_SAMPLE_SIZE]
        return cells.is_mostly_numeric(sample, self.missing_tokens)

    def read_numbers(self, column: int) -> FloatArray:
        """A column of measurements, with NaN for blanks and for declared missing codes."""
        if self.frame[column].dtype.kind in "biuf":
            values = self.frame[column].to_numpy(np.float64, na_value=np.nan)
        else:
            factor = self.factorize(column)
            values = Factor(factor.codes, self.parse_numeric_levels(column, factor)).to_array()
        return self.mask_missing_codes(values)

    def is_missing_code(self, cell: Any) -> bool:
        """Whether a cell is a number that was declared to stand for a missing value."""
        numbers = list(cells.parse_numbers_by_mark([cell]).values())
        return bool(np.isin(numbers, self.missing_codes).any())

    def mask_missing_codes(self, values: FloatArray) -> FloatArray:
        """Replace the declared missing codes in `values` by NaN."""
        if len(self.missing_codes):
            # Stata and SPSS may hold a code such as 999.9 in single precision.
            codes = [*self.missing_codes, *self.missing_codes.astype(np.float32)]
            values = np.where(np.isin(values, codes), np.nan, values)
        return values

    def parse_numeric_levels(self, column: int, factor: Factor) -> FloatArray:
        """Parse the levels of `factor` as numbers, under the one decimal mark that is valid."""
        parsed = cells.parse_numbers_by_mark(list(factor.levels))
        with_point, with_comma = parsed["."], parsed[","]

        def describe_level(mask: BoolArray) -> str:
            level = mask.argmax()
            location = self.describe_cell(column, factor.codes == level)
            return f"{format_cell(factor.levels[level])!r} in {location}"

        is_invalid = np.isnan(with_point) & np.isnan(with_comma)
        if is_invalid.any():
            invalid = [format_cell(level) for level in factor.levels[is_invalid][:5]]
            example = describe_level(is_invalid)
            option = format_option("missing")
            if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", invalid[0]):
                raise InputError(
                    f"{example} may be a negative number as accountants write it. If so, put a "
                    f"minus sign first; if not, correct it or declare it with {option}."
                )
            if cells.is_number(invalid[0], allow_unit=True):
                raise InputError(
                    f"{example} is not a number, and not every cell has that unit. Put the column "
                    f"in one unit, without its name, or declare the cell with {option}."
                )
            raise InputError(
                f"{example} is not a number. Correct it or, if it stands for a missing value, "
                f"declare it with {format_option('missing', invalid)}."
            )
        if np.isnan(with_point).any() and np.isnan(with_comma).any():
            raise InputError(
                f"Decimal points and commas are mixed: {describe_level(np.isnan(with_comma))}, but "
                f"{describe_level(np.isnan(with_point))}. Use one of them throughout the column."
            )
        mark = cells.select_decimal_mark(parsed, {}) or self.options.decimal
        mark = mark or cells.select_decimal_mark(parsed, self.decimal_marks)
        if mark is None:
            raise InputError(
                f"{describe_level(with_point != with_comma)} is ambiguous: its separator may mark "
                "decimals or thousands. Name the decimal mark with "
                f"{format_option('decimal', '.')} or {format_option('decimal', ',')}."
            )
        return parsed[mark]

    @cached_property
    def decimal_marks(self) -> Mapping[str, str]:
        """The decimal mark for an ambiguous column, by the separator that the column contains."""
        if self._source_decimal_marks is not None:
            return self._source_decimal_marks
        defaults = {} if self.is_untyped else {".": "."}
        return defaults | cells.infer_decimal_marks(self.frame[:_SAMPLE_SIZE].to_numpy(object).T)

    def _mask_declared_labels(self, column: int) -> None:
        """Mask the codes in `column` whose value label is listed in `missing`."""
        declared = self.missing_tokens - MISSING_TOKENS
        values = self.frame[column]
        labels = self.get_value_labels(column).items()
        if codes := [code for code, label in labels if format_cell(label).casefold() in declared]:
            self._label_masks[column] = values.isin(codes).to_numpy(bool)
            self.frame[column] = values.mask(self._label_masks[column])
