"""The PNG and APNG encoder, and the recognition of its output."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
lazy from fractions import Fraction

import deflate
import numpy as np
from numpy.typing import NDArray

from quantize.core.errors import QuantizeError
from quantize.core.model import (
    Colors,
    DecodedImage,
    Indices,
    MetadataRole,
    QuantizedImage,
    view_channels,
)
from quantize.core.parallel import choose_thread_count, map_prefetched
from quantize.core.settings import EncoderSettings
from quantize.core.spool import count_elements
from quantize.formats.chunks import (
    METERS_PER_INCH,
    PNG_SIGNATURE,
    encode_png_chunk,
    iter_png_chunks,
)
from quantize.formats.write.png_layout import FramePatches, PngLayout, crop_to_changes
lazy from quantize.formats.write.png_search import search_encoding

# By bit depth, the lowest libdeflate level that is within 5% of zlib's level 9.
LEVEL_BY_DEPTH = {1: 8, 2: 7, 4: 6, 8: 6}
THOROUGH_LEVEL = 10  # the lowest level with optimal parsing
# The maximum pixel count for each level after a search. A level gains 1 to 2% in twice the time.
SEARCH_LEVELS = {12: 1 << 16, 11: 1 << 20, THOROUGH_LEVEL: math.inf}
RETRY_RATIO = 100  # above this compression ratio, a higher level can lose 10% and a retry is fast
# PNG optimizers use the search levels too. This zlib header, whose level hint ("fast") decoders
# ignore, distinguishes our streams from theirs.
SEARCH_HEADER = b"\x78\x5e"
# The zlib header of each kind of stream that this module writes, and its libdeflate levels.
LEVELS_BY_HEADER = {
    b"\x78\x9c": (6, 7),
    b"\x78\xda": (8, THOROUGH_LEVEL),
    SEARCH_HEADER: sorted(SEARCH_LEVELS),
}
NINE_PATCH_HEADER_BYTES = 32
NO_COLOR_HINT = b"\0\0\0\1"


def encode_png(quantized: QuantizedImage, settings: EncoderSettings) -> Iterator[bytes]:
    """Yield the parts of a PNG file, or of an APNG file if `quantized` is animated."""
    reference, palette, indices = quantized
    patches, color_tags = crop_to_changes(indices, palette), _get_color_tags(reference)
    height, width = patches.indices[0].shape
    if settings.tries_all_layouts:
        allows_gray = not any(kind in (b"iCCP", b"cICP") for kind, _ in color_tags)
        patches, layout = search_encoding(indices, patches, settings, allows_gray)
    else:
        layout = PngLayout.from_palette(palette)
    header = struct.pack(">2I2B3x", width, height, layout.depth, layout.color_type)
    chunks = [PNG_SIGNATURE, encode_png_chunk(b"IHDR", header)]
    chunks += [*(encode_png_chunk(*tag) for tag in color_tags), layout.table_chunks]
    dpi = reference.frames[0].dpi
    if dpi and not any(block.kind == b"pHYs" for block in reference.metadata or ()):
        pixels_per_meter = (round(value / METERS_PER_INCH) for value in dpi)
        chunks.append(encode_png_chunk(b"pHYs", struct.pack(">2IB", *pixels_per_meter, 1)))
    chunks += _encode_metadata(reference, layout, position=0)
    chunks += [
        encode_png_chunk(kind, _update_color_hints(data, palette) if kind == b"npTc" else data)
        for kind, data in reference.nine_patch_chunks
    ]
    pixel_count = count_elements(patches.indices)

    def compress_patch(patch: Indices) -> bytes:
        scanlines = layout.encode_scanlines(patch)
        if settings.tries_all_layouts:
            return compress_scanlines(scanlines, pixel_count)
        level = THOROUGH_LEVEL if settings.is_thorough else LEVEL_BY_DEPTH[layout.depth]
        return deflate.zlib_compress(scanlines, level)

    thread_count = min(choose_thread_count(pixel_count, settings.jobs), len(indices))
    streams = map_prefetched(compress_patch, patches.indices, thread_count)
    yield b"".join(chunks)
    if reference.is_animated:
        yield encode_png_chunk(b"acTL", struct.pack(">2I", len(indices), reference.play_count))
    for index, stream in enumerate(streams):
        if reference.is_animated:
            yield _encode_frame_control(index, patches, reference.frames[index].duration_ms)
        if index == 0:
            yield encode_png_chunk(b"IDAT", stream)
        else:
            yield encode_png_chunk(b"fdAT", (2 * index).to_bytes(4) + stream)
    yield b"".join([*_encode_metadata(reference, layout, position=1), encode_png_chunk(b"IEND")])


def compress_scanlines(scanlines: NDArray[np.uint8], pixel_count: int) -> bytes:
    """Return the zlib stream of filtered `scanlines`, at the search level for `pixel_count`."""
    level = next(level for level, limit in SEARCH_LEVELS.items() if pixel_count <= limit)
    stream = deflate.zlib_compress(scanlines, level)
    if level > THOROUGH_LEVEL and len(stream) * RETRY_RATIO < scanlines.size:
        stream = min(stream, deflate.zlib_compress(scanlines, THOROUGH_LEVEL), key=len)
    return SEARCH_HEADER + stream[2:]


def is_quantize_output(contents: bytes) -> bool:
    """Return whether the PNG file `contents` has all of the marks of this module's output.

    1. It has exactly one IDAT chunk.
    2. The chunk's zlib header is a key of `LEVELS_BY_HEADER`.
    3. No scanline is filtered, unless that header is `SEARCH_HEADER`.
    4. Recompressing the scanlines at one of the header's levels reproduces the deflate stream.

    Marks 1 to 3 are not sufficient: indexed files from Pillow, pngquant and oxipng can have them
    too. Mark 4 depends on libdeflate's version. If its output changes, earlier files are taken
    for originals, and are therefore not overwritten.
    """
    file = io.BytesIO(contents)
    streams = [span.read(file) for span in [*iter_png_chunks(file)] if span.kind == b"IDAT"]
    if len(streams) != 1 or (header := streams[0][:2]) not in LEVELS_BY_HEADER:
        return False
    try:
        scanlines = zlib.decompress(streams[0])
    except zlib.error:
        return False
    height = int.from_bytes(contents[20:24])  # IHDR is the first chunk
    filter_types = scanlines[:: max(len(scanlines) // height, 1)]
    if header != SEARCH_HEADER and any(filter_types):
        return False
    candidates = (deflate.zlib_compress(scanlines, level) for level in LEVELS_BY_HEADER[header])
    return any(candidate[2:] == streams[0][2:] for candidate in candidates)


def _get_color_tags(image: DecodedImage) -> list[tuple[bytes, bytes]]:
    """Return the (type, data) of the color chunks: the original ones, else the profile's."""
    if tags := [block[:2] for block in image.metadata or () if block.role is MetadataRole.COLOR]:
        return tags
    icc = image.profile.icc
    iccp = [(b"iCCP", b"ICC profile\0\0" + zlib.compress(icc))] if icc else []
    return [*image.profile.png_chunks, *iccp]


