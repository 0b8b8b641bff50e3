"""Encoding of covariates, weights and events as arrays, for a study and for new subjects."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.linalg import inv

from longclust._kernels.runtime import Bools, Floats
from longclust.data.array import get_numeric_times, has_irregular_times
from longclust.data.columns import as_tuple, get_column, get_numeric_column, raise_if_any
from longclust.data.design import COLLINEARITY_TOL, Design, compute_whitening, find_observed_visits
from longclust.data.events import Event, FollowUp, read_follow_up
from longclust.data.time_transforms import check_transformable, transform_times
from longclust.errors import InputError
from longclust.messages import format_option

MAX_CATEGORY_CODES = 6  # an integer column with at most this many values may be categorical
MIN_SAMPLING_UNITS = 20  # with fewer, a sandwich or a bootstrap by unit is unreliable


@dataclass(frozen=True, eq=False)
class ColumnEncoder:
    """The encoding of a model's columns, fitted once to a study. The default has no columns."""

    adjust: Design = field(default_factory=Design)
    adjust_by_cluster: Design = field(default_factory=Design)
    predictors: Design = field(default_factory=Design)
    event_adjust: Design = field(default_factory=Design)
    exposure: str | None = None
    weights: str | None = None
    mean_weight: float = 1.0
    sampling_unit: str | None = None
    event: Event | None = None
    causes: tuple[str, ...] = ()
    first_entry: float = 0.0  # the earliest entry time, rounded down
    notes: tuple[str, ...] = ()  # for the result; they name no subject
    time_origin: float | None = None  # about which coefficients are reported
    time_transform: str | None = None
    standard_errors: str = "model"

    @classmethod
    def from_data(
        cls,
        data: xr.DataArray,
        *,
        adjust: Any = (),
        adjust_by_cluster: Any = (),
        predictors: Any = (),
        exposure: str | None = None,
        weights: str | None = None,
        sampling_unit: str | None = None,
        event: Event | None = None,
        time_origin: float | None = None,
        time_transform: str | None = None,
        standard_errors: str = "model",
        degree: int | None = 1,
    ) -> ColumnEncoder:
        """Fit to `data`. `degree` is the clusters' lowest, or None for a mean at each visit."""
        adjust, adjust_by_cluster = as_tuple(adjust), as_tuple(adjust_by_cluster)
        if time_transform:
            check_transformable(data, time_transform)
        subject_weights = np.ones(len(data)) if weights is None else _read_weights(data, weights)
        subject_weights = visit_weights = subject_weights[:, None]
        if adjust or adjust_by_cluster:
            visit_weights = subject_weights * find_observed_visits(data)
        follow_up = None if event is None else read_follow_up(data, event)
        fit_design = partial(
            Design.from_data, data, time_origin=time_origin, time_transform=time_transform
        )
        fit_by_visit = partial(fit_design, weights=visit_weights, is_time_varying=True)
        fit_by_subject = partial(fit_design, weights=subject_weights, is_time_varying=False)
        encoder = cls(
            adjust=fit_by_visit(adjust),
            adjust_by_cluster=fit_by_visit(adjust_by_cluster),
            predictors=fit_by_subject(as_tuple(predictors)),
            event_adjust=fit_by_subject(event.adjust if event else ()),
            exposure=exposure,
            weights=weights,
            mean_weight=float(subject_weights.mean()),
            sampling_unit=sampling_unit,
            event=event,
            causes=follow_up.causes if follow_up else (),
            first_entry=_round_first_entry(follow_up) if follow_up else 0.0,
            time_origin=time_origin,
            time_transform=time_transform,
            standard_errors=standard_errors,
        )
        if adjust or adjust_by_cluster:
            encoder._check_collinearity(data, visit_weights > 0, degree)
        event_notes = follow_up.notes if follow_up else []
        return replace(encoder, notes=(*encoder._build_notes(data, subject_weights), *event_notes))

    @property
    def designs(self) -> dict[str, Design]:
        """The non-empty designs, by role."""
        roles = ("adjust", "adjust_by_cluster", "predictors", "event_adjust")
        return {role: getattr(self, role) for role in roles if len(getattr(self, role))}

    @property
    def coordinate_names(self) -> list[str]:
        """The names of all the coordinates that the encoder reads."""
        names: list[str | None] = [self.exposure, self.weights, self.sampling_unit]
        names += [name for design in self.designs.values() for name in design.coordinate_names]
        if self.event:
            names += [self.event.time, self.event.status, self.event.entry]
        return [name for name in dict.fromkeys(names) if name is not None]

    def encode_columns(self, data: xr.DataArray, is_new: bool = False) -> dict[str, Floats]:
        """The encoded arrays by role, for `ChunkedData`. Unused roles are omitted.

        adjust, adjust_by_cluster: (subject, time, column); predictors, event_adjust: (subject,
        column); exposure: (subject, time); weight, unit: (subject,); event: (subject, 3), which
        holds entry, time and status. If `is_new`, the subjects need no weight, unit or event.
        """
        if is_new and self.time_transform:
            check_transformable(data, self.time_transform)
        designs = {role: x for role, x in self.designs.items() if role != "event_adjust"}
        columns = {role: design.build_matrix(data) for role, design in designs.items()}
        if self.exposure is not None:
            columns["exposure"] = _read_exposures(data, self.exposure)
        if self.weights is not None and not is_new:
            columns["weight"] = _read_weights(data, self.weights) / self.mean_weight
        if self.sampling_unit is not None and not is_new:
            columns["unit"] = _read_sampling_units(data, self.sampling_unit)
        if self.event is not None:
            columns |= self._encode_event(data, self.event, is_new)
        return columns

    def _encode_event(self, data: xr.DataArray, event: Event, is_new: bool) -> dict[str, Floats]:
        """New subjects with unknown follow-up are censored at time 0, which is uninformative."""
        is_known = np.ones(len(data), bool)
        if is_new:
            is_known = event.find_followed_subjects(data)
            # Whether the event is terminal is not inferred from the new subjects.
            event = replace(event, terminal=event.terminal or False)
        if not is_known.any():
            return {}
        events = np.zeros((len(data), 3))
        known_data = data if is_known.all() else data[is_known]
        events[is_known] = np.column_stack(read_follow_up(known_data, event, self.causes)[:3])
        if event.hazard == "weibull":
            option = format_option("hazard", "piecewise")
            advice = f"A Weibull hazard needs a positive time: correct it, or use {option}."
            is_at_time_zero = (events[:, 1] == 0) & (events[:, 2] > 0)
            raise_if_any(data, is_at_time_zero, f"The event is at {event.time} = 0", advice)
        covariates = self.event_adjust.build_matrix(data, is_known[:, None])
        return {"event": events, "event_adjust": covariates}

    def _check_collinearity(self, data: xr.DataArray, is_used: Bools, degree: int | None) -> None:
        """Raise if covariates are collinear with each other or with the mean curves' basis."""
        designs = [design for design in (self.adjust, self.adjust_by_cluster) if len(design)]
        names = [name for design in designs for name in design.column_names]
        columns = np.hstack([design.build_matrix(data, is_used)[is_used] for design in designs])
        if degree is None and not has_irregular_times(data):
            visits = np.nonzero(is_used)[1]
            fitted = pd.DataFrame(columns).groupby(visits).transform("mean").to_numpy()
        else:
            times = np.broadcast_to(get_numeric_times(data), is_used.shape)[is_used]
            times = transform_times(times, self.time_transform)
            scaled_times = (times - times.mean()) / (np.ptp(times) or 1)
            powers = np.vander(scaled_times, (1 if degree is None else degree) + 1)
            fitted = powers @ np.linalg.lstsq(powers, columns)[0]
        n_rows = len(columns)
        variances = np.zeros(len(names))  # of each column, given time and the preceding columns
        variances[:n_rows] = np.diag(np.linalg.qr(columns - fitted, mode="r")) ** 2 / n_rows
        for j in np.flatnonzero(variances < COLLINEARITY_TOL):
            if j >= len(self.adjust) > 0:  # raises if the cause is collinearity between the designs
                raw = [x.build_matrix(data, is_used)[is_used] @ inv(x.whitening) for x in designs]
                compute_whitening(np.hstack(raw), np.full(n_rows, 1 / n_rows), names)
            raise InputError(
                f"{names[j]} is collinear with time{' and the covariates before it' if j else ''}, "
                "so its effect is confounded with the cluster means. Leave it out, or constrain "
                f"the means with {format_option('means', 'polynomial')} and a lower degree."
            )

    def _build_notes(self, data: xr.DataArray, weights: Floats) -> list[str]:
        notes = []
        if averages := self.adjust.reference_values | self.adjust_by_cluster.reference_values:
            values = ", ".join(f"{name} = {value:.4g}" for name, value in averages.items())
            notes.append(f"Means are shown at the covariates' averages: {values}.")
        covariates = [x for design in self.designs.values() for x in design.covariates]
        for name in dict.fromkeys(x.name for x in covariates if not x.levels):
            distinct = pd.unique(get_numeric_column(data, name, allow_time_varying=True).ravel())
            distinct = distinct[~np.isnan(distinct)]
            if 2 < len(distinct) <= MAX_CATEGORY_CODES and (distinct % 1 == 0).all():
                notes.append(
                    f"{name} is taken as a number. If its {len(distinct)} values stand for "
                    f"categories, write it as 'C({name})'."
                )
        if n_zero_weights := int((weights == 0).sum()):
            notes.append(
                f"{n_zero_weights:,} subject(s) have weight 0. They are classified, but do not "
                "affect the fit."
            )
        if self.sampling_unit is not None:
            units = _read_sampling_units(data, self.sampling_unit)[weights[:, 0] > 0]
            notes += describe_few_units(self.sampling_unit, len(np.unique(units)))
        return notes


