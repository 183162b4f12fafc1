"""Bins pixels on a color grid, which is several times faster than counting distinct colors."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from quantize.color.histogram import Histogram
from quantize.core.model import Colors
from quantize.core.parallel import map_parallel, split_pixels
from quantize.core.spool import count_elements, get_lazy_frames
from quantize.kernels import grid
from quantize.kernels.grid import CARRY_COUNT, FIELD_COUNT, PAGE_SIZE

HEADER_WORDS = 1 + FIELD_COUNT * PAGE_SIZE  # the number of words in use, and one page of sums


class ColorGrid(NamedTuple):
    """A binned histogram of the opaque pixels, and its resolution."""

    histogram: Histogram
    effective_cells: float  # the equivalent number of equally weighted cells: (Σ √w)² / Σ w


def bin_pixels(frames: Sequence[Colors], shift: int, step: int, jobs: int) -> ColorGrid:
    """Bin one of every `step` pixels of `frames` into cells of side 2^shift (2 to 16 levels)."""
    if step > 1:
        frames = [sample_pixels(frames, step)]
    pixel_count = count_elements(frames)
    chunks = split_pixels(get_lazy_frames(frames), jobs)
    page_count = 256**3 // PAGE_SIZE >> 3 * shift
    max_pages = min(page_count + 1, pixel_count)
    max_carry_pages = FIELD_COUNT * min(max_pages, pixel_count // CARRY_COUNT)
    page_tables = np.zeros((len(chunks), 2, page_count + 1), np.int32)
    word_count = HEADER_WORDS + PAGE_SIZE * (max_pages + max_carry_pages)
    words = np.empty((len(chunks), word_count), np.int64)
    words[:, 0] = HEADER_WORDS

    def add_chunk(index: int) -> int:
        buffers = page_tables[index], words[index], grid.allocate_scratch()
        spans = (frames[frame_index].ravel()[span] for frame_index, span in chunks[index])
        return sum(grid.add_to_grid(pixels, shift, *buffers) for pixels in spans)

    squares = sum(map_parallel(add_chunk, range(len(chunks)), len(chunks)))
    capacity = min(int(words[:, 0].sum()), pixel_count)
    codes, colors = np.empty((2, capacity), np.uint32)
    stats = np.empty((FIELD_COUNT + 2, capacity), np.float32)
    scratch, moments = np.empty(PAGE_SIZE, np.float32), np.zeros(3)
    count = grid.list_cells(page_tables.reshape(-1, page_count + 1), words, scratch, codes, stats)
    grid.compute_cell_means(shift, codes[:count], stats, colors, moments)
    total_weight, root_sum, mean_squares = moments.tolist()
    within_cell_sse = step * max(squares - mean_squares, 0)
    means, weights = stats[:3, :count], step * stats[3, :count]
    histogram = Histogram(colors[:count], codes[:count], weights, means, within_cell_sse)
    return ColorGrid(histogram, root_sum**2 / max(total_weight, 1))


def sample_pixels(frames: Sequence[Colors], step: int) -> Colors:
    """Return a flat stratified sample with one of every `step` pixels of `frames`."""
    ends = [*accumulate((-(-frame.size // step) for frame in get_lazy_frames(frames)), initial=0)]
    pixels = np.empty(ends[-1], np.uint32)
    for frame, (start, end) in zip(frames, pairwise(ends), strict=True):
        grid.sample_stratified(frame.ravel(), step, start, pixels[start:end])
    return pixels


def sample_frame_indices(frame_count: int, max_count: int) -> list[int]:
    """Return the middle index of each of up to `max_count` equal parts of `frame_count` frames."""
    count = min(frame_count, max_count)
    return [(2 * part + 1) * frame_count // (2 * count) for part in range(count)]
