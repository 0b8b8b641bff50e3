"""Notes on what was imputed, and on how the imputations' fits differ. They name no subject."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from longclust.analysis.pooling.refit import resolve_options
from longclust.errors import format_list
from longclust.results.result import Result

MAX_LIKELIHOOD_SHORTFALL = 2.0  # of a refit below the copy's own search, with the same model


def describe_imputed_values(copies: list[xr.DataArray], names: list[str]) -> list[str]:
    """Notes that count the subjects whose outcomes, or columns `names`, differ between `copies`."""
    counts = {name: _count_varying_subjects([x[name] for x in copies]) for name in names}
    notes = []
    if imputed := [f"{name} ({count:,})" for name, count in counts.items() if count]:
        notes.append(f"Subjects with imputed values: {format_list(imputed, len(imputed))}.")
    if outcome_count := _count_varying_subjects(copies):
        notes.append(
            f"The measurements of {outcome_count:,} subject(s) differ between imputations. A "
            "mixture allows for missed visits, and values imputed without its clusters blur them."
        )
    return notes or ["The imputations are identical in every column that the model uses."]


def describe_searches(searches: Mapping[int, Result], refits: Mapping[int, Result]) -> list[str]:
    """Notes on the copies whose own search gave another model, or a higher maximum."""
    first = next(iter(refits.values()))
    searches = {i: x.select(first.k) for i, x in searches.items() if first.k in x.models}
    same_model = {i: x for i, x in searches.items() if resolve_options(x) == first.options}
    notes = []
    if len(same_model) < len(searches):
        notes.append(
            f"At k = {first.k}, {len(same_model)} of {len(searches)} imputations chose the model "
            "that was then fitted to all of them."
        )
    if better := [
        number
        for number, search in same_model.items()
        if search.method == "mixture"
        and search.log_likelihood > refits[number].log_likelihood + MAX_LIKELIHOOD_SHORTFALL
    ]:
        notes.append(
            f"Imputation(s) {format_list(better)} have a higher maximum of the likelihood than the "
            "one that is pooled, so the clusters are uncertain. Raise n_init, or try a lower k."
        )
    return notes


def _count_varying_subjects(arrays: list[xr.DataArray]) -> int:
    first = arrays[0]
    is_varying = np.zeros(first.sizes.get("subject", 0), bool)
    for array in arrays[1:]:
        if array.shape == first.shape and "subject" in array.dims:
            a, b = (x.transpose("subject", ...).values for x in (first, array))
            is_equal = (a == b) | (pd.isna(a) & pd.isna(b))
            is_varying |= ~is_equal.reshape(len(a), -1).all(axis=1)
    return int(is_varying.sum())
