"""Dithering with small palettes against pngquant: quality scores and batch time."""

import io
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks.common import (
    CORE_COUNT,
    PNGQUANT,
    QUANTIZE,
    copy_as_png,
    format_verdict,
    list_images,
    measure_butteraugli,
    print_table,
    read_pixels,
    run_command,
    run_pngquant_batch,
    time_call,
    time_command,
)
from quantize import quantize
from quantize.color.pixels import pack_array
from quantize.color.spaces import SRGB
from quantize.measure.ssimulacra2 import compute_ssimulacra2

TARGET_SCORE_GAINS = {8: 25, 16: 16}  # SSIMULACRA2 points over pngquant's score, by K
TARGET_BUTTERAUGLI_RATIO = 0.8
TARGET_DITHER = "floyd-steinberg"


def measure_scores(path, k, dither):
    """Return SSIMULACRA2 and butteraugli for `dither`, or for pngquant if `dither` is None."""
    if dither:
        data = quantize(path, k, dither=dither, jobs=1).encode()
    else:
        data = run_command(PNGQUANT, k, "-", input=path.read_bytes())
    pair = pack_array(read_pixels(path)), pack_array(read_pixels(io.BytesIO(data)))
    output_path = path.with_name(f"{path.stem}-{k}-{dither}.tmp.png")
    output_path.write_bytes(data)
    distance = measure_butteraugli([path, output_path])
    output_path.unlink()
    return compute_ssimulacra2([pair], SRGB, 1), distance


def run_dithered(image_directory, temp_directory):
    """Score the images with odd indices, and time all. The constants were tuned on the others."""
    input_directory = temp_directory / "plain-dithered"
    paths = [
        copy_as_png(path, input_directory)
        for path in list_images(image_directory, "kodak", "colorful")
    ]
    held_out_paths = paths[1::2] or paths

    def generate_rows(pool):
        for k, target_gain in TARGET_SCORE_GAINS.items():
            for dither in (None, TARGET_DITHER, "atkinson", "bayer"):
                futures = [pool.submit(measure_scores, path, k, dither) for path in held_out_paths]
                score, distance = np.mean([future.result() for future in futures], axis=0)
                if dither is None:
                    peer_score, peer_distance = score, distance
                gain, ratio = score - peer_score, distance / peer_distance
                target = f"+{target_gain}, {TARGET_BUTTERAUGLI_RATIO}: "
                target += format_verdict(gain >= target_gain and ratio <= TARGET_BUTTERAUGLI_RATIO)
                cells = f"{score:.1f}", f"{gain:+.1f}", f"{distance:.2f}", f"{ratio:.2f}"
                yield [k, dither or "pngquant", *cells, target if dither == TARGET_DITHER else ""]

    with ProcessPoolExecutor(CORE_COUNT, get_context("fork")) as pool:
        headings = ["K", "Dither", "SSIMULACRA2", "Gain", "Butteraugli", "Ratio", "Target"]
        print_table(
            f"Dithered: means of {len(held_out_paths)} photographs", headings, generate_rows(pool)
        )

    def time_batches(k):
        options = "--k", k, "--dither", TARGET_DITHER, "--force", "--quiet"
        seconds = time_command(
            QUANTIZE, input_directory, "-o", temp_directory / "dithered", *options
        )
        peer_seconds = time_call(
            run_pngquant_batch, input_directory, temp_directory / "dithered-pngquant", k
        )[0]
        return [k, f"{seconds:.2f}", f"{peer_seconds:.2f}", format_verdict(seconds <= peer_seconds)]

    headings = ["K", "quantize", "pngquant", "Target: no slower"]
    print_table(
        f"Dithered: seconds for a directory of {len(paths)}",
        headings,
        map(time_batches, TARGET_SCORE_GAINS),
    )
