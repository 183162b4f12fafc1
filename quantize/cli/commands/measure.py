"""`quantize sweep` and `quantize compare`, which print metrics and write no image."""

from typing import Any, get_args

from quantize.cli import arguments as argument
from quantize.cli import console
from quantize.cli.arguments import JSON, MAIN_PANEL, QUIET, Command
from quantize.core.choices import SweepReportFormat
from quantize.core.errors import UsageError, prefix_errors
from quantize.core.process import make_interruptible
from quantize.core.text import format_alternatives
from quantize.options import definitions as option
from quantize.options.definitions import Option, UserOptions
lazy from quantize.batch.discovery import open_input
lazy from quantize.cli import messages
lazy from quantize.cli.runner import resolve_for_k_values
lazy from quantize.cli.sweep_runner import SweepDestinations, execute_sweep
lazy from quantize.formats.report import serialize_comparison
lazy from quantize.options.sweep import resolve_sweep
lazy from quantize.reports.comparison import compare_images

PLOT_OUTPUT = argument.OUTPUT._replace(help="Plot it as png, pdf or svg")
SWEEP_REPORT = argument.REPORT._replace(
    help=f"Write the runs or the table as {format_alternatives(get_args(SweepReportFormat))}"
)
LIST_OPTIONS: tuple[Option[Any], ...] = (
    *(option.K_LIST, option.METHOD_LIST, option.INIT_LIST, option.SEED_LIST, option.BASELINE_LIST),
)


def run_sweep(inputs: list[str], options: UserOptions) -> int:
    """Tabulate the distortion by K and by method."""
    outputs = options[PLOT_OUTPUT], options[SWEEP_REPORT], options[JSON], options[QUIET]
    return execute_sweep(inputs, resolve_sweep(options), SweepDestinations(*outputs))


@make_interruptible
def run_compare(inputs: list[str], options: UserOptions) -> int:
    """Measure the distortion between two images of one size."""
    if len(inputs) != 2:
        raise UsageError(f"compare takes two images, ORIGINAL OTHER, not {len(inputs)}")
    settings, sources = resolve_for_k_values(options, []), []
    for path in inputs:
        with prefix_errors(path):
            sources.append((path, open_input(path)))
    comparison = compare_images(sources[0], sources[1], settings)
    console.print_notes(comparison.description.notes)
    if options[JSON]:
        console.print_json(serialize_comparison(comparison))
    else:
        console.print_lines(messages.describe_comparison(comparison))
    return 0


SWEEP = Command(
    "sweep",
    run_sweep,
    "INPUT",
    """\
quantize sweep in.png --k 2-16 -o sweep.svg
quantize sweep . --k 4,16 --method lloyd,fuzzy --seed 0-9 --report table.tex""",
    {
        MAIN_PANEL: (PLOT_OUTPUT, *LIST_OPTIONS, option.CROP, option.RESIZE),
        "Input": argument.ALPHA_OPTIONS,
        "Colors": (option.SPACE, option.PIN),
        "Output": (SWEEP_REPORT, JSON, QUIET),
        "Fitting": [
            item for item in argument.CLUSTER_OPTIONS if item is option.SWEEP_OPTIONS[item.name]
        ],
        "Resources": argument.RESOURCE_OPTIONS,
    },
)
COMPARE = Command(
    "compare",
    run_compare,
    "IMAGE",
    "quantize compare in.png out.png",
    {
        MAIN_PANEL: (JSON,),
        "Input": (option.CROP, option.RESIZE, *argument.ALPHA_OPTIONS),
        "Resources": argument.RESOURCE_OPTIONS,
    },
)
