"""Every writer, checked by decoding its file."""

import io
import os
import struct
import subprocess
import sys
import zlib
from itertools import accumulate
from pathlib import Path

import numpy as np
import png
import pytest
from PIL import Image

from quantize import QuantizeError, quantize
from quantize.core.model import view_channels
from quantize.formats.chunks import PNG_SIGNATURE, encode_png_chunk
from quantize.formats.read import read_image
from tests.files import make_gif, make_gif_image
from tests.images import (
    compute_squared_errors,
    make_photo,
    make_sprite,
    open_image,
    read_frames,
    save_image,
    to_rgba,
)

DURATIONS = [40, 100, 30, 250]


def get_reported_pixels(result):
    return np.array([entry["rgba"] for entry in result.report["palette"]], np.uint8)[result.indices]


def make_moving_frames(transparent):
    frames = [make_sprite() if transparent else to_rgba(make_photo()) for _ in DURATIONS]
    for step, frame in enumerate(frames):
        frame[..., :3] &= 0xC0
        frame[..., 3] = np.where(frame[..., 3] > 128, 255, 0)
        frame[2:9, 9 * step : 9 * step + 7] = (255, 0, 255, 255)
    return [to_rgba(frame) for frame in frames]


def save_animation(suffix, frames, **settings):
    later_frames = [Image.fromarray(frame) for frame in frames[1:]]
    disposal = {"disposal": 2} if suffix == "gif" else {}
    return save_image(
        f"moving.{suffix}",
        frames[0],
        save_all=True,
        append_images=later_frames,
        duration=DURATIONS,
        lossless=True,
        **disposal,
        **settings,
    )


@pytest.mark.parametrize("k", [1, 2, 3, 5, 17, 256, 700])
@pytest.mark.parametrize("format", ["png", "gif", "webp", "tiff", "bmp"])
@pytest.mark.parametrize("image", [make_photo(0, 37, 51), make_sprite()], ids=["opaque", "alpha"])
def test_file_decodes_to_the_reported_palette(image, format, k):
    if (image.shape[2] == 4 and (format == "bmp" or k == 1)) or (format == "gif" and k > 256):
        with pytest.raises(QuantizeError, match=r"background=|write png"):
            quantize(image, k, format=format)
        return
    result = quantize(image, k, format=format)
    assert np.array_equal(to_rgba(io.BytesIO(result.encode(format))), get_reported_pixels(result))


@pytest.mark.parametrize(("k", "depth"), [(2, 1), (3, 2), (4, 2), (5, 4), (16, 4), (17, 8)])
def test_png_has_minimum_bit_depth_and_the_reported_order(k, depth):
    result = quantize(make_photo(0, 9, 13), k)
    _, _, rows, info = png.Reader(bytes=result.encode()).read()
    assert info["bitdepth"] == depth
    assert np.array_equal(info["palette"], result.palette)
    assert np.array_equal(list(rows), result.indices)


@pytest.mark.parametrize("k", [2, 7, 256])
def test_gif_round_trips_after_lzw_dictionary_overflow(k):
    image = np.vstack(
        [
            make_photo(0, 300, 400),
            np.random.default_rng(0).integers(0, 256, (200, 400, 3), np.uint8),
            make_photo(1, 300, 400),
        ]
    )
    result = quantize(image, k)
    assert np.array_equal(to_rgba(io.BytesIO(result.encode("gif"))), get_reported_pixels(result))


def test_gif_round_trips_at_every_short_length():
    row = np.random.default_rng(0).integers(0, 4, 300, np.uint8) * 80
    for length in range(1, 300):
        assert np.array_equal(
            to_rgba(io.BytesIO(quantize(row[None, :length, None]).encode("gif")))[0, :, 0],
            row[:length],
        )


def test_bilevel_bmp_round_trips_and_tiff_color_map_is_full_range():
    image = np.uint8([[0, 0, 0, 0, 255]])
    assert np.array_equal(to_rgba(io.BytesIO(quantize(image).encode("bmp"))), to_rgba(image))
    assert max(Image.open(io.BytesIO(quantize(image).encode("tiff"))).tag_v2[320]) == 65535


