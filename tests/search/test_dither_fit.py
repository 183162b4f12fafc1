"""Refitting a palette for dithering."""

import numpy as np
import pytest
from PIL import Image

from quantize import quantize
from quantize.color.linear_light import LUMINANCE_WEIGHTS, SENSITIVITY_PARAMETERS, LinearLightSpace
from quantize.color.pixels import pack_array
from quantize.color.spaces import SRGB
from quantize.kernels.dither_fit import NormalEquations, accumulate_block_errors, solve_in_gamut
from quantize.measure.ssimulacra2 import compute_ssimulacra2
from tests.images import (
    SAMPLES,
    get_colors,
    make_photo,
    make_sprite,
    save_image,
    to_linear_light,
    to_rgba,
)

LIGHT = LinearLightSpace(SRGB)


def compute_score(original, output):
    return compute_ssimulacra2(
        [(pack_array(to_rgba(original)), pack_array(to_rgba(output)))], SRGB, 1
    )


@pytest.fixture(scope="module")
def photo():
    with Image.open(SAMPLES / "chelsea.png") as image:
        return np.asarray(image.convert("RGB").reduce(2))


def test_first_axis_is_luminance_and_grays_have_zero_chroma():
    points = LIGHT.to_points(pack_array(make_photo()).ravel())
    assert np.allclose(
        points[:, 0], to_linear_light(make_photo()).reshape(-1, 3) @ LUMINANCE_WEIGHTS, atol=1e-6
    )
    grays = LIGHT.to_points(pack_array(np.arange(256, dtype=np.uint8)[None]).ravel())
    assert abs(grays[:, 1:4]).max() < 1e-6 and abs(grays[:, 4:]).max() < 1e-4


@pytest.mark.parametrize("side", [1, 2, 4])
def test_normal_equations_match_numpy(side):
    rng = np.random.default_rng(0)
    indices, weights = rng.integers(0, 5, (8, 12), np.int32), np.float32([1, 2, 3])
    entries = LIGHT.to_points(pack_array(make_photo(1))[::10, 0].copy())
    means = LIGHT.to_points(pack_array(make_photo()[: 8 // side, : 12 // side]).ravel())
    equations, scratch = (
        NormalEquations(np.zeros((3, 5, 5)), np.zeros((3, 5))),
        np.zeros((2, 5), np.int32),
    )
    blocks = means.reshape(8 // side, 12 // side, -1)
    cost = accumulate_block_errors(
        blocks, indices, entries, side, weights, SENSITIVITY_PARAMETERS, equations, scratch
    )

    fractions = (
        np.eye(5)[indices].reshape(8 // side, side, -1, side, 5).mean(axis=(1, 3)).reshape(-1, 5)
    )
    errors, (luminance, _, yellowness, *_) = (
        means - fractions @ entries,
        ((means + fractions @ entries) / 2).T,
    )
    levels = (
        np.array(
            [luminance, luminance, luminance + SENSITIVITY_PARAMETERS[4] * (-yellowness).clip(0)]
        )
        + SENSITIVITY_PARAMETERS[3]
    )
    axis_weights = weights[:, None] * (SENSITIVITY_PARAMETERS[:3, None] * levels ** (-5 / 8)) ** 2
    assert cost == pytest.approx((axis_weights * errors.T[:3] ** 2).sum(), rel=1e-4)
    assert np.allclose(
        equations.residuals, (axis_weights * errors.T[:3]) @ fractions, rtol=1e-3, atol=1
    )
    assert np.allclose(
        equations.gram, np.einsum("an,ni,nj->aij", axis_weights, fractions, fractions), rtol=1e-4
    )


def test_solution_is_least_squares_clamped_to_gamut():
    gram = np.array([[[4.0, 1, 0], [1, 3, 0], [0, 0, 2]]] * 3)
    offsets = np.array([[0, 0, 0], [0.1, -0.2, 0.3], [2, 2, 2]])
    residuals = np.einsum("aij,ja->ai", gram, offsets @ LIGHT.rgb_to_axes.T).copy()
    linear = np.full((3, 3), 0.5)
    solve_in_gamut(NormalEquations(gram, residuals), LIGHT.rgb_to_axes, 1, linear)
    assert np.allclose(linear, (0.5 + offsets).clip(0, 1), atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [*({"dither": name} for name in ("floyd-steinberg", "atkinson", "bayer")), {"web": True}],
)
def test_refit_scores_higher_than_cluster_means(photo, options):
    means = quantize(photo, 8).palette
    fitted = quantize(photo, 8, **options)
    assert len(get_colors(to_rgba(fitted.image))) == 8
    baseline = quantize(photo, use_palette=means, **options)
    assert compute_score(photo, fitted.image) > compute_score(photo, baseline.image) + 3


def test_shared_palette_is_refitted(cli, photo):
    save_image("two/a.png", photo)
    save_image("two/b.png", photo[::-1])
    cli("two -o out/ --shared-palette --k 8 --dither floyd-steinberg")
    baseline = quantize(photo, use_palette=quantize(photo, 8).palette, dither="floyd-steinberg")
    assert compute_score(photo, "out/a.png") > compute_score(photo, baseline.image) + 3


def test_flat_background_is_not_dithered():
    pixels = np.pad(make_photo(), [(20, 20), (20, 20), (0, 0)], constant_values=240)
    assert (to_rgba(quantize(pixels, 6, dither="floyd-steinberg").image)[:20, :, :3] == 240).all()


def test_medoid_entries_remain_source_colors():
    palette = quantize(make_photo(), 6, method="medoids", dither="bayer").palette
    assert get_colors(palette) <= get_colors(make_photo())


@pytest.mark.parametrize("shape", [(1, 40), (40, 1), (3, 5)])
def test_image_smaller_than_block_gets_k_entries(shape):
    assert (
        len(get_colors(quantize(make_photo(0, *shape), 4, dither="floyd-steinberg").palette)) == 4
    )


def test_output_is_independent_of_thread_count():
    pixels = make_sprite(size=300)
    single_threaded, multithreaded = (
        quantize(pixels, 12, dither="atkinson", jobs=jobs).encode() for jobs in (1, 4)
    )
    assert single_threaded == multithreaded
