"""Progress displays for a terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.text import Text

from quantize.core.progress import Progress, listeners


class _RateColumn(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.speed or 0:.1f} {task.description}/s")


class _FrameColumn(progress.ProgressColumn):
    latest = Progress("reading")

    def update(self, latest: Progress) -> None:
        self.latest = latest

    def render(self, task: progress.Task) -> Text:
        stage, frame_number, frame_count = self.latest
        total = f" of {frame_count:,}" if frame_count else ""
        return Text(f"{stage} frame {frame_number:,}{total}" if frame_number else stage)


def show_file_progress[Item](
    items: Iterable[Item], total: int, unit: str = "files"
) -> Iterator[Item]:
    """Yield `items` while a bar counts them. Lines printed meanwhile appear above it."""
    count = progress.BarColumn(), progress.MofNCompleteColumn()
    with _create_display(*count, _RateColumn(), progress.TimeRemainingColumn(), "left") as display:
        task = display.add_task(unit, total=total)
        for item in items:
            yield item
            display.advance(task)


@contextmanager
def show_frame_progress() -> Iterator[None]:
    """Show the current frame of a video. Rate-distortion optimization makes several passes."""
    column = _FrameColumn()
    with _create_display(
        progress.SpinnerColumn("line"), progress.TimeElapsedColumn(), column
    ) as display:
        display.add_task("", total=None)
        listeners.append(column.update)
        try:
            yield
        finally:
            listeners.remove(column.update)


def _create_display(*columns: progress.ProgressColumn | str) -> progress.Progress:
    console, redirects = Console(stderr=True, soft_wrap=True), sys.stdout.isatty()
    return progress.Progress(*columns, console=console, transient=True, redirect_stdout=redirects)
