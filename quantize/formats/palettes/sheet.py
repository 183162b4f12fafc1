"""Writes a palette as a sheet of labeled swatches, and reads the colors of an SVG sheet.

A batch can write thousands of sheets, so this module does not use Matplotlib.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple
lazy import textwrap
lazy import unicodedata
lazy from html import escape
lazy from xml.etree import ElementTree

lazy from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from quantize.core.results import PaletteEntry
from quantize.core.text import escape_unprintable, format_count, format_percent
from quantize.formats.palettes.swatch import Swatch
from quantize.formats.palettes.text import parse_file_color
lazy from quantize.formats.write.pillow import encode_with_pillow

SHEET_KEY = "quantize palette"  # of the text chunk in which a PNG sheet lists its colors
# Lengths are in SVG units.
SWATCH_WIDTH = 96
NAMED_SWATCH_WIDTH = 160
SWATCH_HEIGHT = 64
CAPTION_PADDING = 6
MARGIN = 12
NAME_COLUMNS = 18
MAX_NAME_LINES = 12  # every row of the sheet is as tall as the longest caption
FONT_SIZE = 13
LINE_HEIGHT = 17
TEXT_COLOR = "#1f2328"
BORDER_COLOR = "#d0d7de"
BACKGROUND_COLOR = "#ffffff"
MIN_COLUMNS = 8
PNG_SCALE = 2  # pixels per SVG unit


class Box(NamedTuple):
    """A filled rectangle."""

    left: int
    top: int
    width: int
    height: int
    color: str


class Label(NamedTuple):
    """A line of caption text."""

    left: int
    baseline: int
    text: str


class Sheet(NamedTuple):
    """The size and contents of a swatch sheet."""

    width: int
    height: int
    boxes: list[Box]
    labels: list[Label]


def encode_png(entries: Sequence[PaletteEntry]) -> bytes:
    """Return a PNG sheet of `entries`, with their hex codes in a text chunk."""
    sheet = _lay_out_sheet(entries)
    image = Image.new("RGB", (PNG_SCALE * sheet.width, PNG_SCALE * sheet.height))
    draw, font = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(PNG_SCALE * FONT_SIZE)
    for box in sheet.boxes:
        left, top, width, height = (PNG_SCALE * length for length in box[:4])
        draw.rectangle((left, top, left + width - 1, top + height - 1), box.color)
    for left, baseline, text in sheet.labels:
        draw.text(
            (PNG_SCALE * left, PNG_SCALE * baseline), _remove_accents(text), TEXT_COLOR, font, "ls"
        )
    info = PngImagePlugin.PngInfo()
    info.add_text(SHEET_KEY, " ".join(entry.hex for entry in entries))
    return encode_with_pillow(image, "PNG", pnginfo=info)


def encode_svg(entries: Sequence[PaletteEntry]) -> bytes:
    """Return an SVG sheet of `entries`."""
    width, height, boxes, labels = _lay_out_sheet(entries)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}"',
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="{FONT_SIZE}">',
        "<title>Palette</title>",
        *('<rect x="{}" y="{}" width="{}" height="{}" fill="{}"/>'.format(*box) for box in boxes),
        *(
            f'<text x="{x}" y="{y}" fill="{TEXT_COLOR}">{escape(text)}</text>'
            for x, y, text in labels
        ),
        "</svg>\n",
    ]
    return "\n".join(lines).encode()


def read_svg(data: bytes) -> list[Swatch]:
    """Return the colors of a sheet from `encode_svg`. Raise ValueError for any other SVG."""
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"is not valid XML ({error})") from None
    fills = [box.get("fill", "") for box in root.iterfind("{*}rect")]
    codes = fills[3::3]
    expected = [fill for code in codes for fill in (BORDER_COLOR, BACKGROUND_COLOR, code)]
    if not codes or fills != [BACKGROUND_COLOR, *expected]:
        raise ValueError("is not a swatch sheet from --save-palette; export its colors as .gpl")
    return [Swatch(parse_file_color(code)) for code in codes]


def _lay_out_sheet(entries: Sequence[PaletteEntry]) -> Sheet:
    """Return the size, rectangles and text of a grid of `entries`, in SVG units."""
    column_count = min(len(entries), max(MIN_COLUMNS, math.isqrt(len(entries))))
    is_named = any(entry.name for entry in entries)
    captions = [_build_caption(entry, is_named) for entry in entries]
    swatch_width = NAMED_SWATCH_WIDTH if is_named else SWATCH_WIDTH
    caption_height = max(map(len, captions)) * LINE_HEIGHT + CAPTION_PADDING
    column_pitch, row_pitch = swatch_width + MARGIN, SWATCH_HEIGHT + caption_height + MARGIN
    width = MARGIN + column_count * column_pitch
    height = MARGIN + math.ceil(len(entries) / column_count) * row_pitch
    boxes, labels = [Box(0, 0, width, height, BACKGROUND_COLOR)], []
    for index, entry in enumerate(entries):
        left = MARGIN + index % column_count * column_pitch
        top = MARGIN + index // column_count * row_pitch
        boxes += [
            Box(left - 1, top - 1, swatch_width + 2, SWATCH_HEIGHT + 2, BORDER_COLOR),
            Box(left, top, swatch_width, SWATCH_HEIGHT, BACKGROUND_COLOR),
            Box(left, top, swatch_width, SWATCH_HEIGHT, entry.hex),
        ]
        labels += [
            Label(left, top + SWATCH_HEIGHT + line * LINE_HEIGHT, text)
            for line, text in enumerate(captions[index], 1)
        ]
    return Sheet(width, height, boxes, labels)


def _build_caption(entry: PaletteEntry, is_named: bool) -> list[str]:
    """Return the lines under a swatch. With `is_named`, they include its name and pixel count."""
    percentage = format_percent(entry.pixel_fraction)
    if not is_named:
        return [entry.hex, percentage]
    # XML forbids U+FFFE and U+FFFF.
    name = re.sub("[\ufffe\uffff]", "\ufffd", escape_unprintable(entry.name or ""))
    is_wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in name)
    width = NAMED_SWATCH_WIDTH // FONT_SIZE if is_wide else NAME_COLUMNS
    lines = textwrap.wrap(name, width, max_lines=MAX_NAME_LINES, placeholder="...")
    return [*lines, entry.hex, f"{format_count(entry.pixel_count, 'pixel')}, {percentage}"]


def _remove_accents(text: str) -> str:
    """Return `text` without accents, which Pillow's font lacks. System fonts vary by machine."""
    letters = unicodedata.normalize("NFKD", text)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
