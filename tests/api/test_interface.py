"""What a Python caller sees besides pixels: messages, help, types and a notebook's display."""

import ast
import base64
import inspect
import io
import os
import pydoc
import re
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import quantize as package
from quantize import QuantizeError, UsageError, compare, kmeans, quantize, sweep
from quantize.api.messages import translate_flags
from quantize.cli.commands.measure import COMPARE, SWEEP
from quantize.options.definitions import SWEEP_OPTIONS
from tests.images import ROOT, SWAPPED_PRIMARIES_ICC, make_photo, make_sprite, save_image, to_rgba


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("use --k 2 or more, or --background", "use k=2 or more, or background="),
        (
            "--tol needs --method lloyd, fuzzy or medoids",
            'tol= needs method="lloyd", "fuzzy" or "medoids"',
        ),
        ("--k auto and --min-psnr both", 'k="auto" and min_psnr= both'),
        ("over --max-bytes 1,000; use", "over max_bytes=1000; use"),
        ("--dither-strength needs --dither or --web", "dither_strength= needs dither= or web=True"),
        ("--pin #ff0000 is not", 'pin="#ff0000" is not'),
        ("--k must be a number, not '--k 2'", "k must be a number, not '--k 2'"),
        ("a PNG's --strip and a GIF's --loop", "a PNG's strip=True and a GIF's loop="),
    ],
)
def test_flags_become_keywords(message, expected):
    assert translate_flags(message) == expected


def test_every_flag_in_the_library_has_a_python_spelling():
    sources = [
        path
        for path in (ROOT / "quantize").rglob("*.py")
        if not {"cli", "batch", "reports", "kernels"} & {*path.relative_to(ROOT).parts}
    ]
    texts = [
        node.value
        for path in sources
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "`" not in node.value
    ]
    assert len([text for text in texts if "--" in text]) > 50
    flags = {flag for text in texts for flag in re.findall(r"--[a-z-]+", translate_flags(text))}
    assert flags == {"--color-"}  # a CSS property


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: quantize("in.png", 0), "k must be"),
        (lambda: quantize("in.png", 2, min_psnr=60), "under min_psnr=60; raise k= or"),
        (lambda: quantize("in.png", loop=1), "joined by fps= with a list of frames"),
        (lambda: quantize(make_sprite()).encode("bmp"), "use background="),
        (lambda: quantize(make_sprite()).save("out.bmp"), "use background="),
        (lambda: quantize("in.png", 300).save_palette("out.act"), "use k="),
        (lambda: compare("in.png", "in.png", max_pixels=5), "max_pixels=5"),
        (lambda: sweep("in.png", 300, baseline="octree"), "baseline takes k= up to 256"),
        (lambda: kmeans([[0], [1]], 2, fuzziness=3), 'fuzziness= needs method="fuzzy"'),
    ],
)
def test_errors_and_their_causes_name_keywords(call, expected):
    with pytest.raises(QuantizeError, match=re.escape(expected)) as error:
        call()
    assert "--" not in "".join(traceback.format_exception(error.value, limit=0))


def test_notes_name_keywords():
    result = quantize(make_sprite(), format="gif")
    assert "; background= keeps" in result.report["notes"][0]
    assert "; background= keeps" in result._repr_html_()


@pytest.mark.parametrize("name", ["--k 2.png", "a --web b.png", "it's --strip/--k.png", "--k"])
def test_file_names_are_not_rewritten(name):
    save_image(name, make_sprite(), format="png")
    calls = {
        f"{name}: k=1 is too small": lambda: quantize(Path(name), 1),
        f"where {name} is 48x48": lambda: quantize(iter([name, "in.png"]), 2, fps=1),
        f"use_palette= {name}.gpl: no such": lambda: quantize("in.png", use_palette=f"{name}.gpl"),
        f"write {name}/a.png:": lambda: quantize("in.png").save(f"{name}/a.png"),
        f"{name}: has 2,304 pixels, more than max_pixels=9": lambda: compare(
            name, name, max_pixels=9
        ),
        f"{name}: has transparency": lambda: sweep([name], 2, baseline="octree"),
    }
    for expected, call in calls.items():
        with pytest.raises(QuantizeError, match=re.escape(expected)):
            call()


@pytest.mark.parametrize("function", [quantize, sweep, kmeans])
def test_seed_none_and_unknown_keywords_are_rejected(function):
    with pytest.raises(UsageError, match="seed must be a whole number, not None"):
        function(make_photo()[0, :, :2], 2, seed=None)
    with pytest.raises(UsageError, match="no option 'sead'"):
        function(make_photo()[0, :, :2], 2, sead=1)


