"""Builds the reference image: the decoded image after all preprocessing."""

from collections.abc import Callable
from functools import partial

import numpy as np

from quantize.color import profiles
from quantize.color.pixels import composite_over, convert_by_strips
from quantize.color.spaces import SRGB
from quantize.core.choices import ImageFormat
from quantize.core.errors import QuantizeError, UnsupportedError
from quantize.core.model import Colors, DecodedImage, MetadataRole, view_channels
from quantize.core.rgba import OPAQUE
from quantize.core.settings import PreprocessSettings
from quantize.core.spool import is_spooled, store_arrays
from quantize.formats import write
from quantize.formats.write import AlphaKind
from quantize.formats.write.timing import GIF_TICK_MS
from quantize.prepare.timeline import describe_dropped_frames
lazy from quantize.formats.write.timing import build_timeline
lazy from quantize.prepare.resize import crop_pixels, detect_upscale_factor, downscale_to_limit

GIF_ALPHA_THRESHOLD = 128


def prepare_reference(
    image: DecodedImage, settings: PreprocessSettings, color_count: int
) -> DecodedImage:
    """Return `image` cropped, resized, converted, flattened and thresholded by `settings`.

    Raise `QuantizeError` if the output format cannot store it with `color_count` colors.
    """
    image = _filter_metadata(image, settings.strip)
    if settings.crop:
        image = _edit_frames(image, partial(crop_pixels, crop=settings.crop))
    if limit := settings.resize:
        if image.is_transposed:  # the bounds refer to the displayed image
            limit = limit._replace(width=limit.height, height=limit.width)
        factor = detect_upscale_factor(image.pixels)
        image = _edit_frames(image, partial(downscale_to_limit, limit=limit, factor=factor))
    if _is_srgb_required(image, settings):
        image = convert_image_to_srgb(image)
    if settings.background is not None and not image.is_opaque:
        background = np.array([settings.background], np.uint32)
        (color,) = profiles.convert_from_srgb(background, image.profile)
        image = _edit_frames(image, partial(flatten_alpha, background=color))
    if settings.alpha_threshold and not image.is_opaque:
        image = _edit_frames(image, partial(_threshold_alpha, threshold=settings.alpha_threshold))
    if image.is_animated and settings.format and write.WRITERS[settings.format].supports_animation:
        image = _limit_frame_rate(image, settings.format)
        image = _clamp_loop_count(image, settings.format)
    if settings.format == "gif" and not image.is_opaque:
        image = _force_binary_alpha(image)
    if settings.format:
        alpha = AlphaKind.NONE
        if write.WRITERS[settings.format].alpha == AlphaKind.NONE and not image.is_opaque:
            alpha = max(map(write.classify_alpha, image.pixels))
        write.check_format_limits(settings.format, image, color_count, alpha)
    return image


def has_requested_edits(
    settings: PreprocessSettings, image: DecodedImage, reference: DecodedImage
) -> bool:
    """Return whether an edit that `settings` request makes `reference` differ from `image`."""
    if settings.strip:
        has_dpi = image.metadata is not None and image.frames[0].dpi
        if has_dpi or image.metadata != reference.metadata or image.profile.tags:
            return True
    if not (
        settings.crop
        or settings.resize
        or settings.alpha_threshold
        or settings.background is not None
    ):
        return False
    # Each of these edits shows in the alpha plane: in its shape or in its values.
    pairs = zip(image.pixels, reference.pixels, strict=False)
    alphas = ((view_channels(old)[..., 3], view_channels(new)[..., 3]) for old, new in pairs)
    return not all(np.array_equal(old, new) for old, new in alphas)


def convert_image_to_srgb(image: DecodedImage) -> DecodedImage:
    """Return `image` in sRGB, without the metadata that describes its previous color space."""
    if not image.profile.tags:
        return image
    blocks = image.metadata
    blocks = blocks and tuple(block for block in blocks if block.role is not MetadataRole.COLOR)
    converted = _edit_frames(image, partial(profiles.convert_to_srgb, profile=image.profile))
    return converted._replace(profile=SRGB, metadata=blocks)


def flatten_alpha(pixels: Colors, background: int) -> Colors:
    """Return `pixels` composited over the color `background`; `pixels` itself if opaque."""
    if pixels.min() >= OPAQUE:
        return pixels
    return convert_by_strips(pixels, lambda top: composite_over(top, np.full_like(top, background)))


