"""Palettes restricted to a catalog or a bit depth."""

import csv
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from quantize import UsageError, quantize
from tests.images import (
    SAMPLES,
    get_colors,
    make_photo,
    make_sprite,
    read_tree,
    save_image,
    to_rgba,
)

CATALOG = np.random.default_rng(1).integers(0, 256, (500, 3))
DITHER_METHODS = ["none", "floyd-steinberg", "bayer"]


def compute_distances(pixels, palette):
    return ((pixels.reshape(-1, 1, 3).astype(int) - palette) ** 2).sum(axis=2)


def write_catalog(colors=CATALOG):
    lines = [f"{r} {g} {b} Thread {index}" for index, (r, g, b) in enumerate(colors)]
    Path("threads.gpl").write_text("\n".join(["GIMP Palette", *lines]))
    return "threads.gpl"


def get_levels(bit_count):
    return np.array([int((f"{level:0{bit_count}b}" * 8)[:8], 2) for level in range(2**bit_count)])


def is_displayable(palette, depth):
    return all(np.isin(palette[:, axis], get_levels(int(depth[axis]))).all() for axis in range(3))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("k", [1, 2, 4])
def test_catalog_selection_matches_exhaustive_search(seed, k):
    image, catalog = make_photo(seed, 24, 32), CATALOG[14 * seed :][:14]
    distances = compute_distances(image, catalog)
    best = min(distances[:, subset].min(axis=1).sum() for subset in combinations(range(14), k))
    assert quantize(image, k, use_palette=catalog).report["distortion"]["sse"] == best


def test_no_single_swap_improves_selection_from_large_catalog():
    image = make_photo(0, 32, 48)
    result = quantize(image, 30, use_palette=CATALOG)
    assert len(get_colors(result.palette)) == 30
    assert get_colors(result.palette) <= get_colors(CATALOG)
    entry_distances, catalog_distances = (
        compute_distances(image, result.palette),
        compute_distances(image, CATALOG),
    )
    assert result.report["distortion"]["sse"] == entry_distances.min(axis=1).sum()
    for entry in range(30):
        without_entry = np.delete(entry_distances, entry, axis=1).min(axis=1, keepdims=True)
        assert (
            np.minimum(without_entry, catalog_distances).sum(axis=0).min()
            >= entry_distances.min(axis=1).sum()
        )


def test_csv_report_has_catalog_names_and_pixel_counts(cli):
    output = cli("palette in.png --k 5 --report list.csv --use-palette", write_catalog()).stdout
    rows = [*csv.DictReader(Path("list.csv").read_text().splitlines())]
    assert sum(int(row["pixels"]) for row in rows) == 48 * 64
    assert len(rows) == 5
    for row in rows:
        assert row["hex"] == "#" + bytes(CATALOG[int(row["name"][7:])].tolist()).hex()
        assert row["name"] in output


def test_unused_catalog_entries_are_dropped():
    image = np.array([[10, 250]], np.uint8)
    result = quantize(image, 9, use_palette="red,black,white,black,blue")
    assert get_colors(result.palette) == {(0, 0, 0), (255, 255, 255)}


@pytest.mark.parametrize("constraint", [{"use_palette": "black,white,red"}, {"depth": 111}])
def test_dithering_adds_entries_that_are_nearest_to_no_pixel(constraint):
    result = quantize(np.full((64, 64), 100, np.uint8), 2, dither="floyd-steinberg", **constraint)
    assert get_colors(result.palette) == {(0, 0, 0), (255, 255, 255)}


@pytest.mark.parametrize("depth", ["565", "444", "333", "332"])
@pytest.mark.parametrize("k", [4, 16, 64])
def test_depth_gives_k_entries_with_less_error_than_rounding(depth, k):
    with Image.open(SAMPLES / "coffee.png") as source:
        image = np.asarray(source.convert("RGB"))[::4, ::4]

    def round_colors(colors):
        levels = [get_levels(int(bit_count)) for bit_count in depth]
        nearest = [abs(colors[:, [axis]] - levels[axis]).argmin(axis=1) for axis in range(3)]
        return np.column_stack([levels[axis][nearest[axis]] for axis in range(3)])

    result = quantize(image, k, depth=depth)
    assert is_displayable(result.palette, depth)
    assert len(get_colors(to_rgba(result.image))) == len(result.palette)
    if len(result.palette) != k:  # only if every pixel has its nearest allowed color
        pixels = image.reshape(-1, 3)
        assert result.report["distortion"]["sse"] == ((round_colors(pixels) - pixels) ** 2).sum()
    rounded_sse = (
        compute_distances(image, round_colors(quantize(image, k).palette)).min(axis=1).sum()
    )
    assert result.report["distortion"]["sse"] <= rounded_sse * (1 if k == 4 else 0.999)


