"""Formatting numbers and tables as plain text."""

import textwrap
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats
from longclust.data.design import Design

MIN_RATIO_DECIMALS, MAX_DECIMALS = 2, 6
MAX_FIXED_VALUE = 1e7  # a larger number is written with an exponent


def format_tables(tables: dict[str, pd.DataFrame], notes: Iterable[str]) -> str:
    """Each table under its title, followed by `notes` as a bulleted list."""
    sections = [f"{title}\n{table.to_string(index=False)}" for title, table in tables.items()]
    bullets = (textwrap.fill(f"- {note}", 100, subsequent_indent="  ") for note in notes)
    return "\n\n".join([*sections, "\n".join(bullets)]).rstrip()


def format_label(variable: str, level: str) -> str:
    return f"{variable}: {level}" if level else variable


def format_term(variable: str, level: str, reference_level: str, increment: float) -> str:
    """The comparison that a covariate's ratio refers to."""
    if level:
        return format_label(variable, f"{level} vs {reference_level}")
    amount = "unit" if increment == 1 else format(float(f"{increment:.3g}"), ",.12g")
    return f"{variable}, per {amount}"


def format_design_terms(design: Design) -> list[str]:
    """The comparison that each column's ratio refers to. An interaction lists its factors."""
    labels = []
    for term in design.terms:
        factors = [
            [format_term(x.name, level, x.levels[0], 1) for level in x.levels[1:]]
            or [format_term(x.name, "", "", 1) if len(term.covariates) == 1 else x.name]
            for x in term.covariates
        ]
        labels += [" \N{MULTIPLICATION SIGN} ".join(names) for names in product(*factors)]
    return labels


def create_fixed_formatter(values: Floats, spreads: Floats) -> Callable[[float], str]:
    """One number of decimals: three digits of the largest value, and two of the largest spread."""
    decimals = max(_count_decimals(_find_max(values), 3), _count_decimals(_find_max(spreads), 2))
    return partial(_format_fixed, decimals=decimals)


def format_ratio_columns(rows: Floats) -> tuple[list[str], list[str]]:
    """The intervals and uncorrected values of `rows` of (ratio, low, high, uncorrected).

    A row has two decimals, or more if a number would round to 0 or the interval is narrow.
    """
    intervals, uncorrected = [], []
    for ratio, low, high, naive in rows.tolist():
        counts = _count_decimals(low, 1), _count_decimals(ratio, 2), _count_decimals(high - low, 1)
        formatter = partial(
            _format_fixed, decimals=min(max(MIN_RATIO_DECIMALS, *counts), MAX_DECIMALS)
        )
        intervals.append(format_interval(ratio, low, high, formatter))
        uncorrected.append(formatter(naive))
    return intervals, uncorrected


def _find_max(values: Floats) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _count_decimals(value: float, digits: int) -> int:
    """The decimals that show `digits` significant digits of `value`."""
    return max(digits - 1 - int(np.floor(np.log10(value))), 0) if 0 < value < np.inf else 0


def _format_fixed(value: float, decimals: int) -> str:
    is_fixed = abs(value) < MAX_FIXED_VALUE and decimals <= MAX_DECIMALS
    return f"{value:z,.{decimals}f}" if is_fixed else format_number(value)


def format_number(value: float) -> str:
    if np.isnan(value):
        return "-"
    return f"{value:,.1f}" if 100 <= abs(value) < MAX_FIXED_VALUE else f"{value:#.3g}".rstrip(".")


def format_ratio(value: float) -> str:
    """A ratio within 0.01 of 1 keeps two significant digits of its difference from 1."""
    if 1e-9 < abs(value - 1) < 0.01:
        return f"{value:.{1 - int(np.floor(np.log10(abs(value - 1))))}f}"
    return format_number(value)


def format_percent(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.1%}"


def format_percentage_points(value: float) -> str:
    return "-" if np.isnan(value) else f"{100 * value:+.1f}%"


def format_interval(
    estimate: float, lower: float, upper: float, formatter: Callable[[float], str]
) -> str:
    limits = "" if np.isnan(lower) else f" ({formatter(lower)} to {formatter(upper)})"
    return formatter(estimate) + limits


def format_p_value(value: float) -> str:
    if np.isnan(value):
        return "-"
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def format_group_p_values(p_values: pd.Series, keys: pd.Index | pd.Series) -> list[str]:
    """For each of `keys`, its entry of `p_values` at the first occurrence, and "" afterwards."""
    return np.where(keys.duplicated(), "", p_values[keys].map(format_p_value)).tolist()
