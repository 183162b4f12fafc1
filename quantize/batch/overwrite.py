"""Decides which existing files a run may overwrite."""

import os
import stat
from collections.abc import Iterable
from functools import cached_property

from quantize.batch.discovery import FileWalker, list_frames
from quantize.batch.paths import RunPaths
from quantize.color.histogram import count_colors
from quantize.core.choices import MAX_INDEXED_K
from quantize.core.errors import QuantizeError
from quantize.core.model import MetadataRole
from quantize.core.paths import find_image_format, get_suffix, resolve_path
from quantize.core.settings import Settings
from quantize.formats.read import IMAGE_SUFFIXES, Header, open_reader
from quantize.formats.read.sources import Source, read_contents
from quantize.formats.write import png

WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class OverwriteGuard:
    """Keeps outputs off a run's inputs and reports. Each check raises QuantizeError.

    `previous_outputs` are inputs that are skipped because they are named like an output.
    """

    def __init__(
        self, paths: RunPaths, walker: FileWalker, previous_outputs: Iterable[str]
    ) -> None:
        self._paths, self._walker = paths, walker
        self._output_directory = paths.output_directory and os.path.realpath(paths.output_directory)
        self._reserved = {*map(resolve_path, paths.reserved)}
        self._previous_outputs = {*map(resolve_path, previous_outputs)}

    def check_not_reserved(self, outputs: list[str]) -> None:
        for output in outputs if self._reserved else ():
            if resolve_path(output) in self._reserved:
                raise QuantizeError(f"its output {output} is also a report or a palette file")

    def check_not_inputs(self, existing_outputs: list[str], source: Source) -> None:
        for output in filter(os.path.exists, existing_outputs):
            is_source = isinstance(source, str) and os.path.samefile(output, source)
            if is_source or self.is_input(output):
                raise QuantizeError(
                    f"the output {output} is an input; only --in-place replaces inputs"
                )
            if output != self._paths.output and not os.path.isfile(output):
                raise QuantizeError(f"{output} exists and is not a regular file")

    def check_replaceable(
        self,
        existing_outputs: list[str],
        own_path: str | None,
        settings: Settings,
        may_replace: bool,
    ) -> None:
        """A derived name needs `may_replace`. Among the inputs, only our own output is replaced.

        `own_path` is an output that is known to be ours, such as the copy of an original.
        """
        for output in existing_outputs:
            if output != self._paths.output and not may_replace:
                raise QuantizeError(f"{output} exists; use --force or --update")
            is_skipped_input = resolve_path(output) in self._previous_outputs
            is_among_inputs = is_skipped_input or self._is_under_inputs(output, None)
            if is_among_inputs and output != own_path and not _is_quantize_output(output, settings):
                raise QuantizeError(
                    f"{output} is among the inputs and looks like an original; "
                    "move it, or use another -o"
                )

    def is_input(self, path: str) -> bool:
        """Return whether `path` is an input, or under one but outside the output directory."""
        return self._is_under_inputs(path, self._output_directory)

    @cached_property
    def _input_paths(self) -> set[str]:
        """The resolved paths of the inputs, and of the targets of links under them.

        This walks every input directory, and excludes previous outputs.
        """
        if self._paths.is_sequence:
            return {*map(resolve_path, list_frames(self._paths).paths)}
        for _ in self._walker:  # a link anywhere among the inputs may lead to an output
            pass
        link_targets = self._walker.link_targets - {self._output_directory}
        return ({*map(resolve_path, self._paths.inputs)} | link_targets) - self._previous_outputs

    def _is_under_inputs(self, path: str, excluded_directory: str | None) -> bool:
        ancestor, has_image_suffix = resolve_path(path), get_suffix(path) in IMAGE_SUFFIXES
        while ancestor not in self._input_paths:
            if ancestor in (excluded_directory, os.path.dirname(ancestor)) or not has_image_suffix:
                return False
            ancestor = os.path.dirname(ancestor)
        return True


def find_in_place_skip_reason(path: str, header: Header) -> str | None:
    """Return why `--in-place` must not replace the file `path`, or None."""
    real_path = os.path.realpath(path)
    if header.skip_reason:
        return header.skip_reason
    if not find_image_format(header.format):
        return f"{header.format.upper()} cannot be written"
    if any(find_image_format(get_suffix(name)) != header.format for name in (path, real_path)):
        return f"holds a {header.format.upper()}, which its name does not say"
    if real_path.lower().endswith(".9.png"):
        return "is a nine-patch"
    # Root has access to any file, so the mode is checked too.
    has_access = all(os.access(name, os.W_OK) for name in (real_path, os.path.dirname(real_path)))
    return None if has_access and os.stat(real_path).st_mode & WRITE_PERMISSIONS else "is read-only"


def check_writable(path: str) -> None:
    """Raise QuantizeError if `path` cannot be written, so that no work is done in vain."""
    directory = os.path.dirname(path) or "."
    while not os.path.lexists(directory) and directory != os.path.dirname(directory):
        directory = os.path.dirname(directory) or "."  # it will be created
    if os.path.isdir(path):
        raise QuantizeError(f"cannot write {path}: it is a directory")
    if not os.path.isdir(directory):
        raise QuantizeError(f"cannot write {path}: {directory} is not a directory")
    if not os.access(path if os.path.exists(path) else directory, os.W_OK):
        raise QuantizeError(f"cannot write {path}: permission denied")


def _is_quantize_output(path: str, settings: Settings) -> bool:
    """Return whether the file `path` has the marks of this program rather than of an original."""
    try:
        with open_reader(path, settings.max_pixels) as reader:
            if reader.format == "png":
                return png.is_quantize_output(read_contents(path))
            roles = {block.role for block in reader.read_metadata() if reader.format != "tiff"}
            if reader.skip_reason or roles - {MetadataRole.COLOR}:
                return False
            pixels = reader.decode(settings.max_pixels).pixels
    except QuantizeError:
        return False
    return len(count_colors(pixels).colors) <= max(settings.palette_size.k, MAX_INDEXED_K)
