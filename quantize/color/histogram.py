"""Color histograms, and the hash table that builds them and maps colors to labels."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.core.counts import merge_counts
from quantize.core.model import Colors, FloatArray, Labels, view_channels
from quantize.core.parallel import choose_thread_count, map_chunks, split_rows
from quantize.core.rgba import TRANSPARENT
from quantize.core.spool import count_elements, is_spooled, split_batches
from quantize.kernels import table as kernels
from quantize.kernels.table import COLOR, DONE, FREE, USED, VALUE

UNIT_INCREMENTS = np.empty(0, np.uint32)
SPARSE_CAPACITY = 1 << 17  # colors (2 MB); smaller tables are kept sparse, for shorter probes
MAX_TABLE_PIXELS = 1 << 25  # per table for spooled frames, so that counts fit in 32 bits

# A Morton code interleaves the channels' bits, so sorting by it keeps similar colors together.
# That is a rotation of each bit's 5-bit position, done as four swaps of position bits.
_SWAPS = (2, 4, 1, 3)
_SHIFTS = np.array([(1 << high) - 1 for high in _SWAPS])
_MASKS = np.array(
    [sum(1 << 32 + bit for bit in range(1, 32, 2) if not bit >> high & 1) for high in _SWAPS]
)
_TO_MORTON = _SHIFTS, _MASKS
_FROM_MORTON = _SHIFTS[::-1].copy(), _MASKS[::-1].copy()


class Histogram(NamedTuple):
    """Weighted colors in Morton order, so the transparent color is first. Arrays are (..., N).

    With `means`, each color represents a cell of similar pixels. Otherwise the colors are exact.
    """

    colors: Colors
    morton_codes: NDArray[np.uint32]
    weights: NDArray[Any]  # pixel counts, or sums of pixel weights
    means: FloatArray | None = None  # (3, N) the unrounded levels
    within_cell_sse: float = 0  # the sum of the pixels' squared RGB distances from `means`

    @property
    def has_transparent(self) -> bool:
        return len(self.colors) > 0 and bool(self.colors[0] == TRANSPARENT)

    def select(self, key: slice | NDArray[Any]) -> Histogram:
        """Return the colors selected by `key`: a slice, a mask or an index array."""
        means = None if self.means is None else self.means[:, key]
        colors, codes, weights = self.colors[key], self.morton_codes[key], self.weights[key]
        return Histogram(colors, codes, weights, means, self.within_cell_sse)

    def join(self, unbinned: Histogram) -> Histogram:
        """Return the union of this binned histogram and `unbinned`, which shares no color."""
        assert self.means is not None
        colors, codes, weights = map(np.concatenate, zip(self[:3], unbinned[:3], strict=True))
        levels = view_channels(unbinned.colors)[:, :3].T.astype(np.float32)
        means = np.hstack([self.means, levels])
        union = Histogram(colors, codes, weights, means, self.within_cell_sse)
        return union.select(codes.argsort(kind="stable"))

    def drop_transparent(self) -> Histogram:
        return self.select(slice(1, None)) if self.has_transparent else self

    def draw_sample(self, pixel_count: int, seed: int) -> Histogram:
        """Return the histogram of `pixel_count` pixels drawn at random, with replacement."""
        probabilities = self.weights / self.weights.sum()
        counts = np.random.default_rng(seed).multinomial(pixel_count, probabilities)
        return self._replace(weights=counts).select(counts > 0)


class ColorTable:
    """A growable hash table from colors to 32-bit integers."""

    def __init__(self, capacity: int) -> None:
        self._allocate(capacity)

    @classmethod
    def from_labels(cls, colors: Colors, labels: Labels) -> ColorTable:
        """Return a table that maps the distinct `colors` (N,) to `labels` (N,)."""
        table = cls(max(len(colors), min(2 * len(colors), SPARSE_CAPACITY)))
        table.add(colors, labels.view(np.uint32))
        return table

    def _allocate(self, capacity: int) -> None:
        capacity = 1 << (capacity - 1).bit_length()
        self._table = np.full((2 * capacity, 1), FREE << 32, np.uint64).view(np.uint32)
        self._used_rows = np.empty(capacity, np.uint32)
        self._used_count = 0

    def add(self, colors: Colors, increments: NDArray[np.uint32] = UNIT_INCREMENTS) -> None:
        """Add `increments` (N,), by default 1 each, to the values of `colors` (N,)."""
        progress = np.zeros(2, np.int64)
        while True:
            progress[USED] = self._used_count
            kernels.add_colors(self._table, self._used_rows, colors, increments, progress)
            self._used_count = int(progress[USED])
            if progress[DONE] == len(colors):
                return
            rows = self._get_used_rows()
            self._allocate(2 * self._used_count)
            self.add(rows[:, COLOR].copy(), rows[:, VALUE].copy())

    def look_up(self, pixels: Colors) -> Labels:
        """Return the value of each of `pixels`, in the same shape; 0 for a missing color."""
        labels = np.empty(pixels.shape, np.int32)
        kernels.look_up_values(self._table, pixels.reshape(-1), labels.reshape(-1))
        return labels

    def get_colors_in_insertion_order(self) -> Colors:
        return self._get_used_rows()[:, COLOR].copy()

    def to_histogram(self) -> Histogram:
        """Return the colors with their values as weights."""
        # As uint64, a row has its color in the high bits, so one sort also orders the counts.
        rows = self._get_used_rows()
        packed = rows.view(np.int64).reshape(-1)
        kernels.swap_bits(packed, *_TO_MORTON)
        packed.view(np.uint64).sort()
        codes = rows[:, COLOR].copy()
        kernels.swap_bits(packed, *_FROM_MORTON)
        return Histogram(rows[:, COLOR].copy(), codes, rows[:, VALUE].astype(np.int64))

    def _get_used_rows(self) -> NDArray[np.uint32]:
        return self._table.take(self._used_rows[: self._used_count], axis=0)


def count_colors(frames: Sequence[Colors], jobs: int = 1, capacity: int | None = None) -> Histogram:
    """Return the unbinned histogram of (height, width) `frames`.

    `capacity` is an estimate of the number of distinct colors.
    """
    pixel_count = count_elements(frames)

    def count_chunk(chunk: Sequence[Colors]) -> Histogram:
        table = ColorTable(min(pixel_count, capacity or SPARSE_CAPACITY))
        for pixels in chunk:
            table.add(pixels.reshape(-1))
        return table.to_histogram()

    if is_spooled(frames):
        batches = split_batches(frames, batch_pixels=MAX_TABLE_PIXELS)
        return merge_histograms(count_chunk(frames[batch]) for batch in batches)
    strips = [frame[rows] for frame in frames for rows in split_rows(*frame.shape)]
    return merge_histograms(map_chunks(count_chunk, strips, choose_thread_count(pixel_count, jobs)))


def sum_color_weights(frames: Sequence[Colors], weights: FloatArray) -> Histogram:
    """Return the colors of `frames` whose (height, width) `weights` have a positive sum."""
    is_selected = weights > 0
    selected_weights = weights[is_selected]

    def sum_frame(frame: Colors) -> Histogram:
        pixels = frame[is_selected]
        histogram = count_colors([pixels[:, None]])
        labels = np.arange(len(histogram.colors), dtype=np.int32)
        pixel_labels = ColorTable.from_labels(histogram.colors, labels).look_up(pixels)
        return histogram._replace(weights=np.bincount(pixel_labels, selected_weights))

    return merge_histograms(map(sum_frame, frames))


def merge_histograms(histograms: Iterable[Histogram]) -> Histogram:
    """Return the sum of one or more unbinned `histograms`."""
    tables = ((part.morton_codes, part.weights, part.colors) for part in histograms)
    codes, weights, colors = merge_counts(tables)
    return Histogram(colors, codes, weights)
