"""Parsers for option values, which are text on a command line and objects in Python."""

import math
import operator
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain, islice
from typing import Any, Final, Literal, get_args
lazy from numbers import Integral

from quantize.core.choices import MAX_K, ImageFormat, Init
from quantize.core.errors import UsageError
from quantize.core.paths import parse_image_format
from quantize.core.rgba import OPAQUE, pack_color, parse_color
from quantize.core.settings import BitDepth, Crop, FixedPalette, SizeLimit, TimeRange
from quantize.core.text import format_alternatives

RANGE_SEPARATOR = r"\s*[-\u2013]\s*"  # a hyphen or an en dash
MAX_LIST_LENGTH = 10_000


class Parser[Value]:
    """A function that raises ValueError or TypeError for a bad value, and the text to describe it.

    `expected` completes "--option must be". `metavar` is shown in help, and is None for a flag.
    """

    def __init__(
        self,
        parse: Callable[[Any], Value],
        expected: str,
        metavar: str | None,
        choices: tuple[str, ...] = (),
        is_repeatable: bool = False,
    ) -> None:
        self.parse: Final = parse
        self.expected, self.metavar = expected, metavar
        self.choices, self.is_repeatable = choices, is_repeatable


def create_int_parser(minimum: int, maximum: int) -> Parser[int]:
    """Return a parser for integers from `minimum` to `maximum`."""
    expected = f"a whole number from {minimum:,} to {maximum:,}"
    return Parser(lambda value: _parse_int(value, minimum, maximum), expected, "N")


def create_float_parser(minimum: float, maximum: float, metavar: str = "X") -> Parser[float]:
    """Return a parser for numbers from `minimum` to `maximum`."""
    expected = f"a number from {minimum} to {maximum}"
    return Parser(lambda value: _parse_float(value, minimum, maximum), expected, metavar)


def create_choice_parser(literal: Any) -> Parser[Any]:
    """Return a case-insensitive parser for the names in the `Literal` type `literal`."""
    names = get_args(literal)
    expected = format_alternatives(names)
    return Parser(lambda value: names[names.index(str(value).lower())], expected, "NAME", names)


def create_int_list_parser(minimum: int, maximum: int, examples: str) -> Parser[tuple[int, ...]]:
    """Return a parser for an integer, an iterable of them, or text such as `2,4,10` or `2-32`.

    The values keep their order, without repeats.
    """

    def expand_range(text: str) -> range:
        if not re.fullmatch(r"\d+(-\d+)?", text):
            raise ValueError
        bounds = [_parse_int(bound, minimum, maximum) for bound in text.split("-")]
        if bounds[0] > bounds[-1]:
            raise ValueError
        return range(bounds[0], bounds[-1] + 1)

    def parse(value: Any) -> tuple[int, ...]:
        if isinstance(value, str):
            ranges = map(expand_range, _split_list(re.sub(RANGE_SEPARATOR, "-", value)))
            value = chain.from_iterable(ranges)
        return _parse_list(value, lambda item: _parse_int(item, minimum, maximum))

    return Parser(parse, f"a list such as {examples}", "LIST")


def create_choice_list_parser[Value](choice: Parser[Value]) -> Parser[tuple[Value, ...]]:
    """Return a parser for an iterable or a comma-separated list of the names of `choice`."""

    def parse(value: Any) -> tuple[Value, ...]:
        return _parse_list(_split_list(value) if isinstance(value, str) else value, choice.parse)

    return Parser(parse, f"one or more of {choice.expected}", "LIST", choice.choices)


def parse_k_list(text: str) -> list[int]:
    """Return the values in a list such as `2,4,10` or `2-32`, in order, without repeats."""
    try:
        return [*K_LIST.parse(text)]
    except ValueError:
        raise UsageError(f"--k must be {K_LIST.expected}, not {text!r}") from None


def _split_list(text: str) -> list[str]:
    return re.split(r"[,\s]+", text.strip(", "))


