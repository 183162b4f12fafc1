"""Reduce an image to K colors with k-means.

quantize(image, k)        the image in K colors, as a Result
compare(original, other)  the distortion and similarity of two images
sweep(images, k)          the distortion for each K, method and seed, as a Sweep
kmeans(points, k)         the same clustering, on any points, as a KMeansResult
sklearn.KMeans            that clustering as a scikit-learn estimator

`help` on each function lists its options.
"""

from quantize.core.errors import QuantizeError, UsageError

# NumPy loads on first use, which `--help` does not need.
lazy from quantize.api.images import quantize
lazy from quantize.api.kmeans_result import KMeansResult
lazy from quantize.api.measure import Sweep, compare, sweep
lazy from quantize.api.points import kmeans
lazy from quantize.api.result import Result

__all__ = [
    "KMeansResult",
    "QuantizeError",
    "Result",
    "Sweep",
    "UsageError",
    "compare",
    "kmeans",
    "quantize",
    "sweep",
]
__version__ = "0.3.0"
