"""The search for the smallest lossless file, checked by decoding what it writes."""

import io
from pathlib import Path

import deflate
import numpy as np
import png as pypng
import pytest
from PIL import Image

from quantize import quantize
from quantize.color.profiles import parse_icc
from quantize.color.spaces import SRGB
from quantize.core.model import (
    DecodedImage,
    Frame,
    MetadataBlock,
    MetadataRole,
    QuantizedImage,
    pack_channels,
    view_channels,
)
from quantize.core.settings import EncoderSettings
from quantize.formats import write
from quantize.formats.chunks import (
    GRAY,
    GRAY_ALPHA,
    INDEXED,
    PNG_SIGNATURE,
    TRUECOLOR,
    TRUECOLOR_ALPHA,
    encode_png_chunk,
)
from quantize.formats.write import png, png_search
from quantize.formats.write.png_layout import PngLayout
from quantize.kernels.palette_order import order_palette
from quantize.kernels.png_filters import MIN_ABSOLUTE_SUM, MIN_DISTINCT_PAIRS
from tests.files import list_png_chunks, read_chunks, read_pixels
from tests.images import (
    SAMPLES,
    SWAPPED_PRIMARIES_ICC,
    make_photo,
    make_sprite,
    read_frames,
    to_rgba,
)

SEARCH_SETTINGS = EncoderSettings(is_thorough=True, tries_all_layouts=True, keeps_palette=False)
KEEP_PALETTE_SETTINGS = SEARCH_SETTINGS._replace(keeps_palette=True)
THOROUGH_SETTINGS = EncoderSettings(is_thorough=True)


def encode_bytes(*arguments):
    return bytes(write.encode_image(*arguments))


def make_lossless(*frames, profile=SRGB, blocks=None):
    """Return `frames` as a QuantizedImage whose palette has all of their colors."""
    pixels = np.array([pack_channels(to_rgba(frame)) for frame in frames])
    palette, indices = np.unique(pixels, return_inverse=True)
    indices = indices.reshape(pixels.shape).astype(np.uint8 if len(palette) <= 256 else np.uint16)
    play_count = 0 if len(frames) > 1 else None
    image = DecodedImage(
        [Frame(frame, 50) for frame in pixels], profile, play_count, metadata=blocks
    )
    return QuantizedImage(image, palette, list(indices))


def write_png(quantized, settings=SEARCH_SETTINGS):
    path = Path("out.png")
    path.write_bytes(encode_bytes(quantized, "png", settings))
    return path


def make_noise(levels, size=21):
    return np.random.default_rng(0).choice(np.uint8(levels), (size, size))


def make_level_transparent(pixels, level):
    return np.dstack([pixels, np.uint8(255) * (pixels != level)])


def reduce_colors(pixels, k):
    return to_rgba(io.BytesIO(quantize(pixels, k).encode()))


def load_sample(name, mode="RGB"):
    with Image.open(SAMPLES / name) as image:
        return np.asarray(image.convert(mode).convert("RGB"))


def make_corner_transparent(pixels):
    pixels = to_rgba(pixels)
    pixels[0, 0] = 0
    return pixels


LAYOUT_CASES = {
    "gray 1": (make_noise([0, 255]), GRAY, 1),
    "gray 2": (make_noise([0, 85, 170, 255]), GRAY, 2),
    "gray 4": (make_noise(range(0, 256, 17)), GRAY, 4),
    "gray 8": (make_photo()[..., 0], GRAY, 8),
    "gray 1, key": (make_level_transparent(make_noise([0, 255]), 255), GRAY, 1),
    "gray 2, key": (make_level_transparent(make_noise([0, 85, 170, 255]), 0), GRAY, 2),
    "a key that Pillow would misread": (
        make_level_transparent(make_noise([0, 85, 170, 255], 99), 85),
        INDEXED,
        2,
    ),
    "gray 8, key": (make_corner_transparent(make_photo()[..., 0]), GRAY, 8),
    "no spare gray": (make_corner_transparent(make_noise(range(256), 64)), GRAY_ALPHA, 8),
    "gray and alpha": (make_sprite()[..., 2:], GRAY_ALPHA, 8),
    "one pixel": (np.uint8([[[9, 8, 7]]]), TRUECOLOR, 8),
    "tiny": (make_photo(0, 9, 9), TRUECOLOR, 8),
    "tiny, key": (make_corner_transparent(make_photo(0, 9, 9)), TRUECOLOR, 8),
    "tiny, alpha": (make_sprite(0, 12), TRUECOLOR_ALPHA, 8),
    "many colors": (make_photo(), TRUECOLOR, 8),
    "few colors": (np.dstack([make_noise([3, 90, 200], 64)] * 3) ^ np.uint8([0, 9, 0]), INDEXED, 2),
}


