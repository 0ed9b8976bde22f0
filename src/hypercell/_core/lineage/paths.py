"""Time is the length of the shortest path from the root, through small clusters of denoised cells.

One clustering gives a ragged graph, so the cells are resampled many times. Each resample is denoised, clustered and
linked on its own. The graphs are only read at one set of nodes, where they can be averaged and compared.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree
from scipy.spatial.distance import squareform

from hypercell._backend import run_all
from hypercell._core.cloud import Cloud
from hypercell._core.clusters import (
    Clusters,
    count_nearest,
    group_centers,
    nearest_center,
    squared_distances,
    whitening,
)
from hypercell._core.neighbors import Graph, search
from hypercell._core.sizes import FEW_CLUSTERS, LINKS, SAMPLE_CELLS, SUMMARY_CELLS

RESAMPLES = 24, 120  # the fewest, and those of few cells, whose graphs vary most and cost least
RESAMPLED = 0.7  # the share of the cells behind each graph
CLUSTER_CELLS = 30  # fewer cells leave noise that lengthens paths, and more blur short branches
DENOISING_NEIGHBORS = 10  # for denoising, and for telling which clusters touch; more reach across forks
TOUCH = 1.75  # times the sum of their radii: the distance between two pieces of an even line
GAP = 0.58  # a wider gap, over the extent of the cells on either side, is no unsampled stretch but another tissue
ROOT_SHARE = 0.25  # a cluster is a start if it is this rich in root cells, relative to the richest


@dataclass(frozen=True)
class Paths:
    """Each resample's view of the nodes, along the first axis. Times are −1 where no path leads."""

    times: np.ndarray
    lengths: np.ndarray  # between nodes; NaN where no path leads
    valleys: np.ndarray  # between nodes: how far back in time, from the earlier one, a walk between them has to go
    voids: np.ndarray  # the share of the way to each node on which there are no cells
    step: float  # the typical link's length

    @cached_property
    def mean_lengths(self) -> np.ndarray:
        """The lengths, averaged over the resamples that have them."""
        return _mean(self.lengths)

    @cached_property
    def mean_times(self) -> np.ndarray:
        """The times likewise, and NaN for a node that most resamples do not reach."""
        is_reached = self.times >= 0
        shares = is_reached.mean(0)
        means = _mean(np.where(is_reached, self.times, np.nan))
        return np.where(shares >= min(0.5, shares.max()), means, np.nan)


def _mean(values: np.ndarray) -> np.ndarray:
    counts = np.isfinite(values).sum(0)
    return np.where(counts, np.nansum(values, 0) / np.maximum(counts, 1), np.nan)


