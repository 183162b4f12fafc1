"""Each pair of command-line options satisfies both postconditions, unless listed as a conflict."""

import csv
import io
import json
import os
import zlib
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from quantize.cli.app import run
from tests.images import (
    P3_COLORANTS,
    get_colors,
    make_icc_profile,
    make_photo,
    make_sprite,
    read_frames,
    read_tree,
    save_image,
)
from tests.videos import write_video

IMAGE_SIZE, FRAME_COUNT, FRAME_MS = 24, 4, 100
PRIVATE_COMMENT = "a private comment"
FIXED_PALETTE = "#000000,#ff0000,#00ff00,#0000ff,#ffffff"


def generate_frames(seed):
    return [
        np.roll(make_photo(seed, IMAGE_SIZE, IMAGE_SIZE), 3 * index, 1)
        for index in range(FRAME_COUNT)
    ]


def save_animation(path, frame_pixels, **save_options):
    first, *others = map(Image.fromarray, frame_pixels)
    first.save(path, save_all=True, append_images=others, duration=FRAME_MS, loop=0, **save_options)


def create_still():
    text = PngInfo()
    text.add_text("Comment", PRIVATE_COMMENT)
    save_image("in/a.png", make_photo(1, IMAGE_SIZE, IMAGE_SIZE), pnginfo=text)
    return "in/a.png"


def create_stills():
    create_still()
    save_image("in/b.png", make_sprite(2, IMAGE_SIZE))
    save_image(
        "in/wide.png",
        make_photo(3, IMAGE_SIZE, IMAGE_SIZE),
        icc_profile=make_icc_profile(P3_COLORANTS),
    )
    # Two colors in few bytes: there is nothing to reduce, and a result is no smaller.
    Image.fromarray(np.eye(IMAGE_SIZE, dtype=bool)).save("in/tiny.png", optimize=True)
    return "in"


def create_animation():
    save_animation("in/a.gif", generate_frames(4), comment=PRIVATE_COMMENT)
    return "in/a.gif"


def create_animations():
    create_animation()
    save_animation("in/b.png", generate_frames(5))
    save_animation(
        "in/tiny.gif",
        [
            np.roll(np.eye(IMAGE_SIZE, dtype=np.uint8) * 255, index, 1)
            for index in range(FRAME_COUNT)
        ],
    )
    return "in"


