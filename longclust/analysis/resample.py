"""Bootstrap resamples, with the model reduced to the parameters that each can identify.

A resample can lack a rare category, cause or outcome level. That is no evidence against the
clusters, so the parameters that depend on it are removed and the rest is fitted.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Floats, Ints, get_thread_count
from longclust.analysis.estimates import SamplingDesign
from longclust.analysis.refit import get_cluster_indices
from longclust.data.array import get_numeric_times
from longclust.data.design import Design, find_observed_visits
from longclust.data.encoding import ColumnEncoder
from longclust.data.events import read_follow_up
from longclust.models.clusters import ClusterModel, MixtureFit
from longclust.models.glmm.families import Family, NormalFamily
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.progress import show_progress
from longclust.results.result import Result
from longclust.search.options import Options
from longclust.search.validators import validate_integer

MIN_VARIANCE = 1e-9  # of a combination of covariates, relative to its variance in the whole study


def create_seed_sequence(random_state: int | None) -> np.random.SeedSequence:
    if random_state is not None:
        validate_integer("random_state", random_state, 0, 2**63)
    return np.random.SeedSequence(random_state)


def run_replicates(
    function: Callable, tasks: list[tuple], is_parallel: bool, title: str, is_shown: bool
) -> Iterator[Any]:
    """Yield `function(*task)` for each task, in order, from worker processes if `is_parallel`.

    Small fits hold the GIL, so threads do not help. A large fit uses all cores by itself.
    """
    from joblib import Parallel, delayed

    pool = Parallel(
        get_thread_count() if is_parallel else 1, return_as="generator", max_nbytes=None
    )
    with show_progress(title, is_shown) as bar:
        bar.start_stage(0, 1 / max(len(tasks), 1))
        for count, output in enumerate(pool(delayed(function)(*task) for task in tasks), 1):
            bar.start_stage(count / len(tasks), min((count + 1) / len(tasks), 1))
            yield output


def draw_resample(
    result: Result, options: Options, seed: np.random.SeedSequence
) -> tuple[xr.DataArray, xr.DataArray, Options]:
    """A resample, all subjects' data and the options, recoded so that the model is identified."""
    assert result.data is not None
    # The values have been checked for missing-value codes, and resampling cannot create one.
    data, model = result.data.assign_attrs(keep_codes=1), result.models[result.k]
    rows, units = _draw_rows(data, np.flatnonzero(get_cluster_indices(result) >= 0), options, seed)
    if _get_families(model):
        data, options = _drop_absent_causes(data, options, model.layout.encoder, rows)
        data, options = _drop_constant_variables(data, fix_bounds(result, options), rows)
        data, options = _drop_unidentified_effects(data, options, model.layout.encoder, rows)
    sample = data.isel(subject=rows).assign_coords(subject=np.arange(len(rows)))
    if options.sampling_unit:
        sample = sample.assign_coords(resampled_unit=("subject", units))
        options = replace(options, sampling_unit="resampled_unit")
    return sample, data, options


def _draw_rows(
    data: xr.DataArray, population: Ints, options: Options, seed: np.random.SeedSequence
) -> tuple[Ints, Ints]:
    """Row indices drawn from `population` by whole sampling units, and each row's unit index.

    A unit that is drawn twice counts as two units.
    """
    units = SamplingDesign.from_data(data, options).units
    units = np.unique(population if units is None else units[population], return_inverse=True)[1]
    unit_count = units.max() + 1
    sampled_units = np.random.default_rng(seed).choice(unit_count, unit_count)
    copy_counts = np.bincount(sampled_units, minlength=unit_count)[units]
    rows = np.repeat(population, copy_counts)
    copy_indices = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return rows, np.repeat(units, copy_counts) + unit_count * copy_indices


def fix_bounds(result: Result, options: Options) -> Options:
    """The options with the fitted limits of each variable whose family is named "censored".

    Otherwise the limits would be inferred again, from a sample that may have few values at them.
    """
    if not (families := _get_families(result.models[result.k])):
        return options
    bounds = {name: options.get_value("bounds", name) for name in map(str, result.families)}
    for name, family in zip(list(bounds), families, strict=True):
        if isinstance(family, NormalFamily) and options.get_value("family", name) == "censored":
            bounds[name] = (family.floor, family.ceiling)
    pairs = tuple((name, limits) for name, limits in bounds.items() if limits)
    return replace(options, bounds=pairs or None)


