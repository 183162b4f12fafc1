"""What a command consists of, and the options that only the command line has."""

import getopt
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from quantize.core.choices import PaletteFormat, ReportFormat
from quantize.core.paths import STREAM
from quantize.core.text import format_alternatives
from quantize.options import definitions as option
from quantize.options.definitions import Option, UserOptions, define_flag
from quantize.options.parsers import Parser

MAIN_PANEL = "Options"  # Typer's own panel, which it prints first
SHORT_FLAGS = {"output": "-o", "k": "-k"}
COMPLETION_VARIABLE = "_QUANTIZE_COMPLETE"  # set by the shell when Tab is pressed


class ParsedArguments(NamedTuple):
    inputs: list[str]
    values: Mapping[str, str | list[str] | bool]  # by option name, for `UserOptions`


class Command(NamedTuple):
    name: str  # empty for the default command
    run: Callable[[list[str], UserOptions], int]  # from the inputs and options to the exit code
    inputs_metavar: str
    examples: str
    panels: Mapping[str, Sequence[Option[Any]]]  # the options under each heading of `--help`

    @property
    def options(self) -> dict[str, Option[Any]]:
        return {option.name: option for panel in self.panels.values() for option in panel}

    def parse(self, arguments: list[str]) -> ParsedArguments | None:
        """Split an ordinary command line into inputs and option values.

        Return None for any other, such as one with `--help`, `--` or an unknown option. Typer
        handles those, and takes longer to load than most images take to quantize.
        """
        options = {option.flag: option for option in self.options.values()}
        if any(word[:2] == "--" and word.partition("=")[0] not in options for word in arguments):
            return None  # `getopt` would accept an abbreviation
        long_flags = [flag[2:] + "=" * bool(item.parser.metavar) for flag, item in options.items()]
        short = {
            SHORT_FLAGS[name]: item for name, item in self.options.items() if name in SHORT_FLAGS
        }
        try:
            pairs, inputs = getopt.gnu_getopt(
                arguments, "".join(f"{flag[1]}:" for flag in short), long_flags
            )
        except getopt.GetoptError:
            return None
        # Under POSIXLY_CORRECT, `getopt` returns every word after the first input as an input.
        if not inputs or any(word.startswith("-") and word != STREAM for word in inputs):
            return None
        values: dict[str, Any] = {}
        for flag, text in pairs:
            name, parser, *_ = options.get(flag) or short[flag]
            if parser.is_repeatable:
                values.setdefault(name, []).append(text)
            else:
                values[name] = text if parser.metavar else True
        return ParsedArguments(inputs, values)


def define_text(
    name: str, metavar: str, help: str, choices: tuple[str, ...] = ()
) -> Option[str | None]:
    """Return an option whose text the command interprets itself."""
    return Option(name, Parser(str, "text", metavar, choices), None, help)


def define_list(name: str, metavar: str, help: str) -> Option[tuple[str, ...]]:
    """Return a repeatable option with text values."""
    return Option(name, Parser(tuple, "text", metavar, is_repeatable=True), (), help)


OUTPUT = define_text("output", "OUT", "The output")
K_LIST = define_text("k", "LIST", "A list or a range")
EXCLUDE = define_list("exclude", "GLOB", "Exclude matching files and directories")
SHARED_PALETTE = define_flag("shared_palette", "Fit one palette to all the inputs")
FORCE = define_flag("force", "Replace existing outputs")
UPDATE = define_flag("update", "Redo only outputs that are missing or out of date")
IN_PLACE = define_flag(
    "in_place", "Replace the inputs, where that shrinks them. Needs --web or --k"
)
CHECK = define_flag("check", "Write nothing; name what would be written, and exit 1 if anything")
SKIP_IF_LARGER = define_flag("skip_if_larger", "Keep the original if the result is no smaller")
SAVE_PALETTE = define_list(
    "save_palette", "FILE", f"Write the palette as {format_alternatives(get_args(PaletteFormat))}"
)
REPORT = define_list(
    "report", "FILE", f"Write a {format_alternatives(get_args(ReportFormat))} report"
)
JSON = define_flag("json", "Print each result as a line of JSON")
QUIET = define_flag("quiet", "Print no notes, tables or progress")
SCHEDULER = define_text("scheduler", "ADDRESS", "Run the files on this Dask cluster")

ALPHA_OPTIONS = (option.BACKGROUND, option.ALPHA_THRESHOLD)
REPORT_OPTIONS = (SAVE_PALETTE, REPORT, JSON, QUIET)
RESOURCE_OPTIONS = (option.JOBS, option.PIXEL_LIMIT)
CLUSTER_OPTIONS: tuple[Option[Any], ...] = (
    *(option.EFFORT, option.SEED, option.SAMPLE, option.METHOD, option.INIT, option.RESTARTS),
    *(option.SWAPS, option.MAX_ITER, option.TOL, option.FUZZINESS, option.BANDWIDTH),
)
