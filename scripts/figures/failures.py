"""Data that k-means clusters badly, beside methods that make other assumptions."""

from typing import NamedTuple

import numpy as np
from sklearn.cluster import DBSCAN, AgglomerativeClustering
from sklearn.mixture import GaussianMixture

from quantize import kmeans
from scripts.figures.plane import draw_clusters

PANEL_ASPECT = 0.62  # height over width


class Example(NamedTuple):
    name: str
    points: np.ndarray  # (N, 2)
    k: int
    eps: float  # DBSCAN's radius


def draw_failures(figure):
    """Draw a row for each example, with a column for each method."""
    examples = generate_examples()
    figure.set_figheight(3.55)
    for row, example in zip(figure.subplots(len(examples), 5), examples, strict=True):
        points = example.points
        low, high = points.min(axis=0), points.max(axis=0)
        reach = 0.6 * ((high - low) / (1, PANEL_ASPECT)).max() * np.array([1, PANEL_ASPECT])
        x_limits, y_limits = np.transpose([(low + high) / 2 - reach, (low + high) / 2 + reach])
        for axes, (name, labels) in zip(row, fit_methods(example).items(), strict=True):
            draw_clusters(axes, points, _sort_labels(points, labels), size=6)
            axes.set(xlim=x_limits, ylim=y_limits)
            axes.set_title(name if example is examples[0] else "", size=8)
        row[0].set_ylabel(f"{example.name}\nK = {example.k}", size=7)
        row[3].text(
            0.98, 0.03, f"ε = {example.eps}", ha="right", size=6, transform=row[3].transAxes
        )
    figure.supxlabel("DBSCAN takes a radius ε instead of K, and marks noise with crosses.", size=8)


def generate_examples():
    random = np.random.default_rng(0)

    def sample_gaussian(mean, deviation, count):
        return random.normal(mean, deviation, (count, 2))

    elongated = [
        sample_gaussian((0, y), 0.2, 90) + random.uniform((-4, 0), (4, 0), (90, 2))
        for y in (-1.2, 1.2)
    ]
    unequal = [sample_gaussian((0, 0), 1, 300), sample_gaussian((4.3, 0), 0.25, 10)]
    pair = [sample_gaussian((0, y), 0.45, 15) for y in (-1.6, 1.6)]
    return [
        Example("Elongated", np.vstack(elongated), 2, 0.8),
        Example("Unequal sizes", np.vstack(unequal), 2, 0.7),
        Example("An outlier", np.vstack([*pair, (10, 1)]), 2, 1),
        Example("One Gaussian", sample_gaussian((0, 0), 1, 200), 3, 0.7),
    ]


def fit_methods(example):
    """Return the (N,) labels of each method, by its name."""
    _, points, k, eps = example
    mixture = GaussianMixture(k, n_init=20, init_params="random_from_data", random_state=0)
    return {
        "k-means": kmeans(points, k, effort="best").labels,
        "k-medoids": kmeans(points, k, method="medoids", effort="best").labels,
        "Gaussian mixture": mixture.fit_predict(points),
        "DBSCAN": DBSCAN(eps).fit_predict(points),
        "Single linkage": AgglomerativeClustering(k, linkage="single").fit_predict(points),
    }


def _sort_labels(points, labels):
    """Number the clusters from the bottom left, so that the panels of a row agree in color."""
    positions = [points[labels == label].mean(axis=0).sum() for label in range(labels.max() + 1)]
    return np.where(labels < 0, labels, np.argsort(positions).argsort()[labels])
