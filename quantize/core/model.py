"""The data types that pass between stages.

A color is a uint32 whose bytes are R, G, B and A (see `rgba`). A transparent color is always 0.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantize.core.choices import StopReason
from quantize.core.results import ImageDescription
from quantize.core.spool import LazyArray, SpooledFrames, get_lazy_frames, load_array

type Colors = NDArray[np.uint32]
type Labels = NDArray[np.int32]
type Indices = NDArray[np.uint8 | np.uint16 | np.uint32]
type FloatArray = NDArray[np.floating[Any]]
type Box = tuple[slice, slice]  # rows and columns
type FramePair = tuple[Colors, Colors]  # an original frame and its copy


class ColorProfile(NamedTuple):
    """An image's RGB color space, and the tags that declare it in a file."""

    name: str
    curve: FloatArray  # (256,) linear light for each level, strictly increasing
    matrix: FloatArray  # (3, 3) from linear RGB to linear sRGB
    icc: bytes | None = None
    png_chunks: tuple[tuple[bytes, bytes], ...] = ()  # cICP, or gAMA and cHRM

    @property
    def tags(self) -> tuple[object, ...]:
        """The ICC profile and PNG color chunks; empty for sRGB."""
        return (self.icc, *self.png_chunks) if self.icc else self.png_chunks


class Frame(NamedTuple):
    """A still image, a page, or a fully composited frame of an animation."""

    content: Colors | LazyArray[Colors]  # (height, width)
    duration_ms: float = 0
    dpi: tuple[float, float] | None = None

    @property
    def pixels(self) -> Colors:
        return load_array(self.content)


class MetadataRole(Enum):
    """The kind of content in a metadata block."""

    COLOR = auto()  # invalid after color conversion
    LOCATION = auto()  # GPS coordinates that cannot be removed, so the block is never written
    REDACTED = auto()  # GPS coordinates were removed; `data` is empty if it held nothing else
    OTHER = auto()


class MetadataBlock(NamedTuple):
    """Metadata in the encoding of its file format, preserved when the file is replaced."""

    kind: bytes
    data: bytes
    role: MetadataRole
    position: int = 0  # in a PNG, 1 if it follows the pixels; in a TIFF, the page
    stripped_data: bytes = b""  # what `--strip` keeps of it: the orientation tag


class DecodedImage(NamedTuple):
    """The frames, color profile and metadata of an input.

    `metadata` is None unless the output will replace the input file. `unthresholded_pixels` are the
    frames before the output format forced binary alpha, if it did.
    """

    frames: list[Frame]
    profile: ColorProfile
    play_count: int | None = None  # None unless animated; 0 is forever
    notes: tuple[str, ...] = ()  # user-facing messages about decoding and preprocessing
    is_exact: bool = True  # whether the pixels represent the file losslessly
    palette: Colors | None = None  # the file's own, if it is indexed
    metadata: tuple[MetadataBlock, ...] | None = None
    is_opaque: bool = False  # True only if known without scanning the pixels
    unthresholded_pixels: Sequence[Colors] | None = None
    is_transposed: bool = False  # whether an orientation tag in `metadata` swaps width and height
    is_stored_as_gray: bool = False  # whether it was read from a grayscale PNG
    nine_patch_chunks: tuple[tuple[bytes, bytes], ...] = ()  # of a compiled Android nine-patch

    @property
    def pixels(self) -> Sequence[Colors]:
        """The (height, width) colors of each frame; loaded on access if spooled."""
        spooled = [frame.content for frame in self.frames if isinstance(frame.content, LazyArray)]
        if len(spooled) == len(self.frames):
            return SpooledFrames(spooled)
        return [frame.pixels for frame in self.frames]

    @property
    def is_animated(self) -> bool:
        return self.play_count is not None

    @property
    def measured_pixels(self) -> Sequence[Colors]:
        """The reference for distortion, which includes a format's alpha thresholding."""
        return self.unthresholded_pixels or self.pixels

    def with_pixels(self, pixels: Sequence[Colors]) -> DecodedImage:
        """Return a copy with each frame's content replaced by `pixels`."""
        pairs = zip(self.frames, get_lazy_frames(pixels), strict=True)
        return self._replace(frames=[frame._replace(content=new) for frame, new in pairs])

    @property
    def description(self) -> ImageDescription:
        height, width = self.frames[0].content.shape
        frame_count, name = len(self.frames), self.profile.name
        return ImageDescription(width, height, frame_count, name, self.is_exact, self.notes)

    def with_note(self, note: str) -> DecodedImage:
        """Return a copy with `note` appended to `notes`."""
        return self._replace(notes=(*self.notes, note))


class ClusterFit(NamedTuple):
    """The result of a clustering method."""

    centers: FloatArray  # (K, D) in the working space
    cost_history: list[float]  # the best cost so far, after each iteration
    stop_reason: StopReason
    labels: Labels | None = None  # (N,) only where a point may not belong to its nearest center
    total_weight: float = 1  # of all the points that were fitted


class PaletteFit(NamedTuple):
    """A palette and, if known, the palette index of each color of the unbinned histogram."""

    palette: Colors  # (K,)
    k: int
    fit: ClusterFit | None = None  # None when nothing needed fitting
    labels: Labels | None = None  # (N,)


class QuantizedImage(NamedTuple):
    """An encoder's input: the reference image, its palette and its indices."""

    reference: DecodedImage
    palette: Colors
    indices: Sequence[Indices]  # (height, width) for each frame


def view_channels(colors: Colors) -> NDArray[np.uint8]:
    """Return a (..., 4) uint8 RGBA view of contiguous `colors`."""
    return colors.view(np.uint8).reshape(*colors.shape, 4)


def pack_channels(rgba: NDArray[Any]) -> Colors:
    """Return packed colors for (..., 4) `rgba` values from 0 to 255."""
    colors = np.ascontiguousarray(rgba, np.uint8).view(np.uint32)[..., 0]
    return colors * (colors >= 1 << 24)


def find_bounding_box(mask: NDArray[np.bool_]) -> Box:
    """Return the smallest box around the true values of `mask`; one pixel if none is true."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return slice(0, 1), slice(0, 1)
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)
