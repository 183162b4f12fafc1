"""`--quality` and `--web` against pngquant with oxipng, by SSIMULACRA2 and butteraugli."""

import io
import json
import shutil
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import oxipng
from PIL import Image

from benchmarks.common import (
    CORE_COUNT,
    PNGQUANT,
    QUANTIZE,
    compute_geomean,
    copy_as_png,
    find_largest_photo,
    format_verdict,
    list_images,
    measure_butteraugli,
    measure_peak_megabytes,
    print_table,
    read_pixels,
    run_command,
    time_call,
    time_command,
)
from benchmarks.smoothness import measure_smooth_error
from quantize import quantize
from quantize.color.spaces import SRGB
from quantize.core.model import pack_channels
from quantize.measure.ssimulacra2 import BACKGROUNDS, compute_ssimulacra2

SITE_PNGQUANT_OPTIONS = ("--quality", "70-95")
MIN_ERROR = 0.05  # in levels; added to smooth-area errors, which may be 0


def measure_score(path, data):
    """Return the SSIMULACRA2 score of the encoded `data` against the image at `path`."""
    pair = (
        pack_channels(read_pixels(path, "RGBA")),
        pack_channels(read_pixels(io.BytesIO(data), "RGBA")),
    )
    return compute_ssimulacra2([pair], SRGB, 1)


def flatten_pixels(pixels, background):
    """Return the (height, width, 4) `pixels` as uint8 RGB, over the gray level `background`."""
    composited = background + (pixels[..., :3] - float(background)) * (pixels[..., 3:] / 255)
    return composited.round().astype(np.uint8)


def measure_smooth_areas(path, data):
    """Return the smooth-area error of `data` against `path`, over the lighter background."""
    pair = (read_pixels(file, "RGBA") for file in (path, io.BytesIO(data)))
    return measure_smooth_error(*(flatten_pixels(pixels, BACKGROUNDS[-1]) for pixels in pair))


def measure_max_butteraugli(path, data):
    """Return the butteraugli 3-norm of `data` against `path`, maximized over BACKGROUNDS."""
    pair, norms = (read_pixels(path, "RGBA"), read_pixels(io.BytesIO(data), "RGBA")), []
    with tempfile.TemporaryDirectory() as temp_directory:
        files = [f"{temp_directory}/{name}.png" for name in ("original", "result")]
        for background in BACKGROUNDS[: 1 + (pair[0][..., 3].min() < 255)]:
            for pixels, file in zip(pair, files, strict=True):
                Image.fromarray(flatten_pixels(pixels, background)).save(file, compress_level=0)
            norms.append(measure_butteraugli(files))
    return max(norms)


def compress_with_peers(path, options=SITE_PNGQUANT_OPTIONS):
    """Return the output of pngquant and then oxipng, or of oxipng alone if pngquant fails."""
    data = path.read_bytes()
    process = subprocess.run([PNGQUANT, *options, "-"], input=data, capture_output=True)
    return oxipng.optimize_from_memory(process.stdout if process.returncode == 0 else data)


def compare_at_peer_score(path, options):
    """Return both sizes, the butteraugli and smooth-area ratios, and whether the score was met.

    Return None if the peers' output is lossless.
    """
    peer_data = compress_with_peers(path, options)
    target = measure_score(path, peer_data)
    if target == 100:
        return None
    output_data = quantize(path, quality=max(target, 0), jobs=1).encode()
    norms = [measure_max_butteraugli(path, data) for data in (output_data, peer_data)]
    errors = [measure_smooth_areas(path, data) + MIN_ERROR for data in (output_data, peer_data)]
    return (
        len(output_data),
        len(peer_data),
        norms[0] / norms[1],
        errors[0] / errors[1],
        measure_score(path, output_data) >= target,
    )


