"""Refits a palette for dithering.

Cluster means lie inside the convex hull of the colors, so no mixture of them reaches its boundary.
Like Lloyd's algorithm, the refit alternates two steps: dither a downsampled copy of the image, then
solve for the entries that minimize the error of its block means. The constants are tuned for
SSIMULACRA2 and butteraugli with `make bench`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantize.cluster import METHODS
from quantize.color.histogram import Histogram, count_colors
from quantize.color.histogram_cache import HistogramCache
from quantize.color.pixels import resize_nearest
from quantize.core.model import Colors, Indices, PaletteFit, pack_channels, view_channels
from quantize.core.rgba import OPAQUE
from quantize.core.settings import DitherSettings
from quantize.measure.usage import count_entry_usage, count_indices
from quantize.palette.builder import PaletteBuilder
from quantize.palette.matcher import ColorMatcher
lazy from quantize.color.linear_light import SENSITIVITY_PARAMETERS, LinearLightSpace
lazy from quantize.kernels.dither_fit import (
    NormalEquations,
    accumulate_block_errors,
    solve_in_gamut,
)
lazy from quantize.palette.constraints import ColorConstraint
lazy from quantize.palette.emphasis import find_entry_flat_colors
lazy from quantize.remap.dither import dither_frames

MAX_REFITTED_K = 128  # above it, few colors are outside the convex hull of the entries
MAX_RESTART_K = 32  # up to it, a second initial palette competes with the fitted one
RESTART_WEIGHT_EXPONENT = 0.85  # of the pixel counts, for that second palette
INITIAL_ITERATIONS = 3  # for each initial palette
FINAL_ITERATIONS = 7  # for the best of them
MAX_ACCENT_FRACTION = 0.02  # of the pixels; with `accents`, smaller entries do not move
OVER_RELAXATION = 1.5  # the dither pattern adapts to the entries, so each solution undershoots
SAMPLE_PIXELS = 40_000
SAMPLE_FRAMES = 8
SAMPLE_CELL_MASK = 0xF8F8F8F8  # sample colors that agree in these bits are replaced by their mean
BLOCK_SIDES = (1, 2, 4, 8)  # pixels
# For each of BLOCK_SIDES: the error weights for luminance, red-green and yellow-blue.
# Small blocks limit the noise; vision averages chroma over a larger area than luminance.
BLOCK_WEIGHTS = ((0.05, 0.01, 0.01), (0.2, 0.03, 0.03), (0.6, 0.4, 0.5), (0.4, 0.9, 1.2))
TILE_SIDE = max(BLOCK_SIDES)  # pixels


class RefitState(NamedTuple):
    """The progress of the refit from one initial palette."""

    best_cost: float
    best_palette: Colors  # of those evaluated
    next_palette: Colors  # for the next iteration to evaluate


def refit_for_dithering(
    builder: PaletteBuilder, palette_fit: PaletteFit, dithering: DitherSettings
) -> PaletteFit:
    """Return the labeled `palette_fit` with its opaque entries moved and its labels recomputed."""
    settings, constraint, palette = builder.settings, builder.constraint, palette_fit.palette
    is_fitted = not settings.fixed_palette and (palette_fit.fit or constraint)
    is_movable = is_fitted and METHODS[settings.clustering.method].supports_fixed_centers
    if dithering.method == "none" or not is_movable or palette_fit.k > MAX_REFITTED_K:
        return palette_fit
    if builder.histograms.weighted:  # the refit would weight every pixel equally
        return palette_fit
    histogram, labels = builder.histograms.unbinned, builder.get_labels(palette_fit)
    if np.array_equal(palette[labels], histogram.colors):
        return palette_fit

    is_fixed = builder.find_fixed_entries(palette)
    if settings.accents:
        pixel_counts = count_entry_usage(histogram, labels, len(palette))[0]
        is_fixed |= pixel_counts < MAX_ACCENT_FRACTION * pixel_counts.sum()
    # An entry is fixed at its flat color, so that this color is not dithered.
    flat_colors = find_entry_flat_colors(histogram, palette, labels)
    is_flat = (flat_colors >= OPAQUE) & ~is_fixed
    if constraint:
        is_flat &= flat_colors == palette
    palette, is_fixed = np.where(is_flat, flat_colors, palette), is_fixed | is_flat

    sample, fixed_colors = DitherSample(builder, dithering), palette[is_fixed]
    initials = [np.concatenate([fixed_colors, palette[~is_fixed]])]
    if constraint:
        initials = _fill_for_mixing(sample, constraint, [*initials, fixed_colors], palette_fit.k)
    elif len(palette) <= MAX_RESTART_K and not settings.accents:
        initials += _fit_restart(sample.matcher.histogram, builder, fixed_colors, len(palette))

    def run_iterations(state: RefitState, iteration_count: int) -> RefitState:
        """Advance `state`. An entry does not move to a color that another entry has."""
        for _ in range(iteration_count):
            current, updated = state.next_palette, state.next_palette.copy()
            cost, solution = sample.solve_entries(current, len(fixed_colors))
            solution = constraint.find_nearest(solution) if constraint else solution
            for index in range(len(fixed_colors), len(updated)):
                if solution[index] not in updated:
                    updated[index] = solution[index]
            if cost < state.best_cost:
                state = RefitState(cost, current, updated)
            state = state._replace(next_palette=updated)
            if np.array_equal(updated, current):
                break
        return state

    states = [RefitState(math.inf, initial, initial) for initial in initials]
    states = [run_iterations(state, INITIAL_ITERATIONS) for state in states]
    best_state = min(states, key=lambda state: state.best_cost)
    palette = run_iterations(best_state, FINAL_ITERATIONS).best_palette
    return palette_fit._replace(palette=palette, labels=builder.matcher.match(palette).labels)


def _fit_restart(
    histogram: Histogram, builder: PaletteBuilder, fixed_colors: Colors, k: int
) -> list[Colors]:
    """Return zero or one initial palettes that favor rare colors, since the refit is local."""
    pinned_colors = fixed_colors[fixed_colors >= OPAQUE]
    opaque = histogram.select(histogram.colors >= OPAQUE)
    if len(fixed_colors) == k or len(opaque.colors) <= k:
        return []
    settings = builder.settings._replace(
        space="perceptual",
        pinned_colors=tuple(pinned_colors.tolist()),
        sample=None,
        weight_exponent=RESTART_WEIGHT_EXPONENT,
        keeps_flat_colors=False,
    )
    histograms, free_count = HistogramCache.from_histogram(opaque), k - len(fixed_colors)
    restart_builder = PaletteBuilder(histograms, builder.space.profile, settings, 1)
    fitted = restart_builder.fit(free_count + len(pinned_colors)).palette
    palette = np.concatenate([fixed_colors, fitted[len(pinned_colors) :]])
    return [palette] if len(np.unique(palette)) == k else []


def _fill_for_mixing(
    sample: DitherSample, constraint: ColorConstraint, initials: list[Colors], k: int
) -> list[Colors]:
    """Fill each of `initials` to `k` entries with the allowed colors that dithering uses most.

    Such a color may be the nearest entry of no pixel, such as white for a dark gray image.
    """
    candidates = np.union1d(initials[0], constraint.find_candidates(initials[0]))
    counts = count_indices([sample.dither(candidates)], len(candidates)) * (candidates >= OPAQUE)
    ranked = candidates[(-counts).argsort(kind="stable")[: np.count_nonzero(counts)]]
    filled = [np.concatenate([colors, ranked[~np.isin(ranked, colors)]])[:k] for colors in initials]
    return [palette for palette in filled if len(palette) == len(filled[0])]


class DitherSample:
    """A downsampled copy of an image, on which palettes are evaluated."""

    def __init__(self, builder: PaletteBuilder, dithering: DitherSettings) -> None:
        histograms, self._dithering = builder.histograms, dithering
        frames = histograms.frames
        pixels = _downsample_frames(frames) if frames else _synthesize_pixels(histograms.unbinned)
        self._pixels = _bin_colors(pixels)
        self.matcher = ColorMatcher(count_colors([self._pixels]), builder.space)
        self._light = LinearLightSpace(builder.space.profile)
        means = self._light.to_points(self._pixels.ravel()).reshape(*pixels.shape, -1)
        self._means = {1: means}  # by block side
        for side in BLOCK_SIDES[1:]:
            means = (means[::2, ::2] + means[::2, 1::2] + means[1::2, ::2] + means[1::2, 1::2]) / 4
            self._means[side] = means

    def dither(self, palette: Colors) -> Indices:
        """Return the sample's dithered indices into `palette`."""
        matcher, frames = self.matcher, [self._pixels]
        colors, labels = matcher.histogram.colors, matcher.match(palette).labels
        return dither_frames(frames, matcher, palette, colors, labels, self._dithering, 1)[0]

    def solve_entries(self, palette: Colors, fixed_count: int) -> tuple[float, Colors]:
        """Return the cost of dithering with `palette`, and better entries for the same indices."""
        indices, k = self.dither(palette).astype(np.int32), len(palette)
        entries = self._light.to_points(palette)
        equations = NormalEquations(np.zeros((3, k, k)), np.zeros((3, k)))
        scratch, cost = np.zeros((2, k), np.int32), 0.0
        for (side, means), axis_weights in zip(self._means.items(), BLOCK_WEIGHTS, strict=True):
            weights = np.array(axis_weights, np.float32) * side**2
            cost += accumulate_block_errors(
                means, indices, entries, side, weights, SENSITIVITY_PARAMETERS, equations, scratch
            )
        equations.residuals[:] *= OVER_RELAXATION
        linear_rgb = self._light.to_linear_rgb(palette)
        solve_in_gamut(equations, self._light.rgb_to_axes, fixed_count, linear_rgb)
        return cost, self._light.to_colors(linear_rgb)


