"""The values that pass between the plan, the workers and the command. All can be pickled."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from quantize.core.choices import ImageFormat, PaletteFormat
from quantize.core.results import PaletteEntry, Record, UnprocessedRecord
from quantize.core.settings import Settings
from quantize.formats.read import Header
from quantize.formats.read.sources import Source
lazy from quantize.reports.html import PageFragment

UP_TO_DATE = "is up to date"
BROWSER_FORMATS = ("avif", "gif", "jpeg", "png", "webp")

# NamedTuple evaluates annotations, which would load `reports.html`. An alias stays lazy.
type OptionalFragment = PageFragment | None


class RunSettings(NamedTuple):
    """What a run does with every input."""

    variants: list[Settings]  # one for each K
    stream_settings: Settings | None = None  # for videos and image sequences, if theirs differ
    palette_format: PaletteFormat | None = None  # set if only palettes are written
    in_place: bool = False
    has_shared_palette: bool = False
    skip_if_larger: bool = False
    check: bool = False  # whether nothing is written
    force: bool = False
    update: bool = False
    is_batch: bool = False  # whether there are several results
    counts_colors: bool = True  # whether any report shows the distinct or the dominant colors
    renders_html: bool = False
    saves_palette: bool = False
    working_directory: str = ""  # the base of relative paths, for a remote worker

    @property
    def settings(self) -> Settings:
        """The first variant, for what all of them have in common."""
        return self.variants[0]

    def may_keep_format(self, header: Header) -> bool:
        """Return whether a copy of an input with `header` may take the place of a larger result."""
        settings = self.settings
        is_free = settings.allows_any_colors and not (
            settings.preprocess.format or self.has_shared_palette
        )
        return is_free and header.format in BROWSER_FORMATS and not header.is_frame_stream

    def get_variants(self, is_frame_stream: bool) -> list[Settings]:
        return [self.stream_settings] if is_frame_stream and self.stream_settings else self.variants


class PlannedOutput(NamedTuple):
    """One output that a job is to make."""

    settings: Settings
    settings_hash: bytes  # equal for settings that give equal outputs
    path: str | None  # None if a palette is only printed
    copy_path: str | None = None  # where the original is copied if it is kept
    previous_path: str | None = None  # whichever of the two an earlier run wrote, if unmodified
    is_current: bool = False  # the file stays, and only its metrics are needed

    @property
    def paths(self) -> list[str]:
        """Every path that may be written or removed."""
        return [*dict.fromkeys(filter(None, (self.path, self.copy_path)))]


class JobResult(NamedTuple):
    """What became of one input at one K."""

    record: Record
    data: Iterable[bytes] = ()  # the file, if it goes to standard output
    html: OptionalFragment = None
    is_written: bool = False  # under --check, whether it would be
    palette: Sequence[PaletteEntry] = ()  # of a skipped input, if its palette is saved
    requested_k: int | None = None

    @classmethod
    def from_reason(cls, name: str, status: Literal["skipped", "failed"], reason: str) -> JobResult:
        return cls(UnprocessedRecord(name, status, reason))


class Job(NamedTuple):
    """One input, with its outputs. Those that the plan has already decided are results."""

    name: str
    source: Source
    format: ImageFormat | None  # None if only a palette is written
    header: Header
    outputs: Sequence[PlannedOutput | JobResult] = ()
