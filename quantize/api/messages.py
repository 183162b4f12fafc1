"""Rewrites messages for Python callers. The lower layers name each option by its flag."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from quantize.core.errors import QuantizeError
from quantize.options import parsers
from quantize.options.definitions import SWEEP_OPTIONS, Option
lazy from quantize.formats.report import Json

# Command syntax that is not an option of one image.
PHRASES = {
    "--save-palette": "save_palette()",
    "--shared-palette": "the command's shared palette",
    "with -o FILE": "with a list of frames",
}
QUOTED_VALUE = r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""  # as `repr` writes it
NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?"


def translate_flags(message: str, file_names: Iterable[str] = ()) -> str:
    """Return `message` with keywords for flags, such as `min_psnr=30` for `--min-psnr 30`.

    Quoted values and `file_names` are the caller's text, and are not changed.
    """
    if "--" not in message:
        return message
    options = {option.flag: option for option in SWEEP_OPTIONS.values()}
    # A name is followed by a colon or a space, and may itself contain another name.
    names = sorted((name for name in file_names if name and name in message), key=len, reverse=True)
    verbatim = [*(rf"{re.escape(name)}(?=:| is )" for name in names), QUOTED_VALUE]
    flags = [_build_flag_pattern(option) for option in options.values()]
    pattern = "|".join([f"(?P<verbatim>{'|'.join(verbatim)})", *PHRASES, *flags])

    def replace(match: re.Match[str]) -> str:
        if match["verbatim"] or match[0] in PHRASES:
            return PHRASES.get(match[0], match[0])
        flag, _, value = match[0].partition(" ")
        option = options[flag]
        if message.startswith((" must ", " takes "), match.end()) and not value:
            return option.name
        if option.parser is parsers.FLAG:
            return f"{option.name}=True"
        if re.fullmatch(NUMBER, value):
            return f"{option.name}={value.replace(',', '')}"
        return f"{option.name}=" + re.sub(r"(?<!\S)(?!or )[^\s,]+", r'"\g<0>"', value)

    return re.sub(pattern, replace, message)


def _build_flag_pattern(option: Option[Any]) -> str:
    """Return the pattern of the flag of `option`, with any values that follow it."""
    value = f"{NUMBER}|auto|#[0-9a-f]{{6}}"
    if option.parser.choices:
        choice = f"(?:{'|'.join(map(re.escape, option.parser.choices))})"
        value = f"{choice}(?:(?:, | or ){choice})*"
    suffix = rf"(?: (?:{value})(?![\w/-]|\.\w))?" if option.parser.metavar else ""
    return rf"(?<![\w-]){option.flag}(?![\w-]){suffix}"


@contextmanager
def translate_errors(*arguments: object) -> Iterator[list[str]]:
    """Apply `translate_flags` to any `QuantizeError`, and to those that caused it.

    Yield the paths among `arguments`, as a list to which the block appends other file names.
    """
    names = [os.fspath(item) for item in arguments if isinstance(item, str | os.PathLike)]
    try:
        yield names
    except QuantizeError as error:
        cause: BaseException | None = error
        while isinstance(cause, QuantizeError):
            cause.args = (translate_flags(str(cause), names),)
            cause = cause.__cause__
        raise


def translate_report(report: Json) -> Json:
    """Return `report` with `translate_flags` applied to its notes."""
    return report | {"notes": [*map(translate_flags, report["notes"])]}
