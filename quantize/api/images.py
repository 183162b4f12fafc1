"""`quantize()`: one image or animation through the pipeline."""

import time
from collections.abc import Iterable
from typing import Literal, Never

from numpy.typing import ArrayLike

from quantize.api.inputs import ImageLike, convert_to_source
from quantize.api.keywords import Color, PaletteLike, Size, document_options, parse_keywords
from quantize.api.messages import translate_errors
from quantize.api.result import Result
from quantize.core.choices import DitherName, Effort, ImageFormat, InitName, Method, SpaceName
from quantize.core.errors import prefix_errors
from quantize.core.model import DecodedImage
from quantize.core.settings import Settings
from quantize.formats.read import is_frame_stream, read_header
from quantize.formats.read.frame_stream import FrameStream
from quantize.formats.read.sources import FileSource, get_size
from quantize.options.resolver import choose_output_format, resolve_settings
from quantize.pipeline import quantize_image
from quantize.prepare.loader import load_image
from quantize.quantization import Quantization
lazy from quantize.api.weights import apply_weights, parse_weights
lazy from quantize.originals import Original, quantize_or_keep, wrap_copy


def quantize(
    image: ImageLike | Iterable[ImageLike],
    k: int | Literal["auto"] | None = None,
    *,
    weights: ArrayLike | None = None,
    crop: str | None = None,
    resize: Size | None = None,
    fps: float | None = None,
    trim: str | tuple[float | str | None, float | str | None] | None = None,
    speed: float | None = None,
    hold: float | None = None,
    background: Color | None = None,
    alpha_threshold: int | None = None,
    min_psnr: float | None = None,
    space: SpaceName | None = None,
    use_palette: PaletteLike | None = None,
    pin: str | Iterable[Color] | None = None,
    accents: bool | None = None,
    depth: int | str | None = None,
    min_region: int | None = None,
    dither: DitherName | None = None,
    dither_strength: float | None = None,
    web: bool | None = None,
    quality: float | None = None,
    max_bytes: int | str | None = None,
    format: ImageFormat | None = None,
    loop: int | None = None,
    strip: bool | None = None,
    effort: Effort | None = None,
    seed: int = 0,
    sample: int | str | None = None,
    method: Method | None = None,
    init: InitName | None = None,
    restarts: int | None = None,
    swaps: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    fuzziness: float | None = None,
    bandwidth: float | None = None,
    jobs: int | None = None,
    max_pixels: int | None = None,
    **unknown: Never,
) -> Result:
    """Reduce a file, its bytes, a Pillow image or an array to `k` colors (16 unless given).

    An array is gray, RGB or RGBA with its channels last: uint8, uint16, or floats from 0 to 1.
    A file may be a video. With `fps`, any iterable of images is the frames of an animation.
    `weights` (height, width) is a mask or non-negative weights for the fit; every pixel is mapped.
    Raises `UsageError` for a bad option, and `QuantizeError` for an image that cannot be used.

    >>> import numpy as np
    >>> result = quantize(np.uint8([[0, 10, 200, 205, 210]]), k=2)
    >>> result.palette[result.indices][..., 0].tolist()
    [[5, 5, 205, 205, 205]]
    """
    arguments, start_time = locals(), time.perf_counter()
    with translate_errors(use_palette) as file_names:
        user_options = parse_keywords(arguments)
        settings = resolve_settings(user_options)
        source = convert_to_source(image, settings, file_names)
        path = source if isinstance(source, str) else None
        with prefix_errors(path):
            is_stream = isinstance(source, FrameStream) or (
                not isinstance(source, DecodedImage) and is_frame_stream(source)
            )
            if is_stream:
                settings = resolve_settings(user_options, is_frame_stream=True)
                settings = settings.with_format(choose_output_format(settings, None))
            if weights is not None:
                pixel_weights = parse_weights(weights, user_options, settings)
                prepared = load_image(source, settings, [path])
                apply_weights(prepared, pixel_weights)
                result = quantize_image(prepared)
            elif is_stream or isinstance(source, DecodedImage | FrameStream):
                result = quantize_image(load_image(source, settings))
            else:
                result = _quantize_file(source, settings, path)
        byte_count = None if isinstance(source, DecodedImage | FrameStream) else get_size(source)
    return Result(result, path, byte_count, time.perf_counter() - start_time)


document_options(quantize)


def _quantize_file(source: FileSource, settings: Settings, path: str | None) -> Quantization:
    """Quantize an image file. Under a target, a file that would grow may itself be the result."""
    if not settings.rd_target:
        return quantize_image(load_image(source, settings, [path]))
    # A target is met for one format, and the caller names it only later. So a GIF stays a GIF.
    header = read_header(source, settings.max_pixels)
    if choose_output_format(settings, header) == "gif":
        settings = settings.with_format("gif")
    original = Original(source, header.format)
    result, _, copy = quantize_or_keep(load_image(source, settings, [path]), original)
    assert result
    return wrap_copy(result, copy) if copy else result
