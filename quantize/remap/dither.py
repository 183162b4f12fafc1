"""Assigns palette indices so that areas, rather than single pixels, keep their mean color."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantize.color.histogram import ColorTable
from quantize.color.linear_light import SENSITIVITY_PARAMETERS, LinearLightSpace
from quantize.core.choices import Dither
from quantize.core.model import Colors, FloatArray, Indices, Labels, view_channels
from quantize.core.parallel import choose_thread_count, map_parallel, split_rows
from quantize.core.settings import DitherSettings
from quantize.core.spool import count_elements, map_batches
from quantize.kernels import dither as kernels
from quantize.palette.matcher import ColorMatcher
from quantize.remap.nearest import get_index_dtype
from quantize.remap.neighbors import build_neighbors, find_neighbor_entries

COLORS_PER_CHUNK = 1 << 15
# For `find_blends`. Error diffusion prefers near entries anyway; a pattern shows the exact blend.
DIFFUSION_PENALTIES = [0.0] * 24
ORDERED_PENALTIES = [0.4, 0.2, 0.1, 0.1, 0.05, 0.05, 0.02, 0.02, 0.01] + [0.004] * 15

# For a mixture of near entries, which keeps its hue when it is shrunk. These add the least noise.
LINEAR_OPTIONS = kernels.BlendOptions(0, 0, 1, 0.3)
# Tuned on a palette of 16 saturated colors, for equal chroma errors at true size and when shrunk.
ENCODED_OPTIONS = kernels.BlendOptions(0.8, 1, 2, 0.7)
ORDERED_LUMINANCE_GAIN = 1.3
PROBE_COLORS = 256  # on which the two are compared
MIN_CHROMA_GAIN = 2  # levels of mean error that ENCODED_OPTIONS must save, as they add noise

# Selective dithering, tuned for SSIMULACRA2 per byte with `make bench`.
# Each pair is (in textured areas, in smooth areas).
ERROR_GAINS = (0.7, 0.85)  # the fraction of the diffused error that a pixel corrects
REPEAT_BONUSES = (1.4, 0.2)  # in MSEs: the extra error accepted to repeat an index and save bits
HALF_MASKING_ROUGHNESS = 3  # in RMS errors: the roughness that masks half of the banding
FILTER_MARGIN = 2  # pixels that the roughness filter reads around a strip
NO_MODULATION = np.empty((0, 0, 0), np.float32)  # dithers every pixel alike


class ErrorDiffusion(NamedTuple):
    """An error diffusion filter. `taps` is in the order that `diffuse_errors` documents."""

    taps: tuple[float, float, float, float, float, float]
    is_selective: bool = False


class OrderedDither(NamedTuple):
    """Ordered dithering with a square threshold matrix whose side is a power of two."""

    thresholds: FloatArray
    max_components: int  # entries that are mixed for one color


def _build_bayer_matrix() -> FloatArray:
    """Return the (16, 16) Bayer thresholds, between 0 and 1."""
    matrix = np.zeros((1, 1), np.float32)
    for _ in range(4):
        matrix = np.block([[4 * matrix, 4 * matrix + 2], [4 * matrix + 3, 4 * matrix + 1]])
    return (matrix + 0.5) / matrix.size


FLOYD_STEINBERG = ErrorDiffusion((7 / 16, 0, 3 / 16, 5 / 16, 1 / 16, 0))
DITHERS: dict[Dither, ErrorDiffusion | OrderedDither | None] = {
    "none": None,
    "floyd-steinberg": FLOYD_STEINBERG,
    "atkinson": ErrorDiffusion((1 / 8, 1 / 8, 1 / 8, 1 / 8, 1 / 8, 1 / 8)),
    "bayer": OrderedDither(_build_bayer_matrix(), max_components=8),
    "selective": FLOYD_STEINBERG._replace(is_selective=True),
}


def dither_frames(
    frames: Sequence[Colors],
    matcher: ColorMatcher,
    palette: Colors,
    colors: Colors,
    labels: Labels,
    settings: DitherSettings,
    jobs: int,
) -> Sequence[Indices]:
    """Return the dithered (height, width) indices into `palette` for each of `frames`.

    `colors` (N,) holds the distinct colors of `frames`, and `labels` (N,) their undithered
    entries. `matcher` provides the working space, and the MSE for selective dithering.
    """
    space, method, strength = matcher.space, DITHERS[settings.method], settings.strength
    assert method is not None
    light = LinearLightSpace(space.profile)
    neighbors = build_neighbors(find_neighbor_entries(palette, space), light.to_points(palette))
    options = _choose_options(matcher, palette, light, neighbors, settings)
    blends = _compute_blends(colors, labels, light, neighbors, settings, options, jobs)
    color_table = ColorTable.from_labels(colors, np.arange(len(colors), dtype=np.int32))
    mse = None
    if isinstance(method, ErrorDiffusion):
        taps = np.array(method.taps, np.float32) * np.float32(strength)
        if method.is_selective:
            visible_count = int(matcher.histogram.drop_transparent().weights.sum())
            mse = matcher.match(palette).cost / max(visible_count, 1)

    def dither_frame(pixels: Colors) -> Indices:
        height, width = pixels.shape
        indices = np.empty(pixels.shape, get_index_dtype(len(palette)))
        # The row errors and the previous entries, which each strip passes to the next.
        state = (
            np.zeros((3, width + 2, kernels.AXIS_COUNT), np.float32),
            np.full(width + 2, -1, np.int32),
        )
        for rows in split_rows(height, width):
            strip = color_table.look_up(pixels[rows])
            if isinstance(method, OrderedDither):
                kernels.apply_thresholds(strip, rows.start, blends, method.thresholds)
            else:
                modulation = _compute_modulation(pixels, rows, mse)
                kernels.diffuse_errors(
                    strip, rows.start, blends, neighbors, taps, strength, modulation, *state
                )
            indices[rows] = strip
        return indices

    jobs = choose_thread_count(count_elements(frames), jobs)
    return map_batches(lambda batch, _: map_parallel(dither_frame, batch, jobs), frames, jobs)


def _choose_options(
    matcher: ColorMatcher,
    palette: Colors,
    light: LinearLightSpace,
    neighbors: kernels.Neighbors,
    settings: DitherSettings,
) -> kernels.BlendOptions:
    """Return the options that keep the encoded chroma, if the image's hue would shift without."""
    indices, counts = np.unique_counts(matcher.points.sample_systematically(PROBE_COLORS))
    probe = matcher.histogram.select(indices)
    labels = ColorMatcher(probe, matcher.space).match(palette).labels
    encoded = ENCODED_OPTIONS
    if isinstance(DITHERS[settings.method], OrderedDither):
        encoded = encoded._replace(luminance_gain=ORDERED_LUMINANCE_GAIN)

    def measure_error(options: kernels.BlendOptions) -> float:
        blends = _compute_blends(probe.colors, labels, light, neighbors, settings, options, 1)
        offsets = (blends.targets - light.to_points(probe.colors))[:, kernels.LINEAR_AXIS_COUNT :]
        return float(np.average(np.sqrt(np.square(offsets).sum(axis=1)), weights=counts))

    gain = measure_error(LINEAR_OPTIONS) - measure_error(encoded)
    return encoded if gain >= MIN_CHROMA_GAIN else LINEAR_OPTIONS


