"""The part of a result that evaluates its model: estimates, contrasts, curves and residuals."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import limit_blas_threads
from longclust.correlation.fit import convert_times_to_index
from longclust.data.blocks import Study
from longclust.data.matching import match_to_schema, reindex_to_grid
from longclust.errors import InputError
from longclust.inference.contrasts import compute_wald_test, validate_contrasts
from longclust.inference.joint_shares import build_joint_share_table
from longclust.inference.parameter_covariance import (
    ParameterCovariance,
    estimate_parameter_covariance,
)
from longclust.inference.parameters import build_parameter_table, compute_table_covariance
from longclust.messages import format_option, select_wording
from longclust.models.clusters import MixtureFit
from longclust.results import comparisons, mean_curves, subject_curves, variance_check
from longclust.results.assignment import encode_trajectories
from longclust.results.base import BaseResult
from longclust.results.times import resolve_times

MAX_TABLE_PARAMETERS = 600  # in a table with standard errors


class ModelResult(BaseResult):
    """The base of `Result` that evaluates the model shown."""

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """A mixture's estimates in the user's units, with standard errors, intervals and tests."""
        covariance, fit = self._parameter_covariance, self._require_mixture()
        return build_parameter_table(fit.mixture, covariance, self.names, list(self.families))

    @cached_property
    def joint_shares(self) -> pd.DataFrame:
        """Of a dual model: each cluster's groups, and its share with a standard error and interval.

        For each variable, ``marginal_<name>`` is the share of the cluster's group, and
        ``given_<name>`` the probability of the cluster given that group.
        """
        if self.groups is None:
            option = format_option("k", dict.fromkeys(map(str, self.families), 2))
            raise InputError(f"Joint shares are those of a dual model, as from {option}.")
        study = self.build_study() if self.options.predictors else None
        mixture, covariance = self._require_mixture().mixture, self._parameter_covariance
        table = build_joint_share_table(mixture, covariance, list(self.families), study)
        return table.set_axis(self._build_cluster_index()).sort_values(list(self.groups))

    @cached_property
    def parameter_covariance(self) -> pd.DataFrame:
        """The covariance of the estimates, by the row indices of `parameters`.

        It is NaN for an estimate that has no standard error.
        """
        study = self.build_study() if self.options.predictors and self.data is not None else None
        mixture = self._require_mixture().mixture
        matrix = compute_table_covariance(mixture, self._parameter_covariance, study)
        is_undefined = self.parameters["standard_error"].isna().to_numpy()
        return pd.DataFrame(np.where(is_undefined | is_undefined[:, None], np.nan, matrix))

    def test_contrast(self, matrix: Any) -> pd.Series:
        """Test by Wald's method that linear combinations of the estimates are 0.

        `matrix` has a column for each row of `parameters`, or is a dict of weights by row index.
        One contrast gives its ``estimate``, ``standard_error``, ``low`` and ``high``. Any number
        give the joint ``statistic``, ``df`` and ``p``.
        """
        estimates = self.parameters["estimate"].to_numpy()
        contrasts = validate_contrasts(matrix, len(estimates))
        covariance, df = self.parameter_covariance.to_numpy(), self._parameter_covariance.df
        return compute_wald_test(contrasts, estimates, covariance, df)

    def compare_slopes(self, times: Any = None) -> pd.DataFrame:
        """For each pair of clusters, the difference of their average slopes, with its test.

        A slope is the change between consecutive `times`, per unit of time, on the scale of the
        coefficients and at the covariates' averages. By default the times are the first and last,
        and the knots of piecewise means. ``overall_p`` tests that all clusters have one slope.
        """
        mixture = self._require_mixture().mixture
        index, x = resolve_times(self, times)
        if times is None:
            spec = mixture.trajectory.specification
            x = np.array([x[0], *(spec.knots if spec.means == "piecewise" else ()), x[-1]])
            index = convert_times_to_index(x, index.dtype.kind)
        if len(x) < 2 or (np.diff(x) <= 0).any():
            raise InputError("A slope needs two or more increasing times.")
        return comparisons.compare_slopes(self, mixture, self._parameter_covariance, index, x)

    def compare_effects(self) -> pd.DataFrame:
        """As `compare_slopes`, for the effect of each term of ``adjust_by_cluster``."""
        covariance, df = self.parameter_covariance.to_numpy(), self._parameter_covariance.df
        return comparisons.compare_effects(self.parameters, covariance, df)

    def with_time_origin(self, origin: Any) -> Self:
        """The same fit, with its coefficients and random effects in the time since `origin`."""
        designs = self.models[self.k].layout.encoder.designs.values()
        has_interaction = any(term.time_power for design in designs for term in design.terms)
        if has_interaction or self.options.random_covariance == "diagonal":
            raise InputError(
                "With uncorrelated random effects or an interaction with time, the origin is part "
                f"of the model. Fit it again with {format_option('time_origin', origin)}."
            )
        origin = float(resolve_times(self, [origin])[1][0])
        models = {
            k: fit.with_encoder(time_origin=origin) if isinstance(fit, MixtureFit) else fit
            for k, fit in self.models.items()
        }
        result = replace(self, models=models, options=replace(self.options, time_origin=origin))
        if "_parameter_covariance" in vars(self):  # the origin does not change it
            vars(result)["_parameter_covariance"] = self._parameter_covariance
        return result

    def predict_means(self, times: Any = None, at: Mapping[str, Any] | None = None) -> xr.Dataset:
        """The clusters' mean curves at `times`, by default those of `means`.

        `at` gives values of the covariates, such as ``{"drug": [0, 1]}``. A list adds a dimension,
        and the covariates that are left out are at their averages.

        Returns ``mean``, ``standard_error`` and the 95% limits ``low`` and ``high``. Binary and
        ordinal variables also have the ``probability`` of each ``level``, with its own three.
        """
        return mean_curves.predict_means(self, times, at, lambda: self._parameter_covariance)

    def predict_trajectories(self, new: Any = None, times: Any = None) -> xr.Dataset:
        """Each subject's curve given its values, by default for the study and at its visits.

        Returns the expected value ``mean``, and ``low`` and ``high``, the 95% prediction interval
        of a new measurement. They allow for uncertain membership. Later `times` are a forecast, in
        which a covariate or exposure keeps its latest known value.
        """
        data = self._require_data() if new is None else self._match_new_data(new)
        return subject_curves.predict_trajectories(self, data, times)

    @cached_property
    def random_effects(self) -> pd.DataFrame:
        """Each subject's expected random effects, on the scale of the coefficients.

        They are averaged over its clusters. A model without random effects gives no columns.
        """
        return subject_curves.estimate_random_effects(self, self._require_data())

    @cached_property
    def residuals(self) -> xr.Dataset:
        """By (subject, time, variable): ``marginal``, ``conditional`` and ``quantile``.

        The first two are from the subject's cluster mean and from its own curve. The third is the
        normal score of a value given the earlier ones: independent N(0, 1) if the model is true.
        """
        return subject_curves.compute_residuals(self, self._require_data())

    def check_variances(self) -> pd.DataFrame:
        """By variable and visit: the ``observed_sd``, the ``fitted_sd`` and their ``ratio``.

        Subjects' own times are pooled into eight periods. The fitted SD is found by simulation.
        """
        return self._variance_check.copy()

    def build_study(self) -> Study:
        """The subjects encoded for the model shown, for analyses that pass over them again."""
        layout = self.models[self.k].layout
        return Study(
            layout,
            encode_trajectories(
                self._require_data(), self.options, layout.encoder, layout.wild_cell_detector
            ),
        )

    def _match_new_data(self, new: Any) -> xr.DataArray:
        return reindex_to_grid(match_to_schema(new, self.schema, strict=False), self.schema)

    def _require_mixture(self) -> MixtureFit:
        fit = self.models[self.k]
        if not isinstance(fit, MixtureFit) or not fit.is_soft:
            alternative = select_wording(
                python=", or see means and by_cluster('standard_errors')", command_line=""
            )
            raise InputError(
                f"These clusters are from {self.method}, which has no table of parameters. Pass "
                f"{format_option('method', 'mixture')}{alternative}."
            )
        return fit

    @cached_property
    def _variance_check(self) -> pd.DataFrame:
        return variance_check.check_variances(self, self.build_study())

    @cached_property
    def _parameter_covariance(self) -> ParameterCovariance:
        fit, covariance = self._require_mixture(), self.parameter_covariances.get(self.k)
        if covariance is None:
            if fit.n_parameters > MAX_TABLE_PARAMETERS:
                raise InputError(
                    f"The model has {fit.n_parameters:,} parameters, and a table may have "
                    f"{MAX_TABLE_PARAMETERS}. Pass {format_option('means', 'spline')} or "
                    f"{format_option('means', 'polynomial')}."
                )
            with limit_blas_threads():
                covariance = estimate_parameter_covariance(fit, self.build_study())
        return covariance
