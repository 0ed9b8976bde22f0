"""The partition that the solver starts from: denoise, merge, and settle within the size bounds."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from hypercell._backend import (
    Array,
    at_least,
    blocks,
    is_numpy,
    like,
    map_blocks,
    namespace,
    run_all,
    smallest,
    softmax,
    take,
    to_host,
)
from hypercell._core.clusters import group_centers, whitening
from hypercell._core.neighbors import Graph, Neighbors
from hypercell._core.reduce.sizes import Bounds, admit, repair
from hypercell._core.reduce.ward import agglomerate

SMOOTHING_NEIGHBORS, SMOOTHING_STEPS = 15, 4
CONTRAST = 7.0  # weights fall with distance relative to a near neighbour's: broad in noise, sharp on a clean manifold
SCALE_NEIGHBOR = 2  # that neighbour, counted from 0
OWN_SHARE = 0.1  # of a cell's own coordinates, restored at each step
LINKS = 4  # nearest neighbours along which cells merge and move


def smoothing_graph(near: Neighbors) -> tuple[Graph, Array]:
    """Weigh neighbours for denoising, and list each cell's closest."""
    xp, n, k = namespace(near.distances), len(near.indices), min(SMOOTHING_NEIGHBORS, near.indices.shape[1])
    sparsity = map_blocks(lambda rows: xp.mean(rows[:, :k] ** 2, axis=1), near.distances, width=k)
    links, roots = (xp.empty((n, k), dtype=dtype, device=sparsity.device) for dtype in (xp.int32, xp.float32))

    def weigh(rows: slice) -> None:
        indices, squares = near.indices[rows], near.distances[rows] ** 2
        scale = at_least(squares[:, min(SCALE_NEIGHBOR, k - 1), None] + 1e-6 * squares[:, -1:], 1e-30)
        costs = squares - xp.minimum(take(sparsity, indices), squares[:, -1:])  # or hubs would draw small groups in
        best = smallest(costs, k)
        costs = xp.take_along_axis(costs, best, axis=1)
        links[rows] = xp.take_along_axis(indices, best, axis=1)
        roots[rows] = softmax((costs - costs[:, :1]) / (scale / -CONTRAST)) ** 0.5

    run_all(weigh, blocks(sparsity, near.indices.shape[1]), sparsity)
    graph = Graph.from_rows(links, roots).symmetrized()
    return replace(graph, weights=graph.weights**2), links  # averaging roots favours mutual neighbours


def _denoise(x: Array, graph: Graph) -> Array:
    """Discount noisy directions, and average over the graph."""
    xp, degree = namespace(x), at_least(graph.row_sums(graph.weights), 1e-30)[:, None]
    parts = [(rows, graph[rows]) for rows in blocks(x, 4 * x.shape[1] if is_numpy(x) else 40 * x.shape[1])]
    some = parts[:: len(x) // 10_000 + 1]
    noise = xp.concat(run_all(lambda part: x[part[0]] - part[1].times(x) / degree[part[0]], some, x))
    matrix = like(whitening(to_host(noise)), x)
    smooth, shares = x, (1 - OWN_SHARE) / degree

    def average(part: tuple[slice, Graph], *, last: bool) -> None:
        rows, edges = part
        found = OWN_SHARE * x[rows] + edges.times(smooth) * shares[rows]
        smoother[rows] = found @ matrix if last else found

    for step in range(SMOOTHING_STEPS):
        smoother = xp.empty_like(x)
        run_all(partial(average, last=step == SMOOTHING_STEPS - 1), parts, x)
        smooth = smoother
    return smooth


def settle(
    x: Array, assignment: Array, nearby: Array, owners: Array, n_prototypes: int, bounds: Bounds
) -> tuple[Array, Array]:
    """Bring prototypes within bounds, and take a k-means step in which row i considers only owners[nearby[i]].

    Also return each row's squared gap to its prototype's centre.
    """
    xp, assignment = namespace(x), repair(x, assignment, n_prototypes, bounds)
    centers, wanted = group_centers(x, assignment, n_prototypes)[0], xp.empty_like(assignment)
    own, least = xp.empty_like(x[:, 0]), xp.empty_like(x[:, 0])

    def choose(rows: slice) -> None:
        options = xp.concat([assignment[rows, None], take(owners, nearby[rows])], axis=1)
        gaps = take(centers, options)
        gaps -= x[rows, None]
        costs = xp.vecdot(gaps, gaps)
        best = xp.arange(len(costs), device=x.device), xp.argmin(costs, axis=1)
        wanted[rows], own[rows], least[rows] = options[best], costs[:, 0], costs[best]

    run_all(choose, blocks(x, x.shape[1] * nearby.shape[1] // 2), x)
    cells = admit(assignment, wanted, own - least, n_prototypes, bounds)
    assignment[cells], own[cells] = wanted[cells], least[cells]
    return assignment, own


def _sparsity(x: Array, links: Array) -> Array:
    xp = namespace(x)
    return map_blocks(lambda rows, far: xp.sum((rows - take(x, far)) ** 2, axis=1), x, links[:, -1], width=x.shape[1])


def partition_cells(x: Array, graph: Graph, links: Array, n_prototypes: int, bounds: Bounds) -> Array:
    """Cut the rows of `x` into exactly `n_prototypes` within `bounds`. `links` lists each row's closest in `graph`."""
    smooth, links = _denoise(x, graph), links[:, :LINKS]
    found = agglomerate(smooth, namespace(x).ones_like(x[:, 0]), links, _sparsity(x, links), n_prototypes, bounds)
    return settle(smooth, found, links, found, n_prototypes, bounds)[0]


def partition_grains(x: Array, sizes: Array, links: Array, n_prototypes: int, bounds: Bounds) -> Array:
    """Cut grains into exactly `n_prototypes`, nearly all within `bounds` on their cells."""
    return agglomerate(x, sizes, links[:, :LINKS], _sparsity(x, links[:, :LINKS]), n_prototypes, bounds)
