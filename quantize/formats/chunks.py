"""Parses and encodes the chunks of PNG and RIFF (WebP) files."""

import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_DATA_CHUNKS = (b"IDAT", b"fdAT")
WEBP_IMAGE_CHUNKS = (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF")
METERS_PER_INCH = 0.0254  # pHYs is in pixels per meter

# PNG color types.
GRAY = 0
TRUECOLOR = 2
INDEXED = 3
GRAY_ALPHA = 4
TRUECOLOR_ALPHA = 6


class ChunkSpan(NamedTuple):
    """A chunk's type, and the offset and length of its data in bytes."""

    kind: bytes
    start: int
    length: int

    def read(self, file: IO[bytes]) -> bytes:
        """Return the chunk's data from `file`."""
        file.seek(self.start)
        return file.read(self.length)

    def iter_blocks(self, file: IO[bytes], block_bytes: int) -> Iterator[bytes]:
        """Yield the chunk's data in blocks of at most `block_bytes`."""
        for offset in range(0, self.length, block_bytes):
            file.seek(self.start + offset)
            yield file.read(min(block_bytes, self.length - offset))


def encode_png_chunk(kind: bytes, data: bytes | bytearray = b"") -> bytes:
    """Return a PNG chunk: length, type `kind`, `data` and CRC."""
    return b"".join([len(data).to_bytes(4), kind, data, compute_png_crc(kind, data)])


def compute_png_crc(kind: bytes, data: bytes | bytearray) -> bytes:
    """Return the big-endian CRC-32 of a chunk's type and data."""
    return zlib.crc32(data, zlib.crc32(kind)).to_bytes(4)


def iter_png_chunks(file: IO[bytes]) -> Iterator[ChunkSpan]:
    """Yield the span of each chunk, up to and including IEND or until a header is invalid."""
    offset = len(PNG_SIGNATURE)
    while file.seek(offset) and len(header := file.read(8)) == 8 and header[4:].isalpha():
        span = ChunkSpan(header[4:], offset + 8, int.from_bytes(header[:4]))
        yield span
        if span.kind == b"IEND":
            return
        offset = span.start + span.length + 4


def encode_riff_chunk(kind: bytes, data: bytes) -> bytes:
    """Return a RIFF chunk: type `kind`, length, and `data` padded to an even length."""
    return b"".join([kind, len(data).to_bytes(4, "little"), data, bytes(len(data) % 2)])


def iter_riff_chunks(file: IO[bytes], offset: int, end: int) -> Iterator[ChunkSpan]:
    """Yield the span of each RIFF chunk that starts between `offset` and `end`."""
    while offset < end and file.seek(offset) and len(header := file.read(8)) == 8:
        span = ChunkSpan(header[:4], offset + 8, int.from_bytes(header[4:], "little"))
        yield span
        offset = span.start + span.length + span.length % 2
