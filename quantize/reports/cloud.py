"""A scatter plot of an image's colors, with the cluster centers and their trajectories."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib import rcParams
lazy from matplotlib.axes import Axes
lazy from matplotlib.patheffects import withStroke

from quantize.color.pixels import resize_nearest
from quantize.color.profiles import convert_to_srgb
from quantize.core.model import Colors, DecodedImage, FloatArray, pack_channels, view_channels
from quantize.core.results import PaletteEntry
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.reports import plotting
from quantize.reports.plotting import DPI, POINTS_PER_INCH, TEXT_COLOR

SAMPLE_GRID_SIZE = (128, 128)  # more pixels would only overlap
MIN_ASPECT = 0.5  # the plot's height over its width
MAX_ASPECT = 0.8
MARGIN_FACTOR = 1.14  # leaves space for the marker of a center at the edge
BACKGROUND_COLOR = "#e9ecef"  # the lightest pixels would be invisible on white
OUTLINE_COLOR = "#ffffff"
DOT_DIAMETER = 0.008  # as a fraction of the plot's width
MARKER_DIAMETER = 0.05  # as a fraction of the plot's width; at most the font size
MAX_FULL_SIZE_MARKERS = 12  # with more centers, the markers shrink


class ColorCloud(NamedTuple):
    """An image's colors on their first two principal components, lighter toward the right."""

    raster: NDArray[np.uint8]  # (height, width, 4), rendered once for all of an image's panels
    projection: FloatArray  # (3, 2) from RGB to (right, down), in plot widths
    midpoint: FloatArray  # (2,) the projected point at the middle of the plot
    colors: Colors  # (N,) the visible pixels of `sample_grid`, in sRGB

    @classmethod
    def from_image(
        cls,
        image: DecodedImage,
        centers: Colors,
        width: int,
        max_height: float = np.inf,
        min_height: int = 0,
    ) -> ColorCloud:
        """Plot the first frame `width` pixels wide, in a range that includes the sRGB `centers`."""
        sample = sample_grid(image.frames[0].pixels)
        colors = convert_to_srgb(sample[sample != TRANSPARENT], image.profile)
        points = _to_rgb(np.concatenate([colors, centers]))
        points = points if len(points) else np.zeros((1, 3))
        offsets = points - points.mean(axis=0)
        # Only the pixels determine the basis, so that it is the same for any centers.
        centered = offsets[: len(colors)] - offsets[: len(colors) or 1].mean(axis=0)
        basis = np.linalg.eigh(centered.T @ centered).eigenvectors[:, :0:-1]
        basis = basis * np.where([basis[:, 0].sum() < 0, basis[0, 1] > 0], -1, 1)
        low, high = (points @ basis).min(axis=0), (points @ basis).max(axis=0)
        max_aspect = min(MAX_ASPECT, max_height / width)
        extent = MARGIN_FACTOR * max(((high - low) / [1, max_aspect]).max(), 1)
        height = round(width * max(MARGIN_FACTOR * (high - low)[1] / extent, MIN_ASPECT))
        raster = np.empty((int(min(max(height, min_height), max_height)), width, 4), np.uint8)
        cloud = cls(raster, basis / extent, (low + high) / 2 / extent, colors)
        raster[:] = cloud._render_dots(colors, BACKGROUND_COLOR, is_antialiased=True)
        return cloud

    def render_dot_indices(self) -> NDArray[np.int32]:
        """Return the (height, width) index in `colors` of the topmost dot, or -1 for none."""
        codes = np.arange(1, len(self.colors) + 1, dtype=np.uint32)
        pixels = pack_channels(self._render_dots(codes, "black", is_antialiased=False))
        return (pixels - OPAQUE).astype(np.int32) - 1

    def _render_dots(
        self, dot_colors: Colors, background: str, is_antialiased: bool
    ) -> NDArray[np.uint8]:
        """Return the (height, width, 4) plot of `colors`, drawn in the (N,) `dot_colors`."""
        with plotting.create_raster_figure(self.width, self.height) as figure:
            figure.set_facecolor(background)
            x, y = self.project_colors(self.colors).T
            area = (DOT_DIAMETER * self.width / DPI * POINTS_PER_INCH) ** 2
            axes, fills = plotting.add_pixel_axes(figure), _to_rgb(dot_colors) / 255
            axes.scatter(x, y, area, fills, linewidths=0, antialiased=is_antialiased)
            return plotting.render_pixels(figure)

    @property
    def width(self) -> int:
        """The plot's width in pixels."""
        return self.raster.shape[1]

    @property
    def height(self) -> int:
        """The plot's height in pixels."""
        return len(self.raster)

    def project_colors(self, colors: Colors, origin: tuple[int, int] = (0, 0)) -> FloatArray:
        """Return the (..., 2) pixel positions of sRGB `colors`; `origin` is the plot's top left."""
        height, width = self.raster.shape[:2]
        offsets = _to_rgb(colors) @ self.projection - self.midpoint
        return offsets * width + origin + [width / 2, height / 2]

    def draw(self, axes: Axes, trajectories: Colors, origin: tuple[int, int]) -> None:
        """Draw the plot on pixel `axes`, with (steps, K) sRGB `trajectories` to the centers."""
        plotting.draw_pixels(axes, self.raster, *origin)
        self.draw_centers(axes, trajectories, origin)

    def draw_centers(self, axes: Axes, trajectories: Colors, origin: tuple[int, int]) -> None:
        """Draw only the `trajectories` and their centers, for a plot at `origin`."""
        if not trajectories.size:
            return
        positions = self.project_colors(trajectories, origin)
        x, y = positions[..., 0], positions[..., 1]
        size = min(MARKER_DIAMETER * self.width / DPI * POINTS_PER_INCH, rcParams["font.size"])
        size *= min(1, (MAX_FULL_SIZE_MARKERS / trajectories.shape[1]) ** 0.33)
        if len(trajectories) > 1:
            # A dark line with a light outline is visible on any color.
            outline = [withStroke(linewidth=size / 4, foreground=OUTLINE_COLOR)]
            axes.plot(x, y, color=TEXT_COLOR, lw=size / 10, path_effects=outline)
            area = (size / 2) ** 2
            axes.scatter(x[0], y[0], area, TEXT_COLOR, ec=OUTLINE_COLOR, lw=size / 20, zorder=3)
        axes.scatter(x[-1], y[-1], (1.2 * size) ** 2, TEXT_COLOR, linewidths=0, zorder=4)
        fill = _to_rgb(trajectories[-1]) / 255
        axes.scatter(
            x[-1], y[-1], (0.85 * size) ** 2, fill, ec=OUTLINE_COLOR, lw=size / 8, zorder=4
        )


def sample_grid[Value: np.generic](values: NDArray[Value]) -> NDArray[Value]:
    """Return the `values` (height, width) of the pixels that a cloud samples, flattened."""
    return resize_nearest(values, SAMPLE_GRID_SIZE).reshape(-1)


def get_visible_colors(entries: list[PaletteEntry]) -> Colors:
    """Return the sRGB colors of the `entries` that are not fully transparent."""
    return np.array([entry.srgb for entry in entries if entry.stored != TRANSPARENT], np.uint32)


def _to_rgb(colors: Colors) -> FloatArray:
    return view_channels(np.ascontiguousarray(colors))[..., :3].astype(float)
