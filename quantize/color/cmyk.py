"""Converts CMYK without a profile to sRGB, using the Neugebauer model.

Halftone dots overlap at random, so each combination of the four inks covers a known fraction of the
paper. The color is the mean of those overprints, weighted by area.
"""

import numpy as np
from numpy.typing import NDArray

from quantize.core.model import FloatArray


def _parse_levels(hex_codes: str) -> FloatArray:
    return np.frombuffer(bytes.fromhex(hex_codes), np.uint8).reshape(-1, 3).astype(np.float32)


# A SWOP press on coated paper, in sRGB. The axes are black, yellow, magenta and cyan, off or on.
OVERPRINTS = _parse_levels(
    "ffffff 00aeef ec008c 2e3092 fff200 00a650 ed1c24 363639"
    "231f20 000e23 230000 000001 1b1a00 001200 220000 000000"
).reshape(2, 2, 2, 2, 3)
SOLIDS = _parse_levels("00aeef ec008c fff200 231f20")
HALF_TINTS = _parse_levels("6dcff6 f49ac1 fff799 939598")
# Dot gain, by ink and channel: how much more than half of the paper a 50% tint seems to cover.
DOT_GAIN = np.where(SOLIDS < 255, (255 - HALF_TINTS) / np.maximum(255 - SOLIDS, 1) - 0.5, 0)


def convert_cmyk_to_srgb(cmyk: FloatArray) -> NDArray[np.uint8]:
    """Return (..., 3) sRGB levels for (..., 4) `cmyk` ink amounts from 0 to 1.

    It allocates about 300 bytes per color, so pass a large image in strips.
    """
    amounts = np.clip(cmyk, 0, 1).astype(np.float32).reshape(-1, 4, 1)
    coverage = amounts + 4 * DOT_GAIN * amounts * (1 - amounts)
    mixed = OVERPRINTS[..., None, :]
    for ink in reversed(range(4)):
        without_ink, with_ink = mixed
        mixed = without_ink + (with_ink - without_ink) * coverage[:, ink]
    return np.rint(mixed).astype(np.uint8).reshape(*cmyk.shape[:-1], 3)
