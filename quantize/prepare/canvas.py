"""Gives the frames of a stream one size, and applies `--crop` and `--resize` to them."""

from collections.abc import Callable, Sequence

import numpy as np

from quantize.core.model import Colors
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.core.settings import Crop, SizeLimit
from quantize.core.spool import get_lazy_frames, store_like
from quantize.formats.read.frame_stream import SizeFunction
from quantize.prepare.resize import crop_pixels, detect_upscale_factor, downscale_pixels

MAX_VIDEO_SIDE = 1280  # pixels, unless `--resize` is given

type Size = tuple[int, int]  # width and height
type FrameDecoder = Callable[[SizeFunction], Colors]


class VideoCanvas:
    """The output size is set by the first frame. A screen recording may change size mid-stream."""

    def __init__(self, crop: Crop | None, limit: SizeLimit | None) -> None:
        self._crop, self._has_default_limit = crop, limit is None
        self._source = _Letterbox(SizeLimit())
        self._output = _Letterbox(limit or SizeLimit(MAX_VIDEO_SIDE, MAX_VIDEO_SIDE))

    @property
    def notes(self) -> list[str]:
        old, new = (_format_size(size) for size in (self._output.source_size, self._output.size))
        note = f"{old} was reduced to {new}; --resize 100% keeps its size"
        return [note] if self._has_default_limit and old != new else []

    def render(self, decode: FrameDecoder) -> Colors:
        """Return the next frame at the output size. Without a crop, the decoder scales it."""
        if self._crop is None:
            return self._output.apply(decode(self._output.fit_size))
        pixels = self._source.apply(decode(self._source.fit_size))
        return self._output.apply(crop_pixels(pixels, self._crop))

    def finish(self, frames: Sequence[Colors]) -> Sequence[Colors]:
        """Return `frames`, which already have one size."""
        return frames


class SequenceCanvas:
    """Images that differ by a few pixels keep one scale, and are padded to the largest."""

    def __init__(self, crop: Crop | None, limit: SizeLimit) -> None:
        self._crop, self._limit = crop, limit
        self._first_size: Size | None = None
        self.notes: list[str] = []

    def render(self, decode: FrameDecoder) -> Colors:
        """Return the next image, cropped and scaled as the first one is."""
        pixels = decode(lambda width, height: (width, height))
        width, height = first_size = self._first_size = self._first_size or _get_size(pixels)
        if self._crop:
            rows, columns = self._crop.locate(*first_size)
            size = max(columns.stop, pixels.shape[1]), max(rows.stop, len(pixels))
            pixels = _pad_with_border_color(pixels, size)[rows, columns].copy()
            width, height = _get_size(pixels)
        fitted_width, fitted_height = self._limit.fit(width, height)
        size = (
            max(round(pixels.shape[1] * fitted_width / width), 1),
            max(round(len(pixels) * fitted_height / height), 1),
        )
        return _scale_pixels(pixels, size)

    def finish(self, frames: Sequence[Colors]) -> Sequence[Colors]:
        """Return `frames` padded to one size, which is then reduced if it exceeds the limit."""
        heights, widths = zip(*{frame.shape for frame in get_lazy_frames(frames)}, strict=True)
        if len(widths) == 1:
            return frames
        padded_size = max(widths), max(heights)
        size = self._limit._replace(scale=1).fit(*padded_size)
        self.notes.append(
            f"the frames differ in size, and were padded to {_format_size(size)} "
            "with their border color"
        )
        padded = (_pad_with_border_color(frame, padded_size) for frame in frames)
        return store_like(frames, (_scale_pixels(frame, size) for frame in padded))


class _Letterbox:
    """Scales frames to the size that a limit gives the first one."""

    def __init__(self, limit: SizeLimit) -> None:
        self._limit = limit
        self.source_size = self.size = 0, 0

    def fit_size(self, width: int, height: int) -> Size:
        """Return the (width, height) to which a frame of this size is scaled."""
        if self.size == (0, 0):
            self.source_size, self.size = (width, height), self._limit.fit(width, height)
        if (width, height) == self.source_size:
            return self.size
        return SizeLimit(*self.size, scale=np.inf).fit(width, height)

    def apply(self, pixels: Colors) -> Colors:
        """Return `pixels` scaled to `size`, centered and padded if the aspect ratio differs."""
        pixels = _scale_pixels(pixels, self.fit_size(*_get_size(pixels)))
        if _get_size(pixels) == self.size:
            return pixels
        return _pad_pixels(pixels, self.size, OPAQUE if pixels.min() >= OPAQUE else TRANSPARENT)


def _scale_pixels(pixels: Colors, size: Size) -> Colors:
    if size == _get_size(pixels):
        return pixels
    return downscale_pixels(pixels, size, detect_upscale_factor([pixels]))


def _pad_with_border_color(pixels: Colors, size: Size) -> Colors:
    if size == _get_size(pixels):
        return pixels
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    colors, counts = np.unique(border, return_counts=True)
    return _pad_pixels(pixels, size, int(colors[counts.argmax()]))


def _pad_pixels(pixels: Colors, size: Size, color: int) -> Colors:
    """Return `pixels` centered on a canvas of `size` and `color`."""
    (width, height), padded = _get_size(pixels), np.full(size[::-1], color, np.uint32)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    padded[top : top + height, left : left + width] = pixels
    return padded


def _get_size(pixels: Colors) -> Size:
    return pixels.shape[1], pixels.shape[0]


def _format_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
