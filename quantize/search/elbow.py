"""Measures distortion over a range of K, and finds the elbow of that curve."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from quantize.color.histogram import count_colors, merge_histograms
from quantize.color.histogram_cache import HistogramCache
from quantize.core.model import PaletteFit
from quantize.core.results import Distortion, ImageDescription, SweepResult, SweepRow
from quantize.core.rgba import TRANSPARENT
from quantize.measure.distortion import measure_labels
from quantize.palette.builder import PaletteBuilder
lazy from quantize.measure.silhouette import Silhouette

MAX_ELBOW_K = 32  # the largest K at which a gradual elbow is searched
MIN_CLUSTERED_SILHOUETTE = 0.7  # photographs score 0.4 to 0.65 at small K, flat art above 0.9
MIN_SHARP_SLOPE = 3.5  # log-log; over a continuum, error falls as K^(-2/d), a slope of at most 2
MIN_ERROR_REDUCTION = 0.25  # the fraction that a sharp elbow removes; less may be random variation
SAMPLE_PIXELS = 1 << 16  # on which the curve of a colorful image is measured
MAX_UNSAMPLED_COLORS = 1 << 14  # in that sample; with fewer, measuring every color is as fast
MSE_OFFSET = 3.0  # an invisible error, added so that reaching zero is not by itself an elbow
WEIGHT_SCALE = 1024  # for pixel weights of mean 1, since distortion is measured on integer counts


class Elbow(NamedTuple):
    """The K at which the error curve bends, and whether it bends sharply or gradually."""

    k: int
    is_sharp: bool


def choose_elbow_k(builder: PaletteBuilder, max_k: int) -> int:
    """Return the elbow of the MSE curve from `builder.min_k` to `max_k`."""
    ks = range(builder.min_k, max(max_k, builder.min_k) + 1)
    return _find_elbow(ks, _estimate_errors(builder, ks)).k


def sweep_palette_sizes(
    name: str, description: ImageDescription, builder: PaletteBuilder, ks: Sequence[int]
) -> SweepResult:
    """Return the distortion and the silhouette at each of `ks`, and the elbow.

    The elbow is searched in a fixed range of K, because a gradual elbow depends on its range.
    """
    ks, color_count = sorted(ks), len(builder.histograms.unbinned.colors)
    elbow_ks = range(builder.min_k, max(MAX_ELBOW_K, builder.min_k) + 1)
    # The K before the first of `ks` gives the slope at that first K.
    all_ks = sorted({*elbow_ks, *ks, max(ks[0] - 1, elbow_ks[0])})
    silhouette = Silhouette(builder.matcher.points, min(ks[-1], color_count))
    rows = [
        SweepRow(fit.k, distortion, silhouette.compute_score(builder.get_labels(fit)))
        for fit, distortion in _fit_sizes(builder, ks)
    ]
    errors = _estimate_errors(builder, all_ks)
    elbow = _find_elbow(elbow_ks, errors[: len(elbow_ks)])
    if not elbow.is_sharp and (extended := _find_elbow(all_ks, errors)).is_sharp:
        elbow = extended  # flat art with more than MAX_ELBOW_K colors
    labels = builder.get_labels(builder.with_labels(builder.fit(elbow.k)))
    score = Silhouette(builder.matcher.points, min(elbow.k, color_count)).compute_score(labels)
    is_continuum = score is not None and score < MIN_CLUSTERED_SILHOUETTE
    return SweepResult(name, description, color_count, rows, elbow.k, elbow.is_sharp, is_continuum)


def _estimate_errors(builder: PaletteBuilder, ks: Sequence[int]) -> list[float]:
    """Return the MSE at each of the ascending `ks`, on a sample if the image has many colors."""
    fits = _fit_sizes(builder.with_histograms(_select_histograms(builder)), ks)
    return [distortion.mse for _, distortion in fits]


def _select_histograms(builder: PaletteBuilder) -> HistogramCache:
    """Return the histograms on which the curve is measured: weighted, sampled or complete."""
    if weighted := builder.histograms.weighted:
        histogram = weighted._replace(weights=np.rint(weighted.weights * WEIGHT_SCALE).astype(int))
        histogram = histogram.select(histogram.weights > 0)
        if builder.histograms.min_color == TRANSPARENT:  # its entry counts toward K at any weight
            histogram = merge_histograms([histogram, count_colors([np.zeros((1, 1), np.uint32)])])
        return HistogramCache.from_histogram(histogram)
    histograms = builder.histograms.sample_if_colorful(SAMPLE_PIXELS, MAX_UNSAMPLED_COLORS)
    if histograms is not builder.histograms and builder.dimensions == 4:
        return HistogramCache.from_histogram(histograms.unbinned)  # a grid bins no alpha
    return histograms


def _fit_sizes(
    builder: PaletteBuilder, ks: Sequence[int]
) -> Iterator[tuple[PaletteFit, Distortion]]:
    """Yield, for each of the ascending `ks`, the best fit so far and its distortion."""
    histogram, best = builder.histograms.unbinned, None
    for k in ks:
        palette_fit = builder.with_labels(builder.fit(k))
        distortion = measure_labels(histogram, palette_fit.palette, builder.get_labels(palette_fit))
        if best is None or distortion.sse <= best.sse:
            best_fit, best = palette_fit, distortion
        yield best_fit._replace(k=k), best


def _find_elbow(ks: Sequence[int], errors: Sequence[float]) -> Elbow:
    """Return the K to which the MSE `errors` fall most steeply on a log-log plot.

    If no slope is steep, return the K farthest below the chord between the ends of the curve.
    """
    k, mse = np.array(ks), np.array(errors)
    if mse[0] == 0:
        return Elbow(ks[0], True)
    drops = -np.diff(np.log(mse + MSE_OFFSET))
    slopes = np.append(0, drops / np.diff(np.log(k)) * (drops > -np.log(1 - MIN_ERROR_REDUCTION)))
    if slopes.max() > MIN_SHARP_SLOPE:
        return Elbow(ks[int(slopes.argmax())], True)
    if ks[0] == 1 < len(ks):  # the error at K = 1 would dominate the rest of the curve
        k, mse = k[1:], mse[1:]
    chord = np.interp(k, k[[0, -1]], mse[[0, -1]])
    return Elbow(int(k[(chord - mse).argmax()]), False)
