"""The reference colors and error weights of each frame of a GIF, for any palette.

An error in a static pixel stays on the canvas for several frames, so it has a higher weight.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.color.masking import blur_plane, compute_masking
from quantize.color.spaces import WorkingSpace
from quantize.core.model import Colors, FloatArray
from quantize.core.spool import is_spooled
from quantize.kernels.texture import accumulate_static_weights
from quantize.rate_distortion.flat_pixels import OPPONENT_SCALES
from quantize.rate_distortion.tiles import TileMosaic

MAX_CACHED_PIXELS = 3 << 20  # up to it, references are cached, at 40 bytes per pixel
SAMPLE_STRIDE = 4  # pixels
MAX_THREADS = 4  # that build references concurrently
# Tuned for SSIMULACRA2 per byte.
LOOKAHEAD_OFFSETS = (1, 2, 4, 8)  # frames
HALF_CHANGE = 6  # 3 x 3 mean squared difference at which a pixel counts as half static
LOOKAHEAD_DISCOUNT = 0.5  # weight of a later frame, which can still correct the pixel


class FrameReference(NamedTuple):
    """The reference data of `mosaic`, outside which the frame equals the previous one."""

    mosaic: TileMosaic
    pixels: Colors  # (H, W)
    points: FloatArray  # (3, H, W)
    drift: FloatArray  # (3, H, W) from `points` to their temporal mean while they are static
    weights: FloatArray  # (H, W) masking weight times temporal weight
    smoothness: FloatArray  # (H, W)
    is_static: NDArray[np.bool_]  # (H, W) whether the 3 x 3 block equals the previous frame's


class FrameReferences:
    """Builds the references of the `frames` at `frame_indices`, which may be a sample."""

    def __init__(
        self,
        frames: Sequence[Colors],
        frame_indices: Sequence[int],
        space: WorkingSpace,
        uses_full_frames: bool,
        is_reused: bool,
    ) -> None:
        self._frames, self._frame_indices, self.space = frames, frame_indices, space
        self._uses_full_frames = uses_full_frames
        is_small = len(frame_indices) * frames[0].size <= MAX_CACHED_PIXELS
        self.is_cached = is_reused and is_small and not is_spooled(frames)
        self._cache: dict[int, FrameReference] = {}
        # No cache holds a bound method: that cycle would keep its arrays until a full collection.
        self.to_points = to_points = partial(_to_points, space)
        cache_window = lru_cache(LOOKAHEAD_OFFSETS[-1] + MAX_THREADS)
        self._get_frame = get_frame = cache_window(lambda index: frames[index])
        self._get_frame_points = cache_window(lambda index: to_points(get_frame(index)))

    def get_reference(self, position: int) -> FrameReference:
        """Return the reference of frame `frame_indices[position]`."""
        reference = self._cache.get(position) or self._build_reference(position)
        if self.is_cached:
            self._cache[position] = reference
        return reference

    def estimate_static_frame_count(self) -> float:
        """Return the geometric mean of the temporal weights, in frames."""
        log_means = []
        for frame_index in self._frame_indices:
            points = self._get_frame_points(frame_index)
            _, weights = self._compute_temporal_weights(frame_index, points, TileMosaic())
            log_means.append(np.log2(weights[::SAMPLE_STRIDE, ::SAMPLE_STRIDE], dtype=float).mean())
        return float(2 ** np.mean(log_means))

    def _get_points(self, index: int, mosaic: TileMosaic) -> FloatArray:
        """Return the (3, H, W) points of `mosaic` in frame `index`."""
        if mosaic.offsets is None:
            return self._get_frame_points(index)
        return self.to_points(mosaic.gather(self._get_frame(index)))

    def _compute_temporal_weights(
        self, index: int, points: FloatArray, mosaic: TileMosaic
    ) -> tuple[FloatArray, FloatArray]:
        """Return the drift of `points` in frame `index`, and the frames that each is static for.

        Earlier frames replace those past the end, so the last frames have the same quality.
        """
        if len(self._frames) == 1:  # a still image may be large, so nothing is allocated
            drift = np.broadcast_to(np.float32(0), points.shape)
            return drift, np.broadcast_to(np.float32(1), points.shape[1:])
        state = np.zeros((6, *points.shape[1:]), np.float32)
        state[3:5] = 1
        scratch = np.empty(points.shape[2] + 2, np.float32)
        for previous_offset, offset in pairwise((0, *LOOKAHEAD_OFFSETS)):
            other_index = index + offset if index + offset < len(self._frames) else index - offset
            if other_index >= 0:
                other = self._get_points(other_index, mosaic)
                weight = (offset - previous_offset) * LOOKAHEAD_DISCOUNT
                accumulate_static_weights(points, other, weight, HALF_CHANGE, scratch, state)
        return state[:3] / state[3], state[3]

    def _build_reference(self, position: int) -> FrameReference:
        frame_index, previous_index = (self._frame_indices[position - lag] for lag in (0, 1))
        frame = self._get_frame(frame_index)
        changed = np.ones(frame.shape, bool)
        if position:
            np.not_equal(frame, self._get_frame(previous_index), out=changed)
        mosaic = TileMosaic() if self._uses_full_frames else TileMosaic.from_changes(changed)
        pixels = np.ascontiguousarray(mosaic.gather(frame))
        points = self._get_points(frame_index, mosaic)
        drift, temporal_weights = self._compute_temporal_weights(frame_index, points, mosaic)
        weights, smoothness = compute_masking(
            points[self.space.lightness_axis], is_animated=len(self._frames) > 1
        )
        weights *= temporal_weights
        is_static = blur_plane(mosaic.gather(changed).astype(np.float32)) == 0
        return FrameReference(mosaic, pixels, points, drift, weights, smoothness, is_static)


def _to_points(space: WorkingSpace, colors: Colors) -> FloatArray:
    """Return the (3, *colors.shape) coordinates of `colors`, with scaled chroma axes."""
    points = space.to_coordinates(colors.ravel(), 3)
    if not space.is_rgb:
        points *= OPPONENT_SCALES[:3, None]
    return points.reshape(3, *colors.shape)
