"""Inspects EXIF and XMP blocks. Edits are made in place, since reserializing corrupts them."""

import binascii
import io
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from quantize.core.model import MetadataBlock, MetadataRole
from quantize.formats import ifd
from quantize.formats.tiff_tags import ORIENTATION, TOP_LEFT

EXIF_PREFIX = b"Exif\0\0"
COORDINATE_TAGS = (2, 4, 20, 22)  # latitude and longitude, of the camera and of the destination
MAX_NESTED_BLOCKS = 4096  # EXIF blocks and thumbnails searched for within one block

_TIFF_SIGNATURE = re.compile(b"|".join(map(re.escape, ifd.SIGNATURES)))
_XMP_COORDINATE = re.compile(
    rb"(?i):(?:gps(?:dest)?)?(?:latitude|longt?itude|(?<=gps)(?:coordinates|position))"
    rb"""\s*(?:=\s*["']|>)\s*[-+\d]"""
)
_XMP_EMBEDDED_IMAGE = re.compile(rb"""(?:GImage:Data|GImg:image)\s*(?:=\s*["']|>)([^"'<]*)""")
_XMP_LOCATION_NAME = rb"[\w.-]{1,64}:(?:gps\w*|latitude|longt?itude)"
_XMP_LOCATION_PROPERTY = re.compile(
    rb"""(?i)(?<=\s)%s\s*=\s*(?:"[^"<]*"|'[^'<]*')|<(%s)(?:\s[^<>]*)?(?<!/)>[^<]*</\1\s*>"""
    % (_XMP_LOCATION_NAME, _XMP_LOCATION_NAME)
)


def parse_orientation(exif: bytes) -> int:
    """Return the orientation in `exif`, from 1 to 8; `TOP_LEFT` if it is missing or corrupt."""
    with suppress(struct.error):
        orientation = _parse_exif(exif).read_integer(ORIENTATION)
        if 1 <= orientation <= 8:
            return orientation
    return TOP_LEFT


def extract_orientation(exif: bytes) -> bytes:
    """Return an EXIF block with only the orientation tag of `exif`; empty if that is `TOP_LEFT`."""
    if (orientation := parse_orientation(exif)) == TOP_LEFT:
        return b""
    prefix = EXIF_PREFIX if exif.startswith(EXIF_PREFIX) else b""
    return prefix + ifd.serialize_fields(
        {ORIENTATION: ifd.Field.from_integers(ifd.SHORT, [orientation])}
    )


def redact_block(block: MetadataBlock) -> MetadataBlock:
    """Return `block` without GPS coordinates, or with role LOCATION if they cannot be erased."""
    if not has_gps(block.data):
        return block
    data = _erase_gps(block.data)
    return block._replace(
        data=data, role=MetadataRole.LOCATION if has_gps(data) else MetadataRole.REDACTED
    )


def _erase_gps(data: bytes) -> bytes:
    """Zero each EXIF GPS directory in `data` and overwrite each XMP GPS property with spaces.

    No byte outside the parent directory's table moves, so maker notes and thumbnails stay valid.
    """
    edited = bytearray(_XMP_LOCATION_PROPERTY.sub(lambda match: b" " * len(match[0]), data))
    for start, directory in _find_directories(data):
        if ifd.GPS not in directory:
            continue
        structure = memoryview(edited)[start:]
        with suppress(struct.error):  # the caller checks the result with `has_gps`
            for gps in directory.iter_children(ifd.GPS):
                for span in (*map(gps.get_span, gps), gps.table_span):
                    structure[span] = bytes(len(structure[span]))
            table = structure[directory.table_span]
            table[:] = directory.encode_table_without({ifd.GPS})[: len(table)]
    return bytes(edited)


def is_adobe_rgb(exif: bytes) -> bool:
    """Return whether `exif` has the interoperability index R03, which cameras use for Adobe RGB."""
    with suppress(struct.error):
        return any(
            interoperability.read_field(1).data.startswith(b"R03")
            for exif_directory in _parse_exif(exif).iter_children(ifd.EXIF)
            for interoperability in exif_directory.iter_children(ifd.INTEROPERABILITY)
        )
    return False


def has_gps(data: bytes) -> bool:
    """Return whether EXIF or XMP anywhere in `data` has coordinates, at any nesting depth."""
    if _XMP_COORDINATE.search(data):
        return True
    for _, directory in _find_directories(data):
        with suppress(struct.error):  # a GPS pointer past the end has no coordinates
            if has_coordinates(directory):
                return True
    for encoded in _XMP_EMBEDDED_IMAGE.findall(data):
        with suppress(binascii.Error):
            if has_gps(binascii.a2b_base64(encoded.replace(b"&#xA;", b"") + b"==")):
                return True
    return False


def has_coordinates(directory: ifd.Directory) -> bool:
    """Return whether `directory` points to a GPS directory with a latitude or a longitude."""
    return any(tag in gps for gps in directory.iter_children(ifd.GPS) for tag in COORDINATE_TAGS)


def _find_directories(data: bytes) -> Iterator[tuple[int, ifd.Directory]]:
    """Yield the top-level directories of each TIFF structure in `data`, with its start offset."""
    for match in islice(_TIFF_SIGNATURE.finditer(data), MAX_NESTED_BLOCKS):
        with suppress(struct.error):  # the signature may occur by chance
            for directory in ifd.Directory(_OffsetBytesIO(data, match.start())).iter_chain():
                yield match.start(), directory


def _parse_exif(exif: bytes) -> ifd.Directory:
    return ifd.Directory(io.BytesIO(exif.removeprefix(EXIF_PREFIX)))


class _OffsetBytesIO(io.BytesIO):
    """A file over `data[start:]`, without a copy."""

    def __init__(self, data: bytes, start: int) -> None:
        super().__init__(data)
        self._start = start

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Seek, with absolute offsets relative to `start`."""
        return super().seek(offset + self._start * (whence == io.SEEK_SET), whence) - self._start
