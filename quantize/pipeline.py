"""The stages of a run, in order. The Python API and the command both go through them.

`prepare.loader.load_image` reads and preprocesses an input. `quantize_image` then builds a palette
and maps the pixels to it, by one of two routes. The `Quantization` that it returns is encoded and
measured on demand. `fit_palette` returns only a palette, and `sweep_k_values` measures several K.
"""

from collections.abc import Sequence
from functools import partial

from quantize.cluster import METHODS
from quantize.color.histogram_cache import HistogramCache
from quantize.core.choices import MAX_INDEXED_K
from quantize.core.errors import QuantizeError, SizeLimitError
from quantize.core.model import ColorProfile, PaletteFit, QuantizedImage
from quantize.core.results import Distortion, PaletteSummary, SweepResult
from quantize.core.settings import Settings
from quantize.core.text import format_count
from quantize.formats.write import WRITERS, encode_image
from quantize.measure.distortion import measure_indices, measure_labels
from quantize.palette.builder import PaletteBuilder
from quantize.palette.entries import sort_palette
from quantize.prepare import nine_patch
from quantize.prepare.loader import PreparedImage
from quantize.quantization import Quantization, summarize_palette
from quantize.search.palette_size import choose_palette
from quantize.search.remap import get_entry_usage, remap_image
lazy from quantize.formats.write.png_search import may_fit_as_truecolor
lazy from quantize.prepare.reduction import Reduction, apply_reduction, choose_reduction
lazy from quantize.rate_distortion import estimate_size, optimize_image
lazy from quantize.search.dither_fit import refit_for_dithering
lazy from quantize.search.elbow import sweep_palette_sizes

# Above this many distinct colors in its sample, a long video has about a million in total, at 150
# bytes each. Its palette is then fitted to the sample.
MAX_SAMPLE_COLORS = 1 << 16

# For `--max-bytes` on a frame stream. Scores are SSIMULACRA2.
CLEAN_SCORE = 72  # the frames are reduced until they are expected to reach it
MAX_CLEAN_SCORE = 80  # the same for a higher `--quality`, which natural video may never reach
MAX_SCORE_SHORTFALL = 15
MAX_REESTIMATED_FRACTION = 0.4  # of the bytes; a larger reduction is measured again
RETRY_FRACTION = 0.55  # of the bytes, for the next reduction


def quantize_image(prepared: PreparedImage) -> Quantization:
    """Build a palette for `prepared`, and give each pixel an index into it."""
    target = prepared.settings.rd_target
    if target and target.max_bytes and any(prepared.reducibility):
        result = _quantize_within_budget(prepared, target.max_bytes, target.quality)
    elif target:
        result = _quantize_rate_distortion(prepared)
    else:
        result = _quantize_plain(prepared, _create_builder(prepared))
    if prepared.is_nine_patch:
        nine_patch.check_border(result.image)
    return result


def _create_builder(prepared: PreparedImage) -> PaletteBuilder:
    """Return the palette builder, on a sample of a long video's colors.

    `min_region` > 1 and the methods that assign their own labels need the full histogram.
    """
    settings, histograms = prepared.settings, prepared.histograms
    method = METHODS[settings.palette.clustering.method]
    if settings.rd_target:
        histograms = histograms.sample_if_large()
    elif settings.min_region == 1 and not method.assigns_own_labels:
        histograms = histograms.sample_if_large(MAX_SAMPLE_COLORS)
    return PaletteBuilder(histograms, prepared.reference.profile, settings.palette, settings.jobs)


def _quantize_plain(prepared: PreparedImage, builder: PaletteBuilder) -> Quantization:
    """The plain route: choose a palette, map the pixels once, and sort the entries."""
    reference, settings = prepared.reference, prepared.settings
    is_mapped_by_color = (
        settings.maps_by_color
        and reference.unthresholded_pixels is None
        and not builder.histograms.is_sampled
    )
    if is_mapped_by_color:
        measure = partial(_measure_histogram, builder)
    else:
        measure = partial(_measure_pixels, prepared, builder)

    palette_fit = choose_palette(builder, settings.palette_size, measure)
    palette_fit, remapped, unmerged_count = remap_image(reference, builder, palette_fit, settings)
    pixel_counts = remapped.pixel_counts
    if not settings.palette.fixed_palette:
        palette_fit, pixel_counts, new_indices = sort_palette(palette_fit, pixel_counts)
        remapped = remapped._replace(index_map=new_indices[remapped.index_map])
    image = QuantizedImage(reference, palette_fit.palette, remapped.take_indices(settings.jobs))

    result = Quantization(image, settings, builder, palette_fit, pixel_counts, is_mapped_by_color)
    if not unmerged_count:
        return result
    regions = format_count(unmerged_count, "smaller region")
    return result.with_note(
        f"--min-region left {regions}, with no neighbor of the same transparency"
    )


