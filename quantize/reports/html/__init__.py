"""The HTML report: one self-contained page, to which each job contributes a fragment."""

from typing import NamedTuple

from quantize.core.model import QuantizedImage
from quantize.core.results import SuccessRecord
from quantize.core.spool import FileContents
from quantize.reports.html.images import build_thumbnail, describe_worst_frame
from quantize.reports.html.markup import render_html
from quantize.reports.previews import ImageCrop, crop_worst_region, find_worst_frame, select_frames
lazy from quantize.reports.html.single import build_body

MAX_BATCH_CROP_SIZE = (1024, 1024)  # pixels


class FrameCrop(NamedTuple):
    """The worst region of a file's worst frame."""

    crop: ImageCrop
    frame_caption: str  # empty for a file of one frame


class PageFragment(NamedTuple):
    """One job's contribution to the page."""

    html: str  # the whole body for a single file, or a thumbnail in a batch
    # Not encoded yet: only the worst files' crops are shown, and a job does not know its rank.
    crop: FrameCrop | None = None


def render_fragment(
    quantized: QuantizedImage,
    record: SuccessRecord,
    is_batch: bool,
    contents: FileContents | None = None,
) -> PageFragment:
    """Return the fragment for `quantized`, for a batch page or for a page of its own.

    `contents` is the encoded image, or None if the job's result is a palette.
    """
    if not is_batch:
        return PageFragment(render_html(build_body(quantized, record, contents)))
    has_changed_pixels = record.output_bytes and record.summary.distortion.sse
    crop = _crop_worst_frame(quantized) if has_changed_pixels else None
    return PageFragment(render_html(build_thumbnail(quantized)), crop)


def _crop_worst_frame(quantized: QuantizedImage) -> FrameCrop:
    frame_index = find_worst_frame(quantized)
    (frame,) = select_frames(quantized, [frame_index])
    caption = describe_worst_frame(quantized.reference, frame_index)
    return FrameCrop(crop_worst_region(frame, MAX_BATCH_CROP_SIZE), caption)
