"""Runs the command on Linux ARM and on Windows, and compares its output with this machine's.

ARM runs under QEMU and Windows under Wine, each with a Python from conda-forge and wheels of the
locally installed versions. The arguments name the platforms to test; the default is both.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from glob import glob
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "sample_images"
BUILD = ROOT / "build" / "platforms"
PYTHON_VERSION = "{}.{}".format(*sys.version_info)
PIP_INSTALL = (sys.executable, "-m", "pip", "install", "--quiet", "--no-compile")
JOB_TIMEOUT_SECONDS = 900  # the first job compiles the kernels, under emulation
JOBS = {
    "default": "coffee.png --k 4 -o out/coffee.png",
    "batch": ". --k 16 --jobs 2 -o out",
    "dithering": "coffee.png --k 8 --dither floyd-steinberg --space oklab -o out/coffee.png",
    "constraints": "rocket.jpg --k 12 --accents --depth 565 --min-region 6 -o out/rocket.png",
    "quality": "coffee.png --resize 300x --quality 80 -o out/coffee.png",
    "max bytes": "rocket.jpg --resize 300x --max-bytes 12k -o out/rocket.png",
    "frames": "frames --fps 10 --quality 75 -o out/pan.gif",
}
# A Windows shell does not expand wildcards, so the program must.
WINDOWS_JOBS = {"wildcard batch": "*.png --k 16 --jobs 2 -o out"}
# QEMU's own thread prevents a fork, and it cannot spawn a second Python as a worker.
ARM_JOBS = {"batch": ". --k 16 --jobs 1 -o out"}


class Platform(NamedTuple):
    """The packages and wheel tags that a target platform needs."""

    conda_name: str
    conda_packages: tuple[str, ...]  # besides Python
    wheel_tags: tuple[str, ...]
    wheels: tuple[str, ...]  # pip omits these, as it evaluates markers for this machine


class Runner(NamedTuple):
    """A command prefix, and the environment variables to run it with."""

    command: tuple[str | Path, ...]
    environment: dict[str, str]


ARM = Platform(
    "linux-aarch64",
    ("libstdcxx",),
    ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64"),
    (),
)
WINDOWS = Platform("win-64", (), ("win_amd64",), ("colorama",))


def create_arm_runner(directory):
    """Install quantize for ARM in `directory`, and return a Runner that uses QEMU."""
    qemu = require_program("qemu-aarch64-static", "Debian's qemu-user-static")
    library_prefix = os.environ.get("QEMU_LD_PREFIX") or find_arm_library_prefix()
    python = install_python(ARM, directory) / "bin" / f"python{PYTHON_VERSION}"
    runner = install_command(ARM, directory, Runner((qemu, "-L", library_prefix, python), {}))
    # With more jobs, a first run starts a second Python to compile, which QEMU cannot do.
    run_job(runner, f"{JOBS['default']} --jobs 1", directory / "first-run")
    return runner


def create_windows_runner(directory):
    """Install quantize for Windows in `directory`, and return a Runner that uses Wine."""
    wine = require_program("wine", "Debian's wine and wine64")
    python = install_python(WINDOWS, directory) / "python.exe"
    environment = {
        "WINEPREFIX": str(directory / "wine"),
        "WINEDEBUG": "-all",
        # Disable the Mono and Gecko installers, and prefer Microsoft's C runtime to Wine's.
        # Without propsys, Python skips its WMI queries, which call a function that Wine 8 lacks.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;propsys=;ucrtbase=n,b",
    }
    run_command(wine, "winecfg", "-v", "win10", env=os.environ | environment)
    return install_command(WINDOWS, directory, Runner((wine, python), environment))


def require_program(program, package):
    """Return the path of `program`, or exit with a message that names `package`."""
    return shutil.which(program) or sys.exit(f"{program} is missing: install {package}")


def find_arm_library_prefix():
    """Return the directory whose lib/ contains Debian's ARM dynamic loader."""
    listing = shutil.which("dpkg") and subprocess.run(
        ["dpkg", "--listfiles", "libc6-arm64-cross"], capture_output=True, text=True
    )
    for path in map(Path, listing.stdout.splitlines() if listing else []):
        if path.name == "ld-linux-aarch64.so.1":
            return path.parent.parent
    sys.exit("ARM's C library is missing: install libc6-arm64-cross, or set QEMU_LD_PREFIX")


def install_python(platform, directory):
    """Install Python for `platform` below `directory` unless it is there, and return its prefix."""
    prefix = directory / f"python-{PYTHON_VERSION}"
    marker_path = prefix / "finished"
    if not marker_path.exists():
        micromamba = require_program("micromamba", "it from conda-forge")
        shutil.rmtree(prefix, ignore_errors=True)
        run_command(
            *(micromamba, "create", "--yes", "--quiet", "--root-prefix", BUILD / "conda"),
            *("--prefix", prefix, "--platform", platform.conda_name),
            *("--override-channels", "--channel", "conda-forge"),
            *(f"python={PYTHON_VERSION}", *platform.conda_packages),
        )
        marker_path.touch()
    return prefix


