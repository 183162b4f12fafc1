"""Fuzzy c-means (Bezdek, 1981): every point contributes to every center, by its membership."""

import numpy as np

from quantize.cluster.points import WeightedPoints, compute_means
from quantize.cluster.seeding import ClusterProblem, CostHistory
from quantize.core.model import ClusterFit, FloatArray

MIN_CELLS = 2048
CELLS_PER_CENTER = 4  # an iteration costs cells times centers
PAIRS_PER_CHUNK = 1 << 17
MIN_SQUARED_DISTANCE = 1e-9  # added to each, to avoid division by zero at a center


def fit_fuzzy(problem: ClusterProblem) -> ClusterFit:
    """Fit by fuzzy c-means. It returns no labels: the nearest center has the highest membership."""
    points, k, settings, start, _ = problem
    cells = points.aggregate_cells(max(MIN_CELLS, CELLS_PER_CENTER * k))
    centers = problem.initialize_centers(cells).astype(float)
    history = CostHistory(settings.max_iter, settings.tol)
    while True:
        next_centers, cost = update_centers(cells, centers, settings.fuzziness)
        centers[start.fixed_count :] = next_centers[start.fixed_count :]
        start.record_step(centers)
        if history.record_iteration(cost):
            return history.to_fit(centers)


def update_centers(
    points: WeightedPoints, centers: FloatArray, fuzziness: float
) -> tuple[FloatArray, float]:
    """Return the next (K, D) centers and the cost Σ weight membership^fuzziness d² of `centers`."""
    center_points = WeightedPoints(centers.T)
    weighted = np.vstack([points.coordinates * points.weights, points.weights]).T
    sums = np.zeros((len(centers), points.dimensions + 1))
    cost = 0.0
    chunk_size = PAIRS_PER_CHUNK // len(centers)
    for offset in range(0, points.count, chunk_size):
        chunk = slice(offset, offset + chunk_size)
        squared = center_points.compute_squared_distances(points.coordinates.T[chunk])
        squared += MIN_SQUARED_DISTANCE
        nearest = squared.min(axis=1)
        memberships = compute_memberships(squared, fuzziness)
        point_costs = nearest * memberships.max(axis=1).astype(float) ** (fuzziness - 1)
        cost += float(points.weights[chunk] @ point_costs)
        memberships **= fuzziness
        sums += memberships.T @ weighted[chunk]
    return compute_means(sums, centers), cost


def compute_memberships(squared: FloatArray, fuzziness: float) -> FloatArray:
    """Overwrite the positive `squared` distances (N, K) with memberships, whose rows sum to 1."""
    # These ratios are at most 1, so their powers cannot overflow.
    memberships = np.divide(squared.min(axis=1, keepdims=True), squared, out=squared)
    memberships **= 1 / (fuzziness - 1)
    memberships *= 1 / memberships.sum(axis=1, keepdims=True)
    return memberships
