"""The latent groups that a result's clusters measure with classification error."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Floats, Ints
from longclust.analysis.agreement import match_clusters
from longclust.analysis.estimates import SamplingDesign
from longclust.analysis.refit import get_cluster_indices, refit_as_mixture
from longclust.data.blocks import Block, Study
from longclust.data.design import Design
from longclust.data.matching import match_to_schema, reindex_to_grid
from longclust.errors import InputError, format_list
from longclust.inference.parameter_covariance import (
    ParameterCovariance,
    estimate_parameter_covariance,
)
from longclust.messages import format_option
from longclust.models.clusters import MixtureFit
from longclust.models.mixing import LogitShares, compute_logit_priors
from longclust.models.mixture import Mixture
from longclust.results.assignment import encode_trajectories
from longclust.results.model_result import MAX_TABLE_PARAMETERS
from longclust.results.result import Result

MIN_LABEL_AGREEMENT = 0.8  # of a mixture with the clusters, for it to describe the same groups
MIN_SEPARATION = 0.15  # below it, a correction would mostly amplify noise
MIN_CORRECTED_SIZE = 10  # a smaller cluster is taken as assigned, if it prevents the correction
MAX_EM_ITER = 200
UNCORRECTED_NOTE = (
    "No correction for misclassification was made, because {}. The estimates describe the "
    "clusters as assigned, and may understate differences between underlying groups."
)


@dataclass(frozen=True, eq=False)
class LatentGroups:
    """Subjects' labels and, if misclassification is corrected, their likelihood in each group."""

    names: tuple[Hashable, ...]
    labels: Ints
    sampling: SamplingDesign
    mixture_likelihoods: Floats | None = None  # (subject, group), up to a factor per subject

    def __getitem__(self, rows: Any) -> LatentGroups:
        likelihoods = None if self.mixture_likelihoods is None else self.mixture_likelihoods[rows]
        return LatentGroups(self.names, self.labels[rows], self.sampling[rows], likelihoods)

    @property
    def k(self) -> int:
        return len(self.names)

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.labels, minlength=self.k)

    @property
    def likelihoods(self) -> Floats:
        """`mixture_likelihoods`, or else the one-hot labels."""
        if self.mixture_likelihoods is None:
            return np.eye(self.k)[self.labels]
        return self.mixture_likelihoods

    @cached_property
    def posteriors(self) -> Floats:
        """The shares are re-estimated by EM, because the subjects may be a selected subset."""
        if self.mixture_likelihoods is None:
            return self.likelihoods
        weights = self.sampling.weights / len(self.labels)
        shares = 0.999 * np.bincount(self.labels, weights, self.k) + 0.001 / self.k
        for _ in range(MAX_EM_ITER):
            marginals = np.maximum(self.likelihoods @ shares, 1e-300)
            previous_shares, shares = shares, shares * (weights / marginals @ self.likelihoods)
            if np.abs(shares - previous_shares).max() < 1e-8:
                break
        return self.likelihoods * previous_shares / marginals[:, None]

    @cached_property
    def bch_weights(self) -> Floats:
        """Weights of shape (subject, group) with mean 1 in the group and 0 in every other.

        These are the weights of Bolck, Croon and Hagenaars, under proportional assignment.
        """
        gram = self._posterior_gram
        return self.posteriors @ np.linalg.pinv(gram, hermitian=True) * gram.sum(axis=0)

    @property
    def separation(self) -> float:
        """The explained fraction of the variance of membership, minimized over contrasts."""
        sizes = self._posterior_gram.sum(axis=0)
        mask = sizes > 0
        gram = self._posterior_gram[np.ix_(mask, mask)]
        return float(np.linalg.eigvalsh(gram / np.sqrt(np.outer(sizes[mask], sizes[mask]))).min())

    @cached_property
    def _posterior_gram(self) -> Floats:
        return self.posteriors.T * self.sampling.weights @ self.posteriors

    def drop_correction(self) -> LatentGroups:
        return replace(self, mixture_likelihoods=None)

    def fix_small_clusters(self, min_size: int) -> LatentGroups:
        """Take clusters of under `min_size` members as assigned: no subject joins or leaves."""
        is_small = self.sizes < min_size
        likelihoods = np.where(
            is_small[self.labels, None], np.eye(self.k)[self.labels], self.likelihoods * ~is_small
        )
        return replace(self, mixture_likelihoods=likelihoods)

    def select_clusters(self, indices: Ints) -> LatentGroups:
        """Renumber the groups to the sorted `indices`, which must include every label."""
        likelihoods = None if self.mixture_likelihoods is None else self.likelihoods[:, indices]
        names = tuple(self.names[j] for j in indices)
        return LatentGroups(
            names, np.searchsorted(indices, self.labels), self.sampling, likelihoods
        )

    def compute_confusion_matrix(self) -> Floats:
        """The probability of each label (column) given each group (row)."""
        joint = self.posteriors.T * self.sampling.weights @ np.eye(self.k)[self.labels]
        return joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300)

    def get_reference_index(self, reference: Hashable | None) -> int:
        """The index of the cluster named `reference`, or by default of the largest."""
        if reference is None:
            return int(self.sizes.argmax())
        if reference not in self.names:
            option = format_option("reference", reference)
            raise InputError(f"{option} is not a cluster: {format_list(self.names, 30)}.")
        return self.names.index(reference)

    def describe_error_rate(self, source: str) -> str:
        label_posteriors = self.posteriors[np.arange(len(self.labels)), self.labels]
        error_rate = 1 - np.average(label_posteriors, weights=self.sampling.weights)
        return f"By {source}, about {error_rate:.1%} of subjects are in the wrong cluster."


