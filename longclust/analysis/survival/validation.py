"""The accuracy and calibration of risks from a landmark, among the subjects at risk then."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.analysis.estimates import (
    SamplingDesign,
    compute_effective_size,
    compute_wilson_interval,
)
from longclust.analysis.survival import cohort
from longclust.analysis.survival.censoring_weights import CensoringWeights
from longclust.analysis.survival.incidence import compute_confidence_band
from longclust.analysis.survival.risk_model import RiskInputs, RiskModel
from longclust.data.events import FollowUp, get_last_visit_times
from longclust.errors import InputError
from longclust.messages import format_option

MAX_HORIZONS = 5  # by default
MAX_EXIT_QUANTILE = 0.9  # of the exit times; no default horizon is later
EVENTS_PER_GROUP, GROUP_COUNT_LIMITS = 15, (3, 10)  # for the default number of risk groups


@dataclass(frozen=True, eq=False)
class ValidationSample:
    """The subjects who are at risk at `landmark`, and have a risk from their visits up to then."""

    model: RiskModel
    inputs: RiskInputs
    times: Floats
    status: Ints
    sampling: SamplingDesign
    causes: tuple[str, ...]
    landmark: float
    excluded_count: int  # of the other subjects whose follow-up ends after the landmark
    source: str  # "apparent" or "new"

    @classmethod
    def from_data(
        cls, model: RiskModel, data: xr.DataArray, records: FollowUp, landmark: float, source: str
    ) -> ValidationSample:
        history = cohort.mask_later_visits(model.classifier.drop_event(data), landmark)
        inputs = model.build_inputs(history, np.full(len(data), landmark))
        has_risk = ~np.isnan(model.predict_risks(inputs, np.array([landmark]))[0, 0])
        is_followed = records.time > landmark
        rows = is_followed & (records.entry <= landmark) & has_risk
        if not rows.any():
            raise InputError(
                f"No subject is at risk at time {landmark:g} and has a visit by then. Give another "
                f"{format_option('landmark')}."
            )
        sampling = SamplingDesign.from_new_data(data[rows], model.classifier.result.options)
        return cls(
            model,
            RiskInputs(*(array[rows] for array in inputs)),
            records.time[rows],
            records.status[rows],
            sampling,
            records.causes,
            landmark,
            int((is_followed & ~rows).sum()),
            source,
        )

    def choose_horizons(self, end: float) -> Floats:
        """Round times from the first event to `end`, or to when few subjects are followed."""
        last = min(end, np.quantile(self.times, MAX_EXIT_QUANTILE, method="lower"))
        first = self.times[self.status > 0].min(initial=np.inf)
        grid = cohort.build_time_grid(self.landmark, last, MAX_HORIZONS)
        horizons = grid[(grid >= first) & (grid <= last)]
        return horizons if len(horizons) else np.array([last])

    def build_accuracy_table(self, horizons: Floats) -> pd.DataFrame:
        rows = []
        for horizon, risks in zip(horizons, self._predict_risks(horizons), strict=True):
            weights = CensoringWeights(self.times, self.status, horizon, self.sampling)
            for cause, risk, is_case in zip(
                self.causes, risks, self._find_cases(horizon), strict=True
            ):
                row = {"horizon": horizon, "cause": cause, "landmark": self.landmark}
                row |= {"at_risk": len(risk), "events": is_case.sum()}
                row |= {"censored": weights.is_censored.sum(), "excluded": self.excluded_count}
                for name, (estimate, error) in (
                    ("auc", weights.estimate_auc(risk, is_case)),
                    ("brier", weights.estimate_mean((is_case - risk) ** 2)),
                ):
                    low, high = compute_confidence_band(
                        np.array(estimate), np.array(error), self.sampling.unit_df
                    )
                    row |= {name: estimate, f"{name}_standard_error": error}
                    row |= {f"{name}_low": float(low), f"{name}_high": float(high)}
                incidence, _ = weights.estimate_mean(is_case)
                rows.append(row | {"null_brier": incidence * (1 - incidence)})
        return self._build_table(rows, ["horizon", "cause"])

    def build_calibration_table(self, horizon: float, n_groups: int | None) -> pd.DataFrame:
        rows, (risks,) = [], self._predict_risks(np.array([horizon]))
        for cause, risk, is_case in zip(self.causes, risks, self._find_cases(horizon), strict=True):
            default_count = int(np.clip(is_case.sum() // EVENTS_PER_GROUP, *GROUP_COUNT_LIMITS))
            groups = _assign_risk_groups(risk, n_groups or default_count)
            for group in range(groups.max() + 1):
                mask = groups == group
                row = {"cause": cause, "group": group + 1, "landmark": self.landmark}
                row |= {"horizon": horizon, "at_risk": mask.sum(), "events": is_case[mask].sum()}
                row["predicted"] = (risk[mask] * self.sampling[mask].weights).mean()
                rows.append(row | self._estimate_incidence(mask, is_case, horizon))
        return self._build_table(rows, ["cause", "group"])

    def _estimate_incidence(self, mask: Bools, is_case: Bools, horizon: float) -> dict[str, float]:
        """Wilson's interval is at the size that the standard error implies, unless that is 0."""
        sampling = self.sampling[mask]
        weights = CensoringWeights(self.times[mask], self.status[mask], horizon, sampling)
        observed, error = weights.estimate_mean(is_case[mask])
        size = max(float(compute_effective_size(weights.values * sampling.weights)), 1)
        if error > 1e-9:
            size = observed * (1 - observed) / error**2
        limits = compute_wilson_interval(np.array(observed), np.array(size), self.sampling.unit_df)
        low, high = map(float, limits)
        return {"observed": observed, "standard_error": error, "low": low, "high": high}

    def _predict_risks(self, horizons: Floats) -> Floats:
        """By (horizon, cause, subject). Rounding makes equal risks tie exactly."""
        return self.model.predict_risks(self.inputs, horizons)[:, 1:].round(12)

    def _find_cases(self, horizon: float) -> Bools:
        """By (cause, subject): whether that event occurred by `horizon`."""
        is_cause = self.status == np.arange(1, len(self.causes) + 1)[:, None]
        return is_cause & (self.times <= horizon)

    def _build_table(self, rows: list[dict[str, Any]], keys: list[str]) -> pd.DataFrame:
        table = pd.DataFrame(rows).assign(sample=self.source).set_index(keys)
        return table.droplevel("cause") if len(self.causes) == 1 else table


def choose_validation_landmark(data: xr.DataArray, records: FollowUp) -> float:
    """The default landmark, or else the last visit; but not before half of the subjects enter."""
    landmark = cohort.choose_landmark(data, records) if records.status.any() else None
    if landmark is None:
        landmark = get_last_visit_times(data).max()
    return float(max(landmark, np.quantile(records.entry, 0.5, method="lower")))


def _assign_risk_groups(risks: Floats, n_groups: int) -> Ints:
    """Up to `n_groups` groups of about equal size, by increasing risk. Ties stay together."""
    _, ranks, counts = np.unique(risks, return_inverse=True, return_counts=True)
    if len(counts) <= n_groups:
        return ranks
    bins = (counts.cumsum() - counts / 2) * n_groups // len(risks)
    return np.unique(bins, return_inverse=True)[1][ranks]
