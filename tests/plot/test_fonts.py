import matplotlib as mpl
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

import longclust as lc
from longclust.plot import fonts

PRIVATE_USE_CHARACTER = "\U0010fff0"


def write_font(path, family, character):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((250, 700))
    pen.lineTo((500, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord(character): "triangle"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (600, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": family, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


def test_a_font_installed_after_matplotlibs_cache_is_used(result, tmp_path, monkeypatch, recwarn):
    write_font(tmp_path / "new.ttf", "Triangles", PRIVATE_USE_CHARACTER)
    (tmp_path / "damaged.ttf").write_bytes(b"not a font")
    monkeypatch.setattr(fonts, "findSystemFonts", lambda: list(map(str, tmp_path.glob("*.ttf"))))
    monkeypatch.setattr(fontManager, "ttflist", list(fontManager.ttflist))
    family = list(mpl.rcParams["font.family"])
    ax = lc.plot.means(result.rename({0: PRIVATE_USE_CHARACTER}))
    lc.plot.save(ax, tmp_path / "means.png", dpi=30)
    labels = [text for text in ax.figure.findobj(Text) if PRIVATE_USE_CHARACTER in text.get_text()]
    assert labels and all("Triangles" in text.get_fontfamily() for text in labels)
    assert not recwarn.list  # matplotlib warns of each missing glyph
    assert mpl.rcParams["font.family"] == family
