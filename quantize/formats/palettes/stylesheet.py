"""Reads the custom properties of a stylesheet whose values are CSS colors."""

import re
from collections.abc import Iterator

from quantize.core.rgba import is_color_name, parse_color
from quantize.formats.palettes.swatch import Swatch
from quantize.formats.palettes.text import decode_text, quote_value

_COMMENT = r"/\*.*?(?:\*/|\Z)"
_LITERAL = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|url\([^)"']*+"""
# Comments, strings and URLs are matched so that declarations inside them are skipped.
_TOKEN = re.compile(
    rf"""{_COMMENT}|{_LITERAL}
    |(?<![^\s;{{/\]])--(?P<name>[^\s:;{{}}/]++)(?:\s|(?>{_COMMENT}))*+:
    (?P<value>(?:{_COMMENT}|{_LITERAL}|[^;{{}}])*+)
    (?:;[ ]/\*[ ](?P<comment>[^*\n]*)[ ]\*/)?""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_COLOR_START = re.compile(
    r"(?i)#|(?:rgba?|hsla?|hwb|(?:ok)?l(?:ab|ch)|color|color-mix|light-dark|device-cmyk)\("
)
_SHADOW = re.compile(r"(?:#\w+|[\w-]+\([^()]*\))(?:\s+-?[\d.]+[a-z]*){2}.*", re.DOTALL)


def read_css(data: bytes) -> Iterator[Swatch]:
    """Yield each custom property that is a color, with the property's name.

    A saved palette numbers its properties, and has each name in a comment after the declaration.
    """
    text = decode_text(data)
    for match in _TOKEN.finditer(text):
        if match["name"] is None:
            continue
        value = re.sub(rf"(?is){_COMMENT}|{_LITERAL}", _replace_token, match["value"])
        value = value.partition("!")[0].strip()
        try:
            color = _parse_value(value)
        except ValueError as error:  # lines are counted only here, to keep parsing linear
            line_number = text.count("\n", 0, match.start()) + 1
            raise ValueError(f"line {line_number}: {error}") from None
        if color is not None:
            name = match["name"]
            if match["comment"] and re.fullmatch(r"color-\d+", name):
                name = match["comment"].replace("\\2a ", "*").replace("\\3c ", "<")
            yield Swatch(color, name)


def _replace_token(match: re.Match[str]) -> str:
    """Return a space for a comment, and an empty string literal for a string or URL."""
    return " " if match[0].startswith("/*") else '""'


def _parse_value(value: str) -> int | None:
    """Return the packed color of a property's `value`, or None if it has another type."""
    if re.search(r"\s--[\w-]++\s*+:", value):
        raise ValueError(f"{quote_value(value)} contains a second declaration; add ';' before it")
    if not is_color_name(value) and (not _COLOR_START.match(value) or _SHADOW.fullmatch(value)):
        return None
    try:
        return parse_color(value)
    except ValueError:
        raise ValueError(
            f"{quote_value(value)} is not a supported color; use hex codes or rgb(R, G, B)"
        ) from None
