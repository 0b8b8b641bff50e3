"""Rendering a report as a Word file, with native tables and numbered captions."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any

import docx
import numpy as np
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Length, Mm, Pt, RGBColor
from docx.text.paragraph import Paragraph

from longclust.reporting import parts
from longclust.reporting.figures import render_image

TITLE = "Trajectory clusters"
MAX_WIDTH, MAX_HEIGHT = Mm(170), Mm(200)  # within the margins of both A4 and US Letter
TABLE_FONT_SIZE, CELL_PADDING = 9, 11  # points
MAX_UNSPLIT_ROWS = 25  # a longer table may break across pages
# (font size, space before, space after, is bold), in points.
PARAGRAPH_STYLES = {
    "Normal": (10, 0, 6, False),
    "Title": (11, 0, 8, True),
    "Heading 1": (13, 18, 6, True),
    "Caption": (9.5, 10, 3, False),
    "Finding": (14, 0, 6, True),
    "Note": (8.5, 3, 6, False),
    "Code": (8, 0, 6, False),
    "Table Label": (TABLE_FONT_SIZE, 1.5, 1.5, False),
    "Table Number": (TABLE_FONT_SIZE, 1.5, 1.5, False),
}
WORD_STYLE_NAMES = {"plain": "Normal", "finding": "Finding", "small": "Note"}
NEGATIVE_SIGN = re.compile(r"(?<!\w)-(?=\d)")
INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_word(report_parts: Sequence[parts.ReportPart], path: Path) -> None:
    document = _create_document()
    table_numbers, figure_numbers = count(1), count(1)
    document.add_paragraph(TITLE, "Title")
    for part in report_parts:
        match part:
            case parts.Heading():
                document.add_paragraph(part.text, "Heading 1")
            case parts.Paragraph():
                document.add_paragraph(_sanitize_text(part.text), WORD_STYLE_NAMES[part.style])
            case parts.BulletList():
                for item in part.items:
                    document.add_paragraph(_sanitize_text(item), "List Bullet")
            case parts.CodeListing():
                document.add_paragraph(_sanitize_text(part.text), "Code")
            case parts.ReportTable():
                _add_table(document, part, next(table_numbers))
            case parts.ReportFigure():
                _add_figure(document, part, next(figure_numbers))
    document.save(str(path))


def _create_document() -> Any:
    document: Any = docx.Document()
    properties = document.core_properties
    properties.title = TITLE
    properties.author = properties.comments = properties.last_modified_by = ""
    properties.created = properties.modified = datetime.now(UTC)
    page = document.sections[0]
    page.page_width, page.page_height = Mm(210), Mm(297)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Mm(20)
    styles = document.styles
    for name, (size, space_before, space_after, is_bold) in PARAGRAPH_STYLES.items():
        if name not in styles:
            styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = styles["Normal"]
        font, layout = styles[name].font, styles[name].paragraph_format
        font.name, font.color.rgb = "Arial", RGBColor(0, 0, 0)
        font.size, font.bold = Pt(size), is_bold
        layout.space_before, layout.space_after = Pt(space_before), Pt(space_after)
        layout.line_spacing = 1
        for attribute in ("w:asciiTheme", "w:hAnsiTheme"):  # theme fonts would override font.name
            font.element.rPr.rFonts.attrib.pop(qn(attribute), None)
        if name.startswith("Table"):
            layout.keep_with_next = True
    styles["Code"].font.name = "Courier New"
    styles["Table Number"].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    footer = page.footer.paragraphs[0]
    footer.alignment = WD_ALIGN_PARAGRAPH.CENTER
    _add_field(footer, "PAGE", 1)
    return document


def _add_figure(document: Any, part: parts.ReportFigure, number: int) -> None:
    width, height = part.figure.get_size_inches()
    paragraph = document.add_paragraph()
    paragraph.paragraph_format.keep_with_next = True
    paragraph.paragraph_format.space_before, paragraph.paragraph_format.space_after = Pt(10), 0
    image = BytesIO(render_image(part.figure, "png"))
    run = paragraph.add_run()
    run.add_picture(image, Length(int(min(MAX_WIDTH, MAX_HEIGHT * width / height))))
    (inline,) = run.element.xpath(".//wp:inline")
    inline.attrib.update({"distL": "0", "distR": "0"})
    inline.docPr.set("descr", _sanitize_text(part.title))
    caption = _add_caption(document, "Figure", number, f"{part.title}.")
    caption.add_run(f" {_sanitize_text(part.caption)}")
    caption.paragraph_format.space_before, caption.paragraph_format.space_after = 0, Pt(10)


def _add_table(document: Any, part: parts.ReportTable, number: int) -> None:
    """Add a table in journal style, with borders only at the top, the header and the bottom."""
    _add_caption(document, "Table", number, part.title).paragraph_format.keep_with_next = True
    rows = [[str(name) for name in part.cells.columns], *part.cells.to_numpy().tolist()]
    table = document.add_table(len(rows), len(rows[0]))
    table.autofit = False
    widths, font_size = _compute_table_layout(rows)
    for column, width in zip(table.columns, widths, strict=True):
        column.width = width
    # Styles are set by id on the XML elements, because each lookup by name is slow.
    label_style = document.styles["Table Label"].style_id
    number_style = document.styles["Table Number"].style_id
    for i, row in enumerate(document.element.body.tbl_lst[-1].tr_lst):
        row.get_or_add_trPr().append(_create_element("cantSplit"))
        if i == 0:
            row.trPr.append(_create_element("tblHeader"))
        for j, (cell, text) in enumerate(zip(row.tc_lst, rows[i], strict=True)):
            cell.width = widths[j]
            (paragraph_element,) = cell.p_lst
            paragraph_element.style = label_style if j < part.n_label_columns else number_style
            paragraph = Paragraph(paragraph_element, table)
            if i > 1 and len(rows) > MAX_UNSPLIT_ROWS:
                paragraph.paragraph_format.keep_with_next = False
            if i > 0 and j == 0 and part.row_colors:
                swatch = paragraph.add_run("\N{BLACK SQUARE} ")
                swatch.font.color.rgb = RGBColor.from_string(part.row_colors[i - 1][1:])
            if i > 0 and j >= part.n_label_columns:  # a line may break after a hyphen
                text = NEGATIVE_SIGN.sub("\N{MINUS SIGN}", text)
            first_line, _, second_line = _sanitize_text(text).partition("\n")
            run = paragraph.add_run(first_line)
            if font_size < TABLE_FONT_SIZE:
                run.font.size = Pt(font_size)
            if i == 0 or (i - 1, j) in part.bold_cells:
                run.bold = True
            if second_line:
                paragraph.add_run(f"\n{second_line}").font.size = Pt(font_size - 1.5)
            if i == 0:
                _add_borders(cell, "top", "bottom")
                cell.tcPr.append(_create_element("vAlign", val="bottom"))
            elif i == len(rows) - 1:
                _add_borders(cell, "bottom")
    document.add_paragraph(_sanitize_text(part.note), "Note")


def _compute_table_layout(rows: list[list[str]]) -> tuple[list[Length], float]:
    """The column widths, and the font size in points at which no word is broken.

    Each column fits its longest word. Spare width is shared in proportion to what each could use.
    """
    columns = list(zip(*rows, strict=True))
    min_ems = np.array([min(_estimate_max_ems(cells, r"\s"), 12) for cells in columns])
    max_ems = np.array([_estimate_max_ems(cells[1:] or cells, r"\n") + 1 for cells in columns])
    extra_ems = (max_ems - min_ems).clip(0)
    text_width = MAX_WIDTH.pt - CELL_PADDING * len(columns)
    font_size = float(np.clip(np.floor(2 * text_width / min_ems.sum()) / 2, 6, TABLE_FONT_SIZE))
    if min_ems.sum() + extra_ems.sum() / 2 > text_width / font_size:  # most cells would wrap
        font_size = min(font_size, TABLE_FONT_SIZE - 1)
    fraction = np.clip((text_width / font_size - min_ems.sum()) / max(extra_ems.sum(), 1), 0, 1)
    widths = font_size * (min_ems + fraction * extra_ems) + CELL_PADDING
    return [Length(int(MAX_WIDTH * width / widths.sum())) for width in widths], font_size


def _estimate_max_ems(cells: Sequence[str], separator_pattern: str) -> float:
    """An upper estimate of the width, in ems of a bold font, of the longest segment of `cells`."""
    segments = {segment for cell in cells for segment in re.split(separator_pattern, cell)}
    return max(sum(map(_estimate_character_ems, segment)) for segment in segments)


def _estimate_character_ems(character: str) -> float:
    if character in " ,.()iljtf":
        return 0.4
    return 0.85 if character.isupper() or character in "%mw" else 0.7


def _add_borders(cell_element: Any, *sides: str) -> None:
    borders = _create_element("tcBorders")
    borders.extend(_create_element(side, val="single", sz="6", color="000000") for side in sides)
    cell_element.get_or_add_tcPr().append(borders)


def _add_caption(document: Any, label: str, number: int, title: str) -> Any:
    """The number is a field, so that Word updates it when the caption moves to a manuscript."""
    paragraph = document.add_paragraph(style="Caption")
    paragraph.add_run(f"{label} ").bold = True
    _add_field(paragraph, f"SEQ {label}", number, is_bold=True)
    paragraph.add_run(f". {_sanitize_text(title)}").bold = True
    return paragraph


def _add_field(paragraph: Any, code: str, value: int, is_bold: bool = False) -> None:
    runs = [paragraph.add_run(text) for text in ("", "", "", str(value), "")]
    for run in runs:
        run.bold = is_bold
    runs[1].element.append(instruction := _create_element("instrText"))
    instruction.text = code
    for run, marker_type in zip(runs[::2], ("begin", "separate", "end"), strict=True):
        run.element.append(_create_element("fldChar", fldCharType=marker_type))


def _create_element(tag: str, **attributes: str) -> Any:
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): value for name, value in attributes.items()})


def _sanitize_text(text: str) -> str:
    return INVALID_XML_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text)
