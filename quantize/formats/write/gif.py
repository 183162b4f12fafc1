"""The GIF writer, which stores only the pixels that change between frames."""

import math
import struct
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.core.choices import MAX_INDEXED_K
from quantize.core.model import (
    Box,
    Colors,
    DecodedImage,
    Indices,
    QuantizedImage,
    find_bounding_box,
    view_channels,
)
from quantize.core.parallel import choose_thread_count, map_chunks
from quantize.core.rgba import TRANSPARENT
from quantize.core.settings import EncoderSettings
from quantize.core.spool import FileContents, LazyArray, get_lazy_frames, load_array
from quantize.formats.write.timing import (
    GIF_TICK_MS,
    MIN_GIF_FRAME_MS,
    build_timeline,
    split_duration,
)
from quantize.kernels.lzw import MAX_CODES, compress_lzw, pack_codes

KEEP = 1  # disposal method: the frame stays on the canvas
RESTORE_BACKGROUND = 2  # disposal method: the frame's box becomes transparent
MAX_DELAY = 0xFFFF  # ticks
TRAILER = b";"
COLOR_TABLE_FLAG = 0x80
HEADER_BYTES = 13  # before the global color table
FLAGS_OFFSET = 10  # of the header byte that holds the table size
DESCRIPTOR_BYTES = 18  # before a frame's data; the last byte holds the local table flags
BATCH_PIXELS = 1 << 22  # pixels per batch of frames compressed in parallel

type Mask = NDArray[np.bool_] | np.bool_


class GifPatch(NamedTuple):
    """The rectangle of a frame that differs from the canvas."""

    box: Box
    indices: NDArray[Any]
    changed: NDArray[np.bool_]  # the other pixels may be left transparent
    disposal: int
    delay: int  # ticks


class LzwFrame(NamedTuple):
    """A frame whose LZW codes were chosen together with its pixels."""

    frame_index: int
    box: Box
    codes: NDArray[np.uint16] | LazyArray[NDArray[np.uint16]]  # see `pack_codes`
    disposal: int
    delay: int  # ticks


