"""Decodes a caller's array as the same samples in an image file are decoded."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantize.color.pixels import describe_merged_levels, pack_array, scale_16_bit_samples
from quantize.color.spaces import SRGB
from quantize.core.counts import merge_counts
from quantize.core.errors import UsageError, describe_error
from quantize.core.model import DecodedImage, Frame
from quantize.core.parallel import split_rows
from quantize.core.settings import Settings
from quantize.formats.read.reader import check_pixel_count

COLOR_MODES = {3: "RGB", 4: "RGBA"}  # by channel count
MAX_CHANNELS = 4
FLOAT_TOLERANCE = 0.499 / 255  # a value this far outside 0 to 1 still rounds to a valid level


def convert_to_array(value: Any, name: str) -> NDArray[Any]:
    """Return `value` as a plain array, or raise UsageError that calls it `name`."""
    try:
        array = np.asanyarray(value)
    except (TypeError, ValueError, RuntimeError) as error:  # such as a tensor on a GPU
        raise UsageError(f"cannot convert {name} to an array: {describe_error(error)}") from error
    if type(array) is not np.ndarray and np.ma.is_masked(array):  # numpy.ma is slow to import
        raise UsageError(
            f"{name} must not have masked values; use alpha 0 for transparent pixels, "
            "or weights 0 for pixels that the fit ignores"
        )
    return np.asarray(array)


def decode_array(array: NDArray[Any], settings: Settings) -> DecodedImage:
    """Return the sRGB image in `array`: (height, width) or (height, width, 1 to 4)."""
    _check_shape(array.shape)
    check_pixel_count(math.prod(array.shape[:2]), settings.max_pixels)
    samples, note = np.atleast_3d(array), None
    if array.dtype != np.uint8:
        _check_samples(samples)
        samples, note = _scale_to_8_bits(samples)
    frame, is_opaque = Frame(pack_array(samples, settings.jobs)), samples.shape[2] == 3
    image = DecodedImage([frame], SRGB, is_exact=note is None, is_opaque=is_opaque)
    return image.with_note(note) if note else image


def _check_shape(shape: tuple[int, ...]) -> None:
    """Raise UsageError unless `shape` is that of an image, and not also that of a color list."""
    if len(shape) == 2 and (mode := COLOR_MODES.get(shape[1])):
        raise UsageError(
            f"an array of shape {shape} is ambiguous: pass array[None] for {shape[0]:,} "
            f"{mode} colors, or array[..., None] for a gray image {shape[1]} pixels wide"
        )
    has_extra_channels = len(shape) == 3 and shape[2] > MAX_CHANNELS
    if has_extra_channels and 0 < shape[0] <= MAX_CHANNELS:
        raise UsageError(
            f"an array of shape {shape} has its channels first; pass np.moveaxis(array, -3, -1)"
        )
    if has_extra_channels or len(shape) not in (2, 3) or 0 in shape:
        raise UsageError(
            f"an array must have the shape (height, width) or (height, width, 1 to 4), not {shape}"
        )


def _check_samples(samples: NDArray[Any]) -> None:
    """Raise UsageError unless `samples` are booleans, uint16, or floats from 0 to 1."""
    dtype = samples.dtype
    if dtype.kind == "b" or (dtype.kind, dtype.itemsize) == ("u", 2):
        return
    if dtype.kind != "f":
        raise UsageError(
            f"an array must be uint8, uint16, float or bool, not {dtype}; "
            "pass array.astype(np.uint8) for levels from 0 to 255"
        )
    low, high = float(samples.min()), float(samples.max())
    if not math.isfinite(low) or not math.isfinite(high):
        raise UsageError(
            "an array must not contain NaN or infinity; pass np.nan_to_num(array).clip(0, 1)"
        )
    if low < -FLOAT_TOLERANCE or high > 1 + FLOAT_TOLERANCE:
        raise UsageError(
            f"a float array must have values from 0 to 1, not from {low:g} to {high:g}; pass "
            "array / 255 for levels from 0 to 255, (array + 1) / 2 for values from -1 to 1, "
            "or array.clip(0, 1)"
        )


def _scale_to_8_bits(samples: NDArray[Any]) -> tuple[NDArray[np.uint8], str | None]:
    """Return (height, width, channels) `samples` as uint8, and a note if levels were merged."""

    def scale(values: NDArray[Any]) -> NDArray[np.uint8]:
        if values.dtype.kind == "u":
            return scale_16_bit_samples(values, samples.shape[2])
        return np.rint(values.astype(float) * 255).astype(np.uint8)

    strips = [samples[rows] for rows in split_rows(*samples.shape[:2])]
    if samples.dtype.kind == "u":  # counting is faster than sorting
        counts = sum(np.bincount(strip.ravel(), minlength=1 << 16) for strip in strips)
        levels = np.flatnonzero(counts).astype(np.uint16)
    else:
        levels, _ = merge_counts(np.unique(strip, return_counts=True) for strip in strips)
    note = describe_merged_levels(len(levels), len(np.unique(scale(levels))))
    return np.concatenate([*map(scale, strips)]), note