@dataclass(frozen=True, eq=False)
class MatchedClassifier:
    """A result, usually a mixture, whose components are matched to another result's clusters."""

    result: Result
    component_indices: Ints  # the component index for each of those clusters

    @property
    def mixture(self) -> Mixture:
        fit = self.result.models[self.result.k]
        assert isinstance(fit, MixtureFit)
        return fit.mixture

    @cached_property
    def parameter_covariance(self) -> ParameterCovariance | None:
        """The mixture's, if it is stored or can be estimated."""
        result, fit = self.result, self.result.models[self.result.k]
        assert isinstance(fit, MixtureFit)
        if result.k in result.parameter_covariances:
            return result.parameter_covariances[result.k]
        if result.data is None or fit.n_parameters > MAX_TABLE_PARAMETERS:
            return None
        return estimate_parameter_covariance(fit, result.build_study())

    def match_data(self, new: Any, *designs: Design) -> xr.DataArray:
        """`new` in the result's schema."""
        return match_to_schema(new, self.result.schema, designs=designs, strict=False)

    def drop_event(self, data: xr.DataArray) -> xr.DataArray:
        """`data` without a joint model's event, which is to be predicted."""
        event = self.result.options.event
        return data.drop_vars([event.time, event.status], errors="ignore") if event else data

    def prepare_data(self, new: Any, *designs: Design) -> xr.DataArray:
        return self.drop_event(self.match_data(new, *designs))

    def predict_labels(self, data: xr.DataArray) -> Ints:
        """Each subject's cluster index, or -1 if unassigned."""
        probabilities = self.predict_probabilities(data)
        return np.where(np.isnan(probabilities[:, 0]), -1, probabilities.argmax(axis=1))

    def predict_probabilities(self, data: xr.DataArray) -> Floats:
        """Shape (subject, cluster); NaN for an unassigned subject."""
        return self.result.predict(data)["probabilities"].values[:, self.component_indices]

    def compute_likelihoods(self, data: xr.DataArray) -> Floats:
        """The probabilities divided by the priors, normalized to sum to 1 per subject."""
        posteriors = np.maximum(self.predict_probabilities(data), 1e-300)
        mixing = self.mixture.mixing
        priors = mixing.shares[None]
        if isinstance(mixing, LogitShares):
            predictors = mixing.design.build_matrix(data, ~np.isnan(posteriors[:, :1]))
            priors = compute_logit_priors(mixing.coefficients[1:], predictors)
        ratios = posteriors / np.maximum(priors[:, self.component_indices], 1e-300)
        return ratios / ratios.sum(axis=1, keepdims=True)

    def compute_scores(self, data: xr.DataArray) -> Floats:
        """The gradients of log(prior * density), by (cluster, subject, parameter).

        The parameters are those of the trajectories, then the shares. `data` must be assignable.
        """
        layout, options = self.mixture.trajectory.layout, self.result.options
        data = reindex_to_grid(data, self.result.schema)
        detector = layout.wild_cell_detector
        chunks = encode_trajectories(data, options, layout.encoder, detector, new=True)
        blocks = Study(layout, chunks).map_blocks(partial(_compute_cluster_scores, self.mixture))
        return np.concatenate(blocks, axis=1)[self.component_indices]