def test_format_limit_errors_name_a_workaround(cli):
    assert "lossy" in cli("in.png -o out.jpg", code=2).stderr
    assert "lossy" in cli("in.png --format avif", code=2).stderr
    assert (
        "--resize"
        in cli(
            f"{save_image('wide.png', np.zeros((1, 17000), np.uint8))} -o out.webp", code=1
        ).stderr
    )
    assert (
        "write png, gif or webp"
        in cli(f"{save_animation('gif', make_moving_frames(False))} -o out.bmp", code=1).stderr
    )
    with pytest.raises(QuantizeError, match="alpha_threshold="):
        quantize(make_sprite()).save("out.gif")
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize("transparent", [False, True])
@pytest.mark.parametrize("target", ["gif", "png", "webp"])
@pytest.mark.parametrize("source", ["gif", "png", "webp"])
def test_animation_round_trips_between_all_formats(cli, source, target, transparent):
    frames = make_moving_frames(transparent)
    path = save_animation(source, frames, loop=2 if source == "gif" else 3)
    assert cli(f"{path} --k 100 -o out.{target} --json").report["frames"] == 4
    decoded = read_frames(f"out.{target}")
    assert [duration for _, duration in decoded] == DURATIONS
    assert np.array_equal([pixels for pixels, _ in decoded], frames)
    assert open_image(f"out.{target}").info["loop"] == (2 if target == "gif" else 3)


def test_gif_loop_count_of_once_or_forever_is_preserved(cli):
    cli(f"{save_animation('gif', make_moving_frames(False))} -o once.png")
    cli("once.png -o once.gif")
    assert open_image("once.png").info["loop"] == 1
    assert "loop" not in open_image("once.gif").info
    cli(f"{save_animation('gif', make_moving_frames(False), loop=0)} -o forever.gif")
    assert open_image("forever.gif").info["loop"] == 0


def test_gif_timing_does_not_drift(cli):
    frames = [Image.fromarray(make_photo(seed, 4, 4)) for seed in range(30)]
    frames[0].save("fast.png", save_all=True, append_images=frames[1:], duration=1000 / 30)
    cli("fast.png -o out.gif")
    assert list(accumulate(duration for _, duration in read_frames("out.gif")))[2::3] == list(
        range(100, 1001, 100)
    )


@pytest.mark.parametrize("suffix", ["gif", "png"])
def test_animation_stores_only_changed_regions(suffix):
    frames = [make_photo(0, 200, 200) for _ in DURATIONS]
    for step, frame in enumerate(frames):
        frame[:5, 5 * step : 5 * step + 5] = 0
    still_bytes = len(quantize(frames[0], 64).encode(suffix))
    assert len(quantize(save_animation("png", frames), 64).encode(suffix)) < 1.1 * still_bytes


def test_apng_frames_are_composited_over_and_disposed():
    def encode_frame(sequence, color, dispose_op, blend_op):
        control = encode_png_chunk(
            b"fcTL", struct.pack(">5I2H2B", sequence, 1, 1, 0, 0, 1, 10, dispose_op, blend_op)
        )
        data = zlib.compress(bytes([0, *color]))
        return control + (
            encode_png_chunk(b"fdAT", (sequence + 1).to_bytes(4) + data)
            if sequence
            else encode_png_chunk(b"IDAT", data)
        )

    start = (
        PNG_SIGNATURE
        + encode_png_chunk(b"IHDR", struct.pack(">2I5B", 1, 1, 8, 6, 0, 0, 0))
        + encode_png_chunk(b"acTL", struct.pack(">2I", 4, 0))
    )
    frames = (
        encode_frame(0, (255, 0, 0, 255), 0, 0)
        + encode_frame(1, (0, 0, 255, 128), 2, 1)
        + encode_frame(3, (0, 0, 0, 0), 1, 1)
        + encode_frame(5, (0, 9, 0, 50), 0, 1)
    )
    image = read_image(start + frames + encode_png_chunk(b"IEND"), 100)
    decoded = [view_channels(pixels)[0, 0].tolist() for pixels in image.pixels]
    assert decoded == [[255, 0, 0, 255], [127, 0, 128, 255], [255, 0, 0, 255], [0, 9, 0, 50]]


def test_multi_page_tiff_keeps_its_pages(cli):
    save_image(
        "pages.tif",
        make_photo(0),
        save_all=True,
        append_images=[Image.fromarray(make_photo(1, 10, 20)[..., 0])],
    )
    cli("pages.tif --k 4")
    assert [pixels.shape for pixels, _ in read_frames("pages-k4.tif")] == [(48, 64, 4), (10, 20, 4)]
    assert "2 pages" in cli("pages.tif -o out.png", code=1).stderr


