"""Result records, which `formats.report` serializes to JSON."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from quantize.core.choices import Baseline, Dither, Effort, Init, Method, Space, StopReason
from quantize.core.rgba import format_hex


class Distortion(NamedTuple):
    """The RGB error between two images, in 8-bit levels."""

    sse: float
    pixel_count: int
    max_error: float = 0

    @property
    def mse(self) -> float:
        return self.sse / self.pixel_count

    @property
    def psnr(self) -> float | None:
        """The PSNR in dB, or None if it is infinite."""
        return 10 * math.log10(255**2 * 3 / self.mse) if self.sse else None


class PaletteEntry(NamedTuple):
    """One palette color and its usage. Colors are packed."""

    stored: int  # in the image's color space
    srgb: int
    dominant: int | None  # the most frequent input color among its pixels, in sRGB
    pixel_count: int
    pixel_fraction: float
    name: str | None = None  # from a user palette; untrusted text

    @property
    def hex(self) -> str:
        return format_hex(self.srgb)

    @property
    def dominant_hex(self) -> str | None:
        return None if self.dominant is None else format_hex(self.dominant)


class FitRecord(NamedTuple):
    """The settings and convergence history of a clustering run."""

    method: Method | Literal["given"]
    space: Space
    seed: int
    costs: Sequence[float]  # the lowest so far, after each iteration
    stop_reason: StopReason
    total_weight: float  # of all the points that were fitted
    init: Init | None = None  # like `effort`, None for a given palette
    effort: Effort | None = None


class PaletteSummary(NamedTuple):
    """A palette in file order, with its distortion and fit."""

    k: int
    distinct_color_count: int | None  # like the dominant colors, only if a report needs it
    entries: list[PaletteEntry]
    distortion: Distortion
    dither: Dither
    fit: FitRecord
    ssimulacra2: float | None = None  # only where a search measured it

    @property
    def color_count(self) -> int:
        """The result's number of colors. A lossless one with over MAX_K lists no `entries`."""
        return len(self.entries) or self.k


class ImageDescription(NamedTuple):
    """The properties of a reference image that reports show."""

    width: int
    height: int
    frame_count: int
    color_space: str
    is_exact: bool  # whether the pixels represent the file losslessly
    notes: tuple[str, ...]


class SuccessRecord(NamedTuple):
    """A quantized input or, without a `description`, all the inputs of a shared palette."""

    input: str | None
    summary: PaletteSummary
    description: ImageDescription | None = None
    output: str | None = None
    input_bytes: int | None = None
    output_bytes: int | None = None
    seconds: float | None = None
    reason: str | None = None  # why nothing was written: the output already exists

    @property
    def status(self) -> Literal["ok", "skipped"]:
        return "skipped" if self.reason else "ok"

    @property
    def is_lossless(self) -> bool:
        """Whether the input was decoded exactly and the SSE is 0."""
        is_exact = self.description is None or self.description.is_exact
        return is_exact and not self.summary.distortion.sse


class UnprocessedRecord(NamedTuple):
    """An input that was skipped or failed."""

    input: str
    status: Literal["skipped", "failed"]
    reason: str
    output: str | None = None  # one that is up to date, or a copy of the original
    seconds: float | None = None


type Record = SuccessRecord | UnprocessedRecord


class SweepRow(NamedTuple):
    """The metrics for one value of K."""

    k: int
    distortion: Distortion
    silhouette: float | None


class SweepResult(NamedTuple):
    """The metrics for a range of K, and the elbow of the distortion curve."""

    input: str
    description: ImageDescription
    distinct_color_count: int
    rows: list[SweepRow]
    elbow: int
    has_clear_elbow: bool
    is_continuum: bool


class SweepRun(NamedTuple):
    """One quantization in a sweep. A baseline has only the fields up to `method`."""

    k: int
    color_count: int
    distortion: Distortion
    seconds: float  # from the reference image to the indices, on one thread
    method: Method | Baseline | Literal["given"]
    init: Init | None = None
    seed: int | None = None
    space: Space = "rgb"
    effort: Effort | None = None
    iteration_count: int | None = None


class SweptImage(NamedTuple):
    """An input with all of its runs, which have the same order for every input."""

    input: str
    description: ImageDescription
    runs: list[SweepRun]


type SweepRecord = SweptImage | UnprocessedRecord


class Comparison(NamedTuple):
    """The similarity metrics of two images."""

    original: str | None  # the path of a file
    other: str | None
    description: ImageDescription
    original_color_count: int
    other_color_count: int
    distortion: Distortion
    ssim: float | None
    ciede2000_mean: float
    ciede2000_p99: float
    ssimulacra2: float

    @property
    def is_lossless(self) -> bool:
        return self.description.is_exact and not self.distortion.sse
