"""Figures about points in the plane. Each function draws into an empty Matplotlib figure."""

import numpy as np

from quantize import kmeans
from scripts.figures.plane import (
    draw_centers,
    draw_clusters,
    draw_residuals,
    draw_voronoi_edges,
    format_panel,
)

PLAIN_LLOYD = {"swaps": 0, "tol": 0}
SEEDING_AREA = 1500  # square points, of all the disks in a panel


def draw_segments(figure):
    """Show the cost as point-to-center segments, before and after Lloyd's algorithm."""
    points = _generate_points([(-2.6, 0.5), (0.2, -0.8), (2.7, 0.7)], 16, 0.6)
    fit = kmeans(points, 3, centers=[(-2.8, -1.3), (-0.4, 0.9), (2.6, -1.3)], **PLAIN_LLOYD)
    figure.set_figheight(2.05)
    stages = {"At the start": fit.history[0], "At the end": fit.centers}
    for axes, (name, centers) in zip(figure.subplots(1, 2), stages.items(), strict=True):
        squared_distances = ((points[:, None] - centers) ** 2).sum(axis=2)
        labels = squared_distances.argmin(axis=1)
        draw_residuals(axes, points, labels, centers)
        draw_clusters(axes, points, labels, centers, size=10)
        draw_voronoi_edges(axes, centers)
        axes.set(xlim=(-4.5, 4.5), ylim=(-2.5, 2.5))
        axes.set_title(f"{name}: cost {squared_distances.min(axis=1).sum():.1f}")
    figure.supxlabel(
        "The cost is the sum of the segments' squared lengths. Dashes bound the Voronoi cells.",
        size=8,
    )


def draw_tie(figure):
    """Show two labelings with equal centers, which differ only in equidistant points."""
    points = np.array([(-3, 0), (3, 0), (0, 1), (0, -1), (0, 2), (0, -2)])
    labelings = {"One labeling": [0, 1, 0, 0, 1, 1], "The other": [0, 1, 1, 1, 0, 0]}
    figure.set_figheight(2.75)
    for axes, (name, labels) in zip(figure.subplots(1, 2), labelings.items(), strict=True):
        fit = kmeans(points, 2, labels=labels, **PLAIN_LLOYD)
        draw_residuals(axes, points, fit.labels, fit.centers)
        draw_clusters(axes, points, fit.labels, fit.centers, size=30)
        draw_voronoi_edges(axes, fit.centers)
        axes.set(xlim=(-3.6, 3.6), ylim=(-2.5, 2.5), xticks=range(-3, 4), yticks=range(-2, 3))
        axes.set_title(f"{name}: cost {fit.cost:g}")
    figure.supxlabel(
        "Both have their means at (±1, 0), and the four points on the dashed line are as near "
        "to one as to the other.\n"
        "If tied points could move, the labelings could alternate forever. "
        "So a tied point stays.",
        size=8,
    )


def draw_seeding(figure, k=4):
    """Show k-means++ drawing each center with a probability proportional to D²."""
    points = _generate_points([(-2.2, -2), (-2, 2.2), (2.2, 1.8), (1.8, -2.1)], 30, 0.5)
    # This seed puts one center in each cluster, as five seeds in six do.
    seeds = kmeans(points, k, init="plain-k-means++", seed=1, **PLAIN_LLOYD).history[0]
    squared_distances = ((points[:, None] - seeds) ** 2).sum(axis=2)
    figure.set_figheight(2.15)
    for index, axes in enumerate(figure.subplots(1, k)):
        weights = squared_distances[:, :index].min(axis=1) if index else np.ones(len(points))
        areas = SEEDING_AREA * weights / weights.sum()
        axes.scatter(*points.T, 1, "0.3", lw=0)
        axes.scatter(*points.T, areas, "C0", alpha=0.45, lw=0)
        draw_centers(axes, seeds[:index])
        axes.scatter(*seeds[index], 130, "C1", marker="*", ec="black", lw=0.6, zorder=3)
        format_panel(axes)
        axes.set(xlim=(-4.3, 4.3), ylim=(-4.3, 4.3))
        axes.set_title(f"Center {index + 1}: {'by D²' if index else 'uniform'}")
    figure.supxlabel(
        "D is the distance to the nearest earlier center (cross). A disk's area is the point's "
        "probability,\nand the star is the point drawn. This is --init plain-k-means++.",
        size=8,
    )


