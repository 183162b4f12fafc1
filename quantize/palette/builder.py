"""Builds a palette of at most K entries from an image's color histograms."""

from functools import cached_property
from math import ceil

import numpy as np
from numpy.typing import NDArray

from quantize import cluster
from quantize.cluster.seeding import InitialState
from quantize.color.histogram import Histogram
from quantize.color.histogram_cache import HistogramCache
from quantize.color.spaces import WorkingSpace
from quantize.core.errors import QuantizeError
from quantize.core.model import ClusterFit, ColorProfile, Colors, FloatArray, Labels, PaletteFit
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.core.settings import ClusterSettings, FixedPalette, PaletteSettings
from quantize.palette.matcher import NO_OPAQUE_ENTRY_MESSAGE, ColorMatcher
from quantize.palette.refinement import (
    build_rounded_palette,
    relocate_empty_clusters,
    round_centers,
)
lazy from quantize.palette import accents, constraints, emphasis, visible_areas

FULL_SEARCH_MAX_K = 64  # above it, local search gains little, so it gets fewer swaps
FULL_SEARCH_MIN_PIXELS = 160 * 160  # below it, local search would dominate the run time
MIN_SWAPS = 2
FULL_SEARCH_MIN_K = 10  # below it, there are few local minima, and fewer swaps find the best
# A coarser grid than that for MIN_GRID_CENTERS saves little time, so a smaller K gets up to
# MAX_GRID_FACTOR times as many cells per center.
MIN_GRID_CENTERS = 64
MAX_GRID_FACTOR = 2.7
MAX_FLAT_FRACTION = 0.5  # of the entries, for `PaletteBuilder.flat_colors`


