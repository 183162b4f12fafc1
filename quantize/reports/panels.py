"""The contents of a figure's row: an original, and its results by K or by Lloyd iteration."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from quantize.cluster import trace_clusters
from quantize.cluster.seeding import InitialState
from quantize.color.profiles import convert_to_srgb
from quantize.core.model import Colors, FloatArray
from quantize.core.results import PaletteEntry
from quantize.core.rgba import OPAQUE, TRANSPARENT, WHITE
from quantize.core.settings import FixedPalette, PaletteSizeSettings
from quantize.core.text import format_count, format_psnr
from quantize.palette.builder import PaletteBuilder
from quantize.palette.matcher import ColorMatcher
from quantize.palette.refinement import round_centers
from quantize.pipeline import quantize_image
from quantize.prepare.loader import PreparedImage
from quantize.prepare.reference import flatten_alpha
from quantize.quantization import Quantization
from quantize.reports.cloud import ColorCloud, get_visible_colors
from quantize.reports.previews import Size, fit_frame_size, render_original, render_result

MAX_CLOUD_ELONGATION = 2.2  # width over height, where the height is limited

type StepRequest = Literal["all"] | Sequence[int | Literal["last"]]


class PanelLimits(NamedTuple):
    """The space that a layout has for each panel, in pixels."""

    image_size: Size
    cloud_height: int  # 0 for no cloud
    is_brief: bool  # whether a caption has only a short heading and the MSE


class PanelSource(NamedTuple):
    """A full-size result, from which a panel is made."""

    quantization: Quantization
    heading: str
    brief_heading: str
    trajectories: Colors | None = None  # (steps, K) in sRGB, ending at its centers


class FigurePanel(NamedTuple):
    """One image of a figure, with its caption."""

    pixels: Colors  # opaque sRGB; downscaled to the displayed size, but never upscaled
    heading: str
    details: list[str]
    palette: list[PaletteEntry]
    trajectories: Colors


class FigureRow(NamedTuple):
    """The panels of one input, starting with the original."""

    title: str
    panels: list[FigurePanel]
    cloud: ColorCloud | None


class LloydTrace:
    """The centers after each iteration of `--swaps 0 --tol 0`. Step 0 is the seeding."""

    def __init__(self, image: PreparedImage, k: int) -> None:
        settings, histogram = image.settings.palette, image.histograms.unbinned
        self.image, self._k = image, k
        self._profile = image.reference.profile
        builder = PaletteBuilder(image.histograms, self._profile, settings, image.settings.jobs)
        self._space, self._fixed_colors = builder.space, builder.fixed_colors
        self._centers: FloatArray | None = None  # (steps, free centers, dimensions)
        self.last_step = 0
        free_count, visible = k - len(self._fixed_colors), histogram.drop_transparent()
        if not 0 < free_count < len(visible.colors):
            self._trivial_palette = builder.fit(k).palette
            return
        self._matcher = ColorMatcher(visible, self._space)
        dimensions, fixed = self._matcher.dimensions, self._fixed_colors
        if dimensions != 4:
            fixed = fixed[fixed != TRANSPARENT]
        initial = InitialState(self._space.to_coordinates(fixed, dimensions).T, len(fixed))
        lloyd = settings.clustering._replace(swaps=0, tol=0)
        _, history = trace_clusters(self._matcher.points, len(fixed) + free_count, lloyd, initial)
        self._centers, self.last_step = history[:, len(fixed) :], len(history) - 1

    def select_steps(self, request: StepRequest) -> list[int]:
        """Return the steps of `request`, in its order. Each is clamped to the last."""
        last = self.last_step
        if request == "all":
            return [*range(last + 1)]
        return [last if step == "last" else min(step, last) for step in request]

    def quantize_step(self, step: int) -> PanelSource:
        """Return the image mapped to the centers of `step`."""
        image, palette = self.image, tuple(self.get_palette(step).tolist())
        settings = image.settings._replace(
            palette=image.settings.palette._replace(fixed_palette=FixedPalette(palette)),
            palette_size=PaletteSizeSettings(len(palette)),
        )
        heading = f"Step {step}, last" if step == self.last_step else f"Step {step}"
        return PanelSource(
            quantize_image(image._replace(settings=settings)),
            heading if step else f"Seeds, K = {self._k}",
            f"Step {step}" if step else "Seeds",
            self.get_trajectories(step),
        )

    def get_trajectories(self, step: int) -> Colors:
        """Return the (step + 1, K) visible centers in sRGB, from the seeding to `step`."""
        if self._centers is None:
            colors = self._trivial_palette[None]
        else:
            free_colors = np.array([*map(self._space.to_colors, self._centers[: step + 1])])
            colors = np.hstack([np.tile(self._fixed_colors, (len(free_colors), 1)), free_colors])
        return convert_to_srgb(colors[:, colors[-1] != TRANSPARENT].copy(), self._profile)

    def get_palette(self, step: int) -> Colors:
        """Return the fixed colors, followed by the rounded centers of `step`."""
        if self._centers is None:
            return self._trivial_palette
        centers = self._centers[step]
        colors = self._space.to_colors(centers)
        if colors.min() < OPAQUE:  # opaque pixels need opaque entries
            labels = self._matcher.points.assign_nearest(centers).labels
            colors = round_centers(self._matcher, centers, labels)
        return np.concatenate([self._fixed_colors, colors])


def quantize_for_each_k(image: PreparedImage, k_values: Sequence[int]) -> Iterable[PanelSource]:
    """Yield `image` quantized to each of `k_values`."""
    for k in k_values:
        settings = image.settings._replace(palette_size=PaletteSizeSettings(k))
        heading = f"K = {k}"
        yield PanelSource(quantize_image(image._replace(settings=settings)), heading, heading)


def build_row(title: str, sources: Iterable[PanelSource], limits: PanelLimits) -> FigureRow:
    """Return a row of panels that fit `limits`. One source at a time is in memory."""
    panels: list[FigurePanel] = []
    for quantization, heading, brief_heading, trajectories in sources:
        image, summary = quantization.image, quantization.summarize(counts_colors=False)
        size = fit_frame_size(image, limits.image_size)
        if not panels:
            color_count = len(quantization.builder.histograms.unbinned.colors)
            details = [] if limits.is_brief else [format_count(color_count, "color")]
            pixels = flatten_alpha(render_original(image, size), WHITE)
            panels.append(FigurePanel(pixels, "Original", details, [], np.empty((0, 0), np.uint32)))
        mse, psnr = summary.distortion.mse, summary.distortion.psnr
        details = [f"MSE {mse:,.1f}", f"PSNR {format_psnr(psnr)}"]
        if limits.is_brief:
            heading, details = brief_heading, [f"MSE {mse:,.{int(mse < 100)}f}"]
        pixels = flatten_alpha(render_result(image, size), WHITE)
        palette = sorted(summary.entries, key=lambda entry: -entry.pixel_fraction)
        if trajectories is None:
            trajectories = get_visible_colors(summary.entries)[None]
        panels.append(FigurePanel(pixels, heading, details, palette, trajectories))
    if not limits.cloud_height:
        return FigureRow(title, panels, None)
    centers = np.concatenate([panel.trajectories.ravel() for panel in panels])
    width = min(limits.image_size[0], int(MAX_CLOUD_ELONGATION * limits.cloud_height))
    cloud = ColorCloud.from_image(image.reference, centers, width, limits.cloud_height)
    return FigureRow(title, panels, cloud)
