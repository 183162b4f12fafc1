"""Validation and clustering of a caller's (N, D) points, with results in the caller's units."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantize import cluster
from quantize.cluster.coreset import SampledPoints
from quantize.cluster.embedding import Embedding, GapCompression, floor_power_of_two, map_row_chunks
from quantize.cluster.points import MIN_RELATIVE_WEIGHT, WeightedPoints, compute_means, sum_by_label
from quantize.cluster.seeding import InitialState
from quantize.core.choices import Method
from quantize.core.errors import UsageError
from quantize.core.model import FloatArray, Labels
from quantize.core.settings import ClusterSettings
lazy from quantize.cluster.medoids import find_closest_members
lazy from quantize.kernels.float64_assignment import assign_in_float64

TOLERANCE_SCALE = 0.015  # of the preset `tol`, which assumes that centers are rounded to 8 bits
# An effort's presets suit this many points in three dimensions. With more, extra rounds and larger
# samples are relatively cheap.
TYPICAL_POINTS = 20_000
MIN_SWAPS = 2
# With fewer points, local search is nearly all of the time. The default then gets about the time of
# one run of scikit-learn's KMeans. A round's work is N (D + 4) (K + 16), at about 0.6 ns per unit.
BUDGET_WORK = 1_200_000
BUDGET_WORK_PER_CENTER = 80_000
ROUND_OVERHEAD_WORK = 85_000
SWAP_FACTOR_PER_BUDGET = 0.125
MAX_SWAP_GROWTH = 2.5  # times the preset
MAX_CELL_GROWTH = 16  # times the preset
FINAL_SAMPLE_FACTOR = 6  # times the preset, which assumes cells that can be split
# Where a few points carry most of the cost, local minima differ by several percent, so the search
# is longer.
HEAVY_TAIL_POINTS = 4000  # with these, such data gets the preset's swaps
HEAVY_TAIL_SWAP_GROWTH = 4  # times the preset, at most
MAX_WEIGHT = 2.0**40  # after scaling; the kernels treat a cluster under 1e-6 as empty
# The points' extent over the RMS distance to their centers. Up to this ratio, rounding to float32
# changes the cost by under a millionth.
MAX_DYNAMIC_RANGE = 2**14
FLOAT32_TOLERANCE = 2.0**-20  # of the extent: a few rounding errors
MIN_DISTANCE = 1e-17  # after scaling; a smaller one's square nearly underflows float32
MIN_COMPRESSION = 4  # of the extent; less gains too little precision for another fit


class DatasetFit(NamedTuple):
    """A fit in the units of its dataset."""

    centers: NDArray[np.float64]  # (K, D)
    labels: Labels  # (N,)
    cost: float  # weight times squared distance to the labeled center, summed over the points
    history: NDArray[np.float64]  # (steps, K, D): the centers at the start and after each iteration


class Dataset(NamedTuple):
    """The validated arguments of `kmeans`."""

    points: FloatArray  # (N, D)
    k: int
    weights: FloatArray  # (N,)
    centers: FloatArray | None  # (K, D)
    labels: Labels | None  # (N,)


def validate_dataset(
    points: ArrayLike,
    k: int,
    weights: ArrayLike | None,
    centers: ArrayLike | None,
    labels: ArrayLike | None,
) -> Dataset:
    """Convert the arguments of `kmeans` to arrays, or raise `UsageError` if one is invalid."""
    points = to_real_array("points", points)
    if not points.size:
        raise UsageError(f"there are no points: points has the shape {points.shape}")
    if points.ndim != 2:
        raise UsageError(f"points must have the shape (N, D), not {points.shape}")
    count, dimensions = points.shape
    if k > count:
        raise UsageError(f"k is {k}, which is more than the number of points, {count}")
    weights = np.ones(count) if weights is None else to_real_array("weights", weights, (count,))
    if weights.min() < 0:
        raise UsageError(f"weights must not be negative, but one is {weights.min():g}")
    has_weight = _has_weight(weights)
    if np.count_nonzero(has_weight) < k:
        raise UsageError(f"k is {k}, but only {has_weight.sum()} points have any weight")
    centers = None if centers is None else to_real_array("centers", centers, (k, dimensions))
    if labels is not None:
        labels = to_real_array("labels", labels, (count,))
        if len(invalid := np.setdiff1d(labels, np.arange(k))):
            raise UsageError(f"labels must be integers from 0 to {k - 1}, not {invalid[0]:g}")
        labels = labels.astype(np.int32)
        if centers is None and len(empty := np.setdiff1d(np.arange(k), labels[has_weight])):
            raise UsageError(f"labels must give each of the {k} clusters weight; {empty[0]} has 0")
    return Dataset(points, k, weights, centers, labels)


def fit_dataset(data: Dataset, settings: ClusterSettings) -> DatasetFit:
    """Fit `data` in float32, then refit with shortened gaps while precision is insufficient."""
    embedding = Embedding.from_points(data.points, data.centers)
    result, extent = _fit_float32(data, settings, embedding), embedding.extent
    if _has_enough_precision(data, result.cost, extent):
        return result
    result = _correct_rounding(data, result, settings.method, extent)
    if cluster.METHODS[settings.method].assigns_own_labels:  # `cost` is not their objective
        _check_resolution(data, result, embedding, settings.method)
        return result
    while result.cost and not _has_enough_precision(data, result.cost, extent):
        if not (gaps := _find_gaps(data, result.centers, extent)):
            break
        if data.centers is None and data.labels is None:
            refitted = _fit_compressed(data, settings, gaps)
            result = refitted if refitted.cost < result.cost else result
        else:
            result, gaps = _resume_compressed(data, settings, result.history, extent)
        extent = gaps.extent
    return result


def _has_enough_precision(data: Dataset, cost: float, extent: float) -> bool:
    return extent <= MAX_DYNAMIC_RANGE * math.sqrt(cost / data.weights.sum())


def _check_resolution(data: Dataset, result: DatasetFit, embedding: Embedding, method: str) -> None:
    """Raise `UsageError` if float32 cannot resolve the distinct points of a cluster."""
    radii = np.zeros(data.k)
    np.maximum.at(radii, result.labels, np.abs(data.points - result.centers[result.labels]).max(1))
    resolutions = FLOAT32_TOLERANCE * np.abs(result.centers - embedding.origin).max(axis=1)
    if ((radii > 0) & (radii < np.maximum(resolutions, MIN_DISTANCE / embedding.scale))).any():
        raise UsageError(
            f"the extent of points, {embedding.extent:.0e}, is too large for method="
            f"{method!r} to resolve their clusters in float32; remove the distant points"
        )


def _find_gaps(data: Dataset, centers: FloatArray, extent: float) -> GapCompression | None:
    """Return the gaps that no solution as good as `centers` spans; None if they are too small."""
    cost = _compute_cost(data, centers, find_nearest(data.points, centers))
    typical_weight = float(np.median(data.weights[_has_weight(data.weights)]))
    gap_width = 2 * math.sqrt(cost / typical_weight)
    gaps = GapCompression.from_points(np.vstack([data.points, centers]), gap_width)
    return gaps if 0 < MIN_COMPRESSION * gaps.extent <= extent else None


def _fit_compressed(data: Dataset, settings: ClusterSettings, gaps: GapCompression) -> DatasetFit:
    """Fit with `gaps` shortened, and return the result in the coordinates of `data`."""
    centers = None if data.centers is None else gaps.compress_points(data.centers)
    compressed = data._replace(points=gaps.compress_points(data.points), centers=centers)
    result = _fit_float32(compressed, settings, Embedding.from_points(compressed.points, centers))
    result = result._replace(history=gaps.expand_points(result.history))
    return _correct_rounding(data, result, settings.method, gaps.extent)


def _resume_compressed(
    data: Dataset, settings: ClusterSettings, history: FloatArray, extent: float
) -> tuple[DatasetFit, GapCompression]:
    """Refit from the first step of `history` that has gaps to shorten; also return the gaps."""
    candidates = enumerate(_find_gaps(data, centers, extent) for centers in history)
    step, gaps = next((step, gaps) for step, gaps in candidates if gaps)
    start = data._replace(centers=history[step], labels=None if step else data.labels)
    remaining_iterations = max(settings.max_iter - step, 1)
    result = _fit_compressed(start, settings._replace(max_iter=remaining_iterations), gaps)
    kept_steps = history[: min(step + 1, settings.max_iter)]
    return result._replace(history=np.concatenate([kept_steps, result.history[1:]])), gaps


def _correct_rounding(
    data: Dataset, result: DatasetFit, method: Method, extent: float
) -> DatasetFit:
    """Recompute in float64 the labels, and the centers that are means but for rounding."""
    centers, labels = result.history[-1], result.labels
    weights = data.weights / data.weights.max()
    offsets = data.points - centers[labels]
    shifts = compute_means(sum_by_label(offsets.T, weights, labels, data.k))
    if method == "medoids":
        centers[:] = data.points[find_nearest(centers, data.points)]
    else:
        is_mean = np.abs(shifts).max(axis=1) <= FLOAT32_TOLERANCE * extent
        centers[is_mean] += shifts[is_mean]
    if not cluster.METHODS[method].assigns_own_labels:
        labels = find_nearest(data.points, centers, labels)
    return DatasetFit(centers.copy(), labels, _compute_cost(data, centers, labels), result.history)


def find_nearest(queries: FloatArray, targets: FloatArray, labels: Labels | None = None) -> Labels:
    """Return the (M,) index of each query's nearest target, in float64. Ties keep `labels`."""
    nearest = np.zeros(len(queries), np.int32) if labels is None else labels.copy()
    columns = np.ascontiguousarray(targets.T, float)

    def assign_rows(rows: slice) -> None:
        chunk = np.array(queries[rows], float, order="C")
        assign_in_float64(chunk, columns, np.empty(len(targets)), nearest[rows])

    map_row_chunks(assign_rows, queries)
    return nearest


