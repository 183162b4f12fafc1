"""SSIM and CIEDE2000."""

import numpy as np
import pytest

from quantize.color.pixels import pack_array
from quantize.color.spaces import SRGB
from quantize.measure import similarity
from tests.images import make_photo, make_sprite
from tests.memory import measure_peak_bytes


def compute_metrics(pairs):
    return similarity.compute_ssim(pairs, 1), *similarity.compute_color_differences(pairs, SRGB, 1)


def make_pair(pixels):
    return pixels, pixels & 0xFFE0E0E0


@pytest.mark.parametrize("batch_pixels", [1, 700, 5000])
@pytest.mark.parametrize("make_image", [make_photo, make_sprite])
def test_metrics_are_independent_of_the_batch_size(make_image, batch_pixels, monkeypatch):
    pixels = pack_array(make_image())
    pairs = [make_pair(pixels), make_pair(pixels[:5]), make_pair(pixels[::-1].copy())]
    expected = compute_metrics(pairs)
    monkeypatch.setattr(similarity, "BATCH_PIXELS", batch_pixels)
    assert compute_metrics(pairs) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("changed_count", "is_detected"), [(10, False), (11, True)])
def test_99th_percentile_detects_changes_in_over_one_percent_of_pixels(
    changed_count, is_detected, monkeypatch
):
    monkeypatch.setattr(similarity, "BATCH_PIXELS", 50)
    first, second = np.full((2, 100, 10), 0xFF000000, np.uint32)
    second[: 9 * changed_count : 9, 0] = 0xFFFFFFFF
    assert compute_metrics([(first, second)])[2] == pytest.approx(100 * is_detected)


@pytest.mark.parametrize("make_image", [make_photo, make_sprite])
def test_peak_memory_is_below_one_image(make_image, monkeypatch):
    monkeypatch.setattr(similarity, "BATCH_PIXELS", 1 << 13)
    pair = make_pair(np.resize(pack_array(make_image()), (4000, 250)))
    assert measure_peak_bytes(lambda: compute_metrics([pair])) < pair[0].nbytes
