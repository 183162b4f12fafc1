"""Ranks palettes of several sizes on a proxy, and refits a palette to its parsed indices."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from quantize.color.masking import blur_plane, compute_masking
from quantize.core.model import Colors, DecodedImage, Frame, Indices, PaletteFit
from quantize.core.parallel import map_parallel
from quantize.core.rgba import OPAQUE
from quantize.palette.emphasis import MIN_FLAT_FRACTION
from quantize.rate_distortion.backends import TrialContext
from quantize.rate_distortion.evaluator import PaletteEvaluator
from quantize.rate_distortion.proxy import RUN_LENGTH, SAMPLE_FRAME_COUNT, build_proxy
from quantize.rate_distortion.solver import MIN_LOG2_LAMBDA, Constraint, RdTrial, clamp_lambda
from quantize.rate_distortion.task import ParsedImage, RateDistortionTask

RANKING_PIXELS = 96_000
MAX_COST_INCREASE = 0.04  # relative; smaller palettes are tried until they exceed it
ACCENT_DISTANCE = 20  # color distance from the palette at which a pixel is an outlier
MAX_OUTLIER_PIXELS = 8  # a palette with more outliers has lost an accent color
# An animated GIF is best with about the fewest colors whose mean error / λ is negligible.
NEGLIGIBLE_ERROR_BITS = 0.1  # per pixel
MAX_ERROR_BITS = 0.4  # per pixel

REFIT_PIXELS = 250_000
MIN_REFIT_K = 128  # smaller palettes are chosen for graphics, which a refit does not improve
GRADIENT_STEPS = 2
STEP_SIZE = 1.8
PIXEL_ERROR_WEIGHT = 0.1  # the remaining weight is on the blurred error
DAMPING_PIXELS = 8  # limits the movement of an entry that is rare in the proxy


class PaletteCandidate(NamedTuple):
    """A palette's trial on the proxy, near the constraint."""

    rank: tuple[float, float]  # constraint violation, then cost; lower is better
    palette_fit: PaletteFit
    trial: RdTrial[ParsedImage]


