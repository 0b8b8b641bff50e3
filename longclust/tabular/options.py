"""Options and size limits shared by all table readers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite, prod
from numbers import Real
from typing import Any

from longclust.errors import InputError, check_choice, format_list
from longclust.messages import format_option
from longclust.tabular.cells import format_cell, normalize_name

MAX_CELLS = 500_000_000
MAX_TABLE_COLUMNS = 20_000

Bounds = tuple[float | None, float | None]
WhereConditions = str | Mapping[Any, Any] | Sequence[str | Mapping[Any, Any]]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. `longclust.read` documents each field."""

    missing: Any = ()
    flags: Any = ()
    repeats: str = "error"
    time_order: Sequence[Any] | Mapping[Any, float] | None = None
    where: WhereConditions | None = None
    schedule: str | None = None
    since_first: bool = False
    dayfirst: bool | None = None
    decimal: str | None = None
    keep_codes: bool = False
    covariates: Any = ()
    categories: Any = None
    bounds: Any = None
    extend_categories: bool = False

    def __post_init__(self) -> None:
        check_choice("repeats", self.repeats, ("error", "mean", "first", "last", "keep"))
        check_choice("schedule", self.schedule, (None, "common", "own"))
        check_choice("decimal", self.decimal, (None, ".", ","))
        if isinstance(self.time_order, str) or not isinstance(self.time_order, Iterable | None):
            raise InputError(
                f"{format_option('time_order')} must list the visits, as in "
                f"{format_option('time_order', ['early', 'late'])}."
            )

    def can_aggregate_repeats(self, is_numeric: bool) -> bool:
        return self.repeats in ("first", "last") or (self.repeats == "mean" and is_numeric)

    def get_categories(self, variable: str) -> list[str] | None:
        """The ordered `categories` of `variable`, if the option has any."""
        value = _get_variable_option(self.categories, variable)
        if value is None:
            return None
        names = [format_cell(name) for name in as_list(value)]
        if len(names) < 2 or len({name.casefold() for name in names if name}) < len(names):
            raise InputError(
                f"{format_option('categories')} must list two or more different answers from "
                "lowest to highest, as in "
                f"{format_option('categories', ['never', 'sometimes', 'often'])}."
            )
        return names

    def get_bounds(self, variable: str) -> Bounds | None:
        """The validated (floor, ceiling) of `variable`, if `bounds` has any."""
        value = _get_variable_option(self.bounds, variable)
        if value is None:
            return None
        limits = as_list(value)
        if len(limits) == 2 and all(isinstance(limit, Real | None) for limit in limits):
            floor, ceiling = (None if x is None or not isfinite(x) else float(x) for x in limits)
            if floor is None or ceiling is None or floor < ceiling:
                return floor, ceiling
        raise InputError(
            f"{format_option('bounds')} must be a floor and a higher ceiling, as in "
            f"{format_option('bounds', (0, 30))}, or {format_option('bounds', (5, None))} for an "
            "open end."
        )

    def check_variables(self, variables: Collection[str]) -> None:
        """Raise if `categories` or `bounds` has a key that is not in `variables`."""
        for option, value in (("categories", self.categories), ("bounds", self.bounds)):
            for name in value if isinstance(value, Mapping) else ():
                if normalize_name(name) not in map(normalize_name, variables):
                    raise InputError(
                        f"{format_option(option)} names {name!r}, but the variables are "
                        f"{format_list(variables)}."
                    )


def _get_variable_option(option: Any, variable: str) -> Any:
    """The value for `variable` of an `option` that is one value, or a dict by variable."""
    if not isinstance(option, Mapping):
        return option
    key = normalize_name(variable)
    normalized_matches = (value for name, value in option.items() if normalize_name(name) == key)
    return option.get(variable, next(normalized_matches, None))


def as_list(values: Any) -> list[Any]:
    """One value, several or None, as a list."""
    if values is None:
        return []
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)


def check_array_size(
    description: str, *shape: int, advice: str = "Read fewer rows or columns."
) -> None:
    """Raise, before allocation, if an array of `shape` would exceed `MAX_CELLS`."""
    if prod(map(int, shape)) > MAX_CELLS:
        size = " x ".join(f"{length:,}" for length in shape)
        raise InputError(
            f"{description} would be {size} cells; the limit is {MAX_CELLS:,}. {advice}"
        )
