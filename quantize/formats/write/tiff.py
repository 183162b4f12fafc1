"""The TIFF encoder. Pillow's encoder scales the color map by 256, which darkens it."""

import struct
from collections import defaultdict
from collections.abc import Iterator

import deflate
import numpy as np

from quantize.core.choices import MAX_INDEXED_K
from quantize.core.model import Indices, QuantizedImage, view_channels
from quantize.core.parallel import choose_thread_count, map_parallel, split_rows
from quantize.core.rgba import OPAQUE
from quantize.core.settings import EncoderSettings
from quantize.formats import ifd
from quantize.formats import tiff_tags as tags
from quantize.formats.ifd import BYTES, LONG, RATIONAL, SHORT, Field, Fields

# Tags and values that only a writer needs.
STRIP_OFFSETS = 273
ROWS_PER_STRIP = 278
STRIP_BYTE_COUNTS = 279
RESOLUTION_UNIT = 296
DEFLATE = 8
STRAIGHT_ALPHA = 2
INCHES = 2

DEFAULT_LEVEL = 6  # of libdeflate
THOROUGH_LEVEL = 10


def encode_tiff(quantized: QuantizedImage, settings: EncoderSettings) -> Iterator[bytes]:
    """Yield a deflate-compressed TIFF file with one page for each frame."""
    reference, palette, page_indices = quantized
    has_alpha = palette.min() < OPAQUE
    is_indexed = len(palette) <= MAX_INDEXED_K and not has_alpha
    sample_count = 1 if is_indexed else 4 if has_alpha else 3
    samples = np.ascontiguousarray(view_channels(palette)[:, :sample_count])
    level = THOROUGH_LEVEL if settings.is_thorough else DEFAULT_LEVEL

    def compress_strip(strip: Indices) -> bytes:
        return deflate.zlib_compress(strip if is_indexed else samples.take(strip, axis=0), level)

    file = bytearray(ifd.HEADER)
    link_offset = 4  # the position of the field that points to the next page
    metadata: defaultdict[int, dict[int, Field | Fields]] = defaultdict(dict)
    for block in reference.metadata or ():
        metadata[block.position] |= ifd.parse_fields(block.data)
    for page, (frame, indices) in enumerate(zip(reference.frames, page_indices, strict=True)):
        strips = [indices[rows] for rows in split_rows(*indices.shape)]
        thread_count = choose_thread_count(indices.size, settings.jobs)
        streams = map_parallel(compress_strip, strips, thread_count)
        fields = {
            tags.WIDTH: Field.from_integers(LONG, [indices.shape[1]]),
            tags.HEIGHT: Field.from_integers(LONG, [indices.shape[0]]),
            tags.BITS_PER_SAMPLE: Field.from_integers(SHORT, [8] * sample_count),
            tags.COMPRESSION: Field.from_integers(SHORT, [DEFLATE]),
            tags.PHOTOMETRIC: Field.from_integers(
                SHORT, [tags.INDEXED if is_indexed else tags.RGB]
            ),
            STRIP_OFFSETS: Field.from_integers(
                LONG, [ifd.append_aligned(file, stream) for stream in streams]
            ),
            tags.SAMPLES_PER_PIXEL: Field.from_integers(SHORT, [sample_count]),
            ROWS_PER_STRIP: Field.from_integers(LONG, [len(strips[0])]),
            STRIP_BYTE_COUNTS: Field.from_integers(LONG, [len(stream) for stream in streams]),
        }
        if frame.dpi and tags.X_RESOLUTION not in metadata[page]:
            for tag, dpi in zip((tags.X_RESOLUTION, tags.Y_RESOLUTION), frame.dpi, strict=True):
                fields[tag] = Field.from_integers(RATIONAL, [round(dpi * 1000), 1000])
            fields[RESOLUTION_UNIT] = Field.from_integers(SHORT, [INCHES])
        if is_indexed:
            color_map = view_channels(palette)[:, :3].T * np.uint16(257)
            color_map = np.pad(color_map, [(0, 0), (0, MAX_INDEXED_K - len(palette))])
            fields[tags.COLOR_MAP] = Field.from_integers(SHORT, color_map)
        if has_alpha:
            fields[tags.EXTRA_SAMPLES] = Field.from_integers(SHORT, [STRAIGHT_ALPHA])
        if reference.profile.icc:
            fields[tags.ICC] = Field(BYTES, reference.profile.icc)
        struct.pack_into(
            "<I", file, link_offset, ifd.append_directory(file, fields | metadata[page])
        )
        link_offset = len(file) - 4
    yield bytes(file)