class PaletteRanker:
    """Evaluates the palette `largest` and smaller ones on one proxy of the task's image."""

    def __init__(self, task: RateDistortionTask, largest: PaletteFit) -> None:
        self._task, self._builder = task, task.builder
        self._image = image = task.reference
        if task.subject and not image.is_animated:
            frames = [Frame(task.subject.crop(pixels)) for pixels in image.pixels]
            self._image = DecodedImage(frames, image.profile)
        self._context = TrialContext(task, build_proxy(self._image, RANKING_PIXELS))
        self.has_whole_image = self._context.image is task.reference
        self.largest_evaluator = PaletteEvaluator(self._context, largest)

    def list_candidates(
        self, constraint: Constraint, guess: float, keeps_accents: bool
    ) -> list[PaletteCandidate]:
        """Return candidates by decreasing size, until a smaller palette cannot be better.

        `guess` is the initial log2_lambda. `keeps_accents` excludes palettes that lose an accent
        or a flat color, which is conspicuous but barely changes the score.
        """
        candidates: list[PaletteCandidate] = []
        evaluator, max_cost = self.largest_evaluator, math.inf
        guess = clamp_lambda(guess, constraint)
        while True:
            initial_cost = constraint.compute_cost(evaluator.estimate_trial(guess).point)
            if initial_cost > max_cost + MAX_COST_INCREASE:
                return candidates
            bounded = constraint.bound_decrease(guess) if candidates else constraint
            trial = evaluator.solve_on_proxy(bounded, guess)
            violation = max(-constraint.compute_slack(trial.point), 0)
            cost, guess = constraint.compute_cost(trial.point), trial.point.log2_lambda
            candidates.append(PaletteCandidate((violation, cost), evaluator.palette_fit, trial))
            if cost > max_cost or constraint.excludes_smaller_palettes(trial.point):
                return candidates
            if not violation:
                max_cost = min(max_cost, cost + MAX_COST_INCREASE)
            if not (fit := self._choose_next_palette(evaluator.palette_fit, guess, keeps_accents)):
                return candidates
            evaluator = PaletteEvaluator(self._context, fit)

    def iter_smaller_palettes(self, fit: PaletteFit) -> Iterator[PaletteFit]:
        """Yield a palette for each power of two below the size of `fit`, in decreasing order."""
        k = 1 << (len(fit.palette) - 1).bit_length() >> 1
        while k >= max(self._builder.min_k, 2) and not self._builder.settings.fixed_palette:
            yield self._builder.fit(k)
            k //= 2

    def refine_palette(self, trial: RdTrial[ParsedImage]) -> RdTrial[ParsedImage]:
        """Return a trial of the refitted palette of `trial`, unless that is no better."""
        task, builder, context = self._task, self._builder, self._context
        fit, log2_lambda = trial.output.palette_fit, trial.point.log2_lambda
        if builder.settings.fixed_palette or builder.constraint or len(fit.palette) < MIN_REFIT_K:
            return trial
        if task.reference.play_count is None:
            context = TrialContext(task, build_proxy(self._image, REFIT_PIXELS))
            if context.image is not self._context.image:
                trial = PaletteEvaluator(context, fit).estimate_trial(log2_lambda)
        stride = max(math.ceil(len(context.image.frames) / SAMPLE_FRAME_COUNT), RUN_LENGTH - 1)
        pixels = np.vstack(context.image.pixels[::stride])
        indices = np.vstack(trial.output.indices[::stride])
        fit = fit._replace(palette=self._refit_palette(pixels, indices, fit.palette))
        if task.uses_rate_control:  # it rarely loses, and the controller corrects the lambda
            return trial._replace(output=trial.output._replace(palette_fit=fit))
        refitted = PaletteEvaluator(context, fit).estimate_trial(log2_lambda)
        if log2_lambda == MIN_LOG2_LAMBDA:
            return max(trial, refitted, key=lambda each: each.point.score)
        return max(trial, refitted, key=lambda each: each.point.rd_efficiency)

    def _choose_next_palette(
        self, larger: PaletteFit, log2_lambda: float, keeps_accents: bool
    ) -> PaletteFit | None:
        """Return the smaller palette to evaluate after `larger`, or None if none qualifies."""
        matcher, is_animated_gif, chosen = self._builder.matcher, self._task.is_animated_gif, None
        for fit in self.iter_smaller_palettes(larger):
            if not (keeps_accents or is_animated_gif):
                return fit
            if keeps_accents and self._count_flat_entries(fit) < self._count_flat_entries(larger):
                break
            distances, weights = matcher.match(fit.palette).distances, matcher.histogram.weights
            if keeps_accents and weights[distances > ACCENT_DISTANCE**2].sum() > MAX_OUTLIER_PIXELS:
                break
            if not is_animated_gif:
                return fit
            error_bits = np.average(distances, weights=weights) / 2**log2_lambda
            if error_bits > NEGLIGIBLE_ERROR_BITS:
                return chosen or (fit if error_bits <= MAX_ERROR_BITS else None)
            chosen = fit
        return chosen

    def _count_flat_entries(self, fit: PaletteFit) -> int:
        return int(np.isin(self._builder.flat_colors, fit.palette).sum())

    def _refit_palette(self, pixels: Colors, indices: Indices, palette: Colors) -> Colors:
        """Return `palette` after gradient descent on the masked error of `indices` (H, W).

        Fixed, flat and non-opaque colors do not move, nor do entries that would become equal.
        """
        space, k, labels = self._builder.space, len(palette), indices.ravel().astype(np.intp)
        points = space.to_coordinates(pixels.ravel(), 3).reshape(3, *pixels.shape)
        centers = space.to_coordinates(palette, 3)
        weights = compute_masking(points[space.lightness_axis]).weights * (pixels >= OPAQUE)
        totals = np.bincount(labels, weights.ravel(), k) + DAMPING_PIXELS

        def update_axis(axis: int) -> None:
            plane, center = points[axis], centers[axis]
            for _ in range(GRADIENT_STEPS):
                error = (plane - center.take(labels).reshape(plane.shape)) * (pixels >= OPAQUE)
                blurred = blur_plane(weights * blur_plane(error))
                descent = PIXEL_ERROR_WEIGHT * weights * error + (1 - PIXEL_ERROR_WEIGHT) * blurred
                center += STEP_SIZE * np.bincount(labels, descent.ravel(), k) / totals

        map_parallel(update_axis, range(3), self._task.encoder.jobs)
        exact_counts = np.bincount(labels, pixels.ravel() == palette.take(labels), k)
        is_flat = exact_counts >= MIN_FLAT_FRACTION * np.bincount(labels, minlength=k)
        is_fixed = is_flat | self._builder.find_fixed_entries(palette)
        updated = np.where(is_fixed, palette, space.to_colors(centers.T))
        _, positions, counts = np.unique(updated, return_inverse=True, return_counts=True)
        return np.where(counts[positions] > 1, palette, updated)