def create_video():
    return write_video("in/a.mp4", generate_frames(7), fps=1000 // FRAME_MS)


def create_frames():
    for name, frame in zip("abcd", generate_frames(8), strict=True):
        save_image(f"in/{name}.png", frame)
    return f"in --fps {1000 // FRAME_MS} -o joined.gif"


class RunResult(NamedTuple):
    arguments: list[str]
    code: int
    reports: list[dict]
    errors: list[str]
    before: dict[str, bytes]
    after: dict[str, bytes]

    @property
    def written(self):
        """The reports of the files that were quantized."""
        return [report for report in self.reports if report["status"] == "ok"]

    @property
    def output_paths(self):
        """The output path of each input: a result, a copy, or the input itself if in place."""
        in_place = "--in-place" in self.arguments
        return [
            *filter(None, (report["input" if in_place else "output"] for report in self.reports))
        ]


def read_pixels(path):
    return np.array([pixels for pixels, _ in read_frames(path)])


def read_visible_colors(path):
    return {
        "#{:02x}{:02x}{:02x}".format(*color) for color in get_colors(read_pixels(path)) if color[3]
    }


def read_durations(path):
    return [milliseconds for _, milliseconds in read_frames(path)]


def get_hex_codes(report):
    return [entry["hex"] for entry in report["palette"]]


def get_expected_note(result, report):
    """Return the text that EXPECTED_NOTES requires in the note of `report`, or None."""
    for flags, input_paths, text in EXPECTED_NOTES:
        if {*flags.split()} <= {*result.arguments} and report["input"] in input_paths:
            return text
    return None


def has_expected_note(result, report):
    return get_expected_note(result, report) is not None


def has_grown(report):
    return report["bytes"]["input"] < report["bytes"]["output"]


def check_strip(result):
    for path in result.output_paths:
        with Image.open(path) as image:
            assert "icc_profile" not in image.info
        assert PRIVATE_COMMENT.encode() not in result.after[path]


def check_skip_if_larger(result):
    for report in result.written:
        is_smaller = report["bytes"]["output"] < report["bytes"]["input"]
        assert is_smaller != has_expected_note(result, report)


def check_json_report(result):
    saved = json.loads(result.after["report.json"])
    assert (saved if isinstance(saved, list) else [saved]) == result.reports


def check_csv_report(result):
    rows = csv.DictReader(result.after["report.csv"].decode().splitlines())
    assert [(row["input"], row["status"]) for row in rows] == [
        (report["input"], report["status"]) for report in result.reports
    ]


def check_saved_palette(result):
    saved = ["#" + line for line in result.after["saved.hex"].decode().split()]
    assert saved
    for report in result.written:
        assert set(get_hex_codes(report)) - {"#00000000"} <= set(saved)


def check_shared_palette(result):
    palettes = {tuple(get_hex_codes(report)) for report in result.written}
    assert len(palettes) == (2 if "3,5" in result.arguments else 1)


def check_k_list(result):
    for name in {report["input"] for report in result.reports}:
        input_reports = [report for report in result.reports if report["input"] == name]
        assert len(input_reports) == 2
        for k, report in zip((3, 5), input_reports, strict=True):
            assert f"-k{k}." in report["output"]
            assert len(get_colors(read_pixels(report["output"]))) <= k


def get_source_duration_ms(result):
    """Return the input's duration, which for joined frames depends on their count and --fps."""
    if "joined.gif" not in result.arguments:
        return FRAME_COUNT * FRAME_MS
    return (FRAME_COUNT - ("--exclude" in result.arguments)) * (
        200 if "5" in result.arguments else FRAME_MS
    )


def check_exclude(result):
    assert not [report for report in result.reports if "b.png" in report["input"]]
    if "joined.gif" in result.arguments and "--trim" not in result.arguments:
        assert sum(read_durations("joined.gif")) == get_source_duration_ms(result)


def check_fps(result):
    for path in result.output_paths:
        assert min(read_durations(path)[:-1], default=200) >= 200


def check_trim(result):
    assert all(
        sum(read_durations(path)) == get_source_duration_ms(result) - 100
        for path in result.output_paths
    )


def check_loop_count(result):
    for path in result.output_paths:
        with Image.open(path) as image:  # GIF counts the repeats, the others the plays
            assert image.info["loop"] + (image.format == "GIF") == 3


def check_resize(result):
    assert all(read_pixels(path).shape[2] == 16 for path in result.output_paths)


def check_webp_format(result):
    assert all(result.after[path][8:12] == b"WEBP" for path in result.output_paths)


def check_fixed_palette(result):
    assert all(
        read_visible_colors(path) <= set(FIXED_PALETTE.split(",")) for path in result.output_paths
    )


def check_pin(result):
    assert all("#ff0000" in get_hex_codes(report) for report in result.written)


def check_max_bytes(result):
    assert all(len(result.after[path]) <= 1500 for path in result.output_paths)


def check_quality(result):
    for report in result.written:
        assert (report["ssimulacra2"] < 40) == has_expected_note(result, report)


def check_perceptual_space(result):
    assert all(report["fit"]["space"] == "perceptual" for report in result.written)


def check_quiet(result):
    assert not result.errors


class Option(NamedTuple):
    arguments: str
    postcondition: Callable[[RunResult], None] | None = None  # None if checked by a second run

    @property
    def flag(self):
        return self.arguments.split()[0]


TIMING_OPTIONS = [
    Option("--fps 5", check_fps),
    Option("--trim 0.1-", check_trim),
    Option("--loop 3", check_loop_count),
]
COMMAND_OPTIONS = [
    Option("--check"),
    Option("--in-place"),
    Option("--update"),
    Option("--force"),
    Option("--jobs 2"),
    Option("--strip", check_strip),
    Option("--skip-if-larger", check_skip_if_larger),
    Option("--report report.json", check_json_report),
    Option("--report report.csv", check_csv_report),
    Option("--save-palette saved.hex", check_saved_palette),
    Option("--shared-palette", check_shared_palette),
    Option("--k 3,5", check_k_list),
    Option("--exclude b.png", check_exclude),
    Option("--quiet", check_quiet),
    *TIMING_OPTIONS,
]
# Their pairs with each other are in tests/api/test_pairs.py.
IMAGE_OPTIONS = [
    Option("--resize 16x", check_resize),
    Option("--format webp", check_webp_format),
    Option(f"--use-palette {FIXED_PALETTE}", check_fixed_palette),
    Option("--pin red", check_pin),
    Option("--max-bytes 1500", check_max_bytes),
    Option("--quality 40", check_quality),
    Option("--web", check_perceptual_space),
]
PALETTE_SIZE_FLAGS = {"--k", "--use-palette", "--max-bytes", "--quality", "--web"}
MAX_BYTES_NOTE_PREFIXES = ("--max-bytes chose ", "a score of ")
PREPROCESSING_FLAGS = {"--resize", "--fps", "--trim"}


# Pairs of flags that are a usage error on any input, with text that the message contains.
PAIR_CONFLICTS = {
    ("--in-place", "--update"): "--in-place and --update cannot be used together",
    ("--in-place", "--force"): "--in-place and --force cannot be used together",
    ("--in-place", "--k"): "several values of --k and --in-place cannot be used together",
    ("--in-place", "--trim"): "--in-place would apply --trim again on every run: give it with -o",
    ("--in-place", "--format"): "--in-place and --format cannot be used together",
    ("--update", "--force"): "--force and --update cannot be used together",
    ("--save-palette", "--k"): "several values of --k and one palette file cannot be used together",
    ("--shared-palette", "--use-palette"): "--shared-palette and --use-palette cannot be used",
}
# Options that are a usage error on one input kind. No valid pair is run on such an input.
INPUT_CONFLICTS = {
    (create_frames, "--in-place"): "--in-place and --output cannot be used together",
    (create_frames, "--update"): "joining frames and --update cannot be used together",
    (
        create_frames,
        "--skip-if-larger",
    ): "joining frames and --skip-if-larger cannot be used together",
    (create_frames, "--k 3,5"): "several values of --k write several files",
    (create_frames, "--format webp"): "--format webp contradicts the suffix of joined.gif",
    (
        create_stills,
        "--save-palette saved.hex",
    ): "--save-palette writes one palette: add --shared-palette",
    (create_animations, "--save-palette saved.hex"): "--save-palette writes one palette",
}
# (arguments, input paths, text of the note): the only results that may miss a postcondition.
EXPECTED_NOTES = [
    ("--strip --skip-if-larger", ["in/tiny.png"], "the original is smaller, but may hold metadata"),
    ("--resize --skip-if-larger", ["in/tiny.png"], "smaller, but is not what was asked for"),
    ("--quality 3,5", ["in/a.mp4"], "under --quality 40"),
]
INPUT_PATHS = {
    create_still: ["in/a.png"],
    create_stills: ["in/a.png", "in/b.png", "in/tiny.png", "in/wide.png"],
    create_animation: ["in/a.gif"],
    create_animations: ["in/a.gif", "in/b.png", "in/tiny.gif"],
    create_video: ["in/a.mp4"],
    create_frames: ["in"],
}
# Only these inputs may be skipped: they have two colors, so a result need not be smaller.
TWO_COLOR_PATHS = {"in/tiny.png", "in/tiny.gif"}


def list_input_kinds(pair):
    """Return the input kinds on which `pair` is valid and has an effect."""
    flags = {option.flag for option in pair}
    is_timed = any(option in TIMING_OPTIONS for option in pair)
    directories = [create_animations] if is_timed else [create_animations, create_stills]
    if "--save-palette" in flags and flags & {"--shared-palette", "--use-palette"}:
        return directories  # A batch can save its palette if all files use the same one.
    if flags & {"--shared-palette", "--skip-if-larger"} and "--save-palette" not in flags:
        return directories[-1:]
    if flags == {"--in-place", "--quality"}:
        return [create_still, create_stills]  # See test_in_place_with_quality_skips_gif.
    if "--exclude" in flags and "--save-palette" not in flags:
        input_kinds = [*directories, create_frames]
    else:
        input_kinds = [*directories, create_animation, create_frames]
        input_kinds += [] if is_timed else [create_still]
        input_kinds += [] if "--in-place" in flags else [create_video]
    return [
        input_kind
        for input_kind in input_kinds
        if not any((input_kind, option.arguments) in INPUT_CONFLICTS for option in pair)
    ]


def generate_valid_cases():
    """Yield each valid pair with one input kind, chosen by a hash of the pair."""
    for pair in combinations(COMMAND_OPTIONS + IMAGE_OPTIONS, 2):
        if pair[0] in IMAGE_OPTIONS or (pair[0].flag, pair[1].flag) in PAIR_CONFLICTS:
            continue
        arguments, input_kinds = f"{pair[0].arguments} {pair[1].arguments}", list_input_kinds(pair)
        input_kind = input_kinds[zlib.crc32(arguments.encode()) % len(input_kinds)]
        yield pytest.param(
            input_kind, pair, id=f"{input_kind.__name__.removeprefix('create_')} {arguments}"
        )


def generate_conflict_cases():
    options = {option.flag: option for option in COMMAND_OPTIONS + IMAGE_OPTIONS}
    for flags, message in PAIR_CONFLICTS.items():
        yield pytest.param(
            create_animation, [options[flag] for flag in flags], message, id=" ".join(flags)
        )
    for (input_kind, arguments), message in INPUT_CONFLICTS.items():
        case_id = f"{input_kind.__name__.removeprefix('create_')} {arguments}"
        yield pytest.param(input_kind, [Option(arguments)], message, id=case_id)


@pytest.fixture(autouse=True)
def input_directory():
    os.remove("in.png")
    os.mkdir("in")


@pytest.fixture
def command(capsys):
    def run_command(arguments):
        before = read_tree(".")
        code = run([*arguments, "--json"])
        stdout, stderr = capsys.readouterr()
        errors = [line for line in stderr.splitlines() if "compiling" not in line]
        return RunResult(
            arguments, code, [*map(json.loads, stdout.splitlines())], errors, before, read_tree(".")
        )

    return run_command


def build_arguments(inputs, options):
    arguments = " ".join([inputs, "--jobs 1", *(option.arguments for option in options)]).split()
    if not PALETTE_SIZE_FLAGS & {*arguments}:
        arguments += ["--k", "6"]
    return arguments if {"-o", "--in-place"} & {*arguments} else [*arguments, "-o", "out/"]


def exclude_reports(files):
    """Return `files` without the reports, whose timings differ between runs."""
    return {name: data for name, data in files.items() if not name.startswith("report.")}


def check_statuses_and_notes(result, input_kind):
    """Check that each input was quantized, with no skip or note other than the listed ones."""
    input_paths = {*INPUT_PATHS[input_kind]} - (
        {"in/b.png"} if "--exclude" in result.arguments else set()
    )
    assert {report["input"] for report in result.reports} == input_paths
    may_skip = {"--in-place", "--skip-if-larger"} & {*result.arguments}
    for report in result.reports:
        if may_skip and report["input"] in TWO_COLOR_PATHS and report["status"] == "skipped":
            assert report["reason"].startswith(("already has only 2", "would go", "would stay"))
            continue
        assert report["status"] == "ok", report
        expected_note = get_expected_note(result, report)
        is_web = {"--web", "--quality", "--max-bytes"} & {*result.arguments}
        if is_web and "--shared-palette" in result.arguments and has_grown(report):
            expected_note = "the original is smaller, but does not have the requested colors"
        notes = report["notes"]
        if "--max-bytes" in result.arguments:
            assert any(" is poor; " in note for note in notes) == (report["ssimulacra2"] < 50)
            notes = [note for note in notes if not note.startswith(MAX_BYTES_NOTE_PREFIXES)]
        assert len(notes) == (expected_note is not None), notes
        assert all(expected_note in note for note in notes)


def check_reports_match_files(result):
    for report in result.written:
        source, after = report["input"], read_pixels(report["output"]).astype(int)
        assert report["bytes"]["output"] == len(result.after[report["output"]])
        # A fixed palette may gain a transparent entry.
        max_color_count = report["k"] + ("--use-palette" in result.arguments)
        assert len(get_colors(after)) <= report["colors"] <= max_color_count
        if PREPROCESSING_FLAGS & {*result.arguments} or source.endswith(("wide.png", ".mp4")):
            continue
        before = read_pixels(io.BytesIO(result.before[source])).astype(int)
        if before.shape != after.shape:  # frames that became equal are stored as one
            continue
        assert (after[..., 3] == before[..., 3])[before[..., 3] % 255 == 0].all()
        if (before[..., 3] == 255).all():
            assert ((after - before) ** 2).sum() == report["distortion"]["sse"]


def restore_files(files):
    for name in read_tree("."):
        os.remove(name)
    for name, data in files.items():
        Path(name).write_bytes(data)


@pytest.mark.parametrize(("input_kind", "options", "message"), [*generate_conflict_cases()])
def test_conflict_exits_with_usage_error_and_writes_nothing(command, input_kind, options, message):
    result = command(build_arguments(input_kind(), options))
    assert (result.code, result.reports) == (2, [])
    (error_line,) = result.errors
    assert error_line.startswith("quantize: ") and message in error_line
    assert result.after == result.before


def test_in_place_with_quality_skips_gif(command):
    """An input of at most 256 colors must keep its pixels, and a GIF is not recompressed."""
    options = [Option("--in-place"), Option("--quality 40")]
    result = command(build_arguments(create_animation(), options))
    (report,) = result.reports
    assert (result.code, report["status"]) == (0, "skipped")
    assert report["reason"].startswith("would stay")
    assert result.after == result.before


def test_in_place_skips_video(command):
    result = command(build_arguments(create_video(), [Option("--in-place")]))
    assert (result.code, [report["status"] for report in result.reports]) == (0, ["skipped"])
    assert result.after == result.before


@pytest.mark.parametrize(("input_kind", "pair"), [*generate_valid_cases()])
def test_valid_pair_satisfies_both_postconditions(command, input_kind, pair):
    inputs = input_kind()
    arguments = build_arguments(inputs, pair)
    result = command(arguments)
    if "--check" in arguments:
        check_result, arguments = (
            result,
            [argument for argument in arguments if argument != "--check"],
        )
        result = command(arguments)
        assert check_result.after == check_result.before
        assert check_result.code == 1 and result.after != result.before
        assert [report["output"] for report in check_result.reports] == [
            report["output"] for report in result.reports
        ]
    assert result.code == 0, result.errors
    check_statuses_and_notes(result, input_kind)

    for option in pair:
        if option.postcondition:
            option.postcondition(result)
    check_reports_match_files(result)

    if "--in-place" in arguments:
        assert exclude_reports(result.after).keys() - {"saved.hex"} == result.before.keys()
        second_result = command(arguments)
        assert all(second_result.after[name] == result.after[name] for name in result.before)
    else:
        assert result.before.items() <= result.after.items()
    if "--update" in arguments:
        second_result = command(arguments)
        assert (second_result.code, second_result.written) == (0, [])
        assert exclude_reports(second_result.after) == exclude_reports(result.after)
        # An output written without the other option is stale.
        restore_files(result.before)
        command(build_arguments(inputs, []))
        assert exclude_reports(result.after).items() <= command(arguments).after.items()
    if "--force" in arguments:
        for path in result.output_paths:
            Path(path).write_bytes(b"stale")
        assert exclude_reports(command(arguments).after) == exclude_reports(result.after)
    if Option("--jobs 2") in pair:
        restore_files(result.before)
        assert exclude_reports(command([*arguments, "--jobs", "1"]).after) == exclude_reports(
            result.after
        )
