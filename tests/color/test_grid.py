"""Binning pixels on a color grid."""

import numpy as np
import pytest

from quantize.color.grid import bin_pixels, sample_pixels
from quantize.color.histogram import count_colors
from quantize.color.histogram_cache import HistogramCache
from quantize.color.pixels import pack_array
from quantize.core.model import view_channels
from quantize.core.rgba import OPAQUE
from tests.images import make_photo, make_sprite, to_rgba


def make_mixed_frames():
    """Return frames with translucent pixels and a color whose cell overflows repeatedly."""
    first = to_rgba(make_photo(0, 301, 333))
    first[:150] = (255, 254, 15, 255)
    return [pack_array(first), pack_array(make_sprite(1, 99))]


@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.parametrize("shift", [1, 2, 3, 4])
def test_cells_match_numpy(shift, jobs):
    frames = make_mixed_frames() * 3
    pixels = view_channels(np.concatenate([frame[frame >= OPAQUE] for frame in frames]))[:, :3]
    corners, cell_indices, counts = np.unique(
        pixels >> shift, axis=0, return_inverse=True, return_counts=True
    )
    means = np.array([np.bincount(cell_indices, levels) for levels in pixels.T]) / counts

    histogram, effective_cells = bin_pixels(frames, shift, 1, jobs)
    order = np.lexsort((view_channels(histogram.colors)[:, :3] >> shift).T[::-1])
    assert np.array_equal(view_channels(histogram.colors)[order, :3] >> shift, corners)
    assert np.array_equal(histogram.weights[order], counts)
    assert np.allclose(histogram.means[:, order], means, atol=1e-4)
    assert histogram.within_cell_sse == pytest.approx(
        ((pixels - means.T[cell_indices]) ** 2).sum(), rel=1e-4
    )
    assert effective_cells == pytest.approx(np.sqrt(counts).sum() ** 2 / counts.sum(), rel=1e-4)
    assert np.array_equal(
        histogram.morton_codes, count_colors([histogram.colors[None]]).morton_codes
    )


def test_sample_does_not_alias_with_periodic_pattern():
    stripes = np.tile(np.arange(8, dtype=np.uint32), (100, 100))
    assert np.allclose(np.bincount(sample_pixels([stripes, stripes[:1, :3]], 8)), 1250, rtol=0.1)


def test_grid_resolution_depends_on_image_and_cell_count():
    colorful = HistogramCache([pack_array(make_photo(0, 300, 400))], 1)
    sizes = [len(colorful.get_binned(cells).colors) for cells in (50, 2000, 100_000)]
    assert 50 <= sizes[0] < sizes[1] < sizes[2] == len(colorful.unbinned.colors)
    assert (
        HistogramCache([pack_array(make_photo(0, 300, 400)[..., 0])], 1).get_binned(50).means
        is None
    )
