"""The report's paragraphs on the study, flagged subjects and software."""

import platform
from functools import cache
from importlib.metadata import version

from longclust import __version__
from longclust.errors import format_list
from longclust.plot.time_axis import TimeAxis, get_axis_label
from longclust.reporting.imputations import describe_pooled_finding
from longclust.reporting.parts import Paragraph, format_count
from longclust.reporting.request import FINAL_MODEL_NAME, ReportRequest
from longclust.reporting.selection import format_cluster_counts
from longclust.results.result import Result
from longclust.results.summary import describe_finding

LIBRARIES = ("numpy", "scipy", "pandas", "xarray", "numba", "matplotlib", "seaborn")
MAX_LISTED_IDS = 200


def build_finding_paragraphs(request: ReportRequest) -> list[Paragraph]:
    """The finding of the final model, or of the alternative that supplies the evidence for k."""
    result, pooled, name = request.result, request.pooled, request.enumeration_name
    if name == FINAL_MODEL_NAME:
        text = describe_pooled_finding(pooled) if pooled else describe_finding(result)
        return [Paragraph(text, "finding")]
    evidence = request.enumeration
    ks = format_cluster_counts(list(evidence.models))
    finding = describe_finding(evidence.select(evidence.recommended_k))
    pooling = f", pooled over {len(pooled.results)} imputations" if pooled else ""
    return [
        Paragraph(f"The final model has {format_count(result.k, 'cluster')}{pooling}.", "finding"),
        Paragraph(f"The finding under {name}, fitted with {ks} clusters: {finding}"),
    ]


def describe_study(result: Result) -> str:
    time_axis, n_unassigned = TimeAxis.from_result(result), _count_unassigned(result)
    visits = time_axis.format_visits()
    titles = [get_axis_label(result.dataset, name) for name in result.dataset["variable"].values]
    schedule = f"{len(visits):,} visit{'s' if len(visits) > 1 else ''}"
    if time_axis.is_irregular:
        schedule = "their own times"
        if time_axis.times.dtype.kind in "iuf":  # `visits` are rounded to the step of a grid
            visits = [f"{time:.5g}" for time in time_axis.times]
    return (
        f"The study has {format_list(titles, 12)} for {int(result.dataset.attrs['n_subjects']):,} "
        f"subjects, at {schedule} ({time_axis.title}: {visits[0]} to {visits[-1]}). "
        + (f"{n_unassigned:,} are unassigned." if n_unassigned else "All were assigned.")
    )


def describe_flagged_subjects(result: Result) -> list[str]:
    """Paragraphs that list the unassigned subjects by reason, and the atypical subjects."""
    count = _count_unassigned(result)
    lines = [f"Subjects with no cluster: {count:,}." if count else "Every subject has a cluster."]
    if result.data is None:
        return [*lines, "This result was saved without its subjects, so none is named."]
    reasons = result.unassigned
    for reason, ids in reasons.groupby(reasons).groups.items():
        lines.append(f"Unassigned, {reason} ({len(ids):,}): {format_list(ids, MAX_LISTED_IDS)}.")
    atypical_ids = result.dataset.get_index("subject")[result.atypical.values]
    if len(atypical_ids):
        lines.append(
            f"Assigned, but further from every cluster than 999 in 1,000 members would be "
            f"({len(atypical_ids):,}): {format_list(atypical_ids, MAX_LISTED_IDS)}."
        )
    return lines


@cache
def describe_software() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    software = f"longclust {__version__} on Python {platform.python_version()}"
    return f"This report was written by {software}, with {libraries}."


def _count_unassigned(result: Result) -> int:
    return int(result.dataset.attrs["n_subjects"]) - int(result.sizes.sum())
