"""From options and data to a search space: the families, and the screening of wild cells."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from longclust import thresholds
from longclust.data.array import get_bounds, get_categories
from longclust.data.blocks import Study
from longclust.data.chunks import ChunkedData
from longclust.data.layout import MAX_VISITS, compute_moments, fit_scaling_layout
from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.models.glmm.families import Family
from longclust.models.glmm.random_effects import RandomEffectsSpec
from longclust.search.glmm_backend import GLMMBackend
from longclust.search.glmm_space import with_random_effects
from longclust.search.options import Options
from longclust.search.search_space import SearchSpace, restate_visit_variances
from longclust.search.setup import create_glmm_backend
from longclust.search.term_selection import get_glmm
from longclust.selection import family_detection
from longclust.selection.family_detection import FamilyCandidates
from longclust.selection.value_counts import sample_subject_values

MAX_GLMM_VARIABLES = 60


class Problem(NamedTuple):
    """What is to be searched. `families` and `log_ranges` are empty if none was detected."""

    space: SearchSpace
    families: list[list[Family]]  # the alternatives for each variable, the best first
    log_ranges: list[tuple[float, ...]]
    notes: list[str]


def define_problem(chunks: ChunkedData, options: Options, data: xr.DataArray) -> Problem:
    """Choose each variable's family, and restate `options` for it."""
    variables = [str(name) for name in chunks.variable_names]
    options = restate_visit_variances(options, variables)
    named = [options.get_value("family", name).replace("auto", "normal") for name in variables]
    if set(named) == {"normal"} and (options.bounds or options.exposure):
        named = ["poisson" if options.exposure else "censored"] * len(variables)
    space = SearchSpace.create(options, variables, named)
    non_normal_space = replace(space, families=("binary",) * len(variables)).restate_for_families()
    if not space.gaussian_conflict and non_normal_space.glmm_conflict:
        return Problem(space, [], [], [])
    n_visits = chunks.all_subjects.values.shape[1]
    if len(variables) > MAX_GLMM_VARIABLES or n_visits > MAX_VISITS:
        if space.gaussian_conflict:
            raise InputError(
                f"{space.gaussian_conflict} needs a mixture of latent curves, which takes at most "
                f"{MAX_GLMM_VARIABLES} variables and {MAX_VISITS:,} visits; these data have "
                f"{len(variables):,} and {n_visits:,}. Choose or combine variables, or thin the "
                "visits."
            )
        space = replace(space, allows_glmm=False)
        return Problem(space, [], [], _describe_undetected(chunks, options))
    is_requested = space.is_mixed_model or get_bounds(data) or get_categories(data)
    if not is_requested and not family_detection.may_be_non_normal(chunks, options):
        return Problem(space, [], [], [])
    candidates = family_detection.detect_family_candidates(
        chunks, options, data, bool(space.gaussian_conflict)
    )
    if candidates is None:
        return Problem(replace(space, allows_glmm=False), [], [], [])
    families = [candidate.families for candidate in candidates]
    log_ranges = [candidate.log_range for candidate in candidates]
    if any(len(alternatives) > 1 for alternatives in families):
        study = Study(fit_scaling_layout(chunks, compute_moments(chunks)), chunks)
        backend = create_glmm_backend(non_normal_space, study, families, log_ranges)
        families = [_rank_families(backend, v) for v in range(len(variables))]
    space = SearchSpace.create(options, variables, [choices[0].name for choices in families])
    notes = _describe_families(space, options, candidates, families)
    return Problem(space, families, log_ranges, notes)


def _rank_families(backend: GLMMBackend, v: int) -> list[Family]:
    """The best family of variable `v` at k = 1, then the other count families if it is one."""
    families = backend.models.families[v]
    if len(families) == 1:
        return families
    starts = []
    for family in families:
        single = backend.select_variable(v, [family])
        allowed, mixture = single.models.allowed_effects, single.create_independent_mixture()
        effects = RandomEffectsSpec(2) if RandomEffectsSpec(2) in allowed else allowed[-1]
        starts.append(replace(mixture, trajectory=with_random_effects(get_glmm(mixture), effects)))
    optimizers = single.create_optimizers(starts)
    single.advance(optimizers, 15)
    scores = [single.compute_corrected_bic(optimizer, 1) for optimizer in optimizers]
    if families[0].is_normal:
        value_counts = (~np.isnan(single.block.chunk.values)).sum(axis=(1, 2))
        scores[0] -= thresholds.MIN_COUNT_BIC_GAIN * single.block.weights @ value_counts
    best = families[int(np.argmin(scores))]
    return [best, *(x for x in families if x != best and x.takes_exposure and best.takes_exposure)]


def _describe_undetected(chunks: ChunkedData, options: Options) -> list[str]:
    """A note, if discrete values are modelled as normal only because the study is large."""
    values = sample_subject_values(chunks).T
    is_discrete = [len(np.unique(x[~np.isnan(x)])) <= thresholds.MAX_RATING_LEVELS for x in values]
    if options.family != "auto" or not any(is_discrete):
        return []
    return [
        f"{format_list(chunks.variable_names[is_discrete])}: few different values, but modelled as "
        f"normal, since other families take at most {MAX_GLMM_VARIABLES} variables and "
        f"{MAX_VISITS:,} visits. Choose or combine variables, or thin the visits."
    ]


def _describe_families(
    space: SearchSpace,
    options: Options,
    candidates: list[FamilyCandidates],
    families: list[list[Family]],
) -> list[str]:
    notes = []
    for name, candidate, (family, *others) in zip(
        space.variables, candidates, families, strict=True
    ):
        if candidate.reason and not family.is_normal:
            model = family.description
            if others:
                model = "counts: Poisson, negative binomial or zero-inflated, by BIC at each k"
            was_compared = len(candidate.families) > 1 and not candidate.families[0].takes_exposure
            setting = "normal" if len(space.variables) == 1 else {name: "normal"}
            notes.append(
                f"{name} {candidate.reason}{', and that fitted best' if was_compared else ''}, so "
                f"it is modelled as {model}. To overrule this, name a family, as in "
                f"{format_option('family', setting)}."
            )
        if candidate.advice and family.takes_exposure == candidate.families[0].takes_exposure:
            notes.append(f"{name} {candidate.advice}.")
    if options.exposure:
        notes.append(f"Means of counts are per unit of {options.exposure}.")
    if space.options.correlation != options.correlation:
        notes.append(
            f"{format_option('correlation', options.correlation)} applies to the latent curve, and "
            "each value has noise of its own as well. This is the same model as 'exponential'."
        )
    return notes
