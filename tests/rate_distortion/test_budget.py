"""`--max-bytes` on a video or an image sequence, which also chooses the size and the frame rate."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from quantize import QuantizeError, quantize
from tests.images import SAMPLES, open_image, to_rgba
from tests.videos import read_animation, write_video


@pytest.fixture(scope="module")
def frames():
    """One second of a pan across a photograph, at 24 frames a second."""
    photo = to_rgba(SAMPLES / "coffee.png")[..., :3]
    return [photo[100:244, 100 + 3 * index : 340 + 3 * index] for index in range(24)]


def test_a_small_budget_gives_a_smaller_clean_gif(cli, frames):
    write_video("a.mp4", frames, fps=24)
    report = cli("a.mp4 --max-bytes 30k -o o.gif --json").report
    images, durations = read_animation("o.gif")
    assert 20_000 < report["bytes"]["output"] <= 30_000
    assert report["ssimulacra2"] > 60
    assert images[0].shape[1] < 200 and len(images) <= 12 and sum(durations) == 1000
    size = "{}x{}".format(*open_image("o.gif").size)
    assert report["notes"] == [f"--max-bytes chose {size} at {len(images)} frames a second"]


def test_resize_fixes_the_size_and_fps_fixes_the_rate_of_a_video(frames):
    path = write_video("a.mp4", frames, fps=24)
    frame_count, _, width = quantize(path, max_bytes="60k", resize="100%").indices.shape
    assert frame_count < 24 and width == 240
    frame_count, _, width = quantize(path, max_bytes="60k", fps=24).indices.shape
    assert frame_count == 24 and width < 240


def test_a_sequence_loses_frames_only_at_a_high_rate_and_keeps_its_hold(frames):
    quantize(frames, fps=24, max_bytes="30k", hold=2).save("o.gif")
    _, durations = read_animation("o.gif")
    assert len(durations) <= 13 and sum(durations) == 3000 and durations[-1] >= 2000
    assert len(quantize(frames[:8], fps=4, max_bytes="30k").indices) == 8


def test_a_large_budget_changes_neither(frames):
    result = quantize(frames[:6], fps=24, max_bytes="1M")
    assert (result.indices.shape, result.report["notes"]) == ((6, 144, 240), [])


def test_an_impossible_budget_is_an_error(frames):
    with pytest.raises(QuantizeError, match="the smallest file has"):
        quantize(frames[:6], fps=24, max_bytes=60)


def test_a_still_keeps_its_size_and_a_poor_score_has_a_note(frames):
    result = quantize(frames[0], max_bytes=1600)
    assert result.indices.shape == (144, 240)
    assert result.report["ssimulacra2"] < 50
    assert "is poor" in result.report["notes"][0]


def test_text_loses_colors_before_its_letters_break_up():
    image = Image.new("RGB", (320, 160), "white")
    for row in range(10):
        color = ("navy", "darkred", "black")[row % 3]
        ImageDraw.Draw(image).text(
            (4, 15 * row), f"def step_{row}(value): return value * {row}", color
        )
    max_bytes = len(quantize(image, 4).encode("gif"))
    result = quantize(image, max_bytes=max_bytes, format="gif")
    assert len(result.palette) <= 8
    is_background = np.asarray(image).min(axis=2) == 255
    assert (np.asarray(result)[is_background] == 255).mean() > 0.995
