"""SSIMULACRA2 2.1, Jon Sneyers's perceptual similarity score. Identical images score 100."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.color.pixels import look_up_colors
from quantize.core.model import ColorProfile, Colors, FloatArray, FramePair, QuantizedImage
from quantize.core.parallel import map_chunks, map_parallel
from quantize.core.rgba import OPAQUE
from quantize.kernels.simd import pad_to_lanes
lazy from quantize.kernels import ssimulacra2 as kernels

BACKGROUNDS = (26, 230)  # the gray levels that show through transparency
SCALE_COUNT = 6
MIN_SIDE = 8  # pixels
BAND_PIXELS = 1 << 16
MIN_BAND_ROWS = 32
MAX_GAP_PIXELS = 1 << 13  # between changes, which take less time to measure than a new band
MAX_BAND_WIDTH = 1 << 14  # pixels; a wider image is transposed if that makes it narrower
MAX_CACHED_PIXELS = 1 << 23  # a larger image's second scale, at 3 bytes a pixel, is not stored
SRGB_TO_LMS = np.array(
    [[0.3, 0.622, 0.078], [0.23, 0.692, 0.078], [0.24342269, 0.20476744, 0.55180987]]
)
# The published weights. A row is one scale of X, then of Y, then of B. Its columns are the 1-norms
# of the SSIM error, of ringing and of blurring, and then their 4-norms.
WEIGHTS = np.array(
    [
        [0, 0.000737661, 0, 0, 0.000779348, 0],
        [0, 0.000437116, 0, 1.10417, 0.000662848, 0.000152316],
        [0, 0.00164064, 0, 1.84225, 11.4412, 0],
        [0.000798911, 0.000176816, 0, 1.87876, 10.9491, 0],
        [0.000728935, 0.967794, 0, 0.000140034, 0.998177, 0.000319498],
        [0.000455099, 0, 0, 0.00136488, 0, 0],
        [0, 0, 0, 7.46689, 0, 17.4458],
        [0.00062356, 0, 0, 6.68368, 0.000377244, 1.02789],
        [225.205, 0, 0, 19.2132, 0.00114015, 0.00123776],
        [176.393, 0, 0, 24.433, 0.285208, 0.000448544],
        [0, 0, 0, 34.7791, 44.8356, 0],
        [0, 0, 0, 0, 0, 0],
        [0, 0.000868056, 0, 0, 0, 0],
        [0, 0.000531319, 0, 0.000165338, 0, 0],
        [0, 0, 0, 0.000417917, 0.00172908, 0],
        [0.0020827, 0, 0, 8.82698, 23.1924, 0],
        [95.108, 0.986398, 0.983438, 0.00122864, 171.267, 0.980786],
        [0, 0, 0, 0.000513006, 0, 0.000108541],
    ]
)


class _LazyHalfScale(NamedTuple):
    """An image's second scale, whose rows are computed on demand."""

    pixels: Colors
    shape: tuple[int, int]


type Scale = Colors | FloatArray | _LazyHalfScale


def score_image(
    image: QuantizedImage, thread_count: int, crop: Callable[[Colors], Colors] = lambda frame: frame
) -> float:
    """Return the mean score of the frames of `image` against its reference, each after `crop`."""
    reference, palette, indices = image
    frames = reference.measured_pixels

    def get_pair(index: int) -> FramePair:
        return crop(frames[index]), crop(look_up_colors(palette, indices[index]))

    return _score_frames(get_pair, len(frames), reference.profile, thread_count)


def compute_ssimulacra2(
    pairs: Sequence[FramePair], profile: ColorProfile, thread_count: int
) -> float:
    """Return the mean `score_frame` over `pairs` of an original and a distorted frame."""
    return _score_frames(pairs.__getitem__, len(pairs), profile, thread_count)


def average_scores(scores: Sequence[float]) -> float:
    """Return the mean of `scores`, independent of their order."""
    return math.fsum(scores) / len(scores)


