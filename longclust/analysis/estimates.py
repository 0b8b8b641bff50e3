"""Estimates with their covariance, under simple random sampling or a survey design."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse, special

from longclust._kernels.runtime import Floats, Ints
from longclust.data.encoding import ColumnEncoder
from longclust.inference.sandwich import apply_bessel_correction, build_unit_indicator
from longclust.search.options import Options

# Of a log ratio, per category or per two standard deviations. The flat prior only keeps it finite.
FLAT_PRIOR_SD, WEAK_PRIOR_SD = 1e3, 2.5


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """Subjects' sampling weights, scaled to mean 1, and sampling units, such as families."""

    weights: Floats
    units: Ints | None = None

    @classmethod
    def from_data(cls, data: xr.DataArray, options: Options) -> SamplingDesign:
        weights = data[options.weights].values if options.weights else np.ones(len(data))
        unit_name = options.sampling_unit
        units = pd.factorize(data[unit_name].values)[0] if unit_name else None
        return cls(weights.astype(float), units)[:]

    @classmethod
    def from_new_data(cls, data: xr.DataArray, options: Options) -> SamplingDesign:
        """Validate the weights and units of `options`. A column that `data` lacks is not used."""
        weights, unit = (
            x if x in data.coords else None for x in (options.weights, options.sampling_unit)
        )
        columns = ColumnEncoder(weights=weights, sampling_unit=unit).encode_columns(data)
        units = columns["unit"].astype(np.int64) if unit else None
        return cls(columns.get("weight", np.ones(len(data))), units)[:]

    def __getitem__(self, rows: Any) -> SamplingDesign:
        """The design of a subset, with its weights rescaled to mean 1."""
        weights = self.weights[rows]
        scale = weights.mean() if weights.any() else 1
        return SamplingDesign(weights / scale, None if self.units is None else self.units[rows])

    @property
    def is_simple_random(self) -> bool:
        return self.units is None and not np.ptp(self.weights)

    @property
    def unit_count(self) -> int:
        """The number of independent units with positive weight."""
        mask = self.weights > 0
        return int(mask.sum()) if self.units is None else len(np.unique(self.units[mask]))

    @property
    def unit_df(self) -> float:
        """The degrees of freedom of the sampling units; infinite if there are none."""
        return np.inf if self.units is None else self.unit_count - 1

    @cached_property
    def _unit_indicator(self) -> sparse.csr_array | None:
        return None if self.units is None else build_unit_indicator(self.units)

    def sum_by_unit(self, scores: Floats) -> Floats:
        """Weighted sums within each unit of `scores`, of shape (subject, parameter)."""
        weighted = scores * self.weights[:, None]
        return weighted if self._unit_indicator is None else self._unit_indicator @ weighted

    def build_estimates(
        self, values: Floats, information: Floats, scores: Floats, prior_precision: Floats
    ) -> Estimates:
        """Penalized estimates with the inverse information or, in a survey, the sandwich."""
        inverse: Any = np.linalg.pinv(information + prior_precision, rtol=1e-14, hermitian=True)
        if self.is_simple_random:
            return Estimates(values, inverse)
        totals = self.sum_by_unit(scores)
        meat = apply_bessel_correction(totals.T @ totals, self.unit_count) + prior_precision
        return Estimates(values, inverse @ meat @ inverse, self.unit_count - 1)


class Estimates(NamedTuple):
    values: Floats
    covariance: Floats
    df: Any = np.inf  # of Student's t: a scalar, or one per value

    @property
    def standard_errors(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.diag(self.covariance))

    def apply_contrasts(self, matrix: Any) -> Estimates:
        """The linear combinations in the rows of `matrix`."""
        return Estimates(matrix @ self.values, matrix @ self.covariance @ matrix.T, self.df)

    def compute_intervals(self) -> tuple[Floats, Floats, Floats]:
        """The lower and upper 95% limits, and the two-sided p-values against 0."""
        df = np.minimum(self.df, 1e9)
        half_widths = special.stdtrit(df, 0.975) * self.standard_errors
        with np.errstate(invalid="ignore", divide="ignore"):
            p_values = 2 * special.stdtr(df, -np.abs(self.values / self.standard_errors))
        return self.values - half_widths, self.values + half_widths, p_values

    def compute_ratio_columns(self, contrasts: Floats, uncorrected: Estimates) -> Floats:
        """Exponentiate `contrasts`: the ratios, 95% limits, p-values and `uncorrected` ratios."""
        log_ratios = self.apply_contrasts(contrasts)
        low, high, p_values = log_ratios.compute_intervals()
        with np.errstate(over="ignore"):
            ratios = np.exp([log_ratios.values, low, high, contrasts @ uncorrected.values])
        return np.insert(ratios, 3, p_values, axis=0)

    def run_wald_test(self) -> tuple[float, int, float]:
        """The statistic, degrees of freedom and p-value of the test that all values are 0."""
        q, df = len(self.values), min(self.df, 1e9)
        if not 0 < q <= df:  # nothing to test, or too few sampling units to estimate the covariance
            return np.nan, q, np.nan
        statistic = float(self.values @ np.linalg.pinv(self.covariance) @ self.values)
        return statistic, q, float(special.fdtrc(q, df - q + 1, statistic * (df - q + 1) / df / q))


def factor_covariance(covariance: Floats) -> Floats:
    """A matrix L with L @ L.T equal to `covariance`. A negative eigenvalue counts as positive."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return np.asarray(eigenvectors * np.sqrt(np.abs(eigenvalues)))


def compute_effective_size(weights: Floats) -> Floats:
    """Kish's effective sample size along the first axis: sum(w)^2 / sum(w^2), or 0 if w is all 0.

    It is rounded, so that n equal weights give exactly n.
    """
    squares = np.square(weights).sum(axis=0)
    return np.round(np.square(weights.sum(axis=0)) / np.maximum(squares, 1e-300), 6)


def compute_wilson_interval(p: Floats, sample_sizes: Floats, df: Any) -> tuple[Floats, Floats]:
    """Wilson's 95% interval for the proportions `p`, with Student's t on `df`."""
    shrinkage = special.stdtrit(df, 0.975) ** 2 / sample_sizes
    centre = (p + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * p * (1 - p) + shrinkage**2 / 4) / (1 + shrinkage)
    return (centre - half_width).clip(0, 1), (centre + half_width).clip(0, 1)


def build_reference_contrasts(k: int, reference: int) -> Floats:
    """The (k - 1, k) matrix that subtracts value `reference` from each of the others."""
    return np.delete(np.eye(k) - np.eye(k)[reference], reference, axis=0)


def build_pairwise_precision(n_levels: int) -> Floats:
    """The prior precision of effects against the first level under which every contrast has SD 1.

    The prior is exchangeable, so estimates do not depend on the reference level.
    """
    return 2 * (np.eye(n_levels - 1) - 1 / n_levels)


def is_unbounded(information: Floats, unit_precision: Floats) -> bool:
    """Whether, in some direction, `information` is under a quarter of the weak prior's."""
    return bool(np.linalg.eigvalsh(information - unit_precision / WEAK_PRIOR_SD**2 / 4).min() <= 0)
