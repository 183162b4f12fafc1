"""Lloyd iterations on many points in many dimensions, with each iteration on several threads."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from quantize.cluster.points import WeightedPoints, allocate_clusters
from quantize.core.parallel import count_usable_cores, map_parallel
from quantize.kernels.lloyd import has_converged, update_centers
from quantize.kernels.nearest import MOVE_COUNT, Clusters, assign_points

CHUNK_COUNT = 8  # constant, so that the order of summation is the same at any thread count


class ParallelLloyd:
    """Iterates on the `k` unlabeled `clusters` of `points`, with sums kept for each chunk."""

    def __init__(self, points: WeightedPoints, clusters: Clusters, k: int) -> None:
        self._blocks, self._clusters, self._k = points.blocks, clusters, k
        group_count, centers = len(points.blocks.group_boxes), clusters.centers[:, :k].T
        bounds = (group_count * index // CHUNK_COUNT for index in range(CHUNK_COUNT + 1))
        self._chunks = [
            (allocate_clusters(clusters.labels, clusters.distances, centers, k), start, end)
            for start, end in pairwise(bounds)
        ]

    def run(
        self, fixed_count: int, relaxation: float, tol: float, costs: NDArray[np.float64]
    ) -> int:
        """Iterate as `kernels.lloyd.run_lloyd` does, and return the iteration count."""
        blocks, clusters, k = self._blocks, self._clusters, self._k
        for iteration in range(len(costs)):
            map_parallel(self._assign_chunk, self._chunks, count_usable_cores())
            clusters.sums[:] = sum(chunk.sums for chunk, _, _ in self._chunks)
            clusters.stats[:] = sum(chunk.stats for chunk, _, _ in self._chunks)
            costs[iteration] = cost = update_centers(blocks, clusters, k, fixed_count, relaxation)
            previous_cost = costs[iteration - 1] if iteration else np.inf
            if clusters.stats[MOVE_COUNT] == 0 or has_converged(previous_cost, cost, tol):
                break
        if relaxation != 1:
            update_centers(blocks, clusters, k, fixed_count, 1)
        return iteration + 1

    def _assign_chunk(self, chunk: tuple[Clusters, int, int]) -> None:
        clusters, start_group, end_group = chunk
        clusters.centers[:] = self._clusters.centers
        assign_points(self._blocks, clusters, self._k, start_group, end_group)
