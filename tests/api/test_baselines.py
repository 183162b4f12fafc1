"""Regression limits for distortion, size and score on the sample images."""

import pytest

from quantize import quantize
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings
from quantize.reports.comparison import compare_images
from tests.images import SAMPLES

# Any change to a fit moves it to another local minimum, so each baseline has a tolerance.
MAX_MSE_RATIO = 1.01
MAX_SIZE_RATIO = 1.03
SCORE_TOLERANCE = 1.5  # SSIMULACRA2 points
DITHER_OPTIONS = {"k": 16, "dither": "floyd-steinberg"}
WEB_OPTIONS = {"k": 256, "web": True}


@pytest.mark.parametrize(
    ("name", "k", "mse", "png_bytes", "gif_bytes"),
    [
        ("coffee.png", 4, 1165.31, 18576, 18999),
        ("coffee.png", 16, 206.37, 46952, 48955),
        ("coffee.png", 256, 18.14, 144016, 169478),
        ("chelsea.png", 4, 596.60, 13315, 14362),
        ("chelsea.png", 16, 154.41, 31224, 33506),
        ("chelsea.png", 256, 16.19, 81659, 96487),
        ("rocket.jpg", 4, 703.11, 15718, 17484),
        ("rocket.jpg", 16, 161.62, 35201, 38683),
        ("rocket.jpg", 256, 15.06, 107399, 128179),
    ],
)
def test_mse_and_size_do_not_regress(name, k, mse, png_bytes, gif_bytes):
    result = quantize(SAMPLES / name, k)
    assert result.report["distortion"]["mse"] <= MAX_MSE_RATIO * mse
    assert len(result.encode("png")) <= MAX_SIZE_RATIO * png_bytes
    assert len(result.encode("gif")) <= MAX_SIZE_RATIO * gif_bytes


@pytest.mark.parametrize(
    ("name", "options", "score", "png_bytes"),
    [
        ("coffee.png", DITHER_OPTIONS, 38.2, 67740),
        ("chelsea.png", DITHER_OPTIONS, 57.3, 44827),
        ("rocket.jpg", DITHER_OPTIONS, 44.9, 65999),
        ("coffee.png", WEB_OPTIONS, 86.8, 140026),
        ("chelsea.png", WEB_OPTIONS, 87.2, 85705),
        ("rocket.jpg", WEB_OPTIONS, 82.7, 125053),
    ],
)
def test_ssimulacra2_and_size_do_not_regress(name, options, score, png_bytes):
    data = quantize(SAMPLES / name, **options).encode()
    comparison = compare_images(
        ("", str(SAMPLES / name)), ("", data), resolve_settings(UserOptions({}))
    )
    assert comparison.ssimulacra2 >= score - SCORE_TOLERANCE
    assert len(data) <= MAX_SIZE_RATIO * png_bytes
