"""Draws clusters of points in the plane, so that they also read in grayscale."""

from itertools import combinations

import numpy as np
from matplotlib.collections import LineCollection

MARKERS = "os^Dv"
LINE_EXTENT = 1e3  # beyond the limits of every panel


def draw_clusters(axes, points, labels, centers=(), size=5):
    """Plot `points` by label, with odd clusters hollow. The label -1 marks noise."""
    for label in range(int(labels.max()) + 1):
        color, marker = f"C{label}", MARKERS[label % len(MARKERS)]
        fill = "white" if label % 2 else color
        axes.scatter(*points[labels == label].T, size, fill, marker=marker, ec=color, lw=0.5)
    axes.scatter(*points[labels < 0].T, 1.5 * size, "0.35", marker="x", lw=0.6)
    draw_centers(axes, centers)
    format_panel(axes)


def draw_centers(axes, centers):
    for x, y in centers:
        axes.scatter(x, y, 60, "black", marker="X", edgecolors="white", linewidths=0.7, zorder=3)


def format_panel(axes):
    """Give `axes` equal scales and a light frame without ticks."""
    axes.set(aspect="equal", xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="0.75")


def draw_residuals(axes, points, labels, centers):
    lines = np.stack([points, centers[labels]], axis=1)
    colors = [f"C{label}" for label in labels]
    axes.add_collection(LineCollection(lines, colors=colors, linewidths=0.6, alpha=0.7, zorder=0))


def draw_voronoi_edges(axes, centers):
    """Draw the part of each pair of centers' bisector to which no third center is nearer."""
    for pair in combinations(range(len(centers)), 2):
        first, second = centers[list(pair)]
        middle, direction = (first + second) / 2, (second - first)[::-1] * (1, -1)
        low, high = -LINE_EXTENT, LINE_EXTENT
        for third in np.delete(centers, pair, axis=0):
            slope, offset = (
                direction @ (third - first),
                ((third + first) / 2 - middle) @ (third - first),
            )
            if slope > 0:
                high = min(high, offset / slope)
            elif slope < 0:
                low = max(low, offset / slope)
            elif offset < 0:
                high = low
        if low < high:
            endpoints = middle + np.outer([low, high], direction)
            axes.plot(*endpoints.T, "--", color="0.2", linewidth=0.8, zorder=0.5)
