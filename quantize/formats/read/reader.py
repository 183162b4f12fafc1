"""The base class of the image readers, and their shared error handling and EXIF transforms."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

lazy from PIL import Image

from quantize.color import profiles
from quantize.color.pixels import convert_by_strips
from quantize.color.spaces import SRGB
from quantize.core import model, process
from quantize.core.errors import QuantizeError, describe_error
from quantize.core.model import ColorProfile, Colors, DecodedImage, Frame, MetadataBlock
from quantize.core.parallel import split_rows
from quantize.core.rgba import OPAQUE

MAX_IGNORED_DURATION_MS = 10  # browsers use the default for frames up to this, in every format
DEFAULT_DURATION_MS = 100
MAX_DPI = 1e6
UNUSABLE_PROFILE_NOTE = "its color profile is unusable, so it was read as sRGB"
SINGLE_FRAME_NOTE = "a Pillow image is one frame; pass the file for all of them"
CAMERA_RAW_ERROR = "is a camera RAW file; export it as PNG or TIFF first"
HIGH_BIT_DEPTH_REASON = "is gray or float data deeper than 8 bits"


class Reader(ABC):
    """The reader of one file. The constructor parses its structure; `decode` reads its pixels."""

    format: str
    frame_count = 1
    pixel_count: int  # summed over all frames
    play_count: int | None = None  # None unless animated; 0 loops forever
    skip_reason: str | None = None  # what overwriting the file with its pixels would lose
    palette: Colors | None = None  # the color table of an indexed file
    applies_orientation = True  # if False, `decode` returns the pixels in their stored order
    is_transposed = False  # whether the orientation tag swaps width and height
    is_stored_as_gray = False
    nine_patch_chunks: tuple[tuple[bytes, bytes], ...] = ()
    _notes: tuple[str, ...] = ()
    _is_exact = True

    @abstractmethod
    def _decode_frames(self) -> Iterator[tuple[Frame, ColorProfile]]:
        """Yield each full frame with its color profile."""

    def read_metadata(self) -> Iterator[MetadataBlock]:
        """Yield the metadata blocks that a rewritten file must keep."""
        return iter(())

    def enable_draft_mode(self) -> None:  # noqa: B027
        """Decode at a reduced size, if the format makes that much faster."""

    def decode(self, max_pixels: int) -> DecodedImage:
        """Decode all frames. If their ICC profiles differ, convert each to sRGB."""
        frames, frame_profiles, pixel_count = [], [], 0
        for frame, profile in self._decode_frames():
            pixel_count += frame.pixels.size
            check_pixel_count(pixel_count, max_pixels)
            if self.play_count is None:
                frame = frame._replace(duration_ms=0)
            elif frame.duration_ms <= MAX_IGNORED_DURATION_MS:
                frame = frame._replace(duration_ms=DEFAULT_DURATION_MS)
            frames.append(frame)
            frame_profiles.append(profile)
        if not frames or not frames[0].pixels.size:
            raise QuantizeError("has no pixels")
        profile = frame_profiles[0]
        if any(other.icc != profile.icc for other in frame_profiles):
            frames = [
                frame._replace(content=profiles.convert_to_srgb(frame.pixels, frame_profile))
                for frame, frame_profile in zip(frames, frame_profiles, strict=True)
            ]
            profile, self._is_exact = SRGB, False
        return DecodedImage(
            frames,
            profile,
            self.play_count,
            self._notes,
            self._is_exact,
            self.palette,
            is_transposed=self.is_transposed and not self.applies_orientation,
            is_stored_as_gray=self.is_stored_as_gray,
            nine_patch_chunks=self.nine_patch_chunks,
        )

    def _add_note(self, note: str, is_lossy: bool = False) -> None:
        if note not in self._notes:
            self._notes += (note,)
        self._is_exact &= not is_lossy

    def _set_skip_reason(self, reason: str | None) -> None:
        """Set `skip_reason` to `reason`, unless it is already set."""
        self.skip_reason = self.skip_reason or reason

    def _check_trailing_data(self, file: IO[bytes], end_offset: int) -> None:
        """Forbid overwriting if anything but padding follows `end_offset`."""
        file.seek(end_offset)
        if file.read().strip(b"\0\r\n"):
            self._set_skip_reason("has data after the end of the image")

    def _resolve_icc(self, pixels: Colors, icc: bytes) -> tuple[Colors, ColorProfile]:
        """Return the pixels and their profile. Gray is converted to sRGB; RGB is unchanged."""
        try:
            if not is_gray_profile(icc):
                return pixels, profiles.parse_icc(icc)
            table = profiles.build_gray_table(icc)
        except profiles.UnusableProfileError:
            self._add_note(UNUSABLE_PROFILE_NOTE)
            return pixels, SRGB
        if table is not None and _is_gray(pixels):
            pixels = convert_by_strips(
                pixels,
                lambda part: table[model.view_channels(part)[..., 0]] * (part != 0) | part & OPAQUE,
            )
            self._is_exact, self.palette = False, None
        return pixels, SRGB


def _is_gray(pixels: Colors) -> bool:
    strips = (pixels[rows] for rows in split_rows(*pixels.shape))
    return not any(((strip ^ strip >> 8) & 0xFFFF).any() for strip in strips)


def is_gray_profile(icc: bytes) -> bool:
    """Return whether the ICC profile `icc` has a grayscale data color space."""
    return icc[16:20] == b"GRAY"


def check_pixel_count(pixel_count: int, max_pixels: int) -> None:
    """Raise QuantizeError if `pixel_count` exceeds `max_pixels`."""
    if pixel_count > max_pixels:
        raise QuantizeError(f"has {pixel_count:,} pixels, more than --max-pixels {max_pixels:,}")


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert any exception but MemoryError to QuantizeError: decoders raise nearly every type."""
    try:
        yield
    except QuantizeError, MemoryError:
        raise
    except Exception as error:
        if isinstance(error, Image.DecompressionBombError):
            limit = "--max-pixels" if process.is_command_process else "PIL.Image.MAX_IMAGE_PIXELS"
            raise QuantizeError(f"has more pixels than {limit} allows") from None
        if isinstance(error, OSError) and error.filename:
            raise QuantizeError(describe_error(error)) from error
        raise QuantizeError(f"cannot be decoded: {describe_error(error)}") from error


def is_transposed(orientation: int) -> bool:
    """Return whether the EXIF `orientation`, from 1 to 8, displays the stored rows as columns."""
    return orientation > 4


def apply_orientation(pixels: Colors, orientation: int) -> Colors:
    """Return a view of the stored (height, width) `pixels` in display order."""
    row_step = -1 if orientation in (3, 4, 6, 7) else 1
    column_step = -1 if orientation in (2, 3, 7, 8) else 1
    flipped = pixels[::row_step, ::column_step]
    return flipped.T if is_transposed(orientation) else flipped


def undo_orientation(pixels: Colors, orientation: int) -> Colors:
    """Invert `apply_orientation`. Only the two 90° rotations are not their own inverses."""
    return apply_orientation(pixels, {6: 8, 8: 6}.get(orientation, orientation))


def orient_dpi(dpi: Iterable[float], orientation: int) -> tuple[float, float] | None:
    """Return the stored (x, y) `dpi` in display order, or None unless both are in (1, MAX_DPI)."""
    x, y = map(float, dpi)
    if not (1 < x < MAX_DPI and 1 < y < MAX_DPI):
        return None
    return (y, x) if is_transposed(orientation) else (x, y)
