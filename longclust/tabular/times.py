"""Parsing of a time column: numbers, dates or visit names."""

from collections.abc import Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular import cells
from longclust.tabular.cells import BoolArray, Factor, downcast_values, format_cell, to_object_array
from longclust.tabular.dates import parse_dates, parse_start_years, to_local_times
from longclust.tabular.missing_codes import find_labelled_codes, reject_labelled_codes
from longclust.tabular.numeric_times import (
    interpret_numeric_times,
    mask_time_codes,
    parse_numeric_times,
)
from longclust.tabular.options import ReadOptions
from longclust.tabular.table import InputTable
from longclust.tabular.visit_names import DURATION
from longclust.tabular.visit_order import infer_visit_times

_MAX_VISIT_NAMES = 5000
_MAX_LABELS_TO_ORDER = 200


class ParsedTimes(NamedTuple):
    """Each row's time, with the levels sorted, and the levels' names if visits are named."""

    factor: Factor
    visit_names: NDArray[np.object_] | None = None

    @classmethod
    def from_labels(cls, labels: Factor, times: NDArray[Any], is_named: bool) -> ParsedTimes:
        """Map `labels` to `times`. Of a visit's spellings, the first in sort order is its name."""
        factor = labels.relabel(times, sort=True)
        if not is_named:
            return cls(factor)
        spellings = sorted(zip(map(format_cell, labels.levels), times, strict=True), reverse=True)
        names = {time: name for name, time in spellings}
        return cls(factor, to_object_array(names[time] for time in factor.levels))


def read_times(
    table: InputTable,
    column: int,
    is_measured: BoolArray | None = None,
    subjects: Factor | None = None,
) -> ParsedTimes:
    """Parse the times in `column`. `is_measured` marks the rows that have a value."""
    options = table.options
    labels = table.factorize(column)
    if not len(labels.levels):
        raise InputError(f"The time column {table.names[column]!r} is empty.")
    if value_labels := table.get_value_labels(column):
        labels = _mask_labelled_codes(table, column, labels)
        if options.time_order is not None or all(code in value_labels for code in labels.levels):
            return _parse_coded_times(table, column, labels)
    if options.time_order is None:
        is_numeric = table.frame[column].dtype.kind in "iuf"
        if is_numeric or all(map(_is_numeric_label, labels.levels)):
            times = parse_numeric_times(table, column, labels)
            return ParsedTimes.from_labels(labels, times, is_named=False)
        if len(table.missing_codes) and labels.levels.dtype == object:
            is_code = [_is_numeric_label(x) and table.is_missing_code(x) for x in labels.levels]
            labels = labels.mask_levels(is_code)
    is_text = labels.levels.dtype == object
    if subjects is not None and is_text:
        labels = _sort_levels_by_row_order(labels, subjects)
    if not is_text or is_measured is None or is_measured.all() or not is_measured.any():
        return _parse_column_labels(table, column, labels)
    with suppress(InputError):
        return _parse_column_labels(table, column, labels)
    return _parse_column_labels(table, column, _mask_non_visits(table, column, labels, is_measured))


def add_listed_visits(table: InputTable, visits: ParsedTimes) -> ParsedTimes:
    """Add the visits that `time_order` lists and no record has."""
    (codes, levels), names = visits
    if names is None or table.options.time_order is None:
        return visits
    listed_names = to_object_array(format_cell(x) for x in table.options.time_order)
    times = _apply_time_order(pd.Index(listed_names), table.options.time_order)
    is_missing = [name.casefold() in table.missing_tokens for name in listed_names]
    is_absent = ~(np.isin(times, levels) | is_missing)
    labels = Factor(codes, np.append(names, listed_names[is_absent]))
    all_times = downcast_values(np.append(levels, times[is_absent]))
    return ParsedTimes.from_labels(labels, all_times, is_named=True)


def mask_visit_codes(table: InputTable, name: str, visits: ParsedTimes) -> ParsedTimes:
    """Apply `mask_time_codes` to names such as "Visit 99", unless they state a unit of time."""
    factor, names = visits
    if table.options.time_order is not None or factor.levels.dtype.kind not in "iuf":
        return visits
    suspects = [] if names is None else names[np.abs(factor.levels) >= 9].tolist()
    if suspects and all(DURATION.search(name.casefold().replace("_", " ")) for name in suspects):
        return visits
    times = mask_time_codes(table, name, factor)
    factor = factor.relabel(times)
    names = None if names is None else names[~np.isnan(times)]
    return ParsedTimes(Factor(factor.codes, downcast_values(factor.levels)), names)


