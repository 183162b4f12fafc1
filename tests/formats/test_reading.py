"""Image decoding: formats, color tags, orientation, DPI, memory use and invalid files."""

import io
import itertools
import struct
import subprocess
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import png
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin

from quantize import QuantizeError, quantize
from quantize.color.profiles import build_adobe_rgb_profile
from quantize.core import parallel
from quantize.core.choices import MAX_PIXELS
from quantize.core.model import MetadataRole, view_channels
from quantize.formats.chunks import PNG_SIGNATURE, encode_png_chunk
from quantize.formats.read import read_image, signatures
from quantize.formats.read.reader import check_pixel_count
from tests.files import (
    GIF_COLORS,
    XMP,
    join_png_chunks,
    list_png_chunks,
    make_exif,
    make_gif,
    make_gif_image,
    make_png,
    read_chunks,
    read_pixels,
)
from tests.images import (
    P3_COLORANTS,
    SWAPPED_PRIMARIES_ICC,
    make_icc_profile,
    make_photo,
    make_sprite,
    open_image,
    read_frames,
    save_image,
    to_rgba,
)
from tests.memory import measure_peak_bytes

RED_AND_GRAY = np.uint8([[(255, 0, 0), (128, 128, 128)]])
LARGE_GRAY = np.resize(make_photo()[..., 0], (1000, 1000))


def save_tagged_png(pixels, **tags):
    """Write a PNG with one chunk for each keyword argument, and return its path."""
    info = PngImagePlugin.PngInfo()
    for kind, data in tags.items():
        info.add(kind.encode(), data)
    return save_image("tagged.png", pixels, pnginfo=info)


