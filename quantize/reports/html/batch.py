"""The HTML page of a batch: its failures, crops of the worst files, and a row for each file."""

import bisect
import math
import os
from collections.abc import Iterator, Sequence
from itertools import takewhile
from string.templatelib import Template
from typing import IO, NamedTuple

from quantize.core.results import Record, SuccessRecord, UnprocessedRecord
from quantize.core.text import format_bytes, format_count, format_percent, format_psnr
from quantize.reports.html import FrameCrop, PageFragment, components
from quantize.reports.html.images import build_crop_pair, shrink_to_budget
from quantize.reports.html.links import build_link
from quantize.reports.html.markup import render_html
from quantize.reports.previews import Size, get_frame_size, shrink_crop

MAX_CROP_COUNT = 5
# Later rows have no thumbnail or swatches, so that a page of thousands of files opens quickly.
MAX_ILLUSTRATED_BYTES = 8_000_000
# The page of one input at several K stays under 2 MB, like that of one result.
MAX_SINGLE_INPUT_CROP_BYTES = 1_400_000  # of all its crops
MAX_SINGLE_INPUT_ILLUSTRATED_BYTES = 400_000
PLAIN_ROWS_NOTICE = (
    b'<tr><td colspan="5" class="reason muted">'
    b"To keep this page small, any further rows have no images.</td></tr>\n"
)
COLUMN_NAMES = ("Result", "File", "Quality", "Size", "Palette")
MAX_SSIMULACRA2 = 100
# Precedes the path in a row. A row is spooled before the directory that all paths share is known.
PATH_TAG = b'<bdi class="path">'


class SpooledRow(NamedTuple):
    """The location of a table row in the spool: its illustrated form, then its plain form."""

    sort_key: tuple[float, float]
    offset: int
    illustrated_bytes: int
    plain_bytes: int


