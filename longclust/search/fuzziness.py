"""Defaults for the fuzzifier and the kernel bandwidth that keep fuzzy clusters distinct.

Equal memberships are always a fixed point of fuzzy c-means. Take the eigenvalues of the second
moments of the unit vectors from the mean to each point. Clusters merge along the direction with
eigenvalue ``l`` once the fuzzifier passes ``1 / (1 - 2 l)``.
"""

import numpy as np
from scipy.spatial.distance import pdist

from longclust._kernels.runtime import Floats

_MIN_FUZZIFIER, _MAX_FUZZIFIER = 1.02, 2.0
_ZERO_TOL = 1e-12


def estimate_fuzzifier(points: Floats, n_clusters: int) -> float:
    """Return the midpoint of 1 and the fuzzifier at which clusters of complete `points` merge."""
    centred = points - points.mean(axis=0)
    sq_norms = np.square(centred).sum(axis=1)
    directions = centred * _invert_norms(sq_norms)[:, None]
    n_points, n_features = directions.shape
    moments = directions.T @ directions if n_features <= n_points else directions @ directions.T
    return _compute_fuzzifier(moments / n_points, n_clusters - 1)


def estimate_kernel_fuzzifier(gram: Floats, n_clusters: int, n_features: int) -> float:
    """As `estimate_fuzzifier`, in the feature space of the kernel matrix `gram`."""
    means = gram.mean(axis=0)
    centred = gram - means - means[:, None] + means.mean()
    inverse_norms = _invert_norms(np.diag(centred))
    moments = centred * inverse_norms * inverse_norms[:, None] / len(gram)
    return _compute_fuzzifier(moments, min(n_clusters - 1, n_features))


def estimate_bandwidth(points: Floats, quantiles: tuple[float, ...] = (0.1, 0.9)) -> float:
    """Average these `quantiles` of the positive squared distances; 1 if all `points` are equal."""
    sq_distances = pdist(points, "sqeuclidean")
    sq_distances = sq_distances[sq_distances > 0]
    return float(np.quantile(sq_distances, quantiles).mean()) if sq_distances.size else 1.0


def _invert_norms(sq_norms: Floats) -> Floats:
    """Return 1 / norm, or 0 for a point at the mean, which has no direction."""
    is_nonzero = sq_norms > _ZERO_TOL * max(np.median(sq_norms), 0.0)
    return is_nonzero / np.sqrt(np.where(is_nonzero, sq_norms, 1.0))


def _compute_fuzzifier(moments: Floats, n_directions: int) -> float:
    eigenvalues = np.linalg.eigvalsh(moments)[::-1][: max(n_directions, 1)]
    # Constant and collinear columns add no direction along which clusters could merge.
    min_eigenvalue = eigenvalues[eigenvalues > _ZERO_TOL].min(initial=0.5)
    if min_eigenvalue >= 0.5:
        return _MAX_FUZZIFIER
    return float(
        np.clip(1 + min_eigenvalue / (1 - 2 * min_eigenvalue), _MIN_FUZZIFIER, _MAX_FUZZIFIER)
    )
