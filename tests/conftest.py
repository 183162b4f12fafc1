"""Fixtures that isolate each test, and run the command in the test's process."""

import json
import sys
from typing import NamedTuple

import pytest

from quantize.cli.app import run
from tests.images import make_photo, save_image

COMMAND = [sys.executable, "-m", "quantize"]


class CommandResult(NamedTuple):
    """The exit code, stdout and stderr of a command."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def reports(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def report(self):
        (report,) = self.reports
        return report


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains `in.png`, and return it."""
    monkeypatch.chdir(tmp_path)
    save_image("in.png", make_photo())
    return tmp_path


@pytest.fixture(autouse=True)
def strict_subprocess_warnings(monkeypatch):
    """Make warnings errors in Python subprocesses."""
    monkeypatch.setenv("PYTHONWARNINGS", "error")


@pytest.fixture(autouse=True)
def update_cache_directory(tmp_path_factory, monkeypatch):
    """Redirect the `--update` cache of in-process runs to a temporary directory, and return it."""
    directory = tmp_path_factory.mktemp("update-cache")
    monkeypatch.setattr("quantize.batch.update_cache.get_cache_directory", lambda name: directory)
    return directory


@pytest.fixture
def cli(capsys, monkeypatch):
    """Return a function that runs a command line in this process and asserts its exit `code`.

    `--jobs` defaults to 1, because this process has threads and would have to spawn its workers.
    """
    monkeypatch.setattr("quantize.options.resolver.count_usable_cores", lambda: 1)

    def run_command(command_line, *extra_arguments, code=0):
        result = CommandResult(
            run([*command_line.split(), *map(str, extra_arguments)]), *capsys.readouterr()
        )
        errors = "".join(line for line in result.stderr.splitlines(True) if "compiling" not in line)
        assert result.exit_code == code, errors
        return result._replace(stderr=errors)

    return run_command
