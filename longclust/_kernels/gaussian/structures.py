"""Correlation structures: their formulas, parameters and bounds.

Times are scaled to [0, 1], and serial correlation is measured at the typical spacing of visits, so
nothing depends on the unit of time. A continuous-time structure is a sum of random effects, a
serial process and noise: it needs an entry in `STRUCTURES` and a branch in `decompose_covariance`.
A structure that needs a common grid has its branch in `_fill_by_position`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Legendre, Polynomial

from longclust._kernels.runtime import Floats, kernel, subroutine

INDEPENDENCE, EXCHANGEABLE, CAR1, EXPONENTIAL, INTERCEPT_SERIAL, MATERN = range(6)
GROWTH, QUADRATIC_GROWTH, FACTOR = range(6, 9)
AR1, ARMA11, TOEPLITZ, ANTEDEPENDENCE, UNSTRUCTURED = range(9, 14)  # these need a grid
CONSTANT, TREND, BY_TIME = range(3)
VARIANCE_MODELS = ("constant", "trend", "by_time")

MAX_CORRELATION = 1 - 1e-7
# A parameter is (start, lower bound, upper bound).
Parameter = tuple[float, float, float]
RHO: Parameter = (0.0, -MAX_CORRELATION, MAX_CORRELATION)
DECAY: Parameter = (0.5, 1e-4, MAX_CORRELATION)
FRACTION: Parameter = (0.3, 0.0, MAX_CORRELATION)
VARIANCE_RATIO: Parameter = (1.0, 0.0, 1e7)
SLOPE: Parameter = (0.0, -30.0, 30.0)
LOG_RATIO: Parameter = (0.0, -9.0, 9.0)
LOADING: Parameter = (0.0, -3e3, 3e3)


class EncodedStructure(NamedTuple):
    """A structure and a variance model. The variance's parameters come last."""

    code: int
    variance_code: int
    rank: int  # number of random effects
    n_terms: int  # number of Legendre polynomials in time that span the random effects
    lower: Floats
    upper: Floats


class ReportingScales(NamedTuple):
    """The scales that convert parameters to the user's units."""

    span: float  # of the study, in its unit of time
    spacing: float  # typical time between visits
    variance: float  # the overall factor of the covariance
    effects_covariance: Floats  # covariance of the random effects, by Legendre term
    start: float  # the first time, counted from the origin of the reported coefficients


@dataclass(frozen=True)
class StructureDefinition:
    code: int
    list_parameters: Callable[[int], list[Parameter]]  # given the number of visits
    report_parameters: Callable[[Floats, ReportingScales], dict[str, float]]
    n_effects: int = 0  # number of random effects: intercept, slope, quadratic

    @property
    def is_continuous_time(self) -> bool:
        """Whether the structure is defined at arbitrary times, not only on a common grid."""
        return self.code < AR1


def list_loading_parameters(rank: int, n_terms: int) -> list[Parameter]:
    """List the parameters of a triangular loading matrix, which fixes the factors' rotation."""
    return [(float(a == r), *LOADING[1:]) for r in range(rank) for a in range(r, n_terms)]


def _compute_range(decay: float, units: ReportingScales) -> float:
    return -units.spacing / np.log(decay)


def _report_rhos(theta: Floats, _: ReportingScales) -> dict[str, float]:
    return {f"rho_{u}": rho for u, rho in enumerate(theta, 1)}


def _report_fractions(theta: Floats, units: ReportingScales) -> dict[str, float]:
    decay, nugget, intercept = theta
    return {
        "intercept": intercept,
        "serial": (1 - intercept) * (1 - nugget),
        "noise": (1 - intercept) * nugget,
        "range": _compute_range(decay, units),
    }


