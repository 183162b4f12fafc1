"""The subject of an image: what remains without its plain or transparent margins.

SSIMULACRA2 averages over all pixels, so a margin without error would hide errors in the subject.
"""

from collections.abc import Sequence
from statistics import mode
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.core.model import Colors, view_channels
from quantize.core.parallel import split_rows
from quantize.core.spool import get_lazy_frames

MARGIN_TOLERANCE = 2  # levels on each channel, for the noise of a scan or of JPEG
MIN_GAP = 32  # rows or columns between two parts of the subject, to count as a margin
MAX_SUBJECT_FRACTION = 0.9  # of the pixels; a smaller margin changes a score by under one point


class Subject(NamedTuple):
    """The indices of the rows and columns that are outside the margins."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]

    def crop(self, pixels: Colors) -> Colors:
        """Return a copy of the subject's part of `pixels` (H, W)."""
        pixels = pixels.take(self.rows, axis=0)
        first, last = self.columns[[0, -1]]
        is_contiguous = last - first < len(self.columns)  # a slice is several times as fast
        return pixels[:, first : last + 1].copy() if is_contiguous else pixels.take(self.columns, 1)


def find_subject(frames: Sequence[Colors]) -> Subject | None:
    """Return the subject of all `frames` together, or None if its margins are negligible."""
    (height, width), *other_shapes = {frame.shape for frame in get_lazy_frames(frames)}
    if other_shapes:
        return None
    corners = frames[0][[0, 0, -1, -1], [0, -1, 0, -1]].tolist()
    background = view_channels(np.array([mode(corners)], np.uint32))[0].astype(int)
    low, high = ((background + sign * MARGIN_TOLERANCE).clip(0, 255) for sign in (-1, 1))
    low, high = (np.tile(bound.astype(np.uint8), width) for bound in (low, high))
    row_mask, column_mask = np.zeros(height, bool), np.zeros(width, bool)
    for frame in frames:
        for rows in split_rows(height, width):
            levels = np.ascontiguousarray(frame[rows]).view(np.uint8)
            is_content = ((levels < low) | (levels > high)).view(np.uint32) != 0
            row_mask[rows] |= is_content.any(axis=1)
            column_mask |= is_content.any(axis=0)
        subject = Subject(_close_gaps(row_mask), _close_gaps(column_mask))
        if len(subject.rows) * len(subject.columns) > MAX_SUBJECT_FRACTION * height * width:
            return None
    return subject if len(subject.rows) else None


def _close_gaps(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the indices of the true values of `mask`, and of gaps of under MIN_GAP among them."""
    positions = np.arange(len(mask))
    previous = np.maximum.accumulate(np.where(mask, positions, -np.inf))
    following = np.minimum.accumulate(np.where(mask, positions, np.inf)[::-1])[::-1]
    return np.flatnonzero(following - previous <= MIN_GAP)
