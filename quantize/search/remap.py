"""Remaps an image as its settings require, refitting or pruning the palette where necessary."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from quantize.cluster import METHODS
from quantize.color.histogram import Histogram, count_colors
from quantize.core.choices import MAX_INDEXED_K
from quantize.core.model import Colors, DecodedImage, Indices, Labels, PaletteFit
from quantize.core.settings import Settings
from quantize.core.spool import map_batches
from quantize.measure.usage import count_entry_usage, count_indices
from quantize.palette.builder import PaletteBuilder
from quantize.palette.matcher import ColorMatcher
from quantize.remap.nearest import RemapResult, map_by_label, map_to_nearest
lazy from quantize.remap.dither import dither_frames
lazy from quantize.remap.regions import remove_small_regions
lazy from quantize.remap.temporal import reuse_previous_indices
lazy from quantize.search.dither_fit import refit_for_dithering

MAX_BATCH_PIXELS = 1 << 23  # per batch whose colors are labeled anew, if the histogram is a sample
MAX_RECOMPUTED_K = 32  # up to it, finding the nearest entry again is faster than a label lookup


def remap_image(
    reference: DecodedImage, builder: PaletteBuilder, palette_fit: PaletteFit, settings: Settings
) -> tuple[PaletteFit, RemapResult, int]:
    """Return the final fit, the indices, and the number of regions left under `min_region`."""
    palette_fit, remapped = _assign_indices(reference, builder, palette_fit, settings)
    palette, min_region, small_region_count = palette_fit.palette, settings.min_region, 0
    if min_region > 1:
        remapped, small_region_count = remove_small_regions(
            reference.pixels,
            palette,
            builder.space,
            builder.dimensions,
            remapped,
            min_region,
            settings.jobs,
        )
    if (min_region > 1 or builder.settings.catalog) and not builder.settings.fixed_palette:
        # Such a palette may be a list of materials to buy, so unused entries are dropped.
        is_kept = (remapped.pixel_counts > 0) | np.isin(palette, builder.fixed_colors)
        if not is_kept.all():
            palette_fit = palette_fit._replace(palette=palette[is_kept], labels=None)
            remapped = remapped.select_entries(is_kept)
    return palette_fit, remapped, small_region_count


def _assign_indices(
    reference: DecodedImage, builder: PaletteBuilder, fit: PaletteFit, settings: Settings
) -> tuple[PaletteFit, RemapResult]:
    """Return the fit and the indices. `fit` changes if it has unused entries or is dithered."""
    frames, dithering, jobs = reference.pixels, settings.dither, settings.jobs
    is_dithered = dithering.method != "none"
    is_nearest = not (is_dithered or METHODS[settings.palette.clustering.method].assigns_own_labels)
    max_direct_k = MAX_INDEXED_K if fit.labels is None else MAX_RECOMPUTED_K
    if is_nearest and len(fit.palette) <= max_direct_k:
        remapped = map_to_nearest(frames, fit.palette, builder.space, builder.dimensions, jobs)
        if not builder.has_unused_entries(remapped.pixel_counts):
            return fit, remapped
    fit = builder.with_labels(fit)
    if is_dithered:
        fit = refit_for_dithering(builder, fit, dithering)
    palette, k = fit.palette, len(fit.palette)

    def map_frames(batch: Sequence[Colors], exact: Histogram, labels: Labels) -> Sequence[Indices]:
        if not is_dithered:
            return map_by_label(batch, exact, labels, k, jobs)
        return dither_frames(batch, builder.matcher, palette, exact.colors, labels, dithering, jobs)

    def label_and_map_batch(batch: Sequence[Colors], _: slice) -> Sequence[Indices]:
        histogram = count_colors(batch, jobs)
        labels = ColorMatcher(histogram, builder.space, jobs).match(palette).labels
        return map_frames(batch, histogram, labels)

    if builder.histograms.is_sampled:
        indices = map_batches(label_and_map_batch, frames, jobs, MAX_BATCH_PIXELS)
    else:
        indices = map_frames(frames, builder.histograms.unbinned, builder.get_labels(fit))
        if not is_dithered:
            return fit, RemapResult(indices, np.arange(k), get_entry_usage(builder, fit)[0])
    if reference.is_animated and is_dithered:
        indices = reuse_previous_indices(frames, indices)
    return fit, RemapResult(indices, np.arange(k), count_indices(indices, k))


def get_entry_usage(builder: PaletteBuilder, fit: PaletteFit) -> tuple[NDArray[np.int64], Colors]:
    """Return the (K,) pixel count and most frequent color of each entry, without dithering."""
    histogram = builder.histograms.unbinned
    counts, most_frequent = count_entry_usage(histogram, builder.get_labels(fit), len(fit.palette))
    return counts, histogram.colors[most_frequent]
