"""The inputs of a report that the command line names: other models, and new subjects."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import longclust as lc
from longclust.cli.analysis_plan import get_model_columns, pop_options
from longclust.cli.prediction import get_read_defaults
from longclust.cli.reading import read_trajectories
from longclust.errors import InputError
from longclust.io.provenance import get_source, persist_source, record_source
from longclust.reporting.request import FINAL_MODEL_NAME


@dataclass(frozen=True)
class ReportContents:
    """The command-line options of the same names, with the alternatives loaded."""

    input_paths: list[Path]
    alternatives: dict[str, lc.Result] = field(default_factory=dict)
    at: Mapping[str, Any] | None = None
    new: Path | None = None
    times: list[Any] | None = None
    horizons: list[float] | None = None

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> ReportContents:
        """Remove the entries that it uses from `options`."""
        paths = {name: Path(x) for name, x in options.pop("alternatives", {}).items()}
        settings = pop_options(options, "at", "new", "times", "horizons")
        if FINAL_MODEL_NAME in paths:
            raise InputError(f"{FINAL_MODEL_NAME!r} names the result. Rename that alternative.")
        if "times" in settings and "new" not in settings:
            raise InputError("--times requires --new.")
        input_paths = [*paths.values(), *filter(None, [settings.get("new")])]
        return cls(input_paths, load_results(paths), **settings)

    def get_request_fields(self, result: lc.Result) -> dict[str, Any]:
        """The fields of `ReportRequest`. New subjects are read as the data of `result` were."""
        new = None
        if self.new is not None:
            covariates = get_model_columns(result.options, result.dataset.attrs["time_name"])
            options = _get_alignment(result)
            options |= get_read_defaults(result, self.new, options)
            new = read_and_record(self.new, covariates, options)
        names = ("alternatives", "at", "times", "horizons")
        return {name: getattr(self, name) for name in names} | {"new": new}


def _get_alignment(result: lc.Result) -> dict[str, Any]:
    """--align and --window, as they were given for the data of `result`."""
    source = None if result.data is None else get_source(result.data)
    arguments = source.align_arguments if source else {}
    return {"align" if name == "times" else name: value for name, value in arguments.items()}


def load_results[Name: Hashable](paths: Mapping[Name, Path]) -> dict[Name, lc.Result]:
    results = {}
    for name, path in paths.items():
        if not isinstance(loaded := lc.load(path), lc.Result):
            raise InputError(f"{path} is not a clustering. Give the result.nc of that run.")
        results[name] = loaded
    return results


def read_and_record(file: Path, covariates: Sequence[str], options: dict[str, Any]) -> Any:
    """`read_trajectories`, with the equivalent calls of the library recorded for the script."""
    data: Any = read_trajectories(file, required_covariates=covariates, **options)
    arguments = dict(options)
    arguments["covariates"] = list(dict.fromkeys([*arguments.pop("time_varying", ()), *covariates]))
    if columns := arguments.pop("columns", None):
        arguments["variables"] = columns
    alignment = pop_options(arguments, "window")
    if "align" in arguments:
        alignment = {"times": arguments.pop("align")} | alignment
    data = record_source(data, file, arguments, alignment)
    return list(map(persist_source, data)) if isinstance(data, list) else persist_source(data)
