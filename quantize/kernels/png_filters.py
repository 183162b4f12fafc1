"""Applies PNG's row filters. `scanlines` reverses them."""

import numpy as np

from quantize.kernels.arrays import Bytes, Bytes2D, Ints
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.scanlines import AVERAGE, NONE, PAETH, SUB, UP, predict_paeth

# Adaptive rules, which choose a filter for each row. Their values follow the filter types.
MIN_ABSOLUTE_SUM = 5  # the minimum sum of absolute residuals
MIN_DISTINCT_PAIRS = 6  # the minimum number of distinct byte pairs
BYTE_PAIR_COUNT = 1 << 16


@kernel_helper
def filter_row(filter_type: int, line: Bytes, above: Bytes, pixel_bytes: int, out: Bytes) -> None:
    """Write the residuals of `line` under the filter `filter_type` to `out`."""
    stride, step = np.uint64(len(line)), np.uint64(pixel_bytes)
    # The first pixel has zeros to its left, and NONE and UP do not read the left pixel.
    for index in range(stride if filter_type in (NONE, UP) else step):
        up = np.int64(above[index]) if filter_type >= UP else np.int64(0)
        out[index] = np.int64(line[index]) - (up >> 1 if filter_type == AVERAGE else up)
    if filter_type == SUB:
        for index in range(step, stride):
            out[index] = line[index] - line[index - step]
    elif filter_type == AVERAGE:
        for index in range(step, stride):
            out[index] = line[index] - (line[index - step] + above[index] >> 1)
    elif filter_type == PAETH:
        for index in range(step, stride):
            left, upper_left = np.int64(line[index - step]), np.int64(above[index - step])
            out[index] = np.int64(line[index]) - predict_paeth(
                left, np.int64(above[index]), upper_left
            )


@kernel_helper
def compute_row_cost(rule: int, residuals: Bytes, last_seen: Ints, generation: int) -> np.int64:
    """Return the cost of `residuals` under the adaptive `rule`.

    Small residuals favor Huffman coding; few distinct byte pairs also favor matches.
    `last_seen` (BYTE_PAIRS,) holds the last `generation` of each pair, so it is never reset.
    """
    cost = np.int64(0)
    if rule == MIN_ABSOLUTE_SUM:
        for index in range(len(residuals)):
            cost += abs(np.int64(np.int8(residuals[index])))
        return cost
    for index in range(len(residuals) - 1):
        pair = np.uint16(np.int64(residuals[index]) << 8 | residuals[index + 1])
        cost += last_seen[pair] != generation
        last_seen[pair] = generation
    return cost


@Kernel
def filter_rows(lines: Bytes2D, pixel_bytes: int, rule: int, last_seen: Ints) -> None:
    """Filter `lines` (height + 2, 1 + stride) in place by `rule`: a filter type or adaptive rule.

    Each row starts with its filter type byte. The first row is zeros, as the row above the image,
    and the last is scratch space. `last_seen` (BYTE_PAIRS,) is zero-initialized scratch space.
    """
    residuals = lines[len(lines) - 1][1:]
    for row in range(len(lines) - 2, 0, -1):  # upward, so that the row above is still unfiltered
        line, above = lines[row][1:], lines[row - 1][1:]
        best_type, min_cost = rule, np.int64(1 << 62)
        for filter_type in range(PAETH + 1 if rule > PAETH else 0):
            filter_row(filter_type, line, above, pixel_bytes, residuals)
            cost = compute_row_cost(rule, residuals, last_seen, 5 * row + filter_type)
            if cost < min_cost:
                best_type, min_cost = filter_type, cost
        filter_row(best_type, line, above, pixel_bytes, residuals)
        lines[row, 0] = best_type
        for index in range(len(line)):
            line[index] = residuals[index]
