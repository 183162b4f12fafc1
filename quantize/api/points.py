"""`kmeans()`: the same clustering, on any weighted points."""

from typing import Any, Never

from numpy.typing import ArrayLike

from quantize.api.keywords import document_options, parse_keywords
from quantize.api.kmeans_result import KMeansResult
from quantize.api.messages import translate_errors
from quantize.cluster.dataset import TOLERANCE_SCALE, fit_dataset, validate_dataset
from quantize.core.choices import MAX_K, Effort, InitName, Method
from quantize.options.conflicts import check_conflicts
from quantize.options.definitions import BANDWIDTH, OPTIONS, TOL, Option
from quantize.options.parsers import create_float_parser, create_int_parser
from quantize.options.resolver import resolve_cluster_settings

POINTS_K = Option("k", create_int_parser(1, MAX_K), 1, "Number of clusters")
POINTS_BANDWIDTH = BANDWIDTH._replace(parser=create_float_parser(1e-100, 1e100))  # in their units
POINTS_OPTIONS: dict[str, Option[Any]] = OPTIONS | {"k": POINTS_K, "bandwidth": POINTS_BANDWIDTH}


def kmeans(
    points: ArrayLike,
    k: int,
    *,
    weights: ArrayLike | None = None,
    centers: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    effort: Effort | None = None,
    seed: int = 0,
    method: Method | None = None,
    init: InitName | None = None,
    restarts: int | None = None,
    swaps: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    fuzziness: float | None = None,
    bandwidth: float | None = None,
    **unknown: Never,
) -> KMeansResult:
    """Cluster points (N, D) with weights (N,), from centers (k, D) or labels (N,) if given.

    With `swaps=0, tol=0` it is textbook Lloyd. Raises `UsageError` for any bad argument.

    >>> kmeans([[0], [2], [10], [14]], 2, centers=[[0], [2]], swaps=0, tol=0).centers.tolist()
    [[1.0], [12.0]]
    """
    arguments = locals()
    with translate_errors():
        k = POINTS_K.parse(k)
        user_options = parse_keywords(arguments, POINTS_OPTIONS)
        check_conflicts(user_options, dithers=False)
        settings = resolve_cluster_settings(user_options, k)
    if TOL not in user_options:
        settings = settings._replace(tol=settings.tol * TOLERANCE_SCALE)
    data = validate_dataset(points, k, weights, centers, labels)
    return KMeansResult(fit_dataset(data, settings), data, settings)


document_options(kmeans, POINTS_OPTIONS)
