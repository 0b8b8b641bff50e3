"""Pairwise distances between subjects."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from longclust._kernels.lloyd import compute_centre_distances
from longclust._kernels.runtime import Floats, parallel_map
from longclust.correlation.estimate import estimate_correlation
from longclust.correlation.fit import CorrelationFit
from longclust.data.array import require_common_times, validate_trajectories
from longclust.data.blocks import Block
from longclust.data.chunks import Chunk, ChunkedData
from longclust.data.layout import compute_moments, fit_scaling_layout
from longclust.data.matching import match_to_schema, reindex_to_grid
from longclust.errors import InputError, check_choice
from longclust.messages import select_wording
from longclust.models.clusters import DistanceMetric
from longclust.models.gaussian.means import Means
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.optimization.lloyd import build_points, resolve_minkowski_power

MAX_SUBJECTS = 20_000  # the distance matrix then takes 3.2 GB
ROWS_PER_TASK = 64


def distances(
    data: Any,
    *,
    correlation: str | CorrelationFit | None = None,
    metric: str = "euclidean",
    power: float | None = None,
    combine: str = "cells",
    standardize: bool = False,
) -> xr.DataArray:
    """Compute the distance between each pair of subjects, over the cells observed in both.

    The sum over those cells is scaled up to all cells (the Gower adjustment). A pair with no
    cell in common gets NaN.

    Parameters
    ----------
    correlation : str or CorrelationFit, optional
        Gives the Mahalanobis distance under this fit, or this structure fitted to the data.
    metric : {"euclidean", "manhattan", "minkowski"}
        "minkowski" needs ``power``.
    combine : {"cells", "variables", "times"}
        With several variables, adjust for gaps once over all cells, as kml3d does; or take a
        distance per variable and combine them; or one per time. They agree if there are no gaps.
    standardize : bool
        First give each variable unit variance.

    Returns
    -------
    DataArray
        By (subject, other).

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.datasets.load("trial", "pain")
    >>> lc.distances(data[:5]).shape
    (5, 5)
    """
    check_choice("metric", metric, ("euclidean", "manhattan", "minkowski"))
    check_choice("combine", combine, ("cells", "variables", "times"))
    power = resolve_minkowski_power(metric, power)
    trajectories = validate_trajectories(data)
    require_common_times(trajectories, "A distance between subjects")
    if len(trajectories) > MAX_SUBJECTS:
        raise InputError(
            f"A distance matrix is limited to {MAX_SUBJECTS:,} subjects; "
            f"got {len(trajectories):,}. Take a sample."
        )
    trajectories = trajectories.compute()
    if correlation is None:
        chunks = ChunkedData.from_trajectories(trajectories)
        layout = fit_scaling_layout(chunks, compute_moments(chunks), standardize)
        cells = layout.standardize_values(trajectories.values)
        cell_groups = {
            "cells": cells[None],
            "variables": cells.swapaxes(0, 1),
            "times": cells.transpose(2, 0, 1),
        }
        matrix = _compute_gower_distances(cell_groups[combine], power)
    elif (metric, combine) != ("euclidean", "cells"):
        raise InputError(
            "correlation= requires metric='euclidean' and combine='cells'; "
            f"got metric={metric!r} and combine={combine!r}."
        )
    else:
        fit = correlation
        if not isinstance(fit, CorrelationFit):
            fit = estimate_correlation(trajectories, fit)
        _require_common_grid(fit.model)
        values = reindex_to_grid(match_to_schema(data, fit.schema), fit.schema).compute()
        chunk = ChunkedData.from_trajectories(values).all_subjects
        matrix = compute_pairwise_distances(fit.model, Block.from_chunk(fit.model.layout, chunk))
    ids = trajectories["subject"].values
    return xr.DataArray(matrix, [("subject", ids), ("other", ids)], name="distance")


def _require_common_grid(metric: DistanceMetric) -> None:
    if metric.layout.has_irregular_times:
        remedy = select_wording(python="align_visits", command_line="--align")
        raise InputError(f"Distances between subjects need common visit times: use {remedy}.")


def compute_pairwise_distances(metric: DistanceMetric, block: Block) -> Floats:
    """Return the matrix of distances between the subjects of `block` under `metric`."""
    _require_common_grid(metric)
    if not isinstance(metric, NormalOutcome):
        return _compute_gower_distances(block.standardized_values[None], 2.0)
    if not block.has_gaps:
        return _compute_gower_distances(metric.whiten_values(block.standardized_values)[None], 2.0)
    # Treat the difference of two subjects as one subject with mean 0 and the missing cells of both.
    zero_means = Means.create_zero(metric.means.basis, len(metric.layout.modelled_indices))
    covariance = replace(metric.covariance, noise_floor=None)
    zero_mean_model = NormalOutcome(metric.layout, zero_means, covariance, np.ones(1))
    layout, values, n = block.layout, block.chunk.values, len(block)

    def compute_upper_row(i: int) -> Floats:
        differences = values[i:] - values[i] + layout.centre
        pairs = Block.from_chunk(layout, Chunk(0, differences, differences))
        n_shared = np.where(pairs.free_cell_counts > 0, pairs.free_cell_counts, np.nan)
        sq_distances = zero_mean_model.compute_squared_distances(pairs)[0]
        return np.sqrt(sq_distances * layout.n_free_cells / n_shared)

    matrix = np.empty((n, n))
    for i, row in enumerate(parallel_map(compute_upper_row, range(n))):
        matrix[i, i:] = matrix[i:, i] = row
    return matrix


def _compute_gower_distances(cell_groups: Floats, power: float) -> Floats:
    """Gower-adjust within each group of the (group, subject, ...) cells, then across groups."""
    tables = [np.ascontiguousarray(group.reshape(len(group), -1)) for group in cell_groups]
    groups = [(build_points(table, power=power), table) for table in tables]
    n = len(tables[0])
    matrix = np.empty((n, n))

    def fill_distance_rows(start: int) -> None:
        rows = slice(start, start + ROWS_PER_TASK)
        power_sums = np.array([compute_centre_distances(x, table[rows]) for x, table in groups])
        is_defined = np.isfinite(power_sums)
        with np.errstate(invalid="ignore"):
            total = power_sums.sum(axis=0, where=is_defined) * len(groups) / is_defined.sum(axis=0)
        matrix[rows] = total ** (1 / power)

    parallel_map(fill_distance_rows, range(0, n, ROWS_PER_TASK))
    return matrix
