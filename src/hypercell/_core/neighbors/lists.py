"""An inverted file: points sorted into lists, which are scanned by matrix products.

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
    map_blocks,
    namespace,
    run_all,
    smallest,
    take,
    to_host,
)
from hypercell._core.cloud import Cloud
from hypercell.geometry.lorentz import chord_to_distance

CHUNK_QUERIES = 4096  # in a thread's share, at most: enough to fill the tiles of the lists that they visit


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
class Lists:
    """Each point is described relative to its list's centre, so that float32 suffices."""

    centers: Array
    bounds: np.ndarray  # list i has the places from bounds[i] to bounds[i + 1]
    order: Array  # the row of the cloud at each place
    features: Array

    @classmethod
    def of(cls, cloud: Cloud, centers: Array, member: Array) -> Lists:
        """Sort each row into the list `member`."""
        xp = namespace(centers)
        order = argsort(member, len(centers))

        def describe(rows: Array) -> Array:
            p, w = cloud[rows].conformal()
            offset = p - centers[member[rows]]
            factor = (w if cloud.handicaps is None else w * cloud.handicaps[rows])[:, None]
            terms = [-2 * factor * offset, factor, factor * xp.vecdot(offset, offset)[:, None]]
            return xp.astype(xp.concat(terms, axis=1), xp.float32)

        bounds = np.cumsum(np.r_[0, np.bincount(to_host(member), minlength=len(centers))])
        return cls(centers, bounds, xp.astype(order, xp.int32), map_blocks(describe, order, width=centers.shape[1]))

    @classmethod
    def single(cls, cloud: Cloud) -> Lists:
        """Make one list of all."""
        xp = namespace(cloud.points)
        some, _ = cloud[:: len(cloud) // 200 + 1].conformal()
        median = xp.sort(some, axis=0, stable=False)[len(some) // 2]
        return cls.of(cloud, median[None], xp.zeros(len(cloud), dtype=xp.int32, device=some.device))

    def _scan(self, queries: Cloud, k: int, probes: Array | None) -> tuple[Array, Array]:
        p, w = queries.conformal()
        xp = namespace(self.centers)
        if is_numpy(p):
            from hypercell._core.neighbors.kernels import scan

            probes = np.tile(np.arange(len(self.centers)), (len(p), 1)) if probes is None else probes
            parts = np.ascontiguousarray(p), np.ascontiguousarray(probes, np.int32)
            scores, places = scan(*parts, k, np.ascontiguousarray(self.centers), self.bounds, self.features)
        else:
            scores, places = _scan(p, probes, k, self)
        chords = at_least(scores, 0.0) * xp.astype(w, xp.float32)[:, None]
        return chord_to_distance(chords) if queries.hyperbolic else xp.sqrt(chords), take(self.order, places)

    def nearest(self, queries: Cloud, k: int, probes: Array | None = None) -> Neighbors:
        """Find each query's `k` nearest rows, in the lists that its row of `probes` names, or else in all."""
        xp = namespace(self.centers)
        n = len(queries)
        x = queries.points
        best, found = (xp.empty((n, k), dtype=dtype, device=x.device) for dtype in (xp.float32, xp.int32))

        def scan(rows: Array | slice) -> None:
            some = queries[rows]
            distances, indices = self._scan(some, k, None if probes is None else probes[rows])
            if probes is not None and len(short := xp.nonzero(xp.isinf(distances[:, -1]))[0]):  # under k in their lists
                distances[short], indices[short] = self._scan(some[short], k, None)
            best[rows], found[rows] = distances, indices

        step = min(CHUNK_QUERIES, max(n // 16, 256)) if is_numpy(x) else max(n, 1)
        chunks = [slice(start, start + step) for start in range(0, n, step)]
        if probes is not None:  # queries from one place visit the same lists
            order = argsort(probes[:, 0], len(self.centers))
            chunks = [order[chunk] for chunk in chunks]
        run_all(scan, chunks, x, "neighbours")
        return Neighbors(found, best)


def _scan(points: Array, probes: Array | None, k: int, lists: Lists) -> tuple[Array, Array]:
    """Do what `kernels.scan` does, on torch."""
    xp = namespace(points)
    n = len(points)
    n_lists = len(lists.centers)
    best = xp.full((n, k), xp.inf, dtype=xp.float32, device=points.device)
    found = xp.zeros((n, k), dtype=xp.int32, device=points.device)
    if probes is None:
        visitors = [xp.arange(n, device=points.device)] * n_lists
    else:
        visits, queue = probes.reshape(-1).sort(stable=True)
        ends = xp.searchsorted(visits, xp.arange(1, n_lists, dtype=visits.dtype, device=visits.device))
        visitors = (queue // probes.shape[1]).tensor_split(ends.tolist())
    for center, all_rows, (start, end) in zip(lists.centers, visitors, pairwise(lists.bounds.tolist()), strict=True):
        for part in blocks(all_rows, end - start) if end > start and len(all_rows) else ():
            rows = all_rows[part]
            offset = xp.astype(points[rows] - center, xp.float32)
            norm = xp.vecdot(offset, offset)[:, None]
            scores = xp.concat([offset, norm, xp.ones_like(norm)], axis=1) @ lists.features[start:end].T
            merged = xp.concat([best[rows], scores], axis=1)
            kept = smallest(merged, k)
            best[rows] = merged.gather(1, kept)
            earlier = found[rows].gather(1, kept.clamp(max=k - 1))
            found[rows] = xp.where(kept < k, earlier, kept.int() + (start - k))
    return best, found
