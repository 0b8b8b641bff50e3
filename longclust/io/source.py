"""The input and output types of the format readers, and their shared helpers."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.cells import format_cell
from longclust.tabular.options import ReadOptions, as_list
from longclust.tabular.table import find_name_indices


@dataclass(frozen=True)
class ReadRequest:
    """The arguments of `read` that a format reader needs."""

    path: Path
    subject: Any
    time: Any
    sheet: str | int | None
    encoding: str | None
    options: ReadOptions
    header: Any = None
    transpose: bool = False

    @property
    def required_names(self) -> list[Any]:
        """The column names that the header must contain."""
        return [*as_list(None if self.transpose else self.subject), *as_list(self.time)]


@dataclass
class SourceTable:
    """A file's table, indexed by row number, with its metadata."""

    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    is_untyped: bool = False  # the format does not distinguish the number 7 from the text "7"
    decimal_marks: dict[str, str] | None = None


def import_optional(name: str) -> ModuleType:
    """Import the optional dependency `name`, or raise an error with the install command."""
    try:
        return importlib.import_module(name)
    except ImportError:
        advice = 'Install it: in the directory of longclust, run pip install ".[formats]"'
        raise InputError(f"This format needs {name.split('.')[0]}. {advice}") from None


def select_sheet[T](sheets: Mapping[str, T], sheet: Any, is_table: Callable[[T], bool]) -> T:
    """The sheet or R object with the name or number `sheet`, or else the only table."""
    names = list(sheets)
    if sheet is not None:
        candidates = [names[index] for index in find_name_indices(sheet, names)]
        if not candidates and format_cell(sheet).isdigit() and int(sheet) > 0:
            candidates = names[int(sheet) - 1 : int(sheet)]
        if not candidates:
            raise InputError(f"There is no {sheet!r}. The file holds: {format_list(names, 20)}.")
    else:
        candidates = [name for name in names if is_table(sheets[name])] or names
    if not candidates:
        raise InputError("The file holds no table.")
    if len(candidates) > 1:
        advice = f"Choose with {format_option('sheet')}."
        raise InputError(f"The table could be any of: {format_list(candidates, 20)}. {advice}")
    return sheets[candidates[0]]


def number_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Index the rows of `frame` from 1."""
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
