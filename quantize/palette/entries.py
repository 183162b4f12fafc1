"""The order and the names of a palette's entries in an output file."""

import numpy as np
from numpy.typing import NDArray

from quantize.core.model import PaletteFit
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.core.settings import FixedPalette


def sort_palette(
    palette_fit: PaletteFit, pixel_counts: NDArray[np.int64]
) -> tuple[PaletteFit, NDArray[np.int64], NDArray[np.intp]]:
    """Sort entries as transparent, translucent, then opaque, each by descending pixel count.

    Return the sorted fit, the sorted (K,) `pixel_counts`, and the (K,) new index of each entry.
    Opaque entries come last to keep a PNG's tRNS chunk short.
    """
    palette, labels = palette_fit.palette, palette_fit.labels
    order = np.lexsort((palette, -pixel_counts, palette >= OPAQUE, palette != TRANSPARENT))
    inverse = order.argsort()
    labels = None if labels is None else inverse.astype(np.int32).take(labels)
    return palette_fit._replace(palette=palette[order], labels=labels), pixel_counts[order], inverse


def get_entry_names(entries: list[int], user_palette: FixedPalette | None) -> list[str | None]:
    """Return the name in `user_palette` of each packed color in `entries`, or None.

    A repeated color gets its first name, unless `entries` starts with all of `user_palette`.
    """
    if not (user_palette and user_palette.names):
        return [None] * len(entries)
    if tuple(entries[: len(user_palette.colors)]) == user_palette.colors:
        return [*user_palette.names, *[None] * (len(entries) - len(user_palette.names))]
    names_by_color = dict(zip(user_palette.colors[::-1], user_palette.names[::-1], strict=True))
    return [names_by_color.get(color) for color in entries]
