"""A linear-light space with a luminance axis and two chroma axes, which are zero for grays."""

import numpy as np

from quantize.color.spaces import CONES_TO_OKLAB, SRGB_TO_CONES, encode_levels
from quantize.core.model import ColorProfile, Colors, FloatArray, pack_channels, view_channels
from quantize.kernels.dither import AXIS_COUNT, convert_to_linear_light

LUMINANCE_WEIGHTS = (0.2126, 0.7152, 0.0722)  # of sRGB's primaries
# For the sensitivity kernel: a scale per axis, the flare, and how strongly blue light attenuates
# the last axis. Tuned with the fit, near the distances of the perceptual working space.
SENSITIVITY_PARAMETERS = np.array([107, 58, 130, 0.02, 0.6], np.float32)


class LinearLightSpace:
    """Converts between an image's colors and points that average as light mixes."""

    def __init__(self, profile: ColorProfile) -> None:
        self._profile = profile
        self._curve = profile.curve.astype(np.float32)
        srgb_to_axes = np.vstack([LUMINANCE_WEIGHTS, (CONES_TO_OKLAB @ SRGB_TO_CONES)[1:]])
        self.rgb_to_axes = (srgb_to_axes @ profile.matrix).astype(np.float32)  # (3, 3), linear

    def to_points(self, colors: Colors) -> FloatArray:
        """Return (N, AXIS_COUNT) float32 points for `colors` (N,)."""
        points = np.empty((len(colors), AXIS_COUNT), np.float32)
        convert_to_linear_light(colors, self._curve, self.rgb_to_axes, points)
        return points

    def to_linear_rgb(self, colors: Colors) -> np.typing.NDArray[np.float64]:
        """Return (N, 3) linear RGB in the image's primaries for `colors` (N,)."""
        return self._profile.curve[view_channels(colors)[:, :3]].astype(float)

    def to_colors(self, linear: FloatArray) -> Colors:
        """Return the opaque 8-bit colors nearest to `linear` RGB (N, 3)."""
        rgb = np.rint(encode_levels(linear, self._profile))
        return pack_channels(np.column_stack([rgb, np.full(len(rgb), 255)]))
