"""A greedy heuristic for the minimum linear arrangement of a weighted graph."""

from quantize.kernels.arrays import Longs, Longs2D
from quantize.kernels.runtime.kernel import Kernel

INSERTED = -(1 << 62)  # an attachment that no sum of weights makes positive


@Kernel
def order_palette(weights: Longs2D, attachment: Longs, cut_weights: Longs, order: Longs) -> None:
    """Fill `order` (N,) with the nodes, greedily minimizing the sum of weight times distance.

    Starting with node 0, the node with the largest weight to the inserted nodes is inserted at the
    position of least cost. `weights` (N, N) is symmetric. Two zero-initialized scratch arrays hold
    each node's weight to the inserted nodes, `attachment` (N,), and the weight of the edges that
    cross each position, `cut_weights` (N + 1,).
    """
    for length in range(len(order)):
        node = 0
        for other in range(len(order)):
            if attachment[other] > attachment[node]:
                node = other
        edges, total_weight = weights[node], attachment[node]
        # Moving right lengthens the edges to the left and shortens the edges to the right.
        best_position = min_cost = edge_cost = left_weight = 0
        for position in range(length):
            weight = edges[order[position]]
            edge_cost += 2 * left_weight + weight - total_weight
            left_weight += weight
            if edge_cost + cut_weights[position + 1] < min_cost:
                best_position, min_cost = position + 1, edge_cost + cut_weights[position + 1]
        right_weight = left_weight = 0
        for position in range(length - 1, best_position - 1, -1):
            order[position + 1] = order[position]
            right_weight += edges[order[position]]
            cut_weights[position + 1] = cut_weights[position] + right_weight
        for position in range(best_position):
            left_weight += edges[order[position]]
            cut_weights[position + 1] += left_weight
        order[best_position], attachment[node] = node, INSERTED
        for other in range(len(order)):
            attachment[other] += edges[other]
