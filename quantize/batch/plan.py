"""Decides each input's outputs, and which inputs are not run at all.

Every check against existing files is made here, before a job starts, so a job can be repeated.
"""

import os
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import groupby

from quantize.batch.discovery import FileWalker, InputFile, Listing, list_frames, open_input
from quantize.batch.model import Job, JobResult, PlannedOutput, RunSettings
from quantize.batch.overwrite import OverwriteGuard, check_writable, find_in_place_skip_reason
from quantize.batch.paths import RunPaths
from quantize.batch.update_cache import UpdateCache
from quantize.core.cache_directory import compute_checksum
from quantize.core.errors import (
    NotAnImageError,
    QuantizeError,
    UnsupportedError,
    UsageError,
    describe_error,
)
from quantize.core.paths import STREAM, find_image_format, get_suffix
from quantize.core.settings import Settings
from quantize.formats.read import IMAGE_SUFFIXES, read_header
from quantize.formats.read.sources import Source
from quantize.options.resolver import choose_output_format

type Step = Job | JobResult | None  # work to do, a decided result, or a file that is not an image


class Plan:
    """The steps of a run, in order. They can be iterated more than once."""

    def __init__(self, paths: RunPaths, run: RunSettings) -> None:
        self._paths, self._run = paths, run
        self._output_directory = paths.output_directory
        self._walker = FileWalker(paths.inputs, paths.exclude, self._output_directory, run.in_place)
        has_default_names = paths.output is None and not (run.in_place or run.palette_format)
        self._previous_outputs = paths.find_previous_outputs() if has_default_names else {}
        self._guard = OverwriteGuard(paths, self._walker, self._previous_outputs)
        self._open_input = cache(open_input)  # a pipe can be read only once
        self._update_cache = UpdateCache()
        for path in paths.reserved:
            if os.path.exists(path) and self._guard.is_input(path):
                raise UsageError(f"cannot write {path}: it is also an input")

    def count_files(self) -> int:
        return sum(len(listing.files) for listing in self._walker)

    def iter_inputs(self) -> Iterator[Step]:
        """Yield a step for each input file. The jobs have no outputs."""
        return (self._plan_input(file) for _, files in self._get_listings() for file in files)

    def iter_steps(self, run: RunSettings) -> Iterator[Step]:
        """Yield the steps with their outputs. `run` may have gained shared palettes."""
        variants = {
            is_stream: [(one, _hash_settings(one)) for one in run.get_variants(is_stream)]
            for is_stream in (False, True)
        }

        def plan_outputs(job: Job, subdirectory: str) -> list[PlannedOutput]:
            return [
                PlannedOutput(settings, key, *self._name_outputs(job, subdirectory, settings, run))
                for settings, key in variants[job.header.is_frame_stream]
            ]

        for subdirectory, files in self._get_listings():
            for _, group in groupby(sorted(files, key=self._get_stem), self._get_stem):
                steps = [self._plan_input(file) for file in group]
                planned = {
                    step.name: plan_outputs(step, subdirectory)
                    for step in steps
                    if isinstance(step, Job)
                }
                for step in steps:
                    yield from (
                        self._check_job(step, planned, run) if isinstance(step, Job) else [step]
                    )

    def record_results(self, results: Iterable[JobResult | None]) -> Generator[JobResult | None]:
        """Yield `results`, and record each for a later `--update`."""
        with closing(self._update_cache):
            for result in results:
                if result:
                    self._update_cache.record_result(result)
                yield result

    def _get_listings(self) -> Iterable[Listing]:
        """An image sequence is one input, named after the first argument."""
        if self._paths.is_sequence:
            return [Listing("", [InputFile(self._paths.inputs[0], is_explicit=True)])]
        return self._walker

    def _get_stem(self, file: InputFile) -> str:
        """Return a key that is equal for any two files of a listing that may share an output."""
        path = (
            os.path.basename(file.path) if self._output_directory else os.path.normpath(file.path)
        )
        return _fold_case(os.path.splitext(path)[0])

    def _plan_input(self, file: InputFile) -> Step:
        """Read the header of `file`, and return its job or the reason why it has none."""
        path, run = file.path, self._run
        if file.error:
            return JobResult.from_reason(path, "failed", file.error)
        if other := self._previous_outputs.get(path):
            return JobResult.from_reason(path, "skipped", f"is named like a result of {other}")
        if file.is_ignored:
            return None
        try:
            source: Source = path
            if file.is_explicit:
                source = (
                    list_frames(self._paths) if self._paths.is_sequence else self._open_input(path)
                )
            header = read_header(source, run.settings.max_pixels)
        except QuantizeError as error:
            return self._classify_error(file, error)
        if header.is_frame_stream and not file.is_explicit:
            return None
        if not run.in_place:
            format = None if run.palette_format else choose_output_format(run.settings, header)
            return Job(path, source, format, header)
        if reason := find_in_place_skip_reason(path, header):
            return JobResult.from_reason(path, "skipped", reason)
        return Job(path, source, find_image_format(header.format), header)

    def _classify_error(self, file: InputFile, error: QuantizeError) -> Step:
        """An unreadable file is skipped, unless it is an explicit input or has an image suffix."""
        run, has_image_suffix = self._run, get_suffix(file.path) in IMAGE_SUFFIXES
        if isinstance(error, NotAnImageError) and run.is_batch and not has_image_suffix:
            return None
        is_implicit_input = run.in_place or (run.is_batch and not file.is_explicit)
        is_skipped = is_implicit_input and os.path.isfile(file.path) and not has_image_suffix
        is_skipped |= run.in_place and isinstance(error, UnsupportedError)
        return JobResult.from_reason(file.path, "skipped" if is_skipped else "failed", str(error))

    def _name_outputs(
        self, job: Job, subdirectory: str, settings: Settings, run: RunSettings
    ) -> tuple[str | None, str | None]:
        if run.in_place:
            return job.name, None
        format, size = job.format or str(run.palette_format), settings.palette_size
        may_keep_format = run.may_keep_format(job.header) and job.format != job.header.format
        return self._paths.get_output_paths(
            job.name, subdirectory, format, size, run, may_keep_format
        )

    def _check_job(
        self, job: Job, planned: dict[str, list[PlannedOutput]], run: RunSettings
    ) -> Iterable[Step]:
        """Return `job` with its checked outputs, or only results if none is left to make.

        `planned` has the outputs of each input with the same stem, which may conflict.
        """
        conflicts = {
            _fold_case(path): name
            for name, outputs in planned.items()
            if name != job.name
            for output in outputs
            for path in output.paths
        }
        outputs: list[PlannedOutput | JobResult] = []
        for output in planned[job.name]:
            try:
                checked = self._check_output(job, output, conflicts, run)
            except (QuantizeError, OSError) as error:
                checked = JobResult.from_reason(job.name, "failed", describe_error(error))
            if isinstance(checked, JobResult):
                checked = checked._replace(requested_k=output.settings.palette_size.k)
            outputs.append(checked)
        results = [output for output in outputs if isinstance(output, JobResult)]
        return results if len(results) == len(outputs) else [job._replace(outputs=outputs)]

    def _check_output(
        self, job: Job, output: PlannedOutput, conflicts: dict[str, str], run: RunSettings
    ) -> PlannedOutput | JobResult:
        """Return `output` if it is to be made, or its recorded result if it is current."""
        if output.path is None or output.path == STREAM:
            return output
        self._guard.check_not_reserved(output.paths)
        if run.in_place:
            check_writable(output.path)
            return output
        for path in output.paths:
            if other := conflicts.get(_fold_case(path)):
                raise QuantizeError(f"would share the output {path} with {other}")
        existing = [path for path in output.paths if os.path.lexists(path)]
        self._guard.check_not_inputs(existing, job.source)
        checked = output
        if existing and run.update:
            recorded = self._update_cache.check_output(job, output, run)
            if isinstance(recorded, JobResult):
                return recorded
            checked = recorded
        if not checked.is_current:
            own_path = self._update_cache.find_unmodified_output(output) if existing else None
            self._guard.check_replaceable(
                existing, own_path, output.settings, run.force or run.update
            )
            check_writable(output.path)
            checked = checked._replace(previous_path=own_path)
        may_replace = run.force or output.path == self._paths.output
        self._update_cache.claim_output(job, output, run, may_replace)
        return checked


def _hash_settings(settings: Settings) -> bytes:
    return compute_checksum(repr(settings._replace(jobs=0, max_pixels=0)).encode())


def _fold_case(path: str) -> str:
    """Normalize `path`. On macOS and Windows, names that differ in case are usually one file."""
    return os.path.normpath(path if sys.platform == "linux" else path.casefold())
