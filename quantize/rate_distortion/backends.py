"""One interface to the deflate and LZW parsers, which parses an image and scores the result."""

from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from quantize.color.histogram import ColorTable
from quantize.color.masking import blur_plane, compute_masking
from quantize.color.pixels import look_up_colors
from quantize.core.model import Colors, FloatArray, Indices, PaletteFit, QuantizedImage
from quantize.core.parallel import map_prefetched
from quantize.core.rgba import OPAQUE, TRANSPARENT
from quantize.core.spool import SpoolWriter, count_elements, get_memory_limit
from quantize.formats.write import gif
from quantize.measure.ssimulacra2 import FrameScorer, average_scores, score_image
from quantize.rate_distortion.deflate import DeflateParser
from quantize.rate_distortion.proxy import ProxyImage
from quantize.rate_distortion.rate_control import SCORE_LAG, LambdaSchedule
from quantize.rate_distortion.solver import RdPoint, RdTrial, to_rd_lambda
from quantize.rate_distortion.task import ParsedImage, RateDistortionTask
from quantize.remap.nearest import Labeler, map_to_nearest
from quantize.remap.temporal import reuse_previous_indices
lazy from quantize.rate_distortion.frame_reference import FrameReferences
lazy from quantize.rate_distortion.lzw import LzwParser

REUSE_BITS = 1  # saved per pixel that keeps its index; tuned on WebP for SSIMULACRA2 per byte
PIXEL_ERROR_WEIGHT = 0.3  # relative to the error of the 3 x 3 mean, in which dithering cancels
NO_FRAME = np.empty(0, np.uint8)


class TrialContext:
    """The task's image or a `proxy` of it, with the data that does not depend on the palette.

    `is_reused` allows caching that data between passes.
    """

    def __init__(
        self, task: RateDistortionTask, proxy: ProxyImage | None = None, is_reused: bool = True
    ) -> None:
        self.task, self._is_reused = task, is_reused
        self.image, self._frame_indices = proxy or ProxyImage(task.reference)
        self.keeps_border = task.keeps_border and self.image is task.reference
        # The proxy of a still image is cropped already.
        has_margins = self.image is task.reference or self.image.is_animated
        self._subject = task.subject if has_margins else None

    def crop_margins(self, pixels: Colors) -> Colors:
        """Return the part of a frame of `image` that is scored."""
        return self._subject.crop(pixels) if self._subject else pixels

    def create_labeler(self, palette: Colors) -> Labeler:
        """Return a function from any (H, W) pixels of the image to their nearest entries."""
        builder = self.task.builder
        colors, is_sampled = builder.histograms.unbinned.colors, builder.histograms.is_sampled

        def search_entries(pixels: Colors) -> NDArray[np.uint8]:
            remapped = map_to_nearest([pixels], palette, builder.space, builder.dimensions, 1)
            return remapped.take_indices(1)[0].view(np.uint8)

        # A sample of screen content has the colors of nearly all pixels; one of a film does not.
        is_sparse_sample = is_sampled and self.task.is_natural
        if is_sparse_sample or len(colors) >= count_elements(self.image.pixels):
            return search_entries
        table = ColorTable.from_labels(colors, builder.matcher.match(palette).labels + 1)

        def look_up_entries(pixels: Colors) -> NDArray[np.uint8]:
            labels = table.look_up(pixels) - 1
            if is_sampled and (is_missing := labels < 0).any():
                labels[is_missing] = search_entries(pixels[is_missing][None])[0]
            return labels.astype(np.uint8)

        return look_up_entries

    @cached_property
    def frame_references(self) -> FrameReferences:
        """The references. A proxy's lookahead reads the whole animation, or λ would be biased."""
        builder = self.task.builder
        frames = (self.task.reference if self._frame_indices else self.image).pixels
        uses_full_frames = self.keeps_border or TRANSPARENT in builder.fixed_colors
        indices = self._frame_indices or [*gif.compute_delays(self.image)]
        return FrameReferences(frames, indices, builder.space, uses_full_frames, self._is_reused)


class Backend(Protocol):
    """The parser of one compression method, for one palette on one `TrialContext`."""

    def run_trial(self, schedule: LambdaSchedule) -> RdTrial[ParsedImage]:
        """Parse the image at the lambdas of `schedule`, and score it. The size is not set."""


