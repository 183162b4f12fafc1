"""Conversion to Pillow images, for the API and for the formats that Pillow encodes."""

import io
from typing import Any

lazy from PIL import Image

from quantize.color.pixels import to_pillow_image
from quantize.core.choices import MAX_INDEXED_K
from quantize.core.model import Indices, QuantizedImage, view_channels
from quantize.core.rgba import OPAQUE


def to_pillow_frame(quantized: QuantizedImage, indices: Indices) -> Image.Image:
    """Copy the (height, width) `indices` to an image: mode P up to 256 colors, else RGB or RGBA."""
    palette = quantized.palette
    has_alpha = palette.min() < OPAQUE
    if len(palette) > MAX_INDEXED_K:
        return to_pillow_image(palette[indices]).convert("RGBA" if has_alpha else "RGB")
    image = Image.frombytes("P", (indices.shape[1], indices.shape[0]), indices.tobytes())
    image.putpalette(view_channels(palette)[:, :3].tobytes())
    if has_alpha:
        image.info["transparency"] = view_channels(palette)[:, 3].tobytes()
    return image


def encode_with_pillow(image: Image.Image, format: str, **save_options: Any) -> bytes:
    """Return the file that `image.save` writes."""
    buffer = io.BytesIO()
    image.save(buffer, format, **save_options)
    return buffer.getvalue()
