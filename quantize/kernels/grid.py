"""Accumulates opaque pixels on a regular RGB grid, with one addition per pixel.

Cells are stored in pages of 64, allocated on first use, and are listed in Morton order. A cell is
one int64 word that packs its pixel count and the sums of the pixel offsets from its corner.
"""

from typing import NamedTuple

import numpy as np

from quantize.core.rgba import OPAQUE
from quantize.kernels.arrays import (
    Bytes,
    Doubles,
    Floats,
    Floats2D,
    Ints2D,
    Longs,
    Longs2D,
    Shorts,
    Words,
)
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.scatter import GROUP_LENGTH, load_group
from quantize.kernels.simd import (
    LANES,
    Uint32x16,
    find_highest_bit,
    find_lowest_bit,
    load,
    load_words,
    reduce_sum,
    splat,
    splat_word,
    store_words,
    to_bitmask,
    where_words,
)

PAGE_SIZE = 64  # cells
RUN_LENGTH = 512  # pixels whose cells are computed together with SIMD instructions
STRIDE = RUN_LENGTH // GROUP_LENGTH
FIELD_BITS = 16
COUNT_UNIT = 16  # of the last field, so that a word turns negative before any sum overflows
CARRY_COUNT = (1 << FIELD_BITS - 1) // COUNT_UNIT  # pixels in a negative word, which is carried
FIELD_COUNT = 4  # red, green, blue and count
PAGES = 0  # row of a page table: offsets of the packed cells
CARRIES = 1  # row of a page table: offsets of the unpacked sums


class GridScratch(NamedTuple):
    """One thread's buffers for a run of pixels in `add_to_grid`."""

    cells: Words  # (RUN_LENGTH,)
    remainders: Words  # (RUN_LENGTH,) each pixel's offset from its cell's corner, then COUNT_UNIT
    remainder_bytes: Bytes  # a view of `remainders`
    addend_fields: Shorts  # a view of `addends`
    addends: Longs  # (RUN_LENGTH,) `remainders`, with each byte widened to a field


def allocate_scratch() -> GridScratch:
    """Return uninitialized buffers for `add_to_grid`."""
    cells, remainders = np.empty((2, RUN_LENGTH), np.uint32)
    addends = np.empty(RUN_LENGTH, np.int64)
    return GridScratch(
        cells, remainders, remainders.view(np.uint8), addends.view(np.uint16), addends
    )


@kernel_helper
def spread_bits(level: np.uint32) -> np.uint32:
    """Insert three zeros between the eight bits of `level`."""
    level = np.uint32(level | level << 12) & np.uint32(0x000F000F)
    level = np.uint32(level | level << 6) & np.uint32(0x03030303)
    return np.uint32(level | level << 3) & np.uint32(0x11111111)


@kernel_helper
def compact_bits(code: np.uint32) -> np.uint32:
    """Extract every third bit of `code`: one axis of a three-dimensional Morton code."""
    code &= np.uint32(0x249249)
    code = np.uint32(code | code >> 2) & np.uint32(0xC30C3)
    code = np.uint32(code | code >> 4) & np.uint32(0x0F00F)
    return np.uint32(code | code >> 8) & np.uint32(0xFF)


@kernel_helper
def extract_field(word: np.int64, field: int) -> np.int64:
    """Return a cell's red, green or blue sum (`field` 0 to 2) or its pixel count (3)."""
    value = word >> FIELD_BITS * field & (1 << FIELD_BITS) - 1
    return value // COUNT_UNIT if field == 3 else value


@kernel_helper
def locate_cells(colors: Uint32x16, shift: int) -> Uint32x16:
    """Return each color's cell: its page in raster order, then its Morton code in the page."""
    levels, bits = colors >> shift, 6 - shift  # `bits` of a page's index belong to each axis
    pairs = levels & 0x030303
    pairs = (pairs | pairs << 2) & 0x090909
    members = (pairs | pairs >> 7 | pairs >> 14) & PAGE_SIZE - 1
    mask = PAGE_SIZE * ((1 << bits) - 1)
    red, green, blue = levels << 4 & mask, levels >> 4 & mask, levels >> 12 & mask
    return members | red | green << bits | blue << 2 * bits


