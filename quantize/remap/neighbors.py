"""Lists, for each palette entry, the nearby entries that may replace it or be mixed with it."""

import numpy as np
from numpy.typing import NDArray

from quantize.cluster.points import WeightedPoints
from quantize.color.spaces import WorkingSpace
from quantize.core.model import Colors, FloatArray
from quantize.core.rgba import OPAQUE
from quantize.kernels.dither import Neighbors
from quantize.kernels.simd import pad_to_lanes

MAX_ALL_PAIRS_K = 64  # up to it, every entry is a neighbor of every other
NEIGHBOR_COUNT = 32  # per entry, above MAX_ALL_PAIRS_K


def find_neighbor_entries(palette: Colors, space: WorkingSpace) -> NDArray[np.int32]:
    """Return the (K, R) indices of each entry's neighbors, nearest first.

    Each row starts with the entry itself, which also pads it to whole SIMD vectors.
    The neighbors of an opaque entry are all opaque.
    """
    k = len(palette)
    count = k if k <= MAX_ALL_PAIRS_K else NEIGHBOR_COUNT
    coordinates = space.to_coordinates(palette, 4)
    order = palette.argsort(kind="stable")  # so that the order of `palette` affects no pixel
    points = WeightedPoints(coordinates[:, order], np.ones(k))
    distances = points.compute_squared_distances(coordinates.T)
    distances[np.ix_(palette >= OPAQUE, palette[order] < OPAQUE)] = np.inf
    distances[order, np.arange(k)] = -1
    nearest = distances.argsort(axis=1, kind="stable")[:, :count]
    is_eligible = np.isfinite(np.take_along_axis(distances, nearest, axis=1))
    entries = np.arange(k, dtype=np.int32).repeat(pad_to_lanes(count)).reshape(k, -1)
    np.copyto(entries[:, :count], order[nearest], where=is_eligible)
    return entries


def build_neighbors(entries: NDArray[np.int32], points: FloatArray) -> Neighbors:
    """Return the (K, R) neighbor `entries` with their coordinates, from the (K, 4) `points`."""
    return Neighbors(entries, np.ascontiguousarray(points[entries].swapaxes(1, 2)))
