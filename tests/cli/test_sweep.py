"""The table of `quantize sweep`, and `quantize.sweep`."""

import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pypdf
import pytest
from PIL import Image

from quantize import QuantizeError, UsageError, quantize, sweep
from quantize.prepare import loader
from tests.conftest import COMMAND
from tests.images import make_photo, make_sprite, read_tree, save_image

GRID = "--k 8,3 --method lloyd,minibatch --seed 0-2 --baseline median-cut,octree"
SETTINGS = ["method", "init", "seed", "space", "effort", "iterations"]


@pytest.fixture(autouse=True)
def image_directory(working_directory):
    save_image("set/a.png", make_photo(1))
    save_image("set/nested/b.png", make_photo(2, 30, 20))
    Path("set/notes.txt").write_text("not an image")


def read_csv(path):
    return [*csv.DictReader(Path(path).read_text().splitlines())]


def drop_seconds(rows):
    return [row | {"seconds": None} for row in rows]


@pytest.mark.parametrize("options", ["", "--space oklab --effort fast --resize 50% --pin red"])
def test_each_run_equals_the_single_command(cli, options):
    save_image("set/c.png", make_sprite())
    save_image("set/d.png", make_photo(3, 200, 200))  # large enough to be binned
    lists = "--k 3,8 --method lloyd,minibatch --init k-means++,random --seed 1,5"
    rows = cli(f"sweep set {lists} {options} --json").reports
    assert len({(row["input"], row["k"], *map(row.get, SETTINGS[:3])) for row in rows}) == 64
    for row in rows:
        values = "{input} --k {k} --method {method} --init {init} --seed {seed}".format(**row)
        report = cli(f"{values} {options} -o out.png --json").report
        expected = report["distortion"] | {name: report["fit"][name] for name in SETTINGS}
        assert {name: row[name] for name in expected} == expected
        assert row["colors"] == report["colors"]


def test_baselines_are_pillows_results_and_run_once(cli):
    rows = cli(f"sweep in.png {GRID} --json").reports[12:]
    expected = [(method, k) for method in (Image.MEDIANCUT, Image.FASTOCTREE) for k in (3, 8)]
    for row, (method, k) in zip(rows, expected, strict=True):
        output = Image.fromarray(make_photo()).quantize(k, method).convert("RGB")
        assert row["sse"] == ((np.asarray(output, int) - make_photo()) ** 2).sum()
        assert (row["k"], row["seed"], row["init"], row["effort"]) == (k, None, None, None)


def test_cells_are_over_seeds_of_the_mean_over_images(cli):
    before = read_tree("set")
    stdout = cli(f"sweep set {GRID} --report runs.csv --report t.md --report t.tex").stdout
    rows, markdown, tex = read_csv("runs.csv"), Path("t.md").read_text(), Path("t.tex").read_text()
    assert len(rows) == 2 * (12 + 4)
    assert read_tree("set") == before
    for k in ("3", "8"):
        cells = {}
        for method in ("lloyd", "minibatch", "median-cut", "octree"):
            errors = [float(row["mse"]) for row in rows if (row["method"], row["k"]) == (method, k)]
            means = np.reshape(errors, (2, -1)).mean(axis=0)
            deviation = f" ± {means.std(ddof=1):,.2f}" if len(means) > 1 else ""
            cells[means.mean()] = f"{means.mean():,.2f}{deviation}"
        for mean, text in cells.items():
            is_best = mean == min(cells)
            assert (f"*{text}" if is_best else f" {text}") in stdout
            assert (f"| **{text}** |" if is_best else f"| {text} |") in markdown
            assert (r"\boldmath " if is_best else "& ") + text.replace("±", r"$\pm$") in tex
    assert all("summed over R, G and B" in text for text in (stdout, markdown, tex))


def test_an_input_that_fails_any_run_is_omitted_from_every_cell(cli):
    expected = cli("sweep set --k 1,4").stdout
    save_image("set/c.png", make_sprite())  # fails at K = 1 only
    Path("set/d.png").write_bytes(Path("in.png").read_bytes()[:200])
    result = cli("sweep set missing.png --k 1,4 --report runs.csv", code=1)
    assert result.stdout == expected + "Every cell omits 3 inputs that failed.\n"
    assert "set/c.png: --k 1 is too small" in result.stderr
    statuses = [(Path(row["input"]).stem, row["status"]) for row in read_csv("runs.csv")]
    assert sorted(statuses) == [
        *[("a", "ok")] * 2,
        *[("b", "ok")] * 2,
        *[(name, "failed") for name in ("c", "d", "missing")],
    ]


