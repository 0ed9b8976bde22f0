"""Fitting the tree of populations.

The prototypes are those from which Distributional Reduction starts. Two groups of them merge in order of their
shared neighbours over the product of their degrees (Bonald et al. 2018): the resolution at which modularity joins them.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from hypercell._backend import map_blocks, pooling, to_device, to_host
from hypercell._core.clusters import group_centers, squared_distances, whitening
from hypercell._core.dendrogram import Dendrogram
from hypercell._core.neighbors import Cloud, Graph, entropic_graph, find_neighbors, nearest_row, search
from hypercell._core.reduce import default_bounds
from hypercell._core.reduce.partition import partition_cells
from hypercell._core.sizes import FEW_CLUSTERS, LINKS, NEIGHBORS, POPULATION_CELLS

FAINT = 0.1  # links between all prototypes, by their distance: or a few stray cells would decide on the families
RESOLUTION = 0.8  # of modularity, for the default cut; 0.5 to 0.8 find the studies' types about equally well


def sample_size(n_cells: int) -> int:
    """Say how many cells the tree is fitted on. The least gives a population of 0.3% two prototypes."""
    return int(np.clip(n_cells // 25, 15_000, 40_000))


def _shared_neighbors(indices: np.ndarray) -> sparse.csr_array:
    """Link cells by the squared Jaccard index of their neighbourhoods."""
    n, k = indices.shape
    members = np.c_[np.arange(n), indices]
    sets = Graph.from_rows(members, np.ones(members.shape, np.float32)).to_scipy()
    shared = sets @ sets.T
    jaccard = shared.data / (2 * k + 2 - shared.data)
    shared.data = np.where(shared.data > k, 0.5, jaccard) ** 2  # a cell's link to itself counts as a strong one
    return shared


def _merge(links: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge by the chain of nearest neighbours. Give the children, and the resolution of each merge, falling."""
    m = len(links)
    degrees, total = links.sum(1), links.sum()
    np.fill_diagonal(links, 0)
    sizes = sizes.copy()
    node = np.arange(m)  # that each row stands for by now
    children = np.zeros((m - 1, 2), int)
    resolutions = np.full(2 * m - 1, np.inf)
    chain: list[int] = []
    for merged in range(m, 2 * m - 1):
        chain = chain or [int(np.isfinite(degrees).argmax())]
        closeness = links[chain[-1]] / degrees
        while len(chain) < 2 or closeness[chain[-2]] < closeness.max():
            chain.append(int(closeness.argmax()))
            closeness = links[chain[-1]] / degrees
        a, b = chain.pop(), chain.pop()
        children[merged - m] = node[[a, b]] if sizes[a] >= sizes[b] else node[[b, a]]
        # Rounding may not put a parent before its children.
        resolutions[merged] = min(closeness[b] * total / degrees[a], *resolutions[node[[a, b]]])
        links[a] += links[b]
        links[a, a] = 0
        links[:, a] = links[a]
        degrees[a] += degrees[b]
        degrees[b] = np.inf
        sizes[a] += sizes[b]
        node[a] = merged
    order = np.argsort(-resolutions[m:], kind="stable")
    renumbered = np.r_[:m, m + np.argsort(order)]
    return renumbered[children[order]], resolutions[m:][order]


def _ties(graph: sparse.csr_array, group: np.ndarray, n_groups: int) -> np.ndarray:
    """Add up each row's links to each group of cells."""
    return (graph @ pooling(group, n_groups, np.float32).T).toarray()


def _follow_neighbors(graph: sparse.csr_array, leaves: np.ndarray, population: np.ndarray) -> np.ndarray:
    """Move cells whose neighbours are mostly in another population to their best prototype there."""
    wanted = population[leaves]
    for _ in range(3):
        wanted = _ties(graph, wanted, population.max() + 1).argmax(1)
    moved = np.flatnonzero(wanted != population[leaves])
    ties = _ties(graph[moved], leaves, len(population)) * (population == wanted[moved, None])
    found = leaves.copy()
    found[moved] = np.where(ties.any(1), ties.argmax(1), leaves[moved])
    return np.where(np.isin(leaves, found), found, leaves)  # no prototype is left empty


def _noise(sample: np.ndarray) -> np.ndarray:
    """Give some cells' offsets from the mean of their closest others."""
    probes = sample[:: len(sample) // 2000 + 1]
    closest = search(Cloud(sample, False), Cloud(probes, False), min(LINKS + 1, len(sample)), recall=1)
    return probes - sample[closest.indices[:, 1:]].mean(1)


def _prototype_links(graph: sparse.csr_array, leaves: np.ndarray, centers: np.ndarray) -> np.ndarray:
    pool = pooling(leaves, len(centers), np.float32).tocsr()
    links = (pool @ graph @ pool.T).toarray().astype(float)
    gaps = squared_distances(centers, centers).astype(float)
    likeness = 1 / (1 + 4 * gaps / (gaps.mean() + 1e-30)) ** 2
    by_chance = np.outer(links.sum(1), links.sum(1)) / links.sum()
    return links + FAINT * likeness * by_chance


def fit_hierarchy(cloud: Cloud, rows: np.ndarray) -> tuple[Dendrogram, int, np.ndarray]:
    """Build the tree on some `rows`. Give it, the size of its default cut, and every cell's prototype."""
    x, n = cloud.flat(), len(rows)
    sample = to_host(x)[rows]
    matrix = whitening(_noise(sample))
    whitened = sample @ matrix
    near = find_neighbors(Cloud(whitened, hyperbolic=False), min(NEIGHBORS, n - 1))
    affinity = entropic_graph(near)

    m = max(n // POPULATION_CELLS, min(FEW_CLUSTERS, n // 2))
    leaves = partition_cells(sample, affinity, near.indices, m, default_bounds(np.array([n]), np.array([m])))
    graph = _shared_neighbors(near.indices)
    centers, sizes = group_centers(whitened, leaves, m)
    children, resolutions = _merge(_prototype_links(graph, leaves, centers), sizes)
    tree = Dendrogram(children)
    n_default = int((resolutions < RESOLUTION).sum()) + 1
    _, population = np.unique(tree.nearest_above(tree.cut(n_default))[:m], return_inverse=True)
    leaves = _follow_neighbors(graph, leaves, population)
    if n == len(x):
        return tree, n_default, leaves[np.argsort(rows)]

    # Every cell goes by its nearest in the sample, which is smoothed so that noise does not decide.
    smoothed = Cloud(to_device(affinity.smoothed(whitened, 1)), hyperbolic=False)
    on_device = to_device(matrix)
    everyone = Cloud(map_blocks(lambda v: v @ on_device, x, width=x.shape[1]), hyperbolic=False)
    return tree, n_default, leaves[to_host(nearest_row(smoothed, everyone))]
