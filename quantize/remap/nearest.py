"""Maps each pixel to its nearest palette entry, or to its color's label, without dithering."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.color.histogram import ColorTable, Histogram
from quantize.color.spaces import WorkingSpace
from quantize.core.choices import MAX_INDEXED_K
from quantize.core.model import Colors, Indices, Labels
from quantize.core.parallel import choose_thread_count, map_parallel, split_pixels, split_rows
from quantize.core.rgba import OPAQUE
from quantize.core.spool import count_elements, derive_frames, is_spooled, map_batches
from quantize.kernels import rgb_assignment
from quantize.kernels.arrays import Bytes, Floats2D, Longs
from quantize.kernels.nearest import PADDING_COORDINATE
from quantize.kernels.pixels import COUNTERS_PER_ENTRY, permute_indices
from quantize.kernels.simd import allocate_aligned, pad_to_lanes
lazy from quantize.kernels import pixel_assignment

type SpanMapper = Callable[[Colors, Bytes], None]  # fills the indices of flat pixels
type Labeler = Callable[[Colors], NDArray[np.uint8]]  # from (H, W) pixels to their nearest entries


class RemapResult(NamedTuple):
    """Raw indices for each frame, whose map to palette indices is applied after sorting."""

    raw_indices: Sequence[Indices]
    index_map: NDArray[np.intp]  # the palette index of each raw index
    pixel_counts: NDArray[np.int64]  # (K,) by palette index

    def take_indices(self, jobs: int) -> Sequence[Indices]:
        """Return the palette indices. This consumes the result, whose buffers they may reuse."""
        if is_spooled(self.raw_indices):
            return map_indices(self.raw_indices, self.index_map, 1)
        return _map_in_place(self.raw_indices, self.index_map, jobs)

    def select_entries(self, is_kept: NDArray[np.bool_]) -> RemapResult:
        """Return the result for `palette[is_kept]`. The dropped entries must have no pixels."""
        index_map = (is_kept.cumsum() - 1).clip(0)[self.index_map]
        frames, pixel_counts = self.raw_indices, self.pixel_counts[is_kept]
        if len(index_map) <= MAX_INDEXED_K or len(pixel_counts) > MAX_INDEXED_K:
            return RemapResult(frames, index_map, pixel_counts)
        table = index_map.astype(np.uint8)
        narrowed: Sequence[Indices] = derive_frames(frames, lambda index: table[frames[index]])
        return RemapResult(narrowed, np.arange(len(pixel_counts)), pixel_counts)


def get_index_dtype(entry_count: int) -> np.dtype[Any]:
    """Return the smallest unsigned dtype that indexes `entry_count` entries."""
    return np.min_scalar_type(max(entry_count - 1, 0))


def allocate_indices(frames: Sequence[Colors], entry_count: int) -> list[Indices]:
    """Return an uninitialized index array for each of `frames`, which must fit in memory."""
    return [np.empty(frame.shape, get_index_dtype(entry_count)) for frame in frames]


def map_to_nearest(
    frames: Sequence[Colors], palette: Colors, space: WorkingSpace, dimensions: int, jobs: int
) -> RemapResult:
    """Map each pixel to its nearest of at most 256 entries, by the rules of `ColorMatcher`.

    `dimensions` is 3 if every pixel of `frames` is opaque, and otherwise 4.
    """
    order = palette.argsort(kind="stable")
    first_opaque = int(palette[order].searchsorted(np.uint32(OPAQUE)))
    order = order[first_opaque:] if dimensions == 3 else order
    k = len(order)
    entries = allocate_aligned(dimensions, pad_to_lanes(k))
    entries[:, :k] = space.to_coordinates(palette[order], dimensions)
    entries[:, k:] = PADDING_COORDINATE
    counts = np.zeros((jobs, k, COUNTERS_PER_ENTRY), np.int64)

    @cache
    def get_mapper(thread_index: int) -> SpanMapper:
        if space.is_rgb and dimensions == 3:
            return _create_rgb_mapper(entries, k, counts[thread_index].ravel())
        return _create_mapper(space, entries, k, first_opaque, counts[thread_index].ravel())

    def map_batch(batch: Sequence[Colors], _: slice) -> list[Indices]:
        indices, chunks = allocate_indices(batch, k), split_pixels(batch, jobs)

        def map_chunk(chunk_index: int) -> None:
            for frame_index, span in chunks[chunk_index]:
                output = indices[frame_index].ravel()[span].view(np.uint8)
                get_mapper(chunk_index)(batch[frame_index].ravel()[span], output)

        map_parallel(map_chunk, range(len(chunks)), jobs)
        return indices

    raw_indices = map_batches(map_batch, frames, jobs)
    pixel_counts = np.zeros(len(palette), np.int64)
    pixel_counts[order] = counts.sum(axis=(0, 2))
    return RemapResult(raw_indices, order, pixel_counts)


def _create_mapper(
    space: WorkingSpace, entries: Floats2D, k: int, first_opaque: int, counts: Longs
) -> SpanMapper:
    """Return one thread's mapper to `k` padded `entries` (D, K), which adds to `counts`."""
    points = allocate_aligned(len(entries), pixel_assignment.BATCH_SIZE)
    points.fill(0)
    parameters = space.conversion, entries, np.arange(k, dtype=np.float32), first_opaque, points
    return lambda pixels, indices: pixel_assignment.map_pixels(pixels, *parameters, counts, indices)


