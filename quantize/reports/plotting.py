"""Creates and encodes Matplotlib figures, with the same bytes on every run."""

import io
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import accumulate
from threading import RLock
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.figure import Figure
lazy from matplotlib.style import context as style_context

from quantize.core import process
from quantize.core.errors import QuantizeError, describe_error

FigureFormat = Literal["png", "pdf", "svg"]
FIGURE_FORMATS: tuple[FigureFormat, ...] = get_args(FigureFormat)

DPI = 300
POINTS_PER_INCH = 72
SLIDE_ASPECT = 9 / 16  # height over width
TEXT_WIDTH_INCHES = 16 / 2.54  # of an A4 page with common margins
FONT_FAMILY = "DejaVu Sans"  # bundled with Matplotlib
FONT_SIZE = 8  # points, the size of a footnote
TEXT_COLOR = "#1f2328"
MUTED_COLOR = "#59636e"
BORDER_COLOR = "#d0d7de"
ACCENT_COLOR = "#0b62d6"

STYLE: dict[str, Any] = {
    "pdf.fonttype": 42,  # text that can be searched and copied
    "svg.fonttype": "none",
    "svg.hashsalt": "quantize",  # without one, ids are random
    "image.composite_image": False,  # compositing images would resample them
    "image.aspect": "auto",
    "font.family": [FONT_FAMILY, "sans-serif"],
    "text.color": TEXT_COLOR,
    "axes.titlelocation": "left",
    "axes.labelcolor": TEXT_COLOR,
    "axes.edgecolor": MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "grid.color": BORDER_COLOR,
    "grid.linewidth": 0.5,
    "legend.frameon": False,
}
# Metadata that would vary with the time or with Matplotlib's version.
OMITTED_METADATA: dict[FigureFormat, dict[str, None]] = {
    "png": {"Software": None},
    "pdf": dict.fromkeys(["CreationDate", "Creator", "Producer"]),
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
}

_style_lock = RLock()  # Matplotlib's settings are global, and a Dask worker has several threads


@contextmanager
def create_figure(width: float, height: float, font_size: float = FONT_SIZE) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches, with text of `font_size` points.

    Draw and encode it inside the context, where no matplotlibrc applies.
    """
    if process.is_command_process:
        os.environ.pop("MPLBACKEND", None)  # a notebook's backend would fail the import
        logging.getLogger("matplotlib").setLevel(logging.ERROR)
    sizes = {"font.size": font_size, "axes.titlesize": 1.125 * font_size}
    try:
        figure_type, style = Figure, style_context(["default", STYLE, sizes])  # imports Matplotlib
    except (ImportError, OSError, ValueError) as error:
        hint = "; check your matplotlibrc" if isinstance(error, UnicodeError) else ""
        raise QuantizeError(f"cannot load Matplotlib: {describe_error(error)}{hint}") from error
    with _style_lock, style:
        yield figure_type((width, height), DPI)


def create_raster_figure(
    width: int, height: int, font_size: float = FONT_SIZE
) -> AbstractContextManager[Figure]:
    """Return `create_figure`'s context for a figure of `width` by `height` pixels."""
    # Matplotlib truncates inches times DPI; the extra fraction of a pixel prevents losing one.
    return create_figure((width + 0.01) / DPI, (height + 0.01) / DPI, font_size)


@contextmanager
def ignore_missing_glyphs() -> Iterator[None]:
    """Suppress Matplotlib's warning for each missing glyph, which one note replaces."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        yield


def add_pixel_axes(figure: Figure) -> Axes:
    """Add invisible axes that cover `figure`, in pixels from its top left."""
    width, height = figure.get_size_inches() * DPI
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return axes


def draw_pixels(axes: Axes, rgba: NDArray[np.uint8], left: int, top: int) -> None:
    """Draw `rgba` (height, width, 4) on pixel `axes`, without scaling."""
    height, width = rgba.shape[:2]
    axes.imshow(rgba, extent=(left, left + width, top + height, top), interpolation="none")


def draw_color_strip(
    axes: Axes,
    colors: Sequence[str] | NDArray[Any],
    fractions: Sequence[float],
    left: int,
    top: int,
    width: int,
    height: int,
) -> None:
    """Draw a bar on pixel `axes`, in which `colors` take `fractions` of the `width`."""
    widths = [fraction * width for fraction in fractions]
    spans = list(zip(accumulate(widths, initial=float(left)), widths, strict=False))
    axes.broken_barh(spans, (top, height), facecolors=colors, lw=0, antialiased=False)
    axes.broken_barh([(left, width)], (top, height), facecolors="none", ec=BORDER_COLOR, lw=0.4)


def render_pixels(figure: Figure) -> NDArray[np.uint8]:
    """Return `figure` as (height, width, 4) RGBA."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    return np.array(canvas.buffer_rgba())  # type: ignore[no-untyped-call]


def encode_figure(figure: Figure, format: FigureFormat) -> bytes:
    """Return `figure` as a file in `format`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=DPI, metadata=OMITTED_METADATA[format])
    return buffer.getvalue()
