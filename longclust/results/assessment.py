"""One pass over the subjects that assigns labels and accumulates each partition's statistics."""

from dataclasses import dataclass
from functools import partial
from operator import is_
from typing import NamedTuple

import numpy as np

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.correlation.distances import compute_pairwise_distances
from longclust.data.blocks import Block, Study
from longclust.models.clusters import ClusterModel
from longclust.optimization import subsampling
from longclust.results.assignment import assign_subjects, compute_reason_codes
from longclust.results.matching import ReferenceFit, match_to_reference
from longclust.results.observed import (
    ObservedMoments,
    pool_observed_moments,
    prepare_observed_moments,
)
from longclust.selection.criteria import PartitionGeometry

PAIRWISE_SAMPLE_SIZE = 2000  # subjects, for the criteria that need every pair


class BlockAssessment(NamedTuple):
    """The contribution of one block to an `Assessment`."""

    labels: Ints
    is_atypical: Bools
    reason_codes: Ints
    # Rows: size; then weighted: size, members' probability, all subjects' probability, distance.
    cluster_sums: Floats
    totals: Floats  # entropy, squared distances, those in the common metric, log-likelihood
    raw_moments: ObservedMoments
    profiled: ObservedMoments


@dataclass(eq=False)
class Assessment:
    """Clusters and their partition, numbered by decreasing size or as in a reference fit."""

    clusters: ClusterModel
    labels: Ints
    is_atypical: Bools
    reason_codes: Ints
    cluster_sums: Floats
    totals: Floats
    raw_moments: ObservedMoments
    profile_moments: ObservedMoments

    @property
    def sizes(self) -> Floats:
        return self.cluster_sums[0]

    @property
    def weights(self) -> Floats:
        """The sizes, weighted."""
        return self.cluster_sums[1]

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood with the weights as given."""
        return float(self.totals[-1] * self.clusters.layout.encoder.mean_weight)

    def compute_diagnostics(self) -> dict[str, Floats]:
        _, sizes, member_sums, probability_sums, _ = self.cluster_sums
        with np.errstate(divide="ignore", invalid="ignore"):
            probability, share = member_sums / sizes, probability_sums / sizes.sum()
            odds = probability / np.maximum(1 - probability, 0) / (share / (1 - share))
        return {"mean_probability": probability, "odds": np.where(len(sizes) > 1, odds, np.nan)}

    @property
    def entropy(self) -> float:
        """Relative entropy: 1 if every assignment is certain, 0 if none is better than chance."""
        k = len(self.sizes)
        return 1 - self.totals[0] / (self.weights.sum() * np.log(k)) if k > 1 else np.nan

    def compute_member_averages(self) -> Floats | None:
        """The members' standardized averages; None with covariates, gaps or irregular times."""
        metric = self.clusters.metric
        encoder = metric.layout.encoder
        if (
            len(encoder.adjust)
            or len(encoder.adjust_by_cluster)
            or metric.layout.has_irregular_times
        ):
            return None
        if (self.profile_moments.counts != self.sizes[:, None, None]).any():
            return None
        cells = metric.layout.standardize_values(self.profile_moments.mean)
        return np.where(
            np.isnan(cells), metric.compute_standardized_means(metric.layout.times), cells
        )

    def compute_geometry(
        self, study: Study, reference_model: ClusterModel, seed: int
    ) -> PartitionGeometry:
        """The input of the distance criteria, with inertia in the metric of `reference_model`."""
        metric, sizes = self.clusters.metric, self.weights
        _, within, inertia, _ = self.totals
        curves = metric.compute_standardized_means(study.layout.times)
        is_nonempty = sizes > 0
        if (
            averages := self.compute_member_averages()
        ) is not None:  # measure from these, not the fitted means
            offsets = np.where(is_nonempty[:, None, None], averages - curves, 0)
            within -= sizes @ np.square(metric.whiten_values(offsets)).sum(axis=1)
            inertia -= sizes @ np.square(reference_model.metric.whiten_values(offsets)).sum(axis=1)
            curves = averages

        def compute_sample_distances() -> tuple[Floats, Ints]:
            block, rows = subsampling.draw_uniform_sample(study, PAIRWISE_SAMPLE_SIZE, seed)
            labels = self.labels[rows]
            assigned = Block.from_chunk(metric.layout, block.chunk.take_rows(labels >= 0))
            return compute_pairwise_distances(metric, assigned), labels[labels >= 0]

        radii = self.cluster_sums[4, is_nonempty] / sizes[is_nonempty]
        centres = metric.whiten_values(curves[is_nonempty])
        return PartitionGeometry(
            sizes[is_nonempty],
            max(within, 0.0),
            radii,
            centres,
            max(inertia, 0.0),
            compute_sample_distances,
        )


