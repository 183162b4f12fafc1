"""Video decoding: timing, orientation, color, and rejection of invalid files."""

import io
import os
import struct
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from coloraide import Color

from quantize import QuantizeError, quantize
from tests.conftest import COMMAND
from tests.videos import (
    GREEN,
    RED,
    WHITE,
    get_ramp_indices,
    make_flat_frame,
    make_quadrants,
    make_ramp,
    read_animation,
    write_video,
)

CODECS = {
    "a.mp4": "libx264",
    "a.mov": "libx264",
    "a.mkv": "libx264",
    "a.webm": "libvpx-vp9",
    "a.avi": "libx264",
    "a.ts": "libx264",
    "a.m2ts": "libx264",
    "a.flv": "libx264",
    "a.h264": "libx264",
}


def decode_video(source, **options):
    """Return the pixels of `source` after quantization to 256 colors, as integers."""
    result = quantize(source, 256, format="png", **options)
    return result.palette[result.indices].astype(int)


def make_tag_setter(**tags):
    """Return a `configure_stream` callback that sets `tags` on the codec context."""

    def configure_stream(stream):
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)

    return configure_stream


def run_expecting_error(cli, name):
    """Convert `name`, assert a one-line error and no output file, and return the error."""
    error = cli(f"{name} -o o.gif", code=1).stderr
    assert error.count("\n") == 1 and not os.path.exists("o.gif")
    return error


def make_noise_frames(count):
    return [*np.random.default_rng(0).integers(0, 256, (count, 32, 48, 3), np.uint8)]


@pytest.mark.parametrize("name", CODECS)
def test_container_yields_frames_in_order_with_correct_durations(cli, name):
    write_video(name, make_ramp(20), CODECS[name])
    cli(f"{name} --k 64 -o all.gif")
    frames, durations_ms = read_animation("all.gif")
    assert (get_ramp_indices(frames), durations_ms) == ([*range(20)], [100] * 20)
    cli(f"{name} --k 64 --trim 1.25-1.6 -o part.gif")
    frames, durations_ms = read_animation("part.gif")
    assert (get_ramp_indices(frames), durations_ms) == ([12, 13, 14, 15], [50, 100, 100, 100])


def test_seek_to_later_keyframe_yields_correct_frames():
    write_video("a.mp4", make_ramp(30), g="5")
    assert get_ramp_indices(decode_video("a.mp4", trim="1.7-2.1")) == [17, 18, 19, 20]
    with pytest.raises(QuantizeError, match="ends at 3 s, before trim= starts"):
        quantize("a.mp4", trim=(5, None))


@pytest.mark.parametrize("name", ["a.mp4", "a.webm"])
@pytest.mark.parametrize("options", ["", "--fps 10"])
def test_last_frame_duration_is_preserved(cli, name, options):
    write_video(name, make_ramp(3), "libvpx-vp9", timestamps_ms=[0, 100, 400, 3450])
    cli(f"{name} --k 8 {options} -o o.gif")
    assert read_animation("o.gif")[1] == [100, 300, 3050]


