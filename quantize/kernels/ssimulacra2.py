"""The loops of SSIMULACRA2. Planes are float32, with R, G, B or X, Y, B on the first axis."""

import numpy as np

from quantize.kernels import simd
from quantize.kernels.arrays import Doubles3D, Floats, Floats2D, Floats3D, Words2D
from quantize.kernels.coordinates import apply_matrix, compute_cube_root
from quantize.kernels.runtime.kernel import Kernel, kernel_helper
from quantize.kernels.simd import LANES, absolute, load, minimum, reduce_sum, splat, store

RADIUS = 4  # pixels
# From the center outward: the impulse response of the metric's recursive Gaussian (sigma 1.5).
TAPS = (0.26462110, 0.21292859, 0.10933537, 0.03601111, 0.00941437)
WINDOW_SIZE = 2 * RADIUS + 1
GROUP_ROWS = 8  # the unit of rows whose errors are summed, and recomputed after a change
MOMENT_COUNT = 4  # the sum and the difference of the two images, and their squares
BIAS = np.float32(0.0037930732552754493)  # XYB's opsin absorbance bias
STABILIZER = 0.0009  # SSIM's C2


@Kernel
def convert_to_linear_rgb(
    pixels: Words2D, background: int, curve: Floats, planes: Floats3D
) -> None:
    """Composite `pixels` over the gray level `background`, into linear `planes` (3, H, W)."""
    for y in range(len(pixels)):
        source, rows = pixels[y], (planes[0, y], planes[1, y], planes[2, y])
        for x in range(len(source)):
            color = source[x]
            alpha = np.uint32(color >> 24)
            for axis in range(3):
                level = np.uint32(color >> 8 * axis & 255)
                if alpha < 255:
                    level = np.uint32(level * alpha + background * (255 - alpha) + 127) // 255
                rows[axis][x] = curve[np.uint32(level)]


