"""Error diffusion, ordered dithering and selective dithering."""

import numpy as np
import pytest
from PIL import Image

from quantize import quantize
from quantize.color.linear_light import LUMINANCE_WEIGHTS, SENSITIVITY_PARAMETERS
from quantize.remap.dither import LINEAR_OPTIONS
from tests.images import (
    SAMPLES,
    make_photo,
    make_sprite,
    save_image,
    to_linear_light,
    to_oklab,
    to_rgba,
)

DITHER_OPTIONS = [{"dither": method} for method in ("floyd-steinberg", "atkinson", "bayer")]
RAMP = np.tile(np.arange(256, dtype=np.uint8).repeat(2), (64, 1))


@pytest.mark.parametrize(
    ("method", "taps"),
    [
        ("floyd-steinberg", {(0, 1): 7 / 16, (1, -1): 3 / 16, (1, 0): 5 / 16, (1, 1): 1 / 16}),
        ("atkinson", dict.fromkeys([(0, 1), (0, 2), (1, -1), (1, 0), (1, 1), (2, 0)], 1 / 8)),
    ],
)
def test_error_diffusion_matches_reference_loop(method, taps):
    gray = np.random.default_rng(0).integers(5, 250, (12, 15), np.uint8)
    linear, errors, expected = to_linear_light(gray), np.zeros((16, 19)), np.zeros(gray.shape)
    slopes = (linear + SENSITIVITY_PARAMETERS[3]) ** (-5 / 8)
    max_error = LINEAR_OPTIONS.max_error_fraction**0.5
    for y in range(12):
        direction = -1 if y % 2 else 1
        for x in range(15)[::direction]:
            level = linear[y, x] + errors[y + 2, x + 2] / slopes[y, x]
            expected[y, x] = 0.75 * level + 0.25 * (gray[y, x] > 127) > 0.5
            error = np.clip(level - expected[y, x], -max_error, max_error) * slopes[y, x]
            for (dy, dx), weight in taps.items():
                errors[y + 2 + dy, x + 2 + dx * direction] += 0.75 * weight * error
    assert np.array_equal(
        quantize(gray, use_palette="#000,#fff", dither=method, dither_strength=0.75).indices,
        expected,
    )


@pytest.mark.parametrize("method", ["floyd-steinberg", "bayer"])
@pytest.mark.parametrize("palette", ["#000,#fff", "#000,#555,#aaa,#fff"])
def test_dithered_ramp_keeps_mean_linear_light(method, palette):
    result = quantize(RAMP, use_palette=palette, dither=method)
    errors = to_linear_light(result.palette[result.indices, 0]) - to_linear_light(RAMP)
    assert np.abs(errors.reshape(64, 16, 32).mean(axis=(0, 2))).max() < 0.01


@pytest.mark.parametrize("method", ["floyd-steinberg", "bayer"])
@pytest.mark.parametrize("color", [(200, 120, 40), (60, 140, 200)])
def test_mixture_of_entries_keeps_mean_color(method, color):
    flat = np.full((128, 128, 3), color, np.uint8)
    result = quantize(
        flat, use_palette="black,red,lime,blue,yellow,cyan,magenta,white", dither=method
    )
    mixed = to_linear_light(result.palette[result.indices]).mean(axis=(0, 1))
    error = mixed - to_linear_light(flat[0, 0])
    assert abs(error @ LUMINANCE_WEIGHTS) < 0.01
    assert abs(error).max() < 0.06


@pytest.mark.parametrize("method", ["floyd-steinberg", "bayer"])
def test_hue_is_kept_at_true_size_and_when_a_browser_shrinks_the_image(method):
    def measure_chroma_error(exponent):
        """Average 8 x 8 blocks of levels raised to `exponent`: 1 is a browser, and 2.2 the eye."""
        blocks = np.array([photo, dithered], float).reshape(2, 16, 8, 24, 8, 3)
        means = np.rint((blocks**exponent).mean(axis=(2, 4)) ** (1 / exponent))
        expected, actual = (to_oklab(np.uint8(mean).reshape(-1, 3)) for mean in means)
        return np.linalg.norm((expected - actual)[:, 1:], axis=1).mean()

    photo = to_rgba(SAMPLES / "chelsea.png")[40:296:2, 30:414:2, :3]
    palette = "#000,#1d2b53,#7e2553,#008751,#ab5236,#5f574f,#c2c3c7,#ff004d,#ffa300,#00e436,#fca"
    dithered = np.asarray(quantize(photo, use_palette=palette, dither=method))
    assert measure_chroma_error(1) < 0.013
    assert measure_chroma_error(2.2) < 0.013


