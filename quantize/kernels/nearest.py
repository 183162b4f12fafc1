"""The assignment step: each point's exact nearest center, with pruning by bounding boxes.

Points are in a spatially coherent order, so a run of them has a small bounding box. A center that
another one dominates everywhere in a box is pruned for that box (the filter of Kanungo et al.,
2002): first for a group of points, then, among the survivors, for each block of the group.

A Lloyd iteration moves the centers only slightly. So it may store a shortlist of the centers near
each block, and test only those in the next few iterations. That is several times as fast, and
nearly exact. A point that stands for a cell of colors may also be split between two centers.
"""

from typing import NamedTuple

import numpy as np

from quantize.kernels import simd
from quantize.kernels.arrays import Doubles, Doubles2D, Floats, Floats2D, Floats3D, Ints
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import LANES, Float32x16, absolute, load, minimum, splat, store, where

# Points in a block and in a group: each is enough to amortize the cost of filtering for its box.
BLOCK_SIZE = 2 * LANES
GROUP_SIZE = 16 * BLOCK_SIZE
MAX_UNFILTERED_CENTERS = 8  # testing this many is cheaper than filtering them
PADDING_COORDINATE = np.float32(1e15)  # never the nearest, and its square is finite
ROUNDING_MARGIN = np.float32(1.0001)  # float32 error must never prune a center that ties
UNLABELED = -1
HALF = np.float32(0.5)
SPREAD_FACTOR = np.float32(4)  # 2² for a gap's slope, times 3 for a uniform range, over 3 axes
COST, MOVE_COUNT, HAS_SHORTLISTS = range(3)  # indices into `Clusters.stats`
EXACT, BUILD_SHORTLISTS, USE_SHORTLISTS = range(3)  # the modes of `assign_groups`
SHORTLIST_RADIUS = np.float32(2)  # times a point's squared distance to its own center


class PointBlocks(NamedTuple):
    """N weighted points in D >= 3 dimensions, padded to whole blocks with zero-weight copies."""

    coordinates: Floats2D  # (D, N)
    weights: Floats  # (N,)
    block_boxes: Floats3D  # (blocks, 2, D): midpoint and half extent
    group_boxes: Floats3D  # (groups, 2, D)
    variances: (
        Floats  # (N,) of a cell's members about it, summed over the axes; 0 for a plain point
    )


class Clusters(NamedTuple):
    """Up to C centers, the assignment of N points to them, and scratch buffers."""

    centers: Floats2D  # (D, C + LANES): the padding is scratch
    labels: Ints  # (N,)
    distances: Floats  # (N,) squared, to the labeled center
    sums: Doubles2D  # (C, D + 1): weighted coordinates, then weight; consistent with `labels`
    stats: Doubles  # (3,) COST, MOVE_COUNT and HAS_SHORTLISTS of the last assignment
    group_centers: Floats2D  # scratch like `centers`: the centers that survive a group's filter
    group_labels: Ints  # scratch (C + LANES,): their labels
    survivors: Ints  # scratch (C + LANES,): the group's centers that survive a block's filter
    box_distances: Floats  # scratch (C + LANES,): squared distances from a box's midpoint
    shortlists: Ints  # scratch: C entries for one block's candidates, then every block's list
    list_offsets: Ints  # (blocks + 1,) the bounds of each block's list in `shortlists`
    block_distances: Floats  # scratch (C BLOCK_SIZE,): squared, from a block to each candidate
    float_labels: Floats  # (C,) 0, 1, 2 and so on: loading a label is faster than converting it
    group_stats: Doubles2D  # scratch (groups, 2) for `seeding.add_centers`
    block_values: Floats  # scratch (2 BLOCK_SIZE,): a block's labels, or its gaps and second labels
    transfers: Floats2D  # like `sums`: the corrections for the cells that `split_block` divides


