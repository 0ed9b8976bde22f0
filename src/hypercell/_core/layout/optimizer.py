"""Adam on t-SNE's loss plus tethers to a few pivots.

Neighbours are kept in the disk's own coordinates, which the eye sees: the disk is conformal, so they are geodesic
neighbours too, and a population at the rim gets as much room as one in the middle. The tethers are geodesic. With w the
conformal factor, a pair's squared chord is s = w w' ‖p − p'‖², and its gradient in an orthonormal frame at p is
w' (2 (p − p') + w p ‖p − p'‖²).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from hypercell._backend import Array, at_least, is_numpy, namespace, progress
from hypercell._core.adam import warm_up
from hypercell._core.layout.formulas import RIM
from hypercell._core.layout.repulsion import Repulsion
from hypercell._core.layout.step import Springs, State, Stepper
from hypercell._core.neighbors import Graph
from hypercell.geometry.poincare import conformal_factor

RATE = 2.2  # at first, in kernel widths: longer steps lose the global order, and shorter ones get stuck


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
        return RATE * left * width, width, exaggeration, tension


@dataclass(frozen=True)
class Tethers:
    """Cell i wants the distance log(goals[rows[i], j]) from the cell pivots[j], or from the centre if that is None."""

    pivots: Array | None
    goals: Array
    rows: Array

    @classmethod
    def of(cls, pivots: np.ndarray | None, lengths: np.ndarray) -> Tethers:
        """Ask for a row of `lengths` for each cell."""
        return cls(pivots, np.exp(lengths, dtype=np.float32, order="C"), np.arange(len(lengths)))


def optimize(start: Array, graph: Graph, tethers: Tethers, schedule: Schedule, rng: np.random.Generator) -> Array:
    """Move the points `start` of the ball down the loss, and return them in float64."""
    xp = namespace(start)
    n_pivots = tethers.goals.shape[1]
    excess = at_least(xp.linalg.vector_norm(start, axis=1) / float(RIM), 1.0)
    cells = xp.astype(start / excess[:, None], xp.float32)
    cells = np.ascontiguousarray(cells) if is_numpy(cells) else cells
    state = State(cells, xp.empty_like(cells), xp.zeros_like(cells), xp.zeros_like(cells[:, 0]))
    advance, repel = Stepper(state, graph), Repulsion(cells, rng)
    for step in progress(range(schedule.n_steps), "layout"):
        rate, width, exaggeration, tension = schedule.at(step)
        pivots = 0 * cells[:1] if tethers.pivots is None else cells[tethers.pivots]
        pivots = xp.stack([*pivots.T, conformal_factor(pivots)])
        sharpness, attraction, share = map(np.float32, (width**-2, exaggeration / width, tension / n_pivots))
        springs = Springs(sharpness, attraction, share, pivots, tethers.goals, tethers.rows)
        advance(springs, partial(repel, width), np.float32(rate * warm_up(step)))
    return xp.astype(cells, xp.float64)