def install_command(platform, directory, python):
    """Install the working tree for the Runner `python`, and return a Runner for `quantize`."""
    packages = directory / "packages"
    install_dependencies(platform, packages)
    run_command(*PIP_INSTALL, "--target", packages, "--upgrade", "--no-deps", ROOT)
    paths = {"PYTHONPATH": str(packages), "QUANTIZE_CACHE_DIR": str(directory / "kernels")}
    return Runner((*python.command, packages / "bin" / "quantize"), python.environment | paths)


def install_dependencies(platform, packages):
    """Install this machine's versions into `packages`, so that only the platform differs."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = [*project["dependencies"], *platform.wheels]
    pins = sorted({f"{package.name}=={package.version}" for package in distributions()})
    constraint_text = "\n".join([f"# Python {PYTHON_VERSION} with {' '.join(requirements)}", *pins])
    marker_path, constraints_path = packages / "finished", packages.with_name("constraints.txt")
    if marker_path.exists() and marker_path.read_text() == constraint_text:
        return
    shutil.rmtree(packages, ignore_errors=True)
    constraints_path.write_text(constraint_text)
    run_command(
        *(
            *PIP_INSTALL,
            "--target",
            packages,
            "--constraint",
            constraints_path,
            "--only-binary=:all:",
        ),
        *(f"--platform={tag}" for tag in platform.wheel_tags),
        *requirements,
    )
    marker_path.write_text(constraint_text)


def run_command(*command, timeout=None, **kwargs):
    """Run `command` with its output captured. If it fails, exit with that output."""
    command_line = shlex.join(map(str, command))
    try:
        process = subprocess.run(command, input=b"", capture_output=True, timeout=timeout, **kwargs)
    except subprocess.TimeoutExpired:
        sys.exit(f"{command_line} timed out after {timeout} s")
    if process.returncode:
        output = (process.stdout + process.stderr).decode(errors="replace")
        sys.exit(f"{output}{command_line} failed with exit code {process.returncode}")


def run_job(runner, arguments, directory):
    """Run a job on a copy of the samples in `directory`, and return its files' bytes by name."""
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(SAMPLES, directory, ignore=shutil.ignore_patterns("*.md"))
    (directory / "out").mkdir()
    if arguments.startswith("frames"):
        write_panning_frames(directory / "frames")
    environment = os.environ | runner.environment
    run_command(
        *runner.command,
        *arguments.split(),
        cwd=directory,
        env=environment,
        timeout=JOB_TIMEOUT_SECONDS,
    )
    return {path.name: path.read_bytes() for path in (directory / "out").iterdir()}


def write_panning_frames(directory):
    """Write 16 frames that pan across coffee.png by one pixel each."""
    directory.mkdir()
    with Image.open(SAMPLES / "coffee.png") as coffee:
        for offset in range(16):
            coffee.crop((200 + offset, 100, 360 + offset, 220)).save(directory / f"{offset}.png")


def expand_wildcards(arguments):
    """Return `arguments` with wildcards expanded in SAMPLES, as by a Unix shell."""
    return " ".join(
        " ".join(sorted(glob(argument, root_dir=SAMPLES))) if "*" in argument else argument
        for argument in arguments.split()
    )


def has_identical_output(name, runner, job, arguments):
    """Run a job locally and with `runner`, print the result, and return whether the files match."""
    local_runner = Runner((Path(sys.executable).with_name("quantize"),), {})
    directory = BUILD / name / job.replace(" ", "-")
    expected = run_job(local_runner, expand_wildcards(arguments), directory / "expected")
    actual = run_job(runner, arguments, directory / "actual")
    names = sorted(expected | actual) or sys.exit(f"job {job!r} wrote no file")
    mismatches = [file for file in names if expected.get(file) != actual.get(file)]
    verdict = f"different bytes (see {directory})" if mismatches else "the same bytes"
    print(f"{name}, {job}: {verdict} in {', '.join(mismatches or names)}", flush=True)
    return not mismatches


def main(names):
    """Run every job on the platforms `names`, and return the exit code."""
    runner_factories = {"arm": create_arm_runner, "windows": create_windows_runner}
    if not set(names) <= set(runner_factories):
        sys.exit(f"the platforms are {' and '.join(runner_factories)}")
    runners = {name: runner_factories[name](BUILD / name) for name in names or runner_factories}
    results = [
        has_identical_output(name, runner, job, arguments)
        for name, runner in runners.items()
        for job, arguments in (JOBS | (WINDOWS_JOBS if name == "windows" else ARM_JOBS)).items()
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
