"""Reads GIF. Pillow decodes only the LZW streams, since its compositing loses transparency."""

import io
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
lazy from PIL.GifImagePlugin import GifImageFile

from quantize.color.pixels import parse_color_table
from quantize.color.spaces import SRGB
from quantize.core.errors import QuantizeError
from quantize.core.model import ColorProfile, Colors, Frame, MetadataBlock, MetadataRole
from quantize.core.rgba import TRANSPARENT
from quantize.formats import metadata
from quantize.formats.read.compositor import DisposalMethod, Subframe, composite_frames
from quantize.formats.read.reader import Reader

IMAGE_SEPARATOR = 0x2C
EXTENSION_INTRODUCER = 0x21
CONTROL_LABEL = 0xF9
COMMENT_LABEL = 0xFE
APPLICATION_LABEL = 0xFF
COLOR_TABLE_FLAG = 0x80
INTERLACE_FLAG = 0x40
XMP_TRAILER = bytes([*range(255, -1, -1), 0])
DISPOSAL_METHODS: dict[int, DisposalMethod] = {2: "clear", 3: "restore", 4: "restore"}
DEFAULT_CONTROL = bytes(4)
DEFAULT_COLOR_TABLE = bytes(level for level in range(256) for _ in range(3))


class _GifImage(NamedTuple):
    """An image descriptor, with the color table and graphic control extension that apply to it."""

    left: int
    top: int
    width: int
    height: int
    flags: int
    color_table: bytes
    control: bytes  # flags, delay and transparent index
    lzw_span: slice

    def build_palette(self) -> Colors:
        """Return the color table, padded to 256 entries, with the transparent index applied."""
        palette = parse_color_table(self.color_table)
        if self.control[0] & 1:
            palette[self.control[3]] = TRANSPARENT
        return palette


class GifReader(Reader):
    """The reader of a GIF file."""

    format = "gif"

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        self._data = file.read()
        self._images: list[_GifImage] = []
        self.metadata_spans: list[slice] = []  # of the comment and application extensions
        self.play_count = 1
        try:
            width, height, flags, aspect_ratio = struct.unpack_from("<2HBxB", self._data, 6)
            global_table, offset = self._read_color_table(13, flags, DEFAULT_COLOR_TABLE)
            self._check_trailing_data(file, self._parse_blocks(global_table, offset))
            first = self._images[0]
        except IndexError, struct.error:
            raise QuantizeError("is truncated") from None
        if aspect_ratio not in (0, 49):  # both mean square pixels
            self._set_skip_reason("has a pixel aspect ratio")
        # Browsers enlarge the logical screen to the first image; some encoders write 0 x 0.
        self._width = max(width, first.left + first.width)
        self._height = max(height, first.top + first.height)
        self.frame_count = len(self._images)
        self.pixel_count = sum(
            max(self._width * self._height, image.width * image.height) for image in self._images
        )
        self.play_count = self.play_count if self.frame_count > 1 else None
        self.palette = first.build_palette()[: len(first.color_table) // 3]

    def read_metadata(self) -> Iterator[MetadataBlock]:
        """Yield the comment and application extensions."""
        for span in self.metadata_spans:
            extension = self._data[span]
            identifier = extension[3:14]
            role = MetadataRole.COLOR if identifier == b"ICCRGBG1012" else MetadataRole.OTHER
            block = MetadataBlock(extension[1:2], extension, role)
            # XMP has no sub-blocks. In any other payload, an edit could overwrite a length byte.
            if identifier == b"XMP DataXMP" and extension.endswith(XMP_TRAILER):
                block = metadata.redact_block(block)
            elif metadata.has_gps(extension) or metadata.has_gps(_join_sub_blocks(extension[2:])):
                block = block._replace(role=MetadataRole.LOCATION)
            yield block

    def _parse_blocks(self, global_table: bytes, offset: int) -> int:
        """Parse the blocks from `offset` on, and return the offset after the trailer."""
        data, control = self._data, DEFAULT_CONTROL
        while offset < len(data) and data[offset] in (IMAGE_SEPARATOR, EXTENSION_INTRODUCER, 0):
            start = offset
            if data[start] == IMAGE_SEPARATOR:
                left, top, width, height, flags = struct.unpack_from("<4HB", data, start + 1)
                table, start = self._read_color_table(start + 10, flags, global_table)
                offset = self._skip_sub_blocks(start + 1)
                span = slice(start, offset)
                self._images.append(
                    _GifImage(left, top, width, height, flags, table, control, span)
                )
                control = DEFAULT_CONTROL
            elif data[start] == EXTENSION_INTRODUCER:
                offset = self._skip_sub_blocks(start + 2)
                if data[start + 1] == CONTROL_LABEL:
                    control = data[start + 3 : start + 7]
                else:
                    self._parse_extension(slice(start, offset))
            else:
                offset += 1  # an extra block terminator
        if not data.startswith(b";", offset):
            if control is not DEFAULT_CONTROL:  # its image is missing
                raise QuantizeError("is truncated")
            self._add_note("it has no end marker, so later frames may be missing", is_lossy=True)
            self._set_skip_reason("has no end marker, and may be truncated")
        return offset + 1

    def _parse_extension(self, span: slice) -> None:
        extension = self._data[span]
        label = extension[1]
        if label == APPLICATION_LABEL and extension[3:14] in (b"NETSCAPE2.0", b"ANIMEXTS1.0"):
            if extension[14:16] == b"\3\1":
                repeat_count = int.from_bytes(extension[16:18], "little")
                self.play_count = repeat_count + 1 if repeat_count else 0
        elif label in (COMMENT_LABEL, APPLICATION_LABEL):
            self.metadata_spans.append(span)
        else:
            self._set_skip_reason(f"has a GIF extension ({label:#04x}) that cannot be copied")

    def _read_color_table(self, offset: int, flags: int, default: bytes) -> tuple[bytes, int]:
        """Return the table at `offset`, or `default` if `flags` declares none, and its end."""
        end = offset + (6 << (flags & 7) if flags & COLOR_TABLE_FLAG else 0)
        return self._data[offset:end] or default, end

    def _skip_sub_blocks(self, offset: int) -> int:
        while length := self._data[offset]:
            offset += length + 1
        return offset + 1

    def _decode_frames(self) -> Iterator[tuple[Frame, ColorProfile]]:
        subframes = map(self._decode_subframe, self._images)
        return ((frame, SRGB) for frame in composite_frames(self._width, self._height, subframes))

    def _decode_subframe(self, image: _GifImage) -> Subframe:
        indices = np.zeros((image.height, image.width), np.uint8)
        if indices.size:  # without a color table, Pillow returns the indices as gray levels
            size, interlace_flag = (image.width, image.height), image.flags & INTERLACE_FLAG
            header = struct.pack("<2H3xB4x2HB", *size, IMAGE_SEPARATOR, *size, interlace_flag)
            single_image_gif = b"".join([b"GIF89a", header, self._data[image.lzw_span], b";"])
            indices = np.asarray(GifImageFile(io.BytesIO(single_image_gif)))
        flags, delay = struct.unpack_from("<BH", image.control)
        disposal = DISPOSAL_METHODS.get(flags >> 2 & 7, "keep")
        pixels = image.build_palette()[indices]  # `take` would widen the indices to 64 bits
        return Subframe(pixels, image.left, image.top, 10 * delay, disposal, bool(flags & 1))


def _join_sub_blocks(sub_blocks: bytes) -> bytes:
    file = io.BytesIO(sub_blocks)
    return b"".join(iter(lambda: file.read(int.from_bytes(file.read(1))), b""))
