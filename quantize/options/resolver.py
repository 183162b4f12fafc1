"""Turns the user's options into each stage's settings. Presets and defaults apply only here."""

import math
from typing import Any, NamedTuple

import numpy as np

from quantize.cluster import METHODS
from quantize.core.choices import DEFAULT_IMAGE_FORMAT, MAX_INDEXED_K, Effort, ImageFormat
from quantize.core.errors import UsageError
from quantize.core.parallel import count_usable_cores
from quantize.core.paths import find_image_format
from quantize.core.settings import (
    ClusterSettings,
    DitherSettings,
    FixedPalette,
    PaletteSettings,
    PaletteSizeSettings,
    PreprocessSettings,
    RateDistortionTarget,
    Settings,
    SizeLimit,
    TimingSettings,
)
from quantize.formats.read import Header
from quantize.options import definitions as option
from quantize.options.conflicts import NEAREST_METHODS, check_conflicts, check_pins, is_catalog
from quantize.options.definitions import Option, UserOptions
lazy from quantize.formats.palettes import read_palette
lazy from quantize.search.elbow import MAX_ELBOW_K

WEB_QUALITY = 85  # SSIMULACRA2
VIDEO_QUALITY = 84  # SSIMULACRA2: the most that gifski's defaults score on natural video
# `--web` raises pixel counts to these powers at K = 16 and K = 256. A small area in the wrong
# color is more visible than a slight error over a large area, which dithering hides.
WEB_WEIGHT_EXPONENTS = (0.85, 0.7)
# Each of these fixes something that rate-distortion optimization would choose.
TARGET_CONFLICTS: tuple[Option[Any], ...] = (
    *(option.MIN_PSNR, option.DITHER, option.DITHER_STRENGTH, option.MIN_REGION),
)


class EffortPreset(NamedTuple):
    """The fields of `ClusterSettings` that `--effort` sets."""

    restarts: int
    swaps: int
    tol: float
    grid_cells: int
    search_cells: int
    final_cells: int
    rounded_lloyd_steps: int


# Chosen with `make bench`: each meets its distortion target with a margin, in the least time.
EFFORT_PRESETS: dict[Effort, EffortPreset] = {
    "fast": EffortPreset(1, 1, 1e-3, 8, 8, 0, 0),
    "normal": EffortPreset(1, 12, 1.5e-4, 20, 14, 40, 1),
    "best": EffortPreset(2, 100, 1e-5, 4096, 48, 320, 20),
}


def resolve_settings(options: UserOptions, is_frame_stream: bool = False) -> Settings:
    """Return the settings for `options`, or raise UsageError if they conflict.

    A video or an image sequence (`is_frame_stream`) gets `--web` unless its colors are specified.
    """
    has_colors = option.K in options or option.USE_PALETTE in options
    if is_frame_stream and not has_colors and options[option.METHOD] in NEAREST_METHODS:
        options = options.with_values(web=True)
    is_web = option.WEB in options or option.QUALITY in options or option.MAX_BYTES in options
    is_selective = is_web and option.DITHER not in options and option.MIN_REGION not in options
    dither = "selective" if is_selective else options[option.DITHER]
    check_conflicts(options, dithers=dither != "none")

    source = options[option.USE_PALETTE]
    user_palette = read_palette(source) if isinstance(source, str) else source
    catalog, fixed_palette = (user_palette, None) if is_catalog(options) else (None, user_palette)
    pins, depth, accents = options[option.PIN], options[option.DEPTH], options[option.ACCENTS]
    check_pins(pins, catalog, depth)
    size = _resolve_palette_size(options, fixed_palette, is_web)
    if len(pins) > size.k:
        raise UsageError(f"{len(pins)} pinned colors do not fit in --k {size.k}")
    exponent = 1.0
    if is_web and not accents:
        exponent = float(np.interp(math.log2(size.k), (4, 8), WEB_WEIGHT_EXPONENTS))
    strength = options[option.DITHER_STRENGTH]
    return Settings(
        preprocess=PreprocessSettings(
            crop=options[option.CROP],
            resize=_resolve_resize(options),
            to_srgb=bool(options[option.STRIP] or user_palette or depth or pins),
            background=options[option.BACKGROUND],
            alpha_threshold=options[option.ALPHA_THRESHOLD],
            strip=options[option.STRIP],
            format=options[option.FORMAT],
            timing=TimingSettings(
                options[option.FPS],
                options[option.TRIM],
                options[option.LOOP],
                options[option.SPEED],
                options[option.HOLD],
            ),
        ),
        palette_size=size,
        palette=PaletteSettings(
            space="perceptual" if is_web and option.SPACE not in options else options[option.SPACE],
            clustering=resolve_cluster_settings(options, size.k),
            fixed_palette=fixed_palette,
            pinned_colors=pins,
            sample=options[option.SAMPLE],
            weight_exponent=exponent,
            keeps_flat_colors=is_web,
            accents=accents,
            catalog=catalog,
            depth=depth,
            effort=options[option.EFFORT],
        ),
        rd_target=_resolve_rd_target(options, fixed_palette, is_frame_stream),
        dither=DitherSettings(dither if strength else "none", strength),
        min_region=options[option.MIN_REGION] or 1,
        is_web=is_web,
        allows_draft_decoding=options[option.EFFORT] == "fast"
        and not (option.RESIZE in options or option.CROP in options),
        max_pixels=options[option.PIXEL_LIMIT],
        jobs=options[option.JOBS] or count_usable_cores(),
    )


