"""A color in a palette file, with the name that the file gives it."""

import re
from typing import NamedTuple

from quantize.core.choices import MAX_K

MAX_SWATCH_COUNT = MAX_K + 1  # a saved palette can end with an additional transparent entry
MAX_NAME_LENGTH = 2000  # a saved name of 200 control characters is escaped to 1,200
TOO_MANY_COLORS = f"has over {MAX_K:,} colors; a palette has 1 to {MAX_K:,}"
# What programs write for an unnamed swatch.
_PLACEHOLDER = re.compile(r"(?i)#[0-9a-f]{6}(?:[0-9a-f]{2})?|untitled|color-\d+")


class Swatch(NamedTuple):
    """A color and its unprocessed label."""

    color: int  # packed sRGB
    label: str = ""

    @property
    def name(self) -> str | None:
        """The stripped label, or None for a placeholder. Raises ValueError if it is too long."""
        name = self.label.strip()
        if len(name) > MAX_NAME_LENGTH:
            raise ValueError(
                f"the name {name[:40]!r}... has over {MAX_NAME_LENGTH:,} characters; shorten it"
            )
        return name if name and not _PLACEHOLDER.fullmatch(name) else None
