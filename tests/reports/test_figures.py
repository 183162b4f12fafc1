"""`quantize figure`, the sweep's plot, and `make figures`."""

import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.font_manager import fontManager
from PIL import Image, ImageColor, ImageSequence
from pypdf import PdfReader
from sklearn.metrics import adjusted_rand_score

from quantize import quantize
from quantize.cli.commands import figure as figure_command
from quantize.reports.animation import CLUSTER_COLORS, LAST_FRAME_MS, AnimationLayout
from quantize.reports.plotting import FONT_FAMILY, TEXT_WIDTH_INCHES
from scripts.figures import failures
from tests.conftest import COMMAND
from tests.images import ROOT, get_colors, make_photo, make_sprite, open_image, save_image, to_rgba

starts_processes = pytest.mark.skipif(
    "NUMBA_BOUNDSCHECK" in os.environ, reason="each process would compile every kernel"
)
needs_make = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def read_svg_texts(path):
    return [text.text for text in ElementTree.parse(path).iterfind(".//{*}text")]


def read_mse_values(path):
    return [
        float(text[4:].replace(",", "")) for text in read_svg_texts(path) if text.startswith("MSE")
    ]


def read_frames(path):
    """Return the RGB pixels and the duration in milliseconds of each frame."""
    with Image.open(path) as image:
        frames = ImageSequence.Iterator(image)
        return [(np.asarray(frame.convert("RGB")), frame.info["duration"]) for frame in frames]


def has_white_border(pixels, width=8):
    is_white = (pixels[..., :3] == 255).all(axis=2)
    is_white[width:-width, width:-width] = True
    return is_white.all()


def crop_rectangle(pixels, rectangle):
    left, top, width, height = rectangle
    return pixels[top : top + height, left : left + width]


def test_pdf_has_requested_width_extractable_text_and_exact_colors(cli):
    cli("figure in.png --k 2,20 --width 120mm --title office -o f.pdf")
    (page,) = PdfReader("f.pdf").pages
    assert float(page.mediabox.width) == pytest.approx(120 / 25.4 * 72)
    assert all(text in page.extract_text() for text in ("office", "K = 20", "PSNR"))
    panel_colors = [
        get_colors(np.asarray(embedded.image.convert("RGB"))) for embedded in page.images
    ]
    assert panel_colors[1:] == [get_colors(quantize("in.png", k).palette) for k in (2, 20)]


@starts_processes
@pytest.mark.parametrize("format", ["png", "pdf", "svg"])
@pytest.mark.parametrize(
    "command_line", ["figure in.png --steps 0,last --cloud", "sweep in.png --k 2-9"]
)
def test_output_is_independent_of_process_and_matplotlibrc(cli, command_line, format):
    cli(f"{command_line} -o a.{format}")
    Path("matplotlibrc").write_text("font.size: 30\nsavefig.bbox: tight\n")
    command = [*COMMAND, *command_line.split(), "-o", f"b.{format}"]
    subprocess.run(command, env=os.environ | {"MPLBACKEND": "absent"}, check=True)
    assert Path(f"a.{format}").read_bytes() == Path(f"b.{format}").read_bytes()


