"""`--accents` keeps flat colors and small areas of a distinct color."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from quantize import quantize
from tests.images import get_colors, make_photo, save_image, to_rgba

WHITE = (255, 255, 255)
LOGO_COLORS = [(20, 40, 75), (0, 163, 173), (228, 0, 43)]


def make_logo(colors, background=(*WHITE, 255), resampling=Image.Resampling.LANCZOS):
    """Return antialiased disks of decreasing size, one per color, and thin lines in the first."""
    image = Image.new("RGBA", (1600, 800), background)
    draw, left = ImageDraw.Draw(image), 20
    for color, radius in zip(colors, np.geomspace(200, 20, len(colors)), strict=True):
        draw.circle((left + radius, 250), radius, fill=color)
        left += 1.8 * radius + 16
    for x in range(50, 1500, 45):
        draw.line((x, 550, x + 60, 750), colors[0], 9)
    return np.asarray(image.resize((400, 200), resampling))


def compute_max_error(palette, colors):
    """Return the largest channel difference between any of `colors` and its nearest entry."""
    return abs(palette[:, None, :3].astype(int) - colors).max(axis=2).min(axis=0).max()


@pytest.mark.parametrize("resampling", [Image.Resampling.LANCZOS, Image.Resampling.BOX])
@pytest.mark.parametrize("seed", range(12))
def test_accents_find_every_flat_color_of_logo(seed, resampling):
    colors = [*map(tuple, np.random.default_rng(seed).integers(0, 240, (2 + seed % 6, 3)).tolist())]
    palette = quantize(
        make_logo(colors, resampling=resampling), len(colors) + 1, accents=True
    ).palette
    assert compute_max_error(palette, colors) <= 3
    assert WHITE in get_colors(palette)


@pytest.mark.parametrize(
    "colors",
    [
        [(0, 0, 0), (200, 0, 0), (128, 128, 128)],
        [(0, 0, 0), (240, 240, 240), (0, 90, 200)],
        [(200, 0, 0), (0, 0, 0), (228, 128, 128)],
    ],
)
def test_flat_color_between_two_others_is_not_treated_as_blend(colors):
    assert (
        compute_max_error(quantize(make_logo(colors), 4, accents=True).palette, [*colors, WHITE])
        <= 3
    )


def test_fit_without_accents_misses_smallest_flat_color():
    assert compute_max_error(quantize(make_logo(LOGO_COLORS), 4).palette, LOGO_COLORS) > 50


def test_accents_find_flat_colors_on_transparent_background():
    palette = quantize(make_logo(LOGO_COLORS, (0, 0, 0, 0)), 4, accents=True).palette
    assert get_colors(palette) == {(0, 0, 0, 0), *((*color, 255) for color in LOGO_COLORS)}


def test_accents_find_flat_colors_despite_jpeg_artifacts():
    file = io.BytesIO()
    Image.fromarray(make_logo(LOGO_COLORS)[..., :3]).save(file, "JPEG", quality=92, subsampling=0)
    assert compute_max_error(quantize(file, 4, accents=True).palette, [*LOGO_COLORS, WHITE]) <= 8


@pytest.mark.parametrize(
    "options", [{}, {"dither": "floyd-steinberg"}, {"web": True}, {"depth": 565}]
)
def test_accents_keep_small_patch_and_white_margin_of_photo(options):
    pixels = (make_photo(0, 120, 160) * [0.9, 0.5, 0.2]).astype(np.uint8)
    pixels[50:56, 70:76] = np.random.default_rng(0).normal((20, 70, 230), 3, (6, 6, 3))
    pixels = np.pad(pixels, [(20, 20), (20, 20), (0, 0)], constant_values=255)
    result = quantize(pixels, 8, accents=True, **options)
    assert len(get_colors(result.palette)) == 8
    assert compute_max_error(result.palette, [(20, 70, 230)]) <= 6
    assert (to_rgba(result.image)[:20] == 255).all()


def test_palette_command_writes_exact_flat_colors(cli):
    cli("palette --k 4 --accents -o out.hex", save_image("in.png", make_logo(LOGO_COLORS)))
    with open("out.hex") as file:
        assert set(file.read().split()) == {"ffffff", "14284b", "00a3ad", "e4002b"}


def test_flat_colors_are_independent_of_strip_size(monkeypatch):
    expected = quantize(make_logo(LOGO_COLORS), 6, accents=True).palette
    monkeypatch.setattr("quantize.core.parallel.STRIP_PIXELS", 1)
    assert np.array_equal(quantize(make_logo(LOGO_COLORS), 6, accents=True).palette, expected)
