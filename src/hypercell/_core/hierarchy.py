"""A tree over prototypes.

The prototypes are those from which Distributional Reduction starts. Two groups of them merge in order of their
shared neighbours over the product of their degrees (Bonald et al. 2018): the resolution at which modularity joins them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hypercell._backend import Array, map_blocks, pooling, to_device, to_host
from hypercell._core.clusters import group_centers, squared_distances, whitening
from hypercell._core.neighbors import Cloud, Index, entropic_graph, find_neighbors, search
from hypercell._core.reduce import default_bounds
from hypercell._core.reduce.partition import partition_cells
from hypercell._core.sizes import FEW_CLUSTERS, LINKS, NEIGHBORS, POPULATION_CELLS

FAINT = 0.1  # links between all prototypes, by their distance: or a few stray cells would decide on the families
RESOLUTION = 0.8  # of modularity, for the default cut; 0.5 to 0.8 find the studies' types about equally well


def sample_size(n_cells: int) -> int:
    """Say how many cells the tree is fitted on. The least gives a population of 0.3% two prototypes."""
    return int(np.clip(n_cells // 25, 15_000, 40_000))


@dataclass(frozen=True)
class Dendrogram:
    """Nodes below m are prototypes. Node m + i has the two `children[i]`, the larger first; the last is the root."""

    children: np.ndarray

    @property
    def n_leaves(self) -> int:
        """The number of prototypes."""
        return len(self.children) + 1

    @cached_property
    def parents(self) -> np.ndarray:
        """Each node's parent, and −1 for the root."""
        parents = np.full(2 * self.n_leaves - 1, -1)
        parents[self.children] = self.n_leaves + np.arange(len(self.children))[:, None]
        return parents

    @cached_property
    def names(self) -> np.ndarray:
        """Each node's name: its parent's, and then "a" for the larger child or "b"."""
        names = np.full(len(self.parents), "", object)
        for node, pair in reversed(list(enumerate(self.children, self.n_leaves))):
            names[pair] = names[node] + "a", names[node] + "b"
        names[-1] = "root"
        return names

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Add up the prototypes' rows for every node."""
        totals = np.concatenate([values, values[1:]])
        for node, (a, b) in enumerate(self.children, self.n_leaves):
            totals[node] = totals[a] + totals[b]
        return totals

    def nearest_above(self, nodes: np.ndarray) -> np.ndarray:
        """Give each node the lowest of `nodes` that holds it, or −1."""
        above = np.full(len(self.parents) + 1, -1)
        above[nodes] = nodes
        for node in np.flatnonzero(above[:-1] < 0)[::-1]:
            above[node] = above[self.parents[node]]
        return above[:-1]

    def cut(self, n: int) -> np.ndarray:
        """List the nodes that are left when the last n − 1 merges are undone, in the order of their names."""
        first = len(self.parents) - n + 1
        nodes = np.flatnonzero((self.parents[:first] >= first) | (self.parents[:first] < 0))
        return nodes[np.argsort(self.names[nodes])]


def _shared_neighbors(indices: np.ndarray) -> sparse.csr_array:
    """Link cells by the squared Jaccard index of their neighbourhoods."""
    n, k = indices.shape
    own = np.c_[np.arange(len(indices), dtype=indices.dtype), indices]
    sets = sparse.csr_array((np.ones(own.size, np.float32), own.ravel(), np.arange(n + 1, dtype=np.int32) * (k + 1)))
    shared = sets @ sets.T
    shared.data = np.where(shared.data > k, 0.5, shared.data / (2 * k + 2 - shared.data)) ** 2
    return shared