def test_live_recording_is_read_and_its_truncation_is_detected(cli):
    data = Path(
        write_video("a.webm", make_noise_frames(10), "libvpx", muxer_options={"live": "1"})
    ).read_bytes()
    cli("a.webm --k 8 -o o.gif")
    assert sum(read_animation("o.gif")[1]) == 1000
    with pytest.raises(QuantizeError, match="is a truncated video"):
        quantize(data[:-100])


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_flips_are_applied(degrees, mirrored):
    write_video(
        "a.mp4",
        [make_quadrants()],
        configure_stream=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    expected = np.rot90(make_quadrants(), degrees // 90)[:, :: -1 if mirrored else 1]
    corners = np.ix_([2, -3], [2, -3])
    assert np.abs(decode_video("a.mp4")[corners] - expected[corners]).max() < 12
    assert decode_video("a.mp4", resize="16x").shape[:2] == (
        (24, 16) if degrees % 180 else (11, 16)
    )


def test_sample_aspect_ratio_is_applied():
    write_video("a.mp4", make_ramp(1), configure_stream=make_tag_setter(sample_aspect_ratio=2))
    assert decode_video("a.mp4").shape == (32, 96, 3)


def test_10_bit_white_decodes_to_full_scale():
    write_video("a.mkv", [make_flat_frame(WHITE)], "ffv1", "yuv420p10le")
    assert decode_video("a.mkv").min() >= 254


def test_vp8_uses_container_matrix_and_range():
    write_video(
        "a.webm",
        [make_flat_frame(GREEN)],
        "libvpx",
        configure_stream=make_tag_setter(colorspace=1, color_range=2),
    )
    assert np.abs(decode_video("a.webm") - GREEN).max() <= 4


@pytest.mark.parametrize(("height", "is_bt601"), [(32, True), (720, False)])
def test_untagged_video_is_bt709_from_720_rows(height, is_bt601):
    write_video("a.mp4", [make_flat_frame(GREEN, height=height)])  # encoded as BT.601
    assert (np.abs(decode_video("a.mp4") - GREEN).max() <= 4) == is_bt601


@pytest.mark.parametrize(("transfer", "gray", "white"), [(16, 0.38, 0.58), (18, 0.436, 0.75)])
def test_hdr_tone_mapping_preserves_midtones_and_compresses_highlights(transfer, gray, white):
    """`gray` is the signal for 26 and 38 nits, and `white` for 203."""
    signals = (gray, white, white + 0.05, 1)
    frames = [np.full((32, 48, 3), round(65535 * signal), np.uint16) for signal in signals]
    write_video(
        "a.mkv",
        frames,
        "ffv1",
        "yuv444p10le",
        configure_stream=make_tag_setter(color_trc=transfer, color_primaries=9),
    )
    midtone, reference_white, highlight, peak = decode_video("a.mkv")[:, 0, 0, 1]
    assert abs(midtone - (100 if transfer == 16 else 118)) <= 4
    assert 240 <= reference_white < highlight < peak


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("a.webm", "libvpx-vp9", "yuva420p"), ("a.mov", "qtrle", "argb")],
)
def test_alpha_is_resized_without_dark_fringe(name, codec, pixel_format):
    frame = make_flat_frame((0, 0, 0, 0))
    frame[:, 23:] = 255
    write_video(name, [frame], codec, pixel_format)
    resized = decode_video(name, resize="50%")
    assert (resized[0, 0, 3], resized[0, -1, 3]) == (0, 255)
    assert resized[resized[..., 3] > 64][:, :3].min() > 235


