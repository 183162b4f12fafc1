"""`kmeans` on points that are not colors."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_moons

from quantize import UsageError, kmeans
from quantize.cluster import METHODS

TEXTBOOK = {"swaps": 0, "tol": 0}
TIED_POINTS = [[-3, 0], [3, 0], [0, 1], [0, -1], [0, 2], [0, -2]]


def make_blobs(count, dimensions, k=4, center_stddev=3):
    random = np.random.default_rng(count + dimensions)
    centers = random.normal(0, center_stddev, (k, dimensions))
    return centers[np.arange(count) % k] + random.normal(size=(count, dimensions))


def compute_squared_distances(points, centers):
    return ((points[:, None] - centers) ** 2).sum(axis=2)


def run_reference_lloyd(points, weights, centers):
    history, labels = [centers], None
    while True:
        previous_labels, labels = (
            labels,
            compute_squared_distances(points, history[-1]).argmin(axis=1),
        )
        members = (labels == np.arange(len(centers))[:, None]) * weights
        history.append(members @ points / members.sum(axis=1, keepdims=True))
        if np.array_equal(previous_labels, labels):
            return np.array(history), labels


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-30), (-1e30, 1e25)])
@pytest.mark.parametrize("shape", [(200, 1), (300, 2), (5000, 3), (400, 20)])
def test_textbook_lloyd_agrees_with_numpy_at_each_step(shape, offset, scale):
    points = make_blobs(*shape) * scale + offset
    weights = np.random.default_rng(0).uniform(0.1, 3, len(points))
    history, labels = run_reference_lloyd(points - offset, weights, points[:5] - offset)
    fit = kmeans(points, 5, weights=weights, centers=points[:5], **TEXTBOOK)
    assert fit.history.shape == history.shape
    assert np.abs(fit.history - offset - history).max() < 1e-5 * scale
    assert np.array_equal(fit.labels, labels)


@pytest.mark.parametrize("labels", [[0, 1, 0, 0, 1, 1], [0, 1, 1, 1, 0, 0]])
@pytest.mark.parametrize("centers", [None, [[-1, 0], [1, 0]]])
def test_tied_point_keeps_its_label(labels, centers):
    fit = kmeans(TIED_POINTS, 2, labels=labels, centers=centers, **TEXTBOOK)
    assert (fit.labels.tolist(), fit.centers.tolist(), fit.cost) == (labels, [[-1, 0], [1, 0]], 22)


def test_initially_stable_labels_change_after_the_centers_move():
    fit = kmeans([[0], [4], [5], [6]], 2, centers=[[3], [5.5]], labels=[0, 0, 1, 1], **TEXTBOOK)
    assert fit.labels.tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("options", [{}, TEXTBOOK])
def test_max_iter_leaves_labels_that_match_the_centers(options):
    points = make_blobs(500, 2)
    fit = kmeans(points, 7, max_iter=2, **options)
    assert len(fit.history) <= 3
    assert np.array_equal(fit.labels, compute_squared_distances(points, fit.centers).argmin(axis=1))


@pytest.mark.parametrize("count", [200, 5000])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_separate_clusters_from_given_centers(method, count):
    points = make_blobs(count, 5, center_stddev=20) + 1e6
    points.flags.writeable = False
    fit = kmeans(points, 4, method=method, centers=points[:4], restarts=1)
    assert np.array_equal(fit.labels, np.arange(count) % 4)
    assert np.array_equal(fit.history[[0, -1]], [points[:4], fit.centers])
    assert fit.cost == pytest.approx(
        compute_squared_distances(points, fit.centers).min(axis=1).sum()
    )
    assert (compute_squared_distances(points, fit.centers).min(axis=0) == 0).all() == (
        method == "medoids"
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("points", "k"), [([[7]], 1), ([[1, 2]] * 5, 3), ([[0], [1], [5]], 3)])
def test_cost_is_zero_when_k_covers_the_distinct_points(method, points, k):
    fit = kmeans(points, k, method=method)
    assert (fit.cost, len(fit.centers)) == (0, k)


def test_spectral_clustering_separates_two_moons():
    points, moons = make_moons(3000, noise=0.05, random_state=0)
    assert (kmeans(points, 2, method="spectral").labels == moons).mean() in (0, 1)


def test_bandwidth_is_in_the_units_of_the_points():
    points = make_blobs(200, 2)
    wide, narrow = (
        kmeans(points * unit, 3, method="kernel", bandwidth=unit) for unit in (1, 2**-20)
    )
    assert np.array_equal(wide.labels, narrow.labels)


def test_zero_weight_point_is_labeled_but_not_fitted():
    fit = kmeans([[0], [2], [10], [1000]], 2, weights=[1, 3, 1, 0])
    assert fit.centers[fit.labels].ravel().tolist() == [1.5, 1.5, 10, 10]


def test_coreset_includes_rare_outliers():
    points = make_blobs(50_000, 6)
    points[[5, 777]] += 1e4
    assert np.bincount(kmeans(points, 5).labels).min() == 2


@pytest.mark.parametrize("shape", [(300, 2), (20_000, 2), (20_000, 16)])
def test_default_cost_is_at_most_scikit_learns(shape):
    points = make_blobs(*shape, k=12)
    assert kmeans(points, 12).cost <= 1.0001 * KMeans(12, random_state=0).fit(points).inertia_


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": [[np.nan], [1]]}, "NaN"),
        ({"points": np.empty((0, 2))}, "no points"),
        ({"points": [1, 2]}, "shape"),
        ({"points": np.ma.masked_equal(TIED_POINTS, 3)}, "masked"),
        ({"points": [[1], [1, 2]]}, "real numbers"),
        ({"points": [[1e308], [-1e308]]}, "extent of points"),
        ({"k": 7}, "more than"),
        ({"k": "auto"}, "whole number"),
        ({"weights": [-1] * 6}, "negative"),
        ({"weights": [0] * 6}, "any weight"),
        ({"centers": [[0, 0]]}, "shape"),
        ({"labels": [2] * 6}, "from 0 to 1"),
        ({"labels": [0] * 6}, "each of the 2"),
        ({"dither": "bayer"}, "no option"),
        ({"bandwidth": 1}, "kernel"),
    ],
)
def test_invalid_arguments_raise_usage_error(arguments, message):
    with pytest.raises(UsageError, match=message):
        kmeans(**{"points": TIED_POINTS, "k": 2} | arguments)


def make_skewed_data(kind, count, dimensions):
    """Return points and weights whose cost is concentrated in a few of them."""
    random, shape = np.random.default_rng(0), (count, dimensions)
    sparse = np.rint(random.lognormal(3, 2.5, shape) * (random.random(shape) < 0.3))
    weights = np.ones(count)
    match kind:
        case "outliers":
            sparse[:3, 1] = 5e6
        case "extreme outlier":
            sparse[0, 1] = 1e12
        case "pareto":
            return random.pareto(0.5, shape), weights
        case "duplicates":
            return sparse[random.zipf(1.3, count) % 400], weights
        case "weights":
            return make_blobs(*shape), random.lognormal(0, 5, count)
    return sparse, weights


@pytest.mark.parametrize("kind", ["outliers", "extreme outlier", "pareto", "duplicates", "weights"])
@pytest.mark.parametrize(
    ("count", "dimensions", "k"), [(20_000, 3, 50), (2000, 10, 8), (8000, 8, 30)]
)
def test_cost_on_skewed_data_is_at_most_scikit_learns(kind, count, dimensions, k):
    points, weights = make_skewed_data(kind, count, dimensions)
    reference = KMeans(k, random_state=0).fit(points, sample_weight=weights)
    result = kmeans(points, k, weights=weights)
    assert result.cost <= 1.0001 * reference.inertia_
    assert result.cost == pytest.approx(
        weights @ compute_squared_distances(points, result.centers).min(axis=1)
    )


@pytest.mark.parametrize("method", ["lloyd", "minibatch", "fuzzy", "medoids"])
@pytest.mark.parametrize("distance", [1e7, 1e12 + 0.3, -1e30, 1e100])
def test_distant_point_does_not_change_the_other_clusters(method, distance):
    points = make_blobs(400, 3, center_stddev=30)
    result = kmeans(np.vstack([points, [distance] * 3]), 5, method=method, restarts=3)
    assert result.centers[result.labels[-1]].tolist() == [distance] * 3
    assert result.cost == pytest.approx(kmeans(points, 4, method=method).cost, rel=0.05)


def test_distant_groups_are_clustered_at_full_precision():
    points = make_blobs(400, 2, center_stddev=30)
    result = kmeans(np.vstack([points, points + 1e10, points - [0, 1e12]]), 12)
    assert result.cost == pytest.approx(3 * kmeans(points, 4).cost, rel=1e-4)


def test_distant_point_of_zero_weight_is_labeled_and_costs_no_precision():
    result = kmeans([[0], [1], [10], [11], [1e40], [-1e9]], 2, weights=[1, 1, 1, 1, 0, 0])
    assert result.centers[result.labels[[0, 2, 5]]].ravel().tolist() == [0.5, 10.5, 0.5]


def test_textbook_lloyd_reaches_a_fixed_point_in_a_distant_group():
    points = np.array([[0], [1], [2], [3], [4], [1e12], [1e12 + 2], [1e12 + 10], [1e12 + 14]])
    result = kmeans(points, 3, centers=points[[0, 5, 6]], **TEXTBOOK)
    assert np.array_equal(result.history[0], points[[0, 5, 6]])
    assert sorted(result.centers.ravel()) == [2, 1e12 + 1, 1e12 + 12]


def test_duplicates_have_zero_cost_with_enough_centers():
    assert kmeans(np.tile(make_blobs(7, 3), (300, 1)), 7).cost == 0


@pytest.mark.parametrize("first_center", [0, 1e12])
def test_textbook_lloyd_with_an_outlier_agrees_with_numpy_at_each_step(first_center):
    points = np.vstack([make_blobs(300, 2), make_blobs(200, 2) + 1e9, [1e12, 1e12]])
    points[-1] = points[-1] if first_center else points[0] + 1
    centers = points[[-1, 1, 2, 300, 301]]
    history, labels = run_reference_lloyd(points, np.ones(len(points)), centers)
    result = kmeans(points, 5, centers=centers, **TEXTBOOK)
    assert np.array_equal(result.labels, labels)
    np.testing.assert_allclose(result.history, history, rtol=0, atol=1e-3)


@pytest.mark.parametrize("method", ["kernel", "spectral"])
@pytest.mark.parametrize(("count", "offset"), [(100, 1e12), (20, 1e30)])
def test_pairwise_methods_refuse_clusters_that_float32_cannot_resolve(method, count, offset):
    points = np.vstack([make_blobs(200, 2), make_blobs(count, 2) + offset])
    with pytest.raises(UsageError, match=f"{method}.*float32"):
        kmeans(points, 2, method=method)