def mask_unfitted_values(data: xr.DataArray, model: ClusterModel) -> xr.DataArray:
    """`data` with NaN for values outside the support of `model`, such as an unfitted level."""
    if not (families := _get_families(model)):
        return data
    masks = [family.find_unsupported(data.data[..., v])[0] for v, family in enumerate(families)]
    return data.copy(data=np.where(np.stack(masks, axis=-1), np.nan, data.data))


def _get_families(model: ClusterModel) -> Sequence[Family]:
    """Each variable's family in a mixed model. Any other model has none."""
    if isinstance(model, MixtureFit) and isinstance(model.mixture.trajectory, GLMMOutcome):
        return model.mixture.trajectory.spec.families
    return ()


def _drop_absent_causes(
    data: xr.DataArray, options: Options, encoder: ColumnEncoder, rows: Ints
) -> tuple[xr.DataArray, Options]:
    """Renumber the causes that occur in `rows`. An event of any other cause counts as censoring."""
    if (event := options.event) is None:
        return data, options
    # The study has passed the check for visits after events, which depends on their frequency.
    event = replace(event, terminal=False)
    status = read_follow_up(data, event, encoder.causes).status
    levels = np.union1d(0, status[rows])
    codes = np.where(np.isin(status, levels), np.searchsorted(levels, status), 0)
    event = replace(event, status="resampled_status", censored=0)
    return data.assign_coords({event.status: ("subject", codes)}), replace(options, event=event)


def _drop_constant_variables(
    data: xr.DataArray, options: Options, rows: Ints
) -> tuple[xr.DataArray, Options]:
    sample, dims = data[rows], ("subject", "time")
    is_varying = (sample.max(dims) > sample.min(dims)).values
    if is_varying.all() or not is_varying.any():
        return data, options
    data = data.isel(variable=is_varying)
    names = [str(name) for name in data["variable"].values]
    bounds = tuple(
        (name, limits) for name in names if (limits := options.get_value("bounds", name))
    )
    family = tuple((name, options.get_value("family", name)) for name in names)
    return data, replace(options, family=family, bounds=bounds or None)


def _drop_unidentified_effects(
    data: xr.DataArray, options: Options, encoder: ColumnEncoder, rows: Ints
) -> tuple[xr.DataArray, Options]:
    """Replace each rank-deficient design by numeric columns that span its identified part.

    A subject whose category is not in `rows` then gets the average effect of the other categories.
    """
    for role, design in encoder.designs.items():
        columns = design.build_matrix(data)
        basis = _find_identified_basis(design, data[rows], columns[rows], options.min_degree)
        if basis.shape[1] == len(design):
            continue
        dims = ("subject", "time") if design.is_time_varying else ("subject",)
        coords = {f"{role}_component_{j}": (dims, columns @ x) for j, x in enumerate(basis.T)}
        data = data.assign_coords(coords)
        if role == "event_adjust" and options.event:
            options = replace(options, event=replace(options.event, adjust=tuple(coords)))
        else:
            options = replace(options, **{role: tuple(coords)})  # type: ignore[arg-type]
    return data, options


def _find_identified_basis(
    design: Design, sample: xr.DataArray, columns: Floats, degree: int
) -> Floats:
    """The combinations, of shape (column, direction), that are not collinear with the means."""
    powers = np.ones((len(sample), 1))
    if design.is_time_varying:
        is_observed = find_observed_visits(sample)
        times = np.broadcast_to(get_numeric_times(sample), is_observed.shape)[is_observed]
        powers = np.vander((times - times.mean()) / (np.ptp(times) or 1), degree + 1)
        columns = columns[is_observed]
    residuals = columns - powers @ np.linalg.lstsq(powers, columns)[0]
    variances, directions = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    return directions[:, variances > MIN_VARIANCE]
