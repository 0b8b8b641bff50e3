"""The report's figures: selecting those that apply to a result, and rendering them."""

import codecs
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from io import BytesIO
from itertools import batched
from typing import Any

import matplotlib as mpl
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from longclust import plot
from longclust.plot.canvas import use_report_mode
from longclust.plot.export import SAVEFIG_OPTIONS, get_root_figure
from longclust.plot.inputs import get_descriptive_title, get_displayed_result, list_ks_with_means
from longclust.plot.style import use_theme
from longclust.progress import count_step
from longclust.reporting.parts import ReportFigure, join_with_and
from longclust.results.result import Result

MAX_MEAN_PANELS = 4  # per figure, so that it fits a printed page
MAX_FACET_VARIABLES = 3  # in a figure with a row of panels for each variable
FACETED_FIGURES = ("trajectories", "positions", "means_by_k")
DPI = 200
RC_PARAMS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.image_inline": True,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": None,
}
RENDER_STEPS = 50  # for the progress bar: optimizer steps that take as long as an image


def build_mean_figures(
    result: Result, first_only: bool, at: Mapping[str, Any] | None = None
) -> list[ReportFigure]:
    """The figures of mean trajectories, each with at most `MAX_MEAN_PANELS` panels."""
    batch_size = MAX_MEAN_PANELS // (2 if result.options.profile else 1)
    title = "Mean trajectories"
    if get_descriptive_title(get_displayed_result(result)):
        title += " of the descriptive split"
    plot_function = partial(plot.means, at=at) if at else plot.means
    if at:
        title, batch_size = f"{title} by {join_with_and(at)}", batch_size // 2
    if first_only:
        return [build_truncated_figure("means", title, plot_function, result, batch_size)]
    batches = batched(result.dataset.get_index("variable"), batch_size, strict=False)
    return [
        build_figure(
            "means", f"{title}, continued" if i else title, plot_function, result, variables=names
        )
        for i, names in enumerate(batches)
    ]


def build_other_figures(result: Result) -> dict[str, ReportFigure]:
    """The other figures that apply to `result`, by the name of their plotting function."""
    displayed, dimensions = get_displayed_result(result), result.dataset.sizes
    has_subjects, has_several_ks = result.data is not None, len(result.models) > 1
    counts = displayed.by_cluster("counts")
    has_missing = ((counts != displayed.sizes) & counts.any(["cluster", "variable"])).any()
    has_positions = has_subjects and result.positions is not None
    has_joint_paths = dimensions["variable"] > 1 and displayed.means.notnull().any()
    has_correlation = dimensions["time"] > 1 and (
        displayed.correlation is not None or (has_subjects and displayed.specification is None)
    )
    candidates = [
        ("trajectories", "Subjects in each cluster", has_subjects),
        ("positions", "Subjects along the continuum", has_positions),
        ("means_by_k", "Mean trajectories for every k", len(list_ks_with_means(result)) > 1),
        ("joint", "Joint mean paths", has_joint_paths),
        ("separation", "Separation of the clusters", has_subjects and displayed.k > 1),
        ("criteria", "Criteria for every k", has_several_ks),
        ("flow", "From each k to the next", has_several_ks and has_subjects),
        ("probabilities", "Certainty of the assignments", displayed.k > 1),
        ("missingness", "Missing values and dropout", has_missing),
        ("transformation", "Estimated transformation", bool(result.options.transform)),
        ("correlation", "Correlation within subjects", has_correlation),
    ]
    return {
        name: build_truncated_figure(name, title, getattr(plot, name), result, MAX_FACET_VARIABLES)
        if name in FACETED_FIGURES
        else build_figure(name, title, getattr(plot, name), result)
        for name, title, is_applicable in candidates
        if is_applicable
    }


def build_figure(
    name: str, title: str, plot_function: Callable, source: Any, **options: Any
) -> ReportFigure:
    """Defer `plot_function(source, **options)` until the figure is needed."""

    @use_theme()
    def draw_figure() -> Figure:
        with use_report_mode():
            figure = get_root_figure(plot_function(source, **options))
        # Freeze the layout, or savefig would draw the figure an extra time for each format.
        _SvgCanvas(figure)
        with _use_render_settings("svg"):
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
            figure.set_layout_engine(None)
        return figure

    return ReportFigure(name, title, draw_figure)


@use_theme()
def render_image(figure: Figure, file_format: str) -> bytes:
    count_step(RENDER_STEPS)
    buffer = BytesIO()
    with _use_render_settings(file_format):
        figure.savefig(buffer, format=file_format, dpi=DPI, **SAVEFIG_OPTIONS[file_format])
    return buffer.getvalue()


class _SvgRenderer(RendererSVG):
    """Measures a text once. Matplotlib's cache ends with each layout or file."""

    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> Any:
        return _measure_text(s, prop.copy(), ismath)


_measure_text = lru_cache(4096)(text_to_path.get_text_width_height_descent)


class _SvgCanvas(FigureCanvasSVG):
    def print_svg(self, filename: Any, *, metadata: Any = None, **_: Any) -> None:
        """As `FigureCanvasSVG.print_svg`, with `_SvgRenderer`. `filename` is a binary stream."""
        image_dpi, self.figure.dpi = self.figure.dpi, 72
        width, height = self.figure.get_size_inches()
        stream = codecs.getwriter("utf-8")(filename)
        svg = _SvgRenderer(72 * width, 72 * height, stream, image_dpi=image_dpi, metadata=metadata)
        renderer: Any = MixedModeRenderer(self.figure, width, height, image_dpi, svg)
        self.figure.draw(renderer)
        renderer.finalize()


@contextmanager
def _use_render_settings(file_format: str) -> Iterator[None]:
    with mpl.rc_context(RC_PARAMS), warnings.catch_warnings():
        if file_format == "svg":  # the browser renders the text, in its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def build_truncated_figure(
    name: str, title: str, plot_function: Callable, result: Result, max_variables: int
) -> ReportFigure:
    names = list(result.dataset.get_index("variable"))
    if len(names) > max_variables:
        title += f" (the first {max_variables} of {len(names)} variables)"
    return build_figure(name, title, plot_function, result, variables=names[:max_variables])
