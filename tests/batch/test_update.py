"""Several K, `--update`, and the names that a run writes."""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from quantize import quantize
from quantize.batch import update_cache
from quantize.prepare import loader
from tests.images import get_colors, make_photo, make_sprite, read_tree, save_image, to_rgba


@pytest.fixture(autouse=True)
def create_inputs():
    save_image("set/a.png", make_photo(1))
    save_image("set/deep/b.png", make_sprite(2))


def strip_run_fields(reports):
    return [{**report, "seconds": 0, "status": 0, "reason": 0} for report in reports]


@pytest.mark.parametrize("options", ["", "--web", "--shared-palette", "--format gif --resize 50%"])
def test_each_value_of_a_k_list_equals_a_separate_run(cli, options):
    cli(f"set --k 2,4,40 -o out --report table.csv {options}")
    rows = [*csv.DictReader(Path("table.csv").read_text().splitlines())]
    assert [(row["input"], row["k"]) for row in rows] == [
        (name, k) for name in ("set/a.png", "set/deep/b.png") for k in ("2", "4", "40")
    ]
    expected = {}
    for k in (2, 4, 40):
        cli(f"set --k {k} -o alone{k} {options}")
        expected |= {
            name.replace(".", f"-k{k}."): data for name, data in read_tree(f"alone{k}").items()
        }
    assert read_tree("out") == expected


def test_a_k_list_decodes_each_file_once(cli, monkeypatch):
    reads, read = [], loader.read_image
    monkeypatch.setattr(loader, "read_image", lambda *args: reads.append(args) or read(*args))
    assert [report["output"] for report in cli("in.png --k 2-3,9 --json").reports] == [
        f"in-k{k}.png" for k in (2, 3, 9)
    ]
    assert len(reads) == 1
    assert [report["colors"] for report in cli("palette in.png --k 2,5 --json").reports] == [2, 5]


@pytest.mark.parametrize(
    "change", ["--k 10", "--dither bayer", "--seed 1", "--resize 9x", "--strip"]
)
def test_other_options_redo_an_output(cli, change):
    cli("set -o out")
    assert {report["status"] for report in cli(f"set -o out --update --json {change}").reports} == {
        "ok"
    }
    assert {
        report["status"] for report in cli(f"set -o out --update --json --jobs 1 {change}").reports
    } == {"skipped"}


def test_an_input_replaced_by_an_older_file_redoes_its_output(cli):
    cli("in.png -o out.png")
    os.utime(save_image("in.png", make_photo(7)), (0, 0))
    cli("in.png -o out.png --update")
    assert Path("out.png").read_bytes() == quantize("in.png").encode()


@pytest.mark.parametrize("options", ["", "--k 3,5", "--shared-palette", "--dither atkinson"])
@pytest.mark.parametrize("first", ["", "--json"])
def test_a_report_after_update_has_the_metrics_of_a_fresh_run(cli, first, options):
    fresh = cli(f"set -o out --json {options}").reports
    shutil.rmtree("out")
    cli(f"set/a.png set/deep -o out {options} {first}")
    times = {path: path.stat().st_mtime_ns for path in Path("out").rglob("*.png")}
    for _ in range(2):
        again = cli(f"set -o out --update --json --report r.json {options}").reports
        assert (
            strip_run_fields(again)
            == strip_run_fields(fresh)
            == strip_run_fields(json.loads(Path("r.json").read_text()))
        )
        assert {report["reason"] for report in again} == {"is up to date"}
    assert times == {
        path: path.stat().st_mtime_ns for path in Path("out").rglob("*") if path.is_file()
    }


def get_status(cli, line):
    return cli(f"{line} --update --json").report["status"]


def test_an_output_without_a_record_is_redone(cli):
    cli("set/a.png --k 2 -o set/out.png")
    os.rename("set", "renamed")
    assert get_status(cli, "renamed/a.png --k 10 -o renamed/out.png") == "ok"
    assert len(get_colors(to_rgba("renamed/out.png"))) == 10


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: bytes(len(data))])
@pytest.mark.parametrize("command", ["in.png -o out.png", "palette in.png -o out.hex"])
def test_a_changed_output_is_redone_even_with_its_old_modification_time(cli, command, damage):
    cli(command)
    output = Path(command.split()[-1])
    expected, status = output.read_bytes(), output.stat()
    output.write_bytes(damage(expected))
    os.utime(output, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "would write" in cli(f"{command} --update --check", code=1).stdout
    assert get_status(cli, command) == "ok"
    assert output.read_bytes() == expected


def test_another_input_of_the_same_size_and_time_redoes_the_output(cli):
    for seed in (1, 2):
        os.utime(save_image("in.bmp", make_photo(seed)), (0, 0))
        assert get_status(cli, "in.bmp -o out.png") == "ok"
    assert Path("out.png").read_bytes() == quantize("in.bmp").encode()


def test_an_output_of_an_interrupted_run_is_redone(cli, monkeypatch):
    cli("in.png --k 2 -o out.png")
    with monkeypatch.context() as patch:
        patch.setattr(update_cache.UpdateCache, "record_result", lambda *_: None)
        cli("in.png --k 10 -o out.png")
    cli("in.png --k 2 -o out.png --update")
    assert len(get_colors(to_rgba("out.png"))) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"junk" * 999,
        lambda data: data[:4096].ljust(len(data), b"\0"),
        lambda data: data.replace(b'["/', b"{{/"),
        lambda data: data.replace(b'["/', b"\xff\xff/"),
    ],
    ids=["not a database", "zeroed pages", "malformed JSON", "malformed text"],
)
def test_a_damaged_database_is_rebuilt(cli, update_cache_directory, damage):
    cli("in.png -o out.png")
    path = update_cache_directory / update_cache.DATABASE_NAME
    path.write_bytes(damage(path.read_bytes()))
    assert [get_status(cli, "in.png -o out.png") for _ in range(2)] == ["ok", "skipped"]


