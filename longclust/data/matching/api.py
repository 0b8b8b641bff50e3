"""`match_to_schema`, and the matching of variables and columns by name."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from longclust.data.array import get_categories, validate_trajectories
from longclust.data.columns import check_column_codes
from longclust.data.conversion import read_frame
from longclust.data.design import Design
from longclust.data.matching.categories import (
    assign_categories,
    match_levels,
    match_outcome_categories,
)
from longclust.data.matching.visits import match_times
from longclust.data.schema import Schema
from longclust.errors import InputError, format_list
from longclust.tabular.frame_conversion import as_pandas
from longclust.tabular.options import ReadOptions
from longclust.tabular.table import find_name_indices


def match_to_schema(
    values: Any, schema: Schema, *, designs: Iterable[Design] = (), strict: bool = True
) -> xr.DataArray:
    """Return new trajectories with the model's variables, times, codes and column names.

    `designs` are covariates that will be read besides the model's own. An answer that the model
    lacks is an error if `strict`. Otherwise `exclude_subjects` marks its subject, as it does one
    with an unknown level of a covariate.
    """
    values = as_pandas(values)
    if isinstance(values, pd.DataFrame):
        options = ReadOptions(**get_reading_options(schema))
        key_names = schema.attrs["subject_name"], schema.attrs["time_name"]
        values = read_frame(values, options, key_names, schema.variables)
    data = validate_trajectories(values)
    if not isinstance(values, xr.DataArray | xr.Dataset):
        return _label_plain_array(data, schema)
    data = match_times(_match_variables(data, schema), schema)
    data = match_outcome_categories(data, schema, strict)
    return _match_columns(data, schema, designs)


def get_reading_options(schema: Schema) -> dict[str, Any]:
    """The options that read a table of new subjects as the model's study was read."""
    options = {
        "schedule": None if schema.layout.has_irregular_times else "common",
        "categories": schema.categories,
        "extend_categories": bool(schema.categories),
        "bounds": schema.bounds,
    }
    return {name: value for name, value in options.items() if value}


def _label_plain_array(data: xr.DataArray, schema: Schema) -> xr.DataArray:
    """An array without labels has the model's visits, variables and codes, in order."""
    times, variables = schema.times, schema.variables
    if schema.layout.has_irregular_times or data.shape[1:] != (len(times), len(variables)):
        raise InputError(
            f"A plain array must have the fitted {len(times)} visits and {len(variables)} "
            "variable(s), with NaN where nothing was measured. Otherwise label it, with "
            "as_trajectories(values, time=...)."
        )
    labels = {"time": times, "variable": variables}
    if not all(data.get_index(dim).identical(index) for dim, index in labels.items()):
        data = data.assign_coords(time=times.values, variable=variables.values)
    return assign_categories(data, schema.categories)


def _rename_variables(data: xr.DataArray, names: pd.Index) -> xr.DataArray:
    new_names = dict(zip(data.get_index("variable"), names, strict=True))
    labels = get_categories(data)
    data = data.assign_coords(variable=names.values)
    return assign_categories(data, {new_names[name]: labels[name] for name in labels})


def _find_unique_name_index(name: Any, names: Sequence[Any]) -> int | None:
    """The index of `name`: as spelled, or else the only match without case and punctuation."""
    indices = find_name_indices(name, [str(candidate) for candidate in names])
    return indices[0] if len(indices) == 1 else None


def _match_variables(data: xr.DataArray, schema: Schema) -> xr.DataArray:
    names = data.get_index("variable")
    if names.equals(schema.variables):
        return data
    if list(names) == ["y1"] and len(schema.variables) == 1:  # the name of an unnamed variable
        return _rename_variables(data, schema.variables)
    indices = [_find_unique_name_index(variable, list(names)) for variable in schema.variables]
    is_absent = [index is None or indices.count(index) > 1 for index in indices]
    if any(is_absent):
        raise InputError(
            f"The fit needs the variable(s) {format_list(schema.variables[is_absent])}, and these "
            f"data have {format_list(names)}. Rename them, or add those not measured as NaN."
        )
    return _rename_variables(data.isel(variable=indices), schema.variables)


def _match_columns(
    data: xr.DataArray, schema: Schema, extra_designs: Iterable[Design]
) -> xr.DataArray:
    """Give columns the model's names, and categorical covariates the model's levels."""
    encoder = schema.layout.encoder
    extra_designs = list(extra_designs)
    names = encoder.coordinate_names
    names += [name for design in extra_designs for name in design.coordinate_names]
    for name in dict.fromkeys(names):
        other_names = [other for other in data.coords if other not in (*names, *data.dims)]
        if (
            name not in data.coords
            and (index := _find_unique_name_index(name, other_names)) is not None
        ):
            data = data.rename({other_names[index]: name})
    designs = encoder.designs
    if encoder.event and encoder.event.time not in data.coords:
        designs.pop("event_adjust", None)  # they are read only together with the event
    for design in [*designs.values(), *extra_designs]:
        for covariate in design.covariates:
            if covariate.name not in data.coords:
                continue
            if covariate.levels:
                data = match_levels(data, covariate.name, covariate.levels, design.is_time_varying)
            else:
                check_column_codes(data, covariate.name, design.sample_covariate(covariate.name))
    if encoder.exposure:
        check_column_codes(data, encoder.exposure)
    return data
