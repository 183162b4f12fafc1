"""Executes a run over a command's inputs, in this process or on a pool of workers."""

import sys
from contextlib import closing
from itertools import chain

from quantize.batch.job import run_job
from quantize.batch.model import Job, JobResult, RunSettings
from quantize.batch.paths import RunPaths
from quantize.batch.plan import Plan
from quantize.cli import console
from quantize.cli.arguments import QUIET, SCHEDULER
from quantize.cli.checks import check_explicit_outputs, check_run
from quantize.cli.precompile import set_compile_listener
from quantize.cli.reporter import Destinations, Reporter
from quantize.core.process import make_interruptible
from quantize.core.results import PaletteSummary
from quantize.core.settings import Settings
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings
lazy from quantize.batch.pools import Pool, open_cluster_pool, open_local_pool
lazy from quantize.batch.scheduler import fit_shared_palettes, run_jobs
lazy from quantize.cli.progress import show_file_progress, show_frame_progress


def execute_run(
    paths: RunPaths, run: RunSettings, destinations: Destinations, options: UserOptions
) -> int:
    """Check the run as a whole, execute it, and return the exit code."""
    check_run(paths, run, destinations, options)
    check_explicit_outputs(paths.reserved, paths.inputs)
    set_compile_listener(run.settings, destinations.quiet)
    plan, address = Plan(paths, run), options[SCHEDULER]
    if not (paths.has_many_inputs or run.has_shared_palette or address):
        return _run_in_process(plan, paths, run, destinations)
    # The pool is opened outside `make_interruptible`, because only a single-threaded process forks.
    cluster = open_cluster_pool(address, console.print_error) if address else None
    with cluster or open_local_pool(run.settings) as pool:
        return _run_on_pool(pool, plan, paths, run, destinations)


def resolve_for_k_values(options: UserOptions, k_values: list[int]) -> Settings:
    """Return the settings for the largest of `k_values`, having checked the smallest too."""
    resolve_settings(options.with_values(k=min(k_values, default=None)))
    settings = resolve_settings(options.with_values(k=max(k_values, default=None)))
    set_compile_listener(settings, options[QUIET])
    return settings


@make_interruptible
def _run_in_process(
    plan: Plan, paths: RunPaths, run: RunSettings, destinations: Destinations
) -> int:
    def run_here(job: Job) -> list[JobResult]:
        settings = run.get_variants(job.header.is_frame_stream)[0]
        set_compile_listener(settings.with_format(job.format), destinations.quiet)
        if destinations.quiet or not job.header.is_frame_stream or not sys.stderr.isatty():
            return run_job(job, run, settings.jobs)
        with show_frame_progress():
            return run_job(job, run, settings.jobs)

    groups = (run_here(step) if isinstance(step, Job) else [step] for step in plan.iter_steps(run))
    with closing(plan.record_results(chain.from_iterable(groups))) as results:
        return Reporter(paths, run, destinations, []).report(results)


@make_interruptible
def _run_on_pool(
    pool: Pool, plan: Plan, paths: RunPaths, run: RunSettings, destinations: Destinations
) -> int:
    shared_palettes: list[PaletteSummary] = []
    if run.has_shared_palette:
        run, shared_palettes = fit_shared_palettes(plan, run, pool)
    reporter = Reporter(paths, run, destinations, shared_palettes)
    with closing(plan.record_results(run_jobs(plan, run, pool))) as results:
        if run.is_batch and not destinations.quiet and sys.stderr.isatty():
            total = plan.count_files() * len(run.variants)
            return reporter.report(show_file_progress(results, total))
        return reporter.report(results)
