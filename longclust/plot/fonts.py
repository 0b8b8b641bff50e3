"""Fallback to installed fonts, for characters that a figure's own font lacks."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from matplotlib.artist import Artist
from matplotlib.font_manager import FontEntry, findSystemFonts, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

# These have a placeholder or blank glyph for every character.
PLACEHOLDER_FONTS = ("Last Resort", "LastResort", ".LastResort", "Adobe Blank")


def add_fallback_fonts(artists: Iterable[Artist]) -> None:
    """Append the font families that their characters need to all text in `artists`."""
    texts = [text for artist in artists for text in artist.findobj(Text)]
    characters = {c for text in texts for c in text.get_text() if not c.isascii()}
    if families := find_fallback_families(frozenset(characters)):
        for text in texts:
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))


@cache
def find_fallback_families(characters: frozenset[str]) -> tuple[str, ...]:
    """A greedy cover, by installed font families, of the `characters` that DejaVu Sans lacks."""
    default_font = FT2Font(fontManager.findfont("DejaVu Sans"))
    missing = {c for c in characters if not default_font.get_char_index(ord(c))}
    if not missing:
        return ()
    coverage: dict[str, set[str]] = {}
    for entry in _list_installed_fonts():
        with suppress(OSError, RuntimeError):  # removed or damaged since it was registered
            if entry.name not in coverage:
                font = FT2Font(entry.fname, face_index=entry.index)
                coverage[entry.name] = {c for c in missing if font.get_char_index(ord(c))}
    families = []
    while any(missing & covered for covered in coverage.values()):
        families.append(max(coverage, key=lambda name: len(coverage[name] & missing)))
        missing -= coverage[families[-1]]
    return tuple(families)


def _list_installed_fonts() -> list[FontEntry]:
    """In order of preference: upright, regular and sans-serif faces come first.

    Matplotlib caches its list of fonts on disk, so those installed since then are registered here.
    """
    for path in sorted(set(findSystemFonts()) - {entry.fname for entry in fontManager.ttflist}):
        with suppress(OSError, RuntimeError):  # unreadable, or a bitmap font
            fontManager.addfont(path)
    return sorted(
        (entry for entry in fontManager.ttflist if not entry.name.startswith(PLACEHOLDER_FONTS)),
        key=lambda f: (f.style != "normal", f.weight != 400, "Sans" not in f.name, f.name),
    )
