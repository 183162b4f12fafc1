"""`kmeans` against scikit-learn's `KMeans`, each with its defaults."""

import csv
from statistics import fmean

import numpy as np
from sklearn.cluster import KMeans

import quantize
from benchmarks.common import format_verdict, print_table, time_call

# (point count, dimension count, K)
SIZES = [
    (300, 2, 3),
    (5_000, 2, 10),
    (10_000, 8, 10),
    (100_000, 3, 16),
    (100_000, 16, 32),
    (100_000, 128, 32),
    (1_000_000, 2, 16),
    (1_000_000, 16, 16),
]
# The maximum absolute coordinate of a center, in standard deviations.
CENTER_RANGES = {"Separate": 10, "Overlapping": 1.5, "One cloud": 0}
KINDS = (*CENTER_RANGES, "Skewed", "Duplicated")
MIN_LARGE_POINTS = 100_000  # from here the target is twice the speed, and below it equal speed
HELD_OUT_SEEDS = range(100, 110)
MAX_COST_RATIO = 1.0001  # within this ratio, two fits differ only by their tolerances


def generate_points(point_count, dimension_count, k, kind, seed):
    """Return (point_count, dimension_count) points of `kind`, by default from `k` Gaussians."""
    random = np.random.default_rng(seed)
    if kind == "Skewed":
        return random.lognormal(sigma=1.5, size=(point_count, dimension_count))
    if kind == "Duplicated":
        distinct = random.normal(size=(max(point_count // 50, 4 * k), dimension_count))
        return distinct[random.zipf(1.3, point_count) % len(distinct)]
    center_range = CENTER_RANGES[kind]
    centers = random.uniform(-center_range, center_range, (k, dimension_count))
    return centers[random.integers(k, size=point_count)] + random.normal(
        size=(point_count, dimension_count)
    )


def build_row(point_count, dimension_count, k, kind):
    """Return a row of means over several seeds, because one data set can favor either fit."""
    seeds, repeats = (range(10), 3) if point_count <= 10_000 else (range(3), 1)
    times, peer_times, cost_ratios = [], [], []
    for seed in seeds:
        points = generate_points(point_count, dimension_count, k, kind, seed)
        seconds, fit = time_call(quantize.kmeans, points, k, seed=seed, repeats=repeats)
        peer_seconds, peer = time_call(KMeans(k, random_state=seed).fit, points, repeats=repeats)
        times.append(seconds)
        peer_times.append(peer_seconds)
        cost_ratios.append(fit.cost / peer.inertia_)
    speedup, cost_ratio = fmean(peer_times) / fmean(times), fmean(cost_ratios)
    return [
        f"{point_count:,} \u00d7 {dimension_count}",
        k,
        kind,
        f"{1000 * fmean(times):,.1f}",
        f"{1000 * fmean(peer_times):,.1f}",
        f"{speedup:.1f}",
        f"{cost_ratio:.4f}",
        format_verdict(
            speedup >= 1 + (point_count >= MIN_LARGE_POINTS) and cost_ratio <= MAX_COST_RATIO
        ),
    ]


def run_kmeans(image_directory, temp_directory):
    """Compare time and cost on each of SIZES and KINDS."""
    for size in (5000, 2, 3), (MIN_LARGE_POINTS, 16, 32):  # large sets compile other kernels
        build_row(*size, "Separate")
    print_table(
        "`kmeans`: twice scikit-learn's speed, at equal or lower cost",
        ["Points", "K", "Clusters", "ms", "scikit-learn ms", "Speed", "Cost / theirs", ""],
        (build_row(*size, kind) for size in SIZES for kind in KINDS),
    )


def run_literature(image_directory, temp_directory):
    """Compare with the best known costs of the instances in `points`, beside `image_directory`."""
    directory = image_directory.parent / "points"
    if not (directory / "best-known.csv").exists():
        print("\nThe literature benchmark needs points/best-known.csv beside the images.")
        return
    with open(directory / "best-known.csv", newline="") as file:
        instances = [*csv.DictReader(file)]
    rows, ratios = [], []
    for instance in instances:
        points, k = np.loadtxt(directory / f"{instance['data']}.txt"), int(instance["k"])
        ratios.append(measure_instance(points, k) / [float(instance["cost"]), 1])
        rows.append([instance["data"], k, *format_ratios(ratios[-1])])
    rows.append(["Geometric mean", "", *format_ratios(np.exp(np.log(ratios).mean(axis=0)))])
    print_table(
        "Cost over the best known, and time over scikit-learn's. Targets: 1.005, 1; 1.001, 30",
        ["Data", "K", "scikit-learn", "Default", "`best`"],
        rows,
    )


def measure_instance(points, k):
    """Return (3, 2) means over seeds: the cost and the relative time of each of three fits."""
    fits = (
        lambda seed: KMeans(k, random_state=seed).fit(points).inertia_,
        lambda seed: quantize.kmeans(points, k, seed=seed).cost,
        lambda seed: quantize.kmeans(points, k, seed=seed, effort="best").cost,
    )
    runs = [[time_call(fit, seed, repeats=2)[::-1] for seed in HELD_OUT_SEEDS] for fit in fits]
    means = np.exp(np.log(runs).mean(axis=1))
    return means / [1, means[0, 1]]


def format_ratios(ratios):
    """Return a cell for each pair of a cost and a time in `ratios`."""
    return [f"{cost:.4f}, {time:.2f}" for cost, time in ratios]
