"""Joining frames, --fps, --trim and --loop, and long animations."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from quantize import QuantizeError, UsageError, quantize
from quantize.core import progress, spool
from quantize.formats.write import gif
from tests.images import make_photo, save_image, to_rgba
from tests.videos import get_ramp_indices, make_ramp, read_animation, write_video


@pytest.fixture
def frame_paths():
    for index, frame in enumerate(make_ramp(12)):
        save_image(f"frames/f{index}.png", frame)
    return sorted(map(str, Path("frames").iterdir()))


def save_animation(path, durations):
    first, *others = map(Image.fromarray, make_ramp(len(durations)))
    first.save(path, save_all=True, append_images=others, duration=durations, loop=0)


def make_panning_frames(frame_count):
    rows, columns = np.mgrid[:40, :56]
    scene = np.dstack([100 + 2 * rows, 90 + columns, 120 + rows // 2]).astype(np.uint8)
    return [np.roll(scene, 2 * index, 1) for index in range(frame_count)]


@pytest.mark.parametrize("format", ["gif", "png", "webp"])
def test_directory_is_joined_in_natural_order(cli, frame_paths, format):
    Path("frames/notes.txt").write_text("not a frame")
    write_video("frames/earlier.mp4", make_ramp(2))
    assert cli(f"frames --fps 20 --k 16 -o o.{format} --json").report["frames"] == 12
    pixels, durations = read_animation(f"o.{format}")
    assert (get_ramp_indices(pixels), durations) == ([*range(12)], [50] * 12)


def test_file_list_directory_and_api_give_identical_output(cli, frame_paths):
    cli("frames --fps 10 -o a.gif")
    cli("--fps 10 -o b.gif", *frame_paths)
    paths = [f"frames/f{index}.png" for index in range(12)]
    sources = (
        make_ramp(12),
        iter(make_ramp(12)),
        np.stack(make_ramp(12)),
        paths,
        map(Image.fromarray, make_ramp(12)),
    )
    outputs = {quantize(source, fps=10).encode() for source in sources}
    assert outputs == {Path("a.gif").read_bytes()} == {Path("b.gif").read_bytes()}


def test_iterator_may_reuse_image_object():
    save_animation("a.gif", [100] * 4)
    with Image.open("a.gif") as image:
        result = quantize(ImageSequence.Iterator(image), 8, fps=5)
    assert get_ramp_indices(result.palette[result.indices]) == [0, 1, 2, 3]


def test_size_mismatch_error_names_frame(cli, frame_paths):
    save_image("frames/f7.png", make_ramp(1, width=20)[0])
    error = cli("frames --fps 10 -o o.gif", code=1).stderr
    assert "f7.png: is 20x32 where" in error and not os.path.exists("o.gif")
    with pytest.raises(QuantizeError, match="frame 1: is 20x32 where frame 0 is 48x32"):
        quantize([*make_ramp(1), *make_ramp(1, width=20)], fps=10)


def test_missing_fps_and_empty_sequence_are_rejected():
    with pytest.raises(UsageError, match="fps="):
        quantize(make_ramp(2))
    with pytest.raises(QuantizeError, match="has no frames"):
        quantize([], fps=10)


def test_output_never_overwrites_input_frame(cli, frame_paths):
    before = Path(frame_paths[0]).read_bytes()
    assert "is an input" in cli("frames --fps 10 -o", frame_paths[0], code=1).stderr
    assert Path(frame_paths[0]).read_bytes() == before


@pytest.mark.parametrize("format", ["gif", "png", "webp"])
@pytest.mark.parametrize("fps", [7, 30, 60, 240])
def test_frame_durations_are_browser_safe_and_preserve_total(format, fps):
    quantize(make_ramp(30), 32, fps=fps, format=format).save(f"o.{format}")
    durations = read_animation(f"o.{format}")[1]
    assert min(durations) > 10 and all(abs(ms - round(ms)) < 1e-6 for ms in durations)
    assert abs(sum(durations) - 30_000 / fps) <= 5


def test_fps_resamples_and_trim_selects_time_range(cli):
    save_animation("a.gif", [50] * 10 + [2030])
    cli("a.gif --fps 10 -o o.gif")
    pixels, durations = read_animation("o.gif")
    assert (get_ramp_indices(pixels), durations) == ([0, 2, 4, 6, 8, 10], [100] * 5 + [2030])
    cli("a.gif --trim 0.4-1 -o o.gif")
    pixels, durations = read_animation("o.gif")
    assert (get_ramp_indices(pixels), durations) == ([8, 9, 10], [50, 50, 500])


def test_in_place_resampling_is_idempotent(cli):
    save_animation("a.gif", [20] * 30)
    cli("a.gif --fps 15 --k 64 --in-place")
    first_output = Path("a.gif").read_bytes()
    cli("a.gif --fps 15 --k 64 --in-place")
    assert len(read_animation("a.gif")[1]) == 9 and Path("a.gif").read_bytes() == first_output


@pytest.mark.parametrize(
    ("format", "play_count", "expected_loop_field"),
    [("gif", 0, 0), ("gif", 1, None), ("gif", 3, 2), ("png", 3, 3), ("webp", 1, 1)],
)
def test_loop_option_is_play_count(cli, format, play_count, expected_loop_field):
    save_animation("a.gif", [100] * 3)
    cli(f"a.gif --loop {play_count} -o o.{format}")
    with Image.open(f"o.{format}") as image:
        assert image.info.get("loop") == expected_loop_field


@pytest.mark.parametrize(
    ("command_line", "code", "message"),
    [
        ("in.png --fps 10", 1, "--fps has no use"),
        ("in.png --loop 0", 1, "--loop has no use"),
        ("in.png --trim 8-2", 2, "--trim must be"),
        ("in.png --fps 0", 2, "--fps must be"),
        ("in.png --trim 1- --k 4 --in-place", 2, "trim again"),
        ("frames --fps 10 -o o.gif --update", 2, "--update"),
        ("frames --fps 10 -o o.bmp", 1, "cannot hold an animation"),
    ],
)
def test_inapplicable_or_invalid_timing_option_is_rejected(
    cli, frame_paths, command_line, code, message
):
    assert message in cli(command_line, code=code).stderr


def test_video_implies_web_unless_k_is_set(cli):
    write_video("a.mp4", make_panning_frames(4))
    report = cli("a.mp4 --json").report
    assert report["output"].endswith(".gif") and report["ssimulacra2"] > 75
    cli("a.mp4 --web -o o.gif")
    assert Path("o.gif").read_bytes() == Path(report["output"]).read_bytes()
    explicit_k_report = cli("a.mp4 --k 16 --json").report
    assert (explicit_k_report["ssimulacra2"], len(explicit_k_report["palette"])) == (None, 16)


def test_video_is_ignored_in_directory_and_never_overwritten(cli):
    os.mkdir("site")
    shutil.copy("in.png", "site")
    before = Path(write_video("site/a.mp4", make_ramp(3))).read_bytes()
    cli("site -o out --jobs 1")
    assert os.listdir("out") == ["in.png"]
    assert "is never replaced" in cli("site/a.mp4 --in-place --web").stdout
    assert Path("site/a.mp4").read_bytes() == before


def test_downscaled_gif_with_larger_file_size_gets_note(cli):
    stripes = np.tile(np.random.default_rng(0).integers(0, 2, (7, 5), np.uint8) * 255, (30, 40))
    save_image("a.gif", stripes)
    assert "--max-bytes" in cli("a.gif --resize 187x --k 256 -o o.gif").stderr
    assert "--max-bytes" not in cli("a.gif -o o.gif").stderr


def test_web_never_increases_gif_size(cli):
    one_pixel_gif = b"GIF87a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
    Path("a.gif").write_bytes(one_pixel_gif)
    assert "original was copied" in cli("a.gif --web -o o.gif").stdout
    assert Path("o.gif").read_bytes() == one_pixel_gif
    for source in ("a.gif", one_pixel_gif):
        result = quantize(source, web=True)
        result.save("b.gif")
        assert Path("b.gif").read_bytes() == one_pixel_gif
        assert result.report["bytes"] == {"input": len(one_pixel_gif), "output": len(one_pixel_gif)}
    commented_gif = one_pixel_gif[:-1] + b"!\xfe\2hi\0;"
    assert quantize(commented_gif, web=True).encode() == one_pixel_gif


def test_result_describes_original_gif_when_it_is_kept(monkeypatch):
    save_image("a.gif", make_photo())
    original, encode_lzw_frames = Path("a.gif").read_bytes(), gif.encode_lzw_frames
    monkeypatch.setattr(
        gif, "encode_lzw_frames", lambda *args: [*encode_lzw_frames(*args), bytes(len(original))]
    )
    result = quantize("a.gif", web=True)
    assert result.encode() == original
    assert np.array_equal(result.palette[result.indices], to_rgba("a.gif")[..., :3])
    assert (result.report["distortion"]["mse"], result.report["ssimulacra2"]) == (0, 100)
    assert np.array_equal(to_rgba(io.BytesIO(result.encode("png"))), to_rgba("a.gif"))


@pytest.mark.parametrize("options", [{"web": True}, {"quality": 70}, {"web": True, "loop": 3}])
def test_optimized_gif_is_identical_from_command_and_api(cli, options):
    quantize([make_photo(seed) for seed in range(3)], 200, fps=10).save("a.gif")
    flags = " ".join(f"--{name} {value}".removesuffix(" True") for name, value in options.items())
    cli(f"a.gif {flags} -o o.gif")
    quantize("a.gif", **options).save("b.gif")
    assert Path("b.gif").read_bytes() == Path("o.gif").read_bytes()


def test_prefetch_preserves_order_and_ignores_errors_in_trimmed_frames(cli, frame_paths):
    Path("frames/f0.png").write_bytes(Path("frames/f0.png").read_bytes()[:50])
    Path("frames/f9.png").write_bytes(Path("frames/f9.png").read_bytes()[:50])
    paths = [f"frames/f{index}.png" for index in range(12)]
    quantize(paths, 16, fps=10, trim="0.1-0.9", jobs=4).save("o.gif")
    assert get_ramp_indices(read_animation("o.gif")[0]) == [*range(1, 9)]
    with pytest.raises(QuantizeError, match=r"^frames/f9\.png"):
        quantize(paths, 16, fps=10, trim="0.1-", jobs=4)


def test_generator_may_reuse_frame_buffer():
    def generate_frames():
        buffer = make_ramp(1)[0].copy()
        for frame in make_ramp(12):
            buffer[:] = frame
            yield buffer

    quantize(generate_frames(), 16, fps=10, jobs=4).save("o.gif")
    assert get_ramp_indices(read_animation("o.gif")[0]) == [*range(12)]


@pytest.mark.parametrize("format", ["gif", "png", "webp"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_bytes": 5000},
        {"k": 8},
        {"k": 8, "dither": "bayer", "background": "red"},
        {"k": 40, "dither": "atkinson"},
        {"k": 8, "min_region": 4},
        {"k": 8, "accents": True},
        {"min_psnr": 20, "k": 64},
    ],
)
def test_spooled_frames_give_same_result_as_in_memory(monkeypatch, format, options):
    def quantize_frames():
        frames = [
            np.dstack([frame, np.tri(40, 56, 30, np.uint8) * 255])
            for frame in make_panning_frames(5)
        ]
        result = quantize(frames, fps=10, format=format, **options)
        return result.encode(), result.report["palette"], result.report["distortion"]

    in_memory, progress_events = quantize_frames(), []
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "BATCH_PIXELS", 2 * 40 * 56)
    monkeypatch.setattr(progress, "listeners", [progress_events.append])
    assert quantize_frames() == in_memory
    assert {("reading", 5, 5), ("quantizing", 5, 5)} <= {*progress_events}


@pytest.mark.parametrize(
    "options", [{"k": 8}, {"k": 300}, {"k": 8, "dither": "atkinson"}, {"min_psnr": 20, "k": 64}]
)
def test_palette_from_sampled_histogram_is_applied_and_measured_exactly(monkeypatch, options):
    frames = np.stack([make_photo(seed) for seed in range(5)])
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("quantize.color.histogram_cache.SPOOLED_SAMPLE_PIXELS", 2000)
    monkeypatch.setattr("quantize.pipeline.MAX_SAMPLE_COLORS", 300)
    monkeypatch.setattr("quantize.search.remap.MAX_BATCH_PIXELS", 2 * 48 * 64)
    result = quantize(frames, fps=10, format="png", **options)
    report, errors = result.report, result.palette[result.indices] - frames.astype(int)
    assert report["distortion"]["mse"] == pytest.approx((errors**2).sum(axis=-1).mean())
    assert report["distortion"]["psnr"] >= options.get("min_psnr", 0)
    assert [entry["pixels"] for entry in report["palette"]] == [
        *np.bincount(result.indices.ravel())
    ]
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1 << 30)
    hex_codes = [f"#{bytes(color).hex()}" for color in result.palette]
    in_memory_result = quantize(
        frames, fps=10, format="png", use_palette=hex_codes, dither=options.get("dither")
    )
    assert np.array_equal(in_memory_result.indices, result.indices)
    assert in_memory_result.report["palette"] == report["palette"]
    assert in_memory_result.report["distinct_colors"] == report["distinct_colors"]


def test_frame_count_over_limit_is_rejected(monkeypatch):
    monkeypatch.setattr("quantize.prepare.frame_collector.MAX_FRAMES", 3)
    with pytest.raises(QuantizeError, match="more than 3 frames"):
        quantize(iter(make_ramp(4)), fps=10)


def test_search_on_sampled_histogram_reports_exact_color_count(monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("quantize.color.histogram_cache.SPOOLED_SAMPLE_PIXELS", 500)
    monkeypatch.setattr("quantize.color.histogram_cache.MAX_UNSAMPLED_COLORS", 300)
    frames = np.stack(
        [np.dstack([frame, np.full((40, 56), 255, np.uint8)]) for frame in make_panning_frames(5)]
    )
    frames[3, 7, 9] = 0
    result = quantize(frames, fps=10)
    assert result.report["distinct_colors"] == len(np.unique(frames.view(np.uint32)))
    assert np.array_equal(result.palette[result.indices][..., 3], frames[..., 3])


def test_shared_palette_for_videos_implies_web(cli):
    for name in ("a.mp4", "b.mp4"):
        write_video(name, make_panning_frames(3))
    implicit_reports = cli("a.mp4 b.mp4 --shared-palette -o implied/ --json").reports
    explicit_reports = cli("a.mp4 b.mp4 --shared-palette --web -o named/ --json").reports
    assert [report["palette"] for report in implicit_reports] == [
        report["palette"] for report in explicit_reports
    ]
    assert implicit_reports[0]["colors"] > 16


def test_directory_output_with_image_suffix_suggests_fps(cli, frame_paths):
    assert "add --fps" in cli("frames -o plot.gif").stderr
    assert Path("plot.gif/f0.png").exists()
    assert not cli("frames -o other.gif/").stderr


def save_named_frames(names):
    for name, frame in zip(names, make_ramp(len(names)), strict=True):
        save_image(f"frames/{name}.png", frame)
    return [f"frames/{name}.png" for name in names]


def join_frames(cli, *paths, output="o.gif"):
    cli(f"--fps 10 --k 16 -o {output}", *paths)
    return get_ramp_indices(read_animation(output)[0])


@pytest.mark.parametrize(
    "names",
    [
        "t_0.0 t_0.25 t_0.5 t_0.75 t_1.0",
        "t_1 t_1.25 t_1.5 t_1.75",
        "t_0.1 t_0.125 t_0.8",
        "t_2.05 t_2.125 t_2.5",
        "t_-1.0 t_-0.5 t_-0.25 t_0.0 t_0.5 t_1.0",
        "-10 -2 0 3",
        "t-2 t-1 t0 t1",
        "t_1e-05 t_0.0001 t_0.001",
        "frame-1 frame-2 frame-10",
        "frame-0.25 frame-0.5 frame-1.0",
        "v1.9 v1.10 v1.11 v2.0",
        "v0.1 v0.9 v0.10",
        "1.2.9 1.2.11 1.10.0",
        "2024-01-09 2024-01-10 2024-02-01",
        "shot shot-1 shot-2",
        "a2/f9 a2/f10 a10/f1",
    ],
)
def test_directory_and_glob_are_sorted_numerically(cli, names):
    paths = save_named_frames(names.split())
    expected = [*range(len(paths))]
    assert join_frames(cli, "frames") == join_frames(cli, *sorted(paths)) == expected


@pytest.mark.parametrize("names", ["s1.9 s1.11", "v0.9 v0.11", "f-1 f-2 f3"])
def test_ambiguous_frame_order_is_rejected(cli, names):
    save_named_frames(names.split())
    assert "frame order is ambiguous" in cli("frames --fps 10 -o o.gif", code=1).stderr


@pytest.mark.parametrize(
    ("argument_order", "expected"),
    [
        ("b a b", "b a b"),
        ("b a", "b a"),
        ("f10 f2 f1", "f10 f2 f1"),
        ("f10 f2 f10", "f10 f2 f10"),
        ("title f1 f10 f2 a", "title f1 f2 f10 a"),
        ("f1 f10 f2 f1", "f1 f2 f10 f1"),
        ("f1_a f10_a f2_a", "f1_a f2_a f10_a"),
    ],
)
def test_argument_order_is_kept_except_for_globs(cli, argument_order, expected):
    names = sorted(set(argument_order.split()))
    save_named_frames(names)
    indices = join_frames(cli, *(f"frames/{name}.png" for name in argument_order.split()))
    assert [names[index] for index in indices] == expected.split()


def test_hidden_files_are_not_frames(cli):
    save_named_frames(["f0", "f1", ".ipynb_checkpoints/f1-checkpoint", ".thumbnail"])
    assert join_frames(cli, "frames") == [0, 1]
    os.rename("frames", ".frames")
    assert join_frames(cli, ".frames") == [0, 1]


def test_broken_symlink_to_frame_is_rejected(cli, frame_paths):
    os.symlink("missing.png", "frames/f12.png")
    assert "f12.png: is a broken symbolic link" in cli("frames --fps 10 -o o.gif", code=1).stderr


@pytest.mark.parametrize("format", ["gif", "png", "webp"])
def test_previous_output_in_input_directory_is_not_a_frame(cli, format):
    save_named_frames(["f0", "f1"])
    assert join_frames(cli, "frames", output=f"frames/o.{format}") == [0, 1]
    save_named_frames(["f0", "f1", "f2"])
    assert join_frames(cli, "frames", output=f"frames/o.{format}") == [0, 1, 2]


def test_frame_limit_is_checked_before_reading_frames():
    with pytest.raises(QuantizeError, match="more than 100,000 frames"):
        quantize(["missing.png"] * 100_001, fps=10)
    assert len(quantize(make_ramp(2) * 50_001, 2, fps=10, trim="0-0.2").indices) == 2
