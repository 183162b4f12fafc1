"""Smooth-area error: the error in the worst skies, skin and blurred backgrounds of an image."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
WINDOW_SIDE = 5  # pixels
MAX_DETAIL = 1.5  # for a smooth pixel: the RMS difference between luma and its local mean
TILE_SIDE = 32  # pixels
MIN_SMOOTH_FRACTION = 0.25  # of a tile's pixels
WORST_FRACTION = 0.1  # of the smooth tiles


def measure_smooth_error(original, result):
    """Return the mean RMS error of the worst smooth tiles, or NaN if no tile is smooth.

    `original` and `result` are (height, width, 3) RGB.
    """
    luma = original @ np.array(LUMA_WEIGHTS)
    is_smooth = _compute_local_means((luma - _compute_local_means(luma)) ** 2) < MAX_DETAIL**2
    errors = ((original.astype(float) - result) ** 2).sum(axis=2)
    counts, sums = _sum_tiles(is_smooth), _sum_tiles(errors * is_smooth)
    is_counted = counts >= MIN_SMOOTH_FRACTION * TILE_SIDE**2
    ranked = np.sort(np.sqrt(sums[is_counted] / counts[is_counted]))
    return ranked[-max(round(WORST_FRACTION * len(ranked)), 1) :].mean() if len(ranked) else np.nan


def _compute_local_means(plane):
    padded = np.pad(plane, WINDOW_SIDE // 2, "edge")
    for axis in (0, 1):
        padded = sliding_window_view(padded, WINDOW_SIDE, axis).mean(axis=2)
    return padded


def _sum_tiles(plane):
    row_count, column_count = (side // TILE_SIDE for side in plane.shape)
    tiles = plane[: row_count * TILE_SIDE, : column_count * TILE_SIDE]
    return tiles.reshape(row_count, TILE_SIDE, column_count, TILE_SIDE).sum(axis=(1, 3))
