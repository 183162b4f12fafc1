"""The settings of each stage, built by `options.resolver`. Colors are packed sRGB."""

import math
from typing import NamedTuple

from quantize.core.choices import (
    DEFAULT_IMAGE_FORMAT,
    Dither,
    Effort,
    ImageFormat,
    Init,
    Method,
    Space,
)
from quantize.core.errors import QuantizeError
from quantize.core.results import FitRecord


class FixedPalette(NamedTuple):
    """Palette entries determined before the image is read. Their order is preserved."""

    colors: tuple[int, ...]
    fit: FitRecord | None = None  # set if the palette was fitted to all inputs of the run
    is_complete: bool = False  # whether it has every color of those inputs
    names: tuple[str | None, ...] = ()  # one for each color, or none at all


class BitDepth(NamedTuple):
    """A display's bits per channel."""

    red: int
    green: int
    blue: int


class SizeLimit(NamedTuple):
    """The maximum size in pixels and the maximum scale factor. The aspect ratio is preserved."""

    width: float = math.inf
    height: float = math.inf
    scale: float = 1
    is_exact: bool = False  # whether a crop gives the bounds' aspect ratio, apart from rounding

    def fit(self, width: int, height: int) -> tuple[int, int]:
        """Return the largest (width, height) with the same aspect ratio within these limits."""
        scale = min(self.width / width, self.height / height, self.scale)
        if self.is_exact and scale < 1:
            return int(self.width), int(self.height)
        return max(1, round(width * scale)), max(1, round(height * scale))


