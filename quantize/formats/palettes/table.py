"""Reads a catalog that a spreadsheet exported: delimited text with one color in each row."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from quantize.core.choices import MAX_K
from quantize.core.rgba import OPAQUE, TRANSPARENT, format_hex
from quantize.formats.palettes import columns
from quantize.formats.palettes.columns import CatalogLayout, CatalogRow
from quantize.formats.palettes.swatch import TOO_MANY_COLORS, Swatch
from quantize.formats.palettes.text import (
    check_level_scale,
    decode_text,
    pack_levels,
    parse_file_color,
    prefix_line_number,
    quote_value,
)

DELIMITERS = "\t;,"  # in order of precedence: a comma is the most likely to be part of a name
DELIMITER_SAMPLE_LENGTH = 100_000
MAX_ROW_COUNT = MAX_K + 100  # with titles and headers
MAX_ROW_LENGTH = 128_000  # 4,096 rgba() colors fit on one line
MAX_COLUMN_COUNT = 200
ROW_TOO_LONG = f"has over {MAX_ROW_LENGTH:,} characters; write one color on each line"
PERCENT_SCALE = 100


class AlphaCell(NamedTuple):
    """A parsed cell of the alpha column."""

    value: float
    is_percentage: bool


def read_csv(data: bytes) -> Iterator[Swatch]:
    """Return the swatches of a .csv or .tsv file."""
    text = decode_text(data)
    if directive := re.match(r'(?i)"?sep=(.)"?\n', text):  # Excel's declaration
        return read_table(text[directive.end() - 1 :], directive[1])
    return read_table(text, detect_delimiter(text))


def detect_delimiter(text: str) -> str | None:
    """Return the delimiter that is on the most lines of `text`, outside quotes and parentheses."""
    sample = re.sub(r'"[^"]*"|\([^()\n]*\)', "", text[:DELIMITER_SAMPLE_LENGTH])
    lines = sample.split("\n")
    line_counts = {item: sum(item in line.strip(" ") for line in lines) for item in DELIMITERS}
    delimiter = max(DELIMITERS, key=line_counts.__getitem__)
    return delimiter if line_counts[delimiter] else None


def has_header(line: str) -> bool:
    """Return whether `line` is the header of a table with one column."""
    return columns.is_color_header([line]) or line.lower() in columns.COLOR_WORDS


def read_table(text: str, delimiter: str | None) -> Iterator[Swatch]:
    """Yield a swatch for each data row of `text`, which has one column if `delimiter` is None."""
    rows = list(islice(_split_rows(text, delimiter or "\t"), MAX_ROW_COUNT + 1))
    if len(rows) > MAX_ROW_COUNT:
        raise ValueError(TOO_MANY_COLORS)
    if not rows:
        return
    if len(rows) == 1 and columns.is_row_of_colors(rows[0]):
        rows = [CatalogRow(rows[0].line_number, [cell]) for cell in rows[0].cells]
    for row in rows:
        if len(row.cells) > MAX_COLUMN_COUNT:
            raise ValueError(f"line {row.line_number}: has over {MAX_COLUMN_COUNT} columns")
    layout, rows = columns.infer_layout(rows)
    colors = []
    for row in rows:
        with prefix_line_number(row.line_number):
            colors.append(_parse_row_color(row, layout))
    if layout.level_indices and layout.code_index is None:
        check_level_scale(level for color in colors for level in color.to_bytes(4)[1:])
    if layout.alpha_index is not None:
        alphas = _parse_alphas(rows, layout.alpha_index)
        colors = [
            pack_levels([*color.to_bytes(4, "little")[:3], alpha])
            for color, alpha in zip(colors, alphas, strict=True)
        ]
    for row, color in zip(rows, colors, strict=True):
        yield Swatch(color, " ".join(filter(None, map(row.get_cell, layout.name_indices))))


def _split_rows(text: str, delimiter: str) -> Iterator[CatalogRow]:
    """Yield the rows that are not empty, without their trailing empty cells."""
    text = re.sub(r'(?<=")[ ]++(?=[\t;,\n]|\Z)', "", text)  # `strict` rejects padding after a quote
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            if sum(map(len, cells)) + len(cells) > MAX_ROW_LENGTH:
                raise ValueError(f"line {line_number}: {ROW_TOO_LONG}")
            if "".join(cells).strip():
                cells = [*map(_unescape_cell, cells)]
                while cells and not cells[-1]:
                    cells.pop()
                yield CatalogRow(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line_number}: not valid CSV ({error}); check its quotes") from None


def _unescape_cell(cell: str) -> str:
    """Return `cell` without padding, or the markers that make a spreadsheet keep it as text."""
    cell = cell.strip()
    match = re.fullmatch(r"""(?is)="(.*)"|'([-=+@].*|[0-9a-f]+)""", cell)
    return (match[1] or match[2] or "") if match else cell


