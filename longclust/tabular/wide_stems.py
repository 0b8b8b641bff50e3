"""Selection of the column stems to read from a wide table."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from longclust.errors import InputError, format_list
from longclust.messages import format_option, select_wording
from longclust.tabular.cells import format_cell, is_number, normalize_name
from longclust.tabular.column_names import (
    ColumnStem,
    collect_columns,
    find_stems,
    match_stems,
    tokenize_name,
)
from longclust.tabular.options import as_list
from longclust.tabular.outcomes import is_categorical_outcome, may_be_outcome
from longclust.tabular.subjects import infer_id_column
from longclust.tabular.table import InputTable, format_header
from longclust.tabular.visit_names import COUNTER, PHASE, UNIT
from longclust.tabular.wide_validation import (
    describe_column_listing,
    format_columns_option,
    reject_transposed_table,
)


def find_table_stems(
    table: InputTable, requested: list[Any], excluded: list[int | None]
) -> list[ColumnStem]:
    """The stems of the columns of `table`, except the `excluded` ones."""
    names = {column: name for column, name in enumerate(table.names) if column not in excluded}
    if any(name[:1].isdigit() or name[-1:].isdigit() for name in names.values()):
        # Among numbered columns, a text column named "Mid" or "Start" is not a visit.
        for column, name in list(names.items()):
            if re.fullmatch(PHASE, name.casefold()) and not is_categorical_outcome(table, column):
                is_text = table.frame[column].notna().any() and not table.is_numeric(column)
                if is_text or (column == 0 and name.casefold() == "mid"):
                    del names[column]
    visit_names = [format_cell(visit) for visit in as_list(table.options.time_order)]
    return find_stems(names, [format_header(name) for name in requested], visit_names)


def is_time_word(name: Any) -> bool:
    """Whether `name` is a time unit or counter, such as "week" for the columns week1, week2."""
    word = normalize_name(name)
    return len(word) > 1 and bool(re.fullmatch(f"{UNIT}|{COUNTER}", word))


def _filter_outcome_stems(table: InputTable, stems: list[ColumnStem]) -> list[ColumnStem]:
    """The `stems` that hold numbers or categorical outcomes."""
    candidates = [stem for stem in stems if any(may_be_outcome(table, c) for c in stem.time_labels)]
    if not candidates:
        has_categories = table.options.categories is not None
        candidates = [stem for stem in stems if stem.is_nameless or has_categories]
    return [replace(stem, name="value") if stem.is_nameless else stem for stem in candidates]


def select_default_stem(
    table: InputTable, stems: list[ColumnStem], id_column: int | None
) -> ColumnStem:
    """The outcome stem to read if `variables` is not given. Raise unless there is exactly one."""
    candidates = _filter_outcome_stems(table, stems)
    if not candidates:
        text_stem_advice = ""
        if stems:
            names = format_list(stem.name for stem in stems)
            option = format_option("variables", stems[0].name)
            text_stem_advice = f"The columns of {names} hold text: to read it, use {option}. "
        raise InputError(
            "No group of numeric columns carries times in its names, as bmi_1, bmi_2 would. "
            f"{text_stem_advice}If the "
            f"table has a row for each visit, name its time column with {format_option('time')}, "
            f"and if it has a column for each subject, use {format_option('transpose', True)}. "
            f"{describe_column_listing()} {table.describe_columns()}"
        )
    if len(candidates) > 1:
        if id_column is None:
            id_column = infer_id_column(table, collect_columns(stems))
            reject_transposed_table(table, id_column, candidates[0])
        names = format_list((stem.name for stem in candidates), 20)
        raise InputError(
            f"Several variables were found: {names}. Choose with {format_option('variables')}. "
            f"{describe_column_listing()}"
        )
    return candidates[0]


def select_named_stems(
    table: InputTable, stems: list[ColumnStem], requested: list[Any], option: str = "variables"
) -> list[ColumnStem]:
    """The stem for each of the `requested` names. `option` is the argument named in errors."""
    selected = []
    for name in requested:
        candidates = match_stems(name, stems)
        if not candidates and option == "variables":
            outcome_stems = _filter_outcome_stems(table, stems)
            if len(requested) == len(outcome_stems) == 1 or is_time_word(name) or name == "value":
                candidates = [stem for stem in outcome_stems if stem.is_nameless]
        if len(candidates) != 1:
            raise _create_stem_error(table, name, candidates, stems, option)
        selected.append(replace(candidates[0], name=format_header(name)))
    if len({min(stem.time_labels) for stem in selected}) < len(selected):
        raise InputError(f"{format_option(option)} names a variable twice.")
    return selected


def _create_stem_error(
    table: InputTable, name: Any, candidates: list[ColumnStem], stems: list[ColumnStem], option: str
) -> InputError:
    name = format_header(name)
    words = set(tokenize_name(name))
    similar = [c for c, header in enumerate(table.names) if words <= set(tokenize_name(header))]
    candidates = candidates or [stem for stem in stems if set(stem.time_labels) <= set(similar)]
    if candidates:
        choices = " or ".join(
            f"{format_option(option, stem.name)} "
            f"({format_list((table.names[c] for c in stem.time_labels), 2)})"
            for stem in candidates[:8]
        )
        cause = f"{name!r} is only part of a name. Choose {choices}."
    else:
        outcome_stems = _filter_outcome_stems(table, stems)
        names = format_list((stem.name for stem in outcome_stems), 20) or "none"
        option_text = format_option(option, name)
        cause = f"{option_text} is not the stem of any columns. The stems are: {names}."
    if option == "variables" and len(similar) > 1:
        return InputError(
            f"{cause} Use {format_columns_option(table, name, similar)} only if these are all "
            "visits of one variable, and in this order."
        )
    return InputError(f"{cause} {table.describe_columns()}")


def create_listed_stems(table: InputTable, variables: Mapping[Any, Any]) -> list[ColumnStem]:
    """Create stems from explicit column lists. None stands for a visit with no column."""
    column_lists = {format_cell(name): as_list(columns) for name, columns in variables.items()}
    lengths = {len(columns) for columns in column_lists.values()}
    order = [format_cell(visit) for visit in as_list(table.options.time_order)]
    if len(lengths) != 1 or 0 in lengths or (order and {len(order)} != lengths):
        option = select_wording(python="variables=", command_line="--columns")
        placeholder = select_wording(python="Put None", command_line="Leave an empty place")
        raise InputError(
            f"Each list in {option}, and {format_option('time_order')} if given, needs one entry "
            f"for each visit. {placeholder} where a variable has no column."
        )
    if order and not isinstance(table.options.time_order, Mapping) and all(map(is_number, order)):
        times = [float(number.replace(",", ".")) for number in order]
        if times == sorted(times):  # with listed columns, increasing numbers are the times
            table.options = replace(table.options, time_order=dict(zip(order, times, strict=True)))
    labels = order or [str(visit + 1) for visit in range(lengths.pop())]
    if not order:
        table.notes.append("The listed columns were taken as equally spaced visits.")
    stems = []
    for name, headers in column_lists.items():
        pairs = zip(headers, labels, strict=True)
        time_labels = {table.get_column_index(h): label for h, label in pairs if h is not None}
        stems.append(ColumnStem(name, time_labels))
    return stems
