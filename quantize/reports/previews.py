"""Views of a result for pages and figures: scaled copies, crops and heat maps.

Each view is of the first frame. `select_frames` makes an image of any other frame.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from quantize.color.pixels import resize_nearest
from quantize.color.profiles import convert_to_srgb
from quantize.color.spaces import SRGB, WorkingSpace
from quantize.core.model import (
    ColorProfile,
    Colors,
    DecodedImage,
    Frame,
    QuantizedImage,
    pack_channels,
    view_channels,
)
from quantize.core.rgba import parse_color
from quantize.core.settings import SizeLimit
from quantize.measure.distortion import measure_indices
from quantize.prepare.resize import resize_pixels

ERROR_GRID_SIDE = 256  # samples along each axis, in the search for the worst region
HEAT_MAP_STOPS = ("#000004", "#57106e", "#bc3754", "#f98e09", "#fcffa4")
HEAT_MAP_LEVELS = 64

type Size = tuple[int, int]  # width and height, in pixels


class ImageCrop(NamedTuple):
    """A region of one frame, with its offset and the size of that frame in pixels."""

    image: QuantizedImage
    left: int
    top: int
    frame_size: Size


def get_frame_size(quantized: QuantizedImage) -> Size:
    """Return the (width, height) of the first frame."""
    height, width = quantized.reference.frames[0].content.shape
    return width, height


def fit_frame_size(quantized: QuantizedImage, max_size: Size) -> Size:
    """Return the size of the first frame, reduced to fit in `max_size`."""
    return SizeLimit(*max_size).fit(*get_frame_size(quantized))


def select_frames(
    quantized: QuantizedImage, frame_indices: Iterable[int]
) -> Iterator[QuantizedImage]:
    """Yield a still image for each of `frame_indices`, loading one frame at a time."""
    reference, palette, indices = quantized
    frames = reference.measured_pixels
    for index in frame_indices:
        still = DecodedImage([Frame(frames[index])], reference.profile)
        yield QuantizedImage(still, palette, [indices[index]])


def find_worst_frame(quantized: QuantizedImage) -> int:
    """Return the index of the first frame with the highest MSE, measured over every pixel."""
    if len(quantized.indices) == 1:
        return 0
    pairs = zip(quantized.reference.measured_pixels, quantized.indices, strict=True)
    errors = [
        measure_indices([pixels], quantized.palette, [indices]).mse for pixels, indices in pairs
    ]
    return errors.index(max(errors))


def render_original(quantized: QuantizedImage, size: Size) -> Colors:
    """Return the sRGB pixels of the original, scaled to `size`."""
    return _render_srgb(quantized.reference.measured_pixels[0], quantized.reference.profile, size)


def render_result(quantized: QuantizedImage, size: Size) -> Colors:
    """Return the sRGB pixels of the result, scaled to `size`."""
    return _render_srgb(quantized.palette[quantized.indices[0]], quantized.reference.profile, size)


def _render_srgb(pixels: Colors, profile: ColorProfile, size: Size) -> Colors:
    """Upscale by repetition. Downscale with a filter, which preserves thin lines and dithering."""
    resize = resize_nearest if size[0] > pixels.shape[1] else resize_pixels
    return convert_to_srgb(resize(pixels, size), profile)


def _sample_pixels(quantized: QuantizedImage, size: Size) -> tuple[Colors, Colors]:
    """Return the original's and the result's pixels on a grid of `size`."""
    original = resize_nearest(quantized.reference.measured_pixels[0], size)
    return original, quantized.palette[resize_nearest(quantized.indices[0], size)]


def render_heat_map(quantized: QuantizedImage, size: Size) -> tuple[Colors, float]:
    """Return a map of the error at `size`, and the RGB distance at which it saturates."""
    original, result = _sample_pixels(quantized, size)
    to_coordinates = WorkingSpace("rgb", SRGB).to_coordinates
    offsets = to_coordinates(original.reshape(-1), 4) - to_coordinates(result.reshape(-1), 4)
    errors = np.linalg.norm(offsets, axis=0).reshape(result.shape)
    max_error = max(float(np.ceil(np.percentile(errors, 99.5))), 1)
    levels = np.rint(np.minimum(errors / max_error, 1) * (HEAT_MAP_LEVELS - 1)).astype(np.uint8)
    stops = view_channels(np.array([*map(parse_color, HEAT_MAP_STOPS)], np.uint32))
    positions = np.linspace(0, len(stops) - 1, HEAT_MAP_LEVELS)
    channels = [np.interp(positions, range(len(stops)), channel) for channel in stops.T]
    palette = pack_channels(np.transpose(channels).round())
    return palette[levels], max_error


def crop_worst_region(quantized: QuantizedImage, max_size: Size) -> ImageCrop:
    """Return the region of at most `max_size` that has the largest squared error."""
    pixels, indices = quantized.reference.measured_pixels[0], quantized.indices[0]
    left, top = _find_worst_region(quantized, max_size)
    region = np.s_[top : top + max_size[1], left : left + max_size[0]]
    # Copies, since a view would keep the whole image in memory.
    reference = DecodedImage([Frame(pixels[region].copy())], quantized.reference.profile)
    image = QuantizedImage(reference, quantized.palette, [indices[region].copy()])
    return ImageCrop(image, left, top, get_frame_size(quantized))


def shrink_crop(crop: ImageCrop, max_size: Size) -> ImageCrop:
    """Return the worst region of `crop` of at most `max_size`, located in the same frame."""
    inner = crop_worst_region(crop.image, max_size)
    return ImageCrop(inner.image, crop.left + inner.left, crop.top + inner.top, crop.frame_size)


def _find_worst_region(quantized: QuantizedImage, max_size: Size) -> tuple[int, int]:
    """Return the (left, top) of the window of `max_size` with the largest sampled error."""
    height, width = quantized.indices[0].shape
    max_left, max_top = max(width - max_size[0], 0), max(height - max_size[1], 0)
    if max_left == max_top == 0:
        return 0, 0
    original, result = map(view_channels, _sample_pixels(quantized, (ERROR_GRID_SIDE,) * 2))
    errors = ((original.astype(np.int64) - result) ** 2).sum(axis=2)

    # A summed-area table gives the window's error at every position.
    window_width = max(ERROR_GRID_SIDE * (width - max_left) // width, 1)
    window_height = max(ERROR_GRID_SIDE * (height - max_top) // height, 1)
    table = np.pad(errors.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    bands = table[window_height:] - table[:-window_height]
    totals = bands[:, window_width:] - bands[:, :-window_width]
    # Many windows contain all of a small defect; the central one keeps it away from the edges.
    rows, columns = np.nonzero(totals == totals.max())
    central = np.hypot(rows - rows.mean(), columns - columns.mean()).argmin()
    return (
        int(columns[central]) * max_left // max(ERROR_GRID_SIDE - window_width, 1),
        int(rows[central]) * max_top // max(ERROR_GRID_SIDE - window_height, 1),
    )
