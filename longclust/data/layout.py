"""Standardization of a study's values and times, and detection of exact linear constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from longclust._kernels.gaussian.covariance import TimeGrid
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.chunks import Chunk, ChunkedData
from longclust.data.encoding import ColumnEncoder
from longclust.data.time_transforms import transform_times, untransform_times
from longclust.data.wild_cell_detector import WildCellDetector
from longclust.errors import InputError
from longclust.messages import format_option, select_wording

MAX_VISITS = 1500
MAX_VARIABLES = 500
MAX_CELLS = 10_000  # per subject
MAX_GAP_PAIRS = 200_000_000  # with irregular times, the sum of the subjects' squared gap counts
CONSTRAINT_TOL = 1e-10  # a direction with less than this share of the variance is a constraint
FIXED_SUM_TOL = 1e-5  # the same for a fixed sum, which is often saved with few digits


@dataclass(frozen=True, eq=False)
class Layout:
    """Scaling and constraints, fitted once to a study and reused for new subjects."""

    times: Floats  # the common grid, or a typical schedule if subjects have their own
    has_irregular_times: bool
    time_origin: float  # the first time; like the span, after any transformation
    time_span: float
    centre: Floats  # by variable
    scale: Floats
    modelled_indices: Ints  # of variables; the others are linear combinations of these
    loadings: Floats  # (variable, modelled variable)
    constant_values: Floats  # (leading visit, variable): the value that all subjects share, or NaN
    null_space: Floats  # (visit, constraint): directions in time in which no subject varies
    log_shift: Floats  # by modelled variable, for `compute_shifted_log`; 0 for no transform
    encoder: ColumnEncoder = field(default_factory=ColumnEncoder)
    wild_cell_detector: WildCellDetector | None = None
    time_transform: str | None = None

    def normalize_times(self, times: Floats) -> Floats:
        """Map the study's time range to [0, 1], rounded so that the unit has no effect."""
        times = transform_times(times, self.time_transform)
        return np.round((times - self.time_origin) / self.time_span, 12)

    def denormalize_times(self, times: Floats) -> Floats:
        return untransform_times(self.time_origin + self.time_span * times, self.time_transform)

    def list_knots(self, knots: Floats) -> tuple[float, ...]:
        """The inner ones of the normalized `knots`, in the user's time."""
        return tuple(self.denormalize_times(knots[1:-1]).round(9).tolist())

    @property
    def normalized_origin(self) -> float:
        """The time about which coefficients are reported."""
        origin = transform_times(self.encoder.time_origin or 0.0, self.time_transform)
        return float((origin - self.time_origin) / self.time_span)

    @cached_property
    def visit_spacing(self) -> float:
        """The median interval between visits, in normalized time."""
        intervals = np.diff(self.normalize_times(self.times))
        return float(np.median(intervals)) if len(intervals) else 1.0

    @cached_property
    def n_constant_cells(self) -> int:
        return len(self._constant_cells[0])

    @cached_property
    def _constant_cells(self) -> tuple[Ints, ...]:
        """The indices of the constant cells: of their modelled variables, and of their visits."""
        return np.nonzero(~np.isnan(self.constant_values.T[self.modelled_indices]))

    @cached_property
    def n_free_cells(self) -> int:
        """The number of cells of a complete subject, minus constraints and constant cells."""
        n_free_visits = len(self.times) - self.null_space.shape[1]
        return max(len(self.modelled_indices) * n_free_visits - self.n_constant_cells, 1)

    @cached_property
    def grid(self) -> TimeGrid:
        """The schedule, as the kernels take it."""
        null_space = np.ascontiguousarray(self.null_space)
        return TimeGrid(self.normalize_times(self.times), self.visit_spacing, null_space)

    def standardize_values(self, values: Floats) -> Floats:
        """The values to fit, as (subject, modelled variable, time), with NaN in constant cells."""
        cells, centre, scale = values.transpose(0, 2, 1), self.centre, self.scale
        if len(indices := self.modelled_indices) < len(centre):
            cells, centre, scale = cells[:, indices], centre[indices], scale[indices]
        cells = np.subtract(cells, centre[:, None], order="C")
        cells /= scale[:, None]
        if self.n_constant_cells:
            variables, visits = self._constant_cells
            cells[:, variables, visits] = np.nan
        for v in self.log_shift.nonzero()[0]:
            cells[:, v] = compute_shifted_log(cells[:, v], self.log_shift[v])
        return cells

    def unstandardize_curves(self, curves: Floats, times: Floats | None = None) -> Floats:
        """Map (cluster, modelled variable, time) curves to raw (cluster, time, variable) values.

        The curves are at `times`, by default the visits.
        """
        if self.log_shift.any():
            curves = curves.copy()
            for v in np.flatnonzero(self.log_shift):
                curves[:, v] = np.expm1(self.log_shift[v] * curves[:, v]) / self.log_shift[v]
        values = curves.transpose(0, 2, 1) @ self.loadings.T * self.scale + self.centre
        return self.insert_constants(values, self.times if times is None else times)

    def insert_constants(self, values: Floats, times: Floats) -> Floats:
        """In `values` by (..., time, variable), restore those that all subjects share."""
        if self.has_irregular_times or np.isnan(self.constant_values).all():
            return values
        visits = np.searchsorted(self.times[:-1], times)
        constants = np.where(
            (self.times[visits] == times)[:, None], self.constant_values[visits], np.nan
        )
        return np.where(np.isnan(constants), values, constants)

    def matches_constraints(self, values: Floats) -> bool:
        """Whether other values have the same constant cells and redundant variables."""
        errors = (
            self.unstandardize_curves(self.standardize_values(values)) - values,
            self.constant_values - values[:, : len(self.constant_values)],
        )
        return not any((np.abs(error) > 1e-3 * self.scale).any() for error in errors)

    def describe_constraints(self, times: Sequence[str], variables: Sequence[str]) -> list[str]:
        """A note on each redundant variable, constant visit and constraint."""
        notes = []
        for v, name in enumerate(variables):
            constant_visits = np.flatnonzero(~np.isnan(self.constant_values[:, v])).tolist()
            if v not in self.modelled_indices:
                reason = "has no values that differ"
                if self.loadings[v].any():
                    reason = "follows from the other variables"
                notes.append(f"{name} {reason}, so it is not counted in the distance.")
            elif constant_visits:
                visit_text = "the first visit"
                if not self.has_irregular_times:
                    visit_text = "time " + ", ".join(times[t] for t in constant_visits)
                notes.append(
                    f"{name} is the same for everyone at {visit_text}, so that is not counted in "
                    "the distance."
                )
        if self.null_space.shape[1]:
            notes.append(
                f"Every trajectory obeys {self.null_space.shape[1]} exact constraint(s), such as a "
                "fixed sum, so the covariance was fitted in the remaining directions."
            )
        return notes


