"""Resizing upscaled pixel art."""

import numpy as np
import pytest
from PIL import Image

from quantize import quantize
from quantize.prepare.resize import detect_upscale_factor
from tests.images import get_colors, read_frames, save_image, to_rgba

PALETTE = np.uint8([[0, 0, 0, 0], [200, 30, 30, 255], [20, 20, 90, 255], [250, 240, 200, 128]])
ART = PALETTE[np.random.default_rng(0).integers(0, 4, (12, 20))]


def upscale_pixels(art, factor):
    return art.repeat(factor, axis=0).repeat(factor, axis=1)


@pytest.mark.parametrize(
    ("factor", "size", "expected_factor"),
    [(2, "50%", 1), (3, "20x", 1), (7, "x12", 1), (6, "40x99", 2)],
)
def test_integer_downscale_restores_original_pixels(factor, size, expected_factor):
    result = quantize(upscale_pixels(ART, factor), resize=size)
    assert np.array_equal(to_rgba(result.image), upscale_pixels(ART, expected_factor))


def test_fractional_downscale_adds_no_colors():
    assert get_colors(quantize(upscale_pixels(ART, 5), resize="47x").palette) == get_colors(PALETTE)


def test_downscale_below_original_size_interpolates():
    assert len(quantize(upscale_pixels(ART, 4), resize="10x").palette) == 16


def test_misaligned_row_in_any_frame_gives_factor_one():
    frame = upscale_pixels(np.arange(100 * 256, dtype=np.uint32).reshape(100, 256), 4)
    assert detect_upscale_factor([frame]) == 4
    for row in (0, 127, 128, 399):
        other = frame.copy()
        other[row] += 1
        assert detect_upscale_factor([frame, other]) == 1


def test_animation_downscale_restores_original_pixels(cli):
    frames = [ART[..., :3], ART[::-1, :, :3]]
    first, second = (upscale_pixels(art, 4) for art in frames)
    save_image(
        "walk.png", first, save_all=True, append_images=[Image.fromarray(second)], duration=100
    )
    cli("walk.png --resize 25% -o out.png")
    for (pixels, _), art in zip(read_frames("out.png"), frames, strict=True):
        assert np.array_equal(pixels[..., :3], art)
