"""Lloyd's algorithm with local search: the default method.

The search runs on cells, which aggregate nearby points: a few cells per center. Each round adds
centers by k-means++, iterates, merges as many clusters, and keeps the result if its cost is lower
(after Fritzke's breathing k-means, 2020). Final Lloyd iterations on finer cells remove the
aggregation error of the coarse ones. A cell that straddles a boundary is split between its two
clusters, which is as accurate as four times as many whole cells, or more. Where a caller's
points are few enough to need no sample, each round ends with Hartigan's moves.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from quantize.cluster.points import WeightedPoints, compute_means
from quantize.cluster.seeding import ClusterProblem, CostHistory
from quantize.core.model import ClusterFit, FloatArray
from quantize.kernels.cluster_merge import merge_clusters
from quantize.kernels.lloyd import run_lloyd
from quantize.kernels.nearest import MOVE_COUNT, UNLABELED, Clusters
from quantize.kernels.seeding import add_centers
lazy from quantize.cluster.parallel_lloyd import ParallelLloyd
lazy from quantize.kernels.hartigan import run_hartigan

# All tuned on half of the Kodak and colorful photographs, from K = 2 to 256.
MIN_CENTERS = 28  # a smaller K gets this K's cell count; fewer cells misrank close minima
MIN_SAMPLED_CENTERS = 64  # the same for a random sample, which is less accurate than cells
OVER_RELAXATION = 1.85  # stepping past each mean converges sooner, though not monotonically
SEARCH_TOL_FACTOR = 40  # a loose tolerance is enough to rank two candidates
LOOSE_TOL_MIN_K = 12  # below this K, steps are cheap and convergence is slow, so tol tightens
FIRST_ADDED_FRACTION = 0.4  # of K: the centers that the first round adds and then removes
LAST_ADDED_FRACTION = 0.1  # of K: the same for the last round
MIN_ADDED_COUNTS = (1, 2, 3, 5, 8)  # cycled by round, which helps a small K to escape a minimum
ENLARGED_ITERATIONS = 3  # with the added centers; after many, merging restores the old clusters
SPLIT_TOL_FACTOR = 2  # with split cells the cost is smooth, and its slow tail gains little
HARTIGAN_PASSES = 3  # per round, over a small set of points
HARTIGAN_TOL_FACTOR = 20  # those passes also finish Lloyd's work
SEED_TRIALS = 2  # draws per initial k-means++ center; local search compensates for so few
GROW_TRIALS = 3  # draws per added center
SEARCH_ITERATIONS = 50  # at most, per round
MIN_PARALLEL_VALUES = 1 << 19  # points times dimensions

type Iterations = Callable[[int, float, float, NDArray[np.float64]], int]


def fit_lloyd(problem: ClusterProblem) -> ClusterFit:
    """Fit by local search and Lloyd iterations; by textbook Lloyd if `swaps` and `tol` are 0.

    With `tol` 0 the result is a fixed point on all the points. In a trajectory, each run of
    iterations on cells is one step, and single iterations on all the points come last.
    """
    points, k, settings, start, _ = problem
    is_exact, is_traced = settings.tol == 0, start.trajectory is not None
    history = CostHistory(settings.max_iter, settings.tol)
    min_centers = MIN_SAMPLED_CENTERS if points.aggregates_by_sampling else MIN_CENTERS
    search_cell_count = settings.search_cells * max(k, min_centers)
    if is_exact and not settings.swaps:
        centers = problem.initialize_centers(points)
    else:
        centers = _search_centers(problem, points.aggregate_cells(search_cell_count), history)
        problem = problem._replace(start=start._replace(labels=None))

    if history.remaining_iterations and not (is_exact and is_traced):
        cell_count = max(search_cell_count, settings.final_cells * max(k, MIN_CENTERS))
        cells = points if is_exact else points.aggregate_cells(cell_count)
        clusters, costs = cells.create_clusters(centers), np.empty(history.remaining_iterations)
        relaxation = 1 if is_exact else OVER_RELAXATION
        splits_cells = int(not is_exact and cells.has_variances)
        tol = settings.tol * (SPLIT_TOL_FACTOR if splits_cells else 1)
        iterate = _bind_iterations(cells, clusters, k, splits_cells)
        iteration_count = iterate(start.fixed_count, relaxation, tol, costs)
        history.extend(costs[:iteration_count] + cells.within_cell_sse)
        if clusters.stats[MOVE_COUNT] == 0 and not splits_cells:
            history.stop_reason = "fixed-point" if is_exact else "tol"
        elif iteration_count < len(costs):
            history.stop_reason = "tol"
        centers = clusters.centers[:, :k].T
        start.record_step(centers)
    if history.remaining_iterations and is_traced:
        return _trace_lloyd(problem, centers, history.remaining_iterations)
    return history.to_fit(centers)


def _bind_iterations(
    points: WeightedPoints, clusters: Clusters, k: int, splits_cells: int
) -> Iterations:
    """Return `run_lloyd` for `clusters`; in parallel if `points` are many, and no image's."""
    is_large = points.dimensions > 4 and points.coordinates.size >= MIN_PARALLEL_VALUES
    if is_large and clusters.labels[0] == UNLABELED:
        return ParallelLloyd(points, clusters, k).run
    return lambda fixed_count, relaxation, tol, costs: run_lloyd(
        points.blocks, clusters, k, fixed_count, relaxation, tol, splits_cells, costs
    )


