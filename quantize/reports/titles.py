"""Sets a user's text as a title: literally, in fonts that have its characters."""

import unicodedata

lazy from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
lazy from matplotlib.text import Text

from quantize.core.text import escape_unprintable
from quantize.reports.plotting import FONT_FAMILY

MAX_TITLE_LENGTH = 400  # characters; more than fit on a line of any page
XML_NONCHARACTER_ESCAPES = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}
REGULAR_FONT_WEIGHT = 400


def describe_missing_glyphs(characters: set[str]) -> list[str]:
    """Return the note for `characters` that no font has, if there are any."""
    note = f"no installed font has {''.join(sorted(characters))}; install one, or use --title"
    return [note] if characters else []


def set_title(label: Text, title: str, max_width: float) -> set[str]:
    """Set `label` to the literal `title`, truncated to `max_width` pixels.

    Return the characters that no installed font has.
    """
    text = escape_unprintable(title).translate(XML_NONCHARACTER_ESCAPES)[:MAX_TITLE_LENGTH]
    families, missing_characters = _select_fonts(text)
    label.set(text=text, parse_math=False, fontfamily=[*families, "sans-serif"])
    while (overflow_ratio := label.get_window_extent().width / max_width) > 1 and text:
        text = text[: min(len(text) - 1, int(len(text) / overflow_ratio))]
        label.set_text(text + "\u2026")
    return missing_characters


def _select_fonts(text: str) -> tuple[list[str], set[str]]:
    """Return the font families for `text`, and the characters that none of them has.

    The bundled font is first. An installed font follows only if it adds a character.
    """
    missing = {character for character in text if unicodedata.category(character) != "Cf"}
    installed = {
        font.name
        for font in fontManager.ttflist
        if font.style == "normal"
        and font.weight == REGULAR_FONT_WEIGHT
        # Last Resort has a placeholder for every character; the others are Matplotlib's math fonts.
        and not font.name.startswith(("Last Resort", "cm", "STIX"))
    }
    families = []
    for family in [FONT_FAMILY, *sorted(installed, key=lambda name: ("Sans" not in name, name))]:
        try:
            font = get_font(findfont(FontProperties(family=[family])))
        except OSError, RuntimeError:  # corrupt, or removed since Matplotlib listed it
            continue
        covered = {character for character in missing if font.get_char_index(ord(character))}
        if covered and font.scalable:
            families.append(family)
            missing -= covered
        if not missing:
            break
    return list(dict.fromkeys([FONT_FAMILY, *families])), missing