@kernel_helper
def compute_distances(
    coordinates: Floats2D, start: int, others: Floats2D, other: int
) -> Float32x16:
    """Return squared distances from the LANES points at `start` to column `other` of `others`."""
    x = load(coordinates[0], start) - splat(others[0, other])
    y = load(coordinates[1], start) - splat(others[1, other])
    z = load(coordinates[2], start) - splat(others[2, other])
    extra = splat(0)
    for axis in range(3, coordinates.shape[0]):
        offset = load(coordinates[np.uint64(axis)], start) - splat(others[np.uint64(axis), other])
        extra = extra + offset * offset
    return x * x + y * y + z * z + extra


@kernel_helper
def find_argmin(values: Float32x16, starts: Float32x16) -> int:
    """Return a row's argmin, given each lane's minimum and the offset it was loaded from."""
    lane = simd.find_lowest_bit(simd.to_bitmask(values <= splat(simd.reduce_min(values))))
    return int(simd.extract_lane(starts, lane)) + lane


@kernel_helper
def filter_centers(
    box: Floats2D, centers: Floats2D, count: int, box_distances: Floats, indices: Ints
) -> int:
    """Write to `indices` the centers that may be nearest in `box` (2, D), and return their count.

    With m the midpoint, h the half extents and b the center nearest to m, center c ties or beats b
    somewhere if |c - m|² <= |b - m|² + 2 Σ h |c - b|.
    """
    if count <= MAX_UNFILTERED_CENTERS:
        for center in range(count):
            indices[center] = center
        return count
    dimensions = centers.shape[0]
    nearest = splat(np.inf)
    nearest_start = splat(0)
    for start in range(0, count, LANES):
        squared = compute_distances(centers, start, box.T, 0)
        store(box_distances, start, squared)
        nearest_start = where(squared < nearest, splat(start), nearest_start)
        nearest = minimum(squared, nearest)
    min_distance = splat(simd.reduce_min(nearest))
    best = find_argmin(nearest, nearest_start)

    survivor_count = 0
    for start in range(0, count, LANES):
        slack = (
            absolute(load(centers[0], start) - splat(centers[0, best])) * splat(box[1, 0])
            + absolute(load(centers[1], start) - splat(centers[1, best])) * splat(box[1, 1])
            + absolute(load(centers[2], start) - splat(centers[2, best])) * splat(box[1, 2])
        )
        for axis in range(3, dimensions):
            offset = absolute(load(centers[axis], start) - splat(centers[axis, best]))
            slack = slack + offset * splat(box[1, axis])
        limit = (min_distance + slack + slack) * splat(ROUNDING_MARGIN)
        mask = simd.to_bitmask(load(box_distances, start) <= limit)
        while mask:
            indices[np.uint64(survivor_count)] = start + simd.find_lowest_bit(mask)
            survivor_count += 1
            mask &= mask - 1
    return survivor_count


@kernel_helper
def compute_distance(
    coordinates: Floats2D, point: np.uint64, others: Floats2D, other: np.uint32
) -> np.float32:
    """Return the squared distance between column `point` and column `other` of `others`."""
    squared = extra = np.float32(0)  # summed in the order of `assign_groups`
    for axis in range(len(coordinates)):
        offset = coordinates[axis, point] - others[axis, other]
        if axis < 3:
            squared += offset * offset
        else:
            extra += offset * offset
    return squared + extra


@kernel_helper
def add_point(sums: Doubles, coordinates: Floats2D, point: np.uint64, weight: np.float64) -> None:
    """Add the weighted coordinates of `point`, then `weight`, to one cluster's `sums` (D + 1,)."""
    sums[0] += weight * coordinates[0, point]
    sums[1] += weight * coordinates[1, point]
    sums[2] += weight * coordinates[2, point]
    for axis in range(3, len(coordinates)):
        sums[axis] += weight * coordinates[axis, point]
    sums[len(coordinates)] += weight


@kernel_helper
def add_four(row: Floats, x: np.float32, y: np.float32, z: np.float32, a: np.float32) -> None:
    """Add to the first four values of `row`, with every load before the first store."""
    row[0], row[1], row[2], row[3] = row[0] + x, row[1] + y, row[2] + z, row[3] + a


