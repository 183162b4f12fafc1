"""Batches: directory trees, output conflicts, shared palettes and `--skip-if-larger`."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from quantize import quantize
from tests.files import make_exif
from tests.images import (
    get_colors,
    make_photo,
    make_sprite,
    open_image,
    read_tree,
    save_image,
    to_rgba,
)


def get_statuses(result):
    return {report["input"]: report["status"] for report in result.reports}


@pytest.fixture
def photos():
    save_image("photos/a.png", make_photo(1))
    save_image("photos/deep/er/b.JPG", make_photo(2))
    save_image("photos/deep/c.gif", make_photo(3))


@pytest.mark.parametrize("jobs", [1, 3])
def test_directory_tree_is_mirrored_and_matches_single_file_output(cli, photos, jobs):
    for name in (".DS_Store", "._a.png", "notes.txt"):
        Path("photos", name).write_text("not an image")
    os.symlink("..", "photos/deep/loop")
    os.mkfifo("photos/pipe")
    summary = cli(f"photos --k 5 -o out/new --jobs {jobs}").stdout.splitlines()[-1]
    assert "3 files done, 4 ignored as not images" in summary
    assert read_tree("out/new") == {
        "a.png": quantize("photos/a.png", 5).encode(),
        "deep/er/b.png": quantize("photos/deep/er/b.JPG", 5).encode(),
        "deep/c.gif": quantize("photos/deep/c.gif", 5).encode("gif"),
    }


def test_multiple_inputs_keep_directory_names(cli, photos):
    cli("in.png photos/deep in.png ./in.png -o out")
    assert set(read_tree("out")) == {"in.png", "deep/c.gif", "deep/er/b.png"}


def test_corrupt_file_fails_without_stopping_batch(cli, photos):
    Path("photos/empty.png").touch()
    Path("photos/truncated.png").write_bytes(Path("in.png").read_bytes()[:500])
    result = cli("photos -o out --json --report r.json", code=1)
    assert sorted(get_statuses(result).values()) == ["failed"] * 2 + ["ok"] * 3
    assert json.loads(Path("r.json").read_text()) == result.reports
    assert len(read_tree("out")) == 3


def test_exclude_matches_globs_and_directories(cli, photos):
    result = cli("photos -o out --json --exclude *.png --exclude deep/er")
    assert list(get_statuses(result)) == ["photos/deep/c.gif"]


def test_output_directory_inside_input_is_not_read(cli, photos):
    for _ in range(2):
        assert len(cli("photos -o photos/out --force --json").reports) == 3


def test_output_never_overwrites_another_input(cli):
    save_image("top/sub/x.png", make_photo(1))
    save_image("top/sub/sub/x.png", make_photo(2))
    before = Path("top/sub/x.png").read_bytes()
    assert "is an input" in cli("top/sub -o top --force", code=1).stderr
    assert Path("top/sub/x.png").read_bytes() == before


def test_inputs_with_same_output_path_both_fail(cli, photos):
    save_image("photos/a.jpg", make_photo())
    reasons = {
        report["input"]: report.get("reason")
        for report in cli("photos -o out --json", code=1).reports
    }
    assert "photos/a.png" in reasons["photos/a.jpg"]
    assert "photos/a.jpg" in reasons["photos/a.png"]
    assert "a.png" not in read_tree("out")


def test_existing_outputs_need_update_or_force(cli, photos):
    cli("photos -o out")
    assert set(get_statuses(cli("photos -o out --json", code=1)).values()) == {"failed"}
    os.utime("out/a.png", (0, 0))
    os.remove("out/deep/c.gif")
    assert list(get_statuses(cli("photos -o out --update --json")).values()) == [
        "ok",
        "ok",
        "skipped",
    ]
    assert set(get_statuses(cli("photos -o out --force --json")).values()) == {"ok"}


def test_skip_if_larger_copies_original(cli):
    save_image("photos/small.jpg", make_photo(), quality=5)
    assert cli("photos --k 256 -o out --skip-if-larger --json").report["status"] == "skipped"
    assert read_tree("out") == read_tree("photos")
    assert "up to date" in cli("photos --k 256 -o out --skip-if-larger --update").stdout


@pytest.mark.parametrize(
    "options",
    [
        "--k 8",
        "--web",
        "--k auto",
        "--k 64 --min-psnr 20",
        "--k 8 --dither atkinson --resize 30x30",
        "--k 8 --shared-palette",
        "--use-palette red,blue",
    ],
)
def test_in_place_is_idempotent(cli, photos, options):
    save_image("photos/lossy.webp", make_photo())
    save_image("photos/exact.webp", make_sprite(), lossless=True)
    save_image("photos/other.tga", make_photo())
    save_image("photos/few.png", np.uint8([[0, 255]]))
    os.symlink("../in.png", "photos/outside.png")
    before = read_tree("photos")
    cli(f"photos --in-place {options}")
    after = read_tree("photos")
    changed = {name for name in after if after[name] != before[name]}
    may_change = {"deep/c.gif", "few.png"} if "shared" in options else {"deep/c.gif"}
    # The noisy sprite scores under 80, at which the web preset replaces no pixel.
    assert changed - may_change == ({"a.png"} if options == "--web" else {"a.png", "exact.webp"})
    assert open_image("photos/exact.webp").format == "WEBP"
    cli(f"photos --in-place {options}")
    assert read_tree("photos") == after


def test_shared_palette_has_same_order_in_all_outputs(cli):
    save_image("set/a.png", make_photo(1))
    save_image("set/b.png", make_sprite(2))
    reports = cli("set --k 9 --shared-palette -o out --json --save-palette all.hex").reports
    first, second = (open_image(report["output"]) for report in reports)
    assert first.getpalette() == second.getpalette()
    assert (
        len(get_colors(to_rgba(first)) | get_colors(to_rgba(second)))
        == len(Path("all.hex").read_text().split())
        == 9
    )
    assert reports[0]["fit"]["method"] == "lloyd"


def test_csv_report_escapes_formulas(cli):
    save_image("=cmd|x,y.png", make_photo())
    cli("=cmd|x,y.png in.png -o out --report r.csv")
    rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    assert [(row["input"], row["colors"]) for row in rows] == [
        ("'=cmd|x,y.png", "16"),
        ("in.png", "16"),
    ]


def test_saved_palette_never_overwrites_input(cli, photos):
    before = read_tree("photos")
    assert (
        "an input"
        in cli("photos -o out --shared-palette --save-palette photos/a.png", code=2).stderr
    )
    assert read_tree("photos") == before


def test_update_refits_shared_palette_after_input_is_added(cli):
    save_image("set/a.png", make_photo(1))
    cli("set --shared-palette -o out")
    assert cli("set --shared-palette -o out --update --json").report["status"] == "skipped"
    save_image("set/b.png", make_photo(2))
    cli("set --shared-palette -o out --update")
    assert open_image("out/a.png").getpalette() == open_image("out/b.png").getpalette()


def test_in_place_applies_fixed_palette_to_image_with_few_colors(cli):
    save_image("two.png", np.uint8([[(200, 0, 0), (0, 255, 255)] * 99]), compress_level=0)
    cli("two.png --in-place --use-palette black,white")
    assert get_colors(to_rgba("two.png")) == {(0, 0, 0, 255), (255, 255, 255, 255)}


@pytest.mark.parametrize("options", ["--k 256", "--k 2 --min-psnr 50"])
def test_copied_original_replaces_previous_output(cli, options):
    save_image("photos/small.jpg", make_photo(), quality=5)
    cli("photos --k 2 -o out")
    cli(f"photos {options} -o out --skip-if-larger --force")
    assert read_tree("out") == read_tree("photos")


def test_target_of_symlinked_input_is_not_overwritten(cli):
    save_image("li/b.png", make_photo(1))
    before = Path(save_image("lo/b.png", make_photo(2))).read_bytes()
    os.symlink("../lo/b.png", "li/z.png")
    assert "is an input" in cli("li -o lo --force", code=1).stderr
    assert Path("lo/b.png").read_bytes() == before


@pytest.mark.parametrize("color_count", [None, 8])
def test_original_in_nested_output_directory_is_not_overwritten(cli, color_count):
    save_image("q/a.png", make_photo(1))
    os.mkdir("q/sub")
    original = Image.fromarray(make_photo(2))
    (original.quantize(color_count) if color_count else original).save("q/sub/a.png")
    os.utime("q/sub/a.png", (0, 0))
    before = read_tree("q")
    assert "looks like an original" in cli("q -o q/sub --update", code=1).stderr
    assert read_tree("q") == before


def test_copied_original_keeps_permissions(cli):
    os.chmod(save_image("photos/a.jpg", make_photo(), quality=5), 0o600)
    cli("photos --k 256 -o out --skip-if-larger")
    assert os.stat("out/a.jpg").st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("options", "has_location", "expected_name"),
    [("--resize 60x60", False, "a.png"), ("--format gif", False, "a.gif"), ("", True, "a.png")],
)
def test_original_is_not_copied_if_resized_converted_or_geotagged(
    cli, options, has_location, expected_name
):
    save_image(
        "photos/a.jpg", make_photo(), quality=5, exif=b"Exif\0\0" + make_exif(has_gps=has_location)
    )
    assert "original is smaller" in cli(f"photos --k 256 -o out --skip-if-larger {options}").stderr
    assert list(read_tree("out")) == [expected_name]


def test_copy_preserves_unrelated_file_and_detects_output_conflict(cli):
    save_image("photos/a.jpg", make_photo(), quality=5)
    os.utime(save_image("out/a.png", make_photo(1)), (0, 0))
    cli("photos --k 256 -o out --skip-if-larger --update")
    assert set(read_tree("out")) == {"a.jpg", "a.png"}
    save_image("photos/a.png", make_photo(), format="GIF")
    assert "would share" in cli("photos -o new --skip-if-larger", code=1).stderr


def test_saved_palette_matches_outputs_after_input_is_removed(cli):
    for seed in (1, 2):
        save_image(f"set/{seed}.png", make_photo(seed))
    command_line = "set --k 4 -o out --shared-palette --update --save-palette p.hex"
    cli(command_line)
    os.remove("set/2.png")
    cli(command_line)
    assert bytes(open_image("out/1.png").getpalette()) == bytes.fromhex(Path("p.hex").read_text())
