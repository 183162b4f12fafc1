"""Arrays as images and as palettes."""

import numpy as np
import png
import pytest
from PIL import Image

from quantize import UsageError, kmeans, quantize
from tests.images import SWAPPED_PRIMARIES_ICC, make_photo, make_sprite, open_image, save_image


class Tensor:
    """An iterable that is no array, and converts to one."""

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        if self._array is None:
            raise RuntimeError("call detach() first")
        return self._array

    def __iter__(self):
        return iter(self._array)


def describe_result(result):
    return result.encode(), result.report["notes"], result.report["lossless"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("pixels", [make_photo(), make_sprite(), make_photo()[..., 0]])
def test_floats_equal_their_8_bit_levels(pixels, dtype):
    result = quantize((pixels / 255).astype(dtype), 256)
    assert describe_result(result) == describe_result(quantize(pixels, 256))


def test_float_array_equals_float_tiff():
    values = np.random.default_rng(0).random((20, 30), np.float32)
    expected = describe_result(quantize(save_image("float.tiff", values), 256))
    assert describe_result(quantize(values, 256)) == expected
    assert "merged its 600 levels" in expected[1][0]


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
@pytest.mark.parametrize(("channel_count", "mode"), [(1, "L"), (2, "LA"), (3, "RGB"), (4, "RGBA")])
def test_uint16_array_equals_16_bit_png(channel_count, mode, dtype):
    values = np.random.default_rng(0).integers(0, 1 << 16, (9, 20, channel_count), np.uint16)
    png.from_array(values.reshape(9, -1).tolist(), f"{mode};16").save("16.png")
    expected = describe_result(quantize("16.png", 256))
    assert describe_result(quantize(values.astype(dtype), 256)) == expected


def test_boolean_array_is_black_and_white():
    assert np.asarray(quantize(np.array([[True, False]]))).tolist() == [[[255] * 3, [0] * 3]]


def test_array_protocol_is_read_as_an_image_or_as_frames():
    frames = np.stack([make_photo(0), make_photo(1)])
    assert quantize(Tensor(frames[0] / 255), 4).encode() == quantize(frames[0], 4).encode()
    expected = quantize(frames, 4, fps=5).encode()
    assert quantize(Tensor(frames), 4, fps=5).encode() == expected
    assert quantize([*map(Tensor, frames)], 4, fps=5).encode() == expected


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 8, 9)), r"channels first; pass np.moveaxis\(array, -3, -1\)"),
        (np.zeros((1, 8, 9), np.uint8), "channels first"),
        (np.zeros((8, 9, 5), np.uint8), "must have the shape"),
        (np.zeros((0, 4, 3), np.uint8), "must have the shape"),
        (np.zeros((2, 3, 0), np.uint8), "must have the shape"),
        (np.zeros(5, np.uint8), "must have the shape"),
        (np.array([[0, 255.0]]), "not from 0 to 255; pass array / 255"),
        (np.array([[-1.0, 1]]), r"\(array \+ 1\) / 2"),
        (np.array([[0, 1.01]]), r"array.clip\(0, 1\)"),
        (np.array([[0, np.nan]]), "NaN"),
        (np.array([[0, 200]]), r"not int64; pass array.astype\(np.uint8\)"),
        (Tensor(None), r"call detach\(\) first"),
    ],
)
def test_invalid_array_error_says_what_to_pass(array, message):
    with pytest.raises(UsageError, match=message):
        quantize(array)


def test_float_rounding_error_is_tolerated():
    assert np.asarray(quantize(np.array([[-1e-7, 1 + 1e-7]])))[0, :, 0].tolist() == [0, 255]


def test_result_as_palette_keeps_order_alpha_and_names():
    first = quantize(make_sprite(), 6)
    assert np.array_equal(quantize(make_sprite(1), use_palette=first).palette, first.palette)
    with open("named.gpl", "w") as file:
        file.write("GIMP Palette\n0 0 0 Coal\n255 255 255 Snow\n")
    named = quantize("in.png", use_palette=quantize("in.png", use_palette="named.gpl"))
    assert [entry["name"] for entry in named.report["palette"]] == ["Coal", "Snow"]


def test_result_and_pillow_palettes_are_converted_to_srgb_like_their_file():
    source = quantize(save_image("p.png", make_photo(), icc_profile=SWAPPED_PRIMARIES_ICC), 5)
    source.save("palette.png")
    source.save_palette("sheet.png")
    expected = quantize("in.png", use_palette="palette.png").palette
    assert not np.array_equal(expected, source.palette)
    for palette in (source, source.image, open_image("palette.png"), open_image("sheet.png")):
        assert np.array_equal(quantize("in.png", use_palette=palette).palette, expected)


def test_pillow_color_table_is_used_without_its_pixels():
    image = Image.new("P", (1, 1))
    image.putpalette([255, 0, 0, 0, 0, 255, 0, 0, 0])
    expected = [[255, 0, 0], [0, 0, 255], [0, 0, 0]]
    assert quantize("in.png", use_palette=image).palette.tolist() == expected


@pytest.mark.parametrize("scale", [1, 255])
def test_float_centers_are_rounded(scale):
    centers = kmeans(make_photo().reshape(-1, 3), 4).centers
    palette = quantize("in.png", use_palette=centers / scale).palette
    assert np.array_equal(palette, np.rint(centers))


def test_integer_palette_is_never_scaled():
    assert quantize("in.png", use_palette=np.array([[0, 1, 1]])).palette.tolist() == [[0, 1, 1]]


@pytest.mark.parametrize(
    ("palette", "message"),
    [
        ([(0.5, 300.0, 0)], "use_palette must have floats from 0 to 1 or 0 to 255, not 300"),
        ([(0.5, -0.2, 0)], "not -0.2"),
        ([(0.5, np.nan, 0)], "not nan"),
        (np.zeros((4, 5)), r"\Ause_palette must be .*\]\]\)\Z"),
        (Image.fromarray(make_photo(0, 99, 99)), "over 4,096"),
    ],
)
def test_invalid_palette_is_rejected(palette, message):
    with pytest.raises(UsageError, match=message):
        quantize("in.png", use_palette=palette)
