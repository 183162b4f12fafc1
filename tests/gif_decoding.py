"""A strict GIF decoder, which rejects the streams that only tolerant decoders accept."""

import io
import struct
from typing import NamedTuple

import numpy as np

MAX_CODE_WIDTH = 12
KEEP, RESTORE_BACKGROUND = 1, 2


class DecodedFrame(NamedTuple):
    pixels: np.ndarray  # (height, width, 4) RGBA of the whole canvas
    duration_ms: int


def decode_lzw(stream, min_code_size):
    """Return the indices. A clear code must come first, and directly after the table fills."""
    assert 2 <= min_code_size <= 8
    clear_code, end_code = 1 << min_code_size, (1 << min_code_size) + 1
    table, previous, indices = [], b"", bytearray()
    bit_offset, code_width = 0, min_code_size + 1
    while True:
        assert bit_offset + code_width <= 8 * len(stream), "no end code"
        word = int.from_bytes(stream[bit_offset // 8 : bit_offset // 8 + 3], "little")
        code = word >> bit_offset % 8 & (1 << code_width) - 1
        bit_offset += code_width
        if code == clear_code:
            table = [bytes([index]) for index in range(clear_code)] + [b"", b""]
            previous, code_width = b"", min_code_size + 1
            continue
        assert table, "no initial clear code"
        if code == end_code:
            assert 8 * len(stream) - bit_offset < 8, "data after the end code"
            return np.frombuffer(indices, np.uint8)
        assert len(table) < 1 << MAX_CODE_WIDTH, "no clear code after a full code table"
        if previous:
            table.append(previous + (previous if code == len(table) else table[code])[:1])
        previous = table[code]
        indices += previous
        code_width = min(len(table).bit_length(), MAX_CODE_WIDTH)


def decode_gif(contents):
    """Return a `DecodedFrame` for each image in `contents`."""
    file = io.BytesIO(contents)

    def read_fields(layout):
        return struct.unpack(layout, file.read(struct.calcsize(layout)))

    def read_sub_blocks():
        return b"".join(iter(lambda: file.read(*read_fields("B")), b""))

    def read_color_table(flags):
        colors = np.frombuffer(file.read(6 << (flags & 7)), np.uint8).reshape(-1, 3)
        return np.pad(colors, [(0, 0), (0, 1)], constant_values=255)

    signature, width, height, flags = read_fields("<6s2HB2x")
    assert signature == b"GIF89a" and flags & 0x80
    global_table, canvas, frames = read_color_table(flags), np.zeros((height, width, 4), "B"), []
    while (introducer := file.read(1)) != b";":
        assert introducer == b"!"
        label, payload = file.read(1), read_sub_blocks()
        if label != b"\xf9":
            continue
        control, delay, transparent_index = struct.unpack("<BHB", payload)
        separator, left, top, width, height, flags = read_fields("<c4HB")
        assert separator == b"," and control >> 2 in (KEEP, RESTORE_BACKGROUND)
        table = read_color_table(flags) if flags & 0x80 else global_table
        (min_code_size,) = read_fields("B")
        indices = decode_lzw(read_sub_blocks(), min_code_size).reshape(height, width)
        is_opaque = indices != (transparent_index if control & 1 else -1)
        region = canvas[top : top + height, left : left + width]
        region[is_opaque] = table[indices][is_opaque]
        frames.append(DecodedFrame(canvas.copy(), 10 * delay))
        if control >> 2 == RESTORE_BACKGROUND:
            region[:] = 0
    assert not file.read()
    return frames
