"""Writes small videos with PyAV, and reads animations with Pillow."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageSequence

RED = (200, 30, 30)
GREEN = (0, 200, 0)
BLUE = (30, 30, 200)
WHITE = (255, 255, 255)


def make_flat_frame(color, width=48, height=32):
    """Return one (height, width, channels) uint8 frame of a single `color`."""
    return np.full((height, width, len(color)), color, np.uint8)


def make_ramp(count, **size):
    """Return `count` flat frames, of which frame `n` has the gray level `8 * n`."""
    return [make_flat_frame((8 * index % 256,) * 3, **size) for index in range(count)]


def make_quadrants():
    """Return a 48x32 frame with a different color in each quadrant."""
    return np.vstack(
        [
            np.hstack([make_flat_frame(left, 24, 16), make_flat_frame(right, 24, 16)])
            for left, right in ((RED, GREEN), (BLUE, WHITE))
        ]
    )


def write_video(
    path,
    frames,
    codec="libx264",
    pixel_format="yuv420p",
    fps=10,
    timestamps_ms=None,
    configure_stream=None,
    muxer_options=None,
    **codec_options,
):
    """Encode `frames` and return `path`. `timestamps_ms` has an extra entry for the end time."""
    with av.open(path, "w", options=muxer_options) as container:
        stream = container.add_stream(codec, fps, options=codec_options)
        packets, context = [], stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = pixel_format
        if timestamps_ms:
            context.time_base = Fraction(1, 1000)
        if configure_stream:
            configure_stream(stream)
        for index, values in enumerate(frames):
            format = "rgba" if values.shape[2] == 4 else "rgb24"
            if values.dtype == np.uint16:
                format = "rgb48le"
            frame = av.VideoFrame.from_ndarray(values, format)
            if context.colorspace == 1:
                frame = frame.reformat(
                    format=pixel_format,
                    dst_colorspace="itu709",
                    dst_color_range=context.color_range,
                )
            frame.pts = timestamps_ms[index] if timestamps_ms else index
            packets += stream.encode(frame)
        packets += stream.encode()
        if timestamps_ms:
            packets[-1].duration = timestamps_ms[-1] - timestamps_ms[-2]
        container.mux(packets)
    return path


def read_animation(path):
    """Return the RGBA array of each frame of an animation, and the durations in milliseconds."""
    with Image.open(path) as image:
        pairs = [
            (np.array(frame.convert("RGBA"), int), frame.info.get("duration"))
            for frame in ImageSequence.Iterator(image)
        ]
    return [pixels for pixels, _ in pairs], [duration_ms for _, duration_ms in pairs]


def get_ramp_indices(frames):
    """Return the index that each of `frames` had in `make_ramp`."""
    return [round(frame[0, 0, 1] / 8) for frame in frames]
