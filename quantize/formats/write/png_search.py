"""Searches for the smallest lossless PNG layout, by compressing a sample of the rows."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, pairwise
from typing import NamedTuple

import deflate
import numpy as np
from numpy.typing import NDArray

from quantize.core.choices import MAX_INDEXED_K
from quantize.core.model import Colors, Indices, view_channels
from quantize.core.parallel import choose_thread_count, map_parallel, split_rows
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.core.settings import EncoderSettings
from quantize.core.spool import count_elements, derive_frames, get_lazy_frames
from quantize.formats.chunks import GRAY, GRAY_ALPHA, TRUECOLOR, TRUECOLOR_ALPHA
from quantize.formats.write.png_layout import GRAY_STEP_BY_DEPTH, FramePatches, PngLayout
from quantize.kernels.palette_order import order_palette
from quantize.kernels.png_filters import MIN_ABSOLUTE_SUM, MIN_DISTINCT_PAIRS
from quantize.kernels.scanlines import AVERAGE, NONE, PAETH, SUB, UP
lazy from quantize.formats.write.gif import find_transparent_index

LUMA_WEIGHTS = (299, 587, 114)
# Tuned on web graphics and on photographs, in color and in gray.
BAND_ROWS = 16  # enough to measure the gain from matches with the rows above
BAND_COLUMNS = 1 << 14  # from about this width, deflate's window holds only the row above
SAMPLE_DIVISOR = 8  # the image's pixel count over the sample's, within the next two bounds
MIN_SAMPLE_PIXELS = 1 << 17
MAX_SAMPLE_PIXELS = 1 << 19  # pixels
QUICK_LEVEL = 5  # libdeflate's level for the first round
FINAL_LEVEL = 10  # libdeflate's level for the finalists
# Maximum ratios of a first-round size to the smallest one.
MAX_PAETH_RATIO = 1.1  # for the other filters to be tried
MAX_FINALIST_RATIO = 1.05
MAX_UNFILTERED_RATIO = 1.2  # long, distant matches in unfiltered rows gain most at FINAL_LEVEL
MAX_ESTIMATE_RATIO = 2  # of a quick estimate of a truecolor file's size to its final size
MAX_TABLE_FRACTION = 0.05  # if PLTE and tRNS are more of the file, truecolor is tried


class LayoutTrial(NamedTuple):
    """A layout with the estimated bytes of its pixel data and tables."""

    size: float
    layout: PngLayout


class RowSample:
    """Evenly spaced bands of rows, or all of a small image."""

    def __init__(self, patches: Sequence[Indices]) -> None:
        pixel_count = count_elements(patches)
        self.bands = [*_sample_bands(patches)]
        has_one_width = len({band.shape[1] for band in self.bands}) == 1
        if pixel_count > MIN_SAMPLE_PIXELS and has_one_width:  # one band takes fewer calls
            self.bands = [np.concatenate(self.bands)]
        self._scale = pixel_count / count_elements(self.bands)

    def run_trial(self, layout: PngLayout, rule: int, level: int = QUICK_LEVEL) -> LayoutTrial:
        """Compress the sample in `layout` with the filter `rule`, at libdeflate's `level`."""
        layout = layout._replace(filter_rule=rule)
        scanlines = b"".join(layout.encode_scanlines(band).data for band in self.bands)
        size = len(deflate.deflate_compress(scanlines, level))
        return LayoutTrial(size * self._scale + len(layout.table_chunks), layout)


def search_encoding(
    frames: Sequence[Indices], patches: FramePatches, settings: EncoderSettings, allows_gray: bool
) -> tuple[FramePatches, PngLayout]:
    """Return the patches of `frames`, blended or not, and the layout that give the smallest file.

    Blending can enlarge the file, because its transparent entry can raise the bit depth.
    """
    unblended = patches, _search_layout(patches, settings.keeps_palette, allows_gray)
    if not (masked := _mask_unchanged_pixels(patches, frames, settings.jobs)):
        return unblended
    # Pillow ignores a gray color key when it blends.
    blended = masked, _search_layout(masked, settings.keeps_palette, allows_gray=False)
    return min(unblended, blended, key=lambda encoding: _estimate_size(*encoding))


