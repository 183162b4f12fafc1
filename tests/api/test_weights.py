"""`quantize(weights=)`."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image

from quantize import UsageError, quantize
from tests.images import compute_squared_errors, get_colors, make_photo, make_sprite, to_rgba


def make_halves(height=48, width=64):
    """Return an image with no blue in its left half, and the mask of that half."""
    pixels, mask = make_photo(0, height, width), np.indices((height, width))[1] < width // 2
    pixels[..., 2] = np.where(mask, 0, 255)
    return pixels, mask


@pytest.mark.parametrize(
    "options",
    [
        *({"method": method} for method in ("lloyd", "minibatch", "fuzzy", "medoids")),
        {"k": "auto"},
        {"k": 300},
        {"dither": "floyd-steinberg"},
        {"depth": 444},
        {"min_region": 4},
        {"pin": ["black"]},
        {"effort": "best", "tol": 0},
        {"use_palette": [(red, 99, blue) for red in range(0, 256, 20) for blue in (0, 255)]},
    ],
    ids=str,
)
def test_masked_out_pixels_do_not_affect_the_palette(options):
    pixels, mask = make_halves()
    options = {"k": 4} | options
    assert quantize(pixels, **options).palette[:, 2].max() > 200
    assert quantize(pixels, weights=mask, **options).palette[:, 2].max() == 0


def test_image_large_enough_to_be_binned_is_fitted_as_well_as_its_crop():
    pixels, mask = make_halves(300, 400)
    result = quantize(pixels, 8, weights=mask)
    mse = compute_squared_errors(to_rgba(pixels), to_rgba(result.image))[mask].mean()
    assert mse == pytest.approx(quantize(pixels[:, :200], 8).report["distortion"]["mse"], rel=0.02)


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_entry_is_the_weighted_mean_at_any_scale(scale):
    result = quantize(np.uint8([[0, 100]]), 1, weights=scale * np.array([[1, 3]]))
    assert result.palette.tolist() == [[75, 75, 75]]


def test_small_weights_still_place_the_other_entries():
    weights = [[1e12, 1, 3, 1, 3]]
    result = quantize(np.uint8([[0, 100, 104, 200, 204]]), 3, weights=weights)
    assert sorted(result.palette[:, 0]) == [0, 103, 203]


def test_equal_weights_change_nothing():
    options = {"k": 8, "dither": "bayer"}
    expected = quantize(make_photo(), **options).encode()
    assert quantize("in.png", weights=np.full((48, 64), 0.3), **options).encode() == expected


def test_every_pixel_is_mapped_to_its_nearest_entry_and_reported():
    pixels = make_photo()
    weights = np.random.default_rng(0).random((48, 64)) * make_halves()[1]
    result = pickle.loads(pickle.dumps(quantize(pixels, 6, weights=weights)))
    distances = ((pixels[:, :, None] - result.palette.astype(int)) ** 2).sum(-1)
    assert np.array_equal(((pixels - np.asarray(result, int)) ** 2).sum(-1), distances.min(-1))
    assert result.report["distortion"]["sse"] == distances.min(-1).sum()
    assert result.report["distinct_colors"] == len(get_colors(pixels))
    counts = [entry["pixels"] for entry in result.report["palette"]]
    assert counts == np.bincount(result.indices.ravel()).tolist()


@pytest.mark.parametrize("k", [2, 8, "auto"])
@pytest.mark.parametrize("alpha_range", [(255, 255), (1, 254), (0, 99)])
def test_transparent_and_opaque_pixels_keep_their_alpha(alpha_range, k):
    pixels = make_sprite()
    alpha = pixels[..., 3]
    mask = (alpha_range[0] <= alpha) & (alpha <= alpha_range[1])
    output = to_rgba(quantize(pixels, k, weights=mask).image)[..., 3]
    assert set(output[alpha == 0]) == {0}
    assert set(output[alpha == 255]) == {255}


def test_spare_entries_go_to_masked_out_pixels():
    pixels, mask = make_photo(), np.zeros((48, 64), bool)
    mask[0, :2] = True
    colors = get_colors(np.asarray(quantize(pixels, 5, weights=mask)))
    assert len(colors) == 5
    assert get_colors(pixels[mask]) < colors


def test_auto_k_counts_the_weighted_clusters():
    pixels = np.uint8([[0, 60, 120, 180, 250]]).repeat(20, axis=0)
    assert quantize(pixels, "auto").report["k"] == 5
    assert quantize(pixels, "auto", weights=pixels < 150).report["k"] == 3


@pytest.mark.parametrize("resize", ["50%", "20x"])
def test_weights_are_resized_with_the_image(resize):
    pixels, mask = make_halves()
    mask[:, 20:] = False
    assert (
        quantize(pixels, 4, weights=Image.fromarray(mask), resize=resize).palette[:, 2].max() == 0
    )


@pytest.mark.parametrize("is_spooled", [False, True])
def test_weights_apply_to_every_frame(is_spooled, monkeypatch):
    if is_spooled:
        monkeypatch.setattr("quantize.core.spool.IN_MEMORY_BYTES", 0)
        monkeypatch.setattr("quantize.color.histogram_cache.SPOOLED_SAMPLE_PIXELS", 1000)
        monkeypatch.setattr("quantize.pipeline.MAX_SAMPLE_COLORS", 10)
    pixels, mask = make_halves()
    frames = [pixels.copy(), pixels.copy()]
    frames[0][mask], frames[1][mask] = (10, 0, 0), (0, 20, 0)
    result = quantize(frames, 2, fps=5, weights=mask)
    assert result._quantization.builder.histograms.is_sampled == is_spooled
    assert get_colors(result.palette) == {(10, 0, 0), (0, 20, 0)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"web": True}, "weights= and web=True both"),
        ({"quality": 80}, "weights= and quality= both"),
        ({"max_bytes": 9000}, "max_bytes"),
        ({"min_psnr": 20}, "min_psnr= measures every pixel"),
        ({"accents": True}, "accents"),
        ({"sample": 100}, "sample"),
        ({"use_palette": ["red"]}, "fits nothing"),
        ({"method": "kernel"}, 'needs method="lloyd"'),
        ({"weights": np.ones((64, 48))}, r"shape, \(48, 64\), not \(64, 48\)"),
        ({"weights": np.ones((64, 48)), "resize": "50%"}, "after resize"),
        ({"weights": np.ones((48, 64, 1))}, r"shape \(height, width\)"),
        ({"weights": "mask.png"}, "booleans or numbers"),
        ({"weights": np.zeros((48, 64))}, "not all be 0"),
        ({"weights": -np.ones((48, 64))}, "non-negative"),
        ({"weights": np.full((48, 64), np.nan)}, "finite"),
    ],
)
def test_unusable_weights_are_rejected(options, message):
    with pytest.raises(UsageError, match=message):
        quantize(make_photo(), **{"weights": make_halves()[1]} | options)


def test_weights_are_rejected_where_they_cannot_apply():
    sprite, pages = make_sprite(), io.BytesIO()
    with pytest.raises(UsageError, match="not transparent"):
        quantize(sprite, weights=sprite[..., 3] == 0)
    with pytest.raises(UsageError, match="needs k= for a video or frames"):
        quantize([sprite, sprite], fps=5, weights=sprite[..., 3])
    other = Image.fromarray(make_photo())
    Image.fromarray(sprite).save(pages, "tiff", save_all=True, append_images=[other])
    with pytest.raises(UsageError, match="pages of one size"):
        quantize(pages, weights=sprite[..., 3])