def _edit_frames(image: DecodedImage, edit: Callable[[Colors], Colors]) -> DecodedImage:
    """Apply `edit` to each frame. Return `image` itself if `edit` returns every frame unchanged."""
    originals = image.pixels
    if is_spooled(originals):  # a copy needs another spool file, so check for changes first
        if all(edit(pixels) is pixels for pixels in originals):
            return image
        edited = store_arrays(map(edit, originals), max_memory_bytes=0, reports_progress=True)
    else:
        edited = [*map(edit, originals)]
        if all(new is old for new, old in zip(edited, originals, strict=True)):
            return image
    return image.with_pixels(edited)._replace(is_exact=False, palette=None)


def _filter_metadata(image: DecodedImage, strip: bool) -> DecodedImage:
    """Remove GPS data or, with `strip`, all metadata except the orientation."""
    if image.metadata is None:  # a new file gets no metadata
        return image
    if strip:
        frames = [frame._replace(dpi=None) for frame in image.frames]
        orientation_blocks = tuple(
            block._replace(data=block.stripped_data, role=MetadataRole.OTHER)
            for block in image.metadata
            if block.stripped_data
        )
        return image._replace(frames=frames, metadata=orientation_blocks)
    roles = {block.role for block in image.metadata}
    if MetadataRole.LOCATION in roles:
        raise UnsupportedError(
            "has GPS coordinates that cannot be separated from its other metadata; "
            "--strip removes both"
        )
    if MetadataRole.REDACTED not in roles:
        return image
    blocks = (
        block for block in image.metadata if block.data or block.role is not MetadataRole.REDACTED
    )
    note = "GPS coordinates were removed from its metadata"
    return image._replace(metadata=tuple(blocks)).with_note(note)


def _is_srgb_required(image: DecodedImage, settings: PreprocessSettings) -> bool:
    return bool(
        settings.to_srgb
        or (settings.format and not write.supports_profile(settings.format, image.profile))
        or (settings.background is not None and not profiles.is_invertible(image.profile))
    )


def _threshold_alpha(pixels: Colors, threshold: int) -> Colors:
    if write.classify_alpha(pixels) != AlphaKind.FULL:
        return pixels
    return convert_by_strips(pixels, lambda strip: (strip | OPAQUE) * (strip >= threshold << 24))


def _force_binary_alpha(image: DecodedImage) -> DecodedImage:
    """Threshold alpha for GIF. The user did not request this, so it counts as distortion."""
    thresholded = _edit_frames(image, partial(_threshold_alpha, threshold=GIF_ALPHA_THRESHOLD))
    if thresholded is image:
        return image
    lost_alpha = total_alpha = 0
    for pixels in image.pixels:
        alpha = view_channels(pixels)[..., 3]
        lost_alpha += int(alpha.sum(where=alpha < GIF_ALPHA_THRESHOLD))
        total_alpha += int(alpha.sum())
    if 2 * lost_alpha > total_alpha:
        raise QuantizeError(
            "would be mostly transparent as GIF, which has binary alpha; "
            "use --background or --alpha-threshold, or write png"
        )
    note = (
        "GIF has binary alpha, so partial transparency was thresholded; "
        "--background keeps edges smooth"
    )
    return thresholded._replace(unthresholded_pixels=image.pixels).with_note(note)


def _clamp_loop_count(image: DecodedImage, format: ImageFormat) -> DecodedImage:
    """Limit the loop count to the maximum of `format`, which some encoders use to mean infinite."""
    maximum = write.WRITERS[format].max_play_count
    if image.play_count is None or image.play_count <= maximum:
        return image
    note = f"{format.upper()} holds a loop count of at most {maximum:,}, not {image.play_count:,}"
    return image._replace(play_count=maximum).with_note(note)


def _limit_frame_rate(image: DecodedImage, format: ImageFormat) -> DecodedImage:
    """Drop frames so that none is shorter than the minimum that browsers play without slowing."""
    tick_ms, min_ms = GIF_TICK_MS if format == "gif" else 1, write.WRITERS[format].min_frame_ms
    if format != "gif" and all(frame.duration_ms >= min_ms for frame in image.frames):
        return image
    timeline = build_timeline(image.frames, tick_ms, min_ms)
    frames = [image.frames[index]._replace(duration_ms=ms) for index, ms in timeline.items()]
    if not (dropped_count := len(image.frames) - len(timeline)):
        return image if format == "gif" else image._replace(frames=frames)
    if dropped_count == 1 and len(frames) not in timeline and not image.is_exact:
        return image._replace(frames=frames)  # a remainder of trimming or resampling
    note = describe_dropped_frames(format, dropped_count)
    return image._replace(frames=frames, is_exact=False).with_note(note)
