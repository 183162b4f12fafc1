"""Perceptual similarity metrics: SSIM and CIEDE2000.

Images with transparency are measured over black and over white, with equal weight.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.color.pixels import composite_over
from quantize.color.spaces import convert_to_linear_srgb
from quantize.core.model import ColorProfile, Colors, FloatArray, FramePair
from quantize.core.parallel import choose_thread_count, map_parallel
from quantize.core.rgba import OPAQUE, WHITE
from quantize.kernels.similarity import WINDOW_SIZE, sum_ssim

BACKGROUNDS = (OPAQUE, WHITE)
SRGB_TO_XYZ = np.array(
    [[0.412391, 0.357584, 0.180481], [0.212639, 0.715169, 0.072192], [0.019331, 0.119195, 0.950532]]
)
BATCH_PIXELS = 1 << 20  # bounds memory; in smaller batches, fewer pairs of colors repeat
PAIRS_PER_CHUNK = 1 << 14  # so that temporaries stay in the CPU's cache
PERCENTILE = 0.99


class _DeltaECounts(NamedTuple):
    """Color differences with their pixel counts."""

    values: NDArray[np.float32]
    counts: NDArray[np.int64]


def compute_ssim(pairs: Sequence[FramePair], thread_count: int) -> float | None:
    """Return the mean SSIM of `pairs` over 7 x 7 windows and R, G and B; None if no window fits."""

    def sum_plane(plane: tuple[Colors, Colors, int]) -> float:
        return sum_ssim(*plane, np.zeros((4, plane[0].shape[1]), np.int32))

    total, window_count = 0.0, 0
    for batch in _batch_bands(_iter_opaque_bands(pairs, overlap=WINDOW_SIZE - 1)):
        count = sum(band[WINDOW_SIZE - 1 :, WINDOW_SIZE - 1 :].size for band, _ in batch)
        planes = [(first, second, shift) for first, second in batch for shift in (0, 8, 16)]
        total += sum(map_parallel(sum_plane, planes, choose_thread_count(count, thread_count)))
        window_count += count
    return total / (3 * window_count) if window_count else None


def compute_color_differences(
    pairs: Sequence[FramePair], profile: ColorProfile, thread_count: int
) -> tuple[float, float]:
    """Return the mean and the 99th percentile of CIEDE2000 over the pixels of `pairs`."""
    background_count = 1 if _is_opaque(pairs) else len(BACKGROUNDS)
    pixel_count = sum(first.size for first, _ in pairs) * background_count
    above_percentile = pixel_count - math.ceil(PERCENTILE * pixel_count)
    total, largest = 0.0, _DeltaECounts(np.empty(0, np.float32), np.empty(0, np.int64))
    for batch in _batch_bands(_iter_opaque_bands(pairs)):
        differences = _count_differences(batch, profile, thread_count)
        total += float(differences.values.astype(float) @ differences.counts)
        largest = _keep_largest(largest, differences, above_percentile)
    return total / pixel_count, float(largest.values[-1])


def _is_opaque(pairs: Sequence[FramePair]) -> bool:
    return all(pixels.min() >= OPAQUE for pair in pairs for pixels in pair)


def _iter_opaque_bands(pairs: Sequence[FramePair], overlap: int = 0) -> Iterator[FramePair]:
    """Yield bands of rows that overlap by `overlap` rows, composited over each background."""
    is_opaque = _is_opaque(pairs)
    for first, second in pairs:
        rows = max(1, overlap, -(-BATCH_PIXELS // first.shape[1]))
        for top in range(0, len(first), rows):
            band = first[top : top + rows + overlap], second[top : top + rows + overlap]
            if is_opaque:
                yield band
                continue
            for color in BACKGROUNDS:
                background = np.full_like(band[0], color)
                yield composite_over(band[0], background), composite_over(band[1], background)


def _batch_bands(bands: Iterable[FramePair]) -> Iterator[list[FramePair]]:
    """Yield lists of about BATCH_PIXELS pixels, since small frames share most of their colors."""
    batch, pixel_count = [], 0
    for band in bands:
        batch.append(band)
        pixel_count += band[0].size
        if pixel_count >= BATCH_PIXELS:
            yield batch
            batch, pixel_count = [], 0
    if batch:
        yield batch


def _count_differences(
    pairs: list[FramePair], profile: ColorProfile, thread_count: int
) -> _DeltaECounts:
    """Return the CIEDE2000 and the pixel count of each distinct pair of colors in `pairs`."""
    color_pairs = np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in pairs])
    distinct, counts = np.unique(color_pairs.view(np.uint64), return_counts=True)
    colors = distinct.view(np.uint32).reshape(-1, 2)
    values = np.empty(len(colors), np.float32)

    def fill_chunk(start: int) -> None:
        chunk = slice(start, start + PAIRS_PER_CHUNK)
        lab_pairs = convert_to_lab(colors[chunk], profile).transpose(1, 2, 0)
        values[chunk] = compute_ciede2000(*lab_pairs.astype(np.float32, order="C"))

    thread_count = choose_thread_count(len(color_pairs), thread_count)
    map_parallel(fill_chunk, range(0, len(colors), PAIRS_PER_CHUNK), thread_count)
    return _DeltaECounts(values, counts)


def _keep_largest(first: _DeltaECounts, second: _DeltaECounts, rank: int) -> _DeltaECounts:
    """Merge in descending order, and keep the values with at most `rank` pixels before them."""
    values, counts = np.append(first.values, second.values), np.append(first.counts, second.counts)
    order = values.argsort()[::-1]
    kept = order[: counts[order].cumsum().searchsorted(rank, "right") + 1]
    return _DeltaECounts(values[kept], counts[kept])


def convert_to_lab(colors: Colors, profile: ColorProfile) -> FloatArray:
    """Return `colors` as (..., 3) CIELAB under D65."""
    relative = convert_to_linear_srgb(colors, profile) @ (SRGB_TO_XYZ.T / SRGB_TO_XYZ.sum(axis=1))
    roots = np.where(relative > (6 / 29) ** 3, np.cbrt(relative), relative * 841 / 108 + 4 / 29)
    x, y, z = np.moveaxis(roots, -1, 0)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def compute_ciede2000(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the (N,) CIEDE2000 differences between two (3, N) arrays of CIELAB colors.

    The notation is that of Sharma, Wu and Dalal (2005).
    """
    lightness, a, b = np.stack([first, second], axis=1)

    def compute_chroma_weight(chroma: FloatArray) -> FloatArray:
        chroma_pow7 = (chroma * chroma * chroma) ** 2 * chroma
        return np.sqrt(chroma_pow7 / (chroma_pow7 + 25**7))

    a = a * (1.5 - compute_chroma_weight(np.sqrt(a * a + b * b).mean(axis=0)) / 2)
    chroma, hue = np.sqrt(a * a + b * b), np.arctan2(b, a)
    hue_delta = hue[1] - hue[0]
    hue_delta -= 2 * np.pi * np.rint(hue_delta / (2 * np.pi))
    mean_hue = hue[0] + hue_delta / 2
    mean_hue -= 2 * np.pi * np.floor(mean_hue / (2 * np.pi))
    mean_chroma, l_offset = chroma.mean(axis=0), (lightness.mean(axis=0) - 50) ** 2

    degree = np.pi / 180
    t = 1 - 0.17 * np.cos(mean_hue - 30 * degree) + 0.24 * np.cos(2 * mean_hue)
    t += 0.32 * np.cos(3 * mean_hue + 6 * degree) - 0.20 * np.cos(4 * mean_hue - 63 * degree)
    blue_weight = np.exp(-np.minimum(((mean_hue / degree - 275) / 25) ** 2, 50))
    rotation = -2 * compute_chroma_weight(mean_chroma) * np.sin(60 * degree * blue_weight)
    d_l = (lightness[1] - lightness[0]) / (1 + 0.015 * l_offset / np.sqrt(20 + l_offset))
    d_c = (chroma[1] - chroma[0]) / (1 + 0.045 * mean_chroma)
    d_h = 2 * np.sqrt(chroma[0] * chroma[1]) * np.sin(hue_delta / 2) / (1 + 0.015 * mean_chroma * t)
    return np.sqrt(d_l * d_l + d_c * d_c + d_h * d_h + rotation * d_c * d_h)
