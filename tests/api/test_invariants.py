"""Invariants of the Python API, on seeded random images."""

import doctest
import io
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from quantize import QuantizeError, UsageError, quantize
from quantize.api import images, measure, points
from quantize.color.histogram import count_colors, merge_histograms
from quantize.color.pixels import pack_array
from tests.images import (
    SAMPLES,
    compute_squared_errors,
    get_colors,
    make_photo,
    make_sprite,
    open_image,
    save_image,
    to_rgba,
)


def make_random_pixels(seed):
    """Return one of six kinds of RGB or RGBA image, selected by `seed`."""
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 50, 2))
    min_level = random.integers(0, 250)
    return [
        make_photo(seed),
        make_sprite(seed),
        random.integers(0, 256, (*shape, 4), np.uint8),
        random.integers(min_level, min_level + 4, (*shape, 3), np.uint8),
        random.integers(0, 256, (20, 4), np.uint8)[random.integers(0, 20, shape)]
        | np.uint8([0, 0, 0, 252]),
        random.choice(np.uint8([0, 1, 2, 255]), (*shape, 4)),
    ][seed % 6]


@pytest.mark.parametrize("seed", range(72))
def test_color_count_nearest_entries_and_report_are_exact(seed):
    random = np.random.default_rng(seed)
    pixels, k = make_random_pixels(seed), int(random.choice([2, 3, 5, 16, 40, 256, 300]))
    variants = [{}, {"sample": 20}, {"effort": "fast"}, {"init": "random", "swaps": 0, "tol": 0}]
    options = variants[seed // 6 % 4]
    result = quantize(pixels, k, seed=seed, **options)
    result.save("out.png")
    before, after, report = to_rgba(pixels), to_rgba("out.png"), result.report
    palette = np.array([entry["rgba"] for entry in report["palette"]])

    assert len(get_colors(after)) == report["colors"] == min(k, len(get_colors(before)))
    assert np.array_equal(palette[result.indices], after)
    assert (after[before[..., 3] == 0] == 0).all()
    assert (after[before[..., 3] == 255, 3] == 255).all()

    errors = compute_squared_errors(before, after)
    entry_errors = compute_squared_errors(before[:, :, None], palette)
    entry_errors[(before[..., 3:] == 255) & (palette[:, 3] < 255)] = np.inf
    assert np.allclose(errors, entry_errors.min(axis=2), atol=0.02)
    assert report["distortion"]["sse"] == pytest.approx(errors.sum())
    assert report["distortion"]["max_error"] == pytest.approx(errors.max() ** 0.5)
    assert report["distinct_colors"] == len(get_colors(before))
    expected_counts = np.bincount(result.indices.ravel()).tolist()
    assert [entry["pixels"] for entry in report["palette"]] == expected_counts

    sort_keys = [
        (alpha > 0, alpha == 255, -entry["pixels"])
        for alpha, entry in zip(palette[:, 3], report["palette"], strict=True)
    ]
    assert sort_keys == sorted(sort_keys)
    assert report["fit"]["cost_history"] == sorted(report["fit"]["cost_history"], reverse=True)
    json.dumps(report, allow_nan=False)


@pytest.mark.parametrize(
    "options",
    [{}, {"dither": "floyd-steinberg"}, {"dither": "bayer"}, {"space": "oklab"}, {"web": True}],
)
@pytest.mark.parametrize("pixels", [make_photo(), make_sprite()])
def test_quantizing_output_again_is_lossless(pixels, options):
    quantize(pixels, 12, **options).save("once.png")
    second_result = quantize("once.png", 12, **options)
    assert np.array_equal(to_rgba(second_result.image), to_rgba("once.png"))
    assert second_result.report["distortion"] == {"sse": 0, "mse": 0, "psnr": None, "max_error": 0}


@pytest.mark.parametrize("sample", [None, 10, "50%"])
def test_color_count_is_exact_when_rounding_merges_centers(sample):
    adjacent_colors = np.uint8(np.indices((7, 7, 7)).reshape(3, 1, -1).T[:257] + 100)
    assert len(get_colors(to_rgba(quantize(adjacent_colors, 256, sample=sample).image))) == 256
    near_white = np.full((40, 40), 250, np.uint8)
    near_white[0, :2] = 251, 249
    assert len(get_colors(to_rgba(quantize(near_white, 2, sample=sample).image))) == 2


@pytest.mark.parametrize("options", [{}, {"dither": "atkinson"}, {"web": True}])
def test_output_is_independent_of_thread_count(options):
    pixels = make_photo(1, 1100, 1000)
    single_threaded, multithreaded = (quantize(pixels, 20, jobs=jobs, **options) for jobs in (1, 3))
    assert single_threaded.encode() == multithreaded.encode()
    assert single_threaded.report["distortion"] == multithreaded.report["distortion"]


def test_histogram_matches_numpy_after_growth_and_merging():
    pixels = pack_array(np.random.default_rng(0).integers(0, 80, (700, 500, 3), np.uint8))
    colors, counts = np.unique(pixels, return_counts=True)
    for histogram in (
        count_colors([pixels]),
        merge_histograms(count_colors([chunk]) for chunk in np.split(pixels, 7)),
    ):
        order = histogram.colors.argsort()
        assert np.array_equal(histogram.colors[order], colors)
        assert np.array_equal(histogram.weights[order], counts)
        assert (np.diff(histogram.morton_codes.astype(int)) > 0).all()


def test_local_search_has_lower_mse_than_plain_lloyd():
    def sum_mse(**options):
        runs = itertools.product(("coffee.png", "chelsea.png", "rocket.jpg"), range(3))
        results = (quantize(SAMPLES / name, 64, seed=seed, **options) for name, seed in runs)
        return sum(result.report["distortion"]["mse"] for result in results)

    assert sum_mse(effort="best") < sum_mse() < sum_mse(swaps=0, tol=0)
    assert sum_mse(effort="fast") < 1.07 * sum_mse(effort="best")


@pytest.mark.parametrize(
    ("options", "stop_reason"),
    [
        ({"max_iter": 2}, "max-iter"),
        ({"tol": 0.01}, "tol"),
        ({"tol": 0}, "fixed-point"),
        ({"tol": 0, "swaps": 0}, "fixed-point"),
    ],
)
def test_report_has_stop_reason(options, stop_reason):
    fit = quantize(make_photo(), 8, **options).report["fit"]
    assert (fit["stopped"], fit["converged"]) == (stop_reason, stop_reason != "max-iter")
    assert fit["iterations"] == len(fit["cost_history"]) <= options.get("max_iter", 1000)


def test_rgb_of_transparent_pixels_and_opaque_alpha_channel_are_ignored():
    first, second = make_sprite(), make_sprite()
    second[second[..., 3] == 0, :3] = 200
    assert quantize(first, 8).encode() == quantize(second, 8).encode()
    assert quantize(to_rgba(make_photo()), 8).encode() == quantize(make_photo(), 8).encode()


@pytest.mark.parametrize("options", [{}, {"space": "oklab"}, {"resize": "20x20"}])
def test_translucent_edges_are_not_darkened(options):
    pixels = make_sprite()
    pixels[..., :3] = np.where(pixels[..., 3:] > 0, (255, 220, 40), 0)
    palette = quantize(pixels, 6, **options).palette.astype(int)
    assert np.abs(palette[palette[:, 3] > 0, :3] - (255, 220, 40)).max() <= 8


def test_k_1_is_rejected_for_mixed_transparent_and_visible_pixels():
    with pytest.raises(QuantizeError, match="k=2"):
        quantize(make_sprite(), 1)
    assert quantize(np.zeros((3, 3, 4), np.uint8), 1).palette.tolist() == [[0, 0, 0, 0]]


def test_background_and_alpha_threshold_are_applied():
    pixels = np.uint8([[(255, 0, 0, 0), (255, 0, 0, 99), (255, 0, 0, 100)]])
    assert to_rgba(quantize(pixels, alpha_threshold=100).image)[0, :, 3].tolist() == [0, 0, 255]
    assert to_rgba(quantize(pixels, background="blue").image)[0].tolist() == [
        [0, 0, 255, 255],
        [99, 0, 156, 255],
        [100, 0, 155, 255],
    ]


def test_resize_fits_inside_and_never_enlarges():
    assert quantize(make_photo(), 4, resize="32x100").image.size == (32, 24)
    for size in ("32x", "x24", "50%", " 32 X 99", (None, 24)):
        assert quantize(make_photo(), 4, resize=size).image.size == (32, 24)
    assert quantize(make_photo(), 4, resize=(500, 500)).image.size == (64, 48)


@pytest.mark.parametrize("method", ["lloyd", "minibatch", "fuzzy"])
@pytest.mark.parametrize("pixels", [make_photo(), make_sprite()])
def test_pinned_colors_are_exact(pixels, method):
    pixels = pixels.copy()
    pixels[24, 24, :3] = (228, 0, 43)
    result = quantize(pixels, 6, pin=["#e4002b", "white"], method=method)
    assert {"#e4002b", "#ffffff"} <= {entry["hex"] for entry in result.report["palette"]}
    assert result.report["colors"] == 6
    assert to_rgba(result.image)[24, 24].tolist() == [228, 0, 43, 255]


def test_dominant_color_is_most_frequent_in_cluster():
    (entry,) = quantize(np.uint8([[10], [10], [40]]), 1).report["palette"]
    assert (entry["hex"], entry["dominant_hex"]) == ("#141414", "#0a0a0a")


def test_path_image_and_array_give_equal_output_and_are_not_mutated():
    pixels = make_photo()
    sources = [
        "in.png",
        Path("in.png"),
        open_image("in.png"),
        Image.fromarray(pixels),
        pixels,
        np.asfortranarray(pixels),
        np.asarray(open_image("in.png")),
    ]
    assert len({quantize(source, 5).encode() for source in sources}) == 1
    assert np.array_equal(pixels, make_photo())


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 90, 3), (90, 1, 4), (5, 5), (5, 5, 2)])
def test_tiny_image_is_lossless(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert np.array_equal(
        to_rgba(quantize(save_image("tiny.png", pixels), 256).image), to_rgba(pixels)
    )


@pytest.mark.parametrize(
    "options",
    [{"k": 0}, {"k": 2.5}, {"k": True}, {"colours": 4}, {"tol": float("nan")}, {"use_palette": []}],
)
def test_invalid_option_raises_usage_error(options):
    with pytest.raises(UsageError):
        quantize(make_photo(), **options)


def test_docstring_examples_pass():
    assert [doctest.testmod(module) for module in (images, points, measure)] == [
        (0, 3),
        (0, 1),
        (0, 4),
    ]


def test_bytes_and_file_objects_are_read_and_written():
    data, expected = Path("in.png").read_bytes(), quantize("in.png", 4).encode("gif")
    stream_at_end = io.BytesIO()
    stream_at_end.write(data)
    with open("in.png", "rb") as file:
        for source in (data, bytearray(data), memoryview(data), file, stream_at_end):
            result, output = quantize(source, 4), io.BytesIO()
            result.save(output, "gif")
            assert output.getvalue() == expected
            assert result.report["bytes"] == {"input": len(data), "output": len(expected)}
    assert quantize(data, 4, format="gif").encode() == expected
    with pytest.raises(UsageError, match="binary file"):
        quantize(io.StringIO("text"))


def test_save_retries_short_writes():
    class ShortWriteStream(io.BytesIO):
        def write(self, data):
            return super().write(data[:100])

    result = quantize(make_photo())
    result.save(output := ShortWriteStream())
    assert output.getvalue() == result.encode()


def test_mutating_result_attributes_does_not_change_encoding():
    result = quantize(make_photo(), 4)
    before = result.encode()
    result.indices[:], result.palette[:] = 200, 0
    result.image.paste(1, (0, 0, 20, 20))
    result.report["palette"].clear()
    assert result.encode() == before


def test_resize_preserves_color_at_low_alpha():
    pixels = make_sprite(size=200) // np.uint8([1, 1, 1, 20])
    pixels[..., :3] = 90, 120, 40
    assert get_colors(quantize(pixels, resize="83x83", alpha_threshold=1).palette) == {
        (0, 0, 0, 0),
        (90, 120, 40, 255),
    }


@pytest.mark.parametrize("margin", [0, 255])
def test_uniform_margin_does_not_lower_k_for_min_psnr(margin):
    padded = np.pad(to_rgba(make_photo()), [(99, 99), (99, 99), (0, 0)], constant_values=margin)
    unpadded_k, padded_k = (
        quantize(pixels, min_psnr=30).report["k"] for pixels in (make_photo(), padded)
    )
    assert unpadded_k <= padded_k <= unpadded_k + 3


def test_dominant_colors_under_dithering_are_input_colors():
    pixels = np.full((8, 8), 100, np.uint8)
    report = quantize(pixels, use_palette="black,white,red", dither="floyd-steinberg").report
    assert [entry["dominant_hex"] for entry in report["palette"]] == ["#646464", "#646464", None]


@pytest.mark.parametrize("options", [{"web": True}, {"resize": "9x9"}])
def test_side_over_one_million_pixels_is_rejected_by_web_and_resize(options):
    with pytest.raises(QuantizeError, match="1,000,000"):
        quantize(np.zeros((1, 1_000_001), np.uint8), **options)


def test_lazy_report_is_unaffected_by_mutated_input():
    for pixels in (make_photo(0, 200, 200), make_sprite(0, 200)):
        expected, result = quantize(pixels, 5).report, quantize(pixels, 5)
        pixels[:], result.indices[:] = 0, 0
        assert result.report | {"seconds": 0} == expected | {"seconds": 0}


def test_cost_of_sampled_fit_approximates_full_sse():
    report = quantize(make_photo(0, 800, 900), 8).report
    assert report["fit"]["cost_history"][-1] == pytest.approx(report["distortion"]["sse"], rel=0.03)


@pytest.mark.parametrize(("channel_count", "mode"), [(3, "RGB"), (4, "RGBA")])
@pytest.mark.parametrize("row_count", [2, 500])
def test_ambiguous_2d_array_error_names_both_interpretations(row_count, channel_count, mode):
    colors = np.resize(
        np.uint8([[200, 0, 9, 99], [0, 50, 9, 99]])[:, :channel_count], (row_count, channel_count)
    )
    expected = rf"array\[None\] for {row_count} {mode} colors, or array\[\.\.\., None\] for a gray"
    with pytest.raises(UsageError, match=expected):
        quantize(colors, 4)
    as_colors, as_gray = quantize(colors[None], 8), quantize(colors[..., None], 8)
    assert np.array_equal(as_colors.palette[as_colors.indices][0], colors)
    assert np.array_equal(as_gray.palette[as_gray.indices][..., 0], colors)


def test_masked_array_is_rejected():
    with pytest.raises(UsageError, match="masked"):
        quantize(np.ma.masked_greater(make_photo(), 100))
