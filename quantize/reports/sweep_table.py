"""The table of a sweep: the mean and standard deviation of the MSE for each method and K."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from quantize.core.choices import Init
from quantize.core.results import SweepRecord, SweepRun, SweptImage
from quantize.core.text import escape_unprintable, format_count

TEXT_COLUMN_COUNT = 4  # in a block of plain text
WIDE_COLUMN_COUNT = 8  # in a block of Markdown or HTML
MARKED_NOTE = "The lowest mean for each K has a *."
BOLD_NOTE = "The lowest mean for each K is bold."


class SweepCell(NamedTuple):
    """The statistics over seeds of one method, init and K."""

    method: str
    init: Init | None
    k: int
    seed_count: int  # 0 for a baseline
    mean: float  # over the seeds, of the mean MSE of the images
    deviation: float | None  # the sample standard deviation; None for fewer than two seeds


class TableText(NamedTuple):
    """The text of a cell."""

    text: str
    is_best: bool = False

    @property
    def marked_text(self) -> str:
        return "*" * self.is_best + self.text


class SweepTable(NamedTuple):
    """The cells of a sweep. Every cell is over the same `images`."""

    images: list[SweptImage]
    failed_count: int
    rows: dict[str, list[SweepCell]]  # by the label of a method and init; each has ascending K

    @classmethod
    def from_records(cls, records: Sequence[SweepRecord]) -> SweepTable:
        """Return the table of `records`, of which at least one is a `SweptImage`."""
        images = [record for record in records if isinstance(record, SweptImage)]
        errors: defaultdict[tuple[str, Init | None, int], list[float]] = defaultdict(list)
        for runs in zip(*(image.runs for image in images), strict=True):
            mse = statistics.fmean(run.distortion.mse for run in runs)
            errors[runs[0].method, runs[0].init, runs[0].k].append(mse)
        has_init_list = len({init for _, init, _ in errors if init}) > 1
        rows: dict[str, list[SweepCell]] = {}
        for (method, init, k), values in errors.items():
            deviation = statistics.stdev(values) if len(values) > 1 else None
            seed_count = len(values) if init else 0
            cell = SweepCell(method, init, k, seed_count, statistics.fmean(values), deviation)
            label = f"{method} ({init})" if init and has_init_list else method
            rows.setdefault(label, []).append(cell)
        return cls(images, len(records) - len(images), rows)

    def format_caption(
        self, best_note: str, quote_name: Callable[[str], str] = escape_unprintable
    ) -> list[str]:
        """Return sentences that define the cells. `quote_name` formats a single image's name."""
        first, *others = self.images
        runs = first.runs
        seed_count = len({run.seed for run in runs} - {None})
        subject = f"averaged over {format_count(len(self.images), 'image')}"
        if not others:
            subject = f"of {quote_name(first.input)}"
        lines = [f"MSE per pixel, summed over R, G and B, {subject}."]
        if seed_count > 1:
            lines.append(
                f"Cells give its mean ± sample standard deviation over {seed_count:,} seeds."
            )
            if any(run.seed is None for run in runs):
                lines.append("Pillow's baselines are deterministic, and run once.")
        lines.append(_describe_settings(runs, seed_count))
        if self.failed_count:
            lines.append(
                f"Every cell omits {format_count(self.failed_count, 'input')} that failed."
            )
        return lines + [best_note] * (len(self.rows) > 1)

    def format_blocks(self, column_count: int) -> Iterator[list[list[TableText]]]:
        """Yield grids with a heading row, a label column and up to `column_count` other columns.

        The rows are the methods, unless there are more values of K than methods and `column_count`.
        """
        columns = [_format_column(cells) for cells in zip(*self.rows.values(), strict=True)]
        k_values = [cell.k for cell in next(iter(self.rows.values()))]
        labels = [TableText(label) for label in self.rows]
        if len(k_values) > max(len(labels), column_count):
            first_column = [TableText("K"), *(TableText(str(k)) for k in k_values)]
            columns = [[*cells] for cells in zip(labels, *columns, strict=True)]
        else:
            first_column = [TableText("Method"), *labels]
            columns = [
                [TableText(f"K = {k}"), *cells] for k, cells in zip(k_values, columns, strict=True)
            ]
        for block in batched(columns, column_count, strict=False):
            yield [[*row] for row in zip(first_column, *block, strict=True)]


def _describe_settings(runs: list[SweepRun], seed_count: int) -> str:
    """Return the settings that all of `runs` share, apart from the baselines."""
    first, has_one_init = runs[0], len({run.init for run in runs} - {None}) == 1
    settings = [f"init {first.init}"] * has_one_init + [f"seed {first.seed}"] * (seed_count == 1)
    return (
        f"Fitted with {', '.join([*settings, f'space {first.space}'])} and effort {first.effort}."
    )


def _format_column(cells: Sequence[SweepCell]) -> list[TableText]:
    """Format the `cells` of one K. Of several, those that show the lowest mean are the best."""
    best = f"{min(cell.mean for cell in cells):,.2f}"
    texts = []
    for cell in cells:
        mean = f"{cell.mean:,.2f}"
        deviation = "" if cell.deviation is None else f" ± {cell.deviation:,.2f}"
        texts.append(TableText(mean + deviation, mean == best and len(cells) > 1))
    return texts
