"""Converts the `image` argument of `quantize()` to a source that `load_image` takes."""

import io
import os
from collections.abc import Iterable, Sized
from contextlib import suppress
from functools import partial
from typing import IO, Any, Protocol

from numpy.typing import NDArray
lazy from PIL import Image

from quantize.api.arrays import convert_to_array, decode_array
from quantize.api.result import PathLike, Result
from quantize.core.errors import QuantizeError, UsageError, describe_error
from quantize.core.model import DecodedImage
from quantize.core.settings import Settings
from quantize.formats.read import buffer_stream, read_image
from quantize.formats.read.frame_stream import FrameStream, SequenceItem, read_image_sequence
from quantize.formats.read.sources import FileSource
lazy from quantize.formats.read.pillow import read_pillow_image

type ImageLike = PathLike | bytes | IO[bytes] | Image.Image | SupportsArray


class SupportsArray(Protocol):
    """An array, or an object that `np.asarray` converts, such as a tensor."""

    def __array__(self) -> NDArray[Any]: ...


def is_image_sequence(value: object) -> bool:
    """Return whether `value` is a collection of images, rather than one image or file."""
    if hasattr(value, "__array__"):
        return getattr(value, "ndim", None) == 4
    is_file = isinstance(value, str | bytes | bytearray | memoryview) or hasattr(value, "read")
    return isinstance(value, Iterable) and not is_file


def convert_to_source(
    image: Any, settings: Settings, file_names: list[str]
) -> FileSource | DecodedImage | FrameStream:
    """Return a file to read, an image in memory, or a stream of the frames in an iterable.

    Each path is appended to `file_names` before its file is read.
    """
    if hasattr(image, "__array__") and not isinstance(image, Result):
        image = convert_to_array(image, "the image")
    if is_image_sequence(image):
        return _convert_frames(image, settings, file_names)
    source = convert_image(image, settings)
    if isinstance(source, str):
        file_names.append(source)
    return source


def _convert_frames(
    frames: Iterable[object], settings: Settings, file_names: list[str]
) -> FrameStream:
    def decode_frame(frame: object) -> DecodedImage:
        source = convert_image(frame, settings)
        return (
            source if isinstance(source, DecodedImage) else read_image(source, settings.max_pixels)
        )

    def create_item(index: int, frame: object) -> SequenceItem:
        name = os.fspath(frame) if isinstance(frame, str | os.PathLike) else f"frame {index}"
        file_names.append(name)
        return SequenceItem(name, partial(decode_frame, frame))

    timing = settings.preprocess.timing
    if not timing.fps:
        raise UsageError(f"expected one image, not {type(frames).__name__}; frames need fps=")
    frame_count = len(frames) if isinstance(frames, Sized) else None
    # A generator may draw each frame in the buffer or the file of the last, so none is read early.
    are_files = isinstance(frames, list | tuple) and all(
        isinstance(frame, str | bytes | os.PathLike) for frame in frames
    )
    items = (create_item(index, frame) for index, frame in enumerate(frames))
    return read_image_sequence(items, timing, frame_count, settings.jobs if are_files else 1)


def convert_image(image: Any, settings: Settings) -> FileSource | DecodedImage:
    """Return the single `image` as a file to read, or decoded if it is not a file."""
    if isinstance(image, Result):  # its array has no profile or timing
        return image._decode()
    if hasattr(image, "__array__"):
        return decode_array(convert_to_array(image, "the image"), settings)
    if isinstance(image, str | os.PathLike):
        return os.fspath(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        return read_pillow_image(image, settings.max_pixels)
    if not hasattr(image, "read") or isinstance(image, io.TextIOBase):
        raise UsageError(
            "expected a path, bytes, a binary file, a Pillow image or an array, "
            f"not {type(image).__name__}"
        )
    try:
        # An upload has often been read or written already; Pillow rewinds too.
        with suppress(AttributeError, OSError):
            image.seek(0)
        return buffer_stream(image)
    except (OSError, ValueError) as error:
        raise QuantizeError(f"cannot read the file: {describe_error(error)}") from error
