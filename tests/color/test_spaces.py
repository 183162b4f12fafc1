"""Working spaces."""

import numpy as np
import pytest

from quantize import quantize
from quantize.color.profiles import parse_cicp, parse_icc
from quantize.color.spaces import OPPONENT_SPACES, SRGB, WorkingSpace
from quantize.core.model import pack_channels, view_channels
from tests.images import P3_COLORANTS, make_icc_profile, make_photo, to_oklab

COLORS = pack_channels(np.random.default_rng(0).integers(0, 256, (300, 4)))


@pytest.mark.parametrize(
    ("profile", "name", "tolerance"),
    [
        (SRGB, "srgb", 2e-4),
        (parse_cicp(bytes([12, 13, 0, 1])), "display-p3", 2e-4),
        (parse_icc(make_icc_profile(P3_COLORANTS)), "display-p3", 0.03),
    ],
)
def test_oklab_agrees_with_coloraide(profile, name, tolerance):
    points = WorkingSpace("oklab", profile).to_coordinates(COLORS, 3)
    assert np.abs(points.T / 255 - to_oklab(view_channels(COLORS), name)).max() < tolerance


@pytest.mark.parametrize("name", ["rgb", *OPPONENT_SPACES])
def test_colors_round_trip_through_coordinates(name):
    space = WorkingSpace(name, SRGB)
    assert np.array_equal(space.to_colors(space.to_coordinates(COLORS, 4).T), COLORS)


def test_pixels_map_to_nearest_entry_in_oklab():
    image = make_photo(0, 16, 16)
    result = quantize(image, 8, space="oklab")
    distances = np.linalg.norm(
        to_oklab(image.reshape(-1, 3))[:, None] - to_oklab(result.palette), axis=2
    )
    assert np.allclose(
        distances[np.arange(256), result.indices.ravel()], distances.min(axis=1), atol=1e-4
    )
