"""Conversion of outcome columns to floats, with categories encoded as 0, 1, ..."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.categories import NO_WORDS, YES_WORDS, match_categories
from longclust.tabular.cells import Factor, FloatArray, format_cell, is_number, to_object_array
from longclust.tabular.measurements import read_measurements
from longclust.tabular.missing_codes import NONRESPONSE_LABEL
from longclust.tabular.table import InputTable

_MAX_CATEGORIES = 30


class ParsedOutcome(NamedTuple):
    values: FloatArray  # one for each record
    categories: list[str] | None  # in order, if the values are codes
    column_names: list[str]


def read_outcome(table: InputTable, name: str, columns: Sequence[int | None]) -> ParsedOutcome:
    """Read a variable from `columns` in row-major order. A None column is all missing."""
    present = [column for column in columns if column is not None]
    categories = table.options.get_categories(name) or _infer_categories(table, name, present)
    if categories and table.options.extend_categories:
        categories = _extend_categories(table, present, categories)
    if categories:
        column_values = [_encode_answers(table, name, column, categories) for column in present]
    else:
        column_values = read_measurements(table, name, present)
    column_names = [table.names[column] for column in present]
    if len(columns) == 1:
        return ParsedOutcome(column_values[0], categories, column_names)
    values = np.full((len(table.frame), len(columns)), np.nan)
    visits = [visit for visit, column in enumerate(columns) if column is not None]
    for visit, visit_values in zip(visits, column_values, strict=True):
        values[:, visit] = visit_values
    return ParsedOutcome(values.ravel(), categories, column_names)


def may_be_outcome(table: InputTable, column: int) -> bool:
    return table.is_numeric(column) or is_categorical_outcome(table, column)


def is_categorical_outcome(table: InputTable, column: int) -> bool:
    """Whether `column` is boolean, an ordered categorical, or holds only yes/no words."""
    values = table.frame[column]
    if values.dtype.kind != "O":
        return values.dtype.kind == "b"
    if getattr(values.dtype, "ordered", False):
        return True
    sample = values.dropna().iloc[:200]
    words = {format_cell(cell).casefold() for cell in sample} - table.missing_tokens
    return bool(words) and words <= NO_WORDS | YES_WORDS


def _factorize_answers(table: InputTable, column: int) -> Factor:
    """Factorize `column` as strings, with the declared missing codes masked."""
    return table.factorize(column).map_levels(
        lambda x: None if is_number(x) and table.is_missing_code(x) else format_cell(x)
    )


def _infer_categories(table: InputTable, name: str, columns: list[int]) -> list[str] | None:
    """The categories in order, or None if the columns hold numbers."""
    dtypes = [table.frame[c].dtype for c in columns if table.frame[c].notna().any()]
    labels = {
        format_cell(table.get_value_labels(column).get(code, code))
        for column in columns
        if table.get_value_labels(column)
        for code in table.factorize(column).levels
        if not table.is_missing_code(code)
    }
    spellings = {label.casefold(): label for label in labels}
    is_labelled = labels and all(map(table.get_value_labels, columns))
    if is_labelled and spellings.keys() <= NO_WORDS | YES_WORDS:
        return _order_binary_categories(table, name, spellings)
    if not dtypes or any(dtype.kind not in "Ob" for dtype in dtypes):
        return None
    if all(isinstance(dtype, pd.CategoricalDtype) and dtype.ordered for dtype in dtypes):
        longest = max((dtype.categories for dtype in dtypes), key=len)
        if all(longest[longest.isin(t.categories)].equals(t.categories) for t in dtypes):
            names = [format_cell(level) for level in longest if not table.is_missing_code(level)]
            return [name for name in names if name.casefold() not in table.missing_tokens]
    spellings = {}
    for column in columns:
        if table.is_numeric(column) or table.frame[column].nunique() > 10 * _MAX_CATEGORIES:
            return None
        dtype = table.frame[column].dtype
        answers = list(_factorize_answers(table, column).levels)
        declared = [] if table.is_untyped else map(format_cell, getattr(dtype, "categories", ()))
        for level in [*(level for level in declared if level in answers), *answers]:
            spellings.setdefault(level.casefold(), level)
    numbers = [level for level in spellings if is_number(level)]
    if numbers and spellings.keys() - numbers <= NO_WORDS | YES_WORDS:
        raise InputError(
            f"{name} holds {format_list(numbers)} among its yes/no answers. Correct them, or use "
            f"{format_option('missing', numbers[:5])} if they mean 'not answered'."
        )
    if numbers or not 0 < len(spellings) <= _MAX_CATEGORIES:
        return None
    is_categorical = all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes)
    return _order_binary_categories(table, name, spellings, is_categorical and not table.is_untyped)


def _order_binary_categories(
    table: InputTable, name: str, spellings: dict[str, str], is_ordered: bool = False
) -> list[str]:
    """Order yes/no words or two other categories. Raise if there are more."""
    if spellings.keys() <= NO_WORDS | YES_WORDS and spellings.keys() != {"f"}:
        # The longest spelling is the label. Sorting makes a tie independent of the hash seed.
        no = max(sorted(NO_WORDS & spellings.keys()), key=len, default="no")
        yes = max(sorted(YES_WORDS & spellings.keys()), key=len, default="yes")
        return [spellings.get(no, no), spellings.get(yes, yes)]
    may_be_nonresponse = any(x in ("yes", "no") or NONRESPONSE_LABEL.search(x) for x in spellings)
    if len(spellings) == 2 and not may_be_nonresponse:
        categories = list(spellings.values())
        if not is_ordered:
            categories.sort(key=str.casefold)
        table.notes.append(
            f"{name} was coded 0 for {categories[0]!r} and 1 for {categories[1]!r}. "
            f"{format_option('categories')} can reverse that."
        )
        return categories
    raise InputError(
        f"{name} holds words, and the file does not give their order. Use "
        f"{format_option('categories', {name: list(spellings.values())})} after putting them in "
        "order from lowest to highest. Declare any that means 'not answered' with "
        f"{format_option('missing')} instead."
    )


def _read_answers(table: InputTable, column: int, categories: list[str]) -> Factor:
    """A column's answers. A code that is not itself one of `categories` stands for its label."""
    codes, levels = _factorize_answers(table, column)
    value_labels = table.get_value_labels(column)
    labels = {format_cell(code): format_cell(label) for code, label in value_labels.items()}
    folded = {category.casefold() for category in categories}
    answers = (x if x.casefold() in folded else labels.get(x, x) for x in levels)
    return Factor(codes, to_object_array(answers))


def _extend_categories(table: InputTable, columns: list[int], categories: list[str]) -> list[str]:
    """`categories`, followed by the answers in `columns` that match none of them."""
    additional: dict[str, str] = {}
    for column in columns:
        answers = _read_answers(table, column, categories).levels
        for answer in answers[match_categories(list(answers), categories) < 0]:
            additional.setdefault(answer.casefold(), answer)
    return [*categories, *additional.values()]


def _encode_answers(table: InputTable, name: str, column: int, categories: list[str]) -> FloatArray:
    codes, answers = _read_answers(table, column, categories)
    indices = match_categories(list(answers), categories)
    for level in np.flatnonzero(indices < 0):
        raise InputError(
            f"{answers[level]!r} in {table.describe_cell(column, codes == level)} is not among the "
            f"categories of {name} ({format_list(categories, 12)}). Add it to "
            f"{format_option('categories')}, or declare it with {format_option('missing')}."
        )
    return Factor(codes, indices.astype(np.float64)).to_array()
