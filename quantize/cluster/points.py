"""Weighted points laid out for the kernels, and the queries that every method shares."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.core.model import FloatArray, Labels
from quantize.core.parallel import map_parallel
from quantize.kernels import nearest
from quantize.kernels.cells import compute_cell_means, split_cells
from quantize.kernels.nearest import BLOCK_SIZE, COST, GROUP_SIZE, UNLABELED, Clusters, PointBlocks
from quantize.kernels.simd import LANES, allocate_aligned, pad_to_lanes

GROUPS_PER_CHUNK = 128  # constant, so that the order of summation is the same at any thread count
MAX_CACHED_AGGREGATIONS = 3  # enough for one fit; a sweep would otherwise cache one for every K
SHORTLIST_CAPACITY = 48  # entries per block; most blocks need a third of them
MIN_RELATIVE_WEIGHT = 1e-20  # of the largest weight; below it, a point's cost vanishes in float32
UNASSIGNED_DISTANCE = 1e12  # the squared distance of a point before any center exists


class Assignment(NamedTuple):
    """The nearest center of each point, and each cluster's sums."""

    labels: Labels  # (N,)
    distances: FloatArray  # (N,) squared
    sums: FloatArray  # (K, D + 1): weighted coordinates, then weight
    cost: float

    @property
    def weights(self) -> FloatArray:
        return self.sums[:, -1]

    def compute_means(self, fallback: FloatArray) -> FloatArray:
        """Return the (K, D) cluster means, with the row of `fallback` for an empty cluster."""
        return compute_means(self.sums, fallback)


def compute_means(sums: FloatArray, fallback: FloatArray | None = None) -> FloatArray:
    """Return (K, D) means from `sums` (K, D + 1). An empty cluster gets `fallback`'s row, or 0."""
    totals, weights = sums[:, :-1], sums[:, -1:]
    means = np.zeros(totals.shape) if fallback is None else fallback.astype(float)
    return np.divide(totals, weights, out=means, where=weights > 0)


