"""Checks for ambiguous wide tables. Each error suggests the option that resolves it."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from string import digits

import numpy as np

from longclust.errors import InputError, format_list
from longclust.messages import format_option, select_wording
from longclust.tabular.cells import format_cell, normalize_name
from longclust.tabular.column_names import ColumnStem, collect_columns, tokenize_name
from longclust.tabular.coordinates import downcast_number
from longclust.tabular.non_data_rows import SUBJECT_WORDS
from longclust.tabular.subjects import is_id_name
from longclust.tabular.table import InputTable
from longclust.tabular.visit_names import (
    COUNTER,
    DURATION,
    PHASE,
    UNIT,
    is_time_name,
    mentions_time,
)
from longclust.tabular.visit_order import format_time_mapping_option

_SINGLE_NUMBER = re.compile(r"\D*(\d+(?:\.\d+)?)\D*")
_DERIVED_WORD = re.compile(
    r"mean|avg|average|median|sum|total|tot|sd|min|max|change|chg|diff|delta|slope|auc|z|cat"
    r"|category|group|grp|class|cluster|n|count|miss|missing|flag|id|date|age|units?"
)
_TIME_LABEL = re.compile(
    rf"(?:{UNIT}|{COUNTER})(?<=\w{{3}})[ _]?\d+|baseline|\d{{4}}-\d\d-\d\d.*|\d+/\d+/\d{{4}}"
    r"|\d+:\d\d(?::\d\d)?",
    re.IGNORECASE,
)


def format_columns_option(table: InputTable, name: str, columns: Collection[int]) -> str:
    """Format the `variables` option that lists `columns` as the visits of `name`."""
    return format_option("variables", {name: [table.names[column] for column in sorted(columns)]})


def describe_column_listing() -> str:
    """The advice to list a variable's columns explicitly."""
    option = select_wording(
        python="variables={'name': [columns in order]}", command_line="--columns NAME=COL1,COL2"
    )
    return f"To list a variable's columns yourself, use {option}."


def reject_ambiguous_numbers(table: InputTable, stem: ColumnStem) -> None:
    """Raise if the labels may lack a decimal point or minus sign, or encode replicates or dates."""
    if stem.ambiguous_column is not None:
        raise InputError(
            f"Column {table.names[stem.ambiguous_column]!r} may or may not name a time with "
            "decimals. If it does, write them with a point, as in y_0.5. If its first number is "
            f"part of the variable's name, give that name as {format_option('variables')}. "
            f"{describe_column_listing()}"
        )
    numbers = {
        column: match[1]
        for column, label in sorted(stem.time_labels.items())
        if (match := _SINGLE_NUMBER.fullmatch(label))
    }
    if len(numbers) > 1 and table.options.time_order is None:
        _reject_replicate_suffixes(table, stem, numbers)
        _reject_encoded_minus_signs(table, stem, numbers)
        _reject_four_digit_dates(list(numbers.values()))


def _reject_four_digit_dates(numbers: list[str]) -> None:
    """Raise on unsorted four-digit labels such as 9900, 0001, which may be years or months."""
    have_four_digits = all(len(number) == 4 and number.isdigit() for number in numbers)
    may_be_dates = have_four_digits and min(numbers) < "1000" and max(numbers) > "0100"
    if may_be_dates and numbers not in (sorted(numbers), sorted(numbers, reverse=True)):
        raise InputError(
            f"The numbers {format_list(numbers)} may be dates. Use "
            f"{format_option('time_order', numbers)} if this, the table's order, is right, or "
            f"{format_time_mapping_option()} to give their times."
        )


