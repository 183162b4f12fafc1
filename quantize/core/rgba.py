"""Packs a color as the integer `R | G << 8 | B << 16 | A << 24`, and parses and formats it."""

import re
lazy import colorsys

lazy from PIL import ImageColor

TRANSPARENT = 0
OPAQUE = 0xFF000000  # black, and the minimum opaque color
WHITE = 0xFFFFFFFF

# Eight digits after 0x are excluded: by convention their alpha is first.
_HEX = re.compile(r"(?:#|0x(?!.{8}))?([0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})")
_FUNCTION = re.compile(
    r"(rgb|hsl)a?\(\s*V(?:deg)?[\s,]+V[\s,]+V(?:[\s,/]+V)?\s*\)".replace("V", r"([\d.]{1,20}%?)")
)


def pack_color(red: int, green: int, blue: int, alpha: int = 255) -> int:
    """Return the packed color for levels from 0 to 255; `TRANSPARENT` if `alpha` is 0."""
    return int.from_bytes((red, green, blue, alpha), "little") if alpha else TRANSPARENT


def is_color_name(text: str) -> bool:
    """Return whether `text` is a CSS color name, in any case."""
    return text.lower() == "transparent" or text.lower() in ImageColor.colormap


def parse_color(text: str) -> int:
    """Return the packed color of a hex code, with or without `#`, a CSS name, rgb() or hsl().

    Raise ValueError for other text, and for a component that is out of range.
    """
    text = text.strip().lower()
    if text == "transparent":
        return TRANSPARENT
    if function := _FUNCTION.fullmatch(text):  # Pillow would read alpha as 0 to 255
        name, *values, alpha = function.groups("1")
        if name == "rgb":
            fractions = [_parse_fraction(value, 255) for value in values]
        else:
            saturation, lightness = (_parse_fraction(value, 100) for value in values[1:])
            fractions = [*colorsys.hls_to_rgb(float(values[0]) / 360, lightness, saturation)]
        red, green, blue = (int(255 * fraction + 0.5) for fraction in fractions)
        return pack_color(red, green, blue, round(255 * _parse_fraction(alpha, 1)))
    if digits := _HEX.fullmatch(text):
        return pack_color(*ImageColor.getrgb(f"#{digits[1]}"))
    if not is_color_name(text):
        raise ValueError(f"{text!r} is not a color")
    return pack_color(*ImageColor.getrgb(text))


def _parse_fraction(text: str, maximum: int) -> float:
    """Return a percentage, or a number from 0 to `maximum`, as a fraction from 0 to 1."""
    fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else maximum)
    if fraction > 1:
        raise ValueError(f"{text} is out of range")
    return fraction


def format_hex(color: int) -> str:
    """Return `#rrggbb`, or `#rrggbbaa` if `color` is not opaque."""
    return "#" + color.to_bytes(4, "little")[: 3 if color >= OPAQUE else 4].hex()
