"""Ward's merging along a graph, many pairs in each round."""

from __future__ import annotations

from typing import NamedTuple

from hypercell._backend import Array, argsort, map_blocks, namespace, segment_argmin, segment_sum, take
from hypercell._core.neighbors import Cloud, search
from hypercell._core.reduce.bounds import Bounds


def _distinct_pairs(a: Array, b: Array, n: int) -> tuple[Array, Array]:
    xp = namespace(a)
    a = xp.astype(a, xp.int64, copy=False)
    b = xp.astype(b, xp.int64, copy=False)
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


def _merge_round(totals: _Totals, pairs: tuple[Array, Array], n_prototypes: int, bounds: Bounds) -> Array:
    """Join the cheapest clusters that choose each other."""
    xp = namespace(totals.cells)
    k = len(totals.cells)
    sizes = totals.cells
    means = totals.coordinates / sizes[:, None]
    sparsity = totals.sparsity / sizes

    def ward(a: Array, b: Array) -> Array:
        gap = take(means, a) - take(means, b)
        first = sizes[a]
        second = sizes[b]
        cost = (xp.vecdot(gap, gap) + 1e-12) * (first * second / (first + second))
        cost = cost * xp.sqrt(sparsity[a] + sparsity[b])  # rare types are sparse, and this keeps them apart longer
        cost = xp.where(first + second < 2 * bounds[0], cost / 2, cost)  # too few for two prototypes
        return xp.where(first + second > bounds[1], cost * 1e6, cost)

    cost = map_blocks(ward, *pairs, width=means.shape[1])
    edges = xp.arange(len(cost), device=cost.device)
    ends = xp.reshape(xp.stack(pairs, axis=1), (-1,))
    choice = segment_argmin(xp.repeat(cost, 2), ends, k) // 2  # each cluster's cheapest edge
    chosen_costs = xp.sort(cost[choice[choice < len(cost)]], stable=False)
    is_cheap = cost <= chosen_costs[len(chosen_costs) // 2]  # if the dearer half merged too, rare types would go
    is_mutual = (choice[pairs[0]] == edges) & (choice[pairs[1]] == edges)
    (mutual,) = xp.nonzero(is_mutual & is_cheap)
    most_merges = (k - n_prototypes + 2) // 3  # ever fewer, so that the last merges are in order
    mutual = mutual[argsort(cost[mutual])[:most_merges]]
    label = xp.arange(k, device=cost.device)
    label[pairs[1][mutual]] = pairs[0][mutual]
    return label


def agglomerate(x: Array, sizes: Array, links: Array, sparsity: Array, n_prototypes: int, bounds: Bounds) -> Array:
    """Merge rows, which stand for `sizes` cells, along their `links`. `sparsity` is a row's squared gap to others."""
    xp, k = namespace(x), len(x)
    radius = xp.sqrt(xp.mean(xp.vecdot(x, x))) + 1e-30
    typical = xp.mean(sparsity) + 1e-30
    totals = _Totals(x / radius * sizes[:, None], (sparsity / typical + 1e-3) * sizes, sizes)
    label = assignment = xp.arange(k, device=x.device)
    pairs = xp.repeat(label, links.shape[1]), xp.reshape(links, (-1,))
    while k > n_prototypes:
        assignment = label[assignment]
        totals = _Totals(*(segment_sum(part, label, k) for part in totals))
        offered = pairs = _distinct_pairs(label[pairs[0]], label[pairs[1]], k)
        is_alone = xp.ones(k, dtype=xp.bool, device=x.device)
        is_alone[xp.concat(pairs)] = False
        (alone,) = xp.nonzero(is_alone)
        if len(alone):  # whole parts of the graph: they may join the nearest cluster
            centers = Cloud(totals.coordinates / totals.cells[:, None], hyperbolic=False)
            two = xp.astype(search(centers, centers[alone], 2, recall=1).indices, xp.int64)
            nearest = xp.where(two[:, 0] == alone, two[:, 1], two[:, 0])
            offered = xp.concat([pairs[0], alone]), xp.concat([pairs[1], nearest])
        label, k = _renumber(_merge_round(totals, offered, n_prototypes, bounds))
    return label[assignment]
