"""The public functions `report` and `tables`."""

import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from longclust.analysis.pooling.result import PooledResult
from longclust.errors import InputError
from longclust.io.atomic import replace_atomically
from longclust.progress import show_progress
from longclust.reporting.contents import build_report_parts
from longclust.reporting.parts import CodeListing, ReportPart, ReportTable
from longclust.reporting.request import Analyses, ReportRequest
from longclust.reporting.script_file import write_script_beside
from longclust.results.result import Result

UNSUPPORTED_SUFFIXES = (".doc", ".odt", ".rtf", ".pdf", ".tex", ".md", ".xlsx", ".csv")


@show_progress("Writing", typical_steps=500)
def report(
    result: Result | PooledResult,
    path: str | os.PathLike[str] | None = None,
    *,
    covariates: Any = None,
    survival: Any = None,
    stability: Any = None,
    bootstrap: pd.DataFrame | None = None,
    reference: Hashable | None = None,
    alternatives: Mapping[str, Result] | None = None,
    at: Mapping[str, Any] | None = None,
    new: Any = None,
    times: Any = None,
    horizons: Any = None,
    compact: bool = False,
    script: bool = True,
) -> str | None:
    """Write up a result as a Word file, or as one HTML page that opens offline.

    The finding comes first, then the figures, the tables that reviewers ask for, who was left
    out, the methods, the GRoLTS checklist and a script that reproduces the report. It names
    unassigned and atypical subjects, and draws subjects' curves, unless the result was saved
    without them.

    Parameters
    ----------
    result : Result or PooledResult
    path : str or Path, optional
        A name that ends in .docx or .html. A file already there is replaced only once the new one
        is complete.
    covariates, survival, stability, bootstrap : optional
        What `compare_clusters`, `survival`, `stability` and `bootstrap_test` returned for this
        result. A joint model has its survival section without being given one.
    reference : int or str, optional
        The cluster that the model's membership odds and hazard ratios are against. The default is
        the reference of `covariates` or `survival`, or else the first cluster.
    alternatives : dict of Result, optional
        The other models that were tried, by name. If `result` has one k, they supply the evidence
        for it.
    at : dict, optional
        Values of the trajectories' covariates at which to draw the means, as ``{"drug": [0, 1]}``.
        The default is the levels of a binary or categorical covariate that interacts with time.
    new : trajectories, optional
        New subjects, whose clusters and forecasts are added.
    times : list, optional
        The times of those forecasts. The default spans the study.
    horizons : float or list of float, optional
        The times by which risks are given and assessed, if there is an event.
    compact : bool
        Give only the finding, the means and the main tables. In HTML that is a fragment for a
        notebook or another page, whose style applies to nothing else.
    script : bool
        Also write the script of a full report, as paper_analysis.py beside paper.docx. A file of
        that name that you wrote or edited is kept, and the script takes another name.

    Returns
    -------
    str or None
        The HTML, or None for a Word file.

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), 3)
    >>> lc.report(result, "report.docx", compact=True)
    """
    if path is not None and Path(path).suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise InputError(f"The path of a report must end in .docx or .html; got {path}.")
    analyses = Analyses(covariates, survival, stability, bootstrap)
    request = ReportRequest(
        result, analyses, reference, alternatives or {}, at, new, times, horizons
    )
    parts = build_report_parts(request, compact)
    html = write_report(parts, path, compact)
    if script and path is not None and not compact:
        write_script_beside(Path(path).expanduser(), extract_script(parts))
    return html


@show_progress("Tabulating", typical_steps=500)
def tables(
    result: Result | PooledResult,
    *,
    covariates: Any = None,
    survival: Any = None,
    stability: Any = None,
    bootstrap: pd.DataFrame | None = None,
    reference: Hashable | None = None,
    alternatives: Mapping[str, Result] | None = None,
    at: Mapping[str, Any] | None = None,
    new: Any = None,
    times: Any = None,
    horizons: Any = None,
) -> dict[str, pd.DataFrame]:
    """Give every table of the report, with its numbers unrounded.

    Parameters
    ----------
    result : Result or PooledResult
    covariates, survival, stability, bootstrap, reference, alternatives, at, new, times, horizons
        As in `report`.

    Returns
    -------
    dict of DataFrame
        By name, in the report's order: "clusters", "fit", "coefficients", "means" and so on. A
        table that does not apply to this result is left out.

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), 3)
    >>> int(lc.tables(result)["clusters"]["Subjects"].sum())
    240
    """
    analyses = Analyses(covariates, survival, stability, bootstrap)
    request = ReportRequest(
        result, analyses, reference, alternatives or {}, at, new, times, horizons
    )
    return extract_tables(build_report_parts(request))


def extract_script(parts: Sequence[ReportPart]) -> str:
    return next(part.text for part in parts if isinstance(part, CodeListing))


def extract_tables(parts: Sequence[ReportPart]) -> dict[str, pd.DataFrame]:
    return {part.name: part.values for part in parts if isinstance(part, ReportTable)}


def write_report(
    parts: Sequence[ReportPart], path: str | os.PathLike[str] | None, compact: bool = False
) -> str | None:
    # Import python-docx or Jinja only if its format is requested.
    if path is not None and Path(path).suffix.lower() == ".docx":
        from longclust.reporting.word import write_word

        with replace_atomically(path) as temporary_path:
            write_word(parts, temporary_path)
        return None
    from longclust.reporting.html import render_html

    html = render_html(parts, compact)
    if path is not None:
        with replace_atomically(path) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8")
    return html
