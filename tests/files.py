"""Builds and inspects image files byte by byte, for cases that Pillow cannot write."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from quantize.core.model import view_channels
from quantize.formats.chunks import PNG_SIGNATURE, encode_png_chunk, iter_png_chunks
from quantize.formats.read import read_image

XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description dc:rights="Zo\xc3\xab" %s/></x:xmpmeta>'
)
GPS_XMP = XMP % b'exif:GPSLatitude="48,51.6N"'


def read_pixels(path, frame_index=0):
    """Return one frame of the file as a (height, width, 4) uint8 array."""
    return view_channels(read_image(str(path), 10**9).frames[frame_index].pixels)


def list_png_chunks(path):
    """Return the (type, data) pair of each chunk, in file order."""
    file = io.BytesIO(Path(path).read_bytes())
    return [(span.kind, span.read(file)) for span in iter_png_chunks(file)]


def read_chunks(path):
    """Return the data of the last chunk of each type."""
    return dict(list_png_chunks(path))


def join_png_chunks(chunks):
    """Return a PNG file of the (type, data) pairs `chunks`."""
    return PNG_SIGNATURE + b"".join(encode_png_chunk(*chunk) for chunk in chunks)


def make_png(path, pixels, leading_chunks=(), trailing_chunks=(), **save_options):
    """Write a PNG with the chunks `leading_chunks` before IDAT and `trailing_chunks` after it, and return `path`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG", **save_options)
    header, *middle, end = list_png_chunks(path)
    chunks = [header, *leading_chunks, *middle, *trailing_chunks, end]
    Path(path).write_bytes(join_png_chunks(chunks))
    return path


def make_exif(orientation=None, has_gps=False, adobe_rgb=False):
    """Return an EXIF block without its prefix. `has_gps` adds a GPS latitude."""
    tags = Image.Exif()
    tags[ExifTags.Base.Copyright] = "Ada"
    if orientation:
        tags[ExifTags.Base.Orientation] = orientation
    if has_gps:
        tags[ExifTags.IFD.GPSInfo] = {1: "N", 2: (48.0, 51.0, 36.0)}
    if adobe_rgb:
        tags[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {1: "R03"}}
    return tags.tobytes()[6:]


def make_raw_profile(name, data):
    """Return a zTXt chunk with `data` in ImageMagick's raw profile encoding."""
    text = b"\n%s\n%8d\n%s\n" % (name, len(data), data.hex("\n", 36).encode())
    return b"zTXt", b"Raw profile type %s\0\0%s" % (name, zlib.compress(text))


GIF_COLORS = np.uint8([(255, 0, 0, 255), (0, 255, 0, 255), (0, 0, 255, 255), (0, 0, 0, 0)])


def make_gif_image(indices, left=0, top=0, disposal=1, delay=10, transparent=False):
    """Return a subframe in `GIF_COLORS`. A clear code before each pixel keeps codes at 3 bits."""
    indices = np.uint8(indices)
    codes = [code for index in indices.flat for code in (4, int(index))] + [5]
    stream = sum(code << 3 * position for position, code in enumerate(codes)).to_bytes(
        len(codes), "little"
    )
    control = struct.pack("<3sBHBx", b"!\xf9\x04", disposal << 2 | transparent, delay, 3)
    descriptor = struct.pack("<c4Hx", b",", left, top, *indices.shape[::-1])
    return control + descriptor + bytes([2, len(stream)]) + stream + b"\0"


def make_gif(width, height, *blocks):
    """Return a GIF file of `blocks`, with `GIF_COLORS` as its global color table."""
    screen = struct.pack("<2H3B", width, height, 0xF1, 1, 0)
    return b"".join([b"GIF89a", screen, GIF_COLORS[:, :3].tobytes(), *blocks, b";"])
