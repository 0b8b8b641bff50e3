"""Quadrature for clusters whose mean is a curve in a continuous latent variable.

A subject has a latent position s ~ N(0, 1), and its mean is a polynomial in s, in the Hermite basis
so that the first coefficient is the cluster mean. The integral over s is a sum over *nodes*.
Squared distances and all other M-step sums are polynomials in s of twice that degree, so they are
computed at a few Chebyshev points (*anchors*) and interpolated exactly to the nodes.

A cluster of degree 0 has one anchor and one node.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from numpy.polynomial.hermite_e import hermevander
from scipy.linalg import block_diag

from longclust._kernels.runtime import Floats, Ints

NODE_POSITIONS = np.linspace(-3.6, 3.6, 33)


class Quadrature(NamedTuple):
    has_continuum: bool
    column_offsets: Ints  # offsets of each cluster's coefficients; length k + 1
    anchor_offsets: Ints
    node_offsets: Ints
    design: Floats  # (anchor, column)
    interpolation: Floats  # (node, anchor)
    node_clusters: Ints  # the cluster of each node
    node_positions: Floats
    log_weights: Floats


@lru_cache(256)
def build_quadrature(degrees: tuple[int, ...]) -> Quadrature:
    positions = [NODE_POSITIONS if degree else np.zeros(1) for degree in degrees]
    anchors = [NODE_POSITIONS[-1] * chebpts1(2 * degree + 1) for degree in degrees]
    designs = [hermevander(s, degree) for s, degree in zip(anchors, degrees, strict=True)]
    interpolations = [
        hermevander(s, len(points) - 1) @ np.linalg.inv(hermevander(points, len(points) - 1))
        for s, points in zip(positions, anchors, strict=True)
    ]
    log_weights = [-(s**2) / 2 - np.log(np.exp(-(s**2) / 2).sum()) for s in positions]
    return Quadrature(
        has_continuum=any(degrees),
        column_offsets=np.cumsum([0, *(degree + 1 for degree in degrees)]),
        anchor_offsets=np.cumsum([0, *map(len, anchors)]),
        node_offsets=np.cumsum([0, *map(len, positions)]),
        design=np.ascontiguousarray(block_diag(*designs)),
        interpolation=block_diag(*interpolations),
        node_clusters=np.repeat(np.arange(len(degrees)), list(map(len, positions))),
        node_positions=np.concatenate(positions),
        log_weights=np.concatenate(log_weights),
    )


def restandardize_coefficients(coefficients: Floats, weights: Floats) -> Floats:
    """Reparameterize the curve so that s has mean 0 and variance 1 under the node `weights`.

    EM alone needs hundreds of iterations for this. It moves the nodes and can lower the
    likelihood, so it is used in the first iterations only.
    """
    degree = coefficients.shape[-1] - 1
    probabilities = weights / max(weights.sum(), 1e-300)
    mean = float(probabilities @ NODE_POSITIONS)
    sd = max(float(probabilities @ NODE_POSITIONS**2) - mean**2, 0.25) ** 0.5
    points = np.arange(degree + 1.0) - degree / 2
    old_basis, new_basis = hermevander(mean + sd * points, degree), hermevander(points, degree)
    return coefficients @ np.linalg.solve(new_basis, old_basis).T
