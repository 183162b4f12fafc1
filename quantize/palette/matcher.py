"""Assigns colors to their nearest palette entries. An opaque color takes only opaque entries."""

from functools import cached_property

import numpy as np

from quantize.cluster.points import Assignment, WeightedPoints
from quantize.color.histogram import Histogram
from quantize.color.spaces import WorkingSpace
from quantize.core.model import Colors, FloatArray, Labels
from quantize.core.rgba import OPAQUE

NO_OPAQUE_ENTRY_MESSAGE = "the palette has no opaque color for the opaque pixels"


class ColorMatcher:
    """A histogram as weighted points in a working space, to be matched with any palette.

    `dimensions` is 3 if every color is opaque, and otherwise 4.
    """

    def __init__(self, histogram: Histogram, space: WorkingSpace, jobs: int = 1) -> None:
        self.histogram, self.space, self._jobs = histogram, space, jobs
        self.is_opaque = histogram.colors >= OPAQUE
        self.dimensions = 3 if self.is_opaque.all() else 4
        coordinates = space.to_coordinates(histogram.colors, self.dimensions, histogram.means)
        sse = histogram.within_cell_sse if space.is_rgb else 0
        variance = sse and sse / float(histogram.weights.sum())
        self.points = WeightedPoints(
            coordinates, histogram.weights, histogram.morton_codes, variance
        )
        self.points.within_cell_sse = sse

    def to_centers(self, palette: Colors) -> FloatArray:
        """Return the (K, dimensions) coordinates of `palette` in the working space."""
        return self.space.to_coordinates(palette, self.dimensions).T

    def can_match(self, palette: Colors) -> bool:
        """Return whether `palette` has an opaque entry, or no color needs one."""
        return bool(palette.max() >= OPAQUE or not self.is_opaque.any())

    def match(self, palette: Colors) -> Assignment:
        """Assign each color to its nearest eligible entry of `palette`.

        A tie goes to the lowest packed color, so the order of `palette` affects no pixel.
        """
        order = palette.argsort(kind="stable").astype(np.int32)
        opaque_entries = order[palette[order].searchsorted(np.uint32(OPAQUE)) :]
        if self.dimensions == 3:
            return self._assign_points(self.points, palette, opaque_entries)
        if not self.is_opaque.any():
            return self._assign_points(self.points, palette, order)
        opaque = self._assign_points(self._points_by_opacity[0], palette, opaque_entries)
        other = self._assign_points(self._points_by_opacity[1], palette, order)
        labels = np.empty(self.points.count, np.int32)
        distances = np.empty(self.points.count, np.float32)
        labels[self.is_opaque], labels[~self.is_opaque] = opaque.labels, other.labels
        distances[self.is_opaque], distances[~self.is_opaque] = opaque.distances, other.distances
        return Assignment(labels, distances, opaque.sums + other.sums, opaque.cost + other.cost)

    @cached_property
    def _points_by_opacity(self) -> list[WeightedPoints]:
        """The opaque points, then the others."""
        return [
            WeightedPoints(self.points.coordinates[:, mask], self.points.weights[mask])
            for mask in (self.is_opaque, ~self.is_opaque)
        ]

    def _assign_points(
        self, points: WeightedPoints, palette: Colors, entries: Labels
    ) -> Assignment:
        """Assign `points` to the nearest of `palette[entries]`. The labels index `palette`."""
        nearest = points.assign_nearest(self.to_centers(palette[entries]), self._jobs)
        sums = np.zeros((len(palette), self.dimensions + 1))
        sums[entries] = nearest.sums
        return Assignment(entries.take(nearest.labels), nearest.distances, sums, nearest.cost)
