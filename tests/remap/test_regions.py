"""`--min-region` merges small connected regions."""

import numpy as np
import pytest
from PIL import Image

from quantize import quantize
from tests.images import compute_squared_errors, make_photo, make_sprite, save_image, to_rgba


def compute_region_sizes(indices):
    """Return the size of each pixel's 4-connected region, by minimum label propagation."""
    labels, previous = np.arange(indices.size).reshape(indices.shape), None
    while not np.array_equal(labels, previous):
        previous = labels.copy()
        for values, view in ((indices, labels), (indices.T, labels.T)):
            is_equal = values[1:] == values[:-1]
            np.minimum(view[1:], view[:-1], out=view[1:], where=is_equal)
            np.minimum(view[:-1], view[1:], out=view[:-1], where=is_equal)
    return np.bincount(labels.ravel())[labels]


@pytest.mark.parametrize("min_region", [2, 5, 40, 700])
@pytest.mark.parametrize("options", [{"k": 6}, {"k": 300}, {"web": True}, {"depth": 333}])
def test_small_regions_are_merged_and_large_regions_are_unchanged(min_region, options):
    result = quantize(make_photo(), min_region=min_region, **options)
    assert compute_region_sizes(result.indices).min() >= min_region
    baseline = quantize(make_photo(), dither="none", **options)
    is_large = compute_region_sizes(baseline.indices) >= min_region
    output = result.palette[result.indices]
    assert np.array_equal(output[is_large], baseline.palette[baseline.indices][is_large])
    assert np.array_equal(to_rgba(result.image), to_rgba(output))
    counts = [entry["pixels"] for entry in result.report["palette"]]
    assert counts == np.bincount(result.indices.ravel()).tolist()
    assert min(counts) >= min_region
    assert result.report["distortion"]["sse"] == ((output - make_photo().astype(int)) ** 2).sum()


@pytest.mark.parametrize("shape", [(1, 90), (90, 1), (40, 41)])
def test_small_regions_are_merged_in_noise_of_any_shape(shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert compute_region_sizes(quantize(noise, 5, min_region=7).indices).min() >= 7
    merged = quantize(noise, 5, min_region=10**9)
    assert (len(merged.palette), merged.report["notes"]) == (1, [])


@pytest.mark.parametrize(("level", "expected"), [(110, 0), (140, 255)])
def test_small_region_takes_adjacent_entry_with_least_error(level, expected):
    pixels = np.zeros((6, 8), np.uint8)
    pixels[:, 5:], pixels[2, 4] = 255, level
    result = quantize(pixels, use_palette="#000,#808080,#fff", min_region=2)
    assert result.palette[result.indices[2, 4], 0] == expected


def test_diagonal_pixels_are_not_connected():
    assert len(quantize(255 * np.eye(9, dtype=np.uint8), min_region=2).palette) == 1


def test_alpha_is_kept_and_isolated_region_is_reported():
    pixels = make_sprite()
    pixels[0, 0] = 255
    result = quantize(pixels, 8, min_region=12)
    output = to_rgba(result.image)
    assert not output[pixels[..., 3] == 0].any()
    assert (output[pixels[..., 3] == 255, 3] == 255).all()
    assert np.count_nonzero(compute_region_sizes(result.indices) < 12) == 1
    assert "left 1 smaller region" in result.report["notes"][0]
    sse = compute_squared_errors(to_rgba(pixels), output).sum()
    assert result.report["distortion"]["sse"] == pytest.approx(sse)


def test_min_region_applies_to_each_frame_under_min_psnr():
    path = save_image(
        "moving.png", make_photo(), save_all=True, append_images=[Image.fromarray(make_photo(1))]
    )
    result = quantize(path, min_psnr=22, min_region=10)
    assert result.report["distortion"]["psnr"] >= 22
    assert min(compute_region_sizes(frame).min() for frame in result.indices) >= 10
