"""Per-color arithmetic: packing, error sums and counts."""

import numpy as np

from quantize.kernels.arrays import Bytes, Doubles, Ints, Longs, ReadOnlyBytes, Words
from quantize.kernels.runtime.kernel import Kernel, kernel_helper

SSE = 0  # index in `totals`
MAX_SQUARED_ERROR = 1  # index in `totals`
COUNTERS_PER_ENTRY = 4  # so that a run of one index does not serialize on a single counter


@Kernel
def pack_rgb(rgb: ReadOnlyBytes, rgba: Bytes) -> None:
    """Copy flat `rgb` (3N,) to `rgba` (4N,) with alpha 255."""
    for index in range(len(rgba) // 4):
        red, green, blue = rgb[3 * index], rgb[3 * index + 1], rgb[3 * index + 2]
        rgba[4 * index], rgba[4 * index + 1], rgba[4 * index + 2] = red, green, blue
        rgba[4 * index + 3] = 255


@kernel_helper
def compute_squared_error(color: np.int64, other: np.int64) -> float:
    """Return the mean of the squared RGB errors over black and over white."""
    alpha, other_alpha = color >> 24, other >> 24
    squares = np.int64(0)
    for channel in range(3):
        shift = 8 * channel
        over_black = (color >> shift & 255) * alpha - (other >> shift & 255) * other_alpha
        over_white = over_black - 255 * (alpha - other_alpha)
        squares += over_black * over_black + over_white * over_white
    return float(squares) / (2 * 255 * 255)


@Kernel
def accumulate_errors(colors: Words, quantized: Words, counts: Longs, totals: Doubles) -> None:
    """Update the SSE and maximum squared error in `totals` for `colors` against `quantized`.

    `counts` weights each pair; if it is empty, each weight is 1.
    """
    # Opaque pixels come first, in a loop of integers that vectorizes.
    opaque_sse, opaque_max, alpha_mask = np.int64(0), np.int32(0), np.uint32(255)
    for index in range(len(colors)):
        color, other = colors[index], quantized[index]
        red = np.int32(np.int32(color & 255) - np.int32(other & 255))
        green = np.int32(np.int32(color >> 8 & 255) - np.int32(other >> 8 & 255))
        blue = np.int32(np.int32(color >> 16 & 255) - np.int32(other >> 16 & 255))
        alpha = np.uint32((color & other) >> 24)
        squares = np.int32(red * red + green * green + blue * blue) if alpha == 255 else np.int32(0)
        opaque_sse += squares * (counts[index] if len(counts) else 1)
        opaque_max, alpha_mask = max(opaque_max, squares), np.uint32(alpha_mask & alpha)
    sse, max_error = float(opaque_sse), float(opaque_max)
    for index in range(len(colors) if alpha_mask != 255 else 0):
        if (colors[index] & quantized[index]) >> 24 != 255 and colors[index] != quantized[index]:
            error = compute_squared_error(np.int64(colors[index]), np.int64(quantized[index]))
            max_error = max(max_error, error)
            sse += error * (counts[index] if len(counts) else 1)
    totals[SSE] += sse
    totals[MAX_SQUARED_ERROR] = max(totals[MAX_SQUARED_ERROR], max_error)


@Kernel
def gather_colors(indices: Bytes, table: Words, colors: Words) -> None:
    """Write `table[indices]` to `colors`. NumPy would first widen `indices` to 64 bits."""
    for index in range(len(indices)):
        colors[index] = table[indices[index]]


@Kernel
def permute_indices(indices: Bytes, permutation: Bytes) -> None:
    """Replace each of `indices` with `permutation[index]`, in place."""
    for index in range(len(indices)):
        indices[index] = permutation[indices[index]]


@kernel_helper
def accumulate_counts(indices: Bytes, counts: Longs) -> None:
    """Count `indices` in `counts`, which has COUNTERS_PER_ENTRY partial counts for each entry."""
    unrolled_count = len(indices) // COUNTERS_PER_ENTRY * COUNTERS_PER_ENTRY
    for offset in range(0, unrolled_count, COUNTERS_PER_ENTRY):
        group = indices[offset], indices[offset + 1], indices[offset + 2], indices[offset + 3]
        for counter in range(COUNTERS_PER_ENTRY):
            counts[COUNTERS_PER_ENTRY * np.int64(group[counter]) + counter] += 1
    for offset in range(unrolled_count, len(indices)):
        counts[COUNTERS_PER_ENTRY * np.int64(indices[offset])] += 1


@Kernel
def count_entries(
    labels: Ints, colors: Words, counts: Longs, totals: Longs, dominant: Longs
) -> None:
    """Sum `counts` by label into `totals`, and find each label's most frequent color.

    `dominant` must be filled with -1, and receives indices into `colors`. Ties go to the lower
    color, so the result does not depend on the order of `colors`.
    """
    for index in range(len(labels)):
        label, count = labels[index], counts[index]
        totals[label] += count
        best = dominant[label]
        if best < 0 or (count, colors[best]) > (counts[best], colors[index]):
            dominant[label] = index
