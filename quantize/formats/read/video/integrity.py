"""Detects truncation and corruption that FFmpeg skips or conceals without reporting an error.

Its log is no substitute: it is process-wide state, and several demuxers resynchronize silently.
"""

import math
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from quantize.core.errors import QuantizeError
from quantize.formats.chunks import ChunkSpan

BLOCK_BYTES = 1 << 20
TS_PACKET_SIZES = (188, 192, 204)  # bytes: plain, with a timecode, with error correction
SEGMENT_ID = b"\x18\x53\x80\x67"
CLUSTER_ID = b"\x1f\x43\xb6\x75"
BLOCK_GROUP_ID = b"\xa0"
BLOCK_IDS = (b"\xa1", b"\xa3")
CRC_32_ID = b"\xbf"
FLV_TAG_TYPES = (8, 9, 15, 18)  # audio, video, and two kinds of script data
OGG_END_OF_STREAM = 4
ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
REVERSED_BITS = bytes(int(f"{value:08b}"[::-1], 2) for value in range(256))
# These decode zeroed data without an error, and their entropy coders emit no such run of zeros.
ENTROPY_CODED_CODECS = ("h264", "hevc", "vp8", "vp9", "av1")
ZERO_RUN = re.compile(bytes(1024) + rb"\0*")


class ContainerValidator:
    """Validates the container's framing incrementally, so data after `--trim` is not read."""

    def __init__(self, file: IO[bytes], format_name: str) -> None:
        position = file.tell()
        scan = SCANNERS.get(format_name)
        self._offsets = scan(file, file.seek(0, os.SEEK_END)) if scan else iter(())
        self._file, self._validated_offset = file, 0.0
        file.seek(position)

    def validate_until(self, offset: float) -> None:
        """Raise QuantizeError for corruption before `offset`. The file position is restored."""
        position = self._file.tell()
        while self._validated_offset < offset:
            self._validated_offset = next(self._offsets, math.inf)
        self._file.seek(position)


def has_zeroed_range(payload: bytes) -> bool:
    """Return whether a packet has a long run of zeros that is not padding or a start code."""
    return any(
        run.group() == payload or payload[run.end() : run.end() + 1] not in (b"", b"\1")
        for run in ZERO_RUN.finditer(payload)
    )


def _check_valid(is_valid: object, structure_name: str, offset: int) -> None:
    """Raise QuantizeError, naming the structure and its byte `offset`, unless `is_valid`."""
    if not is_valid:
        raise QuantizeError(f"is a damaged video: invalid {structure_name} at byte {offset:,}")


