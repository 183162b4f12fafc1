"""Composites the subframes of a GIF or APNG into full frames, as a browser does."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from quantize.color.pixels import composite_over
from quantize.core.model import Colors, Frame
from quantize.core.parallel import split_rows
from quantize.core.rgba import TRANSPARENT

type DisposalMethod = Literal["keep", "clear", "restore"]


class Subframe(NamedTuple):
    """A rectangle of pixels that is drawn onto the canvas."""

    pixels: Colors  # (height, width)
    left: int
    top: int
    duration_ms: float
    disposal: DisposalMethod  # applied to the rectangle after the frame is displayed
    is_blended: bool  # if False, it replaces the canvas pixels


def composite_frames(width: int, height: int, subframes: Iterable[Subframe]) -> Iterator[Frame]:
    """Yield a frame for each subframe. The canvas starts transparent, and clips the subframes."""
    canvas = np.broadcast_to(np.uint32(TRANSPARENT), (height, width))
    for pixels, left, top, duration_ms, disposal, is_blended in subframes:
        box = np.s_[top : top + pixels.shape[0], left : left + pixels.shape[1]]
        if pixels.shape == canvas.shape and not (left or top or (is_blended and canvas.any())):
            displayed = pixels  # saves two copies of a still image
        else:
            displayed = canvas.copy()
            region = displayed[box]
            for rows in split_rows(*region.shape) if region.size else ():
                strip = pixels[rows, : region.shape[1]]
                region[rows] = composite_over(strip, region[rows]) if is_blended else strip
        yield Frame(displayed, duration_ms)
        if disposal == "keep":
            canvas = displayed
        elif disposal == "clear":
            canvas = displayed.copy()
            canvas[box] = TRANSPARENT
