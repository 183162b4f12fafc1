"""The state that every clustering method shares: its inputs, initial centers and cost history."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantize.cluster.points import WeightedPoints
from quantize.core.choices import Init, StopReason
from quantize.core.model import ClusterFit, FloatArray, Labels
from quantize.core.settings import ClusterSettings
from quantize.kernels.seeding import add_centers

type RandomState = NDArray[np.int64]  # (1,) SplitMix64 state, advanced in place by each draw


class InitialState(NamedTuple):
    """The initial centers, often none. The first `fixed_count` of them never move."""

    centers: FloatArray  # (M, D)
    fixed_count: int = 0
    labels: Labels | None = None  # (N,) initial labels, which break the first iteration's ties
    trajectory: list[FloatArray] | None = None  # collects the centers of each step

    def record_step(self, centers: FloatArray) -> None:
        """Append a float64 copy of `centers` (K, D) to `trajectory`, if there is one."""
        if self.trajectory is not None:
            self.trajectory.append(centers.astype(float))


class ClusterProblem(NamedTuple):
    """The inputs of one run of a clustering method."""

    points: WeightedPoints
    k: int
    settings: ClusterSettings
    start: InitialState
    rng: RandomState

    def initialize_centers(self, cells: WeightedPoints, trials: int | None = None) -> FloatArray:
        """Seed (k, D) centers from `cells`, record them as the first step, and return them."""
        centers = seed_centers(cells, self.k, self.settings.init, self.start, self.rng, trials)
        self.start.record_step(centers)
        return centers


class CostHistory:
    """The lowest cost so far after each iteration of a fit, and the stopping rule."""

    def __init__(self, max_iter: int, tol: float | None) -> None:
        """`tol` is the relative cost decrease at which to stop; None disables that test."""
        self._max_iter, self._tol = max_iter, tol
        self.costs: list[float] = []
        self.stop_reason: StopReason = "max-iter"

    @property
    def remaining_iterations(self) -> int:
        return self._max_iter - len(self.costs)

    def extend(self, costs: ArrayLike) -> None:
        """Append the running minimum of `costs`, one for each iteration."""
        minima = np.minimum.accumulate(costs)
        self.costs += (np.minimum(minima, self.costs[-1]) if self.costs else minima).tolist()

    def record_iteration(self, cost: float, is_fixed_point: bool = False) -> bool:
        """Append one iteration's `cost`, and return whether the fit must stop."""
        costs, tol = self.costs, self._tol
        has_converged = tol is not None and bool(costs) and costs[-1] - cost <= tol * cost
        self.extend([cost])
        if is_fixed_point or has_converged:
            self.stop_reason = "fixed-point" if is_fixed_point else "tol"
        return is_fixed_point or has_converged or not self.remaining_iterations

    def to_fit(self, centers: FloatArray, labels: Labels | None = None) -> ClusterFit:
        """Return the fit that ends with `centers` (K, D) and `labels` (N,)."""
        return ClusterFit(centers, self.costs, self.stop_reason, labels)


def seed_centers(
    points: WeightedPoints,
    k: int,
    init: Init,
    start: InitialState,
    rng: RandomState,
    trials: int | None = None,
) -> FloatArray:
    """Return (k, D) centers: those of `start`, then points selected by the method `init`.

    Greedy k-means++ keeps the best of `trials` draws, by default 2 + ln k.
    """
    initial_count = len(start.centers)
    if init == "random":
        # The smallest keys are a weighted sample without replacement.
        keys = create_generator(rng).exponential(size=points.count) / points.weights
        indices = np.resize(keys.argsort()[: k - initial_count], k - initial_count)
        return np.concatenate([start.centers, points.coordinates.T[indices]])
    clusters = points.create_clusters(start.centers, k)
    if initial_count:
        clusters.distances[: points.count] = points.assign_nearest(start.centers).distances
    trials = (trials or 2 + int(math.log(k))) if init == "k-means++" else 1
    add_centers(points.blocks, clusters, initial_count, k, trials, rng)
    return clusters.centers[:, :k].T


def create_generator(rng: RandomState) -> np.random.Generator:
    """Return a NumPy generator seeded from `rng`, and advance `rng`.

    The default fit does not call this, because `numpy.random` is slow to import.
    """
    generator = np.random.default_rng(int(rng.view(np.uint64)[0]))
    rng[0] = generator.integers(2**63)
    return generator
