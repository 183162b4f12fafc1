"""`--accents`: a palette that keeps small areas of a distinct color, and flat colors exactly.

Flat colors become entries unchanged. The other colors are clustered with weights that favor rare
and saturated colors and discount the blends along antialiased edges. Each entry is then computed
from its cluster's true pixel counts. The constants are tuned on logos, charts and screenshots.

`points` is (4, N) in RGB, where antialiasing interpolates along straight lines.
`transparent` is the (4, 1) transparent point if the image has one, and otherwise (4, 0).
"""

from collections.abc import Sequence
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize import cluster
from quantize.cluster.points import WeightedPoints
from quantize.cluster.seeding import InitialState
from quantize.color.histogram import Histogram, count_colors, merge_histograms
from quantize.color.spaces import WorkingSpace
from quantize.core.model import ClusterFit, ColorProfile, Colors, FloatArray
from quantize.core.parallel import split_rows
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.core.settings import ClusterSettings

CHROMA_SCALE = 2.5  # of differences in hue or saturation, relative to those in lightness
MAX_COARSE_K = 32
COARSE_CELL_MASK = 0xF0F0F0F0  # the bits that identify a color's cell, up to MAX_COARSE_K
FINE_CELL_MASK = 0xF8F8F8F8

FLAT_RADIUS = 10  # RGB distance
MIN_PEAK_FRACTION = 0.3  # of the pixels within FLAT_RADIUS, for one exact color to be flat
MIN_STROKE_PIXELS = 8  # for a flat color that fills no area
MAX_FLAT_CANDIDATES = 96  # the most frequent colors, among which flat colors are searched
MIN_LARGE_FRACTION = 0.05  # of all pixels, for a flat color to count even in a photograph
MIN_FLAT_ART_COVERAGE = 0.5  # the fraction of flat art that its most frequent colors cover

BLEND_RADIUS = 6  # the RGB distance of a blend from the line between two more frequent colors
BLEND_RADIUS_PER_LENGTH = 0.03  # added to BLEND_RADIUS, per unit of that line's length
MIN_BLEND_WEIGHT_FRACTION = 0.02  # of its weight, which a blend always keeps
MIN_STROKE_BLEND_RATIO = 0.5  # for a stroke color on such a line; see `_compute_blend_ratios`
MAX_BLEND_ENDPOINTS = 16
MIN_ENDPOINT_DISTANCE = 40  # RGB distance

type GroupLabels = NDArray[np.intp]  # (N,) consecutive integers from 0


class FlatColors(NamedTuple):
    """Indices of flat colors, most frequent first. Each list starts with the previous one."""

    large: list[int]
    solid: list[int]  # adds those that surround a pixel on all four sides
    all: list[int]  # adds those that occur only in thin strokes


def fit_accent_palette(
    histogram: Histogram,
    frames: Sequence[Colors],
    profile: ColorProfile,
    fixed_colors: Colors,
    k: int,
    settings: ClusterSettings,
) -> tuple[Colors, ClusterFit | None]:
    """Return at most `k` entries, starting with `fixed_colors`, and the clustering if one ran.

    `histogram` holds the exact visible colors of `frames`, which may be empty.
    """
    rgb, colors = WorkingSpace("rgb", profile), histogram.colors
    points, weights = rgb.to_coordinates(colors, 4).astype(float), histogram.weights.astype(float)
    transparent = rgb.to_coordinates(fixed_colors[fixed_colors == TRANSPARENT], 4).astype(float)
    flat = _find_flat_colors(colors, points, weights, transparent, frames)
    prefixes = [
        np.concatenate([fixed_colors, colors[indices][~np.isin(colors[indices], fixed_colors)]])
        for indices in flat
    ]
    fixed = max([prefixes[0][:k], *(prefix for prefix in prefixes if len(prefix) <= k)], key=len)
    if len(fixed) == k:
        return fixed, None

    # Opaque colors get separate cells, so that their means are opaque.
    cell_mask = COARSE_CELL_MASK if k <= MAX_COARSE_K else FINE_CELL_MASK
    cells = np.unique_inverse((colors & cell_mask) | (colors >= OPAQUE)).inverse_indices
    counts = np.bincount(cells, weights).astype(float)
    means = _compute_means(points, weights, cells)
    if len(counts) <= k - len(fixed):
        return np.concatenate([fixed, colors[_find_most_frequent(weights, cells)]]), None
    ratios = _compute_blend_ratios(means, counts, _find_peaks(means, counts), transparent)
    purity = ratios.clip(MIN_BLEND_WEIGHT_FRACTION, 1)
    purity[cells[flat.all]] = 1

    coordinates = _to_chroma_scaled(rgb.to_colors(means.T), profile)
    emphasized = WeightedPoints(coordinates, np.sqrt(counts) * purity)
    initial = InitialState(_to_chroma_scaled(fixed, profile).T, len(fixed))
    fit = cluster.fit_clusters(emphasized, k, settings, initial)
    used_centers, labels = np.unique_inverse(emphasized.assign_nearest(fit.centers).labels)
    entries = _compute_entries(
        rgb, colors, points, weights * purity[cells], labels[cells], flat.all
    )
    return np.concatenate([fixed, entries[used_centers >= len(fixed)]]), fit


