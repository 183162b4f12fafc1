"""Finds the header of a catalog table, and the columns that hold its colors and names."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from quantize.formats.palettes.text import COLOR_FUNCTION, quote_value

COLOR_WORDS = {"color", "colour", "colors", "colours"}
HEX_WORDS = {"hex", "hexadecimal", "hexcode", "hexcolor", "hexvalue", "html", "css"}
RGB_WORDS = {"rgb", "srgb"}
NUMBER_WORDS = set("number no nr num code id sku ref item floss thread dmc anchor".split())
NAME_WORDS = {"name", "description", "label", "title"}
# Words that can accompany a channel in a heading, as in "sRGB R" and "Red value (0-255)".
CHANNEL_QUALIFIERS = {*RGB_WORDS, *COLOR_WORDS, "value", "channel", "0", "255"}
CHANNELS = {"r": "r", "red": "r", "g": "g", "green": "g", "b": "b", "blue": "b"}
TRIPLE = r"[(\[]?(\d{1,3})[\s,;/]+(\d{1,3})[\s,;/]+(\d{1,3})[)\]]?"
ADD_HEADER = "add a header row with the heading Hex, or R, G and B"

_PREFIXED_CODE = re.compile(rf"(?i)(?:#|0x)[0-9a-f]{{6}}|#[0-9a-f]{{8}}|{COLOR_FUNCTION}")
_SHORT_CODE = re.compile(r"(?i)#[0-9a-f]{3,4}")
_BARE_CODE = re.compile(r"(?i)[0-9a-f]{6}")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?")
# An invalid code or a missing value, which must not be skipped as a heading.
_INVALID_VALUE = re.compile(
    r"(?i)#\S+|\w*\d\w*|[a-f]*\w?[a-f]*(?<=\w{6})|\w+\(.*|n/?a|tbd|none|null|[-?]+"
)


class CatalogRow(NamedTuple):
    """A non-empty row of a table."""

    line_number: int
    cells: list[str]

    def get_cell(self, index: int) -> str:
        """Return the cell at `index`, or an empty string beyond the end of the row."""
        return self.cells[index] if index < len(self.cells) else ""


class CatalogLayout(NamedTuple):
    """The column indices of a table's colors and names, and the syntax of its codes."""

    code_index: int | None
    level_indices: tuple[int, ...]  # red, green and blue, or empty
    alpha_index: int | None = None
    name_indices: tuple[int, ...] = ()
    column_count: int | None = None  # of the header
    has_css_names: bool = False  # whether "red" in the column of codes is a color
    has_triples: bool = False  # whether "199, 43, 59" in that column is a color
    is_argb: bool = False


def is_color_code(cell: str) -> bool:
    """Return whether `cell` is a hex code or a CSS color function."""
    return any(pattern.fullmatch(cell) for pattern in (_PREFIXED_CODE, _SHORT_CODE, _BARE_CODE))


def is_row_of_colors(row: CatalogRow) -> bool:
    """Return whether every cell of `row` is a color code, all with a prefix or all without."""
    is_bare = {bool(_BARE_CODE.fullmatch(cell)) for cell in row.cells}
    return all(map(is_color_code, row.cells)) and len(is_bare) == 1


def is_color_header(cells: Sequence[str]) -> bool:
    """Return whether `cells` are headings that name a column of codes, or R, G and B columns."""
    if any(is_color_code(cell) or _NUMBER.fullmatch(cell) for cell in cells):
        return False
    return bool(_find_headings(cells, HEX_WORDS | RGB_WORDS) or _find_level_headings(cells))


def infer_layout(rows: list[CatalogRow]) -> tuple[CatalogLayout, list[CatalogRow]]:
    """Return the layout of a table and its data rows. Raise ValueError if it is ambiguous."""
    data_start = next((index for index, row in enumerate(rows) if _has_values(row)), None)
    preamble = rows[: 1 if data_start is None else data_start]
    # A title can mention hex or RGB too. The header is the widest such row, and then the last.
    headers = [row for row in reversed(preamble) if is_color_header(row.cells)]
    header = max(headers, key=lambda row: len(row.cells), default=None)
    if header and (len(header.cells) > 1 or all(len(row.cells) == 1 for row in rows)):
        rows = [row for row in rows[rows.index(header) + 1 :] if row.cells != header.cells]
        return _infer_from_header(header, rows), rows
    if data_start is None and all(len(row.cells) == 1 for row in rows):  # CSS color names
        return CatalogLayout(0, (), has_css_names=True), rows[
            rows[0].cells[0].lower() in COLOR_WORDS :
        ]
    preamble = rows[: data_start or 0]
    header = preamble[-1] if preamble and len(preamble[-1].cells) > 1 else None
    rows = rows[len(preamble) :]
    layout = _infer_from_values(header, rows)
    for row in preamble:
        _check_preamble_row(row, layout, is_header=row is header)
    return layout, rows


