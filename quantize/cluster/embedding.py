"""Transforms that prepare arbitrary points for the kernels: float32, centered and scaled."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from quantize.core.errors import UsageError
from quantize.core.model import FloatArray
from quantize.core.parallel import choose_thread_count, count_usable_cores, map_parallel

TARGET_RADIUS = 512  # the methods' tolerances were chosen for colors, which span about this much
ORIGIN_SAMPLE_POINTS = 255  # points whose median is the origin; unlike a mean, it ignores outliers
FLOATS_PER_CHUNK = 1 << 16  # so that temporaries stay in the CPU's cache
MIN_EXTENT = 1e-140  # outside these limits, squared distances do not fit a float64
MAX_EXTENT = 1e140
MORTON_BITS = 16  # NumPy sorts these in linear time
MAX_ORDERED_DIMENSIONS = 4  # in more dimensions, bounding boxes prune few centers
MIN_ORDERED_POINTS = 4096


class Embedding(NamedTuple):
    """A translation to an `origin` made of data values, and a `scale` that is a power of two.

    Both are exact for points on a grid, so ties between distances are preserved.
    """

    origin: FloatArray  # (D,)
    scale: float
    extent: float  # the largest distance from `origin` along any axis

    @classmethod
    def from_points(cls, points: FloatArray, centers: FloatArray | None) -> Self:
        """Return the embedding that covers `points` (N, D) and any `centers` (K, D)."""
        sample = np.sort(points[:: max(1, len(points) // ORIGIN_SAMPLE_POINTS)], axis=0)
        origin = sample[len(sample) // 2].astype(float)

        def measure_extent(chunk: FloatArray) -> float:
            with np.errstate(over="ignore"):
                offsets = chunk - origin
            return max(float(offsets.max()), -float(offsets.min()))

        extents = map_row_chunks(lambda rows: measure_extent(points[rows]), points)
        extent = max(*extents, 0.0 if centers is None else measure_extent(centers)) or 1.0
        if not MIN_EXTENT < extent < MAX_EXTENT:
            limits = f"between {MIN_EXTENT:g} and {MAX_EXTENT:g}"
            raise UsageError(f"the extent of points must be {limits}, not {extent:.0e}")
        scale = floor_power_of_two(TARGET_RADIUS / (extent * math.sqrt(len(origin))))
        return cls(origin, scale, extent)

    def to_coordinates(self, points: FloatArray) -> FloatArray:
        """Return the (max(D, 3), N) float32 coordinates of `points` (N, D)."""
        coordinates = np.zeros((max(len(self.origin), 3), len(points)), np.float32)

        def convert_rows(rows: slice) -> None:
            offsets = np.subtract(points[rows].T, self.origin[:, None], order="C")
            np.multiply(offsets, self.scale, out=coordinates[: len(self.origin), rows])

        map_row_chunks(convert_rows, points)
        return coordinates

    def to_points(self, centers: FloatArray) -> NDArray[np.float64]:
        """Return embedded `centers` as (..., D) float64 points in the original units."""
        return centers[..., : len(self.origin)].astype(float) / self.scale + self.origin

    def compute_morton_order(self, coordinates: FloatArray) -> NDArray[np.intp] | None:
        """Return the (N,) indices that sort `coordinates` by Morton code, or None if not useful.

        In that order the kernels prune most centers.
        """
        dimensions, count = len(self.origin), coordinates.shape[1]
        if dimensions > MAX_ORDERED_DIMENSIONS or count < MIN_ORDERED_POINTS:
            return None
        bits = MORTON_BITS // dimensions
        levels = np.arange(1 << bits, dtype=np.uint16)
        shifted_bits = [(levels >> bit & 1) << bit * dimensions for bit in range(bits)]
        interleaved = np.sum(shifted_bits, 0, np.uint16)
        codes = np.zeros(count, np.uint16)
        for axis, row in enumerate(coordinates[:dimensions]):
            low, high = float(row.min()), float(row.max())
            level = (row - low) / (high - low or 1) * (len(levels) - 1)
            codes |= interleaved.take(level.astype(np.uint16)) << axis
        return codes.argsort(kind="stable")


def map_row_chunks[Output](function: Callable[[slice], Output], points: FloatArray) -> list[Output]:
    """Call `function` on consecutive slices of the rows of `points`; in parallel if it is large."""
    row_count = max(1, FLOATS_PER_CHUNK // points.shape[1])
    chunks = [slice(start, start + row_count) for start in range(0, len(points), row_count)]
    return map_parallel(function, chunks, choose_thread_count(points.size, count_usable_cores()))


def floor_power_of_two(limit: float) -> float:
    """Return the largest power of two that is at most `limit`."""
    return math.ldexp(0.5, math.frexp(limit)[1])


class AxisSegments(NamedTuple):
    """The (S,) ascending lower bounds of the intervals of one axis that contain points."""

    source_starts: FloatArray
    target_starts: FloatArray
    gap_width: float


class GapCompression(NamedTuple):
    """A translation of each segment of each axis, which shortens the empty gaps between them.

    Distances within a segment are preserved, and float32 can then resolve them. A cluster that
    spans a gap of width g, between points of weight w, costs at least w g² / 2. So shortening gaps
    to a width that costs more than a known solution changes no better solution.
    """

    axes: list[AxisSegments]
    extent: float  # of the longest axis, with its gaps shortened

    @classmethod
    def from_points(cls, points: FloatArray, gap_width: float) -> Self:
        """Shorten to `gap_width` each wider gap between coordinates of `points` (N, D)."""
        axes, extent = [], 0.0
        for column in points.T:
            values = np.sort(column).astype(float)
            ends = np.flatnonzero(np.diff(values) > gap_width)
            starts = values[np.append(0, ends + 1)]
            strides = values[ends] - starts[:-1] + gap_width
            axes.append(AxisSegments(starts, np.append(0, strides.cumsum()), gap_width))
            extent = max(extent, float(strides.sum() + (values[-1] - starts[-1])))
        return cls(axes, extent)

    def compress_points(self, points: FloatArray) -> FloatArray:
        """Map `points` (..., D) to float64 coordinates with shortened gaps."""
        return _translate_segments(points, self.axes)

    def expand_points(self, points: FloatArray) -> NDArray[np.float64]:
        """Invert `compress_points`. A value in a gap moves with the nearer segment."""
        inverse = [AxisSegments(targets, sources, width) for sources, targets, width in self.axes]
        return _translate_segments(points, inverse)


def _translate_segments(points: FloatArray, axes: list[AxisSegments]) -> NDArray[np.float64]:
    columns = []
    for axis, (sources, targets, gap_width) in enumerate(axes):
        segments = (sources[1:] - gap_width / 2).searchsorted(points[..., axis], "right")
        columns.append(points[..., axis] - sources[segments] + targets[segments])
    return np.stack(columns, axis=-1)
