"""From distances to neighbours to weights."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from hypercell._backend import Array, at_least, map_blocks, namespace, to_host
from hypercell._core.neighbors.graph import Graph
from hypercell._core.neighbors.lists import Neighbors

PERPLEXITY_SHARE = 2 / 3  # of the neighbours; t-SNE's third keeps fewer of them in a map
BISECTIONS = 13  # of the bandwidth's logarithm, from a range of e^±8: to 0.1%


def _decay(cost: Array, excess: Callable[[Array, Array], Array]) -> Array:
    """Return exp(−cost / bandwidth), with each row's bandwidth at the root of `excess(weights, their logarithms)`."""
    xp = namespace(cost)
    cost = xp.stack([cost[:, k] for k in range(cost.shape[1])])  # a cell to a column, which reduces faster
    cost = cost / at_least(xp.mean(cost, axis=0), 1e-30)
    log_sharpness = xp.zeros_like(cost[0])
    for halving in range(BISECTIONS + 1):
        logs = at_least(cost * -xp.exp(log_sharpness), -50.0)
        weights = xp.exp(logs)
        log_sharpness += (xp.astype(excess(weights, logs) > 0, cost.dtype) - 0.5) * (8 / 2**halving)
    return weights.T


def perplexity(n_neighbors: int) -> float:
    """Say over how many of its neighbours a row's weight is spread."""
    return max(PERPLEXITY_SHARE * n_neighbors, 1)


def entropic_weights(distances: Array) -> Array:
    """Weigh each row's neighbours by a Gaussian so wide that the row has its `perplexity` and sums to 1."""
    xp = namespace(distances)

    def excess_entropy(weights: Array, logs: Array) -> Array:
        total = xp.sum(weights, axis=0)
        return xp.log(total) - xp.sum(weights * logs, axis=0) / total - math.log(perplexity(distances.shape[1]))

    def weigh(rows: Array) -> Array:
        weights = _decay(rows**2 - rows[:, :1] ** 2, excess_entropy)
        return weights / xp.sum(weights, axis=1, keepdims=True)

    return map_blocks(weigh, distances, width=distances.shape[1])


def entropic_graph(near: Neighbors) -> Graph:
    """Build t-SNE's affinity on the neighbours, scaled so that the mean row sums to 1."""
    return Graph.from_rows(near.indices, entropic_weights(near.distances)).symmetrized()


def fuzzy_graph(near: Neighbors) -> sparse.csr_array:
    """Build UMAP's connectivities (McInnes et al. 2018), which scanpy's graph tools expect."""
    xp = namespace(near.distances)
    k = near.distances.shape[1]

    def weigh(rows: Array) -> Array:
        nearest = xp.min(xp.where(rows > 0, rows, rows[:, -1:]), axis=1, keepdims=True)
        return _decay(at_least(rows - nearest, 0.0), lambda weights, _: xp.sum(weights, axis=0) - math.log2(k + 1))

    directed = Graph.from_rows(near.indices, map_blocks(weigh, near.distances, width=k)).to_scipy()
    return directed + directed.T - directed.multiply(directed.T)


def vote(near: Neighbors, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each row the code with most weight among its neighbours, and that share. Code −1 has no vote."""
    k = near.indices.shape[1]

    def count(indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        theirs = codes[indices]
        support = ((theirs[:, :, None] == theirs[:, None]) @ weights[:, :, None])[..., 0] * (theirs >= 0)
        return np.stack([theirs[np.arange(len(theirs)), support.argmax(1)], np.minimum(support.max(1), 1)], axis=1)

    weights = entropic_weights(near.distances)
    winners, shares = map_blocks(count, to_host(near.indices), to_host(weights), width=k * k // 4).T
    return winners.astype(int), shares
