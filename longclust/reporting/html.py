"""Rendering a report as a self-contained HTML page or fragment."""

from base64 import b64encode
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from longclust.reporting.figures import render_image
from longclust.reporting.parts import ReportFigure, ReportPart


def render_html(parts: Sequence[ReportPart], is_fragment: bool = False) -> str:
    return _ENVIRONMENT.get_template("page.html").render(parts=parts, is_fragment=is_fragment)


def _encode_data_uri(part: ReportFigure) -> str:
    return f"data:image/svg+xml;base64,{b64encode(render_image(part.figure, 'svg')).decode()}"


_LOADER = PackageLoader("longclust.reporting")
_ENVIRONMENT = Environment(
    loader=_LOADER, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.filters["encode_data_uri"] = _encode_data_uri
_ENVIRONMENT.tests["instance_of"] = lambda part, class_name: type(part).__name__ == class_name
