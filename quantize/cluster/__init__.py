"""Clustering of weighted points, independent of images."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
lazy from threadpoolctl import threadpool_limits

from quantize.cluster.lloyd import fit_lloyd
from quantize.cluster.points import WeightedPoints
from quantize.cluster.seeding import ClusterProblem, InitialState
from quantize.core.choices import Method
from quantize.core.model import ClusterFit, FloatArray
from quantize.core.settings import ClusterSettings
lazy from quantize.cluster.fuzzy import fit_fuzzy
lazy from quantize.cluster.medoids import fit_medoids
lazy from quantize.cluster.minibatch import fit_minibatch
lazy from quantize.cluster.pairwise import fit_kernel, fit_spectral


class ClusterMethod(NamedTuple):
    """A clustering method's function and capabilities."""

    fit: Callable[[ClusterProblem], ClusterFit]
    supports_fixed_centers: bool = False  # whether it honors `InitialState.fixed_count`
    assigns_own_labels: bool = False  # whether a point's label may not be its nearest center
    uses_blas: bool = False
    restarts: int | None = None  # overrides the effort preset
    runs_restarts: bool = False  # whether one call of `fit` runs them all, to share its setup


# Each lambda defers the import of its method until the first call.
METHODS: dict[Method, ClusterMethod] = {
    "lloyd": ClusterMethod(fit_lloyd, supports_fixed_centers=True),
    "minibatch": ClusterMethod(lambda problem: fit_minibatch(problem), supports_fixed_centers=True),
    "fuzzy": ClusterMethod(
        lambda problem: fit_fuzzy(problem), supports_fixed_centers=True, uses_blas=True
    ),
    "medoids": ClusterMethod(lambda problem: fit_medoids(problem)),
    # Kernel k-means has many poor local minima and no local search, so it needs more restarts.
    "kernel": ClusterMethod(
        lambda problem: fit_kernel(problem),
        assigns_own_labels=True,
        uses_blas=True,
        restarts=12,
        runs_restarts=True,
    ),
    "spectral": ClusterMethod(
        lambda problem: fit_spectral(problem), assigns_own_labels=True, uses_blas=True
    ),
}


def fit_clusters(
    points: WeightedPoints, k: int, settings: ClusterSettings, start: InitialState
) -> ClusterFit:
    """Return the lowest-cost of `settings.restarts` fits of `k` centers, including `start`'s."""
    return _fit_best(points, k, settings, [start] * settings.restarts)[0]


def trace_clusters(
    points: WeightedPoints, k: int, settings: ClusterSettings, start: InitialState
) -> tuple[ClusterFit, FloatArray]:
    """Return the `fit_clusters` result and its (steps, K, D) initial and per-iteration centers."""
    starts = [start._replace(trajectory=[]) for _ in range(settings.restarts)]
    best_fit, best_start = _fit_best(points, k, settings, starts)
    return best_fit, np.array(best_start.trajectory)


def _fit_best(
    points: WeightedPoints, k: int, settings: ClusterSettings, starts: list[InitialState]
) -> tuple[ClusterFit, InitialState]:
    """Fit once from each of `starts`, and return the lowest-cost fit with its start."""
    method, rng = METHODS[settings.method], np.array([settings.seed], np.int64)
    starts = starts[:1] if method.runs_restarts else starts
    fits = ((method.fit(ClusterProblem(points, k, settings, each, rng)), each) for each in starts)
    # BLAS threads change the rounding, and stall for seconds when the cores are busy.
    with threadpool_limits(1, "blas") if method.uses_blas else nullcontext():
        best_fit, start = min(fits, key=lambda pair: pair[0].cost_history[-1])
    return best_fit._replace(total_weight=float(points.cumulative_weights[-1])), start
