"""The steps between the centers of a fit and the final palette."""

import numpy as np

from quantize import quantize
from quantize.color.histogram import count_colors
from quantize.color.spaces import SRGB, WorkingSpace
from quantize.core.model import pack_channels
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings
from quantize.palette.matcher import ColorMatcher
from quantize.palette.refinement import build_rounded_palette, relocate_empty_clusters
from tests.images import make_photo, make_sprite, to_rgba


def create_matcher(pixels):
    return ColorMatcher(count_colors([pack_channels(to_rgba(pixels))]), WorkingSpace("rgb", SRGB))


def test_unused_entry_moves_to_color_with_largest_total_error():
    """Level 100 has an error of 10 * 100**2 per channel, and level 200 only 200**2."""
    matcher = create_matcher(np.uint8([[0] * 50 + [100] * 10 + [200]]))
    black, gray = pack_channels(to_rgba(np.uint8([[0, 100]])))[0]
    palette, _ = relocate_empty_clusters(matcher, np.uint32([black]), 0, 2)
    assert palette.tolist() == [black, gray]


def test_refinement_lowers_cost_of_rounded_translucent_palette():
    matcher = create_matcher(make_sprite())
    settings = resolve_settings(UserOptions({})).palette.clustering
    centers, fixed_colors = matcher.points.coordinates.T[::100], np.uint32([])
    refined = build_rounded_palette(matcher, fixed_colors, centers, settings)
    unrefined = build_rounded_palette(
        matcher, fixed_colors, centers, settings._replace(method="minibatch")
    )
    assert matcher.match(refined).cost < 0.9 * matcher.match(unrefined).cost


def test_unused_entry_of_binned_fit_is_relocated(monkeypatch):
    def build_with_duplicate(*arguments):
        return build_rounded_palette(*arguments)[[0, 0, *range(2, 8)]]

    monkeypatch.setattr("quantize.palette.builder.build_rounded_palette", build_with_duplicate)
    assert len(np.unique(quantize(make_photo(0, 300, 400), 8).indices)) == 8
