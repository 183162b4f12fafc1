"""Caches an image's histograms, each at the lowest resolution that its use requires."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from quantize.color.grid import ColorGrid, bin_pixels, sample_pixels
from quantize.color.histogram import Histogram, count_colors, merge_histograms
from quantize.core.model import Colors
from quantize.core.rgba import OPAQUE
from quantize.core.spool import count_elements, get_lazy_frames, is_spooled, split_batches

GRID_SHIFTS = (4, 3, 2, 1)  # cells of side 16 to 2
MIN_BINNED_PIXELS = 1 << 15  # for fewer, exact counting is as fast
# A large image is sampled before binning, which adds under 0.1% of error at these sizes.
MIN_SAMPLE_PIXELS = 1 << 17
SAMPLE_PIXELS_PER_CELL = 128
MIN_SAMPLE_STEP = 4  # a denser sample takes as long as binning all pixels

# A small probe sample predicts which grid to try first. If it occupies n cells of the coarsest
# grid, a photograph has about PROBE_SCALE * n^PROBE_EXPONENT effective cells in that grid.
PROBE_PIXELS = 1024
PROBE_SCALE = 0.135
PROBE_EXPONENT = 1.4
TYPICAL_GROWTH = 4.8  # ratio of effective cells between successive grids
TRIED_FRACTION = 0.85  # of the requested cells: the prediction at which a grid is built
ACCEPTED_FRACTION = 0.7  # and the actual number at which it is not replaced by a finer one
MIN_UNIQUE_FRACTION = 0.1  # of the probe; below it (gray or flat images), exact counting is fast
SMALL_CAPACITY = 1 << 13  # colors in the initial table for such an image

SPOOLED_SAMPLE_PIXELS = 1 << 19  # pixels sampled from spooled frames
MAX_UNSAMPLED_COLORS = 1 << 14  # distinct colors in that sample, up to which all pixels are counted


class HistogramCache:
    """The histograms of `frames`, each computed on first use.

    Transparent pixels are excluded unless `keeps_transparent`. `is_opaque` asserts that all pixels
    are opaque. If the pixels have weights, `weighted` has their sums, to which palettes are fitted.
    """

    is_sampled = False
    weighted: Histogram | None = None

    def __init__(
        self,
        frames: Sequence[Colors],
        jobs: int,
        keeps_transparent: bool = True,
        is_opaque: bool = False,
    ) -> None:
        self.frames, self._jobs, self._keeps_transparent = frames, jobs, keeps_transparent
        if is_opaque:  # known from the source, which avoids a pass over the pixels
            self.min_color = OPAQUE
        self.pixel_count = count_elements(frames)
        self._grids: dict[tuple[int, int], ColorGrid] = {}

    @classmethod
    def from_histogram(cls, unbinned: Histogram) -> HistogramCache:
        """Return a cache that has only the histogram `unbinned`, and no frames."""
        histograms = cls((), 1)
        histograms.unbinned, histograms.pixel_count = unbinned, int(unbinned.weights.sum())
        return histograms

    @cached_property
    def unbinned(self) -> Histogram:
        """The histogram of the distinct colors."""
        is_probed = self.pixel_count >= MIN_BINNED_PIXELS and not is_spooled(self.frames)
        capacity = SMALL_CAPACITY if is_probed and not self._expected_cells else None
        return self._filter_transparent(count_colors(self.frames, self._jobs, capacity))

    def sample_if_large(self, max_color_count: int = 0) -> HistogramCache:
        """Return a `SampledHistogramCache` for spooled frames with many colors, or else `self`.

        The threshold is `max_color_count` distinct colors in the sample (0: MAX_UNSAMPLED_COLORS).
        """
        if not is_spooled(self.frames):
            return self
        return self.sample_if_colorful(
            SPOOLED_SAMPLE_PIXELS, max_color_count or MAX_UNSAMPLED_COLORS
        )

    def sample_if_colorful(self, pixel_count: int, max_color_count: int) -> HistogramCache:
        """Return a cache of about `pixel_count` pixels if they have over `max_color_count` colors.

        Otherwise return `self`.
        """
        step = -(-self.pixel_count // pixel_count)
        if step == 1 or not self.frames:
            return self
        sample = count_colors([sample_pixels(self.frames, step)[:, None]])
        if len(sample.colors) <= max_color_count:
            return self
        sample = sample._replace(weights=step * sample.weights)
        if self.min_color < OPAQUE:  # the extremes include any transparent and an opaque color
            extremes = [(frame.min(), frame.max()) for frame in get_lazy_frames(self.frames)]
            sample = merge_histograms([sample, count_colors([np.array(extremes, np.uint32)])])
        return SampledHistogramCache(self, sample)

    @cached_property
    def distinct_color_count(self) -> int:
        """The exact number of distinct colors, even if `is_sampled`."""
        is_counted = "unbinned" in vars(self) and not self.is_sampled
        if is_counted or not is_spooled(self.frames):
            return len(self.unbinned.colors)
        is_seen = np.zeros(1 << 24, bool)
        for frame in self.frames:
            is_seen[frame[frame >= OPAQUE] - OPAQUE] = True
        non_opaque = self._non_opaque if self.min_color < OPAQUE else None
        return int(np.count_nonzero(is_seen)) + (len(non_opaque.colors) if non_opaque else 0)

    @cached_property
    def min_color(self) -> int:
        """The minimum color: `TRANSPARENT` if present, at least `OPAQUE` if all are opaque."""
        if self.frames and self._keeps_transparent:
            return min(int(frame.min()) for frame in get_lazy_frames(self.frames))
        return int(self.unbinned.colors.min())

    @cached_property
    def max_color(self) -> int:
        """The maximum packed color."""
        arrays = get_lazy_frames(self.frames) or [self.unbinned.colors]
        return max(int(colors.max()) for colors in arrays)

    def get_binned(self, cell_count: int) -> Histogram:
        """Return the coarsest histogram with about `cell_count` effective cells, or `unbinned`.

        Only opaque pixels are binned. The others are few in most images, and keep their colors.
        """
        if not self.frames or self.pixel_count < max(MIN_BINNED_PIXELS, 4 * cell_count):
            return self.unbinned
        step = self.pixel_count // max(MIN_SAMPLE_PIXELS, SAMPLE_PIXELS_PER_CELL * cell_count)
        if step < MIN_SAMPLE_STEP:
            step = 1
        expected = self._expected_cells
        for shift in GRID_SHIFTS:
            if expected >= TRIED_FRACTION * cell_count:
                if (shift, step) not in self._grids:
                    self._grids[shift, step] = self._build_grid(shift, step)
                histogram, expected = self._grids[shift, step]
                if expected >= ACCEPTED_FRACTION * cell_count:
                    return histogram
            expected *= TYPICAL_GROWTH
        return self.unbinned

    @cached_property
    def _expected_cells(self) -> float:
        """The estimated effective cells of the coarsest grid; 0 if the probe has few colors."""
        probe = sample_pixels(self.frames, max(1, self.pixel_count // PROBE_PIXELS))
        probe.sort()
        changes = probe[1:] != probe[:-1]
        if np.count_nonzero(changes[1:] & changes[:-1]) < MIN_UNIQUE_FRACTION * len(probe):
            return 0
        probe &= 0xF0F0F0
        probe.sort()
        cell_count = np.count_nonzero(probe[1:] != probe[:-1])
        return PROBE_SCALE * math.pow(cell_count, PROBE_EXPONENT)

    def has_more_colors_than(self, color_count: int) -> bool:
        """Return whether there are more than `color_count` colors, binning where that suffices."""
        histogram = self.get_binned(2 * (color_count + 1))  # if binned, it has enough cells
        return len(histogram.colors) > color_count

    def _build_grid(self, shift: int, step: int) -> ColorGrid:
        grid = bin_pixels(self.frames, shift, step, self._jobs)
        if self._keeps_transparent and self.min_color >= OPAQUE:
            return grid
        non_opaque = self._non_opaque if step == 1 else self._sample_non_opaque(step)
        return grid._replace(histogram=grid.histogram.join(non_opaque)) if non_opaque else grid

    def _sample_non_opaque(self, step: int) -> Histogram | None:
        """Count sampled non-opaque pixels, plus each frame's minimum to keep transparency."""
        sample = sample_pixels(self.frames, step)
        minima = np.array([frame.min() for frame in get_lazy_frames(self.frames)], np.uint32)
        colors = np.concatenate([sample[sample < OPAQUE], np.unique(minima[minima < OPAQUE])])
        if not len(colors):
            return None
        histogram = count_colors([colors[:, None]], self._jobs)
        return self._filter_transparent(histogram._replace(weights=step * histogram.weights))

    @cached_property
    def _non_opaque(self) -> Histogram | None:
        """The histogram of the non-opaque pixels, or None if there are none."""

        def count_batches() -> Iterator[Histogram]:
            for batch in split_batches(self.frames):
                selections = (frame[frame < OPAQUE] for frame in self.frames[batch])
                if parts := [part[:, None] for part in selections if len(part)]:
                    yield count_colors(parts, self._jobs)

        if min(frame.min() for frame in get_lazy_frames(self.frames)) >= OPAQUE:
            return None
        return self._filter_transparent(merge_histograms(count_batches()))

    def _filter_transparent(self, histogram: Histogram) -> Histogram:
        return histogram if self._keeps_transparent else histogram.drop_transparent()


class SampledHistogramCache(HistogramCache):
    """A cache for the frames of `source`, whose `unbinned` histogram is only a `sample`.

    The sample has scaled counts and omits colors, since a long video may have millions.
    """

    is_sampled = True

    def __init__(self, source: HistogramCache, sample: Histogram) -> None:
        super().__init__(source.frames, source._jobs, source._keeps_transparent)
        self.unbinned = self._filter_transparent(sample)
        self.min_color, self._grids = source.min_color, source._grids
        self.weighted = source.weighted
