"""Rows that were computed and not observed: ADaM's derived records, and stacked imputations."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longclust.errors import InputError, format_list
from longclust.messages import format_option, select_wording
from longclust.tabular.cells import Factor, format_cell, match_cells, normalize_name
from longclust.tabular.conditions import parse_conditions
from longclust.tabular.options import as_list
from longclust.tabular.outcomes import ParsedOutcome
from longclust.tabular.records import count_values, find_measured_records
from longclust.tabular.table import InputTable

_DERIVATION_TYPE = re.compile(
    r".*(?:ocf|nocb|lvcf|average|imput).*|[lmw]ov|[bw]o?c|lvpd|m[il]|m(?:in|ax)imum|endpoint",
    re.IGNORECASE,
)
# mice's .imp, Stata's _mi_m and _mj, SAS's _Imputation_, SPSS's Imputation_, and the like.
_IMPUTATION_NAME = re.compile(
    r"x?(?:imp(?:ut(?:ation|ed?))?(?:n[mor]?|num(?:ber)?|id|index|set)?|mim|mj)"
)
IMPUTATION_COLUMNS = (".imp", "X.imp", "_mi_m", "_Imputation_", "Imputation_")  # unambiguous


def check_derived_rows(
    table: InputTable,
    subjects: Factor,
    outcomes: Mapping[str, ParsedOutcome],
    used_columns: Collection[int],
) -> None:
    """Raise if a DTYPE column marks measured rows as derived, unless `where` tests that column."""
    for column, name in enumerate(table.names):
        if normalize_name(name) != "dtype" or column in used_columns:
            continue
        codes, levels = table.factorize_labels(column)
        is_measured = find_measured_records(outcomes)
        is_derived = is_measured & (codes >= 0)
        derivation_types = levels[np.unique(codes[is_derived])].tolist()
        # Sponsors add their own terms. A subject then has both marked and unmarked rows.
        observed_subjects = subjects.codes[is_measured & ~is_derived]
        is_mixed = np.isin(subjects.codes[is_derived], observed_subjects).any()
        if not (is_mixed or match_cells(_DERIVATION_TYPE, derivation_types).any()):
            continue
        type_list = format_list(derivation_types)
        cause = f"{name} marks {is_derived.sum():,} row(s) as derived ({type_list})"
        if all(condition.column != column for condition in parse_conditions(table)):
            advice = ""
            if table.find_blank_cells(column).any():
                option = format_option("where", {name: ""})
                advice = f"Use {option} to read only the observed rows. "
                derivation_types = ["", *derivation_types]
            raise InputError(
                f"{cause}, as in CDISC ADaM. They were computed, not observed. {advice}Use "
                f"{format_option('where', {name: derivation_types})} to analyse derived rows as "
                "observations."
            )
        parameters = {"types": list(map(str, derivation_types))}
        table.steps["derived"] = count_values(outcomes, is_derived), parameters
        table.notes.append(f"{cause}. They are analysed as observations.")


def reject_repeated_imputations(table: InputTable, rows: NDArray[np.intp], keys: NDArray) -> None:
    """Raise if `rows` with equal `keys` (subject and time) have different imputation numbers."""
    for column, (codes, levels) in _find_imputation_columns(table):
        if len(np.unique(keys * (len(levels) + 1) + codes[rows] + 1)) > len(np.unique(keys)):
            raise _create_imputation_error(table.names[column], levels)


def reject_imputation_blocks(table: InputTable) -> None:
    """Raise if imputation numbers divide a table without named ids into blocks of equal size."""
    for column, (codes, levels) in _find_imputation_columns(table):
        block_sizes = np.bincount(codes + 1)[1:][levels > 0]
        if len(block_sizes) > 1 and block_sizes.min() == block_sizes.max() > 1:
            option = format_option("subject")
            advice = f" If the column means something else, name the ids with {option}."
            raise _create_imputation_error(table.names[column], levels, advice)


def reject_stacked_imputations(table: InputTable, subject: Any) -> None:
    """Raise if a column that an imputing program named numbers several copies, and is no id."""
    for column, (_, numbers) in _find_imputation_columns(table):
        if (name := table.names[column]) in IMPUTATION_COLUMNS and name not in as_list(subject):
            raise _create_imputation_error(name, numbers)


def _find_imputation_columns(table: InputTable) -> Iterator[tuple[int, Factor]]:
    for column, name in enumerate(table.names):
        if _IMPUTATION_NAME.fullmatch(normalize_name(name)):
            codes, levels = table.factorize(column)
            if len(levels) > 1 and all(format_cell(level).isdecimal() for level in levels):
                yield column, Factor(codes, np.array([int(format_cell(level)) for level in levels]))


def _create_imputation_error(name: str, numbers: NDArray, extra_advice: str = "") -> InputError:
    option = format_option("where", {name: int(numbers[numbers > 0].min())})
    pooling = select_wording(
        python=f"read(path, imputation={name!r}) and cluster_imputations",
        command_line=format_option("imputation", name),
    )
    advice = f"Use {pooling} to pool them, or {option} to read one."
    if 0 in numbers:
        advice += f" {format_option('where', {name: 0})} reads the original data."
    return InputError(
        f"The table holds {np.count_nonzero(numbers)} stacked imputation(s), numbered in column "
        f"{name!r}, so subjects appear more than once. {advice} Only covariates need imputation: "
        f"clustering allows for missed visits.{extra_advice}"
    )