def describe_few_units(name: str, unit_count: int) -> list[str]:
    """A warning note, if the column `name` has fewer than MIN_SAMPLING_UNITS sampling units."""
    if unit_count >= MIN_SAMPLING_UNITS:
        return []
    return [
        f"There are only {unit_count} sampling units ({name}). Sampling variation is estimated "
        f"from the differences between them, on {unit_count - 1} degree(s) of freedom, and is "
        "unreliable."
    ]


def _round_first_entry(follow_up: FollowUp) -> float:
    """The earliest entry time, rounded down to two digits of the range of follow-up."""
    first_entry = follow_up.entry.min()
    digits = 1 - int(np.floor(np.log10(follow_up.time.max() - first_entry or 1)))
    return round(float(np.floor(first_entry * 10.0**digits) / 10.0**digits), digits)


def _read_weights(data: xr.DataArray, name: str) -> Floats:
    weights = get_numeric_column(data, name)
    advice = "Every subject needs a weight of 0 or more."
    raise_if_any(data, ~np.isfinite(weights), f"The weight {name} is missing or infinite", advice)
    raise_if_any(data, weights < 0, f"The weight {name} is negative", advice)
    if not weights.any():
        raise InputError(f"The weight {name} is 0 for all subjects. Check the column.")
    return weights


def _read_sampling_units(data: xr.DataArray, name: str) -> Floats:
    units = pd.factorize(get_column(data, name).values)[0]
    advice = "Give each subject a unit."
    raise_if_any(data, units < 0, f"The sampling unit {name} is missing", advice)
    if units.max() == 0:
        raise InputError(f"All subjects are in one sampling unit. Leave out {name}.")
    return units.astype(float)


def _read_exposures(data: xr.DataArray, name: str) -> Floats:
    exposures = get_numeric_column(data, name, allow_time_varying=True)
    is_used = find_observed_visits(data)
    advice = "Each count needs its time at risk."
    raise_if_any(data, is_used & ~np.isfinite(exposures), f"{name} is missing or infinite", advice)
    raise_if_any(data, is_used & (exposures < 0), f"The exposure {name} is negative", advice)
    return np.where(is_used, exposures, 1.0)
