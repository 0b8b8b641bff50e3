"""Splitting a table of stacked imputations into one table for each."""

from typing import Any

import numpy as np

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.cells import format_cell
from longclust.tabular.options import as_list
from longclust.tabular.subjects import is_id_name
from longclust.tabular.table import InputTable

MAX_IMPUTATIONS = 200
# The row numbers within a copy, from mice (also as read.csv renames it) and from Stata.
ROW_NUMBER_NAMES = (".id", "X.id", "_mi_id", "_mi")


def read_imputation_numbers(table: InputTable, column: int) -> np.ndarray:
    """Each row's imputation, where 0 is the original data."""
    name, (codes, levels) = table.names[column], table.factorize(column)
    labels = [format_cell(level) for level in levels]
    if invalid := [label for label in labels if not (label.isdecimal() and len(label) < 10)]:
        raise InputError(
            f"{format_option('imputation', name)} must number the copies 0, 1, 2, ...; it holds "
            f"{format_list(invalid)}."
        )
    if (codes < 0).any():
        location = table.describe_cell(column, codes < 0)
        raise InputError(f"The number of the imputation is blank in {location}. Fill it in.")
    return np.array(labels, np.int64)[codes]


def check_complete_copies(table: InputTable, column: int) -> None:
    """Raise if there are too many imputations, or one lacks rows, as in Stata's mlong style."""
    numbers, row_counts = np.unique(read_imputation_numbers(table, column), return_counts=True)
    if (imputation_count := np.count_nonzero(numbers)) > MAX_IMPUTATIONS:
        raise InputError(
            f"{table.names[column]!r} numbers {imputation_count:,} imputations, and the limit is "
            f"{MAX_IMPUTATIONS}. Check the column, or keep only the first ones in the file."
        )
    if (is_short := (row_counts < row_counts.max()) & (numbers > 0)).any():
        short, full = is_short.argmax(), row_counts.argmax()
        raise InputError(
            f"Imputation {numbers[short]} has {row_counts[short]:,} rows, and number "
            f"{numbers[full]} has {row_counts[full]:,}. Each copy must hold all rows: in Stata, "
            "run mi convert flong."
        )


def split_imputations(table: InputTable, column: int) -> dict[int, InputTable]:
    """A table for each imputation, by its number. The original data are left out, with a note."""
    numbers, name = read_imputation_numbers(table, column), table.names[column]
    imputations = np.unique(numbers[numbers > 0]).tolist()
    if not imputations:
        raise InputError(f"{name} is 0 in every row, so the table holds no imputation.")
    if original_count := np.count_nonzero(numbers == 0):
        table.notes.append(
            f"The {original_count:,} rows with {name} = 0 are the data before imputation, and were "
            "left out."
        )
    return {number: table.take_rows(numbers == number) for number in imputations}


def hide_row_numbers(table: InputTable, subject: Any) -> None:
    """Unname an imputing program's row numbers, unless they are the only ids."""
    names = ["" if x in ROW_NUMBER_NAMES and x not in as_list(subject) else x for x in table.names]
    if subject is not None or any(map(is_id_name, names)):
        table.names = names
