"""Assigns each pixel its exactly nearest of up to 256 entries, in any working space.

Every entry is tested. `rgb_assignment` is faster for opaque pixels in RGB.
Entries are sorted by color, and a tie goes to the first. Distances equal those of `nearest`.
"""

import numpy as np

from quantize.kernels.arrays import Bytes, Floats, Floats2D, Longs, Words
from quantize.kernels.coordinates import SpaceConversion, convert_colors
from quantize.kernels.nearest import BLOCK_SIZE
from quantize.kernels.pixels import accumulate_counts
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import LANES, Float32x16, load, minimum, splat, store, where

BATCH_SIZE = 512  # pixels that are converted at a time
MAX_UNCHECKED_K = 32  # above it, checking a block for a single color is faster than the search


@kernel_helper
def _is_uniform(pixels: Words) -> bool:
    differences = np.uint32(0)
    for index in range(len(pixels)):
        differences |= pixels[index] ^ pixels[0]
    return bool(differences == 0)


@Kernel
def map_pixels(
    pixels: Words,
    conversion: SpaceConversion,
    entries: Floats2D,
    float_indices: Floats,
    first_opaque: int,
    points: Floats2D,
    counts: Longs,
    indices: Bytes,
) -> None:
    """Fill `indices` with the nearest entry of each of `pixels`, and count them in `counts`.

    `entries` is (D, K), and `float_indices` is `arange(K)`. Opaque pixels skip the entries before
    `first_opaque`. `points` (D, BATCH_SIZE) is scratch, and must hold finite values.
    """
    k = len(float_indices)
    xs, ys, zs, alphas, has_alpha = points[0], points[1], points[2], points[-1], len(points) == 4
    ps, qs, rs, ss = entries[0], entries[1], entries[2], entries[-1]
    for offset in range(0, len(pixels), BATCH_SIZE):
        batch, output = pixels[offset : offset + BATCH_SIZE], indices[offset : offset + BATCH_SIZE]
        convert_colors(batch, False, conversion, points)
        # A block is two vectors, `low` and `high`. Its indices overwrite its values in `xs`.
        for low in range(0, len(batch), BLOCK_SIZE):
            high = low + LANES
            if k > MAX_UNCHECKED_K and low and _is_uniform(batch[low - 1 : low + BLOCK_SIZE]):
                store(xs, low, splat(xs[low - 1]))
                store(xs, high, splat(xs[low - 1]))
                continue
            x, y, z, a = load(xs, low), load(ys, low), load(zs, low), load(alphas, low)
            u, v, w, b = load(xs, high), load(ys, high), load(zs, high), load(alphas, high)
            low_min = high_min = splat(np.inf)
            low_best = high_best = splat(0)
            for entry in range(k):
                p, q, r = splat(ps[entry]), splat(qs[entry]), splat(rs[entry])
                low_cost: Float32x16 = (x - p) * (x - p) + (y - q) * (y - q) + (z - r) * (z - r)
                high_cost: Float32x16 = (u - p) * (u - p) + (v - q) * (v - q) + (w - r) * (w - r)
                if has_alpha:
                    s = splat(ss[entry])
                    low_cost = low_cost + (a - s) * (a - s)
                    high_cost = high_cost + (b - s) * (b - s)
                    if entry < first_opaque:  # the last axis is 0 if opaque
                        low_cost = where(splat(0) < a, low_cost, splat(np.inf))
                        high_cost = where(splat(0) < b, high_cost, splat(np.inf))
                low_best = where(low_cost < low_min, splat(float_indices[entry]), low_best)
                high_best = where(high_cost < high_min, splat(float_indices[entry]), high_best)
                low_min, high_min = minimum(low_cost, low_min), minimum(high_cost, high_min)
            store(xs, low, low_best)
            store(xs, high, high_best)
        for index in range(len(batch)):
            output[index] = np.int32(xs[index])
        accumulate_counts(output, counts)
