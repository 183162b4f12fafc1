"""Video clips as GIF, against gifski."""

import os
import shutil
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from benchmarks.common import (
    QUANTIZE,
    compute_geomean,
    format_verdict,
    print_table,
    run_command,
    time_command,
)
from quantize.color.spaces import SRGB
from quantize.core.model import pack_channels, view_channels
from quantize.measure.ssimulacra2 import compute_ssimulacra2

FPS = 12.5
WIDTH = 480  # pixels
EXCERPT_STARTS = {24: 1 / 3, 100: 0}  # maximum frame count: start, as a fraction of the clip
TUNING_CLIPS = (
    "cartoon_big_buck_bunny",
    "natural_cars",
    "natural_signer",
    "screen_command_palette",
)
HEADINGS = [
    "Clip",
    "gifski's bytes",
    "Its score",
    "At that: score, size",
    "Default: score, size",
    "Seconds, gifski's",
    "Flicker, gifski's",
]


class Measurement(NamedTuple):
    """The result of one GIF encoder on one excerpt."""

    size: int  # bytes
    score: float  # SSIMULACRA2
    seconds: float
    flicker: float


def run_footage(image_directory, temp_directory):
    """Compare size, score, time and flicker with gifski on two excerpts of each clip."""
    gifski = os.environ.get("GIFSKI") or shutil.which("gifski")
    clips = sorted((image_directory / "clips").glob("*"))
    if not (gifski and shutil.which("ffmpeg") and clips):
        print("\nThe footage benchmark needs ffmpeg, gifski (or $GIFSKI) and clips/.")
        return
    for frame_count in EXCERPT_STARTS:
        results = [_measure_clip(gifski, clip, frame_count, temp_directory) for clip in clips]
        print_table(
            f"GIF at gifski's score, and by default: up to {frame_count} frames, {WIDTH} wide",
            HEADINGS,
            (_build_row(clip, *result) for clip, result in zip(clips, results, strict=True)),
        )
        held_out = [
            result for clip, result in zip(clips, results, strict=True) if not _is_tuning_clip(clip)
        ]
        if held_out:
            print_table(
                "On the clips that were not tuned on",
                ["Over gifski's", "Measured", "Target", ""],
                _summarize_results(held_out),
            )


def _is_tuning_clip(clip):
    return clip.stem.startswith(TUNING_CLIPS)


def _measure_clip(gifski, clip, frame_count, temp_directory):
    """Return the measurements of gifski, of quantize at gifski's score, and of its defaults."""
    source_frames, frame_paths = _extract_excerpt(
        clip, frame_count, temp_directory / f"{clip.stem}-{frame_count}"
    )
    output_path = temp_directory / "out.gif"

    def measure_command(*command):
        seconds = time_command(*command, "--fps", FPS, "-o", output_path, *frame_paths, repeats=2)
        return Measurement(
            output_path.stat().st_size,
            _measure_score(source_frames, output_path),
            seconds,
            _measure_flicker(source_frames, output_path),
        )

    peer = measure_command(gifski, "-q")
    return (
        peer,
        measure_command(QUANTIZE, "--quality", f"{peer.score:.2f}"),
        measure_command(QUANTIZE),
    )


def _build_row(clip, peer, matched, default):
    return [
        clip.stem + " (tuned on)" * _is_tuning_clip(clip),
        f"{peer.size:,}",
        f"{peer.score:.1f}",
        *(
            f"{measurement.score:.1f}, {measurement.size / peer.size:.2f}"
            for measurement in (matched, default)
        ),
        f"{matched.seconds:.1f}, {peer.seconds:.1f}",
        f"{default.flicker:.1%}, {peer.flicker:.1%}",
    ]


def _summarize_results(results):
    """Return the rows that compare the totals of `results` with their targets."""
    size_ratio = compute_geomean([matched.size / peer.size for peer, matched, _ in results])
    peer_seconds = sum(peer.seconds for peer, _, _ in results)
    time_ratio = sum(matched.seconds for _, matched, _ in results) / peer_seconds
    win_count = sum(
        default.size < peer.size and default.score >= peer.score for peer, _, default in results
    )
    return [
        ["Bytes", f"{size_ratio:.2f}", "0.45", format_verdict(size_ratio <= 0.45)],
        ["Time", f"{time_ratio:.2f}", "1.00", format_verdict(time_ratio <= 1)],
        [
            "Defaults that are smaller and no worse",
            win_count,
            len(results),
            format_verdict(win_count == len(results)),
        ],
    ]


def _extract_excerpt(clip, frame_count, output_directory):
    """Write a PNG for each frame, and return the packed pixels and the paths.

    The files have no color tags, which gifski would ignore.
    """
    output_directory.mkdir()
    seconds = run_command(
        "ffprobe", *"-v error -show_entries format=duration -of csv=p=0".split(), clip
    )
    seek_options = f"-v error -ss {float(seconds) * EXCERPT_STARTS[frame_count]:.2f} -i"
    scale_options = f"-vf fps={FPS},scale={WIDTH}:-2:flags=lanczos -frames:v {frame_count}"
    run_command(
        "ffmpeg", *seek_options.split(), clip, *scale_options.split(), output_directory / "%03d.ppm"
    )
    source_frames = []
    for path in sorted(output_directory.iterdir()):
        with Image.open(path) as image:
            image.save(path.with_suffix(".png"))
            source_frames.append(pack_channels(np.asarray(image.convert("RGBA"))))
    return source_frames, sorted(output_directory.glob("*.png"))


def _measure_flicker(source_frames, gif_path):
    """Return the fraction of pixels that change, of those whose source changes by at most 1."""
    levels = view_channels(np.array(source_frames)).astype(np.int16)
    is_static = np.abs(np.diff(levels, axis=0)).max(axis=-1) <= 1
    return (np.diff([*_read_frames(gif_path)], axis=0) != 0)[is_static].mean()


def _measure_score(source_frames, gif_path):
    return compute_ssimulacra2([*zip(source_frames, _read_frames(gif_path), strict=True)], SRGB, 1)


def _read_frames(path):
    """Yield the packed pixels for each source frame, repeating frames that the encoder merged."""
    with Image.open(path) as image:
        for frame in ImageSequence.Iterator(image):
            pixels = pack_channels(np.asarray(frame.convert("RGBA")))
            yield from [pixels] * round(frame.info["duration"] * FPS / 1000)
