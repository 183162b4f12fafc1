"""Chooses the palette size: an explicit K, the elbow, or the smallest K that reaches a PSNR."""

from collections.abc import Callable
from functools import cache
lazy from bisect import bisect_left

from quantize.core.errors import TargetMissedError
from quantize.core.model import PaletteFit
from quantize.core.results import Distortion
from quantize.core.settings import PaletteSizeSettings
from quantize.core.text import format_count, format_psnr
from quantize.palette.builder import PaletteBuilder
lazy from quantize.measure.distortion import count_foreground_pixels
lazy from quantize.search.elbow import choose_elbow_k


def choose_palette(
    builder: PaletteBuilder, size: PaletteSizeSettings, measure: Callable[[PaletteFit], Distortion]
) -> PaletteFit:
    """Return the fixed palette if there is one, and otherwise a fit of the K that `size` selects.

    `measure` returns the distortion of a labeled fit. Raise TargetMissedError if `size.k` entries
    do not reach `size.min_psnr`.
    """
    if fixed_palette := builder.settings.fixed_palette:
        return builder.use_fixed_palette(fixed_palette)
    if size.uses_elbow:
        return builder.fit(choose_elbow_k(builder, size.k))
    if (min_psnr := size.min_psnr) is None:
        return builder.fit(size.k)

    fit_palette = cache(lambda k: builder.with_labels(builder.fit(k)))
    foreground_count = count_foreground_pixels(builder.histograms.frames)

    @cache
    def compute_psnr(k: int) -> float | None:
        distortion = measure(fit_palette(k))
        # A margin has no error, so counting its pixels would allow more error in the foreground.
        pixel_count = min(distortion.pixel_count, foreground_count or distortion.pixel_count)
        return distortion._replace(pixel_count=pixel_count).psnr

    def is_sufficient(k: int) -> bool:
        return (psnr := compute_psnr(k)) is None or psnr >= min_psnr

    if not is_sufficient(size.k):
        color_count = len(fit_palette(size.k).palette)
        advice = "raise --k or lower the target" if color_count == size.k else "lower the target"
        raise TargetMissedError(
            f"{format_count(color_count, 'color')} reach only {format_psnr(compute_psnr(size.k))}, "
            f"under --min-psnr {min_psnr:g}; {advice}"
        )
    return fit_palette(bisect_left(range(size.k), True, lo=builder.min_k, key=is_sufficient))