def _reject_replicate_suffixes(
    table: InputTable, stem: ColumnStem, numbers: dict[int, str]
) -> None:
    """Raise on labels like T0.1, T0.2, T6.1, T6.2, which may be two replicates at two times."""
    times = [downcast_number(float(number)) for number in numbers.values()]
    suffixes = {number.partition(".")[2] for number in numbers.values()} - {""}
    is_consecutive = suffixes and suffixes == {str(n + 1) for n in range(len(suffixes))}
    if is_consecutive and np.ptp(np.diff(sorted(times))) > 1e-9:
        option = format_columns_option(table, stem.name, numbers)
        integer_times = {table.names[c]: int(float(number)) for c, number in numbers.items()}
        raise InputError(
            f"The endings of {format_list(integer_times, 3)} may number replicates. Use {option} "
            f"{format_option('time_order', integer_times)} {format_option('repeats', 'mean')} to "
            f"average them, or {option} {format_option('time_order', times)} if they are decimals."
        )


def _reject_encoded_minus_signs(
    table: InputTable, stem: ColumnStem, numbers: dict[int, str]
) -> None:
    """Raise if a separator may encode a minus sign, as in X.30 and y..30 from R, or _30."""
    if len({re.sub(r"[\W\d_]", "", label).casefold() for label in stem.time_labels.values()}) > 1:
        return
    separator_lengths = {}
    for column, number in numbers.items():
        separators = re.findall(rf"([._]*)(?<!\d){re.escape(number)}(?!\d)", table.names[column])
        if not separators or stem.time_labels[column].startswith("-"):
            return  # the names show their signs, or have been read as decimals or years
        separator_lengths[column] = len(separators[-1])
    is_from_r = all(re.match(r"X\.?\d", table.names[column]) for column in numbers)
    base_length = 0 if is_from_r else min(separator_lengths.values())
    negative_columns = [column for column in numbers if separator_lengths[column] > base_length]
    times = np.array([float(number) for number in numbers.values()])
    signed = np.where(np.isin([*numbers], negative_columns), -times, times)
    is_typo = (np.diff(times) > 0).all() and not (np.diff(signed) > 0).all()  # y_1, y2, y_3
    are_nonzero = all(float(numbers[column]) for column in negative_columns)
    if negative_columns and are_nonzero and not is_typo:
        names = format_list(table.names[column] for column in negative_columns)
        raise InputError(
            f"The extra mark in {names} may stand for a minus sign. Use "
            f"{format_columns_option(table, stem.name, numbers)} "
            f"{format_option('time_order', [*map(downcast_number, signed)])} if so, and the same "
            "without the minus signs if not."
        )


def check_unread_columns(
    table: InputTable,
    stem: ColumnStem,
    stems: Sequence[ColumnStem],
    selected_columns: Collection[int],
    is_inferred: bool,
) -> None:
    """Raise on unread numeric columns that may be visits of `stem`, and note similar ones.

    If the stem `is_inferred`, its last word may be part of the times, as in hb_trim1, hb_pp6w.
    """
    label_keys = set(map(normalize_name, stem.time_labels.values()))
    stem_columns = collect_columns(stems)
    parallel_columns = collect_columns(  # other variables, measured at the same visits
        other
        for other in stems
        if label_keys <= set(map(normalize_name, other.time_labels.values()))
    )
    first_column, last_column = min(stem.time_labels), max(stem.time_labels)
    ambiguous: list[int] = []
    similar: list[int] = []
    for column, name in enumerate(table.names):
        if column in selected_columns or not name or is_id_name(name):
            continue
        if stem.is_nameless:  # the only evidence is the position, or a duration in the name
            is_similar = column > first_column and column not in stem_columns
            has_duration = bool(DURATION.search(name.casefold()))
            may_be_visit = (is_similar and column < last_column) or has_duration
        else:
            suffix_words = _get_words_after_prefix(stem, name)
            has_time_word = any(re.fullmatch(rf"\d+|.|{PHASE}", word) for word in suffix_words)
            may_be_visit = stem.matches_affixes(name) or (is_inferred and has_time_word)
            shares_prefix = bool(suffix_words) and column not in parallel_columns
            is_similar = shares_prefix or _resembles_stem(stem, name, column in stem_columns)
        if (may_be_visit or is_similar) and table.is_numeric(column):
            if may_be_visit and column not in parallel_columns and not _is_derived_name(stem, name):
                ambiguous.append(column)
            else:
                similar.append(column)
    if ambiguous:
        names = [table.names[column] for column in ambiguous]
        raise InputError(
            f"These columns may be visits of {stem.name}, but their names were not understood: "
            f"{format_list(names, 12)}. Use "
            f"{format_columns_option(table, stem.name, [*stem.time_labels, *ambiguous])} if they "
            f"are visits and this is the order; {format_option('time_order')} can then give their "
            f"times. Use {format_option('covariates', names)} if they are not."
        )
    if similar:
        names = [table.names[column] for column in similar]
        table.notes.append(f"Not read as visits of {stem.name}: {format_list(names)}.")