def _compute_cluster_scores(mixture: Mixture, block: Block) -> Floats:
    evaluation, scores = mixture.trajectory.evaluate_densities(block), []
    for indicator in np.eye(mixture.k):
        weights = np.repeat(indicator[:, None], len(block), axis=1)
        trajectory_scores = mixture.trajectory.compute_scores(block, evaluation, weights)
        scores.append(np.hstack([trajectory_scores, mixture.mixing.compute_scores(block, weights)]))
    return np.array(scores)


def estimate_latent_groups(result: Result) -> tuple[LatentGroups, MatchedClassifier | None, str]:
    """The groups of the assigned subjects, the mixture that corrects them if any, and a note.

    K-means' probabilities assume equal shares and fuzzy memberships are not probabilities, so for
    those methods a mixture is fitted and its components are matched to the clusters.
    """
    assert result.data is not None
    labels = get_cluster_indices(result)
    sampling = SamplingDesign.from_data(result.data, result.options)
    is_assigned = labels >= 0
    groups = LatentGroups(result.names, labels, sampling)[is_assigned]
    if result.is_descriptive:
        note = (
            f"There is no evidence of distinct groups. These {result.k} clusters divide a "
            "continuum, so there is no true membership to correct for."
        )
        return groups, None, note
    mixture = refit_as_mixture(result)
    mixture_labels = get_cluster_indices(mixture)[is_assigned]
    _, components = match_clusters(groups.likelihoods.T @ np.eye(result.k)[mixture_labels])
    if np.mean(components[groups.labels] == mixture_labels) < MIN_LABEL_AGREEMENT:
        reason = "a mixture model, which would give the error rates, finds other groups"
        return groups, None, UNCORRECTED_NOTE.format(reason)
    classifier = MatchedClassifier(mixture, components)
    likelihoods = np.nan_to_num(classifier.compute_likelihoods(result.data[is_assigned]), nan=1)
    source = "the mixture" if mixture is result else "a mixture fitted to the same trajectories"
    corrected, note = apply_correction(replace(groups, mixture_likelihoods=likelihoods), source)
    return corrected, None if corrected.mixture_likelihoods is None else classifier, note


def apply_correction(groups: LatentGroups, source: str) -> tuple[LatentGroups, str]:
    """`groups` with as much of the correction as their overlap allows, and a note on it.

    `source` describes the mixture that gave their likelihoods.
    """
    for min_size in (1, MIN_CORRECTED_SIZE):
        corrected, is_small = groups.fix_small_clusters(min_size), groups.sizes < min_size
        if corrected.separation < MIN_SEPARATION or (min_size > 1 and (~is_small).sum() < 2):
            continue
        note = corrected.describe_error_rate(source)
        if names := format_list(compress(groups.names, is_small & (groups.sizes > 0)), 30):
            note = (
                f"Cluster {names} has under {min_size} subjects, and is taken as assigned. {note}"
            )
        return corrected, note
    return groups.drop_correction(), UNCORRECTED_NOTE.format("the groups overlap too much")
