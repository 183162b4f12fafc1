"""Each pair of options satisfies the postconditions of both, unless it is listed in CONFLICTS."""

import io
import re
import zlib
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from quantize import UsageError, quantize
from tests.images import make_photo, make_sprite, read_frames, to_rgba

CATALOG = [(r, g, b) for r in (0, 119, 255) for g in (0, 119, 255) for b in (0, 119, 255)]
QUALITY = 60


class Output(NamedTuple):
    report: dict
    data: bytes
    frames: np.ndarray  # (frames, height, width, 4), decoded by Pillow

    @property
    def visible_colors(self):
        return np.unique(self.frames[self.frames[..., 3] > 0], axis=0)


def has_no_isolated_pixel(frame):
    """Return whether each opaque pixel has the color of one of its four neighbors."""
    colors = np.pad(frame.view(np.uint32)[..., 0].astype(int), 1, constant_values=-1)
    neighbors = colors[:-2, 1:-1], colors[2:, 1:-1], colors[1:-1, :-2], colors[1:-1, 2:]
    return (np.array(neighbors) == colors[1:-1, 1:-1]).any(axis=0)[frame[..., 3] == 255].all()


# Option ID: (value, postcondition). The ID is the keyword, with a suffix if it has several values.
OPTIONS = {
    "k=5": (5, lambda output: len(output.visible_colors) <= 5),
    "k=auto": ("auto", lambda output: len(output.visible_colors) <= 32),
    "min_psnr": (16, lambda output: output.report["distortion"]["psnr"] >= 16),
    "space": ("oklab", lambda output: output.report["fit"]["space"] == "oklab"),
    "use_palette": (
        CATALOG,
        lambda output: {*map(tuple, output.visible_colors[:, :3])} <= {*CATALOG},
    ),
    "pin": (
        "red",
        lambda output: "#ff0000" in [entry["hex"] for entry in output.report["palette"]],
    ),
    "accents": (True, None),
    "depth": (444, lambda output: not (output.visible_colors[:, :3] % 17).any()),
    "min_region": (3, lambda output: all(map(has_no_isolated_pixel, output.frames))),
    "dither=floyd-steinberg": (
        "floyd-steinberg",
        lambda output: output.report["dither"] == "floyd-steinberg",
    ),
    "dither=bayer": ("bayer", lambda output: output.report["dither"] == "bayer"),
    "web": (True, lambda output: output.report["fit"]["space"] != "rgb"),
    "quality": (QUALITY, lambda output: output.report["ssimulacra2"] >= QUALITY),
    "max_bytes": (900, lambda output: len(output.data) <= 900),
    "resize": ("16x", lambda output: output.frames.shape[2] == 16),
    "crop": ("2:1", lambda output: output.frames.shape[2] == 2 * output.frames.shape[1]),
    "background": ("white", lambda output: (output.frames[..., 3] == 255).all()),
    "alpha_threshold": (100, lambda output: {*output.frames[..., 3].flat} == {0, 255}),
    "format=gif": ("gif", lambda output: output.data.startswith(b"GIF")),
    "format=webp": ("webp", lambda output: output.data[8:12] == b"WEBP"),
    "sample": ("50%", None),
    "effort": ("fast", None),
    "method=medoids": ("medoids", lambda output: output.report["fit"]["method"] == "medoids"),
    "method=kernel": ("kernel", lambda output: output.report["fit"]["method"] == "kernel"),
}
DITHERS = ["dither=floyd-steinberg", "dither=bayer"]
METHODS = ["method=medoids", "method=kernel"]
ALPHA_OPTIONS = {"background", "alpha_threshold"}
PREPROCESSING_OPTIONS = {"crop", "resize", *ALPHA_OPTIONS}

# (option IDs, option IDs, message): each pair in the product of the lists raises UsageError.
# The message contains that text and names both options.
CONFLICTS = [
    (["k=auto"], ["min_psnr"], "both choose K"),
    (
        ["quality", "max_bytes"],
        ["k=auto", "min_psnr", "min_region", *DITHERS],
        "chooses K and the dithering itself",
    ),
    (["use_palette"], ["pin", "accents", "sample", "effort", *METHODS], "fits nothing without k="),
    (["use_palette"], ["depth"], "both restrict the colors"),
    (["min_region"], DITHERS, "would remove the pattern"),
    (["background"], ["alpha_threshold"], "leaves no transparency"),
    # These methods cannot constrain their centers.
    (METHODS, ["pin", "accents", "depth"], 'needs method="lloyd", "minibatch" or "fuzzy"'),
    # Kernel k-means does not assign a pixel to its nearest palette entry.
    (
        ["method=kernel"],
        ["sample", "web", "quality", "max_bytes", *DITHERS],
        'needs method="lloyd", "minibatch", "fuzzy" or "medoids"',
    ),
]
CONFLICT_MESSAGES = {
    frozenset((first, second)): message
    for first_ids, second_ids, message in CONFLICTS
    for first in first_ids
    for second in second_ids
}
# These restrict the palette too much for QUALITY. No other pair may miss a postcondition.
UNREACHABLE_QUALITY_PAIRS = [("k=5", "quality"), ("use_palette", "quality")]