@Kernel
def downsample(planes: Floats3D, first: int, row_count: int, top: int, output: Floats3D) -> None:
    """Average 2 x 2 blocks of `row_count` rows from row `first`, into `output` from row `top`."""
    width = planes.shape[2]
    for axis in range(3):
        for y in range((row_count + 1) // 2):
            upper = planes[axis, first + 2 * y]
            lower = planes[axis, first + min(2 * y + 1, row_count - 1)]
            row = output[axis, top + y]
            for x in range(width // 2):
                left, right = np.uint64(2 * x), np.uint64(2 * x + 1)
                total = upper[left] + lower[left] + upper[right] + lower[right]
                row[x] = total * np.float32(0.25)
            if width & 1:
                row[width // 2] = (upper[width - 1] + lower[width - 1]) * np.float32(0.5)


@Kernel
def convert_to_xyb(planes: Floats2D, rgb_to_lms: Floats2D) -> None:
    """Convert linear RGB `planes` (3, N) to XYB in place, offset so that each axis is positive."""
    apply_matrix(planes, planes.shape[1], rgb_to_lms)
    black, half = compute_cube_root(BIAS), np.float32(0.5)
    for axis in range(3):
        row = planes[axis]
        for index in range(len(row)):
            row[index] = compute_cube_root(max(row[index] + BIAS, np.float32(0))) - black
    first, second, third = planes[0], planes[1], planes[2]
    for index in range(len(first)):
        luma = (first[index] + second[index]) * half
        first[index] = (first[index] - second[index]) * np.float32(7) + np.float32(0.42)
        second[index] = luma + np.float32(0.01)
        third[index] = third[index] - luma + np.float32(0.55)


@kernel_helper
def blur_horizontally(row: Floats, x: int) -> simd.Float32x16:
    """Return the Gaussian blur of LANES columns from `x`, in a `row` padded by RADIUS."""
    value = load(row, x + RADIUS) * splat(TAPS[0])
    for offset in range(1, RADIUS + 1):
        pair = load(row, x + RADIUS - offset) + load(row, x + RADIUS + offset)
        value = value + pair * splat(TAPS[offset])
    return value


@Kernel
def accumulate_error_maps(
    first: Floats2D,
    second: Floats2D,
    top: int,
    row_count: int,
    mask: Floats,
    row_ring: Floats3D,
    moments: Floats2D,
    sums: Doubles3D,
) -> None:
    """Sum the three error maps and their fourth powers, for `row_count` rows from `top`.

    They are added to `sums` (groups, 2, 3), which has an element for every GROUP_ROWS rows.
    SSIM is computed from the sum and the difference of the planes, so equal planes give exactly 0.
    `mask` is 1 for each column, padded with 0 to a multiple of LANES. The scratch buffers
    `row_ring` (WINDOW_SIZE, 2, padded width) and `moments` (MOMENT_COUNT, padded width + 2 RADIUS)
    must be zeroed, which pads the image with zeros.
    """
    height, width = first.shape
    zero, one, half = splat(0), splat(1), splat(0.5)
    for y in range(top - 2 * RADIUS, top + row_count):
        newest = y + RADIUS
        slot = (newest + WINDOW_SIZE) % WINDOW_SIZE
        sum_row, diff_row = row_ring[slot, 0], row_ring[slot, 1]
        if 0 <= newest < height:
            first_row, second_row = first[newest], second[newest]
            for x in range(width):
                sum_row[x], diff_row[x] = first_row[x] + second_row[x], first_row[x] - second_row[x]
        else:
            for x in range(width):
                sum_row[x] = diff_row[x] = 0
        if y < top:
            continue

        middle = y % WINDOW_SIZE
        for plane in range(2):
            for x in range(0, len(mask), LANES):
                value = load(row_ring[middle, plane], x)
                mean, square = value * splat(TAPS[0]), value * value * splat(TAPS[0])
                for offset in range(1, RADIUS + 1):
                    above = middle - offset + WINDOW_SIZE * (middle < offset)
                    below = middle + offset - WINDOW_SIZE * (middle + offset >= WINDOW_SIZE)
                    up, down = load(row_ring[above, plane], x), load(row_ring[below, plane], x)
                    mean = mean + (up + down) * splat(TAPS[offset])
                    square = square + (up * up + down * down) * splat(TAPS[offset])
                store(moments[plane], x + RADIUS, mean)
                store(moments[2 + plane], x + RADIUS, square)

        ssim_sum = ringing = blurring = ssim_4 = ringing_4 = blurring_4 = zero
        for x in range(0, len(mask), LANES):
            sum_mean, diff_mean = blur_horizontally(moments[0], x), blur_horizontally(moments[1], x)
            sum_variance = blur_horizontally(moments[2], x) - sum_mean * sum_mean
            diff_variance = blur_horizontally(moments[3], x) - diff_mean * diff_mean
            loss = diff_variance / ((sum_variance + diff_variance) * half + splat(STABILIZER))
            negated_error = minimum(diff_mean * diff_mean * (loss - one) - loss, zero)
            error = (zero - negated_error) * load(mask, x)
            ssim_sum, ssim_4 = ssim_sum + error, ssim_4 + error * error * (error * error)

            sum_detail = load(row_ring[middle, 0], x) - sum_mean
            diff_detail = load(row_ring[middle, 1], x) - diff_mean
            first_edge = absolute(sum_detail + diff_detail) * half
            second_edge = absolute(sum_detail - diff_detail) * half
            gain = (second_edge - first_edge) / (one + first_edge) * load(mask, x)
            blur = zero - minimum(gain, zero)
            ring = gain + blur
            ringing, ringing_4 = ringing + ring, ringing_4 + ring * ring * (ring * ring)
            blurring, blurring_4 = blurring + blur, blurring_4 + blur * blur * (blur * blur)
        group_sums = sums[(y - top) // GROUP_ROWS]
        group_sums[0, 0] += reduce_sum(ssim_sum)
        group_sums[0, 1] += reduce_sum(ringing)
        group_sums[0, 2] += reduce_sum(blurring)
        group_sums[1, 0] += reduce_sum(ssim_4)
        group_sums[1, 1] += reduce_sum(ringing_4)
        group_sums[1, 2] += reduce_sum(blurring_4)
