"""Path handling, and the mapping from suffixes to file formats."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import get_args

from quantize.core.choices import ImageFormat, PaletteFormat
from quantize.core.errors import UsageError
from quantize.core.text import format_alternatives

STREAM = "-"  # as a file name: standard input or output
SUFFIX_ALIASES: dict[str, ImageFormat] = {"tif": "tiff", "apng": "png"}
LOSSY_SUFFIXES = ("jpg", "jpeg", "avif", "heic", "heif")


def get_suffix(path: str) -> str:
    """Return the suffix of `path` in lower case, without the dot."""
    return os.path.splitext(path)[1][1:].lower()


def find_image_format(name: str) -> ImageFormat | None:
    """Return the output format for the format name or suffix `name`, or None."""
    formats: tuple[ImageFormat, ...] = get_args(ImageFormat)
    return next((format for format in formats if format == name), SUFFIX_ALIASES.get(name))


def parse_image_format(name: str) -> ImageFormat:
    """Return the output format for `name`, in any case, or raise `UsageError`."""
    name = name.lower().lstrip(".")
    if format := find_image_format(name):
        return format
    reason = f"cannot write {name!r} files"
    if name in LOSSY_SUFFIXES:
        reason = f"{name.upper()} is lossy and cannot hold K colors"
    raise UsageError(f"{reason}; use {format_alternatives(get_args(ImageFormat))}")


def parse_palette_format(name: str) -> PaletteFormat:
    """Return the palette format for `name`, in any case, or raise `UsageError`."""
    formats: tuple[PaletteFormat, ...] = get_args(PaletteFormat)
    return parse_choice(formats, name, "a palette")


def parse_choice[Name: str](formats: tuple[Name, ...], name: str, output_description: str) -> Name:
    """Return the item of `formats` that matches `name`, or raise `UsageError`."""
    for format in formats:
        if format == name.lower():
            return format
    actual = repr(name) if name else "a file with no suffix"
    raise UsageError(
        f"{output_description} is written as {format_alternatives(formats)}, not {actual}"
    )


def resolve_output_format[Name: str](
    output: str | None, format_option: str | None, parse: Callable[[str], Name]
) -> Name | None:
    """Return the format from `--format` or the suffix of `output`; None if neither is set.

    `parse` validates a format name. Raise `UsageError` if the two conflict.
    """
    suffix = get_suffix(output or "")
    if not format_option:
        return parse(suffix) if suffix else None
    try:
        implied = parse(suffix) if suffix else None
    except UsageError:
        if suffix in LOSSY_SUFFIXES or find_image_format(suffix):
            raise
        implied = None  # such as a script's out.tmp
    if implied not in (None, parse(format_option)):
        raise UsageError(f"--format {format_option} contradicts the suffix of {output}")
    return parse(format_option)


def resolve_path(path: str) -> str:
    """Return `os.path.realpath(path)`, several times faster for many files in few directories."""
    directory, name = os.path.split(path)
    if name in ("", ".", "..") or os.path.islink(path):
        return os.path.realpath(path)
    return os.path.join(_resolve_directory(os.getcwd(), directory), name)


@lru_cache(64)
def _resolve_directory(working_directory: str, directory: str) -> str:
    return os.path.realpath(os.path.join(working_directory, directory))