def denoise(x: np.ndarray, some: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Learn from `some` rows a matrix that discounts noise. Give it, all rows smoothed, and their neighbours.

    Noise is what varies within all coarse clusters, as the cell cycle does. A branch varies within only a few.
    """
    coarse = Clusters.of(x[some[:SUMMARY_CELLS]], FEW_CLUSTERS, CLUSTER_CELLS, rng)
    matrix = whitening(coarse.residuals)
    matrix /= np.sqrt((x @ matrix).var(0).sum()) + 1e-30
    whitened = Cloud(x @ matrix, hyperbolic=False)
    k = int(np.clip(len(x) // 50, 6, DENOISING_NEIGHBORS))
    near = some[search(whitened[some], whitened, min(k, len(some))).indices]
    graph = Graph.from_rows(near, np.ones(near.shape, np.float32)).symmetrized()
    return matrix, graph.smoothed(whitened.points, 2), near


def concentrated(cells: np.ndarray, centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """List the clusters in which some chosen cells gather, leaving out those that a few strays fall in."""
    shares = count_nearest(cells, centers) / np.maximum(sizes, np.median(sizes))
    return np.flatnonzero(shares >= ROOT_SHARE * shares.max())


def _links(gaps: np.ndarray, touching: np.ndarray) -> np.ndarray:
    """Link clusters to the nearest that they touch, and bridge what is then apart along a spanning tree."""
    reach = np.where(touching, gaps, np.inf)
    np.fill_diagonal(reach, np.inf)
    longest = np.sort(reach, axis=1)[:, [min(LINKS, len(gaps)) - 1]]
    linked = np.isfinite(reach) & (reach <= longest)
    linked |= linked.T
    tree = minimum_spanning_tree(sparse.csr_array(np.where(linked, 1e-12, gaps))).tocoo()
    for edge in np.flatnonzero(~linked[tree.row, tree.col]):
        rest = np.arange(tree.nnz) != edge
        cut = sparse.coo_array((tree.data[rest], (tree.row[rest], tree.col[rest])), tree.shape)
        _, side = connected_components(cut)
        extent = gaps[side[:, None] == side].max()
        a, b = tree.row[edge], tree.col[edge]
        linked[a, b] = linked[b, a] = gaps[a, b] < GAP * extent
    return linked


def _widest(heights: np.ndarray) -> np.ndarray:
    """Give each pair the greatest height that a walk between them can keep to, from the heights of single steps."""
    if len(heights) < 2:
        return heights + np.inf
    top = heights.max()
    widest = top - squareform(cophenet(linkage(squareform(top - heights, checks=False))))  # single linkage finds it
    return np.where(np.eye(len(heights), dtype=bool), np.inf, widest)


def _voids(links: np.ndarray, empty: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Give the share of each cluster's shortest path from the `starts` that is `empty`."""
    times, previous, _ = dijkstra(sparse.csr_array(links), indices=starts, return_predecessors=True, min_only=True)
    lengths = np.zeros(len(links))
    for cluster in np.argsort(times):
        if (before := previous[cluster]) >= 0:
            lengths[cluster] = lengths[before] + empty[before, cluster]
    return lengths / np.maximum(times, 1e-30)


def _resample(x: np.ndarray, root: np.ndarray, node: np.ndarray, seed: int) -> Paths:
    """Measure paths through one resample. The result has no axis for resamples."""
    rng, n = np.random.default_rng(seed), len(x)
    some = rng.permutation(n)[: int(RESAMPLED * n) + 1]
    matrix, cells, near = denoise(x, some, rng)
    n_clusters = max(n // CLUSTER_CELLS, min(FEW_CLUSTERS, n // 6), 2)
    member = nearest_center(cells, Clusters.of(cells[some], n_clusters, 1, rng).centers)
    used, member = np.unique(member, return_inverse=True)
    centers, sizes = group_centers(cells, member, len(used))

    touching = np.zeros((len(used), len(used)), bool)
    touching[member[some, None], member[near[some]]] = True
    gaps = np.sqrt(squared_distances(centers, centers)).astype(float) + 1e-6
    linked = _links(gaps, touching | touching.T)
    lengths = dijkstra(sparse.csr_array(gaps * linked))
    starts = concentrated(root @ matrix, centers, sizes)
    times = np.nan_to_num(lengths[starts].min(0), posinf=-1)
    lengths[np.isinf(lengths)] = np.nan

    earlier = np.minimum(times[:, None], times)
    valleys = np.maximum(earlier - _widest(np.where(linked, earlier, -1)), 0)
    scatter = ((cells - centers[member]) ** 2).sum(1)
    radii = np.sqrt(np.bincount(member, scatter) / sizes)
    empty = np.maximum(gaps - TOUCH * (radii[:, None] + radii), 0)
    voids = _voids(gaps * linked, empty, starts)
    step = np.median(gaps[linked]) if linked.any() else 1.0

    nodes, _ = group_centers(cells, node, node.max() + 1)
    home = nearest_center(nodes, centers)
    lengths, valleys = (matrix.astype(np.float32)[home][:, home] for matrix in (lengths, valleys))
    return Paths(times[home], lengths, valleys, voids[home], step)


def find_paths(x: np.ndarray, root: np.ndarray, node: np.ndarray, rng: np.random.Generator) -> Paths:
    """Measure paths through resamples of the cells `x`, each of some `node`, from where the `root` cells gather."""
    n_resamples = int(np.clip(RESAMPLES[0] * SAMPLE_CELLS / 1.5 / len(x), *RESAMPLES))
    seeds = rng.integers(2**32, size=n_resamples).tolist()
    found = run_all(partial(_resample, x, root, node), seeds, x)
    times, lengths, valleys, voids, steps = (np.array([getattr(one, f.name) for one in found]) for f in fields(Paths))
    return Paths(times, lengths, valleys, voids, float(steps.mean()))
