"""Reads a palette from JSON: a report, a saved palette, a Lospec palette, or a list of colors."""

import json
import re
from collections.abc import Iterator

from quantize.formats.palettes.swatch import MAX_SWATCH_COUNT, TOO_MANY_COLORS, Swatch
from quantize.formats.palettes.text import (
    check_level_scale,
    decode_text,
    pack_levels,
    parse_file_color,
    quote_value,
)

_NON_WHITESPACE = re.compile(r"\S")


def read_json(data: bytes) -> list[Swatch]:
    """Return the swatches in `data`. All palettes in a batch report must be equal."""
    palettes = (
        _parse_entries(entries)
        for document in _parse_documents(decode_text(data))
        for entries in _find_palettes(document)
    )
    swatches = next(palettes, None)
    if swatches is None:
        raise ValueError("has no palette")
    if any(other != swatches for other in palettes):
        raise ValueError(
            "is a report with different palettes; use the report of one image and one K, "
            "or of a batch with --shared-palette"
        )
    return swatches


def _parse_documents(text: str) -> Iterator[object]:
    """Yield each JSON document in `text`. `--json` prints one for each input."""
    decoder, offset = json.JSONDecoder(), 0
    while match := _NON_WHITESPACE.search(text, offset):
        try:
            document, offset = decoder.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno}: not valid JSON ({error.msg})") from None
        except RecursionError:
            raise ValueError("is nested too deeply") from None
        yield document


def _find_palettes(document: object) -> Iterator[list[object]]:
    """Yield the entries of each palette in `document`."""
    items = document if isinstance(document, list) else [document]
    if not any(isinstance(item, dict) and _is_record(item) for item in items[:MAX_SWATCH_COUNT]):
        yield items
        return
    for item in items:
        if not isinstance(item, dict) or not _is_record(item):
            raise ValueError(f"expected a palette, not {quote_value(json.dumps(item))}")
        if isinstance(entries := item.get("palette", item.get("colors")), list):
            yield entries


def _is_record(item: dict[str, object]) -> bool:
    """Return whether `item` has a palette, or is the report of a skipped or failed input."""
    has_palette = isinstance(item.get("palette", item.get("colors")), list)
    return has_palette or {"input", "status"} <= item.keys()


def _parse_entries(entries: list[object]) -> list[Swatch]:
    """Return a swatch for each of `entries`."""
    if len(entries) > MAX_SWATCH_COUNT:
        raise ValueError(TOO_MANY_COLORS)
    swatches = []
    for entry_number, entry in enumerate(entries, 1):
        try:
            swatches.append(_parse_entry(entry))
        except ValueError as error:
            raise ValueError(f"color {entry_number}: {error}") from None
    arrays = [entry for entry in entries if isinstance(entry, list)]
    check_level_scale(level for array in arrays for level in array[:3])
    if max((level for array in arrays for level in array[3:]), default=0) == 1:
        raise ValueError("no alpha is over 1, so 1 could mean opaque; write alpha from 0 to 255")
    return swatches


def _parse_entry(entry: object) -> Swatch:
    """Return the swatch of a color string, a list of levels, or an object with `hex` and `name`."""
    value, name = (entry.get("hex"), entry.get("name")) if isinstance(entry, dict) else (entry, "")
    label = str(name) if isinstance(name, str | int | float) else ""
    if isinstance(value, str):
        return Swatch(parse_file_color(value.strip()), label)
    if isinstance(value, list) and len(value) in (3, 4) and {*map(type, value)} == {int}:
        return Swatch(pack_levels(value), label)
    raise ValueError(
        'expected a report, or a list of colors such as ["#000", "#fff"], '
        f"not {quote_value(json.dumps(entry))}"
    )