def _mask_non_visits(
    table: InputTable, column: int, labels: Factor, is_measured: BoolArray
) -> Factor:
    """Mask the labels, such as "Consent", that have no measurement and no evident time."""
    is_visit = np.isin(np.arange(len(labels.levels)), labels.codes[is_measured])
    for index in np.flatnonzero(~is_visit) if len(is_visit) <= _MAX_LABELS_TO_ORDER else ():
        is_visit[index] = True
        is_visit[index] = _are_valid_times(pd.Index(labels.levels[is_visit]), table.options)
    table.notes.append(
        f"These values of {table.names[column]} have no measurement and no evident time, and were "
        f"excluded: {format_list(labels.levels[~is_visit])}."
    )
    return labels.mask_levels(~is_visit)


def _parse_column_labels(table: InputTable, column: int, labels: Factor) -> ParsedTimes:
    """Parse the distinct dates or visit names of `column`."""
    name = table.names[column]
    options = table.options
    dtype = table.frame[column].dtype
    index = pd.Index(labels.levels)
    if isinstance(dtype, pd.CategoricalDtype) and not table.is_untyped:
        order = pd.unique(to_object_array(map(format_cell, dtype.categories)))
        # A factor's levels are sorted by default, so any other order was chosen.
        default_orders = sorted(order), sorted(order, key=cells.normalize_name)
        may_use_order = list(order) not in default_orders and options.time_order is None
        if dtype.ordered or (may_use_order and not _are_valid_times(index, options)):
            index = pd.CategoricalIndex(index.map(format_cell), order, ordered=True)
    try:
        times, is_named, note = parse_time_labels(index, options)
    except InputError as error:
        raise InputError(f"Column {name!r}: {error}") from None
    if times.dtype.kind == "M" and not options.keep_codes:
        _reject_outlying_date(table, column, Factor(labels.codes, times))
    table.notes.append(note)
    return mask_visit_codes(table, name, ParsedTimes.from_labels(labels, times, is_named))


def parse_time_labels(labels: pd.Index, options: ReadOptions) -> tuple[NDArray[Any], bool, str]:
    """Return the time of each distinct label, whether the labels are visit names, and a note."""
    if options.time_order is not None:
        return _apply_time_order(labels, options.time_order), True, ""
    inferred_type = pd.api.types.infer_dtype(labels)
    if inferred_type in ("datetime", "datetime64", "date"):
        return to_local_times(labels), False, ""
    if inferred_type in ("timedelta", "timedelta64"):
        return pd.to_timedelta(labels).to_numpy(), False, ""
    if inferred_type == "period":
        return pd.PeriodIndex(labels).to_timestamp().to_numpy(), False, ""
    values = np.asarray(labels, dtype=object)
    is_clean = cells.are_clean_strings(values, ())
    strings = list(values if is_clean else map(cells.normalize_cell, values))
    if all(map(cells.is_number, strings)):
        with_point, with_comma = cells.parse_numbers_by_mark(strings).values()
        prefers_comma = options.decimal == "," or np.isnan(with_point).any()
        uses_comma = prefers_comma and not np.isnan(with_comma).any()
        numbers = np.where(uses_comma | np.isnan(with_point), with_comma, with_point)
        return interpret_numeric_times(numbers, "", options), False, ""
    if (years := parse_start_years(strings)) is not None:
        return years, True, ""
    if (dates := parse_dates(strings, options.dayfirst)) is not None:
        return dates, False, ""
    if len(strings) > _MAX_VISIT_NAMES:
        examples = format_list(label for label in strings if not cells.is_number(label))
        raise InputError(f"These times are neither numbers nor dates: {examples}.")
    if isinstance(labels, pd.CategoricalIndex) and labels.ordered:
        return _infer_ordered_times(strings, labels.codes), True, ""
    times, note = infer_visit_times(strings)
    return downcast_values(times), True, note


def _are_valid_times(labels: pd.Index, options: ReadOptions) -> bool:
    try:
        parse_time_labels(labels, options)
    except InputError:
        return False
    return True


def _sort_levels_by_row_order(labels: Factor, subjects: Factor) -> Factor:
    """Sort the levels of `labels` as the first subjects' rows order them, if those agree."""
    if len(labels.levels) > _MAX_LABELS_TO_ORDER:
        return labels
    rows = pd.DataFrame({"subject": subjects.codes[:20_000], "label": labels.codes[:20_000]})
    rows = rows[rows["label"] >= 0].drop_duplicates()
    rows["previous"] = rows.groupby("subject")["label"].shift(fill_value=-1)
    sorter: TopologicalSorter[int] = TopologicalSorter({i: [] for i in range(len(labels.levels))})
    edges = rows.loc[rows["previous"] >= 0, ["label", "previous"]].drop_duplicates()
    for label, previous in edges.values:
        sorter.add(label, previous)
    try:
        order = list(sorter.static_order())
    except CycleError:
        return labels
    return labels if order == sorted(order) else labels.reorder_levels(order)


