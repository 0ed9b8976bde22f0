"""The layout's inner loops. Each cell's step is a sum of its own, so threads change no bits."""

from __future__ import annotations

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem
from numpy import float32, ndarray

from hypercell._backend.jit import formula, kernel
from hypercell._backend.scalars import HALF, ONE, TWO
from hypercell._core.adam import adam
from hypercell._core.layout.formulas import RIM, similarity, tether

for _function in (adam, similarity, tether):
    formula(_function)


@kernel
def deposit(cells: ndarray, scale: float32, side: int) -> ndarray:
    """Spread each cell over the corners of its square in a grid. `repulsion._deposit` is the same in torch."""
    density = np.zeros((side, side), float32)
    middle = float32(side // 2)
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
def pull(zeros: tuple, first: int, last: int, state: tuple, edges: tuple, springs: tuple) -> None:
    """Write the gradient of attraction and tethers, for the cells from `first` to `last`.

    There is one of the `zeros` for each dimension, which is thus known when compiling. `step._pull` is this in torch.
    """
    n_dims = len(zeros)
    cells = state[0].reshape(-1, n_dims)
    gradient = state[1]
    indptr, indices, weights = edges
    sharpness, attraction, tension, pivots, goals, goal_rows = springs
    scratch = _scratch(pivots.shape[1])
    total, squares, slopes = scratch[1], scratch[2], scratch[3]
    for i in range(first, last):
        along_edges = zeros  # a tuple stays in registers, so that the loop over edges vectorises
        for edge in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            other = np.uint32(indices[edge])
            square = float32(0)
            for k in range(n_dims):
                square += (cells[i, k] - cells[other, k]) ** 2
            slope = weights[edge] * similarity(square, sharpness)
            for k in range(n_dims):
                along_edges = tuple_setitem(along_edges, k, along_edges[k] + slope * (cells[i, k] - cells[other, k]))

        square = float32(0)
        for k in range(n_dims):
            total[k] = attraction * along_edges[k]
            square += cells[i, k] ** 2
        factor = TWO / (ONE - square)
        wanted = goals[goal_rows[i]]
        outward = float32(0)
        _squares(n_dims, cells, i, pivots, squares)
        for j in range(pivots.shape[1]):
            slope = tension * pivots[n_dims, j] * tether(factor * pivots[n_dims, j] * squares[j], wanted[j])
            slopes[j] = TWO * slope
            outward += slope * squares[j]
        _add_pulls(n_dims, cells, i, pivots, slopes, total)
        for k in range(n_dims):
            gradient[i, k] = total[k] + factor * outward * cells[i, k]


@kernel
def move(zeros: tuple, first: int, last: int, state: tuple, pushes: tuple, rate: float32) -> None:
    """Add the repulsion, and take Adam's step. `step._move` is the same in torch."""
    n_dims = len(zeros)
    cells, gradient, velocity, mean_square = state
    strength, sharpness, potential, scale, negatives = pushes
    side = len(potential)
    flat = potential.ravel()
    scratch = _scratch(negatives.shape[1])
    total, squares, slopes = scratch[1], scratch[2], scratch[3]
    for i in range(first, last):
        for k in range(n_dims):
            total[k] = gradient[i, k]
        if side:
            x = cells[i, 0] * scale + float32(side // 2)
            y = cells[i, 1] * scale + float32(side // 2)
            corner = int(x) * side + int(y)
            x = x - float32(int(x))
            y = y - float32(int(y))
            total[0] += strength * _field(flat, corner, side, 1, x, y)
            total[1] += strength * _field(flat, corner, 1, side, y, x)
        else:
            _squares(n_dims, cells, i, negatives, squares)
            for j in range(negatives.shape[1]):
                slopes[j] = -strength * similarity(squares[j], sharpness) ** 2
            _add_pulls(n_dims, cells, i, negatives, slopes, total)

        square = float32(0)
        reach = float32(0)
        before = mean_square[i]
        for k in range(n_dims):
            square += total[k] ** 2
        for k in range(n_dims):
            velocity[i, k], mean_square[i], direction = adam(velocity[i, k], before, total[k], square)
            cells[i, k] -= rate * direction
            reach += cells[i, k] ** 2
        for k in range(n_dims if reach > RIM * RIM else 0):
            cells[i, k] *= RIM / np.sqrt(reach)


@formula
def _scratch(length: int) -> ndarray:
    # Padded, since a loop over arrays that happen to lie close in memory runs unvectorised, and rounds differently.
    return np.empty((5, length + 128), float32)


@formula
def _squares(n_dims: int, cells: ndarray, i: int, others: ndarray, squares: ndarray) -> None:
    for j in range(others.shape[1]):
        square = float32(0)
        for k in range(n_dims):
            square += (cells[i, k] - others[k, j]) ** 2
        squares[j] = square


@formula
def _add_pulls(n_dims: int, cells: ndarray, i: int, others: ndarray, slopes: ndarray, total: ndarray) -> None:
    for k in range(n_dims):
        along = float32(0)
        for j in range(others.shape[1]):
            along += slopes[j] * (cells[i, k] - others[k, j])
        total[k] += along


@formula
def _field(
    potential: ndarray, corner: int, stride: int, across: int, along_share: float32, across_share: float32
) -> float32:
    """Interpolate a flattened grid's central differences along one axis, in the square that starts at `corner`."""
    near = (potential[corner + stride] - potential[corner - stride]) * (ONE - along_share)
    near += (potential[corner + 2 * stride] - potential[corner]) * along_share
    corner = corner + across
    far = (potential[corner + stride] - potential[corner - stride]) * (ONE - along_share)
    far += (potential[corner + 2 * stride] - potential[corner]) * along_share
    return HALF * (near + (far - near) * across_share)
