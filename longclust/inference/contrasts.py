"""Wald tests of linear contrasts of estimates."""

from collections.abc import Hashable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, stdtrit

from longclust._kernels.runtime import Floats
from longclust.errors import InputError, format_list

MAX_CONTRASTS = 1000
RANK_TOL = 1e-8  # of an eigenvalue of the contrasts' correlation matrix
PAIR_COLUMNS = [
    *("cluster", "against", "value", "against_value"),
    *("estimate", "standard_error", "low", "high", "p", "overall_p"),
]


def validate_contrasts(matrix: Any, n_estimates: int) -> Floats:
    """Convert `matrix`, or a dict of weights by row index, to an array by (contrast, estimate)."""
    try:
        if isinstance(matrix, Mapping):
            matrix = pd.Series(0.0, range(n_estimates)).add(pd.Series(matrix), fill_value=0)
        contrasts = np.atleast_2d(np.asarray(matrix, float))
    except TypeError, ValueError:
        contrasts = np.empty((0, 0))
    if len(contrasts) > MAX_CONTRASTS:
        raise InputError(f"matrix has {len(contrasts):,} rows, and the limit is {MAX_CONTRASTS:,}.")
    if contrasts.shape[1:] != (n_estimates,) or not np.isfinite(contrasts).all():
        raise InputError(
            f"A contrast needs a finite weight for each of the {n_estimates} rows of parameters, "
            "or a dict of weights by row index, such as {1: 1, 3: -1}."
        )
    if not contrasts.size or not contrasts.any(axis=1).all():
        raise InputError("Each contrast needs a weight that is not 0.")
    return contrasts


def compute_wald_test(
    contrasts: Floats, estimates: Floats, covariance: Floats, df: float = np.inf
) -> pd.Series:
    """Test that `contrasts @ estimates` is 0: by chi-squared, or by F if `df` is finite."""
    is_used = contrasts.any(axis=0)
    if len(undefined := np.flatnonzero(is_used & np.isnan(covariance.diagonal()))):
        raise InputError(
            f"Row {format_list(undefined.tolist())} of parameters has no standard error, because "
            "it is on a bound. Give it a weight of 0."
        )
    contrasts = contrasts[:, is_used]
    values = contrasts @ estimates[is_used]
    matrix = contrasts @ covariance[np.ix_(is_used, is_used)] @ contrasts.T
    scales = abs(contrasts) @ np.sqrt(covariance.diagonal()[is_used])
    errors = np.sqrt(np.maximum(matrix.diagonal(), 0))
    # A contrast that the model fixes, such as the sum of the shares, has no variance.
    errors = np.where(errors > 1e-5 * scales, errors, np.nan)
    statistic, rank = _compute_statistic(values, matrix, errors)
    p = chdtrc(rank, statistic) if df == np.inf else fdtrc(rank, df, statistic / max(rank, 1))
    test = {"statistic": statistic, "df": rank, "p": p}
    if len(values) > 1:
        return pd.Series(test, dtype=float)
    value, margin = values[0], stdtrit(min(df, 1e9), 0.975) * errors[0]
    interval = {"low": value - margin, "high": value + margin}
    return pd.Series({"estimate": value, "standard_error": errors[0], **interval, **test})


def compare_pairs(
    names: list[Hashable], values: Floats, covariance: Floats, df: float
) -> list[dict[str, Any]]:
    """A row of `PAIR_COLUMNS` for each pair of clusters. A NaN variance gives NaN tests."""
    identity, is_known = np.eye(len(names)), ~np.isnan(covariance.diagonal())
    overall = {}
    if is_known.all() and len(names) > 1:
        test = compute_wald_test(identity[1:] - identity[0], values, covariance, df)
        overall = {"overall_p": test["p"]}
    rows = []
    for i, j in combinations(range(len(names)), 2):
        row = {"cluster": names[j], "against": names[i], "estimate": values[j] - values[i]}
        row |= {"value": values[j], "against_value": values[i]} | overall
        if is_known[i] and is_known[j]:
            test = compute_wald_test((identity[j] - identity[i])[None], values, covariance, df)
            row |= test.to_dict()
        rows.append(row)
    return rows


def _compute_statistic(values: Floats, matrix: Floats, errors: Floats) -> tuple[float, int]:
    """The Wald statistic and its rank, without the contrasts that others imply."""
    is_free = ~np.isnan(errors)
    if not is_free.any():
        return np.nan, 0
    errors = errors[is_free]
    correlations = matrix[np.ix_(is_free, is_free)] / np.outer(errors, errors)
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    is_kept = eigenvalues > RANK_TOL
    scores = (values[is_free] / errors) @ eigenvectors[:, is_kept]
    return float(scores**2 @ (1 / eigenvalues[is_kept])), int(is_kept.sum())
