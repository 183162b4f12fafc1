"""Reads PNG and APNG, without Pillow."""

import io
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import IO

import numpy as np

from quantize.color import profiles
from quantize.color.pixels import describe_merged_levels, parse_color_table
from quantize.color.spaces import SRGB
from quantize.core.errors import QuantizeError, UnsupportedError
from quantize.core.model import ColorProfile, Colors, Frame, MetadataBlock, MetadataRole
from quantize.formats import chunks, tiff_tags
from quantize.formats.chunks import ChunkSpan
from quantize.formats.read import png_metadata, reader
from quantize.formats.read.png_pixels import PngDecoder
lazy from quantize.formats.metadata import parse_orientation
lazy from quantize.formats.read.compositor import DisposalMethod, Subframe, composite_frames

MIN_PLACEHOLDER_FRAME_COUNT = 2**31  # encoders that write to a pipe do not know the frame count
DISPOSAL_METHODS: dict[int, DisposalMethod] = {1: "clear", 2: "restore"}
BLOCK_BYTES = 1 << 16


class PngReader(reader.Reader):
    """The reader of a PNG or APNG file."""

    format = "png"

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._chunks: list[tuple[bytes, bytes, bool]] = []  # type, data, and whether after IDAT
        self._idat_spans: list[ChunkSpan] = []
        self._apng_frames: list[tuple[bytes, list[ChunkSpan]]] = []  # fcTL data and pixel data
        self._parse_chunks()
        self._tags = {kind: data for kind, data, _ in reversed(self._chunks)}  # first of each type
        if not self._idat_spans or len(header := self._tags.get(b"IHDR", b"")) != 13:
            raise QuantizeError("is truncated or damaged")
        self._width, self._height, depth, color_type, interlace = struct.unpack(">2I2B2xB", header)
        plte, trns = self._tags.get(b"PLTE", b""), self._tags.get(b"tRNS", b"")
        self._decoder = PngDecoder(depth, color_type, bool(interlace), plte, trns)
        self.is_stored_as_gray = color_type in (chunks.GRAY, chunks.GRAY_ALPHA)
        if depth == 16 and self.is_stored_as_gray:
            self._set_skip_reason(reader.HIGH_BIT_DEPTH_REASON)
        if color_type == chunks.INDEXED:
            self.palette = parse_color_table(plte, trns)[: len(plte) // 3]
        self._parse_animation_control()
        self.pixel_count = self.frame_count * self._width * self._height
        exif = self._tags.get(b"eXIf")
        self._orientation = parse_orientation(exif) if exif else tiff_tags.TOP_LEFT
        self.is_transposed = reader.is_transposed(self._orientation)
        self.nine_patch_chunks = tuple(
            (kind, data) for kind, data, _ in self._chunks if kind in png_metadata.NINE_PATCH_CHUNKS
        )

    def _parse_chunks(self) -> None:
        """Record the spans of the pixel data, and read every other chunk."""
        file_size = self._file.seek(0, io.SEEK_END)
        for span in chunks.iter_png_chunks(self._file):
            kind, start, length = span
            if kind == b"CgBI":
                raise UnsupportedError("is an Xcode PNG (CgBI), which only iOS reads")
            if start + length > file_size:
                raise QuantizeError("is truncated")
            self._set_skip_reason(png_metadata.get_skip_reason(kind))
            if kind == b"IEND":
                self._check_trailing_data(self._file, start + length + 4)
                return
            if kind == b"IDAT":
                self._idat_spans.append(span)
            elif kind == b"fdAT":  # it starts with a sequence number
                span = ChunkSpan(kind, start + 4, length - 4)
            else:
                self._read_chunk(span)
            if kind in chunks.PNG_DATA_CHUNKS and self._apng_frames:
                self._apng_frames[-1][1].append(span)
        self._add_note(
            "it has no end marker, and may be truncated", is_lossy=bool(self._apng_frames)
        )
        self._set_skip_reason("has no end marker, and may be truncated")

    def _read_chunk(self, span: ChunkSpan) -> None:
        """Store a chunk. With a wrong CRC, it is ignored if the frames do not depend on it."""
        kind, data = span.kind, span.read(self._file)
        if self._file.read(4) != chunks.compute_png_crc(kind, data):
            is_critical = kind[:1].isupper()
            if is_critical or kind in png_metadata.ANIMATION_CHUNKS:
                raise QuantizeError(f"is damaged: its {kind.decode()} chunk has a bad checksum")
            self._add_note(f"its {kind.decode()} chunk is damaged, and was ignored", is_lossy=True)
            self._set_skip_reason(f"has a damaged {kind.decode()} chunk")
        elif kind == b"fcTL":
            self._apng_frames.append((data, []))
        else:
            self._chunks.append((kind, data, bool(self._idat_spans)))

    def _parse_animation_control(self) -> None:
        """Check the frames against acTL, and set `frame_count` and `play_count`."""
        if b"acTL" not in self._tags:
            if self._apng_frames:
                self._set_skip_reason("has frames but no animation header")
            self._apng_frames = []
            return
        declared_count, play_count = struct.unpack(">2I", self._tags[b"acTL"])
        frame_count = len(self._apng_frames)
        if frame_count < declared_count < MIN_PLACEHOLDER_FRAME_COUNT:
            raise QuantizeError(
                f"is truncated: has only {frame_count} of its {declared_count} frames"
            )
        if frame_count and self._apng_frames[0][1] != self._idat_spans:
            self._add_note("its default image, which only viewers without APNG show, was omitted")
            self._set_skip_reason("has a default image besides its frames")
        if frame_count > 1:
            self.frame_count, self.play_count = frame_count, play_count

    def get_text(self, keyword: str) -> bytes | None:
        """Return the text of the first tEXt chunk with `keyword`, or None."""
        prefix = keyword.encode() + b"\0"
        texts = (data for kind, data, _ in self._chunks if kind == b"tEXt")
        return next((data.removeprefix(prefix) for data in texts if data.startswith(prefix)), None)

    def read_metadata(self) -> Iterator[MetadataBlock]:
        """Yield the ancillary chunks that remain valid when the pixels change."""
        is_converted = reader.is_gray_profile(self._icc or b"")  # invalidates the color chunks
        for kind, data, is_after_pixels in self._chunks:
            if kind == b"bKGD":
                data = self._decoder.decode_background(data)
            block = png_metadata.create_block(kind, data, is_after_pixels)
            is_stale_color_tag = is_converted and block.role is MetadataRole.COLOR
            if not is_stale_color_tag and kind not in png_metadata.PIXEL_DEPENDENT_CHUNKS:
                yield block

    def _decode_frames(self) -> Iterator[tuple[Frame, ColorProfile]]:
        orientation = self._orientation if self.applies_orientation else tiff_tags.TOP_LEFT
        if self._apng_frames:
            subframes = (self._decode_subframe(*frame) for frame in self._apng_frames)
            frames = composite_frames(self._width, self._height, subframes)
        else:
            frames = iter([Frame(self._decode_pixels(self._width, self._height, self._idat_spans))])
        for frame in frames:
            oriented = np.ascontiguousarray(reader.apply_orientation(frame.pixels, orientation))
            pixels, profile = self.resolve_color_tags(oriented)
            yield Frame(pixels, frame.duration_ms, self._parse_dpi(orientation)), profile
        if note := describe_merged_levels(*self._decoder.count_levels()):
            self._add_note(note, is_lossy=True)

    def _decode_subframe(self, fctl: bytes, spans: list[ChunkSpan]) -> Subframe:
        width, height, left, top = struct.unpack(">4I", fctl[4:20])
        numerator, denominator, dispose_op, blend_op = struct.unpack(">2H2B", fctl[20:])
        if left + width > self._width or top + height > self._height:
            raise QuantizeError(f"is damaged: frame {width}x{height}+{left}+{top} is out of bounds")
        pixels = self._decode_pixels(width, height, spans)
        duration_ms = 1000 * numerator / (denominator or 100)
        disposal = DISPOSAL_METHODS.get(dispose_op, "keep")
        return Subframe(pixels, left, top, duration_ms, disposal, bool(blend_op))

    def _decode_pixels(self, width: int, height: int, spans: list[ChunkSpan]) -> Colors:
        blocks = (block for span in spans for block in span.iter_blocks(self._file, BLOCK_BYTES))
        return self._decoder.decode(width, height, blocks)

    def _parse_dpi(self, orientation: int) -> tuple[float, float] | None:
        phys = self._tags.get(b"pHYs", b"")
        if phys[8:9] != b"\1":  # without a unit, it is only an aspect ratio
            return None
        dpi = (per_meter * chunks.METERS_PER_INCH for per_meter in struct.unpack_from(">2I", phys))
        return reader.orient_dpi(dpi, orientation)

    @cached_property
    def _icc(self) -> bytes | None:
        """The ICC profile: None without an iCCP chunk, and empty if that is corrupt."""
        iccp = self._tags.get(b"iCCP")
        return None if iccp is None else png_metadata.parse_text_chunk(b"iCCP", iccp)[1]

    def resolve_color_tags(self, pixels: Colors) -> tuple[Colors, ColorProfile]:
        """Return the pixels and their profile, by cICP, then iCCP, sRGB, and gAMA with cHRM."""
        tags, icc = self._tags, self._icc
        cicp = tags.get(b"cICP", b"")
        is_full_range_rgb = cicp[2:] == b"\0\1"
        is_specified = is_full_range_rgb and profiles.UNSPECIFIED not in cicp[:2]
        if is_specified and (profiles.is_supported_cicp(cicp) or not icc):
            return pixels, profiles.parse_cicp(cicp, icc)
        if icc == b"":
            self._add_note(reader.UNUSABLE_PROFILE_NOTE)
        if icc:
            pixels, profile = self._resolve_icc(pixels, icc)
        elif b"sRGB" in tags:
            profile = SRGB
        else:
            profile = profiles.parse_gamma_chunks(tags.get(b"gAMA"), tags.get(b"cHRM"))
        if cicp[2:] == b"\0\0":  # narrow range, which browsers ignore and video tools apply
            profile = profile._replace(png_chunks=((b"cICP", cicp), *profile.png_chunks))
        return pixels, profile
