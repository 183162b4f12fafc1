"""Dithering in linear light, so that areas keep their mean light.

A browser shrinks an image by averaging its encoded levels, which changes the hue of a mixture of
distant colors. Two further axes hold the chroma of those levels, so that both means are kept.

Distances and diffused errors are scaled by the visual sensitivity at each pixel's own color, so an
error that is small in a bright area stays small when it diffuses into a dark one.

Each color is rendered as a blend of the neighbors of its own entry, so that no distant entry
appears as an isolated pixel.
"""

from typing import NamedTuple

import numpy as np

from quantize.kernels.arrays import Floats, Floats2D, Floats3D, Ints, Ints2D, Shorts2D, Words
from quantize.kernels.nearest import find_argmin
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import (
    LANES,
    extract_lane,
    load,
    minimum,
    reduce_min,
    splat,
    store,
    where,
)

AXIS_COUNT = 6  # luminance, red-green, yellow-blue, transparency, and the two encoded chromas
LINEAR_AXIS_COUNT = 4
NO_ERROR = (np.float32(0),) * AXIS_COUNT
MIN_STEP_GAIN = 0.2  # the squared error that a step must remove; less is under half a level
MAX_GRAY_CHROMA = 1e-5
GRAY_CHROMA_SCALE = 8  # for a gray that gray entries can mix, so that it gets no colored pixels
ENCODED_RED, ENCODED_YELLOW, LUMINANCE_GAIN, MAX_ERROR_FRACTION = range(4)  # see `BlendOptions`
ABOVE_BONUS_FRACTION = np.float32(0.3)  # of the repeat bonus, for the entry of the pixel above

type Axes = tuple[np.float32, ...]  # AXIS_COUNT values


class BlendOptions(NamedTuple):
    """The parameters of `find_blends`, which takes them as a float32 array."""

    encoded_red: float  # the scale of the red-green axis of the encoded levels; 0 ignores it
    encoded_yellow: float  # the same for yellow-blue
    luminance_gain: float  # on that axis's scale, for a color that no mixture reaches
    # The limit of the diffused squared error, as a fraction of the squared distance to a blend's
    # farthest entry. Keeping the mean tone needs 0.25.
    max_error_fraction: float


class Neighbors(NamedTuple):
    """For each of K entries, the R entries that its colors may use. The first is itself."""

    entries: Ints2D  # (K, R)
    points: Floats3D  # (K, axes, R)


class Blends(NamedTuple):
    """For each of N colors, the nearest convex combination of entries."""

    labels: Ints  # (N,) the undithered entry
    targets: Floats2D  # (N, AXIS_COUNT) the coordinates of the combination
    scales: Floats2D  # (N, AXIS_COUNT) the sensitivity along each axis
    max_errors: Floats  # (N,) the largest squared error that a pixel diffuses
    components: Shorts2D  # (N, S) the S heaviest entries, by ascending luminance
    fractions: Floats2D  # (N, S) their cumulative weights, up to 1