@kernel_helper
def split_block(blocks: PointBlocks, clusters: Clusters, start: int, candidates: Ints) -> float:
    """Divide each cell of a block that straddles a boundary, and return the reduction in cost.

    A cell's members are modeled as uniform across the boundary with its second nearest center. The
    part beyond the boundary is added to `clusters.transfers`. `clusters.block_distances` must hold
    the distances to `candidates`.
    """
    coordinates, centers, transfers = blocks.coordinates, clusters.centers, clusters.transfers
    rows, dimensions, straddling = clusters.block_distances, len(coordinates), 0
    for half in range(0, BLOCK_SIZE, LANES):
        nearest = load(clusters.distances, start + half)
        second, second_label = splat(np.inf), splat(0)
        for position in range(len(candidates)):
            squared = load(rows, BLOCK_SIZE * position + half)
            squared = where(nearest < squared, squared, splat(np.inf))
            label = splat(clusters.float_labels[np.uint32(candidates[position])])
            second_label = where(squared < second, label, second_label)
            second = minimum(squared, second)
        gaps = second - nearest
        # The squared distance between the two centers is at most twice the sum of theirs.
        bound = splat(2 * SPREAD_FACTOR) * load(blocks.variances, start + half) * (second + nearest)
        straddling |= simd.to_bitmask(gaps * gaps < bound) << half
        store(clusters.block_values, half, gaps)
        store(clusters.block_values, BLOCK_SIZE + half, second_label)
    reduction = np.float32(0)
    while straddling:
        lane = np.uint64(simd.find_lowest_bit(straddling))
        straddling &= straddling - 1
        point = np.uint64(start) + lane
        own = np.uint32(clusters.labels[point])
        other = np.uint32(np.int32(clusters.block_values[lane + np.uint64(BLOCK_SIZE)]))
        dx, dy = centers[0, other] - centers[0, own], centers[1, other] - centers[1, own]
        dz = centers[2, other] - centers[2, own]
        da = centers[3, other] - centers[3, own] if dimensions == 4 else np.float32(0)
        separation = dx * dx + dy * dy + dz * dz + da * da
        # The members' gaps in squared distance lie within `spread` of the cell's own.
        spread = np.sqrt(SPREAD_FACTOR * blocks.variances[point] * separation)
        fraction = max(HALF - HALF * clusters.block_values[lane] / spread, np.float32(0))
        weight = blocks.weights[point] * fraction
        # The mean of the part beyond the boundary is displaced by `shift` times (dx, dy, dz, da).
        shift = HALF * (np.float32(1) - fraction) * spread / separation
        reduction += weight * fraction * spread
        x = weight * (coordinates[0, point] + shift * dx)
        y = weight * (coordinates[1, point] + shift * dy)
        z = weight * (coordinates[2, point] + shift * dz)
        a = weight * (coordinates[3, point] + shift * da) if dimensions == 4 else weight
        add_four(transfers[own], -x, -y, -z, -a)
        add_four(transfers[other], x, y, z, a)
        if dimensions == 4:
            transfers[own, 4] -= weight
            transfers[other, 4] += weight
    return float(reduction)


@kernel_helper
def sum_extra_axes(
    coordinates: Floats2D, start: int, centers: Floats2D, candidates: Ints, sums: Floats
) -> None:
    """Fill `sums` with each candidate's squared distances to a block, on the axes from the fourth.

    Two candidates share each load of the block. The last is repeated if their number is odd.
    """
    for position in range(0, len(candidates), 2):
        other_position = min(position + 1, len(candidates) - 1)
        center, other = np.uint32(candidates[position]), np.uint32(candidates[other_position])
        low = high = other_low = other_high = splat(0)
        for axis in range(3, len(coordinates)):
            row, levels = coordinates[np.uint64(axis)], centers[np.uint64(axis)]
            x, x2 = load(row, start), load(row, start + LANES)
            c, c2 = splat(levels[center]), splat(levels[other])
            low, other_low = low + (x - c) * (x - c), other_low + (x - c2) * (x - c2)
            high, other_high = high + (x2 - c) * (x2 - c), other_high + (x2 - c2) * (x2 - c2)
        store(sums, BLOCK_SIZE * position, low)
        store(sums, BLOCK_SIZE * position + LANES, high)
        store(sums, BLOCK_SIZE * other_position, other_low)
        store(sums, BLOCK_SIZE * other_position + LANES, other_high)


