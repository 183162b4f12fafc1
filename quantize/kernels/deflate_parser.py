"""Rate-distortion optimized parsing of palette indices for deflate.

A deflate stream encodes a row as literals, runs and copies of earlier pixels, and a copy costs
about the same number of bits at any length. Each copy source has a path, which is extended pixel
by pixel until starting a new copy is cheaper. The row takes the path with the minimum of
error + `rd_lambda` * bits. The deflate encoder later finds the resulting matches.
"""

from typing import NamedTuple

import numpy as np

from quantize.kernels.arrays import Bytes, Bytes2D, Floats, Floats2D, Floats3D, Ints, Ints2D
from quantize.kernels.dither import Neighbors
from quantize.kernels.nearest import find_argmin
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import (
    LANES,
    Float32x16,
    find_highest_bit,
    load,
    minimum,
    reduce_min,
    splat,
    store,
    where,
)

COPY_COLUMNS = 32  # copy sources in each of the rows above a pixel that near copies read
COPY_RADIUS = COPY_COLUMNS // 2  # columns
WINDOW_BYTES = 32_768  # deflate's maximum match distance
MIN_MATCH = 3  # pixels
HASH_LENGTH = 6  # labels per hash key
HASH_SLOTS = 1 << 15
LITERAL = -1  # a token >= 0 is the index of a near copy source
RUN = -2
FAR = -3
ZERO = np.float32(0)
INFINITE_COST = np.float32(1e20)
STRICT_ALPHA = np.float32(1e12)  # alpha weight that preserves full transparency and opacity
# Tuned for SSIMULACRA2 per byte. A copy costs log2(distance) bits more.
COPY_BITS = np.float32(8.5)
RUN_BITS = np.float32(9.5)
# The fractions of the errors above and to the left that a pixel corrects: (textured, smooth).
# A long run of one error is cheap to encode, and so is its correction in the next row, but the two
# are a visible streak. So in a smooth area, errors accumulate along the row and not across rows.
ABOVE_GAINS = np.float32(0.3), np.float32(0.1)
LEFT_GAINS = np.float32(0.25), np.float32(0.52)
LEFT_GAIN_RELIEF = np.float32(0.14)  # at a lambda of 0, runs are rare and diffusion only adds noise
BELOW_WEIGHT = np.float32(0.24)  # of an error, for the pixel below; the diagonal ones get the rest
DIAGONAL_WEIGHT = np.float32(0.38)
MAX_ERROR = np.float32(25)  # limit of the diffused error on each axis

type Point = tuple[np.float32, np.float32, np.float32, np.float32]
type ChannelWeights = tuple[np.float32, np.float32]  # for the color axes, and for alpha


class DeflateBand(NamedTuple):
    """Consecutive rows. The fourth coordinate is 0 for opaque pixels, and absent if all are."""

    points: Floats3D  # (3 or 4, height, width)
    weights: Floats2D  # (height, width) masking weights
    smoothness: Floats2D  # from 0 in texture to 1
    alpha_weights: Floats2D  # weights of the fourth axis; empty without one
    labels: Bytes2D  # the nearest entries
    far_distances: Ints2D  # see `find_far_matches`
    is_fixed: Bytes2D  # 1 where a pixel keeps its label at any lambda


class Codebook(NamedTuple):
    """The palette, and the candidate literals for each nearest entry."""

    centers: Floats2D  # (K, 4)
    neighbors: Neighbors
    bits: Floats2D  # (K, R) literal cost of each neighbor


class DeflatePaths(NamedTuple):
    """Scratch buffers. Costs are relative to the cheapest path so far, so they stay small.

    Copies read R rows, a power of two, and so have S = R * COPY_COLUMNS sources.
    """

    history: Floats3D  # (R, 4, width + COPY_COLUMNS) centers of the previous rows
    errors: Floats2D  # (4, S) residual of each source's path
    costs: Floats  # (S,) cost of each path
    starts: Floats  # (S,) first column of each path's copy
    opening_costs: Floats  # (S,) cost of starting a copy
    row_errors: Floats2D  # (4, width + 2) errors from the row above; zeros at the start
    tokens: Ints2D  # (4, width) for the best path to each pixel: token, start, entry; far entry


