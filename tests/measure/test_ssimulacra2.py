"""SSIMULACRA2, compared with a NumPy implementation of its definition."""

import numpy as np
import pytest

from quantize.color.pixels import pack_array
from quantize.color.spaces import SRGB
from quantize.core.model import pack_channels, view_channels
from quantize.kernels.ssimulacra2 import BIAS, TAPS
from quantize.measure import ssimulacra2 as metric
from tests.images import make_photo
from tests.memory import measure_peak_bytes


def compute_score(first, second, thread_count=1):
    return metric.compute_ssimulacra2([(first, second)], SRGB, thread_count)


def make_waves(height, width, alpha=255):
    y, x = np.mgrid[:height, :width]
    planes = [127 + 120 * np.sin(x / (5 + axis) + y / (9 - 2 * axis)) for axis in range(3)]
    return pack_channels(np.dstack([*planes, np.broadcast_to(alpha, x.shape)]))


def blur_planes(planes):
    taps = [*TAPS[:0:-1], *TAPS]
    for axis in (0, 1):
        planes = np.apply_along_axis(lambda line: np.convolve(line, taps)[4:-4], axis, planes)
    return planes


def to_xyb(linear_rgb):
    roots = np.cbrt(linear_rgb @ metric.SRGB_TO_LMS.T + BIAS) - np.cbrt(BIAS)
    first, second, third = np.moveaxis(roots, -1, 0)
    luma = (first + second) / 2
    return np.dstack([7 * (first - second) + 0.42, luma + 0.01, third - luma + 0.55])


def downsample_rgb(linear_rgb):
    linear_rgb = np.pad(
        linear_rgb, [(0, len(linear_rgb) % 2), (0, linear_rgb.shape[1] % 2), (0, 0)], "edge"
    )
    return linear_rgb.reshape(len(linear_rgb) // 2, 2, -1, 2, 3).mean(axis=(1, 3))


def compute_reference_score(first, second):
    linear_images, norms = (
        [SRGB.curve[view_channels(pixels)[..., :3]] for pixels in (first, second)],
        [],
    )
    for _ in range(6):
        a, b = map(to_xyb, linear_images)
        mean_a, mean_b = blur_planes(a), blur_planes(b)
        variance = blur_planes(a * a + b * b) - mean_a**2 - mean_b**2
        structure = (2 * (blur_planes(a * b) - mean_a * mean_b) + 0.0009) / (variance + 0.0009)
        edges = (1 + abs(b - mean_b)) / (1 + abs(a - mean_a)) - 1
        maps = np.stack([1 - (1 - (mean_a - mean_b) ** 2) * structure, edges, -edges], -1).clip(0)
        norms.append(np.hstack([(maps**power).mean((0, 1)) ** (1 / power) for power in (1, 4)]))
        if min(a.shape[:2]) < 8:
            break
        linear_images = [*map(downsample_rgb, linear_images)]
    terms = np.stack(norms, axis=1).ravel()
    error = 0.956238 * terms @ metric.WEIGHTS.ravel()[: len(terms)]
    return 100 - 10 * np.polyval([6.2485e-05, -0.0208845, 2.326766, 0], error) ** 0.627634


@pytest.mark.parametrize("shape", [(8, 8), (37, 50), (301, 259)])
def test_score_matches_the_numpy_reference(shape):
    image = make_waves(*shape)
    distorted = image & 0xFFF0F0F0 | 0x080808
    assert compute_score(image, distorted) == pytest.approx(
        compute_reference_score(image, distorted), abs=0.02
    )
    assert compute_score(image, distorted) == compute_score(image, distorted, thread_count=3)


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (90, 70)])
def test_identical_images_score_100(shape):
    for image in (make_waves(*shape), np.full(shape, 0xFFFEFDFC, np.uint32)):
        assert compute_score(image, image) == 100


def test_score_is_the_minimum_over_backgrounds_and_the_mean_over_frames():
    image = make_waves(40, 40, alpha=np.arange(40) * 6)
    distorted = image & 0xF0FFFFFF

    def composite_over(pixels, gray):
        rgba = view_channels(pixels).astype(float)
        rgba[..., :3] = np.rint(gray + (rgba[..., :3] - gray) * rgba[..., 3:] / 255)
        rgba[..., 3] = 255
        return pack_channels(rgba)

    min_score = min(
        compute_score(composite_over(image, gray), composite_over(distorted, gray))
        for gray in (26, 230)
    )
    assert compute_score(image, distorted) == min_score < 95
    assert (
        metric.compute_ssimulacra2([(image, distorted), (distorted, distorted)], SRGB, 2)
        == (min_score + 100) / 2
    )


@pytest.mark.parametrize(("size", "alpha"), [((301, 2051), 255), ((150, 1200), 90), ((3, 40), 255)])
def test_lazy_second_scale_gives_the_same_score(size, alpha, monkeypatch):
    first = make_waves(*size, alpha)
    second = first & 0xFFE0E0E0
    expected = compute_score(first, second)
    monkeypatch.setattr(metric, "MAX_CACHED_PIXELS", 0)
    assert compute_score(first, second, thread_count=2) == expected < 100


@pytest.mark.parametrize("height", [1, 9])
def test_very_wide_image_keeps_its_score_in_less_memory(height, monkeypatch):
    original = pack_array(make_photo(0, 300, 900)).reshape(1, -1)[:, : height * 30_000]
    pair = original.reshape(height, -1), original.reshape(height, -1) & 0xFFF0F0F0
    scores = []

    def measure_peak():
        return measure_peak_bytes(lambda: scores.append(compute_score(*pair)))

    measure_peak()  # compiles the kernels
    transposed_bytes = measure_peak()
    monkeypatch.setattr(metric, "MAX_BAND_WIDTH", 30_000)
    assert transposed_bytes < 0.7 * measure_peak()
    assert scores[1] == pytest.approx(scores[2], abs=0.01)


@pytest.mark.parametrize("max_cached_pixels", [0, 1 << 23])
def test_score_of_a_frame_is_independent_of_the_previous_frames(max_cached_pixels, monkeypatch):
    monkeypatch.setattr(metric, "MAX_CACHED_PIXELS", max_cached_pixels)
    monkeypatch.setattr(metric, "MAX_GAP_PIXELS", 0)
    random, scorer = np.random.default_rng(0), metric.FrameScorer(SRGB, 2)
    for shape in ((301, 70), (9, 40)):
        pair = [make_waves(*shape), make_waves(*shape) & 0xFFF0F0F0]
        for step in range(40):
            side, rows = step % 2, random.integers(0, shape[0], step % 3)
            pair[side] = pair[side].copy()
            pair[side][rows, :20] = 0x80102030 if step == 20 else 0xFF000000 + 5 * step
            assert scorer.score_frame(tuple(pair)) == compute_score(*pair)
