"""Notes on the data and the fit. They contain counts, never subject ids."""

from itertools import compress

import numpy as np
import xarray as xr

from longclust import thresholds
from longclust.data.array import format_time
from longclust.data.blocks import Block, Study
from longclust.data.chunks import Chunk
from longclust.errors import format_list
from longclust.inference.notes import build_hazard_notes
from longclust.messages import format_option, select_wording
from longclust.models.assignment import FuzzyAssignment
from longclust.models.clusters import ClusterModel, MixtureFit
from longclust.models.glmm.estimates import detect_separation, list_variance_estimates
from longclust.models.glmm.families import NormalFamily, TransformedFamily
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.results.assessment import PAIRWISE_SAMPLE_SIZE
from longclust.search.merged_clusters import describe_merged_clusters
from longclust.search.options import Options
from longclust.selection.criteria import CRITERIA
from longclust.selection.select_k import Reason


def build_data_notes(
    data: xr.DataArray, study: Study, options: Options, criteria: list[str]
) -> list[str]:
    """The notes that do not depend on k: on encoding, constraints, profiles and criteria."""
    layout = study.layout
    times = []
    if layout.n_constant_cells and not layout.has_irregular_times:
        times = list(map(format_time, data["time"].values))
    variables = list(map(str, data.get_index("variable")))
    notes = [*layout.encoder.notes, *data.attrs["notes"].splitlines()]
    notes += layout.describe_constraints(times, variables)
    if options.profile and not study.chunks.is_lazy:
        notes += _describe_undefined_profiles(study.chunks.all_subjects, options.profile)
    if len(data) > PAIRWISE_SAMPLE_SIZE and (
        pairwise := [n for n in criteria if CRITERIA[n].needs_pairs]
    ):
        notes.append(
            f"{format_list(pairwise)}: from a seeded sample of about "
            f"{PAIRWISE_SAMPLE_SIZE:,} subjects."
        )
    return notes


def describe_reason(reason: Reason, criterion: str) -> str:
    """The note for one qualification of the choice of k by `criterion`."""
    k, other_ks = reason.k, format_list(reason.other_ks)
    return {
        "still_improving": f"There may be more groups than were searched for, up to k = {k}.",
        "population_not_offered": ("No distinct groups were found, but k = 1 was not offered."),
        "not_offered": f"The data support {k} distinct groups, but k = {k} was not offered.",
        "bic_tie": f"Near tie: k = {other_ks} cannot be told from k = {k} by BIC.",
        "not_separated": (
            f"A mixture fits better at k = {other_ks}, but its further clusters are not separated, "
            "in the study or in most subsamples."
        ),
        "not_reproduced": (
            f"Separated clusters fit better at k = {other_ks}, but their members differ between "
            "subsamples."
        ),
        "groups_not_separated": (
            f"The {k} clusters are not distinct groups: they overlap with no valley between them, "
            f"or beat one population by under {thresholds.STRONG_BIC_GAIN:g} in BIC."
        ),
        "groups_not_reproduced": f"The {k} clusters are separated, but subsamples give others.",
        "unranked": f"{CRITERIA[criterion].title} could not rank these solutions, so k = {k} is "
        "shown.",
        "criterion_tie": f"Near tie: k = {other_ks} is almost as good as k = {k}.",
        "largest_tried": f"k = {k} is the largest tried, so more clusters may fit better still.",
    }[reason.code]


def describe_undefined_tests(ks: list[int], criteria: dict[str, list[float]]) -> list[str]:
    """A note, if the Lo-Mendell-Rubin test is missing at a k above 1."""
    statistics = dict(zip(ks, criteria.get("lmr", ()), strict=False))
    if not (undefined_ks := [k for k, x in statistics.items() if k > 1 and np.isnan(x)]):
        return []
    return [
        f"The Lo-Mendell-Rubin test is undefined at k = {format_list(undefined_ks)}, where the "
        "model has no more parameters than at k - 1. Name the means and the correlation."
    ]


