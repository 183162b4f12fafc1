"""Evaluates one palette: its score and size at a lambda, and the lambda that meets a constraint."""

from collections.abc import Callable, Sequence

import numpy as np

from quantize.core.model import DecodedImage, Frame, Indices, PaletteFit, QuantizedImage
from quantize.core.settings import EncoderSettings
from quantize.core.spool import count_elements
from quantize.formats.write import WRITERS, gif
from quantize.rate_distortion import solver
from quantize.rate_distortion.backends import TrialContext, create_backend
from quantize.rate_distortion.proxy import RUN_LENGTH
from quantize.rate_distortion.rate_control import ConstantLambda, RateController
from quantize.rate_distortion.solver import Constraint, RdPoint, RdTrial, ScoreConstraint
from quantize.rate_distortion.task import EncodedResult, ParsedImage

MIN_RELATIVE_SLOPE = 0.2  # a smaller slope on a proxy is mostly noise
# Accepted slack, in log distortion or log size.
PROXY_TOLERANCE = 0.1
FINAL_TOLERANCE = 0.025
ANIMATION_SIZE_TOLERANCE = 0.08  # each further pass encodes every frame
RATE_CONTROL_TOLERANCE = 0.04  # more slack justifies further passes at a constant lambda
NEGLIGIBLE_STEP = RATE_CONTROL_TOLERANCE / solver.DISTORTION_SLOPE  # the same in log2_lambda


class PaletteEvaluator:
    """One palette on one `TrialContext`. Each `guess` is an initial log2_lambda."""

    def __init__(self, context: TrialContext, palette_fit: PaletteFit) -> None:
        self._task, self._image, self.palette_fit = context.task, context.image, palette_fit
        self._backend = create_backend(context, palette_fit)
        self._estimates: dict[float, RdTrial[ParsedImage]] = {}

    def solve_score(self, constraint: ScoreConstraint, guess: float) -> RdTrial[ParsedImage]:
        """Return the trial that just meets the score, or else the nearest one."""
        tolerance = FINAL_TOLERANCE
        if self._task.uses_rate_control:
            tolerance = RATE_CONTROL_TOLERANCE * constraint.relative_slope
            controller = RateController(constraint, guess, len(self._image.frames))
            trial = self._backend.run_trial(controller)
            slack, log2_lambda = constraint.compute_slack(trial.point), trial.point.log2_lambda
            if slack < 0 and (constraint.is_soft or log2_lambda == solver.MIN_LOG2_LAMBDA):
                return trial
            is_near_maximum = constraint.max_log2_lambda - log2_lambda <= NEGLIGIBLE_STEP
            if slack >= 0 and (slack <= tolerance or is_near_maximum):
                return trial
            guess = solver.extrapolate_lambda(trial.point, constraint, tolerance)
            del trial  # frees its frames
        return self._solve(self._run_trial, constraint, guess, tolerance)

    def solve_size(self, constraint: Constraint, guess: float) -> RdTrial[EncodedResult]:
        """Return the encoded trial that just meets the size, or else the nearest one."""
        tolerance = ANIMATION_SIZE_TOLERANCE if self._image.is_animated else FINAL_TOLERANCE
        return self._solve(self._encode_trial, constraint, guess, tolerance)

    def solve_on_proxy(self, constraint: Constraint, guess: float) -> RdTrial[ParsedImage]:
        """Return the trial that approximately meets `constraint`, using estimated sizes."""
        return self._solve(self.estimate_trial, constraint, guess, PROXY_TOLERANCE)

    def estimate_trial(self, log2_lambda: float) -> RdTrial[ParsedImage]:
        """Return a cached trial, with the size that a fast encoder would give the whole image."""
        if log2_lambda not in self._estimates:
            point, parsed = self._run_trial(log2_lambda)
            point = point._replace(size=self._estimate_size(parsed))
            self._estimates[log2_lambda] = RdTrial(point, parsed)
        return self._estimates[log2_lambda]

    def estimate_relative_slope(self, constraint: ScoreConstraint) -> float:
        """Return `relative_slope` from the two cached trials nearest to `constraint`.

        Near the maximum score of a palette, a small increase in score costs many bytes.
        """
        points = [trial.point for trial in self._estimates.values()]
        if len(points) < 2:
            return 1
        first, second = sorted(points, key=lambda point: abs(constraint.compute_slack(point)))[:2]
        change = first.log_distortion - second.log_distortion
        slope = change / (first.log2_lambda - second.log2_lambda)
        return round(solver.clamp(slope / solver.DISTORTION_SLOPE, MIN_RELATIVE_SLOPE, 1), 2)

    def _solve[T](
        self,
        evaluate: Callable[[float], RdTrial[T]],
        constraint: Constraint,
        guess: float,
        tolerance: float,
    ) -> RdTrial[T]:
        """Run `solve_lambda`, unless the format is uncompressed and lambda cannot save bytes."""
        if WRITERS[self._task.format].compresses:
            return solver.solve_lambda(evaluate, constraint, guess, tolerance)
        return evaluate(solver.MIN_LOG2_LAMBDA)

    def _run_trial(self, log2_lambda: float) -> RdTrial[ParsedImage]:
        return self._backend.run_trial(ConstantLambda(log2_lambda))

    def _encode_trial(self, log2_lambda: float) -> RdTrial[EncodedResult]:
        point, parsed = self._run_trial(log2_lambda)
        result = self._task.encode_result(parsed, point.score)
        return RdTrial(RdPoint(log2_lambda, point.score, result.contents.size), result)

    def _estimate_size(self, parsed: ParsedImage) -> float:
        """Extrapolate the encoded size of the proxy to the whole image, in bytes."""
        task, proxy, palette = self._task, self._image, self.palette_fit.palette

        def measure_size(
            image: DecodedImage, indices: Sequence[Indices], lzw_frames: Sequence[gif.LzwFrame]
        ) -> int:
            quantized, index_map = QuantizedImage(image, palette, indices), np.arange(len(palette))
            return task.encode_file(quantized, lzw_frames, index_map, EncoderSettings()).size

        size = measure_size(proxy, parsed.indices, parsed.lzw_frames)
        if proxy is task.reference:
            return size
        if proxy.play_count is None:
            single_pixel = DecodedImage([Frame(proxy.pixels[0][:1, :1])], proxy.profile)
            overhead = measure_size(single_pixel, [parsed.indices[0][:1, :1]], ())
            fraction = count_elements(proxy.pixels) / task.subject_pixel_count
            return overhead + max(size - overhead, 0) / fraction
        # The first frame of each run represents a scene cut, and the others represent motion.
        keyframes = proxy._replace(frames=proxy.frames[::RUN_LENGTH])
        lzw_frames = [frame for frame in parsed.lzw_frames if frame.frame_index % RUN_LENGTH == 0]
        keyframe_size = measure_size(keyframes, parsed.indices[::RUN_LENGTH], lzw_frames)
        run_count = len(keyframes.frames)
        scale = (len(task.reference.frames) - run_count) / (len(proxy.frames) - run_count)
        return keyframe_size + max(size - keyframe_size, 0) * scale
