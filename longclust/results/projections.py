"""Projections of subjects onto the axis between neighbouring clusters, and onto a continuum."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import minimum_spanning_tree

from longclust._kernels.runtime import Floats
from longclust.data.blocks import Block, Study
from longclust.models.clusters import ClusterModel, MixtureFit
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.optimization import subsampling
from longclust.results.assignment import assign_subjects
from longclust.selection.separation import measure_cluster_pairs

MAX_PROJECTED_SUBJECTS = 50_000


def project_between_neighbours(
    clusters: ClusterModel, study: Study, ids: pd.Index, names: pd.Index
) -> pd.DataFrame:
    """A row for each member of each pair of clusters joined by their minimum spanning tree."""
    block, rows = subsampling.draw_uniform_sample(study, MAX_PROJECTED_SUBJECTS, 0)
    labels = assign_subjects(clusters, block)[0]
    cluster_pairs = measure_cluster_pairs(clusters, block)
    edge_weights = np.zeros((clusters.k, clusters.k))
    for pair in cluster_pairs:
        edge_weights[pair.first, pair.second] = 1 + np.nan_to_num(pair.distance)
    tree = minimum_spanning_tree(edge_weights).toarray()
    tables = []
    for pair in cluster_pairs:
        if tree[pair.first, pair.second] or tree[pair.second, pair.first]:
            is_member = np.isin(labels, [pair.first, pair.second])
            table = {
                "subject": ids[rows[is_member]],
                "cluster": names[pair.first],
                "neighbour": names[pair.second],
                "position": pair.positions[is_member],
                "axis": pair.axis,
                "distinct": pair.is_distinct,
            }
            tables.append(pd.DataFrame(table))
    columns = ["subject", "cluster", "neighbour", "position", "axis", "distinct"]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)


def project_onto_continuum(clusters: ClusterModel, study: Study) -> Floats | None:
    """Each subject's expected position s in its cluster; NaN if that cluster is not curved."""
    outcome = clusters.normal_outcome if isinstance(clusters, MixtureFit) else None
    if outcome is None or not any(outcome.means.degrees):
        return None
    return np.concatenate(study.map_blocks(partial(_compute_block_positions, clusters, outcome)))


def _compute_block_positions(
    clusters: ClusterModel, outcome: NormalOutcome, block: Block
) -> Floats:
    labels, means = assign_subjects(clusters, block)[0], outcome.means
    node_probabilities = outcome.evaluate_densities(block).intermediates.node_posteriors
    terms = node_probabilities * means.quadrature.node_positions[:, None]
    by_cluster = np.add.reduceat(terms, means.quadrature.node_offsets[:-1])
    is_curved = (labels >= 0) & (np.array(means.degrees)[labels] > 0)
    return np.where(is_curved, by_cluster[labels, np.arange(len(block))], np.nan)