def compute_shifted_log(values: Floats, shift: Floats | float) -> Floats:
    """log(1 + shift * values) / shift, clipped at its pole. A positive shift reduces right skew."""
    return np.log1p(np.maximum(shift * values, 1e-6 - 1)) / shift


class VisitMoments(NamedTuple):
    """Summary statistics of the observed values, by (visit, variable)."""

    counts: Floats
    mean: Floats
    sum_of_squares: Floats  # the sum of squared deviations from the mean
    minimum: Floats
    maximum: Floats

    @property
    def extremes(self) -> Floats:
        """Each variable's lowest and highest value."""
        return np.array([np.fmin.reduce(self.minimum), np.fmax.reduce(self.maximum)])


def compute_moments(chunks: ChunkedData) -> VisitMoments:
    chunk_moments = chunks.map_chunks(_compute_chunk_moments)
    count, mean, squares, low, high = map(np.array, zip(*chunk_moments, strict=True))
    if np.isinf(low).any() or np.isinf(high).any():
        raise InputError("The data hold an infinite value. Correct it, or make it NaN.")
    if not count.any():
        raise InputError("The data hold no observed value.")
    pooled = pool_moments(count, mean, squares)
    return VisitMoments(*pooled, np.fmin.reduce(low), np.fmax.reduce(high))


