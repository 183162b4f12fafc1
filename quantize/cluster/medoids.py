"""k-medoids: centers that are data points and minimize the sum of unsquared distances."""

import numpy as np

from quantize.cluster.points import WeightedPoints, compute_means
from quantize.cluster.seeding import ClusterProblem, CostHistory, create_generator
from quantize.core.model import ClusterFit, FloatArray, Labels
from quantize.kernels.medoids import Medoids, swap_medoids
from quantize.kernels.simd import LANES

MIN_CELLS = 768
CELLS_PER_CENTER = 4  # a pass costs cells times candidates
MAX_CANDIDATES = 1536  # per pass
MEDIAN_STEPS = 8  # Weiszfeld steps after the swaps
MEDIAN_CELL_FACTOR = 8  # those steps use this many times more cells
MIN_DISTANCE = 1e-2  # avoids division by zero, yet lets a median stay on a high-weight point


def fit_medoids(problem: ClusterProblem) -> ClusterFit:
    """Fit by swapping medoids among the points, or among cells if there are many points."""
    points, k, settings, start, rng = problem
    cells = points.aggregate_cells(max(MIN_CELLS, CELLS_PER_CENTER * k))
    seeds = WeightedPoints(problem.initialize_centers(cells).T)
    indices = seeds.assign_nearest(cells.coordinates.T).labels.copy()
    length = len(cells.blocks.weights)
    labels, distances = np.empty((2, length), np.int32), np.empty((3, length), np.float32)
    coordinates = np.empty((cells.dimensions, k + LANES), np.float32)
    medoids = Medoids(indices, coordinates, labels, distances[:2], distances[2], *np.empty((2, k)))
    generator, history = create_generator(rng), CostHistory(settings.max_iter, settings.tol)
    while True:
        previous_indices = indices.copy()
        candidates = generator.permutation(cells.count)[:MAX_CANDIDATES].astype(np.int32)
        cost = swap_medoids(cells.blocks, medoids, candidates)
        centers = cells.coordinates.T[indices]
        start.record_step(centers)
        if history.record_iteration(cost, np.array_equal(previous_indices, indices)):
            break
    if cells is not points:
        fine_cells = points.aggregate_cells(MEDIAN_CELL_FACTOR * cells.count)
        for _ in range(MEDIAN_STEPS):
            centers = _step_toward_medians(fine_cells, centers)
        assignment = points.assign_nearest(centers)
        members = find_closest_members(assignment.labels, assignment.distances, k)
        centers = points.coordinates.T[members]
    return history.to_fit(centers)


def find_closest_members(labels: Labels, distances: FloatArray, k: int) -> Labels:
    """Return the (k,) index of each cluster's point of least distance; 0 for an empty cluster."""
    minima = np.full(k, np.inf, distances.dtype)
    np.minimum.at(minima, labels, distances)
    closest = np.flatnonzero(distances == minima[labels])[::-1]
    members = np.zeros(k, np.int32)
    members[labels[closest]] = closest
    return members


def _step_toward_medians(points: WeightedPoints, centers: FloatArray) -> FloatArray:
    """Return `centers` after one Weiszfeld step: the means with weights divided by distance."""
    assignment = points.assign_nearest(centers)
    weights = points.weights / np.maximum(np.sqrt(assignment.distances), MIN_DISTANCE)
    return compute_means(points.compute_sums(assignment.labels, len(centers), weights), centers)