class BatchPage:
    """Collects rows in `spool`. Only the crops of the worst files so far stay in memory.

    Links are relative to `report_path`, where the page will be written.
    """

    def __init__(self, spool: IO[bytes], report_path: str) -> None:
        self._spool, self._report_path = spool, report_path
        self._rows: list[SpooledRow] = []
        self._failed_rows: list[SpooledRow] = []
        self._worst: list[tuple[SuccessRecord, FrameCrop, int | None]] = []
        self._shared_directories: list[str] | None = None  # path components; None before any row
        self._inputs: set[str | None] = set()  # at most two, to tell one input from several
        self._input_bytes = self._output_bytes = self._grown_count = 0
        self._has_k_list = self._has_scores = False

    def add_record(self, record: Record, fragment: PageFragment | None, k: int | None) -> None:
        """Add a row. `k` is the value in a `--k` list that `record` is for; None without a list."""
        self._has_k_list |= k is not None
        self._update_shared_directories(record.input or "")
        if len(self._inputs) < 2:
            self._inputs.add(record.input)
        if isinstance(record, UnprocessedRecord):
            illustrated = plain = _build_unprocessed_row(record, self._build_file_cell(record, k))
        else:
            entries = record.summary.entries
            # Color codes make a row tall, so they are expanded only if the palette is the result.
            is_collapsed = bool(record.output_bytes) and not any(entry.name for entry in entries)
            thumbnail = Template(fragment.html if fragment else "")
            max_colors = 0 if is_collapsed else components.MAX_EXPANDED_COLORS
            file_cell = self._build_file_cell(record, k)
            swatches = components.build_palette(entries, max_colors)
            illustrated = _build_row(record, file_cell, thumbnail, swatches)
            codes = components.build_palette_text(entries, max_colors)
            plain = _build_row(record, file_cell, t"", codes)
            self._has_scores |= record.summary.ssimulacra2 is not None
            if record.input_bytes and record.output_bytes:
                self._input_bytes += record.input_bytes
                self._output_bytes += record.output_bytes
                self._grown_count += record.output_bytes > record.input_bytes
            if fragment and fragment.crop:
                item = record, fragment.crop, k
                bisect.insort(self._worst, item, key=lambda item: _get_sort_key(item[0]))
                del self._worst[MAX_CROP_COUNT:]
        offset = self._spool.tell()
        lengths = [self._spool.write(render_html(row).encode()) for row in (illustrated, plain)]
        rows = self._failed_rows if record.status == "failed" else self._rows
        rows.append(SpooledRow(_get_sort_key(record), offset, *lengths))

    def render_body(self, summary_lines: Sequence[str]) -> Iterator[bytes]:
        """Yield the contents of the page's `main` element in UTF-8."""
        directory = "".join(name + os.sep for name in self._shared_directories or ())
        tagged_prefix = PATH_TAG + render_html(components.build_path(directory)).encode()
        for part in self._iter_parts(summary_lines, directory):
            html = part if isinstance(part, bytes) else render_html(part).encode()
            yield html.replace(tagged_prefix, PATH_TAG)

    @property
    def _has_single_input(self) -> bool:
        return len(self._inputs) == 1

    def _update_shared_directories(self, path: str) -> None:
        """Keep only the leading directories that `path` shares with the earlier paths."""
        directories = path.split(os.sep)[:-1]
        if self._shared_directories is not None:
            pairs = zip(directories, self._shared_directories, strict=False)
            directories = [name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        self._shared_directories = directories

    def _build_file_cell(self, record: Record, k: int | None) -> Template:
        """Return a row's heading: its name, which links to the input, its output and its notes."""
        name = _build_name(record, k)
        lines = [build_link(record.input, self._report_path, name) or name]
        if link := build_link(record.output, self._report_path, t"Output"):
            lines.append(t"<br><small>{link}</small>")
        if isinstance(record, SuccessRecord) and record.description:
            lines += [t"<br><small>Note: {note}.</small>" for note in record.description.notes]
        return t'<th scope="row">{lines}</th>'

    def _iter_parts(
        self, summary_lines: Sequence[str], directory: str
    ) -> Iterator[Template | bytes]:
        """Yield the page's sections in order, with whole paths. All of them are in `directory`."""
        summary = [summary_lines[0], *(t".<br>{line}" for line in summary_lines[1:])]
        location = (
            t"<br>Inputs are in <bdi>{components.build_path(directory)}</bdi>" if directory else ""
        )
        yield t'<h1>{self._format_title()}</h1>\n<p class="muted">{summary}.{location}</p>\n'
        if self._failed_rows:
            failed = format_count(len(self._failed_rows), "result" if self._has_k_list else "file")
            yield t'<section class="failures"><h2 class="failed">{failed} failed</h2><table>\n'
            yield from map(self._read_plain_row, self._failed_rows)
            yield t"</table></section>\n"
        if self._rows:
            yield from self._build_results_header()
            yield from self._iter_result_rows()
            yield t"</tbody></table>\n"

    def _read_plain_row(self, row: SpooledRow) -> bytes:
        self._spool.seek(row.offset + row.illustrated_bytes)
        return self._spool.read(row.plain_bytes)

    def _iter_result_rows(self) -> Iterator[bytes]:
        free_bytes = MAX_ILLUSTRATED_BYTES
        if self._has_single_input:
            free_bytes = MAX_SINGLE_INPUT_ILLUSTRATED_BYTES
        for row in sorted(self._rows):
            if 0 <= free_bytes < row.illustrated_bytes:
                yield PLAIN_ROWS_NOTICE
            free_bytes -= row.illustrated_bytes
            if free_bytes >= 0:
                self._spool.seek(row.offset)
                yield self._spool.read(row.illustrated_bytes)
            else:
                yield self._read_plain_row(row)

    def _build_results_header(self) -> Iterator[Template]:
        """Yield everything between the failures and the first row of results."""
        if self._grown_count:
            grown = format_count(self._grown_count, "result" if self._has_k_list else "file")
            yield (
                t'<p><strong class="grew">{grown} grew.</strong> '
                t'<label class="filter"><input type="checkbox" name="only-grown" '
                t'autocomplete="off">Show no others</label></p>\n'
            )
        names = ("SSIMULACRA2", "PSNR") if self._has_scores else ("PSNR", "MSE")
        hints = [t"<span>{name}: {components.METRIC_HINTS[name]}.</span> " for name in names]
        yield t'<p class="muted hints">{hints}</p>\n'
        yield components.build_controls(has_zoom=bool(self._worst))
        if self._worst:
            yield t'<section class="worst"><h2>The worst results, beside their originals</h2>\n'
            max_bytes = MAX_SINGLE_INPUT_CROP_BYTES if self._has_single_input else math.inf
            for item in self._worst:
                yield _build_crop_section(*item, max_bytes / len(self._worst))
            yield t"</section>\n"
        headings = [t'<th scope="col">{name}</th>' for name in COLUMN_NAMES]
        yield t"<h2>{'All other' if self._failed_rows else 'All'} files, worst first</h2>\n"
        yield t"<table><thead><tr>{headings}</tr></thead><tbody>\n"

    def _format_title(self) -> str:
        """Return the total savings. Results for different K are alternatives, and have no total."""
        if self._has_k_list:
            return "Totals by K"
        if not self._input_bytes:
            return "Batch report"
        saved_bytes = self._input_bytes - self._output_bytes
        percent = format_percent(abs(saved_bytes) / self._input_bytes, decimals=0)
        amount = f"{format_bytes(abs(saved_bytes))} ({percent})"
        return f"Saved {amount}" if saved_bytes >= 0 else f"Grew by {amount}"


def _get_sort_key(record: Record) -> tuple[float, float]:
    """Sort by ascending score and descending MSE. Files without a result follow, in input order."""
    if isinstance(record, UnprocessedRecord):
        return math.inf, 0
    score = record.summary.ssimulacra2
    return MAX_SSIMULACRA2 if score is None else score, -record.summary.distortion.mse


def _build_name(record: Record, k: int | None) -> Template:
    """Return the input's whole path, from which `render_body` removes the shared directories."""
    path = t"{Template(PATH_TAG.decode())}{components.build_path(record.input or '')}</bdi>"
    return path if k is None else t"{path}, K = {k}"


def _format_quality(record: SuccessRecord) -> tuple[str, str]:
    """Return the metric that ranks `record`, and a secondary metric."""
    distortion, score = record.summary.distortion, record.summary.ssimulacra2
    psnr = format_psnr(distortion.psnr, record.is_lossless)
    if score is None:
        return psnr, f"MSE {distortion.mse:,.1f}"
    return f"SSIMULACRA2 {score:.1f}", psnr


def _build_crop_section(
    record: SuccessRecord, worst: FrameCrop, k: int | None, max_bytes: float
) -> Template:
    colors = format_count(record.summary.color_count, "color")
    metrics = t"{_format_quality(record)[0]} · {components.format_file_sizes(record)} · {colors}"
    title = t"<b>{_build_name(record, k)}</b> <small>{metrics}</small>"

    def build_pair(size: Size) -> Template:
        return build_crop_pair(shrink_crop(worst.crop, size), worst.frame_caption)

    pair = shrink_to_budget(build_pair, get_frame_size(worst.crop.image), max_bytes)
    return t"<details open><summary>{title}</summary>{pair}</details>\n"


def _build_row(
    record: SuccessRecord, file_cell: Template, thumbnail: Template, palette: Template
) -> Template:
    start_tag, size = t"<tr>", t"{components.format_file_sizes(record)}"
    if record.input_bytes and record.output_bytes:
        change = record.output_bytes / record.input_bytes - 1
        percent = format_percent(abs(change), decimals=0)
        if change > 0:
            start_tag = t'<tr class="grown">'
            size += t'<br><strong class="grew">Grew {percent}</strong>'
        else:
            size += t"<br><small>Saved {percent}</small>"
    primary_metric, secondary_metric = _format_quality(record)
    return (
        t"{start_tag}<td>{thumbnail}</td>{file_cell}"
        t"<td>{primary_metric}<br><small>{secondary_metric}</small></td>"
        t'<td>{size}</td><td class="colors">{palette}</td></tr>\n'
    )


def _build_unprocessed_row(record: UnprocessedRecord, file_cell: Template) -> Template:
    return (
        t'<tr><td class="{record.status}">{record.status.title()}</td>{file_cell}'
        t'<td colspan="3" class="reason">{record.reason}</td></tr>\n'
    )