def fit_scaling_layout(
    chunks: ChunkedData, visit_moments: VisitMoments, standardize: bool = True
) -> Layout:
    """A layout that centres each variable and, if `standardize`, scales it to unit variance."""
    count, centre, squares = pool_moments(*visit_moments[:3])
    minimum, maximum = visit_moments.extremes
    sd = np.sqrt(squares / np.maximum(count - 1, 1))
    if chunks.common_times is None:
        times, observed_times = _compute_typical_schedule(chunks.all_subjects)
    else:
        times = observed_times = chunks.common_times
    observed_times = transform_times(observed_times, chunks.encoder.time_transform)
    n_leading_visits = 1 if chunks.common_times is None else len(times)
    return Layout(
        times=times,
        has_irregular_times=chunks.common_times is None,
        time_origin=float(observed_times.min()),
        time_span=float(np.ptp(observed_times)) or 1.0,
        centre=centre,
        scale=np.where((maximum > minimum) & standardize, sd, 1.0),
        modelled_indices=np.arange(len(centre)),
        loadings=np.eye(len(centre)),
        constant_values=np.full((n_leading_visits, len(centre)), np.nan),
        null_space=np.empty((len(times), 0)),
        log_shift=np.zeros(len(centre)),
        encoder=chunks.encoder,
        wild_cell_detector=chunks.wild_cell_detector,
        time_transform=chunks.encoder.time_transform,
    )


def fit_constrained_layout(chunks: ChunkedData, visit_moments: VisitMoments) -> Layout:
    """A standardizing layout that excludes the directions in which no subject varies."""
    _check_size_limits(chunks)
    layout = fit_scaling_layout(chunks, visit_moments)
    counts, _, _, low, high = visit_moments
    has_zero_range = ~(high - low > 1e-13 * np.fmax(abs(high), abs(low)))
    n_subjects = len(chunks.all_subjects.values)
    if n_subjects == 1 or (counts.max() == 1 and not layout.has_irregular_times):
        raise InputError(
            "There is only one subject with a value at any visit. Check which column holds the "
            "subjects' ids."
        )
    if has_zero_range.all():
        raise InputError(
            "All subjects have the same values at each visit: there is nothing to fit."
        )
    is_constant = has_zero_range & (counts >= max(2, counts.max() / 4))
    constant_values = np.where(is_constant, low, np.nan)[: len(layout.constant_values)]
    sums = chunks.sum_over_chunks(partial(_compute_constraint_sums, layout))
    layout = _drop_redundant_variables(
        layout, sums.visit_gram, np.asarray(~has_zero_range.all(axis=0))
    )
    layout = replace(layout, constant_values=constant_values)
    null_space = _find_null_space(layout, sums, counts.max(), chunks.variable_names)
    return replace(layout, null_space=null_space)


