"""Aggregates neighboring points into weighted cells, which reduces millions to thousands."""

import numpy as np

from quantize.kernels.arrays import Doubles, Floats, Floats2D, Ints, Words
from quantize.kernels.runtime.kernel import Kernel
from quantize.kernels.simd import find_highest_bit

# The squared size of a box whose codes first differ at each bit: four bits double its side.
SQUARED_SIZES = 2 ** (np.arange(32) / 2)
THRESHOLD_STEP = 0.6  # makes about a third more cells in each pass


@Kernel
def split_cells(
    morton_codes: Words,
    prefix_weights: Doubles,
    target_count: int,
    end_offsets: Ints,
    scratch: Ints,
) -> int:
    """Split sorted `morton_codes` into about `target_count` boxes, and return the box count.

    A box is halved while its weight times its squared size, a proxy for its aggregation error,
    exceeds a threshold. The threshold decreases until there are enough boxes, so dense regions get
    small cells. `end_offsets` receives the end of each box. It and `scratch` need `2 *
    target_count` entries.
    """
    end_offsets[0] = len(morton_codes)
    cell_count = 1
    threshold = np.inf
    while cell_count < target_count:
        new_count = start = 0
        max_error = 0.0
        for cell in range(cell_count):
            end = end_offsets[cell]
            bit = find_highest_bit(np.int64(morton_codes[start] ^ morton_codes[end - 1]))
            if bit >= 0:
                error = (prefix_weights[end] - prefix_weights[start]) * SQUARED_SIZES[bit]
                if error >= threshold:
                    boundary = np.int64(morton_codes[end - 1]) >> bit << bit
                    span = end - start
                    while span > 1:
                        half = span >> 1
                        start += half if morton_codes[start + half] < boundary else 0
                        span -= half
                    scratch[new_count] = start + 1
                    new_count += 1
                max_error = max(max_error, error)
            scratch[new_count] = start = end
            new_count += 1
        if max_error == 0:
            break
        cell_count = new_count
        for cell in range(cell_count):
            end_offsets[cell] = scratch[cell]
        threshold = min(threshold, max_error) * THRESHOLD_STEP
    return cell_count


@Kernel
def compute_cell_means(
    coordinates: Floats2D,
    weights: Floats,
    end_offsets: Ints,
    means: Floats2D,
    cell_weights: Floats,
    variances: Floats,
) -> float:
    """Fill `means` (D, cells), `cell_weights` and `variances`; return the SSE about `means`."""
    has_alpha = coordinates.shape[0] == 4
    sse = 0.0
    point = np.uint64(0)
    for cell in range(len(end_offsets)):
        total = x_sum = y_sum = z_sum = a_sum = squares = 0.0
        while point < np.uint64(end_offsets[cell]):
            weight = np.float64(weights[point])
            x, y, z = coordinates[0, point], coordinates[1, point], coordinates[2, point]
            a = coordinates[3, point] if has_alpha else np.float32(0)
            total += weight
            x_sum += weight * x
            y_sum += weight * y
            z_sum += weight * z
            a_sum += weight * a
            squares += weight * x * x + weight * y * y + weight * z * z + weight * a * a
            point += np.uint64(1)
        squares -= (x_sum * x_sum + y_sum * y_sum + z_sum * z_sum + a_sum * a_sum) / total
        sse += squares
        cell_weights[cell], variances[cell] = total, max(squares, 0.0) / total
        means[0, cell], means[1, cell], means[2, cell] = x_sum / total, y_sum / total, z_sum / total
        if has_alpha:
            means[3, cell] = a_sum / total
    return max(sse, 0.0)
