"""The Python API on colorful photographs, against Pillow's fast octree."""

import numpy as np
from PIL import Image

import quantize
from benchmarks.common import (
    compute_geomean,
    format_verdict,
    generate_mosaics,
    print_table,
    time_call,
)

# By image size, at K = 4, 16, 64 and 256: a quarter of quantette's k-means time over the octree's.
TARGET_TIME_RATIOS = {(768, 512): (0.53, 0.6, 0.83, 1.65), (2304, 1024): (0.23, 0.26, 0.38, 0.9)}


def quantize_with_octree(pixels, k):
    """Return the (k, 3) palette and the (height, width) indices from Pillow's fast octree."""
    image = Image.fromarray(pixels).quantize(k, Image.Quantize.FASTOCTREE)
    return np.reshape(image.getpalette(), (-1, 3)), np.asarray(image)


def run_octree(image_directory, _):
    """Compare time and MSE with the octree on the held-out mosaics."""

    def measure_image(pixels, k):
        """Return both times in ms, and the MSE over that of `best` and over the octree's."""
        seconds, _ = time_call(lambda: quantize.quantize(pixels, k).indices, repeats=9)
        peer_seconds, (palette, indices) = time_call(quantize_with_octree, pixels, k, repeats=9)
        mse, best_mse = (
            quantize.quantize(pixels, k, effort=effort).report["distortion"]["mse"]
            for effort in ("normal", "best")
        )
        return (
            1000 * seconds,
            1000 * peer_seconds,
            mse / best_mse,
            mse / ((palette[indices] - pixels) ** 2).sum(2).mean(),
        )

    def generate_rows():
        for (width, height), targets in TARGET_TIME_RATIOS.items():
            held_out = [*generate_mosaics(image_directory, width, height)][1::2]
            for k, target in zip((4, 16, 64, 256), targets, strict=True):
                ms, peer_ms, *mse_ratios = map(
                    compute_geomean,
                    zip(*(measure_image(pixels, k) for pixels in held_out), strict=True),
                )
                times = [f"{value:.2f}" for value in (ms, peer_ms, ms / peer_ms)]
                yield [
                    f"{width} x {height}",
                    k,
                    *times,
                    target,
                    format_verdict(ms / peer_ms <= target),
                    *(f"{ratio:.3f}" for ratio in mse_ratios),
                ]

    headings = [
        "Pixels",
        "K",
        "ms",
        "Octree ms",
        "Ratio",
        "Target",
        "",
        "MSE / `best`",
        "MSE / octree's",
    ]
    print_table("Array to indices", headings, generate_rows())
