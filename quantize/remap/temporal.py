"""Reuse of the previous frame's palette indices in an animation."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from quantize.core.model import Colors, Indices
from quantize.core.spool import store_like


def reuse_previous_indices(
    frames: Sequence[Colors],
    indices: Sequence[Indices],
    is_reusable: Callable[[Colors, Indices, Indices], NDArray[np.bool_]] | None = None,
) -> Sequence[Indices]:
    """Return `indices` with each unchanged pixel on its previous index, which prevents flicker.

    `is_reusable(pixels, previous_indices, new_indices)` selects additional pixels of a frame.
    """

    def iter_frames() -> Iterator[Indices]:
        previous_pixels, previous_indices = frames[0], indices[0]
        yield previous_indices
        for pixels, new_indices in zip(frames[1:], indices[1:], strict=True):
            is_reused = pixels == previous_pixels
            if is_reusable:
                is_reused |= is_reusable(pixels, previous_indices, new_indices)
            previous_pixels = pixels
            previous_indices = np.where(is_reused, previous_indices, new_indices)
            yield previous_indices

    return store_like(frames, iter_frames())
