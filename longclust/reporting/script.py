"""The Python script that reproduces a report. Users' text enters it only as literals."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import longclust as lc
from longclust.io.provenance import compute_checksum, get_source
from longclust.reporting import arguments
from longclust.reporting.request import ReportRequest
from longclust.results.result import Result
from longclust.search.options import USER_SUPPLIED

MAX_LINE_LENGTH = 88
REPORT_NAME = "reproduced-report.docx"
ANALYSIS_FUNCTIONS = {
    "covariates": "compare_clusters",
    "survival": "survival",
    "stability": "stability",
    "bootstrap": "bootstrap_test",
}


class Script(NamedTuple):
    text: str
    limitations: list[str]  # what the user must supply before it gives the same numbers


class Code(str):
    """An expression, which is written as it is. It never holds users' text outside a literal."""

    def __repr__(self) -> str:
        return str(self)


def build_script(request: ReportRequest) -> Script:
    writer, result = ScriptWriter(), request.result
    writer.add_fit("result", result, request.pooled)
    report_arguments: dict[str, Any] = {}
    variables = [
        writer.add_fit(f"alternative_{i}", alternative)
        for i, alternative in enumerate(request.alternatives.values(), 1)
    ]
    writer.lines.append("")
    if variables:
        pairs = zip(request.alternatives, variables, strict=True)
        entries = [f"    {format_literal(name)}: {variable}," for name, variable in pairs]
        writer.lines += ["alternatives = {", *entries, "}"]
        report_arguments["alternatives"] = Code("alternatives")
    for name, analysis in request.analyses._asdict().items():
        if analysis is None:
            continue
        if (keywords := request.analysis_arguments.get(name)) is None:
            keywords, limitations = arguments.infer_analysis_arguments(name, analysis, result)
            writer.limitations += limitations
        function = f"lc.{ANALYSIS_FUNCTIONS[name]}"
        report_arguments[name] = writer.add_call(name, function, Code("result"), **keywords)
    if request.new is not None:
        report_arguments["new"] = writer.add_new_subjects(request.new)
    for name in ("reference", "at", "times", "horizons"):
        if (value := getattr(request, name)) is not None:
            report_arguments[name] = value
    writer.add_call("", "lc.report", Code("result"), REPORT_NAME, **report_arguments, script=False)
    header = [
        f"# Reproduces a report of longclust {lc.__version__}. Run it beside the files it reads.",
        "import longclust as lc",
    ]
    text = "\n".join([*header, *writer.lines, ""]).replace("\n\n\n", "\n\n")
    return Script(text, list(dict.fromkeys(writer.limitations)))


