"""Reads the formats that Pillow decodes, and the Pillow images that a caller passes in."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

from PIL import Image
lazy from PIL.WebPImagePlugin import WebPImageFile

from quantize.color import profiles
from quantize.color.pixels import allocate_pixels, copy_pixels, get_image_palette, parse_color_table
from quantize.color.spaces import SRGB
from quantize.core.errors import QuantizeError
from quantize.core.model import (
    ColorProfile,
    Colors,
    DecodedImage,
    Frame,
    MetadataBlock,
    MetadataRole,
)
from quantize.formats import metadata, tiff_tags
from quantize.formats.chunks import WEBP_IMAGE_CHUNKS, iter_riff_chunks
from quantize.formats.read import reader
lazy from quantize.formats.read import high_bit_depth
lazy from quantize.formats.read.gif import GifReader
lazy from quantize.formats.read.png import PngReader

MIN_DRAFT_SIDE = 512  # pixels
HEADER_BYTES = 1 << 16
BMP_FILE_HEADER_BYTES = 14
BMP_V5_HEADER_BYTES = 124
ANMF_HEADER_BYTES = 16  # before the subchunks of a WebP frame
HEIF_FORMATS = ("avif", "heif")
LOSSY_REASON = "is lossy, and would grow"


class PillowReader(reader.Reader):
    """The reader of an open Pillow image. Tags that Pillow does not expose are read from `file`."""

    def __init__(self, image: Image.Image, file: IO[bytes] | None) -> None:
        self._image, self._file, self._header = image, file, b""
        self.format = str(image.format).lower()
        if file and self.format in (*HEIF_FORMATS, "ppm", "bmp"):
            file.seek(0)
            self._header = file.read(HEADER_BYTES)
        if self.format in ("jpeg", *HEIF_FORMATS):
            self._set_skip_reason(LOSSY_REASON)
        # The other images in a JPEG, HEIC or ICO file are variants of the primary image.
        if self.format in ("webp", "avif") and (frame_count := getattr(image, "n_frames", 1)) > 1:
            self.frame_count, self.play_count = frame_count, image.info.get("loop", 0)
        self.pixel_count = self.frame_count * image.width * image.height

    def enable_draft_mode(self) -> None:
        """Let a JPEG be decoded at a reduced size, with at least `MIN_DRAFT_SIDE` on each side."""
        full_width = self._image.width
        self._image.draft(None, (MIN_DRAFT_SIDE, MIN_DRAFT_SIDE))
        if self._image.width != full_width:
            divisor = round(full_width / self._image.width)
            self._add_note(f"decoded at 1/{divisor} size, for --effort fast", is_lossy=True)

    def _decode_frames(self) -> Iterator[tuple[Frame, ColorProfile]]:
        if self.format == "heif" and getattr(self._image, "n_frames", 1) > 1:
            self._add_note("only the primary image of this HEIC file was read")
        for index in range(self.frame_count):
            if index:
                self._image.seek(index)
            yield self._decode_current_frame()

    def _decode_current_frame(self) -> tuple[Frame, ColorProfile]:
        self._image.load()  # a plugin that applies the orientation removes the tag here
        orientation = metadata.parse_orientation(self._get_info("exif", bytes) or b"")
        if self.format == "heif" or not self.applies_orientation:
            orientation = tiff_tags.TOP_LEFT
        if self._is_high_bit_depth_color():
            self._add_note("its samples were reduced to 8 bits", is_lossy=True)
        pixels, profile = self._convert_pixels(orientation)
        dpi = reader.orient_dpi(self._get_info("dpi", tuple) or (0, 0), orientation)
        return Frame(pixels, self._get_info("duration", (int, float)) or 0, dpi), profile

    def _convert_pixels(self, orientation: int) -> tuple[Colors, ColorProfile]:
        """Return the current frame as packed pixels with `orientation` applied, and its profile."""
        image, icc = self._image, self._read_icc()
        if image.mode == "F" or image.mode.startswith("I"):
            image, note = high_bit_depth.scale_to_8_bits(image)
            if note:
                self._add_note(note, is_lossy=True)
        elif image.mode == "CMYK":
            image, icc, self._is_exact = self._convert_cmyk(icc), None, False
        elif image.mode == "LAB":
            image, icc, self._is_exact = image.convert("RGB"), None, False
        elif image.mode == "P" and self.frame_count == 1:
            self.palette = get_image_palette(image)
        elif image.mode == "1" and self.format == "bmp":  # Pillow discards only this color table
            self.palette = parse_color_table(bytes(3) + b"\xff" * 3)[:2]
        # Copying into a reoriented view avoids a second copy of the image.
        size = image.size[::-1] if reader.is_transposed(orientation) else image.size
        pixels = allocate_pixels(*size)
        copy_pixels(image, reader.undo_orientation(pixels, orientation))
        return self._resolve_color_tags(pixels, icc)

    def _resolve_color_tags(self, pixels: Colors, icc: bytes | None) -> tuple[Colors, ColorProfile]:
        """Return the pixels and their profile, by `icc`, then HEIF's nclx box, then EXIF."""
        if icc:
            return self._resolve_icc(pixels, icc)
        if self.format in HEIF_FORMATS and (nclx := self._header.partition(b"colrnclx")[2]):
            return pixels, profiles.create_nclx_profile(nclx[1], nclx[3])  # primaries, transfer
        return pixels, profiles.build_adobe_rgb_profile() if self._is_adobe_rgb() else SRGB

    def _convert_cmyk(self, icc: bytes | None) -> Image.Image:
        """Return the image converted through `icc`, or unconverted if that is not possible."""
        if not icc:
            self._add_note("CMYK without a profile: the colors are approximate")
            return self._image
        with suppress(profiles.UnusableProfileError):
            return profiles.apply_icc(self._image, icc)
        self._add_note(reader.UNUSABLE_PROFILE_NOTE)
        return self._image

    def _read_icc(self) -> bytes | None:
        """Return the embedded ICC profile. Pillow ignores that of a version 5 BMP header."""
        header = self._header[BMP_FILE_HEADER_BYTES:]
        is_bmp_v5 = self.format == "bmp" and header[:1] == bytes([BMP_V5_HEADER_BYTES])
        if self._file and is_bmp_v5 and header[56:60] == b"DEBM":  # "MBED", little-endian
            self._file.seek(BMP_FILE_HEADER_BYTES + int.from_bytes(header[112:116], "little"))
            length = int.from_bytes(header[116:120], "little")
            return self._file.read()[:length]  # a corrupt length may be gigabytes
        return self._get_info("icc_profile", bytes)

    def _is_adobe_rgb(self) -> bool:
        is_photo = self.format in ("jpeg", "mpo") and self._image.mode == "RGB"
        return is_photo and metadata.is_adobe_rgb(self._get_info("exif", bytes) or b"")

    def _is_high_bit_depth_color(self) -> bool:
        """Return whether Pillow has silently reduced the color samples to 8 bits."""
        if self.format == "ppm":
            fields = re.sub(rb"#.*", b"", self._header[:1024]).split()
            return self._image.mode == "RGB" and len(fields) > 3 and int(fields[3]) > 255
        pixi_box = rb"pixi\0{4}[\1\3][\x09-\x10]"  # 1 or 3 channels of 9 to 16 bits
        return self.format in HEIF_FORMATS and bool(re.search(pixi_box, self._header))

    def _get_info(self, key: str, expected_type: Any) -> Any:
        """Return `info[key]` if it has `expected_type`: a PNG text chunk can set any key."""
        value = self._image.info.get(key)
        return value if isinstance(value, expected_type) else None


