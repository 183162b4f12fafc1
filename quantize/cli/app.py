"""Selects the command, runs it, and turns its errors into an exit code."""

import os
import sys
from functools import partial
from typing import Any
lazy from difflib import get_close_matches
lazy from glob import glob

from quantize.cli import console
from quantize.cli.arguments import COMPLETION_VARIABLE, Command
from quantize.cli.commands.convert import CONVERT, PALETTE
from quantize.cli.commands.figure import FIGURE
from quantize.cli.commands.measure import COMPARE, SWEEP
from quantize.core.errors import QuantizeError, UsageError, describe_error
from quantize.core.paths import STREAM, get_suffix
from quantize.options.definitions import UserOptions
lazy from quantize.cli.typer_app import run_app

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_BROKEN_PIPE = 141
SHELL_EXPANDS_WILDCARDS = sys.platform != "win32"
COMMANDS = {command.name: command for command in (PALETTE, SWEEP, FIGURE, COMPARE)}


def run(arguments: list[str]) -> int:
    """Run a command line, without the program's name, and return its exit code."""
    name = arguments[0] if arguments and arguments[0] in COMMANDS else ""
    arguments = _prefix_dashed_files(arguments[1:] if name else arguments)
    command = COMMANDS.get(name or _get_completed_command(), CONVERT)
    try:
        if COMPLETION_VARIABLE not in os.environ and (parsed := command.parse(arguments)):
            return _run_command(command, parsed.inputs, **parsed.values)
        callback = partial(_run_command, command)
        exit_code = run_app(command, [*COMMANDS.values()], callback, name, arguments or ["--help"])
        return exit_code if arguments else EXIT_USAGE
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    except SystemExit as exit:  # Typer's, after completion or a broken pipe
        is_broken_pipe = isinstance(exit.__context__, BrokenPipeError)
        return EXIT_BROKEN_PIPE if is_broken_pipe else int(exit.code or 0)
    except (QuantizeError, OSError, MemoryError) as error:
        console.print_error(describe_error(error))
        return EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE


def _run_command(command: Command, inputs: list[str] | None, **values: Any) -> int:
    if not inputs:
        raise UsageError("give an input: an image, a video, a directory, or - for stdin")
    if command is CONVERT:
        _check_misspelled_command(inputs[0])
    if "k" in command.options and values.get("k") is None:
        _check_positional_k(inputs)
    paths = [path for pattern in inputs for path in _expand_wildcards(pattern)]
    paths = [STREAM if path == "/dev/stdin" else path for path in paths]
    return command.run(paths, UserOptions(values, command.options))


def _check_misspelled_command(word: str) -> None:
    """Otherwise `word` would fail as a file, and the files after it would be converted."""
    if word.isalpha() and not os.path.lexists(word):
        for name in get_close_matches(word, COMMANDS, 1, 0.75):
            raise UsageError(
                f"there is no file {word!r}; a command comes first, as in: quantize {name}"
            )


def _check_positional_k(inputs: list[str]) -> None:
    """Reject K in pngquant's syntax. Otherwise the images would be written with the default K."""
    for word in inputs:
        if word.isdecimal() and not os.path.lexists(word):
            raise UsageError(f"there is no file {word!r}; for {word} colors, write --k {word}")


def _expand_wildcards(pattern: str) -> list[str]:
    """Return the matches of `pattern` where the shell does not expand it, or else `pattern`."""
    if SHELL_EXPANDS_WILDCARDS:
        return [pattern]
    # Brackets are common in names, such as a[1].png, so they are first taken literally.
    return sorted(glob(pattern.replace("[", "[[]")) or glob(pattern)) or [pattern]


def _get_completed_command() -> str:
    """Return the first typed word during completion, when the line is in the environment."""
    words = (os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS") or "").split()
    return words[1] if COMPLETION_VARIABLE in os.environ and len(words) > 1 else ""


def _prefix_dashed_files(arguments: list[str]) -> list[str]:
    """Put `./` before a file such as `-x.png`, which a glob or pre-commit passes like an option."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return [
        f"./{word}" if word.startswith("-") and get_suffix(word) and os.path.isfile(word) else word
        for word in arguments[:end]
    ] + arguments[end:]
