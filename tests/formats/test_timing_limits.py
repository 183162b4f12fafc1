"""Frame durations and loop counts at the limits of each animated format."""

import io

import pytest
from PIL import Image

from quantize import QuantizeError, quantize
from quantize.formats.read import read_image
from quantize.formats.read.video.pixels import VideoFrameConverter
from quantize.formats.write import AlphaKind, check_format_limits
from tests.images import make_photo, read_frames
from tests.videos import make_ramp, write_video


def encode_animation(format, durations, loop=0):
    first, *others = (Image.fromarray(make_photo(seed, 4, 4)) for seed in range(len(durations)))
    file = io.BytesIO()
    first.save(file, format, save_all=True, append_images=others, duration=durations, loop=loop)
    return file.getvalue()


@pytest.mark.parametrize(("format", "seconds"), [("png", 65_535), ("webp", 16_777)])
def test_the_longest_frame_keeps_its_duration(format, seconds):
    contents = quantize(encode_animation("png", [1000 * seconds, 100]), format=format).encode()
    assert [duration for _, duration in read_frames(io.BytesIO(contents))] == [1000 * seconds, 100]


def test_a_longer_frame_is_rejected():
    source = encode_animation("png", [16_778_000, 100])
    with pytest.raises(QuantizeError, match="at most 16,777 s, not 16,778 s; write gif"):
        quantize(source, format="webp")
    image = read_image(source, 100)
    image = image._replace(frames=[image.frames[0]._replace(duration_ms=65_536_000)] * 2)
    with pytest.raises(QuantizeError, match="at most 65,535 s, not 65,536 s; write gif"):
        check_format_limits("png", image, 16, AlphaKind.NONE)


@pytest.mark.parametrize(
    ("format", "max_play_count"), [("gif", 65_536), ("webp", 65_535), ("png", 70_000)]
)
@pytest.mark.parametrize("play_count", [65_535, 65_536, 70_000])
def test_a_loop_count_is_kept_or_clamped_with_a_note(format, max_play_count, play_count):
    result = quantize(encode_animation("png", [100, 100], play_count), format=format)
    assert read_image(result.encode(), 100).play_count == min(play_count, max_play_count)
    assert ("loop count" in "".join(result.report["notes"])) == (play_count > max_play_count)


@pytest.mark.parametrize("format", ["gif", "webp"])
def test_encoding_a_result_rejects_an_excessive_loop_count(format):
    with pytest.raises(QuantizeError, match="not 70,000; use loop="):
        quantize(encode_animation("png", [100, 100], 70_000)).encode(format)


def encode_gray_apng(gray_levels, durations_ms):
    first, *others = (Image.new("L", (4, 4), level) for level in gray_levels)
    file = io.BytesIO()
    first.save(file, "png", save_all=True, append_images=others, duration=durations_ms)
    return file.getvalue()


def read_durations(data):
    return [duration_ms for _, duration_ms in read_frames(io.BytesIO(data))]


@pytest.mark.parametrize("output_format", ["png", "gif", "webp"])
def test_writer_keeps_delay_of_ten_minutes(output_format):
    source = encode_gray_apng([0, 255], [600_000, 50])
    assert read_durations(quantize(source, 2).encode(output_format)) == [600_000, 50]


def test_gif_does_not_merge_equal_frames_beyond_maximum_delay():
    """Levels 0 and 1 share a palette entry, and a GIF delay is at most 655,350 ms."""
    source = encode_gray_apng([0, 1, 255], [400_000, 400_000, 50])
    assert sum(read_durations(quantize(source, 2).encode("gif"))) == 800_050


@pytest.mark.parametrize(("format", "max_fps"), [("gif", 50), ("webp", 90)])
def test_video_frames_above_the_maximum_rate_are_dropped_before_conversion(
    format, max_fps, monkeypatch
):
    converted, convert_frame = [], VideoFrameConverter.convert_frame
    monkeypatch.setattr(
        VideoFrameConverter,
        "convert_frame",
        lambda *arguments: converted.append(1) or convert_frame(*arguments),
    )
    result = quantize(write_video("fast.mp4", make_ramp(120), fps=120), 64, format=format)
    durations = [milliseconds for _, milliseconds in read_frames(io.BytesIO(result.encode()))]
    assert sum(durations) == 1000
    assert len(durations) <= len(converted) <= max_fps + 1
    assert result.report["notes"] == [
        f"{format.upper()} shows at most {max_fps} frames a second, "
        f"so it drops {120 - len(converted)} frames"
    ]
