"""Runs benchmarks and prints Markdown tables: python -m benchmarks DIRECTORY [NAME...].

Each benchmark is a function `run_NAME(image_directory, temp_directory)`.
"""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

# The module of each benchmark. It is imported on demand, because some need optional packages.
MODULES = {
    "octree": "octree",
    "fit": "fit",
    "light": "fit",
    "single": "command_line",
    "folders": "command_line",
    "large": "command_line",
    "alpha": "formats",
    "animation": "formats",
    "footage": "video",
    "web": "quality",
    "site": "quality",
    "dithered": "dither",
    "kmeans": "points",
    "literature": "points",
    "methods": "breadth",
    "breadth": "breadth",
    "options": "breadth",
}

parser = argparse.ArgumentParser(description="Print the benchmarks as Markdown tables.")
parser.add_argument(
    "directory",
    type=Path,
    help="images, or subdirectories kodak, colorful, assets, paintings, photos, graphics, formats "
    "and clips",
)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODULES)}; default all")
arguments = parser.parse_args()
if not arguments.directory.is_dir():
    parser.error(f"{arguments.directory} is not a directory; use make bench IMAGES=DIRECTORY")
if unknown_names := set(arguments.names) - set(MODULES):
    parser.error(f"unknown benchmark: {', '.join(unknown_names)}")
with tempfile.TemporaryDirectory() as temp_directory:
    for name in arguments.names or MODULES:
        run_benchmark = getattr(import_module(f"benchmarks.{MODULES[name]}"), f"run_{name}")
        run_benchmark(arguments.directory.resolve(), Path(temp_directory))
