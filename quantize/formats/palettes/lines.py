"""Reads line-based palettes: GIMP, JASC, Paint.NET, and lists of hex codes or RGB levels."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from quantize.core.rgba import is_color_name, parse_color
from quantize.formats.palettes import columns, table
from quantize.formats.palettes.swatch import MAX_SWATCH_COUNT, TOO_MANY_COLORS, Swatch
from quantize.formats.palettes.text import (
    COLOR_FUNCTION,
    check_level_scale,
    decode_text,
    pack_levels,
    parse_file_color,
    prefix_line_number,
    quote_value,
)

# "#Palette: x" is a comment. "#ff00zz" is an invalid color, and "#,Name,Hex" is a header.
_COMMENT = r"[^\S\n]*+(?:;|//|#(?![0-9a-z,;])|#(?![a-f]{3})[a-z ]++:)"
_GIMP_HEADER = re.compile(r"(?i)(?:\s++|(?:[#;]|//).*+)*+gimp\s+palette")
_TOKEN = re.compile(rf"(?i){COLOR_FUNCTION}|[^\s,;\"']+")
_LONG_CODE = rf"(?:#|0x)[0-9a-f]{{6}}|#[0-9a-f]{{8}}|{COLOR_FUNCTION}"
_BARE_CODE = r"[0-9a-f]{6}|[0-9a-f]{8}"
_PREFIXED_CODE = rf"#[0-9a-f]{{3,4}}|{_LONG_CODE}"
_CODE_START = r"(?i)#|\w*\d|[a-f]+$|\w+\("
_LEVEL = r"-?\d{1,9}"


class Line(NamedTuple):
    """A stripped line and its 1-based line number."""

    number: int
    text: str


class NotAListError(Exception):
    """A line is not one unambiguous color with a name, so the file can only be a table."""


def parse_color_list(text: str) -> Iterator[Swatch]:
    """Yield the colors in an option value such as `#000,#fff,tomato`."""
    if re.fullmatch(r"\s*\d{1,3}(?:[\s,;]+\d{1,3})+\s*", text) or re.search(
        r"(?<![^\s,;])\d{1,3}(?:[\s,;]+\d{1,3}){2}\b", re.sub(r"\([^()]*\)", "", text)
    ):
        raise ValueError("could be hex codes or levels; write '#123,#456' or 'rgb(1,2,3)'")
    for token in re.findall(r"\w+\([^()]*\)|[^\s,;]+", text):
        try:
            yield Swatch(parse_color(token))
        except ValueError:
            raise ValueError(f"{quote_value(token)} is not a color") from None


def read_lines(data: bytes, is_alpha_first: bool = False) -> Iterator[Swatch]:
    """Return the swatches of a GIMP palette, a JASC palette, a list of colors or a table.

    With `is_alpha_first` or a Paint.NET header, eight hex digits are `aarrggbb`.
    """
    text = decode_text(data)
    if header := _GIMP_HEADER.match(text):
        header_line_number = header[0].count("\n") + 1
        lines = _split_lines(text, r"[^\S\n]*+(?:[#;]|//)")
        return _read_gimp([line for line in lines if line.number > header_line_number])
    lines = _split_lines(text, _COMMENT)
    if lines and lines[0].text.lower().startswith("jasc-pal"):
        return _read_jasc(lines[1:])
    delimiter = table.detect_delimiter("\n".join(line.text for line in lines))
    is_alpha_first |= bool(re.match(r"(?i)\s*;\s*paint\.net", text))
    try:
        swatches = list(islice(_read_list(lines, is_alpha_first), MAX_SWATCH_COUNT + 1))
    except NotAListError as error:
        if not delimiter and not table.has_header(lines[0].text):
            raise ValueError(str(error)) from None
        return table.read_table(_blank_comment_lines(text, delimiter), delimiter)
    return iter(swatches)


def _blank_comment_lines(text: str, delimiter: str | None) -> str:
    """Return the table `text` with empty lines in place of its comments.

    A header whose first cell is "#" is kept, as is a row of semicolons whose first cell is empty.
    """

    def replace_line(match: re.Match[str]) -> str:
        cells = [cell.strip() for cell in match[0].split(delimiter or "\n")]
        is_header = cells[0] == "#" and columns.is_color_header(cells)
        return match[0] if is_header or (not cells[0] and len(cells) > 2) else ""

    return re.sub(rf"(?im)^{_COMMENT}.*", replace_line, text)


def _split_lines(text: str, comment: str) -> list[Line]:
    """Return the stripped lines of `text` that are not blank and do not match `comment`."""
    lines: list[Line] = []
    line_number, offset = 1, 0
    for match in re.finditer(rf"(?im)^(?!{comment})(?:[,;]|[^\S\n])*+.+", text):
        line_number += text.count("\n", offset, match.start())
        offset = match.start()
        if len(lines) == table.MAX_ROW_COUNT:
            raise ValueError(TOO_MANY_COLORS)
        if len(match[0]) > table.MAX_ROW_LENGTH:
            raise ValueError(f"line {line_number}: {table.ROW_TOO_LONG}")
        lines.append(Line(line_number, match[0].strip()))
    return lines


def _parse_levels(text: str, level_count: int) -> Swatch:
    """Return the swatch of a line of `level_count` levels and an optional name."""
    match = re.fullmatch(r"[\s,;]+".join([f"({_LEVEL})"] * level_count) + r"([\s,;].*)?", text)
    if not match:
        channels = "red, green and blue" if level_count == 3 else "red, green, blue and alpha"
        raise ValueError(f"expected {channels} from 0 to 255, not {quote_value(text)}")
    *levels, label = match.groups("")
    return Swatch(pack_levels([*map(int, levels)]), label.removeprefix(",").removeprefix(";"))


def _read_gimp(lines: list[Line]) -> Iterator[Swatch]:
    """Yield the swatches in the `lines` after a GIMP header."""
    level_count = 3
    for line_number, text in lines:
        if re.fullmatch(r"(?i)channels\s*:\s*rgba", text):  # Aseprite's extension
            level_count = 4
        elif not re.match(r"(?i)(name|columns|channels)\s*:", text):
            with prefix_line_number(line_number):
                yield _parse_levels(text, level_count)


def _read_jasc(lines: list[Line]) -> Iterator[Swatch]:
    """Yield the swatches in the `lines` after a JASC header: a version, a count and the colors."""
    if len(lines) < 2:
        raise ValueError("ends before its number of colors")
    _, count, *colors = lines
    if not re.match(rf"0*{len(colors)}\b", count.text):
        raise ValueError(
            f"line {count.number}: gives {quote_value(count.text)} as the number of colors, "
            f"but {len(colors)} follow"
        )
    for line_number, text in colors:
        has_alpha = re.match(r"(?:\d+[\s,;]+){3}\d+(?!\S)", text)
        with prefix_line_number(line_number):
            color, label = _parse_levels(text, 4 if has_alpha else 3)
        yield Swatch(color, _strip_label(label))


def _strip_label(text: str) -> str:
    """Return `text` without surrounding delimiters and quotes, or a leading comment marker."""
    label = re.sub(r"^[\s,;]*(?://|#\s)?", "", text).strip().rstrip(",; \t")
    return label[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', label) else label


def _match_tokens(pattern: str, tokens: list[str]) -> list[bool]:
    """Return whether each of `tokens` matches `pattern`, ignoring case."""
    return [*map(bool, map(re.compile(pattern, re.IGNORECASE).fullmatch, tokens))]


def _remove_comment(text: str) -> str:
    """Return the line `text` without a trailing comment, which can contain another color.

    A semicolon starts a comment only if it cannot be the delimiter in "Red ; #c72b3b".
    """
    text = re.split(r"\s(?://|#\s)", text, maxsplit=1)[0]
    content, _, comment = text.partition(" ;")
    is_code = re.fullmatch(rf"(?i){_LONG_CODE}|(?!\d+$)(?:{_BARE_CODE})", content.strip())
    has_values = re.search(r"(?i)[#;\d]|\b[a-f]{6}\b", comment)
    return content if is_code or not has_values else text


def _read_list(lines: list[Line], is_alpha_first: bool) -> Iterator[Swatch]:
    """Yield the swatches of a list of colors. Raise NotAListError for a line of another form."""
    levels: list[int] = []
    has_codes = False
    for line_number, text in lines:
        content = _remove_comment(text)
        tokens = _TOKEN.findall(content)
        with prefix_line_number(line_number):
            if _match_tokens(_LEVEL, tokens[:4]) in ([True] * 3, [True] * 3 + [False]) and not any(
                _match_tokens(_PREFIXED_CODE + "|" + _BARE_CODE, tokens[3:])
            ):
                color, label = _parse_levels(re.sub(r'"(\d+)"', r"\1", text, count=3), 3)
                levels += map(int, tokens[:3])
                yield Swatch(color, _strip_label(label))
            elif codes := _select_codes(tokens, content, is_only_line=len(lines) == 1):
                has_codes = True
                before, after = re.split(rf"[\"']?{re.escape(codes[0])}[\"']?", text, maxsplit=1)
                label = f"{before.strip(' :="')} {_strip_label(after)}" if len(codes) == 1 else ""
                for code in codes:
                    yield Swatch(_parse_code(code, is_alpha_first), label)
            else:
                raise NotAListError(
                    f"line {line_number}: expected one color and an optional name, not "
                    f"{quote_value(text)}; write '#rrggbb name', or a .csv file with a header"
                )
    if not has_codes:
        check_level_scale(levels)


def _select_codes(tokens: list[str], text: str, is_only_line: bool) -> list[str]:
    """Return the `tokens` of the line `text` that are colors, or none if that is ambiguous."""
    is_prefixed = _match_tokens(_PREFIXED_CODE, tokens)
    is_bare = _match_tokens(_BARE_CODE, tokens)
    is_long = _match_tokens(_LONG_CODE, tokens)
    if len(tokens) <= 1:  # any other single word can be the title or header of a table
        return [token for token in tokens if is_color_name(token) or re.match(_CODE_START, token)]
    # On several lines, "#310 #000000" and "100310 000000" can be catalog numbers and colors.
    if all(is_prefixed) and (is_only_line or len(set(is_long)) == 1):
        return tokens
    if all(is_bare) and is_only_line:
        return tokens
    is_code = [prefixed or bare for prefixed, bare in zip(is_prefixed, is_bare, strict=True)]
    if is_long[0] and not any(is_prefixed[1:]):
        return tokens[:1]
    if is_code[0] and not any(is_code[1:]) and sum(_match_tokens(_LEVEL, tokens[1:])) < 3:
        return tokens[:1]
    if is_long[-1] and sum(is_long) == 1 and not table.detect_delimiter(text):
        return tokens[-1:]
    return []


def _parse_code(code: str, is_alpha_first: bool) -> int:
    """Return the packed color of `code`, whose eight digits are `aarrggbb` if `is_alpha_first`."""
    if is_alpha_first and re.fullmatch(r"(?i)#[0-9a-f]{8}", code):
        raise ValueError(
            f"{code!r} could be #rrggbbaa or #aarrggbb; "
            "rename the file to .hex for the first, or remove '#' for the second"
        )
    if is_alpha_first and re.fullmatch(r"(?i)[0-9a-f]{8}", code):
        code = code[2:] + code[:2]
    return parse_file_color(code)
