"""The process: its start, its signals and its exit."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from quantize.core.atomic import remove_temporary_files
from quantize.core.process import STOP_SIGNALS, configure_command_process
lazy from quantize.cli.app import run

SIGNAL_EXIT_BASE = 128  # plus the signal's number, as a shell reports it


def main() -> NoReturn:
    """Run the command line in `sys.argv`, and exit."""
    # Starting and ending are most of a short run, so skip what only a long-lived program needs:
    # BLAS threads, garbage collection while modules load, and tearing the interpreter down.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)
    configure_command_process()
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # the shell closed it
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout.buffer, io.RawIOBase):  # under PYTHONUNBUFFERED it drops short writes
        encoding = sys.stdout.encoding
        sys.stdout = open(sys.stdout.fileno(), "w", encoding=encoding, closefd=False)  # noqa: SIM115
    for signal_number in STOP_SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal_number, _handle_signal)
    exit_code = run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    _clean_up()
    os._exit(exit_code)


def _handle_signal(signal_number: int, _: object) -> NoReturn:
    """Clean up, and terminate by the signal: a shell continues its loop after a plain exit."""
    for other in STOP_SIGNALS:  # a second signal must not interrupt the cleanup
        signal.signal(other, lambda *_: None)
    _clean_up()
    if sys.platform != "win32":
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)
    os._exit(SIGNAL_EXIT_BASE + signal_number)  # on Windows, and as a container's process 1


def _clean_up() -> None:
    remove_temporary_files()
    if "rich.live" in sys.modules and os.isatty(2):
        with suppress(OSError):  # the terminal may have hung up
            os.write(2, b"\r\x1b[K\x1b[?25h")  # erase a progress bar, and show the cursor again
