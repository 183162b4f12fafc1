"""Rate-distortion optimized palette indices and LZW codes for GIF.

Each frame is encoded onto the canvas and compared with the source, so errors do not accumulate.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.core.model import Box, Colors, DecodedImage, FloatArray, Indices, find_bounding_box
from quantize.core.parallel import map_parallel, map_prefetched
from quantize.core.rgba import TRANSPARENT
from quantize.core.spool import SpoolWriter, get_lazy_frames
from quantize.formats.write import gif
from quantize.kernels.lzw import MAX_CODES
from quantize.kernels.lzw_parser import (
    MAX_BLOCKS,
    UNCONSTRAINED,
    LzwRegion,
    LzwScratch,
    LzwTargets,
    parse_lzw,
)
from quantize.kernels.lzw_tree import EMPTY_LANE, NONE, SYMBOL_ROW, LzwTree
from quantize.kernels.simd import LANES, allocate_aligned
from quantize.rate_distortion.flat_pixels import FLAT_TOLERANCE, is_flat_match
from quantize.rate_distortion.frame_reference import MAX_THREADS, FrameReference, FrameReferences
from quantize.remap.nearest import Labeler
from quantize.remap.neighbors import find_neighbor_entries

HALF_SMOOTHING_LAMBDA = 1.5  # rd_lambda at which a pixel's target is halfway to its temporal mean
# A frame with many codes resets its dictionary often, so parsing it in parallel bands costs little.
BAND_CODES = 5000  # codes of the previous frame per band; the band count is a power of two
MAX_BANDS = 8
PIXELS_PER_CODE = 6  # estimate for the first frame
MAX_CODE_MEMORY_BYTES = 8 << 20  # further codes are spooled to a file
REPARSE_FRACTION = 0.7  # a frame is parsed again if its changes fit in this fraction of its box
NO_CODES = np.empty(0, np.uint16)

type Symbols = NDArray[np.uint16]


class LabeledFrame(NamedTuple):
    """A frame's reference with the entries of its mosaic in one palette; see `LzwRegion`."""

    reference: FrameReference
    labels: NDArray[np.uint8]
    required: Symbols


class FrameProblem(NamedTuple):
    """The input of the parser for one frame. The arrays are (H, W); see `LzwRegion`."""

    targets: LzwTargets
    target_indices: NDArray[np.int32]
    required: Symbols
    rd_lambda: float


