"""How a PNG stores its pixels: color type, bit depth, tables, filters and frame regions."""

import struct
from collections.abc import Sequence, Set
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.core.choices import MAX_INDEXED_K
from quantize.core.model import Box, Colors, Indices, find_bounding_box, view_channels
from quantize.core.parallel import split_rows
from quantize.core.rgba import OPAQUE
from quantize.core.spool import derive_frames
from quantize.formats.chunks import (
    GRAY,
    GRAY_ALPHA,
    INDEXED,
    TRUECOLOR,
    TRUECOLOR_ALPHA,
    encode_png_chunk,
)
from quantize.kernels.scanlines import NONE
lazy from quantize.kernels.png_filters import BYTE_PAIR_COUNT, filter_rows

# For each bit depth, the 8-bit value of the gray sample 1.
GRAY_STEP_BY_DEPTH = {1: 255, 2: 85, 4: 17, 8: 1}


class PngLayout(NamedTuple):
    """One lossless mapping from palette indices to PNG scanlines."""

    color_type: int
    depth: int  # bits per sample
    samples: NDArray[np.uint8] | None  # (K, channels) for each index; None to store the index
    plte: bytes = b""
    trns: bytes = b""
    filter_rule: int = NONE

    @classmethod
    def from_palette(cls, palette: Colors) -> PngLayout:
        """Return the default layout: indexed in `palette` order, or truecolor above 256 colors."""
        rgba = view_channels(palette)
        if len(palette) <= MAX_INDEXED_K:
            depth = next(depth for depth in GRAY_STEP_BY_DEPTH if len(palette) <= 1 << depth)
            trns = rgba[:, 3].tobytes().rstrip(b"\xff")
            return cls(INDEXED, depth, None, rgba[:, :3].tobytes(), trns)
        if palette.min() < OPAQUE:
            return cls(TRUECOLOR_ALPHA, 8, rgba)
        return cls(TRUECOLOR, 8, rgba[:, :3].copy())

    @property
    def table_chunks(self) -> bytes:
        """The encoded PLTE and tRNS chunks, if any."""
        tables = ((b"PLTE", self.plte), (b"tRNS", self.trns))
        return b"".join(encode_png_chunk(kind, data) for kind, data in tables if data)

    def encode_background(self, rgb: bytes) -> bytes:
        """Return the bKGD data of the representable color that is nearest to `rgb`."""
        if self.color_type == INDEXED:
            offsets = np.frombuffer(self.plte, np.uint8).reshape(-1, 3) - np.array([*rgb])
            return bytes([(offsets**2).sum(axis=1).argmin()])
        if self.color_type in (GRAY, GRAY_ALPHA):
            return round(sum(rgb) / 3 / GRAY_STEP_BY_DEPTH[self.depth]).to_bytes(2)
        return struct.pack(">3H", *rgb)

    def encode_scanlines(self, indices: Indices) -> NDArray[np.uint8]:
        """Return the (height, 1 + stride) filtered scanlines of the (height, width) `indices`."""
        height, width = indices.shape
        pixel_bytes = 1 if self.samples is None else self.samples.shape[1]
        samples_per_byte = 8 // self.depth
        padded = np.zeros((height + 2, 1 + -(-width * pixel_bytes // samples_per_byte)), np.uint8)
        scanlines = padded[1:-1]
        for rows in split_rows(height, width):
            values = indices[rows]
            if self.samples is not None:
                values = self.samples.take(values, axis=0).reshape(len(values), -1)
            for position in range(samples_per_byte):
                column = values[:, position::samples_per_byte]
                weight = np.uint8(1 << 8 - self.depth * (position + 1))
                scanlines[rows, 1 : 1 + column.shape[1]] |= column * weight
        if self.filter_rule != NONE:
            filter_rows(padded, pixel_bytes, self.filter_rule, np.zeros(BYTE_PAIR_COUNT, np.int32))
        return scanlines


class FramePatches(NamedTuple):
    """The region that each frame of a PNG updates."""

    boxes: list[Box]
    indices: Sequence[Indices]  # of each box
    palette: Colors
    blended_frames: Set[int] = frozenset()  # their transparent pixels leave the canvas unchanged


def crop_to_changes(frames: Sequence[Indices], palette: Colors) -> FramePatches:
    """Crop each of `frames` after the first to the bounding box of its changed pixels."""
    height, width = frames[0].shape
    boxes = [(slice(0, height), slice(0, width))]
    boxes += [find_bounding_box(previous != current) for previous, current in pairwise(frames)]
    shapes = ((rows.stop - rows.start, columns.stop - columns.start) for rows, columns in boxes)
    indices = derive_frames(frames, lambda index: frames[index][boxes[index]], shapes)
    return FramePatches(boxes, indices, palette)
