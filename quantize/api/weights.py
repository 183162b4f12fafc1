"""The `weights` argument of `quantize()`: a weight for each pixel in the fit."""

import numpy as np
from numpy.typing import ArrayLike
lazy from PIL import Image

from quantize.api.arrays import convert_to_array
from quantize.cluster.points import MIN_RELATIVE_WEIGHT
from quantize.color.histogram import sum_color_weights
from quantize.core.errors import UsageError
from quantize.core.model import FloatArray
from quantize.core.rgba import TRANSPARENT
from quantize.core.settings import Settings
from quantize.core.spool import get_lazy_frames
from quantize.core.text import format_alternatives
from quantize.options import definitions as option
from quantize.options.conflicts import NEAREST_METHODS
from quantize.options.definitions import UserOptions
from quantize.prepare.loader import PreparedImage

# Each of these decides for itself how much a pixel counts.
WEIGHTING_OPTIONS = (option.WEB, option.QUALITY, option.MAX_BYTES, option.ACCENTS, option.SAMPLE)


def parse_weights(weights: ArrayLike, options: UserOptions, settings: Settings) -> FloatArray:
    """Return (height, width) float32 `weights` with a maximum of 1, or raise UsageError."""
    _check_conflicts(options, settings)
    array = convert_to_array(weights, "weights")
    if array.dtype.kind not in "buif" or array.ndim != 2 or not array.size:
        raise UsageError(
            "weights must be booleans or numbers of shape (height, width), "
            f"not {array.dtype} of shape {array.shape}"
        )
    low, high = float(array.min()), float(array.max())
    if not 0 <= low <= high < np.inf:
        raise UsageError(f"weights must be finite and non-negative, not from {low:g} to {high:g}")
    if not high:
        raise UsageError("weights must not all be 0")
    scaled = (array / np.float64(high)).astype(np.float32)
    return scaled * (scaled >= MIN_RELATIVE_WEIGHT)


def _check_conflicts(options: UserOptions, settings: Settings) -> None:
    for other in WEIGHTING_OPTIONS:
        if other in options:
            raise UsageError(f"weights= and {other.flag} both weight the pixels; give one")
    if option.MIN_PSNR in options:
        raise UsageError("--min-psnr measures every pixel equally; with weights=, give --k")
    if settings.palette.fixed_palette:
        raise UsageError("weights= has no use with --use-palette, which fits nothing without --k")
    if settings.is_web:
        raise UsageError("weights= needs --k for a video or frames, whose default is --web")
    if options[option.METHOD] not in NEAREST_METHODS:
        raise UsageError(f"weights= needs --method {format_alternatives(NEAREST_METHODS)}")


def apply_weights(prepared: PreparedImage, weights: FloatArray) -> None:
    """Set `prepared.histograms.weighted` from `weights`, which apply to every frame.

    Equal weights leave it unset, so that the result is that of no weights.
    """
    weights, histograms = _resize_weights(weights, prepared), prepared.histograms
    if weights.min() == weights.max() or histograms.max_color == TRANSPARENT:
        return
    # With a mean of 1, a color's weight is on the scale of a pixel count; for a mask, it is one.
    weights = weights * np.float32(np.count_nonzero(weights) / weights.sum(dtype=float))
    histograms.weighted = sum_color_weights(histograms.frames, weights)
    if not len(histograms.weighted.drop_transparent().colors):
        raise UsageError("weights must be positive for at least one pixel that is not transparent")


def _resize_weights(weights: FloatArray, prepared: PreparedImage) -> FloatArray:
    """Return `weights` at the size of the reference, averaged over each pixel's source area."""
    shapes = {frame.shape for frame in get_lazy_frames(prepared.reference.pixels)}
    if len(shapes) > 1:
        raise UsageError("weights= needs pages of one size")
    (shape,), preprocess = shapes, prepared.settings.preprocess
    crop, limit = preprocess.crop, preprocess.resize
    if crop and weights.shape == prepared.source_shape != shape:
        weights = weights[crop.locate(*weights.shape[::-1])]
    if weights.shape == shape:
        return weights
    if not limit or limit.fit(*weights.shape[::-1]) != shape[::-1]:
        expected = (
            f"{shape} after --resize" if limit else f"{shape} after --crop" if crop else shape
        )
        raise UsageError(f"weights must have the image's shape, {expected}, not {weights.shape}")
    return np.asarray(Image.fromarray(weights).resize((shape[1], shape[0]), Image.Resampling.BOX))
