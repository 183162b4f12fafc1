"""The `quality` and `max_bytes` targets, through the API and the command line."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from quantize import QuantizeError, UsageError, quantize
from quantize.color.spaces import SRGB
from quantize.core.model import pack_channels
from quantize.measure.ssimulacra2 import compute_ssimulacra2
from tests.images import SAMPLES, make_photo, make_sprite, read_frames, save_image, to_rgba

COFFEE = SAMPLES / "coffee.png"


@pytest.fixture(scope="module")
def coffee():
    return to_rgba(COFFEE)[100:300, 150:450].copy()


def compute_score(original, contents):
    return compute_ssimulacra2(
        [(pack_channels(original), pack_channels(to_rgba(io.BytesIO(contents))))], SRGB, 1
    )


@pytest.mark.parametrize("format", ["png", "webp", "gif", "tiff"])
def test_file_has_the_requested_and_reported_score(coffee, format):
    result = quantize(coffee, quality=75, format=format)
    assert 75 <= compute_score(coffee, result.encode()) == result.report["ssimulacra2"] < 78


def test_a_higher_quality_costs_more_bytes(coffee):
    sizes = [len(quantize(coffee, quality=quality).encode()) for quality in (50, 70, 85)]
    assert sizes[0] < 0.85 * sizes[1] < 0.85**2 * sizes[2]


def test_output_is_smaller_than_dithering_at_equal_score():
    dithered = quantize(COFFEE, k=256, dither="floyd-steinberg").encode()
    optimized = quantize(COFFEE, quality=compute_score(to_rgba(COFFEE), dithered)).encode()
    assert len(optimized) < 0.78 * len(dithered)


@pytest.mark.parametrize("size", [1500, 9000, 20_000])
def test_max_bytes_is_nearly_filled_and_never_exceeded(coffee, size):
    assert 0.9 * size < len(quantize(coffee, max_bytes=size).encode()) <= size


def test_max_bytes_of_a_quality_result_gives_a_similar_score():
    """A proxy omits the repetition across a wide image, so it overestimates the size."""
    page = np.tile(to_rgba(COFFEE)[100:300, 200:400], (2, 8, 1))
    size = len(quantize(page, quality=75).encode())
    assert quantize(page, max_bytes=size).report["ssimulacra2"] > 72


def test_max_bytes_takes_precedence_over_quality(coffee):
    result = quantize(coffee, quality=85, max_bytes="8k")
    assert len(result.encode()) <= 8000
    assert "under quality=85" in result.report["notes"][0]


def test_another_format_may_not_exceed_max_bytes(coffee, tmp_path):
    with pytest.raises(QuantizeError, match="over max_bytes=9000"):
        quantize(coffee, max_bytes=9000).save(tmp_path / "out.bmp")
    assert not (tmp_path / "out.bmp").exists()


def test_unreachable_max_bytes_fails_without_output(cli):
    run = cli("in.png --max-bytes 50 -o out.png", code=1)
    assert not Path("out.png").exists()
    assert "the smallest file has" in run.stderr and "--resize" in run.stderr


def test_k_is_an_upper_bound_and_an_unreachable_score_adds_a_note(coffee):
    result = quantize(coffee, k=6, quality=90)
    assert len(result.palette) <= 6
    assert "under quality=90" in result.report["notes"][0]


def test_output_is_independent_of_thread_count():
    large = np.tile(to_rgba(COFFEE), (2, 2, 1))
    assert quantize(large, web=True, jobs=1).encode() == quantize(large, web=True, jobs=2).encode()


@pytest.mark.parametrize("target", [{"quality": 0}, {"quality": 60}, {"max_bytes": 700}])
@pytest.mark.parametrize("seed", range(3))
def test_fully_transparent_and_opaque_pixels_keep_their_alpha(target, seed):
    image = make_sprite(seed)
    before, after = image[..., 3], to_rgba(io.BytesIO(quantize(image, **target).encode()))[..., 3]
    assert (after[before == 0] == 0).all() and (after[before == 255] == 255).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (5, 7), (40, 17), (9, 40_000)])
def test_any_shape_meets_its_score(shape):
    image = np.dstack([make_photo(1, *shape), np.full(shape, 255, np.uint8)])
    result = quantize(image, quality=40)
    assert compute_score(image, result.encode()) == result.report["ssimulacra2"] >= 40


def test_a_flat_area_stays_flat_and_an_accent_keeps_its_hue(coffee):
    image = coffee.copy()
    image[:, :100, :3], image[90:96, 40:46, :3] = 250, (0, 60, 255)
    decoded = to_rgba(io.BytesIO(quantize(image, quality=70).encode())).astype(int)
    assert (decoded[:80, :96, :3] == 250).all()
    assert abs(decoded[90:96, 40:46] - image[90:96, 40:46]).max() < 25


def test_alpha_gradient_has_no_banding(coffee):
    image = coffee.copy()
    image[:, 150:, :3], image[:, 150:, 3] = 0, np.linspace(150, 0, 150)
    alpha = to_rgba(io.BytesIO(quantize(image, web=True).encode()))[:, 150:, 3]
    assert abs(alpha.mean(axis=0) - image[0, 150:, 3]).max() <= 2


def test_fixed_palette_stays_indexed_and_in_order(coffee):
    grays = [(level,) * 3 for level in (255, 0, 85, 170)]
    image = Image.open(io.BytesIO(quantize(coffee, use_palette=grays, max_bytes="5k").encode()))
    assert image.mode == "P" and image.getpalette()[::3] == [255, 0, 85, 170]


def test_an_animation_scores_the_mean_of_its_frames(coffee, tmp_path):
    frames = [np.roll(coffee[:80, :120], 5 * step, axis=1) for step in range(3)]
    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / "in.png", save_all=True, append_images=others, duration=50)
    result = quantize(tmp_path / "in.png", quality=70)
    result.save(tmp_path / "out.png")
    decoded = [pack_channels(pixels) for pixels, _ in read_frames(tmp_path / "out.png")]
    pairs = [*zip(map(pack_channels, frames), decoded, strict=True)]
    assert compute_ssimulacra2(pairs, SRGB, 1) == result.report["ssimulacra2"] >= 70


def test_web_targets_85_and_uses_the_default_output_name(cli, coffee):
    save_image("cup.png", coffee)
    report = cli("cup.png --web --json").report
    assert report["output"] == "cup-k256.png" and 85 <= report["ssimulacra2"] < 86
    compared = json.loads(cli("compare cup.png cup-k256.png --json").stdout)
    assert compared["ssimulacra2"] == report["ssimulacra2"]


@pytest.mark.parametrize(
    "other",
    ["--k 256", "--min-psnr 20", "--dither bayer", "--use-palette red,blue", "--shared-palette"],
)
def test_web_with_a_palette_option_has_no_target(cli, other):
    assert cli(f"in.png --web {other} --json").report["ssimulacra2"] is None


def test_in_place_loses_quality_once(cli, coffee):
    save_image("cup.png", coffee)
    cli("cup.png --quality 80 --in-place")
    first_output = Path("cup.png").read_bytes()
    assert cli("cup.png --quality 50 --in-place --json").report["status"] == "skipped"
    assert Path("cup.png").read_bytes() == first_output


def test_in_place_recompresses_few_colors_without_loss(cli, coffee):
    Image.fromarray(coffee).convert("L").convert("RGB").save("gray.png")
    shutil.copy("gray.png", "old.png")
    assert cli("gray.png --web --in-place --json").report["lossless"]
    assert (to_rgba("gray.png") == to_rgba("old.png")).all()
    assert Path("gray.png").stat().st_size < 0.9 * Path("old.png").stat().st_size


def test_in_place_skips_a_file_with_an_unreachable_score(cli, coffee):
    save_image("cup.png", coffee)
    assert "under --quality 99" in cli("cup.png --quality 99 --in-place --json").report["reason"]
    assert (to_rgba("cup.png") == coffee).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quality": "70-95"}, "one SSIMULACRA2 score"),
        ({"quality": 101}, "0 to 100"),
        ({"max_bytes": "big"}, "such as 100k"),
        ({"max_bytes": 0}, "such as 100k"),
        ({"quality": 80, "dither": "bayer"}, "omit dither="),
        ({"quality": 80, "min_region": 4}, "omit min_region="),
        ({"max_bytes": "1M", "k": "auto"}, 'omit k="auto"'),
    ],
)
def test_invalid_targets_are_rejected(options, message):
    with pytest.raises(UsageError, match=message):
        quantize(make_photo(), **options)


@pytest.mark.parametrize("target", [{"quality": 20}, {"max_bytes": 900}])
def test_opaque_image_does_not_use_a_fixed_transparent_entry(target):
    result = quantize(make_photo(1), use_palette=[(0, 0, 0, 0), "white", "red", "navy"], **target)
    assert to_rgba(io.BytesIO(result.encode()))[..., 3].min() == 255
