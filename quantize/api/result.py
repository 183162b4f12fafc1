"""The object that `quantize()` returns."""

import os
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
lazy from PIL import Image

from quantize.api.messages import translate_errors, translate_flags, translate_report
from quantize.color.pixels import look_up_colors
from quantize.core.atomic import write_all, write_file
from quantize.core.choices import ImageFormat
from quantize.core.errors import UsageError
from quantize.core.model import DecodedImage, Indices, view_channels
from quantize.core.paths import get_suffix, parse_image_format, parse_palette_format
from quantize.core.results import PaletteEntry, PaletteSummary, SuccessRecord
from quantize.core.spool import FileContents
from quantize.core.text import format_count, format_psnr
from quantize.quantization import Quantization
lazy from quantize.formats.palettes import encode_palette
lazy from quantize.formats.report import serialize_record
lazy from quantize.formats.write.pillow import to_pillow_frame
lazy from quantize.reports.notebook import render_result

type PathLike = str | os.PathLike[str]


class Result:
    """A quantized image. Its arrays and images are copies, which the caller may modify.

    `np.asarray(result)` is `palette[indices]`. A notebook shows the image, palette and distortion.
    """

    def __init__(
        self, quantization: Quantization, path: str | None, byte_count: int | None, seconds: float
    ) -> None:
        self._quantization, self._seconds = quantization, seconds
        self._input, self._input_bytes = path, byte_count
        self._output: str | None = None
        self._output_bytes: int | None = None

    def __repr__(self) -> str:
        return f"<quantize.Result: {self._describe()}>"

    def _repr_html_(self) -> str:
        image = self._quantization.image
        caption = [self._describe(), *map(translate_flags, image.reference.notes)]
        return render_result(image, self._summary.entries, caption)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Return (height, width, 3 or 4) pixels, with a leading axis for several frames."""
        if copy is False:
            raise UsageError("a Result stores indices, so its pixels cannot have copy=False")
        indices = self._copy_indices()
        if isinstance(indices, list):
            raise UsageError(
                "the pages differ in size; use result.palette[page] for each page of result.indices"
            )
        return np.asarray(self.palette.take(indices, axis=0), dtype)

    def _decode(self) -> DecodedImage:
        """Return the quantized frames, with the profile and the timing of the reference."""
        reference, palette, indices = self._quantization.image
        frames = [look_up_colors(palette, frame) for frame in indices]
        return reference.with_pixels(frames)._replace(
            notes=(), is_exact=True, palette=None, is_opaque=False, unthresholded_pixels=None
        )

    def _get_entries(self, has_dominant_colors: bool = False) -> list[PaletteEntry]:
        """Return the palette's entries, or raise UsageError for a truecolor result."""
        summary = self._record.summary if has_dominant_colors else self._summary
        if not summary.entries:
            raise UsageError(
                f"the result is lossless, with {summary.color_count:,} colors; "
                "pass k=256 to quantize() for a palette"
            )
        return summary.entries

    def _describe(self) -> str:
        """Return the size, the color count and the distortion, on one line."""
        description = self._quantization.image.reference.description
        distortion = self._summary.distortion
        size = f"{description.width}x{description.height}"
        if description.frame_count > 1:
            size += f", {description.frame_count:,} frames"
        colors = format_count(self._summary.color_count, "color")
        psnr = format_psnr(distortion.psnr, description.is_exact)
        return f"{size}, {colors}, MSE {distortion.mse:,.1f}, PSNR {psnr}"

    @cached_property
    def _summary(self) -> PaletteSummary:
        """The entries and the distortion, without the color counts that take longer."""
        return self._quantization.summarize(counts_colors=False)

    @cached_property
    def _record(self) -> SuccessRecord:
        """The metrics, measured on first use from the pipeline's own copy of the pixels."""
        summary = self._quantization.summarize()
        record = SuccessRecord(self._input, summary, self._quantization.image.reference.description)
        return record._replace(input_bytes=self._input_bytes, seconds=self._seconds)

    @cached_property
    def report(self) -> dict[str, Any]:
        """The dictionary that `--json` prints."""
        return self._build_report()

    def _build_report(self) -> dict[str, Any]:
        record = self._record._replace(output=self._output, output_bytes=self._output_bytes)
        return translate_report(serialize_record(record))

    @property
    def palette(self) -> NDArray[np.uint8]:
        """(K, 3) RGB, or (K, 4) RGBA if any entry is not opaque, as stored in the file."""
        rgba = view_channels(self._quantization.image.palette)
        return (rgba[:, :3] if rgba[:, 3].min() == 255 else rgba).copy()

    @cached_property
    def indices(self) -> NDArray[np.uint8 | np.uint16 | np.uint32] | Any:
        """Rows of `palette`: (height, width), (frames, height, width), or a list of pages.

        Only pages of different sizes give a list. It is typed `Any`, so that no caller must check.
        """
        return self._copy_indices()

    def _copy_indices(self) -> Indices | list[Indices]:
        frames = self._quantization.image.indices
        if len(frames) > 1 and len({frame.shape for frame in frames}) == 1:
            return np.stack([*frames])
        copies = [frame.copy() for frame in frames]
        return copies if len(copies) > 1 else copies[0]

    @cached_property
    def image(self) -> Image.Image:
        """The first frame: mode P up to 256 colors, else RGB or RGBA."""
        quantized = self._quantization.image
        image = to_pillow_frame(quantized, quantized.indices[0])
        if icc := quantized.reference.profile.icc:
            image.info["icc_profile"] = icc
        return image

    def encode(self, format: ImageFormat | None = None) -> bytes:
        """Return the contents of a file in `format`: by default the `format` option, or PNG.

        The default is GIF for a video, a sequence of frames, and a GIF that was quantized with
        `web`, `quality` or `max_bytes`.
        """
        with translate_errors():
            return bytes(self._encode(format))

    def _encode(self, format: str | None) -> FileContents:
        return self._quantization.encode(parse_image_format(format) if format else None)

    def save(self, file: PathLike | IO[bytes], format: ImageFormat | None = None) -> None:
        """Write all frames to a binary file, or atomically to a path in its suffix's format.

        `format` overrides the suffix. `report` then has the output's path and size.
        """
        with translate_errors(file):
            if isinstance(file, str | os.PathLike):
                path = os.fspath(file)
                contents = self._encode(format or get_suffix(path))
                write_file(path, contents)
            else:
                path, contents = None, self._encode(format)
                for part in contents:
                    write_all(file, part)
        self._output, self._output_bytes = path, contents.size
        if "report" in vars(self):  # the caller may hold it already
            self.report.update(self._build_report())

    def save_palette(self, path: PathLike) -> None:
        """Write the palette to `path` in its suffix's format, as `--save-palette` does."""
        with translate_errors(path):
            format = parse_palette_format(get_suffix(os.fspath(path)))
            entries = self._get_entries(has_dominant_colors=format == "json")
            write_file(os.fspath(path), encode_palette(entries, format))
