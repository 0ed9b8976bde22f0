"""Nearest neighbours, Euclidean or geodesic: which lists to make, and how many of them to visit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import isqrt

import numpy as np

from hypercell._backend import Array, blocks, inverse, like, map_blocks, namespace, run_all, take, to_host
from hypercell._core.cloud import Cloud
from hypercell._core.clusters import lloyd, nearest_center
from hypercell._core.neighbors.lists import Lists, Neighbors
from hypercell._core.sampling import content_key
from hypercell._core.sizes import SAMPLE_CELLS

MAX_NEIGHBORS = 500  # they are kept sorted by insertion, which is slow past this
LIST_SIZE = 400  # cells a list: large enough for fast products, small enough to skip most cells
QUICK_RECALL, QUICK_PROBES = 0.9, 16  # enough for a map; the cap keeps its time linear
ROUGH_PROBES = 3  # they hold most of the nearest rows


def _centers(cloud: Cloud, list_size: int) -> Cloud:
    """Find the centres of lists, by k-means on a sample."""
    x = cloud.points
    n_lists = len(cloud) // (list_size * (4 if getattr(x, "is_cuda", False) else 1)) + 1  # a GPU wants few launches
    rows = np.random.default_rng(0).choice(len(cloud), min(24 * n_lists, len(cloud)), replace=False)
    sample = cloud[like(rows, x)]
    flat = sample.flat()
    centers, _ = lloyd(flat, flat[:n_lists])
    used, group = namespace(x).unique_inverse(nearest_center(flat, centers))
    return sample.centers(group, len(used))


@dataclass(frozen=True)
class Index:
    """A cloud's lists, and how many of them a query visits; without a directory, all."""

    lists: Lists
    directory: Index | None = None
    n_probes: int = 1

    @classmethod
    def of(cls, cloud: Cloud, k: int, recall: float | None = None) -> Index:
        """Prepare to find `k` rows: exactly if there are few, else with about that `recall`.

        Without a `recall` the search is the quick one, whose time is linear. A recall of 1 is always exact.
        """
        return _calibrated(cloud, k, recall, 1)[0]

    @classmethod
    def rough(cls, cloud: Cloud) -> Index:
        """Prepare to find rows that are merely near, for many more queries than rows."""
        centers = _centers(cloud, min(isqrt(len(cloud)), LIST_SIZE // 3))
        directory = cls.rough(centers) if len(centers) > LIST_SIZE else cls(Lists.single(centers))
        lists = Lists.of(cloud, centers.conformal()[0], directory.nearest(cloud, 1).indices[:, 0])
        return cls(lists, directory, min(ROUGH_PROBES, len(centers)))

    def nearest(self, queries: Cloud, k: int) -> Neighbors:
        """Find each query's `k` nearest rows."""
        probes = self.directory and self.directory.nearest(queries, self.n_probes).indices
        return self.lists.nearest(queries, k, probes)


def _calibrated(cloud: Cloud, k: int, recall: float | None, n_homes: int) -> tuple[Index, Array | None]:
    """Make an index, and also give the `n_homes` lists nearest to each row."""
    few = SAMPLE_CELLS if recall else QUICK_PROBES * LIST_SIZE  # comparing with all is then as quick as an index
    if recall == 1 or len(cloud) <= few:
        return Index(Lists.single(cloud)), None
    xp = namespace(cloud.points)
    centers = _centers(cloud, LIST_SIZE)
    directory = Index(Lists.single(centers))
    homes = directory.nearest(cloud, min(n_homes, len(centers))).indices
    lists = Lists.of(cloud, centers.conformal()[0], homes[:, 0])

    trial = cloud[:: len(cloud) // LIST_SIZE]  # searched exhaustively; not the queries, so that none depends on others
    needed = xp.astype(homes[lists.nearest(trial, k).indices, 0], xp.int64)
    visits = xp.argsort(trial.pairwise(centers), axis=1, stable=False)
    ranks = xp.take_along_axis(xp.argsort(visits, axis=1, stable=False), needed, axis=1)
    n_probes = int(np.quantile(to_host(ranks), recall or QUICK_RECALL)) + 2
    return Index(lists, directory, min(n_probes, len(centers), n_probes if recall else QUICK_PROBES)), homes


def search(cloud: Cloud, queries: Cloud, k: int, recall: float | None = None) -> Neighbors:
    """Find each query's `k` nearest rows of `cloud`, with the `recall` of `Index.of`."""
    index, homes = _calibrated(cloud, k, recall, QUICK_PROBES if queries is cloud else 1)
    if homes is None:
        return index.nearest(queries, k)
    known = queries is cloud and index.n_probes <= homes.shape[1]
    found = index.lists.nearest(queries, k, homes[:, : index.n_probes]) if known else index.nearest(queries, k)
    return replace(found, order=index.lists.order)


def nearest_row(cloud: Cloud, queries: Cloud) -> Array:
    """Find a row of `cloud` that is near to each of many more queries, and mostly the nearest."""
    return Index.rough(cloud).nearest(queries, 1).indices[:, 0]


def _untied(cloud: Cloud) -> Cloud:
    """Scatter cells with many copies, very slightly. They would all fill one list, and choose the same neighbours."""
    x = cloud.points
    xp = namespace(cloud.points)
    some = to_host(x[:: len(x) // 5000 + 1])
    _, firsts, counts = np.unique(content_key(some), return_index=True, return_counts=True)
    crowded = firsts[counts > max(100 * len(some) / len(x), 4)]  # under 100 copies cost nothing
    if not len(crowded):
        return cloud
    keys = content_key(to_host(x))
    rows = np.flatnonzero(np.isin(keys, content_key(some[crowded])))
    space = slice(int(cloud.hyperbolic), None)
    noise = np.random.default_rng(0).normal(size=(len(rows), x.shape[1] - cloud.hyperbolic))
    moved = xp.asarray(x, copy=True)
    moved[like(rows, x), space] += like((noise * 1e-4 * some[:, space].std(0).mean()).astype(some.dtype), x)
    return replace(cloud, points=moved)


def find_neighbors(cloud: Cloud, k: int, recall: float | None = None) -> Neighbors:
    """Find each row's `k` nearest other rows."""
    x = cloud.points
    xp = namespace(cloud.points)
    untied = _untied(cloud)
    near = search(untied, untied, k + 1, recall)

    def drop_self(rows: slice) -> None:
        is_self = near.indices[rows, :k] == xp.arange(rows.start, rows.stop, device=x.device)[:, None]
        past_self = xp.cumulative_sum(xp.astype(is_self, xp.int8), axis=1, dtype=xp.int8) > 0
        for part in (near.indices, near.distances):
            part[rows, :k] = xp.where(past_self, part[rows, 1:], part[rows, :k])

    run_all(drop_self, blocks(x, k), x)
    return replace(near.nearest(k), order=near.order)


def ordered_neighbors(cloud: Cloud, k: int) -> tuple[Array, Neighbors]:
    """Order the rows so that work along edges stays in the processor's cache, and renumber their neighbours."""
    xp = namespace(cloud.points)
    near = find_neighbors(cloud, k)
    order = xp.arange(len(cloud), device=cloud.points.device) if near.order is None else near.order
    places = xp.astype(inverse(order), near.indices.dtype)
    indices = map_blocks(lambda rows: take(places, near.indices[rows]), order, width=k)
    return order, Neighbors(indices, map_blocks(lambda rows: near.distances[rows], order, width=k))
