"""The parts of a `Survival` that give subjects' risks, and the intervals of those risks."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.linalg import block_diag
from scipy.special import stdtrit

from longclust._kernels.runtime import Floats
from longclust.analysis.estimates import factor_covariance
from longclust.analysis.groups import MatchedClassifier
from longclust.analysis.missing_covariates import tabulate_missing_covariates
from longclust.analysis.survival.cohort import mask_later_visits
from longclust.analysis.survival.risk import CoxHazards, predict_risks
from longclust.analysis.survival.risk_gradients import differentiate_risks
from longclust.data.design import Design
from longclust.errors import InputError
from longclust.inference.parameter_covariance import MIN_CURVATURE
from longclust.models.event import HazardModel
from longclust.models.mixing import compute_logit_priors, compute_logit_scores
from longclust.progress import count_step, show_progress

MAX_RISKS = 10_000_000  # subjects x horizons
BATCH_SIZE = 4000  # the subjects whose gradients are held at once


class RiskInputs(NamedTuple):
    """What subjects' risks depend on."""

    probabilities: Floats  # (subject, cluster), at the start of follow-up; NaN if unassigned
    X: Floats
    start_times: Floats  # to which each subject is known to be free of the event


@dataclass(frozen=True, eq=False)
class RiskModel:
    """The fields are those of `Survival`."""

    classifier: MatchedClassifier
    design: Design
    hazards: CoxHazards | HazardModel
    method: str
    landmark: float | None
    membership_coefficients: Floats | None
    membership_covariance: Floats | None
    missing_covariates: str

    def build_inputs(self, data: xr.DataArray, start_times: Floats) -> RiskInputs:
        if self.method == "as assigned":
            labels = self.classifier.predict_labels(mask_later_visits(data, self.landmark))
            indicators = np.eye(self.classifier.result.k)[labels]
            probabilities = np.where(labels[:, None] < 0, np.nan, indicators)
        elif self.method == "joint":
            probabilities = self.classifier.predict_probabilities(data)
        else:
            probabilities = self.classifier.compute_likelihoods(data)
        if self.missing_covariates == "drop":
            is_missing = tabulate_missing_covariates(data, self.design.coordinate_names)
            probabilities[is_missing.to_numpy(bool).any(axis=1)] = np.nan
        X = self.design.build_matrix(data, ~np.isnan(probabilities[:, :1]))
        if self.membership_coefficients is not None:
            probabilities = probabilities * compute_logit_priors(self.membership_coefficients, X)
        return RiskInputs(probabilities, X, start_times)

    def predict_risks(self, inputs: RiskInputs, horizons: Floats) -> Floats:
        """Shape (horizon, 1 + cause, subject). The risk of any cause is first."""
        if (count := len(inputs.X) * len(horizons)) > MAX_RISKS:
            raise InputError(
                f"That is {count:,} risks, and the limit is {MAX_RISKS:,}. Give fewer horizons or "
                "subjects."
            )
        return np.array([_prepend_total(predict_risks(self.hazards, *inputs, x)) for x in horizons])

    @show_progress("Predicting", typical_steps=20)
    def compute_limits(
        self, data: xr.DataArray, inputs: RiskInputs, horizons: Floats, risks: Floats
    ) -> tuple[Floats, Floats]:
        """The 95% limits of `risks`, by the delta method on the complementary log-log scale."""
        errors = np.full(risks.shape, np.nan)
        if self._covariance_factor is None:
            return errors, errors
        indices = np.flatnonzero(~np.isnan(risks[0, 0]))
        for start in range(0, len(indices), BATCH_SIZE):
            count_step()
            rows = indices[start : start + BATCH_SIZE]
            batch = RiskInputs(*(array[rows] for array in inputs))
            errors[..., rows] = self._compute_errors(data[rows], batch, horizons)
        hazards = -np.log1p(-np.minimum(risks, 1 - 1e-15))
        log_errors = errors * np.exp(hazards) / np.maximum(hazards, 1e-300)
        ratios = np.exp(np.minimum(stdtrit(min(self._df, 1e9), 0.975) * log_errors, 500))
        low, high = -np.expm1(-hazards / ratios), -np.expm1(-hazards * ratios)
        return np.minimum(low, risks), np.maximum(high, risks)

    def _compute_errors(self, data: xr.DataArray, inputs: RiskInputs, horizons: Floats) -> Floats:
        """The standard errors of `predict_risks`."""
        assert self._covariance_factor is not None
        scores = np.empty((self.classifier.result.k, len(data), 0))
        if len(self._mixture_factor):
            scores = self.classifier.compute_scores(data)[..., : len(self._mixture_factor)]
        design, errors = np.column_stack([np.ones(len(data)), inputs.X]), []
        for horizon in horizons:
            d_probabilities, d_hazards = differentiate_risks(self.hazards, *inputs, horizon)
            parts = [np.einsum("cjn,jnp->cnp", d_probabilities, scores), d_hazards]
            if self.membership_covariance is not None:
                d_logits = [compute_logit_scores(x[1:].T, design) for x in d_probabilities]
                parts.append(np.array(d_logits))
            deviations = np.dstack(parts) @ self._covariance_factor
            errors.append(np.linalg.norm(_prepend_total(deviations), axis=2))
        return np.array(errors)

    @cached_property
    def _mixture_factor(self) -> Floats:
        """A covariance factor of those parameters of the mixture that the risks depend on."""
        if self.method == "as assigned" or not (estimate := self.classifier.parameter_covariance):
            return np.empty((0, 0))
        flat_factor = estimate.flat_directions / np.sqrt(MIN_CURVATURE)
        factor = np.hstack([factor_covariance(estimate.covariance), flat_factor])
        if self.method == "joint":
            return factor
        return factor[: len(self.classifier.mixture.trajectory.parameter_vector)]

    @cached_property
    def _covariance_factor(self) -> Floats | None:
        """Of all the parameters; None if a saved file lacks it. Separate fits are independent."""
        if not isinstance(self.hazards, CoxHazards):
            return self._mixture_factor if len(self._mixture_factor) else None
        if self.hazards.covariance_factor is None:
            return None
        factors = [self._mixture_factor, self.hazards.covariance_factor]
        if self.membership_covariance is not None:
            factors.append(factor_covariance(self.membership_covariance))
        return block_diag(*factors)

    @property
    def _df(self) -> float:
        if isinstance(self.hazards, CoxHazards):
            return self.hazards.df
        assert self.classifier.parameter_covariance
        return self.classifier.parameter_covariance.df


def _prepend_total(by_cause: Floats) -> Floats:
    return np.concatenate([by_cause.sum(axis=0, keepdims=True), by_cause])
