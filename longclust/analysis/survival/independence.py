"""A test that the hazard depends on a trajectory only through its group.

The misclassification correction assumes this. If a marker also predicts the event within groups,
the correction attributes that to the groups, and can overestimate their ratio many times over.
"""

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats
from longclust.analysis.estimates import SamplingDesign
from longclust.analysis.survival.cohort import RiskIntervals
from longclust.analysis.survival.cox import CoxRegression

SIGNIFICANCE_LEVEL = 0.005
MIN_EFFECT = 0.2  # a log hazard ratio per standard deviation
MAX_COMPONENTS = 4


def has_within_group_effect(
    data: xr.DataArray,
    intervals: RiskIntervals,
    priors: Floats,
    X: Floats,
    sampling: SamplingDesign,
) -> bool:
    """Add summaries of `data` to the Cox model of the groups, and test them for each cause."""
    components, n_causes = _compute_summary_components(data, X), int(intervals.status.max())
    if not (n_components := components.shape[1]):
        return False
    fit = CoxRegression(intervals, n_causes, priors, np.hstack([X, components]), sampling).fit()
    for selector in np.split(np.eye(len(fit.estimates.values)), n_causes):
        effects = fit.estimates.apply_contrasts(selector[-n_components:])
        _, _, p_value = effects.run_wald_test()
        if p_value < SIGNIFICANCE_LEVEL / n_causes and np.linalg.norm(effects.values) > MIN_EFFECT:
            return True
    return False


def _compute_summary_components(data: xr.DataArray, X: Floats) -> Floats:
    """Principal components of each variable's mean and last value, after regression on `X`."""
    summaries = []
    for visits in map(pd.DataFrame, data.values.transpose(2, 0, 1)):
        summaries += [visits.mean(axis=1), visits.ffill(axis=1).iloc[:, -1]]
    table = pd.concat(summaries, axis=1)
    scaled = ((table - table.mean()) / table.std().where(lambda sd: sd > 0)).fillna(0).to_numpy()
    residuals = scaled - X @ np.linalg.lstsq(X, scaled)[0]
    components, singular_values, _ = np.linalg.svd(residuals, full_matrices=False)
    rank = np.count_nonzero(singular_values[:MAX_COMPONENTS] > 1e-3 * np.sqrt(len(X)))
    return components[:, :rank] * np.sqrt(len(X))