def test_frame_of_different_size_is_letterboxed_to_first_frame():
    wide, square = (
        write_video("w.h264", [make_flat_frame(RED)]),
        write_video("s.h264", [make_flat_frame(WHITE, 16, 16)]),
    )
    first, second = decode_video(Path(wide).read_bytes() + Path(square).read_bytes())
    assert np.abs(first - RED).max() <= 4
    assert second[:, 8:40].min() > 250 and second[:, :8].max() == second[:, 40:].max() == 0


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.webm", "a.avi", "a.ts"])
def test_truncated_video_is_rejected(cli, name):
    data = Path(write_video(name, make_noise_frames(20), CODECS[name])).read_bytes()
    Path(name).write_bytes(data[: len(data) * 3 // 4 | 1])
    assert "is a truncated video" in run_expecting_error(cli, name)


def test_corrupt_video_is_rejected(cli):
    data = bytearray(Path(write_video("a.mp4", make_noise_frames(20))).read_bytes())
    data[len(data) // 3 : len(data) // 2] = bytes(len(data) // 2 - len(data) // 3)
    Path("a.mp4").write_bytes(data)
    assert "damaged" in run_expecting_error(cli, "a.mp4")
    Path("b.mp4").write_bytes(struct.pack(">I4s8x", 16, b"ftyp"))
    assert "damaged" in run_expecting_error(cli, "b.mp4")


def test_audio_only_file_is_rejected(cli):
    with av.open("song.m4a", "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    assert "has audio but no video" in run_expecting_error(cli, "song.m4a")


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile a.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_is_rejected(cli, text):
    write_video("a.ts", make_ramp(3))
    Path("list.mp4").write_text(text)
    assert "is not an image" in run_expecting_error(cli, "list.mp4")


def test_file_name_is_not_expanded_as_pattern():
    os.rename(write_video("a.mp4", make_ramp(3)), "f%d.mp4")
    assert get_ramp_indices(decode_video("f%d.mp4")) == [0, 1, 2]


def test_max_pixels_applies_to_each_frame():
    write_video("a.mp4", make_ramp(3))
    assert len(decode_video("a.mp4", max_pixels=48 * 32)) == 3
    with pytest.raises(QuantizeError, match="more than max_pixels="):
        quantize("a.mp4", max_pixels=48 * 32 - 1)


def test_path_bytes_file_and_pipe_produce_identical_gif():
    data = Path(write_video("a.mp4", make_ramp(5))).read_bytes()
    piped_output = subprocess.run(
        [*COMMAND, "-", "--k", "8", "--jobs", "1"], input=data, capture_output=True
    ).stdout
    assert piped_output.startswith(b"GIF89a")
    assert {quantize(source, 8).encode() for source in ("a.mp4", data, io.BytesIO(data))} == {
        piped_output
    }


def test_missing_pyav_error_names_video_extra(cli, monkeypatch):
    write_video("a.mp4", make_ramp(3))
    monkeypatch.setitem(sys.modules, "av", None)
    assert "[video]" in run_expecting_error(cli, "a.mp4")


def test_image_input_does_not_import_pyav():
    code = "import sys, quantize; quantize.quantize('in.png'); print('av' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def remux_video(source, target, select=lambda index, packet: True):
    """Copy the packets for which `select` is true from `source` to `target`."""
    with av.open(source) as reader, av.open(target, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for index, packet in enumerate(reader.demux()):
            if packet.size and select(index, packet):
                packet.stream = stream
                writer.mux(packet)
    return target


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.webm", "libvpx-vp9"),
        ("a.webm", "libvpx"),
        ("a.mkv", "libx264"),
        ("a.ogv", "libvpx"),
        ("a.avi", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.ts", "libx264"),
        ("a.m2ts", "libx264"),
        ("a.flv", "libx264"),
        ("a.flv", "flv"),
        ("a.mp4", "libx264"),
        ("a.mp4", "libvpx-vp9"),
        ("a.wmv", "wmv2"),
        ("a.h264", "libx264"),
    ],
)
def test_zeroed_block_is_rejected_at_any_offset(name, codec):
    data = Path(write_video(name, make_noise_frames(40), codec, g="5")).read_bytes()
    assert len(decode_video(data, resize="8x")) == 40
    for offset in range(len(data) // 4, len(data) * 3 // 4, len(data) // 13):
        with pytest.raises(QuantizeError, match="is a damaged video"):
            quantize(data[:offset] + bytes(4096) + data[offset + 4096 :], 2)


@pytest.mark.parametrize("name", ["a.mkv", "a.ogv"])
def test_container_checksum_detects_one_changed_byte(name):
    data = bytearray(Path(write_video(name, make_noise_frames(10), "libvpx")).read_bytes())
    data[len(data) // 2] ^= 1
    with pytest.raises(QuantizeError, match="checksum at byte"):
        quantize(data, 2)


def test_zeroed_range_inside_one_packet_is_rejected():
    frames = [np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)]
    data = Path(write_video("a.webm", frames, "libvpx-vp9")).read_bytes()
    with pytest.raises(QuantizeError, match="partly zeroed"):
        quantize(data[:2000] + bytes(2048) + data[4048:], 2)


def test_corruption_after_trim_end_is_not_read():
    data = Path(write_video("a.webm", make_noise_frames(40), "libvpx")).read_bytes()
    assert len(decode_video(data[:-4000] + bytes(2000) + data[-2000:], trim="0-0.3")) == 3


@pytest.mark.parametrize(
    ("name", "codec", "muxer_options"),
    [("a.webm", "libvpx", {"live": "1"}), ("a.mkv", "libx264", None), ("a.flv", "flv", None)],
)
def test_timestamp_gap_is_not_corruption(cli, name, codec, muxer_options):
    write_video(
        name,
        make_ramp(4),
        codec,
        timestamps_ms=[0, 100, 9000, 9100, 9200],
        muxer_options=muxer_options,
    )
    cli(f"{name} --k 8 -o o.gif")
    assert read_animation("o.gif")[1][:3] == [100, 8900, 100]


@pytest.mark.parametrize("codec", ["libvpx-vp9", "libvpx", "mpeg4", "libx264"])
def test_stream_copy_between_keyframes_starts_at_first_keyframe(codec):
    options = {"sc_threshold": "1000000000"} if codec == "mpeg4" else {}
    if codec == "libx264":
        options = {"sc_threshold": "0", "bf": "0"}
    write_video("a.mkv", make_ramp(20), codec, g="10", keyint_min="10", **options)
    remux_video("a.mkv", "b.mkv", lambda index, _: index >= 4)
    assert get_ramp_indices(decode_video("b.mkv")) == [*range(10, 20)]
    with pytest.raises(QuantizeError, match="no keyframe"):
        quantize(remux_video("a.mkv", "c.mkv", lambda index, _: 4 <= index < 10))


def test_thumbnail_track_is_not_selected():
    with av.open("a.mkv", "w") as container:
        tracks = [
            (container.add_stream("ffv1", 10, width=48, height=32), frames)
            for frames in ([make_flat_frame(RED)], make_ramp(5))
        ]
        tracks[0][0].disposition = av.stream.Disposition.default
        for stream, frames in tracks:
            for values in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(values, "rgb24")))
            container.mux(stream.encode())
    assert get_ramp_indices(decode_video("a.mkv")) == [*range(5)]


@pytest.mark.parametrize("srgb", [(40, 180, 60), (128, 128, 128), (200, 90, 60)])
@pytest.mark.parametrize(
    ("primaries", "transfer", "space"),
    [(12, 13, "display-p3"), (9, 14, "rec2020-linear"), (1, 8, "srgb-linear"), (12, 16, "p3-pq")],
)
def test_tagged_colors_are_converted_to_srgb(srgb, primaries, transfer, space):
    color = Color("srgb", np.divide(srgb, 255))
    if transfer == 16:  # the curves are per channel, so those of Rec. 2100 apply
        color = Color("rec2020-linear", color.convert("display-p3-linear").coords())
        color = color.convert("rec2100-pq")
    elif transfer == 14:
        color = Color("srgb-linear", color.convert(space).coords()).convert("srgb")
    else:
        color = color.convert(space)
    frame = np.full((32, 48, 3), np.rint(65535 * np.array(color.coords())), np.uint16)
    tags = make_tag_setter(color_primaries=primaries, color_trc=transfer, colorspace=1)
    write_video("a.mkv", [frame], "ffv1", "yuv444p16le", configure_stream=tags)
    assert np.abs(decode_video("a.mkv") - srgb).max() <= 2


def test_alpha_decoder_receives_container_color_tags():
    tags = make_tag_setter(color_primaries=12, color_trc=13)
    write_video(
        "a.webm",
        [make_flat_frame((89, 177, 77, 128))],
        "libvpx-vp9",
        "yuva420p",
        configure_stream=tags,
    )
    assert np.abs(decode_video("a.webm") - (40, 180, 60, 128)).max() <= 6


def test_untagged_hd_vp9_is_bt601():
    write_video("a.webm", [make_flat_frame(GREEN, height=720)], "libvpx-vp9")
    assert np.abs(decode_video("a.webm") - GREEN).max() <= 4


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"colorspace": 8}, "color matrix: YCgCo"),
        ({"colorspace": 11}, "color matrix: SMPTE ST 2085"),
        ({"colorspace": 13}, "color matrix: chromaticity-derived"),
        ({"color_trc": 9}, "transfer function: logarithmic"),
        ({"color_primaries": 10}, "primaries: CIE XYZ"),
    ],
)
def test_unsupported_color_tag_is_named(cli, tags, expected):
    write_video("a.mkv", make_ramp(1), configure_stream=make_tag_setter(**tags))
    assert expected in run_expecting_error(cli, "a.mkv")