def _merge(links: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge by the chain of nearest neighbours. Give the children, and the resolution of each merge, falling."""
    m = len(links)
    degrees = links.sum(1)
    total = links.sum()
    np.fill_diagonal(links, 0)
    node = np.arange(m)
    sizes = sizes.copy()
    chain = list[int]()
    merges = list[tuple[int, int, float]]()
    while len(merges) < m - 1:
        chain = chain or [int(np.isfinite(degrees).argmax())]
        closeness = links[a := chain[-1]] / degrees
        if len(chain) < 2 or closeness[chain[-2]] < closeness.max():
            chain.append(int(closeness.argmax()))
            continue
        b = chain[-2]
        chain = chain[:-2]
        merges.append((*(node[[a, b]] if sizes[a] >= sizes[b] else node[[b, a]]), closeness[b] * total / degrees[a]))
        links[a] += links[b]
        links[a, a] = 0
        links[:, a] = links[a]
        degrees[a] = degrees[a] + degrees[b]
        degrees[b] = np.inf
        sizes[a] = sizes[a] + sizes[b]
        node[a] = m + len(merges) - 1
    found = np.array(merges).reshape(-1, 3)
    children = found[:, :2].astype(int)
    resolutions = found[:, 2]
    for i, pair in enumerate(children):  # rounding may not put a parent before its children
        resolutions[i] = min([resolutions[i], *resolutions[pair[pair >= m] - m]])
    order = np.argsort(-resolutions, kind="stable")
    return np.r_[:m, m + np.argsort(order)][children[order]], resolutions[order]


def _settled(graph: sparse.csr_array, leaves: np.ndarray, population: np.ndarray) -> np.ndarray:
    """Move cells whose neighbours are mostly in another population to their best prototype there."""
    wanted = population[leaves]
    for _ in range(3):
        wanted = (graph @ pooling(wanted, population.max() + 1, np.float32).T).toarray().argmax(1)
    moved = np.flatnonzero(wanted != population[leaves])
    ties = (graph[moved] @ pooling(leaves, len(population), np.float32).T).toarray() * (
        population == wanted[moved, None]
    )
    settled = leaves.copy()
    settled[moved] = np.where(ties.any(1), ties.argmax(1), leaves[moved])
    return np.where(np.isin(leaves, settled), settled, leaves)  # no prototype is left empty


def fit_hierarchy(cloud: Cloud, rows: np.ndarray) -> tuple[Dendrogram, int, np.ndarray]:
    """Build the tree on some `rows`. Give it, the size of its default cut, and every cell's prototype."""
    x = cloud.flat()
    sample = to_host(x)[rows]
    n = len(rows)
    probes = sample[:: n // 2000 + 1]
    closest = search(Cloud(sample, False), Cloud(probes, False), min(LINKS + 1, n), recall=1).indices
    matrix = whitening(probes - sample[closest[:, 1:]].mean(1))
    near = find_neighbors(whitened := Cloud(sample @ matrix, hyperbolic=False), min(NEIGHBORS, n - 1))

    m = max(n // POPULATION_CELLS, min(FEW_CLUSTERS, n // 2))
    leaves = partition_cells(
        sample, entropic_graph(near), near.indices, m, default_bounds(np.array([n]), np.array([m]))
    )
    graph = _shared_neighbors(near.indices)
    pool = pooling(leaves, m, np.float32).tocsr()
    centers, sizes = group_centers(whitened.points, leaves, m)
    gaps = squared_distances(centers, centers).astype(float)
    links = (pool @ graph @ pool.T).toarray().astype(float)
    likeness = 1 / (1 + 4 * gaps / (gaps.mean() + 1e-30)) ** 2
    children, resolutions = _merge(links + FAINT * likeness * np.outer(*[links.sum(1)] * 2) / links.sum(), sizes)
    tree = Dendrogram(children)
    n_default = int((resolutions < RESOLUTION).sum()) + 1
    population = np.unique(tree.nearest_above(tree.cut(n_default))[:m], return_inverse=True)[1]
    leaves = _settled(graph, leaves, population)
    if n == len(x):
        return tree, n_default, leaves[np.argsort(rows)]

    # Every cell goes by its nearest in the sample, which is smoothed so that noise does not decide.
    smoothed = Cloud(to_device(entropic_graph(near).smoothed(whitened.points, 1)), False)
    turn = to_device(matrix)
    others: Array = Cloud(map_blocks(lambda v: v @ turn, x, width=x.shape[1]), hyperbolic=False)
    return tree, n_default, leaves[to_host(Index.rough(smoothed).nearest(others, 1).indices)[:, 0]]
