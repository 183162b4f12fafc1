"""Converts HDR (ITU-R BT.2100) and wide-gamut video to sRGB."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from quantize.color import colorimetry
from quantize.color.colorimetry import GAMMAS, HLG, HLG_GAMMA, HLG_PEAK_NITS, PQ, WHITE_NITS
from quantize.color.linear_light import LUMINANCE_WEIGHTS
from quantize.color.spaces import SRGB, UNIT_LEVELS
from quantize.core.model import FloatArray

LEVEL_COUNT = 1 << 16
KNEE = 0.8  # relative to white; brighter light is compressed above it, preserving highlight detail


def convert_video_to_srgb(
    signal: NDArray[np.uint16], transfer: int, primaries: int
) -> NDArray[np.uint8]:
    """Convert (height, width, 3) RGB to sRGB, tone mapping HDR and clipping out-of-gamut colors.

    `transfer` and `primaries` are H.273 code points in `TRANSFERS` and `PRIMARIES`.
    """
    light = _build_linearization_table(transfer)[np.moveaxis(signal, -1, 0)]
    light = np.stack([_mix_channels(light, row) for row in _compute_gamut_matrix(primaries)])
    if transfer == HLG:
        light *= _build_hlg_gain_table()[_to_uint16(_mix_channels(light, LUMINANCE_WEIGHTS))]
    if transfer in (PQ, HLG):
        peak = np.maximum(light.max(axis=0), KNEE)
        excess = peak - KNEE
        # One gain for all channels preserves the hue.
        light *= (KNEE + (1 - KNEE) * excess / (excess + 1 - KNEE)) / peak
    return np.moveaxis(_build_srgb_table()[_to_uint16(light)], 0, -1)


@cache
def _compute_gamut_matrix(primaries: int) -> list[tuple[float, float, float]]:
    """Return the matrix to sRGB, rounded because LAPACK's last bits depend on the CPU."""
    rows = colorimetry.compute_srgb_matrix(colorimetry.PRIMARIES[primaries][1]).round(6).tolist()
    return [(red, green, blue) for red, green, blue in rows]


def _mix_channels(light: FloatArray, weights: tuple[float, float, float]) -> FloatArray:
    """Return the weighted sum of three planes. A matrix product's summation order varies by CPU."""
    return light[0] * weights[0] + light[1] * weights[1] + light[2] * weights[2]


def _to_uint16(fraction: FloatArray) -> NDArray[np.uint16]:
    return np.rint(fraction.clip(0, 1) * (LEVEL_COUNT - 1)).astype(np.uint16)


@cache
def _build_linearization_table(transfer: int) -> FloatArray:
    """Return (LEVEL_COUNT,) linear light relative to white; for HLG, scene light from 0 to 1."""
    signal = np.linspace(0, 1, LEVEL_COUNT)
    if transfer == HLG:
        light = colorimetry.decode_hlg(signal)
    elif transfer == PQ:
        light = colorimetry.decode_pq(signal)
    elif transfer in GAMMAS:
        light = signal ** GAMMAS[transfer]
    else:
        light = np.interp(signal, UNIT_LEVELS, SRGB.curve)
    return light.astype(np.float32)


@cache
def _build_hlg_gain_table() -> FloatArray:
    """Return the gain from scene light to display light for each 16-bit luminance."""
    gains = np.linspace(0, 1, LEVEL_COUNT) ** (HLG_GAMMA - 1) * HLG_PEAK_NITS / WHITE_NITS
    return gains.astype(np.float32)


@cache
def _build_srgb_table() -> NDArray[np.uint8]:
    """Return the nearest sRGB level for each 16-bit linear value."""
    midpoints = (SRGB.curve[1:] + SRGB.curve[:-1]) / 2
    return midpoints.searchsorted(np.linspace(0, 1, LEVEL_COUNT)).astype(np.uint8)
