"""Rate control, against a model in which a frame's score is a function of its lambda."""

import math

import numpy as np
import pytest

from quantize.rate_distortion.rate_control import SCORE_LAG, RateController
from quantize.rate_distortion.solver import ScoreConstraint

CONSTRAINT = ScoreConstraint(78, headroom=3)


def simulate_rate_control(ideal_values, guess, slope, constraint=CONSTRAINT):
    """Return the log2_lambdas and mean score. A frame scores exactly 78 at its ideal value."""
    controller, log2_lambdas, scores = RateController(constraint, guess, len(ideal_values)), [], []
    for frame_index, ideal in enumerate(ideal_values):
        log2_lambdas.append(controller.choose_log2_lambda(frame_index))
        scores.append(100 - (100 - CONSTRAINT.score) * math.exp(slope * (log2_lambdas[-1] - ideal)))
        if frame_index >= SCORE_LAG:
            controller.add_score(scores[frame_index - SCORE_LAG])
    return np.array(log2_lambdas), np.mean(scores)


@pytest.mark.parametrize("frame_count", [24, 1000])
@pytest.mark.parametrize("slope", [0.1, 0.19, 0.3])
@pytest.mark.parametrize("guess", [2.5, 3, 3.5])
def test_inaccurate_guess_ends_just_above_the_score(frame_count, slope, guess):
    assert 78 <= simulate_rate_control([3] * frame_count, guess, slope)[1] < 79


def test_overshoot_is_limited_when_slope_is_small():
    log2_lambdas, score = simulate_rate_control(
        [1] * 100, 0.5, 0.04, CONSTRAINT._replace(relative_slope=0.04 / 0.19)
    )
    assert 78 <= score < 78.15
    assert log2_lambdas.mean() > 0.85


def test_lambda_is_nearly_constant_when_complexity_varies():
    log2_lambdas, score = simulate_rate_control(3 + np.sin(np.arange(2000) / 20), 2.875, 0.19)
    assert 78 <= score < 79
    assert np.ptp(log2_lambdas[:1800]) < 0.5


def test_score_surplus_does_not_raise_lambda_in_the_last_frames():
    log2_lambdas, _ = simulate_rate_control([6] * 80 + [3] * 20, 2, 0.19)
    assert log2_lambdas[-1] <= log2_lambdas.mean() + 0.55
