"""Rate-distortion optimized GIF and other animations, decoded with Pillow."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from quantize import QuantizeError, quantize
from quantize.color.spaces import SRGB, WorkingSpace
from quantize.core.model import DecodedImage, Frame, QuantizedImage, pack_channels, view_channels
from quantize.core.settings import EncoderSettings
from quantize.formats.write import gif
from quantize.measure.ssimulacra2 import compute_ssimulacra2
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings
from quantize.palette.builder import PaletteBuilder
from quantize.prepare.loader import load_image
from quantize.rate_distortion import frame_reference, lzw, scenes
from quantize.rate_distortion.backends import TrialContext
from quantize.rate_distortion.proxy import RUN_LENGTH, build_proxy
from quantize.rate_distortion.search import SizeLimitError
from quantize.rate_distortion.task import RateDistortionTask
from tests.gif_decoding import decode_gif
from tests.images import SAMPLES, make_photo, read_frames, to_rgba

FRAME_MS = 80


@pytest.fixture(scope="module")
def coffee():
    return to_rgba(SAMPLES / "coffee.png")[100:220, 150:330].copy()


def encode_apng(frames):
    first, *others = map(Image.fromarray, frames)
    file = io.BytesIO()
    first.save(file, "PNG", save_all=True, append_images=others, duration=FRAME_MS, loop=0)
    return file.getvalue()


def decode_frames(contents):
    """Return the RGBA pixels displayed in each interval of `FRAME_MS`."""
    frames = read_frames(io.BytesIO(contents))
    return [
        pixels for pixels, milliseconds in frames for _ in range(round(milliseconds / FRAME_MS))
    ]


def compute_score(frames, contents):
    pairs = zip(
        map(pack_channels, frames), map(pack_channels, decode_frames(contents)), strict=True
    )
    return compute_ssimulacra2([*pairs], SRGB, 1)


def make_cursor_frames(background, frame_count=8, noise=0):
    random, frames = np.random.default_rng(0), []
    for index in range(frame_count):
        frame = background.copy()
        offsets = random.normal(0, noise, (*frame.shape[:2], 1)).round()
        frame[..., :3] = (frame[..., :3] + offsets).clip(0, 255)
        frame[40:52, 10 + 12 * index : 18 + 12 * index] = (0, 0, 255, 255)
        frames.append(frame)
    return frames


def make_two_scenes():
    first, second = (to_rgba(make_photo(seed, 90, 120)) for seed in (1, 2))
    return make_cursor_frames(first, 6) + make_cursor_frames(second, 7)


@pytest.mark.parametrize("k", [1, 2, 3, 4, 16, 127, 128, 255, 256])
@pytest.mark.parametrize("rd_lambda", [0.1, 300])
def test_lzw_codes_decode_to_the_parsed_indices(k, rd_lambda):
    """Noise fills the dictionary several times, and a flat area produces its longest strings."""
    random = np.random.default_rng(k)
    palette = pack_channels(np.column_stack([random.integers(0, 256, (k, 3)), np.full(k, 255)]))
    frames = [palette[random.integers(0, k, (150, 200))] for _ in range(3)]
    frames[1][:60], frames[2][30:] = palette[0], frames[1][30:]
    image = DecodedImage([Frame(pixels, FRAME_MS) for pixels in frames], SRGB, play_count=0)
    references = frame_reference.FrameReferences(
        frames, range(3), WorkingSpace("perceptual", SRGB), False, False
    )

    def find_labels(pixels):
        return (pixels[..., None] == palette).argmax(axis=2).astype(np.uint8)

    parser = lzw.LzwParser(image, palette, find_labels, references, False, 1)
    lzw_frames = []
    indices = [*parser.parse_frames(lambda _: rd_lambda, lzw_frames)]
    contents = b"".join(
        gif.encode_lzw_frames(QuantizedImage(image, palette, indices), lzw_frames, np.arange(k))
    )
    assert np.array_equal([*map(pack_channels, decode_frames(contents))], palette[indices])
    assert np.array_equal(decode_gif(contents)[-1].pixels, decode_frames(contents)[-1])


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 3)])
def test_narrow_animations_meet_the_score(shape):
    frames = [to_rgba(make_photo(seed, *shape)) for seed in range(3)]
    result = quantize(encode_apng(frames), quality=70, format="gif")
    assert 70 <= compute_score(frames, result.encode()) == result.report["ssimulacra2"]


def test_still_image_is_smaller_than_dithering_at_equal_score(coffee):
    dithered = quantize(coffee, k=128, dither="floyd-steinberg", format="gif").encode()
    dithered_score = compute_ssimulacra2(
        [(pack_channels(coffee), pack_channels(to_rgba(io.BytesIO(dithered))))], SRGB, 1
    )
    assert len(quantize(coffee, quality=dithered_score, format="gif").encode()) < 0.9 * len(
        dithered
    )


def test_noisy_video_meets_the_score_in_fewer_bytes_than_dithering(coffee):
    frames = make_cursor_frames(coffee, noise=1.5)
    result = quantize(encode_apng(frames), quality=75, format="gif")
    dithered = quantize(encode_apng(frames), k=256, dither="floyd-steinberg", format="gif")
    assert 75 <= compute_score(frames, result.encode()) == result.report["ssimulacra2"]
    assert len(result.encode()) < 0.25 * len(dithered.encode())


def test_static_areas_are_unchanged_and_a_cursor_leaves_no_residual(coffee):
    frames = make_cursor_frames(coffee)
    first, *_, last = decoded = decode_frames(
        quantize(encode_apng(frames), quality=60, format="gif").encode()
    )
    assert all(np.array_equal(frame[54:], first[54:]) for frame in decoded)
    errors = np.abs(last.astype(int) - coffee)[..., :3]
    trail, untouched = errors[40:52, 10:90], errors[54:]
    assert trail.mean() < 1.5 * untouched.mean()
    assert trail.max() <= 1.2 * untouched.max()


def test_opaque_animation_does_not_use_a_fixed_transparent_entry(coffee):
    palette = ["#00000000", "#000000", "#ffffff", "#0000ff", "#a05030"]
    result = quantize(
        encode_apng(make_cursor_frames(coffee)), use_palette=palette, quality=20, format="gif"
    )
    assert np.array(decode_frames(result.encode()))[..., 3].min() == 255


def test_flat_area_that_varies_by_one_level_is_not_reencoded(coffee):
    frames = make_cursor_frames(
        np.pad(coffee[:30, :60], [(0, 90), (0, 120), (0, 0)], constant_values=255)
    )
    for frame in frames[1::2]:
        frame[60:, :, :3] -= 1
    first, *later = decode_frames(quantize(frames, fps=1000 / FRAME_MS).encode())
    assert all(np.array_equal(frame[70:], first[70:]) for frame in later)


def test_default_video_target_has_a_minimum_lambda():
    frames = [to_rgba(make_photo(1, 90, 140))[:, index : index + 120] for index in range(12)]
    default, explicit = (quantize(frames, fps=10, **target) for target in ({}, {"quality": 84}))
    assert explicit.report["ssimulacra2"] - 2 < default.report["ssimulacra2"] < 84
    assert len(default.encode()) < 0.95 * len(explicit.encode())
    assert not default.report["notes"]


@pytest.mark.parametrize("k", [1, 2, 16])
def test_optimized_codes_are_no_longer_than_greedy_codes(coffee, k):
    """A small palette leaves a large error to diffuse, which must not penalize long strings."""
    optimized = quantize(coffee, k, quality=99, format="gif").encode()
    assert len(optimized) < 1.08 * len(quantize(optimized, 256, format="gif").encode())


@pytest.mark.parametrize("change", ["a black frame", "letterbox"])
def test_black_areas_do_not_classify_natural_video_as_screen_content(change):
    frames = make_two_scenes()
    for frame in frames[: 1 if change == "a black frame" else None]:
        frame[: 30 if change == "letterbox" else None, :, :3] = 0
    assert len(quantize(frames, fps=10).palette) > 256


def test_a_size_limit_that_the_score_meets_changes_nothing():
    frames = make_two_scenes()
    unbounded = quantize(frames, fps=10, quality=60).encode()
    assert quantize(frames, fps=10, quality=60, max_bytes=len(unbounded)).encode() == unbounded


def test_second_in_place_run_keeps_a_gif_within_max_bytes(cli, coffee):
    quantize(make_cursor_frames(coffee, noise=3), 256, fps=10).save("a.gif")
    cli("a.gif --in-place --max-bytes 20k")
    first = Path("a.gif").read_bytes()
    cli("a.gif --in-place --max-bytes 20k")
    assert len(first) <= 20_000
    assert Path("a.gif").read_bytes() == first


def test_slow_fade_accumulates_no_error(coffee):
    frames = [(coffee * [*[1 - step / 200] * 3, 1]).astype(np.uint8) for step in range(40)]
    decoded = decode_frames(quantize(encode_apng(frames), quality=70, format="gif").encode())
    errors = np.abs(np.array(decoded, int) - frames)[..., :3].mean(axis=(1, 2, 3))
    assert errors[-10:].mean() < 1.2 * errors[:10].mean() < 7


def test_binary_alpha_is_preserved(coffee):
    rows, columns = np.indices(coffee.shape[:2])
    discs = [np.hypot(rows - 60, columns - center_x) < 45 for center_x in (50, 70, 70, 120, 90)]
    frames = [coffee * disc[..., None] for disc in discs]
    decoded = decode_frames(quantize(encode_apng(frames), quality=70, format="gif").encode())
    assert np.array_equal(np.array(decoded)[..., 3], np.array(frames)[..., 3])


@pytest.mark.parametrize("size", [5000, 20_000])
def test_max_bytes_is_nearly_filled_and_never_exceeded(coffee, size):
    source = encode_apng(make_cursor_frames(coffee, noise=1.5))
    assert 0.85 * size < len(quantize(source, max_bytes=size, format="gif").encode()) <= size


@pytest.mark.parametrize("format", ["gif", "png"])
def test_max_bytes_too_small_for_changed_pixels_is_rejected(format):
    frames = np.full((30, 100, 200, 3), 255, np.uint8)
    for index, frame in enumerate(frames):
        rows = 50 + 40 * np.sin(np.arange(200) / 9 + index)
        frame[rows.astype(int), np.arange(200)] = 31, 119, 180
    size = len(quantize(frames, 2, fps=10, format=format).encode()) // 4
    with pytest.raises(QuantizeError, match="use resize=, fps= or trim="):
        quantize(frames, fps=4, resize="100%", format=format, max_bytes=size)


def test_output_is_independent_of_thread_count_and_caching(coffee, monkeypatch):
    source = encode_apng(make_cursor_frames(coffee, frame_count=12, noise=1.5))
    monkeypatch.setattr(lzw, "BAND_CODES", 200)
    baseline = quantize(source, quality=75, format="gif", jobs=1).encode()
    monkeypatch.setattr(frame_reference, "MAX_CACHED_PIXELS", 0)
    assert quantize(source, quality=75, format="gif", jobs=3).encode() == baseline


def test_colors_missing_from_the_sample_of_a_recording_get_their_nearest_entries(coffee):
    coffee[:, 60:] = 255
    prepared = load_image(
        encode_apng(make_cursor_frames(coffee)), resolve_settings(UserOptions({}))
    )
    histograms = prepared.histograms.sample_if_colorful(1000, 0)
    builder = PaletteBuilder(histograms, SRGB, prepared.settings.palette, 1)
    task = RateDistortionTask(
        prepared.reference, builder, "gif", EncoderSettings(), False, None, False
    )
    palette, pixels = builder.fit(16).palette, prepared.reference.pixels[0]
    assert not np.isin(pixels, histograms.unbinned.colors).all()
    labels = TrialContext(task).create_labeler(palette)(pixels)
    errors = np.square(view_channels(pixels)[:, :, None] - view_channels(palette).astype(int)).sum(
        3
    )
    assert np.array_equal(np.take_along_axis(errors, labels[..., None], 2)[..., 0], errors.min(2))


@pytest.mark.parametrize("box", [np.s_[40:50, 70:100], np.s_[-3:, -2:], np.s_[:1, :1]])
def test_changed_tiles_have_the_weights_of_the_whole_frame(box):
    frames = [pack_channels(to_rgba(make_photo(0, 150, 202))) for _ in range(3)]
    frames[1][box] = 0xFF00FF00
    tiled, whole = (
        frame_reference.FrameReferences(
            frames, range(3), WorkingSpace("perceptual", SRGB), uses_full_frames, False
        ).get_reference(1)
        for uses_full_frames in (False, True)
    )
    weights = tiled.mosaic.scatter(tiled.weights, np.zeros_like(whole.weights))
    is_covered = weights > 0
    assert is_covered[box].all() and is_covered.mean() < 0.15
    is_covered[:8] = is_covered[-8:] = is_covered[:, :8] = is_covered[:, -8:] = False
    assert weights[is_covered] == pytest.approx(whole.weights[is_covered], rel=1e-4)


def test_animation_proxy_has_evenly_spaced_runs():
    frames = [Frame(np.full((100, 100), index, np.uint32), FRAME_MS) for index in range(400)]
    sample = build_proxy(DecodedImage(frames, SRGB, play_count=0), 50_000).image
    runs = np.reshape([pixels[0, 0] for pixels in sample.pixels], (-1, RUN_LENGTH))
    assert (np.diff(runs) == 1).all()
    assert runs.size < 40 and runs[0, 0] < 50 and runs[-1, -1] > 350


@pytest.mark.parametrize("target", [{"web": True}, {"quality": 80}, {"max_bytes": 10**6}])
def test_palette_changes_at_a_scene_cut_unless_k_is_explicit(target):
    frames = make_two_scenes()
    result = quantize(encode_apng(frames), **target, format="gif")
    decoded = decode_frames(result.encode())
    assert len(np.unique(pack_channels(np.array(decoded)))) == len(result.palette) > 256
    assert compute_score(frames, result.encode()) == pytest.approx(
        result.report["ssimulacra2"], abs=1e-9
    )
    assert all(np.array_equal(frame[54:], decoded[6][54:]) for frame in decoded[6:])
    limited = quantize(encode_apng(frames), quality=85, k=256, format="gif")
    assert len(np.unique(pack_channels(np.array(decode_frames(limited.encode()))))) <= 256


def test_max_bytes_is_divided_among_scenes():
    frames = [
        to_rgba(make_photo(1 + index // 6, 90, 140))[:, index : index + 120] for index in range(12)
    ]
    result = quantize(encode_apng(frames), max_bytes=70_000, format="gif")
    assert len(result.palette) > 256
    assert 55_000 < len(result.encode()) <= 70_000


def test_only_a_size_limit_makes_scenes_fall_back_to_one_palette(monkeypatch):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(scenes, "_optimize_within_budget", raise_error)
    frames = [make_photo(1 + index // 6, 40, 60)[:, index : index + 40] for index in range(12)]
    error = SizeLimitError()
    assert len(quantize(frames, fps=10, max_bytes=70_000).palette) <= 256
    error = QuantizeError("no space left on device")
    with pytest.raises(QuantizeError, match="no space left"):
        quantize(frames, fps=10, max_bytes=70_000)


def test_webp_reuses_previous_indices_in_noisy_areas(coffee):
    frames = make_cursor_frames(coffee, noise=1)
    result = quantize(encode_apng(frames), quality=70, format="webp")
    baseline = quantize(frames[0], quality=70, format="webp")
    assert compute_score(frames, result.encode()) >= 70
    assert len(result.encode()) < 3 * len(baseline.encode())
