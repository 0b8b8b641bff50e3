"""Estimating the within-subject covariance, and comparing structures."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.gaussian.structures import STRUCTURES
from longclust._kernels.posterior import normalize_log_densities
from longclust._kernels.runtime import Floats
from longclust.correlation.fit import CorrelationFit, build_time_index
from longclust.data.array import as_trajectories, require_common_times, validate_trajectories
from longclust.data.blocks import Block, Study
from longclust.data.chunks import ChunkedData
from longclust.data.labels import match_partition
from longclust.data.layout import compute_moments, fit_constrained_layout
from longclust.data.matching import get_grid_indices, match_to_schema, reindex_to_grid
from longclust.data.schema import Schema
from longclust.errors import InputError
from longclust.models.covariance import (
    UNSTRUCTURED,
    CovarianceStructure,
    get_unsupported_reason,
    list_candidate_structures,
)
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.optimization.em import EMOptimizer, run_em
from longclust.optimization.known_groups import MAX_ITERATIONS, KnownGroupsOptimizer
from longclust.optimization.structures import (
    fit_best_covariance,
    fit_group_means,
    get_gaussian,
    select_structures,
)
from longclust.progress import show_progress


@show_progress("Fitting")
def estimate_correlation(
    data: Any, structure: str = "auto", *, groups: Any = None, variance: str | None = None
) -> CorrelationFit:
    """Fit the covariance of a subject's visits by maximum likelihood, from the observed cells.

    Parameters
    ----------
    data : trajectories
        Anything that `as_trajectories` takes.
    structure : str
        "independence", "exchangeable", "ar1", "car1", "exponential", "arma11", "toeplitz",
        "intercept_serial", "matern", "growth", "quadratic_growth", "factor", "antedependence" or
        "unstructured". "auto" takes the lowest BIC among those with few parameters.
    groups : str, Series or array-like, optional
        Each group gets its own mean curve. A coordinate's name, a Series indexed by subject, or
        one label per subject. Subjects labelled -1 or NaN are left out.
    variance : {"constant", "trend", "by_time"}, optional
        The default is "constant"; "by_time" for "unstructured"; and for "auto", the better of
        "constant" and "trend".

    Returns
    -------
    CorrelationFit

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.datasets.load("trial", "pain")
    >>> list(lc.estimate_correlation(data, "car1", groups="true_group").parameters)
    ['phi']
    """
    data, study, k = build_grouped_study(data, groups)
    structures = list_candidate_structures(study.layout, structure, variance)
    return build_correlation_fit(fit_best_covariance(study, structures, k), data)


@show_progress("Fitting")
def compare_correlations(data: Any, *, groups: Any = None) -> pd.DataFrame:
    """Fit every structure that the data allow, and rank them by BIC, best first.

    Parameters
    ----------
    data : trajectories
    groups : str, Series or array-like, optional
        As in `estimate_correlation`.

    Returns
    -------
    DataFrame
        A row for each structure and variance model; ``behind`` is its BIC minus the lowest.

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.datasets.load("trial", "pain")
    >>> float(lc.compare_correlations(data, groups="true_group")["behind"][0])
    0.0
    """
    data, study, k = build_grouped_study(data, groups)
    structures = [
        CovarianceStructure(name, variance)
        for name in STRUCTURES
        for variance in ("constant", "trend")
        if name != UNSTRUCTURED.name
    ]
    initial_fit = fit_group_means(study, k)
    mixtures = [
        select_structures(initial_fit, [structure])[0]
        for structure in [*structures, UNSTRUCTURED]
        if not get_unsupported_reason(study.layout, structure)
    ]
    optimizers: list[EMOptimizer] = [KnownGroupsOptimizer(x, study, tol=1e-8) for x in mixtures]
    fits = [
        build_correlation_fit(optimizer, data) for optimizer in run_em(optimizers, MAX_ITERATIONS)
    ]
    columns = ["structure", "variance", "n_parameters", "log_likelihood", "aic", "bic"]
    rows = [[getattr(fit, name) for name in columns] for fit in fits]
    table = pd.DataFrame(rows, columns=columns)
    table["behind"] = (table["bic"] - table["bic"].min()).round(4)
    return table.iloc[np.argsort(table["behind"], kind="stable")].reset_index(drop=True)


def impute_conditional_means(data: Any, fit: CorrelationFit) -> Floats:
    """Replace each missing value by its expectation given the subject's observed cells."""
    layout = fit.model.layout
    require_common_times(as_trajectories(data), "Conditional imputation")
    data = match_to_schema(data, fit.schema)
    study = Study(layout, ChunkedData.from_trajectories(reindex_to_grid(data, fit.schema)))
    cells = np.concatenate(study.map_blocks(partial(_impute_block, fit.model)))
    imputed = layout.unstandardize_curves(cells)[:, get_grid_indices(data, layout)]
    return np.where(np.isnan(data.values), imputed, data.values)


def build_grouped_study(values: Any, groups: Any) -> tuple[xr.DataArray, Study, int]:
    """Return the validated data, its `Study` labelled by `groups`, and the number of groups."""
    if groups is None:
        data, codes, k = validate_trajectories(values), None, 1
    else:
        data, codes = match_partition(values, groups)
        k = int(codes.max()) + 1
    chunks = ChunkedData.from_trajectories(data, groups=codes)
    if k >= len(data):
        raise InputError(
            f"A covariance needs more subjects than groups; got n={len(data)} in {k} group(s)."
        )
    return data, Study(fit_constrained_layout(chunks, compute_moments(chunks)), chunks), k


def build_correlation_fit(optimizer: EMOptimizer, data: xr.DataArray) -> CorrelationFit:
    model, n_cells = get_gaussian(optimizer), optimizer.statistics.outcomes[0].n_cells
    schema = Schema.from_data(data, model.layout, build_time_index(model.layout.times, data))
    log_likelihood = optimizer.statistics.log_likelihood
    return CorrelationFit(model, schema, log_likelihood, model.n_parameters, n_cells)


def _impute_block(model: NormalOutcome, block: Block) -> Floats:
    evaluation = model.evaluate_densities(block)
    responsibilities, _ = normalize_log_densities(evaluation.log_densities)
    return model.impute_cells(block, evaluation, responsibilities)
