"""Reads an input and preprocesses it into the reference image that is quantized."""

from collections.abc import Iterable
from typing import NamedTuple

from quantize.cluster import METHODS
from quantize.color.histogram_cache import HistogramCache
from quantize.core.errors import QuantizeError, UnsupportedError
from quantize.core.model import DecodedImage
from quantize.core.settings import PaletteSettings, PreprocessSettings, Settings
from quantize.formats.read import is_frame_stream, read_frame_stream, read_image
from quantize.formats.read.frame_stream import FrameStream
from quantize.formats.read.sources import ImageSequence, Source
from quantize.formats.write import supports_profile
from quantize.prepare import nine_patch
from quantize.prepare.reference import has_requested_edits, prepare_reference
from quantize.prepare.timeline import apply_timing
lazy from quantize.prepare.frame_collector import collect_frames

MAX_SIDE_PIXELS = 1_000_000  # for resampling and dithering, which keep state per row or column


class Reducibility(NamedTuple):
    """What `--max-bytes` may reduce in a video or an image sequence."""

    size: bool = False
    frame_rate: bool = False


class PreparedImage(NamedTuple):
    """A reference image, its histograms, and the settings to quantize it with."""

    reference: DecodedImage
    histograms: HistogramCache
    settings: Settings  # including the colors that a nine-patch pins
    is_edited: bool  # whether it differs from its file in a way that the user asked for
    is_nine_patch: bool
    has_source_frames: bool  # whether its pixels and timing are those of its file
    reducibility: Reducibility
    source_shape: tuple[int, ...]  # before cropping and resizing, except for a frame stream

    def with_settings(self, settings: Settings) -> PreparedImage:
        """Return this image with other `settings` that preprocess it alike, such as another K."""
        own = self.settings
        settings = settings._replace(preprocess=own.preprocess, jobs=own.jobs)
        return self._replace(settings=settings.with_pins(own.palette.pinned_colors))


def load_image(
    source: Source | DecodedImage | FrameStream,
    settings: Settings,
    paths: Iterable[str | None] = (),
    *,
    in_place: bool = False,
    is_palette_only: bool = False,
) -> PreparedImage:
    """Decode `source`, and apply the timing, size, color and alpha options of `settings`.

    `paths` are those of the input and the outputs, whose suffix may mark a nine-patch. With
    `in_place`, metadata is read too. With `is_palette_only`, the histograms omit transparent
    pixels, and a JPEG may be decoded at reduced size.
    """
    preprocess, reducibility = settings.preprocess, Reducibility()
    if not isinstance(source, DecodedImage | FrameStream) and is_frame_stream(source):
        source = read_frame_stream(source, preprocess.timing, settings.max_pixels, settings.jobs)
    if isinstance(source, FrameStream):
        image, is_edited = collect_frames(source, preprocess), True
        has_fixed_rate = source.is_video and preprocess.timing.fps
        reducibility = Reducibility(size=not preprocess.resize, frame_rate=not has_fixed_rate)
        preprocess = preprocess._replace(crop=None, resize=None)
    else:
        is_draft = is_palette_only and settings.allows_draft_decoding
        image, is_edited = _read_with_timing(source, settings, is_draft, in_place)
    _check_supported(image, settings._replace(preprocess=preprocess), in_place)

    if is_nine_patch := any(nine_patch.is_nine_patch(path, image) for path in paths):
        settings = _pin_border_colors(image, preprocess, settings)
        preprocess = preprocess._replace(to_srgb=True)
    if in_place and preprocess.strip and _keeps_color_chunks(image, settings.palette):
        preprocess = preprocess._replace(to_srgb=False)
    reference = prepare_reference(image, preprocess, settings.palette_size.k)
    nine_patch.check_compiled_chunks(image, reference, preprocess)

    has_source_frames = not is_edited and _has_same_frames(image, reference)
    is_edited = is_edited or has_requested_edits(preprocess, image, reference)
    pixels, jobs = reference.pixels, settings.jobs
    histograms = HistogramCache(pixels, jobs, not is_palette_only, reference.is_opaque)
    return PreparedImage(
        reference,
        histograms,
        settings,
        is_edited,
        is_nine_patch,
        has_source_frames,
        reducibility,
        image.frames[0].content.shape,
    )


def _read_with_timing(
    source: Source | DecodedImage, settings: Settings, is_draft: bool, in_place: bool
) -> tuple[DecodedImage, bool]:
    """Return the image with the requested timing, and whether that timing changed it."""
    assert not isinstance(source, ImageSequence)
    if not isinstance(source, DecodedImage):
        source = read_image(source, settings.max_pixels, is_draft, in_place)
    timing = settings.preprocess.timing
    image = apply_timing(source, timing)
    is_retimed = bool(timing.trim or timing.hold_seconds) or timing.speed != 1
    is_retimed |= len(image.frames) != len(source.frames)
    return image, is_retimed or image.play_count != source.play_count


def _check_supported(image: DecodedImage, settings: Settings, in_place: bool) -> None:
    """Raise QuantizeError if `image` is too long for `settings`, or would lose its profile."""
    preprocess, format = settings.preprocess, settings.preprocess.format
    side = max(max(frame.content.shape) for frame in image.frames)
    if side > MAX_SIDE_PIXELS and (preprocess.resize or settings.dither.method != "none"):
        raise QuantizeError(
            f"has a side of {side:,} pixels; --resize, --dither and --web take {MAX_SIDE_PIXELS:,}"
        )
    if in_place and format and not (preprocess.strip or supports_profile(format, image.profile)):
        raise UnsupportedError("has a color profile that would be lost; --strip converts it")


def _pin_border_colors(
    image: DecodedImage, preprocess: PreprocessSettings, settings: Settings
) -> Settings:
    """Return `settings` with a nine-patch's border colors pinned, if the method can pin colors."""
    palette = settings.palette
    pins = [*palette.pinned_colors, *nine_patch.get_border_colors(image, preprocess)]
    if palette.catalog:  # a color that it lacks is refused when the border is checked
        pins = [color for color in pins if color in palette.catalog.colors]
    can_pin = METHODS[palette.clustering.method].supports_fixed_centers
    return settings.with_pins(tuple(dict.fromkeys(pins))) if can_pin else settings


def _keeps_color_chunks(image: DecodedImage, palette: PaletteSettings) -> bool:
    """Return whether `--strip` in place must keep gAMA, cHRM and cICP instead of converting.

    Gray levels and indices may be labels, and conversion to sRGB merges the darkest ones.
    """
    has_one_channel = image.is_stored_as_gray or image.palette is not None
    return has_one_channel and not image.profile.icc and not palette.is_constrained


def _has_same_frames(image: DecodedImage, reference: DecodedImage) -> bool:
    return len(image.frames) == len(reference.frames) and all(
        old.content is new.content for old, new in zip(image.frames, reference.frames, strict=True)
    )
