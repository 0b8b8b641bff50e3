"""Validators of single arguments. Each takes its name and value, and returns a plain value."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from itertools import islice, pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from longclust.data.events import Event
from longclust.errors import InputError, check_choice
from longclust.messages import format_option
from longclust.models.specification import Bounds
from longclust.tabular.coordinates import convert_times_to_floats

MAX_CLUSTERS = 100
MAX_KNOTS = 20

type Validator = Callable[[str, Any], Any]


def validate_integer(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(
            f"{format_option(name, value)} must be a whole number from {low:,} to {high:,}."
        )
    return int(value)


def validate_cluster_counts(k: Any) -> list[int]:
    """The numbers of clusters requested, in increasing order."""
    requested = k if is_sequence(k) else [k]
    counts = {validate_integer("k", count, 1, MAX_CLUSTERS) for count in requested}
    if not counts:
        raise InputError("k is empty. Give a number of clusters, or a range such as range(1, 7).")
    return sorted(counts)


def validate_choice(name: str, value: Any, choices: Iterable[str | None]) -> Any:
    check_choice(name, value, list(choices))
    return value


def validate_integers(name: str, value: Any, low: int, high: int) -> int | tuple[int, ...]:
    """One whole number, or one for each cluster."""
    if is_sequence(value) and len(values := tuple(value)):
        return tuple(validate_integer(name, item, low, high) for item in values)
    return validate_integer(name, value, low, high)


def validate_number(name: str, value: Any, low: float, high: float, expected: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        raise InputError(f"{format_option(name, value)} must be {expected}.")
    return float(value)


def validate_flag(name: str, value: Any) -> bool:
    if is_sequence(value) or value not in (True, False):
        raise InputError(f"{format_option(name, value)} must be True or False.")
    return bool(value)


def validate_bounds(name: str, value: Any) -> Bounds:
    ends = list(value) if is_sequence(value) else []
    if len(ends) == 2 and all(end is None or isinstance(end, Real) for end in ends):
        low = -math.inf if ends[0] is None else float(ends[0])
        high = math.inf if ends[1] is None else float(ends[1])
        if low < high:
            return low if math.isfinite(low) else None, high if math.isfinite(high) else None
    raise InputError(
        f"{format_option(name, value)} must be (floor, ceiling), with the floor below the ceiling "
        "and None for an open end, or a dict of such pairs by variable."
    )


def validate_factors(name: str, value: Any) -> tuple[int, int]:
    if not is_sequence(value) or len(sizes := tuple(value)) != 2:
        raise InputError(f"{format_option(name, value)} must be (factors, polynomial terms).")
    n_factors = validate_integer(name, sizes[0], 1, 5)
    return n_factors, validate_integer(name, sizes[1], n_factors, 12)


def validate_columns(name: str, value: Any, is_single: bool = False) -> Any:
    is_list = is_sequence(value) and not is_single
    columns = () if value is None else tuple(value) if is_list else (value,)
    if not all(isinstance(column, str) and column for column in columns):
        expected = "the name of a coordinate" if is_single else "names of coordinates"
        raise InputError(
            f"{format_option(name)} takes {expected} of the data. Attach the values first, as in "
            "data.assign_coords(name=('subject', values)), or keep the column when reading."
        )
    return value if is_single else tuple(dict.fromkeys(columns))


def validate_event(name: str, value: Any) -> Event:
    if not isinstance(value, Event):
        raise InputError(f"{name}={value!r} must be an lc.Event(time=..., status=...).")
    return value


def allow_keywords(
    keywords: tuple[str | None, ...], validate: Any, /, **arguments: Any
) -> Validator:
    """A validator that also accepts `keywords`, such as "auto" or None."""

    def validate_or_keep(name: str, value: Any) -> Any:
        is_keyword = isinstance(value, str | None) and value in keywords
        return value if is_keyword else validate(name, value, **arguments)

    return validate_or_keep


def create_choice_validator(*choices: str | None) -> Validator:
    return partial(validate_choice, choices=choices)


def is_sequence(value: object) -> bool:
    has_items = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return has_items and not isinstance(value, str | Mapping)


def is_by_variable(value: Any) -> bool:
    """Whether `value` is a mapping by variable, or its pairs."""
    return isinstance(value, Mapping) or (
        isinstance(value, list | tuple)
        and all(is_sequence(pair) and len(pair) == 2 and isinstance(pair[0], str) for pair in value)
    )


def validate_time(name: str, value: Any) -> float:
    """A time as the models count it: dates are days since 1970, and durations are days."""
    if isinstance(value, str | date):
        with suppress(ValueError):
            value = pd.Timestamp(value).to_numpy()
    elif isinstance(value, timedelta):
        value = pd.Timedelta(value).to_numpy()
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = float(convert_times_to_floats(np.asarray(value)))
    return validate_number(name, value, -math.inf, math.inf, "a time")


def validate_increasing(name: str, value: Any, validate: Validator) -> tuple[float, ...]:
    """One value that passes `validate`, or several that increase."""
    items = list(islice(value, MAX_KNOTS + 1)) if is_sequence(value) else [value]
    if len(items) > MAX_KNOTS:
        raise InputError(f"{format_option(name)} takes at most {MAX_KNOTS} increasing values.")
    values = tuple(validate(name, item) for item in items)
    if not values or any(a >= b for a, b in pairwise(values)):
        raise InputError(
            f"{format_option(name, items)} must be 1 to {MAX_KNOTS} increasing values."
        )
    return values


def validate_nodes(name: str, value: Any) -> int | tuple[float, ...]:
    """The number of nodes of a transformation, or their values."""
    if not is_sequence(value):
        return validate_integer(name, value, 2, MAX_KNOTS)
    validate = partial(validate_number, low=-math.inf, high=math.inf, expected="a number")
    return validate_increasing(name, value, validate)
