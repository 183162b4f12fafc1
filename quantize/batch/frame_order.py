"""Orders the paths of an image sequence by the numbers in their names."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Decimal
from itertools import groupby, pairwise

from quantize.core.errors import QuantizeError

# A hyphen that follows a digit, as in a date, is never a sign.
NUMBER = re.compile(r"((?:(?<![0-9])[-+])?[0-9]+(?:\.[0-9]+)*(?:e[-+][0-9]{2}(?![0-9]))?)")
# Approximations of the collations by which shells sort a glob, in C and in other locales.
COLLATIONS: tuple[Callable[[str], str], ...] = (
    str,
    str.casefold,
    lambda path: re.sub(r"[\W_]", "", path.casefold()),
    lambda path: re.sub(r"[\W_]", " ", path.casefold()),
)
MIN_EMBEDDED_GLOB_LENGTH = 3  # two paths are in collation order by chance half of the time
MAX_VERSION_DIGITS = 6  # a longer fractional part is floating-point output

type SortValue = tuple[Decimal, ...]


def order_arguments(paths: Sequence[str]) -> list[str]:
    """Keep `paths` in the given order, but sort the expansions of shell globs numerically."""
    if len(set(paths)) == len(paths) and _is_collated(paths):
        return sort_numerically(paths)
    ordered: list[str] = []
    for _, group in groupby(paths, lambda path: NUMBER.sub("0", path)):
        similar_paths = [*group]
        glob_length = max(len(set(similar_paths)), MIN_EMBEDDED_GLOB_LENGTH)
        for run in _split_at_repeats(similar_paths):
            is_glob = len(run) == glob_length and _is_collated(run)
            ordered += sort_numerically(run) if is_glob else run
    return ordered


def sort_numerically(paths: Sequence[str]) -> list[str]:
    """Sort `paths` by text and numeric value. Raise QuantizeError if the order is ambiguous.

    The numbers that follow the same text form a field, and are all parsed by one rule.
    """
    tokens = {path: NUMBER.split(_normalize_stem(path)) for path in paths}
    fields: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for parts in tokens.values():
        for index in range(1, len(parts), 2):
            fields[*parts[:index:2]].add(parts[index])
    values = {texts: _parse_field(texts[-1], numbers) for texts, numbers in fields.items()}

    def get_sort_key(path: str) -> tuple[list[str | SortValue], str]:
        parts = tokens[path]
        return [
            values[*parts[:index:2]][part] if index % 2 else part
            for index, part in enumerate(parts)
        ], path

    return sorted(paths, key=get_sort_key)


def _normalize_stem(path: str) -> str:
    """Remove an alphabetic extension, so that `shot.png` sorts before `shot-1.png`."""
    return re.sub(r"\.[a-z]\w*$", "", os.path.normpath(path).casefold())


def _is_collated(paths: Sequence[str]) -> bool:
    return any(all(a <= b for a, b in pairwise(map(key, paths))) for key in COLLATIONS)


def _split_at_repeats(paths: Sequence[str]) -> Iterator[list[str]]:
    run: dict[str, None] = {}
    for path in paths:
        if path in run:
            yield [*run]
            run = {}
        run[path] = None
    yield [*run]


def _parse_field(prefix: str, numbers: Collection[str]) -> dict[str, SortValue]:
    """Map each of `numbers`, which all follow the text `prefix`, to its sort value."""
    is_signed = _has_signs(prefix, numbers)
    literals = {number: number if is_signed else number.lstrip("-+") for number in numbers}
    if all(number.count(".") < 2 for number in numbers) and (
        is_signed or _is_decimal(prefix, set(literals.values()))
    ):
        return {number: (Decimal(literal),) for number, literal in literals.items()}
    return {number: _parse_version(literal) for number, literal in literals.items()}


def _parse_version(number: str) -> SortValue:
    return tuple(map(Decimal, number.split(".")))


def _has_signs(prefix: str, numbers: Collection[str]) -> bool:
    """Whether a leading hyphen is a minus sign (`t_-1`) or a separator (`frame-1`)."""
    hyphenated = {number[1:] for number in numbers if number.startswith("-")}
    others = {number.lstrip("+") for number in numbers if not number.startswith("-")}
    if not hyphenated or not prefix[-1:].isalpha():
        return bool(hyphenated)
    if others and not hyphenated & others and min(map(_parse_version, others))[0] > 0:
        raise QuantizeError(
            f"the frame order is ambiguous: the hyphen before {min(hyphenated)} may be a minus "
            f"sign, since {min(others)} has none; name the frames consistently"
        )
    return bool(others)


def _is_decimal(prefix: str, numbers: Collection[str]) -> bool:
    """Whether unsigned `numbers` are decimal fractions (0.25 < 0.5) or versions (1.9 < 1.10)."""
    if not any("." in number for number in numbers) or any("e" in number for number in numbers):
        return True
    versions = sorted(numbers, key=lambda number: (_parse_version(number), number))
    conflict = next(((a, b) for a, b in pairwise(versions) if Decimal(a) >= Decimal(b)), None)
    if conflict is None:
        return True
    parts = [number.partition(".")[::2] for number in numbers]
    counters = {(major, int(minor)) for major, minor in parts if minor}
    padded = [(major, int(minor)) for major, minor in parts if re.fullmatch("[1-9].*0", minor)]
    if any((major, minor - 1) in counters for major, minor in padded):
        return False
    steps = {b - a for a, b in pairwise(sorted(map(Decimal, numbers)))}
    if (
        (len(numbers) > 2 and len(steps) == 1)
        or any(re.match("0.", minor) or len(minor) > MAX_VERSION_DIGITS for _, minor in parts)
        or (Decimal(versions[0]) < 1 and not padded and not prefix.endswith("v"))
    ):
        return True
    raise QuantizeError(
        "the frame order is ambiguous: {} and {} may be decimal fractions or version numbers; "
        "pad the numbers with zeros to equal width".format(*conflict)
    )
