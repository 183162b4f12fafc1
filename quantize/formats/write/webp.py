"""The lossless WebP encoder: Pillow's, plus the metadata chunks of a replaced file."""

import io
from collections.abc import Iterator
from typing import Any

lazy from PIL import Image

from quantize.color.pixels import to_pillow_image
from quantize.core.model import MetadataBlock, MetadataRole, QuantizedImage
from quantize.core.rgba import OPAQUE
from quantize.core.settings import EncoderSettings
from quantize.formats.chunks import encode_riff_chunk, iter_riff_chunks
from quantize.formats.write.pillow import encode_with_pillow, to_pillow_frame
from quantize.formats.write.timing import MIN_FRAME_MS, build_timeline

METADATA_FLAGS = {b"EXIF": 0x08, b"XMP ": 0x04}  # the VP8X flag of each metadata chunk
ALPHA_FLAG = 0x10
# libwebp's compression effort; no value changes a pixel. Method 0, or a quality under 25, would
# save 4 to 12 bytes of memory per pixel, but the files would be 5 to 30% larger.
FAST_EFFORT = {"method": 1, "quality": 25}
THOROUGH_EFFORT = {"method": 4, "quality": 75}
# 2% smaller in 1.4 times the time. Method 5 gains another 1% in 4 times the time.
SEARCH_EFFORT = {"method": 4, "quality": 100}


def encode_webp(quantized: QuantizedImage, settings: EncoderSettings) -> Iterator[bytes]:
    """Yield a lossless WebP file, still or animated."""
    reference, palette, indices = quantized
    # Pillow passes RGBA to libwebp directly, but would convert a copy of an indexed image.
    first_frame = to_pillow_image(palette[indices[0]])
    effort = THOROUGH_EFFORT if settings.is_thorough else FAST_EFFORT
    options: dict[str, Any] = dict(SEARCH_EFFORT if settings.tries_all_layouts else effort)
    if reference.is_animated:
        durations = build_timeline(reference.frames, 1, MIN_FRAME_MS)
        options.update(
            save_all=True,
            append_images=_create_frame_sequence(quantized, [*durations][1:]),
            duration=[*durations.values()],
            loop=reference.play_count,
            kmin=0,  # with kmax: no key frames
            kmax=0,
        )
    metadata = reference.metadata or ()
    profiles = (block.data for block in metadata if block.role is MetadataRole.COLOR)
    options["icc_profile"] = next(profiles, reference.profile.icc)
    data = encode_with_pillow(first_frame, "WEBP", lossless=True, exact=True, **options)
    blocks = [block for block in metadata if block.role is not MetadataRole.COLOR]
    has_alpha = bool(palette.min() < OPAQUE)
    yield _add_metadata(data, blocks, first_frame.size, has_alpha) if blocks else data


def _create_frame_sequence(
    quantized: QuantizedImage, frame_indices: list[int]
) -> list[Image.Image]:
    """Return one seekable image of those frames, so that only one frame is in memory at a time."""
    image = to_pillow_frame(quantized, quantized.indices[0])

    def seek(position: int) -> None:
        image.paste(to_pillow_frame(quantized, quantized.indices[frame_indices[position]]))

    vars(image).update(n_frames=len(frame_indices), seek=seek)
    return [image] if frame_indices else []


def _add_metadata(
    data: bytes, blocks: list[MetadataBlock], size: tuple[int, int], has_alpha: bool
) -> bytes:
    """Return the WebP file `data` with `blocks` appended and declared in a VP8X chunk."""
    file = io.BytesIO(data)
    chunks = [(span.kind, span.read(file)) for span in iter_riff_chunks(file, 12, len(data))]
    if chunks[0][0] == b"VP8X":
        header = bytearray(chunks.pop(0)[1])
    else:
        header = bytearray([ALPHA_FLAG if has_alpha else 0, 0, 0, 0])
        header += b"".join((side - 1).to_bytes(3, "little") for side in size)
    for block in blocks:
        header[0] |= METADATA_FLAGS.get(block.kind, 0)
    chunks = [(b"VP8X", bytes(header)), *chunks, *(block[:2] for block in blocks)]
    body = b"".join([b"WEBP", *(encode_riff_chunk(*chunk) for chunk in chunks)])
    return encode_riff_chunk(b"RIFF", body)
