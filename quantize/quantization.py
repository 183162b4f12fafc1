"""The result of the pipeline, which is encoded and measured on demand."""

from collections.abc import Sequence
from math import floor, inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.color.histogram import count_colors
from quantize.color.profiles import convert_to_srgb
from quantize.core.choices import MAX_K, ImageFormat
from quantize.core.errors import QuantizeError
from quantize.core.model import ClusterFit, Colors, PaletteFit, QuantizedImage
from quantize.core.results import Distortion, FitRecord, PaletteEntry, PaletteSummary
from quantize.core.settings import Settings
from quantize.core.spool import FileContents
from quantize.formats.write import encode_image
from quantize.measure.distortion import measure_indices
from quantize.measure.usage import find_dominant_colors
from quantize.palette.builder import PaletteBuilder
from quantize.palette.entries import get_entry_names, sort_palette
from quantize.remap.nearest import map_by_label
from quantize.search.remap import get_entry_usage
lazy from quantize.measure.ssimulacra2 import score_image

LOW_SCORE = 50  # SSIMULACRA2


class Quantization(NamedTuple):
    """A quantized image, with the state that encoding and reporting need."""

    image: QuantizedImage
    settings: Settings
    builder: PaletteBuilder
    palette_fit: PaletteFit  # in file order
    pixel_counts: NDArray[np.int64]  # (K,)
    is_mapped_by_color: bool = False  # whether the builder's labels determine every pixel
    score: float | None = None  # SSIMULACRA2, under a rate-distortion target
    contents: FileContents | None = None  # the file in `settings.output_format`, once encoded
    subject_score: float | None = None  # without the margins, if the image has any

    @property
    def min_score(self) -> float:
        """The lower of the scores with and without the margins; 100 if there is no target."""
        return min(score for score in (self.score, self.subject_score, 100) if score is not None)

    @property
    def missed_quality_note(self) -> str | None:
        """A message if the score is below its target, except where a video's preset allows that."""
        target = self.settings.rd_target
        if not target or target.limits_lambda or self.min_score >= (target.quality or -inf):
            return None
        assert target.quality is not None
        score = round(self.min_score, 1)  # as the summary prints it, unless that meets the target
        score = score if score < target.quality else floor(self.min_score * 10) / 10
        name = "the default of" if target.is_preset else "--quality"
        scope = " without the margins" * (self.min_score != self.score)
        return f"the highest reachable score is {score}{scope}, under {name} {target.quality:g}"

    @property
    def low_score_note(self) -> str | None:
        """A message if the score is so low that the damage is obvious."""
        if self.score is None or self.score >= LOW_SCORE:
            return None
        return f"a score of {self.score:.1f} is poor; 70 is fair, and takes more bytes or colors"

    def with_exact_frames(self, frames: Sequence[Colors]) -> Quantization:
        """Return a result that shows `frames`, with an entry for each of their colors."""
        jobs, reference = self.settings.jobs, self.image.reference
        is_reference = frames is self.builder.histograms.frames
        histogram = self.builder.histograms.unbinned if is_reference else count_colors(frames, jobs)
        palette_fit = PaletteFit(histogram.colors, max(self.palette_fit.k, len(histogram.colors)))
        palette_fit, counts, positions = sort_palette(palette_fit, histogram.weights)
        indices = map_by_label(frames, histogram, positions.astype(np.int32), len(counts), jobs)
        image = QuantizedImage(reference, palette_fit.palette, indices)
        is_exact = is_reference and reference.unthresholded_pixels is None
        score = 100.0 if is_exact else score_image(image, jobs)
        return Quantization(image, self.settings, self.builder, palette_fit, counts, score=score)

    def with_note(self, note: str) -> Quantization:
        """Return this result with `note` appended to the notes of its report."""
        reference = self.image.reference.with_note(note)
        return self._replace(image=self.image._replace(reference=reference))

    def encode(self, format: ImageFormat | None = None) -> FileContents:
        """Return the file in `format`, by default the one in the settings.

        Raise QuantizeError if it exceeds `max_bytes`, which was met for the default format only.
        """
        format, target = format or self.settings.output_format, self.settings.rd_target
        if self.contents and format == self.settings.output_format:
            return self.contents
        encoder = self.settings.encoder
        if self.settings.is_web and not (
            self.palette_fit.fit or self.settings.palette.is_constrained
        ):
            encoder = encoder._replace(tries_all_layouts=True)  # no color was removed to save bytes
        contents = encode_image(self.image, format, encoder)
        if target and target.max_bytes and contents.size > target.max_bytes:
            raise QuantizeError(
                f"as {format} it has {contents.size:,} bytes, over max_bytes={target.max_bytes}; "
                f"pass format={format!r} to quantize()"
            )
        return contents

    def summarize(self, counts_colors: bool = True) -> PaletteSummary:
        """Return the palette entries and the distortion.

        `counts_colors` adds the distinct and dominant colors, which takes longer than quantizing.
        """
        reference, palette, indices = self.image
        frames, dominant_colors = reference.measured_pixels, None
        if len(palette) > MAX_K + 1:  # a truecolor result, which no palette file could hold
            distortion = measure_indices(frames, palette, indices)
            color_count = self.builder.histograms.distinct_color_count
            record = _describe_fit(self.palette_fit, self.settings)
            return PaletteSummary(
                len(palette), color_count, [], distortion, "none", record, self.score
            )
        if counts_colors and self.is_mapped_by_color:
            dominant_colors = get_entry_usage(self.builder, self.palette_fit)[1]
        elif counts_colors:
            dominant_colors = find_dominant_colors(frames, indices, len(palette))
        usage = self.pixel_counts, dominant_colors, measure_indices(frames, palette, indices)
        summary = summarize_palette(self.builder, self.palette_fit, self.settings, *usage)
        return summary._replace(ssimulacra2=self.score)


