"""Scales high-bit-depth grayscale to 8 bits. Pillow's conversion would clip it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from quantize.color.pixels import describe_merged_levels
from quantize.core.counts import merge_counts
from quantize.core.parallel import split_rows
from quantize.formats.tiff_tags import (
    BITS_PER_SAMPLE,
    PHOTOMETRIC,
    SAMPLE_FORMAT,
    UNSIGNED,
    WHITE_IS_ZERO,
)

NO_DATA_VALUES = (-9999, -32768, -99999)  # common sentinels in measurement data
MAX_MAGNITUDE = 1e30  # larger magnitudes are also sentinels
TAIL_FRACTION = 0.01  # of the distinct values at each end; only these can be outliers
OVERSHOOT_FRACTION = 0.01  # of the nominal range, tolerated from resampling and rounding
MAX_OUTLIER_FRACTION = 0.001  # of the pixels, tolerated outside the nominal range


def scale_to_8_bits(image: Image.Image) -> tuple[Image.Image, str | None]:
    """Return `image` scaled to mode L or LA, and a note if that lost or rescaled levels."""
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(BITS_PER_SAMPLE, (0,))[0]
    sample_format = tags.get(SAMPLE_FORMAT, (UNSIGNED,))[0]
    is_uint32 = image.mode == "I" and bits == 32 and sample_format == UNSIGNED

    def read_strip(rows: slice) -> NDArray[Any]:
        values = np.asarray(image.crop((0, rows.start, image.width, rows.stop)))
        return values.view(np.uint32) if is_uint32 else values  # Pillow reads them as signed

    strips = map(read_strip, split_rows(image.height, image.width))
    finite_strips = (strip[np.isfinite(strip)] for strip in strips)
    levels, counts = merge_counts(np.unique(strip, return_counts=True) for strip in finite_strips)
    levels = levels.astype(float)
    is_inlier = _find_inliers(levels)
    max_level = levels[is_inlier].max(initial=0)
    if image.mode == "F":
        white = 1
    elif image.mode != "I" or image.format == "PPM":
        white = 4095 if bits == 12 else 65535
    elif is_uint32 and max_level >= 1 << 24:
        white = 2**32 - 1
    else:
        white = 255 if max_level <= 255 else 65535  # 32 bits imply no range
    low, high = _choose_range(levels[is_inlier], counts[is_inlier], white)

    def to_gray(values: NDArray[Any]) -> NDArray[np.uint8]:
        stretched = (values.astype(float) - low) * (255 / (high - low or 1))
        return np.rint(np.nan_to_num(stretched)).clip(0, 255).astype(np.uint8)

    transparent_level = image.info.get("transparency")
    has_alpha = isinstance(transparent_level, int)
    gray = np.empty((image.height, image.width, 2 if has_alpha else 1), np.uint8)
    for rows in split_rows(image.height, image.width):
        values = read_strip(rows)
        gray[rows, :, 0] = to_gray(values)
        if has_alpha:
            gray[rows, :, 1] = (values != transparent_level) * np.uint8(255)
    if tags.get(PHOTOMETRIC) == WHITE_IS_ZERO:
        gray[..., 0] ^= 255
    note = describe_merged_levels(len(levels), len(set(to_gray(levels).tobytes())))
    if note is None and (counts.sum() < image.width * image.height or not is_inlier.all()):
        note = "values far outside the others were clipped"
    if note is None and (low, high) != (0, white):
        note = f"its values from {low:g} to {high:g} were scaled to the range 0 to 255"
    return Image.fromarray(gray if has_alpha else gray[..., 0]), note


def _find_inliers(levels: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return a mask of the sorted `levels` that are neither sentinels nor beyond a wide gap."""
    is_inlier = (np.abs(levels) < MAX_MAGNITUDE) & ~np.isin(levels, NO_DATA_VALUES)
    if np.isin(levels - 1, NO_DATA_VALUES).any():  # an adjacent value means it is no sentinel
        is_inlier = np.abs(levels) < MAX_MAGNITUDE
    inliers = levels[is_inlier]
    tail = max(1, int(TAIL_FRACTION * len(inliers)))
    if len(inliers) < 2 * tail + 2:
        return is_inlier
    gaps = np.flatnonzero(np.diff(inliers) > inliers[-1 - tail] - inliers[tail])
    low = inliers[gaps[gaps < tail].max(initial=-1) + 1]
    high = inliers[gaps[gaps >= len(inliers) - 1 - tail].min(initial=len(inliers) - 1)]
    return is_inlier & (levels >= low) & (levels <= high)


def _choose_range(
    levels: NDArray[np.float64], counts: NDArray[Any], white: int
) -> tuple[float, float]:
    """Return the black and white levels: (0, `white`) if nearly all pixels are in that range."""
    slack = OVERSHOOT_FRACTION * white if white == 1 else 0
    outside_count = counts[(levels < -slack) | (levels > white + slack)].sum()
    if outside_count <= MAX_OUTLIER_FRACTION * counts.sum():
        return 0, white
    return levels[0], levels[-1]
