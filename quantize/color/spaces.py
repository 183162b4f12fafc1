"""Working spaces, in which the squared distance between two points is their color error.

A translucent color maps to its composite over mid gray, with a fourth coordinate of (1 - alpha) *
norm(white) / 2. Squared distance is then the mean of the squared errors over black and over white,
and opaque colors keep their three coordinates.
"""

from typing import NamedTuple

import numpy as np

from quantize.core.choices import Space
from quantize.core.model import ColorProfile, Colors, FloatArray, pack_channels, view_channels
from quantize.core.rgba import WHITE
from quantize.kernels.coordinates import ALPHA_LENGTH, HALF_WHITE, SpaceConversion, compute_points

LEVELS = np.arange(256, dtype=np.float32)
UNIT_LEVELS = np.arange(256) / 255
SRGB = ColorProfile(
    "sRGB",
    np.where(UNIT_LEVELS <= 0.04045, UNIT_LEVELS / 12.92, ((UNIT_LEVELS + 0.055) / 1.055) ** 2.4),
    np.eye(3),
)

# Björn Ottosson's Oklab (2020): linear sRGB to cone responses, and their cube roots to L, a, b.
SRGB_TO_CONES = np.array(
    [
        [0.4122214708, 0.5363325363, 0.0514459929],
        [0.2119034982, 0.6806995451, 0.1073969566],
        [0.0883024619, 0.2817188376, 0.6299787005],
    ]
)
CONES_TO_OKLAB = np.array(
    [
        [0.2104542553, 0.7936177850, -0.0040720468],
        [1.9779984951, -2.4285922050, 0.4505937099],
        [0.0259040371, 0.7827717662, -0.8086757660],
    ]
)


class OpponentSpace(NamedTuple):
    """A variant of Oklab."""

    scales: tuple[float, float, float]  # of L, a and b; near 255, so that distances are like RGB's
    flare: float  # stray light on a screen, which hides differences between the darkest colors


OPPONENT_SPACES: dict[Space, OpponentSpace] = {
    "oklab": OpponentSpace((255, 255, 255), 0),
    "perceptual": OpponentSpace((300, 255, 345), 0.003),  # tuned for SSIMULACRA2 per byte
}

_NO_MATRIX = np.empty((0, 0), np.float32)
_RGB_CONSTANTS = np.array([0, 127.5, 127.5, 127.5, 127.5 * 3**0.5], np.float32)
_PLAIN_RGB = SpaceConversion(np.empty(0, np.float32), _NO_MATRIX, _NO_MATRIX, _RGB_CONSTANTS)


class WorkingSpace:
    """Converts between an image's colors and points in `rgb` or one of `OPPONENT_SPACES`."""

    def __init__(self, name: Space, profile: ColorProfile) -> None:
        self.profile = profile
        self._opponent = OPPONENT_SPACES.get(name)
        self.is_rgb = self._opponent is None
        self.lightness_axis = 1 if self.is_rgb else 0  # green approximates lightness in RGB
        self.conversion = _PLAIN_RGB
        if self._opponent:
            self._to_cones = SRGB_TO_CONES @ profile.matrix
            self._to_axes = np.array(self._opponent.scales)[:, None] * CONES_TO_OKLAB
            constants = [self._opponent.flare, 0, 0, 0, 0]  # the rest follow from white, below
            arrays = profile.curve, self._to_cones, self._to_axes, constants
            self.conversion = SpaceConversion._make(np.array(array, np.float32) for array in arrays)
            white = self.to_coordinates(np.array([WHITE], np.uint32), 3)[:, 0]
            self.conversion.constants[HALF_WHITE:] = *white / 2, float((white**2).sum()) ** 0.5 / 2

    def to_coordinates(
        self, colors: Colors, dimensions: int, levels: FloatArray | None = None
    ) -> FloatArray:
        """Return (dimensions, N) float32 points for `colors` (N,) or their `levels` (3, N).

        `levels` are unrounded RGB values. Alpha is ignored if `dimensions` is 3.
        """
        if levels is not None and self.is_rgb and dimensions == 3:
            return levels
        points = np.empty((dimensions, len(colors)), np.float32)
        if levels is not None:
            points[:3] = levels
        compute_points(colors, levels is not None, self.conversion, points)
        return points

    def to_colors(self, centers: FloatArray) -> Colors:
        """Return the (K,) 8-bit colors nearest to `centers` (K, 3 or 4)."""
        rgba = np.full((len(centers), 4), 255.0)
        straight = centers[:, :3]
        if centers.shape[1] == 4:
            alpha = 255 - 255 * centers[:, 3] / self.conversion.constants[ALPHA_LENGTH]
            rgba[:, 3] = np.rint(alpha).clip(0, 255)
            gray = self.conversion.constants[HALF_WHITE:ALPHA_LENGTH]
            straight = gray + (straight - gray) * 255 / np.maximum(rgba[:, 3:], 1)
        if self._opponent:
            flare = self._opponent.flare
            cones = (np.linalg.solve(self._to_axes, straight.T) + flare ** (1 / 3)) ** 3 - flare
            straight = encode_levels(np.linalg.solve(self._to_cones, cones).T, self.profile)
        rgba[:, :3] = np.rint(straight).clip(0, 255)
        return pack_channels(rgba)


def encode_levels(linear: FloatArray, profile: ColorProfile) -> FloatArray:
    """Return unrounded levels from 0 to 255 for `linear` light, clipping values out of range."""
    return np.interp(linear, profile.curve, LEVELS)


def convert_to_linear_srgb(colors: Colors, profile: ColorProfile) -> FloatArray:
    """Return (..., 3) linear sRGB for `colors`; values outside 0 to 1 are out of gamut."""
    return profile.curve[view_channels(colors)[..., :3]] @ profile.matrix.T
