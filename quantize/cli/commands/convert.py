"""The default command and `quantize palette`, which differ in what they write for each input."""

import os
import re
from typing import Any, get_args

from quantize.cli import arguments as argument
from quantize.cli.arguments import ALPHA_OPTIONS, MAIN_PANEL, Command, define_text
from quantize.core.choices import PaletteFormat
from quantize.core.errors import UsageError
from quantize.core.paths import (
    STREAM,
    get_suffix,
    parse_image_format,
    parse_palette_format,
    resolve_output_format,
)
from quantize.core.settings import Settings
from quantize.options import definitions as option
from quantize.options.definitions import Option, UserOptions
from quantize.options.parsers import parse_k_list
lazy from quantize.batch.model import RunSettings
lazy from quantize.batch.paths import RunPaths
lazy from quantize.cli import checks
lazy from quantize.cli.reporter import Destinations
lazy from quantize.cli.runner import execute_run
lazy from quantize.options.resolver import resolve_settings

K = define_text("k", "N", f"{option.K.help}; 2,4,10 gives one of each. Default {option.K.default}")
IMAGE_OUTPUT = argument.OUTPUT._replace(
    help="A file, a directory, or - for stdout. Default NAME-kK.png, beside the input"
)
PALETTE_OUTPUT = argument.OUTPUT._replace(
    help="A palette file, a directory for one per input, or - for stdout"
)
PALETTE_FORMAT = define_text(
    "format", "NAME", "The format, in place of hex, if -o has no suffix", get_args(PaletteFormat)
)
COLOR_OPTIONS: tuple[Option[Any], ...] = (
    *(option.MIN_PSNR, option.SPACE, option.USE_PALETTE, option.PIN, option.ACCENTS, option.DEPTH),
    argument.SHARED_PALETTE,
)
REPLACE_OPTIONS = (argument.FORCE, argument.UPDATE, argument.CHECK)


def convert_images(inputs: list[str], options: UserOptions) -> int:
    """Reduce images to K colors with k-means."""
    destinations = Destinations.from_options(options)
    paths = _create_paths(inputs, options[IMAGE_OUTPUT], options, destinations)
    format = options[option.FORMAT]
    if option.FPS in options:
        paths = paths.join_frames(has_format=bool(format))
    output_file = None if paths.output_directory else paths.output
    resolved_format = resolve_output_format(output_file, format, parse_image_format)
    run = _create_run(paths, options.with_values(format=resolved_format), destinations, None)
    checks.check_output_name(paths, has_format=bool(format))
    if run.in_place:
        checks.check_in_place(paths, run, options)
    if option.FPS not in options and not destinations.quiet:
        checks.warn_of_unjoined_frames(paths)
    return execute_run(paths, run, destinations, options)


def extract_palettes(inputs: list[str], options: UserOptions) -> int:
    """Print or write only the palette."""
    destinations = Destinations.from_options(options)
    output, format = options[PALETTE_OUTPUT], options[PALETTE_FORMAT]
    is_shared = options[argument.SHARED_PALETTE]
    if is_shared and output and get_suffix(output) and not os.path.isdir(output):
        shared_format = resolve_output_format(output, format, parse_palette_format)
        destinations.palettes[output], output, format = shared_format or "hex", None, None
    if format and output is None:
        raise UsageError("--format needs -o")
    paths = _create_paths(inputs, output, options, destinations)
    output_file = None if paths.output_directory else paths.output
    palette_format = resolve_output_format(output_file, format, parse_palette_format) or "hex"
    run = _create_run(paths, options.with_values(format=None), destinations, palette_format)
    checks.check_output_name(paths, has_format=bool(format))
    return execute_run(paths, run, destinations, options)


def _create_paths(
    inputs: list[str], output: str | None, options: UserOptions, destinations: Destinations
) -> RunPaths:
    output = STREAM if output == "/dev/stdout" else output
    reserved = [*destinations.palettes, *destinations.reports]
    return RunPaths(inputs, output, options[argument.EXCLUDE], reserved)


def _create_run(
    paths: RunPaths,
    options: UserOptions,
    destinations: Destinations,
    palette_format: PaletteFormat | None,
) -> RunSettings:
    variants, stream_settings = _resolve_variants(options), None
    if not (palette_format or K in options or option.USE_PALETTE in options):
        stream_settings = resolve_settings(options, is_frame_stream=True)
    return RunSettings(
        variants=variants,
        stream_settings=stream_settings,
        palette_format=palette_format,
        in_place=options[argument.IN_PLACE],
        has_shared_palette=options[argument.SHARED_PALETTE],
        skip_if_larger=options[argument.SKIP_IF_LARGER],
        check=options[argument.CHECK],
        force=options[argument.FORCE],
        update=options[argument.UPDATE],
        is_batch=paths.has_many_inputs or len(variants) > 1,
        counts_colors=destinations.shows_color_counts,
        renders_html="html" in destinations.reports.values(),
        saves_palette=bool(destinations.palettes),
        working_directory=os.getcwd() if argument.SCHEDULER in options else "",
    )


def _resolve_variants(options: UserOptions) -> list[Settings]:
    """Return the settings for each K, where `--k` is one value or a list."""
    text = options[K]
    k_values = parse_k_list(text) if text and re.search(r"\d\s*[-,\s\u2013]", text) else [text]
    return [resolve_settings(options.with_values(k=k)) for k in k_values]


CONVERT = Command(
    "",
    convert_images,
    "INPUT",
    """\
quantize in.png --k 4 -o out.png          four colors
quantize photos/ --web -o small/          small files that still look right
quantize site/ --web --in-place           the same, replacing the inputs
quantize demo.mp4 --resize 640x -o a.gif  a recording as a GIF""",
    {
        MAIN_PANEL: (
            *(IMAGE_OUTPUT, K, option.DITHER, option.WEB, option.QUALITY, option.MAX_BYTES),
            *(option.RESIZE, argument.IN_PLACE, option.FPS, option.TRIM),
        ),
        "Input": (option.CROP, option.SPEED, option.HOLD, argument.EXCLUDE, *ALPHA_OPTIONS),
        "Colors": (*COLOR_OPTIONS, option.MIN_REGION, option.DITHER_STRENGTH),
        "Output": (
            *(option.FORMAT, option.LOOP, *REPLACE_OPTIONS, option.STRIP),
            *(argument.SKIP_IF_LARGER, *argument.REPORT_OPTIONS),
        ),
        "Fitting": argument.CLUSTER_OPTIONS,
        "Resources": (*argument.RESOURCE_OPTIONS, argument.SCHEDULER),
    },
)
PALETTE = Command(
    "palette",
    extract_palettes,
    "INPUT",
    "quantize palette in.png --k 6 -o colors.gpl",
    {
        **CONVERT.panels,
        MAIN_PANEL: (PALETTE_OUTPUT, K, option.RESIZE),
        "Input": (option.CROP, argument.EXCLUDE, *ALPHA_OPTIONS),
        "Colors": COLOR_OPTIONS,
        "Output": (PALETTE_FORMAT, *REPLACE_OPTIONS, *argument.REPORT_OPTIONS),
    },
)