class WebpReader(PillowReader):
    """The reader of a WebP file. Its metadata is read directly from the RIFF chunks."""

    _file: IO[bytes]

    def __init__(self, file: IO[bytes]) -> None:
        riff_end = 8 + int.from_bytes(file.read(8)[4:], "little")
        file.seek(0)
        super().__init__(WebPImageFile(file), file)
        self._spans = list(iter_riff_chunks(file, 12, riff_end))
        kinds = {span.kind for span in self._spans}
        for kind, start, length in self._spans:
            if kind == b"ANMF":
                subchunks = iter_riff_chunks(file, start + ANMF_HEADER_BYTES, start + length)
                kinds |= {span.kind for span in subchunks}
        if b"VP8 " in kinds:
            self._set_skip_reason(LOSSY_REASON)
        if b"C2PA" in kinds:
            self._set_skip_reason("is signed")
        if b"EXIF" in kinds and "exif" not in self._image.info:
            self._set_skip_reason("has an EXIF chunk that its header does not declare")
        orientation = metadata.parse_orientation(self._image.info.get("exif", b""))
        self.is_transposed = reader.is_transposed(orientation)
        self._check_trailing_data(file, riff_end)

    def read_metadata(self) -> Iterator[MetadataBlock]:
        """Yield the chunks that are not image data, except for a gray profile."""
        for span in self._spans:
            if span.kind in WEBP_IMAGE_CHUNKS:
                continue
            data = span.read(self._file)
            if span.kind != b"ICCP":
                stripped = metadata.extract_orientation(data) if span.kind == b"EXIF" else b""
                block = MetadataBlock(span.kind, data, MetadataRole.OTHER, stripped_data=stripped)
                yield metadata.redact_block(block)
            elif not reader.is_gray_profile(data):
                yield MetadataBlock(span.kind, data, MetadataRole.COLOR)


