"""Restricts entries to a bit depth or a catalog, and searches for the best K allowed colors."""

from abc import ABC, abstractmethod
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from quantize.color.histogram import Histogram
from quantize.color.spaces import WorkingSpace
from quantize.core.errors import QuantizeError
from quantize.core.model import Colors, FloatArray, Labels, pack_channels, view_channels
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.core.settings import BitDepth, ClusterSettings
from quantize.kernels.swap_search import NearestTwo, swap_entries
from quantize.palette.matcher import NO_OPAQUE_ENTRY_MESSAGE, ColorMatcher
from quantize.palette.refinement import find_most_frequent_opaque, round_centers

ROUND_DOWN, ROUND_UP, ROUND_NEAREST = range(3)  # the rows of `_build_rounding_table`
MIN_SEARCH_CELLS = 2048  # the swap search runs on aggregated cells; Lloyd steps use every color
MAX_SEARCHED_K = 512  # above it, there are too few cells per entry
PERTURBED_ENTRY_COUNT = 3  # replaced at random in each trial, to escape a local minimum
FULL_SEARCH_MAX_CANDIDATES = 512  # above it, each trial takes longer, so there are fewer trials
MAX_LLOYD_STEPS = 8


class ColorConstraint(ABC):
    """A set of allowed colors. No method maps an opaque color to a non-opaque one."""

    @abstractmethod
    def find_nearest(self, colors: Colors) -> Colors:
        """Return the nearest allowed color to each of `colors`."""

    @abstractmethod
    def find_candidates(self, colors: Colors) -> Colors:
        """Return the distinct allowed colors to try as replacements for `colors`."""


class DepthConstraint(ColorConstraint):
    """The colors that a display with `depth` bits per channel can show."""

    def __init__(self, depth: BitDepth) -> None:
        self._depth = depth

    def find_nearest(self, colors: Colors) -> Colors:
        """Round each channel of `colors` to the nearest level."""
        return round_to_depth(colors, self._depth)

    def find_candidates(self, colors: Colors) -> Colors:
        """Return the corners of each color's grid cell; for an allowed color, adjacent levels."""
        rgba = view_channels(colors).astype(int)
        offsets = np.array([[-1, -1, -1, 0], [1, 1, 1, 0]])
        shifted = np.concatenate([pack_channels((rgba + row).clip(0, 255)) for row in offsets])
        corners = product((ROUND_DOWN, ROUND_UP), repeat=3)
        return np.unique([round_to_depth(shifted, self._depth, modes) for modes in corners])


class CatalogConstraint(ColorConstraint):
    """A list of packed colors, compared in `space`."""

    def __init__(self, space: WorkingSpace, colors: tuple[int, ...]) -> None:
        self._space, self._colors = space, np.unique(np.array(colors, np.uint32))

    def find_nearest(self, colors: Colors) -> Colors:
        """Return the nearest eligible catalog color to each of `colors`."""
        if self._colors.max() < OPAQUE <= colors.max():
            raise QuantizeError(NO_OPAQUE_ENTRY_MESSAGE)
        matcher = ColorMatcher(Histogram(colors, colors, np.ones(len(colors))), self._space)
        return self._colors[matcher.match(self._colors).labels]

    def find_candidates(self, colors: Colors) -> Colors:
        """Return the whole catalog."""
        return self._colors


def round_to_depth(
    colors: Colors, depth: BitDepth, modes: tuple[int, ...] = (ROUND_NEAREST,) * 3
) -> Colors:
    """Return `colors` with R, G and B rounded to `depth`, each by its mode. Alpha is unchanged."""
    rgba = view_channels(np.array(colors))
    for channel, (bit_count, mode) in enumerate(zip(depth, modes, strict=True)):
        rgba[:, channel] = _build_rounding_table(bit_count)[mode, rgba[:, channel]]
    return pack_channels(rgba)


@cache
def _build_rounding_table(bit_count: int) -> NDArray[np.int64]:
    """Return (3, 256) 8-bit levels, by mode and value. Levels expand by bit replication."""
    levels = np.array([int((f"{code:0{bit_count}b}" * 8)[:8], 2) for code in range(1 << bit_count)])
    values = np.arange(256)
    lower = levels[levels.searchsorted(values, "right") - 1]
    upper = levels[levels.searchsorted(values)]
    return np.array([lower, upper, np.where(values - lower <= upper - values, lower, upper)])


def select_allowed_palette(
    training: ColorMatcher,
    constraint: ColorConstraint,
    fixed_colors: Colors,
    initial: Colors,
    k: int,
    settings: ClusterSettings,
) -> Colors:
    """Return at most `k` entries for the `training` colors: `fixed_colors`, then allowed colors.

    The cost is never above that of moving each entry of `initial` to its nearest allowed color.
    """
    initial, fixed_count = initial[~np.isin(initial, fixed_colors)], len(fixed_colors)
    if not len(initial) and fixed_count in (k, 0):
        return fixed_colors
    nearest = constraint.find_nearest(initial) if len(initial) else initial
    palettes = [baseline := _append_distinct(fixed_colors, nearest)[:k]]
    if fixed_count < k <= MAX_SEARCHED_K:
        candidates = constraint.find_candidates(np.concatenate([fixed_colors, initial]))
        candidates = _append_distinct(baseline, candidates)
        palettes.append(_search_swaps(training, candidates, fixed_count, k, settings))
    eligible = filter(training.can_match, palettes)
    results = [_refine_palette(training, constraint, palette, fixed_count) for palette in eligible]
    return min(results, key=lambda result: result[0])[1] if results else baseline


