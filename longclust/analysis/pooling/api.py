"""`cluster_imputations`: one clustering of a study's imputed copies."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from inspect import signature
from typing import Any

import xarray as xr

from longclust._kernels.runtime import limit_blas_threads
from longclust.analysis.pooling.merging import merge_refit
from longclust.analysis.pooling.notes import describe_imputed_values, describe_searches
from longclust.analysis.pooling.refit import (
    create_start,
    resolve_options,
    select_reference,
)
from longclust.analysis.pooling.result import PooledResult
from longclust.analysis.resample import run_replicates
from longclust.clustering.api import DEFAULT_K, FitRequest, cluster, validate_arguments
from longclust.clustering.complete_cases import list_covariates
from longclust.clustering.pipeline import fit_result
from longclust.data.imputations import validate_imputations
from longclust.errors import ConvergenceWarning, InputError, format_list
from longclust.messages import format_option
from longclust.results.result import Result
from longclust.search.history import SearchHistory

# Worker processes save time above this many cells in all fits, and below this many in one copy.
MIN_PARALLEL_CELLS, MAX_PARALLEL_CELLS = 50_000, 5_000_000


def cluster_imputations(
    data_sets: Iterable[Any],
    k: int | Iterable[int] | Mapping[str, int] = DEFAULT_K,
    *,
    progress: bool = True,
    **cluster_options: Any,
) -> PooledResult:
    """Cluster each imputed copy of a study, match the clusters, and pool by Rubin's rules.

    The first copy is searched as `cluster` would. Each other copy continues from its fits at every
    k, and recommends its own k. The most frequent k is then fitted to all copies with one model.

    Parameters
    ----------
    data_sets : list of trajectories
        From 2 to 200 copies with the same subjects, as from ``read(path, imputation=...)``.
    k : int, range or dict
        As in `cluster`.
    progress : bool
        Show a bar in a terminal when the work is slow.
    **cluster_options
        Any other arguments of `cluster`.

    Returns
    -------
    PooledResult

    Examples
    --------
    >>> import longclust as lc
    >>> import numpy as np
    >>> data = lc.datasets.load("trial", "pain")[:100]
    >>> ages = np.random.default_rng(0).normal(50, 10, (3, len(data)))
    >>> ages[:, 20:] = ages[0, 20:]  # the first 20 are imputed
    >>> copies = [data.assign_coords(age=("subject", row)) for row in ages]
    >>> model = dict(family="normal", means="polynomial", correlation="independence", n_init=2)
    >>> pooled = lc.cluster_imputations(copies, 2, predictors="age", **model)
    >>> pooled.parameters.query("part == 'membership'")["term"].tolist()
    ['intercept', 'age']
    """
    copies = validate_imputations(data_sets)
    first_number, *other_numbers = copies
    requests = _validate_requests(copies, k, cluster_options)
    first_data, first_history = requests[first_number].data, SearchHistory(recorded={})
    with limit_blas_threads():
        first = fit_result(*requests[first_number], progress, first_history)
    is_small = first_data.chunks is None and first_data.size <= MAX_PARALLEL_CELLS
    cell_count = first_data.size * len(copies) * len(first.models)
    fit_copies = partial(_fit_copies, is_small and cell_count >= MIN_PARALLEL_CELLS, progress)

    searches = {first_number: first}
    if len(first.models) > 1:
        history = SearchHistory(earlier=dict(first_history.recorded or {}))
        searches |= fit_copies(
            {i: requests[i] for i in other_numbers}, "Choosing k", history=history
        )
    reference = select_reference(list(searches.values()))
    options = resolve_options(reference)
    requests = {i: x._replace(ks=[reference.k], options=options) for i, x in requests.items()}
    refits = fit_copies(requests, "Fitting imputations", reference=create_start(reference))

    names = reference.models[reference.k].layout.encoder.coordinate_names
    notes = describe_imputed_values(list(copies.values()), names)
    notes += describe_searches(searches, refits)
    if split_k := reference.k == 1 and reference.descriptive_k:
        notes.append(f"To pool the descriptive split, pass {format_option('k', split_k)}.")
    if unconverged := [number for number, result in refits.items() if not result.converged]:
        notes.append(f"The fit did not converge in imputation(s) {format_list(unconverged)}.")
        warnings.warn(notes[-1], ConvergenceWarning, stacklevel=2)
    results = (
        merge_refit(searches[i], refit)
        if i in searches and refit.k in searches[i].models
        else refit
        for i, refit in refits.items()
    )
    return PooledResult(tuple(results), tuple(copies), tuple(notes))


def _validate_requests(
    copies: Mapping[int, xr.DataArray], k: Any, cluster_options: dict[str, Any]
) -> dict[int, FitRequest]:
    """By imputation, the validated arguments of `cluster`. All have one seed."""
    (first_number, first_data), *others = copies.items()
    bound = signature(cluster).bind(first_data, k, **cluster_options)
    bound.apply_defaults()
    first = validate_arguments(bound.arguments)
    requests = {first_number: first}
    resolved: dict[str, Any] = {"random_state": first.options.random_state}
    if not isinstance(k, Mapping):  # an iterator can be read only once
        resolved["k"] = first.ks
    for number, data in others:
        with _name_imputation(number):
            requests[number] = validate_arguments(bound.arguments | resolved | {"data": data})
            _check_levels(requests[number], first)
    return requests


def _check_levels(request: FitRequest, first: FitRequest) -> None:
    """Raise if a covariate's categories differ, which would give the copies other parameters."""
    by_role, expected_by_role = (list_covariates(x.data, x.options) for x in (request, first))
    for role, covariates in by_role.items():
        for covariate, expected in zip(covariates, expected_by_role[role], strict=True):
            if covariate != expected:
                raise InputError(
                    f"{covariate.name} has the categories {list(covariate.levels)}, but "
                    f"{list(expected.levels)} in the first copy. Combine the rare ones."
                )


def _fit_copies(
    is_parallel: bool, progress: bool, requests: Mapping[int, FitRequest], title: str, **start: Any
) -> dict[int, Result]:
    tasks = [(number, request, start) for number, request in requests.items()]
    results = run_replicates(_fit_copy, tasks, is_parallel, title, progress)
    return dict(zip(requests, results, strict=True))


def _fit_copy(number: int, request: FitRequest, start: dict[str, Any]) -> Result:
    """Convergence is checked afterwards, since a worker process cannot warn."""
    ignore_warning = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
    with _name_imputation(number), ignore_warning, limit_blas_threads():
        return fit_result(*request, **start)


@contextmanager
def _name_imputation(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In imputation {number}: {error}") from None
