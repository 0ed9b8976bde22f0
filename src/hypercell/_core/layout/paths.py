"""Distances along the neighbour graph, which give a map its global order."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from hypercell._core.neighbors import Cloud, Graph, Neighbors, search
from hypercell._core.sampling import split_by


def _bridges(cloud: Cloud, part: np.ndarray, n_parts: int) -> sparse.coo_array:
    """Link each two parts of a disconnected graph by their nearest pair of cells."""
    links = []
    firsts = np.cumsum([0, *np.bincount(part)])
    for a, rows in enumerate(split_by(part, n_parts)):
        near = search(cloud[rows], cloud, 1, recall=1)
        ends = np.lexsort((near.distances[:, 0], part))[firsts[:a]]
        links.append((rows[near.indices[ends, 0]], ends, near.distances[ends, 0] + 1e-30))
    starts, ends, lengths = map(np.concatenate, zip(*links, strict=True))
    return sparse.coo_array((lengths, (starts, ends)), (len(part),) * 2)


def path_lengths(cloud: Cloud, near: Neighbors, sources: np.ndarray) -> np.ndarray:
    """Measure paths from every cell to the `sources`. Gaps in the graph are crossed at their true length."""
    graph = Graph.from_rows(near.indices, near.distances + np.float32(1e-30)).to_scipy().astype(float)
    n_parts, part = connected_components(graph, directed=False)
    if n_parts > 1:
        graph = graph + _bridges(cloud, part, n_parts)
    graph = graph.maximum(graph.T).tocsr()
    graph.indices = graph.indices.astype(np.int32)
    graph.indptr = graph.indptr.astype(np.int32)
    return dijkstra(graph, indices=sources).T
