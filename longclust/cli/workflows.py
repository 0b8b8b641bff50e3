"""The `cluster`, `report` and `compare` commands. Inputs are validated before the fit starts."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import longclust as lc
from longclust._kernels.precompile import precompile_kernels
from longclust.analysis.formatting import format_tables
from longclust.cli.analysis_plan import AnalysisPlan, get_model_columns, pop_options, run_analyses
from longclust.cli.messages import print_message
from longclust.cli.reading import describe_input
from longclust.cli.report_contents import ReportContents, load_results, read_and_record
from longclust.cli.writing import create_output_files, write_results, write_tables
from longclust.errors import InputError, format_list
from longclust.io.outputs import OutputFiles
from longclust.reporting.post_analysis import build_bootstrap_table
from longclust.reporting.request import UNPOOLED_MESSAGE, ReportRequest
from longclust.search.options import USER_SUPPLIED, Options
from longclust.search.validators import validate_cluster_counts


def run_cluster(file: Path, out: Path, overwrite: bool, quiet: bool, **options: Any) -> None:
    contents = ReportContents.from_options(options)
    outputs = create_output_files(out, [file, *contents.input_paths], overwrite)
    plan = AnalysisPlan.from_options(options)
    fit_options = _pop_fit_options(options)
    fit_options["event"] = plan.event if plan.joint else None
    k_option: dict[str, Any] = {}
    if "k" in options:
        k = options.pop("k")
        k_option["k"] = k if isinstance(k, dict) else validate_cluster_counts(k)
    if k_option.get("k") == [1] and plan.needs_two_clusters:
        raise InputError("--covariate, --outcome, --event and --stability need two clusters.")
    if "imputation" in options and (plan.needs_two_clusters or plan.bootstrap_test or contents.new):
        raise InputError(UNPOOLED_MESSAGE)
    model_columns = get_model_columns(Options(**fit_options), options.get("time"))
    if unknown := [name for name in contents.at or () if name not in model_columns]:
        raise InputError(f"--at names {format_list(unknown)}, which --adjust does not.")
    if contents.horizons and not plan.event:
        raise InputError("--horizon requires --event TIME,STATUS.")
    columns = model_columns + plan.covariate_names
    variable_names = {name.lower() for name in options.get("variables", ())}
    covariates = [name for name in columns if name.lower() not in variable_names]
    data = read_and_record(file, covariates, options)
    first, fit = (data[0], lc.cluster_imputations) if isinstance(data, list) else (data, lc.cluster)
    plan = plan.validate_columns(first)
    print_message(f"{describe_input(first)}\n", quiet)
    with precompile_kernels():
        result = fit(data, **k_option, **fit_options)
    _analyze_and_write(result, plan, contents, outputs, quiet)


def run_report(
    result: Path, out: Path, overwrite: bool, quiet: bool, k: int | None = None, **options: Any
) -> None:
    contents = ReportContents.from_options(options)
    outputs = create_output_files(out, [result, *contents.input_paths], overwrite)
    plan = AnalysisPlan.from_options(options)
    loaded = lc.load(result)
    if not isinstance(loaded, lc.Result) or loaded.data is None:
        raise InputError(f"{result} holds no subjects. Give the result.nc of the same run.")
    selected = loaded if k is None else loaded.select(k)
    _analyze_and_write(selected, plan.validate_columns(loaded.data), contents, outputs, quiet)


def run_compare(results: Sequence[str], overwrite: bool, out: Path | None = None) -> None:
    """Each of `results` is NAME=PATH, or a path, which is then its own name."""
    pairs = [(x, x) if "=" not in x or Path(x).is_file() else x.split("=", 1) for x in results]
    paths = {name: Path(path).expanduser() for name, path in pairs}
    if len(paths) < len(results):
        raise InputError("Give each result a name of its own, as NAME=RESULT.")
    table = lc.compare_models(load_results(paths))
    if out is not None:
        outputs = OutputFiles(out.expanduser().parent, [out.name], paths.values(), overwrite)
        outputs.check_writable()
        with outputs.stage_files() as get_temporary_path:
            write_tables({get_temporary_path(out.name): table})
    if not table["note"].any():
        table = table.drop(columns=["comparison_set", "note"])
    print_message(table.to_string(float_format="{:.2f}".format, na_rep="-"))


def _analyze_and_write(
    result: Any,
    plan: AnalysisPlan,
    contents: ReportContents,
    outputs: OutputFiles,
    quiet: bool,
) -> None:
    result = lc.label(result, **plan.label_options)
    request = ReportRequest(result, reference=plan.reference)
    request = replace(request, **contents.get_request_fields(request.result))
    arguments = {} if request.pooled else plan.list_analyses(result)
    analyses = run_analyses(result, arguments)
    request = replace(request, analyses=analyses, analysis_arguments=arguments)
    write_results(outputs, request)
    bootstrap_text = None
    if table := build_bootstrap_table(analyses.bootstrap):
        bootstrap_text = format_tables({table.title: table.cells}, [table.note])
    for section in (result.summary(), *analyses._replace(bootstrap=bootstrap_text)):
        if section is not None:
            print_message(f"{section}\n", quiet)
    top_level_names = dict.fromkeys("".join(x.partition("/")[:2]) for x in outputs.written_names)
    print_message(f"Wrote {', '.join(top_level_names)}.", quiet)
    print_message(f"Open {outputs.directory / 'report.html'}, or report.docx.", quiet)


def _pop_fit_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the arguments of `lc.cluster`, except `bounds`, which the reader takes."""
    fit_options = pop_options(options, *(x.name for x in fields(Options) if x.name != "bounds"))
    if str(fit_options.get("correlation", "")).lower() == "none":
        fit_options["correlation"] = None
    if USER_SUPPLIED in (fit_options.get("correlation"), fit_options.get("init")):
        raise InputError("A given covariance or given centres can be passed only in Python.")
    return fit_options
