"""Process-wide configuration, applied by the command but never by the library API."""

import signal
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import wraps

STOP_SIGNALS = [item for item in signal.Signals if item.name in ("SIGINT", "SIGTERM", "SIGHUP")]
SIGNAL_POLL_SECONDS = 0.1  # on Windows, a signal does not interrupt a wait

is_command_process = False


def configure_command_process() -> None:
    """Mark this process as the command or one of its workers, and filter Pillow warnings."""
    global is_command_process
    is_command_process = True
    # Pillow warns about malformed metadata that is not used, and about sizes that we check.
    for category in (UserWarning, RuntimeWarning):
        warnings.filterwarnings("ignore", category=category, module=r"PIL\.")


def make_interruptible[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to run in a thread that ends before the call returns.

    Python runs signal handlers only in the main thread, and not during a call into compiled code.
    A main thread that only waits handles them at once.
    """

    @wraps(function)
    def call_in_thread(*args: P.args, **kwargs: P.kwargs) -> R:
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(function, *args, **kwargs)
            while wait([future], SIGNAL_POLL_SECONDS).not_done:
                pass
        return future.result()

    return call_in_thread
