"""Turns cluster centers into K used 8-bit palette entries, with opaque ones for opaque colors.

`training` is the matcher of the clustered colors. Fixed entries come first and never move.
"""

import numpy as np

from quantize.core.model import Colors, FloatArray, Labels
from quantize.core.settings import ClusterSettings
from quantize.palette.matcher import ColorMatcher
lazy from quantize.cluster.medoids import find_closest_members

ALPHA_LLOYD_STEPS = 8  # extra steps, as clustering ignores that opaque colors need opaque entries
TOLERANCE_FACTOR = 10  # each step reads every color, so it must gain this multiple of `tol`
MIN_REFINED_K = 32  # below it, rounding is too small a part of the error to need a step


def build_rounded_palette(
    training: ColorMatcher, fixed_colors: Colors, centers: FloatArray, settings: ClusterSettings
) -> Colors:
    """Return `fixed_colors`, followed by an entry for each of the (K, D) `centers`."""
    if training.dimensions == 4 and training.is_opaque.any():
        centers = _make_centers_opaque(training, centers, uses_medoids=settings.method == "medoids")
    palette = np.concatenate([fixed_colors, training.space.to_colors(centers)])
    if settings.method == "lloyd":
        return _refine_rounded_palette(training, palette, len(fixed_colors), settings)
    return palette


def _make_centers_opaque(
    training: ColorMatcher, centers: FloatArray, uses_medoids: bool
) -> FloatArray:
    """Move each center to alpha 255, unless reassigning its opaque colors adds less error."""
    points, is_opaque, k = training.points, training.is_opaque, len(centers)
    nearest = points.assign_nearest(centers)
    opaque_weights = np.bincount(nearest.labels, points.weights * is_opaque, k)
    opaque_centers: FloatArray = centers * [1, 1, 1, 0]
    if uses_medoids:
        members = find_closest_members(nearest.labels[is_opaque], nearest.distances[is_opaque], k)
        opaque_centers = points.coordinates.T[is_opaque][members]
    is_moved = 2 * opaque_weights > nearest.weights
    is_moved[opaque_weights.argmax()] = True
    added_errors = points.assign_nearest(opaque_centers[is_moved]).distances - nearest.distances
    reassignment_costs = np.bincount(nearest.labels, added_errors * points.weights * is_opaque, k)
    move_costs = nearest.weights * centers[:, 3] ** 2  # the offset from the mean, for all members
    is_moved |= reassignment_costs > move_costs
    return np.where(is_moved[:, None], opaque_centers, centers)


def _refine_rounded_palette(
    training: ColorMatcher, palette: Colors, fixed_count: int, settings: ClusterSettings
) -> Colors:
    """Run Lloyd steps on 8-bit entries, whose cost includes rounding and the opacity rule."""
    step_count = settings.rounded_lloyd_steps if settings.tol > 0 else 0
    if training.dimensions == 4:
        step_count += ALPHA_LLOYD_STEPS
    elif len(palette) < MIN_REFINED_K or training.histogram.means is not None:
        step_count -= 1
    cost = np.inf
    for _ in range(step_count):
        assignment = training.match(palette)
        if cost - assignment.cost <= TOLERANCE_FACTOR * settings.tol * assignment.cost:
            break
        cost = assignment.cost
        means = assignment.compute_means(training.to_centers(palette))
        updated = round_centers(training, means, assignment.labels)
        palette = np.concatenate([palette[:fixed_count], updated[fixed_count:]])
    return palette


def round_centers(training: ColorMatcher, centers: FloatArray, labels: Labels) -> Colors:
    """Return the color of each of the (K, D) `centers`, opaque if any of its members is."""
    if training.dimensions == 4:
        has_opaque = np.bincount(labels[training.is_opaque], minlength=len(centers)) > 0
        centers = np.where(has_opaque[:, None], centers * [1, 1, 1, 0], centers)
    return training.space.to_colors(centers)


def relocate_empty_clusters(
    matcher: ColorMatcher, palette: Colors, fixed_count: int, k: int
) -> tuple[Colors, Labels]:
    """Pad `palette` to `k` entries and move unused entries to the colors with the largest error.

    The first `fixed_count` entries are not moved. Return the (k,) palette and the (N,) labels of
    the colors of `matcher`. Each iteration lowers the cost, so the loop terminates.
    """
    colors, weights = matcher.histogram.colors, matcher.histogram.weights
    palette = np.concatenate([palette, palette[-1:].repeat(k - len(palette))])
    if not matcher.can_match(palette):
        palette[-1:] = find_most_frequent_opaque(matcher)
    while True:
        assignment = matcher.match(palette)
        unused = np.flatnonzero(assignment.weights[fixed_count:] == 0) + fixed_count
        unused = unused[: np.count_nonzero(assignment.distances)] if len(unused) else unused
        if not len(unused):
            return palette, assignment.labels
        errors = assignment.distances * weights
        palette[unused] = colors[errors.argpartition(-len(unused))[-len(unused) :]]


def find_most_frequent_opaque(matcher: ColorMatcher) -> Colors:
    """Return the most frequent opaque color of `matcher`, with shape (1,)."""
    return matcher.histogram.colors[[(matcher.histogram.weights * matcher.is_opaque).argmax()]]