def _is_derived_name(stem: ColumnStem, name: str) -> bool:
    """Whether a name adds a word such as "mean" or "change" to a stem."""
    extra_words = set(tokenize_name(name)) - set(tokenize_name(stem.name))
    if any(map(str.isdigit, extra_words)):
        extra_words -= {"min", "age"}  # beside a number, these give a time
    return any(map(_DERIVED_WORD.fullmatch, extra_words))


def _get_words_after_prefix(stem: ColumnStem, name: str) -> tuple[str, ...]:
    """The remaining words of `name`, if it starts with the first word of a multi-word stem."""
    first_word, *other_words = re.split(r"[\W_]+", stem.name)
    prefix, words = tokenize_name(first_word), tokenize_name(name)
    return words[len(prefix) :] if prefix and other_words and words[: len(prefix)] == prefix else ()


def _resembles_stem(stem: ColumnStem, name: str, has_stem: bool) -> bool:
    """Whether `name` contains the stem or, unless it `has_stem` of its own, misspells it."""
    stem_key = normalize_name(stem.name)
    if stem_key in (normalize_name(name) if len(stem_key) > 2 else tokenize_name(name)):
        return True
    if has_stem or not name[-1].isdigit():
        return False
    return bool(get_close_matches(normalize_name(name).rstrip(digits), [stem_key], cutoff=0.8))


def reject_transposed_table(table: InputTable, id_column: int, stem: ColumnStem) -> None:
    """Raise if, with an inferred `id_column`, rows look like times or columns like subjects."""
    name = table.names[id_column]
    ids = [format_cell(level) for level in table.factorize(id_column).levels[:50]]
    time_columns = [
        column
        for column in range(min(id_column + 1, *stem.time_labels))
        if is_time_name(table.names[column]) and table.frame[column].dropna().is_unique
    ]
    first_column = next(column for column, header in enumerate(table.names) if header)
    if first_column < min(stem.time_labels) and mentions_time(table.names[first_column]):
        values = table.frame[first_column].dropna()
        is_text = values.dtype.kind == "O"
        are_times = table.is_numeric(first_column) if is_text else values.is_monotonic_increasing
        if values.is_unique and are_times:
            time_columns.append(first_column)
    ids_are_times = bool(ids) and all(map(_TIME_LABEL.fullmatch, ids))
    is_text = table.frame[id_column].dtype.kind == "O" and not table.is_numeric(id_column)
    if is_time_name(name) and is_text and not ids_are_times:
        raise InputError(
            f"The first cell of the header is {name!r}, but its column holds "
            f"{format_list(ids, 3)}. If these are the subjects, say so with "
            f"{format_option('subject', name)}. If they are times, and each subject has a column, "
            f"use {format_option('transpose', True)}."
        )
    if ids_are_times:
        evidence = f"The rows seem to be times ({format_list(ids, 3)})."
    elif time_columns and not is_id_name(name):
        evidence = f"The rows seem to be times ({table.names[time_columns[0]]!r})."
    elif re.fullmatch(f"{SUBJECT_WORDS}|mouse|rat|well", normalize_name(stem.name)):
        evidence = f"The columns seem to be subjects ({table.names[min(stem.time_labels)]!r})."
    else:
        return
    raise InputError(
        f"{evidence} Transpose the table with {format_option('transpose', True)} if each subject "
        f"has a column. If each has a row, name the id column with {format_option('subject')}."
    )
