"""Decodes PNG image data into packed pixels, one strip at a time.

Pillow cannot match a 16-bit color key, and needs a second copy of the image.
"""

from collections.abc import Iterator

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from quantize.color.pixels import pack_array, parse_color_table, scale_16_bit_samples
from quantize.core.errors import QuantizeError
from quantize.core.model import Colors
from quantize.core.parallel import split_rows
from quantize.formats.chunks import GRAY, GRAY_ALPHA, INDEXED, TRUECOLOR, TRUECOLOR_ALPHA
from quantize.kernels.scanlines import unfilter_rows

CHANNEL_COUNTS = {GRAY: 1, TRUECOLOR: 3, INDEXED: 1, GRAY_ALPHA: 2, TRUECOLOR_ALPHA: 4}
BIT_DEPTHS = {GRAY: (1, 2, 4, 8, 16), INDEXED: (1, 2, 4, 8)}  # the other color types have 8 or 16
ADAM7_PASSES = (
    np.s_[0::8, 0::8],
    np.s_[0::8, 4::8],
    np.s_[4::8, 0::4],
    np.s_[0::4, 2::4],
    np.s_[2::4, 0::2],
    np.s_[0::2, 1::2],
    np.s_[1::2, 0::1],
)


def split_passes(pixels: Colors, is_interlaced: bool) -> list[Colors]:
    """Return a view of the (height, width) `pixels` for each nonempty pass, in stored order."""
    views = [pixels[index] for index in ADAM7_PASSES] if is_interlaced else [pixels]
    return [view for view in views if view.size]


class PngDecoder:
    """Decodes the images of one file, and records which 16-bit levels they use."""

    def __init__(
        self, depth: int, color_type: int, is_interlaced: bool, plte: bytes, trns: bytes
    ) -> None:
        if color_type not in CHANNEL_COUNTS or depth not in BIT_DEPTHS.get(color_type, (8, 16)):
            raise QuantizeError(f"is damaged: invalid color type {color_type} at bit depth {depth}")
        if color_type == INDEXED and not plte:
            raise QuantizeError("is damaged: it is indexed but has no PLTE chunk")
        self._depth, self._color_type, self._is_interlaced = depth, color_type, is_interlaced
        self._plte, self._trns = plte, trns
        self._channel_count = CHANNEL_COUNTS[color_type]
        self._is_level_used = np.zeros(1 << 16 if depth == 16 else 0, bool)

    def count_levels(self) -> tuple[int, int]:
        """Return the number of 16-bit levels decoded, and of the 8-bit levels that they map to."""
        levels = np.flatnonzero(self._is_level_used)
        return len(levels), len(set(self._scale_samples(levels).tobytes()))

    def decode(self, width: int, height: int, zlib_blocks: Iterator[bytes]) -> Colors:
        """Return the (height, width) pixels of the zlib stream in `zlib_blocks`."""
        pixels, inflater = np.empty((height, width), np.uint32), _Inflater(zlib_blocks)
        for pass_pixels in split_passes(pixels, self._is_interlaced):
            self._decode_pass(inflater, pass_pixels)
        inflater.verify_checksum()
        return pixels

    def decode_background(self, bkgd: bytes) -> bytes:
        """Return the color of a bKGD chunk as three 8-bit levels, for any color type."""
        if self._color_type == INDEXED:
            return self._plte[3 * int.from_bytes(bkgd) :][:3].ljust(3, b"\0")
        samples = np.frombuffer(bkgd, ">u2", len(bkgd) // 2)
        return np.resize(self._scale_samples(samples), 3).tobytes()

    def _scale_samples(self, samples: NDArray[np.integer]) -> NDArray[np.uint8]:
        """Scale `samples` to 8 bits."""
        if self._depth < 16:
            return (samples * (255 // ((1 << self._depth) - 1))).astype(np.uint8)
        return scale_16_bit_samples(samples, self._channel_count)

    def _decode_pass(self, inflater: _Inflater, output: Colors) -> None:
        height, width = output.shape
        pixel_bits = self._depth * self._channel_count
        stride = -(-width * pixel_bits // 8)
        previous_line = np.zeros(stride, np.uint8)
        for rows in split_rows(height, width):
            lines = np.empty((1 + rows.stop - rows.start, stride), np.uint8)
            lines[0] = previous_line
            filtered = np.frombuffer(inflater.read((len(lines) - 1) * (stride + 1)), np.uint8)
            if not unfilter_rows(filtered, max(1, pixel_bits // 8), lines):
                raise QuantizeError("is damaged: a row has an unknown filter")
            output[rows], previous_line = self._convert_lines(lines[1:], width), lines[-1]

    def _convert_lines(self, lines: NDArray[np.uint8], width: int) -> Colors:
        """Convert the (row_count, stride) unfiltered `lines` to (row_count, width) pixels."""
        depth, channel_count = self._depth, self._channel_count
        samples: NDArray[np.integer] = lines.view(">u2") if depth == 16 else lines
        if depth < 8:
            shifts = np.arange(8 - depth, -1, -depth, dtype=np.int8).view(np.uint8)
            samples = (lines[..., None] >> shifts & (1 << depth) - 1).reshape(len(lines), -1)
        samples = samples[:, : width * channel_count].reshape(len(lines), width, channel_count)
        if self._color_type == INDEXED:
            return parse_color_table(self._plte, self._trns).take(samples[..., 0])
        if depth == 16:
            self._is_level_used[samples] = True
        pixels = pack_array(samples if depth == 8 else self._scale_samples(samples))
        if self._color_type in (GRAY, TRUECOLOR) and len(self._trns) >= 2 * channel_count:
            color_key = np.frombuffer(self._trns, ">u2", channel_count) & (1 << depth) - 1
            pixels *= (samples != color_key).any(axis=2)
        return pixels


class _Inflater:
    """Decompresses a zlib stream on demand."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._decompressor = blocks, isal_zlib.decompressobj()

    def read(self, byte_count: int) -> bytes:
        """Return exactly `byte_count` decompressed bytes, or raise QuantizeError."""
        parts = []
        while byte_count:
            block = self._decompressor.unconsumed_tail or next(self._blocks, None)
            parts.append(self._decompressor.decompress(block or b"", byte_count))
            byte_count -= len(parts[-1])
            if byte_count and (block is None or self._decompressor.eof):
                raise QuantizeError("is truncated")
        return b"".join(parts)

    def verify_checksum(self) -> None:
        """Consume the Adler-32 after the last row, which raises `isal_zlib.error` if wrong."""
        while not self._decompressor.eof:
            block = self._decompressor.unconsumed_tail or next(self._blocks, None)
            if self._decompressor.decompress(block or b"", 1) or block is None:
                return  # extra rows or no checksum, both of which browsers accept
