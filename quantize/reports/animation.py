"""Animates Lloyd's algorithm as a GIF: the image, the cloud of its colors, and the cost.

Lengths are pixels of the GIF, from the top left.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import to_rgba_array
lazy from matplotlib.figure import Figure

from quantize.color.pixels import resize_nearest
from quantize.color.profiles import convert_to_srgb
from quantize.color.spaces import SRGB
from quantize.core.model import Colors, DecodedImage, Frame, Indices, pack_channels, view_channels
from quantize.core.rgba import TRANSPARENT, WHITE
from quantize.core.spool import FileContents, get_lazy_frames, store_arrays
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings
from quantize.pipeline import quantize_image
from quantize.prepare.loader import load_image
from quantize.prepare.reference import flatten_alpha
from quantize.reports import plotting
from quantize.reports.cloud import BACKGROUND_COLOR, ColorCloud, sample_grid
from quantize.reports.panels import LloydTrace, PanelSource
from quantize.reports.plotting import DPI, POINTS_PER_INCH
from quantize.reports.titles import describe_missing_glyphs, set_title

PIXELS_PER_INCH = 200
MAX_WIDTH = 1920
MIN_WIDTH_EMS = 30  # with less, the cost chart has no space beside its labels
MAX_IMAGE_FRACTION = 0.46  # of the width
CLOUD_FRACTION = 0.6  # of the height below the title
FIRST_FRAME_MS = 1200
FRAME_MS_FACTOR = 0.8  # per frame, since later iterations change less
MIN_FRAME_MS = 80
LAST_FRAME_MS = 4000
SAMPLES_PER_SIDE = 3  # of each displayed pixel
PALETTE_SIZE = 255  # one index stays free, for the pixels that do not change
# After Okabe and Ito, and Tol. Consecutive colors differ in lightness too, for grayscale.
CLUSTER_COLORS = (
    *("#0072b2", "#f0b43c", "#007a58", "#e79cc6", "#b84a00"),
    *("#7cc4ee", "#882255", "#a9c45a", "#332288", "#a0a0a0"),
)


class Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class AssignmentCloud(NamedTuple):
    """A cloud whose dots are recolored at each step."""

    plot: ColorCloud
    dot_indices: NDArray[np.int32]  # from `ColorCloud.render_dot_indices`


class AnimationLayout(NamedTuple):
    """The rectangles of a frame, which are the same at every step."""

    em: float  # the font size, in pixels
    size: tuple[int, int]
    image: Rectangle
    strip: Rectangle
    cloud: Rectangle  # empty if there is none
    chart: Rectangle

    @classmethod
    def from_width(
        cls, width_inches: float, font_size: float, aspect: float, has_title: bool, has_cloud: bool
    ) -> AnimationLayout:
        """Return the layout of a slide, for an image whose width over its height is `aspect`."""
        width = min(round(width_inches * PIXELS_PER_INCH), MAX_WIDTH)
        height = round(width * plotting.SLIDE_ASPECT)
        em = font_size / POINTS_PER_INCH * width / width_inches
        margin, strip_height = round(0.8 * em), round(em)
        top = margin + round(1.8 * em) * has_title
        body_height, strip_gap = height - margin - top, round(0.3 * em)

        max_image_height = body_height - strip_gap - strip_height
        image_width = max(round(min(MAX_IMAGE_FRACTION * width, max_image_height * aspect)), 1)
        image_height = max(min(round(image_width / aspect), max_image_height), 1)
        column_width = max(image_width, width // 8)
        image_top = top + (max_image_height - image_height) // 2
        image_left = margin + (column_width - image_width) // 2
        image = Rectangle(image_left, image_top, image_width, image_height)
        strip = Rectangle(margin, image_top + image_height + strip_gap, column_width, strip_height)

        left = 2 * margin + column_width
        cloud_height = min(round(CLOUD_FRACTION * body_height), round(body_height - 6.5 * em))
        cloud = Rectangle(left, top, width - margin - left, cloud_height * has_cloud)
        # Outside its axes, the chart has a heading above, and labels on the left and below.
        chart_left, chart_top = left + round(3.6 * em), top + cloud.height + round(2.2 * em)
        chart_width = width - margin - round(0.6 * em) - chart_left
        chart_height = height - margin - round(1.2 * em) - chart_top
        chart = Rectangle(chart_left, chart_top, chart_width, chart_height)
        return cls(em, (width, height), image, strip, cloud, chart)

    @property
    def font_points(self) -> float:
        """The font size that gives `em` pixels in a figure at DPI."""
        return self.em / DPI * POINTS_PER_INCH


def draw_animation(
    trace: LloydTrace, steps: Sequence[int], title: str, layout: AnimationLayout
) -> tuple[FileContents, list[str]]:
    """Return a looping GIF with a frame for each of the ascending `steps`, and notes."""
    font_size = layout.font_points
    with plotting.create_raster_figure(*layout.size, font_size) as figure:
        label = plotting.add_pixel_axes(figure).text(
            layout.strip.left, 1.9 * layout.em, "", size=1.25 * font_size
        )
        with plotting.ignore_missing_glyphs():
            missing = set_title(label, title, layout.size[0] - 2 * layout.strip.left)
            frames = store_arrays(_render_frames(figure, trace, steps, layout))
    return _encode_gif(frames, trace.image.settings.jobs), describe_missing_glyphs(missing)


def _render_frames(
    figure: Figure, trace: LloydTrace, steps: Sequence[int], layout: AnimationLayout
) -> Iterator[Colors]:
    """Yield the opaque sRGB pixels of each frame. One step's result is in memory at a time."""
    errors = [
        trace.quantize_step(step).quantization.summarize(counts_colors=False).distortion.mse
        for step in steps
    ]
    chart = _add_chart(figure, layout, steps[-1], max(errors))
    baseline, right = layout.chart.top - 0.7 * layout.em, layout.cloud.left + layout.cloud.width
    stroke = layout.font_points / 7
    (line,) = chart.plot([], [], "o-", c=plotting.ACCENT_COLOR, lw=stroke, ms=4 * stroke)
    line.set(markevery=[-1], clip_on=False)

    paths, cloud = trace.get_trajectories(steps[-1]), None
    ranks = np.arange(paths.shape[1])
    if layout.cloud.height:
        _, _, width, height = layout.cloud
        plot = ColorCloud.from_image(trace.image.reference, paths.ravel(), width, height, height)
        cloud = AssignmentCloud(plot, plot.render_dot_indices())
        ranks = plot.project_colors(paths[-1])[:, 0].argsort(kind="stable").argsort()
    for frame_count, step in enumerate(steps, 1):
        source, axes = trace.quantize_step(step), plotting.add_pixel_axes(figure)
        line.set_data(steps[:frame_count], errors[:frame_count])
        axes.text(layout.cloud.left, baseline, f"Iteration {step}")
        axes.text(right, baseline, f"MSE {errors[frame_count - 1]:,.1f}", ha="right")
        _draw_step(axes, source, layout, cloud, ranks)
        yield pack_channels(plotting.render_pixels(figure))
        axes.remove()


