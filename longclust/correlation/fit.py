"""A fitted covariance, in the user's units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats
from longclust.data.array import format_time, has_irregular_times
from longclust.data.schema import Schema
from longclust.models.covariance import build_null_basis
from longclust.models.gaussian.estimates import describe_correlation, report_structure_parameters
from longclust.models.gaussian.outcome import NormalOutcome


@dataclass(frozen=True, eq=False, repr=False)
class CorrelationFit:
    """A within-subject covariance, fitted by maximum likelihood.

    Attributes
    ----------
    times, variables : Index
        The labels of the matrices. With irregular visit times, `times` is a typical schedule.
    log_likelihood : float
        Of the observed cells. In a clustering's result it is that of the clusters as a mixture.
    n_parameters : int
        Of the means and the covariance together.
    sample_size : float
        The n in `bic`. From `estimate_correlation` it is the number of observed cells, as in R's
        nlme; in a clustering's result it is the number of subjects, as in its criteria.
    """

    model: NormalOutcome
    schema: Schema
    log_likelihood: float
    n_parameters: int
    sample_size: float

    @property
    def times(self) -> pd.Index:
        return self.schema.times

    @property
    def variables(self) -> pd.Index:
        return self.schema.variables

    @property
    def structure(self) -> str:
        return self.model.covariance.structure.name

    @property
    def variance(self) -> str:
        """How the variance may change with time: "constant", "trend" or "by_time"."""
        return self.model.covariance.structure.variance

    @property
    def aic(self) -> float:
        return -2 * self.log_likelihood + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """Smaller is better."""
        return float(-2 * self.log_likelihood + np.log(self.sample_size) * self.n_parameters)

    @property
    def parameters(self) -> dict[str, float]:
        """The structure's parameters, in the study's unit of time (days for dates).

        With several variables, variances are those of the first. A trend is reported as
        ``sd_ratio``, the factor by which it multiplies the standard deviation over the study.
        """
        return report_structure_parameters(self.model.layout, self.model.covariance)

    @property
    def adjustments(self) -> list[str]:
        """Descriptions of what was excluded from the fit because it has zero variance."""
        times = [format_time(time) for time in self.times]
        return self.model.layout.describe_constraints(times, [str(name) for name in self.variables])

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """T x T, or TV x TV with variables varying fastest.

        A direction in which no subject varies has a typical variance here and no correlation,
        so the matrix can be inverted and that direction adds nothing to a distance. Under a
        mixture's Student t errors this is the scale matrix: (df - 2) / df of the covariance.
        """
        index = self.times
        if len(self.variables) > 1:
            index = pd.MultiIndex.from_product([self.times, self.variables])
        matrix = self.compute_covariances(self.model.layout.times[None])[0]
        return pd.DataFrame(matrix, index, index)

    @property
    def correlation(self) -> pd.DataFrame:
        sd = np.sqrt(np.diag(self.covariance))
        return self.covariance / np.outer(sd, sd)

    def compute_covariances(self, times: Floats) -> Floats:
        """Return a matrix for each row of `times`, which must equal the common grid, if any."""
        layout, covariance, n = self.model.layout, self.model.covariance, times.shape[1]
        unit_times = layout.normalize_times(times)
        time_cov = np.array([covariance.correlations[0].compute_matrix(x) for x in unit_times])
        if layout.null_space.size:
            null_basis = build_null_basis(layout, n)
            null_projector = null_basis @ null_basis.T
            projector = np.eye(n) - null_projector
            mean_variance = np.trace(time_cov, axis1=1, axis2=2)[:, None, None] / n
            time_cov = projector @ time_cov @ projector + mean_variance * null_projector
        is_modelled = np.isin(np.arange(len(layout.centre)), layout.modelled_indices)
        modelled_cov = np.linalg.inv(covariance.variable_precision[0])
        variable_cov = layout.loadings @ modelled_cov @ layout.loadings.T
        variable_cov += np.diag(~is_modelled) * covariance.variances[0]
        matrices = np.kron(time_cov, variable_cov * np.outer(layout.scale, layout.scale))
        for cell in np.flatnonzero(~np.isnan(layout.constant_values) & is_modelled):
            variance = matrices[:, cell, cell].copy()
            matrices[:, cell] = matrices[:, :, cell] = 0
            matrices[:, cell, cell] = variance
        return matrices

    @property
    def description(self) -> str:
        return describe_correlation(self.model.layout, self.model.covariance)

    def __repr__(self) -> str:
        return f"{self.description}; log-likelihood {self.log_likelihood:,.1f}, BIC {self.bic:,.1f}"


def convert_times_to_index(times: Floats, dtype_kind: str) -> pd.Index:
    """Convert `times` to an index: from days if `dtype_kind` is timedelta or datetime."""
    if dtype_kind not in "mM":
        return pd.Index(times, name="time")
    elapsed = pd.to_timedelta(times, unit="D").round("s").rename("time")
    return elapsed if dtype_kind == "m" else pd.Timestamp(0) + elapsed


def build_time_index(times: Floats, data: xr.DataArray) -> pd.Index:
    """Return the common visit times of `data`, or else `times` in the dtype of `observed_at`."""
    if has_irregular_times(data):
        return convert_times_to_index(times, data["observed_at"].dtype.kind)
    return data.get_index("time")