@kernel_helper
def allocate_words(words: Longs, count: int) -> int:
    """Zero `count` unused words and return their offset. `words[0]` is the number in use."""
    start = words[0]
    words[0] += count
    allocated = words[start : start + count]
    for i in range(len(allocated)):
        allocated[i] = 0
    return start


@Kernel
def add_to_grid(
    pixels: Words, shift: int, page_table: Ints2D, words: Longs, scratch: GridScratch
) -> int:
    """Add `pixels` to cells of side 2^shift (1 to 4); return their SSE about the cells' corners.

    `page_table` (2, page count + 1) holds the offset in `words` of each page, and of the wider sums
    that its full cells are carried to; 0 if unallocated. Non-opaque pixels go to the last page.
    """
    cells, remainders, remainder_bytes, addend_fields, addends = scratch
    pages, carries = page_table[PAGES], page_table[CARRIES]
    discarded, offset_mask = splat_word(PAGE_SIZE * (len(pages) - 1)), 0x010101 * ((1 << shift) - 1)
    total_squares = 0
    for start in range(0, len(pixels), RUN_LENGTH):
        run = pixels[start : start + RUN_LENGTH]
        if len(run) < RUN_LENGTH:
            for i in range(RUN_LENGTH):
                remainders[i] = run[i] if i < len(run) else np.uint32(0)
            run = remainders
        for i in range(0, RUN_LENGTH, LANES):
            colors = load_words(run, i)
            is_discarded = colors < OPAQUE
            store_words(cells, i, where_words(is_discarded, discarded, locate_cells(colors, shift)))
            offsets = where_words(is_discarded, splat_word(0), colors & offset_mask)
            store_words(remainders, i, offsets | splat_word(COUNT_UNIT << 24))
        squares = np.int32(0)
        for i in range(FIELD_COUNT * RUN_LENGTH):
            addend_fields[i] = remainder_bytes[i]
            squares = np.int32(squares + np.int32(remainder_bytes[i] * remainder_bytes[i]))
        total_squares += int(np.int64(squares)) - RUN_LENGTH * COUNT_UNIT**2
        signs = 0
        for i in range(STRIDE):
            # The pixels of a group are far apart, since adjacent ones often share a word.
            group = load_group(cells, i, STRIDE)
            for member in range(GROUP_LENGTH):
                page = np.uint64(group[member] >> 6)
                if pages[page] == 0:
                    pages[page] = allocate_words(words, PAGE_SIZE)
                address = np.uint32(pages[page] + np.int64(group[member] & PAGE_SIZE - 1))
                word = words[address] + addends[i + member * STRIDE]
                words[address] = word
                signs |= word
        for i in range(RUN_LENGTH if signs < 0 else 0):
            page, cell = np.uint64(cells[i] >> 6), np.int64(cells[i] & PAGE_SIZE - 1)
            word = words[pages[page] + cell]
            if word < 0:
                if carries[page] == 0:
                    carries[page] = allocate_words(words, FIELD_COUNT * PAGE_SIZE)
                for field in range(FIELD_COUNT):
                    words[carries[page] + PAGE_SIZE * field + cell] += extract_field(word, field)
                words[pages[page] + cell] = 0
    return total_squares