def assess_models(
    models: list[ClusterModel],
    study: Study,
    times: Floats,
    min_visits: int = 1,
    reference: ReferenceFit | None = None,
) -> list[Assessment]:
    """Assess `models`, with observed means at `times` and inertia in the last model's metric."""
    task = partial(_assess_block, models, times, min_visits)
    return [
        _merge_blocks(model, parts, reference)
        for model, *parts in zip(models, *study.map_blocks(task), strict=True)
    ]


def _assess_block(
    models: list[ClusterModel], times: Floats, min_visits: int, block: Block
) -> list[BlockAssessment]:
    chunk, parts = block.chunk, []
    compute_raw_moments = prepare_observed_moments(chunk, chunk.raw_values, times)
    compute_moments = compute_raw_moments
    if chunk.raw_values is not chunk.values:
        compute_moments = prepare_observed_moments(chunk, chunk.values, times)
    for model in models:
        labels, (memberships, is_atypical, log_likelihoods, squared_distances) = assign_subjects(
            model, block
        )
        metric, reference_metric = model.metric, model.with_metric_of(models[-1])
        metric_block = block.with_layout(metric.layout)
        squared_distances = (
            metric.compute_squared_distances(metric_block)
            if squared_distances is None
            else squared_distances
        )
        is_same_metric = reference_metric is metric or model is models[-1]
        reference_squared = (
            squared_distances
            if is_same_metric
            else reference_metric.compute_squared_distances(metric_block)
        )
        # Outliers are assigned, but excluded from the means and criteria.
        is_outlier = metric.detect_outliers(metric_block, squared_distances)
        cell_counts = np.maximum(metric_block.free_cell_counts, 1)
        gower_factors = metric.layout.n_free_cells / cell_counts * ~is_outlier
        rows = slice(None) if labels.min() >= 0 else np.flatnonzero(labels >= 0)
        k, assigned_labels, weights = model.k, labels[rows], block.weights[rows]
        # Of each assigned subject's own cluster, in a flattened (cluster, subject) array.
        flat_indices = assigned_labels * len(labels) + np.arange(len(labels))[rows]
        distances = squared_distances.take(flat_indices) * gower_factors[rows]
        reference_distances = reference_squared.take(flat_indices) * gower_factors[rows]
        assigned_memberships = memberships[:, rows]
        cluster_sums = [
            np.bincount(assigned_labels, minlength=k),
            np.bincount(assigned_labels, weights, k),
            np.bincount(assigned_labels, weights * memberships.take(flat_indices), k),
            assigned_memberships @ weights,
            np.bincount(assigned_labels, weights * np.sqrt(distances), k),
        ]
        entropies = -np.einsum(
            "ji,ji->i", assigned_memberships, np.log(np.maximum(assigned_memberships, 1e-300))
        )
        terms = np.array([entropies, distances, reference_distances, log_likelihoods[rows]])
        raw = profiled = compute_raw_moments(labels, k)
        if compute_moments is not compute_raw_moments or is_outlier.any():
            profiled = compute_moments(np.where(is_outlier, -1, labels), k)
        codes, sums = compute_reason_codes(chunk, labels, min_visits), np.array(cluster_sums, float)
        labels = labels.astype(np.int8 if k < 128 else np.int64)
        parts.append(
            BlockAssessment(labels, is_atypical, codes, sums, terms @ weights, raw, profiled)
        )
    return parts


def _merge_blocks(
    model: ClusterModel, parts: list[BlockAssessment], reference: ReferenceFit | None
) -> Assessment:
    """Sum the blocks' `parts`, and number the clusters."""
    labels, is_atypical, reason_codes, cluster_sums, totals, raw, profiled = zip(
        *parts, strict=True
    )
    all_labels, sums = np.concatenate(labels), np.sum(cluster_sums, axis=0)
    model, order = (
        match_to_reference(model, all_labels, reference)
        if reference
        else _sort_by_size(model, all_labels, sums[0])
    )
    new_labels = np.append(np.argsort(order), -1).astype(all_labels.dtype)
    pooled = pool_observed_moments(raw, order)
    return Assessment(
        model,
        new_labels.take(all_labels),
        np.concatenate(is_atypical),
        np.concatenate(reason_codes),
        sums[:, order],
        np.sum(totals, axis=0),
        pooled,
        pooled
        if all(map(is_, profiled, raw, strict=True))
        else pool_observed_moments(profiled, order),
    )


def _sort_by_size(model: ClusterModel, labels: Ints, sizes: Floats) -> tuple[ClusterModel, Ints]:
    """The largest cluster first, and that order. Ties are ordered by their first member."""
    first_members = [(labels == j).argmax() for j in range(len(sizes))]
    order = np.lexsort(np.array([first_members, -sizes]))
    return model.take_clusters(order), order
