"""`--crop`, `--speed`, `--hold`, the default size of a video, and frames of unequal size."""

import numpy as np
import pytest

from quantize import QuantizeError, UsageError, compare, quantize
from tests.images import make_photo, open_image, save_image, to_rgba
from tests.videos import (
    BLUE,
    get_ramp_indices,
    make_flat_frame,
    make_quadrants,
    make_ramp,
    read_animation,
    write_video,
)


def make_source(kind):
    """Return the image and the keywords for three seconds of `make_ramp`, at 10 frames a second."""
    if kind == "sequence":
        return make_ramp(30), {"fps": 10}
    if kind == "video":
        return write_video("a.mp4", make_ramp(30)), {}
    quantize(make_ramp(30), 32, fps=10).save("a.gif")
    return "a.gif", {}


@pytest.mark.parametrize(
    ("crop", "box"),
    [
        ("20x10+5+30", np.s_[30:40, 5:25]),
        ("20x10", np.s_[19:29, 22:42]),
        ("1:1", np.s_[:, 8:56]),
        ("2.39:1", np.s_[10:37]),
        ("4:3", np.s_[:]),
    ],
)
def test_crop_selects_the_rectangle(crop, box):
    photo = make_photo()
    assert np.array_equal(np.asarray(quantize(photo, 4096, crop=crop)), photo[box])
    assert compare(photo, photo[box], crop=crop)["distortion"]["mse"] == 0


@pytest.mark.parametrize("size", [(200, 101), (103, 177), (131, 131), (97, 400)])
def test_a_crop_to_the_ratio_of_resize_gives_exactly_that_size(size):
    result = quantize(make_photo(0, *size), 4, crop="9:16", resize="45x80")
    assert result.indices.shape == (80, 45)


@pytest.mark.parametrize("crop", ["65x10", "10x10+60+0", "10x10+0+39"])
def test_a_crop_outside_the_image_is_an_error(crop):
    with pytest.raises(QuantizeError, match=r"is 64x48, so the crop area .* lies outside"):
        quantize(make_photo(), crop=crop)


@pytest.mark.parametrize("crop", ["0x10", "16:0", "10x10+5", "10x10-1-1", "wide", (0, 0, 9, 9)])
def test_a_malformed_crop_is_a_usage_error(crop):
    with pytest.raises(UsageError, match="must be a rectangle"):
        quantize(make_photo(), crop=crop)


def test_weights_are_cropped_with_the_image():
    mask = np.zeros((32, 48), bool)
    mask[16:, :24] = True
    assert quantize(make_quadrants(), 1, crop="1:1", weights=mask).palette.tolist() == [[*BLUE]]


@pytest.mark.parametrize("is_video", [False, True])
def test_a_stream_is_cropped_before_it_is_resized(is_video):
    frames = [make_quadrants()] * 2
    source = write_video("a.mp4", frames) if is_video else frames
    pixels = np.asarray(quantize(source, 4, fps=10, crop="20x12+0+20", resize="10x"))
    assert pixels.shape[-3:] == (6, 10, 3)
    assert np.abs(pixels - np.array(BLUE)).max() < 12


@pytest.mark.parametrize("kind", ["video", "sequence", "gif"])
@pytest.mark.parametrize(
    ("options", "indices", "durations"),
    [
        ({"speed": 2, "trim": "0:01-0:01.4"}, [10, 11, 12, 13], [50] * 4),
        ({"speed": 0.5, "trim": "-0.3", "hold": 2}, [0, 1, 2], [200, 200, 2200]),
        ({"speed": 25}, [0, 5, 10, 15, 20, 25], [20] * 6),
    ],
)
def test_speed_and_hold_change_the_timing(kind, options, indices, durations):
    source, keywords = make_source(kind)
    quantize(source, 32, format="gif", **keywords, **options).save("out.gif")
    frames, actual_durations = read_animation("out.gif")
    assert (get_ramp_indices(frames), actual_durations) == (indices, durations)


def test_fps_counts_the_time_after_speed():
    quantize(make_source("video")[0], 32, speed=3, fps=5).save("out.gif")
    frames, durations = read_animation("out.gif")
    assert (get_ramp_indices(frames), durations) == ([0, 6, 12, 18, 24], [200] * 5)


@pytest.mark.parametrize("option", ["--crop 1:1", "--speed 2", "--hold 1"])
def test_edits_are_refused_in_place(cli, option):
    assert "again on every run" in cli(f"in.png --k 4 --in-place {option}", code=2).stderr


@pytest.mark.parametrize("flag", ["--speed", "--hold"])
def test_timing_options_need_an_animation(cli, flag):
    assert f"is not animated, so {flag}" in cli(f"in.png -o o.png {flag} 2", code=1).stderr


@pytest.mark.parametrize(("size", "expected"), [((1400, 28), (1280, 26)), ((28, 1400), (26, 1280))])
def test_a_large_video_is_reduced_unless_resize_is_given(cli, size, expected):
    write_video("a.mp4", make_ramp(2, width=size[0], height=size[1]))
    assert "--resize 100% keeps its size" in cli("a.mp4 -o o.gif").stderr
    assert open_image("o.gif").size == expected
    assert not cli("a.mp4 -o o.gif --resize 100%").stderr
    assert open_image("o.gif").size == size


def test_a_large_image_sequence_keeps_its_size():
    assert quantize(make_ramp(2, width=1400, height=4), fps=1).indices.shape == (2, 4, 1400)


def test_frames_a_few_pixels_apart_are_padded_with_their_border_color(cli):
    for index, size in enumerate([(60, 40), (63, 40), (61, 43)]):
        frame = make_flat_frame((250, 240, 230), *size)
        frame[5:15, 5 : 10 + index] = 0
        save_image(f"frames/{index}.png", frame)
    assert "padded to 63x43" in cli("frames --fps 2 -o o.gif").stderr
    frames, _ = read_animation("o.gif")
    for index, frame in enumerate(frames):
        assert np.unique(frame.reshape(-1, 4), axis=0).tolist() == [
            [0, 0, 0, 255],
            [250, 240, 230, 255],
        ]
        assert np.count_nonzero(frame[..., 0] == 0) == 10 * (5 + index)
    cli("frames --fps 2 -o o.gif --resize 30x")
    assert to_rgba("o.gif").shape[1] == 30
    cli("frames --fps 2 -o o.gif --crop 1:1")
    assert to_rgba("o.gif").shape[:2] == (40, 40)