def may_fit_as_truecolor(frames: Sequence[Colors], max_bytes: int) -> bool:
    """Return False if a sample shows that `frames` cannot be stored losslessly in `max_bytes`."""
    levels = view_channels(np.concatenate([band.ravel() for band in _sample_bands(frames[:1])]))
    levels = levels[:, : 3 if levels[:, 3].min() == 255 else 4]
    width = min(frames[0].shape[1], BAND_COLUMNS, len(levels) - 1)
    vertical = levels[width:] - levels[: len(levels) - width]
    residuals = levels, vertical, np.diff(vertical, axis=0)
    size = min(len(deflate.deflate_compress(each.tobytes(), QUICK_LEVEL)) for each in residuals)
    pixel_count = frames[0].size + sum(
        np.count_nonzero(previous != frame) if previous.shape == frame.shape else frame.size
        for previous, frame in pairwise(frames)
    )
    return size * pixel_count / len(levels) <= MAX_ESTIMATE_RATIO * max_bytes


def _mask_unchanged_pixels(
    patches: FramePatches, frames: Sequence[Indices], jobs: int
) -> FramePatches | None:
    """Make unchanged pixels transparent in each frame that this shrinks; None if there is none."""
    boxes, unmasked, palette, _ = patches
    if len(frames) == 1 or len(palette) > MAX_INDEXED_K:
        return None
    if (transparent_index := find_transparent_index(palette, len(frames))) is None:
        return None
    has_alpha = palette.min() < OPAQUE

    def find_changes(index: int) -> NDArray[np.bool_]:
        return unmasked[index] != frames[index - 1][boxes[index]]

    def mask_frame(index: int) -> Indices:
        return np.where(find_changes(index), unmasked[index], np.uint8(transparent_index))

    def is_smaller_masked(index: int) -> bool:
        # Only an opaque pixel replaces the pixel that it is blended over.
        if has_alpha and (palette[unmasked[index][find_changes(index)]] < OPAQUE).any():
            return False
        return _measure_deflated_size(mask_frame(index)) < _measure_deflated_size(unmasked[index])

    candidates = range(1, len(frames))
    thread_count = choose_thread_count(count_elements(unmasked), jobs)
    blended = {*compress(candidates, map_parallel(is_smaller_masked, candidates, thread_count))}
    if not blended:
        return None
    indices = derive_frames(
        unmasked, lambda index: mask_frame(index) if index in blended else unmasked[index]
    )
    if transparent_index == len(palette):
        palette = np.append(palette, np.uint32(TRANSPARENT))
    return FramePatches(boxes, indices, palette, blended)


def _measure_deflated_size(indices: Indices) -> int:
    return len(deflate.deflate_compress(indices.tobytes(), QUICK_LEVEL))


def _estimate_size(patches: FramePatches, layout: PngLayout) -> float:
    """Estimate the file's bytes. Bands are compressed separately: no match crosses frames."""
    bands = [*_sample_bands(patches.indices)]
    scanlines = map(layout.encode_scanlines, bands)
    size = sum(len(deflate.deflate_compress(band, FINAL_LEVEL)) for band in scanlines)
    return size * count_elements(patches.indices) / count_elements(bands) + len(layout.table_chunks)


