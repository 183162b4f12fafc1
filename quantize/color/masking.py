"""Visual masking: an error is less visible in texture than in a smooth area."""

from typing import NamedTuple

import numpy as np

from quantize.core.model import FloatArray
from quantize.kernels.texture import apply_box_blur

# Tuned for SSIMULACRA2 per byte, and for the smooth-area error of `make bench`. With `fine` and
# `coarse` the `_compute_texture` of lightness, a weight is the product of
# ((1 + fine / FINE_TEXTURE) * (1 + coarse / COARSE_TEXTURE)) ** -0.25 and a smoothness factor.
FINE_TEXTURE = 30  # among pixels
COARSE_TEXTURE = 50  # among 2 x 2 blocks
MIN_WEIGHT = 0.3  # no texture hides a large error
SMOOTHNESS_FACTORS = (0.85, 3.9)  # in texture and without any; SSIMULACRA2 undervalues the latter
ANIMATION_SMOOTHNESS_FACTORS = (1.0, 2.0)  # temporal weights already favor a static background
HALF_SMOOTH_DETAIL = 2  # the detail at which that factor is halfway


class Masking(NamedTuple):
    """The visibility of errors in an image. Both arrays are (H, W)."""

    weights: FloatArray  # of squared errors
    smoothness: FloatArray  # from 0 in texture to 1


def compute_masking(lightness: FloatArray, is_animated: bool = False) -> Masking:
    """Return the masking of an image with the (H, W) `lightness`."""
    height, width = lightness.shape
    padded = np.pad(lightness, [(0, height % 2), (0, width % 2)], "edge")
    rows = padded[::2] + padded[1::2]
    coarse = 1 + blur_plane(_compute_texture((rows[:, ::2] + rows[:, 1::2]) / 4)) / COARSE_TEXTURE
    masking = 1 + _compute_texture(lightness) / FINE_TEXTURE
    masking *= coarse.repeat(2, axis=0).repeat(2, axis=1)[:height, :width]
    fraction = HALF_SMOOTH_DETAIL / (HALF_SMOOTH_DETAIL + compute_detail(lightness))
    low, high = ANIMATION_SMOOTHNESS_FACTORS if is_animated else SMOOTHNESS_FACTORS
    factors = low + (high - low) * fraction
    weights = factors * np.maximum(1 / np.sqrt(np.sqrt(masking)), MIN_WEIGHT)
    return Masking(weights, np.sqrt(fraction))


def compute_detail(lightness: FloatArray) -> FloatArray:
    """Return the (H, W) local mean square of the high frequencies. A gradient has none."""
    return blur_plane(blur_plane(np.square(lightness - blur_plane(lightness))))


def blur_plane(plane: FloatArray) -> FloatArray:
    """Return the float32 mean of the 3 x 3 block around each element of `plane` (H, W)."""
    out, scratch = np.empty(plane.shape, np.float32), np.empty(plane.shape[1] + 2, np.float32)
    apply_box_blur(np.ascontiguousarray(plane, np.float32), scratch, out)
    return out


def _compute_texture(plane: FloatArray) -> FloatArray:
    """Return the local mean squared second difference, in the direction where it is lowest.

    It is near 0 along an edge, where an error shows as a jagged line, and high in texture.
    """
    height, width = plane.shape
    padded, doubled = np.pad(plane, 1, "edge"), 2 * plane
    texture = np.full(plane.shape, np.inf, np.float32)
    for y, x in ((0, 0), (0, 1), (0, 2), (1, 0)):
        differences = padded[y:, x:][:height, :width] + padded[2 - y :, 2 - x :][:height, :width]
        differences -= doubled
        np.minimum(texture, blur_plane(np.square(differences, out=differences)), out=texture)
    return blur_plane(texture)
