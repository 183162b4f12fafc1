"""The report files of a sweep: its runs as CSV or JSON, and its table as Markdown or LaTeX."""

import json
import re
from collections.abc import Sequence
from itertools import batched
from typing import get_args

from quantize.core.choices import SweepReportFormat
from quantize.core.paths import get_suffix, parse_choice
from quantize.core.results import SweepRecord
from quantize.core.text import escape_unprintable
from quantize.formats.report import RUN_FIELDS, serialize_runs
from quantize.reports.spreadsheet import format_csv
from quantize.reports.sweep_table import BOLD_NOTE, WIDE_COLUMN_COUNT, SweepTable, TableText

REPORT_FORMATS: tuple[SweepReportFormat, ...] = get_args(SweepReportFormat)
TEX_COLUMN_COUNT = 4  # with short labels, they fit the text width of `article`
MAX_SHORT_LABEL_LENGTH = 12
TEX_ROW_COUNT = 40  # with the caption, they fit a page
MAX_PENDING_FLOATS = 16  # LaTeX fails if it must hold too many

# LaTeX makes \@nodocument \relax at \begin{document}, so the file also works with \input.
TEX_PROLOGUE = r"""% Compile this file alone, or \input it. It needs no package.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\quantizeend{}
\else
  \documentclass{article}\pagestyle{empty}\def\quantizeend{\end{document}}\begin{document}
\fi"""


def parse_report_format(path: str) -> SweepReportFormat:
    """Return the format of the suffix of `path`, or raise UsageError."""
    return parse_choice(REPORT_FORMATS, get_suffix(path), "a sweep's report")


def encode_sweep_report(records: Sequence[SweepRecord], format: SweepReportFormat) -> bytes:
    """Return the file in `format` for `records`, of which at least one has runs."""
    if format == "md":
        return _format_markdown(SweepTable.from_records(records)).encode()
    if format == "tex":
        return _format_tex(SweepTable.from_records(records)).encode()
    rows = [row for record in records for row in serialize_runs(record)]
    if format == "csv":
        cells = ([row[field] for field in RUN_FIELDS] for row in rows)
        return format_csv([[*RUN_FIELDS], *cells]).encode()
    lines = ",\n".join(json.dumps(row, allow_nan=False) for row in rows)
    return f"[\n{lines}\n]\n".encode()


def _format_markdown(table: SweepTable) -> str:
    lines = []
    for block in table.format_blocks(WIDE_COLUMN_COUNT):
        heading, *rows = (
            f"| {' | '.join(f'**{text}**' if is_best else text for text, is_best in row)} |"
            for row in block
        )
        lines += [heading, "|---|" + "---:|" * (len(block[0]) - 1), *rows, ""]
    return "\n".join([*lines, " ".join(table.format_caption(BOLD_NOTE, _quote_markdown)), ""])


def _quote_markdown(name: str) -> str:
    """Return `name` as a code span, whose delimiter is longer than any run of backticks in it."""
    delimiter = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    padding = " " * ("`" in name)
    return f"{delimiter}{padding}{escape_unprintable(name)}{padding}{delimiter}"


def _format_tex(table: SweepTable) -> str:
    """Return a `table` environment for each block of cells. Only the first has the caption."""
    has_long_labels = max(map(len, table.rows)) > MAX_SHORT_LABEL_LENGTH
    caption = " ".join(table.format_caption(BOLD_NOTE, _quote_tex)).replace("±", r"$\pm$")
    lines = [TEX_PROLOGUE]
    blocks = (
        [heading, *page]
        for heading, *rows in table.format_blocks(TEX_COLUMN_COUNT - has_long_labels)
        for page in batched(rows, TEX_ROW_COUNT, strict=False)
    )
    for index, block in enumerate(blocks):
        if index and index % MAX_PENDING_FLOATS == 0:
            lines.append(r"\clearpage")
        heading, *rows = (" & ".join(map(_format_tex_cell, row)) + r" \\" for row in block)
        lines += [
            r"\begin{table}[!htbp]",
            r"\centering\small\setlength{\tabcolsep}{3.5pt}",
            *([rf"\caption{{{caption}}}", r"\medskip"] if index == 0 else []),
            rf"\begin{{tabular}}{{l{'r' * (len(block[0]) - 1)}}}",
            *(r"\hline", heading, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join([*lines, r"\quantizeend", ""])


def _format_tex_cell(cell: TableText) -> str:
    text = cell.text.replace("±", r"$\pm$")
    return rf"\textbf{{\boldmath {text}}}" if cell.is_best else text


def _quote_tex(name: str) -> str:
    """Return `name` in typewriter type, which has a glyph for every ASCII character.

    Other characters are written as Python escapes, because pdfLaTeX rejects most of them.
    """
    text = escape_unprintable(name).encode("ascii", "backslashreplace").decode()
    text = re.sub(r"[^A-Za-z0-9./]", lambda match: rf"{{\symbol{{{ord(match[0])}}}}}", text)
    return rf"\texttt{{{text.replace('/', r'/\allowbreak ')}}}"
