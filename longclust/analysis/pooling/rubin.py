"""Rubin's rules. The first axis of every argument is the imputation."""

from typing import NamedTuple

import numpy as np
from scipy import special

from longclust._kernels.runtime import Floats


class PooledEstimates(NamedTuple):
    estimates: Floats
    errors: Floats
    df: Floats
    missing_information: Floats

    @property
    def margins(self) -> Floats:
        """The half-widths of the 95% intervals."""
        return special.stdtrit(self.df, 0.975) * self.errors

    @property
    def p_values(self) -> Floats:
        return 2 * special.stdtr(self.df, -np.abs(self.estimates / self.errors))


def pool_estimates(estimates: Floats, errors: Floats, complete_df: float) -> PooledEstimates:
    """Pool scalars, with the degrees of freedom of Barnard and Rubin (1999).

    `complete_df` is what the degrees of freedom would be if no value were missing.
    """
    m = len(estimates)
    between = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
    total = np.square(errors).mean(axis=0) + between
    between_fraction = between / total
    observed_df = compute_observed_df(between_fraction, complete_df)
    df = 1 / (between_fraction**2 / (m - 1) + 1 / observed_df)
    missing_information = between_fraction + 2 * (1 - between_fraction) / (df + 3)
    return PooledEstimates(estimates.mean(axis=0), np.sqrt(total), df, missing_information)


def compute_observed_df(between_fraction: Floats, complete_df: float) -> Floats:
    """The degrees of freedom with infinitely many imputations."""
    return complete_df * (complete_df + 1) / (complete_df + 3) * (1 - between_fraction)


def pool_covariances(estimates: Floats, covariances: Floats) -> Floats:
    """The total covariance of the mean of `estimates`, which are by (imputation, parameter)."""
    between = np.atleast_2d(np.cov(estimates, rowvar=False))
    return covariances.mean(axis=0) + (1 + 1 / len(estimates)) * between
