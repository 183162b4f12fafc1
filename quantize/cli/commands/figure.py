"""`quantize figure`."""

import math
import os
import re
from collections.abc import Iterable
from itertools import zip_longest
from typing import Literal, NamedTuple

from quantize.cli import arguments as argument
from quantize.cli import console
from quantize.cli.arguments import FORCE, MAIN_PANEL, QUIET, Command, define_list, define_text
from quantize.core.atomic import write_file
from quantize.core.errors import QuantizeError, UsageError, prefix_errors
from quantize.core.paths import STREAM, get_suffix, parse_choice
from quantize.core.process import make_interruptible
from quantize.core.settings import Settings
from quantize.core.text import format_alternatives, format_count
from quantize.options import definitions as option
from quantize.options.definitions import Option, UserOptions, define_flag
from quantize.options.parsers import create_float_parser, parse_k_list
lazy from quantize.batch.discovery import find_images, open_input
lazy from quantize.cli import checks
lazy from quantize.cli.runner import resolve_for_k_values
lazy from quantize.prepare.loader import load_image
lazy from quantize.reports import animation, figure, panels, plotting
lazy from quantize.reports.panels import StepRequest
lazy from quantize.reports.plotting import FigureFormat

MAX_PANEL_COUNT = 256  # a larger figure would take gigabytes
MAX_FRAME_COUNT = 1000  # each takes megabytes of a temporary file
DEFAULT_K_LIST = "2,4,10"
DEFAULT_STEPS_K = "4"
UNITS_PER_INCH = {"cm": 2.54, "mm": 25.4, "in": 1, "pt": 72}
UNITS = format_alternatives(UNITS_PER_INCH)
MIN_WIDTH_CM = 3  # one panel
MAX_WIDTH_CM = 100  # a poster

K_LIST = argument.K_LIST._replace(
    help=f"A list or a range. Default {DEFAULT_K_LIST}; with --steps, {DEFAULT_STEPS_K}"
)
OUTPUT = argument.OUTPUT._replace(
    help="A png, pdf, svg or, with --steps, gif. Default NAME-figure.png"
)
WEB = option.WEB._replace(help="Fit and dither each version for the best look")
TITLE = define_list("title", "TEXT", "Name the next row")
WIDTH = define_text("width", "LENGTH", f"The printed width, in {UNITS}. Default 16cm")
FONT_SIZE = Option(
    "font_size",
    create_float_parser(4, 72, "PT"),
    None,
    "The text size in points. Default 8; from 11, the layout fits a 16:9 slide",
)
STEPS = define_text("steps", "LIST", "Show these iterations of Lloyd, such as 0,1,2,last, or all")
CLOUD = define_flag("cloud", "Add the pixels as a point cloud, with the centers")


# NamedTuple evaluates annotations, which would load NumPy. An alias stays lazy.
type Steps = StepRequest


class FigureRequest(NamedTuple):
    """The checked arguments of one figure."""

    paths: list[str]
    titles: list[str]  # one for each of `paths`
    settings: Settings
    k_values: list[int]
    steps: Steps  # empty for a figure by K
    width_inches: float
    font_size: float
    has_cloud: bool


@make_interruptible
def run_figure(inputs: list[str], options: UserOptions) -> int:
    """Draw each original beside its K-color versions."""
    output = options[OUTPUT] or _get_default_output(inputs[0])
    formats: tuple[FigureFormat | Literal["gif"], ...] = (*plotting.FIGURE_FORMATS, "gif")
    format = parse_choice(formats, get_suffix(output), "a figure")
    min_width_ems = (animation if format == "gif" else figure).MIN_WIDTH_EMS
    request = _parse_request(inputs, options, output, min_width_ems)
    if format == "gif":
        _check_animation(request, options)
    checks.check_explicit_outputs([output], request.paths)
    if not (options[OUTPUT] or options[FORCE]) and os.path.lexists(output):
        raise QuantizeError(f"{output} exists; use --force or -o")

    data, notes = _draw_animation(request) if format == "gif" else _draw_still(request, format)
    write_file(output, data)
    if not options[QUIET]:
        console.print_notes(notes)
        console.print_lines([f"Wrote {output}"])
    return 0


