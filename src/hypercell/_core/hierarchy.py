"""Fitting the tree of populations.

The leaves are prototypes: groups of about 20 similar cells, made by the same code as the start of
`tl.distr_reduction`. Cells are joined
in a graph whose edge weights measure their shared neighbours. The two groups with the highest ratio of the weight
between them to the product of their degrees merge first (Bonald et al. 2018). That ratio is the resolution at which
modularity, the score of Leiden clustering, would join them, so one tree holds the clusterings at all resolutions.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from hypercell._backend import Array, like, map_blocks, namespace, pooling, to_device, to_host
from hypercell._core.clusters import group_centers, lloyd, squared_distances, whitening
from hypercell._core.dendrogram import Dendrogram
from hypercell._core.neighbors import Cloud, Graph, entropic_graph, find_neighbors, nearest_row, search
from hypercell._core.reduce import default_bounds
from hypercell._core.reduce.partition import partition_cells
from hypercell._core.sizes import FEW_CLUSTERS, LINKS, NEIGHBORS, POPULATION_CELLS

# All pairs of prototypes get a weak edge that falls with their distance. Without it, a few stray cells would decide
# which distinct populations form a family.
BACKGROUND_WEIGHT = 0.1
RESOLUTION = (
    0.8  # Modularity's resolution at the default cut. From 0.5 to 0.8, annotated types are found about as well.
)
COARSE_CENTERS = 100  # This many k-means centres describe the common types well enough to tell which cells are remote.
RARE_CANDIDATES = (
    2000  # The remotest cells that are examined. It leaves room for several rare types among the outliers.
)
RARE_SHARE = 0.02  # The sample grows by at most this share for rare types, too little to distort the common ones.


def sample_size(n_cells: int) -> int:
    """Give the number of cells that the tree is fitted on. Of 15,000, a type of 0.3% fills two prototypes."""
    return int(np.clip(n_cells // 25, 15_000, 40_000))


def _shared_neighbors(indices: np.ndarray) -> sparse.csr_array:
    """Weigh each pair of cells by the squared Jaccard index of their neighbourhoods. `indices` is (cells, k)."""
    n, k = indices.shape
    members = np.c_[np.arange(n), indices]
    sets = Graph.from_rows(members, np.ones(members.shape, np.float32)).to_scipy()
    shared = sets @ sets.T
    jaccard = shared.data / (2 * k + 2 - shared.data)
    # Identical neighbourhoods, such as a cell's with itself, get the index of two close neighbours, 0.5, and not 1.
    shared.data = np.where(shared.data > k, 0.5, jaccard) ** 2
    return shared


def _merge(weights: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the prototypes agglomeratively, by the nearest-neighbour chain algorithm.

    `weights`, of shape (prototypes, prototypes), is overwritten. `sizes` has the prototypes' numbers of cells.
    Return the `children` of a `Dendrogram`, the larger of each pair first, and each merge's resolution, in falling
    order.
    """
    m = len(weights)
    degrees, total = weights.sum(1), weights.sum()
    np.fill_diagonal(weights, 0)
    sizes = sizes.copy()
    node = np.arange(m)  # The tree node that each row of the matrix represents, updated as rows merge.
    children = np.zeros((m - 1, 2), int)
    resolutions = np.full(2 * m - 1, np.inf)
    chain: list[int] = []
    for merged in range(m, 2 * m - 1):
        chain = chain or [int(np.isfinite(degrees).argmax())]
        closeness = weights[chain[-1]] / degrees
        while len(chain) < 2 or closeness[chain[-2]] < closeness.max():
            chain.append(int(closeness.argmax()))
            closeness = weights[chain[-1]] / degrees
        a, b = chain.pop(), chain.pop()
        children[merged - m] = node[[a, b]] if sizes[a] >= sizes[b] else node[[b, a]]
        # A merge's resolution is never above those of its children, and rounding must not make it so.
        resolutions[merged] = min(closeness[b] * total / degrees[a], *resolutions[node[[a, b]]])
        weights[a] += weights[b]
        weights[a, a] = 0
        weights[:, a] = weights[a]
        degrees[a] += degrees[b]
        degrees[b] = np.inf  # Row b is now a part of row a, and is never chosen again.
        sizes[a] += sizes[b]
        node[a] = merged
    order = np.argsort(-resolutions[m:], kind="stable")
    renumbered = np.r_[:m, m + np.argsort(order)]
    return renumbered[children[order]], resolutions[m:][order]


def _weights_to_groups(graph: sparse.csr_array, group: np.ndarray, n_groups: int) -> np.ndarray:
    """Add up each row's edge weights to each group of cells, in an array of shape (rows, groups)."""
    return (graph @ pooling(group, n_groups, np.float32).T).toarray()


def _follow_neighbors(graph: sparse.csr_array, leaves: np.ndarray, population: np.ndarray) -> np.ndarray:
    """Move each cell to the population to which it has the most edge weight, and to its closest prototype there.

    `leaves` has each cell's prototype, and `population` each prototype's population. Return the cells' new prototypes.
    """
    wanted = population[leaves]
    for _ in range(3):  # Each cell's move can change its neighbours' choices, so the vote is repeated.
        wanted = _weights_to_groups(graph, wanted, population.max() + 1).argmax(1)
    moved = np.flatnonzero(wanted != population[leaves])
    weights = _weights_to_groups(graph[moved], leaves, len(population)) * (population == wanted[moved, None])
    found = leaves.copy()
    found[moved] = np.where(weights.any(1), weights.argmax(1), leaves[moved])
    return np.where(np.isin(leaves, found), found, leaves)  # Cells stay if all would leave their prototype.


