"""Line charts: the sweeps over K and the cost by iteration."""

import os
from collections.abc import Sequence

lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import LogLocator

from quantize.core.results import FitRecord, SweepResult
from quantize.core.text import format_count
from quantize.reports import plotting
from quantize.reports.titles import set_title
lazy from quantize.reports.sweep_table import SweepCell, SweepTable

SWEEP_HEIGHT_INCHES = 2.4
MAX_MARKER_COUNT = 40  # a line with more points has no markers

METHOD_HEIGHT_INCHES = 3.4
LEGEND_ROW_INCHES = 0.19
MAX_METHOD_MARKER_COUNT = 16  # on each line
MAX_K_TICK_COUNT = 8  # up to it, each K has a tick
MIN_LOG_RATIO = 8  # of the largest value on an axis to the smallest
# The lengths are coprime, so that no two lines have the same marker and dashes.
MARKERS = "os^DvP<"
LINE_STYLES = ("-", "--", "-.", ":")
LINE_COLORS = (plotting.ACCENT_COLOR, "#d55e00", "#00805e", plotting.TEXT_COLOR, "#a8477c")


def draw_sweep_chart(sweep: SweepResult, format: plotting.FigureFormat) -> bytes:
    """Return a file in `format` that plots MSE and silhouette against K, and marks the elbow."""
    rows = sweep.rows
    errors = [(row.k, row.distortion.mse) for row in rows]
    scores = [(row.k, row.silhouette) for row in rows if row.silhouette is not None]
    label = f"{'elbow' if sweep.has_clear_elbow else 'gentle bend'} at K = {sweep.elbow}"
    with plotting.create_figure(plotting.TEXT_WIDTH_INCHES, SWEEP_HEIGHT_INCHES) as figure:
        figure.set_layout_engine("constrained", h_pad=0.08, w_pad=0.08)
        with plotting.ignore_missing_glyphs():
            title = figure.suptitle("", x=0.013, ha="left", size=1.25 * plotting.FONT_SIZE)
            set_title(title, os.path.basename(sweep.input), 0.974 * figure.bbox.width)
        left_axes, right_axes = figure.subplots(1, 2, sharex=True)
        _draw_line(left_axes, "Distortion (MSE)", "K", errors)
        _draw_line(right_axes, "Silhouette", "K", scores)
        left_axes.set_ylim(bottom=0)
        if rows[0].k <= sweep.elbow <= rows[-1].k:
            for axes in (left_axes, right_axes):
                axes.axvline(sweep.elbow, color=plotting.TEXT_COLOR, lw=0.7, ls=":", label=label)
            left_axes.legend(loc="upper right", frameon=True, edgecolor="none", framealpha=1)
        with plotting.ignore_missing_glyphs():
            return plotting.encode_figure(figure, format)


def draw_method_chart(table: SweepTable, format: plotting.FigureFormat) -> bytes:
    """Return a file in `format` that plots the mean MSE of each method against K.

    Each line has its own marker and dashes, so that the plot also reads in grayscale.
    """
    first_row = next(iter(table.rows.values()))
    k_values = [cell.k for cell in first_row]
    height = max(METHOD_HEIGHT_INCHES, LEGEND_ROW_INCHES * (len(table.rows) + 2))
    with plotting.create_figure(plotting.TEXT_WIDTH_INCHES, height) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        for index, (label, cells) in enumerate(table.rows.items()):
            _draw_method_line(axes, index, label, cells)
        _scale_method_axes(
            axes, k_values, [cell.mean for row in table.rows.values() for cell in row]
        )
        title = f"Distortion on {format_count(len(table.images), 'image')}"
        if (seed_count := first_row[0].seed_count) > 1:
            title += f": mean and standard deviation over {seed_count:,} seeds"
        axes.set(title=title, xlabel="K", ylabel="MSE, summed over R, G and B")
        axes.grid(axis="y")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=3.5)
        return plotting.encode_figure(figure, format)


def _draw_method_line(axes: Axes, index: int, label: str, cells: list[SweepCell]) -> None:
    has_deviations = cells[0].deviation is not None
    axes.errorbar(
        [cell.k for cell in cells],
        [cell.mean for cell in cells],
        [cell.deviation or 0 for cell in cells] if has_deviations else None,
        label=label,
        color=LINE_COLORS[index % len(LINE_COLORS)],
        marker=MARKERS[index % len(MARKERS)],
        markevery=-(-len(cells) // MAX_METHOD_MARKER_COUNT),
        markerfacecolor="none",
        linestyle=LINE_STYLES[index % len(LINE_STYLES)],
        linewidth=1.1,
        elinewidth=0.7,
        markersize=5,
    )


def _scale_method_axes(axes: Axes, k_values: list[int], errors: list[float]) -> None:
    """Make each axis logarithmic if its values are positive and span `MIN_LOG_RATIO`."""
    axes.locator_params("x", integer=True, min_n_ticks=1)
    if k_values[-1] >= MIN_LOG_RATIO * k_values[0]:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    if len(k_values) <= MAX_K_TICK_COUNT:
        axes.set_xticks(k_values)
    if max(errors) >= MIN_LOG_RATIO * min(errors) > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
        axes.yaxis.set_major_formatter("{x:,g}")
    else:
        axes.set_ylim(bottom=0)
    axes.minorticks_off()


def draw_cost_chart(axes: Axes, fit: FitRecord) -> None:
    """Plot the cost per pixel of `fit` against the iteration."""
    costs = [(step, cost / fit.total_weight) for step, cost in enumerate(fit.costs, 1)]
    _draw_line(axes, "Best cost so far, per pixel", "Iteration", costs)


def _draw_line(axes: Axes, title: str, x_label: str, points: Sequence[tuple[int, float]]) -> None:
    xs, ys = [x for x, _ in points], [y for _, y in points]
    line_format = ".-" if len(points) <= MAX_MARKER_COUNT else "-"
    axes.plot(xs, ys, line_format, color=plotting.ACCENT_COLOR, lw=1.2, ms=4)
    axes.set(title=title, xlabel=x_label)
    axes.locator_params("x", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    axes.grid(axis="y")