def _to_chroma_scaled(colors: Colors, profile: ColorProfile) -> FloatArray:
    """Return (4, N) perceptual coordinates, with both chroma axes scaled by CHROMA_SCALE."""
    scales = np.array([1, CHROMA_SCALE, CHROMA_SCALE, 1], np.float32)[:, None]
    return WorkingSpace("perceptual", profile).to_coordinates(colors, 4) * scales


def _compute_entries(
    rgb: WorkingSpace,
    colors: Colors,
    points: FloatArray,
    weights: FloatArray,
    labels: GroupLabels,
    flat: list[int],
) -> Colors:
    """Return each cluster's most frequent color if that is flat, and otherwise its mean."""
    totals, modes = np.bincount(labels, weights), _find_most_frequent(weights, labels)
    means = _compute_means(points, weights, labels)
    means[3, 2 * np.bincount(labels, weights * (colors >= OPAQUE)) > totals] = 0
    is_flat = (weights[modes] >= MIN_PEAK_FRACTION * totals) | np.isin(modes, flat)
    return np.where(is_flat, colors[modes], rgb.to_colors(means.T))


def _compute_means(points: FloatArray, weights: FloatArray, labels: GroupLabels) -> FloatArray:
    """Return the (4, G) weighted mean of each group."""
    sums = np.array([np.bincount(labels, weights * row) for row in points])
    return sums / np.bincount(labels, weights)


def _find_most_frequent(weights: FloatArray, labels: GroupLabels) -> NDArray[np.intp]:
    """Return the (G,) index of the largest weight in each group."""
    maxima, indices = np.zeros(labels.max() + 1), np.full(labels.max() + 1, len(labels))
    np.maximum.at(maxima, labels, weights)
    largest = np.flatnonzero(weights == maxima[labels])
    np.minimum.at(indices, labels[largest], largest)
    return indices


def _find_largest(weights: FloatArray, count: int) -> list[int]:
    """Return the indices of the `count` largest positive `weights`, in descending order."""
    threshold = np.partition(weights, -count)[-count] if len(weights) > count else 0
    indices = np.flatnonzero((weights >= threshold) & (weights > 0))
    return indices[(-weights[indices]).argsort(kind="stable")[:count]].tolist()


def _find_peaks(points: FloatArray, weights: FloatArray) -> list[int]:
    """Return the indices of the heaviest points that are over MIN_ENDPOINT_DISTANCE apart."""
    peaks: list[int] = []
    remaining = weights.copy()
    while len(peaks) < MAX_BLEND_ENDPOINTS and remaining.any():
        peaks.append(int(remaining.argmax()))
        remaining[_is_near(points, points[:, peaks[-1]], MIN_ENDPOINT_DISTANCE)] = 0
    return peaks