def _report_growth(_: Floats, units: ReportingScales) -> dict[str, float]:
    """Report the covariance of the coefficients of 1, t and t^2."""
    n = len(units.effects_covariance)
    names, powers = ("intercept", "slope", "quadratic")[:n], np.zeros((n, n))
    for a in range(n):
        powers[: a + 1, a] = (
            Legendre.basis(a, [units.start, units.start + units.span]).convert(kind=Polynomial).coef
        )
    cov = units.variance * powers @ units.effects_covariance @ powers.T
    return {
        **{f"{name}_variance": cov[a, a] for a, name in enumerate(names)},
        **{f"{names[b]}_{names[a]}_covariance": cov[a, b] for a in range(n) for b in range(a)},
        "noise_variance": units.variance,
    }


def _report_factors(theta: Floats, units: ReportingScales) -> dict[str, float]:
    """Report the variance of each principal component, averaged over time."""
    norms = (2 * np.arange(len(units.effects_covariance)) + 1) ** -0.5
    eigenvalues = (
        np.linalg.eigvalsh(units.effects_covariance * np.outer(norms, norms))[::-1] * units.variance
    )
    variances = eigenvalues[eigenvalues > 1e-12 * eigenvalues[0]]
    return {
        **{f"factor_{r}_variance": variance for r, variance in enumerate(variances, 1)},
        "noise_variance": units.variance,
    }


