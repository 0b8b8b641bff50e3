"""Normal noise around z, with a floor or a ceiling if censored (the tobit model)."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from longclust._kernels.families import normal
from longclust._kernels.families.common import D_UPPER, SLOPE
from longclust._kernels.families.dispatch import FamilyKernel
from longclust._kernels.families.normal import MIN_NOISE_VARIANCE, STUDENT_DF, STUDENT_MIXTURE
from longclust._kernels.runtime import Bools, Floats
from longclust.data.basis import interpolate_linearly
from longclust.data.layout import Layout, compute_shifted_log
from longclust.models.glmm.families.base import (
    EncodedValues,
    Family,
    FamilyEstimate,
)
from longclust.models.time_terms import convert_legendre

OPEN_BOUND = 1e4  # a finite substitute for an infinite interval bound
MIN_RELATIVE_NOISE = 1e-3  # of the median visit's variance; a smaller one has collapsed


@dataclass(frozen=True)
class NormalFamily(Family):
    """z is standardised, and the log variance of the noise is a polynomial in time.

    With `visit_times` it is free at each of them instead.

    With a `log_range`, log(1 + b u) / b of the standardised value u is normal, which removes skew.
    The shift b, reported as "bend", is shared by the clusters and is parameterised so that the pole
    -1 / b lies outside `log_range`.
    """

    centre: float
    scale: float
    floor: float | None = None
    ceiling: float | None = None
    degree: int = 0
    has_declared_bounds: bool = True  # whether the user gave the bounds
    rounding_step: float = 0.0  # to which the values of a censored variable were rounded
    log_range: tuple[float, ...] = ()  # the extent of u below and above 0, if it is log-transformed
    is_student: bool = False  # Student's t noise, which excludes censoring and the transformation
    visit_times: tuple[float, ...] = ()  # normalized

    @property
    def is_normal(self) -> bool:
        return self.name == "normal" and not self.is_student

    @property
    def name(self) -> str:
        return "normal" if self.floor is None and self.ceiling is None else "censored"

    @property
    def description(self) -> str:
        bounds = {"floor": self.floor, "ceiling": self.ceiling}
        limits = " and ".join(f"{name} {x:g}" for name, x in bounds.items() if x is not None)
        text = f"censored normal errors ({limits})" if limits else "normal errors"
        if self.is_student:
            text = f"Student errors ({STUDENT_DF:g} degrees of freedom)"
        if self.log_range:
            text += " on a shifted log scale"
        if self.visit_times:
            text += " with a variance at each visit"
        elif self.degree:
            text += " whose variance changes with time"
        return text

    @property
    def n_shared_aux(self) -> int:
        return int(bool(self.log_range))

    @property
    def n_time_aux(self) -> int:
        return len(self.visit_times) or self.degree + 1

    @property
    def residual_variance(self) -> str:
        return "by_time" if self.visit_times else "trend" if self.degree else "constant"

    @property
    def bounds(self) -> tuple[float | None, float | None] | None:
        return (self.floor, self.ceiling) if self.name == "censored" else None

    @property
    def aux_basis_key(self) -> Hashable:
        return self.visit_times or self.n_time_aux

    def evaluate_aux_basis(self, times: Floats) -> Floats:
        if len(knots := np.array(self.visit_times)) < 2:
            return super().evaluate_aux_basis(times)
        return interpolate_linearly(times.clip(knots[0], knots[-1]), knots, np.eye(len(knots)))

    def compute_log_noise(self, aux_params: Floats) -> Floats:
        """By (cluster, visit or 1): the noise's log variance, averaged over time if a trend."""
        return aux_params[:, self.n_shared_aux :][:, : len(self.visit_times) or 1]

    def compute_location_scale(self, aux_params: Floats) -> tuple[float, float]:
        return self.centre, self.scale

    @property
    def _limits(self) -> tuple[float, float]:
        low = -np.inf if self.floor is None else self.floor
        return low, np.inf if self.ceiling is None else self.ceiling

    @property
    def _variance_factor(self) -> float:
        """The ratio of the noise's variance to its squared scale."""
        return STUDENT_DF / (STUDENT_DF - 2) if self.is_student else 1.0

    def compute_shift(self, aux_params: Floats) -> tuple[float, float]:
        """Return the shift b and its derivative in the first auxiliary parameter."""
        if not self.log_range:
            return 0.0, 0.0
        lower_range, upper_range = self.log_range
        odds = float(np.exp(aux_params.flat[0]))
        divisor = odds * lower_range + upper_range
        return (odds - 1) / divisor, odds * (lower_range + upper_range) / divisor**2

    def find_unsupported(self, y: Floats) -> tuple[Bools, str]:
        low, high = self._limits
        is_outside = (y < low) | (y > high)
        return is_outside & self.has_declared_bounds, f"values from {low:g} to {high:g}"

    def encode_values(self, y: Floats) -> EncodedValues:
        low, high = self._limits
        u = (y.clip(low, high) - self.centre) / self.scale
        half_step = self.rounding_step / self.scale / 2
        lower = np.where(y <= low, -OPEN_BOUND, u - half_step)
        upper = np.where(y >= high, OPEN_BOUND, u + half_step)
        n_exact = (lower == upper).sum(axis=0)
        return EncodedValues(np.stack([lower, upper], axis=1), -np.log(self.scale) * n_exact)

    def compute_initial_values(
        self, y: Floats, weights: Floats, exposures: Floats
    ) -> tuple[float, Floats]:
        return 0.0, np.zeros(self.n_aux)

    def transform_values(self, encoded: EncodedValues, aux_params: Floats) -> Floats:
        u = encoded.values
        shift = self.compute_shift(aux_params)[0]
        return np.where(abs(u) == OPEN_BOUND, u, compute_shifted_log(u, shift)) if shift else u

    def get_kernels(self, has_variances: bool) -> tuple[FamilyKernel, ...]:
        kernel = normal.integrate_normal if self.is_normal else normal.integrate_censored
        return (normal.integrate_student if self.is_student else kernel,)

    def compute_log_constants(
        self, encoded: EncodedValues, aux_params: Floats
    ) -> tuple[Floats, Floats] | None:
        """Return the transformation's log-Jacobian at uncensored values, and its derivative."""
        if not self.log_range:
            return None
        shift, d_shift = self.compute_shift(aux_params)
        low, high = encoded.values.swapaxes(0, 1)
        u = np.where(low == high, low, 0)
        arguments = _compute_log_argument(u, shift)
        return -np.log(arguments).sum(axis=0), -d_shift * (u / arguments).sum(axis=0)[None, None]

    def build_aux_designs(
        self, encoded: EncodedValues, aux_params: Floats, aux_basis: Floats
    ) -> list[tuple[int, Floats, slice]]:
        designs = super().build_aux_designs(encoded, aux_params, aux_basis)
        if self.log_range:  # raising both bounds equals lowering the mean
            shift, d_shift = self.compute_shift(aux_params)
            u = np.nan_to_num(encoded.values)
            u = np.where(abs(u) == OPEN_BOUND, u[:, ::-1], u)
            if abs(shift) > 1e-6:
                ratios = u / _compute_log_argument(u, shift)
                d_bounds = (ratios - compute_shifted_log(u, shift)) / shift
            else:
                d_bounds = -u * u / 2
            designs.append((SLOPE, -d_shift * d_bounds[:, :1], slice(1)))
            if self.rounding_step:
                designs.append((D_UPPER, d_shift * np.diff(d_bounds, axis=1), slice(1)))
        return designs

    def _invert_transform(self, z: Floats, aux_params: Floats) -> Floats:
        shift = self.compute_shift(aux_params)[0]
        u = np.expm1(np.minimum(shift * z, 50)) / shift if shift else z
        return np.asarray((self.centre + self.scale * u).clip(*self._limits))

    def compute_mean(self, z: Floats, aux: Floats, aux_params: Floats) -> Floats:
        shift = self.compute_shift(aux_params)[0]
        sd = np.exp(aux / 2)
        if self.name == "normal" and not shift:
            return self.centre + self.scale * z
        # E u and the probability between the limits, where z plus noise is normal.
        limits = (np.array(self._limits) - self.centre) / self.scale
        bounds = limits.clip(-OPEN_BOUND, OPEN_BOUND)
        if shift:
            bounds = np.where(np.isinf(limits), bounds, compute_shifted_log(bounds, shift))
        low, high = ((bound - z) / sd for bound in bounds)
        p_within = ndtr(high) - ndtr(low)
        if abs(shift) > 1e-6:
            tilted = ndtr(high - shift * sd) - ndtr(low - shift * sd)
            lognormal_mean = np.exp(np.minimum(shift * z + (shift * sd) ** 2 / 2, 50))
            partial_mean = (lognormal_mean * tilted - p_within) / shift
        else:
            pdf_difference = np.exp(-low * low / 2) - np.exp(-high * high / 2)
            partial_mean = z * p_within + sd * pdf_difference / np.sqrt(2 * np.pi)
        limits = np.nan_to_num(limits, posinf=0, neginf=0)
        mean = partial_mean + limits[0] * ndtr(low) + limits[1] * ndtr(-high)
        return self.centre + self.scale * mean

    def draw_values(
        self, z: Floats, aux: Floats, aux_params: Floats, rng: np.random.Generator
    ) -> Floats:
        variances, weights = STUDENT_MIXTURE
        factors = rng.choice(variances, z.shape, p=weights) if self.is_student else 1.0
        return self.convert_to_values(rng.normal(z, np.sqrt(factors * np.exp(aux))), aux_params)

    def compute_marginal_mean(
        self, aux: Floats, means: Floats, variances: Floats, aux_params: Floats
    ) -> Floats:
        return self.compute_mean(means, np.log(np.exp(aux) + variances), aux_params)

    def convert_to_values(self, x: Floats, aux_params: Floats) -> Floats:
        y, step = self._invert_transform(x, aux_params), self.rounding_step
        return np.round(y / step) * step if step else y

    def estimate_noise_variance(self, aux: Floats, z: Floats) -> Floats:
        return np.exp(aux) * self._variance_factor + MIN_NOISE_VARIANCE

    def approximate_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats:
        """It is exact at any `variances`."""
        noise = np.exp(aux) + MIN_NOISE_VARIANCE
        parts = STUDENT_MIXTURE.T if self.is_student else [(1.0, 1.0)]
        return np.asarray(
            sum(w * ndtr((x - means) / np.sqrt(variances + factor * noise)) for factor, w in parts)
        )

    compute_cdf = approximate_cdf

    def compute_residuals(
        self, values: Floats, aux: Floats, means: Floats, variances: Floats
    ) -> Floats:
        """Those of exact values are standardized residuals, which have no limit."""
        low, high = values.swapaxes(0, 1)
        residuals = (low - means) / np.sqrt(variances + self.estimate_noise_variance(aux, means))
        if self.name == "normal":
            return residuals
        scores = super().compute_residuals(values, aux, means, variances)
        return np.where(low == high, residuals, scores)

    def is_saturated(self, z: Floats, aux_params: Floats) -> Bools:
        low, high = self._limits
        margin = 3.4 * np.exp(self.compute_log_noise(aux_params).max(axis=1, keepdims=True) / 2)
        lowest = self._invert_transform(z - margin, aux_params)
        highest = self._invert_transform(z + margin, aux_params)
        return np.asarray((highest <= low) | (lowest >= high))

    def list_estimates(
        self, aux_params: Floats, layout: Layout, unit: float
    ) -> list[FamilyEstimate]:
        log_variance = aux_params[self.n_shared_aux : self.n_aux]
        min_log_variance = np.log(100 * MIN_NOISE_VARIANCE)
        if self.degree:
            is_on_bound = bool(log_variance[0] < min_log_variance)
            terms = convert_legendre(layout, log_variance)
            terms["intercept"] += np.log(self._variance_factor * unit**2)
            return [
                FamilyEstimate("covariance", f"log_noise_variance:{term}", x, on_bound=is_on_bound)
                for term, x in terms.items()
            ]
        times = layout.denormalize_times(np.array(self.visit_times)).round(9)
        names = [f"noise_variance:time={time:.6g}" for time in times] or ["noise_variance"]
        variances = (np.exp(log_variance) + MIN_NOISE_VARIANCE) * self._variance_factor * unit**2
        limit = max(min_log_variance, np.median(log_variance) + np.log(MIN_RELATIVE_NOISE))
        return [
            FamilyEstimate("covariance", name, float(variance), "log", bool(x < limit))
            for name, variance, x in zip(names, variances, log_variance, strict=True)
        ]

    def list_shared_estimates(self, aux_params: Floats) -> list[FamilyEstimate]:
        if not self.log_range:
            return []
        shift = self.compute_shift(aux_params)[0] / self.scale
        return [FamilyEstimate("family", "bend", shift, "linear", abs(aux_params[0, 0]) > 7)]


def _compute_log_argument(u: Floats, shift: float) -> Floats:
    """1 + `shift` * `u`, floored as in `compute_shifted_log`: new data may lie past the pole."""
    return np.maximum(1 + shift * u, 1e-6)
