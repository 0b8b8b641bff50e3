"""Detecting a covariate or outcome that is a function of the clustered values."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats
from longclust.analysis.variables import ExternalVariable

MAX_SAMPLE_SIZE = 2000
MIN_SUBJECTS = 8  # with fewer, a chance correlation is too likely
MIN_CORRELATION = 0.9995  # below 1, to allow for rounding


class LeakageDetector:
    """Compares variables with the clustered values of an evenly spaced subsample of `data`."""

    def __init__(self, data: xr.DataArray) -> None:
        self.stride = -(-len(data) // MAX_SAMPLE_SIZE)
        self.values = data[:: self.stride].values
        self.clustered_names = {str(name).casefold() for name in data.get_index("variable")}

    def is_leaked(self, variable: ExternalVariable) -> bool:
        """Whether `variable` has a clustered variable's name, or is a function of its values."""
        if variable.name.casefold() in self.clustered_names:
            return True
        codes = variable.values @ (1.0 + np.arange(len(variable.levels)))
        column = pd.Series(codes[:: self.stride])
        if column.nunique() < 2:
            return False
        # Rank correlation also detects a summary in other units or on a logarithmic scale.
        is_observed = self._subject_summaries.notna() & column.notna().to_numpy()[:, None]
        summary_ranks = self._subject_summaries.where(is_observed).rank()
        column_ranks = is_observed.mul(column, axis=0).where(is_observed).rank()
        with np.errstate(invalid="ignore", divide="ignore"):
            is_correlated = summary_ranks.corrwith(column_ranks).abs() > MIN_CORRELATION
        if (is_correlated & (is_observed.sum() >= MIN_SUBJECTS)).any():
            return True
        return variable.is_numeric and self._is_linear_combination(column.to_numpy())

    @cached_property
    def _subject_summaries(self) -> pd.DataFrame:
        """Each visit's value, and each subject's first, last, change, mean and extremes."""
        columns = []
        for visits in map(pd.DataFrame, self.values.transpose(2, 0, 1)):
            first, last = visits.bfill(axis=1).iloc[:, 0], visits.ffill(axis=1).iloc[:, -1]
            columns += [visits, first, last, last - first, last / first.where(first != 0)]
            columns += [visits.mean(axis=1), visits.min(axis=1), visits.max(axis=1)]
        table = pd.concat(columns, axis=1, ignore_index=True)
        return table.loc[:, table.count() >= MIN_SUBJECTS]

    def _is_linear_combination(self, y: Floats) -> bool:
        """Whether `y` is linear in the cells, as a slope or an area under the curve is."""
        X = self.values.reshape(len(y), -1)
        is_complete = ~np.isnan(X).any(axis=1) & ~np.isnan(y)
        X, y = X[is_complete], y[is_complete]
        residual_df = len(y) - 1 - X.shape[1]
        if residual_df < MIN_SUBJECTS or not np.ptp(y):
            return False
        X, y = X - X.mean(axis=0), y - y.mean()
        X /= np.where(X.any(axis=0), np.abs(X).max(axis=0), 1)
        residuals = y - X @ np.linalg.lstsq(X, y)[0]
        return bool(residuals @ residuals / residual_df < (1 - MIN_CORRELATION**2) * y.var())