class PaletteBuilder:
    """Builds palettes of any size for one image, and converts and bins its colors only once.

    `fixed_colors` holds the transparent entry, if the image needs one, then the pinned colors.
    """

    def __init__(
        self,
        histograms: HistogramCache,
        profile: ColorProfile,
        settings: PaletteSettings,
        jobs: int,
    ) -> None:
        self.histograms, self.settings, self._jobs = histograms, settings, jobs
        self.space = WorkingSpace(settings.space, profile)
        self._has_transparent = histograms.min_color == TRANSPARENT
        transparent = [TRANSPARENT] * self._has_transparent
        self.fixed_colors = np.array([*transparent, *settings.pinned_colors], np.uint32)
        self.constraint: constraints.ColorConstraint | None = None
        if settings.catalog:
            self.constraint = constraints.CatalogConstraint(self.space, settings.catalog.colors)
        elif settings.depth:
            self.constraint = constraints.DepthConstraint(settings.depth)
        self._binned_cache: tuple[Histogram, ColorMatcher] | None = None

    @property
    def min_k(self) -> int:
        """The smallest K that holds the fixed entries and at least one visible color."""
        has_visible = not self._has_transparent or self.histograms.max_color != TRANSPARENT
        return len(self.fixed_colors) + (has_visible and not self.settings.pinned_colors)

    @property
    def dimensions(self) -> int:
        """The number of axes of the image's points: 3 if every pixel is opaque, and otherwise 4."""
        return 3 if self.histograms.min_color >= OPAQUE else 4

    def with_histograms(self, histograms: HistogramCache) -> PaletteBuilder:
        """Return a builder with the same settings for `histograms`."""
        if histograms is self.histograms:
            return self
        return PaletteBuilder(histograms, self.space.profile, self.settings, self._jobs)

    def fit(self, k: int) -> PaletteFit:
        """Return at most `k` entries. If the result has no labels, entries may be unused."""
        if k < self.min_k:
            raise QuantizeError(
                f"--k {k} is too small, because transparent pixels need a separate entry; "
                f"use --k {self.min_k} or more, or --background"
            )
        palette_fit = self._fit_unconstrained(k)
        if self.constraint:
            return self._apply_constraint(palette_fit, self.constraint)
        return palette_fit

    def _fit_unconstrained(self, k: int) -> PaletteFit:
        """Select a histogram, cluster it unless it has few colors, and round the centers."""
        histogram = self._select_histogram(k)
        if len(colors := histogram.colors) <= k:
            pinned_colors = np.array(self.settings.pinned_colors, np.uint32)
            palette = np.concatenate([colors, pinned_colors[~np.isin(pinned_colors, colors)]])
            if len(palette) <= k:
                return PaletteFit(palette, k, labels=np.arange(len(colors), dtype=np.int32))
        free_count = k - len(self.fixed_colors)
        if not free_count:
            return self._fill_palette(self.fixed_colors, k)

        is_binned = histogram.means is not None
        training = self._get_binned_matcher(histogram) if is_binned else self._training_matcher
        if training.points.count <= free_count:
            palette = np.concatenate([self.fixed_colors, training.histogram.colors])
            return self._fill_palette(palette, k)
        clustering = self._scale_swaps(k)
        if self.settings.accents:
            frames = self.histograms.frames
            palette, accent_fit = accents.fit_accent_palette(
                training.histogram, frames, self.space.profile, self.fixed_colors, k, clustering
            )
            return self._fill_palette(palette, k, accent_fit)

        flat_colors = self.flat_colors[: int(MAX_FLAT_FRACTION * free_count)]
        fixed_centers = training.to_centers(
            np.append(self._select_fixed_centers(training), flat_colors)
        )
        fixed_count, free_count = len(fixed_centers), free_count - len(flat_colors)
        initial = InitialState(fixed_centers, fixed_count)
        fit = cluster.fit_clusters(training.points, fixed_count + free_count, clustering, initial)
        if fit.labels is not None:
            return self._round_labeled_fit(fit, fit.labels, k)
        centers = fit.centers[fixed_count:]
        fixed_colors = np.append(self.fixed_colors, flat_colors)
        palette = build_rounded_palette(training, fixed_colors, centers, clustering)
        if is_binned and palette.max() >= OPAQUE:
            return PaletteFit(palette, k, fit)
        palette_fit = self._fill_palette(palette, k, fit)
        if self.settings.keeps_flat_colors:
            return self._snap_to_flat_colors(palette_fit)
        return palette_fit

    def _select_histogram(self, k: int) -> Histogram:
        """Return the colors binned on a grid for `k` centers, unless a setting needs exact ones."""
        settings, clustering = self.settings, self.settings.clustering
        needs_counts = settings.sample or settings.weight_exponent != 1 or self.histograms.weighted
        needs_flat_colors = settings.keeps_flat_colors or settings.accents
        if needs_counts or needs_flat_colors or clustering.method != "lloyd" or clustering.tol == 0:
            return self.histograms.unbinned
        center_count = max(k, min(MAX_GRID_FACTOR * k, MIN_GRID_CENTERS))
        return self.histograms.get_binned(int(clustering.grid_cells * center_count))

    def _get_binned_matcher(self, binned: Histogram) -> ColorMatcher:
        """Return a matcher of the visible colors of `binned`. The latest one is cached."""
        if self._binned_cache is None or self._binned_cache[0] is not binned:
            matcher = ColorMatcher(binned.drop_transparent(), self.space, self._jobs)
            self._binned_cache = binned, matcher
        return self._binned_cache[1]

    def _scale_swaps(self, k: int) -> ClusterSettings:
        """Return the cluster settings, with fewer swaps where local search gains little."""
        clustering = self.settings.clustering
        if not clustering.scales_swaps:
            return clustering
        size_fraction = self.histograms.pixel_count / FULL_SEARCH_MIN_PIXELS
        k_fraction = min(k / FULL_SEARCH_MIN_K, FULL_SEARCH_MAX_K / k)
        swap_count = max(ceil(min(size_fraction, k_fraction, 1) * clustering.swaps), MIN_SWAPS)
        return clustering._replace(swaps=min(clustering.swaps, swap_count))

    def _select_fixed_centers(self, training: ColorMatcher) -> Colors:
        """Return the fixed entries that take part in clustering, if the method supports any.

        The transparent entry takes part only if `training` has translucent colors to assign to it.
        """
        if not cluster.METHODS[self.settings.clustering.method].supports_fixed_centers:
            return self.fixed_colors[:0]
        return self.fixed_colors[(self.fixed_colors != TRANSPARENT) | (training.dimensions == 4)]

    def has_unused_entries(self, pixel_counts: NDArray[np.int64]) -> bool:
        """Return whether a fitted entry has no pixels, in which case `with_labels` relocates it."""
        return not self.settings.fixed_palette and not pixel_counts[len(self.fixed_colors) :].all()

    def with_labels(self, palette_fit: PaletteFit) -> PaletteFit:
        """Return `palette_fit` with labels for the exact colors and no unused fitted entry."""
        if palette_fit.labels is not None or self.settings.fixed_palette:
            return palette_fit._replace(labels=self.get_labels(palette_fit))
        return self._fill_palette(palette_fit.palette, palette_fit.k, palette_fit.fit)

    def get_labels(self, palette_fit: PaletteFit) -> Labels:
        """Return the (N,) entry index of each exact color, computing it if it is not stored."""
        if palette_fit.labels is None:
            return self.matcher.match(palette_fit.palette).labels
        return palette_fit.labels

    @cached_property
    def matcher(self) -> ColorMatcher:
        """The matcher of the exact colors."""
        return ColorMatcher(self.histograms.unbinned, self.space, self._jobs)

    def _fill_palette(self, palette: Colors, k: int, fit: ClusterFit | None = None) -> PaletteFit:
        """Return `palette` padded to `k` entries and labeled, with its unused entries relocated."""
        palette, labels = relocate_empty_clusters(self.matcher, palette, len(self.fixed_colors), k)
        return PaletteFit(palette, k, fit, labels)

    # The remaining methods serve non-default settings.

    def use_fixed_palette(self, fixed_palette: FixedPalette) -> PaletteFit:
        """Return `fixed_palette`, with a transparent entry appended if the image needs one."""
        if max(fixed_palette.colors) < OPAQUE <= self.histograms.max_color:
            raise QuantizeError(NO_OPAQUE_ENTRY_MESSAGE)
        needs_transparent = self._has_transparent and TRANSPARENT not in fixed_palette.colors
        palette = np.array([*fixed_palette.colors] + [TRANSPARENT] * needs_transparent, np.uint32)
        return PaletteFit(palette, len(palette))

    @cached_property
    def flat_colors(self) -> Colors:
        """The colors of flat areas that are to be entries, if `keeps_flat_colors` is set."""
        settings, frames = self.settings, self.histograms.frames
        can_fix = cluster.METHODS[settings.clustering.method].supports_fixed_centers
        if not (settings.keeps_flat_colors and can_fix and frames):
            return self.fixed_colors[:0]
        colors = visible_areas.find_flat_colors(frames, self.histograms.unbinned)
        return colors[~np.isin(colors, self.fixed_colors)]

    def find_fixed_entries(self, palette: Colors) -> NDArray[np.bool_]:
        """Return the (K,) mask of entries that no refit may move: non-opaque, pinned or flat."""
        return (palette < OPAQUE) | np.isin(palette, np.append(self.fixed_colors, self.flat_colors))

    @cached_property
    def _training_matcher(self) -> ColorMatcher:
        """The matcher of the exact visible colors, sampled and reweighted as the settings ask."""
        histogram = (self.histograms.weighted or self.histograms.unbinned).drop_transparent()
        sample = self.settings.sample
        if sample is not None:
            pixel_count = int(histogram.weights.sum())
            size = max(1, round(sample * pixel_count)) if isinstance(sample, float) else sample
            if size < pixel_count:
                histogram = histogram.draw_sample(size, self.settings.clustering.seed)
        if self.settings.weight_exponent != 1:
            factors: FloatArray | float = 1
            if frames := self.histograms.frames:
                factors = visible_areas.compute_smoothness_weights(
                    histogram.colors, frames, self.space
                )
            histogram = emphasis.reweight_histogram(
                histogram, self.settings.weight_exponent, factors
            )
        if histogram is self.histograms.unbinned:
            return self.matcher
        return ColorMatcher(histogram, self.space, self._jobs)

    def _round_labeled_fit(self, fit: ClusterFit, labels: Labels, k: int) -> PaletteFit:
        """Round the centers of a method that assigns its own `labels`, and merge equal entries."""
        colors = round_centers(self._training_matcher, fit.centers, labels)
        colors = np.concatenate([self.fixed_colors, colors])
        palette, index_map = np.unique(colors, return_inverse=True)
        # The only possible fixed entry is the transparent one, the histogram's first color.
        fixed_count = len(self.fixed_colors)
        all_labels = np.concatenate([index_map[:fixed_count], index_map[fixed_count:][labels]])
        return PaletteFit(palette, k, fit._replace(labels=None), all_labels.astype(np.int32))

    def _snap_to_flat_colors(self, palette_fit: PaletteFit) -> PaletteFit:
        """Move each free entry to its flat color, so that a white background stays white."""
        palette, labels = palette_fit.palette, self.get_labels(palette_fit)
        flat_colors = emphasis.find_entry_flat_colors(self.histograms.unbinned, palette, labels)
        is_kept = (flat_colors == TRANSPARENT) | np.isin(palette, self.flat_colors)
        palette = np.where(is_kept, palette, flat_colors)
        palette[: len(self.fixed_colors)] = self.fixed_colors
        return self._fill_palette(palette, palette_fit.k, palette_fit.fit)

    def _apply_constraint(
        self, unconstrained: PaletteFit, constraint: constraints.ColorConstraint
    ) -> PaletteFit:
        """Return a labeled palette of allowed colors, found by a search from `unconstrained`."""
        palette, k = unconstrained.palette, unconstrained.k
        if self.settings.accents:  # the true pixel counts would discard the accent colors
            labels = self.get_labels(unconstrained)
            histogram = emphasis.build_entry_histogram(self.histograms.unbinned, palette, labels)
            training = ColorMatcher(histogram, self.space)
        else:
            has_visible = self.histograms.max_color != TRANSPARENT
            training = self._training_matcher if has_visible else self.matcher
        palette = constraints.select_allowed_palette(
            training, constraint, self.fixed_colors, palette, k, self._scale_swaps(k)
        )
        palette, labels = constraints.fill_allowed_palette(
            self.matcher, constraint, palette, len(self.fixed_colors), k
        )
        return PaletteFit(palette, k, unconstrained.fit, labels)
