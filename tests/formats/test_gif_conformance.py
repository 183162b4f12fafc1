"""Both GIF encoders, checked with a strict decoder and with Pillow."""

import io

import numpy as np
import pytest
from PIL import Image

from quantize import quantize
from quantize.formats.write.timing import split_duration
from tests.gif_decoding import RESTORE_BACKGROUND, decode_gif
from tests.images import make_photo, read_frames, to_rgba

ENCODERS = pytest.mark.parametrize("options", [{"k": 16}, {"quality": 70}], ids=["plain", "search"])


def make_noise(height, width, seed=0):
    return to_rgba(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def encode_apng(frames, durations):
    first, *others = map(Image.fromarray, frames)
    file = io.BytesIO()
    first.save(file, "PNG", save_all=True, append_images=others, duration=durations)
    return file.getvalue()


def get_frame_pixels(result):
    palette = np.uint8([entry["rgba"] for entry in result.report["palette"]])
    pixels = palette[result.indices]
    return pixels.reshape(-1, *pixels.shape[-3:])


def assert_decodes_to(contents, expected):
    assert np.array_equal([frame.pixels for frame in decode_gif(contents)], expected)
    assert np.array_equal([pixels for pixels, _ in read_frames(io.BytesIO(contents))], expected)


@pytest.mark.parametrize(
    "options",
    [
        *({"k": k} for k in (1, 2, 3, 16, 256)),
        {"k": 16, "dither": "floyd-steinberg"},
        {"web": True},
        {"k": 256, "quality": 90},
        {"max_bytes": 30_000},
    ],
    ids=str,
)
def test_a_full_code_table_is_cleared(options):
    result = quantize(make_noise(200, 300), format="gif", **options)
    assert_decodes_to(result.encode(), get_frame_pixels(result))


def test_the_stream_may_end_at_any_code_near_a_full_table():
    """No pair of neighbors repeats in `row`, so each pixel takes one code."""
    row = np.concatenate([np.arange(256) * step for step in range(1, 33, 2)]).astype(np.uint8)
    for length in range(3834, 3845):
        assert_decodes_to(
            quantize(row[None, :length], 256).encode("gif"), [to_rgba(row[None, :length])]
        )


@ENCODERS
@pytest.mark.parametrize("is_transparent", [False, True])
def test_an_animation_decodes_strictly(options, is_transparent):
    frames = [make_noise(120, 160, seed) for seed in range(3)]
    frames[1][:20] = frames[0][:20]
    if is_transparent:
        frames[0][:5] = frames[1][:5] = frames[2][:30] = 0
    result = quantize(frames, fps=10, format="gif", **options)
    assert_decodes_to(result.encode(), get_frame_pixels(result))


@ENCODERS
@pytest.mark.parametrize("is_transparent", [False, True])
@pytest.mark.parametrize(
    ("duration_ms", "image_count"), [(655_350, 1), (655_360, 2), (1_000_000, 2)]
)
def test_a_long_frame_keeps_its_duration(options, is_transparent, duration_ms, image_count):
    frames = [to_rgba(make_photo(0, 20, 30)) for _ in range(3)]
    for index, frame in enumerate(frames):
        frame[:5, 8 * index : 8 * index + 5] = 0 if is_transparent else 255
    result = quantize(frames, fps=1000 / duration_ms, format="gif", **options)
    assert_decodes_to(result.encode(), get_frame_pixels(result).repeat(image_count, axis=0))
    durations = [frame.duration_ms for frame in decode_gif(result.encode())]
    assert np.reshape(durations, (3, -1)).sum(axis=1).tolist() == [duration_ms] * 3
    assert min(durations) >= 20


@ENCODERS
def test_a_frame_continues_over_many_images(options):
    source = encode_apng([make_photo(0, 8, 8), make_photo(1, 8, 8)], [6_000_000, 100])
    result = quantize(source, format="gif", **options)
    assert_decodes_to(result.encode(), get_frame_pixels(result).repeat([10, 1], axis=0))
    assert [frame.duration_ms for frame in decode_gif(result.encode())] == [600_000] * 10 + [100]


@ENCODERS
def test_merged_duplicate_frames_keep_their_total_duration(options):
    frames = [make_photo(0, 8, 8)] * 3 + [make_photo(1, 8, 8)]
    contents = quantize(frames, fps=1 / 400, format="gif", **options).encode()
    assert [frame.duration_ms for frame in decode_gif(contents)] == [600_000, 600_000, 400_000]


def test_long_frames_keep_their_duration_with_scene_palettes():
    frames = [make_photo(1 + index // 6, 60, 90)[:, index : index + 70] for index in range(12)]
    result = quantize(frames, fps=1 / 700, quality=80, format="gif")
    assert len(result.palette) > 256
    assert_decodes_to(result.encode(), get_frame_pixels(result).repeat(2, axis=0))
    assert {frame.duration_ms for frame in decode_gif(result.encode())} == {350_000}


@pytest.mark.parametrize(
    ("duration", "expected"), [(0, [0]), (10, [10]), (11, [5, 6]), (29, [9, 10, 10])]
)
def test_a_duration_splits_evenly(duration, expected):
    assert split_duration(duration, 10) == expected


def make_column_frames(opaque_columns_per_frame):
    frames = np.zeros((len(opaque_columns_per_frame), 4, 8, 4), np.uint8)
    for frame, opaque_columns in zip(frames, opaque_columns_per_frame, strict=True):
        frame[:, opaque_columns] = 255, 0, 0, 255
    return frames


def encode_gif(frames):
    return io.BytesIO(quantize(encode_apng(frames, 50), 2).encode("gif"))


def test_pixel_outside_changed_region_becomes_transparent():
    """The second frame changes only column 6, but must also dispose of column 1."""
    frames = make_column_frames([[1], [1, 6], [6], [1, 6]])
    assert np.array_equal([pixels for pixels, _ in read_frames(encode_gif(frames))], frames)


def test_last_frame_disposes_of_pixels_that_are_transparent_in_first_frame():
    """Some decoders keep the canvas when the animation loops."""
    with Image.open(encode_gif(make_column_frames([[1], [1, 6]]))) as image:
        image.seek(1)
        assert image.disposal_method == RESTORE_BACKGROUND
        assert image.dispose_extent == (6, 0, 7, 4)
