"""Command-line time and memory against pngquant: one file, directories and very large images."""

import os
import shutil
import statistics
import zlib
from functools import partial
from itertools import cycle, islice

import numpy as np
from PIL import Image

from benchmarks.common import (
    PNGQUANT,
    QUANTIZE,
    copy_as_png,
    find_largest_photo,
    format_verdict,
    generate_mosaics,
    list_images,
    measure_peak_megabytes,
    print_table,
    read_pixels,
    run_command,
    run_pngquant_batch,
    time_call,
    time_command,
)
from quantize.formats.chunks import iter_png_chunks

HEADINGS = ["Job", "K", "quantize s", "pngquant s", "Speed-up", "Target", ""]


def create_photo_directory(image_directory, temp_directory, count):
    """Return a directory of `count` 768 x 512 mosaics, which repeat if there are too few."""
    directory = temp_directory / f"photographs-{count}"
    if not directory.exists():
        directory.mkdir()
        mosaics = cycle(generate_mosaics(image_directory, 768, 512))
        for index, pixels in enumerate(islice(mosaics, count)):
            Image.fromarray(pixels).save(directory / f"{index:03}.png")
    return directory


def create_icon_directory(image_directory, temp_directory, count):
    """Return a directory of `count` 64 x 64 crops of the photographs at quarter scale."""
    directory = temp_directory / f"icons-{count}"
    if not directory.exists():
        directory.mkdir()
        random = np.random.default_rng(0)
        thumbnails = [
            Image.fromarray(read_pixels(path)).reduce(4)
            for path in list_images(image_directory, "kodak")
        ]
        for index in range(count):
            image = thumbnails[index % len(thumbnails)]
            left, top = (int(random.integers(max(side - 64, 1))) for side in image.size)
            image.crop((left, top, left + 64, top + 64)).save(directory / f"{index:05}.png")
    return directory


def compare_times(name, k, run_quantize, run_pngquant, target_speedup, repeats=3):
    """Return a row of HEADINGS, from the minimum times of `repeats` interleaved runs."""
    times = [
        (time_call(run_quantize, repeats=1)[0], time_call(run_pngquant, repeats=1)[0])
        for _ in range(repeats)
    ]
    seconds, peer_seconds = np.min(times, axis=0)
    return [
        name,
        k,
        f"{seconds:.2f}",
        f"{peer_seconds:.2f}",
        f"{peer_seconds / seconds:.2f}x",
        f"{target_speedup}x",
        format_verdict(peer_seconds / seconds >= target_speedup),
    ]


def run_single(image_directory, temp_directory):
    """Time one command on one photograph, with a warm and with an empty kernel cache."""
    paths = sorted(create_photo_directory(image_directory, temp_directory, 24).iterdir())
    output_path = temp_directory / "one.png"
    cold_environment = {**os.environ, "QUANTIZE_CACHE_DIR": str(temp_directory / "cold")}
    first_run_seconds = time_command(
        QUANTIZE, paths[0], "--quiet", "-o", output_path, env=cold_environment, repeats=1
    )
    times = [
        (
            time_command(QUANTIZE, path, "--k", 16, "-o", output_path),
            time_command(PNGQUANT, "--nofs", 16, "-f", "-o", output_path, path),
        )
        for path in paths
    ]
    seconds, peer_seconds = map(statistics.fmean, zip(*times, strict=True))
    rows = [
        [
            "Warm, K=16, mean",
            f"{seconds:.3f}",
            f"{peer_seconds:.3f}",
            f"{seconds / peer_seconds:.2f} of its time",
            "1.15",
            format_verdict(seconds / peer_seconds <= 1.15),
        ],
        [
            "First run, compiling",
            f"{first_run_seconds:.1f}",
            "",
            "",
            "8 s",
            format_verdict(first_run_seconds < 8),
        ],
    ]
    print_table(
        "One command on one photograph",
        ["Job", "quantize s", "pngquant s", "Ratio", "Target", ""],
        rows,
    )


