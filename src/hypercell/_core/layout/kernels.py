"""The layout's inner loops. Each cell's step is a sum of its own, so threads change no bits."""

from __future__ import annotations

import numpy as np
from numpy import float32, ndarray

from hypercell._backend.jit import formula, kernel
from hypercell._core.adam import adam
from hypercell._core.layout.formulas import ONE, TWO, field, similarity, tether

for _function in (adam, field, similarity, tether):
    formula(_function)


@kernel
def deposit(cells: ndarray, scale: float32, side: int) -> ndarray:
    """Spread each cell over the corners of its square in a grid. `repulsion._deposit` is the same in torch."""
    density, middle = np.zeros((side, side), float32), float32(side // 2)
    for i in range(len(cells)):
        x, y = cells[i, 0] * scale + middle, cells[i, 1] * scale + middle
        row, column = int(x), int(y)
        x, y = x - float32(row), y - float32(column)
        density[row, column] += (ONE - x) * (ONE - y)
        density[row, column + 1] += (ONE - x) * y
        density[row + 1, column] += x * (ONE - y)
        density[row + 1, column + 1] += x * y
    return density


@kernel
def advance(axes: tuple[int, ...], first: int, last: int, state: tuple, edges: tuple, forces: tuple) -> None:
    """Move the cells from `first` to `last` by one step. `optimizer._advance` is the same in torch.

    The length of `axes` is the dimension, which is thus known when compiling.
    """
    n_dims, (indptr, indices, weights), (cells, moved, velocity, energy) = len(axes), edges, state
    sharpness, attraction, tension, rate, rim, beacons, goals, goal_rows, repulsion, potential, scale, crowd = forces
    side, flat = len(potential), potential.ravel()
    # Padded, since a loop over arrays that happen to lie close in memory runs unvectorised, and rounds differently.
    scratch = np.empty((5, max(beacons.shape[1], crowd.shape[1]) + 128), float32)
    pull, squares, slopes = scratch[1], scratch[2], scratch[3]
    for i in range(first, last):
        for k in range(n_dims):
            pull[k] = 0
        for edge in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            other, square = np.uint32(indices[edge]), float32(0)
            for k in range(n_dims):
                square += (cells[i, k] - cells[other, k]) ** 2
            slope = attraction * weights[edge] * similarity(square, sharpness)
            for k in range(n_dims):
                pull[k] += slope * (cells[i, k] - cells[other, k])

        if side:
            x, y = cells[i, 0] * scale + float32(side // 2), cells[i, 1] * scale + float32(side // 2)
            corner, x, y = int(x) * side + int(y), x - float32(int(x)), y - float32(int(y))
            pull[0] += repulsion * field(flat, corner, side, 1, x, y)
            pull[1] += repulsion * field(flat, corner, 1, side, y, x)
        _squares(n_dims, cells, i, crowd, squares)
        for j in range(crowd.shape[1]):
            slopes[j] = -repulsion * similarity(squares[j], sharpness) ** 2
        _add_pulls(n_dims, cells, i, crowd, slopes, pull)

        square, bend = float32(0), float32(0)
        for k in range(n_dims):
            square += cells[i, k] ** 2
        factor, wanted = TWO / (ONE - square), goals[goal_rows[i]]
        _squares(n_dims, cells, i, beacons, squares)
        for j in range(beacons.shape[1]):
            slope = tension * beacons[n_dims, j] * tether(factor * beacons[n_dims, j] * squares[j], wanted[j])
            slopes[j], bend = TWO * slope, bend + slope * squares[j]
        _add_pulls(n_dims, cells, i, beacons, slopes, pull)

        square = float32(0)
        for k in range(n_dims):
            pull[k] += factor * bend * cells[i, k]
            square += pull[k] ** 2
        reach, before = float32(0), energy[i]
        for k in range(n_dims):
            velocity[i, k], energy[i], direction = adam(velocity[i, k], before, pull[k], square)
            moved[i, k] = cells[i, k] - rate * direction
            reach += moved[i, k] ** 2
        for k in range(n_dims if reach > rim * rim else 0):
            moved[i, k] *= rim / np.sqrt(reach)


@formula
def _squares(n_dims: int, cells: ndarray, i: int, others: ndarray, squares: ndarray) -> None:
    for j in range(others.shape[1]):
        square = float32(0)
        for k in range(n_dims):
            square += (cells[i, k] - others[k, j]) ** 2
        squares[j] = square


@formula
def _add_pulls(n_dims: int, cells: ndarray, i: int, others: ndarray, slopes: ndarray, pull: ndarray) -> None:
    for k in range(n_dims):
        total = float32(0)
        for j in range(others.shape[1]):
            total += slopes[j] * (cells[i, k] - others[k, j])
        pull[k] += total
