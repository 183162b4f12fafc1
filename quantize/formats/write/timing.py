"""Rounds and splits frame durations to fit a format's time resolution and limits."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from quantize.core.model import Frame

MIN_FRAME_MS = 11  # browsers lengthen a shorter frame
GIF_TICK_MS = 10
MIN_GIF_FRAME_MS = 2 * GIF_TICK_MS


def build_timeline(frames: Sequence[Frame], tick_ms: int, min_duration_ms: int) -> dict[int, int]:
    """Return the duration in ms of each displayed frame, by frame index.

    Durations are multiples of `tick_ms` and at least `min_duration_ms`; a frame with no time left
    is dropped. Start times are rounded, not durations, which preserves the total duration.
    """
    times = accumulate((frame.duration_ms for frame in frames), initial=0.0)
    *starts, total = (tick_ms * round(time / tick_ms) for time in times)
    schedule = [(0, 0)]  # frame index and start time
    for frame_index, start in enumerate(starts[1:], 1):
        end = starts[frame_index + 1] if frame_index + 1 < len(starts) else total
        earliest = max(start, schedule[-1][1] + min_duration_ms)
        if earliest < end and total - earliest >= min_duration_ms:
            schedule.append((frame_index, earliest))
    boundaries = [start for _, start in schedule] + [
        max(total, min_duration_ms) if len(frames) > 1 else 0
    ]
    return {
        frame_index: end - start
        for (frame_index, _), (start, end) in zip(schedule, pairwise(boundaries), strict=True)
    }


def split_duration(duration: int, max_duration: int) -> list[int]:
    """Split `duration` into the fewest parts of at most `max_duration`.

    The parts differ by at most 1, so none is short enough for a browser to lengthen it.
    """
    part_count = max(math.ceil(duration / max_duration), 1)
    return [(duration + index) // part_count for index in range(part_count)]
