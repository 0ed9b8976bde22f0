"""Riemannian Adam in the Poincaré ball, on t-SNE's loss plus tethers to a few beacon cells.

With w the conformal factor, a pair's squared chord is s = w w' ‖p − p'‖², and its gradient in an orthonormal
frame at p is w' (2 (p − p') + w p ‖p − p'‖²). Repulsion is estimated from a crowd of cells, drawn anew each step.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from hypercell._backend import Array, at_least, blocks, is_numpy, like, namespace, progress, run_all
from hypercell._core.layout.formulas import similarity, tether
from hypercell._core.neighbors import Graph

MOMENTUM, MEMORY = 0.9, 0.99  # Adam's two decay rates
RIM = 0.999  # geodesic radius 7.6, as far as float32 resolves neighbours
LAST_RATE = 0.025  # in kernel widths
HOST_CELLS = 8192  # in a thread's share of a step, at most


@dataclass(frozen=True)
class Schedule:
    """How a layout cools. Each pair is a value at the start and at the end."""

    n_steps: int
    crowd: int
    rate: float  # the first steps' geodesic length
    width: tuple[float, float]  # of the kernel; it reaches its end value halfway
    exaggeration: tuple[float, float]  # of attraction; likewise
    tension: tuple[float, float]  # of the tethers

    def at(self, step: int) -> tuple[float, float, float, float]:
        """Return the rate, width, exaggeration and tension."""
        left = 1 - step / self.n_steps
        heat = max(2 * left - 1, 0)
        pairs = (self.width, heat), (self.exaggeration, heat), (self.tension, left)
        width, exaggeration, tension = (end * (start / end) ** power for (start, end), power in pairs)
        return self.rate * left**2 + LAST_RATE * self.width[1], width, exaggeration, tension


@dataclass(frozen=True)
class Tethers:
    """Cell i wants the distance log(goals[rows[i], j]) from the cell beacons[j]."""

    beacons: Array
    goals: Array
    rows: Array


def _gradient(rows: slice, part: Graph, tethers: Tethers, cells: Array, others: Array, strengths: Array) -> Array:
    """Compute what `kernels.gradient` does, on torch."""
    import torch

    sharpness, attraction, repulsion, tension = strengths
    n_crowd = others.shape[1] - len(tethers.beacons)
    here, there = cells[rows].index_select(0, part.sources), cells.index_select(0, part.indices)
    gap = here[:, :-1] - there[:, :-1]
    square = gap.square().sum(1)
    slope = similarity(here[:, -1] * there[:, -1] * square, sharpness) * part.weights * there[:, -1]
    sums = attraction * part.row_sums(torch.cat([gap, square[:, None]], 1) * slope[:, None])

    p, factor, q, factors = cells[rows, :-1], cells[rows, -1:], others[:-1].T, others[-1]
    moments = torch.cat([q, q.square().sum(1, keepdim=True), torch.ones_like(q[:, :1])], 1) * factors[:, None]
    own = torch.cat([-2 * p, torch.ones_like(factor), p.square().sum(1, keepdim=True)], 1) * factor
    near = similarity((own @ moments[:n_crowd].T).clamp_(min=0), sharpness)
    slack = tether((own @ moments[n_crowd:].T).clamp_(min=0), tethers.goals[tethers.rows[rows]])
    total = near.sum(1, keepdim=True)
    felt = tension * (slack @ moments[n_crowd:]) - repulsion * (near.square_() @ moments[:n_crowd])
    pull, bend = sums[:, :-1] + p * felt[:, -1:] - felt[:, :-2], factor * sums[:, -1:] + (own * felt).sum(1, True)
    return torch.cat([2 * pull + p * bend, total], 1).T


def gradients(cells: Array, graph: Graph, tethers: Tethers, crowd: int) -> list[tuple[slice, partial]]:
    """Cut the cells into blocks, each with a function from (cells, others, strengths) to its gradient."""
    n, n_dims = cells.shape[0], cells.shape[1] - 1
    if not is_numpy(cells):
        parts = blocks(cells, crowd + len(tethers.beacons))
        return [(rows, partial(_gradient, rows, graph[rows], tethers)) for rows in parts]
    from hypercell._core.layout.kernels import gradient

    def compiled(rows: slice, cells: Array, others: Array, strengths: Array) -> Array:
        result = np.empty((n_dims + 1, rows.stop - rows.start), np.float32)
        edges = graph.indptr, graph.indices, graph.weights
        gradient((0,) * n_dims, rows.start, cells, edges, others, crowd, tethers.goals, tethers.rows, strengths, result)
        return result

    step = min(HOST_CELLS, max(-(-n // 4), 1000))
    return [(rows := slice(i, min(i + step, n)), partial(compiled, rows)) for i in range(0, n, step)]


def optimize(start: Array, graph: Graph, tethers: Tethers, schedule: Schedule, rng: np.random.Generator) -> Array:
    """Move the points `start` of the ball down the loss, and return them in float64."""
    xp, n = namespace(start), start.shape[0]
    crowd = min(schedule.crowd, n)
    p = xp.astype(xp.stack([start[:, k] for k in range(start.shape[1])]), xp.float32)  # an axis to a row is faster
    velocity, energy, totals = xp.zeros_like(p), xp.zeros_like(p[0]), xp.zeros_like(p[0])
    cells, moved = (xp.empty((n, len(p) + 1), dtype=xp.float32, device=p.device) for _ in range(2))

    def settle(rows: slice, into: Array) -> None:
        square = xp.sum(p[:, rows] ** 2, axis=0)
        excess = at_least(square / RIM**2, 1.0)
        p[:, rows] /= xp.sqrt(excess)
        into[rows, :-1], into[rows, -1] = p[:, rows].T, 2 / (1 - square / excess)

    def advance(others: Array, strengths: Array, rate: float, block: tuple[slice, partial]) -> None:
        rows, gradient = block
        found = gradient(cells, others, strengths)
        totals[rows] = found[-1]
        velocity[:, rows] = MOMENTUM * velocity[:, rows] + (1 - MOMENTUM) * found[:-1]
        energy[rows] = MEMORY * energy[rows] + (1 - MEMORY) * xp.sum(found[:-1] ** 2, axis=0)
        p[:, rows] -= velocity[:, rows] * (rate / (xp.sqrt(energy[rows] + 1e-14) * cells[rows, -1]))
        settle(rows, moved)

    settle(slice(None), cells)
    parts = gradients(cells, graph, tethers, crowd)
    crowds = like(np.array([rng.choice(n, crowd, replace=False) for _ in range(schedule.n_steps + 1)]), p)
    rates, widths, exaggerations, tensions = np.array([schedule.at(max(i - 1, 0)) for i in range(len(crowds))]).T
    table = [widths**-2, exaggerations * widths**-2, widths**-2, tensions / len(tethers.beacons)]
    all_strengths = like(np.stack(table, axis=1).astype(np.float32), p)
    for step in progress(range(len(crowds)), "layout"):
        picked = cells[xp.concat([crowds[step], tethers.beacons])]
        others = xp.stack([picked[:, k] for k in range(picked.shape[1])])
        # The normaliser lags by a step, which spares a pass. Step 0 only measures it.
        all_strengths[step, 2] *= n / at_least(xp.sum(totals) - crowd, 1e-3) if step else 0
        rate = step and float(rates[step] * np.sqrt(1 - MEMORY ** (step + 1)) / (1 - MOMENTUM ** (step + 1)))
        run_all(partial(advance, others, all_strengths[step], rate), parts, p)
        cells, moved = moved, cells
    return xp.astype(cells[:, :-1], xp.float64)
