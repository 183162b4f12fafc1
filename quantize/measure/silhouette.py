"""The silhouette coefficient, which measures the separation of clusters."""

import numpy as np

from quantize.cluster.points import WeightedPoints
from quantize.core.model import Labels

SCORED_PIXELS = 512  # a systematic sample of this size is within 0.02 of the exact mean
MIN_PEERS = 1024  # the pixels that scored pixels are compared with
PEERS_PER_CENTER = 16
SCORED_OFFSET = 0.3  # the peers are drawn at 0.5, so the two samples are of different pixels


class Silhouette:
    """The mean over pixels of (b - a) / max(a, b), estimated from a systematic sample.

    a is a pixel's mean distance to the rest of its cluster, and b to the nearest other cluster.
    """

    def __init__(self, points: WeightedPoints, max_k: int) -> None:
        pixel_count = int(points.cumulative_weights[-1])
        peer_count = max(MIN_PEERS, PEERS_PER_CENTER * max_k)
        self._peers = points.sample_systematically(min(peer_count, pixel_count))
        self._scored = self._peers
        if pixel_count > MIN_PEERS:
            self._scored = points.sample_systematically(SCORED_PIXELS, SCORED_OFFSET)
        self._includes_self = pixel_count <= peer_count
        scored = WeightedPoints(points.coordinates[:, self._scored])
        peers = points.coordinates.T[self._peers]
        self._distances = np.sqrt(scored.compute_squared_distances(peers))

    def compute_score(self, labels: Labels) -> float | None:
        """Return the silhouette of `labels` (N,), or None for a single cluster."""
        peer_labels = labels[self._peers]
        order = peer_labels.argsort(kind="stable")
        sorted_labels = peer_labels[order]
        used_labels, starts, sizes = np.unique(sorted_labels, return_index=True, return_counts=True)
        if len(used_labels) < 2:
            return None
        clusters = np.split(order, starts[1:])
        totals = np.stack([self._distances[members].sum(axis=0) for members in clusters])
        own_cluster = used_labels.searchsorted(labels[self._scored]).clip(max=len(used_labels) - 1)
        indices = np.arange(len(own_cluster))
        neighbor_counts = sizes[own_cluster] - self._includes_self
        a = totals[own_cluster, indices] / np.maximum(neighbor_counts, 1)
        totals[own_cluster, indices] = np.inf
        b = (totals / sizes[:, None]).min(axis=0)
        is_valid = (used_labels[own_cluster] == labels[self._scored]) & (neighbor_counts > 0)
        return float(np.mean(is_valid * (b - a) / np.maximum(np.maximum(a, b), 1e-9)))
