"""Numbering a fit's clusters to agree with those of another fit to the same subjects."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.models.clusters import ClusterModel, MixtureFit
from longclust.models.glmm.outcome import GLMMOutcome


class ReferenceFit(NamedTuple):
    """The clusters that a fit starts from, and whose numbering it takes."""

    clusters: ClusterModel
    probabilities: Floats  # (subject, cluster), without NaN


def match_to_reference(
    clusters: ClusterModel, labels: Ints, reference: ReferenceFit
) -> tuple[ClusterModel, Ints]:
    """`clusters` in the order that best agrees with `reference`, and that order.

    A dual model's groups are matched for each variable, so that empty clusters are matched too.
    """
    from scipy.optimize import linear_sum_assignment

    overlaps = reference.probabilities.T @ (labels[:, None] == np.arange(clusters.k))
    groups, reference_groups = _get_group_table(clusters), _get_group_table(reference.clusters)
    matched_columns = []
    for own, other in zip(groups.T, reference_groups.T, strict=True):
        indicators = np.eye(own.max() + 1)
        group_overlaps = indicators[other].T @ overlaps @ indicators[own]
        matched_columns.append(linear_sum_assignment(group_overlaps, maximize=True)[1][other])
    order = np.array([groups.tolist().index(x) for x in np.transpose(matched_columns).tolist()])
    matched = clusters.take_clusters(order)
    if groups.shape[1] > 1:
        assert isinstance(matched, MixtureFit)
        model = matched.mixture.trajectory
        assert isinstance(model, GLMMOutcome)
        model = model.replace_spec(groups=tuple(map(tuple, reference_groups.tolist())))
        matched = replace(matched, mixture=replace(matched.mixture, trajectory=model))
    return matched, order


def _get_group_table(clusters: ClusterModel) -> Ints:
    """By (cluster, variable) in a dual model. Otherwise one column, with a group per cluster."""
    if isinstance(clusters, MixtureFit) and (
        groups := clusters.mixture.trajectory.specification.groups
    ):
        return np.array(groups)
    return np.arange(clusters.k)[:, None]
