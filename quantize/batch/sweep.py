"""The inputs and the runs of a sweep, for both the command and the API. No image is written."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
lazy from PIL import Image

from quantize.batch.discovery import FileWalker, InputFile, open_input
from quantize.batch.model import Job
from quantize.color.histogram_cache import HistogramCache
from quantize.color.pixels import pack_image, to_pillow_image
from quantize.core.choices import Baseline
from quantize.core.errors import QuantizeError, UnsupportedError, describe_error
from quantize.core.model import DecodedImage
from quantize.core.parallel import map_prefetched
from quantize.core.paths import get_suffix
from quantize.core.results import SweepRecord, SweepRun, SweptImage, UnprocessedRecord
from quantize.core.rgba import OPAQUE
from quantize.core.settings import Settings
from quantize.formats.read import IMAGE_SUFFIXES, is_image, read_header
from quantize.formats.read.sources import Source
from quantize.measure.distortion import measure_pairs
from quantize.options.sweep import PlannedRun, SweepSettings
from quantize.pipeline import quantize_image
from quantize.prepare.loader import PreparedImage, load_image

type RunTracker = Callable[[Iterator[SweepRun]], Iterator[SweepRun]]  # such as a progress bar


def plan_inputs(paths: Sequence[str], max_pixels: int) -> list[Job | UnprocessedRecord]:
    """Return a job, or a failed record, for each file in `paths` and each image in a directory.

    A file that is reached twice counts once.
    """
    files: dict[str, InputFile] = {}
    for path in paths:
        for listing in FileWalker([path]):
            for file in filter(_is_input, listing.files):
                files.setdefault(os.path.realpath(file.path), file)
    return [_plan_input(file, max_pixels) for file in files.values()]


def _is_input(file: InputFile) -> bool:
    """Return whether `file` is swept or fails, rather than being ignored."""
    if file.is_explicit or file.error:
        return True
    return not file.is_ignored and (get_suffix(file.path) in IMAGE_SUFFIXES or is_image(file.path))


def _plan_input(file: InputFile, max_pixels: int) -> Job | UnprocessedRecord:
    if file.error:
        return UnprocessedRecord(file.path, "failed", file.error)
    try:
        source = open_input(file.path)
        return Job(file.path, source, None, read_header(source, max_pixels))
    except QuantizeError as error:
        return UnprocessedRecord(file.path, "failed", str(error))


def run_sweep_job(job: Job, run: SweepSettings, thread_count: int) -> SweepRecord:
    """Call `sweep_source` with the arguments that the scheduler passes."""
    return sweep_source(job.name, job.source, run, thread_count)


def sweep_source(
    name: str,
    source: Source | DecodedImage,
    sweep: SweepSettings,
    thread_count: int,
    track: RunTracker = iter,
) -> SweepRecord:
    """Decode `source` once, and return all of its runs, or else only the first error.

    An image with some of its runs missing would bias the cells of a table against each other.
    """
    try:
        prepared = load_image(source, sweep.settings._replace(jobs=thread_count), [name])
        return measure_runs(name, prepared, sweep, track)
    except Exception as error:
        return UnprocessedRecord(name, "failed", describe_error(error))


def measure_runs(
    name: str, prepared: PreparedImage, sweep: SweepSettings, track: RunTracker = iter
) -> SweptImage:
    """Return the runs of `sweep` on `prepared`. Each of its `jobs` threads makes one at a time."""
    if any(run.baseline for run in sweep.runs) and prepared.histograms.min_color < OPAQUE:
        raise UnsupportedError("has transparency, which --baseline cannot keep; use --background")
    runs = map_prefetched(partial(_measure_run, prepared), sweep.runs, prepared.settings.jobs)
    return SweptImage(name, prepared.reference.description, [*track(runs)])


def _measure_run(prepared: PreparedImage, run: PlannedRun) -> SweepRun:
    if run.baseline:
        return _measure_baseline(prepared.reference, run.baseline, run.settings.palette_size.k)
    return _measure_method(prepared, run.settings)


def _measure_method(prepared: PreparedImage, settings: Settings) -> SweepRun:
    """Quantize with new histograms, so that a run's time does not depend on the runs before it."""
    reference, settings = prepared.reference, prepared.with_settings(settings).settings
    start_time = time.perf_counter()
    histograms = HistogramCache(reference.pixels, 1, is_opaque=reference.is_opaque)
    result = quantize_image(
        prepared._replace(histograms=histograms, settings=settings._replace(jobs=1))
    )
    seconds = time.perf_counter() - start_time
    summary = result.summarize(counts_colors=False)
    fit, metrics = summary.fit, (summary.k, len(summary.entries), summary.distortion, seconds)
    return SweepRun(*metrics, fit.method, fit.init, fit.seed, fit.space, fit.effort, len(fit.costs))


def _measure_baseline(reference: DecodedImage, baseline: Baseline, k: int) -> SweepRun:
    """Run Pillow's undithered `Image.quantize` on the pixels of all frames together."""
    methods = {"median-cut": Image.Quantize.MEDIANCUT, "octree": Image.Quantize.FASTOCTREE}
    pixels = np.concatenate([frame.reshape(1, -1) for frame in reference.pixels], axis=1)
    image = to_pillow_image(pixels).convert("RGB")
    start_time = time.perf_counter()
    quantized = image.quantize(k, methods[baseline], dither=Image.Dither.NONE)
    seconds = time.perf_counter() - start_time
    color_count = int(np.count_nonzero(quantized.histogram()))
    distortion = measure_pairs([(pixels, pack_image(quantized))])
    return SweepRun(k, color_count, distortion, seconds, baseline)
