"""Parses color tags (ICC, cICP, gAMA, cHRM), and converts colors to and from sRGB."""

import io
import struct
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
lazy from PIL import Image, ImageCms

from quantize.color.pixels import to_pillow_image
from quantize.color.spaces import LEVELS, SRGB, UNIT_LEVELS, convert_to_linear_srgb, encode_levels
from quantize.core.errors import UnsupportedError
from quantize.core.model import ColorProfile, Colors, FloatArray, view_channels
from quantize.core.parallel import split_rows
lazy from quantize.color import colorimetry
lazy from quantize.color.colorimetry import PRIMARIES, SRGB_PRIMARIES, TRANSFERS

PROFILE_TOLERANCE = 0.02  # between the matrices and curves of two tags for one space
LEVEL_TOLERANCE = 2  # 8-bit levels by which sRGB profiles from different vendors differ
SRGB_GAMMA_TOLERANCE = 0.05  # relative; libpng's threshold, which Chromium shares
RESERVED = 0  # H.273 code point, like the next three
UNSPECIFIED = 2
SRGB_PRIMARIES_CODE = 1
SRGB_TRANSFER_CODE = 13
# Chromium displays these transfer codes with BT.1886's gamma in a PNG, and as sRGB in an AVIF.
BT709_TRANSFERS = (1, 6, 14, 15)
BT1886_GAMMA = 2.4

# The XYZ of white, red, green and blue under D50, from Adobe's standard.
ADOBE_RGB_XYZ = (
    (0.96420, 1.0, 0.82491),
    (0.60974, 0.31111, 0.01947),
    (0.20528, 0.62567, 0.06087),
    (0.14919, 0.06322, 0.74457),
)
ADOBE_RGB_GAMMA = 563  # in 256ths
ICC_HEADER_BYTES = 128
ICC_TAG_BYTES = 12
ICC_VERSION = 0x02100000  # 2.1


class UnusableProfileError(Exception):
    """An ICC profile is damaged, or is for another kind of data."""


def is_supported_cicp(cicp: bytes) -> bool:
    """Return whether `cicp` specifies a known space. If not, the file's other tags apply."""
    return len(cicp) == 4 and cicp[0] in PRIMARIES and cicp[1] in TRANSFERS


def parse_cicp(cicp: bytes, icc: bytes | None = None) -> ColorProfile:
    """Return the profile for the data of a PNG cICP chunk.

    An `icc` profile of the same space is kept, for the formats and viewers that need one.
    """
    if not is_supported_cicp(cicp):
        raise UnsupportedError(
            f"has an unsupported color space: H.273 primaries {cicp[0]}, transfer {cicp[1]}"
        )
    name, primaries = PRIMARIES[cicp[0]]
    transfer, curve = colorimetry.build_transfer_curve(cicp[1])
    if cicp[1] in BT709_TRANSFERS:
        transfer, curve = f"gamma {BT1886_GAMMA}", UNIT_LEVELS**BT1886_GAMMA
    if curve is SRGB.curve and primaries == SRGB_PRIMARIES:
        return SRGB
    name, matrix = f"{name} {transfer}".strip(), colorimetry.compute_srgb_matrix(primaries)
    try:
        embedded = parse_icc(icc) if icc else SRGB
    except UnusableProfileError:
        embedded = SRGB
    difference = max(np.abs(embedded.matrix - matrix).max(), np.abs(embedded.curve - curve).max())
    kept_icc = embedded.icc if difference < PROFILE_TOLERANCE else None
    return ColorProfile(name, curve, matrix, kept_icc, ((b"cICP", cicp),))


def create_nclx_profile(primaries: int, transfer: int) -> ColorProfile:
    """Return the profile for the H.273 code points of an AVIF or HEIC file."""
    if primaries in (RESERVED, UNSPECIFIED):
        primaries = SRGB_PRIMARIES_CODE
    if transfer in (RESERVED, UNSPECIFIED, *BT709_TRANSFERS):
        transfer = SRGB_TRANSFER_CODE
    return parse_cicp(bytes([primaries, transfer, 0, 1]))


def build_adobe_rgb_profile() -> ColorProfile:
    """Return the Adobe RGB (1998) profile, for a photo that declares it without embedding it."""
    return parse_icc(_encode_adobe_rgb_icc())