@Kernel
def find_far_matches(labels: Bytes, width: int, hash_table: Ints, far_distances: Ints) -> None:
    """Write the distance from each pixel to the previous occurrence of its `HASH_LENGTH` labels.

    `labels` and `far_distances` are (N,). `far_distances` and `hash_table` (HASH_SLOTS,) start as
    zeros. The distance stays 0 if there is no occurrence in deflate's window.
    """
    for pixel in range(len(labels) - HASH_LENGTH):
        key = 0
        for offset in range(HASH_LENGTH):
            key = key << 8 | labels[pixel + offset]
        slot = (key * 0x2545F4914F6CDD1D >> 40) & HASH_SLOTS - 1
        distance = pixel + 1 - hash_table[slot]
        if hash_table[slot] and 1 < distance < WINDOW_BYTES - WINDOW_BYTES // (width + 1) - 1:
            far_distances[pixel] = distance
        hash_table[slot] = pixel + 1


@kernel_helper
def subtract_center(color: Point, centers: Floats2D, entry: int) -> Point:
    """Return the error of representing `color` by `centers[entry]`."""
    p, q, r, a = centers[entry, 0], centers[entry, 1], centers[entry, 2], centers[entry, 3]
    return color[0] - p, color[1] - q, color[2] - r, color[3] - a


@kernel_helper
def add_scaled_error(target: Point, fractions: ChannelWeights, error: Point) -> Point:
    """Return `target` + `fractions` * `error`."""
    p, q, r = fractions[0] * error[0], fractions[0] * error[1], fractions[0] * error[2]
    return target[0] + p, target[1] + q, target[2] + r, target[3] + fractions[1] * error[3]


@kernel_helper
def compute_error_cost(error: Point, weights: ChannelWeights) -> np.float32:
    """Return the weighted squared norm of `error`."""
    squared = error[0] * error[0] + error[1] * error[1] + error[2] * error[2]
    return weights[0] * squared + weights[1] * error[3] * error[3]


@kernel_helper
def compute_gains(smoothness: np.float32, rd_lambda: np.float32) -> tuple[np.float32, np.float32]:
    """Return the fractions of the errors above and to the left that a pixel corrects."""
    above = ABOVE_GAINS[0] + (ABOVE_GAINS[1] - ABOVE_GAINS[0]) * smoothness
    smooth_left = LEFT_GAINS[1] - LEFT_GAIN_RELIEF / (np.float32(1) + rd_lambda)
    return above, LEFT_GAINS[0] + (smooth_left - LEFT_GAINS[0]) * smoothness


@kernel_helper
def get_target_color(
    band: DeflateBand,
    centers: Floats2D,
    row_errors: Floats2D,
    y: int,
    x: int,
    rd_lambda: np.float32,
) -> tuple[Point, ChannelWeights]:
    """Return a pixel's color plus the error from above, and the gains for the error from the left.

    A pixel that equals a palette entry receives no error, so flat areas stay flat.
    """
    alpha, diffuses_alpha = ZERO, False
    if len(band.points) == 4:
        alpha, diffuses_alpha = band.points[3, y, x], band.alpha_weights[y, x] < STRICT_ALPHA
    point = band.points[0, y, x], band.points[1, y, x], band.points[2, y, x], alpha
    error = subtract_center(point, centers, band.labels[y, x])
    is_exact = compute_error_cost(error, (np.float32(1), np.float32(1))) == 0
    gain, left_gain = (ZERO, ZERO) if is_exact else compute_gains(band.smoothness[y, x], rd_lambda)
    gains = gain, gain if diffuses_alpha else ZERO
    above = row_errors[0, x + 1], row_errors[1, x + 1], row_errors[2, x + 1], row_errors[3, x + 1]
    return add_scaled_error(point, gains, above), (left_gain, left_gain if diffuses_alpha else ZERO)


