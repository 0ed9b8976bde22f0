"""The partition that the solver starts from: denoise, merge, and settle within the size bounds."""

from __future__ import annotations

from hypercell._backend import (
    Array,
    argsort,
    blocks,
    like,
    map_blocks,
    namespace,
    run_all,
    take,
    to_host,
)
from hypercell._core.clusters import group_centers, nearest_center, whitening
from hypercell._core.neighbors import Graph
from hypercell._core.reduce.bounds import Bounds, allowed_moves, repair
from hypercell._core.reduce.ward import agglomerate
from hypercell._core.sizes import LINKS

SMOOTHING_STEPS = 3  # fewer leave prototypes less pure, and more draw rare types into their neighbours
SMALLEST = 32  # prototypes that any cell may join, since a rare cell's neighbours are often of a common type


def reassign(
    x: Array, assignment: Array, nearby: Array, owners: Array, n_prototypes: int, bounds: Bounds
) -> tuple[Array, Array]:
    """Bring prototypes within bounds, and take a k-means step in which row i considers owners[nearby[i]].

    Also return each row's squared gap to its prototype's centre.
    """
    xp = namespace(x)
    assignment = repair(x, assignment, n_prototypes, bounds)
    centers, sizes = group_centers(x, assignment, n_prototypes)
    wanted = xp.empty_like(assignment)
    own, least = xp.empty_like(x[:, 0]), xp.empty_like(x[:, 0])
    small = xp.astype(argsort(sizes)[:SMALLEST], assignment.dtype)
    their_centers = centers[small]

    def choose(rows: slice) -> None:
        rare = small[nearest_center(x[rows], their_centers)]
        options = xp.concat([assignment[rows, None], take(owners, nearby[rows]), rare[:, None]], axis=1)
        gaps = take(centers, options)
        gaps -= x[rows, None]
        costs = xp.vecdot(gaps, gaps)
        best = xp.arange(len(costs), device=x.device), xp.argmin(costs, axis=1)
        wanted[rows] = options[best]
        own[rows] = costs[:, 0]
        least[rows] = costs[best]

    run_all(choose, blocks(x, x.shape[1] * nearby.shape[1] // 2), x)
    cells = allowed_moves(assignment, wanted, own - least, n_prototypes, bounds)
    assignment[cells], own[cells] = wanted[cells], least[cells]
    return assignment, own


def partition_cells(x: Array, graph: Graph, links: Array, n_prototypes: int, bounds: Bounds) -> Array:
    """Cut the rows of `x` into exactly `n_prototypes` within `bounds`. `links` lists each row's closest in `graph`."""
    xp = namespace(x)
    some = slice(None, None, len(x) // 10_000 + 1)
    links = links[:, :LINKS]
    noise = x[some] - xp.mean(x[links[some]], axis=1)
    smooth = graph.smoothed(x, SMOOTHING_STEPS) @ like(whitening(to_host(noise)), x)
    sparsity = map_blocks(lambda own, far: xp.sum((own - take(x, far)) ** 2, axis=1), x, links[:, -1], width=x.shape[1])
    found = agglomerate(smooth, xp.ones_like(sparsity), links, sparsity, n_prototypes, bounds)
    return reassign(smooth, found, links, found, n_prototypes, bounds)[0]
