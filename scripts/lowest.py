"""Prints pip constraints that pin each dependency to its lower bound in pyproject.toml."""

import re
import sys
import tomllib
from itertools import chain
from pathlib import Path

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"


def pin_to_lower_bound(requirement):
    """Return `name==version` for the lower bound of `requirement`. Exit if it has none."""
    match = re.match(r"([\w.-]+)[^;]*?(?:>=|==|~=)\s*([\w.]+)", requirement)
    if not match:
        sys.exit(f"{requirement} has no lower bound in {PYPROJECT.name}")
    return f"{match[1]}=={match[2]}"


if __name__ == "__main__":
    project = tomllib.loads(PYPROJECT.read_text("utf-8"))["project"]
    for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
        print(pin_to_lower_bound(requirement))
