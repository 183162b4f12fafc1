"""Prints a run's results as they arrive, and saves its reports and palettes at the end."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import NamedTuple, TextIO, get_args

from quantize.batch.model import JobResult, RunSettings
from quantize.batch.paths import RunPaths
from quantize.cli import console, messages
from quantize.cli.arguments import JSON, QUIET, REPORT, SAVE_PALETTE
from quantize.core.atomic import write_file
from quantize.core.choices import PaletteFormat, ReportFormat
from quantize.core.errors import QuantizeError
from quantize.core.paths import STREAM, get_suffix, parse_choice, parse_palette_format
from quantize.core.results import PaletteEntry, PaletteSummary, Record, SuccessRecord
from quantize.options.definitions import UserOptions
lazy from quantize.formats.palettes import encode_palette
lazy from quantize.formats.report import serialize_record
lazy from quantize.reports.files import ReportFile
lazy from quantize.reports.spreadsheet import CsvLayout

REPORT_FORMATS: tuple[ReportFormat, ...] = get_args(ReportFormat)


class Destinations(NamedTuple):
    """Where the results of a run go, besides its images."""

    palettes: dict[str, PaletteFormat]  # by path
    reports: dict[str, ReportFormat]  # by path
    json: bool
    quiet: bool

    @classmethod
    def from_options(cls, options: UserOptions) -> Destinations:
        palettes, reports = options[SAVE_PALETTE], options[REPORT]
        return cls(
            {path: parse_palette_format(get_suffix(path)) for path in palettes},
            {path: parse_choice(REPORT_FORMATS, get_suffix(path), "a report") for path in reports},
            options[JSON],
            options[QUIET],
        )

    @property
    def shows_color_counts(self) -> bool:
        """Whether any destination shows the distinct and dominant colors, which take time."""
        return bool(self.json or self.reports or "json" in self.palettes.values())


class Reporter:
    """Reports the results of one run. `shared_palettes` has a summary for each K, or is empty."""

    def __init__(
        self,
        paths: RunPaths,
        run: RunSettings,
        destinations: Destinations,
        shared_palettes: list[PaletteSummary],
    ) -> None:
        self._paths, self._run, self._destinations = paths, run, destinations
        # The palette command shows a shared palette once, rather than for each input.
        summaries = shared_palettes if run.palette_format and run.is_batch else []
        name = ", ".join(paths.inputs)
        self._shared_records = [SuccessRecord(name, summary) for summary in summaries]
        self._is_palette_shared = bool(shared_palettes)
        self._palette: Sequence[PaletteEntry] = (
            shared_palettes[0].entries if shared_palettes else ()
        )
        self._files = [self._open_report(*item) for item in destinations.reports.items()]
        self._totals = messages.BatchTotals(
            "to write" if run.check else "done", len(run.variants) > 1
        )
        self._last_input: str | None = None
        self._has_written = False

    def report(self, results: Iterable[JobResult | None]) -> int:
        """Report `results`, where None is a file that is not an image. Return the exit code."""
        with ExitStack() as stack:
            for file in self._files:
                stack.callback(file.close)
            for result in results:
                if result:
                    self._add_result(result)
                else:
                    self._totals.add(None)
            self._finalize_reports()
        has_failed = self._totals.status_counts["failed"] > 0
        return int(has_failed or (self._run.check and self._has_written))

    @property
    def _stream(self) -> TextIO:
        """The stream for text. A progress bar replaces the streams, so it is not cached."""
        output, writes_images = self._paths.output, not self._run.palette_format
        is_piped = output is None and writes_images and STREAM in self._paths.inputs
        return sys.stderr if output == STREAM or is_piped else sys.stdout

    def _add_result(self, result: JobResult) -> None:
        """Add `result` to the totals and reports, and print its record and any data for stdout."""
        record, k = result.record, result.requested_k if len(self._run.variants) > 1 else None
        self._totals.add(record, k)
        self._has_written |= result.is_written
        self._last_input = record.input
        if result.data:
            sys.stdout.buffer.writelines(result.data)
            sys.stdout.buffer.flush()
        if not self._is_palette_shared:
            entries = (
                record.summary.entries if isinstance(record, SuccessRecord) else result.palette
            )
            self._palette = entries or self._palette
        is_shown_later = self._shared_records and isinstance(record, SuccessRecord)
        if not is_shown_later:
            self._print_record(record, is_brief=self._run.is_batch)
        for file in self._files:
            if not is_shown_later or file.format == "html":
                file.add_record(record, result.html, k)

    def _finalize_reports(self) -> None:
        """Print the shared palettes and the totals, and save the reports and palette files."""
        run, destinations, status_counts = self._run, self._destinations, self._totals.status_counts
        for record in self._shared_records:
            self._print_record(record, is_brief=False)
            for file in self._files:
                if file.format != "html":
                    file.add_record(record, None)
        summary_lines = self._totals.format_lines()
        if run.is_batch or not status_counts:
            self._print(*summary_lines)
        if not run.is_batch and status_counts["failed"]:
            return  # a single input that fails leaves no report or palette
        if run.check:
            paths = [*(destinations.palettes if self._palette else ()), *destinations.reports]
            self._has_written |= bool(paths)
            self._print(*(f"would write {path}" for path in paths))
            return
        for file in self._files:
            file.save(
                [self._last_input] if self._last_input and not run.is_batch else summary_lines
            )
        for path, format in destinations.palettes.items():
            if not self._palette:
                raise QuantizeError(f"{path} was not written, since no input gave a palette")
            write_file(path, encode_palette(self._palette, format))

    def _print(self, *lines: str) -> None:
        if not self._destinations.quiet:
            console.print_lines(lines, sys.stderr if self._destinations.json else self._stream)

    def _print_record(self, record: Record, is_brief: bool) -> None:
        quiet = self._destinations.quiet
        if record.status == "failed":
            console.print_error(f"{record.input}: {record.reason}")
        elif isinstance(record, SuccessRecord) and record.description and not quiet:
            console.print_notes(record.description.notes, record.input)
        if self._destinations.json:
            console.print_json(serialize_record(record), self._stream)
        elif quiet or record.status == "failed":
            return
        elif not isinstance(record, SuccessRecord) or record.reason:
            self._print(f"{record.input}: skipped: {record.reason}")
        elif self._run.check and record.output:
            self._print(f"would write {messages.format_headline(record)}")
        elif is_brief:
            self._print(messages.format_batch_line(record, bool(self._run.palette_format)))
        else:
            self._print(messages.format_headline(record))
            # Under a target the size matters most, and up to 256 rows would scroll it away.
            if record.summary.ssimulacra2 is None:
                table = messages.build_palette_table(record.summary.entries)
                console.print_table(table, self._stream)
            self._print(messages.format_metrics(record))

    def _open_report(self, path: str, format: ReportFormat) -> ReportFile:
        run, palette = self._run, self._run.settings.palette
        has_swatches = bool(
            palette.catalog or (palette.fixed_palette and not run.has_shared_palette)
        )
        return ReportFile(
            path, format, run.is_batch, CsvLayout(bool(run.palette_format), has_swatches)
        )