def summarize_palette(
    builder: PaletteBuilder,
    palette_fit: PaletteFit,
    settings: Settings,
    pixel_counts: NDArray[np.int64],
    dominant_colors: Colors | None,
    distortion: Distortion,
) -> PaletteSummary:
    """Return the report values of a palette, given (K,) `pixel_counts` and `dominant_colors`."""
    palette, profile = palette_fit.palette, builder.space.profile
    dominant: list[int | None] = [None] * len(palette)
    distinct_count = None
    if dominant_colors is not None:
        dominant = convert_to_srgb(dominant_colors, profile).tolist()
        distinct_count = builder.histograms.distinct_color_count
    names = get_entry_names(palette.tolist(), settings.palette.user_palette)
    columns = palette.tolist(), convert_to_srgb(palette, profile).tolist(), dominant
    total = distortion.pixel_count
    entries = [
        PaletteEntry(stored, srgb, color if count else None, count, count / total, name)
        for stored, srgb, color, count, name in zip(
            *columns, pixel_counts.tolist(), names, strict=True
        )
    ]
    dither, record = settings.dither.method, _describe_fit(palette_fit, settings)
    return PaletteSummary(palette_fit.k, distinct_count, entries, distortion, dither, record)


def _describe_fit(palette_fit: PaletteFit, settings: Settings) -> FitRecord:
    """Return how the palette was found. A shared palette carries its own record."""
    fixed_palette, clustering = settings.palette.fixed_palette, settings.palette.clustering
    if fixed_palette and fixed_palette.fit:
        return fixed_palette.fit
    fit = palette_fit.fit or ClusterFit(np.empty(0), [], "no-fit")
    progress = fit.cost_history, fit.stop_reason, fit.total_weight
    method = "given" if fixed_palette else clustering.method
    record = FitRecord(method, settings.palette.space, clustering.seed, *progress)
    if fixed_palette:
        return record
    return record._replace(init=clustering.init, effort=settings.palette.effort)
