"""The paths that a run reads and writes, and the names of its outputs."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from quantize.batch.model import RunSettings
from quantize.core.paths import STREAM, get_suffix, resolve_path
from quantize.core.settings import PaletteSizeSettings
from quantize.formats.read import IMAGE_SUFFIXES

DEFAULT_OUTPUT_STEM = r"(.+)-k(?:\d+|auto)"  # such as a-k16


class RunPaths(NamedTuple):
    inputs: Sequence[str]
    output: str | None = None
    exclude: Sequence[str] = ()  # glob patterns
    reserved: Sequence[str] = ()  # the reports and palette files that the run also writes
    is_sequence: bool = False  # whether the inputs are the frames of one animation

    @property
    def has_many_inputs(self) -> bool:
        return not self.is_sequence and (len(self.inputs) > 1 or os.path.isdir(self.inputs[0]))

    @property
    def output_directory(self) -> str | None:
        """`output`, if it names a directory."""
        output = self.output
        if output is None or output == STREAM:
            return None
        is_directory = (
            self.has_many_inputs or output.endswith(("/", os.sep)) or os.path.isdir(output)
        )
        return output if is_directory else None

    def join_frames(self, has_format: bool) -> RunPaths:
        """Return these paths under `--fps`: several inputs are frames if the output is one file."""
        output, joined = self.output, self._replace(is_sequence=True)
        is_file = output and (output == STREAM or has_format or get_suffix(output))
        return joined if self.has_many_inputs and is_file and not joined.output_directory else self

    def get_output_paths(
        self,
        path: str,
        subdirectory: str,
        format: str,
        size: PaletteSizeSettings,
        run: RunSettings,
        may_keep_format: bool,
    ) -> tuple[str | None, str | None]:
        """Return the output for the input `path`, and where the input is copied if it is kept."""
        stem, input_suffix = os.path.splitext(path)
        is_tiff = format == "tiff" and input_suffix.lower() in (".tif", ".tiff")
        suffix = input_suffix if is_tiff else f".{format}"
        k_stem = f"{stem}-k{'auto' if size.uses_elbow or size.min_psnr is not None else size.k}"
        if directory := self.output_directory:
            name = os.path.basename(k_stem if len(run.variants) > 1 else stem)
            stem = os.path.join(directory, subdirectory, name)
            copy_path = stem + input_suffix
            is_copied = may_keep_format and resolve_path(copy_path) != resolve_path(path)
            return stem + suffix, copy_path if is_copied or run.skip_if_larger else None
        is_piped = self.output is None and path == STREAM and not run.palette_format
        if self.output == STREAM or is_piped:
            return STREAM, STREAM if run.skip_if_larger else None
        if self.output is not None or run.palette_format:
            return self.output, None
        return (
            k_stem + suffix,
            k_stem + input_suffix if may_keep_format and not run.skip_if_larger else None,
        )

    def find_previous_outputs(self) -> dict[str, str]:
        """Map each input that has the default output name of another input to that input."""
        stems = {path: os.path.splitext(os.path.normpath(path))[0] for path in self.inputs}
        paths_by_stem = {stem: path for path, stem in stems.items()}
        return {
            path: paths_by_stem[match[1]]
            for path, stem in stems.items()
            if get_suffix(path) in IMAGE_SUFFIXES
            and (match := re.fullmatch(DEFAULT_OUTPUT_STEM, stem))
            and match[1] in paths_by_stem
        }
