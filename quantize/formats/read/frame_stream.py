"""Frame streams, which are read one frame at a time, and the stream of an image sequence."""

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import NamedTuple

from quantize.color.profiles import convert_to_srgb
from quantize.core.errors import QuantizeError, prefix_errors
from quantize.core.model import Colors, DecodedImage
from quantize.core.parallel import map_prefetched
from quantize.core.settings import TimeRange, TimingSettings
from quantize.formats.read.reader import SINGLE_FRAME_NOTE

MAX_THREADS = 4  # each holds a full-size frame in memory
# A side of an image may differ from the first image's by this fraction, or by this many pixels.
MAX_SIZE_CHANGE = 0.1
MAX_PIXEL_CHANGE = 4

type SizeFunction = Callable[[int, int], tuple[int, int]]  # source to target (width, height)


class TimedFrame(NamedTuple):
    """A frame whose pixels are converted on demand, before the next frame is requested."""

    start: float  # seconds from the first frame
    end: float
    read_pixels: Callable[[SizeFunction], Colors]  # at the target size only if scaling is cheap


class FrameStream(NamedTuple):
    """A video or an image sequence."""

    frames: Generator[TimedFrame]
    notes: list[str]  # extended as `frames` is consumed
    frame_count: int | None = None  # if known in advance
    # Returns each frame's start and end in seconds without decoding. Call it before using `frames`.
    read_intervals: Callable[[], Iterable[tuple[float, float]]] = tuple
    is_video: bool = True


class SequenceItem(NamedTuple):
    """One still image of a sequence."""

    name: str  # for error messages
    read: Callable[[], DecodedImage]


def read_image_sequence(
    items: Iterable[SequenceItem], timing: TimingSettings, frame_count: int | None, jobs: int
) -> FrameStream:
    """Return `items` as frames at `timing.fps`, prefetched on up to `jobs` threads.

    Each frame is converted to sRGB, since the profiles may differ. Frames outside `timing.trim`
    are not prefetched, so they may be corrupt.
    """
    assert timing.fps
    fps, trim = timing.fps, timing.trim or TimeRange()
    notes: list[str] = []
    first_name = ""
    first_shape: tuple[int, ...] = ()

    def prefetch_item(indexed_item: tuple[int, SequenceItem]) -> SequenceItem:
        index, item = indexed_item
        if not trim.start <= (index + 0.5) / fps <= trim.end:
            return item._replace(read=partial(_read_as_srgb, item))
        image = _read_as_srgb(item)
        return item._replace(read=lambda: image)

    def read_pixels(item: SequenceItem, _: SizeFunction) -> Colors:
        nonlocal first_name, first_shape
        image = item.read()
        shape = image.pixels[0].shape
        first_name, first_shape = first_name or item.name, first_shape or shape
        sides = zip(shape, first_shape, strict=True)
        if any(
            abs(side - first) > max(MAX_SIZE_CHANGE * first, MAX_PIXEL_CHANGE)
            for side, first in sides
        ):
            sizes = ["{1}x{0}".format(*each) for each in (shape, first_shape)]
            with prefix_errors(item.name):
                raise QuantizeError(f"is {sizes[0]} where {first_name} is {sizes[1]}")
        notes.extend(note for note in image.notes if note not in (*notes, SINGLE_FRAME_NOTE))
        return image.pixels[0]

    def iter_frames() -> Generator[TimedFrame]:
        prefetched = map_prefetched(prefetch_item, enumerate(items), min(jobs, MAX_THREADS))
        for index, item in enumerate(prefetched):
            yield TimedFrame(index / fps, (index + 1) / fps, partial(read_pixels, item))

    def read_intervals() -> Iterable[tuple[float, float]]:
        return ((index / fps, (index + 1) / fps) for index in range(frame_count or 0))

    return FrameStream(iter_frames(), notes, frame_count, read_intervals, is_video=False)


def _read_as_srgb(item: SequenceItem) -> DecodedImage:
    with prefix_errors(item.name):
        image = item.read()
        if len(image.frames) > 1:
            raise QuantizeError(f"has {len(image.frames)} frames; only stills can be joined")
    return image.with_pixels([convert_to_srgb(image.pixels[0], image.profile)])
