"""The shares of a dual model's combinations of groups, and the probabilities that follow."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Study
from longclust.inference.parameter_covariance import (
    ParameterCovariance,
    compute_prior_deviations,
    sum_priors,
)
from longclust.inference.sandwich import compute_score_covariance
from longclust.models.finite_differences import compute_jacobian
from longclust.models.mixture import Mixture

MAX_FLAT_ERROR = 0.01  # that a combination with no subjects may add to another's standard error
MIN_SHARE = 1e-4  # a probability nearer to 0 or 1 is on its bound, and has no standard error


def build_joint_share_table(
    mixture: Mixture,
    covariance: ParameterCovariance,
    variables: Sequence[Hashable],
    study: Study | None,
) -> pd.DataFrame:
    """A row for each cluster. With predictors, shares are averages over the subjects of `study`."""
    groups = np.array(mixture.trajectory.specification.groups)
    derive = partial(_derive_probabilities, groups)

    def compute_shares(model: Mixture) -> Floats:
        totals = study.sum_over_blocks(partial(sum_priors, model)) if study else model.mixing.shares
        return totals / totals.sum()

    shares = compute_shares(mixture)
    values = derive(shares)
    errors = covariance.compute_errors(mixture, lambda x: derive(compute_shares(x)), MAX_FLAT_ERROR)
    if study:  # the predictors were sampled too
        deviations = partial(compute_prior_deviations, mixture, shares)
        n_subjects = study.sum_over_blocks(partial(sum_priors, mixture)).sum()
        share_covariance = compute_score_covariance(study, deviations)[0] / n_subjects**2
        jacobian = compute_jacobian(derive, shares, 1e-7)
        errors = np.sqrt(errors**2 + (jacobian @ share_covariance * jacobian).sum(axis=-1).clip(0))
    errors[np.minimum(values, 1 - values) < MIN_SHARE] = np.nan
    margins = stdtrit(min(covariance.df, 1e9), 0.975) * errors / (values * (1 - values))
    lows, highs = expit(logit(values) - margins), expit(logit(values) + margins)
    prefixes = [f"{kind}{name}" for kind in ("marginal_", "given_") for name in variables]
    columns = {f"{name}_group": column for name, column in zip(variables, groups.T, strict=True)}
    statistics = ("standard_error", "low", "high")
    for prefix, *arrays in zip(["", *prefixes], values, errors, lows, highs, strict=True):
        names = [prefix or "share", *(f"{prefix}_{x}" if prefix else x for x in statistics)]
        columns |= dict(zip(names, arrays, strict=True))
    return pd.DataFrame(columns)


def _derive_probabilities(groups: Ints, shares: Floats) -> Floats:
    """By cluster: its share, the share of each of its groups, and its probability given each."""
    marginals = np.array([np.bincount(column, shares)[column] for column in groups.T])
    return np.vstack([shares, marginals, shares / marginals])
