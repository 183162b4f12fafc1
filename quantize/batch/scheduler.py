"""Runs a plan's jobs on a pool, with bounded memory, and yields their results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from itertools import chain

from quantize.batch.job import count_job_colors, run_job
from quantize.batch.model import Job, JobResult, RunSettings
from quantize.batch.plan import Plan, Step
from quantize.batch.pools import Pool
from quantize.batch.workers import WorkerFailure
from quantize.color.histogram import Histogram, merge_histograms
from quantize.color.histogram_cache import HistogramCache
from quantize.color.spaces import SRGB
from quantize.core.errors import QuantizeError, describe_error
from quantize.core.results import PaletteSummary
from quantize.core.settings import FixedPalette
from quantize.pipeline import fit_palette

QUEUED_CHUNKS_PER_WORKER = 4  # so that one slow file does not leave the other workers idle
MAX_CHUNK_FILES = 16  # an icon is too little work to send alone
MAX_CHUNK_PIXELS = 1 << 16
WORKER_DIED = "its worker crashed or was killed, perhaps for lack of memory"


def run_jobs(plan: Plan, run: RunSettings, pool: Pool) -> Iterator[JobResult | None]:
    """Yield a result for each input and K, and None for each file that is not an image."""
    for results in map_steps(run_job, plan.iter_steps(run), run, pool):
        yield from results if isinstance(results, list) else [results]


def fit_shared_palettes(
    plan: Plan, run: RunSettings, pool: Pool
) -> tuple[RunSettings, list[PaletteSummary]]:
    """Fit one sRGB palette to all the inputs for each K.

    Return `run` with those palettes fixed, and their summaries: none if there are no colors.
    """
    jobs = (step for step in plan.iter_inputs() if isinstance(step, Job))
    if run.stream_settings and all(job.header.is_frame_stream for job in jobs):
        run = run._replace(variants=[run.stream_settings])
    results = map_steps(count_job_colors, plan.iter_inputs(), run, pool)
    histograms = (result for result in results if isinstance(result, Histogram))
    if (first := next(histograms, None)) is None:
        return run, []
    histogram = merge_histograms(chain([first], histograms))
    if run.palette_format:
        histogram = histogram.drop_transparent()
    if not len(histogram.colors):
        return run, []
    variants, summaries = [], []
    for settings in run.variants:
        summary = fit_palette(HistogramCache.from_histogram(histogram), SRGB, settings)
        colors = tuple(entry.stored for entry in summary.entries)
        palette = FixedPalette(colors, summary.fit, is_complete=not summary.distortion.sse)
        variants.append(settings.with_fixed_palette(palette))
        summaries.append(summary)
    return run._replace(variants=variants, stream_settings=None), summaries


def map_steps[Result](
    function: Callable[..., Result], steps: Iterable[Step], run: object, pool: Pool
) -> Iterator[Result | JobResult | None]:
    """Yield `steps` in order, each job replaced by `function(job, run, thread_count)`."""
    queue: deque[Future[list[Result | JobResult | None]]] = deque()
    pixel_counts: dict[Future[list[Result | JobResult | None]], int] = {}  # of unfinished chunks
    try:
        for chunk, pixel_count in _split_chunks(steps):
            pixel_counts = {future: n for future, n in pixel_counts.items() if not future.done()}
            while pixel_counts and sum(pixel_counts.values()) + pixel_count > pool.max_pixels:
                unfinished = wait(pixel_counts, return_when=FIRST_COMPLETED).not_done
                pixel_counts = {future: pixel_counts[future] for future in unfinished}
            # A large file leaves no memory for others to run beside it, so it gets their cores.
            thread_count = max(1, int(pool.worker_count * min(pixel_count / pool.max_pixels, 1)))
            call = partial(function, run=run, thread_count=thread_count)
            queue.append(pool.executor.submit(_run_chunk, call, chunk, pool))
            pixel_counts[queue[-1]] = pixel_count
            max_length = QUEUED_CHUNKS_PER_WORKER * pool.worker_count
            while queue and (len(queue) > max_length or queue[0].done()):
                yield from queue.popleft().result()
        while queue:
            yield from queue.popleft().result()
    except QuantizeError, OSError:
        raise
    except Exception as error:  # jobs do not raise, so the cluster is gone or cannot run them
        cause = describe_error(error)
        raise QuantizeError(f"the workers stopped; resume with --update: {cause}") from error


def _split_chunks(steps: Iterable[Step]) -> Iterator[tuple[list[Step], int]]:
    """Yield consecutive steps with their pixel count. Early chunks are short, to use every core."""
    chunk: list[Step] = []
    pixel_count = 0
    for index, step in enumerate(steps):
        chunk.append(step)
        pixel_count += step.header.pixel_count if isinstance(step, Job) else 0
        max_length = min(index // MAX_CHUNK_FILES, MAX_CHUNK_FILES)
        if len(chunk) >= max_length or pixel_count >= MAX_CHUNK_PIXELS:
            yield chunk, pixel_count
            chunk, pixel_count = [], 0
    if chunk:
        yield chunk, pixel_count


def _run_chunk[Result](
    function: Callable[[Job], Result], chunk: list[Step], pool: Pool
) -> list[Result | JobResult | None]:
    """A file that a worker died on fails, in later passes too, since a shared palette lacks it."""
    jobs = [step for step in chunk if isinstance(step, Job) and step.name not in pool.fatal_inputs]
    results = pool.map_items(function, jobs) if jobs else []
    results_by_name = {job.name: result for job, result in zip(jobs, results, strict=True)}

    def get_result(job: Job) -> Result | JobResult:
        result = results_by_name.get(job.name, WorkerFailure())
        if not isinstance(result, WorkerFailure):
            return result
        pool.fatal_inputs.add(job.name)
        return JobResult.from_reason(job.name, "failed", WORKER_DIED)

    return [get_result(step) if isinstance(step, Job) else step for step in chunk]
