"""Assigns each opaque pixel its exactly nearest of up to 256 entries in RGB.

The nearest entry c minimizes |c|² - 2 x·c. That score, times a power of two, plus the entry's index
is an integer key that float32 holds exactly. So three multiply-adds and a minimum test an entry,
and a tie goes to the lowest index.

Few entries can be nearest in one cell of an RGB grid. Up to 64 entries, a block of adjacent pixels
tests those of all its cells. For more, pixels are collected in one bucket for each cell, and a full
bucket tests those of its own cell.
"""

from typing import NamedTuple

import numpy as np

from quantize.kernels import simd
from quantize.kernels.arrays import Bytes, Floats, Floats2D, Ints, Longs, Words
from quantize.kernels.nearest import filter_centers
from quantize.kernels.pixels import COUNTERS_PER_ENTRY, accumulate_counts
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.scatter import GROUP_LENGTH, load_group, scatter
from quantize.kernels.simd import (
    LANES,
    Float32x16,
    Uint32x16,
    load_words,
    multiply_add,
    splat,
    store_words,
)

MAX_MASKED_K = 64  # the bits of a mask, and the scale that keeps keys of ±3 * 255² under 2^24
MAX_UNMASKED_K = 13  # testing this many entries is faster than looking up masks
UNKNOWN_MASK = -1  # every bit, so that one test of a union finds it
BLOCK_PIXELS = simd.BYTE_LANES
BUCKET_KEY_SCALE = 256  # scores are relative to a cell, and those that can win are under 2^16
PLANE_LENGTH = 4  # a key is linear in the color: three gradients, then its value at the origin
MAX_PLANES = 1 << 15  # for the candidates of all cells; when they run out, every list is discarded

CELL_BITS = 4  # of a level: its offset in a cell, and likewise the cell's index on an axis
CELL_SIDE = 1 << CELL_BITS  # levels
CELL_COUNT = CELL_SIDE**3
BUCKET_SIZE = 4 * LANES  # items
OFFSET_BITS = 3 * CELL_BITS  # of an item: the pixel's offset in its cell. The rest is its position.
MAX_SPAN_PIXELS = 1 << (32 - OFFSET_BITS)
BATCH_SIZE = 512  # pixels that are put in buckets before the full ones are emptied
STRIDE = BATCH_SIZE // GROUP_LENGTH

type Levels = tuple[Float32x16, Float32x16, Float32x16]


class MaskScratch(NamedTuple):
    """One thread's state for `map_by_masks`. It serves for several calls with one palette."""

    masks: Longs  # (CELL_COUNT,) bit i is set if entry i can be nearest in the cell
    planes: Floats  # (PLANE_LENGTH * K,)
    cells: Words  # (BLOCK_PIXELS,)
    padded_pixels: Words  # (BLOCK_PIXELS,) for the last block
    padded_indices: Bytes  # (BLOCK_PIXELS,)
    box: Floats2D  # (2, 3) a cell's center and half extent
    distances: Floats  # (K + LANES,) scratch for `filter_centers`
    candidates: Ints  # (K + LANES,) its output


def allocate_mask_scratch(k: int) -> MaskScratch:
    """Return the initial state for a palette of `k` entries."""
    return MaskScratch(
        masks=np.full(CELL_COUNT, UNKNOWN_MASK, np.int64),
        planes=np.empty(PLANE_LENGTH * k, np.float32),
        cells=np.empty(BLOCK_PIXELS, np.uint32),
        padded_pixels=np.empty(BLOCK_PIXELS, np.uint32),
        padded_indices=np.empty(BLOCK_PIXELS, np.uint8),
        box=np.empty((2, 3), np.float32),
        distances=np.empty(k + LANES, np.float32),
        candidates=np.empty(k + LANES, np.int32),
    )


