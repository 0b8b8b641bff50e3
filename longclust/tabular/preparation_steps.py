"""The record of the steps that changed an array's values before clustering.

It is JSON in the array's attributes, so it is saved with results. It names no subject.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import xarray as xr

STEPS_ATTR = "preparation_steps"


class PreparationStep(NamedTuple):
    kind: str  # "impute", "align", "profile", or from reading "repeats", "untimed", "derived"
    counts: dict[str, int]  # by variable: the values that were filled, combined or discarded
    shape: list[int]  # the numbers of subjects and visits after the step
    parameters: dict[str, Any]

    @property
    def total_count(self) -> int:
        return sum(self.counts.values())


def get_steps(source: xr.DataArray | xr.Dataset) -> list[PreparationStep]:
    """The recorded steps, oldest first."""
    return [PreparationStep(**entry) for entry in json.loads(source.attrs.get(STEPS_ATTR, "[]"))]


def record_step(
    data: xr.DataArray, kind: str, counts: Iterable[int], **parameters: Any
) -> xr.DataArray:
    """Append the step that produced `data`. `counts` has one entry for each variable."""
    by_variable = dict(zip(_get_variable_names(data), map(int, counts), strict=True))
    step = PreparationStep(kind, by_variable, list(data.shape[:2]), parameters)
    return data.assign_attrs(_encode_steps([*get_steps(data), step]))


def restrict_steps(data: xr.DataArray) -> dict[str, str]:
    """The attribute for a result of `data`, without the counts of variables that were deselected.

    A step that predates a renaming of the variables keeps all of its counts.
    """
    names = _get_variable_names(data)
    return _encode_steps(
        step._replace(counts={name: step.counts[name] for name in names})
        if step.counts.keys() >= set(names)
        else step
        for step in get_steps(data)
    )


def _get_variable_names(data: xr.DataArray) -> list[str]:
    return [str(name) for name in data["variable"].values]


def _encode_steps(steps: Iterable[PreparationStep]) -> dict[str, str]:
    return {STEPS_ATTR: json.dumps([step._asdict() for step in steps])}
