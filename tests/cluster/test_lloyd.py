"""The theory of k-means, checked on the kernels."""

import itertools
import math
import weakref

import numpy as np
import pytest
from sklearn.cluster import KMeans

from quantize import cluster
from quantize.cluster.points import WeightedPoints
from quantize.cluster.seeding import InitialState, seed_centers
from quantize.color.histogram import count_colors
from quantize.color.pixels import pack_array
from quantize.color.spaces import SRGB, WorkingSpace
from quantize.kernels.cluster_merge import merge_clusters
from quantize.kernels.lloyd import run_lloyd
from quantize.kernels.nearest import MOVE_COUNT, assign_points
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings
from tests.images import make_photo

TEXTBOOK = resolve_settings(UserOptions({"swaps": 0, "tol": 0})).palette.clustering
EMPTY_START = InitialState(np.empty((0, 3)))


def make_points(rows, weights=None):
    rows = np.array(rows, float)
    rows = np.pad(rows, [(0, 0), (0, max(0, 3 - rows.shape[1]))])
    return WeightedPoints(rows.T, np.ones(len(rows)) if weights is None else weights)


def compute_squared_distances(rows, centers):
    return ((rows[:, None] - centers) ** 2).sum(axis=2)


def make_blobs(seed, count=600):
    random = np.random.default_rng(seed)
    return (
        random.normal(0, 12, (count, 3)) + random.uniform(0, 255, (6, 3))[np.arange(count) % 6]
    ).astype(np.float32)


def make_photo_points(seed):
    histogram = count_colors([pack_array(make_photo(seed, 96, 128))])
    return WeightedPoints(
        WorkingSpace("rgb", SRGB).to_coordinates(histogram.colors, 3),
        histogram.weights,
        histogram.morton_codes,
    )


@pytest.mark.parametrize("k", [1, 2, 8, 9, 16, 17, 300])
def test_nearest_matches_brute_force_with_ties_to_the_lowest(k):
    points = make_photo_points(k)
    centers = np.random.default_rng(k).integers(0, 32, (k, 3)) * 8.0
    expected = compute_squared_distances(points.coordinates.T, centers)
    actual = points.assign_nearest(centers)
    assert np.array_equal(actual.labels, expected.argmin(axis=1))
    assert np.array_equal(actual.distances, expected.min(axis=1))
    assert np.array_equal(actual.sums, points.compute_sums(actual.labels, k))


@pytest.mark.parametrize("dimensions", [4, 7])
def test_nearest_matches_brute_force_above_three_dimensions(dimensions):
    rows, centers = np.split(
        np.random.default_rng(0).integers(0, 50, (1040, dimensions)) * 1.0, [1000]
    )
    rows = rows[np.lexsort(rows.T)]
    assert np.array_equal(
        make_points(rows).assign_nearest(centers).labels,
        compute_squared_distances(rows, centers).argmin(axis=1),
    )


def test_four_points_match_a_manual_calculation():
    fit = cluster.fit_clusters(
        make_points([[0], [2], [10], [14]]),
        2,
        TEXTBOOK,
        InitialState(np.array([[0.0, 0, 0], [2, 0, 0]])),
    )
    assert fit.centers[:, 0].tolist() == [1, 12]
    assert fit.cost_history == pytest.approx([224 / 3, 10, 10])
    assert fit.stop_reason == "fixed-point"


@pytest.mark.parametrize("seed", range(4))
def test_textbook_lloyd_agrees_with_numpy_and_scikit_learn(seed):
    rows = make_blobs(seed).astype(float)
    centers, labels, costs = rows[:9].copy(), None, []
    while not np.array_equal(
        labels, labels := compute_squared_distances(rows, centers).argmin(axis=1)
    ):
        centers = np.array([rows[labels == center].mean(axis=0) for center in range(9)])
        costs.append(((rows - centers[labels]) ** 2).sum())
    fit = cluster.fit_clusters(make_points(rows), 9, TEXTBOOK, InitialState(rows[:9]))
    assert fit.stop_reason == "fixed-point"
    assert fit.cost_history == pytest.approx([*costs, costs[-1]], rel=1e-5)
    assert costs == sorted(costs, reverse=True)
    assert np.allclose(fit.centers, centers, atol=1e-3)
    assert np.allclose(
        fit.centers, KMeans(9, init=rows[:9], tol=0).fit(rows).cluster_centers_, atol=1e-3
    )


@pytest.mark.parametrize(("inner", "outer"), [(0, 1), (1, 0)])
def test_tied_point_keeps_its_label(inner, outer):
    points = make_points([(-3, 0), (3, 0), (0, 1), (0, -1), (0, 2), (0, -2)])
    labels = [0, 1, inner, inner, outer, outer]
    clusters = points.create_clusters(np.array([[-1.0, 0, 0], [1, 0, 0]]))
    clusters.labels[:] = labels + [outer] * (len(clusters.labels) - 6)
    assign_points(points.blocks, clusters, 2, 0, 1)
    assert clusters.labels[:6].tolist() == labels
    assert clusters.stats[MOVE_COUNT] == 0


def test_empty_cluster_is_relocated_to_the_farthest_point():
    start = InitialState(np.array([[1.0, 0, 0], [500, 0, 0]]))
    fit = cluster.fit_clusters(
        make_points([[0], [1], [2], [9]]), 2, TEXTBOOK._replace(max_iter=1), start
    )
    assert fit.centers[:, 0].tolist() == [3, 9]
    assert fit.stop_reason == "max-iter"


