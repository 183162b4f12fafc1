"""Reads and writes palette files. PALETTE_CODECS maps each suffix to its reader and writer."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from quantize.core.choices import MAX_K, PaletteFormat
from quantize.core.errors import NotAnImageError, QuantizeError, UsageError, describe_error
from quantize.core.paths import get_suffix
from quantize.core.results import PaletteEntry
from quantize.core.rgba import TRANSPARENT
from quantize.core.settings import FixedPalette
from quantize.core.text import format_alternatives
from quantize.formats.palettes import binary, json_palette, lines, sheet, stylesheet, table, writing
from quantize.formats.palettes.swatch import MAX_SWATCH_COUNT, TOO_MANY_COLORS, Swatch
lazy from quantize.formats.palettes.image import read_image_palette

MAX_BYTES = 12_000_000  # an .ase file of 4,096 colors with 1,200-character names has 10 MB
MAX_JSON_BYTES = 500_000_000  # a batch report of 10,000 images with 256 colors has 450 MB


class PaletteCodec(NamedTuple):
    """The reader, writer and size limit of a format. A file without a reader is an image."""

    read: Callable[[bytes], Iterable[Swatch]] | None  # raises ValueError
    write: Callable[[Sequence[PaletteEntry]], bytes] | None = None
    max_bytes: int = MAX_BYTES


def _read_pal(data: bytes) -> Iterable[Swatch]:
    """Return the swatches of a .pal file: a RIFF palette, a raw color table, or text."""
    if data.startswith(b"RIFF"):
        return binary.read_riff(data)
    has_controls = re.search(rb"[\0-\x08\x0e-\x19\x1b-\x1f]", data)
    is_text = not has_controls and (data.isascii() or b"\n" in data or b"\r" in data)
    if is_text or b"JASC-PAL" in data.replace(b"\0", b""):  # UTF-16 gets the encoding error
        return lines.read_lines(data)
    if len(data) == binary.TABLE_BYTES:
        return binary.read_raw(data)
    if b"\0" in data:
        raise ValueError("is not a RIFF palette, a table of 768 bytes, or UTF-8 text")
    return lines.read_lines(data)


PALETTE_CODECS = {
    "gpl": PaletteCodec(lines.read_lines, writing.encode_gpl),
    "hex": PaletteCodec(lines.read_lines, writing.encode_hex),
    "pal": PaletteCodec(_read_pal, writing.encode_pal),
    "txt": PaletteCodec(partial(lines.read_lines, is_alpha_first=True)),
    "csv": PaletteCodec(table.read_csv),
    "tsv": PaletteCodec(table.read_csv),
    "css": PaletteCodec(stylesheet.read_css, writing.encode_css),
    "json": PaletteCodec(json_palette.read_json, writing.encode_json, MAX_JSON_BYTES),
    "act": PaletteCodec(binary.read_act, writing.encode_act),
    "aco": PaletteCodec(binary.read_aco),
    "ase": PaletteCodec(binary.read_ase, writing.encode_ase),
    "png": PaletteCodec(None, sheet.encode_png),
    "svg": PaletteCodec(sheet.read_svg, sheet.encode_svg),
}
# The description of each format, and the suffix to export it as.
UNSUPPORTED_FORMATS = {
    "aseprite": ("an Aseprite sprite", ".gpl"),
    "kpl": ("a Krita palette", ".gpl"),
    **dict.fromkeys(("xlsx", "xls", "ods", "numbers"), ("a spreadsheet", ".csv")),
}


def encode_palette(entries: Sequence[PaletteEntry], format: PaletteFormat) -> bytes:
    """Return the contents of a palette file in `format`."""
    write = PALETTE_CODECS[format].write
    assert write is not None
    return write(entries)


def read_palette(source: str) -> FixedPalette:
    """Return the palette in `source`: a palette file, a report, an image, or a list of colors."""
    try:
        swatches = list(islice(_read_swatches(source), MAX_SWATCH_COUNT + 1))
        if [swatch.color for swatch in swatches[MAX_K:]] == [TRANSPARENT]:
            swatches.pop()  # it is appended again for an image that has transparent pixels
        if len(swatches) > MAX_K:
            raise ValueError(TOO_MANY_COLORS)
        if not swatches:
            raise ValueError(f"has 0 colors; a palette has 1 to {MAX_K:,}")
        names = tuple(swatch.name for swatch in swatches)
    except NotAnImageError as error:
        suffixes = format_alternatives(
            f".{name}" for name, format in PALETTE_CODECS.items() if format.read
        )
        raise UsageError(
            f"--use-palette {source}: is neither an image nor a palette file ({suffixes})"
        ) from error
    except (ValueError, OSError, QuantizeError) as error:
        raise UsageError(f"--use-palette {source}: {describe_error(error)}") from error
    return FixedPalette(
        tuple(swatch.color for swatch in swatches), names=names if any(names) else ()
    )


def _read_swatches(source: str) -> Iterable[Swatch]:
    """Return the swatches in `source`, from the reader for its suffix."""
    if not os.path.exists(source) and not re.search(r"\.[a-zA-Z]\w*$|^[^(]*/", source):
        return lines.parse_color_list(source)
    if get_suffix(source) in UNSUPPORTED_FORMATS:
        description, export_suffix = UNSUPPORTED_FORMATS[get_suffix(source)]
        raise ValueError(
            f"is {description}, which cannot be read; export its colors as {export_suffix}"
        )
    format = PALETTE_CODECS.get(get_suffix(source), PaletteCodec(None))
    if not format.read and os.path.isfile(source):
        return map(Swatch, read_image_palette(source))
    read = format.read or lines.read_lines  # a pipe has no suffix, and is read as text
    return read(_read_bytes(source, format.max_bytes))


def _read_bytes(path: str, max_bytes: int) -> bytes:
    """Return the contents of a file or pipe. Raise ValueError if it exceeds `max_bytes`."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= max_bytes and len(data := file.read(max_bytes + 1)) <= max_bytes:
            return data
    raise ValueError(f"is over {max_bytes // 10**6} MB, too large for a palette")
