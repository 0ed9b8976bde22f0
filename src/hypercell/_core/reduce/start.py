"""The assignment and the positions that the solver starts from."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from hypercell import geometry
from hypercell._backend import Array, like, to_host
from hypercell._core.clusters import nearest_center
from hypercell._core.layout import N_NEIGHBORS, draw_map
from hypercell._core.neighbors import Cloud, Graph, Neighbors, find_neighbors
from hypercell._core.reduce.affinities import Sparse
from hypercell._core.reduce.partition import LINKS, smoothing_graph, start_partition
from hypercell._core.reduce.plans import HardPlan
from hypercell._core.reduce.sizes import Bounds
from hypercell._core.sampling import split_by

LAYOUT_NEIGHBORS = 8  # among prototypes, for their starting positions


def _strongest(graph: sparse.csr_array) -> np.ndarray:
    """List each row's heaviest edges, repeating the row itself where it has too few."""
    rows = np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
    order, place = np.lexsort((-graph.data, rows)), np.arange(graph.nnz) - graph.indptr[rows]
    links = np.tile(np.arange(graph.shape[0])[:, None], LINKS)
    links[rows[place < LINKS], place[place < LINKS]] = graph.indices[order][place < LINKS]
    return links


def _partition(
    cloud: Cloud,
    given: sparse.csr_array | Neighbors | None,
    n_prototypes: int,
    bounds: Bounds,
    rng: np.random.Generator,
) -> Array:
    if n_prototypes in (1, len(cloud)):
        return like(np.arange(len(cloud)) % n_prototypes, cloud.points)
    if isinstance(given, Neighbors):
        graph, links = smoothing_graph(given)
    elif given is None or not given.nnz:
        graph, links = smoothing_graph(find_neighbors(cloud, min(N_NEIGHBORS, len(cloud) - 1)))
    else:
        graph = Sparse.of(given, cloud.points).graph
        links = like(_strongest(graph.to_scipy()), cloud.points)
    return start_partition(cloud.flat(), graph, links, n_prototypes, bounds, rng)


def start_assignment(
    cloud: Cloud,
    near: sparse.csr_array | Neighbors,
    group: np.ndarray,
    counts: np.ndarray,
    bounds: Bounds,
    rng: np.random.Generator,
) -> Array:
    """Partition each group on its own, along the cells' neighbours or a given graph."""
    if len(counts) == 1:
        return _partition(cloud, near, int(counts[0]), bounds, rng)
    assignment = like(np.cumsum([0, *counts])[group], cloud.points)
    for rows, count in zip(split_by(group, len(counts)), counts, strict=True):
        part, rows = None if isinstance(near, Neighbors) else near[rows][:, rows], like(rows, cloud.points)
        assignment[rows] += _partition(cloud[rows], part, int(count), bounds, rng)
    return assignment


def start_positions(plan: HardPlan, cloud: Cloud, n_comps: int, rng: np.random.Generator) -> Array:
    """Lay out the prototypes' means as a map; for inner products, take the exact optimum."""
    model, m, x = plan.problem.model, plan.problem.n_prototypes, cloud.points
    if model.kernel == "inner_product":
        coarse, root = plan.objective.coarse, np.sqrt(to_host(plan.objective.masses))[:, None]
        values, vectors = np.linalg.eigh(
            (coarse.to_scipy().toarray() if isinstance(coarse, Graph) else to_host(coarse)) / root / root.T
        )
        z = (vectors * np.sqrt(np.maximum(values, 0)) / root)[:, ::-1][:, :n_comps]
        return like(np.pad(z, ((0, 0), (0, n_comps - z.shape[1]))), x)
    origin = like(geometry.origin(n_comps), x)
    z = draw_map(cloud.centers(plan.assignment, m), n_comps, LAYOUT_NEIGHBORS, rng) if m > 1 else origin[None]
    return z if model.hyperbolic else geometry.to_tangent(origin, z) / model.width


def start_on_support(cloud: Cloud, support: np.ndarray, rng: np.random.Generator) -> Array:
    """Stretch a map of the cells over the support, and give each cell the nearest point."""
    z = to_host(draw_map(cloud, support.shape[1], min(N_NEIGHBORS, len(cloud) - 1), rng))[:, 1:]
    ranks = (z.argsort(0).argsort(0) + 0.5) / len(z)
    return like(nearest_center(support.min(0) + ranks * np.ptp(support, axis=0), support), cloud.points)
