"""Rate-distortion optimized palette indices for formats that compress by copying matches."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from quantize.color.masking import compute_masking
from quantize.color.spaces import WorkingSpace
from quantize.core.model import Colors, FloatArray, Indices
from quantize.core.parallel import map_parallel
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.core.spool import get_lazy_frames, map_batches
from quantize.kernels import deflate_parser as kernel
from quantize.measure.usage import count_indices
from quantize.rate_distortion.flat_pixels import OPPONENT_SCALES, is_flat_match
from quantize.remap.nearest import Labeler, allocate_indices, map_strips
from quantize.remap.neighbors import build_neighbors, find_neighbor_entries

PHOTO_COPY_ROWS = 8  # that near copies read; 4 take half the time, and cost 1.4% more bytes
GRAPHIC_COPY_ROWS = 4  # more save no bytes
LITERAL_BITS = 2  # in addition to the entry's information content
PADDING_COORDINATE = 1e9  # of copy sources outside the band; far from every color
BAND_PIXELS = 1 << 19  # bands are parsed independently, so the thread count changes no pixel
RUN_OFFSETS = (2, 4, 8, 16, 32)  # rows, at which a vertical run is tested
RUN_DISCOUNT = 0.5  # the weight of a later row
MIN_BAND_ROWS = 8
MAX_CACHED_PIXELS = 1 << 23  # maximum pixel count at which bands are cached between lambdas


class DeflateParser:
    """Maps `frames` to a `palette` of up to 256 entries, at any lambda."""

    def __init__(
        self,
        frames: Sequence[Colors],
        palette: Colors,
        labeler: Labeler,
        space: WorkingSpace,
        keeps_border: bool,
        is_natural: bool,
        jobs: int,
    ) -> None:
        self._frames, self._palette, self._space = frames, palette, space
        self._keeps_border, self._jobs = keeps_border, jobs
        self._row_count = PHOTO_COPY_ROWS if is_natural else GRAPHIC_COPY_ROWS
        # Without the alpha axis, an opaque pixel could take a fixed palette's transparent entry.
        is_opaque = all(colors.min() >= OPAQUE for colors in (palette, *get_lazy_frames(frames)))
        self._dimensions = 3 if is_opaque else 4
        self._scales = np.ones(4, np.float32) if space.is_rgb else OPPONENT_SCALES
        self._nearest_indices = map_strips(frames, labeler, len(palette), jobs)
        counts = count_indices(self._nearest_indices, len(palette))
        total = int(counts.sum()) + len(counts)
        bits = [LITERAL_BITS + round(math.log2(total / (count + 1)), 3) for count in counts]
        neighbors = find_neighbor_entries(palette, space)
        centers = np.ascontiguousarray(space.to_coordinates(palette, 4).T * self._scales)
        literal_bits = np.array(bits, np.float32)[neighbors]
        self._codebook = kernel.Codebook(centers, build_neighbors(neighbors, centers), literal_bits)
        self._cache: dict[tuple[int, int], kernel.DeflateBand] = {}  # by frame index and top row
        self._is_cached = total <= MAX_CACHED_PIXELS

    def parse_frames(self, rd_lambda: float) -> Sequence[Indices]:
        """Return the indices of each frame. `rd_lambda` is in weighted squared error per bit."""
        return map_batches(partial(self._parse_batch, rd_lambda), self._frames, self._jobs)

    def _parse_batch(
        self, rd_lambda: float, frames: Sequence[Colors], batch: slice
    ) -> list[Indices]:
        indices = allocate_indices(frames, len(self._palette))
        nearest = [*self._nearest_indices[batch]]

        def parse_band(location: tuple[int, slice]) -> None:
            index, rows = location
            key = batch.start + index, rows.start
            band = self._cache.get(key) or self._build_band(frames[index], nearest[index], rows)
            if self._is_cached:
                self._cache[key] = band
            out = indices[index][rows].view(np.uint8)
            paths = _allocate_paths(out.shape[1], self._row_count if len(out) > 1 else 1)
            kernel.parse_deflate(band, self._codebook, rd_lambda, paths, out.ravel())

        bands = [(index, rows) for index, frame in enumerate(frames) for rows in _split_rows(frame)]
        map_parallel(parse_band, bands, self._jobs)
        return indices

    def _build_band(self, frame: Colors, nearest: Indices, rows: slice) -> kernel.DeflateBand:
        pixels, labels = frame[rows], nearest[rows].view(np.uint8)
        points = self._space.to_coordinates(pixels.ravel(), self._dimensions)
        points *= self._scales[: len(points), None]
        planes = points.reshape(-1, *pixels.shape)
        weights, smoothness = compute_masking(planes[self._space.lightness_axis])
        weights *= _count_inheriting_rows(pixels)
        alpha_weights = np.empty((0, 0), np.float32)
        if self._dimensions == 4:
            has_binary_alpha = (pixels >= OPAQUE) | (pixels == TRANSPARENT)
            alpha_weights = np.where(has_binary_alpha, kernel.STRICT_ALPHA, weights)
        distances, table = np.zeros(pixels.shape, np.int32), np.zeros(kernel.HASH_SLOTS, np.int32)
        kernel.find_far_matches(labels.ravel(), labels.shape[1], table, distances.ravel())
        is_fixed = is_flat_match(pixels, planes, self._codebook.centers, labels).view(np.uint8)
        if self._keeps_border:
            is_fixed[:, [0, -1]] = True
            is_fixed[0] |= rows.start == 0
            is_fixed[-1] |= rows.stop >= len(frame)
        return kernel.DeflateBand(
            planes, weights, smoothness, alpha_weights, labels, distances, is_fixed
        )


def _count_inheriting_rows(pixels: Colors) -> FloatArray:
    """Return the (H, W) factors on errors at the top of each vertical run of one color.

    The rows below will copy that pixel, and none of them alone gains enough from correcting it.
    """
    counts, is_run = np.ones(pixels.shape, np.float32), np.ones(pixels.shape, bool)
    is_run[1:] = pixels[1:] != pixels[:-1]
    for previous_offset, offset in pairwise((0, *RUN_OFFSETS)):
        is_run = is_run[: max(len(pixels) - offset, 0)] & (pixels[offset:] == pixels[:-offset])
        counts[: len(is_run)] += is_run * np.float32(RUN_DISCOUNT * (offset - previous_offset))
    return counts


def _split_rows(frame: Colors) -> list[slice]:
    row_count = max(MIN_BAND_ROWS, BAND_PIXELS // frame.shape[1])
    return [slice(top, top + row_count) for top in range(0, len(frame), row_count)]


def _allocate_paths(width: int, row_count: int) -> kernel.DeflatePaths:
    source_count = row_count * kernel.COPY_COLUMNS
    return kernel.DeflatePaths(
        np.full((row_count, 4, width + kernel.COPY_COLUMNS), PADDING_COORDINATE, np.float32),
        np.zeros((4, source_count), np.float32),
        np.zeros(source_count, np.float32),
        np.zeros(source_count, np.float32),
        np.zeros(source_count, np.float32),
        np.zeros((4, width + 2), np.float32),
        np.zeros((4, width), np.int32),
    )
