"""Merges tables of distinct keys and their counts."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# (N,) columns: distinct ascending keys, their counts, then any values that depend only on the key.
type CountTable = tuple[NDArray[Any], ...]


class CountAccumulator:
    """Sums a stream of count tables in O(n log n) time, by merging only those of similar length."""

    def __init__(self) -> None:
        self._stack: list[CountTable] = []

    @property
    def min_key_count(self) -> int:
        """A lower bound on the number of distinct keys added so far."""
        return len(self._stack[0][0])

    def add(self, table: CountTable) -> None:
        stack = self._stack
        stack.append(table)
        while len(stack) > 1 and len(stack[-2][0]) <= 2 * len(stack[-1][0]):
            stack[-2:] = [_sum_tables(stack[-2:])]

    def compute_total(self) -> CountTable:
        """Return the sum of the tables added so far; there must be at least one."""
        return _sum_tables(self._stack) if len(self._stack) > 1 else self._stack[0]


def merge_counts(tables: Iterable[CountTable]) -> CountTable:
    """Return the sum of one or more `tables`, consuming them one at a time."""
    accumulator = CountAccumulator()
    for table in tables:
        accumulator.add(table)
    return accumulator.compute_total()


def _sum_tables(tables: list[CountTable]) -> CountTable:
    keys, counts, *columns = map(np.concatenate, zip(*tables, strict=True))
    order = keys.argsort(kind="stable")  # linear time on sorted runs
    keys = keys[order]
    starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
    totals = np.add.reduceat(counts[order], starts)
    return keys[starts], totals, *(column[order[starts]] for column in columns)