def _mask_labelled_codes(table: InputTable, column: int, times: Factor) -> Factor:
    """Mask the times labelled "Unknown" or similar. Raise if they are not declared in `missing`."""
    labels = table.get_value_labels(column)
    if times.levels.dtype == object or table.options.keep_codes:
        return times
    codes = find_labelled_codes(labels, times.levels, by_label_only=True)
    undeclared = [code for code in codes if code not in table.missing_codes]
    reject_labelled_codes(table.names[column], labels, undeclared)
    return times.mask_levels(np.isin(times.levels, codes))


def _reject_outlying_date(table: InputTable, column: int, dates: Factor) -> None:
    """Raise on a mistyped year or a placeholder such as 1900-01-01, far from the other dates."""
    days = dates.levels.astype("M8[D]").astype(np.int64)
    for extreme in (days.argmin(), days.argmax()):
        others = days[days != days[extreme]]
        distances = np.abs(others - days[extreme])
        if len(others) > 1 and distances.min() > max(50 * 365, 5 * np.ptp(others)):
            location = table.describe_cell(column, dates.codes == extreme)
            raise InputError(
                f"The date {format_cell(dates.levels[extreme])} in {location} lies far from all "
                f"others. Correct or blank it, or keep it with {format_option('keep_codes', True)}."
            )


def _is_numeric_label(label: Any) -> bool:
    return not isinstance(label, np.timedelta64) and cells.is_number(label)


def _parse_coded_times(table: InputTable, column: int, codes: Factor) -> ParsedTimes:
    """Times that a file stores as codes with labels, such as 1 = Baseline and 2 = Month 6."""
    labels = table.get_value_labels(column)
    names = [format_cell(labels.get(code, code)) for code in codes.levels]
    if table.options.time_order is not None or codes.levels.dtype == object:
        times = parse_time_labels(pd.Index(names), table.options)[0]
    else:
        times = _infer_ordered_times(names, codes.levels)
    name_factor = Factor(codes.codes, to_object_array(names))
    visits = ParsedTimes.from_labels(name_factor, times, is_named=True)
    return mask_visit_codes(table, table.names[column], visits)


def _infer_ordered_times(names: list[str], order: NDArray[Any]) -> NDArray[Any]:
    """The times that `names` state if they agree with `order`, and otherwise `order` itself."""
    try:
        times = infer_visit_times(names)[0]
    except InputError:
        return downcast_values(order.astype(np.float64))
    steps = np.diff(times[np.argsort(order)])
    # Unevenly spaced codes such as 0, 3, 12 take precedence over evenly spaced names.
    is_informative = len(set(steps)) > 1 or len(set(np.diff(np.sort(order)))) == 1
    use_names = (steps > 0).all() and is_informative
    return downcast_values(times if use_names else order.astype(np.float64))


def _apply_time_order(labels: pd.Index, time_order: Any) -> NDArray[Any]:
    """Look up each of `labels` in `time_order`, a list of names or a mapping of names to times."""
    if isinstance(time_order, Mapping):
        pairs = list(time_order.items())
    else:
        pairs = [(name, index) for index, name in enumerate(time_order)]
    if not all(cells.is_number(time) for _, time in pairs):
        raise InputError(f"The times in {format_option('time_order')} must be numbers.")

    def normalize(name: Any) -> str:
        return cells.normalize_cell(name).casefold().replace("_", "").replace(" ", "")

    times = {normalize(name): float(time) for name, time in pairs}
    if len(times) < len(pairs):
        raise InputError(f"{format_option('time_order')} names a visit twice.")
    if unmatched := [cells.normalize_cell(x) for x in labels if normalize(x) not in times]:
        with suppress(InputError):  # "3 months" is the listed "Month 3"
            names = [cells.normalize_cell(name) for name, _ in pairs]
            parsed = infer_visit_times([*names, *unmatched])[0]
            listed = dict(zip(parsed, times.values(), strict=False))
            aliases = zip(unmatched, parsed[len(pairs) :], strict=True)
            if len(listed) == len(pairs):
                times |= {normalize(name): listed[time] for name, time in aliases if time in listed}
    if unlisted := [format_cell(label) for label in labels if normalize(label) not in times]:
        raise InputError(
            f"{format_option('time_order')} does not list these visits: "
            f"{format_list(unlisted, 12)}. Add them, or leave them out with "
            f"{format_option('where')} or {format_option('missing')}."
        )
    return downcast_values(np.array([times[normalize(label)] for label in labels]))
