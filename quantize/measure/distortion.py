"""Distortion: squared RGB error, averaged over a black and a white background."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from quantize.color.histogram import Histogram
from quantize.color.pixels import look_up_colors
from quantize.core.model import Colors, FramePair, Indices, Labels, find_bounding_box
from quantize.core.parallel import split_rows
from quantize.core.results import Distortion
from quantize.kernels.pixels import MAX_SQUARED_ERROR, SSE, accumulate_errors

UNIT_WEIGHTS = np.empty(0, np.int64)  # to `accumulate_errors`, a weight of 1 for each color


def _build_distortion(totals: NDArray[np.float64], pixel_count: int) -> Distortion:
    sse, max_error = float(totals[SSE]), math.sqrt(totals[MAX_SQUARED_ERROR])
    return Distortion(int(sse) if sse.is_integer() else sse, pixel_count, max_error)


def measure_pairs(pairs: Iterable[FramePair]) -> Distortion:
    """Return the distortion over `pairs` of a reference and an output frame of the same shape."""
    totals, pixel_count = np.zeros(2), 0
    for reference, output in pairs:
        accumulate_errors(reference.reshape(-1), output.reshape(-1), UNIT_WEIGHTS, totals)
        pixel_count += reference.size
    return _build_distortion(totals, pixel_count)


def measure_indices(
    frames: Sequence[Colors], palette: Colors, indices: Sequence[Indices]
) -> Distortion:
    """Return the distortion between `frames` and their `indices` into `palette`."""
    return measure_pairs(
        (pixels[rows], look_up_colors(palette, frame_indices[rows]))
        for pixels, frame_indices in zip(frames, indices, strict=True)
        for rows in split_rows(*pixels.shape)
    )


def measure_labels(histogram: Histogram, palette: Colors, labels: Labels) -> Distortion:
    """Return the distortion of mapping the colors of `histogram` to `palette` by `labels` (N,)."""
    totals = np.zeros(2)
    accumulate_errors(histogram.colors, palette.take(labels), histogram.weights, totals)
    return _build_distortion(totals, int(histogram.weights.sum()))


def count_foreground_pixels(frames: Sequence[Colors]) -> int:
    """Return the pixel count of `frames` without any uniform or transparent margin."""
    boxes = ((frame, find_bounding_box(frame != frame[0, 0])) for frame in frames)
    return sum(frame[box].size for frame, box in boxes)