@Kernel
def find_blends(
    coordinates: Floats2D,
    sensitivity: Floats,
    options: Floats,
    neighbors: Neighbors,
    gray_range: Floats,
    penalties: Floats,
    strength: float,
    weights: Floats,
    blends: Blends,
) -> None:
    """Fill `blends` by projecting `coordinates` (N, axes) on the convex hull of their neighbors.

    No mixture lies outside the hull, so diffusing that part of the error would only smear it.
    Starting at the color's entry, there is one Frank-Wolfe step for each of the descending
    `penalties`, which weight the blend's variance so that near entries mix before far ones.
    `sensitivity` is for `compute_sensitivities`, and `options` holds `BlendOptions`. `gray_range`
    (2,) holds the luminances of the darkest and the lightest gray entry. `strength` scales the
    fractions of the entries other than the color's own. `weights` (R,) is scratch.
    """
    zero, one = np.float32(0), np.float32(1)
    for color in range(len(blends.labels)):
        points = neighbors.points[blends.labels[color]]
        source, target, scales = coordinates[color], blends.targets[color], blends.scales[color]
        scales[0], scales[1], scales[2] = compute_sensitivities(source[0], source[2], sensitivity)
        luminance_scale, scales[0] = scales[0], scales[0] * options[LUMINANCE_GAIN]
        scales[3], scales[4], scales[5] = 1, options[ENCODED_RED], options[ENCODED_YELLOW]
        is_gray = abs(source[1]) + abs(source[2]) < MAX_GRAY_CHROMA
        if is_gray and gray_range[0] <= source[0] <= gray_range[1]:
            for axis in (1, 2, 4, 5):
                scales[axis] *= GRAY_CHROMA_SCALE
        for axis in range(AXIS_COUNT):
            target[axis] = points[axis, 0]
        for start in range(0, len(weights), LANES):
            store(weights, start, splat(0))
        weights[0], max_distance, variance = one, zero, zero
        for penalty in penalties:
            # A step toward a neighbor changes the cost by step² norm - 2 step dot.
            best_change, best_start, best_step = splat(0), splat(0), splat(0)
            for start in range(0, points.shape[1], LANES):
                dot, norm = splat(0), splat(1e-6)
                for axis in range(AXIS_COUNT if options[ENCODED_RED] else LINEAR_AXIS_COUNT):
                    delta = (load(points[axis], start) - splat(target[axis])) * splat(scales[axis])
                    dot = dot + delta * splat((source[axis] - target[axis]) * scales[axis])
                    norm = norm + delta * delta
                dot = dot - splat(penalty / 2) * (norm - dot - dot - splat(variance))
                # A negative (away) step removes weight from an entry, which prevents zigzagging.
                weight = load(weights, start)
                step, min_step = minimum(dot / norm, splat(1)), weight / (weight - splat(1.001))
                step = where(step < min_step, min_step, step)
                change = step * (step * norm - dot - dot)
                best_start = where(change < best_change, splat(start), best_start)
                best_step = where(change < best_change, step, best_step)
                best_change = minimum(change, best_change)
            if reduce_min(best_change) > -MIN_STEP_GAIN:
                if penalty == penalties[-1]:
                    break
                continue
            neighbor = find_argmin(best_change, best_start)
            fraction, distance = extract_lane(best_step, neighbor % LANES), zero
            for axis in range(AXIS_COUNT):
                offset = points[axis, neighbor] - target[axis]
                distance += (offset * scales[axis]) * (offset * scales[axis])
                target[axis] += fraction * offset
            max_distance = max(max_distance, distance)
            variance = (one - fraction) * (variance + fraction * distance)
            for start in range(0, len(weights), LANES):
                store(weights, start, load(weights, start) * splat(one - fraction))
            weights[neighbor] += fraction
        scales[0] = luminance_scale
        blends.max_errors[color] = options[MAX_ERROR_FRACTION] * max_distance
        if blends.fractions.shape[1]:
            weights[0] += np.float32(1 / strength - 1)
            _store_components(weights, neighbors, blends, color)


@kernel_helper
def _store_components(weights: Floats, neighbors: Neighbors, blends: Blends, color: int) -> None:
    """Move the largest `weights` into row `color` of `blends`, by insertion sort on luminance.

    With this order, similar colors put their light pixels at the same positions of the pattern.
    """
    label, total = blends.labels[color], np.float32(0)
    components, fractions = blends.components[color], blends.fractions[color]
    luminances = neighbors.points[label, 0]
    for count in range(len(fractions)):
        min_negated, best_start = splat(0), splat(0)
        for start in range(0, len(weights), LANES):
            negated = splat(0) - load(weights, start)
            best_start = where(negated < min_negated, splat(start), best_start)
            min_negated = minimum(negated, min_negated)
        best, index = find_argmin(min_negated, best_start), count
        while index and weights[best] > 0 and luminances[components[index - 1]] > luminances[best]:
            components[index], fractions[index] = components[index - 1], fractions[index - 1]
            index -= 1
        components[index], fractions[index] = best, weights[best]
        total += weights[best]
        weights[best] = 0
    cumulative = np.float32(0)
    for index in range(len(fractions)):
        cumulative += fractions[index]
        components[index] = neighbors.entries[label, components[index]]
        fractions[index] = cumulative / total