def _has_values(row: CatalogRow) -> bool:
    """Return whether `row` has a color code or at least three numbers."""
    return (
        any(is_color_code(cell) or re.fullmatch(TRIPLE, cell) for cell in row.cells)
        or sum(bool(_NUMBER.fullmatch(cell)) for cell in row.cells) >= 3
    )


def _check_preamble_row(row: CatalogRow, layout: CatalogLayout, is_header: bool) -> None:
    """Raise ValueError if `row`, above the first color, can be a data row with an invalid color."""
    indices = layout.level_indices if layout.code_index is None else (layout.code_index,)
    cells = [*map(row.get_cell, indices)]
    is_data = any(map(_INVALID_VALUE.fullmatch, cells))
    if len(row.cells) > 1:
        is_data |= any(map(_NUMBER.fullmatch, row.cells)) or (is_header and not all(cells))
    if is_data:
        raise ValueError(
            f"line {row.line_number}: {quote_value(' '.join(row.cells).strip())} has no valid "
            f"color; correct or delete the row, or {ADD_HEADER}"
        )


def _split_words(heading: str) -> set[str]:
    """Return the lowercase words of `heading`, split at punctuation and camel case."""
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading).lower()))


def _find_headings(headings: Sequence[str], words: set[str]) -> list[int]:
    """Return the indices of the `headings` that contain one of `words`."""
    return [index for index, heading in enumerate(headings) if _split_words(heading) & words]


def _find_level_headings(headings: Sequence[str]) -> list[tuple[int, ...]]:
    """Return the indices of each set of red, green and blue `headings`."""
    channels = "".join(
        CHANNELS.get(" ".join(_split_words(heading) - CHANNEL_QUALIFIERS), "-")
        if "%" not in heading
        else "-"
        for heading in headings
    )
    if all(channels.count(channel) == 1 for channel in "rgb"):
        return [tuple(map(channels.index, "rgb"))]
    # The b of L, a, b is a second B.
    return [tuple(range(*match.span())) for match in re.finditer("rgb", channels)]


def _find_alpha_heading(headings: Sequence[str]) -> int | None:
    """Return the index of the alpha column. In a table with an L column, A belongs to Lab."""
    letters = [heading.lower() for heading in headings]
    indices = _find_headings(headings, {"alpha", "opacity"})
    if "a" in letters and "l" not in letters:
        indices.append(letters.index("a"))
    return indices[0] if indices else None


def _find_name_indices(
    header: CatalogRow | None, rows: Sequence[CatalogRow], color_indices: set[int | None]
) -> tuple[int, ...]:
    """Return the number and name columns, or all but `color_indices` if no heading names one."""
    headings = header.cells if header else []
    excluded = color_indices | {*_find_headings(headings, HEX_WORDS | RGB_WORDS)}
    names = _find_headings(headings, NAME_WORDS) or _find_headings(headings, COLOR_WORDS)
    numbers = [index for index, heading in enumerate(headings) if "#" in heading]
    numbers += _find_headings(headings, NUMBER_WORDS)
    indices = [index for index in dict.fromkeys(sorted(numbers) + names) if index not in excluded]
    if indices or "dominant_hex" in headings:  # the other columns of a report are statistics
        return tuple(indices)
    column_count = max((len(row.cells) for row in rows), default=0)
    return tuple(index for index in range(column_count) if index not in excluded)


def _build_layout(
    header: CatalogRow | None,
    rows: Sequence[CatalogRow],
    code_index: int | None,
    level_indices: tuple[int, ...],
) -> CatalogLayout:
    """Return the layout with these color columns, and the alpha and name columns of `header`."""
    headings = header.cells if header else []
    alpha_index = _find_alpha_heading(headings)
    name_indices = _find_name_indices(header, rows, {code_index, alpha_index, *level_indices})
    return CatalogLayout(
        code_index, level_indices, alpha_index, name_indices, len(headings) or None
    )


