"""Finds the log2(λ) at which an image just meets a score or a size.

Both log(size) and log(100 - score) are nearly linear in `log2_lambda`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

MIN_LOG2_LAMBDA = -4.0
MAX_LOG2_LAMBDA = 12.0
LOG2_LAMBDA_AT_85 = 1.5  # typical for a score of 85
LOG2_LAMBDA_PER_DISTORTION = 2.7  # per unit of log distortion
DISTORTION_SLOPE = 0.19  # typical increase in log distortion per unit of log2_lambda
SIZE_SLOPE = 0.17  # typical decrease in log size per unit of log2_lambda
MAX_STEP = 4  # in log2_lambda
MAX_DECREASE = 1.25  # in log2_lambda; see `bound_decrease`
GRID_STEP = 1 / 64  # in log2_lambda; keeps the last bit of a logarithm from changing the output
SUFFICIENT_TRIALS = 5  # if one of them is feasible
LARGE_SLACK = 0.2  # from this slack, every constraint runs SUFFICIENT_TRIALS
MAX_TRIALS = 14


class RdPoint(NamedTuple):
    """A point on the rate-distortion curve of one palette."""

    log2_lambda: float
    score: float
    size: float = 1  # bytes, if measured or estimated

    @property
    def log_distortion(self) -> float:
        return to_log_distortion(self.score)

    @property
    def rd_efficiency(self) -> float:
        """Quality adjusted for size: nearly constant for one palette at nearby lambdas."""
        return -self.log_distortion / DISTORTION_SLOPE - math.log(self.size) / SIZE_SLOPE


class RdTrial[T](NamedTuple):
    """The output at one lambda, with its position on the rate-distortion curve."""

    point: RdPoint
    output: T


class ScoreConstraint(NamedTuple):
    """A minimum SSIMULACRA2 score."""

    score: float
    headroom: float = 0  # of `max_log2_lambda` above `typical_log2_lambda`
    keeps_colors: bool = False  # whether to stop at a palette that passes at `max_log2_lambda`
    min_log2_lambda: float = MIN_LOG2_LAMBDA
    relative_slope: float = 1  # as a fraction of `DISTORTION_SLOPE`
    sufficient_trials: int = SUFFICIENT_TRIALS

    @property
    def slope(self) -> float:
        """The expected change in slack per unit of log2_lambda."""
        return -DISTORTION_SLOPE * self.relative_slope

    @property
    def is_soft(self) -> bool:
        """Whether `min_log2_lambda` takes precedence over the score."""
        return self.min_log2_lambda > MIN_LOG2_LAMBDA

    @property
    def typical_log2_lambda(self) -> float:
        """Slightly above the value at which photographs reach the score."""
        difference = to_log_distortion(self.score) - to_log_distortion(85)
        return round_to_grid(max(LOG2_LAMBDA_AT_85 + LOG2_LAMBDA_PER_DISTORTION * difference, -1))

    @property
    def max_log2_lambda(self) -> float:
        """The upper bound. Flat areas raise a graphic's score enough to pass with jagged edges."""
        return max(self.typical_log2_lambda + self.headroom, self.min_log2_lambda)

    def bound_decrease(self, log2_lambda: float) -> ScoreConstraint:
        """Return this constraint for a palette that must be feasible near `log2_lambda`.

        A palette that needs a much lower lambda than a larger one does is never the better one.
        """
        return self._replace(min_log2_lambda=max(self.min_log2_lambda, log2_lambda - MAX_DECREASE))

    def compute_slack(self, point: RdPoint) -> float:
        """Return the margin in log distortion, which is negative if `point` is infeasible."""
        return to_log_distortion(self.score) - point.log_distortion

    def compute_cost(self, point: RdPoint) -> float:
        """Return the log size of `point`, extrapolated to the constraint."""
        return math.log(point.size) - _get_usable_slack(self, point) * SIZE_SLOPE / DISTORTION_SLOPE

    def excludes_smaller_palettes(self, point: RdPoint) -> bool:
        """Return whether the ranking ends at the palette whose solution is `point`."""
        is_at_maximum = point.log2_lambda == self.max_log2_lambda
        return self.compute_slack(point) < 0 or (self.keeps_colors and is_at_maximum)