def _update_color_hints(nptc: bytes, palette: Colors) -> bytes:
    """Return an npTc chunk without the region colors that `palette` lacks.

    Android fills a region with its hint, an ARGB color, instead of drawing its pixels.
    """
    x_count, y_count, hint_count = nptc[1:4].ljust(3, b"\0")
    start = NINE_PATCH_HEADER_BYTES + 4 * (x_count + y_count)
    if len(nptc) != start + 4 * hint_count:
        raise QuantizeError("is damaged: the length of its npTc chunk does not match its header")
    valid_hints = {argb.tobytes() for argb in np.roll(view_channels(palette), 1, axis=1)}
    hints = (nptc[offset : offset + 4] for offset in range(start, len(nptc), 4))
    return nptc[:start] + b"".join(hint if hint in valid_hints else NO_COLOR_HINT for hint in hints)


def _encode_metadata(image: DecodedImage, layout: PngLayout, position: int) -> Iterator[bytes]:
    """Yield the non-color metadata chunks before (`position` 0) or after (1) the pixel data."""
    for block in image.metadata or ():
        if block.position == position and block.role is not MetadataRole.COLOR:
            data = layout.encode_background(block.data) if block.kind == b"bKGD" else block.data
            yield encode_png_chunk(block.kind, data)


def _encode_frame_control(frame_index: int, patches: FramePatches, duration_ms: float) -> bytes:
    """Return the fcTL chunk of a frame that is not disposed of."""
    sequence_number = max(2 * frame_index - 1, 0)
    rows, columns = patches.boxes[frame_index]
    region = columns.stop - columns.start, rows.stop - rows.start, columns.start, rows.start
    seconds = duration_ms / 1000  # both terms of the fraction have 16 bits
    delay = Fraction(seconds).limit_denominator(int(65_535 / max(seconds, 1))).as_integer_ratio()
    is_blended = frame_index in patches.blended_frames
    data = struct.pack(">5I2Hx?", sequence_number, *region, *delay, is_blended)
    return encode_png_chunk(b"fcTL", data)