@pytest.mark.parametrize("duration_ms", [1000 / 60, 11, 25])
def test_fast_animation_keeps_total_duration_as_gif(cli, duration_ms):
    frames = [Image.fromarray(make_photo(seed, 4, 4)) for seed in range(120)]
    frames[0].save("fast.png", save_all=True, append_images=frames[1:], duration=duration_ms)
    report = cli("fast.png -o out.gif --json").report
    delays = [duration for _, duration in read_frames("out.gif")]
    assert (sum(delays), len(delays)) == (round(120 * duration_ms), report["frames"])
    assert min(delays) >= 20
    assert bool(report["notes"]) == (duration_ms < 20)


@pytest.mark.parametrize("delay", [0, 1])
@pytest.mark.parametrize("format", ["gif", "webp", "png"])
def test_very_short_gif_delays_become_the_browser_duration(delay, format):
    patches = [make_gif_image([[index]], delay=delay) for index in (0, 0, 1, 1)]
    quantize(make_gif(1, 1, *patches)).save(f"out.{format}")
    assert sum(duration for _, duration in read_frames(f"out.{format}")) == 400


def test_gif_alpha_threshold_counts_as_distortion(cli):
    pixels = np.uint8([[(255, 0, 0, 255), (255, 0, 0, 200), (255, 0, 0, 100)]])
    report = cli(f"{save_image('soft.png', pixels)} -o out.gif --json").report
    assert report["distortion"]["sse"] == pytest.approx(
        compute_squared_errors(pixels, to_rgba("out.gif")).sum()
    )
    assert "--background" in report["notes"][0]
    assert not report["lossless"]
    save_image("glow.png", pixels // 3)
    assert "--background" in cli("glow.png -o out.gif", code=1).stderr
    assert cli("glow.png -o out.gif --alpha-threshold 50 --json").report["colors"] == 2


@pytest.mark.parametrize("options", ["", "--web", "--dither floyd-steinberg", "--dither bayer"])
def test_nine_patch_keeps_its_border(cli, options):
    pixels = np.pad(to_rgba(make_photo() // 3), [(1, 1), (1, 1), (0, 0)])
    pixels[0, 20:30] = pixels[10:20, 0] = (0, 0, 0, 255)
    cli(f"{save_image('button.9.png', pixels)} --k 6 -o out.9.png {options}")
    decoded = to_rgba("out.9.png")
    decoded[1:-1, 1:-1] = pixels[1:-1, 1:-1]
    assert np.array_equal(decoded, pixels)
    assert "border" in cli("button.9.png --use-palette red,gray -o out.9.png", code=1).stderr


@pytest.mark.parametrize("width", [7, 8, 33])
@pytest.mark.parametrize(("k", "bits"), [(1, 1), (2, 1), (3, 4), (16, 4), (17, 8), (257, 24)])
def test_bmp_has_minimum_bit_depth_and_exact_color_table(k, bits, width):
    result = quantize(make_photo(width=width), k)
    data, entry_count = result.encode("bmp"), k * (bits < 24)
    size, pixel_offset, depth, used = struct.unpack_from("<2xI4xI14xH16xI", data)
    assert (size, pixel_offset, depth, used) == (len(data), 54 + 4 * entry_count, bits, entry_count)
    assert size - pixel_offset == 48 * 4 * -(-width * bits // 32)
    assert np.array_equal(to_rgba(io.BytesIO(data)), to_rgba(result.image))


@pytest.mark.parametrize(
    "palette", ["#000", "#000,#fff", "#fff,#000", "#000,#010101", "#000,#010101,#020202"]
)
def test_bmp_with_gray_color_table_round_trips(palette):
    result = quantize(make_photo() // 64 * 60 + make_photo() % 3, use_palette=palette)
    assert np.array_equal(to_rgba(io.BytesIO(result.encode("bmp"))), to_rgba(result.image))


@pytest.mark.skipif("NUMBA_BOUNDSCHECK" in os.environ, reason="the process would compile kernels")
def test_plain_png_imports_no_other_writer_nor_layout_search_nor_pillow():
    script = """import sys
from quantize.cli.app import run
assert not run("in.png --k 4 -o out.png --quiet".split())
print(*sys.modules)"""
    process = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    modules = set(process.stdout.decode().split())
    writers = {f"quantize.formats.write.{name}" for name in "bmp gif tiff webp png_search".split()}
    assert "quantize.formats.write.png" in modules
    assert not modules & {*writers, "PIL"}
