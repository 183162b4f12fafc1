"""Reads TIFF: the pixels through Pillow, and the metadata directly from the directories."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import IO

import numpy as np
from PIL.TiffImagePlugin import TiffImageFile

from quantize.core.errors import QuantizeError, UnsupportedError
from quantize.core.model import ColorProfile, Frame, MetadataBlock, MetadataRole
from quantize.formats import ifd, metadata
from quantize.formats import tiff_tags as tags
from quantize.formats.read import reader
from quantize.formats.read.pillow import LOSSY_REASON, PillowReader

MAX_PAGES = 5000  # Pillow and libtiff seek to each page from the first, in quadratic time

# These describe how the pixels are stored, so a rewritten file has its own.
LAYOUT_TAGS = {*range(255, 260), *range(262, 267), 273, 274, *range(277, 282), 284, 292, 293}
LAYOUT_TAGS |= {317, 320, *range(322, 329), *range(338, 342), *range(529, 533)}
# Names, dates, copyright, resolution, position, XMP, IPTC, EXIF, and Windows ratings and text.
DESCRIPTIVE_TAGS = {254, 269, 270, 271, 272, 282, 283, 285, 286, 287, 296, 297, 305, 306, 315, 316}
DESCRIPTIVE_TAGS |= {700, 18246, 18249, 33432, 33723, 34377, ifd.EXIF, ifd.GPS}
DESCRIPTIVE_TAGS |= {*range(40091, 40096)}
COLOR_TAGS = (318, 319, tags.ICC)
SKIP_REASONS = {
    **dict.fromkeys((33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113), "is a GeoTIFF"),
    **dict.fromkeys((tags.SUB_IFDS, 37724, 50784), "has layers"),
    52545: "is signed",
}


class TiffReader(PillowReader):
    """The reader of a TIFF file. Each page is a frame; thumbnails and masks are not pages."""

    _image: TiffImageFile

    def __init__(self, file: IO[bytes]) -> None:
        try:
            directories = list(islice(ifd.Directory(file).iter_chain(), MAX_PAGES + 1))
            if _is_camera_raw(file, directories):
                raise UnsupportedError(reader.CAMERA_RAW_ERROR)
        except struct.error:
            raise QuantizeError("is truncated or damaged") from None
        if len(directories) > MAX_PAGES:
            raise QuantizeError(f"has more than {MAX_PAGES:,} pages")
        self._pages = {
            index: directory
            for index, directory in enumerate(directories)
            if not directory.read_integer(tags.SUBFILE_TYPE) & tags.THUMBNAIL_OR_MASK_BITS
        } or {0: directories[0]}
        file.seek(0)
        try:
            super().__init__(TiffImageFile(file), file)
        except SyntaxError:
            raise UnsupportedError("is a TIFF variant that cannot be decoded") from None
        pages = list(self._pages.values())
        self.frame_count, self.pixel_count = len(pages), 0
        self.is_transposed = reader.is_transposed(pages[0].read_integer(tags.ORIENTATION))
        for page in pages:
            self.pixel_count += page.read_integer(tags.WIDTH) * page.read_integer(tags.HEIGHT)
            try:
                self.skip_reason = self.skip_reason or _find_skip_reason(page)
            except struct.error:
                self._set_skip_reason("has damaged metadata")
        if len(pages) < len(directories):
            self._set_skip_reason("has a thumbnail, an overview or a mask besides its pages")

    def read_metadata(self) -> Iterator[MetadataBlock]:
        """Yield a block for each orientation, descriptive and color tag of each page."""
        for index, page in enumerate(self._pages.values()):
            for tag in page:
                if tag == ifd.GPS:
                    if metadata.has_coordinates(page):
                        yield MetadataBlock(b"GPS", b"", MetadataRole.REDACTED, index)
                elif tag == tags.ORIENTATION:
                    data = ifd.serialize_fields({tag: page.read_field(tag)})
                    yield MetadataBlock(b"orientation", data, MetadataRole.OTHER, index, data)
                elif tag in DESCRIPTIVE_TAGS or (tag in COLOR_TAGS and not _has_gray_profile(page)):
                    data = ifd.serialize_fields({tag: page.read_tree(tag)})
                    role = MetadataRole.COLOR if tag in COLOR_TAGS else MetadataRole.OTHER
                    yield metadata.redact_block(MetadataBlock(b"tag %d" % tag, data, role, index))

    def _decode_frames(self) -> Iterator[tuple[Frame, ColorProfile]]:
        image = self._image
        for directory_index, page in self._pages.items():
            if directory_index:
                image.info.pop("dpi", None)  # Pillow would keep that of the previous page
                image.seek(directory_index)
            self._current_page = page
            _check_layout_tags(page, image)
            pillow_orientation = image.getexif().get(tags.ORIENTATION, tags.TOP_LEFT)
            color_map = page.read_integers(tags.COLOR_MAP)
            if image.mode == "P" and max(color_map) < 256:  # some encoders store 8-bit levels
                count = len(color_map) // 3
                image.putpalette([level for i in range(count) for level in color_map[i::count]])
            frame, profile = self._decode_current_frame()
            # Pillow always applies an orientation, even that of XMP, which viewers ignore.
            if self.applies_orientation and tags.ORIENTATION in page:
                if frame.dpi and reader.is_transposed(page.read_integer(tags.ORIENTATION)):
                    frame = frame._replace(dpi=frame.dpi[::-1])  # Pillow transposes only the pixels
            elif pillow_orientation in range(2, 9):
                stored_pixels = reader.undo_orientation(frame.pixels, pillow_orientation)
                frame = frame._replace(content=np.ascontiguousarray(stored_pixels))
            yield frame, profile

    def _read_icc(self) -> bytes | None:
        return self._current_page.read_field(tags.ICC).data

    def _is_adobe_rgb(self) -> bool:
        try:
            exif = ifd.serialize_fields({ifd.EXIF: self._current_page.read_tree(ifd.EXIF)})
        except struct.error:
            return False
        return metadata.is_adobe_rgb(exif)

    def _is_high_bit_depth_color(self) -> bool:
        return (
            self._current_page.read_integer(tags.BITS_PER_SAMPLE) > 8
            and len(self._image.getbands()) > 1
        )


def _check_layout_tags(page: ifd.Directory, image: TiffImageFile) -> None:
    """Raise QuantizeError for a layout tag that Pillow skipped and would give its default."""
    for tag in page:
        span = page.get_span(tag)
        if tag in LAYOUT_TAGS and span.stop > span.start and image.tag_v2.get(tag) in (None, ()):
            raise QuantizeError(f"is damaged: TIFF tag {tag} cannot be read")


def _is_camera_raw(file: IO[bytes], directories: list[ifd.Directory]) -> bool:
    """Detect a RAW file. Most start with a small preview, and have the sensor data in a SubIFD."""
    first = directories[0]
    file.seek(8)
    if file.read(3) == b"CR\2" or tags.DNG_VERSION in first:
        return True
    children = [*islice(first.iter_children(tags.SUB_IFDS), 16)]
    photometrics = (entry.read_integer(tags.PHOTOMETRIC) for entry in (*directories, *children))
    if any(photometric in tags.RAW_PHOTOMETRICS for photometric in photometrics):
        return True
    return any(
        child.read_integer(tags.WIDTH) > first.read_integer(tags.WIDTH) for child in children
    )


def _has_gray_profile(page: ifd.Directory) -> bool:
    return reader.is_gray_profile(page.read_field(tags.ICC).data)


def _find_skip_reason(page: ifd.Directory) -> str | None:
    """Return why a file with `page` must not be overwritten, or None."""
    photometric = page.read_integer(tags.PHOTOMETRIC)
    extra_samples = page.read_integers(tags.EXTRA_SAMPLES)
    if reasons := [SKIP_REASONS[tag] for tag in page if tag in SKIP_REASONS]:
        return reasons[0]
    if page.read_integer(tags.COMPRESSION) in tags.LOSSY_COMPRESSIONS:
        return LOSSY_REASON
    is_unsigned = page.read_integer(tags.SAMPLE_FORMAT, tags.UNSIGNED) == tags.UNSIGNED
    if not is_unsigned or (photometric < tags.RGB and page.read_integer(tags.BITS_PER_SAMPLE) > 8):
        return reader.HIGH_BIT_DEPTH_REASON
    if photometric > tags.INDEXED:
        return "is CMYK, Lab or YCbCr, and would become RGB"
    if extra_samples not in ([], [1], [2]) or page.read_integer(tags.SAMPLES_PER_PIXEL, 1) > 4:
        return "has channels besides color and alpha"
    description = page.read_field(tags.DESCRIPTION).data
    if description.startswith(b"ImageJ=") or b"<OME" in description:
        return "is microscopy data"
    if any(tags.MAKER_NOTE in exif for exif in page.iter_children(ifd.EXIF)):
        return "has a maker note, which cannot be moved"
    for tag in page:
        if tag not in (*LAYOUT_TAGS, *DESCRIPTIVE_TAGS, *COLOR_TAGS):
            return f"has TIFF tag {tag}, which cannot be copied"
    return None