class BucketScratch(NamedTuple):
    """One thread's state for `map_by_cells`. It serves for several calls with one palette."""

    items: Words  # (BUCKET_SIZE * (CELL_COUNT + 1 + BATCH_SIZE),) the storage of all buckets
    cursors: Words  # (CELL_COUNT + 1,) the offset in `items` of each cell's next item
    spare_buckets: Words  # (BATCH_SIZE,) offsets in `items`, exchanged for those of full buckets
    full_cells: Words  # (BATCH_SIZE,) the cells of those full buckets
    batch_cells: Words  # (BATCH_SIZE,) each pixel's cell, and later its offset in `items`
    batch_items: Words  # (BATCH_SIZE,)
    plane_ranges: Words  # (2 * CELL_COUNT + 1,) each cell's range of `planes`, then the last end
    planes: Floats  # (PLANE_LENGTH * MAX_PLANES,) for the candidates of each cell
    bucket_indices: Bytes  # (BUCKET_SIZE,)
    box: Floats2D  # (2, 3) a cell's center and half extent
    distances: Floats  # (K + LANES,) scratch for `filter_centers`
    candidates: Ints  # (K + LANES,) its output


def allocate_bucket_scratch(k: int) -> BucketScratch:
    """Return the initial state for a palette of `k` entries."""
    item_count = BUCKET_SIZE * (CELL_COUNT + 1 + BATCH_SIZE)
    bucket_offsets = np.arange(0, item_count, BUCKET_SIZE, dtype=np.uint32)
    return BucketScratch(
        items=simd.allocate_aligned(item_count).view(np.uint32),
        cursors=bucket_offsets[:-BATCH_SIZE],
        spare_buckets=bucket_offsets[-BATCH_SIZE:],
        full_cells=np.empty(BATCH_SIZE, np.uint32),
        batch_cells=np.empty(BATCH_SIZE, np.uint32),
        batch_items=np.empty(BATCH_SIZE, np.uint32),
        plane_ranges=np.zeros(2 * CELL_COUNT + 1, np.uint32),
        planes=np.empty(PLANE_LENGTH * MAX_PLANES, np.float32),
        bucket_indices=np.empty(BUCKET_SIZE, np.uint8),
        box=np.empty((2, 3), np.float32),
        distances=np.empty(k + LANES, np.float32),
        candidates=np.empty(k + LANES, np.int32),
    )


@kernel_helper
def _unpack_levels(colors: Uint32x16, bits: int) -> Levels:
    """Return the three lowest fields of `bits` bits of `colors`."""
    mask = (1 << bits) - 1
    x, y = simd.to_floats(colors & mask), simd.to_floats(colors >> bits & mask)
    return x, y, simd.to_floats(colors >> 2 * bits & mask)


@kernel_helper
def _compute_keys(levels: Levels, planes: Floats, index: int) -> Float32x16:
    """Return the values of plane `index` at `levels`."""
    start = np.uint64(PLANE_LENGTH * index)
    keys = splat(planes[start + np.uint64(3)])
    keys = multiply_add(levels[0], splat(planes[start]), keys)
    keys = multiply_add(levels[1], splat(planes[start + np.uint64(1)]), keys)
    return multiply_add(levels[2], splat(planes[start + np.uint64(2)]), keys)


@kernel_helper
def _map_block(block: Words, mask: int, planes: Floats, indices: Bytes) -> None:
    """Write the nearest entry in `mask` for each of the first BLOCK_PIXELS pixels of `block`."""
    first = _unpack_levels(load_words(block, 0), 8)
    second = _unpack_levels(load_words(block, LANES), 8)
    third = _unpack_levels(load_words(block, 2 * LANES), 8)
    fourth = _unpack_levels(load_words(block, 3 * LANES), 8)
    keys = splat(np.inf), splat(np.inf), splat(np.inf), splat(np.inf)
    while mask:
        entry, mask = simd.find_lowest_bit(mask), mask & mask - 1
        keys = (
            simd.minimum(keys[0], _compute_keys(first, planes, entry)),
            simd.minimum(keys[1], _compute_keys(second, planes, entry)),
            simd.minimum(keys[2], _compute_keys(third, planes, entry)),
            simd.minimum(keys[3], _compute_keys(fourth, planes, entry)),
        )
    for vector in range(len(keys)):
        store_words(indices, LANES * vector, simd.to_words(keys[vector]) & MAX_MASKED_K - 1)


@kernel_helper
def _locate_cells(colors: Uint32x16) -> Uint32x16:
    """Return the grid cell of each of `colors`."""
    return colors >> 4 & 0xF | colors >> 8 & 0xF0 | colors >> 12 & 0xF00