@kernel_helper
def assign_groups(
    blocks: PointBlocks,
    clusters: Clusters,
    k: int,
    start_group: int,
    end_group: int,
    mode: int | np.int64,
    splits_cells: bool,
) -> None:
    """Label groups [start_group, end_group) with the nearest of `k` centers; ties keep labels.

    Updates `labels`, `distances`, `sums` and `stats`. The `mode` BUILD_SHORTLISTS also writes the
    shortlists, and USE_SHORTLISTS tests only the centers in them. `splits_cells` adds to
    `transfers`.
    """
    coordinates, weights, block_boxes, group_boxes, _ = blocks
    centers, labels, distances, sums, stats, group_centers, group_labels, survivors = clusters[:8]
    box_distances, shortlists, list_offsets, block_distances, float_labels = clusters[8:13]
    dimensions = coordinates.shape[0]
    xs, ys, zs = coordinates[0], coordinates[1], coordinates[2]
    center_xs, center_ys, center_zs = centers[0], centers[1], centers[2]
    for axis in range(dimensions):
        store(centers[axis], k, splat(PADDING_COORDINATE))
    cost, move_count, group_k, begin, end = 0.0, 0, 0, 0, 0
    list_end = list_offsets[0] = len(sums)
    for group in range(start_group, end_group):
        if mode != USE_SHORTLISTS:
            group_k = filter_centers(group_boxes[group], centers, k, box_distances, group_labels)
            for axis in range(dimensions):
                for position in range(group_k):
                    group_centers[axis, position] = centers[axis, np.uint32(group_labels[position])]
                store(group_centers[axis], group_k, splat(PADDING_COORDINATE))
        group_cost = splat(0)
        group_end = min((group + 1) * GROUP_SIZE, len(weights))
        for start in range(group * GROUP_SIZE, group_end, BLOCK_SIZE):
            block, start2 = np.uint64(start) // np.uint64(BLOCK_SIZE), start + LANES
            if mode == USE_SHORTLISTS:
                begin, end = list_offsets[block], list_offsets[block + np.uint64(1)]
            else:
                box = block_boxes[block]
                end = filter_centers(box, group_centers, group_k, box_distances, survivors)
                for position in range(end):
                    shortlists[position] = group_labels[np.uint32(survivors[position])]
            candidates = shortlists[begin:end]
            if dimensions > 3:
                sum_extra_axes(coordinates, start, centers, candidates, block_distances)
            # A block is two vectors, interleaved to hide latency. The second has the suffix 2.
            x, y, z = load(xs, start), load(ys, start), load(zs, start)
            x2, y2, z2 = load(xs, start2), load(ys, start2), load(zs, start2)
            nearest = nearest2 = splat(np.inf)
            best = best2 = splat(0)
            for position in range(len(candidates)):
                center = np.uint32(candidates[position])
                cx = splat(center_xs[center])
                cy = splat(center_ys[center])
                cz = splat(center_zs[center])
                squared = (x - cx) * (x - cx) + (y - cy) * (y - cy) + (z - cz) * (z - cz)
                squared2 = (x2 - cx) * (x2 - cx) + (y2 - cy) * (y2 - cy) + (z2 - cz) * (z2 - cz)
                if dimensions > 3:
                    squared = squared + load(block_distances, BLOCK_SIZE * position)
                    squared2 = squared2 + load(block_distances, BLOCK_SIZE * position + LANES)
                store(block_distances, BLOCK_SIZE * position, squared)
                store(block_distances, BLOCK_SIZE * position + LANES, squared2)
                best = where(squared < nearest, splat(float_labels[center]), best)
                best2 = where(squared2 < nearest2, splat(float_labels[center]), best2)
                nearest, nearest2 = minimum(squared, nearest), minimum(squared2, nearest2)
            store(distances, start, nearest)
            store(distances, start2, nearest2)
            group_cost = group_cost + nearest * load(weights, start)
            group_cost = group_cost + nearest2 * load(weights, start2)

            if mode == BUILD_SHORTLISTS and list_end + end > len(shortlists):
                mode = EXACT
            if mode == BUILD_SHORTLISTS:
                limit = nearest * splat(SHORTLIST_RADIUS)
                limit2 = nearest2 * splat(SHORTLIST_RADIUS)
                for position in range(end):
                    excess = load(block_distances, BLOCK_SIZE * position) - limit
                    excess2 = load(block_distances, BLOCK_SIZE * position + LANES) - limit2
                    survivors[position] = simd.to_bitmask(minimum(excess, excess2) <= splat(0)) != 0
                for position in range(end):
                    shortlists[np.uint64(list_end)] = candidates[position]
                    list_end += survivors[position]
                list_offsets[block + np.uint64(1)] = list_end

            changed = simd.to_bitmask(best != load(labels, start))
            changed |= simd.to_bitmask(best2 != load(labels, start2)) << LANES
            store(clusters.block_values, 0, best)
            store(clusters.block_values, LANES, best2)
            while changed:
                lane = simd.find_lowest_bit(changed)
                point = np.uint64(start + lane)
                new_label = np.uint32(np.int32(clusters.block_values[np.uint64(lane)]))
                changed &= changed - 1
                weight = np.float64(weights[point])
                if labels[point] != UNLABELED:
                    old_label = np.uint32(labels[point])
                    if mode == EXACT and (
                        compute_distance(coordinates, point, centers, old_label) <= distances[point]
                    ):
                        continue
                    add_point(sums[old_label], coordinates, point, -weight)
                add_point(sums[new_label], coordinates, point, weight)
                labels[point] = new_label
                move_count += 1
            if splits_cells:
                cost -= split_block(blocks, clusters, start, candidates)
        cost += float(simd.reduce_sum(group_cost))
    stats[COST], stats[MOVE_COUNT], stats[HAS_SHORTLISTS] = cost, move_count, mode != EXACT


