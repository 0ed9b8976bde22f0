"""Alternating descent on the plan and on the positions."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from hypercell import geometry
from hypercell._backend import Array, inverse, like, progress, require_memory, segment_argmin, take, to_host
from hypercell._core.layout import N_NEIGHBORS
from hypercell._core.neighbors import Cloud, ordered_neighbors
from hypercell._core.reduce.affinities import SPECTRAL, Sparse, make_affinity
from hypercell._core.reduce.model import Model, plane_width
from hypercell._core.reduce.plans import HardPlan, Problem, SoftPlan
from hypercell._core.reduce.sizes import Bounds
from hypercell._core.reduce.start import start_assignment, start_on_support, start_positions
from hypercell.geometry.lorentz import normalize

TOLERANCE = 0.004  # the descent stops when a round lowers the objective by less than this share of it
MAX_ROUNDS = 100
SOFT_COPIES = 10  # of a soft plan that are alive during a line search, with their temporaries
FIRST_STEPS, STEPS = 40, 10  # on the positions, before the first round and after each
EXACT_PROTOTYPES, PARTNERS = 2500, 1000  # past the first number, sums over pairs use a sample of the second


@dataclass(frozen=True)
class Reduction:
    """Prototypes: their cells, positions and medoids, and the objective at the start and after each round."""

    assignment: np.ndarray
    positions: np.ndarray
    medoids: np.ndarray  # −1 for a point of a fixed support that no cell took
    objective: np.ndarray
    exact: bool
    plan: np.ndarray | None


def alternate(plan: HardPlan | SoftPlan, z: Array, *, fixed: bool) -> tuple[HardPlan | SoftPlan, Array, list[float]]:
    """Improve plan and positions in turn. Also return the objective, which never rises."""
    constant = plan.problem.affinity.constant(plan.problem.model.loss)
    history = [float(plan.objective(z).value) + constant]
    tolerance = TOLERANCE if plan.problem.local else TOLERANCE / 400  # other models start far from their optimum
    for round_ in progress(range(MAX_ROUNDS + 1), "prototypes"):
        better = plan.improved(z) if round_ else plan
        if better is None:
            break
        plan = better
        if not fixed:
            z = plan.objective.descend(z, STEPS if round_ else FIRST_STEPS, 0.3 if round_ else 1.0)
        history.append(float(plan.objective(z).value) + constant)
        if round_ and history[-2] - history[-1] < tolerance * history[-1]:
            break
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
    model = model if support is not None else replace(model, width=plane_width(m))
    spectral = given is None and affinity in SPECTRAL
    local = not spectral and support is None and not soft and model.kernel != "inner_product"
    if soft:
        require_memory(SOFT_COPIES * 8 * n * m, f"A soft plan of {n} by {m}", "Use solver='conditional_gradient'.")
    if not local:
        require_memory(6 * 8 * m**2, f"This model with {m} prototypes", "Ask for fewer, or keep the default model.")
    if given is None:
        order, near = ordered_neighbors(cloud, min(N_NEIGHBORS, n - 1))  # as many as the map, to share its search
        cloud, order = (
            Cloud(take(cloud.flat(), order), hyperbolic=False, is_flat=True)
            if local and affinity == "entropic"
            else cloud[order],
            to_host(order),
        )
    else:
        order, near = np.arange(n), given
    x, group, places = cloud.points, group[order], inverse(order)

    if support is not None:
        assignment = start_on_support(cloud, geometry.to_ball(support) if model.hyperbolic else support, rng)
    else:
        assignment = start_assignment(cloud, near, group, counts, bounds, rng)

    similar = make_affinity(affinity, cloud, near) if given is None else Sparse.of(given, x)
    groups = (like(group, x), like(np.repeat(np.arange(len(counts)), counts), x)) if len(counts) > 1 else None
    partners = like(rng.choice(m, PARTNERS, replace=False), x) if local and m > EXACT_PROTOTYPES else None
    start = HardPlan(Problem(similar, model, m, bounds, local, groups, partners), assignment)
    z = start_positions(start, cloud, n_comps, rng) if support is None else like(support, x)
    plan, z, history = alternate(SoftPlan.near(start) if soft else start, z, fixed=support is not None)

    hard = plan.hardened(start) if isinstance(plan, SoftPlan) else plan
    medoids = to_host(segment_argmin(-hard.centrality(), hard.assignment, m))
    if model.hyperbolic and support is None:
        z = geometry.translate(normalize(plan.objective.masses @ z), like(geometry.origin(n_comps), x), z)
    return Reduction(
        assignment=to_host(hard.assignment)[places],
        positions=to_host(z),
        medoids=np.append(order, -1)[medoids],
        objective=np.array(history),
        exact=partners is None,
        plan=to_host(plan.shares).astype(np.float32)[places] if isinstance(plan, SoftPlan) else None,
    )
