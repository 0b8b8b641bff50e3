"""Options for what the report includes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from longclust.cli.options import (
    MultiOption,
    Option,
    create_help_section,
    parse_number_list,
    parse_pairs,
    split_items,
)


def _parse_covariate_values(values: Sequence[str]) -> dict[str, list[Any]]:
    return {name: parse_number_list(text) for name, text in parse_pairs(values).items()}


def _parse_horizons(values: Sequence[str]) -> list[float]:
    return [click.FLOAT(item) for item in split_items(values)]


REPORT_OPTIONS = create_help_section(
    "The report",
    MultiOption(
        "--alternative NAME=RESULT",
        "Another model that was tried, as LCGA=lcga/result.nc. Repeat it for several.",
        parse_pairs,
        name="alternatives",
    ),
    MultiOption(
        "--at COLUMN=A,B",
        "Draw the means at these values of a covariate of the trajectory, as drug=0,1.",
        _parse_covariate_values,
    ),
    Option(
        "--new FILE",
        "New subjects, to forecast. It has the study's columns.",
        click.Path(path_type=Path, exists=True, dir_okay=False),
    ),
    Option("--times T1,T2", "The times of those forecasts.", parse_number_list),
    MultiOption(
        "--horizon T1,T2",
        "With an event: the times by which risks are given and assessed.",
        _parse_horizons,
        name="horizons",
    ),
)
