"""The command on one file: output names, overwrite protection, messages and exit codes."""

import errno
import io
import json
import os
import pty
import shlex
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from quantize import quantize
from quantize.cli.app import COMMANDS, run
from quantize.cli.commands.convert import CONVERT
from quantize.cli.typer_app import run_app
from tests.conftest import COMMAND
from tests.images import get_colors, make_photo, save_image, to_rgba


def run_in_terminal(*arguments, **overrides):
    """Run the command on a pseudoterminal with environment `overrides`, and return its output."""
    master_fd, slave_fd = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    environment |= {"TERM": "xterm-256color", "COLORTERM": "truecolor", **overrides}
    with subprocess.Popen(
        [*COMMAND, *arguments], stdout=slave_fd, stderr=slave_fd, env=environment
    ):
        os.close(slave_fd)
        output = b""
        with suppress(OSError):
            while data := os.read(master_fd, 4096):
                output += data
    os.close(master_fd)
    return output.decode()


def test_writes_image_report_palette_and_summary(cli):
    stdout = cli("in.png --k 4 -o out.png --report r.json --save-palette p.hex").stdout
    report = json.loads(Path("r.json").read_text())
    assert Path("out.png").read_bytes() == quantize("in.png", 4).encode()
    assert report["bytes"] == {
        "input": os.path.getsize("in.png"),
        "output": os.path.getsize("out.png"),
    }
    assert Path("p.hex").read_text().split() == [entry["hex"][1:] for entry in report["palette"]]
    assert all(entry["hex"] in stdout for entry in report["palette"])
    assert "PSNR" in stdout
    assert "\x1b" not in stdout
    assert cli("in.png -o out.png --quiet")[1:] == ("", "")


def test_default_output_is_overwritten_only_with_force(cli):
    Path("in-k4.png").write_text("mine")
    assert "--force" in cli("in.png -k 4", code=1).stderr
    assert Path("in-k4.png").read_text() == "mine"
    cli("in.png -k 4 --force")
    assert len(get_colors(to_rgba("in-k4.png"))) == 4


@pytest.mark.parametrize(
    "options",
    [
        "-o in.png",
        "-o ./in.png",
        "-o .",
        "-o link.png",
        "-o hard.png",
        "-o out.png --save-palette in.png",
    ],
)
def test_force_never_overwrites_input(options, capsys):
    os.symlink("in.png", "link.png")
    os.link("in.png", "hard.png")
    before = Path("in.png").read_bytes()
    assert run(["in.png", "--force", *options.split()]) != 0
    assert "input" in capsys.readouterr().err
    assert Path("in.png").read_bytes() == before


@pytest.mark.parametrize(
    ("command_line", "code", "expected_message"),
    [
        ("missing.png", 1, "no such file"),
        ("palete in.png", 2, "quantize palette"),
        ("notes.txt", 1, "not an image"),
        ("in.png -o notes.txt/out.png", 1, "notes.txt is not a directory"),
        ("in.png --report notes.txt/deep/r.json", 1, "notes.txt is not a directory"),
        ("in.png -o out", 2, "out/"),
        ("palette in.png -o out", 2, "out/"),
        ("in.png --k 2,4 -o out.png", 2, "DIRECTORY/"),
        ("in.png --k 2,4 --in-place", 2, "together"),
        ("in.png --k 2,4 --save-palette p.gpl", 2, "together"),
        ("in.png --k 2,x", 2, "2,4,10"),
        ("in.png --resize x", 2, "800x"),
        ("in.png --resize 200%", 2, "50%"),
        ("in.png --k 4 --resize 50% --in-place", 2, "in pixels"),
        ("in.png --k 0", 2, "--k must be"),
        ("in.png --k 4097", 2, "--k must be"),
        ("in.png --k four", 2, "'four'"),
        ("in.png --kk 4", 2, "--kk"),
        ("--k 4", 2, "give an input"),
        (".", 2, "needs -o"),
        ("in.png --resize 100", 2, "800x600"),
        ("in.png --sample 0%", 2, "--sample"),
        ("in.png --pin blurple", 2, "blurple"),
        ("in.png --k 1 --pin red --pin blue", 2, "2 pinned"),
        ("in.png --report r.xml", 2, "json, csv or html"),
        ("in.png --save-palette p", 2, "no suffix"),
        ("in.png -o out.png --format gif", 2, "contradicts"),
        ("in.png --use-palette red --swaps 4", 2, "fits nothing"),
        ("in.png --use-palette 255,100,200", 2, "rgb("),
        ("in.png --k 300 --save-palette p.act", 2, "at most 256"),
        ("in.png --shared-palette --min-psnr 30", 2, "together"),
        ("in.png --fuzziness 3", 2, "--method fuzzy"),
        ("in.png --method medoids --pin red", 2, "--pin needs"),
        ("in.png --method kernel --dither bayer", 2, "--dither needs"),
        ("in.png --dither-strength 0.5", 2, "needs --dither"),
        ("in.png --k auto --min-psnr 30", 2, "give one"),
        ("in.png --in-place", 2, "explicit --k"),
        ("in.png --force --update", 2, "together"),
        ("sweep in.png --k 9-2", 2, "range"),
        ("compare in.png", 2, "two images"),
        ("16 in.png", 2, "write --k 16"),
        ("palette in.png 4", 2, "write --k 4"),
    ],
)
def test_invalid_input_prints_one_error_line_and_writes_nothing(
    cli, command_line, code, expected_message
):
    Path("notes.txt").write_text("hello")
    result = cli(command_line, code=code)
    assert expected_message in result.stderr
    assert result.stderr.count("\n") == 1
    assert result.stdout == ""
    assert sorted(os.listdir()) == ["in.png", "notes.txt"]


