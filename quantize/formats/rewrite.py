"""Rewrites an image file without changing a stored sample, its color type or its palette.

Each function takes a file that its reader has decoded.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, count, starmap

import deflate
import numpy as np
from numpy.typing import NDArray

from quantize.core.errors import UnsupportedError
from quantize.core.model import MetadataRole
from quantize.formats import chunks, ifd, metadata
from quantize.formats.read import png_metadata
from quantize.formats.read.png_pixels import CHANNEL_COUNTS, split_passes
from quantize.formats.write.png import SEARCH_HEADER, compress_scanlines
from quantize.formats.write.png_search import MAX_UNFILTERED_RATIO, QUICK_LEVEL
from quantize.formats.write.webp import METADATA_FLAGS
from quantize.kernels.png_filters import (
    BYTE_PAIR_COUNT,
    MIN_ABSOLUTE_SUM,
    MIN_DISTINCT_PAIRS,
    filter_rows,
)
from quantize.kernels.scanlines import AVERAGE, NONE, PAETH, SUB, UP, unfilter_rows
lazy from quantize.formats.read import tiff
lazy from quantize.formats.read.gif import GifReader

FILTER_RULES = (SUB, UP, AVERAGE, PAETH, MIN_ABSOLUTE_SUM, MIN_DISTINCT_PAIRS)
WEBP_METADATA_FLAGS = METADATA_FLAGS | {b"ICCP": 0x20}
TIFF_DATA_TAGS = ((273, 279), (324, 325))  # offsets and byte counts, of strips and of tiles
BMP_HEADER_SIZE_SPAN = slice(14, 18)
BMP_RESOLUTION_SPAN = slice(38, 46)
BMP_INFO_HEADER_BYTES = 40  # a shorter header has no resolution
JPEG_MARKER = re.compile(rb"\xff([^\0\xd0-\xd7\xff])")  # not a stuffed byte or a restart marker
JPEG_START_OF_SCAN = b"\xda"
JPEG_END_OF_IMAGE = b"\xd9"
JFIF_HEADER_BYTES = 12  # the identifier, version and density
ADOBE_HEADER_BYTES = 12  # up to the color transform
AVIF_METADATA_ITEM = re.compile(rb"Exif|mime|uri |thmb|udes|altt|uuid")

type Chunk = tuple[bytes, bytes]  # type and data


def strip_metadata(data: bytes, format: str, keeps_color_tags: bool) -> bytes:
    """Return the file `data` without metadata, except for its orientation tag.

    Raise UnsupportedError if the metadata cannot be removed.
    """
    match format:
        case "png":
            color_kinds = png_metadata.COLOR_CHUNKS if keeps_color_tags else ()
            kept_kinds = (*png_metadata.IMAGE_CHUNKS, *color_kinds)
            return _join_png_chunks(_filter_chunks(_split_png_chunks(data), kept_kinds, b"eXIf"))
        case "webp":
            return _strip_webp(data, keeps_color_tags)
        case "tiff":
            return _strip_tiff(data, keeps_color_tags)
        case "jpeg":
            return _strip_jpeg(data, keeps_color_tags)
        case "avif":
            return _check_avif_is_bare(data)
        case "gif":
            return _strip_gif(data)
        case _:
            return _strip_bmp(data)


def recompress_png(data: bytes) -> bytes:
    """Return the PNG or APNG `data` with the smallest zlib streams found and no GPS coordinates.

    The function is idempotent.
    """
    return _join_png_chunks(_recompress_chunks(_split_png_chunks(data)))


def _split_png_chunks(data: bytes) -> list[Chunk]:
    file = io.BytesIO(data)
    return [(span.kind, span.read(file)) for span in chunks.iter_png_chunks(file)]


def _join_png_chunks(png_chunks: Iterable[Chunk]) -> bytes:
    return chunks.PNG_SIGNATURE + b"".join(starmap(chunks.encode_png_chunk, png_chunks))


def _filter_chunks(
    file_chunks: Iterable[Chunk], kept_kinds: tuple[bytes, ...], exif_kind: bytes
) -> Iterator[Chunk]:
    """Yield the chunks of `kept_kinds`, and the `exif_kind` chunk reduced to its orientation."""
    for kind, data in file_chunks:
        if kind in kept_kinds:
            yield kind, data
        elif kind == exif_kind and (orientation := metadata.extract_orientation(data)):
            yield kind, orientation


def _recompress_chunks(png_chunks: list[Chunk]) -> Iterator[Chunk]:
    """Yield `png_chunks` with one recompressed data chunk for each frame."""
    streams: list[list[bytes]] = [[]]  # the parts before the first fcTL, and after each
    for kind, data in png_chunks:
        if kind == b"fcTL":
            streams.append([])
        elif kind in chunks.PNG_DATA_CHUNKS:
            streams[-1].append(data[4:] if kind == b"fdAT" else data)
    header = dict(png_chunks)[b"IHDR"]
    size, sequence_numbers, parts = header[:8], count(), streams.pop(0)
    for kind, data in png_chunks:
        if kind == b"fcTL":
            size, parts = data[4:12], streams.pop(0)
            yield kind, next(sequence_numbers).to_bytes(4) + data[4:]
        elif kind in chunks.PNG_DATA_CHUNKS:
            if parts:
                prefix = next(sequence_numbers).to_bytes(4) if kind == b"fdAT" else b""
                yield kind, prefix + _recompress_stream(b"".join(parts), size + header[8:])
            parts = []
        elif kind != b"iDOT":  # it has offsets into the original stream
            block = png_metadata.create_block(kind, data, is_after_pixels=False)
            if block.data or block.role is not MetadataRole.REDACTED:
                yield kind, block.data


def _recompress_stream(stream: bytes, header: bytes) -> bytes:
    """Return the shortest of `stream` and its recompressions; `header` is in IHDR's layout."""
    width, height, depth, color_type, is_interlaced = struct.unpack(">2I2B2xB", header)
    pixel_bits = depth * CHANNEL_COUNTS[color_type]
    passes = split_passes(np.broadcast_to(np.uint32(0), (height, width)), is_interlaced)
    byte_count = sum(len(view) * (1 + -(-view.shape[1] * pixel_bits // 8)) for view in passes)
    filtered = np.frombuffer(zlib.decompressobj().decompress(stream, byte_count), np.uint8)
    if stream.startswith(SEARCH_HEADER) and compress_scanlines(filtered, width * height) == stream:
        return stream  # its filters were searched already
    candidates = [filtered]
    if not is_interlaced:
        candidates = _select_filters(filtered, height, max(1, pixel_bits // 8))
    streams = (compress_scanlines(lines, width * height) for lines in candidates)
    return min(stream, *streams, key=len)


def _select_filters(
    filtered: NDArray[np.uint8], height: int, pixel_bytes: int
) -> list[NDArray[np.uint8]]:
    """Return the flattened scanlines that compress best, and the unfiltered ones if near."""
    rows = np.zeros((1 + height, filtered.size // height - 1), np.uint8)
    unfilter_rows(filtered, pixel_bytes, rows)

    def apply_rule(rule: int) -> NDArray[np.uint8]:
        padded = np.pad(rows, [(0, 1), (1, 0)])
        if rule != NONE:
            filter_rows(padded, pixel_bytes, rule, np.zeros(BYTE_PAIR_COUNT, np.int32))
        return padded[1:-1].ravel()

    def measure_lines(lines: NDArray[np.uint8]) -> tuple[int, NDArray[np.uint8]]:
        return len(deflate.deflate_compress(lines, QUICK_LEVEL)), lines

    unfiltered_size, unfiltered = measure_lines(apply_rule(NONE))
    trials = map(measure_lines, chain([filtered], map(apply_rule, FILTER_RULES)))
    size, best = min(trials, key=lambda trial: trial[0])
    if unfiltered_size <= size:
        return [unfiltered]
    return [best, unfiltered] if unfiltered_size <= MAX_UNFILTERED_RATIO * size else [best]


def _strip_webp(data: bytes, keeps_color_tags: bool) -> bytes:
    file = io.BytesIO(data)
    spans = chunks.iter_riff_chunks(file, 12, 8 + int.from_bytes(data[4:8], "little"))
    kept_kinds = (*chunks.WEBP_IMAGE_CHUNKS, *([b"ICCP"] if keeps_color_tags else []))
    kept = [*_filter_chunks(((span.kind, span.read(file)) for span in spans), kept_kinds, b"EXIF")]
    if kept[0][0] == b"VP8X":
        header = bytearray(kept[0][1])
        for kind in WEBP_METADATA_FLAGS.keys() - dict(kept).keys():
            header[0] &= ~WEBP_METADATA_FLAGS[kind]
        kept[0] = b"VP8X", bytes(header)
    payload = b"".join(starmap(chunks.encode_riff_chunk, kept))
    return chunks.encode_riff_chunk(b"RIFF", b"WEBP" + payload)


def _strip_tiff(data: bytes, keeps_color_tags: bool) -> bytes:
    """Keep the remaining tags and the pixels at their offsets, and zero every other byte."""
    kept_tags = {*tiff.LAYOUT_TAGS, *(tiff.COLOR_TAGS if keeps_color_tags else ())}
    pages = [*ifd.Directory(io.BytesIO(data)).iter_chain()]
    spans = [slice(0, 16 if b"+" in data[2:4] else 8)]  # the header of BigTIFF or TIFF
    for page in pages:
        spans += [page.get_span(tag) for tag in page if tag in kept_tags]
        for offset_tag, length_tag in TIFF_DATA_TAGS:
            if offset_tag in page and length_tag not in page:
                raise UnsupportedError(f"has no TIFF tag {length_tag} for its pixel byte counts")
            segments = zip(*map(page.read_integers, (offset_tag, length_tag)), strict=True)
            spans += [slice(offset, offset + length) for offset, length in segments]
    stripped = bytearray(len(data))
    for span in spans:
        stripped[span] = data[span]
    for page in pages:
        stripped[page.table_span] = page.encode_table_without({*page} - kept_tags)
    return bytes(stripped)


def _strip_jpeg(data: bytes, keeps_color_tags: bool) -> bytes:
    """Keep the segments that decoding needs. Drop thumbnails, and all data after the image."""
    kept, offset = [data[:2]], 2
    while marker := JPEG_MARKER.search(data, offset):
        kept.append(data[offset : marker.start()] * (kept[-1][1:2] == JPEG_START_OF_SCAN))
        if (code := marker[1]) == JPEG_END_OF_IMAGE:
            return b"".join([*kept, b"\xff", code])
        offset = marker.end() + max(int.from_bytes(data[marker.end() : marker.end() + 2]), 2)
        payload = data[marker.end() + 2 : offset]
        if code == b"\xe0" and payload.startswith(b"JFIF\0"):
            payload = payload[:JFIF_HEADER_BYTES] + bytes(2)  # a thumbnail of 0 x 0 pixels
        elif code == b"\xe1" and payload.startswith(metadata.EXIF_PREFIX):
            payload = metadata.extract_orientation(payload)
        elif code == b"\xee" and payload.startswith(b"Adobe"):
            payload = payload[:ADOBE_HEADER_BYTES]
        elif code >= b"\xe0":  # the other application segments, and comments
            payload *= keeps_color_tags and payload.startswith(b"ICC_PROFILE\0")
        kept.append(payload and b"\xff" + code + (len(payload) + 2).to_bytes(2) + payload)
    raise UnsupportedError("has no JPEG end marker")


def _check_avif_is_bare(data: bytes) -> bytes:
    """Return `data` if it has no box or item for metadata. Removing one would move the others."""
    offset = 0
    while offset < len(data):
        size, kind = struct.unpack_from(">I4s", data.ljust(offset + 8), offset)
        has_items = kind == b"meta" and AVIF_METADATA_ITEM.search(data, offset, offset + size)
        if size < 8 or kind not in (b"ftyp", b"meta", b"mdat") or has_items:
            raise UnsupportedError("has AVIF metadata")
        offset += size
    return data


def _strip_gif(data: bytes) -> bytes:
    stripped = bytearray(data)
    for span in reversed(GifReader(io.BytesIO(data)).metadata_spans):
        del stripped[span]
    return bytes(stripped)


def _strip_bmp(data: bytes) -> bytes:
    stripped = bytearray(data)
    if int.from_bytes(data[BMP_HEADER_SIZE_SPAN], "little") >= BMP_INFO_HEADER_BYTES:
        stripped[BMP_RESOLUTION_SPAN] = bytes(len(data[BMP_RESOLUTION_SPAN]))
    return bytes(stripped)