def _noise(sample: np.ndarray) -> np.ndarray:
    """Estimate the noise in up to 2,000 cells, as each one's difference from the mean of its nearest neighbours."""
    probes = sample[:: len(sample) // 2000 + 1]
    closest = search(Cloud(sample, False), Cloud(probes, False), min(LINKS + 1, len(sample)), recall=1)
    return probes - sample[closest.indices[:, 1:]].mean(1)


def _prototype_weights(graph: sparse.csr_array, leaves: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Add up the cells' edge weights between each two prototypes, and add the weak background edges."""
    pool = pooling(leaves, len(centers), np.float32).tocsr()
    weights = (pool @ graph @ pool.T).toarray().astype(float)
    gaps = squared_distances(centers, centers).astype(float)
    # This is a Student kernel, whose scale is half the root-mean-square distance between prototypes.
    similarity = 1 / (1 + 4 * gaps / (gaps.mean() + 1e-30)) ** 2
    expected_by_chance = np.outer(weights.sum(1), weights.sum(1)) / weights.sum()
    return weights + BACKGROUND_WEIGHT * similarity * expected_by_chance


def _rare_cells(everyone: Array, rows: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Find cells of rare, distinct types, of which a random sample holds too few to make a prototype.

    `everyone` has all cells' coordinates, and `sample` has those of the sampled `rows`. The candidates are the cells
    furthest from the sample's k-means centres. A cell of a rare type has other candidates close by but no sampled
    cells, whereas a mere outlier is far from both. Return the rows of the candidates in which that contrast is
    greatest.
    """
    centers, member = lloyd(sample, sample[:: len(sample) // COARSE_CENTERS + 1], n_steps=2)
    centers = to_device(centers[np.bincount(member, minlength=len(centers)) >= NEIGHBORS])
    xp = namespace(everyone)
    gaps = to_host(map_blocks(lambda x: xp.min(squared_distances(x, centers), axis=1), everyone, width=len(centers)))
    gaps[rows] = -1
    n_candidates = min(RARE_CANDIDATES, len(gaps) - len(rows))
    if n_candidates <= NEIGHBORS:
        return rows[:0]
    candidates = np.argpartition(-gaps, n_candidates - 1)[:n_candidates]
    candidates = candidates[np.argsort(-gaps[candidates])]
    remote = Cloud(to_host(everyone[like(candidates, everyone)]), hyperbolic=False)
    to_sample = search(Cloud(sample, hyperbolic=False), remote, NEIGHBORS, recall=1).distances[:, -1]
    to_remote = search(remote, remote, NEIGHBORS, recall=1).distances[:, -1]
    chosen = np.argsort(to_remote / (to_sample + 1e-30), kind="stable")
    return candidates[chosen[: int(RARE_SHARE * min(len(rows), len(gaps) - len(rows)))]]


def fit_hierarchy(cloud: Cloud, rows: np.ndarray) -> tuple[Dendrogram, int, np.ndarray]:
    """Build the tree on a sample of the cells, which is given by its `rows`, and place all cells in it.

    Return the tree, the number of populations in its default cut, and each cell's leaf, of shape (cells,).
    """
    x = cloud.flat()  # Euclidean coordinates, in the tangent space if the cells are hyperbolic.
    matrix = whitening(_noise(to_host(x[like(rows, x)])))
    on_device = to_device(matrix)
    everyone = map_blocks(lambda block: block @ on_device, x, width=x.shape[1])
    if len(rows) < len(x):
        rows = np.r_[rows, _rare_cells(everyone, rows, to_host(everyone[like(rows, x)]))]
    sample, whitened = (to_host(values[like(rows, x)]) for values in (x, everyone))
    n_cells = len(rows)
    near = find_neighbors(Cloud(whitened, hyperbolic=False), min(NEIGHBORS, n_cells - 1))
    affinity = entropic_graph(near)

    n_leaves = max(n_cells // POPULATION_CELLS, min(FEW_CLUSTERS, n_cells // 2))
    bounds = default_bounds(np.array([n_cells]), np.array([n_leaves]))
    leaves = partition_cells(sample, affinity, near.indices, n_leaves, bounds)  # It whitens the sample by itself.
    graph = _shared_neighbors(near.indices)
    centers, sizes = group_centers(whitened, leaves, n_leaves)
    children, resolutions = _merge(_prototype_weights(graph, leaves, centers), sizes)
    tree = Dendrogram(children)
    n_default = int((resolutions < RESOLUTION).sum()) + 1
    leaves = _follow_neighbors(graph, leaves, tree.place_in_cut(n_default)[:n_leaves])
    if n_cells == len(x):
        return tree, n_default, leaves[np.argsort(rows)]

    # Every cell takes the leaf of its nearest sampled cell. The sample is smoothed first, so that noise does not
    # decide.
    smoothed = Cloud(to_device(affinity.smoothed(whitened, 1)), hyperbolic=False)
    return tree, n_default, leaves[to_host(nearest_row(smoothed, Cloud(everyone, hyperbolic=False)))]
