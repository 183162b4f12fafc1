"""Prints lines and tables. Rich is slow to import, so only a terminal gets it."""

import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TextIO
lazy import json

lazy import rich.console
lazy import rich.table
lazy import rich.text

from quantize.core.text import align_columns, escape_unprintable


class TextTable(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    swatches: Sequence[str] = ()  # a hex color to show before each row
    bold_cells: Collection[tuple[int, int]] = ()  # row and column indices, on a terminal


def print_lines(lines: Iterable[str], stream: TextIO | None = None) -> None:
    """Print each of `lines` as one line of plain text, whatever it contains and in any locale."""
    stream = stream or sys.stdout
    stream.writelines(_escape(line, stream) + "\n" for line in lines)
    stream.flush()


def print_error(message: str) -> None:
    print_lines([f"quantize: {message}"], sys.stderr)


def print_notes(notes: Iterable[str], path: str | None = None) -> None:
    for note in notes:
        print_error(f"{path}: note: {note}" if path else f"note: {note}")


def print_json(data: Any, stream: TextIO | None = None) -> None:
    print_lines([json.dumps(data, allow_nan=False)], stream)


def print_table(table: TextTable, stream: TextIO | None = None) -> None:
    """Print `table` with right-aligned columns, and on a color terminal with its swatches."""
    stream = stream or sys.stdout
    rows = [[_escape(cell, stream) for cell in row] for row in table.rows]
    if stream.isatty():
        _print_rich_table(table._replace(rows=rows), stream)
        return
    print_lines(align_columns([table.headings, *rows]), stream)


def _print_rich_table(table: TextTable, stream: TextIO) -> None:
    console = rich.console.Console(file=stream, highlight=False)
    swatches = table.swatches if console.color_system and not console.no_color else ()
    rich_table = rich.table.Table(box=None, pad_edge=False)
    for heading in [""] * bool(swatches) + [*table.headings]:
        rich_table.add_column(heading, justify="right")
    for index, row in enumerate(table.rows):
        swatch = [rich.text.Text("\u2588" * 6, swatches[index][:7])] if swatches else []
        styles = ("bold" * ((index, column) in table.bold_cells) for column in range(len(row)))
        rich_table.add_row(*swatch, *map(rich.text.Text, row, styles, strict=True))
    console.print(rich_table)


def _escape(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return escape_unprintable(text).encode(encoding, "backslashreplace").decode(encoding)