def _sample_bands(patches: Sequence[Indices]) -> Iterator[Indices]:
    """Yield evenly spaced bands as copies, since a view would keep its whole frame in memory."""
    pixel_count = count_elements(patches)
    sample_size = min(max(pixel_count // SAMPLE_DIVISOR, MIN_SAMPLE_PIXELS), MAX_SAMPLE_PIXELS)
    if pixel_count <= sample_size:
        yield from map(np.ascontiguousarray, patches)
        return
    shapes = (patch.shape for patch in get_lazy_frames(patches))
    grids = [(-(-width // BAND_COLUMNS), -(-height // BAND_ROWS)) for height, width in shapes]
    starts = [*accumulate(map(math.prod, grids), initial=0)]
    band_count = -(-starts[-1] * sample_size // pixel_count)
    for sample_index in range(band_count):
        band_index = (2 * sample_index + 1) * starts[-1] // (2 * band_count)
        frame_index = bisect_right(starts, band_index) - 1
        column, row = divmod(band_index - starts[frame_index], grids[frame_index][1])
        top, left = row * BAND_ROWS, column * BAND_COLUMNS
        yield patches[frame_index][top : top + BAND_ROWS, left : left + BAND_COLUMNS].copy()


def _search_layout(patches: FramePatches, keeps_palette: bool, allows_gray: bool) -> PngLayout:
    """Return the smallest layout. Unless `keeps_palette`, it depends only on the pixel colors."""
    sample = RowSample(patches.indices)
    if keeps_palette:
        layouts = _list_depth_variants(PngLayout.from_palette(patches.palette))
        trials = _run_trials(sample, layouts, layouts)
    else:
        trials = _run_color_type_trials(sample, patches, allows_gray)
    finalists = _select_finalists(trials)
    if len(finalists) == 1:
        return finalists[0]
    trials = [sample.run_trial(layout, layout.filter_rule, FINAL_LEVEL) for layout in finalists]
    return min(trials, key=lambda trial: trial.size).layout


def _select_finalists(trials: list[LayoutTrial]) -> list[PngLayout]:
    """Return the best layout and those that may be smaller at `FINAL_LEVEL`."""
    ranked = sorted(trials, key=lambda trial: trial.size)
    min_size = ranked[0].size
    close = [layout for size, layout in ranked if size <= MAX_FINALIST_RATIO * min_size]
    near = [layout for size, layout in ranked if size <= MAX_UNFILTERED_RATIO * min_size]
    unfiltered = [layout for layout in near if layout.filter_rule == NONE]
    unpacked = [layout for layout in close if layout.depth == 8]
    return [*{id(layout): layout for layout in close[:2] + unfiltered[:1] + unpacked[:1]}.values()]


def _run_color_type_trials(
    sample: RowSample, patches: FramePatches, allows_gray: bool
) -> list[LayoutTrial]:
    """Try the color types and palette orders that can represent the used colors."""
    palette = patches.palette
    is_used, edge_counts = np.zeros(len(palette), bool), np.zeros(len(palette), np.intp)
    for patch in patches.indices:
        edge_counts += np.bincount(patch[:, [0, -1]].ravel(), minlength=len(palette))
        for rows in split_rows(*patch.shape):
            is_used |= np.bincount(patch[rows].ravel(), minlength=len(palette)) > 0
    used_colors = np.unique(palette[is_used])
    gray = [*_build_gray_layouts(used_colors, palette)] if allows_gray else []
    if len(used_colors) > MAX_INDEXED_K:
        direct = gray or [_build_truecolor_layout(used_colors, palette)]
        return _run_trials(sample, direct, direct)

    luma_order = _sort_by_luma(used_colors)
    edge_order = _move_edge_color_first(luma_order, palette, edge_counts)
    index_map = used_colors.searchsorted(palette).astype(np.uint8)
    adjacency_order = _sort_by_adjacency(used_colors, [*map(index_map.take, sample.bands)])
    by_edge, by_luma, by_adjacency = (
        _build_indexed_layouts(order, palette)
        for order in (edge_order, luma_order, adjacency_order)
    )
    trials = _run_trials(sample, gray + by_edge, gray + by_luma + by_adjacency)
    min_size = min(trial.size for trial in trials)
    if not gray and len(by_edge[0].table_chunks) > MAX_TABLE_FRACTION * min_size:
        direct = [_build_truecolor_layout(used_colors, palette)]
        return _run_trials(sample, direct, direct, trials)
    return trials


def _run_trials(
    sample: RowSample,
    unfiltered: list[PngLayout],
    filtered: list[PngLayout],
    previous_trials: Sequence[LayoutTrial] = (),
) -> list[LayoutTrial]:
    """Return `previous_trials` and new ones. Only the best of `filtered` tries every rule."""
    paeth_trials = [sample.run_trial(layout, PAETH) for layout in filtered]
    unfiltered_trials = [sample.run_trial(layout, NONE) for layout in unfiltered]
    trials = [*previous_trials, *unfiltered_trials, *paeth_trials]
    best_paeth = min(paeth_trials, key=lambda trial: trial.size)
    if best_paeth.size <= MAX_PAETH_RATIO * min(trial.size for trial in trials):
        rules = (SUB, UP, AVERAGE, MIN_ABSOLUTE_SUM, MIN_DISTINCT_PAIRS)
        trials += [sample.run_trial(best_paeth.layout, rule) for rule in rules]
    return trials


def _list_depth_variants(layout: PngLayout) -> list[PngLayout]:
    """Return `layout` packed and at 8 bits. Packing hides the matches that start within a byte."""
    return [layout, layout._replace(depth=8)] if layout.depth < 8 else [layout]


def _build_indexed_layouts(entries: Colors, palette: Colors) -> list[PngLayout]:
    """Return the layouts whose PLTE is `entries`, for indices into `palette`."""
    samples = (palette[:, None] == entries).argmax(axis=1, keepdims=True).astype(np.uint8)
    return _list_depth_variants(PngLayout.from_palette(entries)._replace(samples=samples))


def _build_truecolor_layout(used_colors: Colors, palette: Colors) -> PngLayout:
    """Return an RGB layout, or RGBA if a color key cannot represent the alpha of `used_colors`."""
    rgba = view_channels(palette)
    opaque = PngLayout(TRUECOLOR, 8, rgba[:, :3].copy())
    return _add_color_key(opaque, used_colors, palette) or PngLayout(TRUECOLOR_ALPHA, 8, rgba)


def _build_gray_layouts(used_colors: Colors, palette: Colors) -> Iterator[PngLayout]:
    """Yield a gray layout for each bit depth that represents `used_colors` exactly."""
    rgb = view_channels(used_colors)[:, :3]
    if (rgb != rgb[:, :1]).any():
        return
    for depth, step in GRAY_STEP_BY_DEPTH.items():
        if not (rgb % step).any():
            opaque = PngLayout(GRAY, depth, view_channels(palette)[:, :1] // step)
            if keyed := _add_color_key(opaque, used_colors, palette):
                yield keyed
            elif depth == 8:
                yield PngLayout(GRAY_ALPHA, 8, view_channels(palette)[:, 2:].copy())


def _add_color_key(layout: PngLayout, used_colors: Colors, palette: Colors) -> PngLayout | None:
    """Store any transparent pixels as an unused gray. Return None if that cannot be lossless."""
    if used_colors.min() >= OPAQUE:
        return layout
    if layout.samples is None or (used_colors[used_colors != TRANSPARENT] < OPAQUE).any():
        return None
    # Pillow does not scale a key of 2 or 4 bits as it does the pixels, so only 0 is safe there.
    keys = np.arange(1 if layout.depth in (2, 4) else 1 << layout.depth, dtype=np.uint32)
    keys = keys[~np.isin(keys * GRAY_STEP_BY_DEPTH[layout.depth] * 0x010101 | OPAQUE, used_colors)]
    if not len(keys):
        return None
    samples = np.where(palette[:, None] == TRANSPARENT, np.uint8(keys[0]), layout.samples)
    return layout._replace(samples=samples, trns=int(keys[0]).to_bytes(2) * samples.shape[1])


def _sort_by_luma(colors: Colors) -> Colors:
    """Sort by alpha, since tRNS ends at the last translucent entry, and then by luma."""
    rgba = view_channels(colors)
    return colors[np.lexsort((rgba[:, :3] @ np.array(LUMA_WEIGHTS), rgba[:, 3]))]


def _move_edge_color_first(
    entries: Colors, palette: Colors, edge_counts: NDArray[np.intp]
) -> Colors:
    """Move the most frequent edge color to index 0, so that runs cross the filter type bytes.

    `edge_counts` (K,) counts each index of `palette` in the first and last columns.
    """
    colors, inverse = np.unique(palette, return_inverse=True)
    edge_color = colors[np.bincount(inverse, edge_counts).argmax()]
    return entries[np.argsort(entries != edge_color, kind="stable")]


def _sort_by_adjacency(colors: Colors, bands: list[NDArray[np.uint8]]) -> Colors:
    """Order `colors` so that neighbors in `bands`, which index it, have small filter residuals."""
    count = len(colors)
    pairs = [
        (first.astype(np.uint16) * count + second).ravel()
        for band in bands
        for first, second in ((band[:, 1:], band[:, :-1]), (band[1:], band[:-1]))
    ]
    adjacency = np.bincount(np.concatenate(pairs), minlength=count * count).reshape(count, count)
    attachment, cut_weights, order = (
        np.zeros(size, np.int64) for size in (count, count + 1, count)
    )
    order_palette((adjacency + adjacency.T).astype(np.int64), attachment, cut_weights, order)
    ordered = colors[order]
    translucent = np.flatnonzero(ordered < OPAQUE)
    reversal_shortens_trns = len(translucent) and translucent[0] + translucent[-1] >= count
    return ordered[::-1].copy() if reversal_shortens_trns else ordered
