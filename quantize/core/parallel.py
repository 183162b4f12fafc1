"""Splits arrays into chunks and processes them on a thread pool. Kernels release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import Any

STRIP_PIXELS = 1 << 17  # a strip and its temporaries fit in the CPU cache
MIN_THREAD_PIXELS = 1 << 19  # for work whose partial results must be merged
MIN_CHUNK_PIXELS = 80_000  # for one kernel call; below this, waking a thread costs what it saves
HEAD_START_PIXELS = 100_000  # what a kernel processes while one thread wakes and another resumes
MAX_POOL_THREADS = 1024  # threads start on demand, so each call's `thread_count` is the real limit


def count_usable_cores() -> int:
    """Return the number of logical CPUs that this process may use."""
    return os.process_cpu_count() or 1


def choose_thread_count(pixel_count: int, jobs: int) -> int:
    """Return the number of threads, from 1 to `jobs`, that is efficient for `pixel_count`."""
    return max(1, min(jobs, pixel_count // MIN_THREAD_PIXELS))


def split_rows(height: int, width: int) -> Iterator[slice]:
    """Return row slices that cover a frame in strips of about `STRIP_PIXELS` pixels."""
    row_count = max(1, STRIP_PIXELS // width)
    return (slice(top, min(top + row_count, height)) for top in range(0, height, row_count))


def split_pixels(frames: Sequence[Any], jobs: int) -> list[list[tuple[int, slice]]]:
    """Split the pixels of `frames` into at most `jobs` chunks.

    Each chunk is a list of (frame index, slice of the flattened frame). The first is larger by
    HEAD_START_PIXELS, so that the calling thread does not wait for threads that start later.
    """
    pixel_count = sum(frame.size for frame in frames)
    chunk_count = max(1, min(jobs, (pixel_count - HEAD_START_PIXELS) // MIN_CHUNK_PIXELS))
    size = -(-(pixel_count - HEAD_START_PIXELS) // chunk_count) if chunk_count > 1 else pixel_count
    chunks: list[list[tuple[int, slice]]] = [[] for _ in range(chunk_count)]
    index, end, offset = 0, size + HEAD_START_PIXELS, 0
    for frame_index, frame in enumerate(frames):
        start = 0
        while end < offset + frame.size:
            if start < end - offset:
                chunks[index].append((frame_index, slice(start, end - offset)))
            index, start, end = index + 1, end - offset, end + size
        chunks[index].append((frame_index, slice(start, frame.size)))
        offset += frame.size
    return chunks


@cache
def _get_executor() -> ThreadPoolExecutor:
    """Return the shared pool. Starting a thread takes as long as processing a small chunk."""
    return ThreadPoolExecutor(MAX_POOL_THREADS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_executor.cache_clear)  # threads do not survive a fork


class _PooledCall[Output]:
    """A call that runs on the pool, or on the waiting thread if no worker has started it.

    No thread ever waits for a queued call, so nested calls cannot deadlock. `Executor.map` has
    no such guarantee.
    """

    def __init__(self, function: Callable[[], Output]) -> None:
        self._function = function
        try:
            self._future = _get_executor().submit(function)
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
            self._future = Future()  # executors accept no work once the main thread has returned

    def get_result(self) -> Output:
        return self._function() if self._future.cancel() else self._future.result()

    def cancel_or_wait(self) -> None:
        if not self._future.cancel():
            self._future.exception()


def map_chunks[Item, Output](
    function: Callable[[Sequence[Item]], Output], items: Sequence[Item], thread_count: int
) -> list[Output]:
    """Call `function` in parallel on at most `thread_count` contiguous chunks of `items`."""
    thread_count = min(thread_count, len(items))
    if thread_count <= 1:
        return [function(items)]
    bounds = [len(items) * index // thread_count for index in range(thread_count + 1)]
    first, *others = (items[start:end] for start, end in pairwise(bounds))
    calls = [_PooledCall(partial(function, chunk)) for chunk in others]
    try:
        return [function(first), *(call.get_result() for call in calls)]
    finally:
        for call in calls:
            call.cancel_or_wait()


def map_parallel[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item], thread_count: int
) -> list[Output]:
    """Return `function(item)` for each of `items`, in order, using `thread_count` threads."""
    chunks = map_chunks(lambda chunk: [*map(function, chunk)], items, thread_count)
    return [result for chunk in chunks for result in chunk]


def map_prefetched[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item], thread_count: int
) -> Iterator[Output]:
    """Yield `function(item)` in order, computing `thread_count - 1` items ahead of the consumer."""
    if thread_count <= 1:
        yield from map(function, items)
        return
    calls: deque[_PooledCall[Output]] = deque()
    try:
        for item in items:
            calls.append(_PooledCall(partial(function, item)))
            if len(calls) == thread_count:
                yield calls.popleft().get_result()
        while calls:
            yield calls.popleft().get_result()
    finally:
        for call in calls:
            call.cancel_or_wait()