def _quantize_within_budget(
    prepared: PreparedImage, max_bytes: int, quality: float | None
) -> Quantization:
    """Reduce a frame stream until `max_bytes` leaves it clean, and take the rate-distortion route.

    A size is estimated on a few frames, so a result that is still poor is reduced again.
    """
    clean_score = CLEAN_SCORE if quality is None else min(quality, MAX_CLEAN_SCORE)

    def estimate_fraction(image: PreparedImage, reduction: Reduction) -> float:
        size = estimate_size(image.reference, _create_builder(image), image.settings, clean_score)
        return reduction.size_fraction * max_bytes / size

    reduction = choose_reduction(prepared, estimate_fraction(prepared, Reduction()))
    reduced = apply_reduction(prepared, reduction)
    if reduction.size_fraction < MAX_REESTIMATED_FRACTION:
        reduction = choose_reduction(prepared, estimate_fraction(reduced, reduction))
        reduced = apply_reduction(prepared, reduction)
    while True:
        smaller = choose_reduction(prepared, reduction.size_fraction * RETRY_FRACTION)
        try:
            result = _quantize_rate_distortion(reduced)
        except SizeLimitError:
            if smaller == reduction:
                raise
        else:
            is_full = result.encode().size > RETRY_FRACTION * max_bytes
            is_poor = is_full and result.min_score < clean_score - MAX_SCORE_SHORTFALL
            if smaller == reduction or not is_poor:
                return result
        reduction, reduced = smaller, apply_reduction(prepared, smaller)


def _quantize_rate_distortion(prepared: PreparedImage) -> Quantization:
    """The rate-distortion route: search palettes and indices for a score or a file size."""
    reference, settings, builder = prepared.reference, prepared.settings, _create_builder(prepared)
    image, palette_fit, pixel_counts, score, contents, subject_score = optimize_image(
        reference, builder, settings, prepared.is_nine_patch
    )
    result = Quantization(image, settings, builder, palette_fit, pixel_counts, score=score)
    result = result._replace(contents=contents, subject_score=subject_score)
    if allows_truecolor(result) and may_fit_as_truecolor(reference.pixels, contents.size):
        lossless = result.with_exact_frames(builder.histograms.frames)
        lossless_contents = encode_image(lossless.image, settings.output_format, settings.encoder)
        if lossless_contents.size <= contents.size:
            return lossless._replace(contents=lossless_contents)
    note = result.missed_quality_note or result.low_score_note
    return result.with_note(note) if note else result


def allows_truecolor(result: Quantization) -> bool:
    """Return whether the lossless image, with any number of colors, may replace `result`."""
    settings, histograms = result.settings, result.builder.histograms
    is_supported = WRITERS[settings.output_format].max_colors > MAX_INDEXED_K
    has_many_colors = not histograms.is_sampled and len(histograms.unbinned.colors) > MAX_INDEXED_K
    return settings.allows_any_colors and is_supported and has_many_colors


def fit_palette(
    histograms: HistogramCache, profile: ColorProfile, settings: Settings
) -> PaletteSummary:
    """Return a palette and its undithered distortion. `histograms` may have no frames."""
    if not len(histograms.unbinned.colors):
        raise QuantizeError("every pixel is transparent, so it has no palette")
    builder = PaletteBuilder(histograms, profile, settings.palette, settings.jobs)
    measure = partial(_measure_histogram, builder)
    palette_fit = builder.with_labels(choose_palette(builder, settings.palette_size, measure))
    palette_fit = refit_for_dithering(builder, palette_fit, settings.dither)
    if not settings.palette.fixed_palette:
        pixel_counts, _ = get_entry_usage(builder, palette_fit)
        palette_fit, _, _ = sort_palette(palette_fit, pixel_counts)
    pixel_counts, dominant_colors = get_entry_usage(builder, palette_fit)
    return summarize_palette(
        builder, palette_fit, settings, pixel_counts, dominant_colors, measure(palette_fit)
    )


def sweep_k_values(
    input_name: str, prepared: PreparedImage, k_values: Sequence[int]
) -> SweepResult:
    """Return the distortion of `prepared` for each of `k_values`, and the elbow of that curve."""
    reference, settings = prepared.reference, prepared.settings
    builder = PaletteBuilder(
        prepared.histograms, reference.profile, settings.palette, settings.jobs
    )
    return sweep_palette_sizes(input_name, reference.description, builder, k_values)


def _measure_histogram(builder: PaletteBuilder, palette_fit: PaletteFit) -> Distortion:
    """Return the distortion of mapping each histogram color to `palette[label]`."""
    labels = builder.get_labels(palette_fit)
    return measure_labels(builder.histograms.unbinned, palette_fit.palette, labels)


def _measure_pixels(
    prepared: PreparedImage, builder: PaletteBuilder, palette_fit: PaletteFit
) -> Distortion:
    """Return the distortion after remapping every pixel, with any dithering."""
    reference = prepared.reference
    palette_fit, remapped, _ = remap_image(reference, builder, palette_fit, prepared.settings)
    palette = palette_fit.palette[remapped.index_map]
    return measure_indices(reference.measured_pixels, palette, remapped.raw_indices)
