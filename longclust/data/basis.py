"""Polynomial, piecewise linear and natural cubic spline bases for the cluster means."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from longclust._kernels.runtime import Floats


@dataclass(frozen=True, eq=False)
class Basis:
    """Basis functions that are orthonormal at the knots, in order of increasing roughness.

    The first three span the quadratics; all of them span arbitrary values at the knots.
    """

    knots: Floats  # in normalized time
    values: Floats  # (knot, term)
    is_polynomial: bool = False  # between the knots; otherwise a natural cubic spline
    is_piecewise: bool = False  # linear between the knots

    @classmethod
    def from_times(cls, times: Floats, n_terms: int, is_polynomial: bool = False) -> Basis:
        """A basis of at most `n_terms` terms, with knots at quantiles of the distinct `times`."""
        knots = times if n_terms >= len(times) else np.quantile(times, np.linspace(0, 1, n_terms))
        n_knots = len(knots)
        curves = legvander(2 * knots - 1, n_knots - 1 if is_polynomial else min(n_knots - 1, 2))
        if n_knots > 3 and not is_polynomial:
            differences, gram = _build_spline_penalty_matrices(knots)
            roughness = differences.T @ np.linalg.solve(gram, differences)
            curves = np.column_stack([curves, np.linalg.eigh(roughness)[1][:, 3:]])
        return cls(knots, np.ascontiguousarray(np.linalg.qr(curves)[0]), is_polynomial)

    def evaluate(self, times: Floats) -> Floats:
        """The basis at `times`, as (time, term). A spline is extrapolated linearly."""
        knots, n_knots = self.knots, len(self.knots)
        if np.array_equal(times, knots):
            return self.values
        if self.is_piecewise:
            return interpolate_linearly(times, knots, self.values)
        if self.is_polynomial or n_knots <= 2:
            coefficients = np.linalg.solve(legvander(2 * knots - 1, n_knots - 1), self.values)
            return legvander(2 * times - 1, n_knots - 1) @ coefficients
        from scipy.interpolate import CubicSpline

        spline = CubicSpline(knots, self.values, bc_type="natural")
        clipped = np.clip(times, knots[0], knots[-1])
        terms = spline(clipped)
        is_outside = times != clipped
        terms[is_outside] += (times - clipped)[is_outside, None] * spline(clipped[is_outside], 1)
        return terms


def evaluate_legendre(times: Floats, n_terms: int) -> Floats:
    """Evaluate Legendre polynomials, orthonormal on [0, 1], on a new last axis."""
    return np.asarray(legvander(2 * times - 1, n_terms - 1) * np.sqrt(2 * np.arange(n_terms) + 1))


def interpolate_linearly(times: Floats, knots: Floats, values: Floats) -> Floats:
    """The (knot, term) `values` at `times`, with the first and last pieces extended."""
    pieces = np.searchsorted(knots[1:-1], times)
    fractions = ((times - knots[pieces]) / np.diff(knots)[pieces])[..., None]
    return (1 - fractions) * values[pieces] + fractions * values[pieces + 1]


def _build_spline_penalty_matrices(knots: Floats) -> tuple[Floats, Floats]:
    """D and R such that a natural spline through y has squared curvature y'D'(R^-1)Dy."""
    spacings = np.diff(knots)
    differences = np.diff(np.diff(np.eye(len(knots)), axis=0) / spacings[:, None], axis=0)
    off_diagonal = np.diag(spacings[1:-1] / 6, 1)
    return differences, np.diag((spacings[:-1] + spacings[1:]) / 3) + off_diagonal + off_diagonal.T
