"""Putting new cells on a finished map."""

from __future__ import annotations

from hypercell._backend import Array, map_blocks, namespace, take
from hypercell._core.layout.formulas import similarity
from hypercell._core.neighbors import Neighbors, entropic_weights
from hypercell.geometry.lorentz import normalize, pairwise_cosh


def place(near: Neighbors, positions: Array, width: float) -> Array:
    """Put new cells, each on its own, where their neighbours are densest on a frozen map of Lorentz `positions`."""
    xp = namespace(positions)

    def densest(indices: Array, weights: Array) -> Array:
        theirs = take(positions, indices)
        squares = (pairwise_cosh(theirs, theirs) - 1) * (2 / width**2)
        costs = xp.log1p(xp.astype(squares, weights.dtype)) @ weights[..., None]
        return theirs[xp.arange(len(theirs), device=theirs.device), xp.argmin(costs[..., 0], axis=1)]

    def mean_shift(here: Array, indices: Array, weights: Array) -> Array:
        theirs = take(positions, indices)
        for _ in range(5):
            chords = 2 * (pairwise_cosh(here[:, None], theirs) - 1)
            here = normalize(((weights[:, None] * similarity(chords, width**-2)) @ theirs)[:, 0])
        return here

    k = near.indices.shape[1]
    weights = entropic_weights(near.distances)
    starts = map_blocks(densest, near.indices, weights, width=k * k // 4)
    return map_blocks(mean_shift, starts, near.indices, weights, width=k)
