"""Hartigan's method: moves one point at a time, counting the shift of both means.

It escapes fixed points of Lloyd's algorithm, most often where clusters have few points.
"""

import numpy as np

from quantize.kernels.nearest import (
    PADDING_COORDINATE,
    Clusters,
    PointBlocks,
    add_point,
    compute_distance,
    compute_distances,
    find_argmin,
)
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import LANES, load, minimum, reduce_min, splat, store, where

MAX_COST_RATIO = np.float32(0.9999)  # of a move to its gain, so that rounding causes no cycle
MAX_WEIGHT_FRACTION = 0.999  # of a cluster; a heavier point would leave it empty but for rounding


@kernel_helper
def _move_point(
    blocks: PointBlocks, clusters: Clusters, point: int, center: int, weight: np.float64
) -> None:
    """Add `weight` of `point` to cluster `center`, and update its mean."""
    sums, dimensions = clusters.sums[center], len(blocks.coordinates)
    add_point(sums, blocks.coordinates, np.uint64(point), weight)
    clusters.box_distances[center] = sums[dimensions]
    for axis in range(dimensions):
        clusters.centers[axis, center] = sums[axis] / sums[dimensions]


@Kernel
def run_hartigan(blocks: PointBlocks, clusters: Clusters, k: int, max_passes: int) -> float:
    """Move points until none lowers the cost, and return the cost.

    The `k` centers must be the means of `clusters.labels`. They stay so, and `clusters.distances`
    is updated.
    """
    coordinates, centers, labels = blocks.coordinates, clusters.centers, clusters.labels
    totals, dimensions = clusters.box_distances, len(coordinates)  # each cluster's weight
    store(centers[0], k, splat(PADDING_COORDINATE))
    store(totals, k, splat(1))
    for center in range(k):
        totals[center] = clusters.sums[center, dimensions]
    count, stable_count = len(labels), 0
    for step in range(max_passes * count):
        point, stable_count = step % count, stable_count + 1
        if stable_count > count:
            break
        weight, own = blocks.weights[point], labels[point]
        total = totals[own]
        if weight == 0 or weight > MAX_WEIGHT_FRACTION * total:
            continue
        totals[own] = np.nan  # so that it is not its own target
        min_cost, min_start = splat(np.inf), splat(0)
        for start in range(0, k, LANES):
            others = load(totals, start)
            cost = compute_distances(centers, start, coordinates, point) * (
                others / (others + splat(weight))
            )
            min_start = where(cost < min_cost, splat(start), min_start)
            min_cost = minimum(cost, min_cost)
        totals[own] = total
        squared = compute_distance(coordinates, np.uint64(point), centers, np.uint32(own))
        if reduce_min(min_cost) < MAX_COST_RATIO * squared * (total / (total - weight)):
            labels[point] = target = find_argmin(min_cost, min_start)
            _move_point(blocks, clusters, point, own, -np.float64(weight))
            _move_point(blocks, clusters, point, target, np.float64(weight))
            stable_count = 0
    total_cost = 0.0
    for point in range(count):
        squared = compute_distance(coordinates, np.uint64(point), centers, np.uint32(labels[point]))
        clusters.distances[point] = squared
        total_cost += float(squared * blocks.weights[point])
    return total_cost
