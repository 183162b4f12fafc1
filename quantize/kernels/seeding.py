"""k-means++ seeding, which also adds centers during local search."""

import numpy as np

from quantize.kernels.arrays import Longs
from quantize.kernels.nearest import GROUP_SIZE, Clusters, PointBlocks, compute_distances
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import LANES, load, minimum, reduce_min, reduce_sum, splat, store

GROUP_COST, MAX_DISTANCE = range(2)  # columns of `Clusters.group_stats`


@kernel_helper
def draw_uniform(state: Longs) -> float:
    """Advance the SplitMix64 generator in `state[0]`, and return a float in [0, 1)."""
    mixed = np.uint64(state[0]) + np.uint64(0x9E3779B97F4A7C15)
    state[0] = mixed
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel_helper
def evaluate_center(blocks: PointBlocks, clusters: Clusters, point: int, commit: bool) -> float:
    """Return the cost reduction of a center at `point`. With `commit`, update `clusters`."""
    coordinates, weights, boxes = blocks.coordinates, blocks.weights, blocks.group_boxes
    distances, group_stats = clusters.distances, clusters.group_stats
    gain = 0.0
    for group in range(len(boxes)):
        box_distance = np.float32(0)
        for axis in range(3):
            excess = abs(coordinates[axis, point] - boxes[group, 0, axis]) - boxes[group, 1, axis]
            box_distance += max(excess, np.float32(0)) * excess
        if box_distance > group_stats[group, MAX_DISTANCE]:
            continue
        cost = negated_max = splat(0)
        for start in range(group * GROUP_SIZE, min((group + 1) * GROUP_SIZE, len(weights)), LANES):
            squared = compute_distances(coordinates, start, coordinates, point)
            nearest = minimum(squared, load(distances, start))
            cost = cost + nearest * load(weights, start)
            if commit:
                store(distances, start, nearest)
                negated_max = minimum(splat(0) - nearest, negated_max)
        gain += group_stats[group, GROUP_COST] - reduce_sum(cost)
        if commit:
            group_stats[group, GROUP_COST] = reduce_sum(cost)
            group_stats[group, MAX_DISTANCE] = -reduce_min(negated_max)
    return gain


@kernel_helper
def draw_point(blocks: PointBlocks, clusters: Clusters, fraction: float) -> int:
    """Return the index of the point at `fraction` of the cumulative weighted squared distance."""
    weights, distances, group_stats = blocks.weights, clusters.distances, clusters.group_stats
    remaining = 0.0
    for group in range(len(group_stats)):
        remaining += group_stats[group, GROUP_COST]
    remaining *= fraction
    group = 0
    while group < len(group_stats) - 1 and remaining >= group_stats[group, GROUP_COST]:
        remaining -= group_stats[group, GROUP_COST]
        group += 1
    point = group * GROUP_SIZE
    last = min(point + GROUP_SIZE, len(weights)) - 1
    while point + LANES < last:
        cost = reduce_sum(load(weights, point) * load(distances, point))
        if remaining < cost:
            break
        remaining -= float(cost)
        point += LANES
    while point < last and remaining >= weights[point] * distances[point]:
        remaining -= weights[point] * distances[point]
        point += 1
    return point


@Kernel
def add_centers(
    blocks: PointBlocks, clusters: Clusters, initial_k: int, target_k: int, trials: int, rng: Longs
) -> None:
    """Add centers [initial_k, target_k), each the best of `trials` draws by weight times D².

    `clusters.distances` must contain D², the squared distances to the existing centers.
    """
    coordinates, weights, group_stats = blocks.coordinates, blocks.weights, clusters.group_stats
    for group in range(len(group_stats)):
        cost = splat(0)
        for start in range(group * GROUP_SIZE, min((group + 1) * GROUP_SIZE, len(weights)), LANES):
            cost = cost + load(clusters.distances, start) * load(weights, start)
        group_stats[group, GROUP_COST] = reduce_sum(cost)
        group_stats[group, MAX_DISTANCE] = np.inf
    for center in range(initial_k, target_k):
        best, best_gain = 0, -np.inf
        trial_count = trials if center else 1
        for trial in range(trial_count + 1):
            commit = trial == trial_count  # the extra iteration commits the best point
            point = best if commit else draw_point(blocks, clusters, draw_uniform(rng))
            is_needed = commit or trial_count > 1
            gain = evaluate_center(blocks, clusters, point, commit) if is_needed else 0.0
            if gain > best_gain:
                best, best_gain = point, gain
        for axis in range(coordinates.shape[0]):
            clusters.centers[axis, center] = coordinates[axis, best]
