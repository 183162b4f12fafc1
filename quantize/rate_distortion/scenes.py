"""One palette and one search per scene, for a GIF of natural video.

At a scene cut every pixel is encoded again, so a new palette causes no flicker.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from quantize.color.histogram_cache import HistogramCache
from quantize.core.choices import MAX_INDEXED_K, MAX_K
from quantize.core.errors import SizeLimitError
from quantize.core.model import (
    Colors,
    DecodedImage,
    Indices,
    PaletteFit,
    QuantizedImage,
    view_channels,
)
from quantize.core.settings import RateDistortionTarget
from quantize.core.spool import FileContents, get_memory_limit, store_like
from quantize.formats.write import gif
from quantize.formats.write.timing import GIF_TICK_MS
from quantize.measure.ssimulacra2 import average_scores
from quantize.palette.builder import PaletteBuilder
from quantize.palette.entries import sort_palette
from quantize.rate_distortion.search import PaletteSearch
from quantize.rate_distortion.task import EncodedResult
from quantize.remap.nearest import get_index_dtype

HISTOGRAM_STRIDE = 4  # pixels
HISTOGRAM_LEVELS = 8  # per channel
MIN_CUT_DISTANCE = 0.4  # 1 - histogram intersection of consecutive frames
MIN_SCENE_FRAMES = 6  # a shorter scene, such as a flash, is merged with its neighbor
MAX_SCENES = MAX_K // MAX_INDEXED_K  # so that the union of the palettes fits in a result
TABLE_BYTES = 3 * MAX_INDEXED_K  # local color table of each frame outside the longest scene
MAX_TABLE_FRACTION = 0.15  # of `max_bytes`; above it, local tables cost more than they gain
ALLOCATION_LOG2_LAMBDA = 3.0  # `max_bytes` is divided in proportion to the sizes at this value


def optimize_scenes(search: PaletteSearch, target: RateDistortionTarget) -> EncodedResult:
    """Return the result with one palette per scene, or that of `search` if they do not fit."""
    scenes = _detect_scenes(search.task.reference.pixels)
    if len(scenes) == 1:
        return search.optimize(target)
    if target.quality is not None:
        unbounded = target._replace(max_bytes=None)
        parts = [_create_scene_search(search, scene).optimize(unbounded) for scene in scenes]
        result = _merge_results(search, parts)
        del parts  # frees their frames
        if target.max_bytes is None or result.contents.size <= target.max_bytes:
            return result
    assert target.max_bytes
    table_bytes = TABLE_BYTES * sum(sorted(scene.stop - scene.start for scene in scenes)[:-1])
    if table_bytes <= MAX_TABLE_FRACTION * target.max_bytes:
        with suppress(SizeLimitError):  # a scene may exceed its budget
            searches = [_create_scene_search(search, scene) for scene in scenes]
            parts = _optimize_within_budget(searches, target.max_bytes - table_bytes)
            return _merge_results(search, parts)
    return search.optimize(target._replace(quality=None))


def _detect_scenes(frames: Sequence[Colors]) -> list[slice]:
    """Split `frames` into at most `MAX_SCENES` scenes, at the largest histogram distances."""
    pairs = pairwise(map(_compute_histogram, frames))
    distances = [1 - np.minimum(*pair).sum() / pair[0].sum() for pair in pairs]
    scene_cuts = [0, len(frames)]
    for index in np.argsort(np.negative(distances), kind="stable").tolist():
        if distances[index] < MIN_CUT_DISTANCE or len(scene_cuts) > MAX_SCENES:
            break
        if all(abs(index + 1 - scene_cut) >= MIN_SCENE_FRAMES for scene_cut in scene_cuts):
            scene_cuts.append(index + 1)
    return [slice(*bounds) for bounds in pairwise(sorted(scene_cuts))]


def _compute_histogram(pixels: Colors) -> NDArray[np.intp]:
    channels = view_channels(pixels[::HISTOGRAM_STRIDE, ::HISTOGRAM_STRIDE].copy())[..., :3]
    bins = (channels // (256 // HISTOGRAM_LEVELS)) @ HISTOGRAM_LEVELS ** np.arange(3)
    return np.bincount(bins.ravel(), minlength=HISTOGRAM_LEVELS**3)


def _create_scene_search(search: PaletteSearch, scene: slice) -> PaletteSearch:
    task, jobs = search.task, search.task.encoder.jobs
    delays = gif.compute_delays(task.reference)  # rounded together, so errors do not accumulate
    frames = [
        frame._replace(duration_ms=delays.get(index, 0) * GIF_TICK_MS)
        for index, frame in enumerate(task.reference.frames[scene], scene.start)
    ]
    image = DecodedImage(frames, task.reference.profile, play_count=1)
    histograms = HistogramCache(image.pixels, jobs).sample_if_large()
    builder = PaletteBuilder(histograms, image.profile, task.builder.settings, jobs)
    return PaletteSearch(task._replace(reference=image, builder=builder), search.k)


def _optimize_within_budget(searches: Sequence[PaletteSearch], budget: int) -> list[EncodedResult]:
    """Divide `budget` bytes among the scenes. Bytes that one leaves unused go to later ones."""
    sizes, results = [search.estimate_size(ALLOCATION_LOG2_LAMBDA) for search in searches], []
    for index, search in enumerate(searches):
        max_bytes = int(budget * sizes[index] / sum(sizes[index:]))
        results.append(search.optimize(RateDistortionTarget(None, max(max_bytes, 1))))
        budget -= results[-1].contents.size
    return results


def _merge_results(search: PaletteSearch, parts: Sequence[EncodedResult]) -> EncodedResult:
    """Concatenate the scenes in `parts` into one result, with the union of their palettes."""
    reference = search.task.reference
    palette = np.unique(np.concatenate([part.palette_fit.palette for part in parts]))
    index_maps = [palette.searchsorted(part.palette_fit.palette) for part in parts]
    counts = np.zeros(len(palette), np.int64)
    for part, index_map in zip(parts, index_maps, strict=True):
        counts[index_map] += part.pixel_counts
    union = PaletteFit(palette, max(search.k, len(palette)), search.largest.fit)
    fit, counts, positions = sort_palette(union, counts)
    sorted_indices: Indices = positions.astype(get_index_dtype(len(palette)))
    frames = (
        sorted_indices[index_map].take(frame)
        for part, index_map in zip(parts, index_maps, strict=True)
        for frame in part.image.indices
    )
    image = QuantizedImage(reference, fit.palette, store_like(reference.pixels, frames))
    score = average_scores([part.score for part in parts for _ in part.image.reference.frames])
    longest = max(range(len(parts)), key=lambda index: len(parts[index].image.indices))
    chunks = gif.concatenate_scenes(reference, [part.contents for part in parts], longest)
    contents = FileContents(chunks, get_memory_limit(reference.pixels))
    return EncodedResult(image, fit, counts, score, contents)
