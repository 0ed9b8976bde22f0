"""Grains: a few cells each, which stand for them in a large reduction.

A grain holds the cells nearest to one seed cell. Its mean has little of their noise, so it needs no smoothing.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hypercell._backend import Array, like, namespace, take, to_host
from hypercell._core.clusters import group_centers, whitening
from hypercell._core.neighbors import Cloud, search, search_roughly
from hypercell._core.sampling import split_by

MANY_CELLS = 20_000  # fewer are quick enough one by one
GRAINS, LEAST_GRAINS = 8, 4000  # for each prototype, and in all; prototypes are then as pure as those of single cells
OPTIONS = 5  # grains near a cell, whose prototypes it may join


def count_grains(n_cells: int, n_prototypes: int) -> int:
    """Say how many grains to make: none if they would save little."""
    n_grains = max(GRAINS * n_prototypes, LEAST_GRAINS)
    return n_grains if n_cells > max(MANY_CELLS, 4 * n_grains) else 0


def _sow(x: Array, n_seeds: int, rng: np.random.Generator) -> tuple[Array, int]:
    """List the grains near each row, its own first, and count them."""
    xp, cloud = namespace(x), Cloud(x, hyperbolic=False)
    seeds = rng.choice(len(x), n_seeds, replace=False)
    near = search_roughly(cloud[like(seeds, x)], cloud, min(OPTIONS, n_seeds))
    options, gaps = near.indices[:, np.arange(OPTIONS) % n_seeds], to_host(near.distances[:, 0]).copy()
    # A rare population may have got no seed. Its cells are then among the farthest from theirs, and get another draw.
    gaps[seeds] = -1
    if n_strays := min(n_seeds // 4, len(x) - n_seeds):
        strays = rng.permutation(np.argpartition(gaps, -n_strays)[-n_strays:])
        seeds, strays = np.r_[seeds, strays[::3]], like(strays, x)
        second = search(cloud[strays[::3]], cloud[strays], 1)
        closer = second.distances[:, 0] < near.distances[strays, 0]
        options[strays, 0] = xp.where(closer, second.indices[:, 0] + n_seeds, options[strays, 0])
    options[like(seeds, x), 0] = xp.arange(len(seeds), dtype=options.dtype, device=x.device)
    return options, len(seeds)


@dataclass(frozen=True)
class Grains:
    """The grains' means, sizes and groups, and what ties the cells to them."""

    means: Array
    sizes: Array
    group: np.ndarray
    options: Array  # the grains near each cell, its own first
    whitening: Array  # discounts the directions in which a grain's cells scatter

    @classmethod
    def of(cls, x: Array, group: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> Grains:
        """Pool the rows of `x`, within each group g into about `wanted[g]` grains."""
        xp, counts = namespace(x), list[int]()
        options = xp.empty((len(x), OPTIONS), dtype=xp.int32, device=x.device)
        for rows, n_seeds in zip(split_by(group, len(wanted)), wanted.tolist(), strict=True):
            some = like(rows, x) if len(wanted) > 1 else slice(None)
            found, count = _sow(x[some], min(n_seeds, len(rows)), rng)
            options[some] = found + sum(counts)
            counts.append(count)
        means, sizes = group_centers(x, options[:, 0], sum(counts))
        some = slice(None, None, len(x) // 10_000 + 1)
        matrix = whitening(to_host(x[some] - take(means, options[some, 0])))
        return cls(means, sizes, np.repeat(np.arange(len(wanted)), counts), options, like(matrix, x))