@Kernel
def apply_thresholds(strip: Ints2D, first_row: int, blends: Blends, thresholds: Floats2D) -> None:
    """Replace each color index in `strip` with an entry of its blend, by ordered dithering."""
    mask = len(thresholds) - 1  # the side is a power of two
    for y in range(strip.shape[0]):
        for x in range(strip.shape[1]):
            color, threshold, rank = strip[y, x], thresholds[(first_row + y) & mask, x & mask], 0
            for index in range(blends.fractions.shape[1] - 1):
                rank += blends.fractions[color, index] <= threshold
            strip[y, x] = blends.components[color, rank]


@Kernel
def diffuse_errors(
    strip: Ints2D,
    first_row: int,
    blends: Blends,
    neighbors: Neighbors,
    taps: Floats,
    strength: float,
    modulation: Floats3D,
    row_errors: Floats3D,
    previous_entries: Ints,
) -> None:
    """Replace each color index in `strip` with an entry, by serpentine error diffusion.

    `taps` (6,) holds the weights for the next pixel, the one after it, the three below in scan
    order, and the one two rows below. A `strength` under 1 also biases each pixel toward its
    undithered entry. `modulation` is empty, or (2, height, width): the fraction of the incoming
    error that each pixel corrects, and the extra error that it accepts to repeat the entry before
    or above it, which compresses better.
    `row_errors` (3, width + 2, AXIS_COUNT) and `previous_entries` (width + 2,) persist between
    strips.
    """
    width = strip.shape[1]
    zero, one = np.float32(0), np.float32(1)
    bias = one - np.float32(strength)
    for row in range(strip.shape[0]):
        y = first_row + row
        incoming, below = row_errors[y % 3], row_errors[(y + 1) % 3]
        two_below, direction = row_errors[(y + 2) % 3], -1 if y & 1 else 1
        last = older = NO_ERROR  # the residuals of the two preceding pixels
        for step in range(width):
            x = width - 1 - step if y & 1 else step
            color, column = strip[row, x], x + 1
            entry, residual = blends.labels[color], NO_ERROR
            if blends.max_errors[color] > 0:
                gain = modulation[0, row, x] if len(modulation) else one
                bonus = modulation[1, row, x] if len(modulation) else zero
                points, entries = neighbors.points[entry], neighbors.entries[entry]
                scales = _read_axes(blends.scales[color])
                error = _add_scaled(_read_axes(incoming[column]), taps[1], older)
                target = _multiply(scales, _read_axes(blends.targets[color]))
                query = adjusted = _add_scaled(target, gain, _add_scaled(error, taps[0], last))
                if bias:
                    own = _multiply(scales, _read_axes(points[:, 0]))
                    query = _add_scaled(adjusted, bias, _add_scaled(own, -one, adjusted))
                before, above = previous_entries[column - direction], previous_entries[column]
                best_cost, best_start = splat(np.inf), splat(0)
                for start in range(0, len(entries), LANES):
                    indices, above_bonus = load(entries, start), bonus * ABOVE_BONUS_FRACTION
                    cost = where(indices != splat(before), splat(0), splat(-bonus))
                    cost = cost + where(indices != splat(above), splat(0), splat(-above_bonus))
                    for axis in range(AXIS_COUNT):
                        delta = load(points[axis], start) * splat(scales[axis]) - splat(query[axis])
                        cost = cost + delta * delta
                    best_start = where(cost < best_cost, splat(start), best_start)
                    best_cost = minimum(cost, best_cost)
                best = find_argmin(best_cost, best_start)

                chosen = _multiply(scales, _read_axes(points[:, best]))
                residual, squared_norm = _add_scaled(adjusted, -one, chosen), zero
                for axis in range(AXIS_COUNT):
                    squared_norm += residual[axis] * residual[axis]
                if squared_norm > blends.max_errors[color]:
                    scale = np.sqrt(blends.max_errors[color] / squared_norm)
                    residual = _add_scaled(NO_ERROR, scale, residual)
                entry = entries[best]
            strip[row, x] = previous_entries[column] = entry
            older, last = last, residual
            for axis in range(AXIS_COUNT):
                below[column - direction, axis] += taps[2] * residual[axis]
                below[column, axis] += taps[3] * residual[axis]
                below[column + direction, axis] += taps[4] * residual[axis]
                two_below[column, axis] = taps[5] * residual[axis]


