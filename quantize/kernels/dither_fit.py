"""Least squares for the entries of a dithered image, on the mean light of small blocks."""

from typing import NamedTuple

import numpy as np

from quantize.kernels.arrays import Doubles2D, Doubles3D, Floats, Floats2D, Floats3D, Ints2D
from quantize.kernels.dither import compute_sensitivities
from quantize.kernels.runtime.kernel import Kernel

ENTRY_SWEEPS = 16  # of coordinate descent over all entries
CHANNEL_SWEEPS = 12  # over the three channels of one entry


class NormalEquations(NamedTuple):
    """For each axis of linear light, `gram @ entry_offsets = residuals`."""

    gram: Doubles3D  # (3, K, K)
    residuals: Doubles2D  # (3, K)


@Kernel
def accumulate_block_errors(
    means: Floats3D,
    indices: Ints2D,
    entries: Floats2D,
    side: int,
    weights: Floats,
    sensitivity: Floats,
    equations: NormalEquations,
    scratch: Ints2D,
) -> float:
    """Add the error of each block's mean to `equations`, and return the weighted squared error.

    `means` (rows, columns, axes) holds the original's mean light in blocks of `side` by `side`
    pixels, and `entries[indices]` is the dithered image. `weights` (3,) is by axis. `sensitivity`
    is for `compute_sensitivities`. The first row of `scratch` (2, K) must be zero, and is left
    zero.
    """
    counts, used_entries = scratch[0], scratch[1]
    pixel_weight, half, cost = np.float32(1 / (side * side)), np.float32(0.5), 0.0
    for row in range(means.shape[0]):
        for column in range(means.shape[1]):
            used_count = 0
            p = q = r = np.float32(0)  # the dithered mean, and later its error
            for y in range(row * side, (row + 1) * side):
                for x in range(column * side, (column + 1) * side):
                    entry = indices[y, x]
                    if not counts[entry]:
                        used_entries[used_count] = entry
                        used_count += 1
                    counts[entry] += 1
                    p, q, r = p + entries[entry, 0], q + entries[entry, 1], r + entries[entry, 2]
            p, q, r = p * pixel_weight, q * pixel_weight, r * pixel_weight
            u, v, w = means[row, column, 0], means[row, column, 1], means[row, column, 2]
            # The slope at the midpoint of the two means approximates their visible difference.
            a, b, c = compute_sensitivities(half * (p + u), half * (r + w), sensitivity)
            a, b, c = a * a * weights[0], b * b * weights[1], c * c * weights[2]
            p, q, r = u - p, v - q, w - r
            cost += a * p * p + b * q * q + c * r * r
            for index in range(used_count):
                entry = used_entries[index]
                fraction = np.float32(counts[entry]) * pixel_weight
                equations.residuals[0, entry] += fraction * a * p
                equations.residuals[1, entry] += fraction * b * q
                equations.residuals[2, entry] += fraction * c * r
                for other_index in range(used_count):
                    other = used_entries[other_index]
                    product = fraction * np.float32(counts[other]) * pixel_weight
                    equations.gram[0, entry, other] += product * a
                    equations.gram[1, entry, other] += product * b
                    equations.gram[2, entry, other] += product * c
            for index in range(used_count):
                counts[used_entries[index]] = 0
    return cost


@Kernel
def solve_in_gamut(
    equations: NormalEquations, rgb_to_axes: Floats2D, fixed_count: int, linear_rgb: Doubles2D
) -> None:
    """Solve `equations` by coordinate descent on `linear_rgb` (K, 3), clamped from 0 to 1.

    The first `fixed_count` entries do not move. `equations.residuals` is updated in place.
    """
    gram, residuals = equations
    for _ in range(ENTRY_SWEEPS):
        for entry in range(fixed_count, len(linear_rgb)):
            a, b, c = gram[0, entry, entry], gram[1, entry, entry], gram[2, entry, entry]
            if a == 0:
                continue
            p = q = r = 0.0  # the entry's offset along each axis
            for step in range(3 * CHANNEL_SWEEPS):
                channel = step % 3
                u, v, w = rgb_to_axes[0, channel], rgb_to_axes[1, channel], rgb_to_axes[2, channel]
                descent = u * (residuals[0, entry] - a * p) + v * (residuals[1, entry] - b * q)
                descent += w * (residuals[2, entry] - c * r)
                old = linear_rgb[entry, channel]
                new = min(max(old + descent / (a * u * u + b * v * v + c * w * w), 0.0), 1.0)
                linear_rgb[entry, channel], change = new, new - old
                p, q, r = p + u * change, q + v * change, r + w * change
            for other in range(len(linear_rgb)):
                residuals[0, other] -= gram[0, entry, other] * p
                residuals[1, other] -= gram[1, entry, other] * q
                residuals[2, other] -= gram[2, entry, other] * r