def encode_gif(quantized: QuantizedImage, settings: EncoderSettings) -> Iterator[bytes]:
    """Yield the header, each GIF image, and the trailer."""
    reference, palette, indices = quantized
    transparent_entry, entry_count = _find_transparent_entry(palette), _count_entries(quantized)

    def encode_patches(patches: Sequence[GifPatch]) -> list[list[bytes]]:
        children = np.zeros(MAX_CODES << max(_get_bit_depth(entry_count), 2), np.uint16)
        return [
            list(_encode_patch(patch, transparent_entry, entry_count, children))
            for patch in patches
        ]

    yield _encode_header(quantized)
    patches = _iter_patches(
        indices, _merge_duplicate_frames(indices, compute_delays(reference)), transparent_entry
    )
    batch_size = max(settings.jobs, BATCH_PIXELS // get_lazy_frames(indices)[0].size)
    while batch := list(islice(patches, batch_size)):
        thread_count = choose_thread_count(
            sum(patch.indices.size for patch in batch), settings.jobs
        )
        for images in chain.from_iterable(map_chunks(encode_patches, batch, thread_count)):
            yield from images
    yield TRAILER


def encode_lzw_frames(
    quantized: QuantizedImage, frames: Sequence[LzwFrame], index_map: NDArray[np.intp]
) -> Iterator[bytes]:
    """Yield the header, GIF images and trailer for `frames`, whose LZW codes are already chosen.

    `index_map` maps each symbol of the codes to its index in `quantized.palette`. The symbol
    `len(index_map)` is transparent.
    """
    palette, entry_count = quantized.palette, _count_entries(quantized)
    transparent_entry, depth = _find_transparent_entry(palette), max(_get_bit_depth(entry_count), 2)
    spare_index = len(palette) if len(index_map) < MAX_INDEXED_K else None
    symbols = np.append(index_map, spare_index or 0).astype(np.uint8)
    yield _encode_header(quantized)
    for frame_index, box, codes, disposal, delay in frames:
        out = np.empty(2 * codes.size + 4, np.uint8)
        data = _encode_sub_blocks(depth, out[: pack_codes(load_array(codes), symbols, depth, out)])
        transparent = (
            spare_index if transparent_entry is None and frame_index else transparent_entry
        )
        yield from _encode_images(data, box, disposal, delay, transparent)
    yield TRAILER


def concatenate_scenes(
    reference: DecodedImage, scenes: Sequence[FileContents], global_scene: int
) -> Iterator[bytes]:
    """Yield one GIF made of `scenes`: opaque GIFs without a loop count or metadata.

    The palette of `scenes[global_scene]` is the global color table. Every frame of the other
    scenes has a local color table.
    """
    global_header = next(iter(scenes[global_scene]))
    yield global_header + _encode_extensions(reference)
    for parts in map(iter, scenes):
        header = next(parts)
        table = bytes([COLOR_TABLE_FLAG | header[FLAGS_OFFSET] & 7]) + header[HEADER_BYTES:]
        for frame in takewhile(TRAILER.__ne__, parts):
            with_local_table = frame[: DESCRIPTOR_BYTES - 1] + table + frame[DESCRIPTOR_BYTES:]
            yield frame if header == global_header else with_local_table
    yield TRAILER


def compute_delays(image: DecodedImage) -> dict[int, int]:
    """Return the delay in ticks of each frame that a GIF displays, by frame index."""
    timeline = build_timeline(image.frames, GIF_TICK_MS, MIN_GIF_FRAME_MS)
    return {index: duration_ms // GIF_TICK_MS for index, duration_ms in timeline.items()}


def find_transparent_index(palette: Colors, frame_count: int) -> int | None:
    """Return the index of the transparent entry, or None if there is none.

    An opaque animation uses `len(palette)` for unchanged pixels, unless the palette is full.
    """
    entry = _find_transparent_entry(palette)
    has_spare_index = frame_count > 1 and len(palette) < MAX_INDEXED_K
    return len(palette) if entry is None and has_spare_index else entry


def choose_disposal(
    frames: Sequence[NDArray[Any]], frame_index: int, next_index: int, transparent: int | None
) -> tuple[int, Mask]:
    """Return the disposal method of a frame, and the pixels that its box must cover.

    A frame cannot make a pixel transparent, so the previous frame must dispose of it. `frames`
    holds colors or indices, in which `transparent` is the value of a transparent pixel.
    """
    if transparent is None:
        return KEEP, np.False_
    erased = (frames[next_index] == transparent) & (frames[frame_index] != transparent)
    return RESTORE_BACKGROUND if erased.any() else KEEP, erased


def apply_disposal(canvas: NDArray[Any], box: Box, disposal: int, transparent: int) -> NDArray[Any]:
    """Return the canvas after the `disposal` of a frame in `box`. `canvas` is not modified."""
    if disposal == RESTORE_BACKGROUND:
        canvas = canvas.copy()
        canvas[box] = transparent
    return canvas


def _find_transparent_entry(palette: Colors) -> int | None:
    return int(palette.argmin()) if palette.min() == TRANSPARENT else None


def _count_entries(quantized: QuantizedImage) -> int:
    """Return the palette size, plus 1 if the transparent index is outside the palette."""
    count = len(quantized.palette)
    return count + (find_transparent_index(quantized.palette, len(quantized.indices)) == count)


def _get_bit_depth(entry_count: int) -> int:
    return max(1, (entry_count - 1).bit_length())


def _encode_header(quantized: QuantizedImage) -> bytes:
    reference, palette, indices = quantized
    height, width = get_lazy_frames(indices)[0].shape
    bits = _get_bit_depth(_count_entries(quantized))
    background = _find_transparent_entry(palette) or 0
    table = view_channels(palette)[:, :3].tobytes().ljust(3 << bits, b"\0")
    screen = struct.pack("<6s2H3B", b"GIF89a", width, height, 0xF0 | bits - 1, background, 0)
    return screen + table + _encode_extensions(reference)


def _encode_extensions(reference: DecodedImage) -> bytes:
    blocks = []
    if reference.play_count not in (None, 1):
        loop_count = reference.play_count - 1 if reference.play_count else 0
        blocks.append(b"!\xff\x0bNETSCAPE2.0" + struct.pack("<2BHx", 3, 1, loop_count))
    return b"".join([*blocks, *(block.data for block in reference.metadata or ())])


def _merge_duplicate_frames(frames: Sequence[Indices], delays: dict[int, int]) -> dict[int, int]:
    """Return `delays` with each frame that equals its predecessor merged into it."""
    merged_delays, previous_index, previous = {0: delays[0]}, 0, frames[0]
    for frame_index, delay in islice(delays.items(), 1, None):
        if np.array_equal(frames[frame_index], previous):
            merged_delays[previous_index] += delay
        else:
            merged_delays[frame_index] = delay
            previous_index = frame_index
            previous = frames[frame_index]
    return merged_delays


def _iter_patches(
    frames: Sequence[Indices], delays: dict[int, int], transparent_entry: int | None
) -> Iterator[GifPatch]:
    canvas = None
    for frame_index, next_index in pairwise([*delays, 0]):
        frame = frames[frame_index]
        changed = np.ones(frame.shape, bool) if canvas is None else frame != canvas
        disposal, erased = choose_disposal(frames, frame_index, next_index, transparent_entry)
        box = find_bounding_box(changed | erased)
        yield GifPatch(box, frame[box], changed[box], disposal, delays[frame_index])
        canvas = apply_disposal(frame, box, disposal, transparent_entry or 0)


def _encode_patch(
    patch: GifPatch, transparent_entry: int | None, entry_count: int, children: NDArray[np.uint16]
) -> Iterator[bytes]:
    """Encode `patch` with the mix of opaque and transparent indices that compresses best."""
    indices, changed = np.ascontiguousarray(patch.indices).reshape(-1), patch.changed.reshape(-1)
    data = _compress_indices(indices, indices, children)
    transparent = transparent_entry
    if not changed.all():
        unused = np.flatnonzero(np.bincount(indices[changed], minlength=entry_count) == 0)
        spare_index = (
            int(unused[0]) if transparent_entry is None and len(unused) else transparent_entry
        )
        if spare_index is not None:
            masked = np.where(changed, indices, np.uint8(spare_index))
            for preferred, alternative in ((masked, indices), (masked, masked), (indices, masked)):
                if len(trial := _compress_indices(preferred, alternative, children)) < len(data):
                    data, transparent = trial, spare_index
    return _encode_images(data, patch.box, patch.disposal, patch.delay, transparent)


def _encode_images(
    data: bytes, box: Box, disposal: int, delay: int, transparent: int | None
) -> Iterator[bytes]:
    """Yield the GIF images of one frame, whose LZW stream is `data`.

    A `delay` over `MAX_DELAY` continues in fully transparent images of the same `box`. Only the
    last image has the frame's `disposal`.
    """
    *leading_delays, last_delay = split_duration(delay, MAX_DELAY)
    for part_index, leading_delay in enumerate(leading_delays):
        yield _encode_descriptor(box, KEEP, leading_delay, transparent) + data
        if part_index == 0:
            transparent = transparent or 0
            data = _compress_solid_box(box, transparent)
    yield _encode_descriptor(box, disposal, last_delay, transparent) + data


def _compress_solid_box(box: Box, index: int) -> bytes:
    indices = np.full(math.prod(side.stop - side.start for side in box), index, np.uint8)
    return _compress_indices(indices, indices, np.zeros(MAX_CODES << 8, np.uint16))


def _encode_descriptor(box: Box, disposal: int, delay: int, transparent: int | None) -> bytes:
    rows, columns = box
    flags = disposal << 2 | (transparent is not None)
    control = struct.pack("<3sBHBx", b"!\xf9\x04", flags, delay, transparent or 0)
    size = columns.stop - columns.start, rows.stop - rows.start
    return control + struct.pack("<c4Hx", b",", columns.start, rows.start, *size)


def _compress_indices(
    preferred: NDArray[np.uint8], alternative: NDArray[np.uint8], children: NDArray[np.uint16]
) -> bytes:
    depth = max(2, int(max(preferred.max(), alternative.max())).bit_length())
    out = np.empty(2 * len(preferred) + 4, np.uint8)
    length = compress_lzw(
        preferred, alternative, depth, children, np.empty(MAX_CODES, np.int32), out
    )
    return _encode_sub_blocks(depth, out[:length])


def _encode_sub_blocks(depth: int, stream: NDArray[np.uint8]) -> bytes:
    """Return the minimum code size `depth`, then `stream` in length-prefixed sub-blocks."""
    block_count, remainder = divmod(len(stream), 255)
    lengths = np.full(block_count, 255, np.uint8)
    full_blocks = np.column_stack([lengths, stream[: 255 * block_count].reshape(block_count, 255)])
    last_block = bytes([remainder]) + stream[255 * block_count :].tobytes() if remainder else b""
    return bytes([depth]) + full_blocks.tobytes() + last_block + b"\0"
