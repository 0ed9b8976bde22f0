"""The plan between cells and prototypes, hard or soft, and its descent for fixed positions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from hypercell._backend import (
    Array,
    at_least,
    blocks,
    namespace,
    run_all,
    segment_argmin,
    segment_sum,
    softmax,
    take,
)
from hypercell._core.neighbors import Graph
from hypercell._core.reduce.affinities import LowRank, Sparse
from hypercell._core.reduce.bounds import Bounds, allowed_moves
from hypercell._core.reduce.model import Model
from hypercell._core.reduce.objective import Evaluation, Objective

HALVINGS = 8  # of a step, before the plan counts as settled
SOFT_START = 0.05  # of each cell's mass is spread over all prototypes


@dataclass(frozen=True)
class Problem:
    """All that stays fixed while the plan and the positions change."""

    affinity: Sparse | LowRank
    model: Model
    n_prototypes: int
    bounds: Bounds
    local: bool = False  # a cell considers only its neighbours' prototypes
    groups: tuple[Array, Array] | None = None  # of cells and of prototypes, which have to agree


@dataclass(frozen=True)
class HardPlan:
    """Each cell belongs to one prototype."""

    problem: Problem
    assignment: Array

    @cached_property
    def _links(self) -> list[tuple[slice, Graph]]:
        """Each cell's affinity to the prototypes of its neighbours, in blocks of cells."""
        graph = cast(Sparse, self.problem.affinity).graph
        m = self.problem.n_prototypes

        assignment = namespace(graph.weights).astype(self.assignment, graph.indices.dtype)

        def link(rows: slice) -> tuple[slice, Graph]:
            part = graph[rows]
            xp = namespace(graph.weights)
            # An empty link to its own prototype keeps staying among a cell's options.
            own = xp.arange(len(part), dtype=xp.int32, device=part.indices.device)
            columns = xp.concat([take(assignment, part.indices), assignment[rows]])
            weights = xp.concat([part.weights, xp.zeros_like(own, dtype=part.weights.dtype)])
            found = Graph.from_edges(xp.concat([part.sources, own]), columns, weights, (len(part), m))
            return rows, Graph(found.indptr, xp.asarray(found.indices, copy=True), xp.astype(found.weights, xp.float64))

        return run_all(link, blocks(self.assignment, 16), self.assignment)

    @cached_property
    def objective(self) -> Objective:
        """The objective as a function of the positions."""
        problem = self.problem
        xp = namespace(self.assignment)
        m = self.problem.n_prototypes
        masses = segment_sum(xp.ones_like(self.assignment, dtype=xp.float64), self.assignment, m) / len(self.assignment)
        if isinstance(problem.affinity, LowRank):
            pooled = problem.affinity.pooled(self.assignment, m)
            return Objective(problem.model, pooled @ pooled.T, masses)
        coarse = Graph.summed(run_all(lambda link: link[1].pooled(self.assignment[link[0]], m), self._links, masses))
        coarse = replace(coarse, weights=coarse.weights / xp.sum(coarse.weights))
        return Objective(problem.model, coarse, masses, problem.local)

    def centrality(self) -> Array:
        """Measure each cell's affinity to its own prototype."""
        affinity = self.problem.affinity
        xp = namespace(self.assignment)
        if isinstance(affinity, LowRank):
            pooled = affinity.pooled(self.assignment, self.problem.n_prototypes)
            return xp.vecdot(affinity.factor, pooled[self.assignment])
        own = [part.weights[part.indices == self.assignment[rows][part.sources]] for rows, part in self._links]
        return xp.concat(own)

    def _local_moves(self, found: Evaluation, rows: slice, part: Graph) -> tuple[Array, Array]:
        """Price, for each cell, its own prototype and those of its nearest cells."""
        z, model = found.positions, self.problem.model
        xp, (a, b) = namespace(z), model.lift(z)
        is_own = part.indices == self.assignment[rows][part.sources]
        nearby = take(self.assignment, cast(Sparse, self.problem.affinity).nearest[rows])
        (options,) = xp.nonzero(is_own | xp.any(take(nearby, part.sources) == part.indices[:, None], axis=1))
        cells, offered = part.sources[options], part.indices[options]

        # Each option is priced against every link of its cell.
        counts = (part.indptr[1:] - part.indptr[:-1])[cells]
        starts = xp.cumulative_sum(counts, include_initial=True)[:-1]
        option = xp.repeat(xp.arange(len(counts), device=z.device), counts)
        link = xp.arange(len(option), device=z.device) + (part.indptr[cells] - starts)[option]
        arguments = xp.einsum("ij,ij->i", take(a, offered[option]), take(b, part.indices[link]))
        pulls = segment_sum(model.link(arguments)[0] * part.weights[link], option, len(counts))
        cost = found.crowding[offered] + found.attraction * pulls
        if groups := self.problem.groups:
            cost = xp.where(groups[0][rows][cells] == groups[1][offered], cost, xp.inf)
        best = segment_argmin(cost, cells, len(part))
        return offered[best], cost[is_own[options]] - cost[best]

    def _dense_moves(self, found: Evaluation) -> list[tuple[Array, Array]]:
        """Price all prototypes for each cell."""
        problem, z = self.problem, found.positions
        xp, (a, b) = namespace(z), problem.model.lift(z)
        links = problem.model.link(a @ b.T)[0]
        if isinstance(problem.affinity, LowRank):
            links = problem.affinity.pooled(self.assignment, problem.n_prototypes).T @ links
            factors = [(rows, problem.affinity.factor[rows]) for rows in blocks(self.assignment, len(z))]
        else:
            factors = self._links

        def choose(block: tuple[slice, Graph | Array]) -> tuple[Array, Array]:
            rows, factor = block
            cost = _forbid(found.crowding + found.attraction * (factor @ links), problem, rows)
            own = cost[xp.arange(len(cost), device=z.device), self.assignment[rows]]
            return xp.argmin(cost, axis=1), own - xp.min(cost, axis=1)

        return run_all(choose, factors, z)

    def best_moves(self, found: Evaluation) -> tuple[Array, Array]:
        """Solve the linearised problem: each cell's cheapest prototype, and what moving there would gain."""
        xp = namespace(self.assignment)
        if self.problem.local:
            parts = run_all(lambda block: self._local_moves(found, *block), self._links, self.assignment)
        else:
            parts = self._dense_moves(found)
        wanted, gain = (xp.concat(part) for part in zip(*parts, strict=True))
        return xp.astype(wanted, self.assignment.dtype), gain

    def improved(self, found: Evaluation) -> tuple[HardPlan, Evaluation] | None:
        """Take a conditional gradient step. The line search halves the number of cells that move."""
        z = found.positions
        wanted, gain = self.best_moves(found)
        cells = allowed_moves(self.assignment, wanted, gain, self.problem.n_prototypes, self.problem.bounds)
        if self.problem.local:  # neighbours that all move at once undo each other's gains
            cells = cells[: (len(cells) + 1) // 2]
        for halving in range(min(HALVINGS, len(cells).bit_length())):
            moving = cells[: len(cells) >> halving]
            assignment = namespace(z).asarray(self.assignment, copy=True)
            assignment[moving] = wanted[moving]
            trial = HardPlan(self.problem, assignment)
            if (after := trial.objective(z)).value < found.value:
                return trial, after
        return None


def _forbid(cost: Array, problem: Problem, rows: slice) -> Array:
    if problem.groups is None:
        return cost
    xp = namespace(cost)
    return xp.where(problem.groups[0][rows, None] == problem.groups[1], cost, xp.inf)


@dataclass(frozen=True)
class SoftPlan:
    """Each cell spreads over the prototypes, by the softmax of its row of `logits`."""

    problem: Problem
    logits: Array
    rate: float = 1.0

    @classmethod
    def near(cls, hard: HardPlan) -> SoftPlan:
        """Blur a hard plan."""
        xp = namespace(hard.assignment)
        m = hard.problem.n_prototypes
        own = xp.astype(hard.assignment[:, None] == xp.arange(m, device=hard.assignment.device), xp.float64)
        cost = -xp.log(own * (1 - SOFT_START) + SOFT_START / m)
        return cls(hard.problem, -_forbid(cost, hard.problem, slice(None)))

    @cached_property
    def shares(self) -> Array:
        """The plan, with rows that sum to 1."""
        return softmax(self.logits) * namespace(self.logits).isfinite(self.logits)

    @cached_property
    def _product(self) -> Array:
        return self.problem.affinity.times(self.shares)

    @cached_property
    def objective(self) -> Objective:
        """The objective as a function of the positions."""
        n = len(self.shares)
        masses = namespace(self.shares).mean(self.shares, axis=0)
        return Objective(self.problem.model, self.shares.T @ self._product / n, masses)

    def improved(self, found: Evaluation) -> tuple[SoftPlan, Evaluation] | None:
        """Take a mirror descent step, as long as it can be while still lowering the objective."""
        xp = namespace(self.logits)
        a, b = self.problem.model.lift(found.positions)
        cost = found.crowding + found.attraction * (self._product @ self.problem.model.link(a @ b.T)[0])
        cost = cost / at_least(xp.mean(xp.std(cost, axis=1)), 1e-300)
        for halving in range(HALVINGS):
            rate = self.rate * 2 / 2**halving
            trial = replace(self, logits=self.logits - rate * cost, rate=min(rate, 8))
            if (after := trial.objective(found.positions)).value < found.value:
                return trial, after
        return None

    def hardened(self, start: HardPlan) -> HardPlan:
        """Move the cells of `start` to their heaviest prototypes, as far as the size bounds allow."""
        xp = namespace(self.logits)
        assignment = namespace(self.logits).asarray(start.assignment, copy=True)
        wanted = xp.argmax(self.shares, axis=1)
        gain = xp.max(self.shares, axis=1)
        while len(cells := allowed_moves(assignment, wanted, gain, self.problem.n_prototypes, self.problem.bounds)):
            assignment[cells] = wanted[cells]
        return HardPlan(self.problem, assignment)
