"""Choosing K: sweeps, the elbow and quality targets."""

import io
import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.metrics import silhouette_score

from quantize import QuantizeError, quantize
from tests.images import SAMPLES, make_photo, make_sprite, open_image, save_image

FLAT_COLORS = [
    "#ffffff",
    "#d62728",
    "#1f3a93",
    "#2ca02c",
    "#111111",
    "#ffbf00",
    "#17becf",
    "#9467bd",
]


def make_flat_art(color_count, is_jpeg):
    image = Image.new("RGB", (800, 800), FLAT_COLORS[0])
    for index, color in enumerate(FLAT_COLORS[1:color_count]):
        ImageDraw.Draw(image).circle(
            (140 + index % 3 * 260, 140 + index // 3 * 260), 120 - 8 * index, color
        )
    buffer = io.BytesIO()
    image.reduce(4).save(buffer, "JPEG" if is_jpeg else "PNG", quality=75)
    return Image.open(buffer)


@pytest.mark.parametrize("path", ["in.png", "sprite.png"])
def test_sweep_mse_is_non_increasing_and_chart_is_written(cli, path):
    save_image("sprite.png", make_sprite())
    rows = cli(f"sweep {path} --k 2-40 --json -o sweep.svg").report["rows"]
    assert [row["k"] for row in rows] == list(range(2, 41))
    assert all(first["mse"] >= second["mse"] for first, second in itertools.pairwise(rows))
    assert "Silhouette" in Path("sweep.svg").read_text()


@pytest.mark.parametrize("k", [2, 3, 20])
@pytest.mark.parametrize("shape", [(20, 20), (70, 70)])
def test_silhouette_agrees_with_scikit_learn(cli, k, shape):
    pixels = make_photo(k, *shape)
    (row,) = cli(f"sweep {save_image('p.png', pixels)} --k {k} --json").report["rows"]
    expected = silhouette_score(
        pixels.reshape(-1, 3).astype(float), quantize(pixels, k).indices.ravel()
    )
    assert row["silhouette"] == pytest.approx(expected, abs=0.02)


def test_sweep_distinguishes_continuum_from_clusters(cli):
    output = cli("sweep", SAMPLES / "chelsea.png").stdout
    assert "no clear elbow" in output
    assert "continuum" in output
    make_flat_art(5, is_jpeg=False).save("flat.png")
    output = cli("sweep flat.png -o sweep.png").stdout
    assert "elbow is at K = 5" in output
    assert "continuum" not in output
    assert open_image("sweep.png").format == "PNG"


def test_elbow_is_independent_of_swept_range(cli):
    make_flat_art(5, is_jpeg=False).save("flat.png")
    for path, is_sharp in (("in.png", False), ("flat.png", True)):
        auto_k = quantize(path, "auto").report["k"]
        for ks in ("2-8", "1-64", "10,20,40", "3"):
            report = cli(f"sweep {path} --k {ks} --json").report
            assert (report["elbow"], report["clear_elbow"]) == (auto_k, is_sharp)


def test_sweep_finds_sharp_elbow_above_max_elbow_k(cli):
    colors = np.uint8([*itertools.product(range(0, 256, 80), repeat=3)])[None, :40]
    report = cli(f"sweep {save_image('many.png', colors)} --k 2-48 --json").report
    assert (report["elbow"], report["clear_elbow"]) == (40, True)


@pytest.mark.parametrize("is_jpeg", [False, True])
@pytest.mark.parametrize("color_count", [2, 3, 5, 8])
def test_auto_k_equals_color_count_of_flat_art(color_count, is_jpeg):
    assert quantize(make_flat_art(color_count, is_jpeg), "auto").report["colors"] == color_count


@pytest.mark.parametrize("color_count", [1, 2, 6])
def test_auto_k_keeps_all_of_few_exact_colors(color_count):
    assert (
        quantize(np.arange(color_count, dtype=np.uint8)[None] * 50, "auto").report["colors"]
        == color_count
    )


@pytest.mark.parametrize("options", [{}, {"dither": "floyd-steinberg"}])
def test_min_psnr_chooses_smallest_sufficient_k(options):
    report = quantize(make_photo(), min_psnr=27, **options).report
    assert (
        report["distortion"]["psnr"]
        >= 27
        > quantize(make_photo(), report["k"] - 1, **options).report["distortion"]["psnr"]
    )


def test_unreachable_min_psnr_fails_single_file_and_skips_in_batch(cli):
    assert "reach only" in cli("in.png --min-psnr 50 --k 8 -o out.png", code=1).stderr
    assert cli(". --min-psnr 50 --k 8 -o out --json").report["status"] == "skipped"
    assert [path.name for path in Path().rglob("*.png")] == ["in.png"]


def test_min_psnr_chooses_one_color_if_that_reaches_the_target():
    single_color_psnr = quantize(make_photo(), 1).report["distortion"]["psnr"]
    assert quantize(make_photo(), min_psnr=single_color_psnr - 0.1).report["colors"] == 1


def test_missed_psnr_names_the_number_of_catalog_colors_in_use():
    with pytest.raises(QuantizeError, match=r"2 colors reach only .*; lower the target"):
        quantize(make_photo(), use_palette=["black", "white"], min_psnr=40)


@pytest.mark.parametrize("has_alpha", [False, True])
def test_auto_k_on_a_sample_finds_noisy_clusters_and_matches_the_sweep(cli, has_alpha):
    rng = np.random.default_rng(0)
    centers = np.array([[30, 30, 30], [220, 40, 40], [40, 220, 40], [40, 40, 220], [220] * 3])
    pixels = centers[rng.integers(0, 5, (400, 400))] + rng.integers(-12, 13, (400, 400, 3))
    if has_alpha:
        pixels = np.dstack([pixels, rng.integers(250, 256, (400, 400))])
    path = save_image("clusters.png", np.uint8(pixels))
    assert quantize(path, "auto").report["colors"] == 5
    assert cli(f"sweep {path} --k 4-6 --json").report["elbow"] == 5