@kernel_helper
def clamp_error(error: np.float32) -> np.float32:
    return min(max(error, -MAX_ERROR), MAX_ERROR)


@kernel_helper
def score_literals(
    codebook: Codebook, label: int, adjusted: Point, weights: ChannelWeights, rd_lambda: np.float32
) -> tuple[Float32x16, Float32x16]:
    """Return the per-lane minimum cost among the neighbors of `label`, for `find_argmin`."""
    min_costs, min_offsets = splat(np.inf), splat(0)
    neighbors = codebook.neighbors.points[label]
    for start in range(0, neighbors.shape[1], LANES):
        p = splat(adjusted[0]) - load(neighbors[0], start)
        q = splat(adjusted[1]) - load(neighbors[1], start)
        r = splat(adjusted[2]) - load(neighbors[2], start)
        a = splat(adjusted[3]) - load(neighbors[3], start)
        cost = splat(weights[0]) * (p * p + q * q + r * r) + splat(weights[1]) * a * a
        cost = cost + splat(rd_lambda) * load(codebook.bits[label], start)
        min_offsets = where(cost < min_costs, splat(start), min_offsets)
        min_costs = minimum(cost, min_costs)
    return min_costs, min_offsets


@kernel_helper
def extend_copies(
    paths: DeflatePaths,
    y: int,
    x: int,
    target: Point,
    adjusted: Point,
    left_gains: ChannelWeights,
    weights: ChannelWeights,
    best_cost: np.float32,
) -> tuple[Float32x16, Float32x16]:
    """Extend or restart the path of each copy source with pixel (`y`, `x`).

    Return the per-lane minimum cost of the copies of at least `MIN_MATCH`, for `find_argmin`.
    """
    errors = paths.errors
    errors_p, errors_q, errors_r, errors_a = errors[0], errors[1], errors[2], errors[3]
    copy_costs, copy_offsets, fraction = splat(np.inf), splat(0), splat(left_gains[0])
    for start in range(0, len(paths.costs), LANES):
        history = paths.history[y - 1 - start // COPY_COLUMNS & len(paths.history) - 1]
        column = x + start % COPY_COLUMNS
        extend_cost = load(paths.costs, start) - splat(best_cost)
        open_cost = load(paths.opening_costs, start)
        is_opened = open_cost < extend_cost
        p: Float32x16 = splat(target[0]) + fraction * load(errors_p, start)
        p = where(is_opened, splat(adjusted[0]), p) - load(history[0], column)
        q: Float32x16 = splat(target[1]) + fraction * load(errors_q, start)
        q = where(is_opened, splat(adjusted[1]), q) - load(history[1], column)
        r: Float32x16 = splat(target[2]) + fraction * load(errors_r, start)
        r = where(is_opened, splat(adjusted[2]), r) - load(history[2], column)
        squared = p * p + q * q + r * r
        cost: Float32x16 = minimum(open_cost, extend_cost) + splat(weights[0]) * squared
        if weights[1]:
            a: Float32x16 = splat(target[3]) + splat(left_gains[1]) * load(errors_a, start)
            a = where(is_opened, splat(adjusted[3]), a) - load(history[3], column)
            cost = cost + splat(weights[1]) * a * a
            store(errors_a, start, a)
        match_start = where(is_opened, splat(x), load(paths.starts, start))
        store(errors_p, start, p)
        store(errors_q, start, q)
        store(errors_r, start, r)
        store(paths.costs, start, cost)
        store(paths.starts, start, match_start)
        cost = where(match_start <= splat(x + 1 - MIN_MATCH), cost, splat(np.inf))
        copy_offsets = where(cost < copy_costs, splat(start), copy_offsets)
        copy_costs = minimum(cost, copy_costs)
    return copy_costs, copy_offsets


@kernel_helper
def search_row(
    band: DeflateBand,
    codebook: Codebook,
    y: int,
    rd_lambda: np.float32,
    paths: DeflatePaths,
    out: Bytes,
) -> None:
    """Fill `paths.tokens` for row `y`. `out` tracks the best path, for far copies to read."""
    width = band.labels.shape[1]
    centers = codebook.centers
    tokens = paths.tokens
    errors = paths.errors
    for source in range(len(paths.costs)):
        paths.costs[source] = INFINITE_COST
    error = run_error = far_error = (ZERO, ZERO, ZERO, ZERO)
    best_cost, run_cost, far_cost = ZERO, INFINITE_COST, INFINITE_COST
    entry = run_entry = run_start = far_entry = far_start = far_distance = 0
    for x in range(width):
        label, pixel = band.labels[y, x], y * width + x
        if band.is_fixed[y, x]:  # the paths skip this pixel
            out[pixel], tokens[0, x], tokens[1, x] = label, LITERAL, x
            for field in range(3 if x else 0):
                tokens[field, x] = tokens[field, x - 1]
            continue
        weights = band.weights[y, x], band.alpha_weights[y, x] if len(band.points) == 4 else ZERO
        target, left_gains = get_target_color(band, centers, paths.row_errors, y, x, rd_lambda)
        adjusted = add_scaled_error(target, left_gains, error)

        color = add_scaled_error(target, left_gains, run_error)
        run_error = subtract_center(color, centers, run_entry)
        run_cost += compute_error_cost(run_error, weights) - best_cost
        new_error = subtract_center(adjusted, centers, entry)
        new_cost = compute_error_cost(new_error, weights) + rd_lambda * RUN_BITS
        if new_cost < run_cost:
            run_cost, run_error, run_entry, run_start = new_cost, new_error, entry, x

        if far_distance:
            far_entry = int(out[pixel - far_distance])
            color = add_scaled_error(target, left_gains, far_error)
            far_error = subtract_center(color, centers, far_entry)
            far_cost += compute_error_cost(far_error, weights) - best_cost
        distance = int(band.far_distances[y, x])
        if distance:
            new_entry = int(out[pixel - distance])
            new_error = subtract_center(adjusted, centers, new_entry)
            copy_cost = rd_lambda * estimate_copy_bits(distance)
            new_cost = compute_error_cost(new_error, weights) + copy_cost
            if new_cost < far_cost:
                far_cost, far_error, far_entry = new_cost, new_error, new_entry
                far_start, far_distance = x, distance

        min_costs, min_offsets = score_literals(codebook, label, adjusted, weights, rd_lambda)
        copy_costs, copy_offsets = extend_copies(
            paths, y, x, target, adjusted, left_gains, weights, best_cost
        )
        best_cost = reduce_min(min_costs)
        copy_cost = reduce_min(copy_costs)
        token = LITERAL
        begin = x
        if run_cost < best_cost and x + 1 - run_start >= MIN_MATCH:
            best_cost, token, begin, entry, error = run_cost, RUN, run_start, run_entry, run_error
        if far_cost < best_cost and x + 1 - far_start >= MIN_MATCH:
            best_cost, token, begin, entry, error = far_cost, FAR, far_start, far_entry, far_error
        if copy_cost < best_cost:
            best_cost, token = copy_cost, find_argmin(copy_costs, copy_offsets)
            begin = int(paths.starts[token])
            entry = int(out[pixel - get_copy_distance(token, width)])
            error = errors[0, token], errors[1, token], errors[2, token], errors[3, token]
        elif token == LITERAL:
            entry = int(codebook.neighbors.entries[label, find_argmin(min_costs, min_offsets)])
            error = subtract_center(adjusted, centers, entry)
        tokens[0, x], tokens[1, x], tokens[2, x], tokens[3, x] = token, begin, entry, far_entry
        is_new = token != LITERAL and (tokens[0, x - 1] != token or tokens[1, x - 1] != begin)
        write_token(band, tokens, x, max(begin, x - COPY_COLUMNS) if is_new else x, y, out)


@kernel_helper
def estimate_copy_bits(distance: int) -> np.float32:
    return COPY_BITS + np.float32(find_highest_bit(max(distance, 1)))


@kernel_helper
def get_copy_distance(source: int, width: int) -> int:
    """Return the distance in pixels to the near copy source with index `source`."""
    return (source // COPY_COLUMNS + 1) * width + COPY_RADIUS - source % COPY_COLUMNS


@kernel_helper
def write_token(
    band: DeflateBand, tokens: Ints2D, end: int, begin: int, y: int, out: Bytes
) -> None:
    """Write to `out` the entries of the token that ends at column `end`, from column `begin`."""
    width, token = tokens.shape[1], tokens[0, end]
    for x in range(begin, end + 1):
        pixel = y * width + x
        if band.is_fixed[y, x]:
            continue
        if token >= 0:
            out[pixel] = out[pixel - get_copy_distance(token, width)]
        else:
            out[pixel] = tokens[3, x] if token == FAR else tokens[2, end]


@kernel_helper
def finish_row(
    band: DeflateBand,
    centers: Floats2D,
    y: int,
    rd_lambda: np.float32,
    paths: DeflatePaths,
    out: Bytes,
) -> None:
    """Add row `y` to `paths.history` and diffuse its errors into `paths.row_errors`."""
    width = band.labels.shape[1]
    history = paths.history[y & len(paths.history) - 1]
    row_errors = paths.row_errors
    previous_error = older_error = zero_error = (ZERO, ZERO, ZERO, ZERO)
    for x in range(width + 1):
        error = zero_error
        if x < width:
            entry = out[y * width + x]
            for axis in range(4):
                history[axis, x + COPY_RADIUS] = centers[entry, axis]
            if not band.is_fixed[y, x]:
                target, left_gains = get_target_color(band, centers, row_errors, y, x, rd_lambda)
                color = add_scaled_error(target, left_gains, previous_error)
                p, q, r, a = subtract_center(color, centers, entry)
                error = clamp_error(p), clamp_error(q), clamp_error(r), clamp_error(a)
        diffused = add_scaled_error(zero_error, (BELOW_WEIGHT, BELOW_WEIGHT), previous_error)
        diffused = add_scaled_error(diffused, (DIAGONAL_WEIGHT, DIAGONAL_WEIGHT), older_error)
        diffused = add_scaled_error(diffused, (DIAGONAL_WEIGHT, DIAGONAL_WEIGHT), error)
        row_errors[0, x], row_errors[1, x], row_errors[2, x], row_errors[3, x] = diffused
        older_error, previous_error = previous_error, error


@Kernel
def parse_deflate(
    band: DeflateBand, codebook: Codebook, rd_lambda: float, paths: DeflatePaths, out: Bytes
) -> None:
    """Write to `out` (height * width,) the palette indices of `band`.

    `rd_lambda` is in weighted squared error per bit.
    """
    height, width = band.labels.shape
    for source in range(len(paths.costs)):
        distance = get_copy_distance(source, width + 1)  # each row has a filter byte
        is_in_window = 0 < distance <= WINDOW_BYTES
        paths.opening_costs[source] = (
            np.float32(rd_lambda) * estimate_copy_bits(distance) if is_in_window else INFINITE_COST
        )
    for y in range(height):
        search_row(band, codebook, y, np.float32(rd_lambda), paths, out)
        end = width - 1
        while end >= 0:
            write_token(band, paths.tokens, end, paths.tokens[1, end], y, out)
            end = paths.tokens[1, end] - 1
        finish_row(band, codebook.centers, y, np.float32(rd_lambda), paths, out)
