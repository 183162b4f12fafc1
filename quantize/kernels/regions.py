"""Merges small regions of equal indices into their neighbors. Pixels are in row-major order."""

from typing import NamedTuple

import numpy as np

from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.kernels.arrays import Doubles, Floats2D, Ints, Words
from quantize.kernels.coordinates import SpaceConversion, convert_colors
from quantize.kernels.runtime.kernel import Kernel, kernel_helper

NONE = -1
BATCH_SIZE = 64  # pixels that are converted to the working space at a time
ABOVE, BELOW, RIGHT, LEFT = range(4)


class RegionForest(NamedTuple):
    """Scratch for P pixels: a union-find forest, and a bucket queue of regions by size."""

    parents: Ints  # (P,) a root holds the negated size of its region
    successors: Ints  # (P,) the next pixel of the same region, in a circular list
    links: Ints  # (P,) the next pixel in the same bucket
    buckets: Ints  # (N,) for each size under N, a pixel of the first queued region
    sums: Doubles  # (D,) of one region's coordinates


class RegionColors(NamedTuple):
    """The P source pixels and the K entries."""

    pixels: Words  # (P,)
    palette: Words  # (K,)
    centers: Floats2D  # (D, K) the entries in the working space
    batch: Words  # (BATCH_SIZE,) scratch for a region's pixels
    points: Floats2D  # (D, BATCH_SIZE) scratch for their coordinates


@kernel_helper
def _find_root(parents: Ints, pixel: int) -> int:
    while parents[pixel] >= 0:
        if parents[parents[pixel]] >= 0:
            parents[pixel] = parents[parents[pixel]]
        pixel = parents[pixel]
    return pixel


@kernel_helper
def _union_regions(forest: RegionForest, first: int, second: int) -> None:
    parents, successors = forest.parents, forest.successors
    first, second = _find_root(parents, first), _find_root(parents, second)
    if first != second:
        if parents[first] > parents[second]:
            first, second = second, first
        parents[first] += parents[second]
        parents[second] = first
        successors[first], successors[second] = successors[second], successors[first]


@kernel_helper
def _enqueue_if_small(forest: RegionForest, pixel: int) -> None:
    size = -forest.parents[_find_root(forest.parents, pixel)]
    if size < len(forest.buckets):
        forest.links[pixel], forest.buckets[size] = forest.buckets[size], pixel


@kernel_helper
def _get_neighbor(pixel: int, side: int, width: int, pixel_count: int) -> int:
    """Return the pixel adjacent on `side`, or `pixel` itself at the image border."""
    if side <= BELOW:
        neighbor = pixel + (width if side == BELOW else -width)
        return neighbor if 0 <= neighbor < pixel_count else pixel
    step = 1 if side == RIGHT else -1
    return pixel + step if 0 <= np.uint32(pixel) % np.uint32(width) + step < width else pixel


@kernel_helper
def _find_best_entry(
    indices: Ints,
    width: int,
    source: RegionColors,
    conversion: SpaceConversion,
    forest: RegionForest,
    root: int,
) -> int:
    """Return the eligible entry adjacent to region `root` with the least error, or NONE."""
    pixels, palette, centers, batch, points = source
    sums, size, has_opaque = forest.sums, -forest.parents[root], False
    for axis in range(len(sums)):
        sums[axis] = 0
    pixel = root
    for start in range(0, size, BATCH_SIZE):
        count = min(size - start, BATCH_SIZE)
        for index in range(count):
            batch[index], pixel = pixels[pixel], forest.successors[pixel]
            if batch[index] == TRANSPARENT:
                return NONE
            has_opaque |= batch[index] >= OPAQUE
        convert_colors(batch[:count], False, conversion, points)
        for axis in range(len(sums)):
            for index in range(count):
                sums[axis] += points[axis, index]
    best, min_error = NONE, np.inf
    for _ in range(size):
        for side in range(4):
            entry = indices[_get_neighbor(pixel, side, width, len(indices))]
            if entry == indices[root] or (has_opaque and palette[entry] < OPAQUE):
                continue
            error = 0.0  # without the pixels' squared norms, which are equal for every entry
            for axis in range(len(sums)):
                coordinate = np.float64(centers[axis, entry])
                error += coordinate * (size * coordinate - 2 * sums[axis])
            if error < min_error or (error == min_error and palette[entry] < palette[best]):
                best, min_error = entry, error
        pixel = forest.successors[pixel]
    return best


@Kernel
def merge_small_regions(
    indices: Ints,
    width: int,
    source: RegionColors,
    conversion: SpaceConversion,
    forest: RegionForest,
) -> int:
    """Recolor the regions of under N pixels in `indices`, smallest first; return how many remain.

    A region is read again only after it has merged with one at least as large, so no pixel is
    read more than log₂ N times.
    """
    parents, successors, links, buckets = forest[:4]
    pixel_count = len(indices)
    for pixel in range(pixel_count):
        parents[pixel], successors[pixel] = -1, pixel
    for size in range(len(buckets)):
        buckets[size] = NONE
    for pixel in range(pixel_count):
        for side in (ABOVE, LEFT):
            neighbor = _get_neighbor(pixel, side, width, pixel_count)
            if indices[neighbor] == indices[pixel]:
                _union_regions(forest, neighbor, pixel)
    for pixel in range(pixel_count):
        if parents[pixel] < 0:
            _enqueue_if_small(forest, pixel)

    for size in range(1, len(buckets)):
        while buckets[size] != NONE:
            queued = buckets[size]
            buckets[size] = links[queued]
            root = _find_root(parents, queued)
            if -parents[root] != size:  # it has grown, and is in a later bucket if still small
                continue
            entry = _find_best_entry(indices, width, source, conversion, forest, root)
            if entry == NONE:
                continue
            # A union changes only the successor of a root, so the traversal visits `root` last.
            first = pixel = successors[root]
            for _ in range(size):
                indices[pixel], pixel = entry, successors[pixel]
            pixel = first
            for _ in range(size):
                successor = successors[pixel]
                for side in range(4):
                    neighbor = _get_neighbor(pixel, side, width, pixel_count)
                    if indices[neighbor] == entry:
                        _union_regions(forest, neighbor, pixel)
                pixel = successor
            _enqueue_if_small(forest, queued)

    remaining_count = 0
    for pixel in range(pixel_count):
        remaining_count += 0 < -parents[pixel] < len(buckets)
    return remaining_count
