"""The methods besides Lloyd's."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel

from quantize import kmeans, quantize
from quantize.cluster import METHODS, fuzzy
from quantize.cluster.points import WeightedPoints
from tests.images import SAMPLES, get_colors, make_photo, make_sprite, to_rgba


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "image", [make_photo(), make_sprite(), make_photo(0, 2, 4)], ids=["photo", "sprite", "tiny"]
)
@pytest.mark.parametrize("k", [2, 7])
def test_every_method_respects_k_and_alpha_and_is_deterministic(image, method, k):
    result = quantize(image, k, method=method)
    input_pixels, output_pixels = to_rgba(image), to_rgba(result.image)
    assert 2 <= len(get_colors(output_pixels)) == result.report["colors"] <= k
    assert (output_pixels[input_pixels[..., 3] == 0] == 0).all()
    assert (output_pixels[input_pixels[..., 3] == 255, 3] == 255).all()
    assert result.encode() == quantize(image, k, method=method).encode()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_supports_k_of_one(method):
    assert quantize(make_photo(), 1, method=method).report["colors"] == 1


@pytest.mark.parametrize("method", ["minibatch", "fuzzy", "medoids"])
def test_mse_is_within_25_percent_of_lloyd(method):
    errors = [
        quantize(SAMPLES / "chelsea.png", 16, method=name).report["distortion"]["mse"]
        for name in ("lloyd", method)
    ]
    assert errors[0] < errors[1] < 1.25 * errors[0]


@pytest.mark.parametrize("fuzziness", [1.3, 2, 3])
def test_a_fuzzy_step_matches_numpy(fuzziness):
    random = np.random.default_rng(0)
    rows, weights, centers = (
        random.uniform(0, 255, (200, 3)),
        random.integers(1, 9, 200),
        random.uniform(0, 255, (5, 3)),
    )
    squared = ((rows[:, None] - centers) ** 2).sum(axis=2)
    memberships = 1 / ((squared[:, :, None] / squared[:, None]) ** (1 / (fuzziness - 1))).sum(
        axis=2
    )
    coefficients = weights[:, None] * memberships**fuzziness
    next_centers, cost = fuzzy.update_centers(WeightedPoints(rows.T, weights), centers, fuzziness)
    assert np.allclose(
        next_centers, coefficients.T @ rows / coefficients.sum(axis=0)[:, None], atol=0.01
    )
    assert cost == pytest.approx((coefficients * squared).sum(), rel=1e-4)


@pytest.mark.parametrize("space", ["rgb", "oklab"])
@pytest.mark.parametrize(
    "image", [make_photo(), make_sprite(), make_photo(0, 8, 8)], ids=["photo", "sprite", "tiny"]
)
def test_medoids_are_colors_of_the_image(image, space):
    assert get_colors(
        to_rgba(quantize(image, 9, method="medoids", space=space).image)
    ) <= get_colors(to_rgba(image))


@pytest.mark.parametrize("seed", range(3))
def test_no_swap_improves_the_medoids(seed):
    rows = make_photo(seed, 5, 6).reshape(-1, 3)

    def compute_cost(medoids):
        return np.linalg.norm(rows[:, None] - np.array(medoids, float), axis=2).min(axis=1).sum()

    actual = quantize(rows[None], 3, method="medoids", tol=0).palette
    swaps = ([*kept, row] for kept in itertools.combinations(actual, 2) for row in rows)
    assert compute_cost(actual) <= 1.0001 * min(map(compute_cost, swaps))


def test_medoid_is_robust_to_an_outlier():
    assert quantize(np.uint8([[10, 11, 12, 13, 255]]), 1, method="medoids").palette.tolist() == [
        [12] * 3
    ]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [500, 10_000])
@pytest.mark.parametrize("method", ["spectral", "kernel"])
def test_pairwise_methods_separate_moons_and_rings(method, count, seed):
    if method == "spectral":
        plane, expected_labels = make_moons(count, noise=0.05, random_state=seed)
    else:
        plane, expected_labels = make_circles(count, noise=0.04, factor=0.3, random_state=seed)
    image = np.column_stack([128 + 70 * (plane - plane.mean(axis=0)), np.full(count, 128)]).astype(
        np.uint8
    )[None]
    result = quantize(image, 2, method=method, seed=seed)
    assert adjusted_rand_score(expected_labels, result.indices[0]) > 0.99
    assert adjusted_rand_score(expected_labels, quantize(image, 2).indices[0]) < 0.5
    assert np.linalg.norm(np.subtract(*result.palette.astype(float))) > 20


def score_fit(points, expected_labels, method, **options):
    """Return the adjusted Rand index over the leading points, which have `expected_labels`."""
    labels = kmeans(points, max(expected_labels) + 1, method=method, **options).labels
    return adjusted_rand_score(expected_labels, labels[: len(expected_labels)])


@pytest.mark.parametrize("method", ["kernel", "spectral"])
@pytest.mark.parametrize(("count", "seed_count"), [(100, 10), (300, 5), (5000, 1)])
def test_defaults_separate_moons_and_close_rings(method, count, seed_count):
    for seed in range(seed_count):
        moons = make_moons(count, noise=0.06, random_state=seed)
        rings = make_circles(count, factor=0.5, noise=0.05, random_state=seed)
        assert score_fit(*moons, method, seed=seed) >= 0.95
        assert score_fit(*rings, method, seed=seed) >= 0.95


@pytest.mark.parametrize("method", ["kernel", "spectral"])
def test_duplicates_and_outlier_pairs_do_not_split_moons(method):
    points, labels = make_moons(200, noise=0.06, random_state=0)
    repeats = np.random.default_rng(0).integers(1, 9, len(points))
    assert score_fit(points.repeat(repeats, axis=0), labels.repeat(repeats), method) == 1
    outliers = [(5, 5), (5, 5.02), (-4, 3), (-4.02, 3)]
    assert score_fit(np.vstack([points, outliers]), labels, method) == 1


@pytest.mark.parametrize("method", ["kernel", "spectral"])
def test_one_repeated_point_is_a_cluster(method):
    points, labels = make_moons(200, noise=0.06, random_state=0)
    assert score_fit(np.vstack([points, [(4, 4)] * 50]), [*labels, *[2] * 50], method) == 1


@pytest.mark.parametrize(
    ("counts", "centers", "deviations"),
    [
        ([100, 100, 100], [(0, 0), (7, 0), (3, 6)], 1),
        ([250, 50], [(0, 0), (5, 0)], [0.2, 1]),
        ([300, 6], [(0, 0), (10, 0)], 1),
    ],
)
def test_kernel_separates_blobs_of_any_size_and_density(counts, centers, deviations):
    blobs = make_blobs(counts, centers=centers, cluster_std=deviations, random_state=1)
    assert score_fit(*blobs, "kernel") >= 0.95


def test_kernel_mse_of_a_photograph_is_within_30_percent_of_lloyd():
    lloyd_mse, kernel_mse = (
        quantize(SAMPLES / "rocket.jpg", 6, method=method).report["distortion"]["mse"]
        for method in ("lloyd", "kernel")
    )
    assert kernel_mse < 1.3 * lloyd_mse


@pytest.mark.parametrize("bandwidth", [0.4, 5])
def test_explicit_bandwidth_gives_a_fixed_point_of_that_rbf_kernel(bandwidth):
    points, _ = make_moons(200, noise=0.06, random_state=0)
    labels = kmeans(points, 2, method="kernel", bandwidth=bandwidth).labels
    similarity = rbf_kernel(points, gamma=0.5 / bandwidth**2)
    members = np.eye(2)[labels] / np.bincount(labels)
    distances = (members.T @ similarity @ members).diagonal() - 2 * similarity @ members
    assert np.array_equal(distances.argmin(axis=1), labels)


def test_kernel_history_has_the_start_and_each_iteration():
    points, labels = make_moons(200, noise=0.06, random_state=0)
    history = kmeans(points, 2, method="kernel").history
    assert history.shape == (2, 2, 2)
    assert sorted(history[0, :, 0]) == pytest.approx(
        [points[labels == label, 0].mean() for label in (0, 1)], abs=1e-5
    )
