"""Decides whether the original file is kept instead of a result, for the command and the API."""

import sys
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from quantize.core.choices import ImageFormat
from quantize.core.errors import QuantizeError, TargetMissedError
from quantize.core.rgba import OPAQUE
from quantize.core.spool import FileContents
from quantize.core.text import format_bytes, format_count
from quantize.formats.read import has_location, read_image
from quantize.formats.read.sources import Source, get_size, read_contents
from quantize.measure.distortion import measure_indices
from quantize.pipeline import allows_truecolor, quantize_image
from quantize.prepare.loader import PreparedImage
from quantize.quantization import Quantization
lazy from quantize.formats.rewrite import recompress_png, strip_metadata
lazy from quantize.measure.alignment import align_frames

NOT_KEPT_NOTE = "the original is smaller, but {}"
MIN_REPLACEMENT_SCORE = 80  # SSIMULACRA2; in place, the web preset keeps the pixels below it


class Original(NamedTuple):
    """An input file, and the options of the run that determine whether it is kept."""

    source: Source
    format: str
    in_place: bool = False
    skip_if_larger: bool = False
    has_shared_palette: bool = False
    is_batch: bool = False  # a missed --min-psnr then keeps the original, and is no error
    is_copied: bool = False  # whether `skip_if_larger` writes an exact copy
    may_keep_format: bool = False  # whether the output's name may have the original's suffix
    needs_palette: bool = False  # whether the palette is saved even if the original is kept
    requested_format: ImageFormat | None = None


class Decision(NamedTuple):
    result: Quantization | None  # always present if `keep_reason` is None
    keep_reason: str | None = None
    copy: bytes | None = None  # what is written instead of the result, if the original is kept


def quantize_or_keep(prepared: PreparedImage, original: Original) -> Decision:
    """Quantize `prepared`, and decide between the result and `original`. The original is kept:

    - in place, if it already meets the settings, or if the result's score is too low;
    - in a batch, if the result misses `--min-psnr`;
    - if the result is no smaller, in place, under `--skip-if-larger`, or under `--web`. An edit or
      a shared palette in place is applied even if the file grows.
    """
    in_place, target = original.in_place, prepared.settings.rd_target
    if target:
        prepared = _adjust_target(prepared, original)
    elif in_place and not prepared.is_edited and _meets_settings(prepared, original):
        colors = format_count(len(prepared.histograms.unbinned.colors), "color")
        result = quantize_image(prepared) if original.needs_palette else None
        return Decision(result, f"already has only {colors}")
    try:
        result = quantize_image(prepared)
    except TargetMissedError as error:
        if not original.is_batch or (
            original.is_copied and _find_copy_skip_reason(prepared, original)
        ):
            raise
        return Decision(None, str(error), _read_copy(original))
    if in_place and target and (reason := result.missed_quality_note):
        is_poor = result.min_score < MIN_REPLACEMENT_SCORE
        if target.is_preset and is_poor and allows_truecolor(result):
            result = result.with_exact_frames(prepared.histograms.frames)
            result = result.with_note(
                f"no color was removed, since that score is under {MIN_REPLACEMENT_SCORE}"
            )
        elif is_poor or not target.is_preset:
            return Decision(None, reason)
    if in_place:
        result = _encode_replacement(result, prepared, original)
    decision = _compare_sizes(result, prepared, original)
    is_web_copy = prepared.settings.is_web and not (in_place or prepared.is_edited)
    if is_web_copy and decision.result and not decision.keep_reason:
        return _prefer_smaller_input(decision.result, prepared, original)
    return decision


def _compare_sizes(result: Quantization, prepared: PreparedImage, original: Original) -> Decision:
    """Keep the original if the result must be smaller and is not, or is the same file."""
    may_grow = not original.in_place or original.has_shared_palette or prepared.is_edited
    must_shrink = original.skip_if_larger or not may_grow
    if not (must_shrink or original.in_place):
        return Decision(result)
    contents, size = result.encode(), get_size(original.source)
    result = result._replace(contents=contents)
    if must_shrink:
        is_kept = contents.size >= size
    else:
        is_kept = contents.size == size and bytes(contents) == read_contents(original.source)
    if not is_kept:
        return Decision(result)
    if original.is_copied and (problem := _find_copy_skip_reason(prepared, original)):
        return Decision(result.with_note(NOT_KEPT_NOTE.format(problem)))
    return Decision(result, _describe_growth(size, contents.size), _read_copy(original))


def _prefer_smaller_input(
    result: Quantization, prepared: PreparedImage, original: Original
) -> Decision:
    """Copy the original without metadata if that is smaller than `result`, or note why not."""
    settings, contents = prepared.settings, result.encode()
    result, size = result._replace(contents=contents), get_size(original.source)
    is_same_format = original.format == settings.output_format
    has_valid_colors = settings.allows_any_colors or (
        not settings.palette.is_constrained and _meets_settings(prepared, original)
    )
    if not has_valid_colors:
        problem = "does not have the requested colors"
    elif not (is_same_format or original.may_keep_format):
        problem = f"is not a {settings.output_format.upper()} file"
    elif (copy := _strip_original(prepared, original, contents.size)) is None:
        problem = "its metadata cannot be removed"
    elif len(copy) >= contents.size:
        return Decision(result)
    elif is_same_format and original.format != "gif" and not _changes_pixels(result):
        return Decision(result._replace(contents=FileContents([copy])))
    else:
        return Decision(result, _describe_growth(size, contents.size), copy)
    has_note = size < contents.size and not original.skip_if_larger  # which has added its own
    return Decision(result.with_note(NOT_KEPT_NOTE.format(problem)) if has_note else result)


