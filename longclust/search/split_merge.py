"""Starts made from a fitted mixture: by splitting, merging or perturbing its clusters."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from longclust._kernels.runtime import Bools, Floats
from longclust.models.mixture import Mixture
from longclust.search.backend import Backend, encode_labels
from longclust.search.successive_halving import run_successive_halving
from longclust.thresholds import MIN_CLUSTER_SIZE

MIN_MARGIN_TO_PERTURB = 2.0  # median log-density margin; below it, optimization moves the labels


def generate_splits(
    backend: Backend,
    mixture: Mixture,
    splits_per_view: int,
    outlier_splits: int = 0,
    is_nested: bool = False,
) -> list[Mixture]:
    """Starts with one more cluster than `mixture`. If `is_nested`, they have exactly its model."""
    responsibilities = backend.compute_responsibilities(mixture)
    weights, starts = responsibilities * backend.block.weights, []

    def add_split(template: Mixture, cluster: int, is_moved: Bools) -> None:
        split = np.vstack([responsibilities, responsibilities[cluster] * is_moved])
        split[cluster] *= ~is_moved
        parents = np.append(np.arange(mixture.k), cluster)
        if is_nested:
            template, parents = mixture.take_clusters(parents), np.arange(len(parents))
        starts.append(backend.create_mixture(split, template, parents))

    for features, template in backend.get_split_views(mixture):
        for cluster, is_moved in islice(_generate_cuts(features, weights), splits_per_view):
            add_split(template, cluster, is_moved)
    if outlier_splits:  # a new cluster for each subject with the largest score vector
        scores = mixture.compute_scores(backend.block)[1][:, : mixture.trajectory.n_parameters]
        for subject in np.argsort(-np.square(scores).sum(axis=1))[:outlier_splits]:
            cluster = int(responsibilities[:, subject].argmax())
            add_split(template, cluster, np.arange(len(scores)) == subject)
    return starts


def search_nested_split(backend: Backend, mixture: Mixture) -> Any:
    """The best fit of the model of `mixture` with one more cluster, or None if none can split."""
    optimizers = backend.create_optimizers(generate_splits(backend, mixture, 1, is_nested=True))
    return next(iter(run_successive_halving(backend, optimizers, [(6, 1), (30, 1)])), None)


def run_split_and_merge(backend: Backend, best: Any, n_starts: int, seed: int) -> Any:
    """Remove each cluster in turn and split another; then perturb the best fit's memberships."""
    k, starts = best.mixture.k, []
    for cluster in range(k):
        merged = best.mixture.take_clusters(np.delete(np.arange(k), cluster))
        starts += generate_splits(backend, merged, max(n_starts // (4 * k), 1), n_starts // 20)
    optimizers = backend.create_optimizers(starts)
    candidates = run_successive_halving(backend, optimizers, [(4, 5), (6, 2)])
    (best,) = run_successive_halving(backend, [best, *candidates], [(8, 2), (20, 1)])
    rng = np.random.default_rng([seed, k, 2])
    candidates = backend.create_optimizers(
        backend.create_mixture(responsibilities, best.mixture, np.arange(k))
        for responsibilities in _perturb_memberships(backend, best.mixture, n_starts // 3, rng)
    )
    return run_successive_halving(backend, [best, *candidates], [(6, 4), (6, 2), (20, 1)])[0]


def _generate_cuts(features: Floats, weights: Floats) -> Iterator[tuple[int, Bools]]:
    """A cluster and one side of it: along each principal axis, then across each one's skew.

    The clusters come in decreasing order of elongation. `weights` are by (cluster, subject).
    """
    sizes, n_features = weights.sum(axis=1), features.shape[1]
    centres = weights @ features / (sizes[:, None] + 1e-300)
    residuals = features - centres[:, None]
    squares, axes = np.linalg.eigh((residuals.swapaxes(1, 2) * weights[:, None]) @ residuals)
    pooled_variance = squares.sum() / (sizes.sum() * n_features)
    if not pooled_variance > 0:
        return
    # The largest singular value of pure noise is near the sum of these two roots.
    elongations = np.sqrt(squares[:, -1].clip(0) / pooled_variance) - sizes**0.5 - n_features**0.5
    is_divisible = (sizes >= 2 * MIN_CLUSTER_SIZE - 0.5) & (squares[:, -1] > 0)
    clusters = [int(j) for j in np.argsort(-elongations) if is_divisible[j]]
    for j in clusters:
        yield j, _find_best_cut(residuals[j] @ axes[j, :, -1], weights[j])
    for j in clusters:
        shares = weights[j] / sizes[j]
        whitened = residuals[j] @ axes[j] / np.sqrt(squares[j].clip(0) + 0.02 * squares[j, -1])
        scores = whitened @ (shares * np.square(whitened).sum(axis=1) @ whitened)
        yield j, scores > np.sqrt(shares @ scores**2)


def _find_best_cut(scores: Floats, weights: Floats) -> Bools:
    """The upper side of the most likely cut of centred `scores` into two normal groups."""
    scores = scores * np.sign(weights @ scores**3 or 1)
    order, total = np.argsort(scores), weights.sum()
    lower = weights[order].cumsum().clip(1e-9, total - 1e-9)
    upper = total - lower
    between = (weights * scores)[order].cumsum() ** 2 * total / (lower * upper)
    within_share = np.maximum(1 - between / (weights @ scores**2), 1e-12)
    gains = -total * np.log(within_share) + 1.5 * (lower * np.log(lower) + upper * np.log(upper))
    gains[np.minimum(lower, upper) < MIN_CLUSTER_SIZE - 0.5] = -np.inf
    return scores > scores[order[gains.argmax()]]


def _perturb_memberships(
    backend: Backend, mixture: Mixture, n_starts: int, rng: np.random.Generator
) -> Iterator[Floats]:
    """Memberships drawn with Gumbel noise, which moves the subjects near a boundary."""
    log_densities = mixture.trajectory.evaluate_densities(backend.block).log_densities
    runner_up, highest = np.sort(log_densities, axis=0)[-2:]
    margins = highest - runner_up
    if np.median(margins) > MIN_MARGIN_TO_PERTURB:
        for quantile in np.resize([0.15, 0.3, 0.5], n_starts):
            noise = np.quantile(margins, quantile) / 2 * rng.gumbel(size=log_densities.shape)
            yield encode_labels((log_densities + noise).argmax(axis=0), mixture.k)