def _read_at(file: IO[bytes], offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return file.read(byte_count)


def _read_blocks(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    return ChunkSpan(b"", start, end - start).iter_blocks(file, BLOCK_BYTES)


def _read_vint(file: IO[bytes]) -> bytes:
    """Return the bytes of an EBML variable-length integer; empty at a zero byte or at EOF."""
    first_byte = file.read(1)
    return first_byte + file.read(8 - first_byte[0].bit_length()) if any(first_byte) else b""


def _read_element_header(file: IO[bytes], offset: int) -> tuple[bytes, int | None, bool]:
    """Return a Matroska element's ID, its size (None if invalid), and whether that is known.

    In a live recording, the segment and the clusters have the reserved size "unknown".
    """
    file.seek(offset)
    element_id, size_field = _read_vint(file), _read_vint(file)
    unknown_size = (1 << 7 * len(size_field)) - 1
    size = int.from_bytes(size_field) & unknown_size
    is_unknown = size == unknown_size and element_id in (SEGMENT_ID, CLUSTER_ID)
    return element_id, size if size_field else None, not is_unknown


def is_truncated(file: IO[bytes]) -> bool:
    """Return whether the container declares more data than `file` has.

    FFmpeg reports no error for most such files. In a format without sizes, truncation between
    two frames is undetectable.
    """
    end = file.seek(0, os.SEEK_END)
    header = _read_at(file, 0, 12)
    if header.startswith(b"\x1aE\xdf\xa3"):
        return _is_matroska_truncated(file, end)
    if header.startswith(b"RIFF"):
        size = int.from_bytes(header[4:8], "little")
        return size != 0xFFFFFFFF and size + 8 > end  # the size is unknown when written to a pipe
    if header[4:8].isalpha() and header[4:8].islower():
        return _is_mp4_truncated(file, end)
    return header.startswith(b"G") and all(end % size for size in TS_PACKET_SIZES)


def _is_mp4_truncated(file: IO[bytes], end: int) -> bool:
    """Check only the known box types, since some phones append data that is not a box."""
    offset = 0
    while offset + 8 <= end:
        header = _read_at(file, offset, 16)
        size = int.from_bytes(header[:4])
        if size == 1:
            size = int.from_bytes(header[8:])
        if size < 8:  # the box extends to the end of the file
            return False
        offset += size
        if offset > end:
            return header[4:8] in (b"mdat", b"moov", b"moof")
    return False


def _is_matroska_truncated(file: IO[bytes], end: int) -> bool:
    offset = 0
    while offset < end:
        element_id, size, is_size_known = _read_element_header(file, offset)
        if size is None:
            return any(element_id)  # zeros are padding
        offset = file.tell() + (size if is_size_known else 0)
        if is_size_known and element_id == SEGMENT_ID:
            break
    return offset > end


def _scan_matroska(file: IO[bytes], end: int) -> Iterator[int]:
    offset, cluster_start, cluster_end, has_segment_size = 0, 0, 0, False
    while offset < end:
        element_id, size, is_size_known = _read_element_header(file, offset)
        start = file.tell()
        if not (element_id or has_segment_size or any(map(any, _read_blocks(file, offset, end)))):
            return  # padding after a live recording
        _check_valid(0 < len(element_id) <= 4 and size is not None, "Matroska element", offset)
        element_end = start + (size or 0)
        if element_id == SEGMENT_ID and is_size_known:
            end, has_segment_size = element_end, True
        elif element_id == CLUSTER_ID and is_size_known:
            cluster_start, cluster_end = start, element_end
        elif is_size_known:
            parent_end = cluster_end if offset < cluster_end else end
            _check_valid(element_end <= parent_end, "Matroska element", offset)
        if element_id in BLOCK_IDS:
            _check_valid(_read_vint(file), "Matroska track number", start)
        if element_id == CRC_32_ID and offset == cluster_start:
            expected, checksum = int.from_bytes(file.read(4), "little"), 0
            for block in _read_blocks(file, element_end, cluster_end):
                checksum = zlib.crc32(block, checksum)
            _check_valid(checksum == expected, "Matroska cluster checksum", offset)
        offset = start if element_id in (SEGMENT_ID, CLUSTER_ID, BLOCK_GROUP_ID) else element_end
        yield offset


def _scan_ogg(file: IO[bytes], end: int) -> Iterator[int]:
    offset = 0
    next_page_numbers: dict[int, int] = {}  # by serial number, for streams that have not ended
    while offset < end:
        header = _read_at(file, offset, 27)
        if not header.startswith(b"OggS") and not next_page_numbers:
            return  # a tag after the last stream
        _check_valid(len(header) == 27 and header.startswith(b"OggS"), "Ogg page", offset)
        flags, serial, page_number, checksum, segment_count = struct.unpack("<5xB8xIIIB", header)
        segment_sizes = file.read(segment_count)
        page = header[:22] + bytes(4) + header[26:] + segment_sizes + file.read(sum(segment_sizes))
        _check_valid(_compute_ogg_checksum(page) == checksum, "Ogg page checksum", offset)
        _check_valid(
            next_page_numbers.pop(serial, page_number) == page_number, "Ogg sequence", offset
        )
        if not flags & OGG_END_OF_STREAM:
            next_page_numbers[serial] = page_number + 1
        offset += len(page)
        yield offset


def _compute_ogg_checksum(page: bytes) -> int:
    """Return the CRC of `page`: zlib's polynomial, in the opposite bit order and not inverted."""
    reflected = zlib.crc32(page.translate(REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(reflected.to_bytes(4, "little").translate(REVERSED_BITS))


def _scan_avi(file: IO[bytes], end: int) -> Iterator[int]:
    """Validate only the `movi` lists, which have the frames; muxers pad the rest arbitrarily."""
    offset, movi_end = 0, 0
    while offset + 8 <= end:
        header = _read_at(file, offset, 12)
        size = int.from_bytes(header[4:8], "little")
        is_list = header[:4] in (b"RIFF", b"LIST")
        if offset + 8 <= movi_end:
            is_valid = re.match(rb"[\w ]{4}", header) and offset + 8 + size <= end
            _check_valid(is_valid, "AVI chunk", offset)
        if is_list and header[8:] == b"movi":
            movi_end = offset + 8 + size
        elif not any(header):
            break
        is_entered = is_list and header[8:] in (b"AVI ", b"AVIX", b"movi", b"rec ")
        offset += 12 if is_entered else 8 + size + size % 2
        yield offset if movi_end else 0
    _check_valid(movi_end, "AVI header", 0)


def _scan_flv(file: IO[bytes], end: int) -> Iterator[int]:
    offset = int.from_bytes(_read_at(file, 5, 4)) + 4
    while offset < end:
        header = _read_at(file, offset, 4)
        tag_end = offset + 11 + int.from_bytes(header[1:])
        _check_valid(header[0] & 0x1F in FLV_TAG_TYPES and tag_end <= end, "FLV tag", offset)
        offset = tag_end + 4
        yield offset


def _scan_transport_stream(file: IO[bytes], end: int) -> Iterator[int]:
    header = _read_at(file, 0, 16 * max(TS_PACKET_SIZES))
    layouts = [(4 if size == 192 else 0, size) for size in TS_PACKET_SIZES]
    sync_offset, packet_size = max(layouts, key=lambda pair: header[pair[0] :: pair[1]].count(b"G"))
    for offset in range(sync_offset, end, 64 * packet_size):
        sync_bytes = _read_at(file, offset, 64 * packet_size)[::packet_size]
        valid_count = len(sync_bytes) - len(sync_bytes.lstrip(b"G"))
        valid_end = offset + valid_count * packet_size
        yield valid_end
        _check_valid(valid_count == len(sync_bytes), "MPEG-TS packet", valid_end)


def _scan_asf(file: IO[bytes], end: int) -> Iterator[int]:
    """Validate the fixed-size data packets, whose error correction flags must all be equal."""
    header_size = int.from_bytes(_read_at(file, 16, 8), "little")
    header = _read_at(file, 0, min(header_size, end))
    properties = header.partition(ASF_FILE_PROPERTIES)[2][:84]
    _check_valid(len(properties) == 84, "ASF header", 0)
    packet_count, flags, packet_size = struct.unpack("<40xQ24xII4x", properties)
    first_byte = _read_at(file, header_size + 50, 1)
    prefix = first_byte if first_byte >= b"\x80" else b""
    is_broadcast = flags & 1  # `packet_count` is then undefined
    for packet_index in range(0 if is_broadcast or not packet_size else packet_count):
        offset = header_size + 50 + packet_index * packet_size
        header = _read_at(file, offset, 2)
        is_valid = offset + packet_size <= end and any(header) and header.startswith(prefix)
        _check_valid(is_valid, "ASF packet", offset)
        yield offset + packet_size


# By FFmpeg's format name. Each takes a file and its size, and yields the offsets validated so far.
# MP4 has no framing between samples: its index locates each of them.
SCANNERS: dict[str, Callable[[IO[bytes], int], Iterator[int]]] = {
    "matroska": _scan_matroska,
    "ogg": _scan_ogg,
    "avi": _scan_avi,
    "flv": _scan_flv,
    "mpegts": _scan_transport_stream,
    "asf": _scan_asf,
}
