"""Android's nine-patch images, whose one-pixel border is data that must stay exact."""

import numpy as np

from quantize.core.errors import QuantizeError
from quantize.core.model import Colors, DecodedImage, QuantizedImage
from quantize.core.rgba import OPAQUE, TRANSPARENT, WHITE
from quantize.core.settings import PreprocessSettings

MARKER_COLORS = (OPAQUE, OPAQUE | 0xFF, WHITE)  # black, red for layout bounds, and white for none


def is_nine_patch(name: str | None, image: DecodedImage) -> bool:
    """Return whether `name` ends in .9.png and the border of `image` has only marker colors."""
    if not name or not name.lower().endswith(".9.png"):
        return False
    return bool(np.isin(_get_border(image.pixels[0]), (TRANSPARENT, *MARKER_COLORS)).all())


def get_border_colors(image: DecodedImage, settings: PreprocessSettings) -> list[int]:
    """Return the marker colors that the palette must contain; reject `settings` that alter them."""
    if settings.crop or settings.resize or settings.background is not None:
        raise QuantizeError(
            "is a nine-patch, whose border --crop, --resize and --background would corrupt"
        )
    border = _get_border(image.pixels[0])
    return [color for color in MARKER_COLORS if color in border]


def check_compiled_chunks(
    image: DecodedImage, reference: DecodedImage, settings: PreprocessSettings
) -> None:
    """Refuse `settings` that invalidate the stretch regions or color hints in an npTc chunk."""
    if not image.nine_patch_chunks:
        return
    is_resized = image.frames[0].content.shape != reference.frames[0].content.shape
    if is_resized or settings.background is not None:
        raise QuantizeError(
            "is a compiled nine-patch, whose npTc chunk a new size or --background would invalidate"
        )


def check_border(quantized: QuantizedImage) -> None:
    """Raise `QuantizeError` if the border of `quantized` differs from that of its reference."""
    border = quantized.palette[_get_border(quantized.indices[0])]
    if not np.array_equal(border, _get_border(quantized.reference.pixels[0])):
        raise QuantizeError("is a nine-patch, and this palette would change its border")


def _get_border(values: np.typing.NDArray[np.unsignedinteger]) -> Colors:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]], dtype=np.uint32)
