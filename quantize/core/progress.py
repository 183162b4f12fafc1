"""Progress events for long animations."""

from collections.abc import Callable
from typing import Literal, NamedTuple


class Progress(NamedTuple):
    """The current stage and its 1-based frame number, which is 0 between frames."""

    stage: Literal["reading", "quantizing"]
    frame_number: int = 0
    frame_count: int | None = None  # None if unknown


listeners: list[Callable[[Progress], None]] = []


def report_progress(progress: Progress) -> None:
    """Call each of `listeners` with `progress`."""
    for listener in listeners:
        listener(progress)
