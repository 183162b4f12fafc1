"""3 x 3 box filters for the masking weights and the temporal weights."""

import numpy as np

from quantize.kernels.arrays import Floats, Floats2D, Floats3D
from quantize.kernels.runtime.kernel import Kernel, kernel_helper

ONE = np.float32(1)


@kernel_helper
def sum_columns(plane: Floats2D, y: int, sums: Floats) -> None:
    """Write the sums of rows `y` - 1 to `y` + 1 to `sums[1:]`, replicating the border."""
    above, row, below = plane[max(y - 1, 0)], plane[y], plane[min(y + 1, len(plane) - 1)]
    inner = sums[1:]
    for x in range(len(row)):
        inner[x] = above[x] + row[x] + below[x]
    sums[0], sums[len(row) + 1] = sums[1], sums[len(row)]


@kernel_helper
def get_block_mean(sums: Floats, x: int) -> np.float32:
    return np.float32((sums[x] + sums[np.uint64(x + 1)] + sums[np.uint64(x + 2)]) / np.float32(9))


@Kernel
def apply_box_blur(plane: Floats2D, sums: Floats, out: Floats2D) -> None:
    """Write the 3 x 3 means of `plane` (H, W) to `out`. `sums` (W + 2,) is scratch."""
    for y in range(len(plane)):
        sum_columns(plane, y, sums)
        row = out[y]
        for x in range(len(row)):
            row[x] = get_block_mean(sums, x)


@Kernel
def accumulate_static_weights(
    points: Floats3D,
    later: Floats3D,
    weight: float,
    half_change: float,
    sums: Floats,
    state: Floats3D,
) -> None:
    """Add the frame `later` (3, H, W), with `weight`, to the statistics of `points` in `state`.

    `state` is (6, H, W). Planes 0 to 2 are the weighted sums of the differences on each axis, and
    plane 3 is the sum of the weights. Plane 4 is the degree to which a pixel is static so far: 0.5
    where the 3 x 3 mean squared difference is `half_change`. Plane 5 and `sums` are scratch.
    """
    squares = state[5]
    for y in range(len(squares)):
        row = squares[y]
        for x in range(len(row)):
            p, q = later[0, y, x] - points[0, y, x], later[1, y, x] - points[1, y, x]
            r = later[2, y, x] - points[2, y, x]
            row[x] = (p * p + q * q + r * r) / np.float32(half_change)
    for y in range(len(squares)):
        sum_columns(squares, y, sums)
        frame_counts, static_fractions = state[3, y], state[4, y]
        for x in range(len(static_fractions)):
            difference = get_block_mean(sums, x)
            static_fractions[x] = min(static_fractions[x], ONE / (ONE + difference * difference))
            frame_counts[x] += static_fractions[x] * np.float32(weight)
        for axis in range(3):
            drift, current, future = state[axis, y], points[axis, y], later[axis, y]
            for x in range(len(static_fractions)):
                drift[x] += static_fractions[x] * np.float32(weight) * (future[x] - current[x])
