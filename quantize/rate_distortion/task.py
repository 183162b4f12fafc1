"""The inputs of a rate-distortion search, and the encoding of its result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.core.choices import ImageFormat
from quantize.core.model import DecodedImage, Indices, PaletteFit, QuantizedImage
from quantize.core.settings import EncoderSettings
from quantize.core.spool import FileContents, get_memory_limit
from quantize.formats.write import encode_image, gif
from quantize.measure.usage import count_indices
from quantize.palette.builder import PaletteBuilder
from quantize.palette.entries import sort_palette
from quantize.rate_distortion.subject import Subject
from quantize.remap.nearest import map_indices

MIN_RATE_CONTROL_FRAMES = 12  # fewer frames are not enough to correct the initial lambda


class ParsedImage(NamedTuple):
    """The output of a parser."""

    palette_fit: PaletteFit
    indices: Sequence[Indices]
    lzw_frames: Sequence[gif.LzwFrame] = ()  # only from the LZW parser


class EncodedResult(NamedTuple):
    """A quantized image with its file contents."""

    image: QuantizedImage
    palette_fit: PaletteFit  # in file order
    pixel_counts: NDArray[np.int64]  # (K,)
    score: float  # SSIMULACRA2
    contents: FileContents
    subject_score: float | None = None  # without the margins, if the image has any


class RateDistortionTask(NamedTuple):
    """The inputs that all trials of a search have in common."""

    reference: DecodedImage
    builder: PaletteBuilder
    format: ImageFormat
    encoder: EncoderSettings
    keeps_border: bool
    subject: Subject | None  # if present, trials are scored on it alone
    is_natural: bool  # a photograph or natural video, rather than graphics or screen content

    @property
    def is_animated_gif(self) -> bool:
        return self.format == "gif" and self.reference.is_animated

    @property
    def uses_rate_control(self) -> bool:
        """Whether one pass with a `RateController` is likely to meet a score."""
        return self.is_animated_gif and len(self.reference.frames) >= MIN_RATE_CONTROL_FRAMES

    @property
    def subject_pixel_count(self) -> int:
        """The number of pixels outside the margins, in all frames."""
        if self.subject is None:
            return self.builder.histograms.pixel_count
        return len(self.subject.rows) * len(self.subject.columns) * len(self.reference.frames)

    def encode_result(self, parsed: ParsedImage, score: float) -> EncodedResult:
        """Encode `parsed`. Unless the palette is fixed, sort it and drop its unused entries."""
        fit, indices = parsed.palette_fit._replace(labels=None), parsed.indices
        index_map, counts = np.arange(len(fit.palette)), count_indices(indices, len(fit.palette))
        if not self.builder.settings.fixed_palette:
            is_kept = (counts > 0) | np.isin(fit.palette, self.builder.fixed_colors)
            fit = fit._replace(palette=fit.palette[is_kept])
            fit, counts, positions = sort_palette(fit, counts[is_kept])
            index_map = positions[is_kept.cumsum() - 1]
            indices = map_indices(indices, index_map, self.encoder.jobs)
        image = QuantizedImage(self.reference, fit.palette, indices)
        contents = self.encode_file(image, parsed.lzw_frames, index_map, self.encoder)
        return EncodedResult(image, fit, counts, score, contents)

    def encode_file(
        self,
        image: QuantizedImage,
        lzw_frames: Sequence[gif.LzwFrame],
        index_map: NDArray[np.intp],
        encoder: EncoderSettings,
    ) -> FileContents:
        """Encode `image`, from `lzw_frames` and their `index_map` if there are any."""
        if not lzw_frames:
            return encode_image(image, self.format, encoder)
        parts = gif.encode_lzw_frames(image, lzw_frames, index_map)
        return FileContents(parts, get_memory_limit(image.indices))
