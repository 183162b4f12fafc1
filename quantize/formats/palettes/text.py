"""Decoding and value parsing for the text palette formats. Invalid input raises ValueError."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from quantize.core.rgba import pack_color, parse_color

MAX_QUOTED_LENGTH = 60
COLOR_FUNCTION = r"\b(?:rgb|hsl)a?\([^()]*\)"


def decode_text(data: bytes) -> str:
    """Return UTF-8 `data` as text without a BOM, in which every line ends with a line feed."""
    if b"\0" in data:
        raise ValueError("is not UTF-8 text; save it as UTF-8")
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line_number}: byte {error.object[error.start]:#04x} is not UTF-8; "
            "save the file as UTF-8"
        ) from None


@contextmanager
def prefix_line_number(line_number: int) -> Iterator[None]:
    """Prefix the message of a ValueError with `line_number`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {line_number}: {error}") from None


def quote_value(value: str) -> str:
    """Return `value` quoted and truncated for an error message."""
    return repr(value[:MAX_QUOTED_LENGTH]) + "..." * (len(value) > MAX_QUOTED_LENGTH)


def parse_file_color(value: str) -> int:
    """Return the packed color of a value in a file.

    Three or four decimal digits are rejected: they can be a catalog number, or a hex code whose
    leading zeros a spreadsheet removed.
    """
    if re.fullmatch(r"\d{3,4}", value) and value != "000":
        raise ValueError(f"{value!r} could be a number or a hex code; write the color as #rrggbb")
    try:
        return parse_color(value)
    except ValueError:
        raise ValueError(f"{quote_value(value)} is not a color; write it as #rrggbb") from None


def pack_levels(levels: Sequence[int]) -> int:
    """Return the packed color of red, green, blue and optional alpha `levels`, from 0 to 255."""
    for level in levels:
        if not 0 <= level <= 255:
            problem = "over 255" if level > 0 else "negative"
            raise ValueError(f"{level} is {problem}; levels must be from 0 to 255")
    return pack_color(*levels)


def check_level_scale(levels: Iterable[int]) -> None:
    """Raise ValueError if the maximum of a file's `levels` is 1, which can mean full intensity."""
    if max(levels, default=0) == 1:
        raise ValueError("no level is over 1, so 1 could mean 255; write levels from 0 to 255")