class LzwParser:
    """Maps an `image` with binary alpha to `palette`, at any lambda.

    `references` covers the frames that a GIF displays. It must use full frames if `image` has
    transparent pixels or `keeps_border` is set.
    """

    def __init__(
        self,
        image: DecodedImage,
        palette: Colors,
        labeler: Labeler,
        references: FrameReferences,
        keeps_border: bool,
        jobs: int,
    ) -> None:
        self._frames, self._delays, self._jobs = image.pixels, gif.compute_delays(image), jobs
        self._palette, self._references, self._keeps_border = palette, references, keeps_border
        self._labeler, self._has_transparency = labeler, bool(palette.min() == TRANSPARENT)
        self._cache: dict[int, LabeledFrame] = {}
        transparent = gif.find_transparent_index(palette, len(self._frames))
        self._transparent = NONE if transparent is None else transparent
        self._background = len(palette) if transparent is None else transparent
        self._centers = np.full((len(palette) + 1, 4), EMPTY_LANE, np.float32)
        self._centers[:-1, :3] = references.to_points(palette).T
        self._centers[self._background] = EMPTY_LANE
        self._first_symbols = find_neighbor_entries(palette, references.space)[:, :LANES].copy()
        if transparent is not None:
            self._first_symbols[:, -1] = transparent

    def parse_frames(
        self, get_rd_lambda: Callable[[int], float], output: list[gif.LzwFrame]
    ) -> Iterator[Indices]:
        """Yield the indices of each frame, parsed on demand at `get_rd_lambda(frame_index)`.

        The encoded frames are appended to `output`, which has their codes once the iterator ends.
        """
        frame_count, thread_count = len(self._frames), min(self._jobs, MAX_THREADS)
        transparent_color = TRANSPARENT if self._has_transparency else None
        displayed = np.full(self._frames[0].shape, self._background, np.uint16)
        canvas, code_count = displayed, 0
        spool: SpoolWriter[Symbols] = SpoolWriter(MAX_CODE_MEMORY_BYTES)
        frames = map_prefetched(self._label_frame, range(len(self._delays)), thread_count)
        for (index, end), frame in zip(pairwise([*self._delays, frame_count]), frames, strict=True):
            problem = self._build_problem(frame, displayed, get_rd_lambda(index))
            delay = self._delays[index]
            disposal, erased = gif.choose_disposal(
                self._frames, index, end % frame_count, transparent_color
            )
            forced = erased if disposal != gif.KEEP and index else np.bool_(index == 0)
            if not code_count:
                code_count = int((problem.required == UNCONSTRAINED).sum()) // PIXELS_PER_CODE
            box, codes, updated = self._encode_frame(problem, canvas, forced, code_count)
            is_mergeable = index and disposal == output[-1].disposal == gif.KEEP
            if is_mergeable and np.array_equal(updated, displayed):
                output[-1] = output[-1]._replace(delay=output[-1].delay + delay)
            else:
                output.append(gif.LzwFrame(index, box, NO_CODES, disposal, delay))
                spool.add(codes)
                code_count = len(codes)
            displayed = updated
            canvas = gif.apply_disposal(updated, box, disposal, self._background)
            yield from [displayed.astype(np.uint8)] * (end - index)  # includes dropped frames
        pairs = zip(output, get_lazy_frames(spool.get_arrays()), strict=True)
        output[:] = [lzw_frame._replace(codes=codes) for lzw_frame, codes in pairs]

    def _label_frame(self, position: int) -> LabeledFrame:
        """Find the nearest entries, and require them for flat, transparent and border pixels."""
        if position in self._cache:
            return self._cache[position]
        reference = self._references.get_reference(position)
        labels = self._labeler(reference.pixels)
        is_fixed = is_flat_match(reference.pixels, reference.points, self._centers, labels)
        is_fixed |= reference.pixels == TRANSPARENT
        if self._keeps_border:
            is_fixed[:, [0, -1]] = is_fixed[[0, -1]] = True
        required = np.where(is_fixed, labels, np.uint16(UNCONSTRAINED))
        frame = LabeledFrame(reference, labels, required)
        if self._references.is_cached:
            self._cache[position] = frame
        return frame

    def _build_problem(
        self, frame: LabeledFrame, displayed: Symbols, rd_lambda: float
    ) -> FrameProblem:
        """Return the problem of encoding `frame` after the (H, W) entries `displayed`."""
        reference, mosaic = frame.reference, frame.reference.mosaic
        points = reference.drift * np.float32(rd_lambda / (rd_lambda + HALF_SMOOTHING_LAMBDA))
        points += reference.points
        planes = reference.weights.ravel(), reference.smoothness.ravel(), frame.labels.ravel()
        indices = np.arange(frame.labels.size, dtype=np.int32).reshape(frame.labels.shape)
        required = self._constrain_static_pixels(frame, mosaic.gather(displayed), rd_lambda)
        return FrameProblem(
            LzwTargets(points.reshape(3, -1), *planes),
            mosaic.scatter(indices, np.broadcast_to(np.int32(0), displayed.shape)),
            mosaic.scatter(required, displayed),
            rd_lambda,
        )

    def _constrain_static_pixels(
        self, frame: LabeledFrame, displayed: Symbols, rd_lambda: float
    ) -> Symbols:
        """Return `frame.required` with the `displayed` entry for static pixels.

        A flat pixel that is near that entry keeps it too, or noise in a video would flicker.
        """
        is_free = frame.required == UNCONSTRAINED
        required = np.where(frame.reference.is_static & is_free, displayed, frame.required)
        is_changed = (required != displayed) & ~is_free & (required != self._background)
        offsets = np.flatnonzero(is_changed)
        entries = displayed.take(offsets)
        axes = zip(frame.reference.points, self._centers.T, strict=False)
        errors = sum((axis.take(offsets) - center.take(entries)) ** 2 for axis, center in axes)
        is_near = errors <= min(FLAT_TOLERANCE**2, rd_lambda)
        required.put(offsets[is_near], entries[is_near])
        return required

    def _encode_frame(
        self, problem: FrameProblem, canvas: Symbols, forced: gif.Mask, codes_hint: int
    ) -> tuple[Box, Symbols, Symbols]:
        """Return a box that covers the `forced` pixels, its codes, and the updated `canvas`.

        `codes_hint` is the expected number of codes, which determines the number of bands.
        """
        band_count = min(1 << max((codes_hint // BAND_CODES).bit_length() - 1, 0), MAX_BANDS)
        box = find_bounding_box(forced | (problem.required != canvas))
        while True:
            updated = canvas.copy()
            parse = partial(self._parse_band, problem, updated)
            codes = np.concatenate(map_parallel(parse, _split_box(box, band_count), self._jobs))
            changed_box = find_bounding_box(forced | (updated != canvas))
            if canvas[changed_box].size > REPARSE_FRACTION * canvas[box].size:
                return box, codes, updated
            box = changed_box

    def _parse_band(self, problem: FrameProblem, canvas: Symbols, box: Box) -> Symbols:
        """Return the LZW codes of `box`, and update `canvas[box]` in place."""
        targets, target_indices, required, rd_lambda = problem
        centers, transparent, (height, width) = self._centers, self._transparent, canvas[box].shape
        region = LzwRegion(target_indices[box].ravel(), required[box].ravel(), canvas[box].ravel())
        codes = np.empty(2 * height * width, np.uint16)
        tree, scratch = _build_tree(centers, self._first_symbols), _allocate_scratch(width)
        count = parse_lzw(region, targets, centers, transparent, rd_lambda, tree, scratch, codes)
        canvas[box] = region.canvas.reshape(height, width)
        return codes[:count].copy()


def _split_box(box: Box, band_count: int) -> list[Box]:
    rows, columns = box
    height = rows.stop - rows.start
    edges = {rows.start + height * band // band_count for band in range(band_count + 1)}
    return [(slice(top, bottom), columns) for top, bottom in pairwise(sorted(edges))]


def _build_tree(centers: FloatArray, first_symbols: NDArray[np.int32]) -> LzwTree:
    """Return an empty dictionary, with a block of `first_symbols` (K, LANES) for each entry."""
    block_count = MAX_CODES + len(first_symbols)
    tree = LzwTree(
        np.zeros((MAX_CODES, 3), np.int32),
        allocate_aligned(block_count, 4, LANES),
        np.empty((block_count, LANES), np.int32),
        np.full((block_count, 2), NONE, np.int32),
    )
    blocks = tree.blocks[MAX_CODES:].swapaxes(1, 2)
    blocks[:] = centers[first_symbols]
    blocks[..., SYMBOL_ROW] = tree.codes[MAX_CODES:] = first_symbols
    # A short row is padded with its first symbol.
    blocks[:, 1:][first_symbols[:, 1:] == first_symbols[:, :1]] = EMPTY_LANE
    return tree


def _allocate_scratch(width: int) -> LzwScratch:
    return LzwScratch(
        allocate_aligned(2 * MAX_BLOCKS, 4, LANES),
        np.empty(2 * MAX_BLOCKS, np.int32),
        np.empty((MAX_BLOCKS * LANES + 1, 3), np.int32),
        np.zeros((width, 3), np.float32),
        np.empty(MAX_CODES, np.int32),
    )
