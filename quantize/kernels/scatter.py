"""Helpers for loops whose stores have data-dependent addresses.

A load may stall until every earlier store's address is known. So these loops load a group of
addresses before they store to any of them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantize.kernels.runtime.kernel import kernel_helper

GROUP_LENGTH = 8


@kernel_helper
def load_group(row: NDArray[Any], start: int, stride: int) -> tuple[Any, ...]:
    """Return GROUP_LENGTH values of `row`, from index `start` and `stride` apart."""
    first, step = np.uint64(start), np.uint64(stride)
    second = first + step
    third = second + step
    fourth, half = third + step, np.uint64(4 * stride)
    low = row[first], row[second], row[third], row[fourth]
    return *low, row[first + half], row[second + half], row[third + half], row[fourth + half]


@kernel_helper
def scatter(values: NDArray[Any], addresses: NDArray[np.uint32], output: NDArray[Any]) -> None:
    """Set `output[addresses] = values[: len(addresses)]`."""
    grouped_count = len(addresses) // GROUP_LENGTH * GROUP_LENGTH
    for start in range(0, grouped_count, GROUP_LENGTH):
        group = load_group(addresses, start, 1)
        for member in range(GROUP_LENGTH):
            output[group[member]] = values[np.uint64(start + member)]
    for index in range(grouped_count, len(addresses)):
        output[addresses[index]] = values[index]
