"""The partition that the solver starts from: Ward's merging, along the graph, of denoised coordinates."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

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
    segment_argmin,
    segment_sum,
    smallest,
    softmax,
    take,
    to_host,
)
from hypercell._core.clusters import group_centers, whitening
from hypercell._core.neighbors import Cloud, Graph, Neighbors, search
from hypercell._core.reduce.sizes import Bounds, admit, repair

SMOOTHING_NEIGHBORS, SMOOTHING_STEPS = 15, 4
CONTRAST = 7.0  # weights fall with distance relative to a near neighbour's: broad in noise, sharp on a clean manifold
SCALE_NEIGHBOR = 2  # that neighbour, counted from 0
WHITENING = 0.7  # the power by which directions are discounted for their noise; 1 would whiten it
NOISE_CELLS = 20_000  # from which that noise is estimated
OWN_SHARE = 0.1  # of a cell's own coordinates, restored at each step
LINKS = 4  # nearest neighbours along which cells merge and move
POOLING_SIZE = 40  # for prototypes this large on average, cells are first pooled at random, a few together
SIZE_POWER, SPARSITY_POWER = 1.5, 0.3  # both tilt Ward's cost towards keeping small and sparse groups apart
MERGING_SHARE = 0.5  # only clusters with a cost under this quantile merge in a round
ENDGAME = 1.5  # below this many clusters for each prototype, those that are too small merge first
UNLINKED_PRICE = 4.0  # for merging clusters that the graph does not join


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


def _denoise(x: Array, graph: Graph, unit: float) -> Array:
    """Discount noisy directions, and average over the graph. The result is in that `unit` of length."""
    xp, degree = namespace(x), at_least(graph.row_sums(graph.weights), 1e-30)[:, None]
    parts = [(rows, graph[rows]) for rows in blocks(x, 4 * x.shape[1] if is_numpy(x) else 40 * x.shape[1])]
    some = parts[:: len(x) // NOISE_CELLS + 1]
    noise = xp.concat(run_all(lambda part: x[part[0]] - part[1].times(x) / degree[part[0]], some, x))
    matrix = like(whitening(to_host(noise), WHITENING) / np.float32(unit), x)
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


def _distinct_pairs(a: Array, b: Array, n: int) -> tuple[Array, Array]:
    xp = namespace(a)
    a, b = xp.astype(a, xp.int64, copy=False), xp.astype(b, xp.int64, copy=False)
    keys = xp.sort((xp.minimum(a, b) * n + xp.maximum(a, b))[a != b], stable=False)
    keys = xp.concat([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
    return keys // n, keys % n


def _renumber(label: Array) -> tuple[Array, int]:
    xp = namespace(label)
    used = xp.zeros_like(label)
    used[label] = 1
    return (xp.cumulative_sum(used) - 1)[label], int(xp.sum(used))


class _Totals(NamedTuple):
    """Sums over each cluster's cells."""

    coordinates: Array
    sparsity: Array
    cells: Array