def _score_frames(
    get_pair: Callable[[int], FramePair], count: int, profile: ColorProfile, thread_count: int
) -> float:
    """Return the mean score of `count` pairs, each built on demand to bound memory."""

    def score_chunk(indices: Sequence[int]) -> list[float]:
        scorer = FrameScorer(profile, max(1, thread_count // count))
        return [scorer.score_frame(get_pair(index)) for index in indices]

    return average_scores([*chain(*map_chunks(score_chunk, range(count), thread_count))])


class FrameScorer:
    """Scores frames one after another. Only the rows near a change are measured again.

    A score does not depend on the frames before it.
    """

    def __init__(self, profile: ColorProfile, thread_count: int) -> None:
        self._profile, self._thread_count = profile, thread_count
        self._pyramids: dict[int, _Pyramid] = {}  # of the previous frame, by background

    def score_frame(self, pair: FramePair) -> float:
        """Return the score of `pair`; with transparency, the minimum over `BACKGROUNDS`."""
        is_opaque = all(pixels.min() >= OPAQUE for pixels in pair)
        backgrounds, pair = BACKGROUNDS[:1] if is_opaque else BACKGROUNDS, _reshape_pair(pair)
        return min(self._score_over(background, pair) for background in backgrounds)

    def _score_over(self, background: int, pair: FramePair) -> float:
        """Return the score of `pair` composited over the gray level `background`."""
        previous = self._pyramids.get(background)
        if previous and previous.pair[0].shape == pair[0].shape:
            changes = zip(pair, previous.pair, strict=True)
            is_changed = np.any([(new != old).any(axis=1) for new, old in changes], axis=0)
            pyramid = previous._replace(pair=pair)
        else:
            is_changed, pyramid = np.ones(len(pair[0]), bool), _Pyramid.allocate(pair)
        self._pyramids[background], norms = pyramid, []
        images: Sequence[Scale] = pair
        for halves, sums in zip(pyramid.halves, pyramid.sums, strict=True):
            height, width = images[0].shape[-2:]
            measure = partial(_measure_band, images, halves, sums, background, self._profile)
            map_parallel(measure, _find_bands(is_changed, width), self._thread_count)
            means = sums.sum(axis=1) / (height * width)
            norms.append(np.hstack([means[:, 0], np.sqrt(np.sqrt(means[:, 1]))]))
            is_changed = np.logical_or.reduceat(is_changed, np.arange(0, height, 2))
            half_shape = _halve_shape(height, width)
            images = halves or [_LazyHalfScale(pixels, half_shape) for pixels in pair]
        # As in the reference program, an image with fewer scales takes the first weights.
        terms = np.stack(norms, axis=1).ravel()
        error = 0.9562382616834844 * math.fsum(terms * WEIGHTS.ravel()[: len(terms)])
        error *= 2.326765642916932 + error * (6.248496625763138e-05 * error - 0.020884521182843837)
        return round(100 - 10 * math.pow(error, 0.6276336467831387), 6)


class _Pyramid(NamedTuple):
    """A pair of images, and its results at each scale."""

    pair: FramePair
    halves: list[list[FloatArray]]  # both images at the next scale; empty if they are not stored
    sums: list[FloatArray]  # (3, groups, 2, 3) by axis, group of rows, power and error map

    @classmethod
    def allocate(cls, pair: FramePair) -> _Pyramid:
        """Return uninitialized arrays for the scales of `pair`."""
        pyramid, (height, width) = cls(pair, [], []), pair[0].shape
        for scale in range(SCALE_COUNT):
            is_stored = scale > 0 or height * width <= MAX_CACHED_PIXELS
            half = _halve_shape(height, width)
            pyramid.halves.append([np.empty((3, *half), np.float32) for _ in pair if is_stored])
            pyramid.sums.append(np.empty((3, -(-height // kernels.GROUP_ROWS), 2, 3)))
            if min(height, width) < MIN_SIDE:
                break
            height, width = half
        return pyramid


def _halve_shape(height: int, width: int) -> tuple[int, int]:
    return (height + 1) // 2, (width + 1) // 2


def _reshape_pair(pair: FramePair) -> FramePair:
    """Return contiguous images of at least MIN_SIDE pixels a side, transposed if very wide."""
    if pair[0].shape[1] > max(MAX_BAND_WIDTH, len(pair[0])):
        pair = pair[0].T, pair[1].T  # the metric is symmetric, and a band must hold whole rows
    repeats = [-(-MIN_SIDE // side) for side in pair[0].shape]
    first, second = (np.tile(pixels, repeats) if max(repeats) > 1 else pixels for pixels in pair)
    return np.ascontiguousarray(first), np.ascontiguousarray(second)


def _find_bands(is_changed: NDArray[np.bool_], width: int) -> list[slice]:
    """Return bands of whole groups of rows that cover the rows near those in `is_changed` (H,)."""
    height, radius, step = len(is_changed), kernels.RADIUS, kernels.GROUP_ROWS
    is_affected = np.convolve(is_changed, np.ones(kernels.WINDOW_SIZE, bool))[radius:-radius]
    is_group_affected = np.logical_or.reduceat(is_affected, np.arange(0, height, step))
    max_rows = max(MIN_BAND_ROWS, BAND_PIXELS // width)
    bands: list[slice] = []
    for top in (step * np.flatnonzero(is_group_affected)).tolist():
        is_near = bands and (top - bands[-1].stop) * width <= MAX_GAP_PIXELS
        start = bands.pop().start if is_near and top - bands[-1].start < max_rows else top
        bands.append(slice(start, min(top + step, height)))
    return bands


def _measure_band(
    images: Sequence[Scale],
    halves: Sequence[FloatArray],
    sums: FloatArray,
    background: int,
    profile: ColorProfile,
    band: slice,
) -> None:
    """Fill the parts of `sums` and of `halves` (see `_Pyramid`) that belong to the rows `band`."""
    padded_band = slice(max(band.start - kernels.RADIUS, 0), band.stop + kernels.RADIUS)
    first, count = band.start - padded_band.start, band.stop - band.start
    rgb_to_lms = (SRGB_TO_LMS @ profile.matrix).astype(np.float32)
    xyb_planes = []
    for index, image in enumerate(images):
        planes = _compute_linear_rgb(image, padded_band, background, profile)
        if halves:
            kernels.downsample(planes, first, count, band.start // 2, halves[index])
        kernels.convert_to_xyb(planes.reshape(3, -1), rgb_to_lms)
        xyb_planes.append(planes)
    width = xyb_planes[0].shape[2]
    mask = (np.arange(pad_to_lanes(width)) < width).astype(np.float32)
    row_ring = np.zeros((kernels.WINDOW_SIZE, 2, len(mask)), np.float32)
    moments = np.zeros((kernels.MOMENT_COUNT, len(mask) + 2 * kernels.RADIUS), np.float32)
    band_sums = sums[:, band.start // kernels.GROUP_ROWS : -(-band.stop // kernels.GROUP_ROWS)]
    band_sums[:] = 0
    for original, distorted, axis_sums in zip(*xyb_planes, band_sums, strict=True):
        kernels.accumulate_error_maps(
            original, distorted, first, count, mask, row_ring, moments, axis_sums
        )


def _compute_linear_rgb(
    image: Scale, rows: slice, background: int, profile: ColorProfile
) -> FloatArray:
    """Return `rows` of `image` as a new (3, rows, width) float32 array of linear RGB."""
    if isinstance(image, _LazyHalfScale):
        source_rows = slice(2 * rows.start, 2 * rows.stop)
        full_scale = _compute_linear_rgb(image.pixels, source_rows, background, profile)
        half = np.empty((3, (full_scale.shape[1] + 1) // 2, image.shape[1]), np.float32)
        kernels.downsample(full_scale, 0, full_scale.shape[1], 0, half)
        return half
    band = image[..., rows, :]
    planes = np.empty((3, *band.shape[-2:]), np.float32)
    if band.ndim == 2:
        curve = profile.curve.astype(np.float32)
        kernels.convert_to_linear_rgb(band.view(np.uint32), background, curve, planes)
    else:
        planes[:] = band
    return planes
