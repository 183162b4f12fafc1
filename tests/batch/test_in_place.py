"""`--in-place`: skipped files, preserved metadata and samples, `--strip` and `--check`."""

import base64
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import png
import pytest
import tifffile
from PIL import Image, ImageSequence

from quantize import quantize
from quantize.formats.chunks import encode_riff_chunk
from tests.files import (
    GPS_XMP,
    XMP,
    list_png_chunks,
    make_exif,
    make_png,
    make_raw_profile,
    read_chunks,
    read_pixels,
)
from tests.images import (
    ROOT,
    SWAPPED_PRIMARIES_ICC,
    get_colors,
    make_photo,
    make_sprite,
    open_image,
    read_tree,
    save_image,
    to_rgba,
)

SECOND_FRAME_OPTIONS = {"save_all": True, "append_images": [Image.fromarray(make_photo(1))]}


def edit_file(path, transform):
    """Replace the bytes of `path` with `transform(bytes)`, and return `path`."""
    Path(path).write_bytes(transform(Path(path).read_bytes()))
    return path


def save_tiff(pixels=None, **save_options):
    tifffile.imwrite("p.tif", make_photo() if pixels is None else pixels, **save_options)
    return "p.tif"


def save_tiff_with_thumbnail():
    tifffile.imwrite(save_tiff(), make_photo(0, 6, 8), subfiletype=1, append=True)
    return "p.tif"


def append_riff_chunk(path, kind):
    return edit_file(
        path, lambda data: encode_riff_chunk(b"RIFF", data[8:] + encode_riff_chunk(kind, b"data"))
    )


def save_read_only_png():
    os.chmod(save_image("p.png", make_photo()), 0o444)
    return "p.png"


def save_cmyk_tiff():
    Image.fromarray(make_photo()).convert("CMYK").save("p.tif")
    return "p.tif"


