"""The Mahalanobis transform: Euclidean distances after it are Mahalanobis distances before it."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import solve_triangular

from longclust._kernels.runtime import Floats, Ints
from longclust.correlation.fit import CorrelationFit
from longclust.data.array import get_numeric_times
from longclust.data.labels import attach_labels
from longclust.data.matching import get_grid_indices, match_to_schema
from longclust.errors import InputError

MAX_BATCH_ENTRIES = 2_000_000  # total size of the matrices factorized at once


def mahalanobis_transform(data: Any, fit: CorrelationFit) -> xr.DataArray:
    """Multiply each subject's cells by the inverse Cholesky factor of the fitted covariance.

    A subject with gaps is transformed by the factor of its own observed cells, and keeps its gaps.
    A Dask array stays lazy.

    Parameters
    ----------
    data : trajectories
    fit : CorrelationFit

    Returns
    -------
    DataArray
        With the labels of `data`.

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.datasets.load("trial", "pain")
    >>> lc.mahalanobis_transform(data, lc.estimate_correlation(data)).shape == data.shape
    True
    """
    return _apply_transform(data, fit, inverse=False)


def inverse_mahalanobis_transform(transformed: Any, fit: CorrelationFit) -> xr.DataArray:
    """Return transformed trajectories, or cluster centres, to the user's units.

    Parameters
    ----------
    transformed : DataArray
    fit : CorrelationFit
        The fit that was passed to `mahalanobis_transform`.

    Returns
    -------
    DataArray

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.datasets.load("trial", "pain")
    >>> fit = lc.estimate_correlation(data)
    >>> restored = lc.inverse_mahalanobis_transform(lc.mahalanobis_transform(data, fit), fit)
    >>> bool(abs(restored - data).max() < 1e-9)
    True
    """
    return _apply_transform(transformed, fit, inverse=True)


def _apply_transform(values: Any, fit: CorrelationFit, inverse: bool) -> xr.DataArray:
    if not isinstance(fit, CorrelationFit):
        raise InputError(
            "fit must be a CorrelationFit, such as estimate_correlation(data) returns; "
            f"got {type(fit).__name__}."
        )
    layout = fit.model.layout
    if isinstance(values, xr.DataArray) and "cluster" in values.dims:
        as_subjects = values.drop_vars("cluster", errors="ignore").rename(cluster="subject")
        transformed = _apply_transform(as_subjects, fit, inverse).rename(subject="cluster")
        return transformed.assign_coords(cluster=values["cluster"].variable)
    data = match_to_schema(values, fit.schema)
    if layout.has_irregular_times:
        values = _transform_irregular(data.values, get_numeric_times(data), fit, inverse)
        return attach_labels(values, data)
    n_variables = len(fit.variables)
    cell_indices = (
        get_grid_indices(data, layout)[:, None] * n_variables + np.arange(n_variables)
    ).ravel()
    covariance = fit.covariance.values[np.ix_(cell_indices, cell_indices)]
    transform = partial(_transform_on_grid, covariance=covariance, inverse=inverse)
    if data.chunks is None:
        return attach_labels(transform(data.values), data)
    lazy_values = data.chunk(time=-1, variable=-1).data
    return attach_labels(lazy_values.map_blocks(transform, dtype=float), data)


def _transform_on_grid(values: Floats, covariance: Floats, inverse: bool) -> Floats:
    rows = values.reshape(len(values), len(covariance))
    factor = np.linalg.cholesky(covariance)
    if not inverse:
        factor = solve_triangular(factor, np.eye(len(factor)), lower=True)
    is_missing = np.isnan(rows)
    out = np.where(is_missing, 0, rows) @ factor.T
    out[is_missing] = np.nan
    # The factor is triangular, so it is exact under dropout, but not with intermittent missingness.
    intermittent_rows = np.flatnonzero((is_missing[:, :-1] & ~is_missing[:, 1:]).any(axis=1))
    for batch in _split_batches(intermittent_rows, len(covariance)):
        out[batch] = _transform_rows(rows[batch], covariance, inverse)
    return out.reshape(values.shape)


def _transform_irregular(
    values: Floats, times: Floats, fit: CorrelationFit, inverse: bool
) -> Floats:
    out = np.full(values.shape, np.nan)
    visit_counts = np.isfinite(times).sum(axis=1)
    for n_visits in np.unique(visit_counts[visit_counts > 0]):
        for batch in _split_batches(
            np.flatnonzero(visit_counts == n_visits), n_visits * values.shape[2]
        ):
            rows = values[batch, :n_visits].reshape(len(batch), -1)
            transformed = _transform_rows(
                rows, fit.compute_covariances(times[batch, :n_visits]), inverse
            )
            out[batch, :n_visits] = transformed.reshape(len(batch), n_visits, -1)
    return out


def _transform_rows(rows: Floats, covariance: Floats, inverse: bool) -> Floats:
    """Transform each row by the Cholesky factor of the covariance of its observed cells."""
    is_observed = ~np.isnan(rows)
    is_pair_observed = is_observed[:, :, None] & is_observed[:, None, :]
    factors = np.linalg.cholesky(np.where(is_pair_observed, covariance, np.eye(rows.shape[1])))
    cells = np.where(is_observed, rows, 0)
    if inverse:
        cells = np.einsum("iab,ib->ia", factors, cells)
    else:
        for j in range(rows.shape[1]):  # forward substitution
            cells[:, j] -= np.einsum("ib,ib->i", factors[:, j, :j], cells[:, :j])
            cells[:, j] /= factors[:, j, j]
    return np.where(is_observed, cells, np.nan)


def _split_batches(indices: Ints, n_cells: int) -> list[Ints]:
    batch_size = max(MAX_BATCH_ENTRIES // n_cells**2, 1)
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]
