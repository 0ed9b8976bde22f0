"""Alternating descent on the plan and on the positions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from scipy import sparse

from hypercell import geometry
from hypercell._backend import (
    Array,
    like,
    progress,
    require_memory,
    segment_argmin,
    to_host,
)
from hypercell._core.neighbors import Cloud, find_neighbors
from hypercell._core.reduce.affinities import SPECTRAL, LowRank, Sparse, make_affinity
from hypercell._core.reduce.bounds import Bounds
from hypercell._core.reduce.microclusters import Microclusters, count_microclusters
from hypercell._core.reduce.model import Model, plane_width
from hypercell._core.reduce.objective import PARTNERS
from hypercell._core.reduce.plans import HardPlan, Problem, SoftPlan
from hypercell._core.reduce.start import assign_cells, assign_microclusters, start_on_support, start_positions
from hypercell._core.sizes import NEIGHBORS
from hypercell.geometry.lorentz import normalize

TOLERANCE = 0.01  # the descent stops when a round lowers the objective by less than this share of it
MAX_ROUNDS = 100  # a guard: the default model takes about four
SOFT_COPIES = 10  # of a soft plan that are alive during a line search, with their temporaries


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
    found = plan.objective(z)
    history = [float(found.value) + constant]
    tolerance = TOLERANCE if plan.problem.local else TOLERANCE / 1000  # other models start far from their optimum
    for round_ in progress(range(MAX_ROUNDS + 1), "prototypes"):
        better = plan.improved(found) if round_ else (plan, found)
        if better is None:
            break
        plan, found = better
        if not fixed:
            found = plan.objective.descend(found, (round_ + 1) ** -0.5)
        history.append(float(found.value) + constant)
        if round_ and history[-2] - history[-1] < tolerance * history[-1]:
            break
    return plan, found.positions, history


@dataclass(frozen=True)
class Request:
    """What is asked: `counts[g]` prototypes for each group g, or those on the points of a fixed `support`."""

    affinity: str | sparse.csr_array
    model: Model
    counts: np.ndarray
    bounds: Bounds
    n_comps: int
    support: np.ndarray | None = None
    soft: bool = False

    @property
    def n_prototypes(self) -> int:
        """In all groups."""
        return int(self.counts.sum())

    @property
    def local(self) -> bool:
        """Whether a cell need only consider its neighbours' prototypes."""
        spectral = isinstance(self.affinity, str) and self.affinity in SPECTRAL
        return not (spectral or self.soft) and self.support is None and self.model.kernel != "inner_product"

    def n_neighbors(self, n_rows: int) -> int:
        """Let an affinity reach about as far as a prototype does. Along shorter ones, the descent follows noise."""
        size = n_rows // self.n_prototypes if self.local else 0
        return min(int(np.clip(size, NEIGHBORS, 3 * NEIGHBORS)), n_rows - 1)


def _descend(
    asked: Request, cloud: Cloud, similar: Sparse | LowRank, group: np.ndarray, start: Array, rng: np.random.Generator
) -> Reduction:
    """Solve from a starting assignment of the cloud's rows."""
    x = cloud.points
    m = asked.n_prototypes
    fixed = asked.support is not None
    model = asked.model if fixed else replace(asked.model, width=plane_width(m))
    owners = np.repeat(np.arange(len(asked.counts)), asked.counts)
    groups = (like(group, x), like(owners, x)) if len(asked.counts) > 1 else None
    first = HardPlan(Problem(similar, model, m, asked.bounds, asked.local, groups), start)
    z = start_positions(first, cloud, asked.n_comps, rng) if asked.support is None else like(asked.support, x)
    plan, z, history = alternate(SoftPlan.near(first) if asked.soft else first, z, fixed=fixed)

    hard = plan.hardened(first) if isinstance(plan, SoftPlan) else plan
    if model.hyperbolic and not fixed:
        z = geometry.translate(normalize(plan.objective.masses @ z), like(geometry.origin(asked.n_comps), x), z)
    medoids = to_host(segment_argmin(-hard.centrality(), hard.assignment, m))
    medoids[medoids == len(cloud)] = -1
    shares = to_host(plan.shares).astype(np.float32) if isinstance(plan, SoftPlan) else None
    exact = m <= PARTNERS or not asked.local
    return Reduction(to_host(hard.assignment), to_host(z), medoids, np.array(history), exact, shares)


def _of_cells(asked: Request, cloud: Cloud, group: np.ndarray, rng: np.random.Generator) -> Reduction:
    if isinstance(asked.affinity, str):
        near = find_neighbors(cloud, asked.n_neighbors(len(cloud)))
        similar = make_affinity(asked.affinity, cloud, near)
        near = near.nearest(NEIGHBORS)
    else:
        near = asked.affinity
        similar = Sparse.of(asked.affinity, cloud.points)
    if asked.support is None:
        start = assign_cells(cloud, near, group, asked.counts, asked.bounds)
    else:
        support = geometry.to_ball(asked.support) if asked.model.hyperbolic else asked.support
        start = start_on_support(cloud, support, rng)
    return _descend(asked, cloud, similar, group, start, rng)


def _of_microclusters(
    asked: Request, x: Array, group: np.ndarray, n_microclusters: int, rng: np.random.Generator
) -> Reduction:
    """Solve for microclusters, and let each cell settle in the prototype of a microcluster near it."""
    microclusters = Microclusters.of(x, group, asked.counts * n_microclusters // asked.n_prototypes, rng)
    cloud = Cloud(microclusters.means, hyperbolic=False)
    near = find_neighbors(cloud, NEIGHBORS)
    start = assign_microclusters(microclusters, near, asked.counts, asked.bounds)
    similar = make_affinity(str(asked.affinity), cloud, near)
    least, most = asked.bounds
    sizes = ceil(least * len(cloud) / len(x)), most * len(cloud) // len(x)
    found = _descend(replace(asked, bounds=sizes), cloud, similar, microclusters.group, start, rng)
    assignment, medoids = microclusters.spread(like(found.assignment, x), asked.counts, asked.bounds)
    return replace(found, assignment=to_host(assignment), medoids=to_host(medoids), exact=False)


def reduce(asked: Request, cloud: Cloud, group: np.ndarray, rng: np.random.Generator) -> Reduction:
    """Summarise the cloud, whose rows each belong to a `group`."""
    n = len(cloud)
    m = asked.n_prototypes
    if asked.soft:
        require_memory(SOFT_COPIES * 8 * n * m, f"A soft plan of {n} by {m}", "Use solver='conditional_gradient'.")
    if not asked.local:
        require_memory(6 * 8 * m**2, f"This model with {m} prototypes", "Ask for fewer, or keep the default model.")
    if asked.local and isinstance(asked.affinity, str) and (n_microclusters := count_microclusters(n, m)):
        return _of_microclusters(asked, cloud.flat(), group, n_microclusters, rng)
    return _of_cells(asked, cloud, group, rng)
