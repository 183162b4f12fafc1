"""Kernel k-means and spectral clustering: the methods that use all pairwise distances."""

from typing import NamedTuple

import numpy as np

from quantize.cluster.graph import MIN_EXPONENT, SimilarityGraph, estimate_median_distance
from quantize.cluster.lloyd import fit_lloyd
from quantize.cluster.points import WeightedPoints, compute_means
from quantize.cluster.seeding import ClusterProblem, CostHistory, InitialState, seed_centers
from quantize.core.model import ClusterFit, FloatArray, Labels

CELL_COUNT = 640  # both methods store a square matrix of about this order
MIN_SEPARATION = 0.25  # of the smaller cluster's radius; closer means count as coincident
BANDWIDTH_FRACTION = 0.25  # of the median distance; the median itself does not separate rings
MIN_DIVISOR = 1e-37  # near the smallest normal float32
SWAP_BUDGET = 200  # K times the rounds of local search, which are slow in K dimensions


class KernelMatrix(NamedTuple):
    """The inner products of N points in a feature space, and the points' weights there."""

    similarity: FloatArray  # (N, N)
    weights: FloatArray  # (N,)


class KernelRun(NamedTuple):
    """One run of kernel k-means on the cells."""

    history: CostHistory
    steps: list[Labels]  # the (N,) labels of each iteration


def fit_kernel(problem: ClusterProblem) -> ClusterFit:
    """Fit by Lloyd's algorithm in the implicit feature space of an RBF kernel.

    If the similarity graph has K parts, and no bandwidth or start is given, the kernel has the
    graph's local bandwidths and starts from its spectral clustering. Otherwise it has one
    bandwidth, and the result is the best of `settings.restarts` seedings.
    """
    points, k, settings, start, _ = problem
    cells = points.aggregate_cells(CELL_COUNT)
    squared = cells.compute_squared_distances(cells.coordinates.T)
    is_automatic = settings.bandwidth is None and not len(start.centers)
    graph = SimilarityGraph.from_distances(squared, cells.weights, k) if is_automatic else None
    if graph and graph.has_eigengap(k):
        untraced = problem._replace(start=start._replace(trajectory=None))
        _, labels = _partition_graph(untraced, cells, graph)
        similarity = np.maximum(graph.edges, np.eye(len(graph.edges)))
        kernel = _normalize_kernel(similarity[graph.vertices][:, graph.vertices], cells.weights)
        seeds = compute_means(cells.compute_sums(labels, k))
        run = _run_kernel_lloyd(kernel, labels, k, settings.max_iter)
    else:
        kernel = _compute_rbf_kernel(squared, cells.weights, settings.bandwidth)
        seeds, run = _run_restarts(problem, cells, kernel)
    if start.trajectory is not None:
        start.record_step(seeds)
        for labels in run.steps:
            start.record_step(compute_means(cells.compute_sums(labels, k)))
    return _attach_centers(run.history.to_fit(seeds), cells, squared, run.steps[-1])


def _compute_rbf_kernel(
    squared: FloatArray, weights: FloatArray, bandwidth: float | None
) -> KernelMatrix:
    """Return exp(-`squared` / 2 `bandwidth`²), or with no `bandwidth`, a normalized default."""
    deviation = bandwidth or BANDWIDTH_FRACTION * estimate_median_distance(squared)
    divisor = np.float32(-max(2 * deviation**2, MIN_DIVISOR))
    with np.errstate(over="ignore"):  # a distant outlier gives -inf, which is clamped
        similarity = np.exp(np.maximum(squared / divisor, MIN_EXPONENT))
    if bandwidth:
        return KernelMatrix(similarity, weights)
    return _normalize_kernel(similarity, weights)


def _normalize_kernel(similarity: FloatArray, weights: FloatArray) -> KernelMatrix:
    """Return the kernel whose cost is the normalized cut (Dhillon, Guan and Kulis, 2004).

    Unless `similarity` (N, N) is divided by the degrees, the cheapest clusters are the cores of
    dense regions, and one cluster takes all the sparse ones.
    """
    degrees = similarity @ weights.astype(float)
    degrees /= degrees.min()
    return KernelMatrix(similarity / np.outer(degrees, degrees), weights * degrees)


def _run_restarts(
    problem: ClusterProblem, cells: WeightedPoints, kernel: KernelMatrix
) -> tuple[FloatArray, KernelRun]:
    """Return the (K, D) seeds and the run of lowest cost among `settings.restarts` seedings."""
    _, k, settings, start, rng = problem

    def run_once() -> tuple[FloatArray, KernelRun]:
        seeds = seed_centers(cells, k, settings.init, start, rng)
        labels = _get_initial_labels(cells, seeds, start.labels)
        return seeds, _run_kernel_lloyd(kernel, labels, k, settings.max_iter)

    runs = (run_once() for _ in range(settings.restarts))
    return min(runs, key=lambda pair: pair[1].history.costs[-1])


