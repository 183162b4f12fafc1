"""Runs the code in docs/recipes.md and copies its images to docs/: python -m scripts.recipes."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "recipes.md"

if __name__ == "__main__":
    text = PAGE.read_text()
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as temp_directory:
        shutil.copytree(ROOT / "sample_images", Path(temp_directory, "sample_images"))
        for language, code in re.findall(r"(?s)```(sh|python)\n(.*?)```", text):
            command = [sys.executable, "-c"] if language == "python" else ["sh", "-ec"]
            subprocess.run(
                [*command, code],
                cwd=temp_directory,
                env=os.environ | {"PATH": search_path},
                check=True,
            )
        for image_path in re.findall(r"\]\((recipes/[^)]+)\)", text):
            shutil.copyfile(Path(temp_directory, Path(image_path).name), PAGE.parent / image_path)
