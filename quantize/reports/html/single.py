"""The HTML page of one file: its metrics, images, palette and charts."""

from string.templatelib import Template
from typing import NamedTuple

import numpy as np
lazy from matplotlib.figure import Figure

from quantize.color.pixels import resize_nearest
from quantize.core.model import DecodedImage, Frame, QuantizedImage, pack_channels
from quantize.core.results import FitRecord, PaletteEntry, SuccessRecord
from quantize.core.spool import FileContents
from quantize.core.text import format_count, format_psnr
from quantize.prepare.resize import resize_pixels
from quantize.reports import plotting, previews
from quantize.reports.charts import draw_cost_chart
from quantize.reports.cloud import SAMPLE_GRID_SIZE, ColorCloud, get_visible_colors
from quantize.reports.html import components, images
from quantize.reports.html.markup import count_html_bytes, render_html
from quantize.reports.html.playback import count_written_frames
from quantize.reports.html.viewer import build_viewer

MAX_BODY_BYTES = 1_950_000  # with the style sheet and the scripts, a page is under 2 MB
MIN_VIEWER_BYTES = 200_000  # applies only if thousands of long color names fill the page
MAX_HEAT_MAP_BYTES = 150_000
MAX_CLOUD_BYTES = 100_000
MAX_HEAT_MAP_SIZE = (1000, 1000)  # pixels
MAX_LEADING_COLORS = 256  # a longer palette starts collapsed, even where it is the result
MAX_CLOUD_FRAMES = 16
CHART_WIDTH = 1000  # pixels at `DPI`; scaled to the page, the chart's font size matches the body's
COST_CHART_HEIGHT = 660  # pixels at `DPI`
CSS_VARIABLE_BY_COLOR = {
    plotting.TEXT_COLOR: "--text",
    plotting.MUTED_COLOR: "--muted",
    plotting.BORDER_COLOR: "--border",
    plotting.ACCENT_COLOR: "--accent",
}


class Metric(NamedTuple):
    """A value on the page, with a hint on how to read it."""

    name: str
    value: str  # empty if it was not measured
    hint: str = ""


def build_body(
    quantized: QuantizedImage, record: SuccessRecord, contents: FileContents | None
) -> Template:
    """Return the contents of the page's `main` element.

    `contents` is the encoded image. Without one, the palette is the result, and comes first.
    """
    summary, reference = record.summary, quantized.reference
    notes = (record.description or reference.description).notes
    metrics = [
        *_list_distortion_metrics(record),
        *_list_image_metrics(reference, record, contents),
    ]
    cards = t"<dl>{[_build_metric_card(metric) for metric in metrics if metric.value]}</dl>"
    max_colors = components.MAX_EXPANDED_COLORS if contents else MAX_LEADING_COLORS
    palette = t"""<h2>Palette</h2>
<p class="muted">Choose a color to copy its code.</p>
<section class="full-palette">{components.build_palette(summary.entries, max_colors)}</section>"""
    worst_index = previews.find_worst_frame(quantized)
    header = t"""<h1>{components.build_path(record.input or "Image")}</h1>
{[t'<p class="muted">Note: {note}.</p>' for note in notes]}
{cards if contents else [palette, cards]}
<h2>Before and after</h2>
"""
    footer = t"""
{palette if contents else ""}
<h2>Error</h2>
{_build_heat_map(quantized, worst_index)}
<div class="charts">
<section><h2>Colors and centers</h2>{_build_cloud_chart(reference, summary.entries)}
<p class="muted">Pixels in the plane along which they vary most. Rings are palette entries.</p>
</section>
<section><h2>Cost by iteration</h2>{_build_cost_chart(summary.fit)}</section>
</div>
"""
    viewer_bytes = max(MAX_BODY_BYTES - count_html_bytes(header + footer), MIN_VIEWER_BYTES)
    viewer = build_viewer(quantized, worst_index, viewer_bytes)
    return t"{header}<section>{components.build_controls()}{viewer}</section>{footer}"


def _list_distortion_metrics(record: SuccessRecord) -> list[Metric]:
    distortion, score = record.summary.distortion, record.summary.ssimulacra2
    values = {
        "SSIMULACRA2": "" if score is None else f"{score:.1f}",
        "PSNR": format_psnr(distortion.psnr, record.is_lossless),
        "MSE": f"{distortion.mse:,.1f}",
        "Largest error": f"{distortion.max_error:.1f}",
    }
    return [Metric(name, value, components.METRIC_HINTS[name]) for name, value in values.items()]


