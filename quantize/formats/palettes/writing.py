"""Writes a palette in the palette formats of paint programs and stylesheets."""

import json
import struct
from collections.abc import Iterator, Sequence

from quantize.core.choices import MAX_INDEXED_K
from quantize.core.errors import UsageError
from quantize.core.results import PaletteEntry
from quantize.core.rgba import TRANSPARENT
from quantize.core.text import escape_unprintable
from quantize.formats.palettes.binary import ASE_COLOR_BLOCK
from quantize.formats.report import serialize_entry

NO_TRANSPARENT_INDEX = 0xFFFF
ASE_NORMAL_SWATCH = 2


def _unpack_rgb(color: int) -> bytes:
    """Return the red, green and blue bytes of a packed `color`."""
    return color.to_bytes(4, "little")[:3]


def _label_opaque_colors(entries: Sequence[PaletteEntry]) -> Iterator[tuple[bytes, str]]:
    """Yield the RGB bytes of each entry, with its escaped name or else its hex code.

    The transparent entry is omitted, because a format without alpha would store it as black.
    """
    for entry in entries:
        if entry.srgb != TRANSPARENT:
            rgb = _unpack_rgb(entry.srgb)
            yield rgb, escape_unprintable(entry.name or f"#{rgb.hex()}")


def _encode_lines(lines: Sequence[str], end: str = "\n") -> bytes:
    """Return `lines` as UTF-8, each followed by `end`."""
    return "".join(line + end for line in lines).encode()


def encode_gpl(entries: Sequence[PaletteEntry]) -> bytes:
    """Return a GIMP palette."""
    rows = [
        "{:3} {:3} {:3}\t{}".format(*rgb, label) for rgb, label in _label_opaque_colors(entries)
    ]
    return _encode_lines(["GIMP Palette", "Name: quantize", "Columns: 0", "#", *rows])


def encode_hex(entries: Sequence[PaletteEntry]) -> bytes:
    """Return one `rrggbb` or `rrggbbaa` code on each line."""
    return _encode_lines([entry.hex[1:] for entry in entries])


def encode_pal(entries: Sequence[PaletteEntry]) -> bytes:
    """Return a JASC palette."""
    rows = ["{} {} {}".format(*rgb) for rgb, _ in _label_opaque_colors(entries)]
    return _encode_lines(["JASC-PAL", "0100", str(len(rows)), *rows], "\r\n")


def encode_css(entries: Sequence[PaletteEntry]) -> bytes:
    """Return a stylesheet of numbered custom properties, with names as comments."""
    rows = [
        f"  --color-{rank}: {entry.hex};{_format_comment(entry.name)}"
        for rank, entry in enumerate(entries, 1)
    ]
    return _encode_lines([":root {", *rows, "}"])


def _format_comment(name: str | None) -> str:
    """Return `name` as a CSS comment, escaped so that it closes no comment or `<style>` element."""
    if name is None:
        return ""
    escaped = escape_unprintable(name).replace("*", "\\2a ").replace("<", "\\3c ")
    return f" /* {escaped} */"


def check_act_size(color_count: int) -> None:
    """Raise UsageError if an .act file cannot hold `color_count` colors."""
    if color_count > MAX_INDEXED_K:
        raise UsageError(
            f"an .act file holds at most {MAX_INDEXED_K} colors; use --k, or save .ase or .gpl"
        )


def encode_act(entries: Sequence[PaletteEntry]) -> bytes:
    """Return an Adobe color table with a color count and a transparent index."""
    colors = [entry.srgb for entry in entries]
    check_act_size(len(colors))
    table = b"".join(map(_unpack_rgb, colors)).ljust(3 * MAX_INDEXED_K, b"\0")
    transparent = colors.index(TRANSPARENT) if TRANSPARENT in colors else NO_TRANSPARENT_INDEX
    return table + struct.pack(">2H", len(colors), transparent)


def encode_ase(entries: Sequence[PaletteEntry]) -> bytes:
    """Return an Adobe swatch exchange file."""
    blocks = []
    for rgb, label in _label_opaque_colors(entries):
        name = f"{label}\0".encode("utf-16-be")
        body = (len(name) // 2).to_bytes(2) + name
        body += struct.pack(">4s3fH", b"RGB ", *(level / 255 for level in rgb), ASE_NORMAL_SWATCH)
        blocks.append(struct.pack(">HI", ASE_COLOR_BLOCK, len(body)) + body)
    return struct.pack(">4s2HI", b"ASEF", 1, 0, len(blocks)) + b"".join(blocks)


def encode_json(entries: Sequence[PaletteEntry]) -> bytes:
    """Return a JSON object with the `palette` field of a report."""
    return (json.dumps({"palette": [*map(serialize_entry, entries)]}, indent=2) + "\n").encode()
