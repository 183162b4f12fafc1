"""Executes `quantize sweep`, and prints and saves its results."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from quantize.batch.discovery import open_input
from quantize.batch.model import Job, JobResult
from quantize.batch.sweep import measure_runs, plan_inputs, run_sweep_job, sweep_source
from quantize.cli import console, messages
from quantize.cli.checks import check_explicit_outputs
from quantize.cli.precompile import set_compile_listener
from quantize.core.atomic import write_file
from quantize.core.errors import QuantizeError, prefix_errors
from quantize.core.paths import get_suffix, parse_choice
from quantize.core.process import make_interruptible
from quantize.core.results import SweepRecord, SweptImage, UnprocessedRecord
from quantize.formats.report import serialize_runs, serialize_sweep
from quantize.options.sweep import SweepSettings
from quantize.pipeline import sweep_k_values
from quantize.prepare.loader import load_image
from quantize.reports.plotting import FIGURE_FORMATS, FigureFormat
lazy from quantize.batch.pools import Pool, open_local_pool
lazy from quantize.batch.scheduler import map_steps
lazy from quantize.cli.progress import show_file_progress
lazy from quantize.reports.charts import draw_method_chart, draw_sweep_chart
lazy from quantize.reports.sweep_files import encode_sweep_report, parse_report_format
lazy from quantize.reports.sweep_table import MARKED_NOTE, SweepTable


class SweepDestinations(NamedTuple):
    """Where the results of a sweep go."""

    plot: str | None
    reports: tuple[str, ...]
    json: bool
    quiet: bool

    @property
    def plot_format(self) -> FigureFormat:
        return parse_choice(FIGURE_FORMATS, get_suffix(self.plot) if self.plot else "png", "a plot")

    @property
    def shows_progress(self) -> bool:
        return not self.quiet and sys.stderr.isatty()

    def check_paths(self, inputs: list[str]) -> None:
        """Raise QuantizeError if a file has no valid suffix, is unwritable or is in `inputs`."""
        _ = self.plot_format, *(parse_report_format(path) for path in self.reports)
        check_explicit_outputs([*filter(None, [self.plot]), *self.reports], inputs)

    def save_reports(self, records: list[SweepRecord]) -> None:
        for path in self.reports:
            write_file(path, encode_sweep_report(records, parse_report_format(path)))


def execute_sweep(inputs: list[str], sweep: SweepSettings, destinations: SweepDestinations) -> int:
    """Show the curve of one image with one run for each K, or a table. Return the exit code."""
    destinations.check_paths(inputs)
    set_compile_listener(sweep.settings, destinations.quiet)
    if sweep.has_one_run_per_k and len(inputs) == 1 and not os.path.isdir(inputs[0]):
        return _show_curve(inputs[0], sweep, destinations)
    steps = make_interruptible(plan_inputs)(inputs, sweep.settings.max_pixels)
    destinations.check_paths([step.name if isinstance(step, Job) else step.input for step in steps])
    if len(steps) <= 1:
        return _show_table(_sweep_in_process(steps, sweep, destinations), destinations)
    # The pool is opened outside `make_interruptible`, because only a single-threaded process forks.
    with open_local_pool(sweep.settings) as pool:
        return _show_table(_sweep_on_pool(pool, steps, sweep, destinations), destinations)


@make_interruptible
def _show_curve(path: str, sweep: SweepSettings, destinations: SweepDestinations) -> int:
    with prefix_errors(path):
        prepared = load_image(open_input(path), sweep.settings)
        curve = sweep_k_values(path, prepared, sweep.k_values)
        record = measure_runs(path, prepared, sweep) if destinations.reports else None
    if record:
        destinations.save_reports([record])
    if destinations.plot:
        write_file(destinations.plot, draw_sweep_chart(curve, destinations.plot_format))
    console.print_notes(() if destinations.quiet else curve.description.notes)
    if destinations.json:
        console.print_json(serialize_sweep(curve))
    elif not destinations.quiet:
        console.print_table(messages.build_sweep_table(curve))
        console.print_lines(messages.describe_elbow(curve))
    return 0


def _sweep_in_process(
    steps: list[Job | UnprocessedRecord], sweep: SweepSettings, destinations: SweepDestinations
) -> Iterator[SweepRecord]:
    """Yield the record of each step, with its runs divided among threads."""
    for step in steps:
        if isinstance(step, Job) and destinations.shows_progress:
            track = partial(show_file_progress, total=len(sweep.runs), unit="runs")
            yield sweep_source(step.name, step.source, sweep, sweep.settings.jobs, track)
        else:
            yield run_sweep_job(step, sweep, sweep.settings.jobs) if isinstance(step, Job) else step


def _sweep_on_pool(
    pool: Pool,
    steps: list[Job | UnprocessedRecord],
    sweep: SweepSettings,
    destinations: SweepDestinations,
) -> Iterator[SweepRecord]:
    """Yield the record of each step, with the images divided among the workers of `pool`."""
    pool_steps = (step if isinstance(step, Job) else JobResult(step) for step in steps)
    results = map_steps(run_sweep_job, pool_steps, sweep, pool)
    if destinations.shows_progress:
        results = show_file_progress(results, len(steps))
    for result in results:
        record = result.record if isinstance(result, JobResult) else result
        assert isinstance(record, SweptImage | UnprocessedRecord)
        yield record


@make_interruptible
def _show_table(results: Iterable[SweepRecord], destinations: SweepDestinations) -> int:
    records: list[SweepRecord] = []
    for record in results:
        records.append(record)
        if isinstance(record, UnprocessedRecord):
            console.print_error(f"{record.input}: {record.reason}")
        elif not destinations.quiet:
            console.print_notes(record.description.notes, record.input)
        for row in serialize_runs(record) if destinations.json else ():
            console.print_json(row)
    if not records:
        raise QuantizeError("there are no images to sweep")
    if not any(isinstance(record, SweptImage) for record in records):
        return 1
    table = SweepTable.from_records(records)
    destinations.save_reports(records)
    if not (destinations.json or destinations.quiet):
        for text_table in messages.build_method_tables(table):
            console.print_table(text_table)
            console.print_lines([""])
        console.print_lines(table.format_caption(MARKED_NOTE))
    if destinations.plot:
        write_file(destinations.plot, draw_method_chart(table, destinations.plot_format))
    return int(table.failed_count > 0)
