"""The update step and the loop of Lloyd's algorithm."""

import numpy as np

from quantize.kernels import nearest
from quantize.kernels.arrays import Doubles
from quantize.kernels.nearest import COST, HAS_SHORTLISTS, MOVE_COUNT, Clusters, PointBlocks
from quantize.kernels.runtime.kernel import Kernel, kernel_helper

SHORTLIST_ITERATIONS = 12  # between rebuilds of the shortlists


@kernel_helper
def reset_labels(clusters: Clusters) -> None:
    """Mark every point as unlabeled, and zero the clusters' sums."""
    labels, sums = clusters.labels, clusters.sums
    for point in range(len(labels)):
        labels[point] = nearest.UNLABELED
    for center in range(sums.shape[0]):
        for column in range(sums.shape[1]):
            sums[center, column] = 0


@kernel_helper
def move_centers(
    blocks: PointBlocks, clusters: Clusters, k: int, fixed_count: int, relaxation: float
) -> float:
    """Move each free center by `relaxation` times the offset to its mean.

    Return the cost at the means. An empty cluster's center is relocated to the point with the
    largest distance, which counts as a move.
    """
    centers, sums, distances = clusters.centers, clusters.sums, clusters.distances
    transfers, dimensions = clusters.transfers, centers.shape[0]
    cost = clusters.stats[COST]
    for center in range(fixed_count, k):
        weight = sums[center, dimensions] + transfers[center, dimensions]
        if weight > 0:
            for axis in range(dimensions):
                mean = (sums[center, axis] + transfers[center, axis]) / weight
                step = mean - centers[axis, center]
                centers[axis, center] += relaxation * step
                cost -= weight * step * step
            continue
        farthest = 0
        for point in range(len(distances)):
            if distances[point] > distances[farthest] and blocks.weights[point] > 0:
                farthest = point
        if distances[farthest] > 0:
            for axis in range(dimensions):
                centers[axis, center] = blocks.coordinates[axis, farthest]
            distances[farthest] = 0
            clusters.stats[MOVE_COUNT] += 1
            clusters.stats[HAS_SHORTLISTS] = False
    return max(float(cost), 0.0)


@kernel_helper
def has_converged(previous_cost: float, cost: float, tol: float) -> bool:
    """Return whether `tol` is positive, and at least the relative decrease in cost."""
    return tol > 0 and previous_cost - cost <= tol * cost


@Kernel
def update_centers(
    blocks: PointBlocks, clusters: Clusters, k: int, fixed_count: int, relaxation: float
) -> float:
    """Call `move_centers` from Python."""
    return move_centers(blocks, clusters, k, fixed_count, relaxation)


@Kernel
def run_lloyd(
    blocks: PointBlocks,
    clusters: Clusters,
    k: int,
    fixed_count: int,
    relaxation: float,
    tol: float,
    splits_cells: int,
    costs: Doubles,
) -> int:
    """Iterate until no label changes, the relative gain is below `tol`, or `costs` is full.

    Return the iteration count; `costs` receives each iteration's cost. The first `fixed_count`
    centers do not move, and the others end at their means. A `relaxation` of 1 is exact textbook
    Lloyd. Any other value uses shortlists. A nonzero `splits_cells` divides the cells that straddle
    a boundary. There is then no fixed point, so `tol` must be positive.
    """
    previous_cost = np.inf
    for iteration in range(len(costs)):
        can_reuse = iteration % SHORTLIST_ITERATIONS and clusters.stats[HAS_SHORTLISTS]
        shortlist_mode = nearest.USE_SHORTLISTS if can_reuse else nearest.BUILD_SHORTLISTS
        mode = nearest.EXACT if relaxation == 1 else shortlist_mode
        for center in range(k):
            for column in range(clusters.transfers.shape[1]):
                clusters.transfers[center, column] = 0
        nearest.assign_groups(
            blocks, clusters, k, 0, len(blocks.group_boxes), mode, splits_cells != 0
        )
        cost = move_centers(blocks, clusters, k, fixed_count, relaxation)
        costs[iteration] = cost
        is_fixed_point = clusters.stats[MOVE_COUNT] == 0 and not splits_cells
        if is_fixed_point or has_converged(previous_cost, cost, tol):
            break
        previous_cost = cost
    if relaxation != 1:
        move_centers(blocks, clusters, k, fixed_count, 1.0)
    return iteration + 1