def _encode_adobe_rgb_icc() -> bytes:
    """Return a minimal ICC version 2 profile for Adobe RGB (1998)."""
    white, *colorants = (
        struct.pack(">4s4x3i", b"XYZ ", *(round(65536 * value) for value in xyz))
        for xyz in ADOBE_RGB_XYZ
    )
    name = b"Adobe RGB (1998) compatible\0"
    tags = {b"desc": struct.pack(">4s4xI108s", b"desc", len(name), name), b"wtpt": white}
    for letter, colorant in zip((b"r", b"g", b"b"), colorants, strict=True):
        curve = struct.pack(">4s4xIH2x", b"curv", 1, ADOBE_RGB_GAMMA)
        tags |= {letter + b"XYZ": colorant, letter + b"TRC": curve}
    table = len(tags).to_bytes(4)
    offset = ICC_HEADER_BYTES + len(table) + ICC_TAG_BYTES * len(tags)
    for tag, data in tags.items():
        table += struct.pack(">4s2I", tag, offset, len(data))
        offset += len(data)
    kind = b"mntrRGB XYZ "
    header = struct.pack(">I4xI12s12x4s28x12s48x", offset, ICC_VERSION, kind, b"acsp", white[8:])
    return b"".join([header, table, *tags.values()])


def parse_gamma_chunks(gama: bytes | None, chrm: bytes | None) -> ColorProfile:
    """Return the profile for PNG's gAMA and cHRM chunks, as Chromium interprets them.

    Both together define a pure power curve. Alone, cHRM or a gAMA near 1/2.2 displays as sRGB.
    """
    gamma = int.from_bytes(gama or b"") / 1e5
    encoded = struct.unpack(">8I", chrm) if chrm and len(chrm) == 32 else None
    if encoded is None or _is_degenerate(encoded):
        chrm, primaries = None, SRGB_PRIMARIES
    else:
        primaries = tuple(value / 1e5 for value in encoded)
    is_srgb_gamut = all(abs(a - b) < 0.005 for a, b in zip(primaries, SRGB_PRIMARIES, strict=True))
    tags = tuple((kind, data) for kind, data in ((b"gAMA", gama), (b"cHRM", chrm)) if data)
    if not gamma:
        return SRGB if is_srgb_gamut else SRGB._replace(png_chunks=tags)  # for other viewers
    if not chrm and abs(gamma * 2.2 - 1) < SRGB_GAMMA_TOLERANCE:
        return SRGB
    name = f"gamma {1 / gamma:.2f}" + ("" if is_srgb_gamut else " with its own primaries")
    matrix = SRGB.matrix if is_srgb_gamut else colorimetry.compute_srgb_matrix(primaries)
    return ColorProfile(name, UNIT_LEVELS ** (1 / gamma), matrix, None, tags)


@lru_cache(8)
def parse_icc(icc: bytes) -> ColorProfile:
    """Return the profile for RGB `icc` data; `SRGB` if it is equivalent.

    The curve and matrix only define perceptual working spaces. Little CMS converts the pixels.
    """
    steps = np.arange(0, 256, 15, dtype=np.uint8)
    lattice = np.stack(np.meshgrid(steps, steps, steps), -1).reshape(1, -1, 3)
    converted = apply_icc(Image.fromarray(lattice), icc)
    if _compute_max_difference(lattice, converted) <= LEVEL_TOLERANCE:
        return SRGB
    source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(icc)).profile, ImageCms.createProfile("sRGB")
    matrix = SRGB.matrix
    if source.is_matrix_shaper:
        matrix = np.linalg.solve(_get_colorant_matrix(srgb), _get_colorant_matrix(source))
    name = (source.profile_description or "ICC profile").strip()
    return ColorProfile(name, _measure_curve(icc), matrix, icc)


def build_gray_table(icc: bytes) -> Colors | None:
    """Return (256,) sRGB colors, without alpha, for gray `icc` data; None if it matches sRGB."""
    ramp = LEVELS.astype(np.uint8)[None]
    levels = apply_icc(Image.fromarray(ramp), icc)
    if _compute_max_difference(ramp[..., None], levels) <= LEVEL_TOLERANCE:
        return None
    return np.asarray(levels)[0, :, 1] * np.uint32(0x010101)


