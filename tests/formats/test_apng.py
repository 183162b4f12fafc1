"""APNG frame blending, verified with Pillow, FFmpeg and quantize's reader."""

import io

import av
import numpy as np
import pytest

from quantize.color.spaces import SRGB
from quantize.core.model import DecodedImage, Frame, QuantizedImage, pack_channels
from quantize.core.settings import EncoderSettings
from quantize.formats.chunks import iter_png_chunks
from quantize.formats.read import read_image
from quantize.formats.write import png
from tests.images import read_frames

SEARCH_SETTINGS = EncoderSettings(tries_all_layouts=True, keeps_palette=False)


def make_palette(k, *extra):
    rgb = np.random.default_rng(k).integers(0, 256, (k, 3))
    return pack_channels(np.array([*np.column_stack([rgb, np.full(k, 255)]), *extra]))


def make_frames(k, count=5):
    """Return noise frames that differ in two opposite corners, so that their boxes are large."""
    frames = [np.random.default_rng(0).integers(0, k, (40, 50), np.uint8) for _ in range(count)]
    for frame_index, frame in enumerate(frames):
        frame[0, 0] = frame[-1, -1] = frame_index % k
    return frames


def encode_and_verify(palette, indices, settings=SEARCH_SETTINGS):
    """Return the file and each frame's blend_op, after checking its pixels with every decoder."""
    expected = palette[np.array(indices)]
    image = DecodedImage([Frame(pixels, 100) for pixels in expected], SRGB, play_count=0)
    contents = b"".join(png.encode_png(QuantizedImage(image, palette, indices), settings))
    with av.open(io.BytesIO(contents), format="apng") as video:
        by_ffmpeg = [
            pack_channels(frame.to_ndarray(format="rgba")) for frame in video.decode(video=0)
        ]
    by_pillow = [pack_channels(pixels) for pixels, _ in read_frames(io.BytesIO(contents))]
    for decoded in (by_ffmpeg, by_pillow, read_image(contents, 10**6).pixels):
        assert np.array_equal(decoded, expected)
    file = io.BytesIO(contents)
    return contents, [
        span.read(file)[-1] for span in [*iter_png_chunks(file)] if span.kind == b"fcTL"
    ]


@pytest.mark.parametrize("k", [2, 4, 16, 100, 255])
@pytest.mark.parametrize("keeps_palette", [False, True])
def test_unchanged_pixels_are_blended(k, keeps_palette):
    palette, indices = make_palette(k), make_frames(k)
    contents, blend_ops = encode_and_verify(
        palette, indices, SEARCH_SETTINGS._replace(keeps_palette=keeps_palette)
    )
    plain, plain_blend_ops = encode_and_verify(palette, indices, EncoderSettings())
    assert (blend_ops, plain_blend_ops) == ([0, 1, 1, 1, 1], [0] * 5)
    assert len(contents) < 0.7 * len(plain)


def test_gray_frames_are_blended():
    palette = pack_channels(np.array([[level] * 3 + [255] for level in range(200)]))
    assert any(encode_and_verify(palette, make_frames(200))[1])


def test_full_palette_disables_blending():
    assert not any(encode_and_verify(make_palette(256), make_frames(256))[1])


def test_frame_with_newly_non_opaque_pixel_is_not_blended():
    indices = make_frames(22, 7)
    for frame_index, entry in enumerate([3, 20, 4, 21, 5, 5, 5]):
        indices[frame_index][9, 9] = entry
    palette = make_palette(20, [0, 0, 0, 0], [9, 90, 200, 128])
    assert encode_and_verify(palette, indices)[1] == [0, 0, 1, 0, 1, 1, 1]


def test_transparent_entry_is_not_added_if_it_enlarges_the_file():
    indices = [*np.random.default_rng(0).integers(0, 2, (5, 100, 100), np.uint8)]
    indices[1][1:4] = indices[0][1:4]
    contents, blend_ops = encode_and_verify(make_palette(2), indices)
    assert not any(blend_ops)
    assert b"tRNS" not in contents
