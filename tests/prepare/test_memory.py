"""Peak memory of preprocessing a large translucent image."""

import numpy as np
import pytest

from quantize.color.histogram_cache import HistogramCache
from quantize.core.rgba import TRANSPARENT, WHITE
from quantize.prepare.reference import flatten_alpha
from quantize.prepare.resize import resize_pixels
from tests.memory import measure_peak_bytes


@pytest.fixture(scope="module")
def pixels():
    return np.random.default_rng(0).integers(1 << 24, 1 << 32, (2000, 2000), np.uint32)


def test_flatten_alpha_allocates_one_copy(pixels):
    assert measure_peak_bytes(lambda: flatten_alpha(pixels, WHITE)) < 1.3 * pixels.nbytes


def test_resize_allocates_no_full_size_plane(pixels):
    assert measure_peak_bytes(lambda: resize_pixels(pixels, (500, 500))) < 0.6 * pixels.nbytes


def test_sampled_histogram_includes_single_transparent_pixel(pixels):
    pixels = pixels.copy()
    pixels[:1000] |= 0xFF000000
    pixels[1234, 567] = TRANSPARENT
    binned = HistogramCache([pixels], 1).get_binned(500)
    assert TRANSPARENT in binned.colors
    assert len(binned.colors) < pixels.size / 20
    assert binned.weights.sum() == pytest.approx(pixels.size, rel=0.001)
