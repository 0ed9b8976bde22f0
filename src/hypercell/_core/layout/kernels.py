"""The layout's inner loop. Each cell's gradient is a sum of its own, so threads change no bits."""

from __future__ import annotations

import numpy as np
from numpy import float32, ndarray

from hypercell._backend.jit import formula, kernel
from hypercell._core.layout.formulas import TWO, similarity, tether

formula(similarity)
formula(tether)


@kernel
def gradient(
    axes: tuple[int, ...],
    first: int,
    cells: ndarray,
    edges: tuple[ndarray, ndarray, ndarray],
    others: ndarray,
    n_crowd: int,
    goals: ndarray,
    goal_rows: ndarray,
    strengths: ndarray,
    result: ndarray,
) -> None:
    """Fill a column of `result` for each cell from `first` on: its gradient, then its similarity to the crowd.

    The length of `axes` is the dimension, which is thus known when compiling. `others` holds the crowd and then
    the beacons, one to a column. `optimizer._gradient` is the same in torch.
    """
    n_dims, (indptr, indices, weights) = len(axes), edges
    sharpness, attraction, repulsion, tension = strengths[0], strengths[1], strengths[2], strengths[3]
    squares, slopes = np.empty(others.shape[1], float32), np.empty(others.shape[1], float32)
    pull, factors = np.empty(n_dims, float32), others[n_dims]
    for column in range(result.shape[1]):
        i = first + column
        factor, bend, total = cells[i, n_dims], float32(0), float32(0)
        for k in range(n_dims):
            pull[k] = 0
        for edge in range(indptr[i], indptr[i + 1]):
            other, square = np.uint32(indices[np.uint64(edge)]), float32(0)
            for k in range(n_dims):
                square += (cells[i, k] - cells[other, k]) ** 2
            slope = similarity(factor * cells[other, n_dims] * square, sharpness)
            slope *= attraction * weights[np.uint64(edge)] * cells[other, n_dims]
            bend += slope * square
            for k in range(n_dims):
                pull[k] += slope * (cells[i, k] - cells[other, k])

        for j in range(len(squares)):
            square = float32(0)
            for k in range(n_dims):
                square += (cells[i, k] - others[k, j]) ** 2
            squares[j] = square
        for j in range(n_crowd):
            near = similarity(factor * factors[j] * squares[j], sharpness)
            total += near
            slopes[j] = -repulsion * near * near * factors[j]
        for j in range(goals.shape[1]):
            beacon = np.uint64(n_crowd + j)
            chord = factor * factors[beacon] * squares[beacon]
            slopes[beacon] = tension * tether(chord, goals[goal_rows[i], j]) * factors[beacon]
        for j in range(len(squares)):
            bend += slopes[j] * squares[j]
        for k in range(n_dims):
            push = float32(0)
            for j in range(len(squares)):
                push += slopes[j] * (cells[i, k] - others[k, j])
            result[k, column] = TWO * (pull[k] + push) + factor * cells[i, k] * bend
        result[n_dims, column] = total