@kernel_helper
def _filter_entries(
    cell: int, entries: Floats2D, box: Floats2D, distances: Floats, candidates: Ints
) -> int:
    """Set `box` to `cell`, list the `candidates` that can be nearest in it, and count them."""
    for axis in range(3):
        box[1, axis] = (CELL_SIDE - 1) / 2
        box[0, axis] = CELL_SIDE * (cell >> CELL_BITS * axis & CELL_SIDE - 1) + box[1, axis]
    return filter_centers(box, entries, len(candidates) - LANES, distances, candidates)


@kernel_helper
def _find_block_mask(block: Words, entries: Floats2D, scratch: MaskScratch) -> int:
    """Return a bit mask of the entries that can be nearest to any pixel of `block`."""
    masks, cells, union = scratch.masks, scratch.cells, 0
    for start in range(0, BLOCK_PIXELS, LANES):
        store_words(cells, start, _locate_cells(load_words(block, start)))
    for index in range(BLOCK_PIXELS):
        union |= masks[cells[index]]
    if union != UNKNOWN_MASK:
        return union
    union = 0
    for index in range(BLOCK_PIXELS):
        cell = int(np.int64(cells[index]))
        if masks[cell] == UNKNOWN_MASK:
            masks[cell] = 0
            count = _filter_entries(
                cell, entries, scratch.box, scratch.distances, scratch.candidates
            )
            for position in range(count):
                masks[cell] |= 1 << np.int64(scratch.candidates[position])
        union |= masks[cell]
    return union


@Kernel
def map_by_masks(
    pixels: Words, entries: Floats2D, scratch: MaskScratch, counts: Longs, indices: Bytes
) -> None:
    """Fill `indices` with the nearest entry of each of `pixels`, and count them in `counts`.

    `entries` (3, K) holds at most MAX_MASKED_K whole levels, padded to whole vectors with
    PADDING_COORDINATE.
    """
    planes, k = scratch.planes, len(scratch.candidates) - LANES
    for entry in range(k):
        planes[PLANE_LENGTH * entry + 3] = entry
        for axis in range(3):
            level = entries[axis, entry]
            planes[PLANE_LENGTH * entry + axis] = -2 * MAX_MASKED_K * level
            planes[PLANE_LENGTH * entry + 3] += MAX_MASKED_K * level * level
    for offset in range(0, len(pixels), BLOCK_PIXELS):
        block, labels = pixels[offset:], indices[offset:]
        size = min(len(block), BLOCK_PIXELS)
        if size < BLOCK_PIXELS:
            for index in range(BLOCK_PIXELS):
                scratch.padded_pixels[index] = block[min(index, size - 1)]
            block, labels = scratch.padded_pixels, scratch.padded_indices
        mask = (1 << k) - 1 if k <= MAX_UNMASKED_K else _find_block_mask(block, entries, scratch)
        _map_block(block, mask, planes, labels)
        while mask:
            entry, mask = simd.find_lowest_bit(mask), mask & mask - 1
            counts[np.uint64(COUNTERS_PER_ENTRY * entry)] += simd.count_equal(labels, 0, entry)
        if size < BLOCK_PIXELS:
            counts[COUNTERS_PER_ENTRY * np.int64(labels[-1])] -= BLOCK_PIXELS - size
            for index in range(size):
                indices[offset + index] = labels[index]


@kernel_helper
def _add_cell_planes(cell: int, entries: Floats2D, scratch: BucketScratch) -> None:
    """Append the planes of the entries that can be nearest in `cell`, and record their range."""
    ranges, box, k = scratch.plane_ranges, scratch.box, len(scratch.candidates) - LANES
    if ranges[-1] + PLANE_LENGTH * k > len(scratch.planes):
        for index in range(len(ranges)):
            ranges[index] = 0
    count = _filter_entries(cell, entries, box, scratch.distances, scratch.candidates)
    planes, min_squared = scratch.planes[ranges[-1] :], np.float32(np.inf)
    for plane in range(count):
        entry, squared = np.uint32(scratch.candidates[plane]), np.float32(0)
        for axis in range(3):
            offset = entries[axis, entry] - (box[0, axis] - box[1, axis])
            planes[PLANE_LENGTH * plane + axis] = np.float32(-2 * BUCKET_KEY_SCALE) * offset
            squared += offset * offset
        planes[PLANE_LENGTH * plane + 3], min_squared = squared, min(min_squared, squared)
    for plane in range(count):
        score = planes[PLANE_LENGTH * plane + 3] - min_squared
        planes[PLANE_LENGTH * plane + 3] = score * BUCKET_KEY_SCALE + scratch.candidates[plane]
    ranges[2 * cell] = ranges[-1]
    ranges[2 * cell + 1] = ranges[-1] = ranges[-1] + PLANE_LENGTH * count