def _merge_round(
    totals: _Totals, pairs: tuple[Array, Array], prices: Array, n_prototypes: int, bounds: Bounds
) -> Array:
    """Join the cheapest clusters that choose each other."""
    xp, k, sizes = namespace(prices), len(totals.cells), totals.cells
    means, sparsity = totals.coordinates / sizes[:, None], totals.sparsity / sizes

    def ward(a: Array, b: Array) -> Array:
        gap, first, second = take(means, a) - take(means, b), sizes[a], sizes[b]
        cost = (xp.vecdot(gap, gap) + 1e-12) * (first * second / (first + second)) ** SIZE_POWER
        cost = cost * (sparsity[a] + sparsity[b]) ** SPARSITY_POWER
        urgent = (xp.minimum(first, second) < bounds[0]) & (k < ENDGAME * n_prototypes)
        return xp.where(first + second > bounds[1], cost * 1e6, xp.where(urgent, cost * 1e-6, cost))

    cost = map_blocks(ward, *pairs, width=means.shape[1]) * prices
    edges = xp.arange(len(cost), device=cost.device)
    choice = (
        segment_argmin(xp.reshape(xp.stack([cost, cost], axis=1), (-1,)), xp.reshape(xp.stack(pairs, axis=1), (-1,)), k)
        // 2
    )
    best = xp.sort(cost[choice[choice < len(cost)]], stable=False)
    (mutual,) = xp.nonzero(
        (choice[pairs[0]] == edges) & (choice[pairs[1]] == edges) & (cost <= best[int(MERGING_SHARE * len(best))])
    )
    mutual = mutual[argsort(cost[mutual])[: (k - n_prototypes + 2) // 3]]  # ever fewer, so the last merges are in order
    label = xp.arange(k, device=cost.device)
    label[pairs[1][mutual]] = pairs[0][mutual]
    return label


def _agglomerate(
    x: Array, links: Array, sparsity: Array, n_prototypes: int, bounds: Bounds, rng: np.random.Generator
) -> Array:
    xp, n = namespace(x), x.shape[0]
    cells = xp.arange(n, device=x.device)
    totals = _Totals(x, sparsity, xp.ones_like(sparsity))
    assignment, pairs = cells, (xp.repeat(cells, links.shape[1]), xp.reshape(links, (-1,)))
    label, k = cells, n
    if n >= POOLING_SIZE * n_prototypes:
        nearby = xp.concat([cells[:, None], links], axis=1)
        pooled = _renumber(nearby[cells, xp.argmin(like(rng.permutation(n), x)[nearby], axis=1)])
        label, k = pooled if pooled[1] >= 2 * n_prototypes else (label, k)
    while k > n_prototypes:
        assignment, totals = label[assignment], _Totals(*(segment_sum(part, label, k) for part in totals))
        offered = pairs = _distinct_pairs(label[pairs[0]], label[pairs[1]], k)
        prices = xp.ones(len(pairs[0]), dtype=x.dtype, device=x.device)
        degree = segment_sum(xp.concat([prices, prices]), xp.concat(pairs), k)
        (alone,) = xp.nonzero(degree == 0)
        if len(alone):  # whole parts of the graph: they may join the nearest cluster
            centers = Cloud(totals.coordinates / totals.cells[:, None], hyperbolic=False)
            two = xp.astype(search(centers, centers[alone], 2, recall=1).indices, xp.int64)
            nearest = xp.where(two[:, 0] == alone, two[:, 1], two[:, 0])
            offered = xp.concat([pairs[0], alone]), xp.concat([pairs[1], nearest])
            prices = xp.concat([prices, degree[alone] + UNLINKED_PRICE])
        label, k = _renumber(_merge_round(totals, offered, prices, n_prototypes, bounds))
    return label[assignment]


def _polish(x: Array, links: Array, assignment: Array, n_prototypes: int, bounds: Bounds) -> Array:
    """Take a k-means step in which a cell considers only its neighbours' prototypes."""
    xp, centers = namespace(x), group_centers(x, assignment, n_prototypes)[0]
    options = xp.concat([assignment[:, None], assignment[links]], axis=1)

    def costs(rows: Array, options: Array) -> Array:
        gaps = take(centers, options) - rows[:, None]
        return xp.vecdot(gaps, gaps)

    cost = map_blocks(costs, x, options, width=x.shape[1] * options.shape[1])
    wanted = options[xp.arange(len(options), device=x.device), xp.argmin(cost, axis=1)]
    cells = admit(assignment, wanted, cost[:, 0] - xp.min(cost, axis=1), n_prototypes, bounds)
    assignment[cells] = wanted[cells]
    return assignment


def start_partition(
    x: Array, graph: Graph, links: Array, n_prototypes: int, bounds: Bounds, rng: np.random.Generator
) -> Array:
    """Cut the rows of `x` into exactly `n_prototypes` within `bounds`. `links` lists each row's closest in `graph`."""
    xp, links = namespace(x), namespace(x).astype(links[:, :LINKS], namespace(x).int64)
    sparsity = map_blocks(
        lambda rows, far: xp.sum((rows - take(x, far)) ** 2, axis=1), x, links[:, -1], width=x.shape[1]
    )
    unit = float(xp.mean(sparsity) + 1e-6 * xp.mean(xp.vecdot(x, x))) or 1.0
    x = _denoise(x, graph, unit**0.5)
    assignment = _agglomerate(x, links, sparsity / unit + 1e-3, n_prototypes, bounds, rng)
    assignment = like(repair(to_host(x), to_host(assignment), n_prototypes, bounds), x)
    return _polish(x, links, assignment, n_prototypes, bounds)
