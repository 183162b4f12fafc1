"""The structural similarity index (Wang et al., 2004) with a uniform window."""

import numpy as np

from quantize.kernels.arrays import Ints2D, Words2D
from quantize.kernels.runtime.kernel import Kernel

WINDOW_SIZE = 7  # pixels per side
LUMINANCE_C1 = (0.01 * 255) ** 2
CONTRAST_C2 = (0.03 * 255) ** 2


@Kernel
def sum_ssim(first: Words2D, second: Words2D, shift: int, column_sums: Ints2D) -> float:
    """Return the sum of SSIM over every complete window, for the channel at bit `shift`.

    `column_sums` (4, width) must be zeroed; it accumulates each column over a window's rows.
    """
    height, width = first.shape
    count = WINDOW_SIZE * WINDOW_SIZE
    c1, c2 = LUMINANCE_C1 * count * count, CONTRAST_C2 * count * (count - 1)
    total = 0.0
    for y in range(height):
        for row, sign in ((y, 1), (y - WINDOW_SIZE, -1)):
            for x in range(width if row >= 0 else 0):
                a = np.int32(first[row, x] >> shift & 255)
                b = np.int32(second[row, x] >> shift & 255)
                column_sums[0, x] += sign * a
                column_sums[1, x] += sign * b
                column_sums[2, x] += sign * (a * a + b * b)
                column_sums[3, x] += sign * a * b
        for x in range(width - WINDOW_SIZE + 1 if y >= WINDOW_SIZE - 1 else 0):
            sum_a = sum_b = squares = products = 0
            for offset in range(WINDOW_SIZE):
                sum_a += column_sums[0, x + offset]
                sum_b += column_sums[1, x + offset]
                squares += column_sums[2, x + offset]
                products += column_sums[3, x + offset]
            mean_product, mean_squares = sum_a * sum_b, sum_a * sum_a + sum_b * sum_b
            numerator = (2 * mean_product + c1) * (2 * (count * products - mean_product) + c2)
            total += numerator / ((mean_squares + c1) * (count * squares - mean_squares + c2))
    return total
