"""Report files. Records are spooled to disk, so memory does not grow with the batch."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO

from quantize.core.atomic import write_file
from quantize.core.choices import ReportFormat
from quantize.core.results import Record
from quantize.formats.report import serialize_record
from quantize.reports.spreadsheet import CsvLayout
lazy from quantize.reports.html import PageFragment
lazy from quantize.reports.html.batch import BatchPage
lazy from quantize.reports.html.markup import render_document


class ReportFile:
    """One `--report` file. If `is_batch`, JSON is a list and HTML is a table."""

    def __init__(self, path: str, format: ReportFormat, is_batch: bool, layout: CsvLayout) -> None:
        self.path, self.format, self._is_batch, self._csv_layout = path, format, is_batch, layout
        self._spool: IO[bytes] = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115

    def add_record(
        self, record: Record, fragment: PageFragment | None, k: int | None = None
    ) -> None:
        """Append `record`. `k` is the value in a `--k` list that it is for."""
        if self.format == "json":
            indent = None if self._is_batch else 2
            text = json.dumps(serialize_record(record), indent=indent, allow_nan=False)
            self._spool.write((",\n" + text if self._spool.tell() else text).encode())
        elif self.format == "csv":
            self._spool.write(self._csv_layout.format_rows(record).encode())
        elif fragment and not self._is_batch:
            self._spool.write(fragment.html.encode())
        else:
            self._is_batch = True  # a single file without a result is shown as a table of one row
            self._batch_page.add_record(record, fragment, k)

    def save(self, summary_lines: Sequence[str]) -> None:
        """Write the file atomically. An HTML page shows `summary_lines`; the first is its title."""
        write_file(self.path, self._encode_parts(summary_lines))

    def close(self) -> None:
        """Delete the spool."""
        self._spool.close()

    @cached_property
    def _batch_page(self) -> BatchPage:
        return BatchPage(self._spool, self.path)

    def _encode_parts(self, summary_lines: Sequence[str]) -> Iterator[bytes]:
        self._spool.seek(0)
        if self.format == "html":
            prefix, suffix = render_document(summary_lines[0])
        elif self.format == "csv":
            prefix, suffix = self._csv_layout.format_header(), ""
        else:
            prefix, suffix = ("[\n", "\n]\n") if self._is_batch else ("", "\n")
        is_table = self.format == "html" and self._is_batch
        yield prefix.encode()
        yield from self._batch_page.render_body(summary_lines) if is_table else self._spool
        yield suffix.encode()
