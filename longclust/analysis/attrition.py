"""The baseline variables that are related to attrition."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from longclust._kernels.runtime import Bools, Floats
from longclust.analysis.variables import ExternalVariable, build_subject_frame, encode_variable
from longclust.data.array import get_numeric_times, has_irregular_times
from longclust.data.design import find_observed_visits

MIN_GROUP_SIZE = 2
COLUMNS = [
    *("variable", "level", "retained_n", "retained_mean", "retained_sd"),
    *("lost_n", "lost_mean", "lost_sd", "standardized_difference", "p"),
]


class Attrition(NamedTuple):
    """A comparison of the subjects who were lost with those who were retained."""

    rule: str  # a key of `_list_rules`
    is_lost: Bools
    table: pd.DataFrame  # `COLUMNS`; the mean of a category is its proportion


def compare_attrition(
    data: xr.DataArray, covariates: Collection[str] = (), categorical: Collection[str] = ()
) -> Attrition | None:
    """Compare each variable's first value and the `covariates`; None if too few were lost.

    Numbers get Welch's t test, and categories Pearson's chi-squared test.
    """
    for rule, is_lost in _list_rules(data):
        if min(is_lost.sum(), (~is_lost).sum()) >= MIN_GROUP_SIZE:
            frame = build_subject_frame(data, list(covariates), use_baseline=True)
            variables = [
                *_list_first_values(data),
                *(encode_variable(name, frame, categorical, ()) for name in covariates),
            ]
            rows = [row for variable in variables for row in _compare_groups(variable, is_lost)]
            return Attrition(rule, is_lost, pd.DataFrame(rows, columns=COLUMNS))
    return None


def _list_rules(data: xr.DataArray) -> Iterator[tuple[str, Bools]]:
    """The definitions of being lost, in order of preference, each with the subjects it selects."""
    is_observed = find_observed_visits(data)
    if has_irregular_times(data):
        times = np.where(is_observed, get_numeric_times(data), np.nan)
        durations = np.nanmax(times, axis=1) - np.nanmin(times, axis=1)
        yield "short_follow_up", durations < np.median(durations)
    else:
        is_observed = is_observed[:, is_observed.any(axis=0)]
        yield "missed_last_visit", ~is_observed[:, -1]
        yield "missed_any_visit", ~is_observed.all(axis=1)


def _list_first_values(data: xr.DataArray) -> Iterator[ExternalVariable]:
    for name, values in zip(data["variable"].values, np.moveaxis(data.values, 2, 0), strict=True):
        first_indices = np.isnan(values).argmin(axis=1)[:, None]
        first_values = np.take_along_axis(values, first_indices, axis=1)
        yield ExternalVariable(f"{name}, first value", [""], first_values, False)


def _compare_groups(variable: ExternalVariable, is_lost: Bools) -> Iterator[tuple]:
    """A row for each level of `variable`."""
    groups = [pd.DataFrame(variable.values[mask]).dropna() for mask in (~is_lost, is_lost)]
    counts = np.array([[len(group)] for group in groups], float)
    means = np.array([group.mean() for group in groups])
    variances = np.array([group.var() for group in groups])
    with np.errstate(divide="ignore", invalid="ignore"):
        differences = (means[1] - means[0]) / np.sqrt(variances.mean(axis=0))
        if variable.levels == [""]:
            p_value = _run_welch_test(counts, means, variances)
        else:
            p_value = _run_chi_squared_test(counts * means)
    for j, level in enumerate(variable.levels):
        moments = np.column_stack([counts, means[:, j], np.sqrt(variances[:, j])])
        yield variable.name, level, *moments.flat, differences[j], p_value


def _run_welch_test(counts: Floats, means: Floats, variances: Floats) -> float:
    squared_errors = variances / counts
    df = squared_errors.sum() ** 2 / (squared_errors**2 / (counts - 1)).sum()
    statistic = np.ptp(means) / np.sqrt(squared_errors.sum())
    return float(2 * special.stdtr(df, -statistic))


def _run_chi_squared_test(observed: Floats) -> float:
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
    statistic = ((observed - expected) ** 2 / expected).sum()
    return float(special.chdtrc(observed.shape[1] - 1, statistic))