def test_four_bit_levels_are_multiples_of_17():
    assert not (quantize(make_photo(), 600, depth=444).palette % 17).any()


@pytest.mark.parametrize("dither", DITHER_METHODS)
@pytest.mark.parametrize("accents", [False, True])
@pytest.mark.parametrize(
    "constraint", [{"depth": 444}, {"use_palette": [*CATALOG[:60], (255, 0, 0)]}]
)
def test_constraints_combine_with_pins_and_transparency(constraint, accents, dither):
    image = make_sprite()
    result = quantize(image, 8, pin="red", accents=accents, dither=dither, **constraint)
    output_pixels, visible = to_rgba(result.image), result.palette[1:, :3]
    assert len(get_colors(result.palette)) == 8
    assert (255, 0, 0, 255) in get_colors(result.palette)
    assert not output_pixels[image[..., 3] == 0].any()
    assert (output_pixels[image[..., 3] == 255, 3] == 255).all()
    if "depth" in constraint:
        assert is_displayable(visible, "444")
    else:
        assert get_colors(visible) <= get_colors(np.array(constraint["use_palette"]))


@pytest.mark.parametrize(
    "constraint", [{"depth": 444}, {"use_palette": "red,blue"}, {"accents": True}]
)
@pytest.mark.parametrize("alpha", [0, 1, 128, 255])
@pytest.mark.parametrize("k", [1, 3])
def test_single_pixel_image_gets_at_most_k_entries(constraint, alpha, k):
    result = quantize(np.uint8([[[255, 0, 0, alpha]]]), k, dither="bayer", **constraint)
    assert len(result.palette) <= k
    if alpha in (0, 255):
        assert to_rgba(result.image)[0, 0].tolist() == [alpha, 0, 0, alpha]


@pytest.mark.parametrize("dither", DITHER_METHODS)
def test_shared_palette_keeps_catalog_names(cli, dither):
    save_image("b.png", make_photo(1))
    command = f"in.png b.png -o out/ --shared-palette --k 6 --json --dither {dither} --use-palette"
    first, second = (
        [(entry["hex"], entry["name"]) for entry in report["palette"]]
        for report in cli(command, write_catalog()).reports
    )
    assert first == second
    assert len({name for _, name in first} - {None}) == 6


@pytest.mark.parametrize("option", ["--depth 333", "--use-palette threads.gpl", "--min-region 9"])
def test_in_place_applies_constraint_once_to_image_with_few_colors(cli, option):
    write_catalog()
    save_image("art/a.png", to_rgba(quantize(make_photo(), 6).image), compress_level=0)
    before = read_tree("art")
    cli(f"art --in-place --k 8 {option}")
    after = read_tree("art")
    assert after != before
    assert "already has only" in cli(f"art --in-place --k 8 {option}").stdout
    assert read_tree("art") == after


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 56}, "each 1 to 8"),
        ({"depth": "905"}, "each 1 to 8"),
        ({"depth": 444, "pin": "#123456"}, "nearest color is #113355"),
        ({"depth": 444, "use_palette": "red"}, "give one"),
        ({"depth": 444, "method": "medoids"}, "needs method="),
        ({"k": 2, "use_palette": "red,blue", "pin": "white"}, "not in the use_palette= catalog"),
        ({"use_palette": "red,blue", "accents": True}, "without k="),
        ({"min_region": 4, "dither": "bayer"}, "would remove the pattern"),
        ({"min_region": 0}, "whole number"),
    ],
)
def test_invalid_or_conflicting_options_raise_usage_error(options, message):
    with pytest.raises(UsageError, match=message):
        quantize(make_photo(), **options)
