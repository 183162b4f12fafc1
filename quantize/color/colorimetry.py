"""The primaries and transfer functions of standard color spaces, by their codes in ITU-T H.273."""

import numpy as np

from quantize.color.spaces import SRGB, UNIT_LEVELS
from quantize.core.model import FloatArray

# Chromaticities (x, y) of white, red, green and blue.
D65 = (0.3127, 0.3290)
PRIMARIES = {
    1: ("sRGB", (*D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)),
    4: ("BT.470 M", (0.310, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08)),
    5: ("BT.601 PAL", (*D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06)),
    6: ("BT.601 NTSC", (*D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    8: ("generic film", (0.310, 0.316, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049)),
    9: ("BT.2020", (*D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046)),
    11: ("DCI-P3", (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)),
    12: ("Display P3", (*D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)),
    22: ("EBU 3213", (*D65, 0.63, 0.34, 0.295, 0.605, 0.155, 0.077)),
}
SRGB_PRIMARIES = PRIMARIES[1][1]
BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)

PQ = 16
HLG = 18
GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
SRGB_LIKE_TRANSFERS = (1, 6, 7, 11, 12, 13, 14, 15)  # sRGB's own curve, and those of video cameras
TRANSFERS = (PQ, HLG, *GAMMAS, *SRGB_LIKE_TRANSFERS)
WHITE_NITS = 203  # HDR's reference white, from BT.2408
PQ_PEAK_NITS = 10_000
HLG_PEAK_NITS = 1000
HLG_GAMMA = 1.2


def compute_srgb_matrix(primaries: tuple[float, ...]) -> FloatArray:
    """Return the (3, 3) Bradford-adapted matrix from linear RGB with `primaries` to linear sRGB."""

    def to_cones(chromaticities: tuple[float, ...]) -> FloatArray:
        x, y = np.reshape(chromaticities, (4, 2)).T
        cones = BRADFORD @ (np.array([x, y, 1 - x - y]) / y)
        relative = cones[:, 1:] / cones[:, :1]
        return relative * np.linalg.solve(relative, np.ones(3))

    return np.linalg.solve(to_cones(SRGB_PRIMARIES), to_cones(primaries))


def build_transfer_curve(code: int) -> tuple[str, FloatArray]:
    """Return the name and (256,) linear light of transfer `code`. HDR reference white is 1."""
    if code == PQ:
        return "PQ", decode_pq(UNIT_LEVELS)
    if code == HLG:
        return "HLG", decode_hlg(UNIT_LEVELS) ** HLG_GAMMA * HLG_PEAK_NITS / WHITE_NITS
    if gamma := GAMMAS.get(code):
        return f"gamma {gamma}", UNIT_LEVELS**gamma
    return "", SRGB.curve


def decode_pq(signal: FloatArray) -> FloatArray:
    """Return display light relative to reference white, for a PQ `signal` from 0 to 1."""
    root = signal ** (32 / 2523)
    light = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    return light * PQ_PEAK_NITS / WHITE_NITS


def decode_hlg(signal: FloatArray) -> FloatArray:
    """Return scene light from 0 to 1, for an HLG `signal` from 0 to 1."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright)
