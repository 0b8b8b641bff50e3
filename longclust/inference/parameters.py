"""The table of a fit's parameters, with standard errors, 95% intervals and Wald tests."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Study
from longclust.inference.parameter_covariance import (
    ParameterCovariance,
    compute_prior_deviations,
    get_estimate_values,
    sum_priors,
)
from longclust.inference.sandwich import compute_score_covariance
from longclust.models.mixing import list_share_estimates
from longclust.models.mixture import Mixture
from longclust.models.outcome import ParameterEstimate

PART_ORDER = ("mean", "adjust", "share", "membership", "covariance", "family", "hazard")

# By scale: the link under which the interval is symmetric, its inverse and its derivative.
type Transform = Callable[[Floats], Floats]
INTERVAL_LINKS: dict[str, tuple[Transform, Transform, Transform]] = {
    "linear": (np.positive, np.positive, np.ones_like),
    "log": (np.log, np.exp, np.reciprocal),
    "logit": (special.logit, special.expit, lambda p: 1 / (p * (1 - p))),
    "fisher": (np.arctanh, np.tanh, lambda r: 1 / (1 - r**2)),
}


def build_parameter_table(
    mixture: Mixture,
    covariance: ParameterCovariance,
    cluster_names: Sequence[Hashable],
    variable_names: Sequence[Hashable],
) -> pd.DataFrame:
    """One row per estimate. A cluster or variable of None means that it applies to all.

    A parameter is `on_bound`, and has no standard error, if it is at a bound or unidentified. In a
    dual model, the cluster of a variable's parameter is that variable's group.
    """
    shares, share_errors = covariance.average_shares.T
    rows = mixture.list_estimates() + list_share_estimates(shares)
    errors = np.append(covariance.compute_errors(mixture, get_estimate_values), share_errors)
    estimates = np.array([row.value for row in rows], float)
    is_on_bound = np.array([row.on_bound for row in rows], bool) | np.isnan(errors)
    errors = np.where(is_on_bound | (errors <= 1e-8 * np.abs(estimates)), np.nan, errors)
    low, high, p_values = np.full((3, len(rows)), np.nan)
    critical_value = special.stdtrit(min(covariance.df, 1e9), 0.975)
    with np.errstate(all="ignore"):
        for scale, (link, inverse, derivative) in INTERVAL_LINKS.items():
            mask = np.array([row.scale == scale for row in rows], bool)
            link_values = link(estimates[mask])
            link_errors = errors[mask] * derivative(estimates[mask])
            low[mask] = inverse(link_values - critical_value * link_errors)
            high[mask] = inverse(link_values + critical_value * link_errors)
            if scale in ("linear", "fisher"):  # on the other scales, 0 is outside the range
                p_values[mask] = 2 * special.stdtr(covariance.df, -abs(link_values / link_errors))
    is_dual = bool(mixture.trajectory.specification.groups)
    clusters = [
        row.cluster
        if is_dual and row.variable is not None
        else _get_name(row.cluster, cluster_names)
        for row in rows
    ]
    columns = {
        "part": [row.part for row in rows],
        "cluster": pd.Series(clusters, dtype=object),
        "variable": pd.Series([_get_name(x.variable, variable_names) for x in rows], dtype=object),
        "term": [row.term for row in rows],
        "estimate": estimates,
        "standard_error": errors,
        "low": low,
        "high": high,
        "p": p_values,
        "on_bound": is_on_bound,
    }
    return pd.DataFrame(columns).iloc[_order_rows(rows)].reset_index(drop=True)


def compute_table_covariance(
    mixture: Mixture, covariance: ParameterCovariance, study: Study | None
) -> Floats:
    """The covariance of the estimates of `build_parameter_table`, in its order.

    With predictors the shares are averages over the `study`. Without it they have variances only.
    """
    shares, errors = covariance.average_shares.T
    rows = mixture.list_estimates() + list_share_estimates(shares)
    is_share = np.arange(len(rows)) >= len(rows) - len(shares)

    def compute_values(model: Mixture) -> Floats:
        if study is None or not len(shares):
            return np.append(get_estimate_values(model), shares * np.nan)
        totals = study.sum_over_blocks(partial(sum_priors, model))
        return np.append(get_estimate_values(model), totals / totals.sum())

    matrix = covariance.compute_covariance(mixture, compute_values)
    if study and len(shares):
        deviations = partial(compute_prior_deviations, mixture, shares)
        total = study.sum_over_blocks(partial(sum_priors, mixture)).sum()
        matrix[np.ix_(is_share, is_share)] += (
            compute_score_covariance(study, deviations)[0] / total**2
        )
    matrix[is_share, is_share] = errors**2
    order = _order_rows(rows)
    return matrix[np.ix_(order, order)]


def _order_rows(rows: list[ParameterEstimate]) -> Ints:
    return np.argsort([PART_ORDER.index(row.part) for row in rows], kind="stable")


def _get_name(index: int | None, names: Sequence[Hashable]) -> Hashable:
    return None if index is None else names[index]
