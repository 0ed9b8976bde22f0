"""Nearest neighbours, Euclidean or geodesic, by matrix products over an inverted file.

In the Poincaré ball 2 (cosh d − 1) = w(p) w(q) ‖p − q‖², with w the conformal factor. So one bilinear score
serves both geometries, and it has no cancellation at high curvature.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from hypercell._backend import (
    Array,
    argsort,
    at_least,
    blocks,
    inverse,
    is_numpy,
    like,
    map_blocks,
    namespace,
    run_all,
    smallest,
    take,
    to_host,
)
from hypercell._core.cloud import Cloud
from hypercell._core.clusters import lloyd, nearest_center
from hypercell._core.sampling import content_key
from hypercell.geometry.lorentz import chord_to_distance

MAX_NEIGHBORS = 500  # the lists are kept sorted by insertion, which is slow past this
EXACT_CELLS = 10_000  # up to this many, comparing with all is as quick as an index
LIST_SIZE = 400  # cells a list: large enough for fast products, small enough to skip most cells
GPU_LIST_SIZE = 1600  # there launching a product costs more than computing it
TRAINING_ROWS = 24  # for each list's centre
HOST_QUERIES = 8192  # a thread's share of queries
TRIAL_QUERIES = 500  # searched exhaustively, to learn how many lists a query has to visit
MANY_COPIES = 100  # fewer cost nothing
QUICK_RECALL, QUICK_PROBES = 0.9, 16  # enough for maps and prototypes; the cap keeps their time linear


@dataclass(frozen=True)
class Neighbors:
    """Each row's nearest rows and their distances, nearest first."""

    indices: Array
    distances: Array
    order: Array | None = None  # of the cloud's rows, with neighbours close together; None for a small cloud

    def nearest(self, k: int) -> Neighbors:
        """Keep the first `k`."""
        return Neighbors(self.indices[:, :k], self.distances[:, :k])


