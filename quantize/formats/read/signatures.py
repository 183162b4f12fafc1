"""Identifies a file's format by its first bytes. Each reader is imported on first use."""

import re
import struct
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import IO, NamedTuple

lazy from pillow_heif import HeifImageFile

from quantize.core.errors import NotAnImageError, QuantizeError, UnsupportedError
from quantize.formats.read.reader import CAMERA_RAW_ERROR, Reader
lazy from quantize.formats.read.gif import GifReader
lazy from quantize.formats.read.pillow import PillowReader, WebpReader
lazy from quantize.formats.read.png import PngReader
lazy from quantize.formats.read.tiff import TiffReader

NOT_AN_IMAGE = "is not an image in a supported format"
PREFIX_BYTES = 400  # includes the sync bytes of three MPEG-TS packets
SHORT_SIGNATURE_PLUGINS = ("Bmp", "Ppm", "Ico", "Tga")  # other files match these by chance

type ReaderFactory = Callable[[IO[bytes]], Reader]


class InputFormat(NamedTuple):
    """A row of `READERS`."""

    pattern: bytes  # a regular expression for the start of a file
    create_reader: ReaderFactory
    suffixes: str = ""  # separated by spaces


def find_reader_factory(prefix: bytes) -> ReaderFactory | None:
    """Return the factory of the first row of `READERS` that matches a file's `prefix`."""
    return next((row.create_reader for row in READERS if re.match(row.pattern, prefix, re.S)), None)


def is_video(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` is a video."""
    return find_reader_factory(prefix) is _reject_video


def _reject_camera_raw(_: IO[bytes]) -> Reader:
    raise UnsupportedError(CAMERA_RAW_ERROR)


def _reject_video(_: IO[bytes]) -> Reader:
    raise UnsupportedError("is a video, where an image is needed")


def _open_heic(file: IO[bytes]) -> Reader:
    if not find_spec("pillow_heif"):
        raise UnsupportedError("HEIC needs the heic extra: pip install 'PATH-TO-QUANTIZE[heic]'")
    return PillowReader(HeifImageFile(file), file)


def _open_with_pillow(plugin: str, file: IO[bytes]) -> Reader:
    """Open `file` with one plugin, since `Image.open` applies the host program's pixel limit."""
    image_class = getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")
    try:
        return PillowReader(image_class(file), file)
    except SyntaxError, OSError, ValueError, IndexError, struct.error:
        if plugin in SHORT_SIGNATURE_PLUGINS:
            raise NotAnImageError(NOT_AN_IMAGE) from None
        raise QuantizeError("is damaged, or a variant that cannot be decoded") from None


# The lambdas defer the lazy imports. EPS is omitted because decoding it would run Ghostscript.
READERS = (
    InputFormat(rb"\x89PNG\r\n\x1a\n", lambda file: PngReader(file), "png apng"),
    InputFormat(rb"\xff\xd8\xff", partial(_open_with_pillow, "Jpeg"), "jpg jpeg jpe jfif mpo"),
    InputFormat(rb"GIF8[79]a", lambda file: GifReader(file), "gif"),
    InputFormat(rb"RIFF....WEBP", lambda file: WebpReader(file), "webp"),
    InputFormat(rb"II[*+]\0|MM\0[*+]", lambda file: TiffReader(file), "tif tiff"),
    InputFormat(rb"IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|....ftypcrx ", _reject_camera_raw),
    InputFormat(rb"....ftyp.{0,20}avi[fs]", partial(_open_with_pillow, "Avif"), "avif"),
    InputFormat(rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)", _open_heic, "heic heif"),
    InputFormat(rb"qoif", partial(_open_with_pillow, "Qoi"), "qoi"),
    InputFormat(rb"BM", partial(_open_with_pillow, "Bmp"), "bmp"),
    InputFormat(rb"P[1-6f]\s", partial(_open_with_pillow, "Ppm"), "pbm pgm ppm pnm"),
    InputFormat(rb"\0\0\x01\0[^\0]", partial(_open_with_pillow, "Ico"), "ico"),
    InputFormat(rb"....(?:ftyp|moov|mdat)|\0\0..(?:wide|free|skip)|\x1aE\xdf\xa3", _reject_video),
    InputFormat(rb"RIFF....AVI |FLV\x01|OggS\0|0&\xb2u\x8ef\xcf\x11", _reject_video),
    InputFormat(rb"G[\0-\x1f@_].{186}G.{187}G|....G@.{190}G.{191}G", _reject_video),  # MPEG-TS
    InputFormat(rb"\0\0\x01\xba|\0\0\0\x01[\x06\x09'@FGg]", _reject_video),  # MPEG-PS, H.264, HEVC
    InputFormat(rb".[\0\x01][\x01-\x03\x09-\x0b]", partial(_open_with_pillow, "Tga"), "tga"),
)