@pytest.mark.parametrize("method", ["floyd-steinberg", "bayer"])
@pytest.mark.parametrize("space", ["rgb", "oklab"])
@pytest.mark.parametrize(
    ("color", "white_fraction"),
    [((128, 128, 128), 0.216), ((255, 0, 0), 0.213), ((0, 255, 0), 0.715), ((0, 0, 255), 0.072)],
)
def test_black_and_white_palette_keeps_luminance(method, space, color, white_fraction):
    flat = np.full((128, 128, 3), color, np.uint8)
    result = quantize(flat, use_palette="#000,#fff", dither=method, space=space)
    assert result.indices.mean() == pytest.approx(white_fraction, abs=0.006)


@pytest.mark.parametrize("options", DITHER_OPTIONS)
def test_gray_pixels_use_only_gray_entries(options):
    assert quantize(RAMP, use_palette="black,white,red,blue", **options).indices.max() == 1


@pytest.mark.parametrize("options", [*DITHER_OPTIONS, {"web": True}])
def test_exactly_matched_and_transparent_areas_are_not_dithered(options):
    pixels = make_sprite()
    pixels[20:30, 20:30] = (40, 80, 120, 255)
    output = to_rgba(quantize(pixels, 8, pin="#285078", **options).image)
    assert (output[20:30, 20:30] == (40, 80, 120, 255)).all()
    assert (output[pixels[..., 3] == 0] == 0).all()
    assert (output[pixels[..., 3] == 255, 3] == 255).all()


def test_error_outside_convex_hull_is_not_diffused():
    pixels = np.full((40, 80, 3), 128, np.uint8)
    pixels[:20, :40], pixels[:20, 40:] = 255, (255, 0, 0)
    result = quantize(pixels, use_palette="#606060,#a0a0a0", dither="floyd-steinberg")
    assert result.indices[:20, :40].all()
    assert result.indices[20:24].mean() == pytest.approx(0.42, abs=0.06)


@pytest.mark.parametrize("options", [*DITHER_OPTIONS, {"web": True}])
def test_static_pixels_keep_indices_between_frames(options):
    first, second = make_photo(), make_photo()
    second[:8, :8] = 255 - second[:8, :8]
    indices = quantize(
        save_image("moving.png", first, save_all=True, append_images=[Image.fromarray(second)]),
        6,
        **options,
    ).indices
    assert np.array_equal(indices[0, 8:], indices[1, 8:])


@pytest.mark.parametrize("options", [*DITHER_OPTIONS, {"web": True}])
@pytest.mark.parametrize("k", [5, 300])
def test_report_counts_and_sse_match_dithered_pixels(k, options):
    result = quantize(make_photo(), k, **options)
    counts = [entry["pixels"] for entry in result.report["palette"]]
    assert (
        counts
        == np.bincount(result.indices.ravel(), minlength=k).tolist()
        == sorted(counts, reverse=True)
    )
    assert (
        result.report["distortion"]["sse"]
        == ((result.palette[result.indices] - make_photo().astype(int)) ** 2).sum()
    )


@pytest.mark.parametrize("options", DITHER_OPTIONS)
def test_zero_strength_equals_no_dithering(options):
    assert (
        quantize(make_photo(), 8, dither_strength=0, **options).report["distortion"]
        == quantize(make_photo(), 8).report["distortion"]
    )


def test_web_keeps_white_background_exact():
    pixels = np.pad(make_photo() // 4 + 190, [(20, 20), (20, 20), (0, 0)], constant_values=255)
    assert (to_rgba(quantize(pixels, 6, web=True).image)[:20] == 255).all()


def test_web_reduces_banding_in_gradient():
    def measure_banding(**options):
        result = quantize(RAMP, 8, **options)
        return np.abs(
            (result.palette[result.indices, 0] - RAMP.astype(float)).mean(axis=0)[64:-64]
        ).mean()

    assert measure_banding(web=True) < 0.7 * measure_banding(web=True, dither="none")
    assert quantize(make_photo(), web=True).report["colors"] == 256