@dataclass(frozen=True)
class _Lists:
    """Points sorted into lists, each described relative to its own centre so that float32 suffices."""

    centers: Array
    bounds: list[int]
    features: Array

    @classmethod
    def of(cls, cloud: Cloud, order: Array, centers: Array, member: Array) -> _Lists:
        xp = namespace(centers)

        def describe(rows: Array) -> Array:
            p, w = cloud[rows].conformal()
            offset, factor = (
                p - centers[member[rows]],
                (w if cloud.handicaps is None else w * cloud.handicaps[rows])[:, None],
            )
            terms = [-2 * factor * offset, factor, factor * xp.vecdot(offset, offset)[:, None]]
            return xp.astype(xp.concat(terms, axis=1), xp.float32)

        sizes = np.bincount(to_host(member), minlength=centers.shape[0])
        return cls(centers, [0, *np.cumsum(sizes).tolist()], map_blocks(describe, order, width=centers.shape[1]))

    @classmethod
    def single(cls, cloud: Cloud) -> _Lists:
        order, (some, _) = _rows(cloud), cloud[:: len(cloud) // 500 + 1].conformal()
        return cls.of(cloud, order, like(np.median(to_host(some), 0)[None], some), order * 0)

    def scan(self, queries: Cloud, k: int, probes: Array | None = None) -> tuple[Array, Array]:
        """Find each query's `k` least distances, and their places, in its `probes` or else in all lists."""
        (p, w), xp, n = queries.conformal(), namespace(self.centers), len(queries)
        best = xp.full((n, k), xp.inf, dtype=xp.float32, device=p.device)
        found = xp.zeros((n, k), dtype=xp.int32, device=p.device)
        if probes is None:
            visitors = [xp.arange(n, device=p.device)] * len(self.centers)
        else:
            visits = xp.reshape(probes, (-1,))
            ends = np.cumsum(np.bincount(to_host(visits), minlength=len(self.centers))).tolist()
            queue = argsort(xp.astype(visits, xp.int32)) // probes.shape[1]
            visitors = [queue[start:end] for start, end in pairwise([0, *ends])]
        for i, (start, end) in enumerate(pairwise(self.bounds)):
            if start == end or not len(visitors[i]):
                continue
            offset = xp.astype(p[visitors[i]] - self.centers[i], xp.float32)
            norm = xp.vecdot(offset, offset)[:, None]
            terms = xp.concat([offset, norm, xp.ones_like(norm)], axis=1)
            for part in [slice(None)] if len(terms) * (end - start) < 2**18 else blocks(terms, end - start):
                _keep_least(best, found, visitors[i][part], terms[part] @ self.features[start:end].T, start)
        chord = at_least(best, 0.0) * xp.astype(w, xp.float32)[:, None]
        return chord_to_distance(chord) if queries.hyperbolic else xp.sqrt(chord), found

    def scan_in_chunks(
        self, queries: Cloud, k: int, probes: Array | None = None, names: Array | None = None
    ) -> Neighbors:
        """Scan for all queries, those with the same first probe together. `names` renumbers the places."""
        xp, n, x = namespace(self.centers), len(queries), queries.points
        best, found = (xp.empty((n, k), dtype=dtype, device=x.device) for dtype in (xp.float32, xp.int32))
        order = _rows(queries) if probes is None else argsort(probes[:, 0])

        def scan(rows: Array) -> None:
            distances, places = self.scan(queries[rows], k, None if probes is None else probes[rows])
            if probes is not None and len(short := xp.nonzero(xp.isinf(distances[:, -1]))[0]):  # under k in their lists
                distances[short], places[short] = self.scan(queries[rows[short]], k)
            best[rows], found[rows] = distances, places if names is None else take(names, places)

        step = min(HOST_QUERIES, max(n // 8, 256)) if is_numpy(x) else n
        run_all(scan, [order[start : start + step] for start in range(0, n, step)], x, "neighbours")
        return Neighbors(found, best)


def _rows(cloud: Cloud) -> Array:
    return namespace(cloud.points).arange(len(cloud), device=cloud.points.device)


def _keep_least(best: Array, found: Array, rows: Array, scores: Array, first: int) -> None:
    if is_numpy(best):
        from hypercell._core.neighbors.kernels import keep_least

        return keep_least(best, found, rows, scores, first)
    xp, k = namespace(best), best.shape[1]
    merged = xp.concat([best[rows], scores], axis=1)
    kept = smallest(merged, k)
    best[rows] = merged.gather(1, kept)
    found[rows] = xp.where(kept < k, found[rows].gather(1, kept.clamp(max=k - 1)), kept.int() + (first - k))


def _partition(cloud: Cloud) -> Cloud:
    """Find the centres of lists, by k-means on a sample."""
    x = cloud.points
    n_lists = len(cloud) // (GPU_LIST_SIZE if getattr(x, "is_cuda", False) else LIST_SIZE) + 1
    sample = cloud[like(np.random.default_rng(0).choice(len(cloud), n_lists * TRAINING_ROWS, replace=False), x)]
    flat = sample.flat()
    used, group = namespace(x).unique_inverse(nearest_center(flat, lloyd(flat, flat[:n_lists])[0]))
    return sample.centers(group, len(used))


def search(cloud: Cloud, queries: Cloud, k: int, recall: float | None = None) -> Neighbors:
    """Find each query's `k` nearest rows of `cloud`: exactly if there are few, else with about that `recall`.

    Without a `recall` the search is the quick one, whose time is linear. A recall of 1 is always exact.
    """
    if recall == 1 or len(cloud) <= EXACT_CELLS:
        return _Lists.single(cloud).scan_in_chunks(queries, k)
    xp, centers = namespace(cloud.points), _partition(cloud)
    directory, n_quick = _Lists.single(centers), min(QUICK_PROBES, len(centers))
    probes = directory.scan_in_chunks(cloud, n_quick if queries is cloud else 1).indices
    member = xp.asarray(probes[:, 0], copy=True)
    order = argsort(member)
    lists = _Lists.of(cloud, order, centers.conformal()[0], member)

    trial = cloud[:: len(cloud) // TRIAL_QUERIES]  # not the queries, so that none depends on the others
    homes = xp.astype(member[order[lists.scan_in_chunks(trial, k).indices]], xp.int64)
    places = xp.argsort(xp.argsort(trial.pairwise(centers), axis=1), axis=1)
    n_probes = int(np.quantile(to_host(xp.take_along_axis(places, homes, axis=1)), recall or QUICK_RECALL)) + 2
    n_probes = min(n_probes, len(centers) if recall else n_quick)
    if queries is not cloud or n_probes > n_quick:
        probes = directory.scan_in_chunks(queries, n_probes).indices
    return replace(lists.scan_in_chunks(queries, k, probes[:, :n_probes], xp.astype(order, xp.int32)), order=order)


def _untied(cloud: Cloud) -> Cloud:
    """Scatter cells with many copies, very slightly. They would all fill one list, and choose the same neighbours."""
    x, xp = cloud.points, namespace(cloud.points)
    some = to_host(x[:: len(x) // 5000 + 1])
    _, firsts, counts = np.unique(content_key(some), return_index=True, return_counts=True)
    crowded = firsts[counts > max(MANY_COPIES * len(some) / len(x), 4)]
    if not len(crowded):
        return cloud
    keys = content_key(to_host(x))
    rows, space = np.flatnonzero(np.isin(keys, content_key(some[crowded]))), slice(int(cloud.hyperbolic), None)
    noise = np.random.default_rng(0).normal(size=(len(rows), x.shape[1] - cloud.hyperbolic))
    moved = xp.asarray(x, copy=True)
    moved[like(rows, x), space] += like((noise * 1e-4 * some[:, space].std(0).mean()).astype(some.dtype), x)
    return replace(cloud, points=moved)


def find_neighbors(cloud: Cloud, k: int, recall: float | None = None) -> Neighbors:
    """Find each row's `k` nearest other rows."""
    x, xp = cloud.points, namespace(cloud.points)
    near = search(untied := _untied(cloud), untied, k + 1, recall)

    def drop_self(rows: slice) -> None:
        is_self = near.indices[rows, :k] == xp.arange(rows.start, rows.stop, device=x.device)[:, None]
        past_self = xp.cumulative_sum(xp.astype(is_self, xp.int8), axis=1, dtype=xp.int8) > 0
        for part in (near.indices, near.distances):
            part[rows, :k] = xp.where(past_self, part[rows, 1:], part[rows, :k])

    run_all(drop_self, blocks(x, k), x)
    return replace(near.nearest(k), order=near.order)


_last: dict[tuple, tuple[np.ndarray, ...]] = {}  # on the host, so that it holds none of a GPU's memory


def ordered_neighbors(cloud: Cloud, k: int) -> tuple[Array, Neighbors]:
    """Order the rows so that work along edges stays in the processor's cache, and give their neighbours in that order.

    The last result for a cloud with a digest is kept, so that a map and prototypes share one search.
    """
    x, question = cloud.points, (cloud.digest, str(cloud.points.device), type(cloud.points), k)
    if known := _last.get(question):
        return like(known[0], x), Neighbors(like(known[1], x), like(known[2], x))
    if cloud.digest:
        _last.clear()
    near = find_neighbors(cloud, k)
    order = _rows(cloud) if near.order is None else near.order
    places = namespace(x).astype(inverse(order), near.indices.dtype)
    indices = map_blocks(lambda rows: take(places, near.indices[rows]), order, width=k)
    distances = map_blocks(lambda rows: near.distances[rows], order, width=k)
    if cloud.digest:
        _last[question] = tuple(map(to_host, (order, indices, distances)))
    return order, Neighbors(indices, distances)
