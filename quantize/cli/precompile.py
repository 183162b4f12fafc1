"""Speeds up a first run: a second process compiles about half of the kernels that it needs.

Run as a module, it compiles the kernels for the kind of job that its argument names.
"""

import gc
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
lazy import subprocess

from quantize.cli import console
from quantize.core.settings import Settings
from quantize.kernels.runtime import cache, kernel
lazy from quantize.kernels import (
    cluster_merge,
    deflate_parser,
    dither,
    dither_fit,
    lloyd,
    lzw_parser,
    palette_order,
    pixels,
    png_filters,
    rgb_assignment,
    ssimulacra2,
)

CACHED_NOTE = "later runs of this kind will start at once"
UNCACHED_NOTE = (
    "to keep the result, set QUANTIZE_CACHE_DIR to a directory that only you can write to"
)

_processes: list[subprocess.Popen[bytes]] = []  # Popen warns if it is collected while it runs


def set_compile_listener(settings: Settings, quiet: bool) -> None:
    """On the next compilation, print a note unless `quiet`, and start the second process.

    That process needs `settings.jobs` > 1 and a cache directory.
    """

    def on_compile() -> None:
        directory = cache.get_directory()
        if not quiet:
            note = CACHED_NOTE if directory else UNCACHED_NOTE
            console.print_error(f"compiling for this CPU; {note}")
        if settings.jobs > 1 and directory:
            command = [sys.executable, "-Pm", __name__, _classify_job(settings)]
            null = subprocess.DEVNULL
            with suppress(OSError):  # the second process only saves time
                _processes.append(subprocess.Popen(command, stdin=null, stdout=null, stderr=null))

    kernel.compile_listeners[:] = [on_compile]


def _classify_job(settings: Settings) -> str:
    if settings.rd_target:
        return "optimized-gif" if settings.output_format == "gif" else "optimized"
    if settings.dither.method != "none":
        return "dithered"
    return "plain" if settings.palette_size.k <= rgb_assignment.MAX_MASKED_K else "many-colors"


def compile_kernels(job_kind: str) -> None:
    """Compile the kernels for `job_kind` into the cache."""
    merge, assign = cluster_merge.merge_clusters, rgb_assignment.map_by_cells
    refit = dither_fit.accumulate_block_errors, dither_fit.solve_in_gamut
    convert = ssimulacra2.convert_to_linear_rgb, ssimulacra2.convert_to_xyb
    score = *convert, ssimulacra2.downsample, ssimulacra2.accumulate_error_maps
    layout = palette_order.order_palette, png_filters.filter_rows
    # Each should be ready by the time that the main process needs it.
    kernels: dict[str, Sequence[kernel.Kernel[..., Any]]] = {
        "plain": (merge, rgb_assignment.map_by_masks),
        "many-colors": (assign,),
        "dithered": (merge, dither.find_blends, dither.diffuse_errors, *refit),
        "optimized": (deflate_parser.parse_deflate, *score, *layout),
        "optimized-gif": (merge, assign, lzw_parser.parse_lzw, *score),
    }
    for function in (lloyd.run_lloyd, *kernels[job_kind], pixels.accumulate_errors):
        function.load()


if __name__ == "__main__":
    gc.disable()  # Numba makes many objects, and this process is short
    compile_kernels(sys.argv[1])
