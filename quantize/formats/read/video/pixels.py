"""Converts decoded video frames to progressive sRGB pixels in display orientation."""

import numpy as np
from av import VideoFrame, VideoStream
from av.filter import Graph
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from quantize.color.colorimetry import HLG, PQ, PRIMARIES, SRGB_LIKE_TRANSFERS, TRANSFERS
from quantize.color.hdr import convert_video_to_srgb
from quantize.color.pixels import pack_array
from quantize.core.errors import UnsupportedError
from quantize.core.model import Colors
from quantize.formats.read.frame_stream import SizeFunction
from quantize.formats.read.reader import apply_orientation, is_transposed

# Without these flags white is 253, and the bytes depend on the CPU.
EXACT_LANCZOS = (
    Interpolation.LANCZOS
    | Interpolation.ACCURATE_RND
    | Interpolation.BITEXACT
    | Interpolation.FULL_CHR_H_INT
)
# Code points of ITU-T H.273.
BT709 = 1
UNSPECIFIED = 2
BT2020 = 9
UNTAGGED = (0, UNSPECIFIED, 3)  # of primaries and transfers: 0 and 3 are reserved
# Encoders set BT.601's primaries by default. They are close to sRGB's, and are not converted.
SRGB_LIKE_PRIMARIES = (*UNTAGGED, BT709, 5, 6, 7)
MATRICES = {
    1: Colorspace.ITU709,
    4: Colorspace.FCC,
    5: Colorspace.ITU601,
    6: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
    9: Colorspace.BT2020,
}
SUPPORTED_MATRICES = (0, UNSPECIFIED, *MATRICES)  # 0 is RGB
MATRIX_NAMES = {
    8: "YCgCo",
    10: "constant-luminance BT.2020",
    11: "SMPTE ST 2085",
    12: "chromaticity-derived",
    13: "chromaticity-derived constant-luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
TRANSFER_NAMES = {9: "logarithmic", 10: "logarithmic"}
PRIMARIES_NAMES = {10: "CIE XYZ"}
MIN_HD_HEIGHT = 720  # from this height, players decode untagged video as BT.709
BT601_CODECS = ("vp8", "vp9", "av1")  # Chromium decodes these as BT.601 at any size
# The EXIF orientation of a display matrix, indexed by [is_transposed][flips_x][flips_y].
ORIENTATIONS = (((1, 4), (2, 3)), ((5, 8), (6, 7)))


class VideoFrameConverter:
    """The converter for one stream. Create it before decoding overwrites the container's tags."""

    def __init__(self, stream: VideoStream, thread_count: int) -> None:
        context = stream.codec_context
        self._pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        self._reformatter, self._thread_count = VideoReformatter(), thread_count
        self._codec_name = context.codec.canonical_name
        self._container_transfer = context.color_trc
        self._container_primaries = context.color_primaries
        self._matrix, self._range = None, None
        if context.name == "vp8":  # its decoder tags every frame as limited-range BT.601
            self._matrix = MATRICES.get(context.colorspace)
            self._range = ColorRange(context.color_range) if context.color_range else None

    def convert_frame(self, frame: VideoFrame, fit_size: SizeFunction) -> Colors:
        """Return `frame` as square sRGB pixels, scaled by `fit_size` unless it may have alpha."""
        transfer, primaries = self._get_color_tags(frame)
        is_srgb = transfer in SRGB_LIKE_TRANSFERS and primaries == BT709
        orientation = _get_orientation(frame)
        size = max(1, round(frame.width * self._pixel_aspect_ratio)), frame.height
        has_alpha = any(component.is_alpha for component in frame.format.components)
        if not (has_alpha or frame.format.has_palette):  # FFmpeg scales without premultiplying
            size = fit_size(*size[::-1])[::-1] if is_transposed(orientation) else fit_size(*size)
        samples = self._reformatter.reformat(
            frame,
            *size,
            format="rgba" if is_srgb else "rgba64le",
            src_colorspace=self._matrix or self._select_default_matrix(frame, primaries),
            src_color_range=self._range,
            interpolation=EXACT_LANCZOS,
            threads=self._thread_count,
        ).to_ndarray()
        if not is_srgb:
            rgba16 = samples.astype(np.uint16, copy=False)
            rgb = convert_video_to_srgb(rgba16[..., :3], transfer, primaries)
            samples = np.dstack([rgb, (rgba16[..., 3] >> 8).astype(np.uint8)])
        return np.ascontiguousarray(apply_orientation(pack_array(samples), orientation))

    def _get_color_tags(self, frame: VideoFrame) -> tuple[int, int]:
        """Return the transfer and primaries code points, or raise UnsupportedError."""
        transfer, primaries = frame.color_trc, frame.color_primaries
        if transfer in UNTAGGED:  # the decoders for alpha do not receive the container's tags
            transfer = BT709 if self._container_transfer in UNTAGGED else self._container_transfer
        if primaries in UNTAGGED:
            primaries = self._container_primaries
        if primaries in UNTAGGED and (transfer in (PQ, HLG) or frame.colorspace == BT2020):
            primaries = BT2020
        elif primaries in SRGB_LIKE_PRIMARIES:
            primaries = BT709
        for tag_name, code, supported_codes, names in (
            ("color matrix", frame.colorspace, SUPPORTED_MATRICES, MATRIX_NAMES),
            ("transfer function", transfer, TRANSFERS, TRANSFER_NAMES),
            ("set of primaries", primaries, PRIMARIES, PRIMARIES_NAMES),
        ):
            if code not in supported_codes:
                name = names.get(code, "reserved")
                raise UnsupportedError(f"has an unsupported {tag_name}: {name} (H.273 code {code})")
        return transfer, primaries

    def _select_default_matrix(self, frame: VideoFrame, primaries: int) -> Colorspace | None:
        """Return the matrix for a frame that has none tagged, and None for a tagged frame."""
        if frame.colorspace != UNSPECIFIED:
            return None
        if primaries == BT2020:
            return Colorspace.BT2020
        is_bt709 = frame.height >= MIN_HD_HEIGHT and self._codec_name not in BT601_CODECS
        return Colorspace.ITU709 if is_bt709 else Colorspace.ITU601


def _get_orientation(frame: VideoFrame) -> int:
    """Return the EXIF orientation of the display matrix. `frame.rotation` omits flips."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    swaps_axes = abs(b) > abs(a)
    x_scale, y_scale = (c, b) if swaps_axes else (a, d)
    return ORIENTATIONS[swaps_axes][x_scale < 0][y_scale < 0]


def deinterlace_frame(
    previous_frame: VideoFrame | None, frame: VideoFrame, next_frame: VideoFrame | None
) -> VideoFrame:
    """Return the first field of `frame` at full height, or `frame` itself if it is progressive.

    The adjacent frames preserve the vertical resolution of static areas. Each call builds its own
    filter graph, so dropped frames are not filtered and the frame size may change mid-stream.
    """
    if not frame.interlaced_frame:
        return frame
    geometry = frame.width, frame.height, frame.format.name
    before, after = (
        [other] if other and (other.width, other.height, other.format.name) == geometry else []
        for other in (previous_frame, next_frame)
    )
    graph = Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add(
            "buffer",
            video_size=f"{frame.width}x{frame.height}",
            pix_fmt=frame.format.name,
            time_base="1",
            colorspace=str(frame.colorspace),
            range=str(frame.color_range),
        ),
        graph.add("bwdif", mode="send_frame"),
        graph.add("buffersink"),
    ).configure()
    for source in (*before, frame, *after, None):
        graph.vpush(source)
    for _ in before:
        graph.vpull()
    return graph.vpull()
