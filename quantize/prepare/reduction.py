"""Reduces the size and the frame rate of a video or an image sequence, to fit a byte budget."""

import math
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from quantize.color.histogram_cache import HistogramCache
from quantize.core.settings import SizeLimit, TimingSettings
from quantize.prepare.loader import PreparedImage
from quantize.prepare.reference import prepare_reference
from quantize.prepare.timeline import apply_timing

# A GIF's bytes are about scale ** SCALE_EXPONENT * step ** -STEP_EXPONENT, on films and recordings.
SCALE_EXPONENT = 1.75
STEP_EXPONENT = 0.7
MAX_REDUCED_FRACTION = 0.8  # of the bytes; a slightly lower score is better than resampling
MIN_SIDE = 48  # pixels, on the long side
LEGIBLE_SIDE = 240  # pixels; below it, the utility grows with the square of the size
# The utility of these frame rates, as factors on the size. No frame is dropped below the first.
FRAME_RATES = (5, 8, 12, 24)
FRAME_RATE_FACTORS = (0.5, 0.8, 1, 1.15)
MAX_REGULAR_RATIO = 1.5  # of the median duration; a longer frame is a pause


class Reduction(NamedTuple):
    """A scale for the frames, and the number of frames of which one is kept."""

    scale: float = 1
    frame_step: int = 1

    @property
    def size_fraction(self) -> float:
        """The expected fraction of the bytes that remains."""
        return math.pow(self.scale, SCALE_EXPONENT) * math.pow(self.frame_step, -STEP_EXPONENT)


def choose_reduction(prepared: PreparedImage, size_fraction: float) -> Reduction:
    """Return the best-looking reduction to `size_fraction` of the bytes, or the nearest to it."""
    if size_fraction >= MAX_REDUCED_FRACTION:
        return Reduction()
    side, rate = max(prepared.reference.frames[0].content.shape), _get_frame_rate(prepared)
    min_scale = min(MIN_SIDE / side, 1) if prepared.reducibility.size else 1
    step_count = int(rate / FRAME_RATES[0] + 0.01) if prepared.reducibility.frame_rate else 1

    def rank_step(step: int) -> tuple[tuple[float, float], Reduction]:
        ideal = math.pow(size_fraction / Reduction(1, step).size_fraction, 1 / SCALE_EXPONENT)
        width = math.floor(side * min(max(ideal, min_scale), 1) + 1e-6)
        rate_factor = float(np.interp(rate / step, FRAME_RATES, FRAME_RATE_FACTORS))
        utility = width * min(width, LEGIBLE_SIDE) * rate_factor
        return (min(ideal / min_scale, 1), utility), Reduction(width / side, step)

    return max(map(rank_step, range(1, max(step_count, 1) + 1)), key=lambda pair: pair[0])[1]


def apply_reduction(prepared: PreparedImage, reduction: Reduction) -> PreparedImage:
    """Return `prepared` with fewer or smaller frames, and a note that gives its size and rate."""
    if reduction == Reduction():
        return prepared
    image, settings = prepared.reference, prepared.settings
    image = image.with_pixels(image.measured_pixels)._replace(unthresholded_pixels=None)
    rate = _get_frame_rate(prepared) / reduction.frame_step
    if reduction.frame_step > 1:
        image = apply_timing(image, TimingSettings(fps=rate))
    limit = SizeLimit(scale=reduction.scale) if reduction.scale < 1 else None
    preprocess = settings.preprocess._replace(crop=None, resize=limit)
    image = prepare_reference(image, preprocess, settings.palette_size.k)
    height, width = image.frames[0].content.shape
    note = f"--max-bytes chose {width}x{height} at {rate:.3g} frames a second"
    image = image._replace(notes=(*dict.fromkeys(image.notes), note))
    histograms = HistogramCache(image.pixels, settings.jobs, is_opaque=image.is_opaque)
    return prepared._replace(reference=image, histograms=histograms)


def _get_frame_rate(prepared: PreparedImage) -> float:
    """Return the frames per second, without pauses."""
    durations = [max(frame.duration_ms, 1) for frame in prepared.reference.frames]
    max_duration = MAX_REGULAR_RATIO * median(durations)
    return 1000 / fmean(duration for duration in durations if duration <= max_duration)