@starts_processes
def test_matplotlib_is_imported_only_for_drawing():
    save_image("set/a.png", make_photo())
    script = """import sys
from quantize.cli.app import run
assert not run("set -o out --jobs 1 --report r.html".split())
assert not run("in.png -o out.png --save-palette p.png".split())
assert not run("sweep in.png".split())
assert "matplotlib" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("side", [300, 1111])
def test_dithered_image_is_scaled_without_moire(cli, side):
    checkers = np.uint8(np.indices((side, side)).sum(axis=0) % 2 * 255)
    cli(f"figure {save_image('c.png', checkers)} --k 2 --width 8cm -o f.png")
    patch = open_image("f.png").convert("L").crop((600, 150, 900, 450))
    assert np.ptp(np.asarray(patch.reduce(6))) < 12


@pytest.mark.parametrize("title", [r"$5 and $\foo$", "<b>&amp;</b>", "Ελληνικά"])
def test_title_is_not_parsed_as_markup(cli, title):
    assert cli("figure in.png -o f.svg --title", title).stderr == ""
    assert title in read_svg_texts("f.svg")


def test_title_is_escaped_and_truncated(cli):
    cli("figure in.png -o f.svg --title", "a\x1b\udcff" + "long " * 200)
    (title,) = (text for text in read_svg_texts("f.svg") if text.startswith(r"a\x1b\udcff"))
    assert title.endswith("…")
    assert len(title) < 120


def test_title_uses_fallback_font_or_reports_missing_glyphs(cli, monkeypatch):
    character = "\N{ARC}"  # of Matplotlib's fonts, only the monospaced one has it
    assert cli("figure in.png -o f.pdf --title", character).stderr == ""
    monkeypatch.setattr(
        fontManager, "ttflist", [font for font in fontManager.ttflist if font.name == FONT_FAMILY]
    )
    assert (
        cli("figure in.png -o f.pdf --title", character * 2).stderr.count("no installed font") == 1
    )


@pytest.mark.parametrize("options", ["", "--init random --seed 3", "--space oklab --pin red"])
def test_steps_match_lloyd_iterations(cli, options):
    cli(f"figure in.png --k 5 --steps 0,1,2,last,9999 {options} -o f.svg")
    runs = [
        cli(f"in.png --k 5 --swaps 0 --tol 0 --max-iter {steps} {options} -o o.png --json").report
        for steps in (1, 2, 9999, 9999)
    ]
    initial_mse, *step_mses = read_mse_values("f.svg")
    assert step_mses == pytest.approx([run["distortion"]["mse"] for run in runs], abs=0.051)
    assert initial_mse > step_mses[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("steps", ["", "--steps 0,last"])
@pytest.mark.parametrize(
    "image",
    [make_sprite(), np.zeros((2, 2, 4), np.uint8), np.uint8([[7]]), make_photo(0, 2, 3000)],
)
def test_cloud_is_drawn_for_degenerate_images(cli, image, steps):
    cli(f"figure {save_image('p.png', image)} --k 3 --cloud {steps} -o f.pdf")
    assert len(PdfReader("f.pdf").pages[0].images) >= 2
    cli(f"figure p.png --k 3 --cloud {steps} -o f.png")
    assert to_rgba("f.png").shape[1] == int(16 / 2.54 * 300)


def test_steps_all_draws_each_iteration(cli, monkeypatch):
    cli("figure in.png --k 3 --steps all -o f.svg")
    report = cli("in.png --k 3 --swaps 0 --tol 0 -o o.png --json").report
    errors = read_mse_values("f.svg")
    assert len(errors) == report["fit"]["iterations"] + 1
    assert errors[-1] == pytest.approx(report["distortion"]["mse"], abs=0.051)
    monkeypatch.setattr(figure_command, "MAX_PANEL_COUNT", 3)
    (error,) = cli("figure in.png --k 3 --steps all -o f.svg", code=1).stderr.splitlines()
    assert "--max-iter 2" in error
    cli("figure in.png --k 3 --steps all --max-iter 2 -o f.svg")


def test_animation_shows_each_iteration_and_holds_the_last(cli):
    options = "--k 3 --init random --max-iter 3"
    cli(f"figure in.png {options} --steps all --cloud -o f.gif")
    frames = read_frames("f.gif")
    assert [duration for _, duration in frames] == [1200, 960, 770, LAST_FRAME_MS]
    height, width = to_rgba("in.png").shape[:2]
    layout = AnimationLayout.from_width(TEXT_WIDTH_INCHES, 8, width / height, True, True)
    for step, (pixels, _) in enumerate(frames[1:], 1):
        result = quantize("in.png", 3, init="random", swaps=0, tol=0, max_iter=step)
        colors = np.unique(crop_rectangle(pixels, layout.image).reshape(-1, 3), axis=0)
        assert len(colors) == 3
        assert np.abs(colors[:, None] - result.palette.astype(int)).max(2).min(0).max() <= 1
        assert np.array_equal(pixels[: layout.cloud.top], frames[0][0][: layout.cloud.top])

    # The clusters take their colors from left to right.
    cloud = crop_rectangle(frames[-1][0], layout.cloud).astype(int)
    masks = [np.abs(cloud - ImageColor.getrgb(color)).max(2) <= 1 for color in CLUSTER_COLORS[:3]]
    left, middle, right = (mask.nonzero()[1].mean() for mask in masks)
    assert left < middle < right


def test_animation_sorts_steps_and_is_independent_of_jobs(cli):
    cli("figure in.png --steps last,0,9999 --jobs 1 -o a.gif")
    cli("figure in.png --steps 0,last --jobs 2 -o b.gif")
    assert Path("a.gif").read_bytes() == Path("b.gif").read_bytes()
    assert len(read_frames("a.gif")) == 2


@pytest.mark.parametrize("options", ["", "--font-size 16 --pin red"])
@pytest.mark.parametrize(
    "image",
    [make_sprite(), np.zeros((2, 2, 4), np.uint8), np.uint8([[7]]), make_photo(0, 3000, 2)],
)
def test_animation_of_degenerate_image_fits_its_frame(cli, image, options):
    cli(f"figure {save_image('p.png', image)} --k 3 --cloud --steps 0,last {options} -o f.gif")
    for pixels, _ in read_frames("f.gif"):
        assert pixels.shape[0] / pixels.shape[1] == pytest.approx(9 / 16, abs=0.002)
        assert has_white_border(pixels)


@pytest.mark.parametrize(
    "options",
    ["", "in.png", "--k 2-10", "--cloud", "--steps 0,1,2,last --cloud", "--steps 1 --cloud"],
)
def test_large_font_fits_a_slide(cli, options):
    cli(f"figure in.png {options} --width 30cm --font-size 20 -o f.pdf")
    (page,), sizes = PdfReader("f.pdf").pages, set()
    page.extract_text(visitor_text=lambda text, *state: text.strip() and sizes.add(state[-1]))
    assert sizes == {20, 22.5, 25}
    assert page.mediabox.height <= 9 / 16 * page.mediabox.width + 1


@pytest.mark.parametrize("options", ["", "--font-size 14", "--font-size 8 --width 3cm"])
def test_nothing_touches_the_edge(cli, options):
    cli(f"figure in.png --steps 0,last --cloud {options} -o f.png --title", "Åy" * 99)
    assert has_white_border(to_rgba("f.png"))


def test_directory_gives_one_row_per_image_except_the_output(cli):
    for name in ("b.png", "a.jpg", "below/c.png"):
        save_image(f"set/{name}", make_photo())
    Path("set/notes.txt").touch()
    cli("figure set --k 2 -o set/f.png")
    first = Path("set/f.png").read_bytes()
    cli("figure set --k 2 -o set/f.png")
    assert Path("set/f.png").read_bytes() == first
    cli("figure set --k 2 --title First -o f.svg")
    assert {"First", "b.png", "c.png"} <= set(read_svg_texts("f.svg"))


@pytest.mark.parametrize(
    ("command_line", "code", "expected_message"),
    [
        ("in.png --width 16", 2, "cm, mm"),
        ("in.png --width 1cm", 2, "from 3cm"),
        ("in.png --steps first", 2, "0,1,2,last"),
        ("in.png --steps 1 --k 2,4", 2, "one value"),
        ("in.png --steps 1 --method fuzzy", 2, "--method"),
        ("in.png --title a --title b", 2, "2 titles"),
        ("in.png -o f.jpg", 2, "png, pdf, svg or gif"),
        ("in.png -o f.gif", 2, "add --steps all"),
        ("in.png in.png --steps 0,1 -o f.gif", 2, "one image, not 2"),
        ("in.png in.png --steps all", 2, "one image, not 2"),
        ("in.png --steps all --dither floyd-steinberg -o f.gif", 2, "--dither"),
        ("in.png --steps 0,all", 2, "must be all, or a list"),
        ("in.png --font-size 0", 2, "from 4 to 72"),
        ("in.png --font-size 24 --width 5cm", 2, "at least 9cm"),
        ("in.png --font-size 24 --width 16cm --steps all -o f.gif", 2, "at least 26cm"),
        ("empty", 2, "-o FILE"),
        ("empty -o f.png", 1, "no images"),
    ],
)
def test_invalid_arguments_give_one_line_error(cli, command_line, code, expected_message):
    os.mkdir("empty")
    (error,) = cli(f"figure {command_line}", code=code).stderr.splitlines()
    assert expected_message in error


def test_failures_figure_shows_which_methods_find_the_clusters():
    elongated, unequal, outlier, gaussian = map(failures.fit_methods, failures.generate_examples())

    def find_successes(results, counts):
        expected = np.repeat([0, 1], counts)
        return {
            name
            for name, labels in results.items()
            if adjusted_rand_score(expected, labels[: len(expected)]) > 0.7
        }

    others = {"Gaussian mixture", "DBSCAN", "Single linkage"}
    assert find_successes(elongated, [90, 90]) == find_successes(unequal, [300, 10]) == others
    assert find_successes(outlier, [15, 15]) == {"k-medoids", "DBSCAN"}
    assert (gaussian["k-means"].max(), gaussian["DBSCAN"].max()) == (2, 0)


def run_make(*arguments):
    """Run the project's Makefile in this environment, with `f/` for the figures."""
    variables = [f"FIGURES={Path.cwd()}/f", f"BIN={Path(sys.executable).parent}"]
    installed = ["-o", ".venv/installed", "-o", ".venv/figures"]
    command = ["make", "-j2", "-C", ROOT, *installed, *variables, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@starts_processes
@needs_make
def test_make_builds_available_figures_incrementally(working_directory):
    def get_mtimes():
        return {path.name: path.stat().st_mtime_ns for path in Path("f").glob("[!.]*")}

    def read_title(name):
        return PdfReader(f"f/{name}.pdf").pages[0].extract_text()

    paintings = f"PAINTINGS={working_directory}/my art"
    process, before = run_make(paintings, "figures"), get_mtimes()
    assert (process.returncode, len(before)) == (0, 21)
    assert process.stderr.count("my art/mona_lisa.jpg") == 1
    assert all("coffee" in read_title(name) for name in ("steps", "cost"))
    assert all(has_white_border(to_rgba(path)) for path in Path("f").glob("*.png"))
    assert run_make(paintings, "paintings").returncode != 0

    for name in ("mona_lisa", "grande_jatte", "ngc4414"):
        os.utime(save_image(f"my art/{name}.jpg", make_photo()), (1e9, 1e9))
    assert run_make(paintings, "paintings").returncode == 0
    assert len(get_mtimes()) == 27
    assert run_make(paintings, "figures").returncode == 0
    assert run_make(paintings, "--question", "figures").returncode == 0
    assert all("Mona Lisa" in read_title(name) for name in ("steps", "cost"))
    redrawn = {Path(name).stem for name, _ in before.items() - get_mtimes().items()}
    assert redrawn == {"steps", "cost", "sweep", "lloyd"}


@needs_make
@pytest.mark.parametrize(
    ("contact", "status", "expected_comment", "expected_message"),
    [
        ("", 403, "(three", "run make figures CONTACT="),
        ("o'né@example.org", 429, "(o'n%C3%A9@example.org; ", "check that CONTACT=o'né@"),
        ("", 404, "(three", "404"),
    ],
)
def test_download_sends_contact_and_explains_refusal(
    monkeypatch, contact, status, expected_comment, expected_message
):
    user_agents = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            user_agents.append(self.headers["User-Agent"])
            self.send_error(status)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("CONTACT", "unrelated@example.org")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        process = run_make(
            "paintings",
            "PAINTINGS=",
            f"PAINTINGS_DIR={Path.cwd()}/art",
            f"COMMONS_URL=http://127.0.0.1:{server.server_port}/",
            *[f"CONTACT={contact}"] * bool(contact),
        )
        server.shutdown()
    assert process.returncode != 0
    assert [expected_comment in user_agent for user_agent in user_agents] == [True] * 3
    assert expected_message in process.stderr
    assert ("CONTACT" in process.stderr) == (status != 404)