def _create_rgb_mapper(entries: Floats2D, k: int, counts: Longs) -> SpanMapper:
    """Return one thread's mapper of opaque pixels to `k` padded RGB `entries` (3, K)."""
    if k <= rgb_assignment.MAX_MASKED_K:
        parameters = entries, rgb_assignment.allocate_mask_scratch(k), counts
        return lambda pixels, indices: rgb_assignment.map_by_masks(pixels, *parameters, indices)
    scratch = rgb_assignment.allocate_bucket_scratch(k)

    def map_span(pixels: Colors, indices: Bytes) -> None:
        for start in range(0, len(pixels), rgb_assignment.MAX_SPAN_PIXELS):
            span = slice(start, start + rgb_assignment.MAX_SPAN_PIXELS)
            rgb_assignment.map_by_cells(pixels[span], entries, scratch, counts, indices[span])

    return map_span


def map_by_label(
    frames: Sequence[Colors], histogram: Histogram, labels: Labels, entry_count: int, jobs: int
) -> Sequence[Indices]:
    """Return each pixel's label. `histogram` holds the exact colors, and `labels` is (N,)."""
    table = ColorTable.from_labels(histogram.colors, labels)
    return map_strips(frames, table.look_up, entry_count, jobs)


def map_strips(
    frames: Sequence[Colors],
    label_strip: Callable[[Colors], NDArray[Any]],
    entry_count: int,
    jobs: int,
) -> Sequence[Indices]:
    """Return the indices of `frames`, which `label_strip` finds for a few rows at a time."""

    def map_batch(batch: Sequence[Colors], _: slice) -> list[Indices]:
        indices = allocate_indices(batch, entry_count)

        def map_strip(strip: tuple[int, slice]) -> None:
            frame_index, rows = strip
            indices[frame_index][rows] = label_strip(batch[frame_index][rows])

        strips = [
            (index, rows) for index, frame in enumerate(batch) for rows in split_rows(*frame.shape)
        ]
        map_parallel(map_strip, strips, choose_thread_count(count_elements(batch), jobs))
        return indices

    return map_batches(map_batch, frames, jobs)


def map_indices(
    frames: Sequence[Indices], index_map: NDArray[np.intp], jobs: int
) -> Sequence[Indices]:
    """Return new frames that hold `index_map[index]` for each index. `frames` is not modified."""
    return derive_frames(
        frames, lambda index: _map_in_place([frames[index].copy()], index_map, jobs)[0]
    )


def _map_in_place(
    frames: Sequence[Indices], index_map: NDArray[np.intp], jobs: int
) -> Sequence[Indices]:
    """Replace each index in `frames` with `index_map[index]`, and return `frames`."""
    table = index_map.astype(frames[0].dtype)

    def map_chunk(chunk: list[tuple[int, slice]]) -> None:
        for frame_index, span in chunk:
            indices: Any = frames[frame_index].ravel()[span]
            if table.itemsize == 1:
                permute_indices(indices, table.view(np.uint8))
            else:
                for rows in split_rows(len(indices), 1):
                    indices[rows] = table.take(indices[rows])

    chunks = split_pixels(frames, choose_thread_count(count_elements(frames), jobs))
    map_parallel(map_chunk, chunks, len(chunks))
    return frames
