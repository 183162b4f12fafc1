"""Reads the palette of an image: its color table, or its distinct colors."""

import numpy as np
lazy from PIL import Image

from quantize.color import profiles
from quantize.color.histogram import ColorTable
from quantize.core.choices import MAX_K, MAX_PIXELS
from quantize.core.model import DecodedImage
from quantize.core.rgba import OPAQUE, TRANSPARENT, pack_color, parse_color
from quantize.formats.palettes.sheet import SHEET_KEY
from quantize.formats.read import open_reader
from quantize.formats.read.png import PngReader
lazy from quantize.formats.read.pillow import read_pillow_image

BLACK = OPAQUE


def read_image_palette(path: str) -> list[int]:
    """Return packed sRGB colors: an indexed image's table, or else in order of first appearance."""
    with open_reader(path, MAX_PIXELS) as reader:
        is_png = reader.format == "png"
        if isinstance(reader, PngReader) and (hex_codes := reader.get_text(SHEET_KEY)):
            # A swatch sheet lists its colors, since its pixels include text.
            return [*map(parse_color, hex_codes.decode().split())]
        return _extract_palette(reader.decode(MAX_PIXELS), is_png)


def read_pillow_palette(image: Image.Image) -> list[int]:
    """Return the `read_image_palette` colors of the current frame of `image`."""
    if hex_codes := image.info.get(SHEET_KEY):
        return [*map(parse_color, hex_codes.split())]
    return _extract_palette(read_pillow_image(image, MAX_PIXELS), image.format in (None, "PNG"))


def _extract_palette(image: DecodedImage, is_png: bool) -> list[int]:
    used_colors = _find_used_colors(image)
    table = [] if image.palette is None else image.palette.tolist()
    # Frames or pages with other color tables have no common order.
    if not set(used_colors) <= set(table):
        return list(dict.fromkeys(_convert_to_srgb(used_colors, image)))
    length = max(_get_unpadded_length(table, is_png), 1 + max(map(table.index, used_colors)))
    return _convert_to_srgb(table[:length], image)


def _find_used_colors(image: DecodedImage) -> list[int]:
    """Return the distinct colors of all frames, in order of first appearance."""
    distinct = ColorTable(MAX_K)
    for pixels in image.pixels:
        distinct.add(pixels.reshape(-1))
    return distinct.get_colors_in_insertion_order().tolist()


def _convert_to_srgb(colors: list[int], image: DecodedImage) -> list[int]:
    """Return `colors` converted from the profile of `image` to sRGB."""
    return profiles.convert_to_srgb(np.array(colors, np.uint32), image.profile).tolist()


def _get_unpadded_length(table: list[int], is_png: bool) -> int:
    """Return the length of `table` without padding: a repeated color, or each index as a gray.

    A single entry is not such a pattern. But only PNG tables are usually written unpadded, so in
    other formats a final black entry is padding too.
    """
    length = len(table)
    # GIF encoders append a transparent entry.
    if not is_png and length > 1 and table[-1] == TRANSPARENT:
        length -= 1
    last_color = table[length - 1]
    run_start = ramp_start = length
    while run_start and table[run_start - 1] == last_color:
        run_start -= 1
    while 0 < ramp_start <= 256 and table[ramp_start - 1] == pack_color(*[ramp_start - 1] * 3):
        ramp_start -= 1
    if length - run_start > 1 or (not is_png and last_color == BLACK):
        return run_start
    return ramp_start if 0 < ramp_start < length - 1 else length
