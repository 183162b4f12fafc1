"""Renders t-strings to HTML, escaping every interpolated value."""

import base64
import hashlib
from html import escape
from importlib.resources import files
from string.templatelib import Template, convert

from quantize.core.text import escape_unprintable


def render_html(template: Template) -> str:
    """Return `template` as HTML, with each value escaped for text or for a quoted attribute.

    A nested template is rendered in place, as is each element of a list. Only a template's literal
    text is markup, so `Template(markup)` is how trusted markup is embedded.
    """
    return "".join(
        part
        if isinstance(part, str)
        else _render_value(convert(part.value, part.conversion), part.format_spec)
        for part in template
    )


def count_html_bytes(template: Template) -> int:
    """Return the size of the rendered `template` in UTF-8."""
    return len(render_html(template).encode())


def _render_value(value: object, format_spec: str) -> str:
    if isinstance(value, Template):
        return render_html(value)
    if isinstance(value, list):
        return "".join(_render_value(element, format_spec) for element in value)
    return escape(escape_unprintable(format(value, format_spec)))


def render_document(title: str) -> tuple[str, str]:
    """Return the HTML before and after the body of a self-contained page."""
    style, *scripts = (
        files(__package__).joinpath(name).read_text("utf-8")
        for name in ("page.css", "page.js", "player.js")
    )
    script = "\n".join(scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = t"default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    prefix = t"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}; script-src 'sha256-{digest}'">
<title>{title} · quantize</title>
<style>{Template(style)}</style>
<main data-zoom="fit">
"""
    suffix = t"""</main>
<p id="status" role="status"></p>
<script>{Template(script)}</script>
</html>
"""
    return render_html(prefix), render_html(suffix)