def _run_kernel_lloyd(kernel: KernelMatrix, labels: Labels, k: int, max_iter: int) -> KernelRun:
    """Iterate from `labels` (N,), which are overwritten, until no point moves.

    By the kernel trick, |x - mean|² = k(x, x) - 2 E[k(x, y)] + E[k(y, z)] over members y and z.
    """
    (similarity, weights), indices = kernel, np.arange(len(labels))
    members = np.zeros((k, len(labels)), similarity.dtype)
    members[labels, indices] = weights
    affinities = (members @ similarity).astype(float)  # (K, N) Σ weight k(x, y) over members y
    run = KernelRun(CostHistory(max_iter, tol=0), [])
    while True:
        run.steps.append(labels.copy())
        totals = np.maximum(np.bincount(labels, weights, k), 1e-9)
        cohesion = np.bincount(labels, weights * affinities[labels, indices], k) / totals**2
        distances = similarity.diagonal() - 2 * affinities / totals[:, None] + cohesion[:, None]
        distances[totals < 1e-8] = np.inf
        own_distances = distances[labels, indices]
        moved = np.flatnonzero(distances.min(axis=0) < own_distances)
        if run.history.record_iteration(float(weights @ own_distances), not len(moved)):
            return run
        change = np.zeros((k, len(moved)), similarity.dtype)
        change[labels[moved], np.arange(len(moved))] = -weights[moved]
        labels[moved] = distances[:, moved].argmin(axis=0)
        change[labels[moved], np.arange(len(moved))] = weights[moved]
        affinities += change @ similarity[moved]


def fit_spectral(problem: ClusterProblem) -> ClusterFit:
    """Fit by k-means on the eigenvectors of a similarity graph (Ng, Jordan and Weiss, 2001)."""
    cells = problem.points.aggregate_cells(CELL_COUNT)
    squared = cells.compute_squared_distances(cells.coordinates.T)
    graph = SimilarityGraph.from_distances(squared, cells.weights, problem.k)
    fit, labels = _partition_graph(problem, cells, graph)
    return _attach_centers(fit, cells, squared, labels)


def _partition_graph(
    problem: ClusterProblem, cells: WeightedPoints, graph: SimilarityGraph
) -> tuple[ClusterFit, Labels]:
    """Run k-means on the spectral embedding of `graph`; return its fit and the cells' labels."""
    _, k, settings, start, rng = problem
    embedded = WeightedPoints(graph.compute_embedding(k), cells.weights)
    seeds: FloatArray = np.empty((0, embedded.dimensions))
    if len(start.centers) == k:
        labels = _get_initial_labels(cells, start.centers, start.labels)
        seeds = compute_means(embedded.compute_sums(labels, k))
        start.record_step(start.centers)
    settings = settings._replace(swaps=min(settings.swaps, SWAP_BUDGET // k))
    embedded_start = InitialState(seeds, trajectory=None if start.trajectory is None else [])
    fit = fit_lloyd(ClusterProblem(embedded, k, settings, embedded_start, rng))
    for centers in embedded_start.trajectory or ():
        labels = embedded.assign_nearest(centers).labels
        start.record_step(compute_means(cells.compute_sums(labels, k)))
    return fit, embedded.assign_nearest(fit.centers).labels


def _get_initial_labels(
    cells: WeightedPoints, centers: FloatArray, labels: Labels | None
) -> Labels:
    """Return the cells' labels: from the points' `labels` if given, else by nearest center."""
    return cells.assign_nearest(centers).labels if labels is None else cells.to_cell_labels(labels)


def _attach_centers(
    fit: ClusterFit, cells: WeightedPoints, squared: FloatArray, labels: Labels
) -> ClusterFit:
    """Return `fit` with the points' labels, and a center for each nonempty cluster of `labels`.

    A center is the cluster's mean, or its medoid if two means coincide, as with concentric rings.
    """
    used_labels, inverse = np.unique(labels, return_inverse=True)
    labels, k = inverse.astype(np.int32), len(used_labels)
    sums = cells.compute_sums(labels, k)
    centers = compute_means(sums)
    squared_offsets = ((cells.coordinates.T - centers[labels]) ** 2).sum(axis=1)
    radii = np.sqrt(np.bincount(labels, cells.weights * squared_offsets, k) / sums[:, -1])
    separations = np.linalg.norm(centers[:, None] - centers, axis=2) + np.diag(np.full(k, np.inf))
    is_coincident = separations < np.maximum(MIN_SEPARATION * np.minimum.outer(radii, radii), 1)
    for label in np.flatnonzero(is_coincident.any(axis=1)):
        members = np.flatnonzero(labels == label)
        costs = np.sqrt(squared[np.ix_(members, members)]) @ cells.weights[members]
        centers[label] = cells.coordinates[:, members[costs.argmin()]]
    return fit._replace(centers=centers, labels=cells.to_point_labels(labels))