def _infer_from_header(header: CatalogRow, rows: Sequence[CatalogRow]) -> CatalogLayout:
    """Return the layout of a table whose `header` names its color columns."""
    headings = header.cells
    level_sets = _find_level_headings(headings)
    level_indices = level_sets[0] if level_sets else ()
    code_indices = (
        [index for index, heading in enumerate(headings) if heading.lower() == "hex"]
        or _find_headings(headings, HEX_WORDS)
        or [index for index in _find_headings(headings, RGB_WORDS) if index not in level_indices]
    )
    if len(code_indices) > 1 or len(level_sets) > 1:
        indices = code_indices if len(code_indices) > 1 else [red for red, *_ in level_sets]
        raise _build_ambiguity_error(header, indices)
    code_index = code_indices[0] if code_indices else None
    code_words = set() if code_index is None else _split_words(headings[code_index])
    return _build_layout(header, rows, code_index, level_indices)._replace(
        has_css_names=True,
        has_triples=bool(code_words & RGB_WORDS),
        is_argb="argb" in code_words,
    )


def _infer_from_values(header: CatalogRow | None, rows: Sequence[CatalogRow]) -> CatalogLayout:
    """Return the layout of a table in which one column of codes, or three of levels, are colors."""
    headings = header.cells if header else []
    column_count = max(len(row.cells) for row in rows)

    def find_columns(is_match: Callable[[str], object]) -> list[int]:
        """Return the indices of the columns in which at least half of the cells match."""
        return [
            index
            for index in range(column_count)
            if 2 * sum(bool(is_match(row.get_cell(index))) for row in rows) >= len(rows)
        ]

    # Without the prefix or with three digits, a code can be a catalog number.
    code_indices = find_columns(_PREFIXED_CODE.fullmatch)
    level_indices: tuple[int, ...] = ()
    if not code_indices:
        number_indices = _find_headings(headings, NUMBER_WORDS - {"code"})
        code_indices = [
            index
            for index in find_columns(is_color_code)
            if index not in number_indices
            and (column_count == 1 or not all(row.get_cell(index).isdecimal() for row in rows))
        ]
        if not header:  # under other headings, three numbers can be HSL or Lab
            numeric = [
                index for index in find_columns(_NUMBER.fullmatch) if index not in code_indices
            ]
            level_indices = _select_level_columns(numeric, rows[0])
    if len(code_indices) > 1:
        raise _build_ambiguity_error(header or rows[0], code_indices)
    if not code_indices and not level_indices:
        row = header or rows[0]
        raise ValueError(
            f"line {row.line_number}: no column of {quote_value(', '.join(row.cells))} "
            f"is known to hold colors; {ADD_HEADER}"
        )
    code_index = code_indices[0] if code_indices else None
    return _build_layout(header, rows, code_index, level_indices)._replace(
        has_css_names=column_count == 1,
        is_argb=code_index in _find_headings(headings, {"argb"}),
    )


def _select_level_columns(numeric_indices: Sequence[int], row: CatalogRow) -> tuple[int, ...]:
    """Return the three adjacent `numeric_indices`, if any. Raise ValueError if there are more."""
    groups = groupby(enumerate(numeric_indices), key=lambda pair: pair[1] - pair[0])
    runs = [[index for _, index in group] for _, group in groups]
    indices = tuple(index for run in runs if len(run) >= 3 for index in run)
    if len(indices) > 3:
        raise ValueError(
            f"line {row.line_number}: it is ambiguous which of the numbers "
            f"{quote_value(', '.join(map(row.get_cell, indices)))} are red, green and blue; "
            "add a header row, such as Number,R,G,B,Name or R,G,B,A"
        )
    return indices


def _build_ambiguity_error(row: CatalogRow, indices: Sequence[int]) -> ValueError:
    """Return the error for a table with colors in each of the columns at `indices`."""
    first, second, *_ = (quote_value(row.get_cell(index)) for index in indices)
    return ValueError(
        f"line {row.line_number}: both {first} and {second} could be the column of colors; "
        "give only one the heading Hex, or delete the other"
    )
