"""Reads a video's frames and timestamps through PyAV."""

import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice, pairwise
from typing import IO

import av
from av.container import InputContainer
from av.stream import Disposition

from quantize.core.errors import QuantizeError, UnsupportedError, describe_error
from quantize.core.model import Colors
from quantize.formats.read.frame_stream import FrameStream, SizeFunction, TimedFrame
from quantize.formats.read.reader import check_pixel_count
from quantize.formats.read.sources import FileSource, open_file
from quantize.formats.read.video import integrity
from quantize.formats.read.video.pixels import VideoFrameConverter, deinterlace_frame

# Playlists and concat lists open the files that they name, so only these containers are allowed.
CONTAINER_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,h264,hevc",
    "protocol_whitelist": "none",
}
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # the default ones drop alpha
COVER_ART = Disposition.attached_pic | Disposition.timed_thumbnails
# Their decoders find the first decodable frame, which need not be flagged as a keyframe.
SELF_SYNCHRONIZING_CODECS = ("h264",)
FALLBACK_FPS = 25
MAX_THREADS = 4  # limits memory use
DAMAGED_ERROR = "is a damaged video"


def read_video(source: FileSource, start: float, max_pixels: int, jobs: int) -> FrameStream:
    """Return the frames of the main video stream. Those that end before `start` may be omitted.

    `start` is in seconds, and `max_pixels` applies to each frame.
    """

    @contextmanager
    def open_track() -> Iterator[_VideoTrack]:
        with _translate_av_errors(), open_file(source) as file:
            if integrity.is_truncated(file):
                raise QuantizeError("is a truncated video")
            stream_index = _select_stream(file)
            with _open_container(file) as container:
                yield _VideoTrack(file, container, stream_index, max_pixels, jobs)

    def read_intervals() -> Iterable[tuple[float, float]]:
        with open_track() as track:
            return track.read_intervals()

    def iter_frames(seek_time: float) -> Generator[TimedFrame]:
        with open_track() as track:
            is_seek_successful = yield from track.iter_frames(seek_time)
        if not is_seek_successful:
            yield from iter_frames(0)

    return FrameStream(iter_frames(start), [], read_intervals=read_intervals)


def _open_container(file: IO[bytes]) -> InputContainer:
    file.seek(0)
    return av.open(file, "r", container_options=CONTAINER_OPTIONS)


def _select_stream(file: IO[bytes]) -> int:
    """Return the main video stream's index: prefer several frames, the default flag, then area."""
    with _open_container(file) as container:
        ranks = {}
        for stream in container.streams.video:
            if not stream.disposition & COVER_ART:
                context = stream.codec_context
                area = context.width * context.height if context else 0
                ranks[stream.index] = bool(stream.disposition & Disposition.default), area
        if not ranks:
            raise QuantizeError(
                "has audio but no video" if container.streams.audio else DAMAGED_ERROR
            )
    indices = sorted(ranks, key=ranks.__getitem__, reverse=True)
    for index in indices if len(indices) > 1 else ():
        with _open_container(file) as container:
            packets = (packet for packet in container.demux(index) if packet.size)
            if len([*islice(packets, 2)]) > 1:
                return index
    return indices[0]


