"""Links from a report to local files."""

import os
from pathlib import Path
from string.templatelib import Template
from urllib.parse import quote

from quantize.core.paths import STREAM


def build_link(path: str | None, report_path: str, label: Template) -> Template | None:
    """Return `label` as a link from the page at `report_path`, or None if `path` is no file."""
    if path is None or path == STREAM or not os.path.exists(path):
        return None
    return t'<a href="{_format_url(path, report_path)}" title="{path}">{label}</a>'


def _format_url(path: str, report_path: str) -> str:
    """Return the relative URL of `path`. A colon is encoded too, so no name reads as a scheme."""
    try:
        relative_path = os.path.relpath(path, os.path.dirname(report_path) or os.curdir)
    except ValueError:  # on Windows, no relative path leads to another drive
        return Path(path).absolute().as_uri()
    return quote(os.fsencode(relative_path.replace(os.sep, "/")))
