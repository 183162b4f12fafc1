"""Header fields that Pillow's readers ignore or that small images do not exercise."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile

from quantize import quantize
from tests.images import make_photo, make_sprite, save_image

XMP_FLAG, ALPHA_FLAG = 0x04, 0x10


@pytest.mark.parametrize(
    ("pixels", "expected_flags"),
    [(make_photo(), XMP_FLAG), (make_sprite(), XMP_FLAG | ALPHA_FLAG)],
    ids=["opaque", "translucent"],
)
def test_webp_replaced_in_place_declares_xmp_and_alpha(cli, pixels, expected_flags):
    path = Path(save_image("input.webp", pixels, lossless=True, xmp=b"<x/>"))
    assert cli(f"{path} --k 4 --in-place --json").report["status"] == "ok"
    assert struct.unpack_from("<4s4xI", path.read_bytes(), 12) == (b"VP8X", expected_flags)


def test_tiff_with_shorter_last_strip_decodes_to_indices():
    result = quantize(make_photo(0, 1201, 1000), 4)
    with tifffile.TiffFile(io.BytesIO(result.encode("tiff"))) as tiff:
        (page,) = tiff.pages
        assert len(page.dataoffsets) > 1 and page.imagelength % page.rowsperstrip
        assert np.array_equal(page.asarray(), result.indices)


def save_palette(suffix):
    """Return the palette file of a transparent entry between two opaque ones."""
    result = quantize(make_sprite(), use_palette="#ff8001,#00000000,#0000ff")
    result.save_palette(f"palette.{suffix}")
    return Path(f"palette.{suffix}").read_bytes()


def test_act_stores_index_of_transparent_entry():
    assert struct.unpack(">2H", save_palette("act")[768:]) == (3, 1)


def test_jasc_color_count_excludes_transparent_entry():
    assert save_palette("pal").decode().splitlines()[2:] == ["2", "255 128 1", "0 0 255"]


def test_ase_stores_channels_as_fractions_of_255():
    data = save_palette("ase")
    channels = struct.unpack_from(">3f", data, data.index(b"RGB ") + 4)
    assert channels == pytest.approx((1, 128 / 255, 1 / 255))
