"""What `--web` and `--quality` keep beyond the score: smooth areas, subjects and flat colors."""

import io

import numpy as np
import pytest

from benchmarks.smoothness import measure_smooth_error
from quantize import compare, quantize
from quantize.color.pixels import pack_array
from quantize.rate_distortion.subject import find_subject
from tests.images import SAMPLES, make_photo, to_rgba

CAT = to_rgba(SAMPLES / "chelsea.png")[60:220, 110:350].copy()


def make_landscape():
    """Return a smooth sky above a colorful texture."""
    y, x = np.mgrid[:128, :256]
    sky = np.dstack([90 + y * 0.6, 130 + y * 0.4 + x * 0.05, 220 - x * 0.1])
    return np.vstack(
        [np.uint8(np.rint(sky)), to_rgba(SAMPLES / "coffee.png")[150:278, 300:556, :3]]
    )


@pytest.mark.parametrize("format", ["png", "gif"])
def test_a_sky_has_little_error_and_no_streaks(format):
    image = make_landscape()
    result = np.asarray(quantize(image, quality=75, format=format))
    errors = (result[:120] - image[:120].astype(float)) @ [0.3, 0.59, 0.11]
    row_means = errors.reshape(120, -1, 8).mean(axis=2)
    streaks = np.abs(np.diff(row_means, 2, axis=0)).mean()
    assert measure_smooth_error(image[:120], result[:120]) < 4.3
    assert streaks < 1.2


def test_a_higher_target_does_not_add_noise_to_a_sky():
    image = make_landscape()
    results = (np.asarray(quantize(image, quality=quality)) for quality in (65, 80, 99))
    errors = [measure_smooth_error(image[:120], result[:120]) for result in results]
    assert errors[0] > errors[1] > 0.95 * errors[2]


@pytest.mark.parametrize("margin", ["white", "transparent", "noisy", "between two subjects"])
@pytest.mark.parametrize("format", ["png", "gif"])
def test_the_subject_meets_the_target_whatever_its_margin(margin, format):
    image = np.full((600, 800, 4), 0 if margin == "transparent" else 255, np.uint8)
    if margin == "noisy":
        image[..., :3] -= np.random.default_rng(0).integers(0, 3, (600, 800, 1), np.uint8)
    boxes = [np.s_[200:360, 300:540]]
    if margin == "between two subjects":
        boxes = [np.s_[10:170, 10:250], np.s_[430:590, 550:790]]
    for box in boxes:
        image[box] = CAT
    result = quantize(image, quality=80, format=format)
    decoded = to_rgba(io.BytesIO(result.encode()))
    tolerance = 3 * (len(boxes) - 1)  # the margin that rows and columns cannot exclude
    assert min(compare(CAT, decoded[box])["ssimulacra2"] for box in boxes) >= 80 - tolerance
    assert result.report["ssimulacra2"] == compare(image, decoded)["ssimulacra2"] >= 80


def test_subject_keeps_narrow_gaps_and_covers_every_frame():
    frames = np.zeros((2, 100, 200), np.uint8)
    frames[0, 10:20, 10:20] = frames[0, 25:30, 10:20] = frames[1, 10:20, 150:160] = 200
    subject = find_subject([pack_array(frame) for frame in frames])
    assert subject.rows.tolist() == [*range(10, 30)]
    assert subject.columns.tolist() == [*range(10, 20), *range(150, 160)]
    assert find_subject([pack_array(make_photo())]) is None
    assert find_subject([pack_array(frames[0] * 0)]) is None


@pytest.mark.parametrize("options", [{"web": True}, {"quality": 60}, {"web": True, "k": 32}])
def test_small_flat_areas_keep_their_colors(options):
    image = np.full((300, 400, 3), (42, 49, 59), np.uint8)
    image[:160, :240] = CAT[..., :3]
    colors = [(48, 48, 48), (44, 49, 59), (150, 110, 80), (250, 250, 250)]
    for index, color in enumerate(colors):
        image[201:221, 21 + 50 * index : 41 + 50 * index] = color
    result = np.asarray(quantize(image, **options))
    for index, color in enumerate(colors):
        assert (
            np.abs(result[205:217, 25 + 50 * index : 37 + 50 * index] - np.int16(color)).max() <= 1
        )


def test_a_missed_default_score_has_a_note():
    noise = (
        np.random.default_rng(0)
        .integers(0, 256, (32, 32, 3), np.uint8)
        .repeat(4, axis=0)
        .repeat(4, axis=1)
    )
    report = quantize(noise, web=True, format="gif").report
    assert report["ssimulacra2"] < 85
    assert "under the default of 85" in report["notes"][0]