def test_baseline_needs_an_opaque_image(cli):
    save_image("sprite.png", make_sprite())
    result = cli("sweep sprite.png --k 4 --baseline octree --report t.md", code=1)
    assert "has transparency" in result.stderr
    assert not Path("t.md").exists()
    assert "octree" in cli("sweep sprite.png --k 4 --baseline octree --background white").stdout


def test_baseline_has_one_palette_for_all_frames():
    frames = [np.full((4, 5), level, np.uint8) for level in (0, 100)]
    data = quantize(frames, 2, fps=5).encode()
    assert [cell["mse_mean"] for cell in sweep(data, 1, baseline="median-cut").table] == [7500] * 2


@pytest.mark.parametrize("arguments", ["set set/a.png --seed 0-1", "set/a.png set/nested/b.png"])
def test_each_input_is_decoded_once(cli, monkeypatch, arguments):
    paths, read_image = [], loader.read_image
    monkeypatch.setattr(
        loader, "read_image", lambda *args: paths.append(args[0]) or read_image(*args)
    )
    cli(f"sweep {arguments} --k 2,3")
    assert [Path(path).name for path in paths] == ["a.png", "b.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--k 257 --baseline octree", "--baseline takes --k up to 256"),
        ("--baseline octree --pin red", "--pin"),
        ("--baseline wu", "median-cut or octree"),
        ("--method lloyd,fuzzy --swaps 0", "--swaps needs --method lloyd"),
        ("--method lloyd,kernel --k 4,300", "--method kernel takes --k up to 256"),
        ("--seed 9-0", "--seed must be a list"),
        ("--seed 0-999999999999", "up to 10,000 seeds"),
        ("--seed 0-9999", "at most 100,000 runs"),
        ("--report t.html", "json, csv, md or tex"),
        ("-o plot.jpg", "png, pdf or svg"),
        ("-o set/a.png", "also an input"),
    ],
)
def test_invalid_sweep_is_rejected_before_any_run(cli, arguments, message):
    result = cli(f"sweep set {arguments} --json", code=2)
    assert message in result.stderr
    assert not result.stdout


def test_empty_directory_fails(cli):
    os.mkdir("empty")
    assert "no images" in cli("sweep empty", code=1).stderr
    with pytest.raises(UsageError, match="no images"):
        sweep("empty")


def test_one_image_with_one_run_per_k_shows_its_curve_and_still_writes_reports(cli):
    stdout = cli("sweep in.png --k 2-4 --method fuzzy --seed 3 --report runs.json").stdout
    assert stdout.split()[:4] == ["K", "MSE", "PSNR", "Silhouette"]
    result = sweep("in.png", range(2, 5), method="fuzzy", seed=3)
    assert drop_seconds(result.runs) == drop_seconds(json.loads(Path("runs.json").read_text()))
    assert result.curve == cli("sweep in.png --k 2-4 --method fuzzy --seed 3 --json").report


def test_workers_and_the_function_give_the_same_results(cli):
    arguments = f"sweep set {GRID} --jobs 2 --report runs.json --report t.tex --quiet".split()
    subprocess.run([*COMMAND, *arguments], check=True)
    options = {"method": ["lloyd", "minibatch"], "baseline": "median-cut,octree", "jobs": 2}
    result = sweep(Path("set"), [8, 3], seed=np.arange(3), **options)
    assert drop_seconds(result.runs) == drop_seconds(json.loads(Path("runs.json").read_text()))
    assert min(row["seconds"] for row in result.runs) > 0
    result.save("python.tex")
    assert Path("python.tex").read_text() == Path("t.tex").read_text()
    assert repr(result).split() == cli(f"sweep set {GRID}").stdout.split()


