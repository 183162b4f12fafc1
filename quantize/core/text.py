"""Formats names and numbers for display."""

import re
from collections.abc import Iterable, Sequence

# Control characters, line separators, direction overrides, and surrogates for undecodable bytes.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def escape_unprintable(name: str) -> str:
    """Return `name` with terminal control and bidirectional override characters escaped."""
    if name.isprintable():
        return name
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], name)


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a line for each of `rows`, with right-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths, strict=True)).rstrip() for row in rows]


def format_bytes(byte_count: int) -> str:
    """Return a size in B, kB or MB."""
    if byte_count < 1000:
        return f"{byte_count} B"
    if round(byte_count, -2) < 1e6:
        return f"{byte_count / 1e3:.1f} kB"
    return f"{byte_count / 1e6:,.1f} MB"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_psnr(psnr: float | None, is_lossless: bool = False) -> str:
    """Return `psnr` in dB. None is "lossless" only if decoding and preprocessing were too."""
    if psnr is None:
        return "lossless" if is_lossless else "infinite"
    return f"{psnr:.2f} dB"


def format_alternatives(words: Iterable[str]) -> str:
    """Join `words` as "a, b or c"."""
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def format_percent(fraction: float, decimals: int = 1) -> str:
    """Return `fraction` as a percentage, which reads 0 or 100 only if that is its exact value."""
    step = 10 ** -(decimals + 2)
    if 0 < fraction < step:
        return f"<{step:.{decimals}%}"
    if 1 - step < fraction < 1:
        return f">{1 - step:.{decimals}%}"
    return f"{fraction:.{decimals}%}"
