"""k-medoids swaps for the best K of a list of candidates. Points are rows of four coordinates."""

from typing import NamedTuple

import numpy as np

from quantize.kernels.arrays import Doubles, Floats, Floats2D, Ints, Ints2D
from quantize.kernels.runtime.kernel import Kernel, kernel_helper

INELIGIBLE_DISTANCE = np.float32(1e7)  # above any squared distance between colors
MIN_RELATIVE_GAIN = 1e-7  # the fraction of the cost that a swap must save


class NearestTwo(NamedTuple):
    """Each point's nearest and second nearest entry."""

    entries: Ints2D  # (N, 2)
    distances: Floats2D  # (N, 2) squared


@kernel_helper
def _compute_distance(points: Floats2D, point: int, candidates: Floats2D, index: int) -> np.float32:
    """Return the squared distance. An opaque point (last coordinate 0) needs an opaque entry."""
    p, q = points[point, 0] - candidates[index, 0], points[point, 1] - candidates[index, 1]
    r, a = points[point, 2] - candidates[index, 2], points[point, 3] - candidates[index, 3]
    if candidates[index, 3] > 0 and points[point, 3] == 0:
        return INELIGIBLE_DISTANCE
    return np.float32((p * p + q * q) + (r * r + a * a))


@kernel_helper
def _update_nearest(nearest: NearestTwo, point: int, entry: int, distance: np.float32) -> None:
    entries, distances = nearest
    if distance < distances[point, 0]:
        entries[point, 1], distances[point, 1] = entries[point, 0], distances[point, 0]
        entries[point, 0], distances[point, 0] = entry, distance
    elif distance < distances[point, 1]:
        entries[point, 1], distances[point, 1] = entry, distance


@kernel_helper
def _recompute_nearest(
    points: Floats2D, point: int, candidates: Floats2D, selected: Ints, nearest: NearestTwo
) -> None:
    for rank in range(2):
        nearest.entries[point, rank], nearest.distances[point, rank] = 0, INELIGIBLE_DISTANCE
    for entry in range(len(selected)):
        distance = _compute_distance(points, point, candidates, selected[entry])
        _update_nearest(nearest, point, entry, distance)


@Kernel
def swap_entries(
    points: Floats2D,
    weights: Floats,
    candidates: Floats2D,
    selected: Ints,
    fixed_count: int,
    nearest: NearestTwo,
    removal_costs: Doubles,
) -> float:
    """Swap the candidate indices in `selected[fixed_count:]` until none helps; return the cost.

    One pass over `points` evaluates a candidate against all K entries, as in FasterPAM.
    `nearest` and `removal_costs` (K,) are scratch.
    """
    for point in range(len(points)):
        _recompute_nearest(points, point, candidates, selected, nearest)
    candidate, untried_count = 0, len(candidates)
    while True:
        cost, gain = 0.0, 0.0
        for entry in range(len(selected)):
            removal_costs[entry] = 0
        for point in range(len(points)):
            weight, current = np.float64(weights[point]), np.float64(nearest.distances[point, 0])
            distance = _compute_distance(points, point, candidates, candidate)
            cost += weight * current
            if distance < current:
                gain += weight * (current - distance)
            else:  # the point's cost changes only if its own entry is removed
                fallback = min(distance, nearest.distances[point, 1])
                removal_costs[nearest.entries[point, 0]] += weight * (fallback - current)
        if not untried_count:
            return cost
        removed = fixed_count
        for entry in range(fixed_count, len(selected)):
            removed = entry if removal_costs[entry] < removal_costs[removed] else removed
        untried_count -= 1
        if gain - removal_costs[removed] > MIN_RELATIVE_GAIN * cost:
            selected[removed], untried_count = candidate, len(candidates)
            for point in range(len(points)):
                if nearest.entries[point, 0] == removed or nearest.entries[point, 1] == removed:
                    _recompute_nearest(points, point, candidates, selected, nearest)
                else:
                    distance = _compute_distance(points, point, candidates, candidate)
                    _update_nearest(nearest, point, removed, distance)
        candidate = candidate + 1 if candidate + 1 < len(candidates) else 0