def test_both_spellings_of_init_are_the_same_seeding(cli):
    histories = []
    for name in ("k-means++", "plain-k-means++"):
        fit = quantize("in.png", init=name, swaps=0).report["fit"]
        old_name = name.replace("k-means", "kmeans")
        assert cli(f"palette in.png --json --swaps 0 --init {old_name}").report["fit"] == fit
        assert fit["init"] == name
        histories.append(fit["cost_history"])
    assert histories[0] != histories[1]


def test_help_lists_each_function_and_describes_each_option():
    text = pydoc.plain(pydoc.render_doc(package))
    for function in (quantize, compare, sweep, kmeans):
        assert f"\n    {function.__name__}(\n" in text
        for name in inspect.signature(function).parameters.keys() & SWEEP_OPTIONS.keys():
            assert f"\n    {name}: " in function.__doc__
    assert "init: Seeding: 'k-means++', 'plain-k-means++' or 'random'. Default k-means++." in text


@pytest.mark.parametrize(("function", "command"), [(compare, COMPARE), (sweep, SWEEP)])
def test_function_takes_the_options_of_its_command(function, command):
    keywords = inspect.signature(function).parameters.keys() & SWEEP_OPTIONS.keys()
    assert keywords == command.options.keys() - {"output", "report", "json", "quiet"}


def test_a_script_passes_strict_mypy():
    Path("script.py").write_text("""import numpy as np
import quantize
result = quantize.quantize(np.zeros((5, 5, 3)), 4, weights=np.ones((5, 5), bool), init="k-means++")
height, width = result.indices.shape
print(result.palette[result.indices].mean(), np.asarray(result).shape)
quantize.quantize(result.image, use_palette=result, init="kmeans++")
quantize.quantize("a.png", use_palette=[(0.1, 0.2, 0.3)])
print(quantize.compare("a.png", result)["ssim"])
print(quantize.sweep(["a.png"], k=range(2, 5), seed=[0, 1]).table[0]["mse_mean"])
result.indices.shaep
""")
    command = [sys.executable, "-m", "mypy", "--strict", os.path.abspath("script.py")]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"script.py:(\d+): error", output) == ["10"]


def test_repr_and_array_of_a_result():
    result = quantize(np.uint8([[0, 10]]), 1)
    assert repr(result) == "<quantize.Result: 2x1, 1 color, MSE 75.0, PSNR 34.15 dB>"
    result.indices[:] = 9  # a copy
    assert np.asarray(result, float).tolist() == [[[5.0] * 3] * 2]
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(result, copy=False)
    animation = quantize([make_sprite(0), make_sprite(1)], 4, fps=5, format="png")
    assert "48x48, 2 frames, 4 colors" in repr(animation)
    assert np.array_equal(animation, animation.palette[animation.indices])


def decode_preview(html):
    return to_rgba(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', html)[1])))


def test_notebook_shows_the_image_in_srgb_with_swatches_and_distortion():
    result = quantize(save_image("p.png", make_photo(), icc_profile=SWAPPED_PRIMARIES_ICC), 3)
    html, codes = result._repr_html_(), [entry["hex"] for entry in result.report["palette"]]
    assert re.findall(r"background-color:(#\w+)", html) == codes
    palette = np.array([[*bytes.fromhex(code[1:])] for code in codes])
    assert np.array_equal(decode_preview(html)[..., :3], palette[result.indices])
    assert f"MSE {result.report['distortion']['mse']:,.1f}" in html


def test_notebook_preview_is_bounded_and_names_stay_text():
    Path("named.gpl").write_text('GIMP Palette\n0 0 0 "><b>\n255 255 255 Snow\n')
    html = quantize(make_photo(0, 8, 2048), use_palette="named.gpl")._repr_html_()
    assert decode_preview(html).shape == (4, 1024, 4)
    assert "&quot;&gt;&lt;b&gt;" in html
    assert "<b>" not in html


def test_compare_returns_the_report_of_the_command(cli):
    path = save_image("p.png", make_sprite(), icc_profile=SWAPPED_PRIMARIES_ICC)
    result = quantize(path, 4)
    result.save("out.png")
    expected = cli("compare p.png out.png --json").report
    assert compare(path, Path("out.png")) == expected
    assert compare(path, result) == expected | {"output": None}
    assert compare(make_photo() / 255, "in.png")["lossless"]


def test_compare_takes_every_frame_of_a_result():
    frames = [make_photo(0), make_photo(1)]
    quantize(frames, 4096, fps=5, format="png").save("original.png")
    result = quantize("original.png", 4)
    assert compare("original.png", result)["distortion"] == result.report["distortion"]