@pytest.mark.parametrize(
    "format", ["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "AVIF", "PPM", "TGA", "ICO", "QOI"]
)
def test_format_is_detected_from_content(format):
    assert np.array_equal(
        read_pixels(save_image("image.TXT", make_photo(), format=format)), to_rgba("image.TXT")
    )


def test_heic_is_decoded_or_error_names_extra(monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(make_photo())).save("phone.heic", quality=95)
    assert np.abs(read_pixels("phone.heic") - to_rgba(make_photo()).astype(int)).mean() < 5
    monkeypatch.setattr(signatures, "find_spec", lambda name: None)
    with pytest.raises(QuantizeError, match=r"\[heic\]"):
        quantize("phone.heic")


def test_eps_is_rejected():
    with pytest.raises(QuantizeError, match="not an image"):
        quantize(save_image("vector.png", make_photo(), format="EPS"))


@pytest.mark.parametrize(
    ("values", "suffix", "expected"),
    [
        (np.uint16([0, 257, 32896, 65535]), "png", [0, 1, 128, 255]),
        (np.uint16([0, 257, 32896, 65535]), "pgm", [0, 1, 128, 255]),
        (np.array([0, 257, 32896, 65535], ">u2"), "tif", [0, 1, 128, 255]),
        (np.int32([0, 7, 255]), "tif", [0, 7, 255]),
        (np.int32([-100, 0, 410]), "tif", [0, 50, 255]),
        (np.float32([0.2, 0.4, np.nan]), "tif", [51, 102, 0]),
        (np.float32([10, 12, 20, np.inf]), "tif", [0, 51, 255, 255]),
        (np.float32([0, 0.2, 1.0001]), "tif", [0, 51, 255]),
        (np.float32([-9999, -9999, 0.2, 0.4]), "tif", [0, 0, 51, 102]),
        (np.float32([-3.4e38, 100, 110, 120, 150, 7000]), "tif", [0, 0, 51, 102, 255, 255]),
        (np.array([False, True]), "png", [0, 255]),
    ],
)
def test_high_bit_depth_gray_is_scaled_not_clipped(values, suffix, expected):
    assert (
        read_pixels(save_image(f"high_bit_depth.{suffix}", values[None]))[0, :, 1].tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("depth", "key", "row"),
    [
        (1, 1, [0, 1]),
        (2, 1, [3, 1]),
        (4, 5, [0, 5]),
        (16, 0x0102, [0x0101, 0x0102]),
        (16, (1, 2, 3), [256, 512, 768, 1, 2, 3]),
    ],
)
@pytest.mark.parametrize("interlace", [False, True])
def test_color_key_is_matched_at_stored_bit_depth(depth, key, row, interlace):
    with open("key.png", "wb") as file:
        png.Writer(
            2, 1, greyscale=len(row) == 2, bitdepth=depth, transparent=key, interlace=interlace
        ).write(file, [row])
    assert read_pixels("key.png")[0, :, 3].tolist() == [255, 0]


def test_text_chunks_with_reserved_keys_or_large_size_are_ignored():
    info = PngImagePlugin.PngInfo()
    for key in ("transparency", "icc_profile", "dpi", "duration"):
        info.add_text(key, "yes")
    info.add_text("history", "x" * 3_000_000, zip=True)
    assert np.array_equal(
        read_pixels(save_image("text.png", make_photo(), pnginfo=info)), to_rgba(make_photo())
    )
    assert PngImagePlugin.MAX_TEXT_CHUNK < 3_000_000


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = save_image(f"rotated.{suffix}", make_photo(0, 400, 500)[..., 0], exif=exif)
    with open(path, "rb") as file:
        assert np.array_equal(read_pixels(path), to_rgba(ImageOps.exif_transpose(Image.open(file))))


def test_corrupt_exif_is_ignored():
    assert np.array_equal(
        read_pixels(save_image("exif.png", make_photo(), exif=b"Exif\0\0junk")),
        to_rgba(make_photo()),
    )


def test_mpo_decodes_to_primary_image():
    save_image(
        "phone.jpg",
        make_photo(),
        format="MPO",
        save_all=True,
        append_images=[Image.new("RGB", (8, 8))],
    )
    assert quantize("phone.jpg").indices.shape == (48, 64)


def test_cmyk_and_lab_are_converted_to_rgb():
    Image.new("CMYK", (2, 2), (0, 255, 255, 0)).save("cmyk.tif")
    result = quantize("cmyk.tif")
    assert result.palette.tolist() == [[255, 0, 0]]
    assert "CMYK" in result.report["notes"][0]
    Image.new("RGB", (2, 2), (200, 100, 50)).convert("LAB").save("lab.tif")
    assert np.allclose(quantize("lab.tif").palette, (200, 100, 50), atol=3)


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
def test_rgb_profile_and_samples_are_preserved(cli, suffix):
    save_image("wide.png", RED_AND_GRAY, icc_profile=SWAPPED_PRIMARIES_ICC)
    report = cli(f"wide.png -o out.{suffix} --json").report
    assert open_image(f"out.{suffix}").info["icc_profile"] == SWAPPED_PRIMARIES_ICC
    assert np.array_equal(to_rgba(f"out.{suffix}"), to_rgba(RED_AND_GRAY))
    assert {"rgba": [255, 0, 0, 255], "hex": "#0000ff"}.items() <= report["palette"][0].items()


@pytest.mark.parametrize(
    "options",
    [
        "-o out.gif",
        "-o out.bmp",
        "-o out.png --pin white",
        "-o out.png --use-palette red,blue",
        "-o out.png --shared-palette",
    ],
)
def test_profile_is_converted_when_format_or_option_requires_srgb(cli, options):
    save_image("wide.png", RED_AND_GRAY, icc_profile=SWAPPED_PRIMARIES_ICC)
    report = cli(f"wide.png {options} --json").report
    assert to_rgba(report["output"])[0, 0].tolist() == [0, 0, 255, 255]
    assert report["color_space"] == "sRGB"
    assert "icc_profile" not in open_image(report["output"]).info


def test_background_is_interpreted_as_srgb():
    path = save_image("wide.png", np.zeros((1, 1, 4), np.uint8), icc_profile=SWAPPED_PRIMARIES_ICC)
    assert quantize(path, background="red").report["palette"][0]["hex"] == "#ff0000"


def test_srgb_equivalent_tags_do_not_change_pixels():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    plain = quantize(make_photo(), 9, format="gif").encode("gif")
    assert (
        quantize(save_image("icc.png", make_photo(), icc_profile=srgb), 9, format="gif").encode(
            "gif"
        )
        == plain
    )
    for tags in ({"gAMA": (45455).to_bytes(4)}, {"cICP": bytes([1, 13, 0, 1])}):
        assert (
            quantize(save_tagged_png(make_photo(), **tags), 9, format="gif").encode("gif") == plain
        )


def test_gama_and_cicp_are_preserved_or_applied(cli):
    cli(f"{save_tagged_png(RED_AND_GRAY, gAMA=(100000).to_bytes(4))} -o out.png")
    assert read_chunks("out.png")[b"gAMA"] == (100000).to_bytes(4)
    cli("tagged.png -o out.bmp")
    assert to_rgba("out.bmp")[0, 1].tolist() == [188, 188, 188, 255]
    report = cli(
        f"{save_tagged_png(np.uint8([[(200, 100, 50)]]), cICP=bytes([12, 13, 0, 1]))} -o out.png --json"
    ).report
    assert read_chunks("out.png")[b"cICP"] == bytes([12, 13, 0, 1])
    assert (report["color_space"], report["palette"][0]["hex"]) == ("Display P3", "#d75d1f")


def test_profiled_gray_is_converted_and_keeps_its_alpha():
    path = save_image(
        "gray.png", np.uint8([[(128, 77)]]), icc_profile=make_icc_profile([], gamma=1)
    )
    assert read_pixels(path).tolist() == [[[188, 188, 188, 77]]]
    assert "icc_profile" not in quantize(path).image.info


def test_corrupt_profile_falls_back_to_srgb():
    result = quantize(
        save_image("corrupt.png", RED_AND_GRAY, icc_profile=make_icc_profile(P3_COLORANTS)[:150])
    )
    assert result.report["color_space"] == "sRGB"
    assert "unusable" in result.report["notes"][0]


@pytest.mark.parametrize("suffix", ["png", "gif", "webp", "tif", "bmp"])
def test_dpi_is_kept_and_private_metadata_is_not(cli, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "SECRET"
    save_image(
        "phone.jpg", make_photo(), exif=exif, xmp=b"SECRET", comment="SECRET", dpi=(300, 150)
    )
    cli(f"phone.jpg -o out.{suffix}")
    assert b"SECRET" not in Path(f"out.{suffix}").read_bytes()
    if suffix not in ("gif", "webp"):
        assert [round(dpi) for dpi in open_image(f"out.{suffix}").info["dpi"]] == [300, 150]


@pytest.mark.parametrize("side", [30_000, 1_000_000])
def test_pixel_limit_is_checked_from_header(cli, side):
    header = encode_png_chunk(b"IHDR", struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0))
    Path("bomb.png").write_bytes(
        PNG_SIGNATURE
        + header
        + encode_png_chunk(b"IDAT", zlib.compress(b""))
        + encode_png_chunk(b"IEND")
    )
    assert "--max-pixels" in cli("bomb.png", code=1).stderr


def test_pixel_limit_applies_to_sum_of_frames(cli):
    save_image(
        "animation.gif",
        make_photo(0),
        save_all=True,
        append_images=[Image.fromarray(make_photo(1))],
    )
    assert "6,144 pixels" in cli("animation.gif --max-pixels 4000", code=1).stderr


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "QOI"])
def test_truncated_file_fails_with_one_line_and_no_output(cli, format):
    data = Path(save_image("complete", make_sprite()[..., :3], format=format)).read_bytes()
    for length in (0, 10, 40, len(data) // 2):
        Path("truncated.png").write_bytes(data[:length])
        assert cli("truncated.png -o out.png", code=1).stderr.count("\n") == 1
        assert not Path("out.png").exists()


def test_pillow_image_and_its_file_produce_identical_output():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for path in (
        save_image("rotated.tif", make_photo()[..., 0], exif=exif),
        save_tagged_png(make_photo(), cICP=bytes([12, 13, 0, 1])),
    ):
        with Image.open(path) as image:
            assert quantize(image).encode() == quantize(image).encode() == quantize(path).encode()


@pytest.mark.parametrize("interlace", [False, True])
@pytest.mark.parametrize(
    ("channel_count", "depth"), [(1, 1), (1, 2), (1, 4), *itertools.product((1, 2, 3, 4), (8, 16))]
)
def test_png_pixel_format_matches_pypng(channel_count, depth, interlace):
    values = np.random.default_rng(0).integers(0, 1 << depth, (11, 13 * channel_count))
    kind = {"greyscale": channel_count < 3, "alpha": channel_count % 2 == 0, "interlace": interlace}
    with open("p.png", "wb") as file:
        png.Writer(13, 11, bitdepth=depth, **kind).write(file, values.tolist())
    expected = np.array([*png.Reader(bytes=Path("p.png").read_bytes()).asRGBA8()[2]]).reshape(
        11, 13, 4
    )
    actual = read_pixels("p.png")
    assert np.abs(actual - expected)[actual[..., 3] > 0].max() <= (depth == 16)


@pytest.mark.parametrize(("color_type", "channel_count"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_png_row_filters_match_pillow(color_type, channel_count):
    rows = np.random.default_rng(0).integers(0, 256, (700, 1 + 201 * channel_count), np.uint8)
    rows[:, 0] %= 5
    header = encode_png_chunk(b"IHDR", struct.pack(">2I5B", 201, 700, 8, color_type, 0, 0, 0))
    stream = zlib.compress(rows.tobytes(), 1)
    parts = [
        encode_png_chunk(b"IDAT", stream[offset : offset + 9999])
        for offset in range(0, len(stream), 9999)
    ]
    Path("p.png").write_bytes(b"".join([PNG_SIGNATURE, header, *parts, encode_png_chunk(b"IEND")]))
    assert np.array_equal(read_pixels("p.png"), to_rgba("p.png"))


@pytest.mark.parametrize(
    ("subframes", "expected"),
    [
        ([make_gif_image([[0, 0]], disposal=2), make_gif_image([[1]])], [[0, 0], [1, 3]]),
        ([make_gif_image([[0, 0]], disposal=3), make_gif_image([[1]], left=1)], [[0, 0], [3, 1]]),
        ([make_gif_image([[0]], left=1), make_gif_image([[1]])], [[3, 0], [1, 0]]),
        (
            [
                make_gif_image([[0, 0]], disposal=2),
                make_gif_image([[1]], disposal=0),
                make_gif_image([[2]], left=1),
            ],
            [[0, 0], [1, 3], [1, 2]],
        ),
        (
            [
                make_gif_image([[0, 0]]),
                make_gif_image([[1, 1]], disposal=3),
                make_gif_image([[3, 2]], transparent=True),
            ],
            [[0, 0], [1, 1], [0, 2]],
        ),
        (
            [
                make_gif_image([[0, 0]]),
                make_gif_image([[1, 1]], left=1),
                make_gif_image([[2]], left=900, top=700),
            ],
            [[0, 0], [0, 1], [0, 1]],
        ),
    ],
)
def test_gif_compositing_matches_browsers(subframes, expected):
    frames = read_image(make_gif(2, 1, *subframes), 100).pixels
    assert np.array_equal([view_channels(frame)[0] for frame in frames], GIF_COLORS[expected])


def save_three_frames(path):
    return Path(
        save_image(
            path,
            make_photo(),
            save_all=True,
            append_images=[Image.fromarray(make_photo(n)) for n in (1, 2)],
        )
    )


def test_apng_with_placeholder_frame_count_is_fully_decoded():
    chunks = list_png_chunks(save_three_frames("piped.png"))
    streamed_chunks = [
        (kind, b"\xff" * 4 + data[4:] if kind == b"acTL" else data) for kind, data in chunks
    ]
    assert len(read_image(join_png_chunks(streamed_chunks), 10**6).frames) == 3


def test_truncation_between_frames_is_reported():
    chunks = list_png_chunks(save_three_frames("animation.png"))
    with pytest.raises(QuantizeError, match="only 2 of its 3"):
        quantize(join_png_chunks(chunks[:-3]))
    data = save_three_frames("pages.tif").read_bytes()
    with tifffile.TiffFile("pages.tif") as pages, pytest.raises(QuantizeError, match="truncated"):
        quantize(data[: pages.pages[2].offset])
    subframe = make_gif_image([[0]])
    assert "no end mark" in quantize(make_gif(1, 1, subframe, subframe)[:-1]).report["notes"][0]
    with pytest.raises(QuantizeError, match="truncated"):
        quantize(make_gif(1, 1, subframe, subframe[:8])[:-1])


@pytest.mark.parametrize("photometric", ["cfa", "minisblack"])
def test_camera_raw_with_preview_is_rejected(cli, photometric):
    with tifffile.TiffWriter("raw.nef") as file:
        file.write(make_photo(0, 12, 16), subfiletype=1, subifds=1)
        file.write(np.zeros((120, 160), np.uint16), photometric=photometric)
    assert "camera RAW" in cli("raw.nef", code=1).stderr


def test_tiff_thumbnail_is_skipped_and_page_count_is_limited(monkeypatch):
    with tifffile.TiffWriter("t.tif") as file:
        file.write(make_photo())
        file.write(make_photo(0, 6, 8), subfiletype=1)
    assert quantize("t.tif").indices.shape == (48, 64)
    monkeypatch.setattr("quantize.formats.read.tiff.MAX_PAGES", 2)
    with pytest.raises(QuantizeError, match="more than 2 pages"):
        quantize(save_three_frames("pages.tif"))


def test_tiff_8_bit_color_map_and_uint32_samples_are_decoded():
    color_map = np.zeros((3, 256), np.uint16)
    color_map[:, 1] = 200, 40, 90
    tifffile.imwrite("map.tif", np.uint8([[1]]), photometric="palette", colormap=color_map)
    assert read_pixels("map.tif").tolist() == [[[200, 40, 90, 255]]]
    tifffile.imwrite("uint32.tif", np.uint32([[16, 128, 235]]) * 0x01010101)
    assert read_pixels("uint32.tif")[0, :, 0].tolist() == [16, 128, 235]


@pytest.mark.parametrize("name", ["high_bit_depth.png", "high_bit_depth.tif"])
def test_merged_levels_are_reported_and_not_lossless(cli, name):
    result = cli(f"{save_image(name, np.arange(1024, dtype=np.uint16)[None])} -o out.png")
    assert "1,024 levels into 5" in result.stderr
    assert "lossless" not in result.stdout
    assert "lossless" in cli(f"{save_image(name, np.uint16([[0, 257]]))} -o out.png").stdout


@pytest.mark.parametrize("kind", [b"iCCP", b"tEXt", b"pHYs"])
def test_ancillary_chunk_with_wrong_crc_is_ignored(kind):
    data = Path(
        make_png(
            "p.png", RED_AND_GRAY, [(kind, b"name\0\0" + zlib.compress(SWAPPED_PRIMARIES_ICC))]
        )
    ).read_bytes()
    report = quantize(data.replace(b"name", b"nome")).report
    assert report["notes"] == [f"its {kind.decode()} chunk is damaged, and was ignored"]
    assert "#ff0000" in [entry["hex"] for entry in report["palette"]]


def test_png_with_wrong_adler32_is_rejected():
    header = encode_png_chunk(b"IHDR", struct.pack(">2I5B", 3, 1, 8, 0, 0, 0, 0))
    stream = zlib.compress(b"\0abc", 0)

    def read_stream(data):
        chunks = [encode_png_chunk(b"IDAT", part) for part in (data[:-4], data[-4:])]
        return read_image(
            b"".join([PNG_SIGNATURE, header, *chunks, encode_png_chunk(b"IEND")]), 100
        )

    assert view_channels(read_stream(stream).pixels[0])[0, :, 0].tobytes() == b"abc"
    with pytest.raises(QuantizeError, match="checksum"):
        read_stream(stream.replace(b"abc", b"abd"))


def test_tiff_with_unreadable_layout_tag_is_rejected():
    tifffile.imwrite("p.tif", make_photo()[..., 0], metadata=None)
    # Pillow drops a photometric interpretation that has two values, and inverts the image.
    valid, invalid = (struct.pack("<2HI", 262, 3, value_count) for value_count in (1, 2))
    data = Path("p.tif").read_bytes().replace(valid, invalid)
    with pytest.raises(QuantizeError, match="TIFF tag 262 cannot be read"):
        read_image(data, 10**6)


def test_rescaled_range_is_reported_and_not_lossless():
    report = quantize(save_image("depth.tif", np.float32([[10, 12, 20]]))).report
    assert report["notes"] == ["its values from 10 to 20 were scaled to the range 0 to 255"]
    assert not report["lossless"]


def encode_nptc(*hints):
    """Return the data of an npTc chunk with the color `hints`."""
    header = bytes([1, 2, 2, len(hints)]).ljust(32, b"\0")
    return header + struct.pack(f">{4 + len(hints)}I", 1, 2, 0, 1, *hints)


def test_compiled_nine_patch_keeps_chunks_and_valid_color_hints(cli):
    chunks = [(b"npTc", encode_nptc(0xFFFF0000, 0xFF808080)), (b"npLb", bytes(16))]
    make_png("a.9.png", RED_AND_GRAY, chunks)
    cli("a.9.png -o exact.9.png")
    assert dict(chunks).items() <= read_chunks("exact.9.png").items()
    cli("a.9.png -o reduced.9.png --use-palette red,black")
    assert read_chunks("reduced.9.png")[b"npTc"] == encode_nptc(0xFFFF0000, 1)


@pytest.mark.parametrize(
    "options", ["-o o.webp", "-o o.png --resize 9x", "-o o.png --background red"]
)
def test_compiled_nine_patch_is_rejected_if_nptc_would_be_lost(cli, options):
    make_png("a.9.png", make_photo(), [(b"npTc", encode_nptc(1))])
    assert "npTc" in cli(f"a.9.png {options}", code=1).stderr


def test_cgbi_png_error_names_xcode():
    with pytest.raises(QuantizeError, match="Xcode"):
        quantize(
            PNG_SIGNATURE + encode_png_chunk(b"CgBI", bytes(4)) + Path("in.png").read_bytes()[8:]
        )


@pytest.mark.parametrize("suffix", ["jpg", "webp", "tif", "png"])
def test_xmp_only_orientation_is_not_applied(suffix):
    xmp = XMP % b'tiff:Orientation="6"'
    path = save_image(f"p.{suffix}", make_photo(), xmp=xmp, tiffinfo={700: xmp})
    if suffix == "png":
        make_png(path, make_photo(), [(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp)])
    assert read_pixels(path).shape == (48, 64, 4)


def test_exif_interoperability_index_selects_adobe_rgb():
    green = np.full((8, 8, 3), (100, 150, 100), np.uint8)
    result = quantize(
        save_image("p.jpg", green, exif=b"Exif\0\0" + make_exif(adobe_rgb=True), quality=100)
    )
    assert result.image.info["icc_profile"] == build_adobe_rgb_profile().icc
    srgb = bytes.fromhex(result.report["palette"][0]["hex"][1:])
    assert np.allclose([*srgb], (66, 151, 97), atol=2)


def test_bmp_v5_profile_is_applied():
    plain = Path(save_image("p.bmp", RED_AND_GRAY)).read_bytes()
    v5 = b"|\0\0\0" + plain[18:54] + bytes(16) + b"DEBM" + bytes(52)
    v5 += struct.pack("<2I4x", 124 + len(plain[54:]), len(SWAPPED_PRIMARIES_ICC))
    data = plain[:10] + struct.pack("<I", 138) + v5 + plain[54:] + SWAPPED_PRIMARIES_ICC
    assert "#0000ff" in [entry["hex"] for entry in quantize(data).report["palette"]]


@pytest.mark.parametrize("format", ["png", "gif", "webp"])
@pytest.mark.parametrize(
    ("cicp", "icc", "expected"),
    [
        ([12, 13, 0, 1], SWAPPED_PRIMARIES_ICC, "#d75d1f"),
        ([2, 2, 0, 1], SWAPPED_PRIMARIES_ICC, "#2e64c9"),
        ([1, 13, 0, 0], None, "#c86432"),
    ],
)
def test_png_color_tags_follow_standard_precedence(cicp, icc, expected, format):
    path = make_png(
        "p.png", np.uint8([[(200, 100, 50)]]), [(b"cICP", bytes(cicp))], icc_profile=icc
    )
    encoded = quantize(path, format=format).encode()
    assert quantize(encoded).report["palette"][0]["hex"] == expected


def test_noninvertible_profile_is_converted_before_flattening():
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    corners = np.indices((2, 2, 2)).reshape(3, -1).T @ np.array(P3_COLORANTS).clip(0) * 32768
    linear_curves = struct.pack(">2H", 0, 65535) * 3
    lut = b"mft2" + bytes([0, 0, 0, 0, 3, 3, 2, 0]) + identity + b"\0\2\0\2"
    lut += linear_curves + corners.astype(">u2").tobytes() + linear_curves
    header = make_icc_profile(P3_COLORANTS)[4:128].replace(b"mntr", b"scnr")
    icc = (144 + len(lut)).to_bytes(4) + header + struct.pack(">I4s2I", 1, b"A2B0", 144, len(lut))
    path = save_image("scan.png", np.uint8([[(9, 9, 9, 0), (0, 0, 0, 255)]]), icc_profile=icc + lut)
    assert quantize(path).report["color_space"] != "sRGB"
    assert sorted(quantize(path, background="white").palette.tolist()) == [[0] * 3, [255] * 3]


@pytest.mark.parametrize("suffix", ["gif", "png", "tif", "webp"])
def test_pillow_image_is_read_at_current_frame_with_edits(suffix):
    path = save_three_frames(f"animation.{suffix}")
    with Image.open(path) as image:
        for frame, (expected, _) in zip(
            ImageSequence.Iterator(image), read_frames(path), strict=True
        ):
            assert np.array_equal(to_rgba(quantize(frame, 4096).image), expected)
    with Image.open(path) as image:
        image.paste(1, (0, 0, 9, 9))
        image.thumbnail((32, 32))
        edited = to_rgba(image)
        assert np.array_equal(to_rgba(quantize(image, 4096).image), edited)
        assert np.array_equal(to_rgba(image), edited)


@pytest.mark.parametrize("suffix", ["png", "bmp", "gif"])
def test_pillow_pixel_limit_is_neither_changed_nor_applied(suffix, monkeypatch):
    path, observed_limits = save_image(f"p.{suffix}", make_photo(0, 400, 400)), set()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 140_000)
    monkeypatch.setattr(
        "quantize.formats.read.check_pixel_count",
        lambda *arguments: (
            observed_limits.add(Image.MAX_IMAGE_PIXELS) or check_pixel_count(*arguments)
        ),
    )
    with warnings.catch_warnings(action="error"):
        assert quantize(path).indices.shape == (400, 400)
    assert observed_limits == {140_000}


@pytest.mark.parametrize("format", ["PNG", "GIF", "WEBP", "TIFF", "BMP"])
def test_corrupt_file_is_rejected_or_decoded_without_crashing(format):
    def decode_pixels(data):
        return view_channels(read_image(data.tobytes(), 10**6, with_metadata=True).pixels[0])

    options = {"format": format, "lossless": True}
    original = np.fromfile(
        save_image("input", make_photo(0, 6, 8), exif=make_exif(6), **options), np.uint8
    )
    expected = to_rgba(make_photo(0, 6, 8))
    assert np.array_equal(decode_pixels(original), expected)
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(200):
        corrupt = original.copy()
        corrupt[rng.integers(len(original), size=2)] = rng.choice([0, 1, 8, 255], 2)
        if np.array_equal(corrupt, original):
            continue
        try:
            outcomes.add(
                "intact" if np.array_equal(decode_pixels(corrupt), expected) else "altered"
            )
        except QuantizeError:
            outcomes.add("rejected")
    # Only PNG has checksums, so only it never decodes to altered pixels.
    assert outcomes == {"rejected", "intact"} | (set() if format == "PNG" else {"altered"})


@pytest.mark.parametrize("format", ["WEBP", "TIFF"])
def test_metadata_is_read_with_gps_redacted(format):
    path = save_image(
        "input", make_photo(), format=format, lossless=True, exif=make_exif(has_gps=True)
    )
    blocks = read_image(path, 10**6, with_metadata=True).metadata
    assert any(b"Ada" in block.data for block in blocks)
    assert MetadataRole.REDACTED in [block.role for block in blocks]


def test_plain_png_imports_neither_pillow_nor_other_readers():
    code = "import sys, quantize; quantize.quantize('in.png', 4).encode(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    prefix = "quantize.formats.read."
    readers = {name.removeprefix(prefix) for name in modules if name.startswith(prefix)}
    assert "png" in readers
    assert not readers & {"gif", "pillow", "tiff", "video", "deep", "compositor"}
    assert "PIL" not in modules


def read_dpi(data):
    with Image.open(io.BytesIO(data)) as image:
        return [round(dpi) for dpi in image.info["dpi"]]


@pytest.mark.parametrize("output_format", ["png", "tiff", "bmp"])
def test_writer_keeps_dpi_of_each_axis(output_format):
    path = save_image("input.png", make_photo(0, 6, 8), dpi=(150, 300))
    assert read_dpi(quantize(path, 4).encode(output_format)) == [150, 300]


@pytest.mark.parametrize(
    ("orientation", "expected_dpi"), [(4, [150, 300]), (5, [300, 150]), (8, [300, 150])]
)
def test_transposing_orientation_swaps_dpi(orientation, expected_dpi):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = save_image("input.png", make_photo(0, 6, 8), dpi=(150, 300), exif=exif)
    assert read_dpi(quantize(path, 4).encode()) == expected_dpi


@pytest.mark.parametrize(
    ("name", "values", "save_options", "bytes_per_pixel"),
    [
        ("still.gif", LARGE_GRAY, {}, 8),
        ("transparent.gif", LARGE_GRAY, {"transparency": int(LARGE_GRAY[0, 0])}, 8),
        ("high_bit_depth.tif", LARGE_GRAY * np.uint16(250), {}, 6),
        ("float.tif", LARGE_GRAY / np.float32(255), {}, 6),
        ("profiled.png", LARGE_GRAY, {"icc_profile": make_icc_profile([], gamma=1)}, 9),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_strip_decoding_bounds_peak_memory(
    name, values, save_options, bytes_per_pixel, monkeypatch
):
    save_image(name, values, **save_options)
    monkeypatch.setattr(parallel, "STRIP_PIXELS", LARGE_GRAY.size)
    expected = read_image(name, MAX_PIXELS).pixels[0]
    monkeypatch.setattr(parallel, "STRIP_PIXELS", 1 << 13)
    assert np.array_equal(read_image(name, MAX_PIXELS).pixels[0], expected)
    assert (
        measure_peak_bytes(lambda: read_image(name, MAX_PIXELS)) < bytes_per_pixel * LARGE_GRAY.size
    )
