"""Mapping pixels directly to their nearest entries."""

import numpy as np
import pytest

from quantize import quantize
from quantize.color.histogram import count_colors
from quantize.color.pixels import pack_array
from quantize.color.spaces import SRGB, WorkingSpace
from quantize.core.model import view_channels
from quantize.kernels import rgb_assignment
from quantize.palette.matcher import ColorMatcher
from quantize.remap.nearest import map_by_label, map_to_nearest
from tests.images import compute_squared_errors, make_photo, make_sprite, to_rgba


@pytest.mark.parametrize("k", [1, 13, 14, 33, 64, 65, 200, 256])
def test_opaque_pixels_match_brute_force_with_ties_to_the_lowest_color(k):
    rng = np.random.default_rng(k)
    pixels = np.vstack([make_photo(k, 30, 71), rng.integers(0, 256, (9, 71, 3), np.uint8)])
    entries = rng.integers(0, 32, (k, 3), np.uint8) * 8
    palette = pack_array(entries[None])[0]
    raw_indices, order, counts = map_to_nearest(
        [pack_array(pixels)], palette, WorkingSpace("rgb", SRGB), 3, 1
    )
    color_order = palette.argsort(kind="stable")
    distances = ((pixels[:, :, None].astype(int) - entries[color_order]) ** 2).sum(axis=3)
    assert np.array_equal(order[raw_indices[0]], color_order[distances.argmin(axis=2)])
    assert np.array_equal(counts, np.bincount(order[raw_indices[0]].ravel(), minlength=k))


@pytest.mark.parametrize("k", [13, 14, 64, 65, 256])
@pytest.mark.parametrize("levels", [(0, 1, 254, 255), (0, 1, 2, 3, 4, 5, 6), range(256)])
def test_extreme_and_clustered_entries_are_exact_across_frames_and_spans(k, levels, monkeypatch):
    """Entries far from a pixel have the largest keys, and close ones fill the candidate lists."""
    monkeypatch.setattr(rgb_assignment, "MAX_SPAN_PIXELS", 5000)
    monkeypatch.setattr(rgb_assignment, "MAX_PLANES", 600)
    rng = np.random.default_rng(k)
    palette = np.sort(pack_array(np.uint8(rng.choice(levels, (1, k, 3))))[0])
    images = [rng.integers(0, 256, (1, width, 3), np.uint8) for width in (1, 15, 12_001, 513)]
    images += [np.full((1, 1500, 3), level, np.uint8) for level in (0, 255)]
    frames = [*map(pack_array, images)]
    raw_indices, _, counts = map_to_nearest(frames, palette, WorkingSpace("rgb", SRGB), 3, 1)
    offsets = np.hstack(images)[0, :, None].astype(np.int32) - view_channels(palette)[:, :3]
    expected = (offsets**2).sum(axis=2).argmin(axis=1)
    assert np.array_equal(np.hstack(raw_indices)[0], expected)
    assert np.array_equal(counts, np.bincount(expected, minlength=k))


@pytest.mark.parametrize("space", ["rgb", "oklab", "perceptual"])
@pytest.mark.parametrize(
    ("image", "dimensions"), [(make_photo(0, 400, 500), 3), (make_sprite(0, 450), 4)]
)
def test_direct_mapping_matches_histogram_labels(image, dimensions, space):
    pixels, palette = pack_array(image), pack_array(make_sprite(1, 9)).ravel()
    space, histogram = WorkingSpace(space, SRGB), count_colors([pixels])
    labels = ColorMatcher(histogram, space).match(palette).labels
    raw_indices, order, _ = map_to_nearest([pixels], palette, space, dimensions, 2)
    assert np.array_equal(
        order[raw_indices[0]], map_by_label([pixels], histogram, labels, 81, 1)[0]
    )


@pytest.mark.parametrize("options", [{}, {"space": "oklab"}, {"pin": "#f0f"}, {"effort": "fast"}])
@pytest.mark.parametrize(
    "image", [make_photo(0, 300, 400), make_sprite(0, 400), make_photo(0, 800, 900)]
)
@pytest.mark.parametrize("k", [3, 40, 300])
def test_binned_fit_uses_k_entries_keeps_alpha_and_is_deterministic(k, image, options):
    result = quantize(image, k, **options)
    before, after, report = to_rgba(image), to_rgba(result.image), result.report
    counts = np.bincount(result.indices.ravel(), minlength=k)
    assert [entry["pixels"] for entry in report["palette"]] == counts.tolist()
    assert report["colors"] == k
    assert np.count_nonzero(counts) >= k - ("pin" in options)
    assert (after[before[..., 3] == 255, 3] == 255).all()
    assert (after[before[..., 3] == 0] == 0).all()
    assert report["distortion"]["sse"] == pytest.approx(compute_squared_errors(before, after).sum())
    assert result.encode() == quantize(image, k, jobs=1, **options).encode()
