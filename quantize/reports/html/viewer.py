"""The before-and-after view of one file: a slider for a still, or a player for an animation.

The view is exact if that fits in the page. Otherwise it is a preview above a lossless crop.
"""

import math
from itertools import accumulate
from string.templatelib import Template

from quantize.core.model import QuantizedImage
from quantize.reports import previews
from quantize.reports.html import images, playback
from quantize.reports.html.markup import count_html_bytes
from quantize.reports.html.playback import Playback, PlaybackPlan
from quantize.reports.previews import Size

# A larger frame rarely fits at full size, and is slow to encode. This includes 1920 x 1080.
MAX_FULL_SIZE_PIXELS = 2_100_000
MAX_FULL_SIZE_SIDE = 16_383  # pixels; the limit of WebP
MAX_OVERVIEW_SIZE = (1000, 1000)  # pixels
MAX_CROP_SIZE = (800, 600)  # pixels
STILL_CROP_FRACTION = 0.4  # of the view's bytes
ANIMATION_CROP_FRACTION = 0.3
PLAYER_MARKUP_BYTES = 2000  # an upper bound for the controls and captions


def build_viewer(quantized: QuantizedImage, worst_index: int, max_bytes: int) -> Template:
    """Return the view in at most `max_bytes`. `worst_index` is the frame with the most error."""
    (worst_frame,) = previews.select_frames(quantized, [worst_index])
    caption = images.describe_worst_frame(quantized.reference, worst_index)
    if quantized.reference.is_animated and len(quantized.indices) > 1:
        return _build_animation_view(quantized, worst_index, caption, max_bytes)
    return _build_still_view(worst_frame, caption, max_bytes)


def _allows_full_size(size: Size) -> bool:
    return math.prod(size) <= MAX_FULL_SIZE_PIXELS and max(size) <= MAX_FULL_SIZE_SIDE


def _build_crop(frame: QuantizedImage, frame_caption: str, max_bytes: float) -> Template:
    """Return the largest lossless crop of the worst region of `frame` that fits in `max_bytes`."""

    def build_section(size: Size) -> Template:
        pair = images.build_crop_pair(previews.crop_worst_region(frame, size), frame_caption)
        return t'<div class="crop"><h3>Full size and lossless, for judging</h3>{pair}</div>'

    width, height = map(min, previews.get_frame_size(frame), MAX_CROP_SIZE, strict=True)
    return images.shrink_to_budget(build_section, (width, height), max_bytes)


def _build_still_view(frame: QuantizedImage, frame_caption: str, max_bytes: int) -> Template:
    """Return a before-and-after slider, which becomes a side-by-side pair when zoomed."""
    full_size = previews.get_frame_size(frame)
    slider = t'<input type="range" value="50" aria-label="How much of the original to show">'
    hint = "Original on the left, result on the right. Drag, or use the arrow keys."
    if _allows_full_size(full_size):
        view = images.build_image_pair(frame, full_size, slider)
        view += t'<p class="muted unzoomed">{hint}</p>{images.build_caption(frame_caption)}'
        if count_html_bytes(view) <= max_bytes:
            return view

    def build_overview(size: Size) -> Template:
        pair = images.build_image_pair(frame, size, slider, images.encode_preview)
        scale = f", reduced to {images.format_size(size)} pixels" if size != full_size else ""
        notice = f"This is a preview{scale}, with a compressed original. Judge by the crop below."
        return t'<div class="unzoomed">{pair}{images.build_caption(hint, notice)}</div>'

    crop = _build_crop(frame, frame_caption, STILL_CROP_FRACTION * max_bytes)
    size = previews.fit_frame_size(frame, MAX_OVERVIEW_SIZE)
    return images.shrink_to_budget(build_overview, size, max_bytes - count_html_bytes(crop)) + crop


def _build_animation_view(
    quantized: QuantizedImage, worst_index: int, frame_caption: str, max_bytes: int
) -> Template:
    """Return the most faithful player that fits, with a crop of the worst frame unless exact."""
    max_bytes -= PLAYER_MARKUP_BYTES
    plan = PlaybackPlan(range(len(quantized.indices)), previews.get_frame_size(quantized))
    allows_full_size = _allows_full_size(plan.size)
    if allows_full_size:
        exact = playback.encode_playback(quantized, plan, max_bytes)
        if exact.is_complete:
            return _build_player(quantized, exact, worst_index)
    (worst_frame,) = previews.select_frames(quantized, [worst_index])
    crop = _build_crop(worst_frame, frame_caption, ANIMATION_CROP_FRACTION * max_bytes)
    max_bytes -= count_html_bytes(crop)
    if allows_full_size:
        plan = plan._replace(original_quality=playback.FULL_SIZE_QUALITY)
        exact_result = playback.encode_playback(quantized, plan, max_bytes)
        if exact_result.is_complete:
            return _build_player(quantized, exact_result, worst_index) + crop
    preview = playback.encode_preview_playback(quantized, worst_index, max_bytes)
    return t'<div class="unzoomed">{_build_player(quantized, preview, worst_index)}</div>{crop}'


def _build_player(quantized: QuantizedImage, encoded: Playback, worst_index: int) -> Template:
    """Return the elements that player.js animates. A step is a position in `frame_indices`."""
    frames, (frame_indices, size, *_) = quantized.reference.frames, encoded.plan
    *start_times, duration_ms = accumulate((frame.duration_ms for frame in frames), initial=0)
    canvases = (
        t'<canvas width="{size[0]}" height="{size[1]}" role="img" aria-label="{name}">'
        t"{patches}</canvas>"
        for name, patches in (
            ("Original", encoded.original_patches),
            ("Result", encoded.result_patches),
        )
    )
    original, result = canvases
    is_reduced = size != previews.get_frame_size(quantized)
    is_preview = encoded.plan.result_quality is not None
    return t"""<div class="player" data-frame-count="{len(frames)}" data-duration="{duration_ms}"
data-frame-indices="{" ".join(map(str, frame_indices))}"
data-start-times="{" ".join(f"{start_times[index]:.1f}" for index in frame_indices)}"
data-worst-step="{frame_indices.index(worst_index)}">
{images.build_pair(original, result, size, is_preview)}
<div class="transport"><button type="button" name="play">Play</button>
<input type="range" max="{len(frame_indices) - 1}" value="0" aria-label="Frame" autocomplete="off">
<button type="button" name="worst">Worst frame</button><small class="position"></small></div>
{images.build_caption(_describe_plan(encoded.plan, len(frames), is_reduced))}</div>"""


def _describe_plan(plan: PlaybackPlan, frame_count: int, is_reduced: bool) -> str:
    """Return what the player omits or alters, out of `frame_count` frames."""
    if plan.original_quality is None:
        return "Every frame, at full size and lossless."
    if plan.result_quality is None:
        return "Every frame, at full size. The result is lossless; the original is compressed."
    frames = "every frame"
    if len(plan.frame_indices) < frame_count:
        frames = f"only {len(plan.frame_indices):,} of the original's {frame_count:,} frames"
    scale = f", reduced to {images.format_size(plan.size)} pixels" if is_reduced else ""
    return (
        f"This is a preview of {frames}{scale}, with lossy compression. "
        "Judge by the worst frame below."
    )
