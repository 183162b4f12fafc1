"""Worker processes that can die without taking a batch with them.

`ProcessPoolExecutor` fails all its work when one worker dies, and cannot say which item was at
fault. It also stops at 61 workers on Windows, and leaks named semaphores when its owner exits
abruptly. Here each worker has a pipe of its own and answers item by item.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from quantize.core.atomic import remove_temporary_files
from quantize.core.process import STOP_SIGNALS, configure_command_process
from quantize.kernels.runtime import kernel


class WorkerFailure:
    """The result of an item whose worker died."""


class Worker:
    """One process, replaced whenever it dies. For use by one thread at a time."""

    def __init__(self) -> None:
        self._process: BaseProcess | None = None
        # A fork inherits the loaded modules. Any other process is spawned when it gets work.
        if can_fork_safely():
            self._start(multiprocessing.get_context("fork").Process)

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result | WorkerFailure]:
        """Return `function(item)` for each item. None runs twice: it may have replaced a file."""
        results: list[Result | WorkerFailure] = []
        while remaining := items[len(results) :]:
            if not (self._process and self._process.is_alive()):
                self._start(multiprocessing.get_context("spawn").Process)
            try:
                self._pipe.send((function, remaining))
                for _ in remaining:
                    results.append(self._pipe.recv())
            except EOFError, OSError:
                results.append(WorkerFailure())
                self.stop()
        return results

    def stop(self) -> None:
        if self._process:
            with suppress(OSError):  # it may be dead already
                self._pipe.send(None)
            self._pipe.close()
            self._process.join()
            self._process = None

    def _start(self, process_class: Callable[..., BaseProcess]) -> None:
        self._pipe, worker_pipe = multiprocessing.Pipe()
        with worker_pipe:  # once only the worker holds this end, its death ends the pipe
            process = process_class(target=_run_worker_loop, args=[worker_pipe])
            process.start()
        self._process = process


def can_fork_safely() -> bool:
    """Return whether this is a Linux process with exactly one thread, native threads included.

    A child would inherit the locks that another thread holds. macOS's system libraries do not
    survive a fork at all.
    """
    tasks = "/proc/self/task"
    return sys.platform == "linux" and os.path.isdir(tasks) and len(os.listdir(tasks)) == 1


def _run_worker_loop(pipe: Connection[Any, Any]) -> None:
    for signal_number in STOP_SIGNALS:  # the parent receives and handles these too
        signal.signal(signal_number, signal.SIG_IGN)
    configure_command_process()
    kernel.compile_listeners.clear()  # only the parent prints
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):  # the parent has gone
        while request := pipe.recv():
            function, items = request
            for item in items:
                pipe.send(function(item))


def _exit_with_parent() -> None:
    """Exit as soon as the parent process does, without leaving temporary files."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    remove_temporary_files()
    os._exit(0)