def test_without_a_cache_directory_every_output_is_redone(cli, monkeypatch):
    cli("in.png -o out.png")
    monkeypatch.setattr(update_cache, "get_cache_directory", lambda name: None)
    assert [get_status(cli, "in.png -o out.png") for _ in range(2)] == ["ok", "ok"]


def test_the_oldest_records_are_deleted_beyond_the_size_limit(cli, monkeypatch):
    monkeypatch.setattr(update_cache, "MAX_PAGE_COUNT", 8)
    for index in range(40):
        save_image(f"many/{index:02}.png", make_photo(index, 8, 8))
    cli("many -o out --jobs 1")
    assert get_status(cli, "many/39.png -o out/") == "skipped"
    assert get_status(cli, "many/00.png -o out/") == "ok"


def test_two_inputs_in_separate_calls_do_not_share_an_output(cli):
    first, second = save_image("x/1.png", make_photo(1)), save_image("y/1.png", make_photo(2))
    cli(f"{first} --update -o out/")
    for options in ("", "--check"):
        error = cli(f"{second} --update -o out/ {options}", code=1).stderr
        assert first in error and second in error
    assert Path("out/1.png").read_bytes() == quantize(first).encode()
    cli(f"{second} --force -o out/")
    os.remove(second)
    assert get_status(cli, f"{first} -o out/") == "ok"


def test_an_output_that_a_running_process_has_claimed_is_not_written(cli, monkeypatch):
    first, second = save_image("x/1.png", make_photo(1)), save_image("y/1.png", make_photo(2))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        with monkeypatch.context() as patch:
            patch.setattr(update_cache.UpdateCache, "record_result", lambda *_: None)
            patch.setattr(os, "getpid", lambda: other.pid)
            cli(f"{first} -o out/")
        os.remove("out/1.png")
        assert first in cli(f"{second} -o out/", code=1).stderr
    assert get_status(cli, f"{second} -o out/") == "ok"


def test_a_loop_over_k_does_not_quantize_its_own_results(cli):
    for k in (2, 4, 10, 4):
        result = cli(f"--k {k} --force", *sorted(Path().glob("*.png")))
    assert {path.name for path in Path().glob("*.png")} == {
        "in.png",
        "in-k2.png",
        "in-k4.png",
        "in-k10.png",
    }
    assert "in-k2.png: skipped: is named like a result of in.png" in result.stdout
    save_image("in-k3.png", make_photo(3))
    assert "original" in cli("in.png in-k3.png --k 3 --force", code=1).stderr


def test_missing_directories_are_created(cli):
    cli("in.png -o a/b/out.png --save-palette c/d/p.gpl --report e/r.json")
    assert {"a/b/out.png", "c/d/p.gpl", "e/r.json"} <= set(read_tree("."))


@pytest.mark.parametrize(
    "line",
    [
        "few.png --k 4 --in-place",
        "few.png -o out.png --skip-if-larger",
        "few.png -o old.png --update",
    ],
)
def test_a_skipped_image_still_gives_its_palette_and_reports(cli, line):
    save_image("few.png", np.uint8([[0, 0, 255]]))
    cli("few.png -o old.png")
    assert "skipped" in cli(f"{line} --save-palette p.hex --report r.json --report r.html").stdout
    assert Path("p.hex").read_text().split() == ["000000", "ffffff"]
    assert json.loads(Path("r.json").read_text())["status"] == "skipped"
    assert "few.png" in Path("r.html").read_text()


def test_a_palette_that_cannot_be_written_is_named(cli):
    result = cli(
        f"{save_image('p.jpg', make_photo())} --k 4 --in-place --save-palette p.hex", code=1
    )
    assert "p.hex was not written" in result.stderr


def test_different_input_with_same_size_and_mtime_is_requantized(cli):
    for seed, path in enumerate(["first.bmp", "second.bmp"]):
        os.utime(save_image(path, make_photo(seed)), (0, 0))
    cli("first.bmp -o out.png")
    cli("second.bmp -o out.png --update")
    assert Path("out.png").read_bytes() == quantize("second.bmp").encode()


def test_original_copied_by_skip_if_larger_is_replaced_without_that_option(cli):
    Path("inputs").mkdir()
    Image.fromarray(np.eye(24, dtype=bool)).save("inputs/tiny.png", optimize=True)
    cli("inputs -o outputs --skip-if-larger")
    assert Path("outputs/tiny.png").read_bytes() == Path("inputs/tiny.png").read_bytes()
    assert cli("inputs -o outputs --update --json").report["status"] == "ok"
    assert Path("outputs/tiny.png").read_bytes() == quantize("inputs/tiny.png").encode()
