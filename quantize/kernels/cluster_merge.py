"""The removal step of local search: merge the clusters that are cheapest to merge."""

import numpy as np

from quantize.kernels import simd
from quantize.kernels.lloyd import reset_labels
from quantize.kernels.nearest import PADDING_COORDINATE, Clusters, compute_distances, find_argmin
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import LANES, load, minimum, reduce_min, splat, store, to_bitmask, where

UNKNOWN = -1  # a partner that must be recomputed
FIXED_WEIGHT = 1e15  # the weight of a fixed center
EMPTY_WEIGHT = 1e-6  # the weight of an empty cluster


@kernel_helper
def find_partner(clusters: Clusters, k: int, center: int) -> None:
    """Store the cluster that is cheapest to merge with `center`, and the cost of that merge."""
    centers, weights = clusters.centers, clusters.box_distances
    weight = weights[center]
    weights[center] = np.nan  # so that it is not its own partner
    min_cost, min_start = splat(np.inf), splat(0)
    for start in range(0, k, LANES):
        others = load(weights, start)
        squared = compute_distances(centers, start, centers, center)
        cost = squared * (others / (others + splat(weight)))
        min_start = where(cost < min_cost, splat(start), min_start)
        min_cost = minimum(cost, min_cost)
    weights[center] = weight
    clusters.survivors[center] = find_argmin(min_cost, min_start)
    clusters.group_centers[0, center] = reduce_min(min_cost) * weight


@Kernel
def merge_clusters(clusters: Clusters, k: int, target_k: int, fixed_count: int) -> None:
    """Merge pairs until `target_k` of `k` centers remain, then reset the labels.

    Merging clusters of weights v and w whose means are d apart costs d² vw / (v + w) (Ward).
    """
    centers, sums = clusters.centers, clusters.sums
    # These reuse scratch buffers of the assignment step.
    weights, partners, costs = clusters.box_distances, clusters.survivors, clusters.group_centers[0]
    dimensions = centers.shape[0]
    for center in range(k):
        weight = sums[center, dimensions] + EMPTY_WEIGHT
        weights[center] = FIXED_WEIGHT if center < fixed_count else weight
        partners[center], costs[center] = UNKNOWN, np.inf
    while k > target_k:
        store(centers[0], k, splat(PADDING_COORDINATE))
        store(weights, k, splat(1))
        for start in range(0, k, LANES):
            unknown = to_bitmask(load(partners, start) < splat(0))
            while unknown:
                center = start + simd.find_lowest_bit(unknown)
                unknown &= unknown - 1
                if fixed_count <= center < k:
                    find_partner(clusters, k, center)
        store(costs, k, splat(np.inf))
        min_cost, min_start = splat(np.inf), splat(0)
        for start in range(0, k, LANES):
            min_start = where(load(costs, start) < min_cost, splat(start), min_start)
            min_cost = minimum(load(costs, start), min_cost)
        cheapest = find_argmin(min_cost, min_start)

        kept, removed = min(cheapest, partners[cheapest]), max(cheapest, partners[cheapest])
        k -= 1  # the last center fills the gap
        merged_weight = weights[kept] + weights[removed]
        fraction = weights[removed] / merged_weight if kept >= fixed_count else 0
        for axis in range(dimensions):
            centers[axis, kept] += fraction * (centers[axis, removed] - centers[axis, kept])
            centers[axis, removed] = centers[axis, k]
        weights[kept] = merged_weight
        weights[removed], costs[removed], partners[removed] = weights[k], costs[k], partners[k]
        for center in range(k):
            partner = partners[center]
            is_stale = (partner == kept) | (partner == removed)
            partners[center] = UNKNOWN if is_stale else removed if partner == k else partner
        partners[kept] = UNKNOWN
    reset_labels(clusters)
