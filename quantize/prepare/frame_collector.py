"""Collects a frame stream into an image, selecting and editing each frame before storing it."""

from collections.abc import Iterator
from contextlib import closing

from quantize.color.spaces import SRGB
from quantize.core.choices import MAX_FRAMES
from quantize.core.errors import QuantizeError
from quantize.core.model import Colors, DecodedImage, Frame
from quantize.core.progress import Progress, report_progress
from quantize.core.rgba import OPAQUE
from quantize.core.settings import PreprocessSettings, SizeLimit, TimeRange
from quantize.core.spool import get_lazy_frames, store_arrays
from quantize.formats.read.frame_stream import FrameStream
from quantize.formats.write import WRITERS
from quantize.prepare.canvas import SequenceCanvas, VideoCanvas
from quantize.prepare.timeline import FrameSelector, count_selected_frames, describe_dropped_frames

MAX_SOURCE_FPS = 1000  # Matroska and FLV timestamps are in milliseconds


def collect_frames(stream: FrameStream, settings: PreprocessSettings) -> DecodedImage:
    """Return the frames of `stream` that `settings` select, cropped and resized, and close it."""
    timing, limit = settings.timing, settings.resize
    if timing.fps and not stream.is_video:  # it is the rate of the source, so every image is kept
        timing = timing._replace(fps=timing.fps * timing.speed)
    canvas: VideoCanvas | SequenceCanvas = SequenceCanvas(settings.crop, limit or SizeLimit())
    if stream.is_video:
        canvas = VideoCanvas(settings.crop, limit)
    # Frames that the format cannot show are dropped here, before they are scaled and stored.
    min_ms = WRITERS[settings.format].min_frame_ms if settings.format else 0
    selector, is_opaque = FrameSelector(timing, min_ms / 1000), True

    def iter_frames() -> Iterator[Colors]:
        nonlocal is_opaque
        for count, decode in enumerate(selector.select_nonempty(stream.frames), 1):
            _check_frame_count(count)
            yield (pixels := canvas.render(decode))
            is_opaque = is_opaque and bool(pixels.min() >= OPAQUE)
            total = None if timing.trim else stream.frame_count
            report_progress(Progress("reading", count, total))

    start, end = timing.trim or TimeRange()
    with closing(stream.frames):
        if (end - start) / timing.speed * (timing.fps or MAX_SOURCE_FPS) > MAX_FRAMES:
            _check_frame_count(count_selected_frames(stream.read_intervals(), timing))
        stored = canvas.finish(store_arrays(iter_frames(), reports_progress=True))
    report_progress(Progress("quantizing"))
    frames = [*map(Frame, get_lazy_frames(stored), selector.get_durations_ms(), strict=True)]
    notes, play_count = (*stream.notes, *canvas.notes), timing.play_count or 0
    if settings.format and selector.dropped_count and not timing.fps and timing.speed <= 1:
        notes += (describe_dropped_frames(settings.format, selector.dropped_count),)
    return DecodedImage(frames, SRGB, play_count, notes, is_exact=False, is_opaque=is_opaque)


def _check_frame_count(frame_count: int) -> None:
    if frame_count > MAX_FRAMES:
        raise QuantizeError(f"has more than {MAX_FRAMES:,} frames; use --trim or --fps")
