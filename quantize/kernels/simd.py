"""SIMD vectors of sixteen float32 or uint32 lanes, for loops that must be vectorized.

The NumPy bodies define each operation. In compiled code, `runtime.lowering` replaces them, and the
arithmetic and comparison operators, with vector instructions. Numba widens scalar integers to 64
bits, so a plain loop over words uses half of the lanes.
"""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

LANES = 16
BYTE_LANES = 4 * LANES

type Float32x16 = NDArray[np.floating[Any]]
type Uint32x16 = NDArray[Any]  # has `|` with a vector, and `&`, `<<`, `>>` and `<` with an int
type Mask = NDArray[np.bool_]


def pad_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES


def allocate_aligned(*shape: int) -> NDArray[np.float32]:
    """Return an uninitialized float32 array aligned to a cache line, so no vector spans two."""
    count = math.prod(shape)
    buffer = np.empty(count + LANES, np.float32)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) // 4 % LANES
    return buffer[offset : offset + count].reshape(shape)


def splat(value: Any) -> Float32x16:
    """Return a vector with `value` in every lane."""
    return np.full(LANES, value, np.float32)


def load(row: NDArray[Any], start: int) -> Float32x16:
    """Return `LANES` values from index `start` of a contiguous float32 or int32 `row`."""
    return row[start : start + LANES].astype(np.float32)


def store(row: NDArray[np.float32], start: int, values: Float32x16) -> None:
    """Write `values` to a contiguous `row` at index `start`."""
    row[start : start + LANES] = values


def load_words(row: NDArray[np.uint32], start: int) -> Uint32x16:
    """Return `LANES` words from index `start` of a contiguous `row`."""
    return row[start : start + LANES].copy()


def store_words(row: NDArray[np.uint32 | np.uint8], start: int, words: Uint32x16) -> None:
    """Write `words`, truncated to the dtype of a contiguous `row`, at index `start`."""
    row[start : start + LANES] = words


def count_equal(row: NDArray[np.uint8], start: int, value: int) -> int:
    """Return how many of the `BYTE_LANES` bytes from index `start` of `row` equal `value`."""
    return int(np.count_nonzero(row[start : start + BYTE_LANES] == value))


def splat_word(value: Any) -> Uint32x16:
    """Return a vector with the integer `value` in every lane."""
    return np.full(LANES, value, np.uint32)


def where_words(mask: Mask, if_true: Uint32x16, if_false: Uint32x16) -> Uint32x16:
    """Select each lane from `if_true` or `if_false` by `mask`."""
    return np.where(mask, if_true, if_false)


def to_floats(words: Uint32x16) -> Float32x16:
    """Convert `words`, as signed integers."""
    return words.view(np.int32).astype(np.float32)


def to_words(values: Float32x16) -> Uint32x16:
    """Truncate `values` to integers, in two's complement."""
    return values.astype(np.int32).view(np.uint32)


def multiply_add(left: Float32x16, right: Float32x16, addend: Float32x16) -> Float32x16:
    """Return `left * right + addend`. Only some CPUs fuse it, so the product must be exact."""
    return left * right + addend


def where(mask: Mask, if_true: Float32x16, if_false: Float32x16) -> Float32x16:
    """Select each lane from `if_true` or `if_false` by `mask`."""
    return np.where(mask, if_true, if_false)


def minimum(left: Float32x16, right: Float32x16) -> Float32x16:
    """Return the lane-wise minimum."""
    return np.minimum(left, right)


def absolute(values: Float32x16) -> Float32x16:
    """Return the lane-wise absolute value."""
    return np.abs(values)


def reduce_min(values: Float32x16) -> np.float32:
    """Return the minimum of all lanes."""
    return np.float32(values.min())


def reduce_sum(values: Float32x16) -> np.float32:
    """Return the sum of all lanes."""
    return np.float32(values.sum())


def extract_lane(values: Float32x16, index: int) -> np.float32:
    """Return the lane at `index`."""
    return np.float32(values[index])


def to_bitmask(mask: Mask) -> int:
    """Return an integer whose bit i is lane i of `mask`."""
    return int(mask @ (1 << np.arange(LANES)))


def find_lowest_bit(value: int) -> int:
    """Return the index of the lowest set bit of `value`; 64 for zero."""
    return (value & -value).bit_length() - 1 if value else 64


def find_highest_bit(value: int | np.int64) -> int:
    """Return the index of the highest set bit of `value`; -1 for zero."""
    return int(value).bit_length() - 1
