"""The terms in which a curve over time is reported, in the user's unit of time."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyvander
from scipy.special import comb

from longclust._kernels.runtime import Floats
from longclust.data.basis import Basis, evaluate_legendre, interpolate_linearly
from longclust.data.layout import Layout


class TimeTerms(NamedTuple):
    """The terms are `matrix` times the curve's values at the normalized times `nodes`."""

    names: list[str]
    nodes: Floats
    matrix: Floats


@lru_cache(64)
def build_polynomial_terms(layout: Layout, n_terms: int) -> TimeTerms:
    """The coefficients of the powers of the time since the origin."""
    nodes, power = np.linspace(0, 1, n_terms), np.arange(n_terms)
    middle = (0.5 - layout.normalized_origin) * layout.time_span
    exponents = np.maximum(power - power[:, None], 0)
    expansion = comb(power, power[:, None]) * (-middle) ** exponents / layout.time_span**power
    names = ["intercept", "time", *(f"time^{exponent}" for exponent in power[2:])][:n_terms]
    return TimeTerms(names, nodes, expansion @ np.linalg.inv(polyvander(nodes - 0.5, n_terms - 1)))


@lru_cache(64)
def build_time_terms(layout: Layout, basis: Basis, n_terms: int) -> TimeTerms:
    """For a curve in the first `n_terms` of `basis`. A spline is given by its values at knots."""
    if basis.is_polynomial:
        return build_polynomial_terms(layout, n_terms)
    nodes = basis.knots[np.linspace(0, len(basis.knots) - 1, n_terms).round().astype(int)]
    times, identity = layout.denormalize_times(nodes).round(9), np.eye(n_terms)
    if not basis.is_piecewise:
        return TimeTerms([f"time={time:.6g}" for time in times], nodes, identity)
    intercept = interpolate_linearly(np.array([layout.normalized_origin]), nodes, identity)
    slopes = np.diff(identity, axis=0) / (np.diff(nodes)[:, None] * layout.time_span)
    knots = [f"{time:.6g}" for time in times[1:-1]]
    names = [f"time from {start} to {stop}" for start, stop in pairwise(knots)]
    names = ["intercept", f"time before {knots[0]}", *names, f"time after {knots[-1]}"]
    return TimeTerms(names, nodes, np.vstack([intercept, slopes]))


def convert_legendre(layout: Layout, coefficients: Floats) -> dict[str, float]:
    """The named terms of a polynomial, from its `coefficients` of `evaluate_legendre`."""
    names, nodes, matrix = build_polynomial_terms(layout, len(coefficients))
    values = matrix @ evaluate_legendre(nodes, len(nodes)) @ coefficients
    return dict(zip(names, values.tolist(), strict=True))
