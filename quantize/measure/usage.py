"""Counts the pixels of each palette entry, and finds each entry's most frequent input color."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from quantize.color.histogram import Histogram
from quantize.core.counts import CountAccumulator, CountTable, merge_counts
from quantize.core.model import Colors, Indices, Labels
from quantize.core.parallel import split_rows
from quantize.core.spool import is_spooled
from quantize.kernels.pixels import count_entries

# Natural video has too many (entry, color) pairs for memory, so its colors are hash-partitioned.
MAX_SINGLE_PASS_PAIRS = 1 << 19
PARTITION_COUNT = 16  # one pass over the frames each
HASH_MULTIPLIER = np.uint32(0x9E3779B1)  # Fibonacci hashing, which balances the partitions


def count_entry_usage(histogram: Histogram, labels: Labels, entry_count: int) -> NDArray[np.int64]:
    """Return (2, K): each entry's pixel count, and the index of its most frequent color.

    `labels` (N,) assigns the colors of `histogram` to entries. An unused entry has index -1.
    """
    usage = np.zeros((2, entry_count), np.int64)
    usage[1] = -1
    count_entries(labels, histogram.colors, histogram.weights, usage[0], usage[1])
    return usage


def count_indices(indices: Sequence[Indices], entry_count: int) -> NDArray[np.int64]:
    """Return the (K,) number of occurrences of each palette index in all frames."""
    counts = np.zeros(entry_count, np.int64)
    for frame in indices:
        for rows in split_rows(*frame.shape):
            counts += np.bincount(frame[rows].ravel(), minlength=entry_count)
    return counts


def find_dominant_colors(
    frames: Sequence[Colors], indices: Sequence[Indices], entry_count: int
) -> Colors:
    """Return each entry's most frequent color (K,), where a color may map to several entries."""
    max_pair_count = MAX_SINGLE_PASS_PAIRS if is_spooled(frames) else math.inf
    table = _count_pairs(frames, indices, None, max_pair_count)
    if table is None:
        tables = (_count_pairs(frames, indices, index) for index in range(PARTITION_COUNT))
        table = merge_counts(_select_dominant(part, entry_count) for part in tables if part)
    pairs, _ = _select_dominant(table, entry_count)
    dominant = np.zeros(entry_count, np.uint32)
    dominant[pairs >> 32] = pairs.astype(np.uint32)
    return dominant


def _select_dominant(table: CountTable, entry_count: int) -> CountTable:
    """Return the row of `table` with the highest count for each used entry."""
    pairs, weights = table
    colors, labels = pairs.astype(np.uint32), (pairs >> 32).astype(np.int32)
    counts, rows = count_entry_usage(Histogram(colors, colors, weights), labels, entry_count)
    return pairs[rows[counts > 0]], weights[rows[counts > 0]]


def _count_pairs(
    frames: Sequence[Colors],
    indices: Sequence[Indices],
    partition: int | None,
    max_pair_count: float = math.inf,
) -> CountTable | None:
    """Count the keys `entry << 32 | color` in one `partition` of the colors, or in all if None.

    Return None as soon as there are known to be more than `max_pair_count` distinct keys.
    """
    accumulator = CountAccumulator()
    for pixels, frame_indices in zip(frames, indices, strict=True):
        for rows in split_rows(*pixels.shape):
            labels, colors = frame_indices[rows], pixels[rows]
            if partition is not None:
                partitions = colors * HASH_MULTIPLIER // (2**32 // PARTITION_COUNT)
                selected = np.flatnonzero(partitions == partition)
                labels, colors = labels.take(selected), colors.take(selected)
            accumulator.add(np.unique(labels.astype(np.int64) << 32 | colors, return_counts=True))
            if accumulator.min_key_count > max_pair_count:
                return None
    return accumulator.compute_total()
