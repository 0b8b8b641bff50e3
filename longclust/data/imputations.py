"""Validation of a study's imputed copies."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import xarray as xr

from longclust.data.array import get_categories, has_irregular_times, validate_trajectories
from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.coordinates import format_time
from longclust.tabular.stacked import MAX_IMPUTATIONS

IMPUTATION_ATTR = "imputation"  # a copy's number in the file that it was read from


def validate_imputations(data_sets: Any) -> dict[int, xr.DataArray]:
    """The copies by number: that in their file if all have one, or else 1, 2, ..."""
    is_single = hasattr(data_sets, "shape") or isinstance(data_sets, str | bytes | Mapping)
    if is_single or not isinstance(data_sets, Iterable):
        raise InputError(
            f"data_sets must be a list with an array for each imputation; got a "
            f"{type(data_sets).__name__}. For a stacked file, use read(path, imputation=...)."
        )
    items = list(islice(data_sets, MAX_IMPUTATIONS + 1))
    if not 2 <= len(items) <= MAX_IMPUTATIONS:
        count = len(items) if len(items) < 2 else "more"
        raise InputError(f"Pooling takes 2 to {MAX_IMPUTATIONS} imputations; got {count}.")
    arrays = [validate_trajectories(item) for item in items]
    numbers = [int(data.attrs.get(IMPUTATION_ATTR, 0)) for data in arrays]
    if len(set(numbers) - {0}) < len(arrays):
        numbers = list(range(1, len(arrays) + 1))
    copies = dict(zip(numbers, arrays, strict=True))
    check_same_study(copies)
    return copies


def check_same_study(copies: Mapping[int, xr.DataArray]) -> None:
    """Raise unless all copies have the same subjects, visits, variables and categories."""
    (first_number, first), *others = copies.items()
    for number, data in others:
        pair = f"Imputations {first_number} and {number}"
        if has_irregular_times(data) != has_irregular_times(first):
            option = format_option("schedule")
            raise InputError(f"{pair} differ in whether visits are common. Read with {option}.")
        for dim in ("subject", "variable", *(() if has_irregular_times(data) else ["time"])):
            labels, expected = data.get_index(dim), first.get_index(dim)
            if not labels.equals(expected):
                extra = format_list(
                    map(format_time, expected.symmetric_difference(labels, sort=False))
                )
                detail = f"only one has {extra}" if extra else "their order differs"
                raise InputError(f"{pair} must have the same {dim}s, but {detail}.")
        if get_categories(data) != get_categories(first):
            raise InputError(
                f"{pair} have the categories {get_categories(first)} and {get_categories(data)}. "
                f"List them all in {format_option('categories')}."
            )
