"""Weights and flat colors that bias a fit from least squared error toward visible features."""

import numpy as np

from quantize.color.histogram import Histogram
from quantize.core.model import Colors, FloatArray, Labels
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.measure.usage import count_entry_usage

WEIGHT_SCALE = 64  # keeps the weights of rare colors distinct after rounding to integers
MIN_FLAT_FRACTION = 0.3  # of an entry's pixels, for one color to count as flat
MIN_FLAT_PIXELS = 200


def reweight_histogram(
    histogram: Histogram, exponent: float, factors: FloatArray | float
) -> Histogram:
    """Return `histogram` with its opaque weights raised to `exponent`, and all times `factors`.

    Translucent colors keep their weights, because a soft shadow has few colors and shows banding.
    """
    weights = np.where(histogram.colors >= OPAQUE, histogram.weights**exponent, histogram.weights)
    return histogram._replace(weights=np.ceil(WEIGHT_SCALE * factors * weights).astype(np.int64))


def build_entry_histogram(histogram: Histogram, palette: Colors, labels: Labels) -> Histogram:
    """Return a histogram of `palette`, weighted by the square root of each entry's pixel count."""
    pixel_counts, order = count_entry_usage(histogram, labels, len(palette))[0], palette.argsort()
    return Histogram(palette[order], palette[order], np.sqrt(pixel_counts[order] + 1))


def find_entry_flat_colors(histogram: Histogram, palette: Colors, labels: Labels) -> Colors:
    """Return the (K,) flat color of each entry, or TRANSPARENT for an entry without one.

    A flat color dominates the entry's pixels, and is opaque if and only if the entry is.
    """
    pixel_counts, most_frequent = count_entry_usage(histogram, labels, len(palette))
    colors, weights = histogram.colors[most_frequent], histogram.weights[most_frequent]
    is_flat = weights >= np.maximum(MIN_FLAT_FRACTION * pixel_counts, MIN_FLAT_PIXELS)
    is_flat &= (colors >= OPAQUE) == (palette >= OPAQUE)
    return np.where(is_flat, colors, np.uint32(TRANSPARENT))
