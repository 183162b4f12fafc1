"""Crops and resizes frames, preserving the hard edges of upscaled pixel art."""

import math
from collections.abc import Sequence

import numpy as np
lazy from PIL import Image

from quantize.color.pixels import pack_image, resize_nearest, to_pillow_image
from quantize.core.model import Colors, FloatArray, pack_channels, view_channels
from quantize.core.parallel import split_rows
from quantize.core.rgba import OPAQUE
from quantize.core.settings import Crop, SizeLimit

MIN_ALPHA = 0.5  # the minimum that does not round to 0


def crop_pixels(pixels: Colors, crop: Crop) -> Colors:
    """Return a copy of the part of `pixels` in `crop`, or `pixels` itself if that is all of it."""
    cropped = pixels[crop.locate(*pixels.shape[::-1])]
    return pixels if cropped.shape == pixels.shape else cropped.copy()


def detect_upscale_factor(frames: Sequence[Colors]) -> int:
    """Return the side of the largest uniform squares that tile all `frames`; 1 for a photo."""
    factor = math.gcd(*(side for frame in frames for side in frame.shape))
    for frame in frames:
        for rows in split_rows(*frame.shape):
            if factor == 1:
                return 1
            strip = frame[rows.start : rows.stop + 1]
            column_edges = np.flatnonzero((strip[:, 1:] != strip[:, :-1]).any(axis=0)) + 1
            row_edges = np.flatnonzero((strip[1:] != strip[:-1]).any(axis=1)) + 1 + rows.start
            factor = math.gcd(factor, *column_edges.tolist(), *row_edges.tolist())
    return factor


def downscale_to_limit(pixels: Colors, limit: SizeLimit, factor: int) -> Colors:
    """Call `downscale_pixels` with the largest size that `limit` allows."""
    return downscale_pixels(pixels, limit.fit(*pixels.shape[::-1]), factor)


def downscale_pixels(pixels: Colors, size: tuple[int, int], factor: int) -> Colors:
    """Resize `pixels`, which are upscaled by `factor`, to `size` (width, height).

    Nearest-neighbor sampling is used if it keeps every original pixel, and otherwise Lanczos.
    """
    width, height = size
    keeps_every_pixel = height * factor >= pixels.shape[0] and width * factor >= pixels.shape[1]
    return resize_nearest(pixels, size) if keeps_every_pixel else resize_pixels(pixels, size)


def resize_pixels(pixels: Colors, size: tuple[int, int]) -> Colors:
    """Resize `pixels` to `size` (width, height) with Lanczos, premultiplying to avoid fringes."""
    if size == pixels.shape[::-1]:
        return pixels
    if pixels.min() >= OPAQUE:
        return pack_image(to_pillow_image(pixels).resize(size, Image.Resampling.LANCZOS))

    def resize_plane(plane: FloatArray, width: int, height: int) -> FloatArray:
        return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.LANCZOS))

    def resize_channel(channel: int) -> FloatArray:
        """Resize a premultiplied channel in float32, since uint8 turns low-alpha pixels black."""
        narrowed = np.empty((len(pixels), size[0]), np.float32)
        for rows in split_rows(*pixels.shape):
            rgba = view_channels(pixels[rows])
            plane = rgba[..., 3].astype(np.float32) * (rgba[..., channel] if channel < 3 else 1)
            narrowed[rows] = resize_plane(plane, size[0], len(plane))
        return resize_plane(narrowed, *size)

    alpha, levels = resize_channel(3), np.empty((size[1], size[0], 4), np.uint8)
    for channel in range(4):
        plane = resize_channel(channel) / np.maximum(alpha, MIN_ALPHA) if channel < 3 else alpha
        levels[..., channel] = np.rint(plane).clip(0, 255)
    return pack_channels(levels)
