"""Finding the subjects and cells that a shared model would disclose.

They are removed from the data and the model is refitted, so that no parameter of any kind of model
can depend on them.

Subjects are counted by Kish's effective sample size, which is their number if weights are equal.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.analysis.estimates import SamplingDesign, compute_effective_size
from longclust.analysis.refit import get_cluster_indices
from longclust.data.array import as_trajectories, get_numeric_times, has_irregular_times
from longclust.data.blocks import Block
from longclust.data.design import Design
from longclust.errors import InputError
from longclust.models.assignment import HardAssignment
from longclust.models.clusters import DistanceMetric, MixtureFit
from longclust.results.assignment import preprocess_trajectories
from longclust.results.result import Result
from longclust.search.options import Options
from longclust.tabular.coordinates import convert_times_to_floats

MIN_SUBJECTS = 3
MAX_INFLUENCE = 0.7  # of two subjects on an effect's variance; two of a category of three have 2/3
NODE_NEIGHBORHOOD = 0.1  # the share of distinct values whose spread limits a node's rounding
# For irregular times, as fractions of the study's duration:
TIME_BIN_WIDTH = 0.1  # subjects are counted in a visit's bin and the two adjacent bins
MAX_EXTRAPOLATION = 0.04  # of a visit beyond the period that MIN_SUBJECTS of its cluster cover


class Suppression(NamedTuple):
    """Masks of the subjects and cells to remove."""

    subjects: Bools
    cells: Bools | None  # (subject, time, variable)


def get_group_table(result: Result) -> Ints:
    """By (cluster, variable): the group whose subjects determine that cluster's mean.

    It is the cluster itself, except in a dual model.
    """
    if result.groups is not None:
        return result.groups.to_numpy(np.int64)
    return np.repeat(np.arange(result.k)[:, None], len(result.families), axis=1)


def count_effective_members(result: Result, groups: Ints) -> Floats:
    """By group, where `groups` gives each cluster's.

    With weights, a heavy subject can also dominate through a partial membership.
    """
    assert result.data is not None
    weights = SamplingDesign.from_data(result.data, result.options).weights
    model, indicators = result.models[result.k], np.eye(groups.max() + 1)[groups]
    is_member = get_cluster_indices(result)[:, None] == range(result.k)
    counts = compute_effective_size(weights[:, None] * is_member @ indicators)
    is_soft = isinstance(model, MixtureFit) and not isinstance(model.assignment, HardAssignment)
    if result.options.weights and is_soft:
        memberships = np.nan_to_num(result.probabilities.values) @ indicators
        counts = np.minimum(counts, compute_effective_size(weights[:, None] * memberships))
    return counts


def find_suppression(result: Result) -> Suppression | None:
    """What must be removed before the selected k can be shared, or None if nothing must."""
    assert result.data is not None
    data = result.data
    labels = get_cluster_indices(result)
    is_screened = None
    if detector := result.models[result.k].layout.wild_cell_detector:
        data = detector.mask_wild_cells(data)
        is_screened = (result.data.notnull() & data.isnull()).values
    data_by_mean = {"means": data}
    if result.options.profile:
        data_by_mean["profile_means"] = preprocess_trajectories(data, result.options)
    is_bounded = [result.families[x] in ("binary", "ordinal") for x in data["variable"].values]
    weights = SamplingDesign.from_data(data, result.options).weights
    subjects = _find_excluded_subjects(result) | _find_outlying_weights(weights, labels >= 0)
    subjects &= labels >= 0
    for name, values in data_by_mean.items():
        squares = _sum_squared_residuals(values, labels, result.by_cluster(name))
        for column in squares.T[~np.array(is_bounded)]:
            subjects |= _find_dominant_subjects(column) | _find_dominant_subjects(column * weights)
    labels = np.where(subjects, -1, labels)
    groups = np.where(labels[:, None] < 0, -1, get_group_table(result)[labels])
    sparse_masks = [_find_sparse_cells(x, groups, weights) for x in data_by_mean.values()]
    if all(mask is None for mask in sparse_masks) and not result.options.is_plain_kmeans:
        subjects |= _find_rare_incomplete_subjects(data, labels, weights)
    masks = [mask for mask in (is_screened, *sparse_masks) if mask is not None]
    cells = np.logical_or.reduce(masks) if masks else None
    if cells is None and not subjects.any():
        return None
    return Suppression(subjects | (labels < 0), cells)


def apply_suppression(data: xr.DataArray, suppression: Suppression) -> xr.DataArray:
    """`data` as if the suppressed values had never been measured."""
    if suppression.cells is not None:
        data = data.where(xr.DataArray(~suppression.cells, dims=data.dims)).assign_attrs(data.attrs)
    is_observed = data.notnull().any("variable").compute()
    if has_irregular_times(data):
        observed_at = data["observed_at"].variable.where(is_observed.variable)
        data = data.assign_coords(observed_at=observed_at)
    is_retained = ~suppression.subjects & is_observed.any("time").values
    data = as_trajectories(data[is_retained], keep_codes=True)
    if has_irregular_times(data):
        data = data[:, : int(data["observed_at"].count("time").max())]
    return data


def round_nodes(nodes: tuple[float, ...], values: Floats) -> tuple[float, ...]:
    """Round to half a unit in the second digit of their range. The ends move outwards.

    Where `values` or nodes are denser, the step is at most half of the distance to the next node,
    and of the distance that holds NODE_NEIGHBORHOOD of the values. So no nodes merge.
    """
    exact, distinct = np.array(nodes), np.unique(values[~np.isnan(values)])
    radii = [np.quantile(np.abs(distinct - node), NODE_NEIGHBORHOOD) for node in nodes]
    gaps = np.diff(exact, prepend=-np.inf, append=np.inf)
    local_exponents = np.floor(np.log10(np.min([radii, gaps[:-1], gaps[1:]], axis=0)))
    steps = 10 ** np.minimum(local_exponents, np.ceil(np.log10(np.ptp(exact)) - 2)) / 2
    multiples = (exact / steps).round(9)
    multiples = np.r_[np.floor(multiples[0]), multiples[1:-1].round(), np.ceil(multiples[-1])]
    low, *interior, high = (float(f"{node:.15g}") for node in multiples * steps)
    return (min(low, nodes[0]), *interior, max(high, nodes[-1]))


def check_effect_disclosure(result: Result) -> None:
    """Raise if one or two subjects determine a covariate's effect, as in a rare category."""
    assert result.data is not None
    labels = get_cluster_indices(result)
    encoder = result.models[result.k].layout.encoder
    for design in encoder.designs.values():
        check_design_disclosure(design, result.data[labels >= 0], result.options)
    for groups in np.unique(get_group_table(result), axis=1).T:
        for group in np.unique(groups):
            members = result.data[(labels >= 0) & (groups[labels] == group)]
            check_design_disclosure(encoder.adjust_by_cluster, members, result.options)


