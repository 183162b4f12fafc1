"""The searches for quality and file size at the ends of their ranges."""

import io

import numpy as np
import pytest

from quantize import quantize
from tests.images import make_photo, to_rgba


@pytest.mark.parametrize("seed", range(4))
def test_quality_prefers_lossless_file_that_is_no_larger(seed):
    colors = np.random.default_rng(seed).integers(0, 256, (2, 3, 3), np.uint8)
    pixels = colors.repeat(16, axis=0).repeat(16, axis=1)
    assert np.array_equal(
        to_rgba(io.BytesIO(quantize(pixels, quality=50).encode())), to_rgba(pixels)
    )


def test_max_bytes_is_exact_at_size_of_lossless_file():
    pixels = to_rgba(io.BytesIO(quantize(make_photo(), 8).encode()))
    lossless_data = quantize(pixels, max_bytes=10**6).encode()
    assert np.array_equal(to_rgba(io.BytesIO(lossless_data)), pixels)
    lossless_size = len(lossless_data)
    assert quantize(pixels, max_bytes=lossless_size).encode() == lossless_data
    assert len(quantize(pixels, max_bytes=lossless_size - 1).encode()) < lossless_size


@pytest.mark.parametrize(("max_bytes", "measured_score"), [(1000, -20.6), (1500, 14.8)])
def test_max_bytes_chooses_candidate_with_higher_score(max_bytes, measured_score):
    """The other candidate palette scores at least 11 points lower."""
    assert quantize(make_photo(), max_bytes=max_bytes).report["ssimulacra2"] > measured_score - 5
