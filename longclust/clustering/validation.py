"""Validation of the columns that a model reads. It runs on the input data, not on resamples."""

import xarray as xr

from longclust.clustering.complete_cases import find_dropped_subjects
from longclust.data.array import get_visit_times
from longclust.data.columns import check_column_codes
from longclust.data.design import DesignTerm
from longclust.data.event_validation import validate_event
from longclust.data.missing_covariates import combine_masks
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.search.options import Options
from longclust.tabular.cells import Factor
from longclust.tabular.missing_codes import reject_missing_codes
from longclust.tabular.numeric_times import find_time_codes

LEVEL_FREE_PROFILES = ("centered", "relative", "standardized")  # all subjects get the same mean


def validate_columns(data: xr.DataArray, options: Options) -> None:
    """Raise `InputError` for missing-value codes in a model column, or an implausible event."""
    _check_time_codes(data)
    terms = [
        DesignTerm.from_formula(data, formula, allow_time_varying=True)
        for formula in options.adjust
    ]
    terms += [
        DesignTerm.from_formula(data, formula, allow_time_varying=True)
        for formula in options.adjust_by_cluster
    ]
    if options.profile in LEVEL_FREE_PROFILES:
        _check_terms_vary(data, terms, options.profile)
    terms += [
        DesignTerm.from_formula(data, formula, allow_time_varying=False)
        for formula in options.predictors
    ]
    names = [covariate.name for term in terms for covariate in term.covariates]
    for name in filter(None, [*names, options.exposure, options.weights, options.sampling_unit]):
        check_column_codes(data, name)
    if options.event is not None:
        is_dropped = combine_masks(find_dropped_subjects(data, options), len(data))
        validate_event(data[~is_dropped] if is_dropped.any() else data, options.event)


def _check_terms_vary(data: xr.DataArray, terms: list[DesignTerm], profile: str) -> None:
    """Raise `InputError` for a term that could only shift a subject's level."""
    for term in terms:
        names = [covariate.name for covariate in term.covariates]
        if not term.time_power and all("time" not in data[name].dims for name in names):
            formula = ":".join(names)
            raise InputError(
                f"{formula} is constant within a subject, so it can only shift the subject's "
                f"level, which {format_option('profile', profile)} removes. Adjust for "
                f"'{formula}:time', or make it a predictor of membership."
            )


def _check_time_codes(data: xr.DataArray) -> None:
    """Reject missing-value codes among the visit times, as the table readers do."""
    times = get_visit_times(data).values.ravel()
    if times.dtype.kind in "iuf" and not ("visit" in data.coords or data.attrs.get("keep_codes")):
        times = times.astype(float)
        reject_missing_codes(
            data.attrs["time_name"], times, find_time_codes(Factor.from_values(times))
        )