def _parse_list[Value](items: Any, parse_item: Callable[[Any], Value]) -> tuple[Value, ...]:
    """Return the distinct values of one item, or of an iterable of 1 to `MAX_LIST_LENGTH`."""
    items = [*islice(items, MAX_LIST_LENGTH + 1)] if isinstance(items, Iterable) else [items]
    if not 1 <= len(items) <= MAX_LIST_LENGTH:
        raise ValueError
    return tuple(dict.fromkeys(map(parse_item, items)))


def _parse_int(value: Any, minimum: int, maximum: int) -> int:
    number = int(value) if isinstance(value, str) else operator.index(value)
    if isinstance(value, bool) or not minimum <= number <= maximum:
        raise ValueError
    return number


def _parse_float(value: Any, minimum: float, maximum: float) -> float:
    if not minimum <= float(value) <= maximum:
        raise ValueError
    return float(value)


def _parse_percentage(text: str) -> float:
    """Return `text`, such as `50%`, as a positive fraction of at most 1."""
    return _parse_float(text[:-1], math.ulp(1), 100) / 100


def _parse_k(value: Any) -> int | Literal["auto"]:
    return "auto" if str(value).lower() == "auto" else _parse_int(value, 1, MAX_K)


def _parse_sample(value: Any) -> int | float:
    """Return a pixel count as an int, or a fraction of the pixels as a float."""
    return _parse_percentage(value) if str(value).endswith("%") else _parse_int(value, 1, 2**62)


def _parse_size(value: Any) -> SizeLimit:
    if isinstance(value, str) and value.endswith("%"):
        return SizeLimit(scale=_parse_percentage(value))
    sides = re.split(r"\s*[xX\u00d7]\s*", value.strip()) if isinstance(value, str) else value
    width, height = (
        math.inf if side in ("", None) else _parse_int(side, 1, 2**31) for side in sides
    )
    if width == height == math.inf:
        raise ValueError
    return SizeLimit(width, height)


def _parse_crop(value: Any) -> Crop:
    """Parse `WxH`, `WxH+X+Y` or `W:H`. A tuple is refused, since libraries order it differently."""
    text = value.replace(" ", "").lower() if isinstance(value, str) else ""
    if match := re.fullmatch(r"([\d.]+):([\d.]+)", text):
        width, height = (_parse_float(side, 1e-6, 1e9) for side in match.groups())
        return Crop(width, height, is_ratio=True)
    if not (match := re.fullmatch(r"(\d+)[x\u00d7](\d+)(?:\+(\d+)\+(\d+))?", text)):
        raise ValueError
    width, height = (_parse_int(side, 1, 2**31) for side in match.groups()[:2])
    return Crop(width, height, (int(match[3]), int(match[4])) if match[3] else None)


def _parse_time(value: Any) -> float:
    """Return seconds, given as a number, as `M:SS` or as `H:MM:SS`."""
    if isinstance(value, str) and re.fullmatch(r"\d+(:[0-5]\d){1,2}(\.\d+)?", value):
        value = sum(float(part) * 60**power for power, part in enumerate(value.split(":")[::-1]))
    return _parse_float(value, 0, 1e9)


def _parse_time_range(value: Any) -> TimeRange:
    bounds = re.split(RANGE_SEPARATOR, value.strip()) if isinstance(value, str) else value
    start, end = (None if time in ("", None) else _parse_time(time) for time in bounds)
    time_range = TimeRange(start or 0, math.inf if end is None else end)
    if time_range.start >= time_range.end or (start is None and end is None):
        raise ValueError
    return time_range


def _parse_quality(value: Any) -> float:
    if isinstance(value, str) and re.fullmatch(r"\d+-\d*", value.strip()):
        raise UsageError(
            f"--quality takes one SSIMULACRA2 score, not a range such as {value}: "
            "70 is fair, 85 is the --web default, and 90 is hard to tell from the original"
        )
    return _parse_float(value, 0, 100)


def _parse_byte_count(value: Any) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmg]i?)?b?", str(value).strip().lower())
    if not match:
        raise ValueError
    number, unit = float(match[1]), match[2] or ""
    scale = (1024 if "i" in unit else 1000) ** " kmg".index(unit[:1] or " ")
    return _parse_int(int(round(number * scale, 3)), 1, 2**63 - 1)


