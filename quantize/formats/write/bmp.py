"""The BMP encoder."""

import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from quantize.core.choices import MAX_INDEXED_K
from quantize.core.errors import UnsupportedError
from quantize.core.model import QuantizedImage, view_channels
from quantize.core.settings import EncoderSettings
from quantize.formats.chunks import METERS_PER_INCH

FILE_HEADER = struct.Struct("<2sI4xI")
INFO_HEADER = struct.Struct("<I2i2H2I2i2I")
PLANE_COUNT = 1
UNCOMPRESSED = 0
MAX_FILE_BYTES = 2**32 - 1


def encode_bmp(quantized: QuantizedImage, _: EncoderSettings) -> Iterator[bytes]:
    """Yield a BMP file at the minimum bit depth, whose color table is exactly the palette."""
    indices = quantized.indices[0][::-1]  # the bottom row comes first
    height, width = indices.shape
    bgr = view_channels(quantized.palette)[:, 2::-1]
    if len(bgr) > MAX_INDEXED_K:
        depth, table, rows = 24, bgr[:0], bgr[indices].reshape(height, -1)
    else:
        depth, table, rows = _choose_bit_depth(bgr), bgr, indices.astype(np.uint8)
        if depth == 1:
            rows = np.packbits(rows, axis=1)
        elif depth == 4:
            rows = np.pad(rows, [(0, 0), (0, width % 2)])
            rows = (rows[:, ::2] << 4 | rows[:, 1::2]).astype(np.uint8)
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % 4)])
    pixel_offset = FILE_HEADER.size + INFO_HEADER.size + 4 * len(table)
    if (file_bytes := pixel_offset + rows.size) > MAX_FILE_BYTES:
        raise UnsupportedError(
            f"BMP holds at most 4 GB, not {file_bytes:,} bytes; use --resize, or write png"
        )
    dpi = quantized.reference.frames[0].dpi or (0, 0)
    pixels_per_meter = [min(round(value / METERS_PER_INCH), 2**31 - 1) for value in dpi]
    color_counts = len(table), len(table)  # used and important
    layout = width, height, PLANE_COUNT, depth, UNCOMPRESSED, rows.size
    headers = FILE_HEADER.pack(b"BM", file_bytes, pixel_offset)
    headers += INFO_HEADER.pack(INFO_HEADER.size, *layout, *pixels_per_meter, *color_counts)
    yield b"".join([headers, np.pad(table, [(0, 0), (0, 1)]).tobytes(), rows.tobytes()])


def _choose_bit_depth(table: NDArray[np.uint8]) -> int:
    """Return the bits per pixel for the (K, 3) color `table`.

    Pillow reads a table of the grays 0, 1, 2... as 8 bits per pixel, unless it has two entries.
    """
    if len(table) != 2 and (table == np.arange(len(table))[:, None]).all():
        return 8
    return 1 if len(table) <= 2 else 4 if len(table) <= 16 else 8
