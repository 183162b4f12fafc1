"""Mini-batch k-means (Sculley, 2010): each random batch moves the centers by a decreasing step."""

import numpy as np

from quantize.cluster.points import WeightedPoints, compute_means
from quantize.cluster.seeding import ClusterProblem, CostHistory, create_generator
from quantize.core.model import ClusterFit

MIN_BATCH_POINTS = 1024
BATCH_POINTS_PER_CENTER = 16
WEIGHT_DECAY = 0.3  # the fraction of past weight that is kept; at 1, early batches slow convergence
MIN_CELLS = 512


def fit_minibatch(problem: ClusterProblem) -> ClusterFit:
    """Fit by mini-batches. The cost is measured on fixed cells, since a batch's is too noisy."""
    points, k, settings, start, rng = problem
    cells = points.aggregate_cells(max(MIN_CELLS, settings.search_cells * k))
    centers = problem.initialize_centers(cells).astype(float)
    batch_size = max(MIN_BATCH_POINTS, BATCH_POINTS_PER_CENTER * k)
    generator, history = create_generator(rng), CostHistory(settings.max_iter, settings.tol)
    sums = np.zeros((k, points.dimensions + 1))
    while True:
        indices = points.sample_systematically(batch_size, generator.random())
        batch = WeightedPoints(points.coordinates[:, indices])
        sums = WEIGHT_DECAY * sums + batch.assign_nearest(centers).sums
        centers[start.fixed_count :] = compute_means(sums, centers)[start.fixed_count :]
        start.record_step(centers)
        if history.record_iteration(cells.assign_nearest(centers).cost + cells.within_cell_sse):
            return history.to_fit(centers)
