"""Proportions: the beta distribution with a logit link (Ferrari and Cribari-Neto 2004)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, expit, gammaln, logit

from longclust._kernels.families import beta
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
from longclust.models.glmm.families.ordinal import LOGISTIC_PRECISION

MIN_PROPORTION = 1e-12  # of a simulated value, which could otherwise round to a bound


@dataclass(frozen=True)
class BetaFamily(Family):
    """(value - low) / (high - low) has mean m = expit(z) and variance m (1 - m) / (1 + precision).

    The auxiliary parameter is log(precision).
    """

    name = "beta"
    n_time_aux = 1
    low: float = 0.0
    high: float = 1.0

    @property
    def description(self) -> str:
        return "beta-distributed proportions"

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    def _rescale(self, y: Floats) -> Floats:
        return (y - self.low) / (self.high - self.low)

    def find_unsupported(self, y: Floats) -> tuple[Bools, str]:
        support = f"values strictly between its bounds, {self.low:g} and {self.high:g}"
        return (y <= self.low) | (y >= self.high), support

    def encode_values(self, y: Floats) -> EncodedValues:
        proportions = self._rescale(y)
        values = np.stack([np.log(proportions), np.log1p(-proportions)], axis=1)
        log_jacobians = values.sum(axis=1) + np.log(self.high - self.low)
        return EncodedValues(values, -np.nansum(log_jacobians, axis=0))

    def compute_initial_values(
        self, y: Floats, weights: Floats, exposures: Floats
    ) -> tuple[float, Floats]:
        proportions = self._rescale(y)
        mean = np.average(proportions, weights=weights)
        variance = np.average((proportions - mean) ** 2, weights=weights)
        return float(logit(mean)), np.log([max(mean * (1 - mean) / variance - 1, 0.1)])

    def get_kernels(self, has_variances: bool) -> tuple[FamilyKernel, ...]:
        return (beta.integrate_beta if has_variances else beta.evaluate_beta,)

    def compute_log_constants(
        self, encoded: EncodedValues, aux_params: Floats
    ) -> tuple[Floats, Floats]:
        precision = np.exp(aux_params[:, :1])
        counts = (~np.isnan(encoded.values[:, 0])).sum(axis=0)
        return gammaln(precision) * counts, (precision * digamma(precision) * counts)[None]

    def compute_mean(self, z: Floats, aux: Floats, aux_params: Floats) -> Floats:
        return np.asarray(self.low + (self.high - self.low) * expit(z))

    def draw_values(
        self, z: Floats, aux: Floats, aux_params: Floats, rng: np.random.Generator
    ) -> Floats:
        proportions = rng.beta(np.exp(aux) * expit(z), np.exp(aux) * expit(-z))
        proportions = proportions.clip(MIN_PROPORTION, 1 - MIN_PROPORTION)
        return self.low + (self.high - self.low) * proportions

    def convert_to_intervals(self, values: Floats) -> Floats:
        """x is the logit of the proportion."""
        return np.array([values[:, 0] - values[:, 1]] * 2)

    def convert_to_values(self, x: Floats, aux_params: Floats) -> Floats:
        return self.compute_mean(x, x, aux_params)

    def estimate_noise_variance(self, aux: Floats, z: Floats) -> Floats:
        return 1 / (np.exp(aux) * expit(z) * expit(-z) + 0.1)

    def approximate_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats:
        """Under the beta distribution with about the same two moments."""
        mean = expit(means / np.sqrt(1 + LOGISTIC_PRECISION * variances))
        scaled_variances = mean * (1 - mean) * variances
        precision = np.exp(aux) / (1 + (1 + np.exp(aux)) * scaled_variances)
        return approximate_beta_cdf(mean * precision, (1 - mean) * precision, expit(x))

    def is_saturated(self, z: Floats, aux_params: Floats) -> Bools:
        return np.asarray(expit(-abs(z)) < MIN_PROBABILITY**2)

    def list_estimates(
        self, aux_params: Floats, layout: Layout, unit: float
    ) -> list[FamilyEstimate]:
        return [FamilyEstimate("family", "precision", float(np.exp(aux_params[0])), "log")]