def describe_model(clusters: ClusterModel, study: Study, block: Block) -> list[str]:
    """The notes on the model at one k. `block` is the study, or a sample of it."""
    if not isinstance(clusters, MixtureFit):
        return []
    notes: list[str] = []
    if isinstance(clusters.assignment, FuzzyAssignment):
        memberships = clusters.classify_subjects(block).memberships.T
        if note := describe_merged_clusters(memberships, clusters.assignment.fuzzifier):
            notes.append(note)
    if clusters.normal_outcome and clusters.normal_outcome.covariance.noise_floor is not None:
        notes.append(
            "The series are very smooth, so each value was taken to have noise of "
            f"{thresholds.NOISE_FLOOR:.0%} of the standard deviation. The likelihood allows for it."
        )
    if clusters.layout.log_shift.any():
        notes.append(
            "The values are skewed, so the model is on a shifted logarithmic scale. The means are "
            "on the scale given."
        )
    if isinstance(model := clusters.mixture.trajectory, GLMMOutcome):
        notes += _describe_latent_model(model, list(map(str, study.chunks.variable_names)))
    return notes + build_hazard_notes(clusters, study)


def _describe_latent_model(model: GLMMOutcome, variables: list[str]) -> list[str]:
    notes = [
        f"{name} is skewed, so it is modelled on the scale m + log(1 + bend (y - m)) / bend, with "
        f"m = {family.centre:.6g}. Its coefficients are on that scale, and its means on the one "
        f"given. To keep that throughout, pass {format_option('family', family.name)}."
        for name, family in zip(variables, model.spec.families, strict=True)
        if isinstance(family, NormalFamily) and family.log_range
    ]
    is_transformed = [isinstance(family, TransformedFamily) for family in model.spec.families]
    if any(is_transformed):
        notes.append(
            f"The coefficients of {format_list(compress(variables, is_transformed))} are on the "
            "transformed scale, in SDs of the noise. The means are on the scale given."
        )
    notes += _describe_boundaries(model, variables)
    return notes + [
        f"In {count} cluster(s), {name} almost always takes its lowest or its highest value at "
        "some times (separation). The curves and memberships are valid, but those clusters' "
        "coefficients have no finite maximum: they are held finite by a weak prior, and marked "
        "on_bound among the parameters."
        for name, count in zip(
            variables, detect_separation(model).sum(axis=1).tolist(), strict=True
        )
        if count
    ]


def _describe_boundaries(model: GLMMOutcome, variables: list[str]) -> list[str]:
    """Notes on variances that have collapsed to 0, and on singular random effects."""
    noise_names: list[str] = []
    effect_names: list[str] = []
    for row in list_variance_estimates(model):
        if row.on_bound and row.variable is not None:
            term, _, time = row.term.partition(":time=")
            name = variables[row.variable] + (f" at time {time}" if time else "")
            (noise_names if "noise_variance" in term else effect_names).append(name)
    notes = []
    if noise_names:
        notes.append(
            f"The residual variance of {format_list(dict.fromkeys(noise_names))} has collapsed to "
            "about 0, and has no standard error. Check for tied values, or share that variance."
        )
    if effect_names:
        notes.append(
            f"The random effects of {format_list(dict.fromkeys(effect_names))} have a singular "
            "covariance: a variance is about 0, or a correlation about 1. The fit is valid, but "
            "fewer random effects would fit as well."
        )
    return notes


def describe_degrees(clusters: ClusterModel, options: Options) -> list[str]:
    """The clusters' degrees in their present order, if `degree` has one for each."""
    if not (isinstance(clusters, MixtureFit) and options.argument_by_cluster == "degree"):
        return []
    by_variable = clusters.mixture.trajectory.specification.variable_degrees
    if all(len(set(degrees)) < 2 for degrees in by_variable) or options.group_counts:
        return []
    degrees_text = " and ".join(", ".join(map(str, degrees)) for degrees in by_variable)
    return [f"Take the clusters in the order shown; their degrees are then {degrees_text}."]


def _describe_undefined_profiles(chunk: Chunk, profile: str) -> list[str]:
    notes = []
    is_undefined = np.asarray(np.isnan(chunk.values).all(axis=1))
    is_partly_undefined = (is_undefined & ~np.isnan(chunk.raw_values).all(axis=1)).any(
        axis=1
    ) & ~is_undefined.all(axis=1)
    if is_partly_undefined.any():
        advice = select_wording(python=f" profile(data, {profile!r}) names them.", command_line="")
        notes.append(
            f"For {is_partly_undefined.sum():,} subject(s) the profile of some variables is "
            f"undefined, so they were assigned from the others.{advice}"
        )
    if n_single_visit := ((~np.isnan(chunk.values)).any(axis=2).sum(axis=1) == 1).sum():
        notes.append(
            f"{n_single_visit:,} subject(s) were seen once, so their profile says nothing about "
            f"their cluster. {format_option('min_visits', 2)} leaves them unassigned."
        )
    return notes
