"""Reverses PNG's row filters, which predict each byte from its neighbors."""

import numpy as np

from quantize.kernels.arrays import Bytes2D, ReadOnlyBytes
from quantize.kernels.runtime.kernel import Kernel, kernel_helper

# PNG filter types.
NONE = 0
SUB = 1
UP = 2
AVERAGE = 3
PAETH = 4


@kernel_helper
def predict_paeth(left: np.int64, up: np.int64, up_left: np.int64) -> np.int64:
    """Return the Paeth predictor: the argument that is closest to `left + up - up_left`."""
    low, high, pivot = min(left, up), max(left, up), 3 * up_left - left - up
    is_high, is_low = np.int64(pivot <= low), np.int64(pivot >= high)
    # Bit masks, since conditions would compile to unpredictable branches.
    low_or_up_left = up_left ^ (up_left ^ low) & -is_low
    return low_or_up_left ^ (low_or_up_left ^ high) & -is_high


@Kernel
def unfilter_rows(filtered: ReadOnlyBytes, pixel_bytes: int, lines: Bytes2D) -> int:
    """Unfilter into `lines[1:]`, given the previous row in `lines[0]`; 0 if a filter is invalid.

    `lines` is (1 + row_count, stride). Each row of `filtered` is a filter type and `stride` bytes.
    `pixel_bytes` is the distance to the left neighbor. Return 1 on success.
    """
    stride, step = np.uint64(lines.shape[1]), np.uint64(pixel_bytes)
    for row in range(1, len(lines)):
        start = (row - 1) * (lines.shape[1] + 1)
        filter_type, source = filtered[start], filtered[start + 1 :]
        line, above = lines[row], lines[row - 1]
        if filter_type > PAETH:
            return 0
        # The left neighbor is 0 for the first pixel, and is unused by NONE and UP.
        for i in range(stride if filter_type in (NONE, UP) else step):
            up = np.int64(above[i]) if filter_type >= UP else np.int64(0)
            line[i] = np.int64(source[i]) + (up >> 1 if filter_type == AVERAGE else up)
        if filter_type == SUB:
            for i in range(step, stride):
                line[i] = source[i] + line[i - step]
        elif filter_type == AVERAGE:
            for i in range(step, stride):
                line[i] = source[i] + (line[i - step] + above[i] >> 1)
        elif filter_type == PAETH:
            for i in range(step, stride):
                left, up_left = np.int64(line[i - step]), np.int64(above[i - step])
                line[i] = np.int64(source[i]) + predict_paeth(left, np.int64(above[i]), up_left)
    return 1
