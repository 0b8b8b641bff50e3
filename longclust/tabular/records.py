"""The layout-independent content of a table: records of subject, time and values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from longclust.tabular.cells import BoolArray, Factor
from longclust.tabular.covariates import ParsedCovariate
from longclust.tabular.outcomes import ParsedOutcome
from longclust.tabular.times import ParsedTimes


@dataclass
class TableRecords:
    """One record for each row of a long table, or for each row and visit of a wide one."""

    subjects: Factor
    times: ParsedTimes
    outcomes: Mapping[str, ParsedOutcome]
    subject_name: str
    time_name: str
    subject_coords: Mapping[str, Any]
    covariates: Mapping[str, ParsedCovariate]  # the requested ones, with one value per record
    n_per_row: int = 1  # records per table row
    used_columns: Collection[int] | None = None  # None if all columns were read
    time_columns: Sequence[int | None] = ()  # one in all, or one for each record of a row


def find_measured_records(outcomes: Mapping[str, ParsedOutcome]) -> BoolArray:
    """A mask of the records in which at least one variable has a value."""
    return np.logical_or.reduce([~np.isnan(outcome.values) for outcome in outcomes.values()])


def count_values(outcomes: Mapping[str, ParsedOutcome], mask: BoolArray) -> dict[str, int]:
    """The number of non-missing values in the records in `mask`, by variable."""
    return {name: int(np.sum(~np.isnan(x.values[mask]))) for name, x in outcomes.items()}
