"""Small proxies of large images and animations, on which palettes are ranked."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantize.color.grid import sample_frame_indices
from quantize.core.model import Colors, DecodedImage, Frame
from quantize.core.spool import count_elements

TILE_SHAPE = (64, 128)  # rows and columns: enough for the score's coarse scales, and for matches
TILES_PER_ROW = 6
MIN_PIXEL_FRACTION = 1 / 16
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
RUN_LENGTH = 4  # consecutive frames, so that the proxy of an animation has motion
SAMPLE_FRAME_COUNT = 5  # for a refit, or to classify the content
MAX_ANIMATION_PIXELS = 1 << 21  # limits the pixel count that `MIN_PIXEL_FRACTION` requires
FRAME_DURATION_MS = 100  # long enough for every format to display every frame


class ProxyImage(NamedTuple):
    """An image that represents a larger one, or that image itself."""

    image: DecodedImage
    frame_indices: Sequence[int] = ()  # in the animation; empty unless frames were sampled


def build_proxy(image: DecodedImage, min_pixels: int) -> ProxyImage:
    """Return a proxy of at least `min_pixels` pixels, or `image` if it is not much larger."""
    if image.is_animated:
        return _sample_runs(image, min_pixels)
    if count_elements(image.pixels) < 2 * min_pixels:
        return ProxyImage(image)
    return ProxyImage(DecodedImage([Frame(_build_mosaic(image.pixels, min_pixels))], image.profile))


def _sample_runs(image: DecodedImage, min_pixels: int) -> ProxyImage:
    """Sample runs of whole frames. A few tiles per frame would give an inaccurate score."""
    frames, area = image.pixels, image.pixels[0].size
    pixel_count = max(
        min_pixels, min(MIN_PIXEL_FRACTION * area * len(frames), MAX_ANIMATION_PIXELS)
    )
    run_count = math.ceil(pixel_count / (RUN_LENGTH * area))
    if 2 * run_count * RUN_LENGTH > len(frames):
        return ProxyImage(image)
    centers = sample_frame_indices(len(frames), run_count)
    indices = [center - RUN_LENGTH // 2 + step for center in centers for step in range(RUN_LENGTH)]
    sampled = [Frame(frames[index], FRAME_DURATION_MS) for index in indices]
    return ProxyImage(DecodedImage(sampled, image.profile, play_count=0), indices)


def _build_mosaic(frames: Sequence[Colors], min_pixels: int) -> Colors:
    """Return tiles of `frames`, spaced evenly in y and by the golden ratio in x."""
    pixel_count = max(min_pixels, MIN_PIXEL_FRACTION * count_elements(frames))
    height, width = np.min([TILE_SHAPE, *(frame.shape for frame in frames)], axis=0).tolist()
    tile_count = math.ceil(pixel_count / (height * width * TILES_PER_ROW)) * TILES_PER_ROW

    def get_tile(index: int) -> Colors:
        frame_index, y_fraction = divmod((index + 0.5) / tile_count * len(frames), 1)
        frame = frames[int(frame_index)]
        if len(frames) > 1:
            y_fraction = index * math.sqrt(2) % 1
        top = int(y_fraction * (frame.shape[0] - height + 1))
        left = int((index + 0.5) * GOLDEN_RATIO % 1 * (frame.shape[1] - width + 1))
        return frame[top : top + height, left : left + width]

    starts = range(0, tile_count, TILES_PER_ROW)
    return np.block([[*map(get_tile, range(start, start + TILES_PER_ROW))] for start in starts])
