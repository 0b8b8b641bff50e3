"""Validating, describing and refitting the result that an analysis starts from."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Ints, limit_blas_threads
from longclust.analysis.estimates import SamplingDesign
from longclust.clustering.pipeline import fit_result
from longclust.data.encoding import describe_few_units
from longclust.errors import InputError
from longclust.results.result import Result
from longclust.search.options import USER_SUPPLIED, Options


def require_data(result: Any, analysis: str) -> xr.DataArray:
    """The data of `result`. `analysis` is the subject of the error message if it has none."""
    if not isinstance(result, Result):
        type_name = type(result).__name__
        raise InputError(f"{analysis} needs the result of cluster(), not a {type_name}.")
    if result.data is None:
        raise InputError(
            f"{analysis} needs the subjects, and this result was saved without them. Load the file "
            "saved with data=True."
        )
    return result.data


def require_clusters(result: Any, analysis: str) -> Result:
    """`result` if it has several clusters, or else its descriptive split."""
    require_data(result, analysis)
    result = result.descriptive or result
    if result.k == 1:
        raise InputError(f"{analysis} needs at least two clusters. Fit or select a larger k.")
    return result


def get_cluster_indices(result: Result) -> Ints:
    """Each subject's cluster index, regardless of any renaming; -1 if unassigned."""
    return result.dataset["labels"].sel(k=result.k).values.astype(np.int64)


def refit_result(
    result: Result, data: xr.DataArray, options: Options, ks: list[int] | None = None
) -> Result:
    """Cluster `data`, by default at `result.k`.

    A user-supplied covariance is reused. User-supplied centres are replaced by the result's means.
    """
    correlation = result.correlation if options.correlation == USER_SUPPLIED else None
    means_name = "profile_means" if options.profile else "means"
    centres = result.by_cluster(means_name).values if options.init == USER_SUPPLIED else None
    with limit_blas_threads():
        return fit_result(data, ks or [result.k], options, correlation, centres)


def refit_as_mixture(result: Result) -> Result:
    """`result` if it is a mixture, or else a mixture fitted to the same trajectories."""
    assert result.data is not None
    if result.method == "mixture":
        return result
    names = ["residuals", "criterion", "criteria", "init", "distance", "power", "centers"]
    if result.options.correlation in (None, USER_SUPPLIED):
        names += ["correlation", "variance"]
    defaults = {name: getattr(Options(), name) for name in names}
    mixture = refit_result(
        result, result.data, replace(result.options, method="mixture", **defaults)
    )
    return replace(mixture, dataset=mixture.dataset.assign_attrs(result.dataset.attrs))


def build_sampling_notes(result: Result) -> list[str]:
    """Notes on unassigned subjects, sampling weights and sampling units."""
    notes = []
    if unassigned_count := int((get_cluster_indices(result) < 0).sum()):
        notes.append(f"{unassigned_count:,} unassigned subject(s) are left out.")
    if weights := result.options.weights:
        notes.append(f"Estimates are weighted by {weights}, with sandwich errors. Counts are not.")
    if unit := result.options.sampling_unit:
        notes.append(f"Intervals and tests allow for subjects being sampled by {unit}.")
    return notes + build_unit_count_notes(result)


def build_unit_count_notes(result: Result) -> list[str]:
    """A note if the assigned subjects are in too few sampling units."""
    if result.data is None or (unit := result.options.sampling_unit) is None:
        return []
    unit_count = SamplingDesign.from_data(result.data, result.options)[
        get_cluster_indices(result) >= 0
    ].unit_count
    return describe_few_units(unit, unit_count)
