"""Each subject's fitted curve, forecast, residuals and random effects."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats, limit_blas_threads
from longclust.data.array import get_numeric_times, has_irregular_times
from longclust.data.blocks import Block
from longclust.data.chunks import Chunk
from longclust.data.columns import expand_to_visits, get_column
from longclust.data.matching import exclude_subjects
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.models.assignment import SOFT_ASSIGNMENT, FuzzyAssignment
from longclust.models.clusters import MixtureFit
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.outcome import TrajectoryOutcome
from longclust.models.prediction import (
    Prediction,
    RandomEffects,
    Targets,
    compute_quantile_residuals,
)
from longclust.optimization.subsampling import STREAM_KEY
from longclust.progress import show_progress
from longclust.results.assignment import encode_trajectories
from longclust.results.base import BaseResult
from longclust.results.times import resolve_times

DIMS = ("subject", "time", "variable")
MAX_PREDICTIONS = 100_000_000  # subjects x times x variables
MAX_BATCH_CELLS = 1_000_000  # clusters x predictions held at once
TARGET_PREFIX = "target_"  # of the roles under which a chunk's columns hold its targets


class ClassifiedBlock(NamedTuple):
    outcome: TrajectoryOutcome
    block: Block
    memberships: Floats  # (cluster, subject); NaN for an unassigned subject


def get_subject_model(result: BaseResult) -> tuple[MixtureFit, TrajectoryOutcome]:
    """The fit shown, and the outcome that describes a member of its clusters."""
    fit = result.models[result.k]
    if not isinstance(fit, MixtureFit):
        raise InputError(
            "Plain K-means has no model of a subject's values. Pass "
            f"{format_option('correlation', 'auto')} and {format_option('criterion', 'auto')}."
        )
    return fit, fit.mixture.trajectory if fit.is_soft else fit.metric


def compute_priors(fit: MixtureFit, block: Block) -> Floats:
    """The clusters' probabilities before any value is seen, by (cluster, subject or 1)."""
    if fit.is_soft:
        return np.exp(fit.mixture.mixing.compute_log_priors(block))
    return fit.sizes[:, None] / fit.sizes.sum()


