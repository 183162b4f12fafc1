"""Finds the colors of smooth and flat areas, in which a palette's error is most visible."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from quantize.color.grid import sample_frame_indices
from quantize.color.histogram import ColorTable, Histogram, count_colors
from quantize.color.masking import compute_detail
from quantize.color.spaces import WorkingSpace
from quantize.core.model import Colors, FloatArray, pack_channels, view_channels
from quantize.core.rgba import TRANSPARENT

# A pixel weighs (1 + detail / DETAIL_OFFSET) ** -0.75, tuned for smooth-area error per byte.
DETAIL_OFFSET = 0.5
MIN_WEIGHT = 0.06  # so that the colors of text and edges keep entries of their own hue
CELL_BITS = 5  # per channel; the colors of one cell share the mean weight of their pixels
PRIOR_WEIGHT = 0.1  # for a cell without a sampled pixel
MAX_SAMPLE_PIXELS = 1 << 20
MAX_SAMPLE_FRAMES = 8
STRIP_SHAPE = (32, 1 << 13)  # the rows, and at most the columns, of one part of the sample

BLOCK_SIDE = 4  # pixels
MIN_FLAT_BLOCKS = 4  # aligned blocks of one color, for that color to cover a flat area
MAX_FLAT_CANDIDATES = 1024  # those with the most blocks
# One band of a gradient is not flat: more than MAX_SIMILAR_COLORS others are within SIMILAR_LEVELS
# on each channel, and have at least SIMILAR_FRACTION of its pixel count.
MAX_SIMILAR_COLORS = 2
SIMILAR_LEVELS = 2
SIMILAR_FRACTION = 0.25


def compute_smoothness_weights(
    colors: Colors, frames: Sequence[Colors], space: WorkingSpace
) -> FloatArray:
    """Return an (N,) weight of up to 1 for `colors`, which is high if they lie in smooth areas."""
    cells, weights = [], []
    for strip in _sample_strips(frames):
        points = space.to_coordinates(strip.ravel(), 4)
        detail = compute_detail(points[space.lightness_axis].reshape(strip.shape))
        root = np.sqrt(DETAIL_OFFSET / (DETAIL_OFFSET + detail.ravel()))
        weights.append(np.maximum(root * np.sqrt(root), MIN_WEIGHT))
        cells.append(_locate_cells(strip.ravel()))
    sampled, cell_count = np.concatenate(cells), 1 << 3 * CELL_BITS
    sums = np.bincount(sampled, np.concatenate(weights), cell_count) + PRIOR_WEIGHT
    return (sums / (np.bincount(sampled, minlength=cell_count) + 1))[_locate_cells(colors)]


def _sample_strips(frames: Sequence[Colors]) -> Iterator[Colors]:
    """Yield evenly spaced strips of `frames` with about MAX_SAMPLE_PIXELS pixels in total."""
    (row_count, column_count), frame_count = STRIP_SHAPE, min(len(frames), MAX_SAMPLE_FRAMES)
    for frame in _sample_frames(frames):
        step = math.ceil(frame_count * frame.size / MAX_SAMPLE_PIXELS)
        if step == 1:
            yield frame
            continue
        corners = product(range(0, frame.shape[1], column_count), range(0, len(frame), row_count))
        for left, top in [*corners][::step]:
            yield frame[top : top + row_count, left : left + column_count]


def _sample_frames(frames: Sequence[Colors]) -> Iterator[Colors]:
    return (frames[index] for index in sample_frame_indices(len(frames), MAX_SAMPLE_FRAMES))


def _locate_cells(colors: Colors) -> NDArray[np.integer]:
    levels, mask = colors >> 8 - CELL_BITS, (1 << CELL_BITS) - 1
    red, green, blue = levels & mask, levels >> 8 & mask, levels >> 16 & mask
    return red | green << CELL_BITS | blue << 2 * CELL_BITS


def find_flat_colors(frames: Sequence[Colors], histogram: Histogram) -> Colors:
    """Return the visible colors that fill flat areas of `frames`, largest area first.

    `histogram` holds the exact colors of `frames`, or a sample of them.
    """
    blocks = [
        colors[:, None]
        for colors in map(_find_uniform_blocks, _sample_frames(frames))
        if len(colors)
    ]
    if not blocks:
        return np.empty(0, np.uint32)
    solid = count_colors(blocks)
    order = (-solid.weights).argsort(kind="stable")[:MAX_FLAT_CANDIDATES]
    colors = solid.colors[order[solid.weights[order] >= MIN_FLAT_BLOCKS]]
    offsets = [*product(range(-SIMILAR_LEVELS, SIMILAR_LEVELS + 1), repeat=4)]
    levels = view_channels(colors)[:, None] + np.array(offsets, np.int16)
    table = ColorTable.from_labels(
        histogram.colors, histogram.weights.clip(max=2**31 - 1).astype(np.int32)
    )
    counts = table.look_up(pack_channels(levels)) * ((levels >= 0) & (levels <= 255)).all(axis=2)
    is_similar = counts >= SIMILAR_FRACTION * table.look_up(colors)[:, None]
    return colors[is_similar.sum(axis=1) <= 1 + MAX_SIMILAR_COLORS]


def _find_uniform_blocks(frame: Colors) -> Colors:
    """Return the color of each aligned block of `frame` that has one visible color."""
    height, width = (side // BLOCK_SIDE * BLOCK_SIDE for side in frame.shape)
    corners = frame[:height:BLOCK_SIDE, :width:BLOCK_SIDE]
    is_uniform = corners != TRANSPARENT
    for row, column in product(range(BLOCK_SIDE), repeat=2):
        is_uniform &= frame[row:height:BLOCK_SIDE, column:width:BLOCK_SIDE] == corners
    return corners[is_uniform]