def run_web(image_directory, temp_directory):
    """Compare sizes at equal score on the images with odd indices. The others were tuned on."""

    def build_row(name, options, target):
        paths = [
            copy_as_png(path, temp_directory / f"plain-{name}")
            for path in list_images(image_directory, name)[1::2]
        ]
        with ProcessPoolExecutor(CORE_COUNT, get_context("fork")) as pool:
            results = [
                *filter(None, pool.map(compare_at_peer_score, paths, [options] * len(paths)))
            ]
        sizes, peer_sizes, norms, errors, is_reached = np.transpose(results)
        size_ratio, norm_ratio = compute_geomean(sizes / peer_sizes), compute_geomean(norms)
        error_ratio = compute_geomean(errors[~np.isnan(errors)])
        cells = (
            f"{ratio:.2f}"
            for ratio in (size_ratio, sizes.sum() / peer_sizes.sum(), norm_ratio, error_ratio)
        )
        is_met = size_ratio <= target and error_ratio <= 1 and not norm_ratio > 1.1
        return [
            name,
            f"{is_reached.sum():.0f} of {len(results)}",
            *cells,
            target,
            format_verdict(is_met),
        ]

    sets = [("kodak", (), 0.5), ("colorful", (), 0.5), ("assets", SITE_PNGQUANT_OPTIONS, 0.7)]
    headings = [
        "Set",
        "Score reached",
        "Bytes / theirs",
        "In total",
        "Butteraugli / theirs",
        "Smooth-area error / theirs",
    ]
    print_table(
        "At the peers' score",
        [*headings, "Target", ""],
        (build_row(*image_set) for image_set in sets),
    )


def run_site(image_directory, temp_directory):
    """Compare `--web --in-place` with the peers on `assets`, and time `--quality 80`."""
    paths = [path for path in list_images(image_directory, "assets") if path.suffix == ".png"]
    (temp_directory / "site").mkdir()
    copy_paths = [temp_directory / "site" / path.name for path in paths]
    for path, copy_path in zip(paths, copy_paths, strict=True):
        shutil.copyfile(path, copy_path)
    command = QUANTIZE, temp_directory / "site", "--web", "--in-place", "--strip"
    seconds = time_command(*command, repeats=1)
    with ProcessPoolExecutor(CORE_COUNT, get_context("fork")) as pool:
        peer_seconds, peer_results = time_call(
            lambda: [*pool.map(compress_with_peers, paths)], repeats=1
        )

    def build_row(name, outputs, seconds):
        reports = [
            json.loads(run_command(QUANTIZE, "compare", path, "-", "--json", input=data))
            for path, data in zip(paths, outputs, strict=True)
        ]
        scores = [report["ssimulacra2"] for report in reports]
        total_mb = sum(map(len, outputs)) / 1e6
        return [
            name,
            f"{total_mb:.2f}",
            f"{np.mean(scores):.1f}",
            f"{min(scores):.1f}",
            f"{seconds:.1f}",
        ]

    peer_outputs = [
        min(data, path.read_bytes(), key=len)
        for path, data in zip(paths, peer_results, strict=True)
    ]
    outputs = [path.read_bytes() for path in copy_paths]
    rows = [
        build_row("`--web --in-place --strip`", outputs, seconds),
        build_row("pngquant and oxipng", peer_outputs, peer_seconds),
    ]
    print_table("A site's images", ["Tool", "MB", "Mean score", "Worst", "Seconds"], rows)

    output_path = temp_directory / "large-80.png"
    command = QUANTIZE, find_largest_photo(image_directory), "--quality", 80, "-o", output_path
    seconds, peak_mb = time_call(measure_peak_megabytes, *command, repeats=1)
    is_met = seconds <= 30 and peak_mb <= 1000
    rows = [[f"{seconds:.1f}", f"{peak_mb:.0f}", format_verdict(is_met)]]
    print_table("The largest photograph, `--quality 80`", ["Seconds", "MB", "30 s and 1 GB"], rows)
