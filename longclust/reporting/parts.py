"""The format-independent parts of a report, and text formatting. Text is never markup."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_THINNED_ROWS = 21
MISSING_TEXT = "\N{EN DASH}"


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str
    style: Literal["plain", "finding", "small"] = "plain"


class BulletList(NamedTuple):
    items: Sequence[str]


class CodeListing(NamedTuple):
    text: str


class ReportTable(NamedTuple):
    name: str  # the key in `lc.tables`, which a table shares with its continuations
    title: str
    cells: pd.DataFrame  # text; the first column is the row header, and second lines are smaller
    values: pd.DataFrame  # unrounded, as `lc.tables` returns them
    note: str = ""
    bold_cells: Collection[tuple[int, int]] = ()  # (row, column)
    row_colors: Sequence[str] = ()
    n_label_columns: int = 1  # the leading columns, which are left-aligned

    @classmethod
    def from_values(
        cls, name: str, title: str, values: pd.DataFrame, formats: Mapping[str, str], **fields: Any
    ) -> ReportTable:
        """Format each numeric column by its entry in `formats`, or else by `choose_format`."""
        cells = {
            header: format_numbers(column, formats.get(str(header)))
            if column.dtype.kind in "fiu"
            else column.astype(str).tolist()
            for header, column in values.items()
        }
        return cls(name, title, pd.DataFrame(cells), values, **fields)

    def highlight_rows(self, rows: Iterable[int]) -> ReportTable:
        return self._replace(bold_cells=set(product(rows, range(self.cells.shape[1]))))


@dataclass(eq=False)
class ReportFigure:
    """A figure that is drawn on first access."""

    name: str  # by which the checklist cites it
    title: str
    draw_figure: Callable[[], Figure]

    @cached_property
    def figure(self) -> Figure:
        return self.draw_figure()

    @property
    def caption(self) -> str:
        return str(self.figure.get_label())


ReportPart = Heading | Paragraph | BulletList | CodeListing | ReportTable | ReportFigure


def format_numbers(values: Iterable[float], format_spec: str | None = None) -> list[str]:
    numbers = np.fromiter(values, float)
    format_spec = format_spec or choose_format(numbers)
    return [format(x, format_spec) if np.isfinite(x) else MISSING_TEXT for x in numbers]


def choose_format(values: Floats, scale: float = 0.0) -> str:
    """A format spec that shows three digits of `scale`, by default the range of `values`."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return "g"
    max_abs = np.abs(finite).max()
    scale = scale or np.ptp(finite) or max_abs or 1
    decimals = 2 - int(np.floor(np.log10(max(scale, 1e-12 * max_abs))))
    if max_abs >= 1e13 or decimals > 7:
        return f".{max(int(np.log10(max_abs or 1)) + decimals, 2)}e"
    return f"z,.{max(decimals, 0)}f"


def format_estimates(
    table: pd.DataFrame,
    estimate: str,
    low: str = "low",
    high: str = "high",
    format_spec: str | None = None,
    separator: str = " ",
) -> np.ndarray:
    """Each row's estimate and interval. By default, decimals go by variable and term."""
    texts = np.empty(len(table), object)
    keys = [name for name in ("variable", "term") if name in table] or np.zeros(len(table))
    for indices in table.groupby(keys).indices.values():
        numbers = table[[estimate, low, high]].to_numpy(float)[indices]
        widths = pd.Series(numbers[:, 2] - numbers[:, 1]).replace(np.inf, np.nan)
        spec = format_spec or choose_format(numbers[:, 0], np.nan_to_num(3 * widths.median()))
        for index, row in zip(indices, numbers, strict=True):
            value, start, end = format_numbers(row, spec)
            texts[index] = value if np.isnan(row).any() else f"{value}{separator}({start} to {end})"
    return texts


def thin_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """At most `MAX_THINNED_ROWS` evenly spaced rows, and a note if any is omitted."""
    if len(table) <= MAX_THINNED_ROWS:
        return table, ""
    indices = np.linspace(0, len(table) - 1, MAX_THINNED_ROWS).round().astype(int)
    return table.iloc[indices], f"{MAX_THINNED_ROWS} of the {len(table):,} rows are listed."


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def explain_dash(cells: pd.DataFrame, meaning: str) -> str:
    """A note that gives the `meaning` of `MISSING_TEXT`, if any of `cells` starts with it."""
    has_dash = any(cell.startswith(MISSING_TEXT) for cell in cells.values.flat)
    return f"A dash is {meaning}." if has_dash else ""


def join_sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def join_with_and(items: Iterable[object]) -> str:
    *leading, last = [str(item) for item in items] or [""]
    return f"{', '.join(leading)} and {last}" if leading else last
