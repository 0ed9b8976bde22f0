"""Nearest neighbours, Euclidean or geodesic, by matrix products over an inverted file.

In the Poincaré ball 2 (cosh d − 1) = w(p) w(q) ‖p − q‖², with w the conformal factor. So one bilinear score
serves both geometries, and it has no cancellation at high curvature.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hypercell._backend import (
    Array,
    argsort,
    at_least,
    blocks,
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
from hypercell.geometry.lorentz import chord_to_distance

MAX_NEIGHBORS = 500  # the lists are kept sorted by insertion, which is slow past this
EXACT_CELLS = 10_000  # up to this many, comparing with all is as quick as an index
LIST_SIZE = 400  # cells a list: large enough for fast products, small enough to skip most cells
GPU_LIST_SIZE = 1600  # there launching a product costs more than computing it
TRAINING_ROWS = 24  # for each list's centre
HOST_QUERIES = 8192  # a thread's share of queries
TRIAL_QUERIES = 500  # searched exhaustively, to learn how many lists a query has to visit
QUICK_RECALL, QUICK_PROBES = 0.9, 16  # enough for maps and prototypes; the cap keeps their time linear


@dataclass(frozen=True)
class Neighbors:
    """Each row's nearest rows and their distances, nearest first."""

    indices: Array
    distances: Array
    order: Array | None = None  # of the cloud's rows, with neighbours close together; None for a small cloud

    def in_order(self) -> tuple[Array, Neighbors]:
        """Renumber a cloud's own neighbours by `order`, so that work along edges stays in the processor's cache."""
        xp = namespace(self.indices)
        if self.order is None:
            return xp.arange(len(self.indices), device=self.indices.device), self
        places = xp.astype(argsort(self.order), xp.int32)
        return self.order, Neighbors(places[take(self.indices, self.order)], take(self.distances, self.order))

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
    def of(cls, p: Array, w: Array, order: Array, centers: Array, member: Array) -> _Lists:
        xp = namespace(p)

        def describe(rows: Array) -> Array:
            offset, factor = p[rows] - centers[member[rows]], w[rows][:, None]
            terms = [-2 * factor * offset, factor, factor * xp.vecdot(offset, offset)[:, None]]
            return xp.astype(xp.concat(terms, axis=1), xp.float32)

        sizes = np.bincount(to_host(member), minlength=centers.shape[0])
        return cls(centers, [0, *np.cumsum(sizes).tolist()], map_blocks(describe, order, width=p.shape[1]))

    @classmethod
    def single(cls, p: Array, w: Array) -> _Lists:
        xp = namespace(p)
        order = xp.arange(p.shape[0], device=p.device)
        return cls.of(p, w, order, like(np.median(to_host(p[:: len(order) // 500 + 1]), 0)[None], p), order * 0)

    def scan(self, p: Array, k: int, probes: Array | None = None) -> tuple[Array, Array]:
        """Find each query's `k` least scores, and their places, in its `probes` or else in all lists."""
        xp, n = namespace(p), p.shape[0]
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
        return best, found

    def scan_in_chunks(self, p: Array, k: int, order: Array, probes: Array | None) -> tuple[Array, Array]:
        """Scan for the queries in `order`, which should keep those with the same probes together."""
        xp, n = namespace(p), p.shape[0]
        best = xp.empty((n, k), dtype=xp.float32, device=p.device)
        found = xp.empty((n, k), dtype=xp.int32, device=p.device)

        def scan(rows: Array) -> None:
            best[rows], found[rows] = self.scan(p[rows], k, None if probes is None else probes[rows])

        step = min(HOST_QUERIES, max(n // 8, 256)) if is_numpy(p) else n
        run_all(scan, [order[start : start + step] for start in range(0, n, step)], p, "neighbours")
        return best, found


def _keep_least(best: Array, found: Array, rows: Array, scores: Array, first: int) -> None:
    if is_numpy(best):
        from hypercell._core.neighbors.kernels import keep_least

        return keep_least(best, found, rows, scores, first)
    xp, k = namespace(best), best.shape[1]
    merged = xp.concat([best[rows], scores], axis=1)
    kept = smallest(merged, k)
    best[rows] = merged.gather(1, kept)
    found[rows] = xp.where(kept < k, found[rows].gather(1, kept.clamp(max=k - 1)), kept.int() + (first - k))


def _partition(cloud: Cloud, p: Array) -> tuple[Array, Array]:
    """Cut the cloud into lists by k-means on a sample, and return the centres in conformal form."""
    xp, n_lists = namespace(p), len(cloud) // (GPU_LIST_SIZE if getattr(p, "is_cuda", False) else LIST_SIZE) + 1
    rows = like(np.random.default_rng(0).permutation(len(cloud))[: n_lists * TRAINING_ROWS], p)
    flat = cloud[rows].flat()
    group = nearest_center(flat, lloyd(flat, flat[:n_lists], 4)[0])
    used, group = xp.unique_inverse(group)
    return cloud[rows].centers(group, len(used)).conformal()


def search(cloud: Cloud, queries: Cloud, k: int, recall: float | None = None) -> Neighbors:
    """Find each query's `k` nearest rows of `cloud`: exactly if there are few, else with about that `recall`.

    Without a `recall` the search is the quick one, whose time is linear. A recall of 1 is always exact.
    """
    p, w = cloud.conformal()
    query_p, query_w = (p, w) if queries is cloud else queries.conformal()
    w = w if cloud.handicaps is None else w * cloud.handicaps
    xp = namespace(p)
    everyone, order = xp.arange(len(queries), device=p.device), None
    if recall == 1 or len(cloud) <= EXACT_CELLS:
        best, found = _Lists.single(p, w).scan_in_chunks(query_p, k, everyone, None)
    else:
        centers, center_w = _partition(cloud, p)
        directory = _Lists.single(centers, center_w)
        n_quick = min(QUICK_PROBES, len(centers))
        probes = directory.scan_in_chunks(p, n_quick, xp.arange(len(cloud), device=p.device), None)[1]
        member = xp.asarray(probes[:, 0], copy=True)
        order = argsort(member)
        lists = _Lists.of(p, w, order, centers, member)

        trial = p[:: len(cloud) // TRIAL_QUERIES]  # not the queries, so that none depends on the others
        homes = xp.astype(member[order[lists.scan(trial, k)[1]]], xp.int64)
        ranks = xp.take_along_axis(xp.argsort(directory.scan(trial, len(centers))[1], axis=1), homes, axis=1)
        n_probes = int(np.quantile(to_host(ranks), recall or QUICK_RECALL)) + 2
        n_probes = min(n_probes, len(centers) if recall else n_quick)
        if queries is not cloud or n_probes > n_quick:
            probes = directory.scan_in_chunks(query_p, n_probes, everyone, None)[1]
        best, found = lists.scan_in_chunks(query_p, k, argsort(probes[:, 0]), probes[:, :n_probes])
        short = xp.nonzero(xp.isinf(best[:, -1]))[0]  # their lists held fewer than k rows
        if len(short):
            best[short], found[short] = lists.scan(query_p[short], k)
        found = xp.astype(order, xp.int32)[found]
    chord = at_least(best, 0.0) * xp.astype(query_w, xp.float32)[:, None]
    return Neighbors(found, chord_to_distance(chord) if cloud.hyperbolic else xp.sqrt(chord), order)


_last: dict[tuple, Neighbors] = {}


def find_neighbors(cloud: Cloud, k: int, recall: float | None = None) -> Neighbors:
    """Find each row's `k` nearest other rows. The last result for a cloud with a digest is kept for reuse."""
    xp, question = namespace(cloud.points), (cloud.digest, str(cloud.points.device), type(cloud.points), k, recall)
    if known := _last.get(question):
        return known
    if cloud.digest:
        _last.clear()
    near = search(cloud, cloud, k + 1, recall)
    is_self = near.indices == xp.arange(len(cloud), device=near.indices.device)[:, None]
    past_self = xp.cumulative_sum(xp.astype(is_self[:, :k], xp.int8), axis=1, dtype=xp.int8) > 0
    indices, distances = (xp.where(past_self, a[:, 1:], a[:, :k]) for a in (near.indices, near.distances))
    near = Neighbors(indices, distances, near.order)
    if cloud.digest:
        _last[question] = near
    return near