def test_enospc_preserves_existing_output(cli, monkeypatch):
    def raise_enospc(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cli("in.png -o out.png")
    before = Path("out.png").read_bytes()
    monkeypatch.setattr(os, "fsync", raise_enospc)
    assert "no space" in cli("in.png --k 2 -o out.png", code=1).stderr
    assert Path("out.png").read_bytes() == before
    assert sorted(os.listdir()) == ["in.png", "out.png"]


def test_overwrite_preserves_permissions_and_symlinks(cli):
    previous_umask = os.umask(0o027)
    try:
        cli("in.png -o out.png")
    finally:
        os.umask(previous_umask)
    assert os.stat("out.png").st_mode & 0o777 == 0o640
    os.chmod("out.png", 0o604)
    os.symlink("out.png", "link.png")
    cli("in.png --k 2 -o link.png")
    assert os.stat("out.png").st_mode & 0o777 == 0o604
    assert len(get_colors(to_rgba("out.png"))) == 2


@pytest.mark.parametrize(
    "name",
    ["a b [red].png", "-dash.png", "写真.png", "\x1b[31m\n.png", "\udcff.png", "x" * 240 + ".png"],
)
def test_special_characters_in_file_names_are_escaped(cli, name):
    save_image(name, make_photo())
    stdout = cli("--k 2 --report r.csv --report r.html --", name).stdout
    assert Path(name[:-4] + "-k2.png").exists()
    assert len(stdout.splitlines()) == 5
    assert "\x1b" not in stdout
    assert cli("--json -o out.png --", name).report["input"] == name


def test_reads_stdin_and_writes_stdout():
    result = subprocess.run(
        [*COMMAND, "-", "--k", "3", "--json"],
        input=Path("in.png").read_bytes(),
        capture_output=True,
        check=True,
    )
    report = json.loads(result.stderr.splitlines()[-1])
    assert len(get_colors(to_rgba(io.BytesIO(result.stdout)))) == report["colors"] == 3


def test_device_paths_work_with_closed_stderr():
    command_line = f"{shlex.join(COMMAND)} /dev/stdin -o /dev/stdout < in.png 2>&- | cat > out.png"
    subprocess.run(command_line, shell=True, check=True)
    assert Path("out.png").read_bytes() == quantize("in.png").encode()


def test_broken_pipe_exits_141_without_message():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*COMMAND, "in.png", "-o", "out.png"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_terminal_output_has_swatches_and_progress_bar():
    save_image("set/[red].png", make_photo())
    assert "\x1b[38;2;" in run_in_terminal("in.png", "-o", "out.png")
    assert "\x1b[38" not in run_in_terminal("in.png", "-o", "out.png", NO_COLOR="1")
    output = run_in_terminal("set", "-o", "out")
    assert "files/s" in output
    assert "set/[red].png" in output
    assert "terminal" in run_in_terminal("in.png", "-o", "-")


@pytest.mark.parametrize(
    ("arguments", "excluded_modules"),
    [
        (["--help"], {"numpy", "PIL"}),
        (
            ["in.png", "-o", "out.png"],
            {
                "numba",
                "llvmlite",
                "rich",
                "typer",
                "PIL",
                "numpy.random",
                "multiprocessing",
                "quantize.reports",
            },
        ),
    ],
)
def test_startup_does_not_import_unused_modules(arguments, excluded_modules):
    for _ in range(2):  # the first run may compile
        result = subprocess.run(
            [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
    loaded_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "quantize.cli.app" in loaded_modules
    assert not loaded_modules & excluded_modules


@pytest.mark.parametrize(
    "command_line",
    [
        "a.png --k 4 -o out.png",
        "-k4 a.png --output=x=y.png b.png --quiet --quiet",
        "- -o - --k 2 --k 3 --trim -5",
        "a.png --exclude x --report r.csv --exclude y --background= -k=4",
    ],
)
def test_ordinary_command_line_is_parsed_as_typer_parses_it(command_line):
    received = {}
    run_app(CONVERT, [], lambda **values: received.update(values), "", command_line.split())
    inputs, values = CONVERT.parse(command_line.split())
    assert inputs == received.pop("inputs")
    assert values == {
        name: value for name, value in received.items() if value not in (None, False, [])
    }


@pytest.mark.parametrize("option", ["--forc", "--force=1", "-x", "--k"])
def test_abbreviated_or_malformed_option_is_a_usage_error(cli, option):
    assert option.partition("=")[0] in cli(f"in.png -o out.png {option}", code=2).stderr
    assert not Path("out.png").exists()


def test_options_after_an_input_apply_under_posixly_correct(cli, monkeypatch):
    monkeypatch.setenv("POSIXLY_CORRECT", "1")
    assert cli("in.png --k 3 --json").report["colors"] == 3


@pytest.mark.parametrize(
    ("command_line", "expected_completion"),
    [
        ("quantize in.png --eff", "--effort"),
        ("quantize in.png --dither b", "bayer"),
        ("quantize sw", "sweep"),
        ("quantize palette --format g", "gpl"),
    ],
)
def test_shell_completes_commands_options_and_values(command_line, expected_completion):
    completion_variables = {
        "_QUANTIZE_COMPLETE": "complete_bash",
        "COMP_WORDS": command_line,
        "COMP_CWORD": str(command_line.count(" ")),
    }
    assert subprocess.check_output(
        COMMAND, env=os.environ | completion_variables, text=True
    ).split() == [expected_completion]


def test_fifo_at_default_output_path_is_rejected(cli):
    os.mkfifo("in-k16.png")
    assert "not a regular file" in cli("in.png --force", code=1).stderr


def test_in_place_preserves_acl_xattrs_and_group(cli):
    entries = [(1, 6, -1), (2, 6, 12345), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<2Hi", *entry) for entry in entries)
    attributes = {"system.posix_acl_access": acl, "user.note": b"mine"}
    try:
        for name, value in attributes.items():
            os.setxattr("in.png", name, value)
    except OSError:
        pytest.skip("this file system has no ACLs")
    os.chown("in.png", -1, group := 4321 if os.geteuid() == 0 else os.getgroups()[-1])
    cli("in.png --in-place --k 4")
    assert {name: os.getxattr("in.png", name) for name in attributes} == attributes
    assert os.stat("in.png").st_gid == group


def test_short_write_to_stdout_exits_1():
    command_line = f"ulimit -f 1; trap '' XFSZ; {shlex.join(COMMAND)} in.png --k 256 -o - > out.png"
    result = subprocess.run(
        command_line, shell=True, env=os.environ | {"PYTHONUNBUFFERED": "1"}, capture_output=True
    )
    assert (result.returncode, b"too large" in result.stderr) == (1, True)


def test_file_name_with_leading_dash_is_not_parsed_as_option(cli):
    save_image("-out.png", make_photo())
    assert cli("--in-place --k 4 -out.png --json").report["status"] == "ok"


def test_palette_command_matches_palette_of_output_image(cli):
    save_image("large.png", make_photo(0, 300, 400))
    palette_report, image_report = (
        cli(f"{arguments} --json").report for arguments in ("palette large.png", "large.png")
    )
    assert (palette_report["palette"], palette_report["distortion"]) == (
        image_report["palette"],
        image_report["distortion"],
    )


def test_quality_summary_has_score_and_no_palette(cli):
    headline, metrics = cli("in.png --quality 50 -o out.png").stdout.splitlines()
    assert headline.startswith("in.png -> out.png") and "SSIMULACRA2" in metrics


def test_help_starts_with_examples_and_common_options(cli):
    text = cli("--help").stdout
    first_panel = text[text.index("Options") : text.index("Input")]
    assert text.index("quantize in.png --k 4 -o out.png") < text.index("Options")
    assert all(flag in first_panel for flag in ("--output", "--k", "--web", "--in-place", "--fps"))
    assert "--seed" not in first_panel and "completion" not in first_panel
    assert "<bool>" not in text


@pytest.mark.parametrize("command", COMMANDS)
def test_example_in_command_help_runs(cli, command):
    save_image("out.png", make_photo(1))
    for example in COMMANDS[command].examples.splitlines():
        assert cli(example.removeprefix("quantize ")).stdout
