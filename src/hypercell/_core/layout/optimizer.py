"""Adam on t-SNE's loss plus tethers to a few beacons.

Neighbours are kept in the disk's own coordinates, which the eye sees: the disk is conformal, so they are geodesic
neighbours too, and a population at the rim gets as much room as one in the middle. The tethers are geodesic. With w the
conformal factor, a pair's squared chord is s = w w' ‖p − p'‖², and its gradient in an orthonormal frame at p is
w' (2 (p − p') + w p ‖p − p'‖²).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from hypercell._backend import Array, at_least, blocks, is_numpy, namespace, progress, run_all
from hypercell._core.adam import adam, warm_up
from hypercell._core.clusters import squared_distances
from hypercell._core.layout.formulas import field, similarity, tether
from hypercell._core.layout.repulsion import locate, repel
from hypercell._core.neighbors import Graph
from hypercell.geometry.poincare import conformal_factor

RIM = 0.96  # beyond it, the tethers' forces would differ too much between neighbours
FIRST_RATE, LAST_RATE = 1.5, 0.03  # in kernel widths: longer steps lose the global order, and shorter ones get stuck
HOST_CELLS = 12_500  # in a thread's share of a step, at most


@dataclass(frozen=True)
class Schedule:
    """How a layout cools. Each pair is a value at the start and at the end."""

    n_steps: int
    width: tuple[float, float]  # of the kernel; it reaches its end value halfway
    exaggeration: tuple[float, float]  # of attraction; likewise
    tension: tuple[float, float]  # of the tethers

    def at(self, step: int) -> tuple[float, float, float, float]:
        """Return the rate, width, exaggeration and tension."""
        left = 1 - step / self.n_steps
        heat = max(2 * left - 1, 0)
        pairs = (self.width, heat), (self.exaggeration, heat), (self.tension, left)
        width, exaggeration, tension = (end * (start / end) ** power for (start, end), power in pairs)
        return (FIRST_RATE * left + LAST_RATE) * width, width, exaggeration, tension


@dataclass(frozen=True)
class Tethers:
    """Cell i wants the distance log(goals[rows[i], j]) from the cell beacons[j], or from the centre if that is None."""

    beacons: Array | None
    goals: Array
    rows: Array


class State(NamedTuple):
    """Where the cells are, where a step puts them, and Adam's memory."""

    cells: Array
    moved: Array
    velocity: Array
    energy: Array


class Forces(NamedTuple):
    """All that a step needs besides the cells and their edges. Forces are per kernel width."""

    sharpness: np.float32
    attraction: np.float32
    tension: np.float32
    rate: np.float32
    rim: np.float32
    beacons: Array  # one to a column, over a row of conformal factors
    goals: Array
    goal_rows: Array
    repulsion: Array
    potential: Array
    scale: np.float32
    crowd: Array


def _advance(rows: slice, part: Graph, state: State, forces: Forces) -> None:
    """Do what `kernels.advance` does, on torch."""
    p, sharpness = state.cells[rows], float(forces.sharpness)
    gaps = p.index_select(0, part.sources) - state.cells.index_select(0, part.indices)
    pull = part.row_sums(gaps * (similarity(gaps.square().sum(1), sharpness) * part.weights)[:, None])
    pull *= float(forces.attraction)
    if side := len(forces.potential):
        (corner, x, y), flat = locate(p, forces.scale, side), forces.potential.reshape(-1)
        pull[:, 0] += forces.repulsion * field(flat, corner, side, 1, x, y)
        pull[:, 1] += forces.repulsion * field(flat, corner, 1, side, y, x)
    else:
        slopes = forces.repulsion * similarity(squared_distances(p, forces.crowd.T), sharpness).square()
        pull -= p * slopes.sum(1, keepdim=True) - slopes @ forces.crowd.T
    beacons, factors, factor = forces.beacons[:-1].T, forces.beacons[-1], conformal_factor(p)[:, None]
    squares = squared_distances(p, beacons)
    slopes = float(forces.tension) * factors * tether(factor * factors * squares, forces.goals[forces.goal_rows[rows]])
    pull += p * (slopes * (2 + factor * squares)).sum(1, keepdim=True) - 2 * slopes @ beacons

    found = adam(state.velocity[rows], state.energy[rows, None], pull, pull.square().sum(1, keepdim=True))
    state.velocity[rows], state.energy[rows, None], direction = found
    p = p - float(forces.rate) * direction
    state.moved[rows] = p / at_least(p.norm(dim=1, keepdim=True) / float(forces.rim), 1.0)


def steppers(cells: Array, graph: Graph, width: int) -> list[partial]:
    """Cut the cells into blocks, each with a function of the state and the forces that moves it."""
    if not is_numpy(cells):
        return [partial(_advance, rows, graph[rows]) for rows in blocks(cells, width)]
    from hypercell._core.layout.kernels import advance

    def compiled(first: int, last: int, state: State, forces: Forces) -> None:
        advance(
            (0,) * cells.shape[1],
            first,
            last,
            tuple(state),
            (graph.indptr, graph.indices, graph.weights),
            tuple(forces),
        )

    n_blocks = 1 if len(cells) < 1500 else max(len(cells) // HOST_CELLS // 2 * 2, 2 if len(cells) < 8000 else 8)
    return [
        partial(compiled, *span) for span in pairwise(np.linspace(0, len(cells), n_blocks + 1).astype(int).tolist())
    ]


def optimize(start: Array, graph: Graph, tethers: Tethers, schedule: Schedule, rng: np.random.Generator) -> Array:
    """Move the points `start` of the ball down the loss, and return them in float64."""
    xp, n_beacons = namespace(start), tethers.goals.shape[1]
    cells = xp.astype(start / at_least(xp.linalg.vector_norm(start, axis=1) / RIM, 1.0)[:, None], xp.float32)
    cells = np.ascontiguousarray(cells) if is_numpy(cells) else cells
    state = State(cells, xp.empty_like(cells), xp.zeros_like(cells), xp.zeros_like(cells[:, 0]))
    parts = steppers(cells, graph, 100 + n_beacons if cells.shape[1] == 2 else 500)
    for step in progress(range(schedule.n_steps), "layout"):
        rate, width, exaggeration, tension = schedule.at(step)
        beacons = 0 * state.cells[:1] if tethers.beacons is None else state.cells[tethers.beacons]
        beacons = xp.stack([*beacons.T, conformal_factor(beacons)])
        numbers = map(np.float32, (width**-2, exaggeration / width, tension / n_beacons, rate * warm_up(step), RIM))
        forces = Forces._make([*numbers, beacons, tethers.goals, tethers.rows, *repel(state.cells, width, rng)])
        run_all(methodcaller("__call__", state, forces), parts, cells)
        state = state._replace(cells=state.moved, moved=state.cells)
    return xp.astype(state.cells, xp.float64)
