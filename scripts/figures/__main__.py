"""Draws the figure named by the stem of OUTPUT: python -m scripts.figures OUTPUT [IMAGE...]."""

import sys
from pathlib import Path

from matplotlib import style
from matplotlib.figure import Figure

from scripts.figures import images, points
lazy from scripts.figures.failures import draw_failures

FIGURES = {
    "cost": images.draw_cost,
    "methods": images.draw_methods,
    "segments": points.draw_segments,
    "tie": points.draw_tie,
    "seeding": points.draw_seeding,
    "minima": points.draw_minima,
    "moons": points.draw_moons,
    "elbow": points.draw_elbow,
    "failures": lambda figure: draw_failures(figure),  # defers the import of scikit-learn
}
STYLE = Path(__file__).with_name("print.mplstyle")

output_path, *image_paths = map(Path, sys.argv[1:])
output_path.parent.mkdir(parents=True, exist_ok=True)
with style.context(["default", STYLE]):
    figure = Figure()
    figure.get_layout_engine().set(rect=(0.005, 0.015, 0.99, 0.965))  # a margin all round
    FIGURES[output_path.stem](figure, *image_paths)
    figure.draw_without_rendering()  # axes of a fixed aspect need a second layout pass
    figure.savefig(
        output_path, metadata={"CreationDate": None} if output_path.suffix == ".pdf" else None
    )
