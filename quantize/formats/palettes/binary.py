"""Reads the binary palette formats into packed sRGB colors. Invalid input raises ValueError."""

import colorsys
import math
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from quantize.color.cmyk import convert_cmyk_to_srgb
from quantize.color.spaces import SRGB, encode_levels
from quantize.core.rgba import TRANSPARENT, pack_color
from quantize.formats.palettes.swatch import Swatch

TABLE_BYTES = 768  # 256 RGB triples
VGA_MAX_LEVEL = 63
ASE_COLOR_BLOCK = 1
ASEPRITE_MAGIC = b"\xe0\xa5"  # after the file's size
ASE_TOLERANCE = 0.002  # half a level, for floats that were rounded to just outside 0 to 1
ASE_VALUE_COUNTS = {b"Gray": 1, b"RGB ": 3, b"LAB ": 3, b"CMYK": 4}
ACT_UNSET_COUNTS = (0, 0xFFFF)
ACO_RGB = 0
ACO_HSB = 1
ACO_CMYK = 2
ACO_LAB = 7
ACO_GRAY = 8
ACO_GRAY_MAX = 10_000
ACO_RECORD_BYTES = 10

# Adobe's Lab is relative to D50. The matrix includes Bradford's adaptation to sRGB's D65.
D50 = np.array([0.96422, 1, 0.82521])
XYZ_TO_LINEAR_SRGB = np.array(
    [
        [3.1338561, -1.6168667, -0.4906146],
        [-0.9787684, 1.9161415, 0.0334540],
        [0.0719453, -0.2289914, 1.4052427],
    ]
)
LAB_KNEE = 6 / 29  # below it, Lab's cube root is a straight line


def read_act(data: bytes) -> list[Swatch]:
    """Return the swatches of an Adobe color table, with or without its four-byte trailer."""
    if len(data) not in (TABLE_BYTES, TABLE_BYTES + 4):
        raise ValueError(f"has {len(data)} bytes; an Adobe color table has 768 or 772")
    trailer = data[TABLE_BYTES:]
    count, transparent = struct.unpack(">2H", trailer) if trailer else (256, None)
    if count in ACT_UNSET_COUNTS:
        count = 256
    if count > 256:
        raise ValueError(f"gives {count} as the number of colors; an Adobe color table has 256")
    return [
        Swatch(
            TRANSPARENT if index == transparent else pack_color(*data[3 * index : 3 * index + 3])
        )
        for index in range(count)
    ]


def read_raw(data: bytes) -> list[Swatch]:
    """Return the swatches of 256 RGB triples, which are 6-bit VGA levels if none is over 63."""
    max_level = VGA_MAX_LEVEL if max(data) <= VGA_MAX_LEVEL else 255
    return [
        Swatch(_pack_rgb([level / max_level for level in rgb]))
        for rgb in struct.iter_unpack("3B", data)
    ]


def read_riff(data: bytes) -> list[Swatch]:
    """Return the swatches of a RIFF palette. Each entry's fourth byte holds flags, not alpha."""
    if data[8:12] != b"PAL ":
        raise ValueError("is a RIFF file, but not a palette")
    offset = 12
    try:
        while True:
            kind, length = struct.unpack_from("<4sI", data, offset)
            if kind == b"data":
                (count,) = struct.unpack_from("<2xH", data, offset + 8)
                (entries,) = struct.unpack_from(f"{4 * count}s", data, offset + 12)
                return [Swatch(pack_color(*rgb)) for rgb in struct.iter_unpack("3Bx", entries)]
            offset += 8 + length + length % 2
    except struct.error:
        raise ValueError("ends before its last color") from None


def read_aco(data: bytes) -> list[Swatch]:
    """Return Photoshop swatches. A version 2 section repeats a version 1 section with names."""
    if data[:2] not in (b"\0\1", b"\0\2"):
        raise ValueError("is not a Photoshop swatch file")
    count = int.from_bytes(data[2:4])
    if data[:2] == b"\0\2":
        return [*_read_aco_section(data, has_names=True)]
    remainder = data[4 + ACO_RECORD_BYTES * count :]
    if not any(remainder) or remainder.startswith(b"8BIM"):  # padding, or Photoshop's groups
        return [*_read_aco_section(data, has_names=False)]
    if remainder[:2] != b"\0\2" or int.from_bytes(remainder[2:4]) < count:
        raise ValueError(f"is damaged after swatch {count}; export it again")
    return [*_read_aco_section(remainder, has_names=True)]


def _read_aco_section(data: bytes, has_names: bool) -> Iterator[Swatch]:
    """Yield the swatches of the section at the start of `data`."""
    count, offset = int.from_bytes(data[2:4]), 4
    for swatch_number in range(1, count + 1):
        try:
            color, name = _parse_aco_color(data[offset : offset + ACO_RECORD_BYTES]), b""
            offset += ACO_RECORD_BYTES
            if has_names:
                (length,) = struct.unpack_from(">I", data, offset)
                (name,) = struct.unpack_from(f"{2 * length}s", data, offset + 4)
                offset += 4 + len(name)
            yield Swatch(color, _decode_name(name))
        except struct.error:
            raise ValueError(f"ends at swatch {swatch_number} of {count}") from None
        except ValueError as error:
            raise ValueError(f"swatch {swatch_number} {error}") from None


