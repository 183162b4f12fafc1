"""The HTML that a notebook shows for a result. It needs no stylesheet, script or other file."""

from base64 import b64encode
from string.templatelib import Template

from quantize.color.pixels import to_pillow_image
from quantize.color.profiles import convert_to_srgb
from quantize.core.model import QuantizedImage
from quantize.core.results import PaletteEntry
from quantize.core.settings import SizeLimit
from quantize.core.text import format_percent
from quantize.formats.write.pillow import encode_with_pillow, to_pillow_frame
from quantize.prepare.resize import downscale_to_limit
from quantize.reports.html.markup import render_html
lazy from quantize.reports.sweep_table import WIDE_COLUMN_COUNT, SweepTable, TableText

PREVIEW_LIMIT = SizeLimit(1024, 1024)  # the notebook file stores the preview
MAX_LABELED_SWATCHES = 16


def render_sweep_table(table: SweepTable, caption: list[str]) -> str:
    """Return `table` above the lines of `caption`."""
    blocks = []
    for heading, *rows in table.format_blocks(WIDE_COLUMN_COUNT):
        headings = [t"<th>{cell.text}</th>" for cell in heading]
        body = [t"<tr>{[*map(_render_cell, row)]}</tr>" for row in rows]
        blocks.append(t"<table><thead><tr>{headings}</tr></thead><tbody>{body}</tbody></table>")
    return render_html(t"<div>{blocks}{_render_lines(caption)}</div>")


def _render_cell(cell: TableText) -> Template:
    return t"<td><b>{cell.text}</b></td>" if cell.is_best else t"<td>{cell.text}</td>"


def _render_lines(lines: list[str]) -> list[Template]:
    """Return an element for each of `lines`, in which MathJax does not typeset `$...$`."""
    return [t'<div class="tex2jax_ignore mathjax_ignore">{line}</div>' for line in lines]


def render_result(image: QuantizedImage, entries: list[PaletteEntry], caption: list[str]) -> str:
    """Return the first frame of `image`, a swatch for each of `entries`, and `caption`."""
    source = f"data:image/png;base64,{b64encode(_encode_preview(image)).decode()}"
    is_labeled = len(entries) <= MAX_LABELED_SWATCHES
    swatches = [_render_swatch(entry, is_labeled) for entry in entries]
    return render_html(t"""<div>
<img src="{source}" alt="The quantized image" style="max-width:100%">
<div style="max-width:48em;margin:6px 0">{swatches}</div>
{_render_lines(caption)}</div>""")


def _encode_preview(image: QuantizedImage) -> bytes:
    """Return the first frame as an sRGB PNG within `PREVIEW_LIMIT`."""
    palette, indices = convert_to_srgb(image.palette, image.reference.profile), image.indices[0]
    if PREVIEW_LIMIT.fit(*indices.shape[::-1]) == indices.shape[::-1]:
        preview = to_pillow_frame(image._replace(palette=palette), indices)
    else:
        preview = to_pillow_image(downscale_to_limit(palette[indices], PREVIEW_LIMIT, 1))
    return encode_with_pillow(preview, "png")


def _render_swatch(entry: PaletteEntry, is_labeled: bool) -> Template:
    percentage = format_percent(entry.pixel_fraction)
    title = " ".join(filter(None, (entry.name, entry.hex, percentage)))
    box = "display:inline-block;width:1.3em;height:1.3em;vertical-align:middle"
    style = f"{box};border:1px solid #888;background-color:{entry.hex}"
    swatch = t'<span title="{title}" style="{style}"></span>'
    if not is_labeled:
        return swatch
    return t'<span style="display:inline-block;min-width:11.5em">{swatch} {title}</span>'