def _parse_request(
    inputs: list[str], options: UserOptions, output: str, min_width_ems: int
) -> FigureRequest:
    """Return the request for `inputs`, or raise UsageError if `options` do not suit them."""
    steps_text, titles = options[STEPS], options[TITLE]
    steps = [] if steps_text is None else _parse_steps(steps_text)
    k_values = parse_k_list(options.get(K_LIST, DEFAULT_STEPS_K if steps else DEFAULT_K_LIST))
    if steps:
        _check_textbook_lloyd(options, k_values)
    font_size = options.get(FONT_SIZE, plotting.FONT_SIZE)
    width_inches = _resolve_width(options[WIDTH], font_size, min_width_ems)
    settings = resolve_for_k_values(options, k_values)
    paths = [path for name in inputs for path in _expand_input(name, output)]
    if steps == "all" and len(paths) > 1:
        raise UsageError(f"--steps all takes one image, not {len(paths)}")
    if len(steps or k_values) * len(paths) > MAX_PANEL_COUNT:
        raise UsageError(
            f"a figure holds at most {MAX_PANEL_COUNT} versions; give fewer inputs or values of K"
        )
    if len(titles) > len(paths):
        raise UsageError(f"there are {len(titles)} titles for {format_count(len(paths), 'image')}")
    headings = [
        os.path.basename(path) if title is None else title
        for path, title in zip_longest(paths, titles)
    ]
    return FigureRequest(
        paths, headings, settings, k_values, steps, width_inches, font_size, options[CLOUD]
    )


def _draw_still(request: FigureRequest, format: FigureFormat) -> tuple[Iterable[bytes], list[str]]:
    """Return the file with a row of panels for each image, and notes for the user."""
    rows = []
    for path, title in zip(request.paths, request.titles, strict=True):
        with prefix_errors(path):
            prepared = load_image(open_input(path), request.settings)
            if request.steps:
                trace = panels.LloydTrace(prepared, request.k_values[0])
                steps = _select_steps(trace, request.steps, MAX_PANEL_COUNT)
                versions: Iterable[panels.PanelSource] = map(trace.quantize_step, steps)
            else:
                versions = panels.quantize_for_each_k(prepared, request.k_values)
            panel_count = 1 + len(steps if request.steps else request.k_values)
            layout = figure.FigureLayout.from_width(
                request.width_inches,
                request.font_size,
                request.titles,
                panel_count,
                request.has_cloud,
            )
            rows.append(panels.build_row(title, versions, layout.limits))
    data, notes = figure.draw_figure(rows, layout, format)
    return [data], notes


def _draw_animation(request: FigureRequest) -> tuple[Iterable[bytes], list[str]]:
    """Return the GIF with a frame for each step, and notes for the user."""
    (path,), (title,) = request.paths, request.titles
    with prefix_errors(path):
        prepared = load_image(open_input(path), request.settings)
        trace = panels.LloydTrace(prepared, request.k_values[0])
        steps = sorted({*_select_steps(trace, request.steps, MAX_FRAME_COUNT)})
        height, width = prepared.reference.frames[0].content.shape
        layout = animation.AnimationLayout.from_width(
            request.width_inches, request.font_size, width / height, bool(title), request.has_cloud
        )
        return animation.draw_animation(trace, steps, title, layout)


def _select_steps(trace: panels.LloydTrace, request: StepRequest, max_count: int) -> list[int]:
    """Return the steps of `request`, or raise QuantizeError if there are more than `max_count`."""
    steps = trace.select_steps(request)
    if len(steps) > max_count:
        raise QuantizeError(
            f"--steps all gives {len(steps):,} steps, and this figure holds {max_count:,}; "
            f"list fewer, or add --max-iter {max_count - 1}"
        )
    return steps


