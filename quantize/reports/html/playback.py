"""Encodes the frames of an animation for the page's player, within a budget of bytes."""

import math
from collections.abc import Sequence
from string.templatelib import Template
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from PIL import Image

from quantize.core.model import Colors, QuantizedImage, find_bounding_box, view_channels
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.core.spool import FileContents, open_temporary_file, translate_spool_errors
from quantize.formats.chunks import PNG_SIGNATURE
from quantize.reports import previews
from quantize.reports.html import images
from quantize.reports.html.markup import count_html_bytes
from quantize.reports.previews import Size

# The pixels of all patches. This bounds the encoding time, and a browser's memory and seek time.
MAX_PATCH_PIXELS = 100_000_000
TIMELINE_BYTES_PER_FRAME = 24  # an upper bound on a frame's index and start time, as text
MAX_PREVIEW_SIDE = 640  # pixels; two previews side by side fill the page
MIN_PREVIEW_SIDE = 320  # pixels; frames are omitted rather than made smaller
MAX_PREVIEW_FRAMES = 300  # bounds the time for resizing
FULL_SIZE_QUALITY = 85  # of the original, where it plays beside an exact result
PREVIEW_QUALITY = 70
NOISE_LEVELS = 6  # a lossy track ignores smaller changes, which are within its encoding error


class PlaybackPlan(NamedTuple):
    """The frames that a player shows, their size, and the lossy quality of each track."""

    frame_indices: Sequence[int]  # ascending, from 0
    size: Size
    original_quality: int | None = None  # None is lossless
    result_quality: int | None = None


class Playback(NamedTuple):
    """The patches of both tracks: `img` elements that each update a rectangle at one step."""

    plan: PlaybackPlan
    original_patches: list[Template]
    result_patches: list[Template]
    budget_usage: float  # over 1 if encoding stopped early; then an estimate for the whole plan

    @property
    def is_complete(self) -> bool:
        return self.budget_usage <= 1


class TrackEncoder:
    """Encodes each frame of one track as a patch: the rectangle that differs from the canvas.

    `quality` is that of lossy WebP, or None for a lossless track.
    """

    def __init__(self, size: Size, quality: int | None) -> None:
        self.patches: list[Template] = []
        self.byte_count = self.pixel_count = 0
        self._quality = quality
        self._canvas: Colors = np.full(size[::-1], TRANSPARENT, np.uint32)

    def add_frame(self, step: int, pixels: Colors) -> None:
        """Append the patch that updates the canvas to `pixels`, if it needs one."""
        changed = self._find_changes(pixels)
        if not changed.any():
            return
        rows, columns = box = find_bounding_box(changed)
        patch, is_blended = pixels[box], False
        if self._quality is None:
            # Unchanged pixels compress best if they are transparent, which requires blending.
            is_blended = not changed[box].all() and int(patch[changed[box]].min()) >= OPAQUE
            uri = images.encode_lossless(patch * changed[box] if is_blended else patch)
        else:
            uri = images.encode_lossy(patch, self._quality)
        fields = f"{step} {columns.start} {rows.start} {is_blended:d}"
        self.patches.append(t'<img src="{uri}" data-patch="{fields}" alt>')
        self._canvas[box] = patch
        self.byte_count += count_html_bytes(self.patches[-1])
        self.pixel_count += patch.size

    def _find_changes(self, pixels: Colors) -> NDArray[np.bool_]:
        """Return where `pixels` differ from the canvas; in a lossy track, by more than noise."""
        if self._quality is None:
            return pixels != self._canvas
        new, old = view_channels(np.ascontiguousarray(pixels)), view_channels(self._canvas)
        exceeds = np.maximum(new, old) - np.minimum(new, old) > NOISE_LEVELS
        return exceeds.view(np.uint32)[..., 0] != 0


def encode_playback(quantized: QuantizedImage, plan: PlaybackPlan, max_bytes: float) -> Playback:
    """Encode `plan`, and stop as soon as it exceeds `max_bytes` or `MAX_PATCH_PIXELS`."""
    original = TrackEncoder(plan.size, plan.original_quality)
    result = TrackEncoder(plan.size, plan.result_quality)
    usage = 0.0
    for step, frame in enumerate(previews.select_frames(quantized, plan.frame_indices)):
        original.add_frame(step, previews.render_original(frame, plan.size))
        result.add_frame(step, previews.render_result(frame, plan.size))
        byte_count = original.byte_count + result.byte_count + TIMELINE_BYTES_PER_FRAME * (step + 1)
        pixel_count = original.pixel_count + result.pixel_count
        usage = max(byte_count / max_bytes, pixel_count / MAX_PATCH_PIXELS)
        if usage > 1:
            return Playback(plan, [], [], usage * len(plan.frame_indices) / (step + 1))
    return Playback(plan, original.patches, result.patches, usage)


def encode_preview_playback(
    quantized: QuantizedImage, worst_index: int, max_bytes: float
) -> Playback:
    """Return a lossy playback within `max_bytes` that includes the frame `worst_index`.

    The size is reduced to `MIN_PREVIEW_SIDE` first, and then frames are omitted.
    """
    durations = [frame.duration_ms for frame in quantized.reference.frames]
    side = min(max(previews.get_frame_size(quantized)), MAX_PREVIEW_SIDE)
    frame_count = min(len(durations), MAX_PREVIEW_FRAMES)
    while True:
        frame_indices = sorted({*_sample_frame_indices(durations, frame_count), worst_index})
        size = previews.fit_frame_size(quantized, (side, side))
        plan = PlaybackPlan(frame_indices, size, PREVIEW_QUALITY, PREVIEW_QUALITY)
        playback = encode_playback(quantized, plan, max_bytes)
        if playback.is_complete:
            return playback
        factor = images.BUDGET_MARGIN / playback.budget_usage
        min_side = min(side, MIN_PREVIEW_SIDE) if frame_count > 1 else 1
        ideal_side = side * math.sqrt(factor)
        side = max(int(ideal_side), min_side)
        frame_count = max(int(frame_count * min((ideal_side / side) ** 2, 1)), 1)


def _sample_frame_indices(durations: Sequence[float], count: int) -> Sequence[int]:
    """Return `count` indices from 0, with repeats, or all indices if there are no more than that.

    Half of a frame's weight is its duration, so that a frame with a long duration is not omitted.
    """
    if count >= len(durations):
        return range(len(durations))
    weights = np.divide(durations, sum(durations)) + 1 / len(durations)
    ends = weights.cumsum()
    return ends.searchsorted(np.arange(count) * ends[-1] / count, "right").tolist()


def count_written_frames(contents: FileContents, reference_frame_count: int) -> int:
    """Return the number of frames in the animation `contents`, without decoding them."""
    if next(iter(contents)).startswith(PNG_SIGNATURE):
        return reference_frame_count  # only the GIF and WebP encoders merge frames
    # Pillow scans a GIF in constant memory, whereas `read_header` loads the whole file.
    with open_temporary_file() as file:
        with translate_spool_errors():
            file.writelines(contents)
            file.flush()
        return getattr(Image.open(file), "n_frames", 1)
