"""GIF's variant of LZW compression."""

import numpy as np

from quantize.kernels.arrays import Bytes, Ints, Shorts
from quantize.kernels.runtime.kernel import Kernel

MAX_CODES = 4096
CLEAR_CODE = 256  # for 8-bit symbols
FIRST_STRING = CLEAR_CODE + 2  # the first code after the end code


@Kernel
def compress_lzw(
    preferred: Bytes, alternative: Bytes, depth: int, children: Shorts, slots: Ints, out: Bytes
) -> int:
    """Compress (N,) pixels of `depth` bits into `out` (2 N + 4,), and return the byte count.

    Each pixel takes its `preferred` index, or its `alternative` if only that extends the match.
    `children` (MAX_CODES << depth,) is all zeros before and after; `slots` (MAX_CODES,) is scratch.
    A clear code follows as soon as the code table is full: stb_image rejects a deferred clear.
    """
    clear_code = 1 << depth
    end_code = clear_code + 1
    next_code, code_width = clear_code + 2, depth + 1
    pending, pending_bits, length = np.int64(clear_code), code_width, 0
    match = np.int64(preferred[0])
    for pixel in range(1, len(preferred) + 1):
        is_last = pixel == len(preferred)
        if not is_last:
            slot = match << depth | preferred[pixel]
            extended = children[slot] or children[match << depth | alternative[pixel]]
            if extended:
                match = np.int64(extended)
                continue
        pending |= match << pending_bits
        pending_bits += code_width
        is_full = next_code == MAX_CODES
        if not is_full:
            code_width += next_code == 1 << code_width
            if not is_last:
                children[slot], slots[next_code] = next_code, slot
                next_code += 1
        if is_full or is_last:
            pending |= (end_code if is_last else clear_code) << pending_bits
            pending_bits += code_width + 7 if is_last else code_width  # pads the last byte
            for code in range(clear_code + 2, next_code):
                children[slots[code]] = 0
            next_code, code_width = clear_code + 2, depth + 1
        while pending_bits >= 8:
            out[length] = pending & 255
            pending, pending_bits, length = pending >> 8, pending_bits - 8, length + 1
        if not is_last:
            match = np.int64(preferred[pixel])
    return length


@Kernel
def pack_codes(codes: Shorts, symbols: Bytes, depth: int, out: Bytes) -> int:
    """Bit-pack (N,) `codes` into `out` (2 N + 4,), and return the byte count.

    `codes` are for 8-bit symbols and start with a clear code. Symbol n is written as `symbols[n]`,
    which has `depth` bits.
    """
    clear_code = 1 << depth
    next_code, code_width = clear_code + 1, depth + 1
    pending = pending_bits = length = 0
    for index in range(len(codes) + 1):
        is_last = index == len(codes)
        code = CLEAR_CODE + 1 if is_last else np.int64(codes[index])
        output_code = (
            np.int64(symbols[code]) if code < CLEAR_CODE else code - CLEAR_CODE + clear_code
        )
        pending |= int(output_code) << pending_bits
        pending_bits += code_width + 7 if is_last else code_width  # pads the last byte
        if code == CLEAR_CODE:
            next_code, code_width = clear_code + 1, depth + 1
        elif next_code < MAX_CODES - 1:
            next_code += 1
            code_width += next_code == 1 << code_width
        while pending_bits >= 8:
            out[length] = pending & 255
            pending, pending_bits, length = pending >> 8, pending_bits - 8, length + 1
    return length