def _find_flat_colors(
    colors: Colors,
    points: FloatArray,
    weights: FloatArray,
    transparent: FloatArray,
    frames: Sequence[Colors],
) -> FlatColors:
    """Separate flat colors from antialiasing blends. Outside flat art, only large ones count."""
    frequent = _find_largest(weights, MAX_FLAT_CANDIDATES)
    large = [
        index
        for index in frequent
        if weights[index] >= MIN_LARGE_FRACTION * weights.sum() and _is_peak(points, weights, index)
    ]
    if weights[frequent].sum() < MIN_FLAT_ART_COVERAGE * weights.sum():
        return FlatColors(large, large, large)

    solid, interior_counts = [*large], _count_interior_pixels(colors, frames)
    for index in _find_largest(interior_counts, MAX_FLAT_CANDIDATES):
        if _is_distinct(points, solid, index) and _is_peak(points, interior_counts, index):
            solid.append(index)
    flat = [*solid]
    for index in frequent:
        if weights[index] >= MIN_STROKE_PIXELS and _is_distinct(points, flat, index):
            subset = [*flat[:MAX_BLEND_ENDPOINTS], index]
            ends = range(len(subset) - 1)
            ratios = _compute_blend_ratios(points[:, subset], weights[subset], ends, transparent)
            if ratios[-1] >= MIN_STROKE_BLEND_RATIO and _is_peak(points, weights, index):
                flat.append(index)
    if weights[flat].sum() < MIN_FLAT_ART_COVERAGE * weights.sum():  # gradients of few colors
        return FlatColors(large, large, large)
    return FlatColors(large, solid, flat)


def _compute_blend_ratios(
    points: FloatArray, weights: FloatArray, endpoints: Sequence[int], transparent: FloatArray
) -> FloatArray:
    """Return (N,) ratios of each point's weight to that of the lighter endpoint of its line.

    Lines join each pair of `points[:, endpoints]` and `transparent`. A point on several
    lines gets the smallest ratio, and a point on none gets infinity.
    """
    anchors = [(points[:, index], weights[index]) for index in endpoints]
    anchors += [(point, np.inf) for point in transparent.T]
    ratios = np.full(len(weights), np.inf)
    for (start, start_weight), (end, end_weight) in combinations(anchors, 2):
        direction, offsets = (end - start)[:, None], points - start[:, None]
        length = np.sqrt((direction**2).sum())
        projections = (offsets * direction).sum(axis=0) / length
        squared_distances = (offsets**2).sum(axis=0) - projections**2
        is_between = (projections > FLAT_RADIUS) & (projections < length - FLAT_RADIUS)
        is_between &= squared_distances <= (BLEND_RADIUS + BLEND_RADIUS_PER_LENGTH * length) ** 2
        np.minimum(ratios, weights / min(start_weight, end_weight), out=ratios, where=is_between)
    return ratios


def _is_near(points: FloatArray, center: FloatArray, radius: float) -> NDArray[np.bool_]:
    return ((points - center[:, None]) ** 2).sum(axis=0) <= radius**2


def _is_distinct(points: FloatArray, flat: list[int], index: int) -> bool:
    """Return whether point `index` is over FLAT_RADIUS from all the points in `flat`."""
    return not _is_near(points[:, flat], points[:, index], FLAT_RADIUS).any()


def _is_peak(points: FloatArray, weights: FloatArray, index: int) -> bool:
    """Return whether point `index` dominates its neighborhood, unlike one band of a gradient."""
    candidates = np.flatnonzero(abs(points[1] - points[1, index]) <= FLAT_RADIUS)
    neighbors = candidates[_is_near(points[:, candidates], points[:, index], FLAT_RADIUS)]
    return bool(weights[index] >= MIN_PEAK_FRACTION * weights[neighbors].sum())


def _count_interior_pixels(colors: Colors, frames: Sequence[Colors]) -> FloatArray:
    """Return, for each of `colors`, the number of its pixels whose four neighbors equal it."""
    # Strips overlap by two rows, because their first and last rows serve only as neighbors.
    interiors = (
        _select_interior_pixels(frame[rows.start : rows.stop + 2])
        for frame in frames
        for rows in split_rows(*frame.shape)
    )
    histograms = (count_colors([pixels[:, None]]) for pixels in interiors if len(pixels))
    counts = np.zeros(len(colors))
    if first := next(histograms, None):
        merged = merge_histograms(chain([first], histograms))
        _, targets, sources = np.intersect1d(colors, merged.colors, True, return_indices=True)
        counts[targets] = merged.weights[sources]
    return counts


def _select_interior_pixels(pixels: Colors) -> Colors:
    inner = pixels[1:-1, 1:-1]
    is_interior = (inner == pixels[:-2, 1:-1]) & (inner == pixels[2:, 1:-1])
    is_interior &= (inner == pixels[1:-1, :-2]) & (inner == pixels[1:-1, 2:])
    return inner[is_interior]
