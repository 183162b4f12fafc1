"""Rejects inconsistent command lines before any work is done. Each check raises UsageError."""

import os
import sys
from collections.abc import Sequence

from quantize.batch.model import RunSettings
from quantize.batch.overwrite import check_writable
from quantize.batch.paths import RunPaths
from quantize.cli import console
from quantize.cli.reporter import Destinations
from quantize.cluster import METHODS
from quantize.core.errors import UsageError
from quantize.core.paths import STREAM, find_image_format, get_suffix
from quantize.formats.read import IMAGE_SUFFIXES
from quantize.options import definitions as option
from quantize.options.definitions import UserOptions
lazy from quantize.formats.palettes.writing import check_act_size


def check_run(
    paths: RunPaths, run: RunSettings, destinations: Destinations, options: UserOptions
) -> None:
    """Check the options of a run against each other and against its paths."""
    palette, has_min_psnr = run.settings.palette, option.MIN_PSNR in options
    is_shared, has_k_list = run.has_shared_palette, len(run.variants) > 1
    _check_exclusive("--force", "--update", run.force and run.update)
    _check_exclusive("--shared-palette", "--use-palette", is_shared and bool(palette.fixed_palette))
    _check_exclusive("--shared-palette", "--min-psnr", is_shared and has_min_psnr)
    _check_exclusive("joining frames", "--update", paths.is_sequence and run.update)
    _check_exclusive("joining frames", "--skip-if-larger", paths.is_sequence and run.skip_if_larger)
    _check_exclusive("several values of --k", "--in-place", has_k_list and run.in_place)
    _check_exclusive("several values of --k", "--min-psnr", has_k_list and has_min_psnr)
    _check_exclusive("several values of --k", "one palette file", has_k_list and run.saves_palette)
    _check_paths(paths, run)
    if paths.has_many_inputs and run.saves_palette and not (is_shared or palette.fixed_palette):
        raise UsageError(
            "--save-palette writes one palette: add --shared-palette, "
            "or use 'quantize palette INPUT... -o DIRECTORY'"
        )
    if is_shared and METHODS[method := palette.clustering.method].assigns_own_labels:
        raise UsageError(f"--shared-palette does not work with --method {method}")
    source = options[option.USE_PALETTE]
    if isinstance(source, str) and get_suffix(source) in IMAGE_SUFFIXES:
        for path in filter(None, (paths.output, *paths.reserved)):
            if os.path.realpath(path) == os.path.realpath(source):
                raise UsageError(f"cannot write {path}: it is also an input")
    if "act" in (run.palette_format, *destinations.palettes.values()):
        check_act_size(max(settings.palette_size.k for settings in run.variants))


def _check_paths(paths: RunPaths, run: RunSettings) -> None:
    """Check that `-o` can take the results of the inputs."""
    inputs, output, directory = paths.inputs, paths.output, paths.output_directory
    is_piped = output is None and STREAM in inputs and not run.palette_format
    if len(run.variants) > 1 and (is_piped or (output is not None and not directory)):
        raise UsageError("several values of --k write several files: give files and -o DIRECTORY/")
    if output == "":
        raise UsageError("-o is empty")
    if STREAM in inputs and (len(inputs) > 1 or directory or run.in_place):
        raise UsageError("standard input has no name: give it alone, with -o FILE or -o -")
    if paths.has_many_inputs and output == STREAM:
        raise UsageError("-o - takes one input file")
    if directory and os.path.lexists(directory) and not os.path.isdir(directory):
        raise UsageError(f"-o {output} must be a directory for a directory or several inputs")
    if run.palette_format or run.in_place:
        return
    if output is None and any(map(os.path.isdir, inputs)):
        raise UsageError("a directory needs -o DIRECTORY or --in-place")
    if (output or inputs[0]) == STREAM and not run.check and sys.stdout.isatty():
        raise UsageError("will not write an image to a terminal; redirect it, or give -o FILE")


def check_output_name(paths: RunPaths, has_format: bool) -> None:
    """Reject a new name that, under xargs, would be a file or a directory by the input count."""
    output = paths.output
    if not output or output == STREAM or os.path.lexists(output):
        return
    if not (has_format or get_suffix(output) or paths.output_directory):
        raise UsageError(
            f"-o {output} could be a file or a directory: write {output}/, or add a suffix"
        )


def warn_of_unjoined_frames(paths: RunPaths) -> None:
    """Warn that `frames/ -o plot.gif` makes a directory, which is valid but seldom intended."""
    output = paths.output or ""
    if (
        paths.has_many_inputs
        and find_image_format(get_suffix(output))
        and not os.path.lexists(output)
    ):
        note = f"{output} will be a directory; add --fps to join the images into one file"
        console.print_notes([note])


def check_in_place(paths: RunPaths, run: RunSettings, options: UserOptions) -> None:
    """Reject options under which `--in-place` is meaningless, or a second run changes a file."""
    preprocess, target = run.settings.preprocess, run.settings.rd_target
    _check_exclusive("--in-place", "--output", paths.output is not None)
    _check_exclusive("--in-place", "--format", preprocess.format is not None)
    _check_exclusive("--in-place", "--update", run.update)
    _check_exclusive("--in-place", "--force", run.force)
    for edit in (option.TRIM, option.CROP, option.SPEED, option.HOLD):
        if edit in options:
            raise UsageError(
                f"--in-place would apply {edit.flag} again on every run: give it with -o"
            )
    if preprocess.resize and preprocess.resize.scale < 1:
        raise UsageError("--in-place would shrink again on every run: give --resize in pixels")
    if not (
        target or any(other in options for other in (option.K, option.WEB, option.USE_PALETTE))
    ):
        raise UsageError(
            "--in-place discards colors irreversibly, so it needs an explicit --k or --web"
        )
    if run.has_shared_palette and (run.skip_if_larger or (target and not target.is_preset)):
        flags = "--skip-if-larger" if run.skip_if_larger else "--quality or --max-bytes"
        raise UsageError(f"{flags} could leave some files out of the shared palette in place")


def check_explicit_outputs(outputs: Sequence[str], inputs: Sequence[str]) -> None:
    """Check that `outputs` are writable, distinct, and none of `inputs`."""
    roles = {os.path.realpath(path): "an input" for path in inputs}
    for path in outputs:
        if role := roles.get(os.path.realpath(path)):
            raise UsageError(f"cannot write {path}: it is also {role}")
        roles[os.path.realpath(path)] = "another output"
        check_writable(path)


def _check_exclusive(first: str, second: str, has_both: bool) -> None:
    if has_both:
        raise UsageError(f"{first} and {second} cannot be used together")