class SizeConstraint(NamedTuple):
    """A maximum file size, with the same interface as `ScoreConstraint`."""

    size: float  # bytes
    max_log2_lambda: float = MAX_LOG2_LAMBDA
    sufficient_trials: int = SUFFICIENT_TRIALS
    min_log2_lambda: float = MIN_LOG2_LAMBDA
    slope: float = SIZE_SLOPE

    def compute_slack(self, point: RdPoint) -> float:
        """Return the margin in log size, which is negative if `point` is infeasible."""
        return math.log(self.size / point.size)

    def compute_cost(self, point: RdPoint) -> float:
        """Return the log distortion of `point`, extrapolated to the constraint."""
        return point.log_distortion - _get_usable_slack(self, point) * DISTORTION_SLOPE / SIZE_SLOPE

    def bound_decrease(self, log2_lambda: float) -> SizeConstraint:
        """Return this constraint: a smaller palette may fit at a far lower lambda."""
        return self

    def excludes_smaller_palettes(self, point: RdPoint) -> bool:
        """Return False: a smaller palette may fit where a larger one does not."""
        return False


type Constraint = ScoreConstraint | SizeConstraint


def solve_lambda[T](
    evaluate: Callable[[float], RdTrial[T]], constraint: Constraint, guess: float, tolerance: float
) -> RdTrial[T]:
    """Return the feasible trial with the least slack, or else the least infeasible one.

    The search starts at log2_lambda `guess`, and stops at a slack between 0 and `tolerance`.
    """

    def get_rank(trial: RdTrial[T]) -> tuple[bool, float]:
        slack = constraint.compute_slack(trial.point)
        return slack < 0, abs(slack)

    best = evaluate(guess)
    points = [best.point]
    while len(points) < MAX_TRIALS:
        slack = constraint.compute_slack(best.point)
        trial_count = constraint.sufficient_trials if slack < LARGE_SLACK else SUFFICIENT_TRIALS
        if slack >= 0 and (slack <= tolerance or len(points) >= trial_count):
            break
        guess = _choose_next_lambda(points, constraint, tolerance / 2)
        if any(guess == point.log2_lambda for point in points):
            break
        trial = evaluate(guess)
        points.append(trial.point)
        best = min(best, trial, key=get_rank)
        del trial  # frees its pixels before the next evaluation
    return best


def extrapolate_lambda(point: RdPoint, constraint: Constraint, tolerance: float) -> float:
    """Return the log2_lambda whose slack is expected to be half of `tolerance`."""
    step = (tolerance / 2 - constraint.compute_slack(point)) / constraint.slope
    return clamp_lambda(point.log2_lambda + step, constraint)


def _choose_next_lambda(points: list[RdPoint], constraint: Constraint, slack: float) -> float:
    """Interpolate log2_lambda between the `points` that bracket `slack`, or else extrapolate."""

    def get_excess(point: RdPoint) -> float:
        return constraint.compute_slack(point) - slack

    over = min((point for point in points if get_excess(point) > 0), key=get_excess, default=None)
    under = max((point for point in points if get_excess(point) <= 0), key=get_excess, default=None)
    if over and under:
        fraction = clamp(get_excess(over) / (get_excess(over) - get_excess(under)), 0.1, 0.9)
        step = fraction * (under.log2_lambda - over.log2_lambda)
        return clamp_lambda(over.log2_lambda + step, constraint)
    last, slope = points[-1], constraint.slope
    if len(points) > 1:
        change = get_excess(last) - get_excess(points[-2])
        slope *= clamp(change / (last.log2_lambda - points[-2].log2_lambda) / slope, 0.2, 3)
    step = -get_excess(last) / slope
    step = math.copysign(clamp(abs(step), 4 * GRID_STEP, MAX_STEP), step)
    return clamp_lambda(last.log2_lambda + step, constraint)


def _get_usable_slack(constraint: Constraint, point: RdPoint) -> float:
    """Return the part of the slack of `point` that a different lambda could use."""
    is_interior = constraint.min_log2_lambda < point.log2_lambda < constraint.max_log2_lambda
    return min(constraint.compute_slack(point), 0.1 * is_interior)


def clamp(value: float, low: float, high: float) -> float:
    """Return `value` limited to the range from `low` to `high`; `high` takes precedence."""
    return min(max(value, low), high)


def clamp_lambda(log2_lambda: float, constraint: Constraint) -> float:
    """Return `log2_lambda` rounded to the grid and limited to the range of `constraint`."""
    return clamp(round_to_grid(log2_lambda), constraint.min_log2_lambda, constraint.max_log2_lambda)


def round_to_grid(log2_lambda: float) -> float:
    """Return the nearest multiple of `GRID_STEP`."""
    return round(log2_lambda / GRID_STEP) * GRID_STEP


def to_rd_lambda(log2_lambda: float) -> float:
    """Return λ, in weighted squared error per bit."""
    return float(round(2**log2_lambda, 4))


def to_log_distortion(score: float) -> float:
    """Return log(100 - `score`), kept finite at a score of 100."""
    return math.log(100.000001 - score)