def _append_distinct(palette: Colors, colors: Colors) -> Colors:
    """Append the visible `colors` that `palette` lacks. A transparent entry is always fixed."""
    return np.concatenate([palette, np.setdiff1d(colors[colors != TRANSPARENT], palette)])


def _search_swaps(
    training: ColorMatcher, candidates: Colors, fixed_count: int, k: int, settings: ClusterSettings
) -> Colors:
    """Return `k` of the `candidates`, by iterated k-medoids swaps starting from the first `k`."""
    if len(candidates) <= k:
        return candidates
    cells = training.points.aggregate_cells(max(MIN_SEARCH_CELLS, settings.search_cells * k))
    points = _to_padded_rows(cells.coordinates)
    candidate_points = _to_padded_rows(training.space.to_coordinates(candidates, 4))
    shape = cells.count, 2
    scratch = NearestTwo(np.empty(shape, np.int32), np.empty(shape, np.float32)), np.empty(k)

    def run_swaps(indices: Labels) -> float:
        return swap_entries(points, cells.weights, candidate_points, indices, fixed_count, *scratch)

    best = np.arange(k, dtype=np.int32)
    best_cost = run_swaps(best)
    rng = np.random.default_rng(settings.seed)
    trial_count = settings.swaps * FULL_SEARCH_MAX_CANDIDATES // len(candidates)
    for _ in range(min(trial_count, settings.swaps)):
        trial, unselected = best.copy(), np.setdiff1d(np.arange(len(candidates)), best)
        count = min(PERTURBED_ENTRY_COUNT, k - fixed_count, len(unselected))
        replacements = rng.permutation(unselected)[:count]
        trial[fixed_count + rng.permutation(k - fixed_count)[:count]] = replacements
        if (cost := run_swaps(trial)) < best_cost:
            best, best_cost = trial, cost
    return candidates[best]


def _to_padded_rows(coordinates: FloatArray) -> NDArray[np.float32]:
    """Return (3 or 4, N) `coordinates` as (N, 4) rows, padded with zeros."""
    return np.pad(coordinates.T, [(0, 0), (0, 4 - len(coordinates))]).astype(np.float32, "C")


def _refine_palette(
    training: ColorMatcher, constraint: ColorConstraint, palette: Colors, fixed_count: int
) -> tuple[float, Colors]:
    """Return the cost and the palette after Lloyd steps that round each mean to `constraint`."""
    assignment, is_fixed = training.match(palette), np.arange(len(palette)) < fixed_count
    for _ in range(MAX_LLOYD_STEPS):
        means = assignment.compute_means(training.to_centers(palette))
        updated = constraint.find_nearest(round_centers(training, means, assignment.labels))
        updated = np.where(is_fixed | (updated == TRANSPARENT), palette, updated)
        if np.array_equal(updated, palette):
            break
        if (reassignment := training.match(updated)).cost >= assignment.cost:
            break
        palette, assignment = updated, reassignment
    return assignment.cost, palette


def fill_allowed_palette(
    matcher: ColorMatcher, constraint: ColorConstraint, palette: Colors, fixed_count: int, k: int
) -> tuple[Colors, Labels]:
    """Drop unused entries, and add allowed colors that lower the error, up to `k` entries.

    The first `fixed_count` entries are kept. Return the palette and the (N,) labels of the colors
    of `matcher`. No color is added twice, so the loop terminates.
    """
    colors, weights = matcher.histogram.colors, matcher.histogram.weights
    if not matcher.can_match(palette):
        opaque_entry = constraint.find_nearest(find_most_frequent_opaque(matcher))
        palette = np.concatenate([palette[: k - 1], opaque_entry])
    candidates = None
    while True:
        assignment = matcher.match(palette)
        is_kept = (assignment.weights > 0) | (np.arange(len(palette)) < fixed_count)
        palette, labels = palette[is_kept], (is_kept.cumsum() - 1)[assignment.labels]
        if len(palette) == k:
            break
        if candidates is None:
            candidates, candidate_labels = np.unique_inverse(constraint.find_nearest(colors))
            points = matcher.to_centers(candidates).T[:, candidate_labels]
            min_distances = ((points - matcher.points.coordinates) ** 2).sum(axis=0)
            is_tried = np.zeros(len(candidates), bool)
        color_gains = (assignment.distances - min_distances).clip(0) * weights
        gains = np.bincount(candidate_labels, color_gains)
        gains[is_tried | np.isin(candidates, [TRANSPARENT, *palette])] = 0
        best = (-gains).argsort(kind="stable")[: min(k - len(palette), np.count_nonzero(gains))]
        if not len(best):
            break
        is_tried[best] = True
        palette = np.concatenate([palette, candidates[best]])
    return palette, labels.astype(np.int32)
