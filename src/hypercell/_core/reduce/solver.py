"""Alternating descent on the plan and on the positions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hypercell import geometry
from hypercell._backend import Array, like, progress, require_memory, segment_argmin, to_host
from hypercell._core.layout import N_NEIGHBORS, draw_map
from hypercell._core.neighbors import Cloud, Graph, Neighbors, find_neighbors
from hypercell._core.reduce.affinities import SPECTRAL, Sparse, make_affinity
from hypercell._core.reduce.model import WIDTH, Model
from hypercell._core.reduce.plans import HardPlan, Problem, SoftPlan
from hypercell._core.reduce.sizes import Bounds
from hypercell._core.reduce.start import LINKS, smoothing_graph, start_partition
from hypercell._core.sampling import nearest_center, split_by
from hypercell.geometry.lorentz import normalize

LOCAL_ROUNDS, ROUNDS = 3, 40  # from a good start, more local rounds barely lower the objective
FIRST_STEPS, STEPS = 40, 10  # on the positions, before the first round and after each
EXACT_PROTOTYPES, PARTNERS = 2500, 1000  # past the first number, sums over pairs use a sample of the second
LAYOUT_NEIGHBORS = 8  # among prototypes, for their starting positions


@dataclass(frozen=True)
class Reduction:
    """Prototypes: their cells, positions and medoids, and the objective at the start and after each round."""

    assignment: np.ndarray
    positions: np.ndarray
    medoids: np.ndarray  # −1 for a point of a fixed support that no cell took
    objective: np.ndarray
    exact: bool
    plan: np.ndarray | None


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
        graph, links = smoothing_graph(_neighbors(cloud))
    else:
        graph = Sparse.of(given, cloud.points).graph
        links = like(_strongest(graph.to_scipy()), cloud.points)
    return start_partition(cloud.flat(), graph, links, n_prototypes, bounds, rng)


def _neighbors(cloud: Cloud) -> Neighbors:
    return find_neighbors(cloud, min(N_NEIGHBORS, len(cloud) - 1))  # as many as the map's, to share one search


def _start_positions(plan: HardPlan, cloud: Cloud, n_comps: int, rng: np.random.Generator) -> Array:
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
    return z if model.hyperbolic else geometry.to_tangent(origin, z) / WIDTH


def _start_on_support(cloud: Cloud, support: np.ndarray, rng: np.random.Generator) -> Array:
    """Stretch a map of the cells over the support, and give each cell the nearest point."""
    z = to_host(draw_map(cloud, support.shape[1], min(N_NEIGHBORS, len(cloud) - 1), rng))[:, 1:]
    ranks = (z.argsort(0).argsort(0) + 0.5) / len(z)
    return like(nearest_center(support.min(0) + ranks * np.ptp(support, axis=0), support), cloud.points)


def alternate(
    plan: HardPlan | SoftPlan, z: Array, n_rounds: int, *, fixed: bool
) -> tuple[HardPlan | SoftPlan, Array, list[float]]:
    """Improve plan and positions in turn. Also return the objective, less its constant, which never rises."""
    history = [float(plan.objective(z).value)]
    for round_ in progress(range(n_rounds + 1), "prototypes"):
        better = plan.improved(z) if round_ else plan
        if better is None:
            break
        plan = better
        if not fixed:
            z = plan.objective.descend(z, STEPS if round_ else FIRST_STEPS, 0.3 if round_ else 1.0)
        history.append(float(plan.objective(z).value))
    return plan, z, history


def reduce(
    cloud: Cloud,
    affinity: str | sparse.csr_array,
    model: Model,
    *,
    group: np.ndarray,
    counts: np.ndarray,
    bounds: Bounds,
    n_comps: int,
    support: np.ndarray | None,
    soft: bool,
    rng: np.random.Generator,
) -> Reduction:
    """Summarise the cloud by `counts[g]` prototypes for each group g, or on the points of a fixed `support`."""
    n, m, given = len(cloud), int(counts.sum()), None if isinstance(affinity, str) else affinity
    spectral = given is None and affinity in SPECTRAL
    local = not spectral and support is None and not soft and model.kernel != "inner_product"
    if soft:
        require_memory(6 * 8 * n * m, f"A soft plan of {n} by {m}", "Use solver='conditional_gradient'.")
    if not local:
        require_memory(6 * 8 * m**2, f"This model with {m} prototypes", "Ask for fewer, or keep the default model.")
    if given is None:
        order, near = _neighbors(cloud).in_order()
        cloud, order = cloud[order], to_host(order)
        similar = make_affinity(affinity, cloud, near)
    else:
        order, near, similar = np.arange(n), given, Sparse.of(given, cloud.points)
    x, group, places = cloud.points, group[order], np.argsort(order)

    if support is not None:
        assignment = _start_on_support(cloud, geometry.to_ball(support) if model.hyperbolic else support, rng)
    elif len(counts) == 1:
        assignment = _partition(cloud, near, m, bounds, rng)
    else:
        assignment = like(np.cumsum([0, *counts])[group], x)
        for rows, count in zip(split_by(group, len(counts)), counts, strict=True):
            part, rows = None if given is None else given[rows][:, rows], like(rows, x)
            assignment[rows] += _partition(cloud[rows], part, int(count), bounds, rng)

    groups = (like(group, x), like(np.repeat(np.arange(len(counts)), counts), x)) if len(counts) > 1 else None
    partners = like(rng.choice(m, PARTNERS, replace=False), x) if local and m > EXACT_PROTOTYPES else None
    start = HardPlan(Problem(similar, model, m, bounds, local, groups, partners), assignment)
    z = _start_positions(start, cloud, n_comps, rng) if support is None else like(support, x)
    plan, z, history = alternate(
        SoftPlan.near(start) if soft else start, z, LOCAL_ROUNDS if local else ROUNDS, fixed=support is not None
    )

    hard = plan.hardened(start) if isinstance(plan, SoftPlan) else plan
    medoids = to_host(segment_argmin(-hard.centrality(), hard.assignment, m))
    if model.hyperbolic and support is None:
        z = geometry.translate(normalize(plan.objective.masses @ z), like(geometry.origin(n_comps), x), z)
    return Reduction(
        assignment=to_host(hard.assignment)[places],
        positions=to_host(z),
        medoids=np.append(order, -1)[medoids],
        objective=np.array(history) + similar.constant(model.loss),
        exact=partners is None,
        plan=to_host(plan.shares).astype(np.float32)[places] if isinstance(plan, SoftPlan) else None,
    )
