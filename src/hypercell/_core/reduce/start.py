"""The assignment and the positions that the solver starts from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from hypercell import geometry
from hypercell._backend import Array, like, to_host
from hypercell._core.clusters import nearest_center
from hypercell._core.layout import N_NEIGHBORS, draw_map
from hypercell._core.neighbors import Cloud, Graph, Neighbors, entropic_graph, find_neighbors
from hypercell._core.reduce.affinities import Sparse
from hypercell._core.reduce.bounds import Bounds
from hypercell._core.reduce.microclusters import Microclusters
from hypercell._core.reduce.partition import partition_cells
from hypercell._core.reduce.plans import HardPlan
from hypercell._core.reduce.ward import agglomerate
from hypercell._core.sampling import members
from hypercell._core.sizes import LINKS, NEIGHBORS


def _by_group(partition: Callable[[Any, int], Array], group: np.ndarray, counts: np.ndarray, where: Array) -> Array:
    """Label the prototypes that `partition(rows, count)` makes of each group."""
    assignment = like(np.cumsum([0, *counts])[group], where)
    for rows, size, count in zip(members(group, len(counts), where), np.bincount(group), counts.tolist(), strict=True):
        assignment[rows] += like(np.arange(size) % count, where) if count in (1, size) else partition(rows, count)
    return assignment


def assign_cells(
    cloud: Cloud, near: Neighbors | sparse.csr_array, group: np.ndarray, counts: np.ndarray, bounds: Bounds
) -> Array:
    """Partition each group on its own, along the cells' neighbours or a given graph."""

    def partition(rows: Array | slice, count: int) -> Array:
        part = cloud[rows]
        whole = isinstance(rows, slice)
        if not isinstance(near, Neighbors) and (given := near if whole else near[to_host(rows)][:, to_host(rows)]).nnz:
            similar = Sparse.of(given, cloud.points)
            return partition_cells(part.flat(), similar.graph, similar.nearest, count, bounds)
        own = near if whole and isinstance(near, Neighbors) else find_neighbors(part, min(NEIGHBORS, len(part) - 1))
        return partition_cells(part.flat(), entropic_graph(own), own.indices, count, bounds)

    return _by_group(partition, group, counts, cloud.points)


def assign_microclusters(microclusters: Microclusters, near: Neighbors, counts: np.ndarray, bounds: Bounds) -> Array:
    """Partition each group's microclusters on its own."""

    def partition(rows: Array | slice, count: int) -> Array:
        x = microclusters.means[rows]
        own = near if len(counts) == 1 else find_neighbors(Cloud(x, hyperbolic=False), min(LINKS, len(x) - 1))
        sizes = microclusters.sizes[rows]
        sparsity = 0 * sizes + 1  # left out: among microclusters it mostly tells which are small, and so noisy
        return agglomerate(x @ microclusters.whitening, sizes, own.indices[:, :LINKS], sparsity, count, bounds)

    return _by_group(partition, microclusters.group, counts, microclusters.means)


def start_positions(plan: HardPlan, cloud: Cloud, n_comps: int, rng: np.random.Generator) -> Array:
    """Lay out the prototypes' means as a map; for inner products, take the exact optimum."""
    model = plan.problem.model
    m = plan.problem.n_prototypes
    x = cloud.points
    if model.kernel == "inner_product":
        coarse = plan.objective.coarse
        root = np.sqrt(to_host(plan.objective.masses))[:, None]
        coarse = coarse.to_scipy().toarray() if isinstance(coarse, Graph) else to_host(coarse)
        values, vectors = np.linalg.eigh(coarse / root / root.T)
        z = (vectors * np.sqrt(np.maximum(values, 0)) / root)[:, ::-1][:, :n_comps]
        return like(np.pad(z, ((0, 0), (0, n_comps - z.shape[1]))), x)
    origin = like(geometry.origin(n_comps), x)
    z = origin[None]
    if m > 1:  # means have little noise, so that few neighbours and pivots order them
        z = draw_map(cloud.centers(plan.assignment, m), n_comps, NEIGHBORS // 2, rng, quick=True)
    return z if model.hyperbolic else geometry.to_tangent(origin, z) / model.width


def start_on_support(cloud: Cloud, support: np.ndarray, rng: np.random.Generator) -> Array:
    """Stretch a map of the cells over the support, and give each cell the nearest point."""
    z = to_host(draw_map(cloud, support.shape[1], min(N_NEIGHBORS, len(cloud) - 1), rng))[:, 1:]
    ranks = (z.argsort(0).argsort(0) + 0.5) / len(z)
    return like(nearest_center(support.min(0) + ranks * np.ptp(support, axis=0), support), cloud.points)
