"""Input sources, each of which can be read more than once."""

import io
import os
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import IO, NamedTuple

from quantize.core.spool import open_temporary_file, translate_spool_errors

BLOCK_BYTES = 1 << 20


class PipedVideo:
    """A video, `prefix` followed by the rest of `stream`, copied to a temporary file."""

    def __init__(self, prefix: bytes, stream: IO[bytes] | None = None) -> None:
        self.file, self.size = open_temporary_file(), 0
        weakref.finalize(self, self.file.close)
        block = prefix
        while block:
            with translate_spool_errors():
                self.size += self.file.write(block)
                self.file.flush()
            block = stream.read(BLOCK_BYTES) if stream else b""

    def __reduce__(self) -> tuple[Callable[[bytes], PipedVideo], tuple[bytes]]:
        """Pickle the contents, since a remote worker cannot open the temporary file."""
        self.file.seek(0)
        return PipedVideo, (self.file.read(),)


class ImageSequence(NamedTuple):
    """The paths of the images that form one animation, in frame order."""

    paths: tuple[str, ...]


FileSource = str | bytes | PipedVideo  # a path, or a file's contents
Source = FileSource | ImageSequence


def open_file(source: FileSource) -> AbstractContextManager[IO[bytes]]:
    """Return a context manager for `source` as a binary file at offset 0."""
    if isinstance(source, PipedVideo):
        source.file.seek(0)
        return nullcontext(source.file)
    return open(source, "rb") if isinstance(source, str) else io.BytesIO(source)


def read_contents(source: Source) -> bytes:
    """Return the bytes of an image file."""
    assert isinstance(source, str | bytes)  # a frame stream is never copied to the output
    with open_file(source) as file:
        return file.read()


def get_size(source: Source) -> int:
    """Return the total size of `source` in bytes."""
    if isinstance(source, ImageSequence):
        return sum(map(os.path.getsize, source.paths))
    if isinstance(source, PipedVideo):
        return source.size
    return os.path.getsize(source) if isinstance(source, str) else len(source)


def resolve_source(directory: str, source: Source) -> Source:
    """Return `source` with its relative paths joined to `directory`."""
    if isinstance(source, ImageSequence):
        return ImageSequence(tuple(os.path.join(directory, path) for path in source.paths))
    return os.path.join(directory, source) if isinstance(source, str) else source