class DeflateBackend(Backend):
    """The backend for every format but GIF. All frames use the lambda of the first."""

    def __init__(self, context: TrialContext, palette_fit: PaletteFit) -> None:
        self._task, self._image, self._fit = context.task, context.image, palette_fit
        self._crop = context.crop_margins
        space, jobs = context.task.builder.space, context.task.encoder.jobs
        self._parser = DeflateParser(
            context.image.pixels,
            palette_fit.palette,
            context.create_labeler(palette_fit.palette),
            space,
            context.keeps_border,
            context.task.is_natural,
            jobs,
        )

    def run_trial(self, schedule: LambdaSchedule) -> RdTrial[ParsedImage]:
        image, task, log2_lambda = self._image, self._task, schedule.choose_log2_lambda(0)
        rd_lambda = to_rd_lambda(log2_lambda)
        indices = self._parser.parse_frames(rd_lambda)
        if image.is_animated:
            is_reusable = None if task.keeps_border else partial(self._is_reuse_cheaper, rd_lambda)
            indices = reuse_previous_indices(image.pixels, indices, is_reusable)
        quantized = QuantizedImage(image, self._fit.palette, indices)
        score = score_image(quantized, task.encoder.jobs, self._crop)
        return RdTrial(RdPoint(log2_lambda, score), ParsedImage(self._fit, indices))

    def _is_reuse_cheaper(
        self, rd_lambda: float, pixels: Colors, previous: Indices, current: Indices
    ) -> NDArray[np.bool_]:
        """Return the mask of opaque pixels where `previous` has a lower cost than `current`.

        Both are compared with the source `pixels`, so errors do not accumulate.
        """
        space, palette = self._task.builder.space, self._fit.palette
        centers, is_opaque = space.to_coordinates(palette, 3), palette >= OPAQUE
        points = space.to_coordinates(pixels.ravel(), 3).reshape(3, *pixels.shape)

        def compute_error(indices: Indices) -> FloatArray:
            errors = (points[axis] - centers[axis].take(indices) for axis in range(3))
            squares = [PIXEL_ERROR_WEIGHT * error**2 + blur_plane(error) ** 2 for error in errors]
            return np.sum(squares, axis=0)

        weights = compute_masking(points[space.lightness_axis]).weights
        increase = (compute_error(previous) - compute_error(current)) * weights
        is_cheaper = blur_plane(blur_plane(increase)) < REUSE_BITS * rd_lambda
        return is_opaque.take(previous) & is_opaque.take(current) & is_cheaper


class LzwBackend(Backend):
    """The backend for GIF. Each frame is scored while the next one is parsed."""

    def __init__(self, context: TrialContext, palette_fit: PaletteFit) -> None:
        self._image, self._fit, self._jobs = context.image, palette_fit, context.task.encoder.jobs
        self._crop, references = context.crop_margins, context.frame_references
        self._parser = LzwParser(
            context.image,
            palette_fit.palette,
            context.create_labeler(palette_fit.palette),
            references,
            context.keeps_border,
            self._jobs,
        )

    def run_trial(self, schedule: LambdaSchedule) -> RdTrial[ParsedImage]:
        originals = self._image.measured_pixels
        thread_count = min(self._jobs, 1 + SCORE_LAG, len(originals))
        profile, jobs = self._image.profile, self._jobs // thread_count
        scorers = [FrameScorer(profile, jobs) for _ in range(thread_count)]  # one for each thread

        def score_step(step: tuple[int, tuple[Indices, Indices]]) -> tuple[Indices, float | None]:
            """Return a frame's indices and score; the score is None for a duplicate frame."""
            index, (previous, indices) = step
            original = originals[index]
            if np.array_equal(previous, indices) and np.array_equal(originals[index - 1], original):
                return indices, None
            pair = self._crop(original), self._crop(look_up_colors(self._fit.palette, indices))
            return indices, scorers[index % thread_count].score_frame(pair)

        spool: SpoolWriter[Indices] = SpoolWriter(get_memory_limit(originals))
        lzw_frames: list[gif.LzwFrame] = []
        scores: list[float] = []
        frames = self._parser.parse_frames(
            lambda index: to_rd_lambda(schedule.choose_log2_lambda(index)), lzw_frames
        )
        steps = enumerate(pairwise(chain([NO_FRAME], frames)))
        for indices, score in map_prefetched(score_step, steps, thread_count):
            spool.add(indices)
            scores.append(scores[-1] if score is None else score)
            schedule.add_score(scores[-1])
        point = RdPoint(schedule.mean_log2_lambda, average_scores(scores))
        return RdTrial(point, ParsedImage(self._fit, spool.get_arrays(), lzw_frames))


def create_backend(context: TrialContext, palette_fit: PaletteFit) -> Backend:
    """Return the backend for the output format of `context.task`."""
    return (LzwBackend if context.task.format == "gif" else DeflateBackend)(context, palette_fit)