STRUCTURES = {
    "independence": StructureDefinition(INDEPENDENCE, lambda _: [], lambda p, u: {}),
    "exchangeable": StructureDefinition(
        EXCHANGEABLE, lambda _: [RHO], lambda p, u: {"rho": p[0]}, 1
    ),
    "ar1": StructureDefinition(AR1, lambda _: [RHO], lambda p, u: {"phi": p[0]}),
    "car1": StructureDefinition(
        CAR1, lambda _: [DECAY], lambda p, u: {"phi": np.exp(-1 / _compute_range(p[0], u))}
    ),
    "exponential": StructureDefinition(
        EXPONENTIAL,
        lambda _: [DECAY, FRACTION],
        lambda p, u: {"range": _compute_range(p[0], u), "nugget": p[1]},
    ),
    "arma11": StructureDefinition(
        ARMA11, lambda _: [(0.5, *RHO[1:]), RHO], lambda p, u: {"phi": p[0], "theta": p[1]}
    ),
    "toeplitz": StructureDefinition(
        TOEPLITZ, lambda n_visits: [RHO] * (n_visits - 1), _report_rhos
    ),
    "intercept_serial": StructureDefinition(
        INTERCEPT_SERIAL, lambda _: [DECAY, FRACTION, FRACTION], _report_fractions, 1
    ),
    "matern": StructureDefinition(
        MATERN, lambda _: [DECAY, FRACTION, FRACTION], _report_fractions, 1
    ),
    "growth": StructureDefinition(
        GROWTH, lambda _: [VARIANCE_RATIO, SLOPE, VARIANCE_RATIO], _report_growth, 2
    ),
    "quadratic_growth": StructureDefinition(
        QUADRATIC_GROWTH, lambda _: list_loading_parameters(3, 3), _report_growth, 3
    ),
    # its loadings depend on its rank
    "factor": StructureDefinition(FACTOR, lambda _: [], _report_factors),
    "antedependence": StructureDefinition(
        ANTEDEPENDENCE, lambda n_visits: [RHO] * (n_visits - 1), _report_rhos
    ),
    "unstructured": StructureDefinition(
        UNSTRUCTURED, lambda n_visits: [RHO] * (n_visits * (n_visits - 1) // 2), _report_rhos
    ),
}


@kernel
def decompose_covariance(
    spec: EncodedStructure, theta: Floats
) -> tuple[Floats, Floats, float, float]:
    """Return loadings by (effect, term), the effects' variances, and serial and noise variance.

    The serial correlation, if any, decays by the factor `theta[0]` over the typical spacing.
    """
    code = spec.code
    effect_loadings = np.zeros((spec.rank, spec.n_terms))
    variances = np.ones(spec.rank)
    serial, noise = 0.0, 1.0
    if code == EXCHANGEABLE:
        effect_loadings[0, 0], variances[0], noise = 1.0, theta[0], 1 - theta[0]
    elif code == CAR1:
        serial, noise = 1.0, 0.0
    elif code == EXPONENTIAL:
        serial, noise = 1 - theta[1], theta[1]
    elif code in (INTERCEPT_SERIAL, MATERN):
        effect_loadings[0, 0], variances[0] = 1.0, theta[2]
        serial, noise = (1 - theta[2]) * (1 - theta[1]), (1 - theta[2]) * theta[1]
    elif code == GROWTH:
        effect_loadings[0, 0], effect_loadings[0, 1], effect_loadings[1, 1] = 1.0, theta[1] / 2, 0.5
        variances[0], variances[1] = theta[0], theta[2]
    elif code in (QUADRATIC_GROWTH, FACTOR):
        index = 0
        for r in range(spec.rank):
            for a in range(r, spec.n_terms):
                effect_loadings[r, a], index = theta[index], index + 1
    return effect_loadings, variances, serial, noise


@kernel
def compute_legendre_basis(times: Floats, n_terms: int) -> Floats:
    """Evaluate Legendre polynomials by (term, time). If `n_terms > 3`, clip `times` to [0, 1]."""
    out = np.ones((n_terms, len(times)))
    for i, time in enumerate(times):
        x, previous = 2 * time - 1 if n_terms <= 3 else min(max(2 * time - 1, -1.0), 1.0), 0.0
        for a in range(1, n_terms):
            out[a, i] = ((2 * a - 1) * x * out[a - 1, i] - (a - 1) * previous) / a
            previous = out[a - 1, i]
    return out


@subroutine
def _fill_by_time(
    spec: EncodedStructure, theta: Floats, times: Floats, spacing: float, out: Floats
) -> None:
    effect_loadings, variances, serial, noise = decompose_covariance(spec, theta)
    n, rate = len(times), -np.log(theta[0]) / spacing if serial else 0.0
    effects, decays = (
        np.dot(effect_loadings, compute_legendre_basis(times, spec.n_terms)),
        np.ones(n),
    )
    matern_rate = rate if spec.code == MATERN else 0.0
    for i in range(n):
        step_decay = np.exp(-rate * (times[i] - times[i - 1])) if serial and i else 1.0
        for j in range(i):
            decays[j] = decays[j] * step_decay if decays[j] > 1e-30 else 0.0  # subnormals are slow
        for j in range(i + 1):
            out[i, j] = serial * decays[j] * (1 + matern_rate * (times[i] - times[j]))
        for r in range(spec.rank):
            for j in range(i + 1):
                out[i, j] += variances[r] * effects[r, i] * effects[r, j]
        out[i, i] += noise


@subroutine
def _fill_by_position(code: int, theta: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i, i] = 1.0
        for j in range(i):
            if code == TOEPLITZ:
                out[i, j] = theta[i - j - 1]
            elif code == UNSTRUCTURED:
                out[i, j] = theta[i * (i - 1) // 2 + j]
            elif code == ARMA11 and j == i - 1:
                phi, ma = theta[0], theta[1]
                out[i, j] = (1 + phi * ma) * (phi + ma) / (1 + 2 * phi * ma + ma * ma)
            else:  # a product of the correlations between adjacent visits
                product = out[i - 1, j] * theta[i - 1 if code == ANTEDEPENDENCE else 0]
                out[i, j] = product if abs(product) > 1e-30 else 0.0


@kernel
def fill_covariance(
    spec: EncodedStructure, theta: Floats, times: Floats, spacing: float, out: Floats
) -> None:
    """Write the covariance of one variable at `times`, up to an overall factor, into `out`."""
    n = len(times)
    if spec.code < AR1:
        _fill_by_time(spec, theta, times, spacing, out)
    else:
        _fill_by_position(spec.code, theta, out)
    if spec.variance_code != CONSTANT:
        for i in range(n):
            if spec.variance_code == TREND:
                sd = np.exp(theta[-1] * (times[i] - 0.5))
            else:
                sd = np.exp(theta[len(theta) - n + i]) if i else 1.0
            for j in range(i + 1):
                out[i, j] *= sd
            for j in range(i, n):
                out[j, i] *= sd
    for i in range(n):
        for j in range(i):
            out[j, i] = out[i, j]
