"""The library's exceptions. Each message is a single user-facing line."""

from collections.abc import Iterator
from contextlib import contextmanager


class QuantizeError(Exception):
    """An input cannot be read, quantized or written."""


class UsageError(QuantizeError, ValueError):
    """An option is invalid, regardless of the input."""


class NotAnImageError(QuantizeError):
    """A file is not in a supported input format."""


class UnsupportedError(QuantizeError):
    """A file is valid, but cannot be read, or cannot be written as requested."""


class SizeLimitError(QuantizeError):
    """The smallest output exceeds `max_bytes`."""


class TargetMissedError(QuantizeError):
    """No palette within K reaches `min_psnr`."""


def describe_error(error: BaseException) -> str:
    """Return a one-line description of a system or library exception."""
    if isinstance(error, MemoryError):
        return "not enough memory"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[0].lower() + error.strerror[1:]
    return " ".join(str(error).split()) or type(error).__name__


@contextmanager
def prefix_errors(name: str | None) -> Iterator[None]:
    """Prefix the message of any `QuantizeError` with the file `name`, unless that is None."""
    try:
        yield
    except QuantizeError as error:
        if name is None:
            raise
        raise type(error)(f"{name}: {error}") from error
