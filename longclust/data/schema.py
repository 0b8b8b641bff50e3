"""The labels of a fitted study, which new data are matched to."""

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from longclust.data.array import get_bounds, get_categories
from longclust.data.layout import Layout


@dataclass(frozen=True, eq=False)
class Schema:
    """The labels and layout of the data that a model was fitted to."""

    layout: Layout
    times: pd.Index  # the common visits, or a typical schedule if subjects have their own times
    variables: pd.Index
    visit_names: list[str]  # one for each time, or empty if the visits have no names
    categories: dict[str, list[str]]  # by variable: the label of each code 0, 1, ...
    bounds: dict[str, tuple[float | None, float | None]]
    attrs: dict[Any, Any]

    @classmethod
    def from_data(cls, data: xr.DataArray | xr.Dataset, layout: Layout, times: pd.Index) -> Schema:
        """Collect the labels of a study's trajectories, or of a result's dataset."""
        visit_names = [] if layout.has_irregular_times else get_visit_names(data)
        variables = data.get_index("variable")
        categories, bounds = get_categories(data), get_bounds(data)
        return cls(layout, times, variables, visit_names, categories, bounds, data.attrs)


def get_visit_names(data: xr.DataArray | xr.Dataset) -> list[str]:
    """The name of each common visit, or an empty list if the visits have no names."""
    has_names = "visit" in data.coords and data["visit"].dims == ("time",)
    return [str(name) for name in data["visit"].values] if has_names else []


def get_source_columns(attrs: dict[Any, Any]) -> list[str]:
    """The table columns that the first variable was read from, or an empty list."""
    return next(iter(json.loads(attrs.get("columns", "{}")).values()), [])
