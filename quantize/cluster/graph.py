"""A similarity graph with a bandwidth for each point (Zelnik-Manor and Perona, 2004)."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from quantize.core.model import FloatArray

# Tuned on moons, rings and blobs of 30 to 1,000 points.
MAX_EIGENVALUE_RATIO = 0.4  # of the K-th to the next; at 0.2, noisy or elongated parts are missed
RELATIVE_VARIANCE = 0.1  # of the RBF, in squared neighbor radii; at 0.25, sparse rings merge
MIN_GROUP_SIZE = 8  # a smaller isolated group of points counts as outliers
OUTLIER_EDGE_WEIGHT = 0.1  # about that of an edge to a nearest neighbor
WEAK_EDGE_WEIGHT = 1e-5  # per vertex; connects all pairs, so that components group by distance
MIN_EXPONENT = -50  # avoids denormals


class SimilarityGraph(NamedTuple):
    """A graph with V vertices, one for each distinct point of N."""

    edges: FloatArray  # (V, V) symmetric weights up to about 1
    vertices: NDArray[np.intp]  # (N,) each point's vertex

    @classmethod
    def from_distances(cls, squared: FloatArray, weights: FloatArray, k: int) -> Self:
        """Return the graph for the (N, N) `squared` distances of points in `k` clusters.

        A vertex's bandwidth is proportional to the distance to its √V-th nearest neighbor. The
        points' `weights` (N,) only decide which vertices are outliers.
        """
        distinct, vertices = np.unique((squared == 0).argmax(axis=1), return_inverse=True)
        count, squared = len(distinct), squared[np.ix_(distinct, distinct)].astype(float)
        if count == 1:
            return cls(np.ones((1, 1)), vertices)
        half_cluster_size = max(1, count // (2 * k))
        neighbor_rank = min(math.isqrt(count), half_cluster_size)
        radii = np.sqrt(np.partition(squared, neighbor_rank, axis=1)[:, neighbor_rank])
        relative = squared / np.maximum(np.outer(radii, radii), np.finfo(np.float32).tiny)
        variance = max(RELATIVE_VARIANCE, 1 / neighbor_rank)
        edges = np.exp(np.maximum(relative / -variance, MIN_EXPONENT))
        exponents = np.maximum(np.sqrt(squared) / -estimate_median_distance(squared), MIN_EXPONENT)
        edges += WEAK_EDGE_WEIGHT / count * np.exp(exponents)
        vertex_weights = np.bincount(vertices, weights)
        sizes = np.maximum(vertex_weights / vertex_weights.mean(), 1)
        min_size = min(MIN_GROUP_SIZE, half_cluster_size)
        _connect_outliers(edges, relative, sizes, min_size)
        np.fill_diagonal(edges, sizes >= min_size)  # a loop lets one heavy vertex be a component
        return cls(edges, vertices)

    def has_eigengap(self, k: int) -> bool:
        """Return whether the graph divides into `k` parts far more cheaply than into more."""
        if not 1 < k <= len(self.edges) // MIN_GROUP_SIZE:
            return False
        eigenvalues = np.linalg.eigvalsh(self._compute_laplacian())
        return bool(eigenvalues[k - 1] < MAX_EIGENVALUE_RATIO * eigenvalues[k])

    def compute_embedding(self, k: int) -> FloatArray:
        """Return (max(k, 3), N) unit-length coordinates, from the first `k` eigenvectors."""
        vectors = np.linalg.eigh(self._compute_laplacian()).eigenvectors[self.vertices, :k]
        coordinates = np.zeros((max(k, 3), len(vectors)))
        lengths = np.maximum(np.linalg.norm(vectors, axis=1), np.finfo(float).tiny)
        coordinates[: vectors.shape[1]] = vectors.T / lengths
        return coordinates

    def _compute_laplacian(self) -> FloatArray:
        """Return the (V, V) symmetric normalized Laplacian."""
        scale = self.edges.sum(axis=1) ** -0.5
        return np.eye(len(scale)) - scale[:, None] * self.edges * scale


def estimate_median_distance(squared: FloatArray) -> float:
    """Return the median distance over half of the pairs in `squared` (N, N), or 1 if it is 0."""
    median = np.median(squared[::2, 1::2]) if len(squared) > 1 else 0.0
    return float(np.sqrt(median)) or 1.0


def _connect_outliers(
    edges: FloatArray, distances: FloatArray, sizes: FloatArray, min_size: int
) -> None:
    """Strengthen the `edges` (V, V) that join each small group to its nearest vertex.

    A group is small if its `sizes` (V,) sum to less than `min_size`. Unconnected, a pair of
    outliers would be a component, which takes an eigenvector and so a cluster. The edges belong to
    the minimum spanning tree of `distances` (V, V), as in Borůvka's algorithm.
    """
    groups = np.arange(len(edges))
    for vertex in range(len(edges)):
        while sizes[is_member := groups == groups[vertex]].sum() < min_size:
            members = np.flatnonzero(is_member)
            outgoing = np.where(is_member, np.inf, distances[members])
            row, target = divmod(int(outgoing.argmin()), len(edges))
            source = members[row]
            weight = max(edges[source, target], OUTLIER_EDGE_WEIGHT)
            edges[source, target] = edges[target, source] = weight
            groups[members] = groups[target]