def _list_image_metrics(
    reference: DecodedImage, record: SuccessRecord, contents: FileContents | None
) -> list[Metric]:
    summary, fit, image = record.summary, record.summary.fit, reference.description
    iterations = format_count(len(fit.costs), "iteration")
    return [
        Metric("Colors", f"{summary.distinct_color_count:,} → {summary.color_count:,}"),
        Metric("File size", components.format_file_sizes(record)),
        Metric("Pixels", f"{image.width} \u00d7 {image.height}"),
        _describe_frames(reference, contents),
        Metric("Color space", image.color_space),
        Metric("Fit", f"{fit.method} in {fit.space}, {iterations}"),
    ]


def _describe_frames(reference: DecodedImage, contents: FileContents | None) -> Metric:
    """Return the number of pages, or the duration and the number of frames in `contents`."""
    frame_count = len(reference.frames)
    if frame_count == 1 or not reference.is_animated:
        return Metric("Pages", f"{frame_count:,}" if frame_count > 1 else "")
    written_count = count_written_frames(contents, frame_count) if contents else frame_count
    seconds = sum(frame.duration_ms for frame in reference.frames) / 1000
    hint = f"in the file, which merges repeats; the original has {frame_count:,}"
    value = f"{seconds:,.2f} s, {format_count(written_count, 'frame')}"
    return Metric("Animation", value, hint if written_count < frame_count else "")


def _build_metric_card(metric: Metric) -> Template:
    hint = t'<dd class="muted">{metric.hint}</dd>' if metric.hint else ""
    return t"<div><dt>{metric.name}</dt><dd>{metric.value}</dd>{hint}</div>"


def _build_heat_map(quantized: QuantizedImage, frame_index: int) -> Template:
    (frame,) = previews.select_frames(quantized, [frame_index])
    caption = images.build_caption(images.describe_worst_frame(quantized.reference, frame_index))

    def build_figure(size: previews.Size) -> Template:
        heat_map, max_error = previews.render_heat_map(frame, size)
        uri = images.encode_preview(heat_map)
        return t"""<figure class="heat-map" style="{images.format_size_style(size)}">
<img src="{uri}" alt="A heat map of the error"><figcaption><span>0</span>
<i style="background: linear-gradient(90deg, {", ".join(previews.HEAT_MAP_STOPS)})"></i>
<span>{max_error:.0f} or more, as RGB distance</span></figcaption></figure>{caption}"""

    size = previews.fit_frame_size(frame, MAX_HEAT_MAP_SIZE)
    return images.shrink_to_budget(build_figure, size, MAX_HEAT_MAP_BYTES)


def _sample_frames(image: DecodedImage) -> DecodedImage:
    """Return one image of `SAMPLE_GRID_SIZE`, with rows from evenly spaced frames of `image`."""
    frames, (width, height) = image.pixels, SAMPLE_GRID_SIZE
    count = min(len(frames), MAX_CLOUD_FRAMES)
    strips = [
        resize_nearest(frames[index * len(frames) // count], (width, height))[index::count]
        for index in range(count)
    ]
    return DecodedImage([Frame(np.concatenate(strips))], image.profile)


def _build_cloud_chart(image: DecodedImage, entries: list[PaletteEntry]) -> Template:
    """Return the chart as a raster image. As SVG, the markers of 4,096 entries take 1 MB."""
    centers = get_visible_colors(entries)
    cloud = ColorCloud.from_image(_sample_frames(image), centers, CHART_WIDTH)
    with plotting.create_raster_figure(CHART_WIDTH, cloud.height) as figure:
        cloud.draw(plotting.add_pixel_axes(figure), centers[None], (0, 0))
        pixels = pack_channels(plotting.render_pixels(figure))

    def build_image(size: previews.Size) -> Template:
        uri = images.encode_preview(resize_pixels(pixels, size))
        return t'<img src="{uri}" alt="The color cloud and its centers">'

    return images.shrink_to_budget(build_image, (pixels.shape[1], len(pixels)), MAX_CLOUD_BYTES)


def _build_cost_chart(fit: FitRecord) -> Template:
    """Return the chart of cost by iteration, in the colors of the page's light or dark theme."""
    if not fit.costs:
        return t'<p class="muted">No fit was needed.</p>'
    width, height = CHART_WIDTH / plotting.DPI, COST_CHART_HEIGHT / plotting.DPI
    with plotting.create_figure(width, height) as figure:
        figure.set_layout_engine("constrained")
        figure.set_facecolor("none")
        draw_cost_chart(figure.add_subplot(facecolor="none"), fit)
        svg = _encode_inline_svg(figure, "The cost by iteration")
    for color, variable in CSS_VARIABLE_BY_COLOR.items():
        svg = svg.replace(f": {color}", f": var({variable})")
    return Template(svg)


def _encode_inline_svg(figure: Figure, label: str) -> str:
    """Return `figure` as an `svg` element, without the XML prolog."""
    remainder = plotting.encode_figure(figure, "svg").decode().partition("<svg")[2]
    return render_html(t'<svg role="img" aria-label="{label}"{Template(remainder)}')
