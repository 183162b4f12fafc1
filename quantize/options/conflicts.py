"""Rejects options that are each valid, but conflict with each other."""

from typing import Any

import numpy as np

from quantize.cluster import METHODS
from quantize.core.choices import Method
from quantize.core.errors import UsageError
from quantize.core.rgba import format_hex
from quantize.core.settings import BitDepth, FixedPalette
from quantize.core.text import format_alternatives
from quantize.options import definitions as option
from quantize.options.definitions import Option, UserOptions
lazy from quantize.palette.constraints import round_to_depth

FITTING_OPTIONS: tuple[Option[Any], ...] = (
    *(option.ACCENTS, option.PIN, option.EFFORT, option.SAMPLE, option.METHOD),
    *(option.INIT, option.RESTARTS, option.SWAPS, option.MAX_ITER, option.TOL),
)
NEAREST_METHODS = [name for name, method in METHODS.items() if not method.assigns_own_labels]
PINNING_METHODS = [name for name, method in METHODS.items() if method.supports_fixed_centers]
REQUIRED_METHODS: list[tuple[tuple[Option[Any], ...], list[Method]]] = [
    ((option.FUZZINESS,), ["fuzzy"]),
    ((option.BANDWIDTH,), ["kernel"]),
    ((option.SWAPS,), ["lloyd"]),
    ((option.TOL,), [name for name in METHODS if name != "kernel"]),
    ((option.PIN, option.ACCENTS, option.DEPTH, option.USE_PALETTE), PINNING_METHODS),
    ((option.SAMPLE, option.WEB, option.QUALITY, option.MAX_BYTES), NEAREST_METHODS),
]


def check_conflicts(options: UserOptions, dithers: bool) -> None:
    """Raise UsageError if two `options` conflict. `dithers` includes the dithering of `--web`."""
    method = options[option.METHOD]
    for other in FITTING_OPTIONS if option.USE_PALETTE in options else ():
        if other in options and not is_catalog(options):
            raise UsageError(
                f"{other.flag} has no use with --use-palette, which fits nothing without --k"
            )
    if option.DEPTH in options and option.USE_PALETTE in options:
        raise UsageError("--depth and --use-palette both restrict the colors; give one")
    if option.MIN_REGION in options and dithers:
        raise UsageError("--min-region would remove the pattern of --dither; give one")
    for dependents, methods in REQUIRED_METHODS:
        for other in dependents:
            if other in options and method not in methods:
                raise UsageError(f"{other.flag} needs --method {format_alternatives(methods)}")
    if dithers and method not in NEAREST_METHODS:
        raise UsageError(f"--dither needs --method {format_alternatives(NEAREST_METHODS)}")
    if option.DITHER_STRENGTH in options and not dithers:
        raise UsageError("--dither-strength needs --dither or --web")
    if options[option.K] == "auto" and option.MIN_PSNR in options:
        raise UsageError("--k auto and --min-psnr both choose K; give one")
    if option.BACKGROUND in options and option.ALPHA_THRESHOLD in options:
        raise UsageError("--background leaves no transparency for --alpha-threshold; give one")


def is_catalog(options: UserOptions) -> bool:
    """Return whether `--use-palette` lists colors to select from, rather than a whole palette."""
    return option.K in options or option.MIN_PSNR in options


def check_pins(pins: tuple[int, ...], catalog: FixedPalette | None, depth: BitDepth | None) -> None:
    """Raise UsageError if a pinned color is not in `catalog`, or not representable at `depth`."""
    for pin in pins:
        if catalog and pin not in catalog.colors:
            raise UsageError(f"--pin {format_hex(pin)} is not in the --use-palette catalog; add it")
        if depth and (nearest := int(round_to_depth(np.array([pin], np.uint32), depth)[0])) != pin:
            raise UsageError(
                f"--pin {format_hex(pin)} cannot be shown at this --depth; "
                f"the nearest color is {format_hex(nearest)}"
            )
