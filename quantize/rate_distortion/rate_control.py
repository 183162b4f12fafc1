"""One-pass rate control: adjusts λ per frame so that an animation ends at its target score.

A constant λ is the most efficient, so the controller leaves its initial guess slowly and follows
the recent frames only near the end.
"""

from math import sqrt
from typing import NamedTuple

from quantize.rate_distortion.solver import ScoreConstraint, clamp, round_to_grid, to_log_distortion

SCORE_LAG = 1  # frames not yet scored when a lambda is chosen, for any thread count
DEAD_BAND = (0.006, 0.02)  # accepted overshoot of the final score, as fractions of 100 - score
FINAL_FRAMES = 8  # in which a falling score is extrapolated
# In log2_lambda. The end of a clip must not look worse than its start.
MAX_FRAME_STEP = 0.5
MAX_DECREASE = 3  # below the initial guess
MAX_INCREASE = 0.5  # above the mean so far


class ConstantLambda(NamedTuple):
    """The same lambda for every frame, with the interface of `RateController`."""

    mean_log2_lambda: float

    def add_score(self, score: float) -> None:
        """Ignore `score`."""

    def choose_log2_lambda(self, frame_index: int) -> float:
        """Return the constant."""
        return self.mean_log2_lambda


class RateController:
    """Chooses log2_lambda for each of `frame_count` frames, starting at `guess`."""

    def __init__(self, constraint: ScoreConstraint, guess: float, frame_count: int) -> None:
        self._constraint, self._guess, self._frame_count = constraint, guess, frame_count
        self._current = guess
        self._lambda_sums, self._score_sums = [0.0], [0.0]  # prefix sums over frames

    @property
    def mean_log2_lambda(self) -> float:
        return round_to_grid(self._lambda_sums[-1] / (len(self._lambda_sums) - 1))

    def add_score(self, score: float) -> None:
        """Record the score of the next frame."""
        self._score_sums.append(self._score_sums[-1] + score)

    def choose_log2_lambda(self, frame_index: int) -> float:
        """Return the value for `frame_index`, which must increase. Skipped frames keep the last."""
        while len(self._lambda_sums) <= frame_index:
            self._lambda_sums.append(self._lambda_sums[-1] + self._current)
        if frame_index > SCORE_LAG:
            high, low = (self._predict(frame_index - SCORE_LAG, margin) for margin in DEAD_BAND)
            step = clamp(self._current, low, high) - self._current
            proposed = round_to_grid(self._current + clamp(step, -MAX_FRAME_STEP, MAX_FRAME_STEP))
            minimum = max(self._guess - MAX_DECREASE, self._constraint.min_log2_lambda)
            maximum = min(self.mean_log2_lambda + MAX_INCREASE, self._constraint.max_log2_lambda)
            self._current = clamp(proposed, minimum, maximum)
        self._lambda_sums.append(self._lambda_sums[-1] + self._current)
        return self._current

    def _predict(self, scored_count: int, margin: float) -> float:
        """Return the log2_lambda at which the mean score would end `margin` above the target.

        The remaining frames are assumed to resemble the same number of most recent frames.
        """
        constraint, score_sums = self._constraint, self._score_sums
        remaining = self._frame_count - scored_count
        window = min(remaining, scored_count)
        log2_lambda, score = (
            (sums[scored_count] - sums[scored_count - window]) / window
            for sums in (self._lambda_sums, score_sums)
        )
        if remaining <= FINAL_FRAMES:
            latest = score_sums[scored_count] - score_sums[scored_count - 1]
            score = min(score, 2 * latest - score)
        target = constraint.score + margin * constraint.relative_slope * (100 - constraint.score)
        required = min((target * self._frame_count - score_sums[scored_count]) / remaining, 100)
        log2_lambda += (to_log_distortion(score) - to_log_distortion(required)) / constraint.slope
        # An increase has the lower gain: reversing it re-encodes the pixels that were skipped.
        gain = window / remaining if log2_lambda > self._guess else sqrt(window / remaining)
        return self._guess + (log2_lambda - self._guess) * gain


type LambdaSchedule = ConstantLambda | RateController