@show_progress("Predicting", typical_steps=20)
def predict_trajectories(result: BaseResult, data: xr.DataArray, times: Any) -> xr.Dataset:
    """See `Result.predict_trajectories`."""
    layout = get_subject_model(result)[1].layout
    if result.options.profile or layout.null_space.size:
        raise InputError(
            "The model is of profiles, or of values with a fixed sum, so it does not predict a "
            f"measurement. Fit the values as measured, without {format_option('profile')}."
        )
    coords, x = _get_visit_coords(data), np.atleast_2d(get_numeric_times(data))
    if times is not None:
        index, x = resolve_times(result, times)
        coords, x = {dim: coords[dim] for dim in DIMS} | {"time": index}, x[None]
    if (count := len(data) * x.shape[1] * data.shape[2]) > MAX_PREDICTIONS:
        raise InputError(
            f"That is {count:,} predictions, and the limit is {MAX_PREDICTIONS:,}. Give fewer "
            "times or subjects."
        )
    parts: list[Floats] = []
    batch_size = max(MAX_BATCH_CELLS // (result.k * x.shape[1] * data.shape[2]), 1)
    for start in range(0, len(data), batch_size):
        rows = slice(start, start + batch_size)
        batch, batch_x = data[rows], x[rows] if len(x) > 1 else x
        columns = _encode_targets(result, batch, batch_x)
        parts += _map_blocks(result, batch, partial(_predict_block, batch_x), columns)
    arrays = np.concatenate(parts, axis=1)
    return xr.Dataset(_label_arrays(("mean", "low", "high"), arrays), coords)


@show_progress("Predicting", typical_steps=20)
def compute_residuals(result: BaseResult, data: xr.DataArray) -> xr.Dataset:
    """See `Result.residuals`."""
    x, fit = np.atleast_2d(get_numeric_times(data)), get_subject_model(result)[0]
    task = partial(_compute_block_residuals, fit, x, result.options.random_state)
    arrays = np.concatenate(_map_blocks(result, data, task), axis=1)
    names = "marginal", "conditional", "quantile"
    return xr.Dataset(_label_arrays(names, arrays), _get_visit_coords(data))


@show_progress("Predicting", typical_steps=20)
def estimate_random_effects(result: BaseResult, data: xr.DataArray) -> pd.DataFrame:
    """See `Result.random_effects`."""
    parts, variables = _map_blocks(result, data, _estimate_block_effects), list(result.families)
    names = [f"{variables[v]}_{x}" if len(variables) > 1 else x for v, x in parts[0].terms]
    index = data.get_index("subject").rename(result.dataset.attrs["subject_name"])
    return pd.DataFrame(np.concatenate([part.values for part in parts]), index, names)


def _map_blocks[T](
    result: BaseResult,
    data: xr.DataArray,
    function: Callable[[ClassifiedBlock], T],
    columns: Mapping[str, Floats] = {},
) -> list[T]:
    fit, outcome = get_subject_model(result)
    if isinstance(outcome, GLMMOutcome):
        data = exclude_subjects(data, outcome.find_unsupported(data))
    encoder, detector = fit.layout.encoder, fit.layout.wild_cell_detector
    chunks = encode_trajectories(data, result.options, encoder, detector, new=True)
    subjects = chunks.all_subjects._replace(columns={**chunks.all_subjects.columns, **columns})
    with limit_blas_threads():
        task = partial(_apply_to_chunk, fit, outcome, function)
        return replace(chunks, all_subjects=subjects).map_chunks(task)


def _apply_to_chunk[T](
    fit: MixtureFit,
    outcome: TrajectoryOutcome,
    function: Callable[[ClassifiedBlock], T],
    chunk: Chunk,
) -> T:
    block = Block.from_chunk(fit.layout, chunk)
    assignment = fit.assignment if isinstance(fit.assignment, FuzzyAssignment) else SOFT_ASSIGNMENT
    memberships = fit.mixture.e_step(block, assignment).memberships.responsibilities
    memberships[:, chunk.find_empty_subjects()] = np.nan
    return function(ClassifiedBlock(outcome, block, memberships))


def _encode_targets(result: BaseResult, data: xr.DataArray, x: Floats) -> dict[str, Floats]:
    """The covariates and exposures at the times `x`: each subject's latest known values."""
    encoder = result.models[result.k].layout.encoder
    designs = {role: x for role, x in encoder.designs.items() if x.is_time_varying}
    names = [name for design in designs.values() for name in design.coordinate_names]
    names += [encoder.exposure] if encoder.exposure else []
    if not (names or designs):
        return {}
    x = np.broadcast_to(x, (len(data), x.shape[1]))
    visit_times = np.atleast_2d(get_numeric_times(data))
    visits = np.column_stack([(visit_times <= column[:, None]).sum(axis=1) for column in x.T])
    coords = {name: _carry_forward(data, name, np.maximum(visits - 1, 0)) for name in names}
    is_known = np.logical_and.reduce([~np.isnan(x), *map(pd.notna, coords.values())])
    labelled = {name: (DIMS[:2], values) for name, values in (coords | {"observed_at": x}).items()}
    targets = xr.DataArray(x, labelled | {"subject": data.get_index("subject")}, DIMS[:2])
    columns = {role: design.build_matrix(targets, is_known) for role, design in designs.items()}
    if encoder.exposure:
        columns["exposure"] = np.where(is_known, coords[encoder.exposure], 1).astype(float)
    return {TARGET_PREFIX + role: values for role, values in columns.items()}


def _carry_forward(data: xr.DataArray, name: str, visits: np.ndarray) -> np.ndarray:
    """The column's last known value at or before each of `visits`, or else its first."""
    column = get_column(data, name, allow_time_varying=True)
    values = np.broadcast_to(expand_to_visits(column.values, column.dims), data.shape[:2])
    is_known = pd.notna(values)
    sources = np.where(is_known, np.arange(data.shape[1]), is_known.argmax(axis=1)[:, None])
    sources = np.take_along_axis(np.maximum.accumulate(sources, axis=1), visits, axis=1)
    return np.take_along_axis(values, sources, axis=1)


def _take_block_times(x: Floats, block: Block) -> Floats:
    start = block.chunk.start_index
    return x[start : start + len(block)] if len(x) > 1 else x


def _predict_block(x: Floats, classified: ClassifiedBlock) -> Floats:
    """The mean and the two limits, each by (subject, time, variable)."""
    outcome, block, memberships = classified
    layout, times = outcome.layout, _take_block_times(x, block)
    columns = {
        role.removeprefix(TARGET_PREFIX): values
        for role, values in block.chunk.columns.items()
        if role.startswith(TARGET_PREFIX)
    }
    prediction = outcome.condition_on(block).predict_cells(Targets(times, columns))
    weights = prediction.compute_weights(memberships)
    arrays = np.full((3, len(block), times.shape[1], len(layout.centre)), np.nan)
    for v, cells in prediction.cells.items():
        arrays[0, ..., v] = cells.compute_mean(weights)
        arrays[1:, ..., v] = cells.compute_quantiles(weights, [0.025, 0.975])
    if not isinstance(outcome, GLMMOutcome):
        arrays = layout.insert_constants(arrays, times[0])
    is_undefined = np.isnan(times) | np.isnan(memberships[0, :, None])
    return np.where(is_undefined[..., None], np.nan, arrays)


def _compute_block_residuals(
    fit: MixtureFit, x: Floats, seed: int, classified: ClassifiedBlock
) -> Floats:
    outcome, block, memberships = classified
    chunk, conditioner = block.chunk, outcome.condition_on(block)
    targets = Targets(_take_block_times(x, block), chunk.columns)
    unobserved = replace(block, chunk=chunk._replace(values=np.full_like(chunk.values, np.nan)))

    def compute_means(prediction: Prediction) -> Floats:
        weights = prediction.compute_weights(memberships)
        return np.stack([cells.compute_mean(weights) for cells in prediction.cells.values()], -1)

    sequential = conditioner.predict_sequentially()
    rng, variables = (
        np.random.default_rng([seed, STREAM_KEY, 1 + chunk.start_index]),
        list(sequential.cells),
    )
    quantiles = compute_quantile_residuals(sequential, compute_priors(fit, block), rng)
    values = chunk.values[..., variables]
    arrays = np.full((3, *chunk.values.shape), np.nan)
    arrays[..., variables] = [
        values - compute_means(outcome.condition_on(unobserved).predict_cells(targets)),
        values - compute_means(conditioner.predict_cells(targets)),
        quantiles,
    ]
    return np.where(np.isnan(memberships[0, :, None, None]), np.nan, arrays)


def _estimate_block_effects(classified: ClassifiedBlock) -> RandomEffects:
    """The values are by (subject, effect): averaged over the clusters."""
    outcome, block, memberships = classified
    terms, values = outcome.condition_on(block).estimate_random_effects()
    return RandomEffects(terms, np.einsum("js,jse->se", memberships, values))


def _get_visit_coords(data: xr.DataArray) -> dict[str, Any]:
    names = (*DIMS, "observed_at") if has_irregular_times(data) else DIMS
    return {name: data[name].variable for name in names}


def _label_arrays(names: tuple[str, ...], arrays: Floats) -> dict[str, Any]:
    return {name: (DIMS, array) for name, array in zip(names, arrays, strict=True)}
