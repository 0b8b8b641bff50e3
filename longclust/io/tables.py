"""A result's tables as CSV files that are safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from longclust.results.result import Result

# Text that already starts with apostrophes gets one more, so that escaping is reversible.
_FORMULA_PATTERN = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_NUMBER_PATTERN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")


def write_csv(table: pd.DataFrame, path: Path) -> int:
    """Write `table` with its index. Return the number of cells escaped with an apostrophe."""
    frame = table.reset_index()
    header = [_escape_formula(name) for name in frame.columns]
    n_escaped = sum(new != old for new, old in zip(header, frame.columns, strict=True))
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            cells = frame.iloc[:, index].astype(object)
            escaped = pd.Series([_escape_formula(cell) for cell in cells], cells.index, object)
            n_escaped += int((escaped != cells)[cells.notna()].sum())
            frame.isetitem(index, escaped)
    # Excel needs the byte-order mark to detect UTF-8. With this line terminator, a cell that
    # contains CR or LF is quoted.
    frame.to_csv(path, index=False, header=header, encoding="utf-8-sig", lineterminator="\r\n")
    return n_escaped


def build_means_table(result: Result) -> pd.DataFrame:
    """A row for each cluster, variable and time, followed by those of any descriptive split."""
    columns = {"means": "mean", "standard_errors": "standard_error", "counts": "n"}
    if result.options.profile:
        columns |= {"profile_means": "profile_mean"}
    dims = ["cluster", "variable", "time"]
    series = {columns[x]: result.by_cluster(x).transpose(*dims).to_series() for x in columns}
    table = pd.DataFrame(series).reset_index()
    if "visit" in result.dataset.coords:
        table.insert(3, "visit", table["time"].map(result.dataset["visit"].to_series()))
    if (time_name := result.dataset.attrs["time_name"]) not in table:
        table = table.rename(columns={"time": time_name})
    if split := result.descriptive:
        split_table = build_means_table(split).reset_index()
        clusters = [None] * len(table) + split_table.iloc[:, 0].tolist()
        split_table.isetitem(0, [result.names[0]] * len(split_table))
        table = pd.concat([table, split_table], ignore_index=True)
        table.insert(1, "descriptive_cluster", pd.Series(clusters, dtype=object))
    return table.iloc[:, 1:].set_axis(pd.Index(table.iloc[:, 0], name="cluster"))


def build_criteria_table(result: Result) -> pd.DataFrame:
    """A row for each k: the criteria, and the diagnostics that are not by cluster."""
    by_k = result.diagnostics.groupby("k")
    table = result.criteria.join(by_k[["entropy", "starts", "starts_at_best"]].first())
    is_recommended = table.index == result.recommended_k
    return table.assign(smallest=by_k["size"].min(), recommended=is_recommended)


def _escape_formula(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA_PATTERN.match(cell)
    return f"'{cell}" if is_formula and not _NUMBER_PATTERN.fullmatch(cell) else cell
