"""The labels and analyses that the command line requests after the clustering."""

import re
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

import longclust as lc
from longclust.data.design import find_observed_visits, unwrap_categorical
from longclust.data.event_validation import validate_event
from longclust.data.events import Event
from longclust.errors import InputError, check_choice
from longclust.reporting.labels import resolve_axis_titles
from longclust.reporting.request import Analyses
from longclust.reporting.script import ANALYSIS_FUNCTIONS
from longclust.search.options import Options
from longclust.tabular.table import find_name_indices

COLUMN_ROLES = ("covariates", "outcomes", "categorical", "adjust")  # in `compare_clusters`
HAZARD_OPTIONS = ("hazard", "pieces", "proportional")


@dataclass(frozen=True)
class AnalysisPlan:
    label_options: dict[str, Any]  # the arguments of `label`
    comparison_options: dict[str, Any]  # the arguments of `compare_clusters`
    event: Event | None
    # The remaining fields hold the command-line options of the same names.
    joint: bool = False
    landmark: float | None = None
    event_names: list[str] | None = None
    reference: str | None = None
    stability: int = 0
    bootstrap_test: int = 0

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> AnalysisPlan:
        """Create a plan, and remove the entries that it uses from `options`."""
        label_options = pop_options(options, "names", "order", "number_from", "axes")
        if label_options.get("order") in (["rising"], ["falling"]):
            label_options["order"] = label_options["order"][0]
        comparison_options = pop_options(options, *COLUMN_ROLES[:3], "against", "per", "scale")
        if adjust := options.pop("outcome_adjust", None):
            comparison_options["adjust"] = adjust
        event = _pop_event(options)
        names = ("joint", "landmark", "event_names", "reference", "stability", "bootstrap_test")
        return cls(label_options, comparison_options, event, **pop_options(options, *names))

    @property
    def needs_two_clusters(self) -> bool:
        return bool(self.comparison_options or self.stability or (self.event and not self.joint))

    @property
    def covariate_names(self) -> list[str]:
        """The columns that the reader must keep even if they vary over time."""
        options = self.comparison_options
        return [*options.get("covariates", ()), *options.get("adjust", ())]

    def validate_columns(self, data: xr.DataArray) -> AnalysisPlan:
        """Check the plan against `data`, and return it with column names spelled as in `data`."""
        resolve_axis_titles(data["variable"].values, data.attrs, self.label_options.get("axes", {}))
        if self.event:
            validate_event(data[find_observed_visits(data).any(axis=1)], self.event)
        if not (options := self.comparison_options):
            return self
        from longclust.analysis.covariates import load_external_variables

        column_names = [str(name) for name in (*data.coords, *data["variable"].values)]

        def resolve_name(name: str) -> str:
            indices = find_name_indices(name, column_names)
            return column_names[indices[0]] if len(indices) == 1 else name

        names_by_role = {
            role: list(map(resolve_name, options.get(role, ()))) for role in COLUMN_ROLES
        }
        load_external_variables(data, **names_by_role)  # type: ignore[arg-type]
        if "scale" in options:
            check_choice("scale", options["scale"], ("difference", "ratio", "odds_ratio"))
        return replace(self, comparison_options=options | names_by_role)

    def list_analyses(self, result: lc.Result) -> dict[str, dict[str, Any]]:
        """By field of `Analyses`: the arguments of each analysis that applies to `result`."""
        analyses: dict[str, dict[str, Any]] = {}
        partition = result.descriptive or result
        seed = {"random_state": result.options.random_state}
        cluster_by_name: dict[str | None, Hashable] = {str(name): name for name in partition.names}
        cluster = cluster_by_name.get(self.reference, self.reference)
        reference = {} if cluster is None else {"reference": cluster}
        event_names = {"event_names": self.event_names} if self.event_names else {}
        if result.options.event and (self.joint or not self.event):
            analyses["survival"] = event_names | reference
        if self.bootstrap_test:
            analyses["bootstrap"] = {"n_resamples": self.bootstrap_test} | seed
        if partition.k == 1:
            if self.needs_two_clusters:
                message = "There is one cluster, so nothing was compared or resampled."
                warnings.warn(message, stacklevel=1)
            return analyses
        if self.comparison_options:
            options = {name: x for name, x in self.comparison_options.items() if x}
            analyses["covariates"] = options | reference
        if self.event and not self.joint:
            landmark = {} if self.landmark is None else {"landmark": self.landmark}
            analyses["survival"] = {"event": self.event} | landmark | event_names | reference
        if self.stability:
            analyses["stability"] = {"n_resamples": self.stability} | seed
        return analyses


def run_analyses(result: lc.Result, arguments: dict[str, dict[str, Any]]) -> Analyses:
    """Run the analyses of `AnalysisPlan.list_analyses`."""
    analyses = {}
    for name, keywords in arguments.items():
        analyses[name] = getattr(lc, ANALYSIS_FUNCTIONS[name])(result, **keywords)
    return Analyses(**analyses)


def pop_options(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove `names` from `options`, and return the entries that were present."""
    return {name: options.pop(name) for name in names if name in options}


def get_model_columns(options: Options, time: str | None) -> list[str]:
    """The columns of a model's covariates and exposure, which may vary over time."""
    time_term = re.compile(rf"(time|{re.escape(time or 'time')})(\^[1-9])?")
    terms = (*options.adjust, *options.adjust_by_cluster)
    names = [unwrap_categorical(name.strip()) for term in terms for name in term.split(":")]
    return [name for name in (*names, options.exposure) if name and not time_term.fullmatch(name)]


def _pop_event(options: dict[str, Any]) -> Event | None:
    columns = options.pop("event", None)
    adjust = options.pop("event_adjust", ())
    settings = pop_options(options, "entry", "censored", "terminal", "same_clock", *HAZARD_OPTIONS)
    if columns is None:
        if settings or adjust or options.get("joint") or "landmark" in options:
            raise InputError("Name the event's columns too, with --event TIME,STATUS.")
        return None
    if len(columns) != 2:
        raise InputError("--event takes two columns, as in --event futime,status.")
    if options.get("joint") and "landmark" in options:
        raise InputError("A joint model uses every visit. Omit --landmark or --joint.")
    if not options.get("joint") and settings.keys() & HAZARD_OPTIONS:
        raise InputError("--hazard, --pieces and --proportional require --joint.")
    if isinstance(settings.get("pieces"), float):  # a float is a cut point, and an int is a count
        settings["pieces"] = [settings["pieces"]]
    return Event(columns[0], columns[1], adjust=adjust, **settings)
