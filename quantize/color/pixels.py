"""Converts packed 8-bit pixels to and from arrays, color tables and Pillow images."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from PIL import Image

from quantize.core.model import Colors, Indices, pack_channels, view_channels
from quantize.core.parallel import choose_thread_count, map_parallel, split_pixels, split_rows
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.kernels.pixels import gather_colors, pack_rgb


def allocate_pixels(width: int, height: int) -> Colors:
    """Return an uninitialized (height, width) array of colors."""
    return np.empty((height, width), np.uint32)


def pack_array(array: NDArray[Any], jobs: int = 1) -> Colors:
    """Return (height, width) colors for a uint8 gray, gray-alpha, RGB or RGBA `array`."""
    array = np.atleast_3d(array)
    if array.shape[2] < 3:
        array = array[..., [0, 0, 0, 1][: array.shape[2] + 2]]
    if array.shape[2] == 4:
        return pack_channels(array)
    pixels = np.empty(array.shape[:2], np.uint32)
    rgb = array.reshape(-1, 3)

    def pack_span(span: slice) -> None:
        pack_rgb(rgb[span].ravel(), pixels.ravel()[span].view(np.uint8))

    chunks = split_pixels([pixels], choose_thread_count(pixels.size, jobs))
    map_parallel(pack_span, [span for chunk in chunks for _, span in chunk], len(chunks))
    return pixels


def scale_16_bit_samples(samples: NDArray[np.integer], channel_count: int) -> NDArray[np.uint8]:
    """Return `samples` in 8 bits. Color keeps its high byte, as in Pillow and in browsers."""
    if channel_count > 1:
        return (samples >> 8).astype(np.uint8)
    return ((samples.astype(np.uint32) + 128) // 257).astype(np.uint8)


def look_up_colors(palette: Colors, indices: Indices) -> Colors:
    """Return `palette[indices]`."""
    if indices.dtype != np.uint8:
        return palette.take(indices)
    pixels = np.empty(indices.shape, np.uint32)
    gather_colors(indices.ravel().view(np.uint8), palette, pixels.ravel())
    return pixels


def parse_color_table(rgb: bytes, alpha: bytes = b"") -> Colors:
    """Return (256,) colors for the `rgb` and `alpha` tables of a file, padded with opaque black."""
    levels = np.frombuffer(rgb.ljust(768, b"\0"), np.uint8, 768).reshape(256, 3)
    alphas = np.frombuffer(alpha.ljust(256, b"\xff"), np.uint8, 256)
    return pack_channels(np.column_stack([levels, alphas]))


def get_image_palette(image: Image.Image) -> Colors:
    """Return the palette of a mode P `image`, including its transparency."""
    swatches = image.crop((0, 0, len(image.getpalette() or ()) // 3, 1))
    swatches.putdata(range(swatches.width))
    return pack_image(swatches)[0]


def pack_image(image: Image.Image) -> Colors:
    """Return (height, width) colors for an 8-bit Pillow `image`."""
    pixels = allocate_pixels(*image.size)
    copy_pixels(image, pixels)
    return pixels


def copy_pixels(image: Image.Image, pixels: Colors) -> None:
    """Fill (height, width) `pixels` from an 8-bit `image`, by strips to avoid a full-size copy."""
    if image.mode == "La":
        image = image.convert("LA")
    if isinstance(image.info.get("transparency"), str):  # a PNG text chunk of that name
        image = image.copy()
        del image.info["transparency"]
    has_alpha = image.has_transparency_data
    mode = "RGBA" if has_alpha else "RGB"
    for rows in split_rows(image.height, image.width):
        is_whole = rows == slice(0, image.height)
        strip = image if is_whole else image.crop((0, rows.start, image.width, rows.stop))
        strip = strip if strip.mode == mode else strip.convert(mode)
        raw = strip.tobytes("raw", "RGBA" if has_alpha else "RGBX")
        colors = np.frombuffer(raw, np.uint32).reshape(-1, image.width)
        if has_alpha:
            np.multiply(colors, colors >= 1 << 24, out=pixels[rows])
        else:
            np.bitwise_or(colors, np.uint32(OPAQUE), out=pixels[rows])


def to_pillow_image(pixels: Colors) -> Image.Image:
    """Return an RGBA image without metadata that shares the memory of `pixels`."""
    return Image.fromarray(view_channels(np.ascontiguousarray(pixels)))


def resize_nearest(pixels: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Resize `pixels` to `size` (width, height) by nearest-neighbor sampling at pixel centers."""
    if size == pixels.shape[::-1]:
        return pixels
    rows, columns = (
        (2 * np.arange(count) + 1) * side // (2 * count)
        for count, side in zip(size[::-1], pixels.shape, strict=True)
    )
    return pixels[np.ix_(rows, columns)]


def convert_by_strips(pixels: Colors, convert: Callable[[Colors], Colors]) -> Colors:
    """Return `convert(pixels)`, computed by strips to keep temporaries small."""
    converted = np.empty_like(pixels)
    for rows in split_rows(*pixels.shape):
        converted[rows] = convert(pixels[rows])
    return converted


def composite_over(top: Colors, bottom: Colors) -> Colors:
    """Alpha-composite `top` over `bottom`, both (height, width)."""
    is_transparent = top == TRANSPARENT
    if (is_transparent | (top >= OPAQUE)).all():
        return np.where(is_transparent, bottom, top)
    return pack_image(Image.alpha_composite(to_pillow_image(bottom), to_pillow_image(top)))


def describe_merged_levels(original_count: int, scaled_count: int) -> str | None:
    """Return a note if scaling to 8 bits reduced the number of distinct levels, or else None."""
    if scaled_count >= original_count:
        return None
    return f"scaling to 8 bits merged its {original_count:,} levels into {scaled_count}"
