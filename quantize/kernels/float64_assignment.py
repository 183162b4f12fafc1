"""The nearest center in float64, for points at any offset and scale."""

from quantize.kernels.arrays import Doubles, Doubles2D, Ints
from quantize.kernels.runtime.kernel import Kernel


@Kernel
def assign_in_float64(
    points: Doubles2D, centers: Doubles2D, squared: Doubles, labels: Ints
) -> None:
    """Update `labels` (N,) to the nearest of `centers` (D, K) for each of `points` (N, D).

    A tie keeps the label, or else takes the lowest. `squared` (K,) is scratch.
    """
    for point in range(len(points)):
        for center in range(len(squared)):
            squared[center] = 0
        for axis in range(len(centers)):
            row, value = centers[axis], points[point, axis]
            for center in range(len(squared)):
                squared[center] += (value - row[center]) * (value - row[center])
        best, min_squared = int(labels[point]), squared[labels[point]]
        for center in range(len(squared)):
            best = center if squared[center] < min_squared else best
            min_squared = min(squared[center], min_squared)
        labels[point] = best