class _CurrentFrameReader(PillowReader):
    """The reader of a caller's Pillow image, which it never seeks."""

    def __init__(self, image: Image.Image, file: IO[bytes] | None) -> None:
        super().__init__(image, file)
        self.frame_count, self.play_count = 1, None
        if _is_animated(image, file):
            self._add_note(reader.SINGLE_FRAME_NOTE)
        self._png_reader: PngReader | None = None
        if file and self.format == "png":
            with suppress(QuantizeError):  # the file may have changed since it was opened
                self._png_reader = PngReader(file)

    def _resolve_color_tags(self, pixels: Colors, icc: bytes | None) -> tuple[Colors, ColorProfile]:
        if self._png_reader:
            png_pixels, profile = self._png_reader.resolve_color_tags(pixels)
            if not icc or profile.png_chunks:  # Pillow does not expose these chunks
                return png_pixels, profile
        return super()._resolve_color_tags(pixels, icc)


def read_pillow_image(image: Image.Image, max_pixels: int) -> DecodedImage:
    """Decode the current frame of `image`, with the caller's edits. The file position is kept."""
    with reader.translate_decoder_errors(), ExitStack() as stack:
        reader.check_pixel_count(image.width * image.height, max_pixels)
        file, path = getattr(image, "fp", None), getattr(image, "filename", "")
        if os.path.isfile(path):  # `image.load` closes `image.fp`
            file = stack.enter_context(open(path, "rb"))
        elif file and not file.closed:
            stack.callback(_seek_if_open, file, file.tell())
        else:
            file = None
        return _CurrentFrameReader(image, file).decode(max_pixels)


def _is_animated(image: Image.Image, file: IO[bytes] | None) -> bool:
    """Return whether `image` is animated. An MPO is not, and a GIF is only if `file` is given."""
    if image.format != "GIF":
        return image.format != "MPO" and getattr(image, "is_animated", False)
    with suppress(QuantizeError):  # `image.is_animated` would seek, which discards any edits
        return file is not None and GifReader(file).frame_count > 1
    return False


def _seek_if_open(file: IO[bytes], offset: int) -> None:
    if not file.closed:
        file.seek(offset)
