"""The object that `kmeans()` returns."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantize.cluster import METHODS
from quantize.cluster.dataset import Dataset, DatasetFit, find_nearest, to_real_array
from quantize.core.errors import UsageError
from quantize.core.model import Labels
from quantize.core.settings import ClusterSettings
lazy from quantize.cluster.fuzzy import compute_memberships

MAX_REFERENCE_POINTS = 10_000  # that `predict` compares with, where centers do not define labels


class KMeansResult:
    """The clusters of N points in D dimensions.

    `centers` is (K, D), and `labels` is (N,). `cost` sums each weight times the squared distance to
    the labeled center. `history` (steps, K, D) has the centers at the start and after each step.
    """

    def __init__(self, fit: DatasetFit, data: Dataset, settings: ClusterSettings) -> None:
        self.centers: NDArray[np.float64] = fit.centers
        self.labels: Labels = fit.labels
        self.cost: float = fit.cost
        self.history: NDArray[np.float64] = fit.history
        self._method, self._fuzziness = settings.method, settings.fuzziness
        self._points = data.points.copy() if settings.method == "fuzzy" else None
        self._references = None
        if METHODS[settings.method].assigns_own_labels:
            rows = np.arange(len(fit.labels))
            if len(rows) > MAX_REFERENCE_POINTS:
                rows = np.random.default_rng(0).choice(rows, MAX_REFERENCE_POINTS, replace=False)
            self._references = data.points[rows], fit.labels[rows]

    def __repr__(self) -> str:
        k, dimensions = self.centers.shape
        shape = f"{len(self.labels):,} x {dimensions:,} points"
        return f"<quantize.KMeansResult: {self._method}, {shape}, k={k}, cost {self.cost:.6g}>"

    def predict(self, points: ArrayLike) -> Labels:
        """Return the (M,) label of each of `points` (M, D): that of its nearest center.

        For `kernel` and `spectral`, whose clusters have any shape, it is the label of the nearest
        fitted point.
        """
        array, dimensions = to_real_array("points", points), self.centers.shape[1]
        if array.ndim != 2 or array.shape[1] != dimensions:
            raise UsageError(f"points must have the shape (M, {dimensions}), not {array.shape}")
        if self._references is None:
            return find_nearest(array, self.centers)
        references, labels = self._references
        return labels[find_nearest(array, references)]

    @cached_property
    def memberships(self) -> NDArray[np.float64] | None:
        """For `fuzzy`, each point's (N, K) memberships, whose rows sum to 1. Otherwise None."""
        if self._points is None:
            return None
        squared = np.empty((len(self._points), len(self.centers)))
        for index, center in enumerate(self.centers):
            squared[:, index] = np.square(self._points - center).sum(axis=1)
        return np.asarray(
            compute_memberships(squared + np.finfo(float).tiny, self._fuzziness), float
        )
