"""Color tags."""

import base64
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL.PngImagePlugin import PngInfo

from quantize import QuantizeError, quantize
from tests.files import make_png
from tests.images import make_photo, save_image

WHITE, RED, GREEN, BLUE = (31270, 32900), (64000, 33000), (30000, 60000), (15000, 6000)


def save_tagged_png(*chromaticities):
    chunks = PngInfo()
    chunks.add(*create_chrm(*chromaticities))
    chunks.add(*create_gama(45455))
    save_image("tagged.png", make_photo(), pnginfo=chunks)
    return "tagged.png"


@pytest.mark.parametrize(
    "chromaticities",
    [
        [WHITE] * 4,
        [WHITE, (10000, 10000), (20000, 20000), (30000, 30000)],
        [RED, RED, GREEN, BLUE],
        [WHITE, RED, GREEN, (15000, 0)],
    ],
)
def test_degenerate_primaries_are_ignored(chromaticities):
    result = quantize(save_tagged_png(*chromaticities), 4, space="oklab")
    assert result.encode() == quantize(make_photo(), 4, space="oklab").encode()


def test_non_srgb_primaries_are_preserved():
    assert b"cHRM" in quantize(save_tagged_png(WHITE, (68000, 32000), GREEN, BLUE), 4).encode()


def create_gama(gamma):
    return b"gAMA", gamma.to_bytes(4)


def create_chrm(*chromaticities):
    return b"cHRM", b"".join(struct.pack(">2I", *xy) for xy in chromaticities)


SRGB_CHRM = create_chrm(WHITE, RED, GREEN, BLUE)
WIDE_CHRM = create_chrm(WHITE, (68000, 32000), (26500, 69000), BLUE)
PIXELS = np.uint8([[(10, 10, 10), (40, 40, 40), (128, 128, 128), (200, 100, 50)]])
# Each set of chunks, and the level at which Chromium displays the first of `PIXELS`.
TONE_CASES = [
    ([create_gama(45455), SRGB_CHRM], 3),
    ([create_gama(45455), WIDE_CHRM], 3),
    ([(b"sRGB", b"\0"), create_gama(45455), SRGB_CHRM], 10),
    ([create_gama(45455)], 10),
    ([create_gama(47000)], 10),
    ([create_gama(48000)], 4),
    ([WIDE_CHRM], 10),
    ([(b"cICP", bytes([1, 1, 0, 1]))], 1),
    ([(b"cICP", bytes([9, 14, 0, 1]))], 1),
    ([(b"cICP", bytes([1, 1, 0, 0]))], 10),
]
RENDER_SCRIPT = """async url => {
    const image = new Image();
    image.src = url;
    await image.decode();
    const context = new OffscreenCanvas(image.width, 1).getContext("2d");
    context.drawImage(image, 0, 0);
    return [...context.getImageData(0, 0, image.width, 1).data];
}"""


@pytest.mark.parametrize(("chunks", "expected_level"), TONE_CASES)
def test_untagged_output_has_displayed_level(chunks, expected_level):
    result = quantize(make_png("p.png", PIXELS, chunks), format="bmp")
    assert result.palette.max(axis=1).min() == expected_level


@pytest.mark.parametrize("transfer", [1, 2, 6, 13])
def test_avif_video_transfer_is_written_as_srgb(transfer):
    data = Path(save_image("p.avif", PIXELS)).read_bytes()
    offset = data.index(b"colrnclx") + 8
    data = data[:offset] + struct.pack(">2H", 12, transfer) + data[offset + 4 :]
    assert b"cICP" + bytes([12, 13, 0, 1]) in quantize(data).encode()


def test_unsupported_code_points_are_named():
    with pytest.raises(QuantizeError, match="primaries 23, transfer 13"):
        quantize(make_png("p.png", PIXELS, [(b"cICP", bytes([23, 13, 0, 1]))]))


@pytest.fixture(scope="module")
def render_first_row():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or set CHROMIUM to its path"
    arguments = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path, args=arguments).new_page()
        yield lambda data: np.array(
            page.evaluate(RENDER_SCRIPT, f"data:image/png;base64,{base64.b64encode(data).decode()}")
        )


@pytest.mark.browser
@pytest.mark.parametrize("chunks", [chunks for chunks, _ in TONE_CASES])
def test_output_has_tones_of_input_in_chromium(render_first_row, chunks):
    path = make_png("p.png", PIXELS, chunks)
    expected = render_first_row(Path(path).read_bytes())
    for format in ("png", "gif", "webp", "bmp"):
        actual = render_first_row(quantize(path, format=format).encode())
        assert np.abs(actual - expected).max() <= 1, format
