"""The table of output formats: each one's limits and encoder."""

import math
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

from quantize.color.profiles import convert_to_srgb
from quantize.color.spaces import SRGB
from quantize.core.choices import MAX_INDEXED_K, ImageFormat
from quantize.core.errors import UnsupportedError
from quantize.core.model import ColorProfile, Colors, DecodedImage, QuantizedImage
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.core.settings import EncoderSettings
from quantize.core.spool import FileContents, get_memory_limit
from quantize.core.text import format_alternatives, format_count
from quantize.formats.write.timing import MIN_FRAME_MS, MIN_GIF_FRAME_MS
from quantize.measure.usage import count_indices
lazy from quantize.formats.write.bmp import encode_bmp
lazy from quantize.formats.write.gif import encode_gif
lazy from quantize.formats.write.png import encode_png
lazy from quantize.formats.write.tiff import encode_tiff
lazy from quantize.formats.write.webp import encode_webp


class AlphaKind(IntEnum):
    """The alpha values that colors use or that a format supports, in increasing generality."""

    NONE = 0
    BINARY = 1
    FULL = 2


class ImageWriter(NamedTuple):
    """A format's encoder and limits. Only `load_encoder` imports the encoder's module."""

    load_encoder: Callable[[], Callable[[QuantizedImage, EncoderSettings], Iterable[bytes]]]
    alpha: AlphaKind
    max_colors: float = math.inf
    max_side: int = 2**31 - 1  # pixels
    supports_icc: bool = False
    supports_png_tags: bool = False  # cICP, gAMA and cHRM
    supports_animation: bool = False
    supports_pages: bool = False
    compresses: bool = True
    max_play_count: int = 2**32 - 1
    min_frame_ms: int = 0
    max_frame_ms: float = math.inf


WRITERS: dict[ImageFormat, ImageWriter] = {
    "png": ImageWriter(
        lambda: encode_png,
        AlphaKind.FULL,
        supports_icc=True,
        supports_png_tags=True,
        supports_animation=True,
        min_frame_ms=MIN_FRAME_MS,
        max_frame_ms=65_535_000,  # a 16-bit numerator, in seconds
    ),
    "gif": ImageWriter(
        lambda: encode_gif,
        AlphaKind.BINARY,
        max_colors=MAX_INDEXED_K,
        max_side=65_535,
        supports_animation=True,
        max_play_count=0xFFFF + 1,  # the 16-bit loop count excludes the first play
        min_frame_ms=MIN_GIF_FRAME_MS,
    ),
    "webp": ImageWriter(
        lambda: encode_webp,
        AlphaKind.FULL,
        max_side=16_383,
        supports_icc=True,
        supports_animation=True,
        max_play_count=0xFFFF,
        min_frame_ms=MIN_FRAME_MS,
        max_frame_ms=16_777_000,  # the whole seconds that fit in 24 bits
    ),
    "tiff": ImageWriter(
        lambda: encode_tiff, AlphaKind.FULL, supports_icc=True, supports_pages=True
    ),
    "bmp": ImageWriter(lambda: encode_bmp, AlphaKind.NONE, compresses=False),
}


def encode_image(
    quantized: QuantizedImage, format: ImageFormat, settings: EncoderSettings
) -> FileContents:
    """Encode `quantized` as `format`, converting to sRGB if the format cannot store its profile."""
    reference, palette, indices = quantized
    writer, used_colors = WRITERS[format], palette
    if classify_alpha(palette) > writer.alpha:  # the alpha of an unused entry is irrelevant
        used_colors = palette[count_indices(indices, len(palette)) > 0]
    check_format_limits(format, reference, len(palette), classify_alpha(used_colors))
    if not supports_profile(format, reference.profile):
        palette = convert_to_srgb(palette, reference.profile)
        quantized = QuantizedImage(reference._replace(profile=SRGB), palette, indices)
    return FileContents(writer.load_encoder()(quantized, settings), get_memory_limit(indices))


def supports_profile(format: ImageFormat, profile: ColorProfile) -> bool:
    """Return whether a file in `format` can store `profile`."""
    if profile.icc:
        return WRITERS[format].supports_icc
    return WRITERS[format].supports_png_tags or not profile.png_chunks


def check_format_limits(
    format: ImageFormat, image: DecodedImage, color_count: int, alpha: AlphaKind
) -> None:
    """Raise UnsupportedError, with a workaround, if `format` cannot store `image`."""
    if violation := _find_violation(format, image, color_count, alpha):
        raise UnsupportedError(f"{format.upper()} {violation}")


def _find_violation(
    format: ImageFormat, image: DecodedImage, color_count: int, alpha: AlphaKind
) -> str | None:
    """Describe the first limit of `format` that `image` exceeds, or return None."""
    writer, frame_count = WRITERS[format], len(image.frames)
    if image.nine_patch_chunks and format != "png":
        return "cannot hold the npTc chunk of a nine-patch; write png"
    if image.is_animated and not writer.supports_animation:
        names = format_alternatives(name for name in WRITERS if WRITERS[name].supports_animation)
        return f"cannot hold an animation of {frame_count} frames; write {names}"
    if image.play_count is None:
        if frame_count > 1 and not writer.supports_pages:
            return f"cannot hold {format_count(frame_count, 'page')}; write tiff"
    elif image.play_count > writer.max_play_count:
        return (
            f"holds a loop count of at most {writer.max_play_count:,}, "
            f"not {image.play_count:,}; use --loop, or write png"
        )
    elif (duration_ms := max(frame.duration_ms for frame in image.frames)) > writer.max_frame_ms:
        return (
            f"holds a frame duration of at most {writer.max_frame_ms / 1000:,.0f} s, "
            f"not {duration_ms / 1000:,.0f} s; write gif"
        )
    if (side := max(image.frames[0].content.shape)) > writer.max_side:
        return (
            f"holds at most {writer.max_side:,} pixels a side, not {side:,}; "
            "use --resize, or write png"
        )
    if color_count > writer.max_colors:
        return (
            f"holds at most {writer.max_colors} colors, not {color_count}; lower --k, or write png"
        )
    if alpha <= writer.alpha:
        return None
    if writer.alpha == AlphaKind.BINARY:
        return "cannot hold partial transparency; use --alpha-threshold, or write png"
    return "cannot hold transparency; use --background, or write png"


def classify_alpha(colors: Colors) -> AlphaKind:
    """Return the least general `AlphaKind` that represents `colors`."""
    if colors.min() >= OPAQUE:
        return AlphaKind.NONE
    is_translucent = (colors != TRANSPARENT) & (colors < OPAQUE)
    return AlphaKind.FULL if is_translucent.any() else AlphaKind.BINARY