def _parse_depth(value: Any) -> BitDepth:
    if not re.fullmatch(r"[1-8]{3}", str(value)):
        raise ValueError
    return BitDepth(*map(int, str(value)))


def _parse_color(value: Any) -> int:
    return parse_color(value) if isinstance(value, str) else pack_color(*value)


def _parse_opaque_color(value: Any) -> int:
    if (color := _parse_color(value)) < OPAQUE:
        raise ValueError
    return color


def _parse_init(value: Any) -> Init:
    return create_choice_parser(Init).parse(str(value).lower().replace("kmeans", "k-means"))


def _parse_palette(value: Any) -> str | FixedPalette:
    """Return a list of colors as a palette. A path or other text is read by the resolver."""
    if isinstance(value, FixedPalette):
        return value
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    # Iterating over a mapping would read the key "red" as a color.
    if isinstance(value, Mapping) or not 1 <= len(value) <= MAX_K:
        raise ValueError
    colors = value.tolist() if hasattr(value, "tolist") else value  # an array or a tensor
    return FixedPalette(tuple(map(_parse_color, _round_float_colors(colors))))


def _round_float_colors(colors: Collection[Any]) -> Iterable[Any]:
    """Return `colors` with integer levels. Floats are fractions of 255 if no value is over 1."""
    values = [value for color in colors if not isinstance(color, str) for value in color]
    if all(isinstance(value, Integral) for value in values):
        return colors
    # The mean of values in a range can exceed it by a rounding error.
    scale = 255 if all(value * 255 < 255.5 for value in values) else 1
    for value in values:
        if not -0.5 <= value * scale < 255.5:
            raise UsageError(f"--use-palette must have floats from 0 to 1 or 0 to 255, not {value}")
    return [
        color if isinstance(color, str) else [round(float(value) * scale) for value in color]
        for color in colors
    ]


def _parse_pins(value: Any) -> tuple[int, ...]:
    if isinstance(value, Mapping):
        raise TypeError
    colors = [value] if isinstance(value, str) else value
    return tuple(dict.fromkeys(map(_parse_opaque_color, colors)))


FLAG = Parser(bool, "true or false", None)
K = Parser(_parse_k, f"a whole number from 1 to {MAX_K}, or auto", "N")
K_LIST = create_int_list_parser(1, MAX_K, f"2,4,10 or a range such as 2-32, from 1 to {MAX_K}")
SEED_LIST = create_int_list_parser(
    0, 2**63 - 1, f"0,1,2 or a range such as 0-9, of up to {MAX_LIST_LENGTH:,} seeds"
)
INIT = Parser(_parse_init, format_alternatives(get_args(Init)), "NAME", get_args(Init))
SAMPLE = Parser(_parse_sample, "a number of pixels, or a percentage such as 10%", "N|P%")
SIZE = Parser(_parse_size, "a size such as 800x600, 800x, x600 or 50%", "SIZE")
CROP = Parser(
    _parse_crop, "a rectangle such as '640x360+100+50', or a ratio such as '16:9'", "AREA"
)
TIME_RANGE = Parser(
    _parse_time_range,
    "seconds such as 2-8, 1.5-, -10 or 1:05-1:20, with the start first",
    "START-END",
)
QUALITY = Parser(_parse_quality, "a score from 0 to 100", "Q")
BYTE_COUNT = Parser(_parse_byte_count, "a size such as 100k, 2M or 50000", "SIZE")
DEPTH = Parser(_parse_depth, "the bits of red, green and blue, each 1 to 8, such as 565", "BITS")
COLOR = Parser(_parse_opaque_color, "an opaque color such as '#e4002b' or white", "COLOR")
COLORS = Parser(_parse_pins, "opaque colors such as '#e4002b' or white", "COLOR", (), True)
PALETTE = Parser(_parse_palette, f"a file, or 1 to {MAX_K} colors", "FILE")
FORMAT = Parser(
    lambda name: parse_image_format(str(name)), "a format", "NAME", get_args(ImageFormat)
)
