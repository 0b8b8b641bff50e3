"""Binary and ordinal responses: the cumulative logit or probit model."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from longclust._kernels.families import ordinal
from longclust._kernels.families.common import D_AUX, SLOPE
from longclust._kernels.families.dispatch import FamilyKernel
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.errors import format_list
from longclust.models.glmm.families.base import (
    MIN_PROBABILITY,
    EncodedValues,
    Family,
    FamilyEstimate,
)
from longclust.models.glmm.families.normal import OPEN_BOUND

LOGISTIC_PRECISION = 0.346  # precision of the normal distribution closest to the logistic


@dataclass(frozen=True)
class OrdinalFamily(Family):
    """The level's index is the number of thresholds below z plus noise.

    The first threshold is 0, and the auxiliary parameters are the log spacings of the thresholds.
    """

    levels: tuple[float, ...]
    link: str = "logit"

    @property
    def name(self) -> str:
        return "binary" if len(self.levels) == 2 else "ordinal"

    @property
    def description(self) -> str:
        if self.name == "binary":
            return f"a binary outcome ({self.link} link)"
        return f"an ordinal outcome of {len(self.levels)} levels (cumulative {self.link} link)"

    @property
    def n_shared_aux(self) -> int:
        return len(self.levels) - 2

    def find_unsupported(self, y: Floats) -> tuple[Bools, str]:
        allowed = format_list((f"{level:g}" for level in self.levels), 12)
        return ~np.isin(y, self.levels) & ~np.isnan(y), f"the answers {allowed}"

    def encode_values(self, y: Floats) -> EncodedValues:
        levels = np.array(self.levels)
        codes = np.where(np.isnan(y), -1, np.searchsorted((levels[1:] + levels[:-1]) / 2, y))
        intervals = self._compute_intervals(codes, np.zeros((1, self.n_aux)))
        return EncodedValues(intervals, 0.0, levels, codes)

    def compute_initial_values(
        self, y: Floats, weights: Floats, exposures: Floats
    ) -> tuple[float, Floats]:
        counts = np.bincount(np.searchsorted(self.levels, y), weights, len(self.levels)) + 0.5
        cutpoints = (logit if self.link == "logit" else ndtri)(counts.cumsum()[:-1] / counts.sum())
        return -cutpoints[0], np.log(np.diff(cutpoints))

    def compute_thresholds(self, aux_params: Floats) -> Floats:
        return np.append(0, np.exp(aux_params[0, : self.n_aux]).cumsum())

    def _compute_intervals(self, codes: Ints, aux_params: Floats) -> Floats:
        cutpoints = np.r_[-OPEN_BOUND, self.compute_thresholds(aux_params), OPEN_BOUND, np.nan]
        return np.stack([np.delete(cutpoints, -2).take(codes), cutpoints[1:].take(codes)], axis=1)

    def transform_values(self, encoded: EncodedValues, aux_params: Floats) -> Floats:
        if not self.n_aux:
            return encoded.values
        return self._compute_intervals(encoded.codes, aux_params)

    def get_kernels(self, has_variances: bool) -> tuple[FamilyKernel, ...]:
        if self.link == "probit":
            return (ordinal.integrate_probit,)
        if has_variances:
            return (ordinal.integrate_ordinal if self.n_aux else ordinal.integrate_binary,)
        return (ordinal.evaluate_ordinal if self.n_aux else ordinal.evaluate_binary,)

    def build_aux_designs(
        self, encoded: EncodedValues, aux_params: Floats, aux_basis: Floats
    ) -> list[tuple[int, Floats, slice]]:
        """A spacing raises the upper bound of its level, and both bounds of higher levels."""
        if not self.n_aux:
            return []
        codes, level = encoded.codes[:, None], np.arange(1, self.n_aux + 1)[:, None]
        spacings = np.exp(aux_params[0, : self.n_aux, None])
        parameters = slice(self.n_aux)
        return [
            (D_AUX, (codes == level) * spacings, parameters),
            (SLOPE, np.where(codes > level, -spacings, 0), parameters),
        ]

    def _compute_cdf(self, x: Floats) -> Floats:
        return np.asarray((expit if self.link == "logit" else ndtr)(x))

    def compute_mean(self, z: Floats, aux: Floats, aux_params: Floats) -> Floats:
        p_above = self._compute_cdf(z[..., None] - self.compute_thresholds(aux_params))
        return np.asarray(self.levels[0] + p_above @ np.diff(self.levels))

    def draw_values(
        self, z: Floats, aux: Floats, aux_params: Floats, rng: np.random.Generator
    ) -> Floats:
        noisy = rng.logistic(z) if self.link == "logit" else rng.normal(z)
        return self.convert_to_values(noisy, aux_params)

    def compute_probabilities(self, z: Floats, aux_params: Floats) -> Floats:
        """Return the probability of each level given `z`, on a new last axis."""
        p_below = self._compute_cdf(self.compute_thresholds(aux_params) - z[..., None])
        return np.diff(p_below, prepend=0, append=1)

    def compute_latent_limits(self, aux_params: Floats) -> tuple[float, float]:
        return 0.0, self.compute_thresholds(aux_params)[-1] + 1e-9

    def convert_to_values(self, x: Floats, aux_params: Floats) -> Floats:
        values = np.take(self.levels, np.searchsorted(self.compute_thresholds(aux_params), x))
        return np.where(np.isnan(x), np.nan, values)

    def estimate_noise_variance(self, aux: Floats, z: Floats) -> Floats:
        return np.full(z.shape, 1 / self._noise_precision)

    def approximate_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats:
        return self._compute_cdf((x - means) / np.sqrt(1 + self._noise_precision * variances))

    @property
    def _noise_precision(self) -> float:
        return LOGISTIC_PRECISION if self.link == "logit" else 1.0

    def is_saturated(self, z: Floats, aux_params: Floats) -> Bools:
        last_threshold = self.compute_thresholds(aux_params)[-1]
        return self._compute_cdf(np.minimum(z, last_threshold - z)) < MIN_PROBABILITY

    def list_shared_estimates(self, aux_params: Floats) -> list[FamilyEstimate]:
        names = [f"threshold {low:g}|{high:g}" for low, high in pairwise(self.levels[1:])]
        cutpoints = self.compute_thresholds(aux_params)[1:]
        return [FamilyEstimate("family", name, x) for name, x in zip(names, cutpoints, strict=True)]
