"""A hash table from colors to integers, for counting pixels and looking up labels.

The table is a (2^n, 2) array with linear probing. Indices are unsigned, which avoids Numba's check
for negative indices.
"""

import numpy as np

from quantize.kernels.arrays import Ints, Longs, Words, Words2D
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import find_highest_bit

VALUE = 0  # table column
COLOR = 1  # table column
FREE = 1  # the COLOR of an empty row; no pixel has it, because transparent pixels are 0
DONE = 0  # index in `progress`: colors processed
USED = 1  # index in `progress`: rows in use


@kernel_helper
def hash_color(table: Words2D, color: np.uint32) -> np.uint64:
    """Return the first row to probe. Fibonacci hashing spreads similar colors evenly."""
    shift = np.uint64(64 - find_highest_bit(len(table)))
    return np.uint64(color) * np.uint64(0x9E3779B97F4A7C15) >> shift


@kernel_helper
def probe_next_row(table: Words2D, row: np.uint64) -> np.uint64:
    return (row + np.uint64(1)) & np.uint64(len(table) - 1)


@Kernel
def add_colors(
    table: Words2D, used_rows: Words, colors: Words, increments: Words, progress: Longs
) -> None:
    """Add each color's increment (1 if `increments` is empty), and list new rows in `used_rows`.

    Resume from `progress` (2,) and update it. Return early if `used_rows` is full.
    """
    for index in range(np.uint64(progress[DONE]), np.uint64(len(colors))):
        color = colors[index]
        row = hash_color(table, color)
        while table[row, COLOR] != color:
            if table[row, COLOR] == FREE:
                if progress[USED] == len(used_rows):
                    progress[DONE] = index
                    return
                table[row, COLOR] = color
                used_rows[progress[USED]] = row
                progress[USED] += 1
                break
            row = probe_next_row(table, row)
        table[row, VALUE] += increments[index] if len(increments) else np.uint32(1)
    progress[DONE] = len(colors)


@Kernel
def look_up_values(table: Words2D, colors: Words, values: Ints) -> None:
    """Write the value of each of `colors` to `values`; 0 for a missing color."""
    for index in range(len(colors)):
        color = colors[index]
        row = hash_color(table, color)
        while table[row, COLOR] != color and table[row, COLOR] != FREE:
            row = probe_next_row(table, row)
        values[index] = table[row, VALUE]


@Kernel
def swap_bits(values: Longs, shifts: Longs, masks: Longs) -> None:
    """For each mask and shift, swap the masked bits of `values` with those `shift` bits higher."""
    for step in range(len(shifts)):
        shift, mask = shifts[step], masks[step]
        for index in range(len(values)):
            delta = (values[index] >> shift ^ values[index]) & mask
            values[index] ^= delta | delta << shift