def test_function_takes_arrays_and_records_failures():
    images = [make_photo() / 255, np.zeros((3, 9, 9)), make_sprite(), "<b>.png"]
    result = sweep(iter(images), 4, baseline="octree")
    assert [(row["input"], row["status"]) for row in result.runs] == [
        *[("image 0", "ok")] * 2,
        *[(name, "failed") for name in ("image 1", "image 2", "<b>.png")],
    ]
    mse = quantize(make_photo(), 4).report["distortion"]["mse"]
    assert result.table[0] == {
        "method": "lloyd",
        "init": "k-means++",
        "k": 4,
        "images": 1,
        "seeds": 1,
        "mse_mean": mse,
        "mse_std": None,
    }
    assert "image 2: has transparency, which baseline= cannot keep" in repr(result)
    assert f"<b>{mse:,.2f}</b>" in result._repr_html_()
    assert "&lt;b&gt;.png: no such file" in result._repr_html_()
    with pytest.raises(QuantizeError, match=r"missing\.png: no such file"):
        sweep(["missing.png"])


def test_many_values_of_k_are_rows_and_inits_are_labeled(cli):
    lines = cli("sweep in.png --k 2-7 --init k-means++,random").stdout.splitlines()
    assert re.split(r"\s\s+", lines[0]) == ["K", "lloyd (k-means++)", "lloyd (random)"]
    assert [line.split()[0] for line in lines[1:7]] == [*"234567"]


@pytest.mark.parametrize("arguments", [GRID, "--k 4", "--k 1,4096 --seed 0,1"])
def test_plot_has_a_line_for_each_method(cli, arguments):
    cli(f"sweep set {arguments} -o plot.svg")
    labels = re.findall(r">(lloyd|minibatch|median-cut|octree)<", Path("plot.svg").read_text())
    assert labels == (
        ["lloyd", "minibatch", "median-cut", "octree"] if arguments == GRID else ["lloyd"]
    )


def test_file_name_stays_text_in_csv_markdown_and_terminal(cli):
    name = save_image("=``a|<b>*\x1b[2J\n.png", make_photo())
    stdout = cli("sweep --k 2 --seed 0,1 --report r.csv --report t.md", name).stdout
    escaped = r"=``a|<b>*\x1b[2J\n.png"
    assert f"of {escaped}." in stdout
    assert read_csv("r.csv")[0]["input"] == f"'{escaped}"
    assert f"of ``` {escaped} ```." in Path("t.md").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("document", ["table", "paper"])
def test_tex_compiles_alone_and_as_input_with_a_literal_file_name(cli, document):
    name = save_image(r"a_b%#$&{}~^\relax--é猫.png", make_photo())
    cli(f"sweep {GRID} --report table.tex", name)
    Path("paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{table}After.\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", document]
    subprocess.run(command, check=True, capture_output=True)
    text = "".join(pypdf.PdfReader(f"{document}.pdf").pages[0].extract_text().split())
    assert r"a_b%#$&{}~^\relax--\xe9\u732b.png" in text
    assert ("After." in text) == (document == "paper")


def test_long_tex_table_is_split_into_pages(cli):
    cli("sweep set/nested --k 1-81 --effort fast --report t.tex")
    tables = Path("t.tex").read_text().split(r"\begin{tabular}")[1:]
    assert [len(re.findall(r"(?m)^\d+ &", table)) for table in tables] == [40, 40, 1]


@pytest.mark.parametrize(
    ("command", "last_columns"),
    [("in.png -o out.png", ["seconds", "ssimulacra2"]), ("palette in.png", ["share", "k"])],
)
def test_csv_reports_end_with_the_settings(cli, command, last_columns):
    options = "--k 3 --method fuzzy --init random --seed 7 --space oklab --effort fast"
    fit = cli(f"{command} {options} --json --report r.csv").report["fit"]
    expected = ["fuzzy", "random", "7", "oklab", "fast", str(len(fit["cost_history"]))]
    for row in read_csv("r.csv"):
        assert [*row][-8:] == last_columns + SETTINGS
        assert [row[name] for name in ("k", *SETTINGS)] == ["3", *expected]


def test_csv_with_settings_is_a_palette(cli):
    expected = cli("palette in.png --k 3 --json --report r.csv").report["palette"]
    report = cli("palette in.png --use-palette r.csv --json").report
    assert report["palette"] == expected
    assert [report["fit"][name] for name in ("method", "init", "effort")] == ["given", None, None]