class WeightedPoints:
    """N points with `coordinates` (D, N), D >= 3, and positive `weights` (N,), by default 1.

    Any order is correct; a spatially coherent one is faster. Points in three or four dimensions can
    be aggregated into cells if their ascending `morton_codes` (N,) are given. Points that are
    themselves cells have `variances`: their members' mean squared distance from them.
    """

    aggregates_by_sampling = False  # whether `aggregate_cells` draws a sample instead

    def __init__(
        self,
        coordinates: FloatArray,
        weights: NDArray[Any] | float = 1,
        morton_codes: NDArray[np.uint32] | None = None,
        variances: NDArray[np.float32] | float = 0,
    ) -> None:
        self.dimensions, self.count = coordinates.shape
        self.within_cell_sse = 0.0  # for cells: the weighted SSE of the points about their cells
        self.end_offsets: NDArray[np.int32] | None = None  # for cells: into the original points
        self._morton_codes = morton_codes
        self._cells: dict[int, WeightedPoints] = {}
        length = -(-self.count // BLOCK_SIZE) * BLOCK_SIZE
        rows = allocate_aligned(self.dimensions + 2, length)
        rows[-2:, self.count :] = 0
        rows[-1, : self.count] = variances
        block_boxes = np.empty((length // BLOCK_SIZE, 2, self.dimensions), np.float32)
        group_boxes = np.empty((-(-length // GROUP_SIZE), 2, self.dimensions), np.float32)
        self.blocks = PointBlocks(rows[:-2], rows[-2], block_boxes, group_boxes, rows[-1])
        self.coordinates = self.blocks.coordinates[:, : self.count]
        self.weights = self.blocks.weights[: self.count]
        self.coordinates[:] = coordinates
        self.weights[:] = weights
        self.blocks.coordinates[:, self.count :] = coordinates[:, -1:]
        nearest.compute_bounding_boxes(self.blocks.coordinates, BLOCK_SIZE, block_boxes)
        nearest.compute_bounding_boxes(self.blocks.coordinates, GROUP_SIZE, group_boxes)

    @cached_property
    def cumulative_weights(self) -> NDArray[np.float64]:
        """The (N + 1,) prefix sums of the weights, starting at 0."""
        totals = np.zeros(self.count + 1)
        totals[1:] = self.weights
        return totals.cumsum(out=totals)

    @property
    def has_variances(self) -> bool:
        """Whether the points are cells whose members differ, so that `run_lloyd` can split them."""
        return self.within_cell_sse > 0

    def aggregate_cells(self, cell_count: int) -> WeightedPoints:
        """Return between `cell_count` and twice as many cells, or `self` if it has no more."""
        if self._morton_codes is None or self.count <= 2 * cell_count:
            return self
        if cell_count not in self._cells:
            if len(self._cells) == MAX_CACHED_AGGREGATIONS:
                del self._cells[next(iter(self._cells))]
            self._cells[cell_count] = self._build_cells(self._morton_codes, cell_count)
        return self._cells[cell_count]

    def _build_cells(self, codes: NDArray[np.uint32], cell_count: int) -> WeightedPoints:
        offsets, scratch = np.empty((2, 2 * cell_count), np.int32)
        count = split_cells(codes, self.cumulative_weights, cell_count, offsets, scratch)
        offsets, blocks = offsets[:count], self.blocks
        means, weights = np.empty((self.dimensions, count), np.float32), np.empty(count, np.float32)
        variances = np.empty(count, np.float32)
        sse = compute_cell_means(
            blocks.coordinates, blocks.weights, offsets, means, weights, variances
        )
        variances += self.within_cell_sse / self.cumulative_weights[-1]
        cells = WeightedPoints(means, weights, variances=variances)
        cells.within_cell_sse, cells.end_offsets = self.within_cell_sse + sse, offsets
        return cells

    def to_point_labels(self, labels: Labels) -> Labels:
        """Return the labels of the original points, given the `labels` of these cells."""
        offsets = self.end_offsets
        return labels if offsets is None else labels.repeat(np.diff(offsets, prepend=0))

    def to_cell_labels(self, labels: Labels) -> Labels:
        """Return each cell's label: that of one of its original points in `labels`."""
        return labels.copy() if self.end_offsets is None else labels[self.end_offsets - 1]

    def sample_systematically(self, count: int, offset: float = 0.5) -> NDArray[np.intp]:
        """Return the (count,) indices of a weighted systematic sample at `offset` in [0, 1)."""
        positions = (np.arange(count) + offset) * (self.cumulative_weights[-1] / count)
        return self.cumulative_weights[1:-1].searchsorted(positions, side="right")

    def create_clusters(self, centers: FloatArray, capacity: int | None = None) -> Clusters:
        """Return unlabeled kernel state for `centers` (K, D), sized for `capacity` centers."""
        length = len(self.blocks.weights)
        labels, distances = allocate_aligned(length).view(np.int32), allocate_aligned(length)
        clusters = allocate_clusters(labels, distances, centers, capacity or len(centers))
        clusters.labels.fill(UNLABELED)
        clusters.distances.fill(UNASSIGNED_DISTANCE)
        return clusters

    def assign_nearest(self, centers: FloatArray, thread_count: int = 1) -> Assignment:
        """Assign each point to the nearest of `centers` (K, D); a tie goes to the lowest index."""
        clusters = self.create_clusters(centers)
        labels, distances = clusters.labels, clusters.distances
        k, group_count = len(centers), len(self.blocks.group_boxes)

        def assign_chunk(start: int) -> tuple[FloatArray, float]:
            chunk = allocate_clusters(labels, distances, centers, k) if start else clusters
            end = min(start + GROUPS_PER_CHUNK, group_count)
            nearest.assign_points(self.blocks, chunk, k, start, end)
            return chunk.sums, float(chunk.stats[COST])

        starts = range(0, group_count, GROUPS_PER_CHUNK)
        (sums, cost), *others = map_parallel(assign_chunk, starts, thread_count)
        for chunk_sums, chunk_cost in others:
            sums += chunk_sums
            cost += chunk_cost
        return Assignment(labels[: self.count], distances[: self.count], sums, cost)

    def compute_squared_distances(self, others: FloatArray) -> FloatArray:
        """Return the (M, N) float32 squared distances from `others` (M, D) to the points."""
        squared = np.empty((len(others), len(self.blocks.weights)), np.float32)
        columns = np.ascontiguousarray(others.T, np.float32)
        nearest.fill_distance_matrix(self.blocks.coordinates, columns, squared)
        return squared[:, : self.count]

    def compute_sums(self, labels: Labels, k: int, weights: FloatArray | None = None) -> FloatArray:
        """Return (K, D + 1) sums like `Assignment.sums` for `labels` and optional `weights`."""
        weights = self.weights.astype(float) if weights is None else weights
        return sum_by_label(self.coordinates, weights, labels, k)


def sum_by_label(
    coordinates: FloatArray, weights: FloatArray, labels: Labels, k: int
) -> FloatArray:
    """Return each label's sums of weighted `coordinates` (D, N) and of `weights`: (k, D + 1)."""
    return np.stack([np.bincount(labels, weights * row, k) for row in (*coordinates, 1)], 1)


def allocate_clusters(
    labels: Labels, distances: NDArray[np.float32], centers: FloatArray, capacity: int
) -> Clusters:
    """Return kernel state for `centers` (K, D) that shares the padded `labels` and `distances`."""
    k, dimensions = centers.shape
    block_count = len(labels) // BLOCK_SIZE
    floats = allocate_aligned(2 * dimensions + 1, pad_to_lanes(capacity) + LANES)
    floats.fill(0)
    floats[:dimensions, :k] = centers.T
    return Clusters(
        centers=floats[:dimensions],
        labels=labels,
        distances=distances,
        sums=np.zeros((capacity, dimensions + 1)),
        stats=np.zeros(3),
        group_centers=floats[dimensions:-1],
        group_labels=np.empty(capacity + LANES, np.int32),
        survivors=np.empty(capacity + LANES, np.int32),
        box_distances=floats[-1],
        shortlists=np.empty(2 * capacity + SHORTLIST_CAPACITY * block_count, np.int32),
        list_offsets=np.empty(block_count + 1, np.int32),
        block_distances=allocate_aligned(BLOCK_SIZE * capacity),
        float_labels=np.arange(capacity, dtype=np.float32),
        group_stats=np.empty((-(-len(labels) // GROUP_SIZE), 2)),
        block_values=np.empty(2 * BLOCK_SIZE, np.float32),
        transfers=np.zeros((capacity, dimensions + 1), np.float32),
    )
