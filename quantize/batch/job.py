"""Processes one input, from decoding to writing. A job may run in another process or machine."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from quantize.batch.model import UP_TO_DATE, Job, JobResult, PlannedOutput, RunSettings
from quantize.color.histogram import Histogram
from quantize.color.histogram_cache import HistogramCache
from quantize.core.atomic import write_file
from quantize.core.errors import QuantizeError, TargetMissedError, UnsupportedError, describe_error
from quantize.core.paths import STREAM
from quantize.core.results import SuccessRecord, UnprocessedRecord
from quantize.core.settings import FixedPalette
from quantize.formats.read import read_image
from quantize.formats.read.sources import get_size, read_contents, resolve_source
from quantize.originals import Original, quantize_or_keep
from quantize.pipeline import fit_palette, quantize_image
from quantize.prepare.loader import PreparedImage, load_image
from quantize.prepare.reference import convert_image_to_srgb
lazy from quantize.formats.palettes import encode_palette
lazy from quantize.reports.html import render_fragment

GIF_GREW_NOTE = (
    "the GIF grew, since resizing blends its flat colors; --max-bytes sets a limit on its size"
)


def run_job(job: Job, run: RunSettings, thread_count: int) -> list[JobResult]:
    """Make each output of `job`. Any error becomes a failed result, so that a batch goes on."""
    job = job._replace(source=resolve_source(run.working_directory, job.source))

    @cache
    def load_input() -> PreparedImage:
        variants = run.get_variants(job.header.is_frame_stream)
        settings = min(variants, key=lambda variant: variant.palette_size.k)
        settings = settings.with_format(job.format)._replace(jobs=thread_count)
        if run.palette_format:
            return load_image(job.source, settings, is_palette_only=True)
        paths = (output.path for output in job.outputs if isinstance(output, PlannedOutput))
        return load_image(job.source, settings, (job.name, *paths), in_place=run.in_place)

    def make_output(output: PlannedOutput) -> JobResult:
        start_time = time.perf_counter()
        try:
            make = _make_palette if run.palette_format else _make_image
            result = make(job, output, load_input().with_settings(output.settings), run)
        except Exception as error:
            is_skipped = run.is_batch and isinstance(error, TargetMissedError)
            is_skipped |= run.in_place and isinstance(error, UnsupportedError)
            reason = describe_error(error)
            result = JobResult.from_reason(job.name, "skipped" if is_skipped else "failed", reason)
        record = result.record._replace(seconds=time.perf_counter() - start_time)
        return result._replace(record=record, requested_k=output.settings.palette_size.k)

    return [make_output(item) if isinstance(item, PlannedOutput) else item for item in job.outputs]


def count_job_colors(job: Job, run: RunSettings, thread_count: int) -> Histogram | None:
    """Return the input's sRGB histogram for a shared palette, or None if it cannot be used.

    `run_job` reports the error later.
    """
    settings = run.settings.with_format(job.format)._replace(jobs=thread_count)
    source = resolve_source(run.working_directory, job.source)
    try:
        if run.in_place:  # a file that `run_job` skips must not contribute colors
            settings = settings._replace(preprocess=settings.preprocess._replace(to_srgb=True))
        if run.in_place or job.header.is_frame_stream:
            return load_image(source, settings, in_place=run.in_place).histograms.unbinned
        assert isinstance(source, str | bytes)
        is_draft = bool(run.palette_format) and settings.allows_draft_decoding
        image = convert_image_to_srgb(read_image(source, settings.max_pixels, is_draft))
        return load_image(image, settings).histograms.unbinned
    except QuantizeError, MemoryError:
        return None


def _make_image(
    job: Job, output: PlannedOutput, prepared: PreparedImage, run: RunSettings
) -> JobResult:
    """Quantize `prepared`, and write the result or keep the original."""
    original = Original(
        job.source,
        job.header.format,
        in_place=run.in_place,
        skip_if_larger=run.skip_if_larger,
        has_shared_palette=run.has_shared_palette,
        is_batch=run.is_batch,
        is_copied=run.skip_if_larger and output.copy_path is not None,
        may_keep_format=output.copy_path not in (None, STREAM) and run.may_keep_format(job.header),
        needs_palette=run.saves_palette,
        requested_format=run.settings.preprocess.format,
    )
    result, keep_reason, copy = quantize_or_keep(prepared, original)
    if keep_reason:
        kept = _keep_original(job, output, run, keep_reason, copy)
        palette = result.summarize().entries if result and run.saves_palette else ()
        return kept._replace(palette=palette)
    assert result
    contents, input_bytes = result.encode(), get_size(job.source)
    if contents.size > input_bytes and _is_downscaled_gif(job, prepared):
        result = result.with_note(GIF_GREW_NOTE)
    summary, description = result.summarize(run.counts_colors), result.image.reference.description
    record = SuccessRecord(job.name, summary, description, output.path, input_bytes, contents.size)
    written = _write_unless_current(record, output, contents, run)
    _remove_outdated(output.previous_path, output.path, run)
    if not run.renders_html:
        return written
    assert isinstance(written.record, SuccessRecord)
    fragment = render_fragment(result.image, written.record, run.is_batch, contents)
    return written._replace(html=fragment)


def _make_palette(
    job: Job, output: PlannedOutput, prepared: PreparedImage, run: RunSettings
) -> JobResult:
    """Fit a palette to `prepared`, and write it if it has a path."""
    reference, settings = prepared.reference, prepared.settings
    summary = fit_palette(prepared.histograms, reference.profile, settings)
    input_bytes = get_size(job.source)
    record = SuccessRecord(job.name, summary, reference.description, output.path, input_bytes)
    result = JobResult(record)
    if output.path and run.palette_format:
        contents = [encode_palette(summary.entries, run.palette_format)]
        result = _write_unless_current(record, output, contents, run)
    if not run.renders_html:
        return result
    palette = FixedPalette(tuple(entry.stored for entry in summary.entries))
    histograms = HistogramCache(reference.pixels, settings.jobs)  # with the transparent pixels
    prepared = prepared._replace(
        settings=settings.with_fixed_palette(palette), histograms=histograms
    )
    return result._replace(
        html=render_fragment(quantize_image(prepared).image, record, run.is_batch)
    )


def _is_downscaled_gif(job: Job, prepared: PreparedImage) -> bool:
    """Return whether a GIF was resized to a smaller GIF, with no limit on its bytes."""
    target, pixel_count = prepared.settings.rd_target, prepared.reference.frames[0].content.size
    is_smaller = pixel_count * job.header.frame_count < job.header.pixel_count
    is_gif_to_gif = job.format == job.header.format == "gif"
    return is_gif_to_gif and is_smaller and not (target and target.max_bytes)


def _keep_original(
    job: Job, output: PlannedOutput, run: RunSettings, reason: str, copy: bytes | None
) -> JobResult:
    """Skip the input, and write its `copy` if there is one."""
    path, copy_path = output.path, output.copy_path or output.path
    if copy is None:
        return JobResult.from_reason(job.name, "skipped", reason)
    permissions_source = job.source if isinstance(job.source, str) else None
    data = _write(copy_path, [copy], run, permissions_source)
    _remove_outdated(path if run.force else output.previous_path, copy_path, run)
    reason += f", so the original {'would be' if run.check else 'was'} copied"
    reason += f" to {copy_path}" * (path != copy_path)
    return JobResult(
        UnprocessedRecord(job.name, "skipped", reason, copy_path), data, is_written=True
    )


def _remove_outdated(path: str | None, new_path: str | None, run: RunSettings) -> None:
    """Remove the earlier output `path`, if its replacement was written under another suffix."""
    if path and path != new_path and not run.check:
        with suppress(FileNotFoundError):
            os.remove(os.path.join(run.working_directory, path))


def _write_unless_current(
    record: SuccessRecord, output: PlannedOutput, contents: Iterable[bytes], run: RunSettings
) -> JobResult:
    """Write `contents`, unless the output is current by its record and holds those bytes."""
    path = os.path.join(run.working_directory, str(output.path))
    if output.is_current and read_contents(path) == b"".join(contents):
        return JobResult(record._replace(reason=UP_TO_DATE))
    return JobResult(record, _write(output.path, contents, run), is_written=True)


def _write(
    path: str | None, data: Iterable[bytes], run: RunSettings, permissions_source: str | None = None
) -> Iterable[bytes]:
    """Write `data` to `path`, except under `--check`. Return it if it is for standard output."""
    if run.check:
        return ()
    if path is None or path == STREAM:
        return data
    write_file(os.path.join(run.working_directory, path), data, permissions_source)
    return ()