def test_weights_equal_repeated_points():
    rows, weights = make_blobs(0, 200), np.random.default_rng(0).integers(1, 6, 200)
    weighted = cluster.fit_clusters(make_points(rows, weights), 5, TEXTBOOK, InitialState(rows[:5]))
    repeated = cluster.fit_clusters(
        make_points(rows.repeat(weights, axis=0)), 5, TEXTBOOK, InitialState(rows[:5])
    )
    assert np.allclose(weighted.centers, repeated.centers, atol=1e-4)


def test_plain_kmeans_plus_plus_draws_by_weight_times_squared_distance():
    positions, weights = np.arange(700.0), np.arange(700) % 3 + 1
    points, random = make_points(positions[:, None], weights), np.array([1])
    draws = [
        seed_centers(points, 2, "plain-k-means++", InitialState(np.zeros((1, 3))), random)[1, 0]
        for _ in range(3000)
    ]
    probabilities = weights * positions**2 / (weights @ positions**2)
    for groups in (positions // 100, positions % 3):
        groups = groups.astype(int)
        assert np.bincount(groups[np.array(draws, int)]) / 3000 == pytest.approx(
            np.bincount(groups, probabilities), abs=0.025
        )


@pytest.mark.parametrize("k", [2, 3])
def test_seeding_is_within_its_bound_of_the_optimum_and_greedy_is_better(k):
    rows = make_blobs(k, 7)
    labelings = map(np.array, itertools.product(range(k), repeat=7))
    optimum = min(
        sum(
            rows[labels == label].var(axis=0).sum() * (labels == label).sum()
            for label in set(labels)
        )
        for labels in labelings
    )
    points, random = make_points(rows), np.array([0])
    plain, greedy = (
        np.mean(
            [
                points.assign_nearest(seed_centers(points, k, init, EMPTY_START, random)).cost
                for _ in range(300)
            ]
        )
        for init in ("plain-k-means++", "k-means++")
    )
    assert optimum <= greedy < plain <= 8 * (math.log(k) + 2) * optimum


def test_restarts_and_swaps_escape_a_poor_local_minimum():
    rows = np.random.default_rng(0).normal(0, 3, (300, 3)) + np.repeat(
        [[0, 0, 0], [60, 0, 0], [250, 0, 0]], 100, axis=0
    )

    def compute_costs(**overrides):
        settings = TEXTBOOK._replace(init="random", **overrides)
        return np.array(
            [
                cluster.fit_clusters(
                    make_points(rows), 3, settings._replace(seed=seed), EMPTY_START
                ).cost_history[-1]
                for seed in range(20)
            ]
        )

    best = compute_costs().min()
    assert compute_costs().max() > 10 * best
    assert compute_costs(restarts=12) == pytest.approx(best, rel=1e-4)
    assert compute_costs(swaps=3) == pytest.approx(best, rel=1e-4)


def test_merge_selects_the_cheapest_pair_and_keeps_fixed_centers():
    points = make_points([[0], [3], [50], [54], [100]], [1, 1, 1, 3, 1])
    for fixed_count, expected in (
        (0, [1.5, 50, 54, 100]),
        (1, [0, 50, 54, 100]),
        (2, [0, 3, 53, 100]),
    ):
        clusters = points.create_clusters(points.coordinates.T)
        assign_points(points.blocks, clusters, 5, 0, 1)
        merge_clusters(clusters, 5, 4, fixed_count)
        assert sorted(clusters.centers[0, :4]) == pytest.approx(expected, abs=1e-4)


def test_cells_preserve_the_means_and_the_total_cost():
    points = make_photo_points(0)
    cells = points.aggregate_cells(200)
    assert 200 <= cells.count < 400
    labels = cells.to_point_labels(np.arange(cells.count, dtype=np.int32))
    sums = points.compute_sums(labels, cells.count)
    assert np.allclose(cells.coordinates.T, sums[:, :3] / sums[:, 3:])
    center = np.zeros((1, 3))
    assert cells.assign_nearest(center).cost + cells.within_cell_sse == pytest.approx(
        points.assign_nearest(center).cost, rel=1e-5
    )


@pytest.mark.parametrize("dimensions", [3, 4])
def test_split_cell_gives_the_means_and_cost_of_its_uniform_members(dimensions):
    direction = np.full(dimensions, dimensions**-0.5)
    positions, weights = np.array([-40.0, 40, -3]), np.array([500.0, 700, 1000])
    half_width = 10  # of the third cell, whose variance on each of three axes is 10² / 3
    cells = WeightedPoints(
        np.outer(direction, positions), weights, variances=np.float32([0, 0, half_width**2])
    )
    clusters, costs = cells.create_clusters(np.outer(positions[:2], direction)), np.empty(1)
    run_lloyd(cells.blocks, clusters, 2, 0, 1, 1e-3, 1, costs)

    members = np.concatenate([positions[:2], -3 + half_width * (np.arange(1000) - 499.5) / 500])
    member_weights = np.concatenate([weights[:2], np.ones(1000)])
    labels = (members > 0).astype(int)
    means = np.bincount(labels, members * member_weights) / np.bincount(labels, member_weights)
    assert np.allclose(clusters.centers[:, :2], np.outer(direction, means), atol=1e-3)
    within_cell_sse = 1000 * members[2:].var()
    assert costs[0] + within_cell_sse == pytest.approx(
        member_weights @ (members - means[labels]) ** 2, rel=1e-4
    )


def test_aggregation_cache_evicts_the_oldest_entry():
    points = make_photo_points(0)
    first = weakref.ref(points.aggregate_cells(100))
    for cell_count in range(101, 110):
        points.aggregate_cells(cell_count)
    assert first() is None