def _strip_original(prepared: PreparedImage, original: Original, max_bytes: int) -> bytes | None:
    """Return the original without the metadata that a new file would not get, or else None.

    A copy of under `max_bytes` is decoded, to check that it shows the same image.
    """
    settings, reference = prepared.settings, prepared.reference
    data = read_contents(original.source)
    for keeps_color_tags in (False,) if settings.preprocess.strip else (False, True):
        with suppress(QuantizeError):
            copy = strip_metadata(data, original.format, keeps_color_tags)
            if len(copy) >= max_bytes:
                return copy
            decoded = read_image(copy, settings.max_pixels)
            is_same = np.array_equal(decoded.pixels[0], reference.measured_pixels[0])
            is_same &= decoded.profile.tags == reference.profile.tags
            if is_same and not has_location(copy, settings.max_pixels):
                return copy
    return None


def _read_copy(original: Original) -> bytes | None:
    return read_contents(original.source) if original.is_copied else None


def _describe_growth(size: int, result_size: int) -> str:
    before, after = format_bytes(size), format_bytes(result_size)
    return f"would stay at {after}" if before == after else f"would go from {before} to {after}"


def _find_copy_skip_reason(prepared: PreparedImage, original: Original) -> str | None:
    """Return why an exact copy of the original must not be written as the output, or None."""
    if prepared.is_edited or original.requested_format not in (None, original.format):
        return "is not what was asked for"
    if has_location(read_contents(original.source), prepared.settings.max_pixels):
        return "holds GPS coordinates"
    return "may hold metadata" if prepared.settings.preprocess.strip else None


def _meets_settings(prepared: PreparedImage, original: Original) -> bool:
    """Return whether quantizing would change no pixel, so that a second run changes nothing."""
    settings, histograms = prepared.settings, prepared.histograms
    fixed_palette, stored_palette = settings.palette.fixed_palette, prepared.reference.palette
    if fixed_palette is None:
        has_valid_colors = not histograms.has_more_colors_than(settings.palette_size.k)
    elif original.has_shared_palette:
        expected = np.array(fixed_palette.colors, np.uint32)
        if settings.output_format in ("gif", "bmp"):  # their tables store no alpha
            expected = expected[expected >= OPAQUE]
        has_table = stored_palette is None or bool(np.isin(expected, stored_palette).all())
        has_valid_colors = fixed_palette.is_complete and has_table
    else:
        colors = histograms.unbinned.drop_transparent().colors
        has_valid_colors = bool(np.isin(colors, fixed_palette.colors).all())
    is_constrained = settings.palette.catalog or settings.palette.depth or settings.min_region > 1
    return has_valid_colors and not (is_constrained and _changes_pixels(quantize_image(prepared)))


def _changes_pixels(result: Quantization) -> bool:
    reference, palette, indices = result.image
    return bool(measure_indices(reference.pixels, palette, indices).sse)


def _adjust_target(prepared: PreparedImage, original: Original) -> PreparedImage:
    """Return `prepared` with the target for `original`. A second run in place must lose nothing."""
    target = prepared.settings.rd_target
    assert target
    if (
        original.in_place
        and (max_bytes := target.max_bytes)
        and prepared.has_source_frames
        and _meets_settings(prepared, original)
        and (
            get_size(original.source) <= max_bytes
            or len(_rewrite_losslessly(prepared, original)) <= max_bytes
        )
    ):
        target = target._replace(max_bytes=sys.maxsize)  # only a smaller file replaces it
    target = target._replace(
        prefers_lossless=original.in_place, needs_palette=original.needs_palette
    )
    return prepared._replace(settings=prepared.settings._replace(rd_target=target))


def _encode_replacement(
    result: Quantization, prepared: PreparedImage, original: Original
) -> Quantization:
    """Return `result` with the contents that replace the original.

    If no pixel changes, they keep the file's stored samples. No other result counts as lossless.
    """
    target = prepared.settings.rd_target
    if (
        prepared.has_source_frames
        and (not original.has_shared_palette or _meets_settings(prepared, original))
        and not _changes_pixels(result)
    ):
        rewritten = _rewrite_losslessly(prepared, original)
        if not (target and target.max_bytes) or len(rewritten) <= target.max_bytes:
            return result._replace(contents=FileContents([rewritten]))
    contents = result.encode()
    if target and original.format == "png" and prepared.reference.is_animated:
        # A second run compresses each frame at its own level, and must find nothing smaller.
        contents = FileContents([recompress_png(bytes(contents))])
    image = result.image._replace(reference=result.image.reference._replace(is_exact=False))
    return result._replace(image=image, contents=contents)


def _rewrite_losslessly(prepared: PreparedImage, original: Original) -> bytes:
    """Return the original with its stored samples, stripped and recompressed as requested."""
    settings, reference = prepared.settings, prepared.reference
    data = read_contents(original.source)
    if settings.preprocess.strip:
        # A reader that converted the samples leaves `is_exact` false, and they need their tags.
        keeps_color_tags = bool(reference.profile.tags) or not reference.is_exact
        data = strip_metadata(data, original.format, keeps_color_tags)
    return recompress_png(data) if settings.rd_target and original.format == "png" else data


def wrap_copy(result: Quantization, copy: bytes) -> Quantization:
    """Return `copy`, the kept original of `result` in the same format, as a result."""
    frames = align_frames(result.image.reference, read_image(copy, result.settings.max_pixels))
    kept = result.with_exact_frames(frames)._replace(contents=FileContents([copy]))
    return kept.with_note("the original is no larger, so it is kept")