def _find_null_space(
    layout: Layout, sums: _ConstraintSums, max_count: float, variable_names: Sequence[str]
) -> Floats:
    """Orthonormal (visit, constraint) directions. `max_count` is the largest count at a visit."""
    n_times, modelled = len(layout.times), layout.modelled_indices
    n_subjects = sums.mean_gram[modelled, 0, 0]
    mean_variances = _compute_scatter(sums.mean_gram)[modelled, 0, 0] / np.maximum(n_subjects, 1)
    is_centred = mean_variances < FIXED_SUM_TOL / n_times
    is_testable = (n_subjects > 2) & (n_times > 1)
    is_time_invariant = sums.squared_ranges[modelled] < CONSTRAINT_TOL
    # One covariance over time cannot serve variables that obey different constraints.
    time_invariant_indices = modelled[is_time_invariant & (sums.n_repeated[modelled] >= 10)]
    if time_invariant_indices.size and not is_time_invariant.all():
        remedy = select_wording(python="compare_clusters", command_line="--covariate")
        raise InputError(
            f"{variable_names[time_invariant_indices[0]]} never changes within a subject, so it is "
            f"not a trajectory. Leave it out of the variables; {remedy} relates such covariates to "
            "the clusters."
        )
    centred_indices = modelled[is_centred & is_testable]
    if centred_indices.size and not is_centred.all():
        raise InputError(
            f"{variable_names[centred_indices[0]]} has the same mean in every subject, unlike the "
            "other variables. Give the values as measured, or centre them all with "
            f"{format_option('profile', 'centered')}."
        )
    if centred_indices.size:
        return np.full((n_times, 1), n_times**-0.5)
    n_complete = sums.series_gram[modelled, 0, 0].min()
    if layout.has_irregular_times or n_complete <= 2 * n_times:
        return np.empty((n_times, 0))

    scatter = _compute_scatter(sums.series_gram)[modelled].sum(axis=0)
    visits = np.flatnonzero(np.isnan(layout.constant_values[:, modelled]).any(axis=1))
    sd = np.sqrt(np.maximum(np.diag(scatter)[visits], CONSTRAINT_TOL))
    eigenvalues, eigenvectors = np.linalg.eigh(scatter[np.ix_(visits, visits)] / np.outer(sd, sd))
    is_null = eigenvalues < CONSTRAINT_TOL
    if eigenvalues[~is_null].min(initial=1) < 100 * CONSTRAINT_TOL:
        is_null[:] = False  # the spectrum of very smooth series decays gradually to rounding error
    # A constraint of the complete subjects is assumed for all only if they are the majority.
    is_generalizable = is_null.sum() == 1 and n_complete > max_count / 2 and sd.min() > 1e-3
    if n_complete != max_count and not is_generalizable:
        return np.empty((n_times, 0))
    null_space = np.zeros((n_times, is_null.sum()))
    null_space[visits] = np.linalg.qr(eigenvectors[:, is_null] / sd[:, None])[0]
    return null_space


def _check_size_limits(chunks: ChunkedData) -> None:
    _, n_visits, n_variables = chunks.all_subjects.values.shape
    if n_visits > MAX_VISITS or n_variables > MAX_VARIABLES or n_visits * n_variables > MAX_CELLS:
        raise InputError(
            f"A correlation is fitted to at most {MAX_VISITS:,} visits, {MAX_VARIABLES} "
            f"variables and {MAX_CELLS:,} cells per subject; these data have {n_visits:,} visits "
            f"of {n_variables:,} variable(s). Thin or average the visits, or cluster with "
            f"{format_option('correlation', None)} and a distance criterion such as "
            "'calinski_harabasz'."
        )
    if chunks.all_subjects.times is not None and n_variables > 1:
        is_missing = np.isnan(chunks.all_subjects.values)
        gap_counts = (is_missing.sum(axis=2) * ~is_missing.all(axis=2)).sum(axis=1)
        if (n_pairs := np.square(gap_counts).sum()) > MAX_GAP_PAIRS:
            remedy = select_wording(python="align_visits", command_line="--align")
            raise InputError(
                "With subjects' own times, the squared counts of each subject's missing values "
                f"may sum to at most {MAX_GAP_PAIRS:,}; got {n_pairs:,}. Use {remedy}, or a sample."
            )


def _compute_chunk_moments(chunk: Chunk) -> VisitMoments:
    # NumPy reduces a long contiguous axis several times faster than a leading one.
    series = np.ascontiguousarray(chunk.values.transpose(1, 2, 0))
    is_missing = np.isnan(series)
    count, filled = np.full(series.shape[:2], series.shape[2]), series
    if has_gaps := is_missing.any():
        count, filled = count - is_missing.sum(axis=2), np.where(is_missing, 0, series)
    with np.errstate(invalid="ignore"):
        mean = filled.sum(axis=2) / np.maximum(count, 1)
        deviations = filled - mean[..., None]
        if has_gaps:
            deviations *= ~is_missing
    squares = np.einsum("tvi,tvi->tv", deviations, deviations)
    extremes = np.fmin.reduce(series, axis=2), np.fmax.reduce(series, axis=2)
    return VisitMoments(count, mean, squares, *extremes)


