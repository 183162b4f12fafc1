"""The swap step of k-medoids, after Schubert and Rousseeuw's FasterPAM (2021)."""

from typing import NamedTuple

import numpy as np

from quantize.kernels import simd
from quantize.kernels.arrays import Doubles, Floats, Floats2D, Ints, Ints2D
from quantize.kernels.nearest import PADDING_COORDINATE, PointBlocks, compute_distances
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import LANES, find_lowest_bit, load, splat, store, to_bitmask

UNASSIGNED_DISTANCE = 1e7  # squared; exceeds any color distance, as the second nearest at K = 1


class Medoids(NamedTuple):
    """K medoids among N points, and scratch buffers."""

    indices: Ints  # (K,) the point index of each medoid
    centers: Floats2D  # (D, K + LANES) their coordinates
    labels: Ints2D  # (2, N) each point's nearest and second nearest medoid
    distances: Floats2D  # (2, N) squared, to those two
    new_distances: Floats  # (N,) squared distances to the candidate
    removal_costs: Doubles  # (K,) the cost of removing each medoid
    swap_costs: Doubles  # (K,) the same, once the candidate is a medoid


@kernel_helper
def update_nearest(medoids: Medoids, point: int, medoid: int, squared: np.float32) -> None:
    """Record `medoid`, at the distance `squared`, if it is one of the two nearest to `point`."""
    labels, distances = medoids.labels, medoids.distances
    if squared < distances[0, point]:
        labels[1, point], distances[1, point] = labels[0, point], distances[0, point]
        labels[0, point], distances[0, point] = medoid, squared
    elif squared < distances[1, point]:
        labels[1, point], distances[1, point] = medoid, squared


@kernel_helper
def find_two_nearest(blocks: PointBlocks, medoids: Medoids, point: int) -> None:
    """Recompute the labels and distances of the two medoids nearest to `point`."""
    for rank in range(2):
        medoids.labels[rank, point], medoids.distances[rank, point] = 0, UNASSIGNED_DISTANCE
    for start in range(0, len(medoids.indices), LANES):
        squared = compute_distances(medoids.centers, start, blocks.coordinates, point)
        mask = to_bitmask(squared < splat(medoids.distances[1, point]))
        while mask:
            lane = find_lowest_bit(mask)
            update_nearest(medoids, point, start + lane, simd.extract_lane(squared, lane))
            mask &= mask - 1


@kernel_helper
def accumulate_cost(blocks: PointBlocks, medoids: Medoids, point: int, sign: float) -> float:
    """Add `sign` times the term of `point` to `removal_costs`; return `sign` times its cost."""
    weight = sign * blocks.weights[point]
    first, second = np.sqrt(medoids.distances[0, point]), np.sqrt(medoids.distances[1, point])
    medoids.removal_costs[medoids.labels[0, point]] += weight * (second - first)
    return weight * first


@Kernel
def swap_medoids(blocks: PointBlocks, medoids: Medoids, candidates: Ints) -> float:
    """Swap each candidate point with the medoid that reduces the cost most; return the cost."""
    coordinates, weights = blocks.coordinates, blocks.weights
    indices, centers, labels, distances, new_distances, removal_costs, swap_costs = medoids
    for medoid in range(len(indices)):
        removal_costs[medoid] = 0
        for axis in range(len(centers)):
            centers[axis, medoid] = coordinates[axis, indices[medoid]]
    for axis in range(len(centers)):
        store(centers[axis], len(indices), splat(PADDING_COORDINATE))
    cost = 0.0
    for point in range(len(weights)):
        find_two_nearest(blocks, medoids, point)
        cost += accumulate_cost(blocks, medoids, point, 1.0)

    for candidate in candidates:
        for medoid in range(len(removal_costs)):
            swap_costs[medoid] = removal_costs[medoid]
        gain = 0.0
        for start in range(0, len(weights), LANES):
            squared = compute_distances(coordinates, start, coordinates, candidate)
            store(new_distances, start, squared)
            affected = to_bitmask(squared < load(distances[1], start))
            while affected:
                point = start + find_lowest_bit(affected)
                affected &= affected - 1
                weight, distance = np.float64(weights[point]), np.sqrt(new_distances[point])
                first, second = np.sqrt(distances[0, point]), np.sqrt(distances[1, point])
                gain += weight * max(first - distance, 0)
                swap_costs[labels[0, point]] -= weight * (second - max(first, distance))
        best, min_cost = 0, swap_costs[0]
        for medoid in range(len(swap_costs)):
            if swap_costs[medoid] < min_cost:
                best, min_cost = medoid, swap_costs[medoid]
        if min_cost - gain >= -1e-5 * cost:  # smaller gains may be rounding error
            continue

        indices[best] = candidate
        for axis in range(len(centers)):
            centers[axis, best] = coordinates[axis, candidate]
        for point in range(len(weights)):
            lost_medoid = labels[0, point] == best or labels[1, point] == best
            if lost_medoid or new_distances[point] < distances[1, point]:
                cost += accumulate_cost(blocks, medoids, point, -1.0)
                find_two_nearest(blocks, medoids, point)
                cost += accumulate_cost(blocks, medoids, point, 1.0)
    return cost
