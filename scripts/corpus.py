"""Checks quantize on a directory of real files: python -m scripts.corpus DIRECTORY.

Each image is written in every format that supports it and read back, and each PNG is also compared
with PyPNG's decoding. Rejected inputs are listed for review; any other problem fails the check.
"""

import sys
from pathlib import Path

import numpy as np
import png

from quantize import QuantizeError, quantize
from quantize.core.choices import MAX_PIXELS
from quantize.core.model import view_channels
from quantize.core.paths import get_suffix
from quantize.formats.read import IMAGE_SUFFIXES, read_image
from quantize.formats.write import WRITERS
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings
from quantize.reports.comparison import compare_images

FORMAT_LIMIT_MESSAGES = ("cannot hold", "too faint for GIF")  # the limits that the manual states
MAX_SMALL_IMAGE_BYTES = 1 << 20  # a larger image is checked only as PNG and TIFF


def decode_with_pypng(path):
    """Return (height, width, 4) float levels from 0 to 255. sBIT is ignored, as in viewers."""
    reader = png.Reader(bytes=path.read_bytes())
    reader.preamble()
    reader.sbit = None
    width, height, rows, info = reader.asRGBA()
    return np.array(list(rows), float).reshape(height, width, 4) * 255 / (2 ** info["bitdepth"] - 1)


def find_problems(path):
    """Yield a message for each decoding or round-trip mismatch of the image at `path`."""
    image = read_image(str(path), MAX_PIXELS)
    pixels = view_channels(image.frames[0].pixels)
    is_small = pixels.size < MAX_SMALL_IMAGE_BYTES
    is_valid_png = path.suffix == ".png" and not path.name.startswith("x")  # x: corrupt in PngSuite
    if is_small and is_valid_png and len(image.frames) == 1:
        expected = decode_with_pypng(path)
        expected[expected[..., 3] < 1] = 0
        is_rotated = b"eXIf" in path.read_bytes() and expected.shape != pixels.shape
        if not is_rotated and np.abs(pixels - expected)[pixels[..., 3] > 0].max(initial=0) > 1:
            yield "its colors differ from PyPNG's"
        if not is_rotated and np.abs(pixels[..., 3] - expected[..., 3]).max() > 1:
            yield "its alpha differs from PyPNG's"
    for format in WRITERS if is_small else ("png", "tiff"):
        try:
            result = quantize(path, 16, format=format)
        except QuantizeError as error:
            if not any(message in str(error) for message in FORMAT_LIMIT_MESSAGES):
                yield f"{format}: {error}"
            continue
        comparison = compare_images(
            ("original", str(path)),
            ("result", result.encode(format)),
            resolve_settings(UserOptions({})),
        )
        if comparison.other_color_count > 16 or not np.isclose(
            comparison.distortion.sse, result.report["distortion"]["sse"]
        ):
            yield f"{format}: the file does not match its report"


def main(directory):
    """Check each image below `directory`, and return the exit code."""
    pass_count = failure_count = 0
    paths = (path for path in directory.rglob("*") if get_suffix(path.name) in IMAGE_SUFFIXES)
    for path in sorted(paths):
        try:
            problems = list(find_problems(path))
        except QuantizeError as error:
            print(f"rejected {path.relative_to(directory)}: {error}")
            continue
        pass_count += not problems
        failure_count += bool(problems)
        for problem in problems:
            print(f"FAILED {path.relative_to(directory)}: {problem}")
    print(f"{pass_count} passed, {failure_count} failed")
    return int(failure_count > 0 or pass_count == 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