class ScriptWriter:
    """Accumulates the statements of a script. Identical data are read once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.limitations: list[str] = []
        self._data_by_checksum: dict[str, Code] = {}

    def add_call(self, target: str, function: str, /, *values: Any, **keywords: Any) -> Code:
        """Append ``target = function(*values, **keywords)``, and return `target`."""
        prefix = f"{target} = {function}(" if target else f"{function}("
        items = _format_arguments(values, keywords)
        if len(line := f"{prefix}{', '.join(items)})") <= MAX_LINE_LENGTH:
            self.lines.append(line)
        else:
            self.lines += [prefix, *_fill_lines(items), ")"]
        return Code(target)

    def add_fit(self, target: str, result: Result, pooled: Any = None) -> Code:
        """Append the statements that read the data of `result`, fit it and label it."""
        self.lines.append("")
        keywords = arguments.get_cluster_arguments(result)
        if USER_SUPPLIED in (result.options.correlation, result.options.init):
            self.limitations.append("The given correlation or centres must be passed again.")
        if pooled:
            data = self._add_imputations(pooled)
            variable = self.add_call(target, "lc.cluster_imputations", data, **keywords)
            self.add_call(target, "lc.label", variable, order="rising")
        else:
            variable = self.add_call(
                target, "lc.cluster", self._add_data(target, result), **keywords
            )
        if len(result.models) > 1 and result.k != result.recommended_k and not pooled:
            self.add_call(target, f"{target}.select", result.k)
        if label_arguments := arguments.infer_label_arguments(result, is_by_level=bool(pooled)):
            self.add_call(target, "lc.label", variable, **label_arguments)
        return variable

    def add_new_subjects(self, new: Any) -> Code:
        if isinstance(new, xr.DataArray) and (variable := self._add_reading("new", new)):
            return variable
        self.limitations.append("The new subjects must be saved as new.nc, by to_netcdf.")
        return self.add_call("new", "lc.read", "new.nc")

    def _add_data(self, model: str, result: Result) -> Code:
        """Read the data from their file if that is recorded, or else from the saved result."""
        data = result.data
        key = model if data is None or data.chunks else compute_checksum(data)
        if key in self._data_by_checksum:
            return self._data_by_checksum[key]
        target = "data" if model == "result" else f"{model}_data"
        if data is None or not self._add_reading(target, data):
            self.lines.append(f'{target} = lc.load("{model}.nc").data')
            self.limitations.append(
                f'The script takes the data from {model}.nc, which lc.save({model}, "{model}.nc") '
                "writes, since their file and any changes to them are not recorded."
            )
        return self._data_by_checksum.setdefault(key, Code(target))

    def _add_imputations(self, pooled: Any) -> Code:
        sources = [x.data is not None and get_source(x.data) for x in pooled.results]
        indices = [source and source.imputation_index for source in sources]
        if all(sources) and indices == list(range(len(sources))):
            return self._add_source("imputations", sources[0], selects_imputation=False)
        self.limitations.append(
            'Each imputation i must be saved by lc.save(result.results[i], f"result_{i}.nc"), '
            "since their file and any changes to them are not recorded."
        )
        loading = 'lc.load(f"result_{i}.nc").data'
        self.lines.append(f"imputations = [{loading} for i in range({len(sources)})]")
        return Code("imputations")

    def _add_reading(self, target: str, data: xr.DataArray) -> Code | None:
        source = get_source(data)
        return source and self._add_source(target, source, selects_imputation=True)

    def _add_source(self, target: str, source: Any, selects_imputation: bool) -> Code:
        defaults = signature(lc.read).parameters
        keywords = {
            name: value
            for name, value in source.read_arguments.items()
            if name in defaults and value not in (defaults[name].default, [])
        }
        variable = self.add_call(target, "lc.read", source.file_name, **keywords)
        is_list = source.imputation_index is not None
        if is_list and selects_imputation:
            self.lines.append(f"{target} = {target}[{int(source.imputation_index)}]")
        if source.align_arguments and is_list and not selects_imputation:
            items = ", ".join(_format_arguments([Code("data")], source.align_arguments))
            self.lines.append(f"{target} = [lc.align_visits({items}) for data in {target}]")
        elif source.align_arguments:
            self.add_call(target, "lc.align_visits", variable, **source.align_arguments)
        return variable


def format_literal(value: Any) -> str:
    """A Python expression for `value`. Anything that is not a number or a container is text."""
    match value:
        case Code() | None | bool() | int():
            return repr(value)
        case lc.Event():
            keywords = {
                field.name: getattr(value, field.name)
                for field in fields(value)
                if field.default not in (MISSING, getattr(value, field.name))
            }
            return f"lc.Event({', '.join(_format_arguments([value.time, value.status], keywords))})"
        case float():
            return repr(float(value)) if np.isfinite(value) else f"float('{value}')"
        case np.bool_() | np.integer() | np.floating() if value.dtype.kind != "m":
            return format_literal(value.item())
        case Mapping():
            pairs = (f"{format_literal(key)}: {format_literal(x)}" for key, x in value.items())
            return f"{{{', '.join(pairs)}}}"
        case tuple():
            return f"({', '.join(map(format_literal, value))}{',' if len(value) == 1 else ''})"
        case list() | range() | np.ndarray() | pd.Index() | pd.Series():
            return f"[{', '.join(map(format_literal, value))}]"
        case xr.DataArray():
            return format_literal(value.values)
        case _:
            return repr(str(value))


def _fill_lines(items: list[str]) -> list[str]:
    """Indented lines, each with as many of `items` as fit."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) + 2 <= MAX_LINE_LENGTH:
            lines[-1] += f" {item},"
        else:
            lines.append(f"    {item},")
    return lines


def _format_arguments(values: Any, keywords: Mapping[str, Any]) -> list[str]:
    """A keyword that is not an identifier, as a damaged file may hold, is unpacked from a dict."""
    return [*map(format_literal, values)] + [
        f"{name}={format_literal(value)}"
        if str(name).isidentifier()
        else f"**{format_literal({name: value})}"
        for name, value in keywords.items()
    ]
