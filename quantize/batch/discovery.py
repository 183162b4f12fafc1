"""Finds the input files, one directory at a time, so that memory does not grow with a tree."""

import os
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from typing import NamedTuple

from quantize.batch.paths import RunPaths
from quantize.core.errors import QuantizeError, describe_error, prefix_errors
from quantize.core.paths import STREAM, get_suffix
from quantize.formats.read import IMAGE_SUFFIXES, buffer_stream, is_image, read_header
from quantize.formats.read.sources import FileSource, ImageSequence
lazy from quantize.batch.frame_order import order_arguments, sort_numerically

IGNORED_PREFIXES = ("._", ".quantize-")  # macOS's metadata, and a killed run's temporary files


class InputFile(NamedTuple):
    path: str
    is_explicit: bool = False  # named by the user, not found in a directory
    error: str | None = None  # why a directory could not be listed

    @property
    def is_ignored(self) -> bool:
        """Whether it was found in a directory, and is a special or a temporary file."""
        return not (self.is_explicit or self.error) and (
            os.path.basename(self.path).startswith(IGNORED_PREFIXES)
            or not os.path.isfile(self.path)
        )


class Listing(NamedTuple):
    """The files whose outputs share one directory. Only their outputs can conflict."""

    subdirectory: str  # relative to the output directory
    files: list[InputFile]


class _Directory(NamedTuple):
    path: str
    relative_path: str  # to the input that contains it
    ancestors: frozenset[str]


class FileWalker:
    """Iterates over the listings of `inputs`, without the tree of `output_directory`.

    A single input directory is mirrored by its contents; among several inputs it keeps its name.
    """

    def __init__(
        self,
        inputs: Sequence[str],
        exclude: Sequence[str] = (),
        output_directory: str | None = None,
        in_place: bool = False,
    ) -> None:
        self._inputs = list({os.path.normpath(path): path for path in inputs}.values())
        self._exclude = [pattern.rstrip("/").removeprefix("./") for pattern in exclude]
        self._output_directory = output_directory and os.path.realpath(output_directory)
        self._in_place = in_place
        self.link_targets: set[str] = set()  # of the symbolic links visited so far

    def __iter__(self) -> Iterator[Listing]:
        roots = [_Directory(path, "", frozenset()) for path in self._inputs if os.path.isdir(path)]
        if len(self._inputs) == 1 and roots:
            return self._walk_directories("", roots)
        files = [
            InputFile(path, is_explicit=True)
            for path in self._inputs
            if not os.path.isdir(path) and not self.is_excluded(path, path)
        ]
        children: dict[str, list[_Directory]] = {}
        for root in roots:
            is_output = os.path.realpath(root.path) == self._output_directory
            if not (is_output or self.is_excluded(root.path, root.path)):
                children.setdefault(os.path.basename(os.path.abspath(root.path)), []).append(root)
        return self._walk_children(Listing("", files), children)

    def is_excluded(self, path: str, relative_path: str) -> bool:
        """Return whether a pattern matches the name, the path within the input, or `path`."""
        if not self._exclude:
            return False
        forms = (os.path.basename(os.path.normpath(path)), relative_path, os.path.normpath(path))
        return any(fnmatch(form, pattern) for pattern in self._exclude for form in forms)

    def _walk_directories(
        self, subdirectory: str, directories: list[_Directory]
    ) -> Iterator[Listing]:
        """List `directories`, whose outputs all go to `subdirectory`, and then their children."""
        files: list[InputFile] = []
        children: dict[str, list[_Directory]] = {}
        for directory in directories:
            real_path = os.path.realpath(directory.path)
            is_output = real_path == self._output_directory and directory.relative_path
            if is_output or real_path in directory.ancestors:
                continue
            try:
                with os.scandir(directory.path) as entries:
                    for entry in entries:
                        relative_path = os.path.join(directory.relative_path, entry.name)
                        if self.is_excluded(entry.path, relative_path) or self._is_protected(entry):
                            continue
                        if entry.is_symlink():
                            self.link_targets.add(os.path.realpath(entry.path))
                        if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                            ancestors = directory.ancestors | {real_path}
                            child = _Directory(entry.path, relative_path, ancestors)
                            children.setdefault(entry.name, []).append(child)
                        else:
                            files.append(InputFile(entry.path))
            except OSError as error:
                files.append(InputFile(directory.path, error=describe_error(error)))
        files.sort(key=lambda file: file.path)
        return self._walk_children(Listing(subdirectory, files), children)

    def _is_protected(self, entry: os.DirEntry[str]) -> bool:
        """Return whether `--in-place` must skip `entry`: a link, or a directory such as `.git`."""
        is_hidden_directory = entry.name.startswith(".") and entry.is_dir()
        return self._in_place and (is_hidden_directory or entry.is_symlink())

    def _walk_children(
        self, listing: Listing, children: dict[str, list[_Directory]]
    ) -> Iterator[Listing]:
        yield listing
        for name in sorted(children):
            yield from self._walk_directories(
                os.path.join(listing.subdirectory, name), children[name]
            )


def find_images(directory: str, exclude: Sequence[str] = ()) -> Iterator[str]:
    """Yield the paths of the images under `directory`, except hidden files and directories."""
    for subdirectory, files in FileWalker([directory], exclude):
        if any(name.startswith(".") for name in subdirectory.split(os.sep)):
            continue
        for file in files:
            if file.error:
                raise QuantizeError(f"{file.path}: {file.error}")
            if os.path.basename(file.path).startswith("."):
                continue
            has_image_suffix = get_suffix(file.path) in IMAGE_SUFFIXES
            if has_image_suffix and not os.path.exists(file.path):
                raise QuantizeError(f"{file.path}: is a broken symbolic link")
            if not file.is_ignored and (has_image_suffix or is_image(file.path)):
                yield file.path


def list_frames(paths: RunPaths) -> ImageSequence:
    """Return the frames in playback order. Each input directory is expanded at its position."""
    walker = FileWalker(paths.inputs, paths.exclude)
    output = paths.output if paths.output and os.path.isfile(paths.output) else None
    frames: list[str] = []
    for path in order_arguments(paths.inputs):
        if len(paths.inputs) > 1 and walker.is_excluded(path, path):
            continue
        if os.path.isdir(path):
            images = find_images(path, paths.exclude)
            frames += sort_numerically(
                [file for file in images if not _is_old_output(file, output)]
            )
        else:
            frames.append(path)
    if not frames:
        raise QuantizeError("holds no images to join")
    return ImageSequence(tuple(frames))


def _is_old_output(path: str, output: str | None) -> bool:
    """Return whether `path` is `output` and animated. A still image there is a frame."""
    with prefix_errors(path):
        is_output = output is not None and os.path.samefile(path, output)
        return is_output and read_header(path, sys.maxsize).frame_count > 1


def open_input(path: str) -> FileSource:
    """Return a source that can be read repeatedly: `path`, or the contents of a pipe."""
    try:
        if path == STREAM:
            return buffer_stream(sys.stdin.buffer)
        if not os.path.isfile(path):
            with open(path, "rb") as stream:
                return b"" if stream.seekable() else buffer_stream(stream)  # a device has no end
    except OSError as error:
        raise QuantizeError(describe_error(error)) from error
    return path