def _decode_name(data: bytes) -> str:
    """Return the text of a null-terminated UTF-16 name."""
    try:
        return data.decode("utf-16-be").partition("\0")[0]
    except UnicodeDecodeError:
        raise ValueError("has a name that is not valid UTF-16") from None


def _parse_aco_color(record: bytes) -> int:
    """Return the packed sRGB color of a `record`: a color space and four 16-bit values."""
    space, *words = struct.unpack(">5H", record)
    fractions = [word / 0xFFFF for word in words]
    if space == ACO_RGB:
        return _pack_rgb(fractions[:3])
    if space == ACO_HSB:
        return _pack_rgb(colorsys.hsv_to_rgb(*fractions[:3]))
    if space == ACO_CMYK:  # 0 is solid ink
        return _pack_cmyk([1 - fraction for fraction in fractions])
    if space == ACO_LAB:
        return _pack_lab(*(hundredths / 100 for hundredths in struct.unpack(">2x3h2x", record)))
    if space == ACO_GRAY:  # the amount of black, as on Photoshop's K slider
        if words[0] > ACO_GRAY_MAX:
            raise ValueError(f"has the gray value {words[0]}, which is over {ACO_GRAY_MAX}")
        return _pack_rgb([1 - words[0] / ACO_GRAY_MAX] * 3)
    raise ValueError(f"is in color space {space}, such as an ink catalog; convert it to RGB")


def read_ase(data: bytes) -> Iterator[Swatch]:
    """Yield the swatches of an Adobe swatch exchange file, whose suffix Aseprite also uses."""
    if not data.startswith(b"ASEF"):
        if data[4:6] == ASEPRITE_MAGIC:
            raise ValueError(
                "is an Aseprite sprite, not an Adobe swatch file; save its palette as .gpl"
            )
        raise ValueError("is not an Adobe swatch exchange file")
    block_count = int.from_bytes(data[8:12])
    block_number, offset = 0, 12
    end_offset = len(data.rstrip(b"\0"))
    # Blocks beyond `block_count` are read too, so that a count without groups loses no color.
    while block_number < block_count or offset + 6 <= end_offset:
        block_number += 1
        try:
            kind, length = struct.unpack_from(">HI", data, offset)
            (block,) = struct.unpack_from(f"{length}s", data, offset + 6)
            offset += 6 + length
            if kind == ASE_COLOR_BLOCK:
                name_end = 2 + 2 * int.from_bytes(block[:2])
                yield Swatch(_parse_ase_color(block[name_end:]), _decode_name(block[2:name_end]))
        except struct.error:
            raise ValueError(f"block {block_number} is truncated") from None
        except ValueError as error:
            raise ValueError(f"block {block_number} {error}") from None


def _parse_ase_color(data: bytes) -> int:
    """Return the packed sRGB color of `data`: a four-letter color model and its floats."""
    model = data[:4]
    if model not in ASE_VALUE_COUNTS:
        raise ValueError(f"has the unknown color model {model!r}")
    values = struct.unpack_from(f">{ASE_VALUE_COUNTS[model]}f", data, 4)
    if not all(map(math.isfinite, values)):
        raise ValueError("has a value that is not finite")
    for value in values[:1] if model == b"LAB " else values:
        if not -ASE_TOLERANCE <= value <= 1 + ASE_TOLERANCE:
            raise ValueError(f"has the value {value:g}, which is outside 0 to 1")
    if model == b"CMYK":
        return _pack_cmyk(values)
    if model == b"LAB ":
        return _pack_lab(100 * values[0], *values[1:])
    return _pack_rgb(values * 3 if model == b"Gray" else values)


def _pack_rgb(fractions: Sequence[float]) -> int:
    """Return the packed color of red, green and blue `fractions` from 0 to 1."""
    return pack_color(*(min(max(round(255 * fraction), 0), 255) for fraction in fractions))


def _pack_cmyk(amounts: Sequence[float]) -> int:
    """Return the packed sRGB color of CMYK ink `amounts` from 0 to 1."""
    return pack_color(*convert_cmyk_to_srgb(np.array(amounts)).tolist())


def _pack_lab(lightness: float, a: float, b: float) -> int:
    """Return the packed sRGB color of a D50 Lab color, clipped to the gamut."""
    roots = (lightness + 16) / 116 + np.array([a / 500, 0, -b / 200])
    xyz = D50 * np.where(roots > LAB_KNEE, roots**3, 3 * LAB_KNEE**2 * (roots - 4 / 29))
    return pack_color(*map(round, encode_levels(XYZ_TO_LINEAR_SRGB @ xyz, SRGB).tolist()))
