"""The Typer application of a command, built from its option definitions.

It provides help, completion and syntax errors. An ordinary command line does not load it.
"""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import typer
from typer.core import TyperOption

from quantize import __version__
from quantize.cli.arguments import COMPLETION_VARIABLE, SHORT_FLAGS, Command
from quantize.core.errors import UsageError
from quantize.core.text import format_alternatives
from quantize.options.definitions import Option

PROGRAM_PANEL = "Program"  # the last one, for help, completion and the version
HELP_SETTINGS: dict[str, Any] = {"help_option_names": ["-h", "--help"]}


def run_app(
    command: Command,
    others: Sequence[Command],
    callback: Callable[..., int],
    name: str,
    arguments: list[str],
) -> int:
    """Run the application of `command`, typed as `name`, and return its exit code."""
    app, program = _build_app(command, others, callback), f"quantize {name}".strip()
    application = typer.main.get_command(app)
    for parameter in application.get_params(
        application.context_class(application, **HELP_SETTINGS)
    ):
        parameter.metavar = parameter.metavar or ""  # a flag would show "<bool>" as its value
        if isinstance(parameter, TyperOption) and parameter.name not in command.options:
            parameter.rich_help_panel = PROGRAM_PANEL
    try:
        exit_code = application.main(
            arguments, program, complete_var=COMPLETION_VARIABLE, standalone_mode=False
        )
    except typer.TyperException as error:
        raise UsageError(error.format_message()) from None
    return int(exit_code or 0)


def _build_app(
    command: Command, others: Sequence[Command], callback: Callable[..., int]
) -> typer.Typer:
    """Return an application that calls `callback` with `inputs` and each option as keywords.

    `others` are the commands that the default command lists in its help and completes.
    """

    def complete_command(incomplete: str) -> list[str]:
        """Offering nothing lets the shell offer files, so commands wait until no file matches."""
        if not incomplete or any(name.startswith(incomplete) for name in os.listdir()):
            return []
        return [other.name for other in others if other.name.startswith(incomplete)]

    inputs = typer.Argument(
        None, metavar=command.inputs_metavar, hidden=True, autocompletion=complete_command
    )
    version = typer.Option(
        False, "--version", help="Show the version.", is_eager=True, callback=_print_version
    )
    parameters = [
        _create_parameter("inputs", list[str] | None, inputs),
        *(
            _convert_option(option, panel)
            for panel in command.panels
            for option in command.panels[panel]
        ),
        _create_parameter("version", bool, version),
    ]

    def call(version: bool, **values: Any) -> int:
        return callback(**values)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=not command.name or COMPLETION_VARIABLE in os.environ)
    app.command(help=_format_help(command, others), context_settings=HELP_SETTINGS)(call)
    return app


def _create_parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _convert_option(option: Option[Any], panel: str) -> inspect.Parameter:
    """Return the Typer parameter for `option`. Its value stays text, for the option's parser."""
    parser, help = option.parser, option.help

    def complete_choice(incomplete: str) -> list[str]:
        return [choice for choice in parser.choices if choice.startswith(incomplete)]

    help += f": {format_alternatives(parser.choices)}." if parser.choices else "."
    help += " Repeatable." if parser.is_repeatable else ""
    help += f" Default {option.default_text}." if option.default_text else ""
    info = typer.Option(
        None if parser.metavar else False,
        *filter(None, (option.flag, SHORT_FLAGS.get(option.name))),
        metavar=parser.metavar,
        help=help,
        show_default=False,
        rich_help_panel=panel,
        autocompletion=complete_choice if parser.choices else None,
    )
    value_type = list[str] | None if parser.is_repeatable else str | None
    return _create_parameter(option.name, value_type if parser.metavar else bool, info)


def _format_help(command: Command, others: Sequence[Command]) -> str:
    """Return the help text. A paragraph that starts with a backspace is not rewrapped."""
    paragraphs = [str(command.run.__doc__), f"\b\n{command.examples}"]
    if not command.name:
        lines = "".join(f"\nquantize {other.name:8} {other.run.__doc__}" for other in others)
        paragraphs.append(f"\b\nOther commands, each with its own --help:{lines}")
    return "\n\n".join(paragraphs)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        sys.stdout.write(f"quantize {__version__}\n")
        raise typer.Exit
