"""Lays out and draws a figure: for each input, a title and a row of panels.

Lengths are whole pixels at `DPI`, from the top left, so that no image is resampled twice. The
constants are for `FONT_SIZE`, and `FigureLayout.scale_length` converts them to another size.
"""

from itertools import accumulate
from typing import NamedTuple

lazy from matplotlib.axes import Axes

from quantize.core.model import view_channels
from quantize.reports import plotting
from quantize.reports.panels import FigurePanel, FigureRow, PanelLimits
from quantize.reports.plotting import DPI, FONT_SIZE, FigureFormat
from quantize.reports.titles import describe_missing_glyphs, set_title

MARGIN = 24
COLUMN_GAP = 24
ROW_GAP = 36
PANEL_GAP = 12  # between the parts of a panel
TITLE_HEIGHT = 60
TITLE_ASCENT = 36
TEXT_HEIGHT = 44
STRIP_HEIGHT = 36
SLIDE_STRIP_HEIGHT = 20
MIN_PANEL_WIDTH = 270  # a caption's width; further panels wrap to another line
MIN_SLIDE_PANEL_WIDTH = 185  # the same for a brief caption
MIN_PANEL_HEIGHT = 150
MIN_SLIDE_FONT_SIZE = 11  # points, the default of a Beamer slide
MAX_PANEL_ASPECT = 1.6  # height over width
MAX_TOTAL_IMAGE_HEIGHT = 60 * DPI  # of all rows; bounds the memory for a large directory
CLOUD_FRACTION = 0.38  # of the height that a slide has for an image and its cloud
MIN_WIDTH_EMS = 10  # one panel and its margins