def draw_minima(figure, seed_count=300, restarts=5):
    """Show the worst and best local minima, and the final costs of each initialization."""
    points = _generate_points([(-4, 0), (2, 1.4), (2, -1.4)], 100, 0.55)
    initializations = {
        "random": {"init": "random"},
        "plain-k-means++": {"init": "plain-k-means++"},
        "k-means++": {"init": "k-means++"},
        f"random, best of {restarts}": {"init": "random", "restarts": restarts},
    }
    fits = {
        name: [kmeans(points, 3, seed=seed, **options, **PLAIN_LLOYD) for seed in range(seed_count)]
        for name, options in initializations.items()
    }
    sorted_fits = sorted((fit for runs in fits.values() for fit in runs), key=lambda fit: fit.cost)
    figure.set_figheight(4.1)
    top_figure, bottom_figure = figure.subfigures(2, 1, height_ratios=(1.1, 1))
    extremes = {"A bad local minimum": sorted_fits[-1], "The best minimum": sorted_fits[0]}
    for axes, (name, fit) in zip(top_figure.subplots(1, 2), extremes.items(), strict=True):
        draw_clusters(axes, points, fit.labels, fit.centers)
        draw_voronoi_edges(axes, fit.centers)
        axes.set(xlim=(-6.3, 4.5), ylim=(-3.3, 3.3), title=f"{name}: cost {fit.cost:.0f}")

    axes = bottom_figure.add_subplot(
        xlabel=f"Final cost with --swaps 0, one dot for each of {seed_count} seeds", ylabel="--init"
    )
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, seed_count)
    middle = (sorted_fits[0].cost + sorted_fits[-1].cost) / 2
    for row_index, runs in enumerate(fits.values()):
        costs = np.array([fit.cost for fit in runs])
        axes.scatter(costs, row_index + jitter, 5, "black", alpha=0.3, linewidths=0)
        best_fraction = np.isclose(costs, sorted_fits[0].cost, rtol=0.01).mean()
        axes.text(
            middle, row_index, f"{best_fraction:.1%} reach the best", ha="center", va="center"
        )
    axes.set_yticks(range(len(fits)), fits)
    axes.invert_yaxis()


def draw_moons(figure, point_count=300):
    """Compare Lloyd, kernel k-means and spectral clustering on non-convex clusters."""
    random = np.random.default_rng(0)
    phase, is_second = np.linspace(0, 1, point_count), np.arange(point_count) % 2
    shapes = {
        "Two moons": (np.exp(1j * np.pi * phase) - 0.5 - 0.2j) * (1 - 2 * is_second),
        "Two rings": np.exp(2j * np.pi * phase) * np.where(is_second, 0.5, 1),
    }
    methods = {
        "Lloyd": "lloyd",
        "Kernel k-means": "kernel",
        "Spectral clustering": "spectral",
    }
    figure.set_figheight(3.1)
    for row, (shape, curve) in zip(figure.subplots(2, 3), shapes.items(), strict=True):
        points = np.column_stack([curve.real, curve.imag]) + random.normal(
            0, 0.05, (point_count, 2)
        )
        row[0].set_ylabel(shape, size=9)
        for axes, method in zip(row, methods.values(), strict=True):
            fit = kmeans(points, 2, method=method)
            labels = fit.labels ^ fit.labels[points[:, 0].argmin()]  # the leftmost is cluster 0
            centers = fit.centers if method == "lloyd" else ()
            draw_clusters(axes, points, labels, centers, size=7)
            draw_voronoi_edges(axes, centers)
            axes.set(xlim=(-1.75, 1.75), ylim=(-1.25, 1.25))
    for axes, name in zip(figure.axes, methods, strict=False):
        axes.set_title(name)


def draw_elbow(figure, k_values=range(1, 10)):
    """Plot the cost and the silhouette score for each of `k_values`."""
    points = _generate_points([(-2, -2), (-2, 2), (2.2, 1.8), (1.8, -2.1)], 60, 0.65)
    fits = {k: kmeans(points, k) for k in k_values}
    scores = {k: _compute_silhouette(points, fit.labels) for k, fit in fits.items() if k > 1}
    best_k = max(scores, key=scores.get)
    figure.set_figheight(2.1)
    left, middle, right = figure.subplots(1, 3)
    draw_clusters(left, points, fits[best_k].labels, fits[best_k].centers)
    left.set_title(f"K = {best_k}")
    middle.plot(k_values, [fit.cost for fit in fits.values()], ".-")
    right.plot(scores.keys(), scores.values(), ".-")
    for axes, title in ((middle, "The cost has an elbow"), (right, "The silhouette peaks")):
        axes.axvline(best_k, color="black", linewidth=0.7, linestyle=":")
        axes.set(title=title, xlabel="K", xticks=k_values)
        axes.set_ylim(bottom=0)


def _generate_points(means, points_per_cluster, deviation):
    return np.random.default_rng(1).normal(np.repeat(means, points_per_cluster, axis=0), deviation)


def _compute_silhouette(points, labels):
    """Return the mean silhouette coefficient. A point alone in its cluster scores 0."""
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    is_member = labels[:, None] == np.unique(labels)
    neighbor_counts = is_member.sum(axis=0) - is_member  # a point is not its own neighbor
    mean_distances = distances @ is_member / np.maximum(neighbor_counts, 1)
    intra_cluster, nearest_cluster = (
        mean_distances[is_member],
        np.where(is_member, np.inf, mean_distances).min(axis=1),
    )
    return np.mean(
        (nearest_cluster - intra_cluster)
        / np.maximum(intra_cluster, nearest_cluster)
        * (neighbor_counts[is_member] > 0)
    )
