"""`--min-region`: removes small 4-connected regions of equal indices."""

from collections.abc import Sequence

import numpy as np

from quantize.color.spaces import WorkingSpace
from quantize.core.errors import QuantizeError
from quantize.core.model import Colors, Indices
from quantize.core.parallel import map_parallel
from quantize.core.spool import get_lazy_frames, map_batches
from quantize.kernels.regions import BATCH_SIZE, RegionColors, RegionForest, merge_small_regions
from quantize.measure.usage import count_indices
from quantize.remap.nearest import RemapResult, get_index_dtype

MAX_FRAME_PIXELS = 2**31 - 1  # pixel indices are int32


def remove_small_regions(
    frames: Sequence[Colors],
    palette: Colors,
    space: WorkingSpace,
    dimensions: int,
    remapped: RemapResult,
    min_region: int,
    jobs: int,
) -> tuple[RemapResult, int]:
    """Merge each region of under `min_region` pixels into a neighbor.

    Return the new indices and the number of small regions that remain, because transparent
    pixels must stay transparent and opaque pixels opaque.
    """
    if (size := max(frame.size for frame in get_lazy_frames(frames))) > MAX_FRAME_PIXELS:
        raise QuantizeError(f"has {size:,} pixels; --min-region takes {MAX_FRAME_PIXELS:,} at most")
    centers, k = space.to_coordinates(palette, dimensions), len(palette)
    remaining: list[int] = []  # small regions, per frame

    def merge_frame(frame_index: int) -> Indices:
        pixels = frames[frame_index]
        indices = remapped.index_map.astype(np.int32)[remapped.raw_indices[frame_index]]
        parents, successors, links = np.empty((3, pixels.size), np.int32)
        buckets = np.empty(min(min_region, pixels.size), np.int32)
        forest = RegionForest(parents, successors, links, buckets, np.empty(dimensions))
        scratch = np.empty(BATCH_SIZE, np.uint32), np.empty((dimensions, BATCH_SIZE), np.float32)
        source = RegionColors(pixels.ravel(), palette, centers, *scratch)
        parameters = pixels.shape[1], source, space.conversion, forest
        remaining.append(merge_small_regions(indices.ravel(), *parameters))
        return indices.astype(get_index_dtype(k))

    def merge_batch(_: Sequence[Colors], batch: slice) -> list[Indices]:
        return map_parallel(merge_frame, range(batch.start, batch.stop), jobs)

    merged = map_batches(merge_batch, frames, jobs)
    return RemapResult(merged, np.arange(k), count_indices(merged, k)), sum(remaining)