def check_design_disclosure(design: Design, data: xr.DataArray, options: Options) -> None:
    if not len(design):
        return
    is_used = design.find_needed_rows(data)
    subject_indices = np.nonzero(is_used)[0]
    columns = design.build_matrix(data).reshape(*is_used.shape, len(design))[is_used]
    influences = _compute_influences(design, columns, np.ones(len(subject_indices)))
    weights = SamplingDesign.from_data(data, options).weights[subject_indices]
    weighted = _compute_influences(design, columns, weights)
    for j, name in enumerate(design.column_names):
        squares = np.sort(np.bincount(subject_indices, influences[j] ** 2))
        # An effect is the difference of two averages: its positive and its negative part.
        signed_parts = [np.bincount(subject_indices, (s * weighted[j]).clip(0)) for s in (1, -1)]
        effective_size = min(map(compute_effective_size, signed_parts))
        is_dominated = options.weights and effective_size < MIN_SUBJECTS
        if is_dominated or squares[-2:].sum() > MAX_INFLUENCE * squares.sum():
            raise InputError(
                f"The effect of {name} depends on one or two subjects, and would disclose their "
                "values. To share the model, combine rare categories or omit it."
            )


def _compute_influences(design: Design, columns: Floats, weights: Floats) -> Floats:
    """By (effect, row): each row's coefficient in the weighted least squares estimate."""
    columns = columns - np.average(columns, axis=0, weights=weights)
    weighted = columns.T * weights
    return design.whitening @ np.linalg.pinv(weighted @ columns, rtol=1e-12) @ weighted


def _find_outlying_weights(weights: Floats, is_assigned: Bools) -> Bools:
    """The one or two subjects who account for the weights' deviations from their median.

    A model holds unweighted means for scaling. Those differ from the weighted means by the sum of
    each subject's values times that deviation.
    """
    deviations = np.abs(weights - np.median(weights[is_assigned])) * is_assigned
    deviations[deviations < 1e-9] = 0
    if not 0 < compute_effective_size(deviations) < MIN_SUBJECTS:
        return np.zeros(len(weights), bool)
    return np.asarray(deviations > deviations.max() / 2)


def _find_excluded_subjects(result: Result) -> Bools:
    """Subjects in the overall totals but not in the fit, whom the difference would disclose."""
    assert result.data is not None
    is_excluded = np.zeros(len(result.data), bool)
    model = result.models[result.k]
    if result.options.weights is not None:
        is_excluded |= result.data[result.options.weights].values.astype(float) == 0
    if result.dataset["set_aside"].sel(k=result.k):
        metric = getattr(model, "normal_outcome", None) or model.metric
        find_outliers = partial(_find_outlying_subjects, metric)
        is_excluded |= np.concatenate(result.build_study().map_blocks(find_outliers))
    return is_excluded


def _find_outlying_subjects(metric: DistanceMetric, block: Block) -> Bools:
    block = block.with_layout(metric.layout)
    return metric.detect_outliers(block, metric.compute_squared_distances(block))


