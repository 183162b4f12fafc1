"""The search for one palette and lambda that meet a score or a size."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from quantize.color.grid import sample_frame_indices
from quantize.core.choices import MAX_INDEXED_K
from quantize.core.errors import QuantizeError, SizeLimitError
from quantize.core.model import PaletteFit, QuantizedImage
from quantize.core.rgba import TRANSPARENT
from quantize.core.settings import RateDistortionTarget
from quantize.measure.ssimulacra2 import score_image
from quantize.rate_distortion import solver
from quantize.rate_distortion.backends import TrialContext
from quantize.rate_distortion.candidates import PaletteRanker
from quantize.rate_distortion.evaluator import FINAL_TOLERANCE, PaletteEvaluator
from quantize.rate_distortion.proxy import SAMPLE_FRAME_COUNT
from quantize.rate_distortion.solver import Constraint, RdTrial, ScoreConstraint, SizeConstraint
from quantize.rate_distortion.task import EncodedResult, ParsedImage, RateDistortionTask
from quantize.remap.nearest import map_strips
lazy from quantize.rate_distortion.frame_reference import FrameReferences

ANIMATION_TRIALS = 2  # for a size, if one of them is feasible; each encodes every frame
# In log2_lambda.
INITIAL_GUESS = 1.25
MAX_GUESS = 5.0
MOTION_OFFSET = 1.0  # of a typical animated GIF above a photograph
MAX_ANIMATION_LOG2_LAMBDA = 9.0  # above it, moving lines are not encoded at all
# Above it, letters break up, which looks worse than as few as MIN_TEXT_COLORS but scores higher.
MAX_TEXT_LOG2_LAMBDA = 7.0
MIN_TEXT_COLORS = 4
# Up to these, for screen content and for natural video, fewer colors do not improve a GIF.
MAX_FULL_PALETTE_LOG2_LAMBDAS = (3.0, 6.0)
PHOTO_HEADROOM = 1.5  # a photograph with large smooth areas reaches a score at a higher lambda
GIF_HEADROOM = 1.5
ANIMATED_GIF_HEADROOM = 3.5
# A GIF's `min_log2_lambda` by static frame count. Tuned to match gifski's quality in fewer bytes.
STATIC_FRAME_COUNTS = (1.4, 2, 3.6, 4.3)
MIN_LOG2_LAMBDAS = (1.25, 3, 3, 3.75)


class PaletteSearch:
    """Optimizes the image of `task` with one palette of up to `k` entries."""

    def __init__(self, task: RateDistortionTask, k: int) -> None:
        self.task, self.k, builder = task, k, task.builder
        # GIF and APNG mark unchanged pixels with the transparent entry, or else a spare index.
        is_blended = task.reference.is_animated and task.format != "webp"
        self._needs_spare_index = is_blended and TRANSPARENT not in builder.fixed_colors
        colors = builder.histograms.unbinned.colors
        if builder.settings.fixed_palette:
            self.largest = builder.use_fixed_palette(builder.settings.fixed_palette)
        else:
            is_full = self._needs_spare_index and k == MAX_INDEXED_K
            self.largest = builder.fit(k - (is_full and len(colors) > k))
        if (entry_count := len(self.largest.palette)) > MAX_INDEXED_K:
            raise QuantizeError(
                f"the palette has {entry_count} entries including the transparent one, "
                f"over the limit of {MAX_INDEXED_K}; add --k {MAX_INDEXED_K}"
            )
        self._is_lossless = np.isin(colors, self.largest.palette).all()

    def allows_scene_palettes(self, target: RateDistortionTarget) -> bool:
        """Return whether the palette may change at scene cuts.

        `prefers_lossless` forbids it: the next run must find a replaced file to be lossless.
        """
        has_fixed_palette = self.task.builder.settings.fixed_palette
        if target.has_explicit_k or target.prefers_lossless or has_fixed_palette:
            return False
        is_opaque_gif = self.task.is_animated_gif and self._needs_spare_index
        return is_opaque_gif and not self._is_lossless and self.task.is_natural

    def optimize(self, target: RateDistortionTarget) -> EncodedResult:
        """Return the best result. It may be below `target.quality`, never over `max_bytes`."""
        lossless = self._encode_nearest() if self._is_lossless else None
        result = lossless if target.prefers_lossless else None
        if result is None and target.quality is not None:
            result = self._minimize_size(self._build_score_constraint(target.quality, target))
            if lossless and (
                result.score < target.quality or lossless.contents.size <= result.contents.size
            ):
                result = lossless
        result = result or lossless
        if result and result.contents.size <= (target.max_bytes or math.inf):
            return result
        assert target.max_bytes
        is_animated = self.task.reference.is_animated
        max_log2_lambda = MAX_ANIMATION_LOG2_LAMBDA if is_animated else solver.MAX_LOG2_LAMBDA
        trial_count = ANIMATION_TRIALS if is_animated else solver.SUFFICIENT_TRIALS
        constraint = SizeConstraint(target.max_bytes, max_log2_lambda, trial_count)
        result = None if self.task.is_natural else self._fit_legibly(constraint)
        result = result or self._maximize_score(constraint)
        if result.contents.size > target.max_bytes:
            min_size = min(result.contents.size, (lossless or result).contents.size)
            raise SizeLimitError(
                f"the smallest file has {min_size:,} bytes, over --max-bytes {target.max_bytes:,}; "
                f"use --resize{', --fps or --trim' * is_animated}"
            )
        return result

    def estimate_size(self, log2_lambda: float) -> float:
        """Return the estimated file size in bytes with the largest palette."""
        evaluator = PaletteRanker(self.task, self.largest).largest_evaluator
        return evaluator.estimate_trial(log2_lambda).point.size

    def estimate_size_at_score(self, score: float) -> float:
        """Return the estimated file size in bytes at which the image just reaches `score`.

        Where the last points of that score would mostly encode noise, they are not counted.
        """
        target = RateDistortionTarget(score, limits_lambda=True)
        constraint = self._build_score_constraint(score, target)
        ranker, guess = PaletteRanker(self.task, self.largest), constraint.typical_log2_lambda
        if self.task.is_natural:
            guess = solver.clamp_lambda(guess + MOTION_OFFSET, constraint)
            return ranker.largest_evaluator.solve_on_proxy(constraint, guess).point.size
        candidates = ranker.list_candidates(constraint, guess, keeps_accents=False)
        return min(candidates, key=lambda candidate: candidate.rank).trial.point.size

    def _encode_nearest(self) -> EncodedResult:
        """Encode the image with each pixel mapped to its nearest entry of the largest palette."""
        task, palette, jobs = self.task, self.largest.palette, self.task.encoder.jobs
        labeler = TrialContext(task).create_labeler(palette)
        indices = map_strips(task.reference.pixels, labeler, len(palette), jobs)
        score = 100.0
        if task.reference.unthresholded_pixels or task.builder.histograms.is_sampled:
            score = score_image(QuantizedImage(task.reference, palette, indices), jobs)
        return task.encode_result(ParsedImage(self.largest, indices), score)

    def _build_score_constraint(
        self, score: float, target: RateDistortionTarget
    ) -> ScoreConstraint:
        """Set the lambda range. A GIF reaches `score` at a higher lambda, especially if animated.

        Flat areas inflate the score of screen content, so a preset does not reduce its colors.
        """
        minimum = self._choose_min_log2_lambda() if target.limits_lambda else solver.MIN_LOG2_LAMBDA
        constraint = ScoreConstraint(score, min_log2_lambda=minimum)
        if not self.task.is_animated_gif:
            headroom = GIF_HEADROOM * (self.task.format == "gif")
            return constraint._replace(headroom=headroom + PHOTO_HEADROOM * self.task.is_natural)
        if target.is_preset and not self.task.is_natural:
            minimum = min(minimum, constraint.typical_log2_lambda)
            return constraint._replace(keeps_colors=True, min_log2_lambda=minimum)
        return constraint._replace(headroom=ANIMATED_GIF_HEADROOM)

    def _choose_min_log2_lambda(self) -> float:
        """Return the log2_lambda below which additional bytes mostly encode noise."""
        frames, space = self.task.reference.pixels, self.task.builder.space
        indices = sample_frame_indices(len(frames), SAMPLE_FRAME_COUNT)
        references = FrameReferences(frames, indices, space, uses_full_frames=True, is_reused=False)
        static_frame_count = references.estimate_static_frame_count()
        log2_lambda = float(np.interp(static_frame_count, STATIC_FRAME_COUNTS, MIN_LOG2_LAMBDAS))
        return solver.round_to_grid(log2_lambda - GIF_HEADROOM * (self.task.format != "gif"))

    def _minimize_size(self, constraint: ScoreConstraint) -> EncodedResult:
        """Rank palettes on a proxy, and encode the first that meets the score on the image."""
        task, ranker = self.task, PaletteRanker(self.task, self.largest)
        guess = INITIAL_GUESS if self.task.is_natural else constraint.max_log2_lambda
        if task.is_animated_gif:
            guess = constraint.typical_log2_lambda + MOTION_OFFSET
        candidates = ranker.list_candidates(constraint, guess, keeps_accents=True)
        best = min(candidates, key=lambda candidate: candidate.rank)
        # A refit raises the score of graphics only where lambda is free to turn that into bytes.
        is_bound = (
            task.is_animated_gif or best.trial.point.log2_lambda == constraint.max_log2_lambda
        )
        is_refitted = self.task.is_natural or not is_bound
        point, parsed = ranker.refine_palette(best.trial) if is_refitted else best.trial
        if task.uses_rate_control:
            relative_slope = ranker.largest_evaluator.estimate_relative_slope(constraint)
            constraint = constraint._replace(relative_slope=relative_slope)
        tolerance = FINAL_TOLERANCE * constraint.relative_slope
        slack = constraint.compute_slack(point)
        guess = solver.extrapolate_lambda(point, constraint, tolerance)
        is_solved = slack >= 0 and (slack <= tolerance or guess == point.log2_lambda)
        if is_solved and ranker.has_whole_image and not task.uses_rate_control:
            return task.encode_result(parsed, point.score)
        starts = [(parsed.palette_fit, guess)]
        if not constraint.is_soft:
            starts += [
                (fit, trial.point.log2_lambda)
                for _, fit, trial in reversed(candidates)
                if fit.k >= best.palette_fit.k and fit is not parsed.palette_fit
            ]
        del ranker  # frees its proxy

        def solve(evaluator: PaletteEvaluator, guess: float) -> RdTrial[ParsedImage]:
            has_fallback = evaluator.palette_fit.k < self.largest.k and not task.uses_rate_control
            bounded = constraint.bound_decrease(guess) if has_fallback else constraint
            return evaluator.solve_score(bounded, guess)

        point, parsed = self._find_feasible(solve, constraint, starts, not task.uses_rate_control)
        return task.encode_result(parsed, point.score)

    def _fit_legibly(self, constraint: SizeConstraint) -> EncodedResult | None:
        """Return screen content within `constraint`, giving up colors before letter shapes."""
        result = self._maximize_score(constraint._replace(max_log2_lambda=MAX_TEXT_LOG2_LAMBDA))
        builder, color_count = self.task.builder, min(MIN_TEXT_COLORS, len(self.largest.palette))
        if result.contents.size <= constraint.size and result.palette_fit.k >= color_count:
            return result
        if builder.settings.fixed_palette or builder.min_k > color_count:
            return None
        starts = [(builder.fit(color_count), MAX_TEXT_LOG2_LAMBDA)]
        result = self._solve_size(constraint, starts).output
        return result if result.contents.size <= constraint.size else None

    def _maximize_score(self, constraint: SizeConstraint) -> EncodedResult:
        """Solve with the largest palette, then try the smaller one that ranks best.

        A proxy's size estimate can be off by a large factor, so the first result calibrates it.
        """
        ranker = PaletteRanker(self.task, self.largest)
        evaluator = ranker.largest_evaluator
        guess = min(
            evaluator.solve_on_proxy(constraint, INITIAL_GUESS).point.log2_lambda, MAX_GUESS
        )
        refined = ranker.refine_palette(evaluator.estimate_trial(guess)).output.palette_fit
        point, result = self._solve_size(constraint, [(refined, guess)])
        is_low_lambda = point.log2_lambda <= MAX_FULL_PALETTE_LOG2_LAMBDAS[self.task.is_natural]
        if is_low_lambda and self.task.is_animated_gif and constraint.compute_slack(point) >= 0:
            return result
        scale = evaluator.estimate_trial(point.log2_lambda).point.size / point.size
        scaled = constraint._replace(size=constraint.size * scale)
        candidates = ranker.list_candidates(scaled, point.log2_lambda, keeps_accents=False)
        best = min(candidates, key=lambda candidate: candidate.rank)
        smaller = [] if best.palette_fit is self.largest else [best.palette_fit]
        if constraint.compute_slack(point) < 0:
            smaller += ranker.iter_smaller_palettes(best.palette_fit)
        if not smaller:
            return result

        def get_rank(trial: RdTrial[EncodedResult]) -> tuple[float, float]:
            return min(constraint.compute_slack(trial.point), 0), trial.point.score

        starts = [(fit, best.trial.point.log2_lambda) for fit in smaller]
        other = self._solve_size(constraint, starts)
        return max(RdTrial(point, result), other, key=get_rank).output

    def _solve_size(
        self, constraint: SizeConstraint, starts: Sequence[tuple[PaletteFit, float]]
    ) -> RdTrial[EncodedResult]:
        return self._find_feasible(
            lambda evaluator, guess: evaluator.solve_size(constraint, guess), constraint, starts
        )

    def _find_feasible[T](
        self,
        solve: Callable[[PaletteEvaluator, float], RdTrial[T]],
        constraint: Constraint,
        starts: Sequence[tuple[PaletteFit, float]],
        is_reused: bool = True,
    ) -> RdTrial[T]:
        """Return the first feasible trial on the whole image, or else the least infeasible one.

        `starts` holds the palettes in order, each with its initial log2_lambda.
        """
        context, best, best_slack = TrialContext(self.task, is_reused=is_reused), None, -math.inf
        for fit, guess in starts:
            trial = solve(PaletteEvaluator(context, fit), guess)
            if (slack := constraint.compute_slack(trial.point)) > best_slack:
                best, best_slack = trial, slack
            if slack >= 0:
                break
        assert best
        return best