def _add_chart(figure: Figure, layout: AnimationLayout, last_step: int, max_mse: float) -> Axes:
    """Add empty axes for the cost, with limits that cover every frame."""
    (left, top, width, height), (full_width, full_height) = layout.chart, layout.size
    bottom = 1 - (top + height) / full_height
    axes = figure.add_axes((left / full_width, bottom, width / full_width, height / full_height))
    axes.set(xlim=(0, max(last_step, 1)), ylim=(0, 1.05 * max_mse or 1))
    points = layout.font_points
    axes.tick_params(length=points / 4, pad=points / 4, width=points / 14, labelsize=0.9 * points)
    axes.spines[:].set_linewidth(points / 14)
    axes.locator_params("x", integer=True, steps=[1, 2, 5, 10])
    axes.locator_params("y", min_n_ticks=2, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.grid(axis="y")
    return axes


def _draw_step(
    axes: Axes,
    source: PanelSource,
    layout: AnimationLayout,
    cloud: AssignmentCloud | None,
    ranks: NDArray[np.intp],
) -> None:
    """Draw the image, palette and cloud of `source`. `ranks` (K,) orders the clusters."""
    (reference, palette, indices), paths = source.quantization.image, source.trajectories
    assert paths is not None
    palette = convert_to_srgb(palette, reference.profile)
    left, top, width, height = layout.image
    pixels = _resize_indices(indices[0], flatten_alpha(palette[None], WHITE)[0], (width, height))
    plotting.draw_pixels(axes, view_channels(pixels), left, top)
    if not paths.size:
        return

    # Alpha is rounded separately for the palette, so an entry is matched to its nearest center.
    centers = paths[-1].copy()
    offsets = view_channels(palette)[:, None].astype(int) - view_channels(centers)
    entry_ranks = ranks[np.square(offsets).sum(axis=2).argmin(axis=1)]
    is_visible = palette != TRANSPARENT
    counts = np.bincount(entry_ranks, source.quantization.pixel_counts * is_visible, len(ranks))
    fractions = (counts / max(counts.sum(), 1)).tolist()
    fills = view_channels(flatten_alpha(centers[None, ranks.argsort()], WHITE))[0] / 255
    left, top, width, height = layout.strip
    key_height = height // 3 if cloud else 0
    plotting.draw_color_strip(axes, fills, fractions, left, top, width, height - key_height)
    if cloud:
        key_colors = np.resize(to_rgba_array(CLUSTER_COLORS), (len(ranks), 4))
        key_top = top + height - key_height
        plotting.draw_color_strip(axes, key_colors, fractions, left, key_top, width, key_height)
        is_plotted = sample_grid(reference.frames[0].pixels) != TRANSPARENT
        dot_colors = key_colors[entry_ranks[sample_grid(indices[0])[is_plotted]]]
        raster = np.vstack([dot_colors, to_rgba_array(BACKGROUND_COLOR)]) * 255
        origin = layout.cloud.left, layout.cloud.top
        plotting.draw_pixels(axes, raster.round().astype(np.uint8)[cloud.dot_indices], *origin)
        cloud.plot.draw_centers(axes, paths, origin)


def _resize_indices(indices: Indices, palette: Colors, size: tuple[int, int]) -> Colors:
    """Return the pixels of `indices` at `size`, each the medoid of a grid of samples.

    One sample would speckle, and a filter's blends would enlarge the GIF and its palette.
    """
    (width, height), side = size, SAMPLES_PER_SIDE
    grid = resize_nearest(indices, (side * width, side * height)).reshape(height, side, width, side)
    samples = palette[grid.transpose(1, 3, 0, 2).reshape(side * side, height, width)]
    costs = np.zeros(samples.shape, np.float32)
    for channel in np.moveaxis(view_channels(samples)[..., :3], -1, 0):
        costs += np.square(channel - channel.mean(axis=0, dtype=np.float32))
    return np.take_along_axis(samples, costs.argmin(axis=0)[None], axis=0)[0]


def _encode_gif(pixels: Sequence[Colors], jobs: int) -> FileContents:
    """Return the GIF of the frames `pixels`, with one palette, so that no color flickers."""
    durations_ms = [
        round(max(FIRST_FRAME_MS * FRAME_MS_FACTOR**index, MIN_FRAME_MS), -1)
        for index in range(len(pixels) - 1)
    ]
    frames = [*map(Frame, get_lazy_frames(pixels), [*durations_ms, LAST_FRAME_MS], strict=True)]
    options = {"k": PALETTE_SIZE, "pin": "white", "format": "gif", "jobs": jobs}
    image = DecodedImage(frames, SRGB, play_count=0, is_opaque=True)
    return quantize_image(load_image(image, resolve_settings(UserOptions(options)))).encode()
