"""The pools that run jobs: this machine's cores, or a Dask cluster."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from queue import LifoQueue
from typing import Any, NamedTuple

import numpy as np
lazy import distributed

from quantize.batch.workers import Worker, WorkerFailure
from quantize.color.pixels import pack_array
from quantize.color.spaces import SRGB
from quantize.core.errors import QuantizeError, UsageError, describe_error
from quantize.core.model import DecodedImage, Frame
from quantize.core.process import make_interruptible
from quantize.core.settings import PaletteSizeSettings, PreprocessSettings, Settings
from quantize.pipeline import quantize_image
from quantize.prepare.loader import load_image

MAX_PIXELS_IN_FLIGHT = 150_000_000  # about 1.3 GB, however many cores there are
CONNECT_TIMEOUT_SECONDS = 10
POLL_SECONDS = 5  # how often a waiting job checks that the cluster still has workers
CHUNKS_PER_CLUSTER_THREAD = 4  # in flight, to hide the network's latency


class Pool(NamedTuple):
    executor: Executor  # the threads that call `map_items`
    worker_count: int
    max_pixels: float  # in all running jobs together
    # Calls a function on each item in a worker, and returns each result or a `WorkerFailure`.
    map_items: Callable[[Callable[..., Any], Sequence[Any]], Sequence[Any]]
    fatal_inputs: set[str]  # those that a worker died on


def map_locally(function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
    return [*map(function, items)]


@contextmanager
def open_local_pool(settings: Settings) -> Iterator[Pool]:
    """Open a pool of `settings.jobs` processes. On small files, threads would wait for the GIL."""
    executor = ThreadPoolExecutor(settings.jobs)
    idle_workers: LifoQueue[Worker] = LifoQueue()  # reuses a started worker before it starts one

    def map_in_worker(function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
        worker = idle_workers.get()
        try:
            return worker.map_items(function, items)
        finally:
            idle_workers.put(worker)

    def stop_workers() -> None:
        executor.shutdown(cancel_futures=True)
        while not idle_workers.empty():
            idle_workers.get().stop()

    try:
        if settings.jobs > 1:
            _load_kernels(settings)
            for _ in range(settings.jobs):
                idle_workers.put(Worker())
        map_items = map_in_worker if settings.jobs > 1 else map_locally
        yield Pool(executor, settings.jobs, MAX_PIXELS_IN_FLIGHT, map_items, set())
    finally:
        threading.Thread(target=stop_workers).start()  # so that an error waits for no running job


@contextmanager
def open_cluster_pool(address: str, notify: Callable[[str], None]) -> Iterator[Pool]:
    """Connect to the Dask scheduler at `address`. `notify` gets a message if it has no workers.

    Dask reruns the jobs of a lost worker. That is safe, because writes are atomic and a second
    run in place changes nothing.
    """
    if not find_spec("distributed"):
        raise UsageError("--scheduler needs the dask extra: pip install 'PATH-TO-QUANTIZE[dask]'")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise QuantizeError(f"cannot reach the scheduler: {describe_error(error)}") from error
    notify_once = cache(notify)

    def wait_for_worker() -> None:
        if not client.nthreads():
            notify_once(f"waiting for a worker to join the scheduler at {address}")
            client.wait_for_workers(1)

    def map_on_cluster(function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
        future = client.submit(map_locally, function, items, pure=False)
        while True:
            try:
                return future.result(POLL_SECONDS)
            except TimeoutError:
                wait_for_worker()
            except distributed.KilledWorker:  # Dask has given up, so find the item at fault
                if len(items) == 1:
                    return [WorkerFailure()]
                return [result for item in items for result in map_on_cluster(function, [item])]

    with client:
        wait_for_worker()
        thread_count = max(sum(client.nthreads().values()), 1)
        executor = ThreadPoolExecutor(CHUNKS_PER_CLUSTER_THREAD * thread_count)
        try:
            yield Pool(executor, thread_count, math.inf, map_on_cluster, set())
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


@make_interruptible
def _load_kernels(settings: Settings) -> None:
    """Quantize a small gradient, so that kernels are loaded or compiled once for all workers."""
    pixels = pack_array(np.indices((1, 48, 48), np.uint8).T[:, :, 0])
    clustering = settings.palette.clustering._replace(method="lloyd", swaps=1, restarts=1)
    palette = settings.palette._replace(
        clustering=clustering, fixed_palette=None, pinned_colors=(), sample=None
    )
    settings = settings._replace(
        preprocess=PreprocessSettings(),
        palette_size=PaletteSizeSettings(2),
        palette=palette,
        jobs=1,
    )
    quantize_image(load_image(DecodedImage([Frame(pixels)], SRGB), settings))