def _fit_float32(data: Dataset, settings: ClusterSettings, embedding: Embedding) -> DatasetFit:
    """Fit `data` in the coordinates of `embedding`, and return the result in its own units."""
    coordinates = embedding.to_coordinates(data.points)
    has_weight = _has_weight(data.weights)
    order = embedding.compute_morton_order(coordinates)
    if not has_weight.all():
        order = np.flatnonzero(has_weight) if order is None else order[has_weight[order]]
    fitted = slice(None) if order is None else order
    weights = data.weights[fitted] / floor_power_of_two(float(data.weights.max())) * MAX_WEIGHT
    fitted_coordinates = coordinates if order is None else coordinates.take(order, axis=1)
    points = SampledPoints(fitted_coordinates, weights, data.k)

    start = InitialState(np.empty((0, points.dimensions)))
    if data.labels is not None:
        initial_labels = data.labels[fitted]
        sums = points.compute_sums(initial_labels, data.k)
        start = InitialState(compute_means(sums), labels=initial_labels)
    if data.centers is not None:
        start = start._replace(centers=embedding.to_coordinates(data.centers).T)
    settings = _adapt_settings(settings, points, data.k, embedding.scale)
    fit, trajectory = cluster.trace_clusters(points, data.k, settings, start)

    fitted_labels = points.assign_nearest(fit.centers).labels if fit.labels is None else fit.labels
    history = embedding.to_points(trajectory)
    if data.centers is not None:
        history[0] = data.centers
    if settings.method == "medoids":
        nearest = points.assign_nearest(fit.centers)
        members = find_closest_members(nearest.labels, nearest.distances, data.k)
        history[-1] = data.points[fitted][members]
    elif cluster.METHODS[settings.method].assigns_own_labels:
        sums = points.compute_sums(fitted_labels, data.k)
        history[-1] = embedding.to_points(compute_means(sums, trajectory[-1]))
    labels = np.empty(len(data.points), np.int32)
    labels[fitted] = fitted_labels
    if not has_weight.all():
        unweighted = WeightedPoints(coordinates[:, ~has_weight])
        labels[~has_weight] = unweighted.assign_nearest(fit.centers).labels
    return DatasetFit(history[-1].copy(), labels, _compute_cost(data, history[-1], labels), history)


