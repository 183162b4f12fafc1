"""The CSV report: a row for each file, or for each color of a palette."""

import csv
import io
from typing import NamedTuple

from quantize.core.results import Record, UnprocessedRecord
from quantize.core.text import escape_unprintable
from quantize.formats.report import FIT_FIELDS, serialize_fit_settings

FILE_COLUMNS = """input output status reason width height frames k colors distinct_colors
sse mse psnr max_error input_bytes output_bytes seconds ssimulacra2""".split()
PALETTE_COLUMNS = ["input", "rank", "hex", "dominant_hex", "share"]
SWATCH_COLUMNS = ["pixels", "name"]
FORMULA_PREFIXES = ("=", "+", "-", "@")


class CsvLayout(NamedTuple):
    """The rows and columns of a CSV report."""

    has_row_per_color: bool
    has_swatches: bool  # whether the palette is the user's, whose entries may have names

    def format_header(self) -> str:
        """Return the line of column names."""
        if self.has_row_per_color:
            swatch_columns = SWATCH_COLUMNS * self.has_swatches
            return format_csv([[*PALETTE_COLUMNS, *swatch_columns, "k", *FIT_FIELDS]])
        return format_csv([[*FILE_COLUMNS, *FIT_FIELDS]])

    def format_rows(self, record: Record) -> str:
        """Return the lines for `record`."""
        if self.has_row_per_color:
            return format_csv(_build_color_rows(record, self.has_swatches))
        return format_csv([_build_file_row(record)])


def _build_file_row(record: Record) -> list[object]:
    """Return the cells of `record` in the order of `FILE_COLUMNS`, then `FIT_FIELDS`."""
    status_cells: list[object] = [record.input, record.output, record.status, record.reason]
    if isinstance(record, UnprocessedRecord):
        metrics = [None] * (FILE_COLUMNS.index("seconds") - FILE_COLUMNS.index("width"))
        return [*status_cells, *metrics, record.seconds, None, *[None] * len(FIT_FIELDS)]
    summary, distortion = record.summary, record.summary.distortion
    return [
        *status_cells,
        *(record.description[:3] if record.description else [None] * 3),
        *(summary.k, summary.color_count, summary.distinct_color_count),
        *(distortion.sse, distortion.mse, distortion.psnr, distortion.max_error),
        *(record.input_bytes, record.output_bytes, record.seconds, summary.ssimulacra2),
        *serialize_fit_settings(summary.fit).values(),
    ]


def _build_color_rows(record: Record, has_swatches: bool) -> list[list[object]]:
    if isinstance(record, UnprocessedRecord):
        return []
    return [
        [
            *(record.input, rank, entry.hex, entry.dominant_hex, entry.pixel_fraction),
            *((entry.pixel_count, entry.name) if has_swatches else ()),
            record.summary.k,
            *serialize_fit_settings(record.summary.fit).values(),
        ]
        for rank, entry in enumerate(record.summary.entries, 1)
    ]


def format_csv(rows: list[list[object]]) -> str:
    """Return `rows` as CSV in which text stays text. None is an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [_escape_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _escape_cell(cell: str) -> str:
    """Return `cell` printable, with a leading apostrophe if it would be evaluated as a formula."""
    cell = escape_unprintable(cell)
    return "'" + cell if cell.lstrip().startswith(FORMULA_PREFIXES) else cell