def _compute_blends(
    colors: Colors,
    labels: Labels,
    light: LinearLightSpace,
    neighbors: kernels.Neighbors,
    settings: DitherSettings,
    options: kernels.BlendOptions,
    jobs: int,
) -> kernels.Blends:
    """Return the blend of entries that best approximates each of `colors`."""
    count, method = len(colors), DITHERS[settings.method]
    shape = count, method.max_components if isinstance(method, OrderedDither) else 0
    penalties = np.array(ORDERED_PENALTIES if shape[1] else DIFFUSION_PENALTIES, np.float32)
    components, fractions = np.zeros(shape, np.uint16), np.zeros(shape, np.float32)
    targets, scales = np.empty((2, count, kernels.AXIS_COUNT), np.float32)
    max_errors = np.empty(count, np.float32)
    blends = kernels.Blends(labels, targets, scales, max_errors, components, fractions)

    entry_points = neighbors.points[:, :, 0]
    grays = entry_points[
        abs(entry_points[:, 1 : kernels.LINEAR_AXIS_COUNT]).sum(axis=1) < kernels.MAX_GRAY_CHROMA, 0
    ]
    gray_range = np.array([grays.min(initial=np.inf), grays.max(initial=-np.inf)], np.float32)
    parameters = (
        SENSITIVITY_PARAMETERS,
        np.array(options, np.float32),
        neighbors,
        gray_range,
        penalties,
        settings.strength,
    )

    def fill_chunk(start: int) -> None:
        chunk = slice(start, start + COLORS_PER_CHUNK)
        weights = np.empty(neighbors.entries.shape[1], np.float32)
        chunk_blends = kernels.Blends._make(array[chunk] for array in blends)
        kernels.find_blends(light.to_points(colors[chunk]), *parameters, weights, chunk_blends)

    map_parallel(fill_chunk, range(0, count, COLORS_PER_CHUNK), jobs)
    return blends


def _compute_modulation(pixels: Colors, rows: slice, mse: float | None) -> FloatArray:
    """Return the (2, rows, width) error gain and repeat bonus of `pixels[rows]`.

    Selective dithering is strong in smooth areas, where banding is visible, and compresses well
    in textured ones. `mse` is the undithered error, or None if dithering is not selective.
    """
    if mse is None:
        return NO_MODULATION
    padded_rows = np.arange(rows.start - FILTER_MARGIN, rows.stop + FILTER_MARGIN)
    strip = pixels.take(padded_rows, axis=0, mode="clip")
    rgba = view_channels(np.pad(strip, [(0, 0), (FILTER_MARGIN, FILTER_MARGIN)], "edge"))
    red, green, blue, alpha = (rgba[..., channel].astype(np.float32) for channel in range(4))
    luma = (red + 2 * green + blue) * alpha / (4 * 255)
    doubled = 2 * luma[1:-1, 1:-1]
    curvature = abs(doubled - luma[1:-1, 2:] - luma[1:-1, :-2])
    curvature += abs(doubled - luma[2:, 1:-1] - luma[:-2, 1:-1])
    curvature = curvature[:-2] + curvature[1:-1] + curvature[2:]
    roughness = (curvature[:, :-2] + curvature[:, 1:-1] + curvature[:, 2:]) / 9
    smoothness = 1 / (1 + roughness**2 / (HALF_MASKING_ROUGHNESS**2 * mse + 1e-6))
    bounds = np.array([ERROR_GAINS, np.multiply(REPEAT_BONUSES, mse)], np.float32)[..., None, None]
    return bounds[:, 0] + (bounds[:, 1] - bounds[:, 0]) * smoothness