@Kernel
def list_cells(
    page_tables: Ints2D, words: Longs2D, counts: Floats, cells: Words, stats: Floats2D
) -> int:
    """Sum several grids, list the occupied `cells`, and return their number.

    `page_tables` has two rows per row of `words`. The first four rows of `stats` receive the RGB
    sums and pixel counts. `counts` (PAGE_SIZE,) is scratch. Sums are added as integers, so they do
    not depend on how the pixels were split among threads.
    """
    count, page_count = 0, page_tables.shape[1] - 1
    bits = find_highest_bit(page_count) // 3
    for code in range(page_count):
        red, green = compact_bits(np.uint32(code)), compact_bits(np.uint32(code >> 1))
        page = np.int64(red | green << bits | compact_bits(np.uint32(code >> 2)) << 2 * bits)
        is_used = False
        for grid in range(len(words)):
            is_used |= page_tables[2 * grid + PAGES, page] != 0
        if not is_used:
            continue
        sums = words[0][1 : 1 + FIELD_COUNT * PAGE_SIZE]
        for i in range(len(sums)):
            sums[i] = 0
        for grid in range(len(words)):
            page_offset = page_tables[2 * grid + PAGES, page]
            carry_offset = page_tables[2 * grid + CARRIES, page]
            if page_offset:
                packed = words[grid][page_offset:]
                for field in range(FIELD_COUNT):
                    row = sums[PAGE_SIZE * field :]
                    for cell in range(PAGE_SIZE):
                        row[cell] += extract_field(packed[cell], field)
            if carry_offset:
                carried = words[grid][carry_offset:]
                for i in range(len(sums)):
                    sums[i] += carried[i]
        for cell in range(PAGE_SIZE):
            counts[cell] = sums[3 * PAGE_SIZE + cell]
        occupied = 0
        for start in range(0, PAGE_SIZE, LANES):
            occupied |= to_bitmask(splat(0) < load(counts, start)) << start
        while occupied:
            member, column = np.uint64(find_lowest_bit(occupied)), np.uint64(count)
            occupied &= occupied - 1
            cells[column] = np.uint64(PAGE_SIZE * code) + member
            for field in range(FIELD_COUNT):
                stats[field, column] = sums[np.uint64(PAGE_SIZE * field) + member]
            count += 1
    return count


@Kernel
def compute_cell_means(
    shift: int, cells: Words, stats: Floats2D, colors: Words, moments: Doubles
) -> None:
    """Convert the sums in `stats` (6, N) to mean levels, and write the rounded means to `colors`.

    `cells` is overwritten with the Morton codes of `colors`. `moments` (3,) accumulates the
    weights, their square roots, and the weighted squared mean offsets.
    """
    weights = stats[3]
    for i in range(len(cells)):
        squared = np.float32(0)
        color, code = np.uint32(OPAQUE), np.uint32(0x88888888)
        for axis in range(3):
            offset = stats[axis, i] / weights[i]
            squared += offset * stats[axis, i]
            mean = np.float32(np.int32(compact_bits(np.uint32(cells[i] >> axis)) << shift)) + offset
            level = np.uint32(np.int32(mean + np.float32(0.5)))
            stats[axis, i] = mean
            color = np.uint32(color | level << 8 * axis)
            code = np.uint32(code | spread_bits(level) << axis)
        colors[i], cells[i] = color, code
        stats[4, i], stats[5, i] = np.sqrt(weights[i]), squared
    for field in range(3):
        row = stats[3 + field]
        for start in range(0, len(cells) - LANES + 1, LANES):
            moments[field] += reduce_sum(load(row, start))
        for i in range(len(cells) // LANES * LANES, len(cells)):
            moments[field] += row[i]


@Kernel
def sample_stratified(pixels: Words, step: int, salt: int, sample: Words) -> None:
    """Fill `sample` with one of every `step` pixels, at a hashed offset to avoid aliasing."""
    last, size = np.uint64(len(pixels) - 1), np.uint64(step)
    for i in range(len(sample)):
        hashed = np.uint32(np.uint32(i + salt) * np.uint32(0x9E3779B1))
        hashed = np.uint32(np.uint32(hashed ^ hashed >> 15) * np.uint32(0x85EBCA77))
        offset = np.uint64(hashed) * size >> np.uint64(32)
        sample[i] = pixels[min(np.uint64(i) * size + offset, last)]