def apply_icc(image: Image.Image, icc: bytes, is_inverse: bool = False) -> Image.Image:
    """Convert an L, RGB, RGBA or CMYK `image` from `icc` to sRGB, or back if `is_inverse`."""
    return _build_transform(icc, image.mode, is_inverse).apply(image)


def convert_to_srgb(colors: Colors, profile: ColorProfile) -> Colors:
    """Convert `colors` from `profile` to sRGB, preserving alpha."""
    return _convert_colors(colors, profile, is_inverse=False)


def convert_from_srgb(colors: Colors, profile: ColorProfile) -> Colors:
    """Convert `colors` from sRGB to `profile`, preserving alpha."""
    return _convert_colors(colors, profile, is_inverse=True)


def is_invertible(profile: ColorProfile) -> bool:
    """Return whether sRGB can be converted to `profile`. Scanner profiles are one-way."""
    try:
        convert_from_srgb(np.zeros(1, np.uint32), profile)
    except UnusableProfileError:
        return False
    return True


def _convert_colors(colors: Colors, profile: ColorProfile, is_inverse: bool) -> Colors:
    if not profile.tags:
        return colors
    rows = np.atleast_2d(colors)
    converted = rows.copy()
    for strip in split_rows(*rows.shape):
        if profile.icc:
            levels = np.asarray(apply_icc(to_pillow_image(rows[strip]), profile.icc, is_inverse))
        elif is_inverse:
            linear = convert_to_linear_srgb(rows[strip], SRGB) @ np.linalg.inv(profile.matrix).T
            levels = encode_levels(linear, profile).round()
        else:
            levels = encode_levels(convert_to_linear_srgb(rows[strip], profile), SRGB).round()
        view_channels(converted[strip])[..., :3] = levels[..., :3]
        converted[strip] *= rows[strip] != 0
    return converted.reshape(colors.shape)


@lru_cache(8)
def _build_transform(icc: bytes, mode: str, is_inverse: bool) -> Any:
    # Little CMS's one-pixel cache is not safe to share between threads.
    flags = ImageCms.Flags.BLACKPOINTCOMPENSATION | ImageCms.Flags.NOCACHE
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
    new_mode = "RGBA" if mode == "RGBA" else "RGB"
    try:
        embedded: Any = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        srgb: Any = ImageCms.createProfile("sRGB")
        source, target = (srgb, embedded) if is_inverse else (embedded, srgb)
        return ImageCms.buildTransform(source, target, mode, new_mode, intent, flags=flags)
    except (OSError, ImageCms.PyCMSError) as error:
        raise UnusableProfileError from error


def _is_degenerate(chromaticities: tuple[int, ...]) -> bool:
    """Return whether `chromaticities` give a singular matrix: a y is 0, or three are collinear."""
    xs, ys = chromaticities[::2], chromaticities[1::2]
    return 0 in ys or any(
        (xs[b] - xs[a]) * (ys[c] - ys[a]) == (xs[c] - xs[a]) * (ys[b] - ys[a])
        for a, b, c in combinations(range(4), 3)
    )


def _measure_curve(icc: bytes) -> FloatArray:
    """Return the (256,) tone curve of `icc`, interpolating ties so that it strictly increases."""
    ramp = Image.fromarray(LEVELS.astype(np.uint8).repeat(3).reshape(1, 256, 3))
    grays = np.maximum.accumulate(np.asarray(apply_icc(ramp, icc))[0, :, 1])
    distinct, counts = np.unique(grays, return_counts=True)
    midpoints = counts.cumsum() - (counts + 1) / 2
    midpoints[[0, -1]] = 0, 255
    return np.interp(LEVELS, midpoints, SRGB.curve[distinct])


def _compute_max_difference(values: np.typing.NDArray[np.uint8], image: Image.Image) -> int:
    return int(np.abs(np.asarray(image, int) - values).max())


def _get_colorant_matrix(profile: Any) -> FloatArray:
    colorants = profile.red_colorant, profile.green_colorant, profile.blue_colorant
    return np.array([xyz for xyz, _ in colorants]).T
