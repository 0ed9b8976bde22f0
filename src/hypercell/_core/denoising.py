"""Taking noise out of cells' coordinates, by what their neighbours say."""

from __future__ import annotations

from hypercell._backend import Array, at_least, like, namespace, to_host
from hypercell._core.clusters import whitening
from hypercell._core.neighbors import Graph


def noise_matrix(x: Array, near: Array) -> Array:
    """Give the matrix that discounts the directions in which rows differ from their neighbours `near`."""
    some = slice(None, None, len(x) // 10_000 + 1)
    return like(whitening(to_host(x[some] - namespace(x).mean(x[near[some]], axis=1))), x)


def smoothed(x: Array, graph: Graph, n_steps: int) -> Array:
    """Average each row with its neighbours in a symmetric graph, again and again. It counts as one of them itself."""
    totals = graph.row_sums(graph.weights)[:, None]
    own = at_least(graph.row_sums(graph.weights**2)[:, None] / at_least(totals, 1e-30), 1e-30)
    for _ in range(n_steps):
        x = (graph @ x + own * x) / (totals + own)
    return x