def _sum_squared_residuals(data: xr.DataArray, labels: Ints, means: xr.DataArray) -> Floats:
    """Sums of squared residuals from the cluster means, by (subject, variable)."""
    squares = np.zeros(data.shape[::2])
    for j, mean in enumerate(means.values):
        members = data[labels == j]
        if has_irregular_times(data):
            grid = convert_times_to_floats(means["time"].values)
            times = get_numeric_times(members)
            knots = [(grid[~np.isnan(curve)], curve[~np.isnan(curve)]) for curve in mean.T]
            curves = [np.interp(times, x, y) if len(x) else times * np.nan for x, y in knots]
            mean = np.stack(curves, -1)
        squares[labels == j] = np.nansum((members.data - mean) ** 2, axis=1)
    return squares


def _find_dominant_subjects(squares: Floats) -> Bools:
    """Outliers whose share of a sum of `squares`, alone or as a pair, would disclose them."""
    order = np.argsort(-squares)[: np.count_nonzero(squares)]
    is_dominant = np.zeros(len(squares), bool)
    squares = squares[order]
    if len(squares) > MIN_SUBJECTS:
        tail_sums = np.cumsum(squares[::-1])[::-1][2:]  # without the subject and the next largest
        max_share = np.clip(20 / len(squares), 0.1, 0.75)
        thresholds = np.maximum(max_share * (squares[:-2] + tail_sums), 4 * squares[2:])
        is_dominant[order[: np.append(squares[:-2] > thresholds, False).argmin()]] = True
    return is_dominant


def _find_sparse_cells(data: xr.DataArray, groups: Ints, weights: Floats) -> Bools | None:
    """The cells at times when a group has fewer than MIN_SUBJECTS effective subjects.

    `groups` is by (subject, variable), and -1 for an unassigned subject.
    """
    k, is_assigned = groups.max() + 1, (groups >= 0)[:, None]
    if not has_irregular_times(data):
        cell_weights = data.notnull().data * weights[:, None, None]
        counts = np.array(
            [compute_effective_size(cell_weights * (groups == j)[:, None]) for j in range(k)]
        )
        if not (is_sparse := (counts > 0) & (counts < MIN_SUBJECTS)).any():
            return None
        return np.take_along_axis(is_sparse, groups[:, None], axis=0) & is_assigned
    is_observed = data.notnull().values & is_assigned
    times = get_numeric_times(data)
    cells = np.zeros(data.shape, bool)
    first, last = _find_supported_period(np.where(is_observed.any(axis=2), times, np.nan), weights)
    span = last - first or 1.0
    margin = MAX_EXTRAPOLATION * span
    for j, v in np.ndindex(k, data.shape[2]):
        in_cluster = is_observed[..., v] & (groups[:, v] == j)[:, None]
        if not in_cluster.any():
            continue
        start, stop = _find_supported_period(np.where(in_cluster, times, np.nan), weights)
        is_outside = (times[in_cluster] < start - margin) | (times[in_cluster] > stop + margin)
        subject_indices = np.nonzero(in_cluster)[0]
        bins = np.floor((times[in_cluster] - first) / (TIME_BIN_WIDTH * span))
        bins, bin_indices = np.unique(bins, return_inverse=True)
        neighbors = (np.unique(subject_indices[np.abs(bins[bin_indices] - x) <= 1]) for x in bins)
        counts = np.array([compute_effective_size(weights[rows]) for rows in neighbors])
        cells[..., v][in_cluster] = is_outside | (counts[bin_indices] < MIN_SUBJECTS)
    return cells if cells.any() else None


def _find_supported_period(times: Floats, weights: Floats) -> tuple[float, float]:
    """The period that has MIN_SUBJECTS effective subjects at or beyond each of its ends."""
    is_observed = ~np.isnan(times).all(axis=1)
    times, weights = times[is_observed], weights[is_observed]
    start = _find_supported_start(np.nanmin(times, axis=1), weights)
    return start, -_find_supported_start(-np.nanmax(times, axis=1), weights)


def _find_supported_start(times: Floats, weights: Floats) -> float:
    """The first of `times` by which there are MIN_SUBJECTS effective subjects, or else the last."""
    order = np.argsort(times)
    totals, squares = np.cumsum(weights[order]), np.cumsum(weights[order] ** 2)
    is_supported = totals**2 > (MIN_SUBJECTS - 1e-6) * squares
    return float(times[order[np.append(is_supported[:-1], True).argmax()]])


def _find_rare_incomplete_subjects(data: xr.DataArray, labels: Ints, weights: Floats) -> Bools:
    """Subjects with gaps, if only one or two: fitted means impute gaps, unlike the grand mean."""
    is_isolated = np.zeros(len(data), bool)
    if has_irregular_times(data):
        return is_isolated
    assigned = data[labels >= 0]
    has_gaps = (assigned.isnull() & assigned.notnull().any("subject")).any("time").values
    counts = compute_effective_size(has_gaps * weights[labels >= 0, None])
    is_isolated[labels >= 0] = (has_gaps & (counts < MIN_SUBJECTS)).any(axis=1)
    return is_isolated