@pytest.mark.parametrize(("field_order", "first_row"), [("tff", 0), ("bff", 1)])
def test_interlaced_video_shows_first_field_without_combing(field_order, first_row):
    frames = [make_flat_frame((0, 0, 0), 96, 64) for _ in range(4)]
    for index, frame in enumerate(frames):
        frame[first_row::2, : 16 * index + 8] = 255
        frame[1 - first_row :: 2, : 16 * index + 16] = 255
    graph = av.filter.Graph()  # PyAV has no setter for a frame's field order
    graph.link_nodes(
        graph.add("buffer", video_size="96x64", pix_fmt="rgb24", time_base="1/10"),
        graph.add("setfield", field_order),
        graph.add("buffersink"),
    ).configure()
    with av.open("a.mp4", "w") as container:
        options = {"qp": "4", "flags": "+ildct"}
        stream = container.add_stream("libx264", 10, options=options, width=96, height=64)
        for index, values in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(values, "rgb24")
            frame.pts = index
            graph.vpush(frame)
            container.mux(stream.encode(graph.vpull()))
        container.mux(stream.encode())
    widths = (decode_video("a.mp4")[:, 4:-4, :, 1] > 128).sum(axis=2)
    assert [set(row) for row in widths.tolist()] == [{8}, {24}, {40}, {56}]


def test_frame_limit_is_checked_before_decoding(monkeypatch):
    write_video("a.mp4", make_ramp(6))
    monkeypatch.setattr("quantize.prepare.frame_collector.MAX_FRAMES", 5)
    assert len(decode_video("a.mp4", trim="0.1-")) == 5
    assert len(decode_video("a.mp4", fps=5)) == 3
    monkeypatch.delattr("quantize.formats.read.video.pixels.VideoFrameConverter.convert_frame")
    with pytest.raises(QuantizeError, match="more than 5 frames"):
        quantize("a.mp4")
