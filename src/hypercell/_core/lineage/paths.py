"""Time is the length of the shortest path from the root, through small clusters of denoised cells.

One clustering gives a ragged graph, so the cells are resampled and clustered several times. The graphs are read at one
set of nodes, where they can be averaged and compared.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree
from scipy.spatial.distance import squareform

from hypercell._backend import run_all
from hypercell._core.cloud import Cloud
from hypercell._core.clusters import Clusters, group_centers, nearest_center, squared_distances, whitening
from hypercell._core.neighbors import Graph, find_neighbors

SAMPLE_SIZE = 10_000  # a fate of 0.3% of the cells then still fills a cluster
N_RESAMPLES, RESAMPLED = 12, 0.7  # graphs, and the share of the cells behind each
CLUSTER_CELLS, LEAST_CLUSTERS = 30, 30  # fewer cells leave noise that lengthens paths, and more blur short branches
NEIGHBORS = 10  # for denoising, and for telling which clusters touch; more reach across forks
LINKS = 3  # to the nearest clusters that it touches; more cut across forks
GAP = 0.58  # a wider gap, over the extent of the cells on either side, is no unsampled stretch but another tissue
ROOT_SHARE = 0.25  # a cluster is a start if it is this rich in root cells, relative to the richest


@dataclass(frozen=True)
class Paths:
    """Each resample's view of the nodes, along the first axis. Times are −1 where no path leads."""

    times: np.ndarray
    lengths: np.ndarray  # between nodes; NaN where no path leads
    valleys: np.ndarray  # between nodes: how far back in time, from the earlier one, a walk between them has to go
    step: float  # the typical link's length


def denoise(x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a matrix that discounts noisy directions, the smoothed rows in its coordinates, and their neighbours.

    Noise is what varies within all coarse clusters, as the cell cycle does. A branch varies within only a few.
    """
    matrix = whitening(Clusters.of(x, LEAST_CLUSTERS, CLUSTER_CELLS, rng).residuals)
    matrix /= np.sqrt((x @ matrix).var(0).sum()) + 1e-30
    k = min(int(np.clip(len(x) // 50, 6, NEIGHBORS)), len(x) - 1)
    near = find_neighbors(Cloud(x @ matrix, hyperbolic=False), k).indices
    return matrix, Graph.from_rows(near, np.ones(near.shape, np.float32)).symmetrized().smoothed(x @ matrix, 2), near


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


def _resample(cells: np.ndarray, near: np.ndarray, root: np.ndarray, nodes: np.ndarray, seed: int) -> tuple:
    rng, n = np.random.default_rng(seed), len(cells)
    some = rng.permutation(n)[: int(RESAMPLED * n) + 1]
    n_clusters = max(n // CLUSTER_CELLS, min(LEAST_CLUSTERS, n // 6), 2)
    member = np.unique(
        nearest_center(cells, Clusters.of(cells[some], n_clusters, 1, rng).centers), return_inverse=True
    )[1]
    centers, sizes = group_centers(cells, member, k := member.max() + 1)
    pairs = member[some, None] * k + member[near[some]]
    contacts = np.bincount(pairs.ravel(), minlength=k * k).reshape(k, k)
    gaps = np.sqrt(squared_distances(centers, centers)).astype(float) + 1e-6
    linked = _links(gaps, contacts + contacts.T)
    lengths = dijkstra(sparse.csr_array(gaps * linked))
    times = np.nan_to_num(lengths[concentrated(root, centers, sizes)].min(0), posinf=-1)

    levels = np.where(linked, np.minimum(times[:, None], times), -1)  # single linkage finds the latest way between two
    joins = times.max() - squareform(cophenet(linkage(squareform(times.max() - levels, checks=False)))) if k > 1 else 0
    valleys = np.maximum(np.minimum(times[:, None], times) - joins, 0)
    home = nearest_center(nodes, centers)
    among = np.ix_(home, home)
    step = np.median(gaps[linked]) if linked.any() else 1.0
    return (
        times[home],
        np.where(np.isinf(lengths), np.nan, lengths)[among].astype("f4"),
        valleys[among].astype("f4"),
        step,
    )


def find_paths(
    cells: np.ndarray, near: np.ndarray, root: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
) -> Paths:
    """Measure paths through resamples of the denoised `cells`, from where the `root` cells gather."""
    found = run_all(
        lambda seed: _resample(cells, near, root, nodes, seed), rng.integers(2**32, size=N_RESAMPLES).tolist(), cells
    )
    times, lengths, valleys, steps = map(np.array, zip(*found, strict=True))
    return Paths(times, lengths, valleys, float(steps.mean()))
