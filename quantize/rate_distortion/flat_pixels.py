"""The parsers' color scales, and the flat pixels that they leave at their nearest entry."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from quantize.color.grid import sample_frame_indices
from quantize.core.model import Colors, FloatArray, Indices, find_bounding_box
from quantize.rate_distortion.proxy import SAMPLE_FRAME_COUNT

OPPONENT_SCALES = np.array([1, 0.9, 0.9, 1], np.float32)  # chroma noise is less visible
SCREEN_CONTENT_FRACTION = 0.2  # the minimum fraction of flat pixels in screen content
FLAT_RADIUS = 3  # pixels
FLAT_TOLERANCE = 1.5  # color distance; dithering a smaller error in a flat area draws streaks


def is_natural(frames: Sequence[Colors]) -> bool:
    """Return whether `frames` are a photograph or natural video, in which few pixels are flat.

    Letterboxing and occasional black frames are ignored.
    """
    sampled = (frames[index] for index in sample_frame_indices(len(frames), SAMPLE_FRAME_COUNT))
    flat_fractions = [
        is_flat(frame[find_bounding_box(frame != frame[0, 0])]).mean() for frame in sampled
    ]
    return bool(np.median(flat_fractions) < SCREEN_CONTENT_FRACTION)


def is_flat(pixels: Colors) -> NDArray[np.bool_]:
    """Return the (H, W) mask of pixels equal to all others within `FLAT_RADIUS` in their row."""
    mask = np.ones(pixels.shape, bool)
    for offset in range(1, FLAT_RADIUS + 1):
        is_equal = pixels[:, offset:] == pixels[:, :-offset]
        mask[:, offset:] &= is_equal
        mask[:, :-offset] &= is_equal
    return mask


def is_flat_match(
    pixels: Colors, points: FloatArray, centers: FloatArray, labels: Indices
) -> NDArray[np.bool_]:
    """Return the mask of flat pixels whose `points` (D, H, W) are near `centers[labels]`."""
    axes = zip(points, centers.T, strict=False)
    errors = sum((axis - center.take(labels)) ** 2 for axis, center in axes)
    return is_flat(pixels) & (errors <= FLAT_TOLERANCE**2)
