"""Detection of the candidate families of each variable from its values."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from longclust import thresholds
from longclust.data.array import get_bounds, get_categories
from longclust.data.chunks import ChunkedData
from longclust.data.layout import compute_moments, pool_moments
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.models.glmm.checks import check_values
from longclust.models.glmm.families import (
    FAMILIES,
    BetaFamily,
    Family,
    NormalFamily,
    OrdinalFamily,
    ZeroInflatedFamily,
)
from longclust.models.specification import Bounds
from longclust.search.options import Options
from longclust.selection.noise_models import complete_family, list_noise_options
from longclust.selection.value_counts import (
    ValueCounts,
    count_chunk_values,
    count_values,
    find_heaped_bounds,
    is_rescaled,
    merge_value_counts,
    sample_subject_values,
)

COUNT_FAMILIES = ("poisson", "negative_binomial", "zip")


class FamilyCandidates(NamedTuple):
    families: list[Family]  # to be compared by likelihood
    reason: str = ""  # for the notes, if the user named none
    advice: str = ""
    log_range: tuple[float, ...] = ()  # `NormalFamily.log_range`; empty keeps the original scale


def may_be_non_normal(chunks: ChunkedData, options: Options) -> bool:
    """Whether a sample of subjects suggests a non-normal family. Most continuous data do not."""
    if options.family == "normal" or options.errors != "auto":
        return False
    sample = sample_subject_values(chunks)
    for v in range(sample.shape[2]):
        value_counts = count_values(sample[..., v])
        min_heap = max(
            thresholds.MIN_PRECHECK_HEAP_SHARE * value_counts.total,
            thresholds.MIN_PRECHECK_HEAP_COUNT,
        )
        has_heap = value_counts.total and value_counts.counts[[0, -1]].max() > min_heap
        if (
            value_counts.is_integer
            or has_heap
            or len(value_counts.values) <= thresholds.MAX_RATING_LEVELS
        ):
            return True
    return False


def detect_family_candidates(
    chunks: ChunkedData, options: Options, data: xr.DataArray, strict: bool
) -> list[FamilyCandidates] | None:
    """The candidates by variable. A constant variable raises if `strict`, and else gives None."""
    cells = compute_moments(chunks)
    n_values, centres, squares = pool_moments(cells.counts, cells.mean, cells.sum_of_squares)
    # A visit at which everyone is the same, such as a baseline of 0, is no evidence of a floor.
    constant_counts = (cells.minimum == cells.maximum) * np.where(cells.counts > 1, cells.counts, 0)
    by_chunk = chunks.map_chunks(partial(count_chunk_values, len(n_values)))
    by_variable = []
    for v, name in enumerate(map(str, chunks.variable_names)):
        value_counts = merge_value_counts([chunk_counts[v] for chunk_counts in by_chunk])
        if len(value_counts.values) < 2:
            if not strict:
                return None
            problem = (
                f"is always {value_counts.values[0]:g}" if value_counts.total else "has no values"
            )
            raise InputError(f"{name} {problem}, so there is nothing to fit. Leave it out.")
        normal = NormalFamily(float(centres[v]), float(np.sqrt(squares[v] / n_values[v])))
        bounds = options.get_value("bounds", name) or get_bounds(data).get(name)
        heaped_bounds = find_heaped_bounds(value_counts, cells.minimum[:, v], constant_counts[:, v])
        family = options.get_value("family", name)
        if None not in heaped_bounds and family == "auto" and is_rescaled(chunks, v, heaped_bounds):
            heaped_bounds = (None, None)
        if family == "auto" and list_noise_options(options, name):
            family = "censored" if bounds else "normal"
        if family != "auto":
            candidates = FamilyCandidates(
                [_create_family(name, family, value_counts, normal, bounds, heaped_bounds, options)]
            )
        elif bounds:
            candidates = FamilyCandidates([_create_censored_family(normal, bounds)], "has bounds")
        elif name in get_categories(data):
            candidates = FamilyCandidates(
                [
                    _create_family(
                        name, "ordinal", value_counts, normal, bounds, heaped_bounds, options
                    )
                ],
                "holds categories",
            )
        else:
            candidates = _infer_candidates(
                name, value_counts, normal, heaped_bounds, options, cells.counts.size
            )
        if isinstance(first := candidates.families[0], NormalFamily):
            first = complete_family(first, v, chunks, cells, options)
            candidates = candidates._replace(families=[first, *candidates.families[1:]])
        is_automatic = family == "auto" and options.errors == "auto"
        if is_automatic or options.get_value("log_shift", name) == "estimate":
            candidates = candidates._replace(
                log_range=_compute_log_range(value_counts, candidates.families[0])
            )
        if options.exposure and options.screens_exposure and candidates.families[0].takes_exposure:
            candidates = _set_min_exposure(candidates, chunks, v)
        by_variable.append(candidates)
    _check_options(options, list(map(str, chunks.variable_names)), by_variable)
    check_values(data, [candidates.families[0] for candidates in by_variable], options.exposure)
    return by_variable


def _infer_candidates(
    name: str,
    value_counts: ValueCounts,
    normal: NormalFamily,
    heaped_bounds: Bounds,
    options: Options,
    n_cells: int,
) -> FamilyCandidates:
    values = value_counts.values
    count_families = [_create_count_family(family, name, options) for family in COUNT_FAMILIES]
    low, high, mean = values[0], values[-1], normal.centre
    if options.exposure and value_counts.is_integer and low >= 0:
        return FamilyCandidates(count_families, "holds counts with an exposure")
    if options.errors != "auto":
        return FamilyCandidates([normal])
    ordinal = OrdinalFamily(tuple(values[: thresholds.MAX_RATING_LEVELS].tolist()), options.link)
    has_repeats = value_counts.total >= thresholds.MIN_VALUES_PER_LEVEL * len(values)
    if len(values) == 2 and has_repeats:
        return FamilyCandidates([ordinal], "takes two values")
    step = 0.0
    if value_counts.is_integer and abs(values).max() < 1e15:  # exactly representable as int64
        step = float(np.gcd.reduce(values.astype(np.int64)))
    is_countable = step == 1 and low >= 0
    if len(values) <= thresholds.MAX_RATING_LEVELS and has_repeats:
        alternatives = count_families if is_countable and low == 0 else []
        return FamilyCandidates([ordinal, *alternatives], f"takes {len(values)} values")
    # Large counts are as good as continuous, and the normal model has a log scale for them.
    has_small_median = (
        value_counts.counts[values <= thresholds.MAX_MEDIAN_COUNT].sum() >= value_counts.total / 2
    )
    is_near_zero = heaped_bounds[0] == 0 or (
        has_small_median
        and low < thresholds.MAX_COUNT_MINIMUM_RATIO * mean
        and high - mean > thresholds.MIN_COUNT_SKEW_RATIO * (mean - low)
    )
    is_large_sample = value_counts.total >= thresholds.MIN_VALUES_FOR_COUNTS
    alternatives = (
        count_families
        if is_countable and is_near_zero and is_large_sample and heaped_bounds[1] is None
        else []
    )
    reason = "holds whole numbers" if alternatives else ""
    heaps_text = " and ".join(f"{end:g}" for end in heaped_bounds if end is not None)
    if heaps_text and options.is_fully_specified:
        advice = (
            f"is modelled as normal, but has many values at {heaps_text}. If that is a limit of "
            f"the scale, pass {format_option('bounds', heaped_bounds)}"
        )
        return FamilyCandidates([normal, *alternatives], reason, advice)
    if heaps_text and n_cells <= thresholds.MAX_CELLS_FOR_CENSORING:
        # Rounded values have a probability, which no cluster can make infinite as it can a density.
        bounds = (
            0.0 if heaped_bounds[0] is None and low >= 0 else heaped_bounds[0],
            heaped_bounds[1],
        )  # a score stops at 0
        censored = _create_censored_family(normal, bounds, is_declared=False)
        if step > thresholds.MIN_ROUNDING_STEP * normal.scale:
            censored = replace(censored, rounding_step=step)
        return FamilyCandidates([censored, *alternatives], f"has many values at {heaps_text}")
    return FamilyCandidates([normal, *alternatives], reason)


def _create_family(
    name: str,
    family: str,
    value_counts: ValueCounts,
    normal: NormalFamily,
    bounds: Bounds | None,
    heaped_bounds: Bounds,
    options: Options,
) -> Family:
    if family == "normal":
        return normal
    if family == "censored":
        if bounds is None and heaped_bounds == (None, None):
            raise InputError(
                f"{name} has no heap of values at either end to mark a floor or a ceiling. Give "
                f"them, as in {format_option('bounds', (0, None))}."
            )
        censored = _create_censored_family(normal, bounds or heaped_bounds, bounds is not None)
        return replace(censored, rounding_step=options.get_value("rounding", name))
    if family == "beta":
        low, high = bounds or (0.0, 1.0)
        if low is None or high is None:
            raise InputError(
                f"The beta family needs both bounds of {name}, as in "
                f"{format_option('bounds', (0, 100))}."
            )
        return BetaFamily(low, high)
    if family == "binary":  # any third value is then refused, with its subject and time
        most_frequent = value_counts.values[np.argsort(-value_counts.counts, stable=True)[:2]]
        levels = (
            [0.0, 1.0]
            if np.isin([0, 1], value_counts.values).all()
            else sorted(most_frequent.tolist())
        )
        return OrdinalFamily(tuple(levels), options.link)
    if family == "ordinal":
        if len(value_counts.values) > (max_levels := thresholds.MAX_ORDINAL_LEVELS):
            raise InputError(
                f"{name} takes over {max_levels} values, which is the limit for an ordinal "
                f"variable. Group them, or use {format_option('family', 'censored')} or "
                f"{format_option('family', 'normal')}."
            )
        return OrdinalFamily(tuple(value_counts.values.tolist()), options.link)
    return _create_count_family(family, name, options)


def _set_min_exposure(
    candidates: FamilyCandidates, chunks: ChunkedData, v: int
) -> FamilyCandidates:
    """Set `min_exposure`, or events at a near-zero exposure would form a cluster of their own."""
    exposures = chunks.all_subjects.columns["exposure"]
    is_positive = np.asarray(chunks.all_subjects.values[..., v] > 0)
    limit = thresholds.MIN_RELATIVE_EXPOSURE * np.median(exposures[is_positive])
    min_exposure = 10.0 ** np.floor(np.log10(limit + 1e-300))
    if not (count := int((exposures[is_positive] <= min_exposure).sum())):
        return candidates
    advice = (
        f"has {count:,} count(s) above 0 with an exposure of {min_exposure:g} or less. They "
        f"were taken as gaps: check them. To keep them, pass {format_option('screen', False)}"
    )
    families: Any = candidates.families
    return candidates._replace(
        families=[replace(f, min_exposure=min_exposure) for f in families], advice=advice
    )


def _compute_log_range(value_counts: ValueCounts, family: Family) -> tuple[float, ...]:
    """Distances in SDs from the centre to the extremes, rounded up so as not to disclose them."""
    if not isinstance(family, NormalFamily):
        return ()
    bounds = [
        *value_counts.values[[0, -1]],
        *(end for end in (family.floor, family.ceiling) if end is not None),
    ]
    distances = (
        np.abs([min(bounds) - family.centre, max(bounds) - family.centre])
        + family.rounding_step / 2
    )
    return tuple((np.ceil(distances / family.scale * 50 + 0.5) / 50).tolist())


def _create_count_family(family: str, variable: str, options: Options) -> Family:
    if family == "zip":
        degree = options.get_value("zero_degree", variable)
        return ZeroInflatedFamily(1 if degree == "auto" else degree)
    return FAMILIES[family]()


def _create_censored_family(
    normal: NormalFamily, bounds: Bounds, is_declared: bool = True
) -> NormalFamily:
    return NormalFamily(normal.centre, normal.scale, *bounds, has_declared_bounds=is_declared)


def _check_options(
    options: Options, variables: list[str], by_variable: list[FamilyCandidates]
) -> None:
    """Reject the options that no variable's family uses."""
    names = {candidates.families[0].name for candidates in by_variable}
    if options.exposure and not names & set(COUNT_FAMILIES):
        raise InputError(
            f"{format_option('exposure')} is the time at risk of a count, and no variable is "
            "modelled as one. Counts are whole numbers from 0 up; name their family, as in "
            f"{format_option('family', 'poisson')}."
        )
    if options.bounds and options.bounds != (None, None) and not names & {"censored", "beta"}:
        raise InputError(
            f"{format_option('bounds')} belongs to {format_option('family', 'censored')} or "
            "'beta'. Leave out one of the two."
        )
    for name, (family, *_) in zip(variables, (x.families for x in by_variable), strict=True):
        is_named = name in options.list_variables("transform") + options.list_variables(
            "residual_variance"
        )
        is_unused = is_named or not names & {"normal", "censored"}
        if is_unused and not isinstance(family, NormalFamily):
            for option in list_noise_options(options, name):
                raise InputError(
                    f"{option} needs a normal or censored variable, and {name} is {family.name}."
                )