@pytest.mark.parametrize(
    ("create_file", "reason"),
    [
        (lambda: save_image("a.png.bak", make_photo(), format="PNG"), "name does not say"),
        (lambda: save_image("p.png", make_photo(), format="GIF"), "name does not say"),
        (lambda: save_image("p.jpg", make_photo()), "lossy"),
        (lambda: save_image("p.webp", make_photo(), **SECOND_FRAME_OPTIONS), "lossy"),
        (lambda: save_image("p.tga", make_photo()), "cannot be written"),
        (lambda: save_image("p.9.png", make_photo()), "nine-patch"),
        (save_read_only_png, "read-only"),
        (lambda: save_image("p.png", make_photo()[..., 0] * np.uint16(250)), "deeper than 8"),
        (
            lambda: save_image("p.png", make_photo(), default_image=True, **SECOND_FRAME_OPTIONS),
            "default image",
        ),
        (lambda: make_png("p.png", make_photo(), [(b"mkTS", b"x")]), "layers"),
        (lambda: make_png("p.png", make_photo(), [(b"cpIp", b"x")]), "layers"),
        (lambda: make_png("p.png", make_photo(), [(b"caBX", b"x")]), "signed"),
        (lambda: make_png("p.png", make_photo(), [(b"npTc", b"x")]), "nine-patch"),
        (lambda: make_png("p.png", make_photo(), trailing_chunks=[(b"myOW", b"x")]), "myOW"),
        (
            lambda: edit_file(save_image("p.png", make_photo()), lambda data: data + b"PK"),
            "after the end",
        ),
        (
            lambda: edit_file(save_image("p.gif", make_photo()), lambda data: data + b"PK"),
            "after the end",
        ),
        (
            lambda: edit_file(
                save_image("p.gif", make_photo(), **SECOND_FRAME_OPTIONS), lambda data: data[:-1]
            ),
            "end mark",
        ),
        (
            lambda: append_riff_chunk(save_image("p.webp", make_photo(), lossless=True), b"C2PA"),
            "signed",
        ),
        (lambda: save_tiff(extratags=[(33550, "d", 3, (1, 1, 0))]), "GeoTIFF"),
        (lambda: save_tiff(extratags=[(37724, 7, 4, b"8BIM")]), "layers"),
        (lambda: save_tiff(extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "camera RAW"),
        (lambda: save_tiff(extratags=[(65000, "s", 0, "mine")]), "tag 65000"),
        (lambda: save_tiff(make_photo()[..., 0] / np.float32(255)), "deeper than 8"),
        (lambda: save_tiff(make_photo() / np.float32(255), photometric="rgb"), "cannot be decoded"),
        (lambda: save_tiff(make_sprite(), photometric="rgb", extrasamples=[0]), "channels besides"),
        (save_tiff_with_thumbnail, "thumbnail"),
        (save_cmyk_tiff, "CMYK"),
    ],
)
def test_file_is_skipped_with_reason_if_rewrite_would_lose_data(cli, create_file, reason):
    os.remove("in.png")
    path, before = create_file(), read_tree(".")
    for input_path in (path, "."):
        report = cli(f"{input_path} --in-place --k 4 --json").report
        assert report["status"] == "skipped"
        assert reason in report["reason"]
        assert read_tree(".") == before


def test_symlink_target_with_wrong_suffix_is_not_replaced(cli):
    target = Path(save_image("target.gif", make_photo(), format="png"))
    original_data = target.read_bytes()
    Path("link.png").symlink_to(target)
    report = cli("link.png --k 4 --in-place --json").report
    assert report["status"] == "skipped"
    assert "holds a PNG" in report["reason"]
    assert target.read_bytes() == original_data


def test_hidden_directory_is_traversed_only_if_explicit(cli):
    before = Path(save_image(".git/lfs/a.png", make_photo())).read_bytes()
    assert [report["input"] for report in cli(". --in-place --k 4 --json").reports] == ["./in.png"]
    assert Path(".git/lfs/a.png").read_bytes() == before
    assert cli(".git --in-place --k 4 --json").report["status"] == "ok"


CHUNKS_BEFORE_IDAT = [
    (b"gAMA", (45455).to_bytes(4)),
    (b"sRGB", b"\0"),
    (b"pHYs", struct.pack(">2IB", 1, 2, 0)),
    (b"tEXt", b"mxfile\0class Place { GPSLatitude: float }"),
    (b"tEXt", b"mxfile\0again"),
    (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP % b""),
    (b"eXIf", make_exif()),
]
CHUNKS_AFTER_IDAT = [(b"zTXt", b"Copyright\0\0" + zlib.compress(b"Zo\xeb")), (b"myOw", b"mine")]


def test_png_chunks_keep_bytes_and_position_relative_to_idat(cli):
    stale_chunks = [(b"tIME", bytes(7)), (b"sBIT", b"\5\6\5"), (b"iDOT", bytes(28))]
    make_png(
        "p.png",
        make_photo(),
        [*CHUNKS_BEFORE_IDAT, *stale_chunks, (b"bKGD", b"\0\xff" * 3)],
        CHUNKS_AFTER_IDAT,
    )
    cli("p.png -o new.png")
    assert set(read_chunks("new.png")) == {b"IHDR", b"PLTE", b"IDAT", b"IEND"}
    cli("p.png --in-place --k 8 --pin white")
    chunks = [
        chunk for chunk in list_png_chunks("p.png") if chunk[0] not in (b"IHDR", b"PLTE", b"bKGD")
    ]
    assert (chunks[: len(CHUNKS_BEFORE_IDAT)], chunks[len(CHUNKS_BEFORE_IDAT) + 1 : -1]) == (
        CHUNKS_BEFORE_IDAT,
        CHUNKS_AFTER_IDAT,
    )
    (index,) = read_chunks("p.png")[b"bKGD"]
    assert read_chunks("p.png")[b"PLTE"][3 * index : 3 * index + 3] == b"\xff" * 3


LATITUDE_BYTES = struct.pack(">6I", 48, 1, 51, 1, 36, 1)
ELEMENT_XMP = (
    b'<a xmlns:e="e"><e:GPSLatitude>48,51.6N</e:GPSLatitude><dc:rights>Ada</dc:rights></a>'
)


def decode_chunk_payload(kind, data):
    if kind != b"zTXt":
        return data
    return bytes.fromhex(b"".join(zlib.decompress(data.split(b"\0", 2)[2]).split()[2:]).decode())


@pytest.mark.parametrize(
    ("gps_chunk", "expected_text"),
    [
        ((b"eXIf", make_exif(has_gps=True)), b"Ada"),
        ((b"iTXt", b"XML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(GPS_XMP)), b"Zo\xc3\xab"),
        ((b"tXMP", GPS_XMP), b"Zo\xc3\xab"),
        ((b"tXMP", ELEMENT_XMP), b"<dc:rights>Ada</dc:rights>"),
        (make_raw_profile(b"exif", b"Exif\0\0" + make_exif(has_gps=True)), b"Ada"),
        (make_raw_profile(b"xmp", GPS_XMP), b"Zo\xc3\xab"),
        (make_raw_profile(b"8bim", b"8BIM\4\x22\0\0\0\0\0\x80" + make_exif(has_gps=True)), b"Ada"),
    ],
)
@pytest.mark.parametrize(
    ("pixels", "options"), [(make_photo(), "--k 8"), (make_photo() & 0x80, "--web")]
)
def test_only_gps_is_removed_from_png_chunk(cli, gps_chunk, expected_text, pixels, options):
    assert LATITUDE_BYTES in make_exif(has_gps=True)
    gps_text = (b"tEXt", b"exif:GPSLatitude\x0048/1, 51/1, 36/1")
    make_png(
        "p.png", pixels, trailing_chunks=[gps_text, gps_chunk, *CHUNKS_AFTER_IDAT], compress_level=0
    )
    assert "GPS" in cli(f"p.png --in-place {options}").stderr
    previous, redacted, *others, _ = list_png_chunks("p.png")[-len(CHUNKS_AFTER_IDAT) - 3 :]
    assert (previous[0], redacted[0], others) == (b"IDAT", gps_chunk[0], CHUNKS_AFTER_IDAT)
    payload = decode_chunk_payload(*redacted)
    assert expected_text in payload
    assert not any(secret in payload for secret in (LATITUDE_BYTES, b"48,51", b"GPS"))


def test_inseparable_gps_skips_file_unless_stripped(cli):
    xmp = XMP % b'GImage:Data="%s"' % base64.b64encode(make_exif(has_gps=True))
    make_png("p.png", make_photo(), [(b"tXMP", xmp)])
    assert "cannot be separated" in cli("p.png --in-place --k 8 --json").report["reason"]
    cli("p.png --in-place --k 8 --strip")
    assert b"tXMP" not in read_chunks("p.png")


def save_with_metadata(suffix, pixels, exif_block, xmp):
    """Save `pixels` with EXIF or a comment, and XMP, in the format `suffix`. Return the path."""
    if suffix == "png":
        return make_png("p.png", pixels, [(b"eXIf", exif_block), (b"tXMP", xmp)], dpi=(300, 150))
    if suffix == "gif":
        block = b"!\xff\x0bXMP DataXMP" + xmp + bytes([1, *range(255, -1, -1), 0])
        return edit_file(
            save_image("p.gif", pixels, comment="Ada"), lambda data: data[:-1] + block + b";"
        )
    tags = Image.Exif()
    tags.load(exif_block)
    if suffix == "tif":
        tags[700] = xmp
    return save_image(f"p.{suffix}", pixels, exif=tags, xmp=xmp, lossless=True, dpi=(300, 150))


@pytest.mark.parametrize("suffix", ["png", "gif", "webp", "tif"])
@pytest.mark.parametrize(
    "pixels",
    [make_photo(), to_rgba(make_sprite()) // 255 * 255 | make_sprite() & [255, 255, 255, 0]],
)
def test_metadata_is_kept_and_gps_is_removed_in_every_format(cli, suffix, pixels):
    path = save_with_metadata(suffix, np.uint8(pixels), make_exif(), XMP % b"")
    assert cli(f"{path} --in-place --k 4 --json").report["status"] == "ok"
    assert XMP % b"" in Path(path).read_bytes()
    assert b"Ada" in Path(path).read_bytes()
    assert len(get_colors(to_rgba(path))) == 4

    path = save_with_metadata(suffix, np.uint8(pixels), make_exif(has_gps=True), GPS_XMP)
    assert "GPS" in cli(f"{path} --in-place --k 4").stderr
    assert b"GPS" not in Path(path).read_bytes()
    assert 0x8825 not in open_image(path).getexif()
    assert b"Zo\xc3\xab" in Path(path).read_bytes()
    assert suffix == "gif" or open_image(path).getexif()[0x8298] == "Ada"


def read_stored_samples(path):
    """Return each frame's mode, array, palette and transparency, with no orientation applied."""
    if path.endswith(".tif"):
        with tifffile.TiffFile(path) as file:
            return [
                (page.photometric, page.asarray().tolist(), np.array(page.colormap).tolist())
                for page in file.pages
            ]
    with Image.open(path) as image:
        return [
            (
                frame.mode,
                np.array(frame).tolist(),
                frame.getpalette(),
                frame.info.get("transparency"),
            )
            for frame in ImageSequence.Iterator(image)
        ]


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
@pytest.mark.parametrize("orientation", [3, 6, 7])
@pytest.mark.parametrize("options", ["--k 4", "--k 4 --strip", "--k 16 --strip"])
def test_orientation_tag_and_stored_order_are_kept(cli, suffix, orientation, options):
    path = save_with_metadata(suffix, make_photo() & 0x80, make_exif(orientation), XMP % b"")
    expected = quantize(path, int(options.split()[1]))
    cli(f"{path} --in-place {options}")
    assert np.shape(read_stored_samples(path)[0][1])[:2] == (48, 64)
    assert np.array_equal(read_pixels(path), to_rgba(expected.image))
    assert (b"Ada" in Path(path).read_bytes()) == ("--strip" not in options)
    assert cli(f"{path} --in-place {options} --json").report["status"] == "skipped"


def test_resize_bounds_refer_to_displayed_orientation(cli):
    cli(
        f"{save_with_metadata('png', make_photo(), make_exif(6), b'')} --in-place --k 4 --resize 24x"
    )
    assert read_pixels("p.png").shape == (32, 24, 4)


LABELS = np.random.default_rng(0).integers(0, 4, (6, 8), np.uint8).repeat(5, 0).repeat(5, 1)
LABEL_COLORS = np.uint8([(255, 255, 255, 0), (9, 0, 99, 255), (9, 0, 99, 255), (0, 0, 0, 255)])
IMAGEMAGICK_CHUNKS = [
    (b"gAMA", (45455).to_bytes(4)),
    (b"cHRM", struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)),
]


def save_indexed(path, **save_options):
    image = Image.fromarray(LABELS)
    image.putpalette(LABEL_COLORS[:, :3].tobytes())
    image.save(
        path, optimize=False, compress_level=0, dpi=(300, 300), comment="Ada", **save_options
    )
    return path


def save_with_pypng(samples, **save_options):
    with open("p.png", "wb") as file:
        png.Writer(40, 30, compression=0, **save_options).write(
            file, samples.reshape(30, -1).tolist()
        )
    return "p.png"


def save_apng():
    frames = [
        Image.fromarray(labels)
        for labels in (LABELS[::-1], LABELS[::-1] | np.eye(30, 40, dtype=np.uint8))
    ]
    return save_image("p.png", LABELS, save_all=True, append_images=frames, compress_level=0)


@pytest.mark.parametrize(
    "create_file",
    [
        lambda: save_image("p.png", LABELS, compress_level=0),
        lambda: make_png("p.png", LABELS, IMAGEMAGICK_CHUNKS, compress_level=0),
        lambda: save_image("p.png", LABEL_COLORS[LABELS], compress_level=0),
        lambda: save_with_pypng(LABELS, greyscale=True, bitdepth=4),
        lambda: save_with_pypng(LABELS, greyscale=True, bitdepth=2, interlace=True),
        lambda: save_with_pypng(LABEL_COLORS[LABELS, :3], greyscale=False, bitdepth=16),
        save_apng,
        lambda: save_indexed("p.png", transparency=0),
        lambda: save_indexed("p.gif"),
        lambda: save_indexed("p.bmp"),
        lambda: save_indexed("p.tif"),
        lambda: save_tiff(
            np.stack([LABELS, LABELS[::-1]]), byteorder=">", bigtiff=True, description="Ada"
        ),
        lambda: save_tiff(LABELS, tile=(16, 16), photometric="miniswhite", description="Ada"),
        lambda: save_image(
            "p.webp", LABEL_COLORS[LABELS], lossless=True, exact=True, exif=make_exif()
        ),
    ],
)
@pytest.mark.parametrize("options", ["--web", "--web --strip", "--k 8 --strip", "--max-bytes 9k"])
def test_lossless_rewrite_keeps_stored_samples(cli, create_file, options):
    path = create_file()
    expected, original = read_stored_samples(path), Path(path).read_bytes()
    cli(f"{path} --in-place {options}")
    rewritten = Path(path).read_bytes()
    assert read_stored_samples(path) == expected
    if path.endswith(".png") and "--k" not in options:
        assert rewritten[:33] == original[:33]
        assert len(rewritten) < len(original)
    if "--strip" in options:
        assert b"Ada" not in rewritten
        assert max(open_image(path).info.get("dpi", (0, 0))) <= 1
    assert cli(f"{path} --in-place {options} --json").report["status"] == "skipped"


def test_rewrite_that_reorders_palette_is_not_reported_as_lossless(cli):
    save_image("gray.png", LABELS)
    reports = cli(
        f"{save_indexed('p.png')} gray.png --in-place --k 8 --shared-palette --json"
    ).reports
    (report,) = (report for report in reports if report["input"] == "p.png")
    assert (report["status"], report["lossless"]) == ("ok", False)


@pytest.mark.parametrize("suffix", ["gif", "bmp", "tif", "webp"])
@pytest.mark.parametrize("options", ["", "--dither floyd-steinberg", "--web"])
def test_shared_palette_with_soft_alpha_is_idempotent(cli, suffix, options):
    save_image("set/soft.png", make_sprite())
    save_image(f"set/opaque.{suffix}", make_photo(), lossless=True)
    original = read_tree("set")
    cli(f"set --in-place --k 16 --shared-palette {options}")
    expected = read_tree("set")
    assert expected != original
    reports = cli(f"set --in-place --k 16 --shared-palette {options} --json").reports
    assert [report["status"] for report in reports] == ["skipped", "skipped"]
    assert read_tree("set") == expected


@pytest.mark.parametrize(("flag", "value"), [("--quality", "70"), ("--max-bytes", "2k")])
def test_shared_palette_with_rate_distortion_target_exits_2_and_writes_nothing(cli, flag, value):
    for seed in (1, 2):
        save_image(f"set/{seed}.png", make_photo(seed))
    before = read_tree(".")
    result = cli(f"set --in-place --shared-palette {flag} {value}", code=2)
    assert flag in result.stderr
    assert read_tree(".") == before


def test_big_endian_tiff_keeps_tags_on_every_page(cli):
    with tifffile.TiffWriter("p.tif", byteorder=">") as file:
        for page in range(2):
            tags = [(297, "H", 2, (page, 2)), (33432, "s", 0, "Zo\xc3\xab".encode("latin-1"))]
            file.write(make_photo(page), extratags=tags, resolution=(300.5, 150), metadata=None)
    cli("p.tif --in-place --k 4")
    with tifffile.TiffFile("p.tif") as file:
        tag_values = [[page.tags[tag].value for tag in (297, 33432, 282)] for page in file.pages]
        assert file.pages[1].photometric == tifffile.PHOTOMETRIC.PALETTE
    assert tag_values == [[(page, 2), "Zo\xeb", (601, 2)] for page in range(2)]


@pytest.mark.parametrize("suffix", ["png", "gif", "webp", "tif"])
def test_strip_applies_to_file_within_k_and_is_idempotent(cli, suffix):
    pixels = make_photo() & 0x80
    path = save_with_metadata(suffix, pixels, make_exif(), XMP % b"")
    assert cli(f"{path} --in-place --k 16 --json").report["status"] == "skipped"
    cli(f"{path} --in-place --k 16 --strip")
    assert b"Ada" not in Path(path).read_bytes()
    assert b"xmpmeta" not in Path(path).read_bytes()
    assert open_image(path).info.get("dpi", (1, 1)) == (1, 1)
    assert np.array_equal(to_rgba(path), to_rgba(pixels))
    assert cli(f"{path} --in-place --k 16 --strip --json").report["status"] == "skipped"


@pytest.mark.parametrize("output_options", ["--in-place --k 4", "-o out.png"])
def test_strip_converts_to_srgb(cli, output_options):
    save_image("wide.png", np.uint8([[(255, 0, 0)]]), icc_profile=SWAPPED_PRIMARIES_ICC)
    output = cli(f"wide.png --strip {output_options} --json").report["output"]
    assert b"iCCP" not in read_chunks(output)
    assert read_pixels(output).tolist() == [[[0, 0, 255, 255]]]


def test_shared_palette_and_resize_apply_to_files_within_k(cli):
    for seed in (1, 2):
        save_image(
            f"set/{seed}.png", np.random.default_rng(seed).choice(make_photo(seed)[0, :8], (40, 40))
        )
    cli("set --in-place --shared-palette --k 8")
    assert open_image("set/1.png").getpalette() == open_image("set/2.png").getpalette()
    cli("set --in-place --k 64 --resize 39x39")
    assert open_image("set/1.png").size == (39, 39)


@pytest.mark.parametrize("output_options", ["--in-place", "-o out/deep --report r.csv"])
def test_check_lists_pending_outputs_and_writes_nothing(cli, output_options):
    save_image("set/a.png", make_photo())
    before = sorted(Path().rglob("*")), read_tree(".")
    result = cli(f"set --k 4 {output_options} --check", code=1)
    assert "would write set/a.png" in result.stdout
    assert ("would write r.csv" in result.stdout) == ("r.csv" in output_options)
    assert (sorted(Path().rglob("*")), read_tree(".")) == before


def test_check_exits_0_when_outputs_are_up_to_date(cli):
    cli("in.png -o out/")
    assert "would" not in cli("in.png -o out/ --update --check").stdout
    cli("in.png --in-place --k 4")
    assert "would" not in cli("in.png --in-place --k 4 --check").stdout


def test_pre_commit_hook_is_idempotent(cli):
    lines = (ROOT / ".pre-commit-hooks.yaml").read_text().splitlines()
    hook = dict(line.strip("- ").split(": ", 1) for line in lines)
    command_line = (
        f"{hook['entry'].removeprefix('quantize')} {hook['args'].strip('[]')} in.png --json"
    )
    assert [cli(command_line).report["status"] for _ in range(2)] == ["ok", "skipped"]
