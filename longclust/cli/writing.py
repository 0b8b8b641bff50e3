"""The files that `cluster` and `report` write."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import longclust as lc
from longclust.errors import InputError
from longclust.io.outputs import OutputFiles
from longclust.io.saved.disclosure import remove_subjects
from longclust.io.tables import build_criteria_table, build_means_table, write_csv
from longclust.progress import show_progress
from longclust.reporting.api import extract_script, extract_tables, write_report
from longclust.reporting.contents import TABLE_NAMES, build_report_parts
from longclust.reporting.covariate_means import resolve_covariate_values
from longclust.reporting.request import ReportRequest
from longclust.reporting.script_file import encode_script, is_replaceable

SCRIPT_NAME = "analysis.py"
OUTPUT_FILE_NAMES = (
    *("report.html", "report.docx", SCRIPT_NAME, "means.png", "survival.png"),
    *("assignments.csv", "means.csv", "criteria.csv", "stability.csv", "weights.csv"),
    "random_effects.csv",
    *("result.nc", "model.nc", "survival.nc"),
    *(f"tables/{name}.csv" for name in TABLE_NAMES),
)


def create_output_files(out: Path, input_paths: list[Path], overwrite: bool) -> OutputFiles:
    """Raise if the results cannot be written to `out`. A user's own script is never replaced."""
    input_paths = [path.expanduser() for path in input_paths]
    outputs = OutputFiles(out.expanduser(), OUTPUT_FILE_NAMES, input_paths, overwrite)
    if not is_replaceable(script_path := outputs.directory / SCRIPT_NAME):
        raise InputError(f"{script_path} was written or edited by you. Rename it, or change --out.")
    outputs.check_writable()
    return outputs


@show_progress("Writing", typical_steps=500)
def write_results(outputs: OutputFiles, request: ReportRequest) -> None:
    import matplotlib

    matplotlib.use("agg")
    result, analyses = request.result, request.analyses
    report_contents = build_report_parts(request)
    tables = _build_tables(request) | {
        f"tables/{name}.csv": table.set_index(table.columns[0])
        for name, table in extract_tables(report_contents).items()
    }
    with outputs.stage_files() as get_temporary_path:
        for name in ("report.html", "report.docx"):
            write_report(report_contents, get_temporary_path(name))
        get_temporary_path(SCRIPT_NAME).write_bytes(encode_script(extract_script(report_contents)))
        write_tables({get_temporary_path(name): table for name, table in tables.items()})
        at = resolve_covariate_values(result.descriptive or result, request.at)
        lc.plot.save(lc.plot.means(result, at=at or None), get_temporary_path("means.png"))
        if analyses.survival:
            lc.plot.save(lc.plot.survival(analyses.survival), get_temporary_path("survival.png"))
        if not request.pooled:
            lc.save(result, get_temporary_path("result.nc"))
            _save_model_only(result, "model.nc", get_temporary_path)
        if analyses.survival:
            _save_model_only(analyses.survival, "survival.nc", get_temporary_path)


def write_tables(tables: dict[Path, pd.DataFrame]) -> None:
    if n_escaped := sum(write_csv(table, path) for path, table in tables.items()):
        warnings.warn(
            f"{n_escaped:,} CSV cell(s) start like a formula, and were given a leading apostrophe "
            "so that spreadsheets keep them as text.",
            stacklevel=1,
        )


def _build_tables(request: ReportRequest) -> dict[str, pd.DataFrame]:
    """The machine-readable tables, by file name."""
    if request.pooled:
        return {"assignments.csv": request.pooled.to_dataframe()}
    result, analyses = request.result, request.analyses
    tables = {
        "assignments.csv": result.to_dataframe(),
        "means.csv": build_means_table(result),
        "criteria.csv": build_criteria_table(result),
    }
    if result.specification and (effects := result.random_effects).shape[1]:
        tables["random_effects.csv"] = effects
    if stability := analyses.stability:
        tables["assignments.csv"]["consistency"] = stability.consistency.values
        name = "descriptive_cluster" if result.descriptive else "cluster"
        tables["stability.csv"] = stability.clusters.rename_axis(name)
    if analyses.covariates and analyses.covariates.corrected:
        tables["weights.csv"] = analyses.covariates.weights.add_prefix("weight_")
    return tables


def _save_model_only(result: Any, name: str, get_temporary_path: Callable[[str], Path]) -> None:
    """Save `result` without its subjects, or warn if the disclosure checks fail."""
    try:
        model = remove_subjects(result)
    except InputError as error:
        warnings.warn(f"{name} was not written. {error}", stacklevel=1)
    else:
        lc.save(model, get_temporary_path(name))