def run_folders(image_directory, temp_directory):
    """Measure the time, output size and memory of batches of photographs and icons."""
    photo_directory = create_photo_directory(image_directory, temp_directory, 100)
    output_directory, peer_directory = temp_directory / "batch-out", temp_directory / "batch-peer"
    size_rows = []

    def compare_batches(
        name, input_directory, k, target_speedup, pngquant_options=("--nofs",), quantize_options=()
    ):
        def run_quantize():
            shutil.rmtree(output_directory, ignore_errors=True)
            run_command(
                QUANTIZE, input_directory, "--k", k, *quantize_options, "-o", output_directory
            )

        def run_pngquant():
            shutil.rmtree(peer_directory, ignore_errors=True)
            run_pngquant_batch(input_directory, peer_directory, *pngquant_options, k)

        return compare_times(name, k, run_quantize, run_pngquant, target_speedup)

    def generate_rows():
        for k, target_speedup in ((4, 9), (256, 9)):
            yield compare_batches("100 photographs", photo_directory, k, target_speedup)
            ratios = [_compute_zlib_size_ratio(path) for path in output_directory.iterdir()]
            size_rows.append(
                [
                    k,
                    f"{statistics.fmean(ratios):.3f}",
                    f"{max(ratios):.3f}",
                    format_verdict(max(ratios) <= 1.05),
                ]
            )
        yield compare_batches(
            "100 photographs, `--web` and pngquant's defaults",
            photo_directory,
            256,
            1,
            (),
            ["--web"],
        )
        icon_directory = create_icon_directory(image_directory, temp_directory, 1000)
        for k in (16, 256):
            yield compare_batches("1,000 icons", icon_directory, k, 2)

    print_table("Directories, against `xargs -P` over pngquant", HEADINGS, generate_rows())
    print_table(
        "File size over zlib level 9 on the same indices",
        ["K", "Mean", "Largest", "Target 1.05"],
        size_rows,
    )
    report_path = temp_directory / "r.json"
    command = (QUANTIZE, "--force", "-o", temp_directory / "icons-out", "--report", report_path)
    memory_rows = []
    for count in (1000, 10_000):
        icon_directory = create_icon_directory(image_directory, temp_directory, count)
        peak_mb = measure_peak_megabytes(*command, icon_directory)
        memory_rows.append([f"{count:,}", f"{peak_mb:.0f}"])
    headings = ["Files", "Largest process, MB"]
    print_table("Memory by number of icons, with a JSON report", headings, memory_rows)


def run_large(image_directory, temp_directory):
    """Measure time and memory on the largest photograph, and on ten tiled copies of it."""
    photo_path = copy_as_png(find_largest_photo(image_directory), temp_directory / "large")
    output_path = temp_directory / "large-out.png"

    def generate_rows():
        for k, target_speedup in ((16, 6), (256, 5)):
            command = (QUANTIZE, photo_path, "--k", k, "-o", output_path)
            peer_command = (PNGQUANT, "--nofs", k, "-f", "-o", output_path, photo_path)
            row = compare_times(
                "Largest photograph",
                k,
                partial(run_command, *command),
                partial(run_command, *peer_command),
                target_speedup,
                repeats=2,
            )
            peak_mb = measure_peak_megabytes(*command)
            yield [
                *row,
                f"{peak_mb:.0f}",
                f"{measure_peak_megabytes(*peer_command):.0f}",
                format_verdict(peak_mb <= 200),
            ]

    print_table(
        "A large photograph as PNG",
        [*HEADINGS, "MB", "pngquant MB", "Target 200 MB"],
        generate_rows(),
    )
    tiled_path = temp_directory / "tiled.png"
    Image.fromarray(np.tile(read_pixels(photo_path), (10, 1, 1))).save(tiled_path)
    commands = [(QUANTIZE, path, "-o", output_path) for path in (photo_path, tiled_path)]
    times = [time_command(*command, repeats=2) for command in commands]
    peaks = [measure_peak_megabytes(*command) for command in commands]
    rows = [
        [
            name,
            f"{original:,.1f}",
            f"{tiled:,.1f}",
            f"{tiled / original:.1f}",
            format_verdict(tiled <= 11 * original),
        ]
        for name, (original, tiled) in (("Seconds", times), ("MB", peaks))
    ]
    print_table(
        "Ten times the pixels, K=16", ["", "Once", "Tiled ten times", "Ratio", "Target 11"], rows
    )


def _compute_zlib_size_ratio(path):
    """Return the size of a PNG over its size with the IDAT stream recompressed at zlib level 9."""
    with path.open("rb") as file:
        stream = b"".join(
            chunk.read(file) for chunk in iter_png_chunks(file) if chunk.kind == b"IDAT"
        )
    size = path.stat().st_size
    return size / (size - len(stream) + len(zlib.compress(zlib.decompress(stream), 9)))
