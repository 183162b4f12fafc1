import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest

from quantize.core import parallel
from quantize.core.parallel import map_parallel, map_prefetched, split_pixels


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_prefetch_preserves_order_and_bounds_read_ahead(thread_count):
    items = count()
    assert [*islice(map_prefetched(lambda item: item**2, items, thread_count), 4)] == [0, 1, 4, 9]
    assert next(items) == 4 + thread_count - 1


@pytest.mark.parametrize("thread_count", [1, 3])
def test_prefetch_raises_at_the_failing_item(thread_count):
    results = map_prefetched(lambda item: 6 // item, [2, 3, 0, 1], thread_count)
    assert [next(results), next(results)] == [3, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("map_items", [map_parallel, map_prefetched])
def test_nested_calls_complete_on_a_saturated_pool(monkeypatch, map_items):
    def sum_range(stop):
        return sum(map_items(abs, range(stop), 3))

    with ThreadPoolExecutor(1) as executor:
        monkeypatch.setattr(parallel, "_get_executor", lambda: executor)
        assert [*map_items(sum_range, range(6), 3)] == [0, 0, 1, 3, 6, 10]


@pytest.mark.parametrize("map_items", [map_parallel, map_prefetched])
def test_thread_count_of_one_uses_only_the_calling_thread(monkeypatch, map_items):
    monkeypatch.delattr(parallel, "_get_executor")
    assert {*map_items(lambda _: threading.get_ident(), range(4), 1)} == {threading.get_ident()}


PRELUDE = """
import os, threading, warnings
from quantize.core.parallel import split_pixels, map_parallel

barrier = threading.Barrier(2, timeout=60)

def run_concurrently():
    print(sorted(map_parallel(lambda _: barrier.wait(), range(2), 2)), flush=True)

run_concurrently()
"""


def run_script(script):
    return subprocess.check_output([sys.executable, "-c", PRELUDE + script], text=True).splitlines()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_gets_a_new_pool():
    script = "warnings.simplefilter('ignore'); os.wait() if os.fork() else run_concurrently()"
    assert run_script(script) == ["[0, 1]", "[0, 1]"]


def test_calls_complete_during_interpreter_shutdown():
    script = "import atexit; atexit.register(lambda: print(map_parallel(abs, [-1, -2], 2)))"
    assert run_script(script) == ["[0, 1]", "[1, 2]"]


@pytest.mark.parametrize("jobs", [1, 2, 3, 7])
@pytest.mark.parametrize(
    "sizes", [[1], [260_000], [180_000, 80_000], [5, 900_001, 3, 70_000], [20_000] * 40]
)
def test_chunks_cover_each_pixel_once_and_the_first_is_the_largest(sizes, jobs):
    frames = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    chunks = [
        [frames[index][span] for index, span in chunk] for chunk in split_pixels(frames, jobs)
    ]
    assert all(len(part) for chunk in chunks for part in chunk)
    pixels = [np.concatenate(chunk) for chunk in chunks]
    assert np.array_equal(np.concatenate(pixels), np.arange(sum(sizes)))
    assert len(chunks) <= jobs and (len(chunks) > 1) == (jobs > 1 and sum(sizes) > 1)
    assert all(len(pixels[0]) > len(other) for other in pixels[1:])
