"""One step of the layout: all cells' pulls while the repulsion is summed, and then all cells' moves."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hypercell._backend import Array, at_least, blocks, is_numpy, run_all
from hypercell._core.adam import adam
from hypercell._core.clusters import squared_distances
from hypercell._core.layout.formulas import RIM, similarity, tether
from hypercell._core.layout.repulsion import Pushes
from hypercell._core.neighbors import Graph
from hypercell.geometry.poincare import conformal_factor


class State(NamedTuple):
    """Where the cells are, the gradient of their pulls, and Adam's memory."""

    cells: Array
    gradient: Array
    velocity: Array
    mean_square: Array


class Springs(NamedTuple):
    """What pulls on the cells besides their edges' weights. Forces are per kernel width."""

    sharpness: np.float32
    attraction: np.float32
    tension: np.float32
    pivots: Array  # one to a column, over a row of conformal factors
    goals: Array
    goal_rows: Array


def _pull(rows: slice, part: Graph, state: State, springs: Springs) -> None:
    p = state.cells[rows]
    gaps = p.index_select(0, part.sources) - state.cells.index_select(0, part.indices)
    slopes = similarity(gaps.square().sum(1), float(springs.sharpness)) * part.weights
    attraction = float(springs.attraction) * part.row_sums(gaps * slopes[:, None])
    pivots = springs.pivots[:-1].T
    factors = springs.pivots[-1]
    factor = conformal_factor(p)[:, None]
    squares = squared_distances(p, pivots)
    goals = springs.goals[springs.goal_rows[rows]]
    slopes = float(springs.tension) * factors * tether(factor * factors * squares, goals)
    outward = (slopes * (2 + factor * squares)).sum(1, keepdim=True)
    state.gradient[rows] = attraction + p * outward - 2 * slopes @ pivots


def _move(rows: slice, state: State, pushes: Pushes, rate: np.float32) -> None:
    p, total = state.cells[rows], state.gradient[rows]
    if side := len(pushes.potential):
        from torch import gradient, stack
        from torch.nn.functional import grid_sample

        squares = p.flip(1) * float(pushes.scale) + side // 2
        places = squares * (2 / (side - 1)) - 1  # from −1 to 1
        field = grid_sample(stack(gradient(pushes.potential))[None], places[None, None], align_corners=True)
        total += pushes.strength * field[0, :, 0].T
    else:
        squares = squared_distances(p, pushes.negatives.T)
        slopes = pushes.strength * similarity(squares, float(pushes.sharpness)).square()
        total -= p * slopes.sum(1, keepdim=True) - slopes @ pushes.negatives.T
    found = adam(state.velocity[rows], state.mean_square[rows, None], total, total.square().sum(1, keepdim=True))
    state.velocity[rows], state.mean_square[rows, None], direction = found
    p -= float(rate) * direction
    p /= at_least(p.norm(dim=1, keepdim=True) / float(RIM), 1.0)


def _spans(n_cells: int, size: int) -> list[tuple[int, int]]:
    """Cut the cells into shares of about `size`, but no more than 64."""
    return list(pairwise(np.linspace(0, n_cells, min(n_cells // size + 1, 64) + 1).astype(int).tolist()))


class Stepper:
    """Cuts the cells into blocks once, and moves them in place."""

    def __init__(self, state: State, graph: Graph) -> None:
        self.state = state
        n, n_dims = state.cells.shape
        if is_numpy(state.cells):
            from hypercell._core.layout import kernels

            zeros = (np.float32(0),) * n_dims
            edges = (graph.indptr, graph.indices, graph.weights)
            # Each share takes a few tenths of a millisecond at least, which is worth waking a thread for.
            self.pulls = [partial(kernels.pull, zeros, *span, tuple(state), edges) for span in _spans(n, 2000)]
            spans = _spans(n, 20_000 if n_dims == 2 else 1000)
            self.moves = [partial(kernels.move, zeros, *span, tuple(state)) for span in spans]
        else:
            self.pulls = [partial(_pull, rows, graph[rows], state) for rows in blocks(state.cells, 100)]
            self.moves = [partial(_move, rows, state) for rows in blocks(state.cells, 8 if n_dims == 2 else 500)]

    def __call__(self, springs: Springs, repel: Callable[[], Pushes], rate: np.float32) -> None:
        cells = self.state.cells
        plain: Callable = tuple if is_numpy(cells) else lambda named: named  # numba is slow to type a named tuple
        jobs: list[Callable] = [repel, *(partial(pull, plain(springs)) for pull in self.pulls)]
        pushes = run_all(lambda job: job(), jobs, cells)[0]
        run_all(lambda move: move(plain(pushes), rate), self.moves, cells)