@pytest.mark.parametrize(("pixels", "color_type", "depth"), LAYOUT_CASES.values(), ids=LAYOUT_CASES)
def test_each_layout_decodes_to_the_same_pixels(pixels, color_type, depth):
    path = write_png(make_lossless(pixels))
    assert tuple(read_chunks(path)[b"IHDR"][8:10]) == (depth, color_type)
    assert np.array_equal(to_rgba(path), to_rgba(pixels))
    assert np.array_equal(read_pixels(path), to_rgba(pixels))
    assert png.is_quantize_output(path.read_bytes())


@pytest.mark.parametrize("pixels", [case[0] for case in LAYOUT_CASES.values()], ids=LAYOUT_CASES)
def test_each_animated_layout_decodes_to_the_same_frames(pixels):
    frames = [to_rgba(pixels), to_rgba(pixels), to_rgba(pixels)[::-1].copy()]
    frames[1][3:6, 1:8] = frames[0][-1, -1]
    path = write_png(make_lossless(*frames))
    assert np.array_equal([decoded for decoded, _ in read_frames(path)], frames)
    assert np.array_equal([read_pixels(path, frame_index) for frame_index in range(3)], frames)


@pytest.mark.parametrize("rule", range(MIN_DISTINCT_PAIRS + 1))
@pytest.mark.parametrize(
    "pixels", [make_photo(), make_sprite(), make_photo(0, 5, 1), make_noise([1, 2, 3])]
)
def test_pillow_decodes_every_filter_rule(monkeypatch, pixels, rule):
    quantized = make_lossless(pixels)
    layout = PngLayout.from_palette(quantized.palette)._replace(filter_rule=rule)
    monkeypatch.setattr(png_search, "_search_layout", lambda *_, **__: layout)
    assert np.array_equal(to_rgba(write_png(quantized)), to_rgba(pixels))


def test_least_sum_selects_the_filter_with_the_smallest_residuals():
    _, palette, (indices,) = make_lossless(make_photo())
    layout = PngLayout.from_palette(palette)
    *fixed, chosen = (
        layout._replace(filter_rule=rule).encode_scanlines(indices)
        for rule in range(MIN_ABSOLUTE_SUM + 1)
    )
    sums = np.abs(np.array(fixed)[..., 1:].view(np.int8).astype(int)).sum(axis=2)
    assert np.array_equal(chosen[:, 0], sums.argmin(axis=0))


def test_order_palette_inserts_each_node_at_least_cost():
    weights = np.triu(np.random.default_rng(0).integers(0, 10**6, (14, 14)), 1)
    weights += weights.T

    def compute_cost(order):
        positions = np.arange(len(order))
        return (weights[np.ix_(order, order)] * abs(positions[:, None] - positions)).sum()

    expected = [0]
    while others := [node for node in range(14) if node not in expected]:
        node = max(others, key=lambda other: weights[other, expected].sum())
        insert_positions = range(len(expected) + 1)
        expected = min(
            ([*expected[:position], node, *expected[position:]] for position in insert_positions),
            key=compute_cost,
        )
    attachment, cut_weights, order = (np.zeros(length, np.int64) for length in (14, 15, 14))
    order_palette(weights, attachment, cut_weights, order)
    assert order.tolist() == expected


@pytest.mark.parametrize("pixels", [make_photo()[..., 0], make_noise([0, 255]), make_sprite(0, 12)])
def test_keeps_palette_preserves_entries_and_order(pixels):
    image, palette, (indices,) = make_lossless(pixels)
    palette = np.append(palette, np.uint32(0xFF123456))
    data = encode_bytes(QuantizedImage(image, palette, [indices]), "png", KEEP_PALETTE_SETTINGS)
    _, _, rows, info = pypng.Reader(bytes=data).read()
    assert np.array_equal(info["palette"], view_channels(palette)[:, : len(info["palette"][0])])
    assert np.array_equal(list(rows), indices)


def test_output_is_independent_of_entry_order_and_unused_or_duplicate_entries():
    quantized = image, palette, (indices,) = make_lossless(reduce_colors(make_sprite(0, 96), 40))
    padded = np.concatenate([palette[::-1], palette, np.arange(300, dtype=np.uint32) << 23])
    other = np.where(make_noise([0, 1], 96), len(palette) - 1 - indices, len(palette) + indices)
    reindexed = QuantizedImage(image, padded, [other.astype(np.uint16)])
    assert encode_bytes(reindexed, "png", SEARCH_SETTINGS) == encode_bytes(
        quantized, "png", SEARCH_SETTINGS
    )


def test_gray_image_with_rgb_profile_is_not_stored_as_gray():
    chunks = read_chunks(
        write_png(make_lossless(make_photo()[..., 0], profile=parse_icc(SWAPPED_PRIMARIES_ICC)))
    )
    assert b"iCCP" in chunks
    assert chunks[b"IHDR"][9] == INDEXED


