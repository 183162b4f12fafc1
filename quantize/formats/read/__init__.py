"""Decodes images into 8-bit frames in display orientation, and opens videos as frame streams."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import IO, NamedTuple

lazy from PIL import Image

from quantize.core import process
from quantize.core.errors import NotAnImageError, QuantizeError, UnsupportedError
from quantize.core.model import DecodedImage, MetadataRole
from quantize.core.settings import TimingSettings
from quantize.formats.chunks import PNG_SIGNATURE
from quantize.formats.read import signatures
from quantize.formats.read.reader import Reader, check_pixel_count, translate_decoder_errors
from quantize.formats.read.sources import FileSource, ImageSequence, PipedVideo, Source, open_file
lazy from quantize.formats.metadata import has_gps
lazy from quantize.formats.read.frame_stream import FrameStream, SequenceItem, read_image_sequence
lazy from quantize.formats.read.video import read_video

IMAGE_SUFFIXES = {suffix for row in signatures.READERS for suffix in row.suffixes.split()}
VIDEO_FORMAT = "video"
SEQUENCE_FORMAT = "frames"


class Header(NamedTuple):
    """The properties of a source that are known without decoding its pixels."""

    format: str  # an image format's name, `VIDEO_FORMAT` or `SEQUENCE_FORMAT`
    frame_count: int
    pixel_count: int  # summed over all frames
    skip_reason: str | None  # why the file must not be overwritten

    @property
    def is_frame_stream(self) -> bool:
        """Whether the source is a video or an image sequence."""
        return self.format in (VIDEO_FORMAT, SEQUENCE_FORMAT)


def read_header(source: Source, max_pixels: int) -> Header:
    """Return the header of `source`. A frame stream, of unknown length, counts as `max_pixels`."""
    if isinstance(source, ImageSequence) or is_frame_stream(source):
        format = SEQUENCE_FORMAT if isinstance(source, ImageSequence) else VIDEO_FORMAT
        return Header(format, 0, max_pixels, "is a video, which is never replaced")
    with open_reader(source, max_pixels) as reader:
        return Header(reader.format, reader.frame_count, reader.pixel_count, reader.skip_reason)


def read_image(
    source: FileSource, max_pixels: int, draft: bool = False, with_metadata: bool = False
) -> DecodedImage:
    """Decode every frame of `source`.

    With `draft`, a large JPEG is decoded at a scale of down to 1/8. With `with_metadata`, the
    result has the file's metadata blocks, and the orientation tag is kept instead of applied.
    """
    with open_reader(source, max_pixels) as reader:
        if draft:
            reader.enable_draft_mode()
        reader.applies_orientation = not with_metadata
        blocks = tuple(reader.read_metadata()) if with_metadata else None
        return reader.decode(max_pixels)._replace(metadata=blocks)


def is_frame_stream(source: Source) -> bool:
    """Return whether `source` is a video or an image sequence."""
    if isinstance(source, ImageSequence):
        return True
    with translate_decoder_errors(), open_file(source) as file:
        return signatures.is_video(file.read(signatures.PREFIX_BYTES))


def is_image(path: str) -> bool:
    """Return whether the file at `path` has a valid header in a supported image format."""
    with suppress(QuantizeError):
        return not read_header(path, sys.maxsize).is_frame_stream
    return False


def read_frame_stream(
    source: Source, timing: TimingSettings, max_pixels: int, jobs: int
) -> FrameStream:
    """Open a video or an image sequence. `max_pixels` applies to each frame."""
    if isinstance(source, ImageSequence):
        items = (SequenceItem(path, partial(read_image, path, max_pixels)) for path in source.paths)
        return read_image_sequence(items, timing, len(source.paths), jobs)
    if not find_spec("av"):
        raise UnsupportedError("video needs the video extra: pip install 'PATH-TO-QUANTIZE[video]'")
    return read_video(source, timing.trim.start if timing.trim else 0, max_pixels, jobs)


def buffer_stream(stream: IO[bytes]) -> FileSource:
    """Copy an unseekable `stream` to a temporary file if it is a video, and to memory if not."""
    prefix = stream.read(signatures.PREFIX_BYTES)
    return PipedVideo(prefix, stream) if signatures.is_video(prefix) else prefix + stream.read()


def has_location(contents: bytes, max_pixels: int) -> bool:
    """Return whether the file `contents` has GPS coordinates, including in compressed metadata."""
    gps_roles = MetadataRole.LOCATION, MetadataRole.REDACTED
    with open_reader(contents, max_pixels) as reader:
        return has_gps(contents) or any(block.role in gps_roles for block in reader.read_metadata())


@contextmanager
def open_reader(source: FileSource, max_pixels: int) -> Iterator[Reader]:
    """Yield the reader for the format of `source`, and convert exceptions to QuantizeError."""
    with translate_decoder_errors(), open_file(source) as file:
        prefix = file.read(signatures.PREFIX_BYTES)
        file.seek(0)
        create_reader = signatures.find_reader_factory(prefix)
        if create_reader is None:
            raise NotAnImageError(signatures.NOT_AN_IMAGE if prefix else "is empty")
        # Pillow checks this limit as it decodes TIFF, WebP and ICO. PNG is read without Pillow.
        if process.is_command_process and not prefix.startswith(PNG_SIGNATURE):
            Image.MAX_IMAGE_PIXELS = max_pixels
        reader = create_reader(file)
        check_pixel_count(reader.pixel_count, max_pixels)
        yield reader
