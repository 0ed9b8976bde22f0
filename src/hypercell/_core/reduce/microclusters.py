"""Microclusters: a few cells each, which stand for them in a large reduction.

A microcluster holds the cells nearest to one seed cell. Its mean has little of their noise, so it needs no smoothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hypercell._backend import Array, blocks, like, namespace, run_all, segment_argmin, take, to_host
from hypercell._core.clusters import group_centers, whitening
from hypercell._core.neighbors import Cloud, Index, search
from hypercell._core.reduce.bounds import Bounds
from hypercell._core.reduce.partition import reassign
from hypercell._core.sampling import members

MICROCLUSTERS = 8  # for each prototype; fewer cost purity
LEAST_MICROCLUSTERS = 12_000  # so few are quick anyway
OPTIONS = 5  # microclusters near a cell, whose prototypes it may join


def count_microclusters(n_cells: int, n_prototypes: int) -> int:
    """Say how many microclusters to make: none if they would save little."""
    n_microclusters = max(MICROCLUSTERS * n_prototypes, LEAST_MICROCLUSTERS)
    return n_microclusters if n_cells > 4 * n_microclusters else 0


def _sow(x: Array, n_seeds: int, rng: np.random.Generator) -> tuple[Array, int]:
    """List the microclusters near each row, its own first, and count them."""
    xp = namespace(x)
    cloud = Cloud(x, hyperbolic=False)
    seeds = rng.choice(len(x), n_seeds, replace=False)
    near = Index.rough(cloud[like(seeds, x)]).nearest(cloud, min(OPTIONS, n_seeds))
    options = near.indices[:, np.arange(OPTIONS) % n_seeds]
    gaps = to_host(near.distances[:, 0]).copy()
    # A rare population may have got no seed. Its cells are then among the farthest from theirs, and get another draw.
    gaps[seeds] = -1
    if n_strays := min(n_seeds // 4, len(x) - n_seeds):
        strays = rng.permutation(np.argpartition(gaps, -n_strays)[-n_strays:])
        seeds = np.r_[seeds, strays[::3]]
        strays = like(strays, x)
        k = min(3, len(strays[::3]))
        second = search(cloud[strays[::3]], cloud[strays], k)
        closer = second.distances[:, 0] < near.distances[strays, 0]
        options[strays, -k:] = second.indices + n_seeds
        options[strays, 0] = xp.where(closer, second.indices[:, 0] + n_seeds, options[strays, 0])
    options[like(seeds, x), 0] = xp.arange(len(seeds), dtype=options.dtype, device=x.device)
    return options, len(seeds)


@dataclass(frozen=True)
class Microclusters:
    """Cells, pooled within their groups."""

    cells: Array  # whitened
    rows: list[Array | slice]  # of each group's cells
    means: Array
    sizes: Array
    group: np.ndarray  # of each microcluster
    options: Array  # the microclusters near each cell, its own first
    whitening: Array  # discounts the directions in which a microcluster's cells scatter

    @classmethod
    def of(cls, x: Array, group: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> Microclusters:
        """Pool each group g into about `wanted[g]` microclusters. `x` is whitened in place."""
        xp = namespace(x)
        rows = members(group, len(wanted), x)
        counts = list[int]()
        options = xp.empty((len(x), OPTIONS), dtype=xp.int32, device=x.device)
        for some, n_seeds in zip(rows, np.minimum(wanted, np.bincount(group)), strict=True):
            found, count = _sow(x[some], int(n_seeds), rng)
            options[some] = found + sum(counts)
            counts.append(count)
        means, sizes = group_centers(x, options[:, 0], sum(counts))
        some = slice(None, None, len(x) // 5000 + 1)
        matrix = like(whitening(to_host(x[some] - take(means, options[some, 0]))), x)

        def whiten(block: slice) -> None:
            x[block] = x[block] @ matrix

        run_all(whiten, blocks(x, x.shape[1]), x)
        return cls(x, rows, means, sizes, np.repeat(np.arange(len(wanted)), counts), options, matrix)

    def spread(self, owners: Array, counts: np.ndarray, bounds: Bounds) -> tuple[Array, Array]:
        """Give each cell a prototype that owns a microcluster near it. Also find the cell nearest to each centre."""
        xp = namespace(owners)
        x = self.cells
        assignment = take(owners, self.options[:, 0])
        gaps = xp.empty_like(x[:, 0])
        for rows, (first, end) in zip(self.rows, pairwise([0, *np.cumsum(counts).tolist()]), strict=True):
            nearby = self.options[rows, 1:]
            found, gaps[rows] = reassign(x[rows], assignment[rows] - first, nearby, owners - first, end - first, bounds)
            assignment[rows] = found + first
        return assignment, segment_argmin(gaps, assignment, int(counts.sum()))