class _VideoTrack:
    """The video stream of an open file."""

    def __init__(
        self, file: IO[bytes], container: InputContainer, index: int, max_pixels: int, jobs: int
    ) -> None:
        stream = container.streams[index]
        assert isinstance(stream, av.VideoStream)
        if stream.codec_context is None:
            raise QuantizeError("is a video in a codec that cannot be decoded")
        self._container, self._stream, self._max_pixels = container, stream, max_pixels
        self._format = container.format.name.partition(",")[0]
        self._validator = integrity.ContainerValidator(file, self._format)
        self._decoder = stream.codec_context
        self._codec_name = self._decoder.codec.canonical_name
        if self._codec_name == "mjpeg":  # by default it conceals errors without flagging the frame
            self._decoder.options = {"err_detect": "explode"}
        check_pixel_count(self._decoder.width * self._decoder.height, max_pixels)
        self._converter = VideoFrameConverter(stream, min(jobs, MAX_THREADS))
        has_alpha = any(key.lower() == "alpha_mode" for key in stream.metadata)
        if has_alpha and self._decoder.name in ALPHA_DECODERS:
            decoder = av.CodecContext.create(ALPHA_DECODERS[self._decoder.name], "r")
            assert isinstance(decoder, av.VideoCodecContext)
            self._decoder = decoder
        # Slice threading. With frame threading, decoders do not report corruption.
        self._decoder.thread_count = min(jobs, MAX_THREADS)
        self._time_base = float(stream.time_base or 0)  # seconds per tick
        self._frame_period = 1 / float(stream.guessed_rate or FALLBACK_FPS)  # seconds
        self._repeat_end = 0.0  # in seconds, of the last empty packet

    def read_intervals(self) -> Iterable[tuple[float, float]]:
        """Return each frame's start and end in seconds, from the packets alone."""
        starts = {
            index * self._frame_period if packet.pts is None else packet.pts * self._time_base
            for index, packet in enumerate(self._container.demux(self._stream))
            if packet.size and not packet.is_discard
        }
        origin = min(starts, default=0)
        boundaries = [*sorted(starts), max(starts, default=0) + self._frame_period]
        return pairwise(boundary - origin for boundary in boundaries)

    def iter_frames(self, seek_time: float) -> Generator[TimedFrame, None, bool]:
        """Yield the frames from a keyframe at or before `seek_time` seconds, and return True.

        If the seek fails or overshoots, yield nothing and return False.
        """
        frames = self._decode_frames()
        if (frame := next(frames, None)) is None:
            raise QuantizeError("is a video with no keyframe to start decoding from")
        origin, start, duration = self._get_timestamp(frame) or 0, 0.0, self._frame_period
        if seek_time and self._format in ("mov", "matroska"):  # the others seek unreliably
            target = origin + seek_time
            try:
                self._container.seek(int(target / self._time_base), stream=self._stream)
            except av.FFmpegError, OverflowError:
                return False
            self._decoder.flush_buffers()
            frames = self._decode_frames()
            frame = next(frames, None)
            if frame is None or (time := self._get_timestamp(frame)) is None or time > target:
                return False
            start = time - origin
        previous = None
        for next_frame in frames:
            time = self._get_timestamp(next_frame)
            if time is not None and time - origin < start:  # a backward timestamp discontinuity
                origin = time - start - duration
            duration = duration if time is None else time - origin - start
            convert = partial(self._convert_frame, previous, frame, next_frame)
            yield TimedFrame(start, start + duration, convert)
            previous, frame, start = frame, next_frame, start + duration
        end = self._get_declared_end() - origin
        if end <= start + self._time_base:
            tick_count = 0 if self._format == "avi" else frame.duration  # always 1 in AVI
            end = start + (tick_count * self._time_base or duration or self._frame_period)
        yield TimedFrame(start, end, partial(self._convert_frame, previous, frame, None))
        return True

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        """Yield the decoded frames from the current position, and raise for a corrupt one."""
        for packet in self._read_packets():
            for frame in self._decoder.decode(packet):
                if frame.is_corrupt:
                    raise QuantizeError(f"{DAMAGED_ERROR}: a frame has decoding errors")
                check_pixel_count(frame.width * frame.height, self._max_pixels)
                yield frame

    def _read_packets(self) -> Iterator[av.Packet[av.VideoStream] | None]:
        """Yield validated packets from the first keyframe on, then None to flush the decoder."""
        is_decodable = self._codec_name in SELF_SYNCHRONIZING_CODECS
        is_entropy_coded = self._codec_name in integrity.ENTROPY_CODED_CODECS
        for packet in self._container.demux(self._stream):
            self._validator.validate_until((packet.pos or 0) + packet.size)
            if packet.is_corrupt or (
                is_entropy_coded and integrity.has_zeroed_range(bytes(packet))
            ):
                raise QuantizeError(f"{DAMAGED_ERROR}: a packet is incomplete or partly zeroed")
            is_decodable |= packet.is_keyframe
            if not packet.size and packet.pts is not None:  # it repeats the previous frame
                self._repeat_end = (packet.pts + (packet.duration or 0)) * self._time_base
            elif packet.size and is_decodable:
                yield packet
        self._validator.validate_until(math.inf)
        yield None

    def _get_timestamp(self, frame: av.VideoFrame) -> float | None:
        """Return the time in seconds. AVI has no PTS, and FFmpeg's guesses are out of order."""
        ticks = frame.dts if self._format == "avi" else frame.pts
        return None if ticks is None else ticks * self._time_base

    def _get_declared_end(self) -> float:
        """Return the stream's end in seconds, or 0: often the only record of the last duration."""
        stream = self._stream
        if self._format == "mov" and stream.duration:
            return ((stream.start_time or 0) + stream.duration) * self._time_base
        if self._format == "matroska" and len(self._container.streams) == 1:
            return (self._container.duration or 0) / av.time_base
        return self._repeat_end

    def _convert_frame(
        self,
        previous: av.VideoFrame | None,
        frame: av.VideoFrame,
        next_frame: av.VideoFrame | None,
        fit_size: SizeFunction,
    ) -> Colors:
        with _translate_av_errors():
            progressive_frame = deinterlace_frame(previous, frame, next_frame)
            return self._converter.convert_frame(progressive_frame, fit_size)


@contextmanager
def _translate_av_errors() -> Iterator[None]:
    """Convert FFmpeg and I/O errors to QuantizeError."""
    try:
        yield
    except MemoryError:  # PyAV's is also an FFmpegError
        raise
    except (av.error.PatchWelcomeError, av.error.NotImplementedError) as error:
        raise UnsupportedError("is a video with a feature that FFmpeg does not support") from error
    except (av.FFmpegError, OSError) as error:
        if isinstance(error, av.FFmpegError) or not error.filename:
            raise QuantizeError(DAMAGED_ERROR) from error
        raise QuantizeError(describe_error(error)) from error
