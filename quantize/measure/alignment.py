"""Aligns the frames of two images for comparison."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np

from quantize.core.errors import QuantizeError
from quantize.core.model import Colors, DecodedImage, FramePair
from quantize.core.spool import get_lazy_frames

DURATION_TOLERANCE_MS = 10  # GIF rounds an animation's duration to this


def pair_frames(original: DecodedImage, other: DecodedImage) -> list[FramePair]:
    """Return each frame of `original` with the corresponding frame of `other`."""
    return list(zip(original.pixels, align_frames(original, other), strict=True))


def align_frames(original: DecodedImage, other: DecodedImage) -> list[Colors]:
    """Return the frame of `other` for each frame of `original`, by time if the counts differ.

    Raise `QuantizeError` if their sizes or total durations differ.
    """
    frames = [*other.pixels]
    if len(frames) == 1 and original.is_animated:  # all its frames were merged into a still
        frames *= len(original.frames)
    elif len(original.frames) != len(frames):
        frames = [frames[index] for index in _match_by_time(original, other)]
    for original_frame, frame in zip(get_lazy_frames(original.pixels), frames, strict=True):
        if original_frame.shape != frame.shape:
            actual, expected = (f"{w}x{h}" for h, w in (frame.shape, original_frame.shape))
            raise QuantizeError(f"is {actual} where the original is {expected}")
    return frames


def _match_by_time(original: DecodedImage, other: DecodedImage) -> list[int]:
    """Return the index of the frame of `other` displayed at the midpoint of each original frame."""
    end_times = [*accumulate(frame.duration_ms for frame in original.frames)]
    *boundaries, total_ms = accumulate(frame.duration_ms for frame in other.frames)
    if not end_times[-1] or not np.isclose(end_times[-1], total_ms, atol=DURATION_TOLERANCE_MS):
        frame_count = len(other.frames)
        raise QuantizeError(f"has {frame_count} frames where the original has {len(end_times)}")
    timed_frames = zip(end_times, original.frames, strict=True)
    return [bisect_right(boundaries, end - frame.duration_ms / 2) for end, frame in timed_frames]
