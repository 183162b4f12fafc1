"""Small generated images, and NumPy reference implementations of what quantize computes."""

import io
import struct
from pathlib import Path

import numpy as np
from coloraide import Color
from PIL import Image, ImageSequence

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_images"


def make_photo(seed=0, height=48, width=64):
    """Return (height, width, 3) uint8 gradients with noise, so that most colors are distinct."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (4, 5, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return (smooth + random.normal(0, 4, smooth.shape)).clip(0, 255).astype(np.uint8)


def make_sprite(seed=0, size=48):
    """Return (size, size, 4) uint8 pixels: opaque at the center, transparent in the corners."""
    radius = np.hypot(*(np.indices((size, size)) - size / 2)) / (size / 2)
    alpha = np.interp(radius, [0.6, 0.95], [255, 0]).astype(np.uint8)
    return np.dstack([make_photo(seed, size, size), alpha])


def save_image(path, pixels, **save_options):
    """Save `pixels` with Pillow, creating parent directories, and return `path`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **save_options)
    return path


def open_image(path):
    """Open an image from memory, so that no file handle is left open."""
    return Image.open(io.BytesIO(Path(path).read_bytes()))


def read_tree(directory):
    """Return the bytes of every file below `directory`, by relative path."""
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def to_rgba(source):
    """Return the RGBA pixels of a file, image or array, with RGB set to 0 where alpha is 0."""
    if isinstance(source, np.ndarray):
        source = Image.fromarray(source)
    if not isinstance(source, Image.Image):
        with Image.open(source) as image:
            return to_rgba(image)
    pixels = np.array(source.convert("RGBA"))
    pixels[pixels[..., 3] == 0] = 0
    return pixels


def read_frames(path):
    """Return the RGBA pixels and the duration in ms of each frame."""
    with Image.open(path) as image:
        return [
            (to_rgba(frame), frame.info.get("duration")) for frame in ImageSequence.Iterator(image)
        ]


def get_colors(pixels):
    """Return the distinct colors of `pixels` as a set of tuples."""
    return {tuple(color) for color in pixels.reshape(-1, pixels.shape[-1]).tolist()}


def to_linear_light(levels):
    """Return linear light from 0 to 1 for sRGB `levels` from 0 to 255."""
    fractions = levels / 255
    return np.where(fractions <= 0.04045, fractions / 12.92, ((fractions + 0.055) / 1.055) ** 2.4)


def compute_squared_errors(first, second):
    """Return each pixel's squared RGB error, averaged over black and white backgrounds."""

    def composite(pixels, level):
        alpha = pixels[..., 3:] / 255
        return pixels[..., :3] * alpha + level * (1 - alpha)

    return (
        sum(
            ((composite(first, level) - composite(second, level)) ** 2).sum(-1)
            for level in (0, 255)
        )
        / 2
    )


def make_icc_profile(primaries, gamma=2.2):
    """Return a minimal matrix profile for three D50 XYZ `primaries`, or a gray one for none."""

    def encode_xyz(values):
        return b"XYZ " + bytes(4) + struct.pack(">3i", *(round(value * 65536) for value in values))

    curve = b"curv" + bytes(4) + struct.pack(">IH2x", 1, round(gamma * 256))
    tags = {b"wtpt": encode_xyz(D50)} | ({} if primaries else {b"kTRC": curve})
    for channel, colorant in zip((b"r", b"g", b"b"), primaries, strict=False):
        tags |= {channel + b"XYZ": encode_xyz(colorant), channel + b"TRC": curve}
    data_offset, table, body = 132 + 12 * len(tags), b"", b""
    for name, data in tags.items():
        table += struct.pack(">4s2I", name, data_offset + len(body), len(data))
        body += data
    space = b"RGB " if primaries else b"GRAY"
    header = struct.pack(
        ">I4xI4s4s4s12x4s28x", data_offset + len(body), 0x02100000, b"mntr", space, b"XYZ ", b"acsp"
    )
    return (
        (header + encode_xyz(D50)[8:]).ljust(128, b"\0")
        + struct.pack(">I", len(tags))
        + table
        + body
    )


D50 = (0.9642, 1.0, 0.8249)
SRGB_COLORANTS = [(0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)]
P3_COLORANTS = [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)]
SWAPPED_PRIMARIES_ICC = make_icc_profile(SRGB_COLORANTS[::-1])  # red and blue are swapped


def to_oklab(colors, space="srgb"):
    """Return the (N, 3) Oklab coordinates of 8-bit `colors` in `space`, from ColorAide."""
    return np.array([Color(space, color[:3] / 255).convert("oklab").coords() for color in colors])