def get_keyword(option_id):
    return option_id.partition("=")[0]


def get_arguments(pair):
    return {get_keyword(option_id): OPTIONS[option_id][0] for option_id in pair}


PAIRS = [pair for pair in combinations(OPTIONS, 2) if len(get_arguments(pair)) == 2]
INPUT_FRAMES = {
    "photo": [to_rgba(make_photo(1, 20, 24))],
    "sprite": [to_rgba(make_sprite(2, 24))],
    "animation": [to_rgba(make_photo(seed, 20, 24)) for seed in (3, 4)],
}


def encode_input(input_kind):
    first, *others = map(Image.fromarray, INPUT_FRAMES[input_kind])
    file = io.BytesIO()
    first.save(file, "png", save_all=bool(others), append_images=others, duration=50)
    return file.getvalue()


def generate_valid_cases():
    """Yield each valid pair with one input kind, chosen by a hash of the pair."""
    for pair in PAIRS:
        if frozenset(pair) not in CONFLICT_MESSAGES:
            input_kinds = ["sprite"] if ALPHA_OPTIONS & {*pair} else [*INPUT_FRAMES]
            input_kind = input_kinds[zlib.crc32(" ".join(pair).encode()) % len(input_kinds)]
            yield pytest.param(input_kind, pair, id=" ".join([input_kind, *pair]))


@pytest.mark.parametrize("pair", [*map(sorted, CONFLICT_MESSAGES)], ids=" ".join)
def test_conflicting_pair_raises_usage_error(pair):
    arguments = get_arguments(pair)
    with pytest.raises(UsageError, match=re.escape(CONFLICT_MESSAGES[frozenset(pair)])) as raised:
        quantize(encode_input("photo"), **arguments)
    (message,) = str(raised.value).splitlines()
    for keyword in arguments:
        assert f"{keyword}=" in message


@pytest.mark.parametrize(("input_kind", "pair"), [*generate_valid_cases()])
def test_valid_pair_satisfies_both_postconditions(input_kind, pair):
    source, arguments = encode_input(input_kind), get_arguments(pair)
    result = quantize(source, **arguments)
    data, report = result.encode(), result.report
    output = Output(report, data, np.array([pixels for pixels, _ in read_frames(io.BytesIO(data))]))
    assert len(output.frames) == len(INPUT_FRAMES[input_kind])

    postconditions = {option_id: OPTIONS[option_id][1] for option_id in pair}
    expected_notes = []
    if input_kind == "sprite" and "format=gif" in pair and not ALPHA_OPTIONS & {*pair}:
        expected_notes.append("GIF has binary alpha, so partial transparency was thresholded")
        if "web" in pair:
            expected_notes.append("under the default of 85")
    if "max_bytes" in pair and report["ssimulacra2"] < 50:
        expected_notes.append("is poor")
    if pair in UNREACHABLE_QUALITY_PAIRS:
        assert not postconditions.pop("quality")(output)
        expected_notes.append(f"under quality={QUALITY}")
    assert len(report["notes"]) == len(expected_notes), report["notes"]
    for note, expected_note in zip(report["notes"], expected_notes, strict=True):
        assert expected_note in note
    for option_id, postcondition in postconditions.items():
        assert postcondition is None or postcondition(output), option_id

    assert 1 < len(output.visible_colors) <= report["colors"] <= report["k"]
    assert data == quantize(source, jobs=1, **arguments).encode()
    if not PREPROCESSING_OPTIONS & {*pair}:
        before, after = np.array(INPUT_FRAMES[input_kind], int), output.frames.astype(int)
        has_binary_alpha = before[..., 3] % 255 == 0
        assert (after[..., 3] == before[..., 3])[has_binary_alpha].all()
        if input_kind != "sprite":
            assert ((after - before) ** 2).sum() == report["distortion"]["sse"]