def _trace_lloyd(problem: ClusterProblem, initial_centers: FloatArray, max_iter: int) -> ClusterFit:
    """Run textbook Lloyd on all the points, recording the centers after each iteration."""
    points, k, settings, start, _ = problem
    clusters, cost = points.create_clusters(initial_centers), np.empty(1)
    if start.labels is not None:
        clusters.labels[: points.count] = start.labels
        clusters.labels[points.count :] = start.labels[-1]
        clusters.sums[:] = points.compute_sums(start.labels, k)
    # A new history: earlier costs may be estimates from a sample, and so are not comparable.
    history = CostHistory(max_iter, settings.tol or None)
    iterate = _bind_iterations(points, clusters, k, splits_cells=0)
    while True:
        iterate(start.fixed_count, 1, 0, cost)
        centers = compute_means(clusters.sums, clusters.centers[:, :k].T)  # in float64
        centers[: start.fixed_count] = initial_centers[: start.fixed_count]
        # Initial labels may be stable in the first iteration while the centers still move.
        has_initial_labels = start.labels is not None and not history.costs
        is_fixed_point = clusters.stats[MOVE_COUNT] == 0 and (
            not has_initial_labels or np.array_equal(centers, initial_centers)
        )
        start.record_step(centers)
        if history.record_iteration(float(cost[0]), is_fixed_point):
            break
    if not is_fixed_point:
        iterate(k, 1, 0, cost)  # with every center fixed, it only assigns the points
    return history.to_fit(centers, clusters.labels[: points.count])


def _search_centers(
    problem: ClusterProblem, cells: WeightedPoints, history: CostHistory
) -> FloatArray:
    """Seed on `cells`, and return the best (K, D) centers of `swaps` add-and-merge rounds."""
    _, k, settings, start, rng = problem
    fixed_count, blocks = start.fixed_count, cells.blocks
    seeds = problem.initialize_centers(cells, SEED_TRIALS if settings.swaps else None)
    clusters = cells.create_clusters(seeds, 2 * k + max(MIN_ADDED_COUNTS))
    centers, distances = clusters.centers, clusters.distances
    tol = settings.tol * SEARCH_TOL_FACTOR * min(k / LOOSE_TOL_MIN_K, 1) ** 3
    # On cells or on a sample, Hartigan's moves would only fit the errors of that approximation.
    moves_points = bool(tol and settings.swaps) and cells.aggregates_by_sampling and not fixed_count
    tol *= HARTIGAN_TOL_FACTOR if moves_points else 1
    costs = np.empty(min(history.remaining_iterations, (settings.swaps + 1) * SEARCH_ITERATIONS))
    splits_cells = int(tol > 0 and cells.has_variances)
    ignored_costs = np.empty(ENLARGED_ITERATIONS)

    def run_round(offset: int) -> int:
        round_costs = costs[offset : offset + SEARCH_ITERATIONS]
        count = run_lloyd(
            blocks, clusters, k, fixed_count, OVER_RELAXATION, tol, splits_cells, round_costs
        )
        if moves_points:
            round_costs[count - 1] = run_hartigan(blocks, clusters, k, HARTIGAN_PASSES)
        return count

    iteration_count = run_round(0)
    best_cost, best_state = costs[:iteration_count].min(), (centers.copy(), distances.copy())
    start.record_step(centers[:, :k].T)
    for swap in range(settings.swaps):
        if iteration_count == len(costs):
            break
        progress = swap / max(settings.swaps - 1, 1)
        fraction = FIRST_ADDED_FRACTION * (LAST_ADDED_FRACTION / FIRST_ADDED_FRACTION) ** progress
        enlarged_k = k + max(int(fraction * k), MIN_ADDED_COUNTS[swap % len(MIN_ADDED_COUNTS)])
        add_centers(blocks, clusters, k, enlarged_k, GROW_TRIALS, rng)
        run_lloyd(blocks, clusters, enlarged_k, fixed_count, OVER_RELAXATION, 0, 0, ignored_costs)
        merge_clusters(clusters, enlarged_k, k, fixed_count)
        iteration_count += run_round(iteration_count)
        if (cost := costs[iteration_count - 1]) < best_cost:
            best_cost, best_state = cost, (centers.copy(), distances.copy())
            start.record_step(centers[:, :k].T)
        else:
            centers[:], distances[:] = best_state
    history.extend(costs[:iteration_count] + cells.within_cell_sse)
    return centers[:, :k].T
