"""Counts whose mean is exp(z) times the exposure."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import digamma, expit, gammaln

from longclust._kernels.families import counts
from longclust._kernels.families.dispatch import FamilyKernel
from longclust._kernels.runtime import Bools, Floats
from longclust.data.layout import Layout
from longclust.models.glmm.families.base import (
    MIN_PROBABILITY,
    EncodedValues,
    Family,
    FamilyEstimate,
    approximate_beta_cdf,
)
from longclust.models.time_terms import convert_legendre

MAX_LOG_MEAN = 40.0


@dataclass(frozen=True)
class PoissonFamily(Family):
    name = "poisson"
    takes_exposure = True
    min_exposure: float = field(default=0.0, kw_only=True)  # at or below it, a count is missing

    @property
    def description(self) -> str:
        return "Poisson counts"

    def find_unsupported(self, y: Floats) -> tuple[Bools, str]:
        return (y < 0) | (np.floor(y) < y), "whole numbers from 0 up"

    def encode_values(self, y: Floats) -> EncodedValues:
        is_observed = ~np.isnan(y)
        codes = np.full(y.shape, -1)
        unique_values, codes[is_observed] = np.unique(y[is_observed], return_inverse=True)
        log_factorials = np.append(gammaln(unique_values + 1), 0)[codes].sum(axis=0)
        values = np.stack([y, np.log(np.abs(y) + 0.5)], axis=1)
        return EncodedValues(values, -log_factorials, unique_values, codes)

    def compute_initial_values(
        self, y: Floats, weights: Floats, exposures: Floats
    ) -> tuple[float, Floats]:
        return float(np.log((weights @ y + 0.5) / (weights @ exposures))), np.zeros(self.n_aux)

    def get_kernels(self, has_variances: bool) -> tuple[FamilyKernel, ...]:
        return (counts.integrate_poisson if has_variances else counts.evaluate_poisson,)

    def compute_mean(self, z: Floats, aux: Floats, aux_params: Floats) -> Floats:
        return _apply_inverse_link(z)

    def draw_values(
        self, z: Floats, aux: Floats, aux_params: Floats, rng: np.random.Generator
    ) -> Floats:
        return rng.poisson(_apply_inverse_link(z)).astype(float)

    def compute_marginal_mean(
        self, aux: Floats, means: Floats, variances: Floats, aux_params: Floats
    ) -> Floats:
        return self.compute_mean(means + variances / 2, aux, aux_params)

    def convert_to_intervals(self, values: Floats) -> Floats:
        """The count y stands for x from log(y) to log(y + 1)."""
        with np.errstate(divide="ignore"):
            return np.log([values[:, 0], values[:, 0] + 1])

    def compute_latent_limits(self, aux_params: Floats) -> tuple[float, float]:
        return 0.0, np.inf

    def convert_to_values(self, x: Floats, aux_params: Floats) -> Floats:
        return np.ceil(np.expm1(x))

    def estimate_noise_variance(self, aux: Floats, z: Floats) -> Floats:
        return expit(-z)

    def approximate_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats:
        return _compute_count_cdf(x, means, variances, 0.0)

    def is_saturated(self, z: Floats, aux_params: Floats) -> Bools:
        return np.asarray(z < np.log(MIN_PROBABILITY))


@dataclass(frozen=True)
class NegativeBinomialFamily(PoissonFamily):
    """The variance is mean + mean^2 / size, and the auxiliary parameter is log(size)."""

    name = "negative_binomial"
    n_time_aux = 1

    @property
    def description(self) -> str:
        return "negative binomial counts"

    def get_kernels(self, has_variances: bool) -> tuple[FamilyKernel, ...]:
        return (counts.integrate_negbin if has_variances else counts.evaluate_negbin,)

    def compute_log_constants(
        self, encoded: EncodedValues, aux_params: Floats
    ) -> tuple[Floats, Floats]:
        size = np.exp(aux_params[:, :1])
        total = np.append(encoded.unique_values, 0) + size  # a missing count adds 0, as a 0 does
        tables = np.array([gammaln(total) - gammaln(size), size * (digamma(total) - digamma(size))])
        log_terms, derivatives = tables.take(encoded.codes, axis=2).sum(axis=2)
        return log_terms, derivatives[None]

    def draw_values(
        self, z: Floats, aux: Floats, aux_params: Floats, rng: np.random.Generator
    ) -> Floats:
        return rng.poisson(rng.gamma(np.exp(aux), _apply_inverse_link(z - aux))).astype(float)

    def approximate_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats:
        return _compute_count_cdf(x, means, variances, np.exp(-aux))

    def list_estimates(
        self, aux_params: Floats, layout: Layout, unit: float
    ) -> list[FamilyEstimate]:
        on_bound = bool(aux_params[0] > 7)
        return [FamilyEstimate("family", "size", float(np.exp(aux_params[0])), "log", on_bound)]


@dataclass(frozen=True)
class ZeroInflatedFamily(PoissonFamily):
    """A structural zero or a Poisson count. The zero's log odds are a polynomial in time."""

    name = "zip"
    degree: int = 0

    @property
    def description(self) -> str:
        text = "zero-inflated Poisson counts"
        if self.degree:
            text += f" (the log odds of an extra zero being of degree {self.degree} in time)"
        return text

    @property
    def n_time_aux(self) -> int:
        return self.degree + 1

    def compute_initial_values(
        self, y: Floats, weights: Floats, exposures: Floats
    ) -> tuple[float, Floats]:
        log_mean, _ = super().compute_initial_values(y, weights, exposures)
        return log_mean, np.append(-1.0, np.zeros(self.degree))

    def get_kernels(self, has_variances: bool) -> tuple[FamilyKernel, ...]:
        return (*super().get_kernels(has_variances), counts.inflate_zeros)

    def compute_mean(self, z: Floats, aux: Floats, aux_params: Floats) -> Floats:
        return np.asarray(_apply_inverse_link(z) * expit(-aux))

    def draw_values(
        self, z: Floats, aux: Floats, aux_params: Floats, rng: np.random.Generator
    ) -> Floats:
        return super().draw_values(z, aux, aux_params, rng) * (rng.logistic(size=z.shape) > aux)

    def approximate_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats:
        p_zero = expit(aux)
        return p_zero * (x >= 0) + (1 - p_zero) * _compute_count_cdf(x, means, variances, 0.0)

    def list_estimates(
        self, aux_params: Floats, layout: Layout, unit: float
    ) -> list[FamilyEstimate]:
        return [
            FamilyEstimate("family", f"zero:{term}", value, on_bound=bool(abs(aux_params[0]) > 8))
            for term, value in convert_legendre(layout, aux_params[: self.n_aux]).items()
        ]


def _apply_inverse_link(z: Floats) -> Floats:
    return np.exp(np.minimum(z, MAX_LOG_MEAN))


def _compute_count_cdf(
    x: Floats, means: Floats, variances: Floats, dispersion: Floats | float
) -> Floats:
    """Return P(Y <= exp(x) - 1) under the negative binomial with the same two moments."""
    variances = np.minimum(variances, 2.0)  # above this, the moments describe only the tail
    size = 1 / np.maximum(np.exp(variances) * (1 + dispersion) - 1, 1e-6)
    p_success = size / (size + _apply_inverse_link(means + variances / 2))
    cdf = approximate_beta_cdf(size, _apply_inverse_link(np.maximum(x, 0)), p_success)
    return np.where(x < 0, 0, cdf)
