"""Embeds images in a page as WebP data URIs, alone or as a pair of original and result."""

import base64
import math
from collections.abc import Callable
from string.templatelib import Template
from typing import Any

from quantize.color.pixels import to_pillow_image
from quantize.core.model import Colors, DecodedImage, QuantizedImage
from quantize.formats.write.pillow import encode_with_pillow
from quantize.formats.write.webp import FAST_EFFORT
from quantize.reports import previews
from quantize.reports.html.markup import count_html_bytes
from quantize.reports.previews import ImageCrop, Size

MAX_THUMBNAIL_SIZE = (160, 120)  # pixels
MAX_IMAGE_HEIGHT_VH = 75  # percent of the viewport height
MIN_SMOOTHED_WIDTH = 400  # pixels; a narrower image is enlarged without interpolation
PREVIEW_QUALITY = 90  # of lossy WebP
LOSSY_METHOD = 2  # libwebp's effort; 4 takes twice the time for a few percent
# Lossy WebP halves the chroma resolution, which blurs graphics. They compress well without it.
MAX_LOSSLESS_RATIO = 1.5
LOSSLESS_SLACK_BYTES = 300
BUDGET_MARGIN = 0.9  # a retry aims at this fraction of its budget, so that one usually suffices


def encode_lossless(pixels: Colors) -> Template:
    """Return a data URI that decodes to exactly the (height, width) `pixels`."""
    return _encode_data_uri(pixels, lossless=True, **FAST_EFFORT)


def encode_lossy(pixels: Colors, quality: int) -> Template:
    """Return a data URI of `pixels` at the WebP `quality`, from 0 to 100."""
    return _encode_data_uri(pixels, quality=quality, method=LOSSY_METHOD)


def encode_preview(pixels: Colors) -> Template:
    """Return a data URI of `pixels` that is lossy, unless a lossless one is nearly as small."""
    lossy, lossless = encode_lossy(pixels, PREVIEW_QUALITY), encode_lossless(pixels)
    max_bytes = MAX_LOSSLESS_RATIO * count_html_bytes(lossy) + LOSSLESS_SLACK_BYTES
    return lossless if count_html_bytes(lossless) <= max_bytes else lossy


def _encode_data_uri(pixels: Colors, **save_options: Any) -> Template:
    webp = encode_with_pillow(to_pillow_image(pixels), "WEBP", **save_options)
    return Template("data:image/webp;base64," + base64.b64encode(webp).decode())


def shrink_to_budget(build: Callable[[Size], Template], size: Size, max_bytes: float) -> Template:
    """Return `build(size)`, with `size` reduced until the markup has at most `max_bytes`."""
    while (byte_count := count_html_bytes(markup := build(size))) > max_bytes and size != (1, 1):
        scale = math.sqrt(BUDGET_MARGIN * max_bytes / byte_count)
        size = max(int(size[0] * scale), 1), max(int(size[1] * scale), 1)
    return markup


def format_size(size: Size) -> str:
    """Return `size` as the width, a multiplication sign and the height."""
    return f"{size[0]} \u00d7 {size[1]}"


def format_size_style(size: Size) -> str:
    """Return the CSS properties by which page.css scales an image of `size`."""
    return f"--width: {size[0]}px; --fitted: {MAX_IMAGE_HEIGHT_VH * size[0] / size[1]:.1f}vh"


def build_thumbnail(quantized: QuantizedImage) -> Template:
    """Return a small image of the result. An animation shows its middle: many start with black."""
    frame_index = len(quantized.indices) // 2 if quantized.reference.is_animated else 0
    (frame,) = previews.select_frames(quantized, [frame_index])
    pixels = previews.render_result(frame, previews.fit_frame_size(frame, MAX_THUMBNAIL_SIZE))
    return t'<img src="{encode_lossless(pixels)}" alt="">'


def build_pair(
    original: Template,
    result: Template,
    size: Size,
    is_preview: bool = False,
    slider: Template | None = None,
) -> Template:
    """Return two elements of `size` in panes: side by side, or overlaid under `slider`."""
    panes = [
        t'<figure class="{name.lower()}"><figcaption>{name}{", preview" * is_preview}</figcaption>'
        t'<div class="pane">{element}</div></figure>'
        for name, element in (("Original", original), ("Result", result))
    ]
    is_enlarged = not is_preview and size[0] < MIN_SMOOTHED_WIDTH
    classes = "pair" + " slider" * bool(slider) + " enlarged" * is_enlarged
    return t'<div class="{classes}" style="{format_size_style(size)}">{panes}{slider or ""}</div>'


def build_image_pair(
    frame: QuantizedImage,
    size: Size,
    slider: Template | None = None,
    encode_original: Callable[[Colors], Template] = encode_lossless,
) -> Template:
    """Return the original and the result of `frame` at `size`. The result is encoded losslessly."""
    original = encode_original(previews.render_original(frame, size))
    result = encode_lossless(previews.render_result(frame, size))
    elements = t'<img src="{original}" alt="Original">', t'<img src="{result}" alt="Result">'
    return build_pair(*elements, size, size != previews.get_frame_size(frame), slider)


def build_crop_pair(crop: ImageCrop, frame_caption: str) -> Template:
    """Return the lossless image pair of `crop`, with a caption that locates it."""
    size, location = previews.get_frame_size(crop.image), ""
    if size != crop.frame_size:
        location = (
            f"The region with the most error: {format_size(size)} of "
            f"{format_size(crop.frame_size)} pixels, from x = {crop.left}, y = {crop.top}."
        )
    return build_image_pair(crop.image, size) + build_caption(frame_caption, location)


def describe_worst_frame(reference: DecodedImage, frame_index: int) -> str:
    """Return a sentence that names `frame_index` as the worst; empty if there is one frame."""
    if len(reference.frames) == 1:
        return ""
    noun, position = "frame" if reference.is_animated else "page", frame_index + 1
    return f"The worst {noun} by MSE: {position:,} of the original's {len(reference.frames):,}."


def build_caption(*sentences: str) -> Template:
    """Return a paragraph of the `sentences` that are not empty, or nothing if all are."""
    text = " ".join(filter(None, sentences))
    return t'<p class="muted">{text}</p>' if text else t""