def to_real_array(name: str, values: ArrayLike, shape: tuple[int, ...] = ()) -> NDArray[Any]:
    """Return the argument `name` as a finite float array of `shape`, or raise `UsageError`."""
    if isinstance(values, np.ndarray) and np.ma.is_masked(values):
        raise UsageError(f"{name} must not have masked values; fill them or remove their rows")
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError
        array = array if array.dtype == np.float32 and not shape else np.asarray(array, float)
    except TypeError, ValueError, OverflowError:
        raise UsageError(f"{name} must be an array of real numbers") from None
    if shape and array.shape != shape:
        raise UsageError(f"{name} must have the shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise UsageError(f"{name} must not contain NaN or infinity")
    return array


def _has_weight(weights: FloatArray) -> NDArray[np.bool_]:
    """Return the (N,) mask of points with enough weight to fit. The others are only labeled."""
    return weights > MIN_RELATIVE_WEIGHT * weights.max()


def _adapt_settings(
    settings: ClusterSettings, points: SampledPoints, k: int, scale: float
) -> ClusterSettings:
    """Scale `settings`, whose presets suit colors, to the count and units of `points`."""
    swaps = settings.swaps
    if settings.scales_swaps:
        swaps = max(int(swaps * _choose_swap_factor(points, k)), min(swaps, MIN_SWAPS))
    bandwidth = settings.bandwidth and min(max(settings.bandwidth * scale, 1e-12), 1e12)
    cell_growth = min(max(points.count // TYPICAL_POINTS, 1), MAX_CELL_GROWTH)
    return settings._replace(
        swaps=swaps,
        bandwidth=bandwidth,
        search_cells=settings.search_cells * math.isqrt(cell_growth),
        final_cells=settings.final_cells * FINAL_SAMPLE_FACTOR * cell_growth,
    )


def _choose_swap_factor(points: SampledPoints, k: int) -> float:
    """Return the factor on a preset's number of swaps."""
    work = points.count * (points.dimensions + 4) * (k + 16)
    budget = BUDGET_WORK + BUDGET_WORK_PER_CENTER * k + work
    small_factor = SWAP_FACTOR_PER_BUDGET * budget / (ROUND_OVERHEAD_WORK + work)
    large_factor = math.sqrt(points.count / TYPICAL_POINTS * math.sqrt(3 / points.dimensions))
    factor = min(max(small_factor, large_factor), MAX_SWAP_GROWTH)
    if points.is_heavy_tailed:
        return max(factor, min(points.count / HEAVY_TAIL_POINTS, HEAVY_TAIL_SWAP_GROWTH))
    return factor


def _compute_cost(data: Dataset, centers: FloatArray, labels: Labels) -> float:
    """Return the weighted SSE of the original points about their labeled centers, in float64."""

    def sum_rows(rows: slice) -> float:
        offsets = centers.take(labels[rows], axis=0)
        offsets -= data.points[rows]
        return float((np.einsum("nd,nd->n", offsets, offsets) * data.weights[rows]).sum())

    return sum(map_row_chunks(sum_rows, data.points))
