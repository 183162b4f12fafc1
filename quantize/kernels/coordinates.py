"""Converts colors to points in a working space."""

from typing import NamedTuple

import numpy as np

from quantize.kernels.arrays import Floats, Floats2D, Words
from quantize.kernels.runtime.kernel import Kernel, kernel_helper

FLARE = 0  # index in `SpaceConversion.constants`
HALF_WHITE = 1  # index of the first of three coordinates
ALPHA_LENGTH = 4  # index
THIRD = np.float32(1 / 3)
INVERSE_ROOT_BITS = np.float32(0x54A2_1D2A)


class SpaceConversion(NamedTuple):
    """The float32 parameters that convert colors to a working space."""

    curve: Floats  # (256,) linear light; empty for plain RGB, which needs no matrices either
    to_cones: Floats2D  # (3, 3)
    to_axes: Floats2D  # (3, 3)
    constants: Floats  # (5,) the flare, half of white's coordinates, and the alpha axis's length


@kernel_helper
def compute_cube_root(value: np.float32) -> np.float32:
    """Return the cube root of `value`. Unlike the C library's, this function vectorizes.

    It applies Newton's method to x^(-1/3), which needs no division. A float's bits approximate its
    logarithm, so a third of them gives an initial estimate within 4%.
    """
    magnitude = np.float32(abs(value) + np.float32(1e-12))
    guess = np.int32(INVERSE_ROOT_BITS - np.float32(magnitude.view(np.int32)) * THIRD)
    inverse = guess.view(np.float32)
    for _ in range(3):
        inverse += inverse * THIRD * (np.float32(1) - magnitude * inverse * (inverse * inverse))
    return np.float32(value * inverse * inverse)


@kernel_helper
def apply_matrix(rows: Floats2D, count: int, matrix: Floats2D) -> None:
    """Multiply the first `count` columns of `rows[:3]` by `matrix` (3, 3), in place."""
    first, second, third = rows[0], rows[1], rows[2]
    a, b, c = matrix[0, 0], matrix[0, 1], matrix[0, 2]
    d, e, f = matrix[1, 0], matrix[1, 1], matrix[1, 2]
    g, h, i = matrix[2, 0], matrix[2, 1], matrix[2, 2]
    for index in range(count):
        x, y, z = first[index], second[index], third[index]
        first[index] = a * x + b * y + c * z
        second[index] = d * x + e * y + f * z
        third[index] = g * x + h * y + i * z


@kernel_helper
def convert_colors(
    colors: Words, has_levels: bool, conversion: SpaceConversion, points: Floats2D
) -> None:
    """Fill the first columns of `points` (3 or 4, N) with the coordinates of `colors`.

    With `has_levels`, the first three rows already hold each color's unrounded levels.
    """
    curve, to_cones, to_axes, constants = conversion
    count = len(colors)
    for axis in range(0 if has_levels else 3):
        row, shift = points[axis], np.uint32(8 * axis)
        for index in range(count):
            row[index] = np.int32(colors[index] >> shift & 255)
    if len(curve):
        for axis in range(3):
            row = points[axis]
            for index in range(count):
                level = np.uint64(np.int32(row[index]))
                upper = min(level + np.uint64(1), np.uint64(255)) if has_levels else level
                fraction = row[index] - np.float32(level)
                row[index] = curve[level] + fraction * (curve[upper] - curve[level])
        apply_matrix(points, count, to_cones)
        flare = constants[FLARE]
        black = compute_cube_root(flare)
        for axis in range(3):
            row = points[axis]
            for index in range(count):
                row[index] = compute_cube_root(row[index] + flare) - black
        apply_matrix(points, count, to_axes)
    if len(points) == 4:
        transparency = points[3]
        for index in range(count):
            inverse_alpha = np.int32(255 - (colors[index] >> 24))
            transparency[index] = np.float32(inverse_alpha) / np.float32(255)
        for axis in range(3):
            row, gray = points[axis], constants[HALF_WHITE + axis]
            for index in range(count):
                row[index] += (gray - row[index]) * transparency[index]
        length = constants[ALPHA_LENGTH]
        for index in range(count):
            transparency[index] *= length


@Kernel
def compute_points(
    colors: Words, has_levels: int, conversion: SpaceConversion, points: Floats2D
) -> None:
    """Call `convert_colors` from Python."""
    convert_colors(colors, has_levels != 0, conversion, points)
