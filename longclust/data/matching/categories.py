"""Matching the answers and covariate levels of new data to those of a fitted model."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats
from longclust.data.array import get_categories
from longclust.data.columns import expand_to_visits, format_level, get_column, raise_if_any
from longclust.data.design import find_observed_visits
from longclust.data.schema import Schema
from longclust.errors import InputError, format_list
from longclust.tabular.categories import match_categories
from longclust.tabular.cells import is_number

# A boolean coordinate on subject. Where it is True, the subject's values have been set to NaN.
UNSUPPORTED_COORDINATE = "has_unsupported_value"


def exclude_subjects(data: xr.DataArray, is_unsupported: Any) -> xr.DataArray:
    """Set to NaN the values of subjects that a model cannot score and flag them in a coordinate."""
    if isinstance(is_unsupported, np.ndarray) and not is_unsupported.any():
        return data
    values = np.where(is_unsupported[:, None, None], np.nan, data.data)
    if UNSUPPORTED_COORDINATE in data.coords:
        is_unsupported = is_unsupported | data[UNSUPPORTED_COORDINATE].data
    data = data.copy(deep=False, data=values)
    return data.assign_coords({UNSUPPORTED_COORDINATE: ("subject", is_unsupported)})


def assign_categories(data: xr.DataArray, labels: dict[Any, list[str]]) -> xr.DataArray:
    if not labels and "categories" not in data.attrs:
        return data
    by_name = {str(name): variable_labels for name, variable_labels in labels.items()}
    return data.assign_attrs(categories=json.dumps(by_name))


def match_outcome_categories(data: xr.DataArray, schema: Schema, strict: bool) -> xr.DataArray:
    """Replace the data's own category codes by the model's."""
    data_categories = get_categories(data)
    if data_categories == schema.categories:
        return data
    recoded = []
    for variable_index, name in enumerate(schema.variables):
        values = data.data[..., variable_index]
        if data_categories.get(name) != schema.categories.get(name):
            old_codes = np.asarray(np.unique(values))
            old_codes = old_codes[~np.isnan(old_codes)]
            labels = _get_code_labels(old_codes, data_categories.get(name))
            new_codes = _get_model_codes(labels, schema, variable_index)
            if strict and np.isnan(new_codes).any():
                index = np.isnan(new_codes).argmax()
                fitted_labels = format_list(schema.categories.get(name, ()), 12)
                advice = f"The fitted categories are {fitted_labels}."
                is_unknown = np.asarray(values == old_codes[index])
                raise_if_any(data, is_unknown, f"{name} is {labels[index]!r}", advice)
            values = xr.apply_ufunc(
                _recode_values,
                xr.Variable(data.dims[:2], values),
                kwargs={"old_codes": old_codes, "new_codes": new_codes},
                dask="parallelized",
                output_dtypes=[float],
            ).data
        recoded.append(values)
    matched = assign_categories(data.copy(data=np.stack(recoded, axis=2)), schema.categories)
    has_unknown_label = (np.isnan(matched.data) & ~np.isnan(data.data)).any(axis=(1, 2))
    return matched if strict else exclude_subjects(matched, has_unknown_label)


def _recode_values(values: Floats, old_codes: Floats, new_codes: Floats) -> Floats:
    """Map the sorted `old_codes` to `new_codes`. NaN sorts last, and stays NaN."""
    return np.append(new_codes, np.nan)[np.searchsorted(old_codes, values)]


def _get_code_labels(codes: Floats, labels: list[str] | None) -> list[str]:
    """The label of each code. Without categories, a number is its own label."""
    by_code = dict(enumerate(labels or ()))
    return [by_code.get(code, format_level(code)) for code in codes.tolist()]


def _get_model_codes(labels: list[str], schema: Schema, variable_index: int) -> Floats:
    """The model's value for each label of a variable, or NaN if the model has no such category."""
    name = schema.variables[variable_index]
    fitted_labels = schema.categories.get(name)
    are_numbers = all(map(is_number, labels))
    if fitted_labels is None:
        if are_numbers:
            return pd.to_numeric(np.array(labels, object), errors="coerce").astype(float)
        codes = match_categories(labels, ["no", "yes"])
        if (codes >= 0).all() and 0 <= schema.layout.centre[variable_index] <= 1:
            return codes.astype(float)
        raise InputError(
            f"{name} holds the answers {format_list(labels, 12)}, and was fitted as numbers. "
            "Replace the answers by the numbers that the fitted study used."
        )
    codes = match_categories(labels, fitted_labels)
    if are_numbers and (codes < 0).any():
        # Exported trajectories hold the codes 0, 1, ... Without a 0, they may count from 1.
        code_labels = [str(code) for code in range(len(fitted_labels))]
        if "0" in labels and "0" not in fitted_labels and set(labels) <= set(code_labels):
            return np.array(labels, float)
        if not any(map(is_number, fitted_labels)) and "0" not in labels:
            raise InputError(
                f"{name} holds the numbers {format_list(labels, 12)}, and was fitted to the "
                f"answers {format_list(fitted_labels, 12)}. Replace the numbers by those answers."
            )
    return np.where(codes < 0, np.nan, codes)


def match_levels(
    data: xr.DataArray, name: str, levels: tuple[str, ...], allow_time_varying: bool
) -> xr.DataArray:
    """Map a covariate's labels to the model's `levels`, and exclude subjects with any other."""
    covariate = get_column(data, name, allow_time_varying)
    codes, distinct_levels = pd.factorize(covariate.values.ravel())
    labels = [format_level(level) for level in distinct_levels]
    if set(labels) <= set(levels):
        return data
    indices = match_categories(labels, levels)
    is_unknown = np.append(indices < 0, False)[codes].reshape(covariate.shape)
    is_unknown = expand_to_visits(is_unknown, covariate.dims) & find_observed_visits(data)
    # An excluded subject gets the reference level, so that the design matrix can be built.
    matched_levels = np.append(np.array(levels, object)[indices.clip(0)], np.nan)[codes]
    data = data.assign_coords({name: (covariate.dims, matched_levels.reshape(covariate.shape))})
    return exclude_subjects(data, is_unknown.any(axis=1))
