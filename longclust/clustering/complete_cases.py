"""The `missing_covariates` option: the subjects to exclude from a fit, and their return to it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Bools
from longclust.data.columns import raise_if_any
from longclust.data.design import DesignCovariate, DesignTerm
from longclust.data.missing_covariates import (
    TIME_VARYING_ROLES,
    combine_masks,
    find_missing_covariates,
)
from longclust.errors import InputError, format_list
from longclust.messages import format_option, select_wording
from longclust.results.assignment import MISSING_COVARIATE
from longclust.results.result import Result
from longclust.search.options import Options
from longclust.tabular.coordinates import DROPPED_COORDINATE

MIN_COMPLETE_SUBJECTS = 2


def list_covariates(data: xr.DataArray, options: Options) -> dict[str, list[DesignCovariate]]:
    """The covariates that `options` name, by their role in `ColumnEncoder.designs`."""
    formulas = {role: getattr(options, role) for role in (*TIME_VARYING_ROLES, "predictors")}
    formulas["event_adjust"] = options.event.adjust if options.event else ()
    return {
        role: [
            covariate
            for formula in role_formulas
            for covariate in DesignTerm.from_formula(
                data, formula, role in TIME_VARYING_ROLES
            ).covariates
        ]
        for role, role_formulas in formulas.items()
    }


def find_dropped_subjects(data: xr.DataArray, options: Options) -> dict[str, Bools]:
    """By covariate, the subjects who lack it. That is an error unless they are to be dropped."""
    covariates = list_covariates(data, options)
    names_by_role = {role: [x.name for x in covariates[role]] for role in covariates}
    masks = find_missing_covariates(data, names_by_role, options.event)
    if options.missing_covariates == "error":
        imputation = select_wording(python="cluster_imputations", command_line="--imputation")
        advice = (
            f"Pass {format_option('missing_covariates', 'drop')} to leave those subjects "
            f"unassigned, or impute it and use {imputation}."
        )
        for name, is_missing in masks.items():
            raise_if_any(data, is_missing, f"{name} is missing", advice)
    complete_count = int((~combine_masks(masks, len(data))).sum())
    if masks and complete_count < MIN_COMPLETE_SUBJECTS:
        raise InputError(
            f"Only {complete_count} of {len(data):,} subjects have every covariate. Leave out one "
            f"of those that are missing: {_format_counts(masks)}."
        )
    return masks


def restore_dropped_subjects(
    result: Result, data: xr.DataArray, masks: Mapping[str, Bools]
) -> Result:
    """`result`, which was fitted without the subjects in `masks`, for all subjects of `data`."""
    is_dropped = combine_masks(masks, len(data))
    dataset = result.dataset.drop_dims("subject").assign_coords(subject=data.get_index("subject"))
    for name, fill_value in {"labels": -1, "atypical": False, "reason": MISSING_COVARIATE}.items():
        fitted = result.dataset[name]
        values = np.full((len(fitted), len(data)), fill_value, fitted.dtype)
        values[:, ~is_dropped] = fitted.values
        dataset[name] = fitted.dims, values
    note = (
        f"{is_dropped.sum():,} of {len(data):,} subjects lack a covariate, and were excluded from "
        f"the fit and left unassigned: {_format_counts(masks)}."
    )
    return replace(
        result,
        data=data.assign_coords({DROPPED_COORDINATE: ("subject", is_dropped)}),
        dataset=dataset.assign_attrs(n_subjects=len(data)),
        notes=(note, *result.notes),
    )


def _format_counts(masks: Mapping[str, Bools]) -> str:
    return format_list((f"{name} ({mask.sum():,})" for name, mask in masks.items()), len(masks))
