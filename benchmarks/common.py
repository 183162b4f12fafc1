"""Image sets, measurements and table output for the benchmarks."""

import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings

QUANTIZE = str(Path(sys.executable).with_name("quantize"))
PNGQUANT = str(Path(sys.executable).with_name("pngquant"))
CORE_COUNT = len(os.sched_getaffinity(0))
LARGE_IMAGE_PIXELS = 10_000_000
MOSAIC_TILE_SIZE = 512  # pixels
DEFAULT_SETTINGS = resolve_settings(UserOptions({}))


def list_images(image_directory, *set_names):
    """Return the paths in the sets `set_names` that have under LARGE_IMAGE_PIXELS pixels."""
    paths = _list_files(image_directory, set_names)
    return [path for path in paths if _count_pixels(path) < LARGE_IMAGE_PIXELS]


def find_largest_photo(image_directory):
    """Return the path in the set `photos` that has the most pixels."""
    return max(_list_files(image_directory, ["photos"]), key=_count_pixels)


def _list_files(image_directory, set_names):
    """Return the PNGs and JPEGs in the subdirectories `set_names`, or else in `image_directory`."""
    directories = [*filter(Path.is_dir, (image_directory / name for name in set_names))]
    return sorted(
        path
        for directory in directories or [image_directory]
        for path in directory.iterdir()
        if path.suffix.lower() in (".png", ".jpg", ".jpeg")
    )


def _count_pixels(path):
    with Image.open(path) as image:
        return image.width * image.height


def read_pixels(file, mode="RGB"):
    """Return the (height, width, channels) uint8 pixels of a path or file object."""
    with Image.open(file) as image:
        return np.asarray(image.convert(mode))


def copy_as_png(path, output_directory):
    """Return the path of a PNG copy without metadata, which every tool decodes identically."""
    with Image.open(path) as image:
        mode = "RGBA" if image.has_transparency_data else "RGB"
    output_directory.mkdir(exist_ok=True)
    output_path = output_directory / f"{path.stem}.png"
    if not output_path.exists():
        Image.fromarray(read_pixels(path, mode)).save(output_path)
    return output_path


def generate_mosaics(image_directory, width, height):
    """Yield (height, width, 3) mosaics of the set `colorful`.

    The defaults were tuned on the mosaics with even indices.
    """
    size = MOSAIC_TILE_SIZE
    tiles = [read_pixels(path)[:size, :size] for path in list_images(image_directory, "colorful")]
    column_count, row_count = math.ceil(width / size), math.ceil(height / size)
    offsets = 2 * np.arange(column_count * row_count).reshape(row_count, -1)
    for start in range(0, len(tiles), 1 if row_count == 1 else 3):
        indices = (start + offsets) % len(tiles)
        mosaic = np.vstack([np.hstack([tiles[index] for index in row]) for row in indices])
        yield np.ascontiguousarray(mosaic[:height, :width])


def time_call(function, *args, repeats=3, **kwargs):
    """Return the minimum duration in seconds of `repeats` calls, and the last result."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function(*args, **kwargs)
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


def run_command(*command, **kwargs):
    """Run `command` and return its stdout. `kwargs` are passed to `subprocess.run`."""
    return subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE, **kwargs).stdout


def time_command(*command, repeats=3, **kwargs):
    """Return the minimum duration in seconds of `repeats` runs of `command`."""
    return time_call(run_command, *command, repeats=repeats, **kwargs)[0]


def measure_peak_megabytes(*command):
    """Return the peak resident memory of the largest process of `command`, in MB.

    A small intermediate process starts it, because a child inherits its parent's peak.
    """
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(run_command(sys.executable, "-c", script, *command)) * 1024 / 1e6


def run_pngquant_batch(input_directory, output_directory, *options):
    """Run pngquant on each file in `input_directory`, in one process per core."""
    output_directory.mkdir(exist_ok=True)
    names = "\0".join(path.name for path in sorted(input_directory.iterdir())).encode()
    xargs = "xargs", "-0", "-P", CORE_COUNT, "-I", "{}"
    pngquant = PNGQUANT, *options, "--force", "--output", output_directory / "{}", "{}"
    run_command(*xargs, *pngquant, input=names, cwd=input_directory)


def measure_butteraugli(paths):
    """Return the butteraugli 3-norm between two `paths`, or NaN if it is not installed."""
    if not shutil.which("butteraugli_main"):
        return np.nan
    return float(run_command("butteraugli_main", *paths, stderr=subprocess.DEVNULL).split()[-1])


def compute_geomean(values):
    """Return the geometric mean of `values`, each clamped to at least 1e-12."""
    return math.exp(statistics.fmean(math.log(max(value, 1e-12)) for value in values))


def format_verdict(is_met):
    """Return the table cell that says whether a target is met."""
    return "met" if is_met else "MISSED"


def print_table(title, headings, rows):
    """Print a Markdown table, flushing each of `rows` as soon as it is computed."""
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
