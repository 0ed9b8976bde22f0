"""Time is the length of the shortest path from the root, through small clusters of denoised cells.

One clustering gives a ragged graph, so the cells are resampled many times. Each resample is denoised, clustered and
linked on its own. The graphs are only read at one set of nodes, where they can be averaged and compared.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree
from scipy.spatial.distance import squareform

from hypercell._backend import run_all
from hypercell._core.cloud import Cloud
from hypercell._core.clusters import Clusters, group_centers, nearest_center, squared_distances, whitening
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
        reached = (self.times >= 0).mean(0)
        return np.where(reached >= min(0.5, reached.max()), _mean(np.where(self.times < 0, np.nan, self.times)), np.nan)


def _mean(values: np.ndarray) -> np.ndarray:
    known = np.isfinite(values)
    return np.where(known.any(0), np.where(known, values, 0).sum(0) / np.maximum(known.sum(0), 1), np.nan)


def denoise(x: np.ndarray, some: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Learn from `some` rows a matrix that discounts noise. Give it, all rows smoothed, and their neighbours.

    Noise is what varies within all coarse clusters, as the cell cycle does. A branch varies within only a few.
    """
    matrix = whitening(Clusters.of(x[some[:SUMMARY_CELLS]], FEW_CLUSTERS, CLUSTER_CELLS, rng).residuals)
    matrix /= np.sqrt((x @ matrix).var(0).sum()) + 1e-30
    whitened = x @ matrix
    k = min(int(np.clip(len(x) // 50, 6, DENOISING_NEIGHBORS)), len(some))
    near = some[search(Cloud(whitened[some], hyperbolic=False), Cloud(whitened, hyperbolic=False), k).indices]
    return matrix, Graph.from_rows(near, np.ones(near.shape, np.float32)).symmetrized().smoothed(whitened, 2), near


def concentrated(cells: np.ndarray, centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """List the clusters in which some chosen cells gather, leaving out those that a few strays fall in."""
    shares = np.bincount(nearest_center(cells, centers), minlength=len(centers)) / np.maximum(sizes, np.median(sizes))
    return np.flatnonzero(shares >= ROOT_SHARE * shares.max())


def _links(gaps: np.ndarray, contacts: np.ndarray) -> np.ndarray:
    """Link clusters to the nearest that they touch, and bridge what is then apart along a spanning tree."""
    reach = np.where((contacts > 0) & ~np.eye(len(gaps), dtype=bool), gaps, np.inf)
    linked = np.isfinite(reach) & (reach <= np.sort(reach, axis=1)[:, [min(LINKS, len(gaps)) - 1]])
    linked |= linked.T
    tree = minimum_spanning_tree(sparse.csr_array(np.where(linked, 1e-12, gaps))).tocoo()
    for edge in np.flatnonzero(~linked[tree.row, tree.col]):
        rest = np.arange(tree.nnz) != edge
        side = connected_components(sparse.coo_array((tree.data[rest], (tree.row[rest], tree.col[rest])), tree.shape))[
            1
        ]
        a, b = tree.row[edge], tree.col[edge]
        linked[a, b] = linked[b, a] = gaps[a, b] < GAP * gaps[side[:, None] == side].max()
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


def _resample(x: np.ndarray, root: np.ndarray, node: np.ndarray, seed: int) -> tuple:
    rng = np.random.default_rng(seed)
    n = len(x)
    some = rng.permutation(n)[: int(RESAMPLED * n) + 1]
    matrix, cells, near = denoise(x, some, rng)
    n_clusters = max(n // CLUSTER_CELLS, min(FEW_CLUSTERS, n // 6), 2)
    member = nearest_center(cells, Clusters.of(cells[some], n_clusters, 1, rng).centers)
    member = np.unique(member, return_inverse=True)[1]
    centers, sizes = group_centers(cells, member, k := member.max() + 1)
    pairs = member[some, None] * k + member[near[some]]
    contacts = np.bincount(pairs.ravel(), minlength=k * k).reshape(k, k)
    gaps = np.sqrt(squared_distances(centers, centers)).astype(float) + 1e-6
    linked = _links(gaps, contacts + contacts.T)
    lengths = dijkstra(sparse.csr_array(gaps * linked))
    starts = concentrated(root @ matrix, centers, sizes)
    times = np.nan_to_num(lengths[starts].min(0), posinf=-1)

    earlier = np.minimum(times[:, None], times)
    valleys = np.maximum(earlier - _widest(np.where(linked, earlier, -1)), 0)
    radii = np.sqrt(np.bincount(member, ((cells - centers[member]) ** 2).sum(1)) / sizes)
    voids = _voids(gaps * linked, np.maximum(gaps - TOUCH * (radii[:, None] + radii), 0), starts)
    home = nearest_center(group_centers(cells, node, node.max() + 1)[0], centers)
    among = np.ix_(home, home)
    step = np.median(gaps[linked]) if linked.any() else 1.0
    lengths = np.where(np.isinf(lengths), np.nan, lengths)
    return times[home], lengths[among].astype("f4"), valleys[among].astype("f4"), voids[home], step


def find_paths(x: np.ndarray, root: np.ndarray, node: np.ndarray, rng: np.random.Generator) -> Paths:
    """Measure paths through resamples of the cells `x`, each of some `node`, from where the `root` cells gather."""
    n_resamples = int(np.clip(RESAMPLES[0] * SAMPLE_CELLS / 1.5 / len(x), *RESAMPLES))
    found = run_all(lambda seed: _resample(x, root, node, seed), rng.integers(2**32, size=n_resamples).tolist(), x)
    times, lengths, valleys, voids, steps = map(np.array, zip(*found, strict=True))
    return Paths(times, lengths, valleys, voids, float(steps.mean()))