def pool_moments(count: Floats, mean: Floats, squares: Floats) -> tuple[Floats, Floats, Floats]:
    """Counts, means and sums of squares, combined along the first axis."""
    total_count = count.sum(axis=0)
    grand_mean = (count * mean).sum(axis=0) / np.maximum(total_count, 1e-300)
    return total_count, grand_mean, (squares + count * (mean - grand_mean) ** 2).sum(axis=0)


def _compute_typical_schedule(chunk: Chunk) -> tuple[Floats, Floats]:
    """A schedule with the median number of visits, and the times of all observed visits."""
    assert chunk.times is not None
    is_observed = ~np.isnan(chunk.values).all(axis=2)
    n_visits = max(int(np.median(is_observed.sum(axis=1))), 3)
    times = chunk.times[is_observed]
    return np.unique(np.quantile(times, (np.arange(n_visits) + 0.5) / n_visits)), times


class _ConstraintSums(NamedTuple):
    """Sums over subjects. The Gram matrices include an intercept column."""

    series_gram: Floats  # by variable, of the complete series
    visit_gram: Floats  # of the visits at which all variables were observed
    mean_gram: Floats  # by variable, of the subjects' means
    squared_ranges: Floats  # by variable, of the subjects' series
    n_repeated: Ints  # by variable, the subjects with more than one value


def _compute_constraint_sums(layout: Layout, chunk: Chunk) -> _ConstraintSums:
    values = layout.standardize_values(chunk.values).transpose(1, 0, 2)
    is_observed = ~np.isnan(values)
    counts = is_observed.sum(axis=2)
    with np.errstate(invalid="ignore"):
        subject_means = np.where(is_observed, values, 0).sum(axis=2) / counts
    # Ranges and visit_gram only compare variables, so they are skipped for a single variable.
    multivariate = values if len(values) > 1 else values[:, :0]
    ranges = np.fmax.reduce(multivariate, axis=2) - np.fmin.reduce(multivariate, axis=2)
    return _ConstraintSums(
        np.array([_compute_augmented_gram(y[:, : len(layout.constant_values)]) for y in values]),
        _compute_augmented_gram(multivariate.reshape(len(values), -1).T),
        np.array([_compute_augmented_gram(means[:, None]) for means in subject_means]),
        np.nansum(ranges**2, axis=1),
        (counts > 1).sum(axis=1),
    )


def _compute_augmented_gram(rows: Floats) -> Floats:
    """X'X, where X is a column of ones followed by the `rows` that have no NaN."""
    rows = np.column_stack([np.ones(len(rows)), rows])[~np.isnan(rows).any(axis=1)]
    return rows.T @ rows


def _compute_scatter(gram: Floats) -> Floats:
    """The centred scatter matrices of augmented Gram matrices."""
    count, sums = np.maximum(gram[..., :1, :1], 1), gram[..., 1:, :1]
    return gram[..., 1:, 1:] - sums @ sums.swapaxes(-1, -2) / count


def _drop_redundant_variables(layout: Layout, gram: Floats, is_varying: Bools) -> Layout:
    """Exclude the variables that are constant, or linear in the preceding ones."""
    scatter, count = _compute_scatter(gram), gram[0, 0]
    loadings = np.zeros(scatter.shape)
    centre = layout.centre.copy()
    modelled: list[int] = []
    for v in np.flatnonzero(is_varying).tolist():
        slopes = np.linalg.lstsq(scatter[np.ix_(modelled, modelled)], scatter[modelled, v])[0]
        residual_scatter = scatter[v, v] - slopes @ scatter[modelled, v]
        is_testable = count > 3 * len(centre) and scatter[v, v] > CONSTRAINT_TOL
        if is_testable and residual_scatter < CONSTRAINT_TOL * scatter[v, v]:
            loadings[v, modelled] = slopes
            means = gram[0, 1:] / count
            centre[v] += layout.scale[v] * (means[v] - slopes @ means[modelled])
        else:
            loadings[v, v] = 1
            modelled.append(v)
    layout = replace(layout, modelled_indices=np.array(modelled), loadings=loadings[:, modelled])
    return replace(layout, centre=centre, log_shift=np.zeros(len(modelled)))
