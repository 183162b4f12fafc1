"""Under `--web`, a result is never both larger and worse than the lossless image or the input."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from quantize import UsageError, quantize
from tests.files import make_exif
from tests.images import make_icc_profile, make_photo, open_image, read_tree, save_image, to_rgba

SECRET = b"private-marker"
P3_PRIMARIES = ((0.515, 0.241, -0.001), (0.292, 0.692, 0.042), (0.157, 0.067, 0.784))


def make_gradient(side=256):
    """Return an image with `side`² colors, which PNG's filters compress almost entirely."""
    y, x = np.mgrid[:side, :side]
    return np.uint8(np.dstack([x, y, x // 256 + 2 * (y // 256)]))


def make_swatches():
    """Return 1,024 flat squares of unrelated colors, which 256 entries cannot represent."""
    colors = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    return colors.repeat(6, axis=0).repeat(6, axis=1)


def save_jpeg(path, **options):
    return save_image(path, make_photo(0, 96, 128), quality=40, **options)


@pytest.mark.parametrize("format", ["png", "webp"])
@pytest.mark.parametrize("image", [make_gradient(300), make_gradient(40), make_swatches()])
def test_the_lossless_image_wins_if_it_is_no_larger(image, format):
    result = quantize(image, web=True, format=format)
    assert np.array_equal(to_rgba(io.BytesIO(result.encode()))[..., :3], image)
    assert np.array_equal(np.asarray(result), image)
    assert np.array_equal(np.asarray(result.image), image)
    report, color_count = result.report, len(np.unique(image.reshape(-1, 3), axis=0))
    assert (report["colors"], report["ssimulacra2"], report["notes"]) == (color_count, 100, [])
    assert len(report["palette"]) == (color_count if color_count <= 4096 else 0)


def test_a_truecolor_result_has_reports_but_no_palette(cli):
    save_image("a.png", make_gradient())
    assert "65,536 colors" in cli("a.png --web -o o.png --report r.html --report r.csv").stdout
    assert "has no palette" in Path("r.html").read_text()
    result = quantize("a.png", web=True)
    assert "65,536 colors" in result._repr_html_()
    with pytest.raises(UsageError, match="pass k=256"):
        result.save_palette("a.gpl")


@pytest.mark.parametrize(
    "options", ["--quality 60 --k 256", "--web --pin red", "--web --save-palette p.hex"]
)
def test_requested_colors_exclude_the_lossless_image(cli, options):
    save_image("a.png", make_gradient())
    report = cli(f"a.png -o o.png --json {options}").report
    assert report["colors"] <= 256
    assert "the original is smaller, but does not have the requested colors" in report["notes"]


@pytest.mark.parametrize("format", ["png", "tiff"])
def test_in_place_a_score_under_80_changes_no_pixel(cli, format):
    noise = np.random.default_rng(0).integers(0, 256, (192, 192, 3), np.uint8)
    image = make_swatches() // 16 * 15 + noise // 64
    path = save_image(f"a.{format}", image)
    assert quantize(image, quality=85, k=256).report["ssimulacra2"] < 80
    cli(f"{path} --web --in-place")
    assert np.array_equal(to_rgba(path)[..., :3], image)
    cli(f"{path} --web --in-place --check")


@pytest.mark.parametrize("options", ["--web", "--quality 80", "--max-bytes 1M", "--web --strip"])
@pytest.mark.parametrize("is_progressive", [False, True])
def test_a_smaller_jpeg_is_copied_without_its_metadata(cli, options, is_progressive):
    exif = b"Exif\0\0" + make_exif(orientation=6, has_gps=True)
    path = save_jpeg(
        "photos/a.jpg", exif=exif, comment=SECRET, xmp=SECRET, progressive=is_progressive
    )
    Path(path).write_bytes(Path(path).read_bytes() + SECRET)
    report = cli(f"photos -o site --json {options}").report
    assert report["output"] == os.path.join("site", "a.jpg")
    (contents,) = read_tree("site").values()
    assert SECRET not in contents
    assert dict(open_image("site/a.jpg").getexif()) == {0x112: 6}
    assert np.array_equal(np.asarray(open_image("site/a.jpg")), np.asarray(open_image(path)))


@pytest.mark.parametrize("suffix", ["webp", "avif"])
def test_other_browser_formats_are_copied_if_no_metadata_remains(cli, suffix):
    save_image(f"photos/bare.{suffix}", make_photo(0, 96, 128), quality=40)
    save_image(f"photos/tagged.{suffix}", make_photo(0, 96, 128), quality=40, xmp=SECRET)
    result = cli("photos -o site --web")
    files = read_tree("site")
    assert {*files} == {f"bare.{suffix}", "tagged.png" if suffix == "avif" else "tagged.webp"}
    assert ("metadata cannot be removed" in result.stderr) == (suffix == "avif")
    assert not any(SECRET in contents for contents in files.values())


def test_a_copy_keeps_its_color_profile(cli):
    profile = make_icc_profile(P3_PRIMARIES)
    save_jpeg("a.jpg", icc_profile=profile)
    cli("a.jpg --web")
    assert open_image("a-k256.jpg").info["icc_profile"] == profile
    assert "is named like a result" in cli("a.jpg a-k256.jpg --web --force").stdout


@pytest.mark.parametrize(
    ("options", "output"),
    [("-o o.png", "o.png"), ("-o site/ --format webp", "site/a.webp"), ("-o .", "a.png")],
)
def test_a_named_format_gets_the_result_and_a_note(cli, options, output):
    original = Path(save_jpeg("a.jpg")).read_bytes()
    assert "the original is smaller" in cli(f"a.jpg --web {options}").stderr
    assert open_image(output).format == output.rpartition(".")[2].upper()
    assert Path("a.jpg").read_bytes() == original


def test_an_edited_image_is_never_replaced_by_its_input(cli):
    save_jpeg("photos/a.jpg")
    cli("photos -o site --web --resize 120x")
    assert open_image("site/a.png").width == 120


@pytest.mark.parametrize("flag", ["--update", "--force"])
def test_a_rerun_replaces_its_own_output_under_either_suffix(cli, flag):
    save_jpeg("photos/a.jpg")
    cli("photos -o photos/site --web")
    save_image("photos/a.jpg", make_photo(0, 96, 128), quality=100, subsampling=0)
    cli(f"photos -o photos/site --web {flag}")
    assert {*read_tree("photos/site")} == {"a.png"}
    save_jpeg("photos/a.jpg")
    cli(f"photos -o photos/site --web {flag}")
    assert {*read_tree("photos/site")} == {"a.jpg"}


def test_equal_pixels_do_not_grow(cli):
    Image.fromarray(make_gradient()[..., :2].sum(axis=2, dtype=np.uint8)).save(
        "a.png", optimize=True
    )
    report = cli("a.png --web --k 256 -o o.png --json").report
    assert report["lossless"]
    assert report["bytes"]["output"] <= report["bytes"]["input"]