class FigureLayout(NamedTuple):
    """The grid of a figure's panels."""

    width_inches: float
    font_size: float  # points
    column_count: int = 1
    column_width: int = 0
    max_image_height: int = 0
    max_cloud_height: int = 0  # 0 for no cloud

    @classmethod
    def from_width(
        cls,
        width_inches: float,
        font_size: float,
        titles: list[str],
        panel_count: int,
        has_cloud: bool,
    ) -> FigureLayout:
        """Return the layout for a row of `panel_count` panels under each of `titles`.

        On a slide, the images shrink until the figure has SLIDE_ASPECT, or they reach a minimum.
        """
        layout = cls(width_inches, font_size)
        scale, gap = layout.scale_length, layout.scale_length(COLUMN_GAP)
        available_width = int(width_inches * DPI) - 2 * scale(MARGIN) + gap
        max_columns = max(1, available_width // (layout.min_panel_width + gap))
        lines_per_row = -(-panel_count // max_columns)
        column_count, line_count = -(-panel_count // lines_per_row), lines_per_row * len(titles)
        width = available_width // column_count - gap
        height = max(MAX_TOTAL_IMAGE_HEIGHT // line_count, MIN_PANEL_HEIGHT)
        height, cloud_height = min(height, int(MAX_PANEL_ASPECT * width)), width * has_cloud
        if layout.is_slide:
            free_height = int(width_inches * DPI * plotting.SLIDE_ASPECT) - 2 * scale(MARGIN)
            free_height += scale(ROW_GAP) - scale(TITLE_HEIGHT) * sum(map(bool, titles))
            free_height = free_height // line_count - layout.caption_height - scale(ROW_GAP)
            free_height -= scale(PANEL_GAP) * has_cloud
            free_height = max(free_height, scale(MIN_PANEL_HEIGHT * (1 + has_cloud)))
            cloud_height = min(int(CLOUD_FRACTION * free_height), int(0.6 * cloud_height))
            height = min(height, free_height - cloud_height)
        return cls(width_inches, font_size, column_count, width, height, cloud_height)

    def scale_length(self, length: int) -> int:
        """Return `length`, given for FONT_SIZE, in proportion to this layout's font."""
        return round(length * self.font_size / FONT_SIZE)

    @property
    def is_slide(self) -> bool:
        return self.font_size >= MIN_SLIDE_FONT_SIZE

    @property
    def min_panel_width(self) -> int:
        return self.scale_length(MIN_SLIDE_PANEL_WIDTH if self.is_slide else MIN_PANEL_WIDTH)

    @property
    def strip_height(self) -> int:
        return self.scale_length(SLIDE_STRIP_HEIGHT if self.is_slide else STRIP_HEIGHT)

    @property
    def caption_height(self) -> int:
        """The height from the bottom of an image or its cloud to that of its last line of text."""
        text_height = (2 if self.is_slide else 3) * self.scale_length(TEXT_HEIGHT)
        return self.scale_length(PANEL_GAP) + self.strip_height + text_height

    @property
    def limits(self) -> PanelLimits:
        image_size = self.column_width, self.max_image_height
        return PanelLimits(image_size, self.max_cloud_height, is_brief=self.is_slide)

    def compute_image_size(self, row: FigureRow) -> tuple[int, int]:
        """Return the displayed width and height of the images in `row`."""
        height, width = row.panels[0].pixels.shape
        scale = min(self.column_width / width, self.max_image_height / height)
        return round(width * scale), round(height * scale)

    def compute_line_height(self, row: FigureRow) -> int:
        """Return the height of one line of panels in `row`, including the gap below it."""
        cloud_height = self.scale_length(PANEL_GAP) + row.cloud.height if row.cloud else 0
        text_height = self.caption_height + self.scale_length(ROW_GAP)
        return self.compute_image_size(row)[1] + cloud_height + text_height

    def compute_row_height(self, row: FigureRow) -> int:
        """Return the height of the title and all lines of `row`."""
        line_count = -(-len(row.panels) // self.column_count)
        title_height = self.scale_length(TITLE_HEIGHT) * bool(row.title)
        return title_height + line_count * self.compute_line_height(row)


def draw_figure(
    rows: list[FigureRow], layout: FigureLayout, format: FigureFormat
) -> tuple[bytes, list[str]]:
    """Return the figure's file in `format`, and notes for the user."""
    scale, margin = layout.scale_length, layout.scale_length(MARGIN)
    *tops, bottom = accumulate(map(layout.compute_row_height, rows), initial=margin)
    width, height = layout.width_inches, (bottom - scale(ROW_GAP) + margin) / DPI
    missing_characters: set[str] = set()
    with (
        plotting.create_figure(width, height, layout.font_size) as figure,
        plotting.ignore_missing_glyphs(),
    ):
        axes = plotting.add_pixel_axes(figure)
        for row, top in zip(rows, tops, strict=True):
            if row.title:
                baseline = top + scale(TITLE_ASCENT)
                label = axes.text(margin, baseline, "", size=1.25 * layout.font_size)
                missing_characters |= set_title(label, row.title, width * DPI - 2 * margin)
                top += scale(TITLE_HEIGHT)
            for panel_index, panel in enumerate(row.panels):
                line, column = divmod(panel_index, layout.column_count)
                left = margin + column * (layout.column_width + scale(COLUMN_GAP))
                origin = left, top + line * layout.compute_line_height(row)
                _draw_panel(axes, layout, row, panel, origin, format)
        data = plotting.encode_figure(figure, format)
    return data, describe_missing_glyphs(missing_characters)


def _draw_panel(
    axes: Axes,
    layout: FigureLayout,
    row: FigureRow,
    panel: FigurePanel,
    origin: tuple[int, int],
    format: FigureFormat,
) -> None:
    """Draw the image, cloud, palette and caption of `panel`, with its top left at `origin`."""
    (left, top), scale = origin, layout.scale_length
    width, height = layout.compute_image_size(row)
    image_left = left + (layout.column_width - width) // 2
    # A PDF or SVG embeds the pixels unscaled. A PNG must interpolate a slight enlargement, or
    # dither dots of uneven size would form moiré.
    is_resampled = format == "png" and (height, width) != panel.pixels.shape
    axes.imshow(
        view_channels(panel.pixels)[..., :3],
        extent=(image_left, image_left + width, top + height, top),
        interpolation="auto" if is_resampled else "none",
    )
    top += height + scale(PANEL_GAP)
    strip_width = row.cloud.width if row.cloud else max(width, layout.min_panel_width // 2)
    strip_left = left + (layout.column_width - strip_width) // 2
    if row.cloud:
        row.cloud.draw(axes, panel.trajectories, (strip_left, top))
        top += row.cloud.height + scale(PANEL_GAP)
    if panel.palette:
        colors = [entry.hex for entry in panel.palette]
        fractions = [entry.pixel_fraction for entry in panel.palette]
        strip = strip_left, top, strip_width, layout.strip_height
        plotting.draw_color_strip(axes, colors, fractions, *strip)
    center = left + layout.column_width / 2
    baseline = top + layout.strip_height + scale(TEXT_HEIGHT)
    axes.text(center, baseline, panel.heading, ha="center", size=1.125 * layout.font_size)
    for detail in panel.details:
        baseline += scale(TEXT_HEIGHT)
        axes.text(center, baseline, detail, ha="center", color=plotting.MUTED_COLOR)