def _downsample_frames(frames: Sequence[Colors]) -> Colors:
    """Return evenly spaced pixels of evenly spaced `frames`, stacked vertically in whole tiles."""
    frames = frames[:: math.ceil(len(frames) / SAMPLE_FRAMES)]
    height, width = frames[0].shape
    scale = min(1, math.sqrt(SAMPLE_PIXELS / (len(frames) * height * width)))
    width, height = (
        TILE_SIDE * min(max(round(side * scale / TILE_SIDE), 1), SAMPLE_PIXELS // TILE_SIDE**2)
        for side in (width, height)
    )
    return np.vstack([resize_nearest(frame, (width, height)) for frame in frames])


def _synthesize_pixels(histogram: Histogram) -> Colors:
    """Return a square image with the distribution of `histogram`, and similar colors adjacent."""
    side = math.isqrt(SAMPLE_PIXELS) // TILE_SIDE * TILE_SIDE
    cumulative_weights = histogram.weights.cumsum()
    quantiles = (np.arange(side * side) + 0.5) * (cumulative_weights[-1] / side**2)
    colors = histogram.colors[cumulative_weights.searchsorted(quantiles)]
    return colors.reshape(-1, side, TILE_SIDE).swapaxes(1, 2).reshape(side, side).copy()


def _bin_colors(pixels: Colors) -> Colors:
    """Replace each pixel with its cell's mean. Dithering costs more per color than per pixel."""
    # Two spare bits keep opaque, translucent and transparent pixels in separate cells.
    keys = (pixels & SAMPLE_CELL_MASK) | (pixels >= OPAQUE) | (pixels > 0) * np.uint32(2)
    cells = np.unique_inverse(keys.ravel()).inverse_indices
    sums = [np.bincount(cells, channel) for channel in view_channels(pixels.ravel()).T]
    return pack_channels(np.rint(sums / np.bincount(cells)).T)[cells].reshape(pixels.shape)
