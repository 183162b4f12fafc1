"""The tiles of a frame that changed, as one mosaic. A screen recording changes few of them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

TILE_SIDE = 32  # pixels
CONTEXT_PIXELS = 8  # around each tile, which its masking weights depend on
PADDED_SIDE = TILE_SIDE + 2 * CONTEXT_PIXELS
MAX_MOSAIC_FRACTION = 0.6  # of the frame; above it, the whole frame is faster, as it is cached


class TileMosaic(NamedTuple):
    """A row of tiles with their context, or the whole frame if `offsets` is None."""

    offsets: NDArray[np.intp] | None = None  # (PADDED_SIDE, width) in the flattened frame

    @classmethod
    def from_changes(cls, changed: NDArray[np.bool_]) -> TileMosaic:
        """Return the tiles that cover the true values of `changed` (H, W), and at least one."""
        height, width = changed.shape
        if min(height, width) < TILE_SIDE:
            return cls()
        bands = [changed[top : top + TILE_SIDE].any(axis=0) for top in range(0, height, TILE_SIDE)]
        is_selected = np.logical_or.reduceat(bands, range(0, width, TILE_SIDE), axis=1)
        is_selected[0, 0] |= not is_selected.any()
        if np.count_nonzero(is_selected) * PADDED_SIDE**2 > MAX_MOSAIC_FRACTION * changed.size:
            return cls()
        # The last tile of a row or a column overlaps the previous one, so that it is complete.
        steps = np.arange(PADDED_SIDE) - CONTEXT_PIXELS
        rows, columns = (
            ((TILE_SIDE * indices[:, None]).clip(max=side - TILE_SIDE) + steps).clip(0, side - 1)
            for indices, side in zip(is_selected.nonzero(), changed.shape, strict=True)
        )
        return cls((width * rows.T[:, :, None] + columns).reshape(PADDED_SIDE, -1))

    def gather[T: np.generic](self, frame: NDArray[T]) -> NDArray[T]:
        """Return the mosaic of the values of `frame` (H, W)."""
        return frame if self.offsets is None else frame.take(self.offsets)

    def scatter[T: np.generic](self, mosaic: NDArray[T], frame: NDArray[T]) -> NDArray[T]:
        """Return a copy of `frame` (H, W) in which the tiles have the values of `mosaic`."""
        if self.offsets is None:
            return mosaic
        updated = frame.copy()
        updated.put(_remove_context(self.offsets), _remove_context(mosaic))
        return updated


def _remove_context(mosaic: NDArray[Any]) -> NDArray[Any]:
    inner = slice(CONTEXT_PIXELS, -CONTEXT_PIXELS)
    return mosaic.reshape(PADDED_SIDE, -1, PADDED_SIDE)[inner, :, inner]
