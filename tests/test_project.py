"""The layers of the code, and the manual against the product."""

import ast
import graphlib
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from quantize import quantize
from quantize.cli.commands.convert import CONVERT
from quantize.cluster import METHODS
from quantize.core.choices import Dither, ImageFormat, Method, PaletteFormat
from quantize.formats.palettes import PALETTE_CODECS
from quantize.formats.read import read_header
from quantize.formats.write import WRITERS
from quantize.options.definitions import OPTIONS
from quantize.remap.dither import DITHERS
from tests.images import ROOT, SAMPLES, make_photo, make_sprite, save_image

PACKAGE = ROOT / "quantize"
# From the top down. A module imports only from its own package and from later names.
LAYERS = """
    __main__ sklearn cli __init__ api batch reports options originals pipeline quantization prepare
    rate_distortion search
    remap palette
    formats measure cluster color kernels core
""".split()
CONFINED = {
    "sklearn": "sklearn",
    "typer": "cli",
    "rich": "cli",
    "matplotlib": "reports",
    "numba": "kernels",
    "llvmlite": "kernels",
    "av": "formats",
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def iter_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_run_one_way():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for package, *rest in iter_imports(path):
            assert CONFINED.get(package, layer) == layer, path
            if package == "quantize" and rest != ["__version__"]:
                assert LAYERS.index(rest[0]) >= LAYERS.index(layer), (path, rest)


def test_the_modules_have_no_import_cycle():
    def get_module_name(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")

    modules = {get_module_name(path): path for path in PACKAGE.rglob("*.py")}
    graph = {
        module: {
            ".".join(parts if ".".join(parts) in modules else parts[:-1])
            for parts in iter_imports(path)
        }
        & modules.keys()
        for module, path in modules.items()
    }
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) == len(modules)


@pytest.mark.parametrize(
    ("names", "table"), [(Method, METHODS), (Dither, DITHERS), (ImageFormat, WRITERS)]
)
def test_every_name_has_its_row(names, table):
    assert set(get_args(names)) == set(table)


def test_every_palette_format_is_written_and_every_written_image_is_read():
    assert set(get_args(PaletteFormat)) == {
        name for name, row in PALETTE_CODECS.items() if row.write
    }
    for format in WRITERS:
        assert read_header(quantize(make_photo()).encode(format), 10**6).format == format


def test_the_default_command_and_the_api_take_the_same_options():
    keywords = inspect.signature(quantize).parameters.keys() - {"image", "weights", "unknown"}
    assert keywords == set(OPTIONS) <= set(CONVERT.options)


def test_misspellings_fail_the_type_check():
    mistakes = [
        'quantize("a.png", efort="best")',
        'quantize("a.png", method="medoid")',
        'quantize("a.png").encode("jpeg")',
        'resolve_settings(UserOptions({})).palette.clustering.method == "medoid"',
        "resolve_settings(UserOptions({})).palette_size.min_pnsr",
        "seeding.add_centres.load()",
    ]
    header = """from quantize import quantize
from quantize.kernels import seeding
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings
quantize("a.png", 4, effort="best", pin=["red", (1, 2, 3)]).encode("gif")
"""
    Path("mistakes.py").write_text(header + "\n".join(mistakes))
    command = [sys.executable, "-m", "mypy", os.path.abspath("mistakes.py")]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert {int(line) for line in re.findall(r"mistakes.py:(\d+): error", output)} == {
        *range(6, 12)
    }


def test_the_manual_lists_every_option_and_report_field():
    options, fields = ((ROOT / "docs" / name).read_text() for name in ("options.md", "reports.md"))
    flags = [option.flag for option in CONVERT.options.values()]
    assert [flag for flag in flags if f"`{flag}" not in options] == []
    report = quantize(make_photo()).report
    names = [*report, *report["palette"][0], *report["distortion"], *report["fit"]]
    assert [name for name in names if not re.search(rf"[`.]{name}`", fields)] == []


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_of_a_page_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / target if target else page
        assert target_path.exists()
        assert not anchor or anchor in list_anchors(target_path), (target, anchor)


def test_the_readme_shows_the_real_output():
    readme = (ROOT / "README.md").read_text()
    arguments, expected_output = re.search(r"(?s)\$ quantize (.*?)\n(.*?)```", readme).groups()
    shutil.copytree(SAMPLES, "sample_images")
    command = [sys.executable, "-m", "quantize", *arguments.split()]
    assert subprocess.run(command, capture_output=True, text=True).stdout == expected_output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page):
    text = page.read_text()
    shutil.copytree(SAMPLES, "sample_images")
    save_image("logo.png", make_sprite())
    save_image("photos/a.jpg", make_photo(1))
    save_image("photos/trip/b.png", make_photo(2))
    save_image("clip.gif", make_photo(3))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, code in re.findall(r"(?s)```(sh|bash|python)\n(.*?)```", text):
        if "jq " in code and not shutil.which("jq"):
            continue
        command = [sys.executable, "-c", code] if language == "python" else [language, "-ec", code]
        process = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True)
        assert process.returncode == 0, process.stderr