def _parse_row_color(row: CatalogRow, layout: CatalogLayout) -> int:
    """Return the packed color of `row`. If it has both a code and levels, they must be equal."""
    if layout.column_count and len(row.cells) > layout.column_count:
        raise ValueError(
            f"has {len(row.cells)} cells but the header has {layout.column_count}; add a heading "
            f"for {quote_value(row.cells[-1])}, or quote the cell that contains the delimiter"
        )
    code = "" if layout.code_index is None else row.get_cell(layout.code_index)
    levels = [*map(row.get_cell, layout.level_indices)]
    if not code and not any(levels):
        raise ValueError(
            f"{quote_value(' '.join(row.cells).strip())} has no color; add one or delete the row"
        )
    if not any(levels):
        return _parse_code(code, layout)
    color = _parse_levels(levels)
    # A spreadsheet converts codes such as 000000 and 1e1108 to numbers; the levels are intact.
    if not columns.is_color_code(code):
        return color
    code_color = _parse_code(code, layout)
    if code_color != TRANSPARENT and code_color | OPAQUE != color:
        raise ValueError(
            f"{quote_value(code)} differs from red, green and blue {', '.join(levels)} "
            f"({format_hex(color)}); correct the row, or delete one of the columns"
        )
    return code_color


def _parse_code(cell: str, layout: CatalogLayout) -> int:
    """Return the packed color of a `cell` in the column of codes."""
    if layout.has_triples and (match := re.fullmatch(columns.TRIPLE, cell)):
        return _parse_levels(match.groups())
    if re.fullmatch(r"(?i)[0-9a-f]{8}", cell) or (layout.is_argb and len(cell) == len("#aarrggbb")):
        raise ValueError(
            f"{cell!r} could have its alpha first or last; write #rrggbbaa, under the heading Hex"
        )
    if not layout.has_css_names and not re.search(r"(?i)[#\d]|^[a-f]+$", cell):
        raise ValueError(f"{quote_value(cell)} is not a hex code; write the color as #rrggbb")
    return parse_file_color(cell)


def _parse_levels(cells: Sequence[str]) -> int:
    """Return the packed color of the red, green and blue `cells`."""
    levels = []
    for cell in cells:
        match = re.fullmatch(r"([-+]?\d{1,9})(?:[.,]0{1,2})?", cell)
        if not match:
            raise ValueError(
                f"expected red, green and blue as integers from 0 to 255, not {quote_value(cell)}"
            )
        levels.append(int(match[1]))
    return pack_levels(levels)


def _parse_alphas(rows: Sequence[CatalogRow], column_index: int) -> list[int]:
    """Return the 8-bit alpha of each row, from percentages, or a scale of 0 to 1 or 0 to 255."""
    alphas = []
    for row in rows:
        cell = row.get_cell(column_index)
        match = re.fullmatch(r"(\d{1,3}(?:[.,]\d+)?) ?(%?)", cell)
        alpha = match and AlphaCell(float(match[1].replace(",", ".")), bool(match[2]))
        if not alpha or alpha.value > (PERCENT_SCALE if alpha.is_percentage else 255):
            raise ValueError(
                f"line {row.line_number}: expected alpha from 0 to 255 or a percentage, "
                f"not {quote_value(cell)}"
            )
        alphas.append(alpha)
    values = [0 if alpha.is_percentage else alpha.value for alpha in alphas]
    maximum = max(values, default=0)
    if 1 < maximum <= PERCENT_SCALE:
        raise ValueError(
            f"line {rows[values.index(maximum)].line_number}: alpha {maximum:g} could be out of "
            "100 or 255; write percentages, such as 50%"
        )
    scale = 255 if maximum > 1 else 1
    return [
        round(255 * value / (PERCENT_SCALE if is_percentage else scale))
        for value, is_percentage in alphas
    ]
