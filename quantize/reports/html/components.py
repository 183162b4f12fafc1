"""Templates that the single-file and batch pages share: metrics, controls and palettes."""

import os
from collections.abc import Iterable, Sequence
from string.templatelib import Template

from quantize.core.results import PaletteEntry, SuccessRecord
from quantize.core.text import format_bytes, format_count, format_percent

MAX_EXPANDED_COLORS = 32  # by default, a longer palette starts collapsed
METRIC_HINTS = {
    "SSIMULACRA2": "70 is fair; 90 is hard to tell from the original",
    "PSNR": "higher is better; 30 dB is fair, 40 dB is very close",
    "MSE": "lower is better; 200 is fair, 20 is very close",
    "Largest error": "of any pixel, from 0 to 442; under 10 is hard to see",
}


def format_file_sizes(record: SuccessRecord) -> str:
    """Return the input and output sizes that `record` has, joined by an arrow."""
    sizes = (record.input_bytes, record.output_bytes)
    return " → ".join(format_bytes(size) for size in sizes if size is not None)


def build_path(path: str) -> Template:
    """Return `path` with a line break opportunity after each separator."""
    *directories, name = path.split(os.sep)
    return t"{[t'{directory}{os.sep}<wbr>' for directory in directories]}{name}"


def build_controls(has_zoom: bool = True) -> Template:
    """Return the view controls. page.js copies each value to a data attribute of `main`."""
    zoom = _build_radio_group("zoom", "Size", ["Fit", "1:1", "2:1"]) if has_zoom else ""
    backdrop = _build_radio_group("backdrop", "Behind", ["Checks", "Black", "White"])
    return t'<form class="controls" autocomplete="off">{zoom}{backdrop}</form>'


def _build_radio_group(name: str, title: str, labels: list[str]) -> Template:
    buttons = [
        t'<label><input type="radio" name="{name}" value="{label.lower()}"'
        t"{' checked' * (label == labels[0])}>{label}</label>"
        for label in labels
    ]
    return t'<div role="radiogroup" aria-label="{title}"><small>{title}</small>{buttons}</div>'


def build_palette(
    entries: Sequence[PaletteEntry], max_expanded_colors: int = MAX_EXPANDED_COLORS
) -> Template:
    """Return a button for each entry that copies its code. Named entries show pixel counts."""
    if not entries:
        return t'<p class="muted">The file is lossless, and has no palette.</p>'
    has_names = any(entry.name for entry in entries)
    items = [_build_swatch(entry, has_names) for entry in entries]
    swatches = t'<ul class="palette{" named" * has_names}">{items}</ul>'
    if len(entries) <= max_expanded_colors:
        return swatches
    summary = t"{format_count(len(entries), 'color')}{_build_color_strip(entries)}"
    return t"<details><summary>{summary}</summary>{swatches}</details>"


def build_palette_text(entries: Sequence[PaletteEntry], max_expanded_colors: int) -> Template:
    """Return the palette as one element, for a batch too long for an element per color."""
    if len(entries) > max_expanded_colors:
        return t"<small>{format_count(len(entries), 'color')}</small>"
    labels = (
        f"{entry.hex} {entry.name} ({format_count(entry.pixel_count, 'pixel')})"
        if entry.name
        else entry.hex
        for entry in entries
    )
    return t"<small>{', '.join(labels)}</small>"


def _build_swatch(entry: PaletteEntry, has_names: bool) -> Template:
    name, usage = t"", format_percent(entry.pixel_fraction)
    if has_names:
        name = t"<bdi>{entry.name or ''}</bdi>"
        usage = f"{format_count(entry.pixel_count, 'pixel')}, {usage}"
    return (
        t'<li><button type="button" data-copy="{entry.hex}"><i style="--color: {entry.hex}"></i>'
        t"{name}<code>{entry.hex}</code><small>{usage}</small></button></li>"
    )


def _build_color_strip(entries: Iterable[PaletteEntry]) -> Template:
    """Return a bar in which each color's width is proportional to its pixel count."""
    stops, cumulative_fraction = [], 0.0
    for entry in entries:
        if entry.pixel_fraction:
            cumulative_fraction += entry.pixel_fraction
            stops.append(f"{entry.hex} 0 {cumulative_fraction:.1%}")
    return t'<i class="strip" style="--bands: linear-gradient(90deg, {", ".join(stops)})"></i>'