def _check_animation(request: FigureRequest, options: UserOptions) -> None:
    """Raise UsageError unless `request` is for the iterations of one undithered image."""
    if not request.steps:
        raise UsageError("a gif animates Lloyd's algorithm: add --steps all")
    if len(request.paths) > 1:
        raise UsageError(f"a gif animates one image, not {len(request.paths)}")
    if options[option.DITHER] != "none":
        raise UsageError("a gif shows each pixel's nearest center, which --dither would change")


def _resolve_width(text: str | None, font_size: float, min_width_ems: int) -> float:
    """Return the width in inches. It is at least `min_width_ems` times `font_size`."""
    min_inches = min_width_ems * font_size / UNITS_PER_INCH["pt"]
    if text is None:
        return max(plotting.TEXT_WIDTH_INCHES, min_inches)
    if (inches := _parse_width(text)) < min_inches:
        raise UsageError(
            f"at --font-size {font_size:g}, this figure needs a --width of at least "
            f"{math.ceil(min_inches * UNITS_PER_INCH['cm'])}cm, not {text}"
        )
    return inches


def _parse_steps(text: str) -> StepRequest:
    words = re.split(r"[,\s]+", text.strip(", ").lower())
    if words == ["all"]:
        return "all"
    if not all(re.fullmatch(r"[0-9]{1,9}|last", word) for word in words):
        raise UsageError(f"--steps must be all, or a list such as 0,1,2,last, not {text!r}")
    return ["last" if word == "last" else int(word) for word in dict.fromkeys(words)]


def _parse_width(text: str) -> float:
    """Return a length such as `12cm` in inches."""
    match = re.fullmatch(rf"([0-9]*\.?[0-9]+) ?({'|'.join(UNITS_PER_INCH)})", text.strip().lower())
    inches = float(match[1]) / UNITS_PER_INCH[match[2]] if match else 0
    if not MIN_WIDTH_CM <= round(inches * UNITS_PER_INCH["cm"], 6) <= MAX_WIDTH_CM:
        raise UsageError(
            f"--width must be from {MIN_WIDTH_CM}cm to {MAX_WIDTH_CM}cm, in {UNITS}, not {text!r}"
        )
    return inches


def _check_textbook_lloyd(options: UserOptions, k_values: list[int]) -> None:
    """Raise UsageError unless `options` describe one plain run of Lloyd's algorithm."""
    if len(k_values) > 1:
        raise UsageError("--steps shows one fit: give one value of --k")
    flags = [other.flag for other in (WEB, option.SAMPLE, option.EFFORT) if other in options]
    flags += [option.SWAPS.flag] if options[option.SWAPS] else []
    flags += [option.TOL.flag] if options[option.TOL] else []
    flags += [option.METHOD.flag] if options[option.METHOD] != "lloyd" else []
    if flags:
        raise UsageError(f"--steps shows textbook Lloyd, which {flags[0]} would change")


def _get_default_output(first_input: str) -> str:
    if first_input == STREAM:
        raise UsageError("standard input has no name: give -o FILE")
    if os.path.isdir(first_input):
        raise UsageError("a directory needs -o FILE")
    return f"{os.path.splitext(first_input)[0]}-figure.png"


def _expand_input(path: str, output: str) -> list[str]:
    """Return the file `path`, or the images under the directory `path` other than `output`."""
    if not os.path.isdir(path):
        return [path]
    real_output = os.path.realpath(output)
    images = [image for image in find_images(path) if os.path.realpath(image) != real_output]
    if not images:
        raise QuantizeError(f"{path}: there are no images in it")
    return images


FIGURE = Command(
    "figure",
    run_figure,
    "INPUT",
    "quantize figure in.png --k 2,4,10 -o figure.pdf",
    {
        MAIN_PANEL: (OUTPUT, K_LIST, TITLE, WIDTH, FONT_SIZE, STEPS, CLOUD),
        "Input": (option.CROP, option.RESIZE, *argument.ALPHA_OPTIONS),
        "Colors": (option.SPACE, option.PIN, option.DITHER, option.DITHER_STRENGTH, WEB),
        "Output": (FORCE, QUIET),
        "Fitting": argument.CLUSTER_OPTIONS,
        "Resources": argument.RESOURCE_OPTIONS,
    },
)