@kernel_helper
def _fill_buckets(batch: Words, first_position: int, scratch: BucketScratch) -> int:
    """Append each pixel of `batch` to its cell's bucket, and return the number of full buckets."""
    items, cursors, spare_buckets, full_cells, cells, batch_items = scratch[:6]
    count = len(batch)
    for index in range(count if count < BATCH_SIZE else 0):
        cells[index] = batch[index]
    colors = cells if count < BATCH_SIZE else batch
    for start in range(0, BATCH_SIZE, LANES):
        color = load_words(colors, start)
        store_words(batch_items, start, color & 0xF | color >> 4 & 0xF0 | color >> 8 & 0xF00)
        store_words(cells, start, _locate_cells(color))
    for index in range(BATCH_SIZE):
        batch_items[index] |= np.uint32(first_position + index << OFFSET_BITS)
    for index in range(count, BATCH_SIZE):
        cells[index] = CELL_COUNT  # its bucket is discarded
    full_count = np.uint64(0)
    for offset in range(STRIDE):
        # The pixels of a group are far apart, since adjacent ones often share a cursor.
        group = load_group(cells, offset, STRIDE)
        for member in range(GROUP_LENGTH):
            cell = group[member]
            cursor = cells[offset + member * STRIDE] = cursors[cell]
            cursors[cell] = cursor + 1
            if cursor % BUCKET_SIZE == BUCKET_SIZE - 1:
                cursors[cell], full_cells[full_count] = spare_buckets[full_count], cell
                spare_buckets[full_count] = cursor + 1 - BUCKET_SIZE
                full_count += np.uint64(1)
    scatter(batch_items, cells, items)
    return int(np.int64(full_count))


@kernel_helper
def _map_bucket(
    cell: int, start: int, size: int, entries: Floats2D, scratch: BucketScratch, indices: Bytes
) -> None:
    """Write the index of each of the `size` pixels of `cell` at `start` in `scratch.items`."""
    ranges, labels, items = scratch.plane_ranges, scratch.bucket_indices, scratch.items[start:]
    if ranges[2 * cell + 1] == 0:
        _add_cell_planes(cell, entries, scratch)
    planes = scratch.planes[ranges[2 * cell] : ranges[2 * cell + 1]]
    for slot in range(0, size, LANES):
        vector = load_words(items, slot)
        levels, keys = _unpack_levels(vector, CELL_BITS), splat(np.inf)
        for plane in range(len(planes) // PLANE_LENGTH):
            keys = simd.minimum(keys, _compute_keys(levels, planes, plane))
        store_words(labels, slot, simd.to_words(keys))
        store_words(items, slot, vector >> OFFSET_BITS)
    scatter(labels, items[:size], indices)


@Kernel
def map_by_cells(
    pixels: Words, entries: Floats2D, scratch: BucketScratch, counts: Longs, indices: Bytes
) -> None:
    """Fill `indices` with the nearest entry of each of `pixels`, and count them in `counts`.

    `entries` (3, K) holds whole levels, padded to whole vectors with PADDING_COORDINATE. There must
    be at most MAX_SPAN_PIXELS `pixels`.
    """
    cursors = scratch.cursors
    for offset in range(0, len(pixels) + BATCH_SIZE, BATCH_SIZE):
        is_last = offset >= len(pixels)  # this extra pass empties the buckets that are not full
        batch = pixels[offset : offset + BATCH_SIZE]
        for position in range(CELL_COUNT if is_last else _fill_buckets(batch, offset, scratch)):
            if is_last:
                cell, size = position, int(cursors[position] % BUCKET_SIZE)
                start = cursors[cell] = int(cursors[cell] - size)
            else:
                cell, size = int(np.int64(scratch.full_cells[position])), BUCKET_SIZE
                start = int(np.int64(scratch.spare_buckets[position]))
            if size and cell < CELL_COUNT:
                _map_bucket(cell, start, size, entries, scratch, indices)
    accumulate_counts(indices, counts)
