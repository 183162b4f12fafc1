"""`KMeans`, a scikit-learn estimator on `quantize.kmeans`. It needs the `sklearn` extra."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from quantize.api.points import kmeans
from quantize.cluster.dataset import find_nearest, to_real_array
from quantize.core.errors import UsageError
from quantize.core.model import FloatArray, Labels
from quantize.options.definitions import MAX_REPEAT_COUNT

DEFAULT_MAX_ITER = 300


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """K-means with the parameters and attributes of `sklearn.cluster.KMeans`.

    A local search follows the seeding, so `inertia_` is usually lower than scikit-learn's. It is
    omitted if `init` gives the centers or `max_iter` is under 300, and plain Lloyd runs instead.
    `tol=0` runs to a fixed point; any other value selects this library's own, stricter rule.
    `verbose`, `copy_x` and `algorithm` have no effect. Sparse input is converted to a dense array.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Literal["k-means++", "random"] | ArrayLike | Callable[..., ArrayLike] = "k-means++",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = DEFAULT_MAX_ITER,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        copy_x: bool = True,
        algorithm: Literal["lloyd", "elkan"] = "lloyd",
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.verbose = max_iter, tol, verbose
        self.random_state, self.copy_x, self.algorithm = random_state, copy_x, algorithm

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Set `cluster_centers_`, `labels_`, `inertia_` and `n_iter_` for `X` (N, D)."""
        points = self._validate_points(X, reset=True)
        k = check_scalar(self.n_clusters, "n_clusters", Integral, min_val=1)
        max_iter = check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        run_count = 1 if self.n_init == "auto" else self.n_init
        check_scalar(run_count, "n_init", Integral, min_val=1)
        if len(points) < k:
            raise UsageError(f"n_samples={len(points)} should be >= n_clusters={k}")
        weights = _validate_weights(sample_weight, len(points))
        random = check_random_state(self.random_state)
        options: dict[str, Any] = {"weights": weights, "tol": None if self.tol else 0}
        if not isinstance(self.init, str) or max_iter < DEFAULT_MAX_ITER:
            options |= {"swaps": 0, "tol": 0, "max_iter": min(max_iter, MAX_REPEAT_COUNT)}
        if isinstance(self.init, str):
            starts: list[dict[str, Any]] = [{"init": self.init, "restarts": run_count}]
        elif callable(self.init):
            starts = [
                {"centers": self.init(points, k, random_state=random)} for _ in range(run_count)
            ]
        else:
            starts = [{"centers": self.init}]
        seed = int(random.randint(2**31 - 1))
        fits = (kmeans(points, k, seed=seed, **options, **start) for start in starts)
        best = min(fits, key=lambda fit: fit.cost)

        self.cluster_centers_ = best.centers.astype(points.dtype)
        self.labels_, self.inertia_ = best.labels, best.cost
        self.n_iter_, self._n_features_out = min(max(len(best.history) - 1, 1), max_iter), k
        if (cluster_count := np.count_nonzero(np.bincount(best.labels))) < k:
            message = f"only {cluster_count} distinct clusters were found for n_clusters={k}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: ArrayLike) -> Labels:
        """Return the (N,) index of the nearest center for each row of `X`."""
        return find_nearest(self._validate_points(X), self.cluster_centers_)

    def transform(self, X: ArrayLike) -> FloatArray:
        """Return the (N, n_clusters) distances from the rows of `X` to the centers."""
        points = self._validate_points(X)
        origin = self.cluster_centers_.mean(axis=0)  # a distant origin would cost precision
        distances = pairwise_distances(points - origin, self.cluster_centers_ - origin)
        return distances.astype(points.dtype, copy=False)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the negated sum of weighted squared distances from `X` to its nearest centers."""
        points, centers = self._validate_points(X), self.cluster_centers_.astype(float)
        squared = np.square(points - centers[find_nearest(points, centers)]).sum(axis=1)
        return -float(squared @ _validate_weights(sample_weight, len(points)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _validate_points(self, X: ArrayLike, reset: bool = False) -> FloatArray:
        """Return `X` as a dense array. Unless `reset`, it must have the fitted features."""
        if not reset:
            check_is_fitted(self)
        dtypes = [np.float64, np.float32]
        points = validate_data(self, X, accept_sparse="csr", dtype=dtypes, reset=reset)
        return points.toarray() if issparse(points) else points


def _validate_weights(weights: ArrayLike | None, count: int) -> NDArray[np.float64]:
    if weights is None or isinstance(weights, Real):
        weights = np.full(count, 1 if weights is None else weights)
    array = to_real_array("sample_weight", weights, (count,))
    if not array.any():
        raise UsageError("sample_weight must have at least one weight that is not zero")
    return array