@pytest.mark.parametrize(
    ("case", "expected"),
    [("gray 2", b"\0\2"), ("gray and alpha", b"\0\xaa"), ("tiny", b"\0\xa9\0\xaa\0\xab")],
)
def test_background_is_converted_to_the_color_type(case, expected):
    blocks = (MetadataBlock(b"bKGD", b"\xa9\xaa\xab", MetadataRole.OTHER),)
    assert (
        read_chunks(write_png(make_lossless(LAYOUT_CASES[case][0], blocks=blocks)))[b"bKGD"]
        == expected
    )


def test_background_index_follows_reordered_palette():
    blocks = (MetadataBlock(b"bKGD", bytes([90, 83, 90]), MetadataRole.OTHER),)
    chunks = read_chunks(write_png(make_lossless(LAYOUT_CASES["few colors"][0], blocks=blocks)))
    assert chunks[b"PLTE"][3 * chunks[b"bKGD"][0] :][:3] == blocks[0].data


def test_is_own_rejects_an_optimizers_stream_at_the_same_level():
    *chunks, (_, stream), end = list_png_chunks(
        write_png(make_lossless(load_sample("coffee.png") & 0xC0))
    )
    other_stream = deflate.zlib_compress(deflate.zlib_decompress(stream, 1 << 20), 11)
    assert other_stream[2:] == stream[2:]
    chunks += [(b"IDAT", other_stream), end]
    assert not png.is_quantize_output(
        PNG_SIGNATURE + b"".join(encode_png_chunk(*chunk) for chunk in chunks)
    )


@pytest.mark.parametrize("is_thorough", [False, True])
@pytest.mark.parametrize("k", [2, 4, 16, 200, 300])
def test_is_own_accepts_plain_output_and_rejects_its_copy_by_pillow(k, is_thorough):
    quantized = make_lossless(reduce_colors(make_photo(), k))
    contents = encode_bytes(quantized, "png", EncoderSettings(is_thorough=is_thorough))
    assert png.is_quantize_output(contents)
    with Image.open(io.BytesIO(contents)) as image:
        image.save("copy.png")
    assert not png.is_quantize_output(Path("copy.png").read_bytes())


@pytest.mark.parametrize("change", ["second IDAT", "filters", "level", "truncation"])
def test_is_own_rejects_a_file_that_lacks_one_mark(change):
    quantized = make_lossless(load_sample("coffee.png") & 0xC0)
    *chunks, (_, stream), end = list_png_chunks(write_png(quantized, THOROUGH_SETTINGS))
    layout = PngLayout.from_palette(quantized.palette)
    unfiltered, filtered = (
        layout._replace(filter_rule=rule).encode_scanlines(quantized.indices[0])
        for rule in (0, MIN_ABSOLUTE_SUM)
    )
    streams = {
        "second IDAT": [stream, b""],
        "filters": [deflate.zlib_compress(filtered, png.THOROUGH_LEVEL)],
        "level": [deflate.zlib_compress(unfiltered, 12)],
        "truncation": [stream[:-8]],
    }[change]
    chunks += [*((b"IDAT", data) for data in streams), end]
    assert not png.is_quantize_output(
        PNG_SIGNATURE + b"".join(encode_png_chunk(*chunk) for chunk in chunks)
    )


def test_output_is_independent_of_thread_count():
    gray = np.tile(load_sample("coffee.png", "L") & 0xE0, (2, 2, 1))
    quantized = make_lossless(gray, gray[::-1].copy())
    assert encode_bytes(quantized, "png", SEARCH_SETTINGS._replace(jobs=2)) == encode_bytes(
        quantized, "png", SEARCH_SETTINGS
    )


@pytest.mark.parametrize(
    ("format", "name", "mode", "k", "max_ratio"),
    [
        ("png", "chelsea.png", "L", 256, 0.76),
        ("png", "chelsea.png", "RGB", 256, 0.985),
        ("png", "coffee.png", "RGB", 256, 0.985),
        ("png", "rocket.jpg", "RGB", 12, 0.998),
        ("webp", "rocket.jpg", "RGB", 12, 0.998),
    ],
)
def test_search_is_smaller_than_thorough_encoding(format, name, mode, k, max_ratio):
    pixels = reduce_colors(load_sample(name, mode), k)
    searched, plain = (
        encode_bytes(make_lossless(pixels), format, settings)
        for settings in (SEARCH_SETTINGS, THOROUGH_SETTINGS)
    )
    assert np.array_equal(to_rgba(io.BytesIO(searched)), pixels)
    assert len(searched) / len(plain) <= max_ratio
