"""Converts the keyword arguments of the public functions to options, and documents them.

Each function spells out its keywords, because Jedi does not complete those of a `TypedDict`.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike
lazy from PIL import Image

from quantize.core.choices import MAX_K
from quantize.core.errors import UsageError
from quantize.core.settings import FixedPalette
from quantize.core.text import format_alternatives
from quantize.options.definitions import OPTIONS, Option, UserOptions
lazy from quantize.api.result import Result
lazy from quantize.formats.palettes.image import read_pillow_palette

type Color = str | Sequence[int]
type Size = str | tuple[int | None, int | None]
type PaletteLike = str | os.PathLike[str] | Iterable[Color] | ArrayLike | Result | Image.Image


def parse_keywords(
    arguments: Mapping[str, Any], definitions: Mapping[str, Option[Any]] = OPTIONS
) -> UserOptions:
    """Return the options among `arguments`, the `locals()` of a function that has `**unknown`."""
    if unknown := arguments["unknown"]:
        raise UsageError(f"there is no option {min(unknown)!r}")
    values = {name: value for name, value in arguments.items() if name in definitions}
    if values.get("seed", 0) is None:  # NumPy and scikit-learn would draw a seed
        raise UsageError(
            "seed must be a whole number, not None; "
            "omit it for 0, or pass random.getrandbits(32) for a different result on each call"
        )
    if (palette := values.get("use_palette")) is not None:
        values["use_palette"] = _convert_palette(palette)
    return UserOptions(values, definitions)


def _convert_palette(palette: object) -> object:
    """Return the sRGB colors of a `Result` or a Pillow image, and any other `palette` unchanged."""
    if isinstance(palette, Result):
        entries = palette._get_entries()
        colors, names = zip(*((entry.srgb, entry.name) for entry in entries), strict=True)
        return FixedPalette(colors, names=names if any(names) else ())
    if isinstance(palette, Iterable | os.PathLike) or not isinstance(palette, Image.Image):
        return palette
    image_colors = read_pillow_palette(palette)
    if len(image_colors) > MAX_K:
        raise UsageError(
            f"the use_palette image has {len(image_colors):,} colors, over {MAX_K:,}; "
            "pass quantize(image, k) in its place"
        )
    return FixedPalette(tuple(image_colors))


def document_options(
    function: Callable[..., object], definitions: Mapping[str, Option[Any]] = OPTIONS
) -> None:
    """Append to the docstring of `function` a line for each of its parameters in `definitions`."""
    lines = []
    for name in function.__code__.co_varnames:
        if option := definitions.get(name):
            choices = option.parser.choices
            text = option.help.replace("--", "").replace("into -o FILE", "into an animation")
            text += f": {format_alternatives(map(repr, choices))}." if choices else "."
            text += f" Default {option.default_text}." if option.default_text else ""
            lines.append(f"    {name}: {text}\n")
    function.__doc__ = f"{function.__doc__}\nOptions:\n{''.join(lines)}"