def resolve_cluster_settings(options: UserOptions, k: int) -> ClusterSettings:
    """Return the clustering settings for `k` centers: the user's values, else the effort's."""
    method, preset = options[option.METHOD], EFFORT_PRESETS[options[option.EFFORT]]
    if method not in NEAREST_METHODS and k > MAX_INDEXED_K:
        raise UsageError(f"--method {method} takes --k up to {MAX_INDEXED_K}, not {k}")
    return ClusterSettings(
        method=method,
        init=options[option.INIT],
        seed=options[option.SEED],
        restarts=options.get(option.RESTARTS, METHODS[method].restarts or preset.restarts),
        swaps=options.get(option.SWAPS, preset.swaps),
        max_iter=options[option.MAX_ITER],
        tol=options.get(option.TOL, preset.tol),
        fuzziness=options[option.FUZZINESS],
        bandwidth=options[option.BANDWIDTH],
        grid_cells=preset.grid_cells,
        search_cells=preset.search_cells,
        final_cells=preset.final_cells,
        scales_swaps=option.SWAPS not in options,
        rounded_lloyd_steps=preset.rounded_lloyd_steps,
    )


def choose_output_format(settings: Settings, header: Header | None) -> ImageFormat:
    """Return the requested format, or else the default for an input with `header`.

    A frame stream, whose `header` may be None, and a GIF become a GIF. A WebP or TIFF file with
    several frames keeps its format.
    """
    if settings.preprocess.format:
        return settings.preprocess.format
    if header is None or header.is_frame_stream or header.format == "gif":
        return "gif"
    keeps_format = header.frame_count > 1 and header.format in ("webp", "tiff")
    return (find_image_format(header.format) if keeps_format else None) or DEFAULT_IMAGE_FORMAT


def _resolve_resize(options: UserOptions) -> SizeLimit | None:
    """Return the size limit. After a crop to the same aspect ratio, both of its bounds are met."""
    crop, limit = options[option.CROP], options[option.RESIZE]
    if not (crop and limit and math.isclose(crop.width / crop.height, limit.width / limit.height)):
        return limit
    return limit._replace(is_exact=True)


def _resolve_rd_target(
    options: UserOptions, fixed_palette: FixedPalette | None, is_frame_stream: bool
) -> RateDistortionTarget | None:
    """Return the target of `--quality`, `--max-bytes` or the web preset, or None."""
    conflict = next((other.flag for other in TARGET_CONFLICTS if other in options), None)
    quality, max_bytes = options[option.QUALITY], options[option.MAX_BYTES]
    if quality is None and max_bytes is None:
        if not options[option.WEB] or conflict or fixed_palette or option.K in options:
            return None
        quality = VIDEO_QUALITY if is_frame_stream else WEB_QUALITY
        return RateDistortionTarget(quality, is_preset=True, limits_lambda=is_frame_stream)
    flag = option.MAX_BYTES.flag if quality is None else option.QUALITY.flag
    if conflict or options[option.K] == "auto":
        conflict = conflict or "--k auto"
        raise UsageError(f"{flag} chooses K and the dithering itself; omit {conflict}")
    if fixed_palette and len(fixed_palette.colors) > MAX_INDEXED_K:
        raise UsageError(f"{flag} takes up to {MAX_INDEXED_K} colors; add --k {MAX_INDEXED_K}")
    return RateDistortionTarget(quality, max_bytes, has_explicit_k=option.K in options)


def _resolve_palette_size(
    options: UserOptions, fixed_palette: FixedPalette | None, is_web: bool
) -> PaletteSizeSettings:
    if fixed_palette:
        return PaletteSizeSettings(len(fixed_palette.colors))
    k, min_psnr = options[option.K], options[option.MIN_PSNR]
    if k == "auto":
        return PaletteSizeSettings(MAX_ELBOW_K, uses_elbow=True)
    if option.K not in options and (is_web or min_psnr is not None):
        k = MAX_INDEXED_K
    return PaletteSizeSettings(k, min_psnr=min_psnr)