class Crop(NamedTuple):
    """A rectangle in pixels, or with `is_ratio`, the largest one of that aspect ratio."""

    width: float
    height: float
    offset: tuple[int, int] | None = None  # left and top; None centers the rectangle
    is_ratio: bool = False

    def locate(self, width: int, height: int) -> tuple[slice, slice]:
        """Return the rows and columns in an image of this size, or raise QuantizeError."""
        scale = min(width / self.width, height / self.height) if self.is_ratio else 1
        column_count, row_count = (max(round(side * scale), 1) for side in self[:2])
        left, top = self.offset or ((width - column_count) // 2, (height - row_count) // 2)
        if min(left, top) < 0 or left + column_count > width or top + row_count > height:
            text = f"{column_count}x{row_count}" + f"+{left}+{top}" * bool(self.offset)
            raise QuantizeError(f"is {width}x{height}, so the crop area {text} lies outside it")
        return slice(top, top + row_count), slice(left, left + column_count)


class TimeRange(NamedTuple):
    """A time interval in seconds."""

    start: float = 0
    end: float = math.inf


class TimingSettings(NamedTuple):
    """Overrides of an animation's timing. None keeps the input's value."""

    fps: float | None = None
    trim: TimeRange | None = None
    play_count: int | None = None  # 0 is forever
    speed: float = 1  # applied after `trim` and before `fps`
    hold_seconds: float = 0  # added to the last frame


class PreprocessSettings(NamedTuple):
    """The edits applied to an image before fitting."""

    crop: Crop | None = None  # applied before `resize`
    resize: SizeLimit | None = None
    to_srgb: bool = False
    background: int | None = None
    alpha_threshold: int | None = None
    strip: bool = False
    format: ImageFormat | None = None  # whose limits the reference must respect
    timing: TimingSettings = TimingSettings()


class ClusterSettings(NamedTuple):
    """The parameters of a clustering method."""

    method: Method
    init: Init
    seed: int
    restarts: int
    swaps: int
    max_iter: int
    tol: float
    fuzziness: float
    bandwidth: float | None
    grid_cells: int  # minimum effective cells per center for using a color grid
    search_cells: int  # cells per center while seeding and searching
    final_cells: int  # cells per center in the final Lloyd run
    scales_swaps: bool  # whether `swaps` shrinks where local search gains little
    rounded_lloyd_steps: int  # Lloyd steps on all the points, with centers rounded to 8 bits


class PaletteSettings(NamedTuple):
    """The parameters and constraints for building a palette."""

    space: Space
    clustering: ClusterSettings
    fixed_palette: FixedPalette | None
    pinned_colors: tuple[int, ...]
    sample: int | float | None  # a pixel count, or a fraction of the pixels
    weight_exponent: float  # pixel counts are raised to it; below 1, rare colors gain weight
    keeps_flat_colors: bool
    accents: bool = False
    catalog: FixedPalette | None = None  # the only colors that entries may have
    depth: BitDepth | None = None
    effort: Effort = "normal"  # for reports; `clustering` has its values

    @property
    def user_palette(self) -> FixedPalette | None:
        """The user-supplied colors, which may have names."""
        return self.catalog or self.fixed_palette

    @property
    def is_constrained(self) -> bool:
        """Whether the user requires or excludes particular colors."""
        return bool(self.user_palette or self.pinned_colors or self.depth)


class PaletteSizeSettings(NamedTuple):
    """How the number of colors is chosen."""

    k: int  # an upper bound with `uses_elbow` or `min_psnr`
    uses_elbow: bool = False
    min_psnr: float | None = None


class RateDistortionTarget(NamedTuple):
    """The quality or size constraint of a search. `PaletteSizeSettings.k` is then a maximum."""

    quality: float | None  # in SSIMULACRA2
    max_bytes: int | None = None
    is_preset: bool = False  # the user set neither, so a missed target is not an error
    limits_lambda: bool = False  # whether λ has a lower bound, trading quality for size
    prefers_lossless: bool = False  # whether a palette that has every color is used without loss
    has_explicit_k: bool = False  # whether the user set K, which then applies across all frames
    needs_palette: bool = False  # whether the palette is saved, so that a result must have one


class DitherSettings(NamedTuple):
    """The dithering method and its strength, from 0 to 1."""

    method: Dither
    strength: float


class EncoderSettings(NamedTuple):
    """The parameters of an image encoder."""

    is_thorough: bool = False  # whether to trade time for size
    jobs: int = 1
    tries_all_layouts: bool = False  # whether to try every lossless way to store the pixels
    keeps_palette: bool = True  # whether the file must stay indexed, with its entries in order


class Settings(NamedTuple):
    """The settings of all stages."""

    preprocess: PreprocessSettings
    palette_size: PaletteSizeSettings
    rd_target: RateDistortionTarget | None
    palette: PaletteSettings
    dither: DitherSettings
    min_region: int  # in pixels; 1 changes nothing
    is_web: bool  # whether the aim is a small file, for which encoders take more time
    allows_draft_decoding: bool  # whether palette extraction may decode a JPEG at reduced size
    max_pixels: int
    jobs: int

    @property
    def encoder(self) -> EncoderSettings:
        keeps_palette = bool(self.palette.fixed_palette or self.palette.pinned_colors)
        tries_all_layouts = self.rd_target is not None
        return EncoderSettings(self.is_web, self.jobs, tries_all_layouts, keeps_palette)

    @property
    def output_format(self) -> ImageFormat:
        """The output format, unless the caller overrides it."""
        return self.preprocess.format or DEFAULT_IMAGE_FORMAT

    @property
    def allows_any_colors(self) -> bool:
        """Whether the user asked only for a small file, so that it may keep all of its colors."""
        target = self.rd_target
        if target is None or target.has_explicit_k or target.needs_palette:
            return False
        return not self.palette.is_constrained

    @property
    def maps_by_color(self) -> bool:
        """Whether all pixels of one color map to the same palette index."""
        return self.dither.method == "none" and self.min_region == 1

    def with_format(self, format: ImageFormat | None) -> Settings:
        return self._replace(preprocess=self.preprocess._replace(format=format))

    def with_pins(self, colors: tuple[int, ...]) -> Settings:
        return self._replace(palette=self.palette._replace(pinned_colors=colors))

    def with_fixed_palette(self, palette: FixedPalette) -> Settings:
        return self._replace(
            preprocess=self.preprocess._replace(to_srgb=True),
            palette=self.palette._replace(fixed_palette=palette),
            rd_target=None if self.rd_target and self.rd_target.is_preset else self.rd_target,
        )
