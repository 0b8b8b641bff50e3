"""The result of `survival`, and its tables as text."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats, limit_blas_threads
from longclust.analysis import formatting
from longclust.analysis.groups import MatchedClassifier
from longclust.analysis.missing_covariates import list_dropped_ids
from longclust.analysis.refit import get_cluster_indices
from longclust.analysis.survival.cohort import build_time_grid, validate_horizons, validate_time
from longclust.analysis.survival.risk import CoxHazards
from longclust.analysis.survival.risk_model import RiskModel
from longclust.analysis.survival.validation import ValidationSample, choose_validation_landmark
from longclust.data.columns import check_column_codes
from longclust.data.design import Design
from longclust.data.events import Event, get_last_visit_times, read_follow_up
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.models.event import HazardModel
from longclust.results.result import Result
from longclust.search.validators import validate_integer

MAX_RISK_GROUPS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Survival:
    """Survival or cumulative incidence by cluster, hazard ratios, and new subjects' risks.

    Attributes
    ----------
    curves : DataFrame
        A row for each ``cluster``, ``cause`` and ``time``: the ``survival`` or, with competing
        causes, the cumulative ``incidence``, with its ``standard_error``, its 95% interval
        (``low``, ``high``) and the ``uncorrected`` value. ``at_risk`` and ``events`` count the
        subjects as they were assigned.
    hazard_ratios : DataFrame
        A row for each ``cause`` and each ``cluster`` but the reference (``against``): the
        ``estimate``, ``low``, ``high``, ``p`` and ``uncorrected``. They are adjusted for the
        event's covariates.
    covariate_ratios : DataFrame
        The same for each ``term`` of those covariates, per unit.
    tests : DataFrame
        By cause: the Wald ``statistic``, ``df`` and ``p`` for all clusters having one hazard.
    subjects : DataFrame or None
        By id, those who were followed: their ``cluster``, ``entry``, ``time`` and ``status``, which
        is 0 or an index into `causes` counted from 1. None if it was saved without subjects.
    landmark : float or None
        The time from which subjects are followed, if there is a landmark.
    start, end : float
        The period that the curves and risks cover.
    names, causes : tuple
        The clusters, and the statuses that are events.
    event_names : tuple of str
        The name of each of `causes`, in tables and figures.
    dropped : DataFrame or None
        By id, those left out for a missing covariate: True in the column of each that they lack.
        None if there are none, or if it was saved without subjects.
    method : {"corrected", "as assigned", "joint"}
    notes : tuple of str
        The methods used and the exclusions. They identify no subject.
    """

    curves: pd.DataFrame
    hazard_ratios: pd.DataFrame
    covariate_ratios: pd.DataFrame
    tests: pd.DataFrame
    subjects: pd.DataFrame | None
    landmark: float | None
    start: float
    end: float
    names: tuple[Hashable, ...]
    causes: tuple[str, ...]
    event: Event
    method: str
    notes: tuple[str, ...]
    classifier: MatchedClassifier
    design: Design
    membership_coefficients: Floats | None  # of the groups' logit on `design`, if corrected
    hazards: CoxHazards | HazardModel
    descriptive: bool = False
    event_names: tuple[str, ...] = ()
    membership_covariance: Floats | None = None  # of `membership_coefficients`, flattened
    missing_covariates: str = "error"
    dropped: pd.DataFrame | None = None

    @property
    def result(self) -> Result:
        """The clustering that assigns new subjects."""
        return self.classifier.result

    @property
    def corrected(self) -> bool:
        """Whether the estimates allow for uncertain membership."""
        return self.method != "as assigned"

    @property
    def quantity(self) -> str:
        """The column of `curves` that holds the estimates."""
        return "survival" if len(self.causes) == 1 else "incidence"

    def risk(self, new: Any, horizon: float | Sequence[float]) -> pd.DataFrame:
        """Each new subject's probability of the event by a horizon, from the visits so far.

        A subject is taken to be free of the event at its last visit, or at the landmark if that
        is later. The covariates of the event must be among the data's columns.

        Parameters
        ----------
        new : trajectories
            As for `Result.predict`.
        horizon : float or list of float
            A time on the study's time scale, such as day 3650 or age 85, or several.

        Returns
        -------
        DataFrame
            By id or, for a list, by (id, horizon): the time that the risk runs from (``since``),
            the ``risk`` of any event, and its 95% interval (``low``, ``high``). With competing
            causes, each has those columns too, such as ``risk_1`` and ``low_1``. A subject who
            cannot be assigned to a cluster has NaN.

        Examples
        --------
        >>> import longclust as lc
        >>> data = lc.simulate([30, 20], means=[0, 9], time=range(4))
        >>> data = data.assign_coords(end=("subject", range(4, 54)), died=("subject", [0, 1] * 25))
        >>> survival = lc.survival(lc.cluster(data, 2, n_init=2), lc.Event("end", "died"))
        >>> survival.risk(data[:3], [10, 20]).shape
        (6, 4)
        """
        horizons = validate_horizons("horizon", horizon, self.start, self.end)
        data, model = self.classifier.prepare_data(new, self.design), self._risk_model
        start_times = np.maximum(get_last_visit_times(data), self.start)
        with limit_blas_threads():
            inputs = model.build_inputs(data, start_times)
            risks = model.predict_risks(inputs, horizons)
            low, high = model.compute_limits(data, inputs, horizons, risks)
        suffixes = ["", *(f"_{cause}" for cause in self.causes if len(self.causes) > 1)]
        columns = {"since": start_times.repeat(len(horizons))}
        for c, suffix in enumerate(suffixes):
            for name, values in (("risk", risks), ("low", low), ("high", high)):
                columns[name + suffix] = values[:, c].T.ravel()
        index = data.get_index("subject").rename(data.attrs["subject_name"])
        if pd.api.types.is_list_like(horizon):
            index = pd.MultiIndex.from_product([index, pd.Index(horizons, name="horizon")])
        return pd.DataFrame(columns, index)

    def accuracy(
        self,
        horizons: float | Sequence[float] | None = None,
        new: Any = None,
        landmark: float | None = None,
    ) -> pd.DataFrame:
        """The time-dependent AUC and Brier score of risks from the visits up to a landmark.

        Censoring is allowed for by inverse probability weights.

        Parameters
        ----------
        horizons : float or list of float, optional
            Times on the study's time scale. The default is up to five round times.
        new : trajectories, optional
            Subjects with the event's columns. The default is the study itself, which gives the
            apparent accuracy. That is optimistic, since the model was fitted to those subjects.
        landmark : float, optional
            The time at which the risks are predicted, for the subjects at risk then. The default
            is the analysis's own or, if it has none, is chosen from the visits.

        Returns
        -------
        DataFrame
            By horizon, and by cause if there are several: the ``landmark``, the number ``at_risk``
            then, and how many of them had the event (``events``) or were ``censored`` by the
            horizon. ``excluded`` counts later entrants and subjects with no risk. ``auc`` and
            ``brier`` each have a standard error and a 95% interval, as ``auc_low``.
            ``null_brier`` is the score of giving everybody the observed risk. ``sample`` is
            "apparent" or "new".

        Examples
        --------
        >>> import longclust as lc
        >>> data = lc.simulate([30, 20], means=[0, 9], time=range(4))
        >>> data = data.assign_coords(end=("subject", range(4, 54)), died=("subject", [0, 1] * 25))
        >>> survival = lc.survival(lc.cluster(data, 2, n_init=2), lc.Event("end", "died"))
        >>> survival.accuracy([10, 20])["events"].tolist()
        [3, 8]
        """
        sample = self._build_validation_sample(new, landmark)
        horizons = sample.choose_horizons(self.end).tolist() if horizons is None else horizons
        times = validate_horizons("horizons", horizons, sample.landmark, self.end)
        return sample.build_accuracy_table(times)

    def calibration(
        self,
        horizon: float | None = None,
        new: Any = None,
        landmark: float | None = None,
        n_groups: int | None = None,
    ) -> pd.DataFrame:
        """Predicted against observed risk, in groups of subjects with similar predictions.

        Parameters
        ----------
        horizon : float, optional
            The default is the middle one of those of `accuracy`.
        new, landmark : optional
            As for `accuracy`.
        n_groups : int, optional
            The default is one for every 15 events, from 3 to 10. Subjects with equal risks stay
            together, so there may be fewer.

        Returns
        -------
        DataFrame
            By group, and by cause if there are several: the ``landmark`` and ``horizon``, the
            number ``at_risk``, their ``events``, their mean ``predicted`` risk, and the
            ``observed`` (Aalen-Johansen) risk with its ``standard_error`` and 95% interval
            (``low``, ``high``). That is NaN if the group's follow-up ends before the horizon.
            ``sample`` is "apparent" or "new".

        Examples
        --------
        >>> import longclust as lc
        >>> data = lc.simulate([30, 20], means=[0, 9], time=range(4))
        >>> data = data.assign_coords(end=("subject", range(4, 54)), died=("subject", [0, 1] * 25))
        >>> survival = lc.survival(lc.cluster(data, 2, n_init=2), lc.Event("end", "died"))
        >>> int(survival.calibration(20, n_groups=2)["at_risk"].sum())
        50
        """
        if n_groups is not None:
            n_groups = validate_integer("n_groups", n_groups, 1, MAX_RISK_GROUPS)
        sample = self._build_validation_sample(new, landmark)
        if horizon is None:
            defaults = sample.choose_horizons(self.end)
            horizon = defaults[len(defaults) // 2]
        time = validate_time("horizon", horizon)
        validate_horizons("horizon", time, sample.landmark, self.end)
        return sample.build_calibration_table(time, n_groups)

    @cached_property
    def _risk_model(self) -> RiskModel:
        return RiskModel(*(getattr(self, field.name) for field in fields(RiskModel)))

    def _build_validation_sample(self, new: Any, landmark: float | None) -> ValidationSample:
        source = "apparent" if new is None else "new"
        if new is None:
            if self.result.data is None:
                raise InputError(
                    "This was saved without its subjects. Pass new=, subjects with follow-up."
                )
            new = self.result.data[get_cluster_indices(self.result) >= 0]
            if self.dropped is not None:
                new = new.drop_sel(subject=self.dropped.index.to_numpy())
        data = self.classifier.match_data(new, self.design)
        check_column_codes(data, self.event.time)
        # Whether the event is terminal is not inferred again, from other subjects.
        event = replace(self.event, terminal=self.event.terminal or False)
        records = read_follow_up(data, event, self.causes)
        if landmark is None:
            landmark = self.landmark
        if landmark is None:
            landmark = max(choose_validation_landmark(data, records), self.start)
        if not self.start <= (time := validate_time("landmark", landmark)) < self.end:
            raise InputError(
                f"{format_option('landmark', landmark)} is outside the follow-up, which runs from "
                f"{self.start:g} to {self.end:g}."
            )
        return ValidationSample.from_data(self._risk_model, data, records, time, source)

    def at_risk(self, times: Any) -> pd.DataFrame:
        """The number of subjects at risk in each cluster (row) at each of `times` (column)."""
        if self.subjects is None:
            raise InputError("This was saved without its subjects, and so without their curves.")
        counts = []
        for name in self.names:
            members = self.subjects[self.subjects["cluster"] == name]
            entry_counts = np.searchsorted(np.sort(members["entry"]), times, "right")
            counts.append(entry_counts - np.searchsorted(np.sort(members["time"]), times, "left"))
        return pd.DataFrame(counts, pd.Index(self.names, name="cluster"), times)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Each non-empty table by title, with plain-text cells and no index."""
        method = {
            "corrected": "corrected for misclassification",
            "as assigned": "not corrected for misclassification",
            "joint": "by the joint model",
        }[self.method]
        tables, event = {}, f" (event: {self.event_names[0]})" if len(self.causes) == 1 else ""
        if self.subjects is not None:
            quantity = "Survival" if len(self.causes) == 1 else "Cumulative incidence"
            noun = "descriptive cluster" if self.descriptive else "cluster"
            origin = "" if self.landmark is None else f" from time {self.landmark:g}"
            title = f"{quantity} by {noun}{origin}{event}, with 95% intervals, {method}"
            tables[title] = self._format_curves(self.subjects)
        if len(self.hazard_ratios) or len(self.covariate_ratios):
            tables[f"Hazard ratios{event}, {method}"] = self._format_ratios()
        return tables

    def __repr__(self) -> str:
        return formatting.format_tables(
            self.tables(), [*self.notes, *list_dropped_ids(self.dropped)]
        )

    def _format_curves(self, subjects: pd.DataFrame) -> pd.DataFrame:
        """Each curve at a few round times."""
        start, end = self.curves["time"].min(), subjects["time"].quantile(0.95)
        grid = build_time_grid(start, end, 4)
        rows = []
        for (cause, name), curve in self.curves.groupby(["cause", "cluster"], sort=False):
            status = subjects["status"][subjects["cluster"] == name]
            row = {"Cause": cause, "Cluster": str(name), "Subjects": f"{len(status):,}"}
            row["Events"] = f"{(status == self.causes.index(str(cause)) + 1).sum():,}"
            for time in grid[(grid > start) & (grid <= end)]:
                cell = "-"
                if curve["time"].min() <= time <= curve["time"].max():
                    last = curve[curve["time"] <= time].iloc[-1]
                    estimate, low, high = last[[self.quantity, "low", "high"]]
                    cell = formatting.format_interval(
                        estimate, low, high, formatting.format_percent
                    )
                row[f"At {time:g}"] = cell
            rows.append(row)
        return self._label_causes(pd.DataFrame(rows))

    def _format_ratios(self) -> pd.DataFrame:
        ratios = self.hazard_ratios
        terms = [
            f"{'' if isinstance(name, str) else 'Cluster '}{name} vs {reference}"
            for name, reference in zip(ratios["cluster"], ratios["against"], strict=True)
        ]
        covariate_terms = formatting.format_design_terms(self.design) * len(self.causes)
        frames = ratios.assign(term=terms), self.covariate_ratios.assign(term=covariate_terms)
        rows = pd.concat([frame for frame in frames if len(frame)])
        rows = rows.sort_values("cause", key=lambda x: x.map(self.causes.index), kind="stable")
        values = rows[["estimate", "low", "high", "uncorrected"]].to_numpy(float)
        intervals, uncorrected = formatting.format_ratio_columns(values)
        columns = {
            "Cause": rows["cause"].tolist(),
            "Term": rows["term"].tolist(),
            "Hazard ratio (95% interval)": intervals,
            "p": rows["p"].map(formatting.format_p_value).tolist(),
        }
        if len(self.names) > 2 and len(ratios):
            columns["Overall p"] = formatting.format_group_p_values(self.tests["p"], rows["cause"])
        if self.method == "corrected":
            columns["Uncorrected"] = uncorrected
        return self._label_causes(pd.DataFrame(columns))

    def _label_causes(self, table: pd.DataFrame) -> pd.DataFrame:
        """Give the Cause column the events' names, or drop it if there is one cause."""
        if len(self.causes) == 1:
            return table.drop(columns="Cause")
        return table.assign(Cause=[self.event_names[self.causes.index(x)] for x in table["Cause"]])