@kernel_helper
def _read_axes(row: Floats) -> Axes:
    return row[0], row[1], row[2], row[3], row[4], row[5]


@kernel_helper
def _multiply(a: Axes, b: Axes) -> Axes:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3], a[4] * b[4], a[5] * b[5]


@kernel_helper
def _add_scaled(a: Axes, factor: np.float32, b: Axes) -> Axes:
    """Return `a` + `factor` * `b`."""
    c = _multiply(b, (factor, factor, factor, factor, factor, factor))
    return a[0] + c[0], a[1] + c[1], a[2] + c[2], a[3] + c[3], a[4] + c[4], a[5] + c[5]


BACKGROUND_LUMINANCE = np.float32(0.2)  # behind a translucent color
ALPHA_SCALE = np.float32(150)  # the distance from opaque to transparent; black to white is 300


@Kernel
def convert_to_linear_light(
    colors: Words, curve: Floats, rgb_to_axes: Floats2D, points: Floats2D
) -> None:
    """Fill `points` (N, AXIS_COUNT) with the coordinates of `colors`.

    `curve` (256,) decodes levels to linear RGB, which `rgb_to_axes` (3, 3) maps to the three axes.
    Its chroma rows also give the last two axes, from the encoded levels.
    """
    for index in range(len(colors)):
        color = colors[index]
        red, green, blue = curve[color & 255], curve[color >> 8 & 255], curve[color >> 16 & 255]
        alpha = np.float32(np.int32(color >> 24)) / np.float32(255)
        for axis in range(3):
            row = rgb_to_axes[axis]
            points[index, axis] = alpha * (row[0] * red + row[1] * green + row[2] * blue)
        red, green = np.float32(np.int32(color & 255)), np.float32(np.int32(color >> 8 & 255))
        blue = np.float32(np.int32(color >> 16 & 255))
        for axis in range(1, 3):
            row = rgb_to_axes[axis]
            points[index, 3 + axis] = alpha * (row[0] * red + row[1] * green + row[2] * blue)
        points[index, 0] += (np.float32(1) - alpha) * BACKGROUND_LUMINANCE
        points[index, 3] = (np.float32(1) - alpha) * ALPHA_SCALE


@kernel_helper
def _compute_slope(level: np.float32) -> np.float32:
    """Return `level ** (-5/8)`, which approximates a cube root's slope using only square roots."""
    return np.float32(1) / np.sqrt(level * np.sqrt(np.sqrt(level)))


@kernel_helper
def compute_sensitivities(
    luminance: np.float32, yellowness: np.float32, parameters: Floats
) -> tuple[np.float32, np.float32, np.float32]:
    """Return the visible difference per unit of light along each of the three axes, at one color.

    `parameters` (5,) holds a factor for each axis, the flare, and the weight with which blue light
    reduces the sensitivity along the last axis.
    """
    level = max(luminance, np.float32(0)) + parameters[3]
    slope = _compute_slope(level)
    blue_slope = _compute_slope(level + parameters[4] * max(-yellowness, np.float32(0)))
    return parameters[0] * slope, parameters[1] * slope, parameters[2] * blue_slope
