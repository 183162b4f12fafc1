"""Trims an animation, changes its speed, and resamples it to a frame rate."""

import math
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from quantize.core.choices import ImageFormat
from quantize.core.errors import QuantizeError, UnsupportedError
from quantize.core.model import DecodedImage
from quantize.core.settings import TimeRange, TimingSettings
from quantize.core.text import format_count
from quantize.formats.write import WRITERS
from quantize.formats.write.timing import MIN_GIF_FRAME_MS

# Files round timestamps (GIF to 10 ms), so a frame this late still counts as on its tick.
MAX_DELAY_SECONDS = 0.006
MAX_DELAY_TICKS = 0.3
MIN_OVERLAP_SECONDS = 0.001  # a shorter overlap with the trim range is rounding error
TIMING_FLAGS = ("--fps", "--trim", "--loop", "--speed", "--hold")  # in the order of the fields
TIME_EPSILON = 1e-9  # seconds
MIN_ACCELERATED_SECONDS = MIN_GIF_FRAME_MS / 1000  # of a frame that `speed` shortens


class FrameSelector:
    """Selects frames for `timing`. Each lasts until the next, and none is repeated.

    No frame starts within `min_seconds` of the previous one, unless `timing` has a frame rate.
    """

    def __init__(self, timing: TimingSettings, min_seconds: float = 0) -> None:
        self._trim, self._fps, self._speed = timing.trim or TimeRange(), timing.fps, timing.speed
        self._hold_seconds = timing.hold_seconds
        self._min_seconds = 0 if timing.fps else min_seconds
        if timing.speed > 1 and (timing.fps or math.inf) > 1 / MIN_ACCELERATED_SECONDS:
            self._fps, self._min_seconds = None, MIN_ACCELERATED_SECONDS
        self._starts: list[float] = []
        self.dropped_count = 0  # of the frames within the trim range
        self._end = self._source_end = 0.0

    def select_nonempty[Item](self, frames: Iterable[tuple[float, float, Item]]) -> Iterator[Item]:
        """Call `select`, and raise `QuantizeError` if it yields nothing."""
        yield from self.select(frames)
        if not self._starts:
            end = round(self._source_end, 2)
            raise QuantizeError(
                f"ends at {end:g} s, before --trim starts" if self._source_end else "has no frames"
            )

    def select[Item](self, frames: Iterable[tuple[float, float, Item]]) -> Iterator[Item]:
        """Yield the selected items of ordered (start, end, item) `frames`, timed in seconds."""
        trim_start, trim_end = self._trim
        for start, end, item in frames:
            self._source_end = end
            if end <= start or (trim_start and end <= trim_start + MIN_OVERLAP_SECONDS):
                continue
            self._end = (min(end, trim_end) - trim_start) / self._speed
            tick_time = self._snap_to_tick(max(start - trim_start, 0) / self._speed)
            if self._starts and self._min_seconds:
                tick_time = max(tick_time, self._starts[-1] + self._min_seconds)
            if not self._starts or tick_time < self._snap_to_tick(self._end) - TIME_EPSILON:
                self._starts.append(tick_time if self._starts else 0)
                yield item
            else:
                self.dropped_count += 1
            if end >= trim_end - MIN_OVERLAP_SECONDS:
                break

    def get_durations_ms(self) -> list[float]:
        """Return the durations of the selected frames. The last ends at the exact end time.

        Durations are integers, because browsers truncate the duration of each frame.
        """
        timestamps = (
            round(1000 * time) for time in (*self._starts, self._end + self._hold_seconds)
        )
        return [end - start for start, end in pairwise(timestamps)]

    def _snap_to_tick(self, time: float) -> float:
        if not self._fps:
            return time
        tolerance = min(MAX_DELAY_SECONDS * self._fps, MAX_DELAY_TICKS)
        return math.ceil(time * self._fps - tolerance) / self._fps


def count_selected_frames(intervals: Iterable[tuple[float, float]], timing: TimingSettings) -> int:
    """Count the frames that `timing` keeps, given each one's start and end in seconds."""
    selector = FrameSelector(timing)
    return sum(selector.select((start, end, 1) for start, end in intervals))


def apply_timing(image: DecodedImage, timing: TimingSettings) -> DecodedImage:
    """Return the fully decoded animation `image` with `timing` applied."""
    if timing == TimingSettings():
        return image
    if image.play_count is None:
        flags = zip(TIMING_FLAGS, timing, TimingSettings(), strict=True)
        flag = next(flag for flag, value, default in flags if value != default)
        raise UnsupportedError(
            f"is not animated, so {flag} has no use; images are joined by --fps with -o FILE"
        )
    if timing.play_count is not None:
        image = image._replace(play_count=timing.play_count)
    if timing._replace(play_count=None) == TimingSettings():
        return image
    selector = FrameSelector(timing)
    timestamps = accumulate((frame.duration_ms / 1000 for frame in image.frames), initial=0.0)
    intervals = zip(pairwise(timestamps), image.frames, strict=True)
    selected = [*selector.select_nonempty((start, end, frame) for (start, end), frame in intervals)]
    durations = zip(selected, selector.get_durations_ms(), strict=True)
    frames = [frame._replace(duration_ms=duration_ms) for frame, duration_ms in durations]
    has_all_frames = len(frames) == len(image.frames)
    return image._replace(frames=frames, is_exact=image.is_exact and has_all_frames)


def describe_dropped_frames(format: ImageFormat, count: int) -> str:
    """Return the note for `count` frames that exceed the frame rate of `format`."""
    max_fps, frames = 1000 // WRITERS[format].min_frame_ms, format_count(count, "frame")
    return f"{format.upper()} shows at most {max_fps} frames a second, so it drops {frames}"