@Kernel
def assign_points(
    blocks: PointBlocks, clusters: Clusters, k: int, start_group: int, end_group: int
) -> None:
    """Run `assign_groups` in the mode EXACT."""
    assign_groups(blocks, clusters, k, start_group, end_group, np.int64(EXACT), False)


@Kernel
def compute_bounding_boxes(coordinates: Floats2D, size: int, boxes: Floats3D) -> None:
    """Fill `boxes` (runs, 2, D) with the midpoint and half extent of each run of `size` points."""
    for axis in range(coordinates.shape[0]):
        row = coordinates[axis]
        for box in range(len(boxes)):
            lows = negated_highs = splat(np.inf)
            for start in range(box * size, min((box + 1) * size, len(row)), LANES):
                lows = minimum(load(row, start), lows)
                negated_highs = minimum(splat(0) - load(row, start), negated_highs)
            low, high = simd.reduce_min(lows), -simd.reduce_min(negated_highs)
            middle = (low + high) * np.float32(0.5)
            boxes[box, 0, axis] = middle
            boxes[box, 1, axis] = max(high - middle, middle - low)


@Kernel
def fill_distance_matrix(coordinates: Floats2D, others: Floats2D, squared: Floats2D) -> None:
    """Fill `squared` (M, N) from padded `coordinates` (D, N) and `others` (D, M)."""
    for other in range(others.shape[1]):
        for start in range(0, coordinates.shape[1], LANES):
            store(squared[other], start, compute_distances(coordinates, start, others, other))
