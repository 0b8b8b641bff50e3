"""The pooled Wald test of linear contrasts."""

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats
from longclust.analysis.pooling.rubin import compute_observed_df
from longclust.inference.contrasts import compute_wald_test


def compute_pooled_test(
    contrasts: Floats, estimates: Floats, covariances: Floats, complete_df: float
) -> pd.Series:
    """The F test D1 of Li, Raghunathan and Rubin (1991). For one contrast it is Rubin's t test.

    The first axis of `estimates` and `covariances` is the imputation.
    """
    m, mean, within = len(estimates), estimates.mean(axis=0), covariances.mean(axis=0)
    deviations = pd.DataFrame(compute_wald_test(contrasts, x - mean, within) for x in estimates)
    rank = max(deviations["df"].iloc[0], 1)
    # The average relative increase in variance: the statistics sum to (m - 1) trace(B / within).
    increase = (1 + 1 / m) * deviations["statistic"].sum() / (m - 1) / rank
    between_df = rank * (m - 1)
    with np.errstate(divide="ignore", over="ignore"):
        if rank > 1 and between_df > 4:
            df = 4 + (between_df - 4) * (1 + (1 - 2 / between_df) / increase) ** 2
        else:
            df = between_df * (1 + 1 / rank) * (1 + 1 / increase) ** 2 / 2
    df = 1 / (1 / df + 1 / compute_observed_df(increase / (1 + increase), complete_df))
    test = compute_wald_test(contrasts, mean, (1 + increase) * within, df)
    test["denominator_df"] = df
    return test
