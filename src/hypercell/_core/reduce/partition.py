"""The partition that the solver starts from: Ward's merging, along the graph, of denoised coordinates."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hypercell._backend import (
    Array,
    argsort,
    at_least,
    like,
    map_blocks,
    namespace,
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
HUB_DISCOUNT = 1.0  # times a neighbour's own sparsity, or the hubs of large groups would draw small groups in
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
    xp, k = namespace(near.distances), min(SMOOTHING_NEIGHBORS, near.indices.shape[1])
    sparsity = xp.mean(near.distances[:, :k] ** 2, axis=1)

    def weigh(indices: Array, distances: Array) -> Array:
        squares = distances**2
        scale = at_least(squares[:, min(SCALE_NEIGHBOR, k - 1), None] + 1e-6 * squares[:, -1:], 1e-30)
        costs = squares - HUB_DISCOUNT * xp.minimum(sparsity[indices], squares[:, -1:])
        best = smallest(costs, k)
        weights = softmax(
            xp.take_along_axis(costs - xp.min(costs, axis=1, keepdims=True), best, axis=1) / (scale / -CONTRAST)
        )
        return xp.stack([xp.astype(xp.take_along_axis(indices, best, axis=1), xp.float64), weights**0.5], axis=1)

    found = map_blocks(weigh, near.indices, near.distances, width=near.indices.shape[1])
    links = xp.astype(found[:, 0], xp.int32)
    roots = Graph.from_rows(links, xp.astype(found[:, 1], xp.float32)).symmetrized()
    return replace(roots, weights=roots.weights**2), links  # averaging roots favours mutual neighbours


def _denoise(x: Array, graph: Graph) -> Array:
    degree = graph.row_sums(graph.weights)[:, None]
    share = (1 - OWN_SHARE) / at_least(degree, 1e-30)
    averaged = graph @ x
    some = slice(None, None, len(x) // NOISE_CELLS + 1)
    matrix = like(whitening(to_host(x[some] - averaged[some] / at_least(degree[some], 1e-30)), WHITENING), x)
    smooth = x @ matrix
    own = smooth * (1 - share * degree)
    for step in range(SMOOTHING_STEPS):
        smooth = graph @ smooth if step else averaged @ matrix
        smooth *= share
        smooth += own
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


def _merge_round(totals: Array, pairs: tuple[Array, Array], prices: Array, n_prototypes: int, bounds: Bounds) -> Array:
    """Join the cheapest clusters that choose each other. `totals` sums coordinates, then sparsity, then ones."""
    xp, k, sizes = namespace(totals), totals.shape[0], totals[:, -1]
    means = totals / sizes[:, None]
    means[:, -1] = sizes

    def ward(a: Array, b: Array) -> Array:
        first, second = take(means, a), take(means, b)
        gap, together = (first - second)[:, :-2], first[:, -1] + second[:, -1]
        cost = (xp.vecdot(gap, gap) + 1e-12) * (first[:, -1] * second[:, -1] / together) ** SIZE_POWER
        cost = cost * (first[:, -2] + second[:, -2]) ** SPARSITY_POWER
        urgent = (xp.minimum(first[:, -1], second[:, -1]) < bounds[0]) & (k < ENDGAME * n_prototypes)
        return xp.where(together > bounds[1], cost * 1e6, xp.where(urgent, cost * 1e-6, cost))

    cost = map_blocks(ward, *pairs, width=totals.shape[1]) * prices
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
    totals = xp.concat([x, sparsity[:, None], xp.ones_like(x[:, :1])], axis=1)
    assignment, pairs = cells, (xp.repeat(cells, links.shape[1]), xp.reshape(links, (-1,)))
    label, k = cells, n
    if n >= POOLING_SIZE * n_prototypes:
        nearby = xp.concat([cells[:, None], links], axis=1)
        pooled = _renumber(nearby[cells, xp.argmin(like(rng.permutation(n), x)[nearby], axis=1)])
        label, k = pooled if pooled[1] >= 2 * n_prototypes else (label, k)
    while k > n_prototypes:
        assignment, totals = label[assignment], segment_sum(totals, label, k)
        offered = pairs = _distinct_pairs(label[pairs[0]], label[pairs[1]], k)
        prices = xp.ones(len(pairs[0]), dtype=x.dtype, device=x.device)
        degree = segment_sum(xp.concat([prices, prices]), xp.concat(pairs), k)
        (alone,) = xp.nonzero(degree == 0)
        if len(alone):  # whole parts of the graph: they may join the nearest cluster
            centers = Cloud(totals[:, :-2] / totals[:, -1:], hyperbolic=False)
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
    gaps = x - x[links[:, -1]]
    sparsity = xp.vecdot(gaps, gaps)
    del gaps
    unit = float(xp.mean(sparsity) + 1e-6 * xp.mean(xp.vecdot(x, x))) or 1.0
    x = _denoise(x / unit**0.5, graph)
    assignment = _agglomerate(x, links, sparsity / unit + 1e-3, n_prototypes, bounds, rng)
    assignment = like(repair(to_host(x), to_host(assignment), n_prototypes, bounds), x)
    return _polish(x, links, assignment, n_prototypes, bounds)
