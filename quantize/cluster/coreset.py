"""Coresets, which replace cells for points that have no Morton codes.

They use sensitivity sampling (Feldman and Langberg, 2011). A point that has a high cost or a small
cluster in an approximate k-means++ solution gets a higher probability and a lower weight. So the
sample represents every scale of the data, however distant its outliers are.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from quantize.cluster.points import WeightedPoints
from quantize.cluster.seeding import InitialState, seed_centers
from quantize.core.model import FloatArray, Labels
from quantize.core.parallel import choose_thread_count, count_usable_cores

DRAWS_PER_CELL = 2  # the upper bound of `WeightedPoints.aggregate_cells`
# A sample of up to this size may be for a matrix of all its pairs, so it must not be exceeded. A
# larger one only saves time, and is not worth drawing if it would hold most of the points.
MAX_PAIRWISE_POINTS = 2048
SEEDING_POINTS_PER_CENTER = 500  # enough for the approximate solution, unless it is heavy-tailed
HEAVY_TAIL_FRACTION = 0.1  # the effective fraction is 1/3 or more if Gaussian, and 1/6 if Laplacian
GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2


class Coreset(WeightedPoints):
    """A sample of `source`, weighted so that its cost estimates the population's cost."""

    def __init__(
        self, source: WeightedPoints, indices: NDArray[np.intp], weights: FloatArray
    ) -> None:
        super().__init__(source.blocks.coordinates.take(indices, axis=1), weights)
        self._source, self._indices = source, indices

    def to_point_labels(self, labels: Labels) -> Labels:
        """Return the population's labels: each point takes that of its nearest sampled point."""
        return labels[self._source.assign_nearest(self.coordinates.T).labels]

    def to_cell_labels(self, labels: Labels) -> Labels:
        """Return the population's `labels` at the sampled points."""
        return labels[self._indices]


class SampledPoints(WeightedPoints):
    """Points in any number of dimensions, whose samples preserve the cost of `k` centers."""

    aggregates_by_sampling = True

    def __init__(self, coordinates: FloatArray, weights: FloatArray, k: int) -> None:
        super().__init__(coordinates, weights)
        self._k = k

    @cached_property
    def is_heavy_tailed(self) -> bool:
        """Whether the effective sample size (Kish) of the costs about the origin is far below N."""
        costs = self.compute_squared_distances(np.zeros((1, self.dimensions)))[0].astype(float)
        costs *= self.weights
        return bool(costs.sum() ** 2 < HEAVY_TAIL_FRACTION * self.count * np.square(costs).sum())

    def aggregate_cells(self, cell_count: int) -> WeightedPoints:
        """Return a coreset of about twice `cell_count` points, or `self` if it is small enough."""
        draw_count = DRAWS_PER_CELL * cell_count
        if self.count <= (draw_count if draw_count <= MAX_PAIRWISE_POINTS else 2 * draw_count):
            return self
        order, sensitivities = self._sensitivities
        probabilities = _compute_inclusion_probabilities(sensitivities, draw_count)
        is_certain = probabilities == 1
        cumulative = np.where(is_certain, 0, probabilities).cumsum()
        # Stratified sampling. Uneven offsets within the strata avoid any period in the order.
        strata = np.arange(draw_count - np.count_nonzero(is_certain))
        positions = strata + (strata * strata * GOLDEN_RATIO_CONJUGATE) % 1
        uncertain_draws = cumulative[:-1].searchsorted(positions, "right")
        draws = np.concatenate([uncertain_draws, *is_certain.nonzero()])
        factors = np.bincount(order[draws], 1 / probabilities[draws])
        indices = np.flatnonzero(factors)
        return Coreset(self, indices, self.weights[indices] * factors[indices])

    @cached_property
    def _sensitivities(self) -> tuple[NDArray[np.intp], FloatArray]:
        """The (N,) point indices sorted by approximate cluster, and their sensitivities.

        A uniform term is included, so that any weights leave `k` distinct points to draw.
        """
        start = InitialState(np.empty((0, self.dimensions)))
        source: WeightedPoints = self
        sample_count = SEEDING_POINTS_PER_CENTER * self._k
        if self.count > 2 * sample_count and not self.is_heavy_tailed:
            source = WeightedPoints(self.coordinates[:, self.sample_systematically(sample_count)])
        centers = seed_centers(source, self._k, "k-means++", start, np.zeros(1, np.int64), trials=1)
        thread_count = choose_thread_count(self.coordinates.size, count_usable_cores())
        assignment = self.assign_nearest(centers, thread_count)
        costs = assignment.distances.astype(float) * self.weights
        sensitivities = costs / (costs.sum() or 1) + 1 / self.count
        sensitivities += self.weights / (self._k * assignment.weights[assignment.labels])
        order = assignment.labels.astype(np.uint16).argsort(kind="stable")
        return order, sensitivities[order]


def _compute_inclusion_probabilities(sensitivities: FloatArray, draw_count: int) -> FloatArray:
    """Return (N,) values proportional to `sensitivities`, capped at 1, that sum to `draw_count`."""
    probabilities = sensitivities * (draw_count / sensitivities.sum())
    while probabilities.max() > 1:
        is_capped = probabilities >= 1
        factor = (draw_count - np.count_nonzero(is_capped)) / sensitivities.sum(where=~is_capped)
        probabilities = np.where(is_capped, 1, factor * sensitivities)
    return probabilities
